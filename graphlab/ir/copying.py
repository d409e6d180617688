"""Copying the user's nodes into a new graph, which is how every edit of a graph is made."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value


class Copier:
    """Copies a graph node by node, bodies included. A pass overrides ``visit`` for the nodes it changes.

    ``values`` maps each old value to the one that takes its place. Every copy has its original as its origin.
    """

    def __init__(self) -> None:
        self.values: dict[Value, Value] = {}
        self.nodes: list[Node] = []

    def value(self, old: Value) -> Value:
        if old not in self.values:
            self.values[old] = old.copy()
        return self.values[old]

    def visit(self, node: Node) -> None:
        self.copy(node)

    def copy(self, node: Node, inputs: Sequence[Value] | None = None, **changes: Any) -> Node:
        """Append a copy of ``node`` that reads ``inputs``, by default the copies of its own."""
        changes.setdefault("origin", (node,))
        if "bodies" not in changes:
            changes["bodies"] = tuple(map(self.body, node.bodies))
        new = replace(node, inputs=tuple(map(self.value, node.inputs) if inputs is None else inputs), **changes)
        self.nodes.append(new.producing([value.copy() for value in node.outputs]))
        self.values.update(zip(node.outputs, new.outputs, strict=True))
        return new

    def body(self, body: Body) -> Body:
        outer = self.values, self.nodes
        self.values, self.nodes = {}, []
        try:
            return replace(body, graph=self.graph(body.graph))
        finally:
            self.values, self.nodes = outer

    def graph(self, graph: Graph) -> Graph:
        leaves = [self.value(leaf) for leaf in graph.leaves]
        for node in graph.nodes:
            self.visit(node)
        return self.finish(graph, leaves)

    def finish(self, like: Graph, leaves: Iterable[Value]) -> Graph:
        """The graph of the nodes copied so far, with the outputs and settings of ``like``."""
        return Graph(
            self.nodes,
            leaves,
            map(self.value, like.output_values),
            name=like.name,
            output_names=like.outputs,
            examples={self.value(leaf): array for leaf, array in like.examples.items()},
            stream=like.stream,
            ordinals=like.ordinals,
            resizable=like.resizable,
            notes=like.own_notes,
            annotations=like.annotations,
        )


def needed_nodes(nodes: Sequence[Node], outputs: Iterable[Value], stop_at: Iterable[Value] = ()) -> list[Node]:
    """Those of ``nodes`` that ``outputs`` depend on, in order, looking no further back than ``stop_at``."""
    given = set(stop_at)
    needed = set(outputs) - given
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(value for value in node.inputs if value not in given)
    return kept[::-1]
