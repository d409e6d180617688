"""Writes the ONNX nodes around a decoder, in the decoder's own opset so that the whole can be saved as it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import ORDINARY_TYPES, domain_of
from graphlab.dialects.onnx.ports import connect
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier, needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import DType, PartialType
from graphlab.ops.registry import operators

_OLDEST_OPSET, _DEFAULT_OPSET = 11, 18
_BFLOAT16 = 16
END = np.iinfo(np.int64).max
INTEGER = np.dtype(np.int64)


def of_rank(rank: int, dtype: DType | None = INTEGER) -> PartialType:
    return PartialType((None,) * rank, dtype)


class Block:
    """The nodes of one graph or body. It captures what they read from ``outer``, and avoids the names in ``like``."""

    def __init__(self, like: Graph, scope: str, outer: Block | None = None) -> None:
        self.like, self.scope, self.outer = like, scope, outer
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.captured: dict[Value, Value] = {}
        self.own: set[Value] = set()
        self.taken: set[str] = outer.taken if outer else _names(like)
        self.opset: int = outer.opset if outer else _opset(like)

    def fresh(self, stem: str) -> str:
        name, number = stem, 1
        while name in self.taken:
            name, number = f"{stem}_{number}", number + 1
        self.taken.add(name)
        return name

    def input(self, value: Value) -> Value:
        self.inputs.append(value)
        self.own.add(value)
        return value

    def state(self, name: str, declared: PartialType) -> Value:
        return self.input(Value(self.fresh(name), declared))

    def read(self, item: Any) -> Value:
        """A value as this block's nodes read it. Anything else is a constant: numbers are int64."""
        if not isinstance(item, Value):
            array = item if isinstance(item, np.ndarray) else np.array(item, np.int64)
            return Value.holding(Constant.literal(array))
        if item in self.own or item.kind == "constant" or self.outer is None:
            return item
        outside = self.outer.read(item)
        self.own.add(inside := self.captured.setdefault(outside, Value(outside.name)))
        return inside

    def __call__(self, op: str, *inputs: Any, name: str = "", **attrs: Any) -> Value:
        return self.node(op, inputs, [Value(self.fresh(name or f"{self.scope}/{op}"))], attrs).outputs[0]

    def node(
        self,
        op: str,
        inputs: Sequence[Any],
        outputs: Sequence[Value],
        attrs: Mapping[str, Any] | None = None,
        name: str = "",
        **bodies: tuple[Block, Sequence[Value]],
    ) -> Node:
        """Each body comes with its results."""
        given, settings = tuple(map(self.read, inputs)), {**(attrs or {}), "opset": self.opset}
        node = Node(operators("onnx")[op], given, settings, name or outputs[0].name, scope=(self.scope,) * (not bodies))
        connect(node.producing(outputs), {key: block.closed(results) for key, (block, results) in bodies.items()})
        self.nodes.append(node)
        self.own.update(outputs)
        return node

    def closed(self, results: Sequence[Value]) -> tuple[Graph, list[Value]]:
        outputs = list(map(self.read, results))
        nodes = needed_nodes(self.nodes, outputs)
        read = {*outputs, *(value for node in nodes for value in node.inputs)}
        captured = {outside: inside for outside, inside in self.captured.items() if inside in read}
        return Graph(nodes, [*self.inputs, *captured.values()], outputs, name=self.scope), list(captured)

    def cast(self, value: Value, dtype: DType | None, name: str = "") -> Value:
        """Of an int64 value. With a ``name`` it is a node even if nothing changes."""
        if dtype is None or dtype == INTEGER:
            return self("Identity", value, name=name) if name else value
        return self("Cast", value, name=name, to=code_of(dtype))

    def size(self, value: Value, axis: int) -> Value:
        """As a vector of one number."""
        return self("Gather", self("Shape", value), [axis], axis=0)

    def columns(self, value: Value, start: Any, stop: Any = (END,)) -> Value:
        return self("Slice", value, start, stop, [1])

    def decode(self, decoder: Graph, given: Mapping[Value, Value], wanted: Sequence[Value], prefix: str) -> list[Value]:
        """Copy the decoder's nodes, on the values ``given`` for its leaves."""
        copier = _Prefixing(prefix)
        copier.values = {leaf: self.read(value) for leaf, value in given.items()}
        for node in needed_nodes(decoder.nodes, wanted):
            copier.visit(node)
        self.nodes += copier.nodes
        self.own.update(value for node in copier.nodes for value in node.outputs)
        return list(map(copier.value, wanted))


class _Prefixing(Copier):
    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix

    def visit(self, node: Node) -> None:
        if not self.prefix:
            return super().visit(node)
        copy = self.copy(node, name=f"{self.prefix}/{node.name}", scope=(self.prefix, *node.scope))
        for value in copy.outputs:
            value.name = value.name and f"{self.prefix}/{value.name}"
        return None


def code_of(dtype: DType) -> int:
    return next((code for code, name in ORDINARY_TYPES.items() if np.dtype(name) == dtype), _BFLOAT16)


def _names(graph: Graph) -> set[str]:
    values = (value for node in graph.walk() for value in (*node.inputs, *node.outputs))
    return {*(node.name for node in graph.walk()), *(value.name for value in values), *graph.inputs, *graph.outputs}


def _opset(graph: Graph) -> int:
    own = [node.attrs["opset"] for node in graph.walk() if domain_of(node.operator) == "" and "opset" in node.attrs]
    return int(max(*own or [_DEFAULT_OPSET], _OLDEST_OPSET))
