"""Pairs the values of two graphs: by hand, by origin, by name, by module path, and last by their neighbours."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import lineage
from graphlab.ops.subgraph import SUBGRAPH

_FARTHEST_DETOUR = 16
_COUNTER = re.compile(r"_\d+(?=(_output_\d+)?$)")


def all_values(graph: Graph) -> Iterator[Value]:
    yield from graph.leaves
    for node in graph.walk():
        yield from node.outputs
        for body in node.bodies:
            yield from body.graph.leaves


class Matching:
    """Values that stand for the same tensor share an ``identity``. The copies in an unrolled loop all do."""

    def __init__(
        self, ours: Graph, theirs: Graph, by_hand: Iterable[tuple[Value, Value]], ignored: Set[str] = frozenset()
    ) -> None:
        """The ``ignored`` names of results say nothing."""
        self.ours, self.theirs = ours, theirs
        self.identity: dict[Value, Value] = {}
        self.guessed: set[Value] = set()
        """Our values that only their neighbours vouch for."""
        self._partner: dict[Value, Value] = {}
        self._wrapped = dict(_wrapped_values(ours)) | dict(_wrapped_values(theirs))
        self._lone: set[Value] = set()
        """Values that the other side lacks, whatever their names and neighbours say."""
        self._constant: set[Node] = set()
        for node in (*ours.walk(), *theirs.walk()):
            if all(self.is_constant(self._unwrapped(value)) for value in node.inputs):
                self._constant.add(node)
        for pair in by_hand:
            self._pair(*pair)
        if ours is theirs:
            for value in all_values(ours):
                self._pair(value, value)
        self._pair_by_origin()
        self._lone |= self._absorbed_activations()
        self._pair_by(lambda value: value.name and not value.producer and not _is_inner(value) and value.name)

        if not ignored:  # A cast may take over a result's name, but not its node's.
            self._pair_by(lambda v: v.producer and v.producer.is_pytorch and (v.producer.name, v.producer.op, v.index))

        def name(value: Value) -> str:
            return value.name if value.producer and value.name not in ignored else ""

        self._pair_by(lambda value: value.producer and name(value) and (value.producer.scope, value.name))
        for namesakes in self._groups(name):
            both = [value for values in namesakes for value in values]
            if len(both) == 2 and not all(value.producer and value.producer.scope for value in both):
                self._pair(*both)  # No module path speaks against the name.
        self._pair_by(lambda v: v.producer and v.producer.scope and (v.producer.scope, v.producer.op, v.index))
        self._pair_by(name)
        self._pair_by(lambda v: v.producer and v.name not in ignored and v.producer.name and (v.producer.name, v.index))
        if len(ours.input_values) == len(theirs.input_values):
            free = ([leaf for leaf in graph.input_values if leaf not in self.identity] for graph in (ours, theirs))
            for pair in zip(*free, strict=False):
                self._pair(*pair)
        self._pair_by_neighbours()

    def partner(self, value: Value) -> Value | None:
        """Their value for one of ours."""
        return self._partner.get(value)

    @property
    def outputs(self) -> list[Value | None]:
        """Their output for each of ours: by name where the names are the same, and otherwise by position."""
        ours, theirs = self.ours, self.theirs
        named = dict(zip(theirs.outputs, theirs.output_values, strict=True))
        if len(named) == len(theirs.outputs) and named.keys() >= set(ours.outputs):
            return [named[name] for name in ours.outputs]
        if len(ours.outputs) == len(theirs.outputs):
            return list(theirs.output_values)
        return [named.get(name) or self.partner(v) for name, v in zip(ours.outputs, ours.output_values, strict=True)]

    def counterpart(self, node: Node) -> Node | None:
        """Their node for one of ours. One that merely stands in the same place must apply the same operator."""
        for value in node.outputs:
            other = self.partner(value)
            while other in self._wrapped and other.producer and other.producer.op == SUBGRAPH.name != node.op:
                other = self._wrapped[other]
            if other and other.producer and (value not in self.guessed or other.producer.op == node.op):
                return other.producer
        return None

    def unmatched(self) -> list[Node]:
        paired = {self.identity.get(v) for n in self.ours.walk() if self.counterpart(n) for v in n.outputs} - {None}
        nodes = (*self.ours.walk(), *self.theirs.walk())
        return [node for node in nodes if paired.isdisjoint(map(self.identity.get, node.outputs))]

    def rewired(self) -> list[Node]:
        """Our nodes whose counterparts read other tensors, once the nodes on one side only are looked through."""
        return [
            node
            for node in self.ours.walk()
            if (other := self.counterpart(node))
            and (node.iteration, bool(node.bodies)) == (other.iteration, bool(other.bodies))
            and self._sources(node) != self._sources(other)
        ]

    def _sources(self, node: Node) -> list[Value]:
        found, waiting, detour = [], list(node.inputs[::-1]), 0
        while waiting and detour <= _FARTHEST_DETOUR * len(node.inputs):
            value = self._unwrapped(waiting.pop())
            if self.is_constant(value):
                continue
            if value in self.identity:
                found.append(self.identity[value])
            elif value.producer:
                waiting += value.producer.inputs[::-1]
                detour += 1
        return list(dict.fromkeys(found))

    def _unwrapped(self, value: Value) -> Value:
        while value in self._wrapped:
            value = self._wrapped[value]
        return value

    def is_constant(self, value: Value) -> bool:
        return bool(value.constant) or value.producer in self._constant

    def _pair(self, ours: Value, theirs: Value) -> bool:
        if any(value in self.identity or value in self._lone for value in (ours, theirs)):
            return False
        self.identity[ours] = self.identity[theirs] = ours
        self._partner[ours] = theirs
        return True

    def _groups(self, key: Callable[[Value], Hashable]) -> Iterator[tuple[Sequence[Value], Sequence[Value]]]:
        groups: defaultdict[Hashable, tuple[list[Value], list[Value]]] = defaultdict(lambda: ([], []))
        for side, graph in enumerate((self.ours, self.theirs)):
            for value in all_values(graph):
                if value not in self.identity and (label := key(value)):
                    groups[label][side].append(value)
        return ((ours, theirs) for ours, theirs in groups.values() if ours and theirs)

    def _pair_by_origin(self) -> None:
        for ours, theirs in self._groups(lambda value: [*lineage(value)][-1]):
            self.identity.update(dict.fromkeys([*ours, *theirs], ours[0]))
            self._partner.update(dict.fromkeys(ours, theirs[0]))

    def _absorbed_activations(self) -> set[Value]:
        """onnxruntime's quantizer drops a relu or clip that rounding repeats, and gives its name to its input."""
        namesakes = self._groups(lambda value: value.producer and value.name)
        pairs = (pair for ours, theirs in namesakes for pair in ((ours[0], theirs[0]), (theirs[0], ours[0])))
        return {activated for activated, namesake in pairs if _was_absorbed(activated, namesake)}

    def _pair_by(self, key: Callable[[Value], Hashable]) -> None:
        """Values that share a label pair up in order, if both sides have as many."""
        for ours, theirs in self._groups(key):
            if len(ours) == len(theirs):
                for pair in zip(ours, theirs, strict=True):
                    self._pair(*pair)

    def _pair_by_neighbours(self) -> None:
        """From the outputs back: where two nodes correspond, so do their inputs and their bodies' ends."""
        self._guess(self.ours.output_values, self.outputs)
        self._follow(self.ours)

    def _follow(self, graph: Graph) -> None:
        for node in reversed(graph.nodes):
            other = self.counterpart(node)
            if other and other.op == node.op and len(other.inputs) == len(node.inputs):
                self._guess(node.inputs, other.inputs)
                for ours, theirs in zip(node.bodies, other.bodies, strict=False):
                    if ours.ports == theirs.ports:
                        self._guess(ours.graph.leaves, theirs.graph.leaves)
                    self._guess(ours.graph.output_values, theirs.graph.output_values)
            for body in node.bodies:
                self._follow(body.graph)

    def _guess(self, ours: Sequence[Value], theirs: Sequence[Value | None]) -> None:
        for value, other in zip(ours, theirs, strict=False):
            is_alike = other and bool(value.producer) == bool(other.producer) and not (value.constant or other.constant)
            if other and is_alike and not self._is_rounded_weight(value, other) and self._pair(value, other):
                self.guessed.add(value)

    def _is_rounded_weight(self, ours: Value, theirs: Value) -> bool:
        """A quantizer may also have scaled it, so its error is left to the layer that reads it."""
        ops = [value.producer.op == "DequantizeLinear" for value in (ours, theirs) if value.producer]
        return self.is_constant(ours) and ops == [False, True]


def best_matching(ours: Graph, theirs: Graph, by_hand: Sequence[tuple[Value, Value]]) -> Matching:
    """Exporters number their names, as in ``add_6``, and one more node shifts them all. So if the names leave nodes
    rewired, it is tried without the numbered ones, and the matching in which more nodes fit is taken.
    """
    first = Matching(ours, theirs, by_hand)
    if not first.rewired():
        return first
    names = [value.name for graph in (ours, theirs) for value in all_values(graph)]
    stems = {_COUNTER.sub("", name) for name in names if _COUNTER.search(name)}
    second = Matching(ours, theirs, by_hand, {name for name in names if _COUNTER.sub("", name) in stems})

    def fit(matching: Matching) -> int:
        alike = sum(1 for node in ours.walk() if (other := matching.counterpart(node)) and other.op == node.op)
        return alike - 2 * len(matching.rewired())

    return max(first, second, key=fit)


def _wrapped_values(graph: Graph) -> Iterator[tuple[Value, Value]]:
    """Each input of a fused subgraph's body, and each output of its node, with the value that it merely hands on."""
    for node in graph.walk():
        if len(node.bodies) == 1 and not (body := node.bodies[0]).repeats:
            for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
                if port.source is not None:
                    yield leaf, node.inputs[port.source]
            yield from zip(node.outputs, (body.graph.output_values[number] for number in body.results), strict=False)


def _was_absorbed(activated: Value, namesake: Value) -> bool:
    """Whether ``namesake`` goes straight to 8 bits, without the activation that made the other."""
    op, other_op = (value.producer.op if value.producer else "" for value in (activated, namesake))
    readers = {reader.op for reader in namesake.consumers}
    return op in ("Relu", "Clip") and other_op != op and readers == {"QuantizeLinear"}


def _is_inner(value: Value) -> bool:
    return bool(value.graph and value.graph.parent)
