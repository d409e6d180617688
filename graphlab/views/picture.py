"""A scene as SVG, with some of its groups open.

Each level is laid out alone, with an open group as one large box, so the cost follows what is visible and
opening a group leaves the order of all else as it was.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import accumulate, pairwise

from graphlab.views.cards import HEADER, Card, Types, header
from graphlab.views.items import Item
from graphlab.views.layout import Layout
from graphlab.views.levels import Edge, Level, level_of
from graphlab.views.overlay import Marks
from graphlab.views.scene import Opened, shown_in

PADDING = 16
GAP = 32
"""Between rows. It grows where an edge has far to go sideways."""
LABEL = 17
"""Edges run straight for this far beside their shapes, before they bend."""
JOG = 30
"""A port moves up to this far, so that its wire need not bend."""
ARROW = 6


@dataclass(frozen=True)
class Box:
    """Something drawn, and for an open group, where its wires cross the top and the bottom."""

    width: float
    height: float
    svg: str
    entries: Mapping[int, float] = field(default_factory=dict)
    exits: Mapping[int, float] = field(default_factory=dict)
    is_simplified: bool = False
    spots: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """The middle of the top of each item in it."""

    @property
    def anchor(self) -> float:
        """The point along its width that lines up with its neighbours above and below."""
        ports = [*self.entries.values()][:1] + [*self.exits.values()][:1]
        return round(sum(ports) / len(ports) if ports else self.width / 2)


def draw(group: Item, opened: Opened, marks: Marks, types: Types, bearings: Mapping[int, float] | None = None) -> Box:
    """The inside of ``group``, in a frame unless it is the root."""
    shown = shown_in(group, opened)
    level = level_of(shown, marks, types, bearings or {})
    inner = {item: draw(item, opened, marks, types, level.bearings(item)) for item in level.items if item in opened}
    layout = level.layout({item: 2 * max(box.anchor, box.width - box.anchor) for item, box in inner.items()})
    cards = zip(level.items, level.cards, strict=True)
    boxes = [inner.get(item) or Box(card.width, card.height, card.svg) for item, card in cards]
    place = 0 if shown is group else group.children.index(shown)
    return _assemble(group, level, layout, boxes, header(group, place, marks.of(group)) if group.parent else None)


def _assemble(group: Item, level: Level, layout: Layout, inner: Sequence[Box], top: Card | None) -> Box:
    first, port = len(level.entries), Box(0, 0, "")
    boxes = [*[port] * first, *inner, *[port] * len(level.exits)]
    lefts = [centre - box.anchor for centre, box in zip(layout.centres, boxes, strict=True)]
    routes = [
        _route(edge, passes, level, boxes, lefts) for edge, passes in zip(level.edges, layout.passes, strict=True)
    ]
    _straighten_ports(level, routes, lefts)
    tops, heights, turns = _rows(level, layout, boxes, routes, HEADER if top else 0)
    ys = [tops[row] + (heights[row] - box.height) // 2 for row, box in zip(layout.rows, boxes, strict=True)]

    extent = [*lefts, *(left + box.width for left, box in zip(lefts, boxes, strict=True))]
    extent += [x + card.reach - PADDING / 2 for x, card in zip(lefts[first:], level.cards, strict=False) if card.reach]
    extent += [x for route in routes for x in route]
    extent += [route[0] + edge.label_width - PADDING / 2 for edge, route in zip(level.edges, routes, strict=True)]
    left, right = min(extent, default=0) - PADDING, max(extent, default=0) + PADDING
    if top:  # The title stands clear of the wires that come in.
        left = min([left, *(x - top.width - 6 for x in lefts[:first])])
        right = max(right, left + top.width + PADDING)
    width, height = round(right - left), tops[-1]

    bonds, lines, labels, crowded = [], [], [], _crowded(level.edges, routes)
    for number, (edge, route) in enumerate(zip(level.edges, routes, strict=True)):
        start = 0 if edge.tail < first else ys[edge.tail] + boxes[edge.tail].height
        row, is_closed = layout.rows[edge.tail], boxes[edge.head].svg and not boxes[edge.head].entries
        path = f"M{route[0]:g} {start:g}"
        for step, (x, following) in enumerate(pairwise(route), row):
            bottom, below = turns[step], tops[step + 1]
            middle = (bottom + below) / 2
            path += (
                ""
                if x == following
                else f"V{bottom:g}C{x:g} {middle + 4:g} {following:g} {middle - 8:g} {following:g} {below - 4:g}"
            )
        path += f"V{ys[edge.head]:g}"
        lines.append(_edge(edge, level, path, (route[0], start), (route[-1], ys[edge.head]) if is_closed else None))
        bonds += [f'<path class="gl-bond gl-{edge.bond}" d="{path}"/>'] if edge.bond else []
        classes = ' class="gl-crowded"' * (number in crowded)
        labels += [f'<g{classes} transform="translate({route[0]:g} {start:g})">{edge.label}</g>'] if edge.label else []
    placed = [
        f'<g transform="translate({x:g} {y:g})">{box.svg}</g>'
        for x, y, box in zip(lefts, ys, boxes, strict=True)
        if box.svg
    ]
    svg = f'<g transform="translate({-left:g} 0)">{"".join([*bonds, *lines, *placed, *labels])}</g>'
    if top:
        frame = f'<rect class="gl-frame" width="{width}" height="{height:g}" rx="12"/>'
        svg = f'<g class="gl-open gl-open-{group.kind}" data-group="{group.id}">{frame}{svg}{top.svg}</g>'
    entries = {wire: x - left for wires, x in zip(level.entries, lefts, strict=False) for wire in wires}
    exits = {
        wire: x - left for wires, x in zip(level.exits, lefts[first + len(inner) :], strict=True) for wire in wires
    }
    is_simplified = layout.is_simplified or any(box.is_simplified for box in inner)
    spots: dict[int, tuple[float, float]] = {}
    for item, box, x, y in zip(level.items, inner, lefts[first:], ys[first:], strict=False):
        within = {item.id: (box.width / 2, 0.0), **box.spots}
        spots |= {number: (x - left + across, y + down) for number, (across, down) in within.items()}
    return Box(
        width,
        height,
        svg,
        _as_seen([w.id for w in group.reads], entries),
        _as_seen([w.id for w in group.makes], exits),
        is_simplified,
        spots,
    )


def _crowded(edges: Sequence[Edge], routes: Sequence[Sequence[float]]) -> set[int]:
    """The edges whose shape would run into the next labelled edge from the same box."""
    crowded, limits = set(), dict[int, float]()
    for number in sorted((n for n, edge in enumerate(edges) if edge.label), key=lambda n: -routes[n][0]):
        edge, x = edges[number], routes[number][0]
        if x + edge.label_width - 6 > limits.get(edge.tail, float("inf")):
            crowded.add(number)
        limits[edge.tail] = x
    return crowded


def _as_seen(wires: Sequence[int], ports: Mapping[int, float]) -> dict[int, float]:
    """Where the outside's ``wires`` meet ``ports``. Those of a repeat's first or last member take this member's."""
    spare = [x for wire, x in ports.items() if wire not in set(wires[:64])] or list(ports.values())
    return {wire: ports.get(wire, spare[0]) for wire in wires} if spare else {}


def _route(
    edge: Edge, passes: Sequence[float], level: Level, boxes: Sequence[Box], lefts: Sequence[float]
) -> list[float]:
    """Where an edge is in each row, from its tail's to its head's."""
    tail, head = boxes[edge.tail], boxes[edge.head]

    def nearest(box: int, x: float) -> float:
        inset = min(14, boxes[box].width / 2)
        return min(max(x, lefts[box] + inset), lefts[box] + boxes[box].width - inset)

    start = lefts[edge.tail] + tail.exits.get(edge.wires[0], tail.anchor)
    if not tail.exits and len({other.wires[0] for other in level.edges if other.tail == edge.tail}) > 1:
        start = nearest(edge.tail, passes[0] if passes else lefts[edge.head] + head.anchor)
    if edge.wires[0] in head.entries:
        return [start, *passes, lefts[edge.head] + head.entries[edge.wires[0]]]
    return [start, *passes, nearest(edge.head, passes[-1] if passes else start)]


def _straighten_ports(level: Level, routes: Sequence[list[float]], lefts: list[float]) -> None:
    """Move each port in line with the nearest box that it is wired to, if that takes it past no other port."""
    first, last = len(level.entries), len(level.entries) + len(level.items)
    for ports, end, inward in ((range(first), 0, 1), (range(last, len(lefts)), -1, -2)):
        for port in ports:
            own = [route for edge, route in zip(level.edges, routes, strict=True) if port in (edge.tail, edge.head)]
            here = lefts[port]
            x = min((route[inward] for route in own), key=lambda x: abs(x - here), default=here)
            is_clear = all((lefts[other] - x) * (other - port) >= 8 for other in ports if other != port)
            if is_clear and (abs(x - here) <= JOG or len(ports) == 1):
                lefts[port] = x
                for route in own:
                    route[end] = x


def _rows(
    level: Level, layout: Layout, boxes: Sequence[Box], routes: Sequence[Sequence[float]], header_height: float
) -> tuple[list[float], list[float], list[float]]:
    """The top and the height of each row, and where the edges below it begin to bend."""
    heights = [header_height] + [0.0] * (layout.row_count - 1)
    for row, box in zip(layout.rows, boxes, strict=True):
        heights[row] = max(heights[row], box.height)
    sideways: defaultdict[int, float] = defaultdict(float)
    for edge, route in zip(level.edges, routes, strict=True):
        for row, (x, following) in enumerate(pairwise(route), layout.rows[edge.tail]):
            sideways[row] = max(sideways[row], abs(x - following))
    gaps = [PADDING if row in (0, layout.row_count - 2) else GAP for row in range(layout.row_count - 1)]
    clear = [0.0] * len(gaps)
    for edge in level.edges:
        row = layout.rows[edge.tail]
        if edge.label and sideways[row] > 8:
            clear[row] = max(clear[row], LABEL - (heights[row] - boxes[edge.tail].height) // 2)
    gaps = [gap + round(min(sideways[row] / 8, 44) + clear[row] / 2) for row, gap in enumerate(gaps)]
    tops = list(accumulate((height + gap for height, gap in zip(heights, gaps, strict=False)), initial=0.0))
    return tops, heights, [sum(parts) for parts in zip(tops, heights, clear, strict=False)]


def _edge(edge: Edge, level: Level, path: str, start: tuple[float, float], end: tuple[float, float] | None) -> str:
    index = edge.head - len(level.entries)
    head = level.items[index].id if index < len(level.items) else ""
    tip, back = (start, ARROW) if "gl-back" in edge.classes else (end, -ARROW)
    arrow = f'<path class="gl-arrow" d="M{tip[0]:g} {tip[1]:g}l-3.2 {back}h6.4z"/>' if tip else ""
    wires = " ".join(map(str, edge.wires))
    return f'<g class="{edge.classes}" data-wires="{wires}" data-head="{head}"><path d="{path}"/>{arrow}</g>'


def stylesheet(*names: str) -> str:
    return "".join(files("graphlab.views").joinpath(f"styles/{name}.css").read_text("utf-8") for name in names)
