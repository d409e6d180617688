"""The order in which the user's nodes run, iteration by iteration, walked and counted without being listed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count
from typing import TypeAlias

import numpy as np

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Address, Enclosure, Iteration, running_order
from graphlab.ir import limits
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.runtime.cache import RecentCache

Stop: TypeAlias = tuple[Node, Iteration]
Turn: TypeAlias = tuple[int, Iteration]
"""One run of a body: its number, and the iteration of the nodes in it."""


class Itinerary:
    """A node that holds bodies comes after the nodes in them.

    With ``members`` it stops only at those and at the nodes that hold them. With ``prefixes`` it may skip the
    iterations that begin with none of them.
    """

    def __init__(
        self, execution: Execution, members: Iterable[Node] | None = None, prefixes: Sequence[Iteration] = ((),)
    ) -> None:
        self._execution, self._nesting, self._prefixes = execution, execution.nesting, prefixes
        index = self._nesting.index
        if members is not None:
            members = {node for member in members for node in (member, *self._holders(member))}
        self._nodes: defaultdict[Graph, list[Node]] = defaultdict(list)
        for node in index if members is None else sorted(members, key=index.__getitem__):
            self._nodes[self._nesting.owner[node]].append(node)
        self._nested = {graph for graph, nodes in self._nodes.items() if any(node.bodies for node in nodes)}
        self._offsets: RecentCache[Sequence[int]] = RecentCache(64)

    def _holders(self, node: Node) -> list[Node]:
        return [level.holder for level in self._nesting.levels(node)]

    def __contains__(self, node: Node) -> bool:
        nodes = self._nodes[self._nesting.owner[node]]
        number = self._number(node)
        return node in nodes[number : number + 1]

    def walk(self, start: Stop | None = None, reverse: bool = False, depth: int = limits.NESTING) -> Iterator[Stop]:
        """The stops after ``start``, or before it, that lie within at most ``depth`` bodies."""
        if start is None:
            yield from self._through(self._nesting.graph, (), reverse, depth)
            return
        node, iteration = start
        levels = self._nesting.levels(node)
        if reverse:
            yield from self._inside(node, iteration, reverse, depth - len(levels))
        for height in range(len(levels), -1, -1):
            yield from self._through(self._nesting.owner[node], iteration, reverse, depth - height, node)
            if height:
                level = levels[height - 1]
                turn = level.number, iteration
                node, iteration = level.holder, iteration[: len(iteration) - level.repeats]
                yield from self._inside(node, iteration, reverse, depth - height + 1, turn)
                if not reverse and depth >= height - 1:
                    yield node, iteration

    def _through(
        self, graph: Graph, iteration: Iteration, reverse: bool, depth: int, after: Node | None = None
    ) -> Iterator[Stop]:
        nodes = self._nodes[graph] if depth >= 0 else []
        if reverse:
            numbers = range(len(nodes) if after is None or not nodes else self._number(after))[::-1]
        else:
            key = self._nesting.index.__getitem__
            numbers = range(0 if after is None else bisect_right(nodes, key(after), key=key), len(nodes))
        for node in map(nodes.__getitem__, numbers):
            if reverse:
                yield node, iteration
            if node.bodies:
                yield from self._inside(node, iteration, reverse, depth)
            if not reverse:
                yield node, iteration

    def _inside(
        self, holder: Node, outer: Iteration, reverse: bool, depth: int, after: Turn | None = None
    ) -> Iterator[Stop]:
        if depth > 0 and any(self._nodes[body.graph] for body in holder.bodies):
            for number, iteration in self._turns(holder, outer, reverse, after):
                yield from self._through(holder.bodies[number].graph, iteration, reverse, depth - 1)

    def _turns(self, holder: Node, outer: Iteration, reverse: bool, after: Turn | None) -> Iterator[Turn]:
        order = running_order(holder)[:: -1 if reverse else 1]
        repeats = holder.bodies[0].repeats
        for iteration in self._iterations(holder, outer, reverse, after) if repeats else [outer]:
            for number in order[order.index(after[0]) + 1 :] if after and after[1] == iteration else order:
                if self._execution.runs(holder, number, iteration):
                    yield number, iteration
                elif repeats and not reverse:
                    return

    def _iterations(self, loop: Node, outer: Iteration, reverse: bool, after: Turn | None) -> Iterator[Iteration]:
        first = after[1][-1] if after else self._execution.trips(loop, outer) if reverse else 0
        indices: Iterable[int] = range(first, -1, -1) if reverse else count(first)
        prefixes = [prefix[len(outer) :] for prefix in self._prefixes if prefix[: len(outer)] == outer[: len(prefix)]]
        if all(prefixes):
            wanted = sorted({prefix[0] for prefix in prefixes}, reverse=reverse)
            indices = [index for index in wanted if (index <= first if reverse else index >= first)]
        return ((*outer, index) for index in indices)

    def _number(self, node: Node) -> int:
        """How many members come before a node in its own graph."""
        key = self._nesting.index.__getitem__
        return bisect_left(self._nodes[self._nesting.owner[node]], key(node), key=key)

    def __len__(self) -> int:
        return self._node_offsets(self._nesting.graph, ())[-1]

    def index(self, node: Node, iteration: Iteration) -> int:
        """How many stops come before this one."""
        total, graph, depth = 0, self._nesting.graph, 0
        for level in self._nesting.levels(node):
            holder, outer = level.holder, iteration[:depth]
            slot = running_order(holder).index(level.number) + (
                iteration[depth] * len(holder.bodies) if level.repeats else 0
            )
            total += self._node_offsets(graph, outer)[self._number(holder)] + self._turn_offsets(holder, outer)[slot]
            graph, depth = holder.bodies[level.number].graph, depth + level.repeats
        return total + self._node_offsets(graph, iteration)[self._number(node) + 1] - 1

    def __getitem__(self, index: int) -> Stop:
        graph, iteration = self._nesting.graph, Iteration()
        while True:
            offsets = self._node_offsets(graph, iteration)
            number = bisect_right(offsets, index) - 1
            node = self._nodes[graph][number]
            if index == offsets[number + 1] - 1:
                return node, iteration
            index -= offsets[number]
            offsets = self._turn_offsets(node, iteration)
            slot = bisect_right(offsets, index) - 1
            index -= offsets[slot]
            body, iteration = _turn_in(node, iteration, slot)
            graph = node.bodies[body].graph

    def _node_offsets(self, graph: Graph, iteration: Iteration) -> Sequence[int]:
        """How many stops of one run of a graph come before each node and its bodies, and then their total."""
        nodes = self._nodes[graph]
        if graph not in self._nested:
            return range(len(nodes) + 1)
        sizes = (1 + (self._turn_offsets(node, iteration)[-1] if node.bodies else 0) for node in nodes)
        return self._offsets.get((graph, iteration), lambda: list(accumulate(sizes, initial=0)))

    def _turn_offsets(self, holder: Node, outer: Iteration) -> Sequence[int]:
        """The same for a node's bodies, with a slot for each in each iteration."""
        bodies = holder.bodies

        def size(slot: int) -> int:
            number, iteration = _turn_in(holder, outer, slot)
            runs = self._execution.runs(holder, number, iteration)
            return self._node_offsets(bodies[number].graph, iteration)[-1] if runs else 0

        def offsets() -> Sequence[int]:
            rounds = self._execution.trips(holder, outer) + len(bodies) - 1 if bodies[0].repeats else 1
            if len(bodies) == 1 and bodies[0].graph not in self._nested and (each := len(self._nodes[bodies[0].graph])):
                return range(0, rounds * each + 1, each)
            return list(accumulate(map(size, range(rounds * len(bodies))), initial=0))

        return self._offsets.get((holder, outer), offsets)


def _turn_in(holder: Node, outer: Iteration, slot: int) -> Turn:
    index, place = divmod(slot, len(holder.bodies))
    return running_order(holder)[place], (*outer, index) if holder.bodies[0].repeats else outer


def iterations_of(execution: Execution, thing: Node | Value) -> Iterator[Iteration]:
    """Those in which a node or value is reached, in order."""

    def within(levels: Sequence[Enclosure], outer: Iteration) -> Iterator[Iteration]:
        if not levels:
            yield outer
            return
        level = levels[0]
        for iteration in ((*outer, index) for index in count()) if level.repeats else [outer]:
            if not execution.runs(level.holder, level.number, iteration):
                return
            yield from within(levels[1:], iteration)

    return within(execution.nesting.levels(thing), ())


def missing_level(
    execution: Execution, thing: Node | Value, iteration: Iteration
) -> tuple[Enclosure, Iteration] | None:
    """The outermost body around a node or value that does not run in this iteration, with its holder's iteration."""
    depth = 0
    for level in execution.nesting.levels(thing):
        if not execution.runs(level.holder, level.number, iteration[: depth + level.repeats]):
            return level, iteration[:depth]
        depth += level.repeats
    return None


def sources(
    execution: Execution, value: Value, iteration: Iteration, chosen: Array
) -> Iterator[tuple[Address, int | None]]:
    """What the ``chosen`` elements of a loop's or branch's output come from, and which row of it each is, if one."""
    holder = value.producer
    assert holder is not None
    for number, body in enumerate(holder.bodies[: 1 if holder.bodies[0].repeats else 2]):
        result = body.results[value.index]
        inner = body.graph.output_values[result]
        state = next((port for port in body.ports if port.update == result), None)
        if not body.repeats:
            if execution.runs(holder, number, iteration):
                yield (inner, iteration), None
        elif state and state.source is not None:
            trips = execution.trips(holder, iteration)
            yield (inner, (*iteration, trips - 1)) if trips else (holder.inputs[state.source], iteration), None
        else:
            rows = execution.nesting.rows(value, chosen)[: execution.trips(holder, iteration)]
            for row in np.flatnonzero(rows.any(axis=tuple(range(1, rows.ndim)))).tolist():
                yield (inner, (*iteration, row)), row
