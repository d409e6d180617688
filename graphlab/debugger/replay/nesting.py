"""Where each of the user's nodes lies among the loops, branches and fused subgraphs, and the order they run in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Port, Value
from graphlab.ir.types import Array

Iteration: TypeAlias = tuple[int, ...]
Address: TypeAlias = tuple[Value, Iteration]


@dataclass(frozen=True, slots=True)
class Enclosure:
    """One body around a node: the node that holds it, and its number among that node's bodies."""

    holder: Node
    number: int

    @property
    def repeats(self) -> bool:
        return self.holder.bodies[self.number].repeats


def iteration_title(iteration: Iteration) -> str:
    return f"iteration {iteration[0] if len(iteration) == 1 else iteration}"


def is_recorded_backward(node: Node) -> bool:
    return node.operator.differentiates and bool(node.bodies)


def rounds_its_bodys_result(node: Node) -> bool:
    return "output" in node.operator.converts(node.attrs)


def gives_its_bodies_results(node: Node) -> bool:
    return bool(node.bodies) and not (is_recorded_backward(node) or rounds_its_bodys_result(node))


def running_order(holder: Node) -> list[int]:
    """The numbers of a node's bodies, with a loop's condition or a branch's predicate first."""
    numbers = list(range(len(holder.bodies)))
    return numbers[::-1] if holder.bodies[0].repeats else numbers[2:] + numbers[:2]


def is_stacked(output: Value) -> bool:
    """Whether a loop makes this output of a row from each iteration."""
    body = output.producer.bodies[0] if output.producer and output.producer.bodies else None
    return bool(body and body.repeats and all(port.update != body.results[output.index] for port in body.ports))


def row_order(loop: Node, value: Value) -> tuple[int, bool]:
    """The axis along which a loop takes a slice or stacks an output, and whether it starts at the far end."""
    body = next((body for body in loop.bodies if body.graph is value.graph), loop.bodies[0])
    states = sum(port.role == "state" for port in loop.bodies[0].ports)
    if value.producer:
        return loop.operator.row_order(loop.attrs, "output", value.index - states)
    position = body.ports[body.graph.leaves.index(value)].source or 0
    return loop.operator.row_order(loop.attrs, "input", position - states)


class Nesting:
    """An index of a graph and all its bodies."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.index: dict[Node, int] = {}
        self.owner: dict[Node, Graph] = {}
        self.ports: dict[Value, Port] = {}
        self.converted: dict[Value, Node] = {}
        """The inputs of bodies that are not equal to their sources, each with the holder that converts it."""
        self._levels: dict[Graph | None, tuple[Enclosure, ...]] = {}
        self._loops: dict[Graph | None, tuple[Node, ...]] = {}
        self._add(graph, ())

    def _add(self, graph: Graph, levels: tuple[Enclosure, ...]) -> None:
        self._levels[graph] = levels
        self._loops[graph] = tuple(level.holder for level in levels if level.repeats)
        for index, node in enumerate(graph.nodes):
            self.index[node], self.owner[node] = index, graph
            for number, body in enumerate(node.bodies):
                self.ports.update(zip(body.graph.leaves, body.ports, strict=False))
                if "input" in node.operator.converts(node.attrs):
                    self.converted.update(dict.fromkeys(body.graph.leaves, node))
                self._add(body.graph, (*levels, Enclosure(node, number)))

    def levels(self, thing: Node | Value) -> tuple[Enclosure, ...]:
        """The bodies around a node or value, outermost first."""
        return self._levels.get(self.owner[thing] if isinstance(thing, Node) else thing.graph, ())

    def loops(self, thing: Node | Value) -> tuple[Node, ...]:
        """The loops around a node or value: it has an iteration number for each."""
        return self._loops.get(self.owner[thing] if isinstance(thing, Node) else thing.graph, ())

    def outermost(self, node: Node) -> Node:
        """The node at the top level that is ``node`` or holds it."""
        levels = self.levels(node)
        return levels[0].holder if levels else node

    def rank(self, thing: Node | Value, iteration: Iteration) -> tuple[int, ...]:
        """A key that sorts in the order of execution. A node that holds bodies is done after them."""
        key: list[int] = []
        indices = iter(iteration)
        for level in self.levels(thing):
            turn = running_order(level.holder).index(level.number)
            key += [self.index[level.holder], 0, next(indices) if level.repeats else 0, turn]
        node = thing if isinstance(thing, Node) else thing.producer
        return (*key, -1 if node is None else self.index[node], 1)

    def source(self, leaf: Value, iteration: Iteration) -> Address | None:
        """What an input of a body equals or, for a slice, is a row of. A loop's counter has no source."""
        port, level = self.ports[leaf], self.levels(leaf)[-1]
        outer = iteration[:-1] if level.repeats else iteration
        if port.update is not None and iteration[-1]:
            update = level.holder.bodies[0].graph.output_values[port.update]
            if update is not leaf:
                return update, (*outer, iteration[-1] - 1)
        return None if port.source is None else (level.holder.inputs[port.source], outer)

    def trace(self, value: Value, iteration: Iteration) -> tuple[Address, list[tuple[Value, int]]]:
        """Follow a body's input to the node or leaf it comes from, with the rows taken of that, outermost first."""
        rows: list[tuple[Value, int]] = []
        while value in self.ports and (source := self.source(value, iteration)):
            if self.ports[value].role == "slice":
                rows.insert(0, (value, iteration[-1]))
            value, iteration = source
        return (value, iteration), rows

    def rows(self, value: Value, whole: Array) -> Array:
        """What a slice is taken from, or a loop's stacked output, as a view with a row for each iteration."""
        axis, is_backward = row_order(value.producer or self.levels(value)[-1].holder, value)
        rows = np.moveaxis(whole, axis, 0) if axis else whole
        return rows[::-1] if is_backward else rows

    def uncaptured(self, value: Value, iteration: Iteration) -> Address:
        """The value itself or, if a body captured it, what it is outside."""
        while value in self.ports and self.ports[value].role == "captured" and value not in self.converted:
            value, iteration = self.source(value, iteration) or (value, iteration)
        return value, iteration
