"""A graph as a tree of items, which does not depend on what is open or how it is coloured."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from graphlab.debugger.replay.nesting import row_order
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.phrases import counted
from graphlab.views.grouping import grouped, unnumbered
from graphlab.views.items import Item, Kind, Wire

Opened: TypeAlias = Set[Item]
Sources: TypeAlias = dict[Value, Wire | Value]
"""For each value, the wire that brings it, or the parameter or constant that it is."""

FIRST_SIGHT = 16
"""How many boxes a picture starts with, as far as opening groups can reach that."""


@dataclass(frozen=True)
class Unrolled:
    """The iterations of ``loop`` to draw unrolled, out of ``trips``."""

    loop: Node
    iterations: range
    trips: int

    def row(self, value: Value, iteration: int) -> str:
        """The subscript of the row that is a slice in this iteration, or that it adds to a stacked output."""
        axis, is_backward = row_order(self.loop, value)
        index = str(self.trips - 1 - iteration if is_backward else iteration)
        return f"[{', '.join([':'] * axis + [index] if axis >= 0 else ['...', index] + [':'] * (-1 - axis))}]"


@dataclass(frozen=True)
class Former:
    """What an older graph had, to be drawn among the new one's items. ``now`` gives each old value's stand-in."""

    nodes: Mapping[Graph, Sequence[Node]] = field(default_factory=dict)
    """Each graph's own nodes, with the removed ones in their places."""
    inputs: Sequence[Value] = ()
    lost: Mapping[Node, Sequence[Value]] = field(default_factory=dict)
    """What each node no longer reads."""
    now: Callable[[Value], Value] = lambda value: value


class Scene:
    """The items of ``graph``. Nodes that share a number in ``subgraphs`` become one group."""

    def __init__(
        self,
        graph: Graph,
        subgraphs: Mapping[Node, int] | None = None,
        window: Unrolled | None = None,
        former: Former | None = None,
    ):
        self._former = former or Former()
        self.graph, self._subgraphs, self._window = graph, subgraphs or {}, window
        self._has_passes = any(node.is_pytorch and node.phase != "forward" for node in graph.nodes)
        self._wire_ids = itertools.count()
        sources: Sources = {}
        items = []
        for leaf in (*graph.leaves, *self._former.inputs):
            if leaf.constant is None and leaf.kind != "parameter":
                items.append(self._input(leaf, leaf.name, "", [], sources))
        items += self._nodes(graph, sources, None)
        for name, value in zip(graph.outputs, graph.output_values, strict=True):
            items.append(_reading(Item("output", name or "output", value=value), [sources.get(value, value)]))
        self.root = self._finish(Item("scope", graph.name, children=items))
        self.items = list(self.root.walk())
        for number, item in enumerate(self.items):
            item.id = number

    def _finish(self, group: Item) -> Item:
        for child in group.children:
            if child.children:
                self._finish(child)
        return group.holding(grouped(group.children, self._subgraphs))

    def _wire(self, item: Item, value: Value, role: str = "") -> Wire:
        wire = Wire(next(self._wire_ids), value, role)
        item.makes[wire] = 0
        return wire

    def _input(self, value: Value, title: str, role: str, read: Sequence[Wire | Value], sources: Sources) -> Item:
        item = _reading(Item("input", title or role or "input", value=value, role=role), read)
        sources[value] = self._wire(item, value, role)
        return item

    def _nodes(self, graph: Graph, sources: Sources, iteration: int | None) -> list[Item]:
        items = []
        for node in self._former.nodes.get(graph, graph.nodes):
            kind: Kind = "control" if node.bodies else "node"
            item = Item(kind, node.op, node, scope=(*self._phase(node), *node.scope), iteration=iteration, size=1)
            read = [sources.get(value) or sources.get(self._former.now(value), value) for value in node.inputs]
            if self._window and self._window.loop is node:
                item.children = self._unrolled(self._window, read, sources)
            elif node.bodies:
                item.children = self._rolled(node, read, sources, iteration)
            else:
                data = [source for number, source in enumerate(read) if number not in node.operator.measured_inputs]
                lost = [
                    wire for value in self._former.lost.get(node, ()) if isinstance(wire := sources.get(value), Wire)
                ]
                item.lost = frozenset(lost)
                _reading(item, [*(data or read), *lost])
                for value in node.outputs:
                    sources[value] = self._wire(item, value)
            items.append(item)
        return items

    def _phase(self, node: Node) -> tuple[str, ...]:
        """A PyTorch step is drawn as its passes, each with the modules inside it. The optimizer has its own scope."""
        return (node.phase,) * (self._has_passes and node.phase != "optimizer")

    def _rolled(self, node: Node, read: list[Wire | Value], sources: Sources, iteration: int | None) -> list[Item]:
        ported = {port.source for body in node.bodies for port in body.ports}
        items = [
            self._input(wire.value, wire.value.name, "control", [wire], {})
            for position, wire in enumerate(read)
            if position not in ported and isinstance(wire, Wire)
        ]
        results: defaultdict[int, list[Wire | Value]] = defaultdict(list)
        for body in node.bodies:
            inner: Sources = {}
            content = self._ports(body, read, inner) + self._nodes(body.graph, inner, iteration)
            ends = [inner.get(value, value) for value in body.graph.output_values]
            for position, result in enumerate(body.results):
                results[position].append(ends[result])
            for index, (value, end) in enumerate(zip(body.graph.output_values, ends, strict=True)):
                if index not in body.results:
                    content.append(_reading(Item("output", value.name or body.name, value=value), [end]))
            for item in content if body is node.bodies[0] else ():
                if item.role == "state" and item.value:
                    update = body.ports[body.graph.input_values.index(item.value)].update
                    if update in body.results:
                        results[body.results.index(update)].append(self._wire(item, item.value, "back"))
            items += content if len(node.bodies) == 1 else [Item("body", body.name, children=content)]
        return items + self._results(node, results, sources)

    def _ports(self, body: Body, read: Sequence[Wire | Value], inner: Sources) -> list[Item]:
        items = []
        for value, port in zip(body.graph.input_values, body.ports, strict=False):
            outer = [] if port.source is None else [read[port.source]]
            if port.role == "captured" and (isinstance(outer[0], Value) or not body.repeats):
                inner[value] = outer[0]
            else:
                items.append(self._input(value, _port_title(value, outer), port.role, outer, inner))
        return items

    def _results(self, node: Node, results: Mapping[int, Sequence[Wire | Value]], sources: Sources) -> list[Item]:
        items = []
        for position, value in enumerate(node.outputs):
            role = "state" if _is_state(node, position) else "stacked" if node.bodies[0].repeats else ""
            item = Item("output", value.name or "result", value=value, role=role)
            sources[value] = self._wire(_reading(item, results.get(position, ())), value)
            items.append(item)
        return items

    def _unrolled(self, window: Unrolled, read: list[Wire | Value], sources: Sources) -> list[Item]:
        node, items = window.loop, list[Item]()
        body = node.bodies[0]
        ports = list(zip(body.graph.input_values, body.ports, strict=False))
        carried: Sources = {value: read[port.source] for value, port in ports if port.source is not None}
        states = {value: port.update for value, port in ports if port.update is not None}
        rows = {
            result: value
            for value, result in zip(node.outputs, body.results, strict=False)
            if result not in states.values()
        }
        results: defaultdict[int, list[Wire | Value]] = defaultdict(list)
        for value, port in ports:  # What every iteration reads is named in each, not wired to each.
            if value not in states and isinstance(source := carried.get(value), Wire):
                items.append(self._input(source.value, source.value.name, port.role, [source], {}))
                carried[value] = source.value

        def skip(count: int, when: str) -> None:
            if count:
                gap = _reading(Item("gap", counted(count, f"{when} iteration")), [carried[value] for value in states])
                carried.update({value: self._wire(gap, value, "state") for value in states})
                items.append(gap)

        skip(window.iterations.start, "earlier")
        for index in window.iterations:
            inner, content = dict(carried), []
            for value, port in ports:
                if port.role in ("slice", "counter"):
                    title = f"{value.name or port.role} = {index}"
                    if port.source is not None and port.role == "slice":
                        title = (node.inputs[port.source].name or value.name) + window.row(value, index)
                    content.append(self._input(value, title, port.role, [], inner))
            content += self._nodes(body.graph, inner, index)
            ends = [inner.get(value, value) for value in body.graph.output_values]
            for result, stacked in rows.items():
                title = stacked.name + window.row(stacked, index)
                row = Item("output", title, value=body.graph.output_values[result], role="stacked")
                content.append(_reading(row, [ends[result]]))
            for item in content:
                item.iteration = index
            if content:
                items.append(Item("body", f"iteration {index}", iteration=index, children=content))
            for value, update in states.items():
                end = carried[value] = ends[update]
                if isinstance(end, Wire) and end.value.graph is body.graph:
                    end.role = "state"
        skip(window.trips - window.iterations.stop, "later")
        for value, update in states.items():
            if update in body.results:
                results[body.results.index(update)].append(carried[value])
        return items + self._results(node, results, sources)

    @cached_property
    def places(self) -> dict[Node | Value, list[Item]]:
        places: dict[Node | Value, list[Item]] = {}
        for item in self.items:
            for thing in (item.node or item.value, *item.folded):
                if thing:
                    places.setdefault(thing, []).append(item)
        return places

    def showing(self, thing: Node | Value) -> list[Item]:
        """The items that show a node, an input or a parameter: several where it is shared or unrolled."""
        return self.places.get(thing, [])

    def first_sight(self) -> set[Item]:
        """The groups to start with open: the largest first, while the picture stays easy to take in.

        Numbered siblings, such as a network's stages, open together or not at all.
        """
        opened, visible = set[Item](), len(self.root.children)
        closed = [item for item in self.root.children if item.children]
        if self._has_passes:  # The forward pass is the one that reads as the model.
            closed = [item for item in closed if item.scope[:1] == ("forward",)]
        while closed:
            item = max(closed, key=lambda item: item.size)
            kin = [other for other in closed if other is item or _are_kin(item, other)]
            closed = [other for other in closed if other not in kin]
            inside = [child for group in kin for child in shown_in(group, opened).children]
            is_cheap = visible + len(inside) <= FIRST_SIGHT * (3 if item.kind in ("control", "body") else 1)
            is_most = item.size > 0.9 * self.root.size
            if (is_cheap and not _is_detail(item)) or (item.kind not in ("fused", "aside") and is_most):
                opened.update(kin)
                visible += len(inside)
                closed += [child for child in inside if child.children]
        return opened

    def in_sight(self, opened: Opened) -> list[Item]:
        """The boxes that are drawn, open or closed."""
        items = [*self.root.children]
        for item in items:
            items += shown_in(item, opened).children if item in opened else ()
        return items

    def search(self, query: str) -> list[Item]:
        """The items in whose name, operator or tensors' names every word of ``query`` occurs; exact names first."""
        words = query.lower().split()
        hits = [item for item, text in self.search_texts if all(word in text for word in words)] if words else []
        return sorted(hits, key=lambda item: name_of(item).lower() != query.strip().lower())

    @cached_property
    def search_texts(self) -> list[tuple[Item, str]]:
        texts = []
        for item in self.items[1:]:
            if item.kind not in ("block", "aside", "repeat", "fused", "gap"):
                values = (*item.folded, *(item.node.outputs if item.node else ()))
                texts.append((item, " ".join([name_of(item), item.title, *(value.name for value in values)]).lower()))
        return texts


def _are_kin(one: Item, other: Item) -> bool:
    is_alike = one.parent is other.parent and one.kind == other.kind == "scope"
    return is_alike and unnumbered(one.title) == unnumbered(other.title)


def _is_detail(item: Item) -> bool:
    """Whether a group reads better as one operation, as a node that merely wraps a subgraph does."""
    bodies = item.node.bodies if item.node else ()
    return item.kind in ("fused", "aside") or (len(bodies) == 1 and not bodies[0].repeats)


def name_of(item: Item) -> str:
    """The name by which a user knows an item."""
    return item.node.name or item.title if item.node else "/".join(item.scope) if item.kind == "scope" else item.title


def shown_in(group: Item, opened: Opened) -> Item:
    """The item whose children an open ``group`` shows: itself, or for a repeat, the member that is open."""
    if group.kind != "repeat":
        return group
    return next((item for item in opened if item.parent is group), group.children[0])


def revealing(items: Iterable[Item], opened: Opened) -> set[Item]:
    """``opened`` with the groups around ``items``, each repeat turned to the member that holds one."""
    opened = set(opened)
    for item in items:
        for inner, group in itertools.pairwise([item, *item.ancestors()]):
            if group.kind == "repeat":
                opened = {other for other in opened if other.parent is not group} | {inner}
            if group.parent:
                opened.add(group)
    return opened


def turned(repeat: Item, step: int, opened: Opened) -> tuple[set[Item], dict[Item, Item]]:
    """``opened`` with another member of ``repeat`` showing and the same groups open, and what replaces each item."""
    old = shown_in(repeat, opened)
    new = repeat.children[(repeat.children.index(old) + step) % len(repeat.children)]
    counterparts = dict(zip(old.walk(), new.walk(), strict=False))
    return {counterparts.get(item, item) for item in set(opened) - set(new.walk())} | {new}, counterparts


def _reading(item: Item, read: Sequence[Wire | Value]) -> Item:
    item.folded = tuple(source for source in read if isinstance(source, Value))
    item.reads = {source: 1 for source in read if isinstance(source, Wire)}
    for wire in item.reads:
        wire.fanout += 1
    shapes = [value.constant.type.shape for value in item.folded if value.constant]
    item.signature = hash((item.title if item.node else item.kind, *shapes))
    return item


def _port_title(value: Value, outer: Sequence[Wire | Value]) -> str:
    names = [source.value.name if isinstance(source, Wire) else source.name for source in outer]
    return value.name or "".join(names)


def _is_state(loop: Node, position: int) -> bool:
    body = loop.bodies[0]
    return position < len(body.results) and any(port.update == body.results[position] for port in body.ports)
