"""Finds the chains of nodes that can run as one step, from patterns that are data, and says why each one ends.

A chain grows only through a value that nothing else reads, and runs where its last node stood. So it hides no value
from another reader, and makes no cycle. The result does not depend on the order or the names of the nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol
from weakref import WeakKeyDictionary

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import name_of, origin_of
from graphlab.ir.records import Record

_LONGEST_BRIDGE = 3
_output_sets: WeakKeyDictionary[Graph, set[int]] = WeakKeyDictionary()


class Rules(Protocol):
    """What a pattern cannot say. Each method gives its objection in words for the user, or ``None``."""

    def against_head(self, node: Node) -> str | None:
        """It must object to any node that heads no pattern."""

    def against_link(self, chain: Sequence[Node], node: Node) -> str | None: ...

    def against_feeder(self, feeder: Node, node: Node) -> str | None: ...


class Link(Record):
    """Up to ``most`` nodes in a row, each of which applies one of ``ops``."""

    ops: frozenset[str]
    most: int = 1


def optional(*ops: str) -> Link:
    return Link(frozenset(ops))


def up_to(most: int, *ops: str) -> Link:
    return Link(frozenset(ops), most)


class Chain(Record):
    """A node that applies one of ``heads``, and then whichever of the ``links`` follow it, in their order.

    One of the ``bridges`` joins only to reach a link beyond it. One of the ``feeders`` joins if a node of the chain is
    its only reader.
    """

    heads: tuple[str, ...]
    links: tuple[Link, ...] = ()
    bridges: tuple[str, ...] = ()
    feeders: tuple[str, ...] = ()


@dataclass(eq=False, repr=False)
class _Match:
    """A chain, as far as it has been matched."""

    rank: int
    pattern: Chain
    spine: list[Node]
    feeders: list[Node] = field(default_factory=list)
    link: int = 0
    taken: int = 0

    def position_for(self, op: str) -> tuple[int, int] | None:
        """The link that would take ``op``, and how many nodes it would then hold."""
        for number in range(self.link, len(self.pattern.links)):
            link, taken = self.pattern.links[number], self.taken if number == self.link else 0
            if op in link.ops and taken < link.most:
                return number, taken + 1
        return None


def match_chains(
    graph: Graph, patterns: Sequence[Chain], rules: Rules
) -> tuple[list[tuple[Node, ...]], dict[Node, str]]:
    """Every node in exactly one group, in an order that can run, and the reason for the last node of each group.

    A node that two chains could take joins the one whose pattern comes first, or else that of its first input.
    """
    matcher = _Matcher(graph, patterns, rules)
    for node in graph.nodes:
        matcher.place(node)
    return [matcher.group(node) for node in graph.nodes if node not in matcher.swallowed], matcher.reasons


def role_of(output: Value) -> str:
    """What an output of a core graph, which may be a body or one stretch of a plan, is in the user's."""
    values = [origin.value for origin in output.origins if not origin.is_gradient]
    returned_by = [value.graph for value in values if value.graph and id(value) in _outputs_of(value.graph)]
    if not values or any(graph.parent is None for graph in returned_by):
        return "a graph output"
    return "a result of its loop or branch" if returned_by else "a value that a later part of the run needs"


def _outputs_of(graph: Graph) -> set[int]:
    """By identity, since a value would keep its graph alive."""
    if graph not in _output_sets:
        _output_sets[graph] = set(map(id, graph.output_values))
    return _output_sets[graph]


class _Matcher:
    def __init__(self, graph: Graph, patterns: Sequence[Chain], rules: Rules) -> None:
        self.outputs, self.rules = set(graph.output_values), rules
        self.heads = {op: (rank, pattern) for rank, pattern in enumerate(patterns) for op in pattern.heads}
        self.bridges = {op for pattern in patterns for op in pattern.bridges}
        self.ends: dict[Node, _Match] = {}
        self.swallowed: set[Node] = set()
        self.reasons: dict[Node, str] = {}
        self.explained: set[Node] = set()

    def group(self, last: Node) -> tuple[Node, ...]:
        match = self.ends.get(last)
        return (*match.feeders, *match.spine) if match else (last,)

    def place(self, node: Node) -> None:
        routes = [route for value in dict.fromkeys(node.inputs) for route in self.routes_to(value)]
        joined: Node | None = None
        for match, bridges in sorted(routes, key=lambda route: route[0].rank):
            end = match.spine[-1]
            if end in self.swallowed or not self.swallowed.isdisjoint(bridges):
                continue
            position = match.position_for(node.op)
            if position is None:
                self.explain(end, node, self.misfit(match, node), is_candidate=False)
            elif obstacle := self.obstacle(match, [*bridges, node]):
                self.explain(end, node, obstacle)
            elif joined:
                self.explain(end, node, f"{name_of(node)} is fused with {name_of(joined)} instead")
            else:
                joined = match.spine[0]
                match.link, match.taken = position
                self.swallow([end, *bridges])
                match.spine += [*bridges, node]
                self.ends[node] = match
        if joined is None and (refusal := self.start(node)):
            self.reasons[node] = refusal
            return
        self.take_feeders(self.ends[node], node)
        is_read = any(value.consumers for value in node.outputs)
        ending = "ends its step" if is_read else f"gives {role_of(node.outputs[0])}"
        self.reasons[node] = f"{name_of(node, -1)} {ending}"

    def start(self, node: Node) -> str | None:
        refusal = self.rules.against_head(node)
        if refusal is None:
            self.ends[node] = _Match(*self.heads[node.op], [node])
        return refusal

    def routes_to(self, value: Value) -> list[tuple[_Match, list[Node]]]:
        """The chains that end in ``value``, or a few bridges before it."""
        routes, producer = [], value.producer
        bridges: list[Node] = []
        while producer is not None and len(bridges) <= _LONGEST_BRIDGE:
            match = self.ends.get(producer)
            if match and all(bridge.op in match.pattern.bridges for bridge in bridges):
                routes.append((match, bridges))
            if producer.op not in self.bridges or len(self.group(producer)) > 1:
                break
            bridges, producer = [producer, *bridges], producer.inputs[0].producer
        return routes[::-1]

    def misfit(self, match: _Match, node: Node) -> str:
        if any(node.op in link.ops for link in match.pattern.links):
            return f"the step that starts with {name_of(match.spine[0])} has no room for {name_of(node)}"
        what = f"{origin_of(node).op} cannot" if match.pattern.links else "nothing can"
        head = match.spine[0]
        step = f"the step that starts with {name_of(head)}" if len(head.origin) > 1 else origin_of(head).op
        return f"{what} be fused after {step}"

    def obstacle(self, match: _Match, path: Sequence[Node]) -> str | None:
        spine = list(match.spine)
        for node in path:
            if refusal := self.exposure(spine[-1], node) or self.rules.against_link(spine, node):
                return refusal
            spine.append(node)
        return None

    def exposure(self, producer: Node, node: Node) -> str | None:
        """Why the value between two nodes has to be stored."""
        value = producer.outputs[0]
        if value in self.outputs:
            return f"its output is also {role_of(value)}"
        if other := next((reader for reader in value.consumers if reader is not node), None):
            return f"{name_of(other)} also reads its output"
        return "the forward pass ends between them" if node.phase != producer.phase else None

    def take_feeders(self, match: _Match, node: Node) -> None:
        for feeder in dict.fromkeys(value.producer for value in node.inputs):
            is_free = feeder and feeder not in self.swallowed and len(self.group(feeder)) == 1
            if feeder and is_free and feeder.op in match.pattern.feeders:
                if refusal := self.rules.against_feeder(feeder, node) or self.exposure(feeder, node):
                    self.explain(feeder, node, refusal)
                else:
                    self.swallow([feeder])
                    match.feeders.append(feeder)

    def swallow(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.swallowed.add(node)
            self.ends.pop(node, None)
            self.reasons.pop(node, None)

    def explain(self, end: Node, reader: Node, why: str, is_candidate: bool = True) -> None:
        """Of several readers, the reason is about the first that the pattern could have taken."""
        if end not in self.explained:
            is_part = bool(end.origin) and end.origin == reader.origin and end.phase == reader.phase
            other = "the rest of its own work" if is_part else name_of(reader)
            self.reasons[end] = f"{name_of(end, -1)} is not fused with {other}: {why}"
        if is_candidate:
            self.explained.add(end)
