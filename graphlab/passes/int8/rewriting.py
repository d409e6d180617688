"""What every quantized copy of a graph shares: its new parameters and nodes, and the reasons for what stayed in float.

The inputs and outputs stay as they were, and every copied node has the float one as its origin.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier, needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Value
from graphlab.ops.registry import operators
from graphlab.passes.int8.placement import LayerGroup

LEFT_IN_FLOAT = "left in float"
"""The annotation that holds the reason."""


class Scheme(ABC):
    """A way to quantize one graph. It rounds each weight once, however many copies it is asked for."""

    precision: str
    chains: Sequence[LayerGroup]
    """Those whose layers it can round."""

    @abstractmethod
    def quantized(self, spared: Mapping[Node, str], *notes: str) -> Graph:
        """The copy in which the ``spared`` layers stay in float, each for its reason. ``notes`` follow its first."""


class Rewriter(Copier):
    def __init__(self, root: Graph, declined: Mapping[Node, str]) -> None:
        super().__init__()
        self.root, self.declined = root, declined
        self.parameters: list[Value] = []
        self.names = {value.name for node in root.walk() for value in node.inputs + node.outputs}
        self.names.update(node.name for node in root.walk())

    def rewritten(self, *notes: str) -> Graph:
        graph = self.graph(self.root)
        in_float = (node for node in self.root.walk() if node in self.declined)
        graph.own_notes += (*notes, *(f"{node.title} was left in float: {self.declined[node]}." for node in in_float))
        return graph

    def copy(self, node: Node, inputs: Sequence[Value] | None = None, **changes: Any) -> Node:
        annotations = {key: text for key, text in (node.annotations or {}).items() if key != LEFT_IN_FLOAT}
        if node in self.declined:
            annotations[LEFT_IN_FLOAT] = self.declined[node]
        return super().copy(node, inputs, annotations=annotations or None, **changes)

    def store(self, beside: Value, name: str, constant: Constant) -> Value:
        """A parameter of the graph. A body has none of its own, and holds a constant."""
        if beside.graph is not self.root:
            return Value.holding(constant, self.fresh(name))
        self.parameters.append(Value.holding(constant, self.fresh(name), "parameter"))
        return self.parameters[-1]

    def add(
        self, reader: Node, op: str | Operator, name: str, inputs: tuple[Value, ...], attrs: Mapping[str, Any]
    ) -> Value:
        name = self.fresh(name)
        operator = operators("onnx")[op] if isinstance(op, str) else op
        node = Node(operator, inputs, attrs, name, scope=reader.scope, source=reader.source)
        self.nodes.append(node.producing([Value(name)]))
        return node.outputs[0]

    def fresh(self, stem: str) -> str:
        name, number = stem, len(self.names)
        while name in self.names:
            name, number = f"{stem}_{number}", number + 1
        self.names.add(name)
        return name

    def finish(self, like: Graph, leaves: Iterable[Value]) -> Graph:
        """Drop the float weights that nothing reads any more, and the nodes that only prepared them."""
        outputs = [self.value(value) for value in like.output_values]
        unread = [self.value(value) for node in like.nodes for value in node.outputs if not value.consumers]
        self.nodes = needed_nodes(self.nodes, [*outputs, *unread])
        if like is not self.root:
            return super().finish(like, leaves)
        read = {*outputs, *(value for node in self.nodes for value in node.inputs), *map(self.value, like.examples)}
        kept = [leaf for leaf in leaves if leaf in read or not (leaf.constant and leaf.origins[0].value.consumers)]
        return super().finish(like, [*kept, *self.parameters])
