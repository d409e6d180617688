"""Replaces each group of nodes by one ``subgraph`` node. The graph's inputs and outputs keep their order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from graphlab.ir.copying import Copier
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Port, Value
from graphlab.ir.process import collector_paused
from graphlab.ops.subgraph import SUBGRAPH
from graphlab.passes.contraction import Contraction


@collector_paused
def outline(graph: Graph, groups: Sequence[Sequence[Node]]) -> Graph:
    """Groups may lie in bodies. One that cannot be a single node without a cycle becomes several."""
    return _Outliner(groups).graph(graph)


class _Outliner(Copier):
    def __init__(self, groups: Sequence[Sequence[Node]]) -> None:
        super().__init__()
        self.owners = {node: number for number, group in reversed(list(enumerate(groups))) for node in group}
        self.numbers = count()

    def graph(self, graph: Graph) -> Graph:
        contraction = Contraction(graph)
        groups: dict[int, list[Node]] = {}
        for node in graph.nodes:
            if node in self.owners:
                groups.setdefault(self.owners[node], []).append(node)
        for group in groups.values():
            contraction.merge_all(group)
        leaves = [self.value(leaf) for leaf in graph.leaves]
        outputs = set(graph.output_values)
        for region in contraction.regions():
            if region[0] in self.owners:
                self.wrap(region, outputs)
            else:
                self.copy(region[0])
        return self.finish(graph, leaves)

    def wrap(self, region: list[Node], graph_outputs: set[Value]) -> None:
        members = set(region)
        inputs = list(dict.fromkeys(value for node in region for value in node.inputs if value.producer not in members))
        made = [value for node in region for value in node.outputs]
        outputs = [value for value in made if value in graph_outputs or not members.issuperset(value.consumers)] or made

        outer = self.values, self.nodes
        self.values = {
            value: replace(value.copy(), kind="label" if value.kind == "label" else "input", constant=None, index=0)
            for value in inputs
        }
        self.nodes, leaves = [], list(self.values.values())
        for node in region:
            self.copy(node)
        inside = Graph(self.nodes, leaves, map(self.value, outputs))
        self.values, self.nodes = outer

        ports = tuple(Port("captured", index) for index in range(len(inputs)))
        first = region[0]
        node = Node(
            SUBGRAPH,
            tuple(map(self.value, inputs)),
            name=f"subgraph{next(self.numbers)}",
            bodies=(Body("subgraph", inside, ports, tuple(range(len(outputs)))),),
            scope=first.scope,
            source=first.source,
            origin=tuple(region),
        )
        self.nodes.append(
            node.producing([replace(value.copy(), name=f"{node.name}.{value.name}") for value in outputs])
        )
        self.values.update(zip(outputs, node.outputs, strict=True))
