"""The inside of one group, ready to draw: its boxes, the ports on its border, and the edges between them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from graphlab.ir.node import Node
from graphlab.ir.phrases import counted
from graphlab.views.cards import Card, Types, card, text_width
from graphlab.views.items import Item, Wire
from graphlab.views.layout import Arc, Layout, lay_out
from graphlab.views.overlay import Marks
from graphlab.views.wording import escaped, shape_text, shortened

MOST_PORTS = 10
"""When more wires than this cross one side of a group, they share a port."""


@dataclass(frozen=True)
class Edge:
    """All that goes from one box to another. ``label`` is the SVG that stands where it starts."""

    tail: int
    head: int
    wires: Sequence[int]
    classes: str
    label: str
    label_width: float
    bond: str
    """The tone of the subgraph that both ends belong to, if they do."""


@dataclass(frozen=True)
class Level:
    """Boxes are numbered with the entries first, then the items, then the exits. A port lists its wires."""

    entries: Sequence[Sequence[int]]
    items: Sequence[Item]
    cards: Sequence[Card]
    exits: Sequence[Sequence[int]]
    edges: Sequence[Edge]

    def layout(self, widths: Mapping[Item, float]) -> Layout:
        """With the given ``widths`` for the items that are open."""
        inner = [
            widths.get(item, max(card.width, 2 * card.reach - card.width - 28))  # A badge stays clear of the next box.
            for item, card in zip(self.items, self.cards, strict=True)
        ]
        for edge in self.edges:
            if edge.label:  # Leave it room, to the right of the middle.
                inner[edge.tail - len(self.entries)] = max(
                    inner[edge.tail - len(self.entries)], 2 * edge.label_width - 24
                )
        bundles: dict[int, int] = {}  # Numbered afresh, so that levels of one structure share a layout.
        links = [Arc(edge.tail, edge.head, bundles.setdefault(edge.wires[0], len(bundles))) for edge in self.edges]
        sizes = (*[1.0] * len(self.entries), *inner, *[1.0] * len(self.exits))
        has_overrun = bool(widths) and self.layout({}).is_simplified
        return lay_out(sizes, tuple(links), len(self.entries), len(self.exits), has_overrun)

    def bearings(self, item: Item) -> dict[int, float]:
        """How far to the right each of an item's wires comes from or goes to."""
        layout, box = self.layout({}), len(self.entries) + self.items.index(item)
        bearings = {}
        for edge, passes in zip(self.edges, layout.passes, strict=True):
            if box in (edge.tail, edge.head):
                route = [layout.centres[edge.tail], *passes, layout.centres[edge.head]]
                bearings.update(dict.fromkeys(edge.wires, route[1] if box == edge.tail else route[-2]))
        return bearings


def level_of(group: Item, marks: Marks, types: Types, bearings: Mapping[int, float]) -> Level:
    """Its ports are in the order of ``bearings``, so that wires need not cross to reach them."""
    outer = group.parent if group.parent and group.parent.kind == "repeat" else group
    items = group.children
    entries, exits = _ports(group.reads, outer.reads, bearings), _ports(group.makes, outer.makes, bearings)
    first, last = len(entries), len(entries) + len(items)
    tails = {wire: box for box, wires in enumerate([*entries, *(item.makes for item in items)]) for wire in wires}
    joined: dict[tuple[int, int, bool], list[Wire]] = {}
    for head, wires in enumerate([*(item.reads for item in items), *exits], first):
        for wire in wires:
            joined.setdefault((tails[wire], head, wire.role == "back"), []).append(wire)
    edges, labelled, marked = [], set[Wire](), set[Wire]()
    for (tail, head, is_back), wires in joined.items():
        producer = items[tail - first].node if tail >= first else None
        reader = items[head - first].node if head < last else None
        is_quiet = tail < first or head >= last or is_back or wires[0] in labelled
        text = "" if is_quiet else _shapes(wires, types)
        bond = _bond(producer, reader, marks)
        is_inner = tail >= first and head < last and not is_back
        cut = [wire for wire in wires if wire not in marked] if is_inner and not bond else []
        marked.update(cut)
        reason = "\n".join(dict.fromkeys(text for wire in cut for text in marks.overlay.cuts.get(wire.value, ())))
        if not is_quiet:
            labelled.add(wires[0])
        classes = f"gl-edge gl-{wires[0].role}" if wires[0].role else "gl-edge"
        is_lost = head < last and all(_is_lost(wire, items[head - first], marks) for wire in wires)
        classes += " gl-removed" * is_lost
        ids = [wire.id for wire in wires[:16]]
        edges.append(Edge(tail, head, ids, classes, _label(text, reason), text_width(text, 10) + 12, bond))
    cards = [card(item, marks.of(item), types) for item in items]
    return Level(_ids(entries), items, cards, _ids(exits), edges)


def _ports(wires: Collection[Wire], outer: Collection[Wire], bearings: Mapping[int, float]) -> list[list[Wire]]:
    """In a repeat, a wire from the member before takes the place of the ``outer`` wire that this one lacks."""
    if len(wires) > MOST_PORTS:
        return [list(wires)]
    spare = next((bearings.get(wire.id, 0.0) for wire in outer if wire not in wires), 0.0)
    return [[wire] for wire in sorted(wires, key=lambda wire: bearings.get(wire.id, spare))]


def _is_lost(wire: Wire, reader: Item, marks: Marks) -> bool:
    """Whether only the older of two graphs has this edge."""
    ends = (wire.value.producer or wire.value, reader.node)
    return wire in reader.lost or any(end and marks.overlay.tones.get(end) == "removed" for end in ends)


def _ids(ports: list[list[Wire]]) -> list[list[int]]:
    return [[wire.id for wire in wires] for wires in ports]


def _shapes(wires: Sequence[Wire], types: Types) -> str:
    """Of several wires, the shape with the most axes stands for all."""
    known = [type for wire in wires if (type := types.get(wire.value) or wire.value.declared)]
    shape = shortened(shape_text(max(known, key=lambda type: len(type.shape or ()), default=None)), 40)
    if len(wires) == 1:
        return shape
    return f"{shape}, +{counted(len(wires) - 1, 'tensor')}" if shape else counted(len(wires), "tensor")


def _bond(producer: Node | None, reader: Node | None, marks: Marks) -> str:
    bonds = marks.overlay.bonds
    if producer and reader and producer in bonds and bonds[producer] == bonds.get(reader):
        return marks.overlay.tones.get(producer, "")
    return ""


def _label(text: str, reason: str) -> str:
    label = f'<text class="gl-shape" x="8" y="15">{escaped(text)}</text>' if text else ""
    if reason:
        label += (
            f'<g class="gl-cut" transform="translate(0 11)"><title>{escaped(reason)}</title>'
            '<circle r="6"/><path d="M-3.5 0.5l5-4M-1.5 3.5l5-4"/></g>'
        )
    return label
