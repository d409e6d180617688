"""The operators that the standard defines by a function body, composed by following that body.

A body may depend on the node's attributes and input types, so it is fetched only once those are known. The node
stays one node in the user's graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from graphlab.dialects.onnx.definition import NEWEST, onnx_op
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.types import PartialType
from graphlab.ops import core
from graphlab.ops.control import Inliner
from graphlab.ops.core import Tensor
from graphlab.ops.registry import Composite

NAMES = (
    "AffineGrid",
    "Attention",
    "BlackmanWindow",
    "CausalConvWithState",
    "GeGLU",
    "GroupedMatMul",
    "HammingWindow",
    "HannWindow",
    "LinearAttention",
    "LogCumSumExp",
    "Pack",
    "RotaryEmbedding",
    "SwiGLU",
    "Unpack",
)
_FOR_ANY_SIZES = {"Attention", "GeGLU", "RotaryEmbedding", "SwiGLU"}
"""Their bodies depend on ranks and element types alone, so a decoder's serve every length of its cache."""


def _follow(graph: Graph, inputs: Sequence[Tensor | None], counter: Tensor | None = None) -> list[Tensor]:
    tensors = dict(zip(graph.input_values, inputs, strict=True))

    def tensor(value: Any) -> Any:
        return Tensor.holding(value.constant) if value and value.constant else tensors.get(value)

    for node in graph.nodes:
        if not isinstance(node.operator, Composite):
            raise UnsupportedError(f"its definition uses {node.op}, which graphlab does not have")
        bodies = [Inliner(body, partial(_follow, body.graph), node.absent) for body in node.bodies]
        attrs = {**node.attrs, "bodies": bodies} if bodies else node.attrs
        results = node.operator.compose(*map(tensor, node.arguments), **attrs)
        tensors.update(zip(node.outputs, [results] if isinstance(results, Tensor) else results, strict=False))
    return list(map(tensor, graph.output_values))


def _by_definition(name: str, *inputs: Tensor | None, opset: int = NEWEST, **attrs: Any) -> list[Tensor]:
    from graphlab.dialects.onnx.standard import function_graph

    def described(x: Tensor) -> PartialType:
        return PartialType((None,) * x.ndim if name in _FOR_ANY_SIZES else x.shape, x.dtype)

    types = tuple(None if tensor is None else described(tensor) for tensor in inputs)
    graph = function_graph(name, opset, tuple(attrs.items()), types, core.output_count())
    return _follow(graph, [tensor for tensor in inputs if tensor is not None])


for _name in NAMES:
    onnx_op(_name)(partial(_by_definition, _name))
