"""Gives a product of two widened 16-bit tensors those tensors themselves, so that it runs on the tensor cores.

These multiply exactly and add in float32, so it is still the product that the core graph asks for.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.types import TensorType, is_half
from graphlab.ops.linear import infer_matmul
from graphlab.ops.registry import CORE, Primitive
from graphlab.ops.replay import Replay
from graphlab.ops.tensor import Tensor, active_builder

_NARROW_MATMUL = Primitive(
    name="matmul",
    dialect="cupy",
    kernel=lambda context, a, b: a.astype(np.float32) @ b.astype(np.float32),
    infer=lambda a, b: TensorType(infer_matmul(a, b).shape, np.float32),
)
_MOVING = ("identity", "reshape", "transpose", "broadcast_to", "slice", "unfold")


def narrow_products(graph: Graph, multiplies_bfloat16: bool) -> Graph:
    """What is no longer read is left for ``prune``."""
    has_halves = any(is_half(value.type.dtype) for node in graph.walk() for value in node.inputs)
    return _Narrower(multiplies_bfloat16).rewrite(graph) if has_halves else graph


def _as_stored(x: Tensor) -> Tensor | None:
    """The same numbers in 16 bits, if ``x`` was widened from those and then only rearranged."""
    node, recipe = x.value.producer, x.value.constant and x.value.constant.recipe
    if recipe and recipe.inputs:
        operator, attrs, source = CORE.get(recipe.op), recipe.attrs, Tensor.holding(recipe.inputs[0])
    elif node and node.inputs:
        operator, attrs, source = node.operator, node.attrs, Tensor(node.inputs[0], x.builder)
    else:
        return None
    if not isinstance(operator, Primitive) or operator.dialect not in ("core", "cupy"):
        return None
    if operator.name == "cast":
        return source if is_half(source.dtype) else None
    stored = _as_stored(source) if operator.name in _MOVING else None
    return None if stored is None else active_builder.get().emit(operator, [stored], attrs)[0]


class _Narrower(Replay):
    def __init__(self, multiplies_bfloat16: bool) -> None:
        super().__init__()
        self._dtypes = ("float16", "bfloat16") if multiplies_bfloat16 else ("float16",)

    def visit(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        if node.operator is CORE["matmul"] and inputs[0].dtype == np.float32 and all(x.size for x in inputs):
            a, b = map(_as_stored, inputs)
            if a is not None and b is not None and a.dtype == b.dtype and a.dtype.name in self._dtypes:
                return active_builder.get().emit(_NARROW_MATMUL, [a, b], {})
        return super().visit(node, inputs)
