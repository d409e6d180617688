"""Says a core graph in the terms that the GPU has kernels for.

Convolution becomes unfolding and a matmul on channels-last data, every matmul has one batch axis, batch norm is
spelled out, and a long reduction is done in stages, so that many blocks share it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from graphlab.backends.cupy.narrowing import narrow_products
from graphlab.backends.fusion.grouping import REDUCTIONS
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.types import Shape, TensorType, is_half
from graphlab.ops import core
from graphlab.ops.attention import spelled_attention
from graphlab.ops.core import Tensor, Window
from graphlab.ops.quantization import EXACT_DEPTH
from graphlab.ops.registry import Primitive
from graphlab.ops.replay import Replay
from graphlab.ops.tensor import active_builder, apply
from graphlab.passes.optimize import optimize
from graphlab.passes.prune import prune

_LONGEST_ROW, _STAGE = 8192, 512
"""A longer reduction first takes runs of about so many elements."""


def _generated(*_: Any, **attrs: Any) -> None:
    raise AssertionError("this operator's kernel is generated")


def _infer_unfold(x: TensorType, *, window: Window, groups: int) -> TensorType:
    shape = (x.shape[0], *window.positions(x.shape), groups, math.prod(window.size), x.shape[1] // groups)
    return TensorType(shape, x.dtype)


def _infer_fold(columns: TensorType, *, window: Window, space: Shape) -> TensorType:
    return TensorType((columns.shape[0], columns.shape[-3] * columns.shape[-1], *space), columns.dtype)


_UNFOLD = Primitive(name="unfold", dialect="cupy", kernel=_generated, infer=_infer_unfold)
_FOLD = Primitive(name="fold", dialect="cupy", kernel=_generated, infer=_infer_fold)


def rewrite_for_gpu(graph: Graph, multiplies_bfloat16: bool) -> Graph:
    return prune(narrow_products(prune(_Rewriter().rewrite(optimize(graph))), multiplies_bfloat16))


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    batch = core.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.size == math.prod(b.shape[-2:]):
        left, right = a.reshape(1, -1, a.shape[-1]), b.reshape(1, b.shape[-2:])
    else:
        left, right = _stacked(a, batch), _stacked(b, batch)
    return apply("matmul", left, right).reshape(batch, a.shape[-2], b.shape[-1])


def _stacked(x: Tensor, batch: Shape) -> Tensor:
    """With one batch axis. If that takes a copy, a transposed matrix stays so, and the copy reads along memory."""
    axis, node = x.ndim - 2, x.value.producer
    while node and node.op == "transpose":
        axis, node = node.attrs["axes"][axis], node.inputs[0].producer
    if axis == x.ndim - 1:
        return x.mT.broadcast_to(batch + x.mT.shape[-2:]).reshape(-1, x.mT.shape[-2:]).mT
    return x.broadcast_to(batch + x.shape[-2:]).reshape(-1, x.shape[-2:])


def _by_group(x: Tensor, groups: int) -> Tensor:
    """``(batch, channels, *space)`` as ``(groups, batch × space, channels of a group)``."""
    return x.moveaxis(1, -1).reshape(-1, groups, x.shape[1] // groups).swapaxes(0, 1)


def _columns(x: Tensor, window: Window, groups: int) -> Tensor:
    if window == Window.of([1] * len(window.size)):
        return _by_group(x, groups)
    (columns,) = active_builder.get().emit(_UNFOLD, [x], {"window": window, "groups": groups})
    return columns.reshape(-1, groups, math.prod(columns.shape[-2:])).swapaxes(0, 1)


def _filters(weight: Tensor, groups: int) -> Tensor:
    return weight.moveaxis(1, -1).reshape(groups, weight.shape[0] // groups, -1)


def _conv(x: Tensor, weight: Tensor, *, window: Window, groups: int) -> Tensor:
    if weight.shape[1] == 1 and groups > 1:
        return core.conv(x, weight, window, groups)
    rows = _matmul(_columns(x, window, groups), _filters(weight, groups).mT)
    return rows.swapaxes(0, 1).reshape(x.shape[0], window.positions(x.shape), weight.shape[0]).moveaxis(-1, 1)


def _conv_transpose(x: Tensor, weight: Tensor, *, window: Window, groups: int, space: Shape) -> Tensor:
    rows = _matmul(_by_group(x, groups), _filters(weight, groups)).swapaxes(0, 1)
    columns = rows.reshape(x.shape[0], x.shape[2:], groups, -1, weight.shape[1])
    return active_builder.get().emit(_FOLD, [columns], {"window": window, "space": space})[0]


def _conv_weight_gradient(x: Tensor, g: Tensor, *, window: Window, groups: int) -> Tensor:
    filters = _matmul(_by_group(g, groups).mT, _columns(x, window, groups))
    return filters.reshape(g.shape[1], window.size, -1).moveaxis(-1, 1)


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float) -> Tensor:
    factor = scale / core.sqrt(variance + epsilon)
    return (x - mean.along(1, x.ndim)) * factor.along(1, x.ndim) + bias.along(1, x.ndim)


def _reduce(op: str, x: Tensor, *, axes: Shape) -> Tensor:
    """The outermost of the axes is left to a later stage, or is cut into runs."""
    length = math.prod(x.shape[axis] for axis in axes)
    if length <= _LONGEST_ROW:
        return apply(op, x, axes=axes)
    if op == "mean":
        return _reduce("sum", x, axes=axes) / length
    first, *rest = sorted(axis for axis in axes if x.shape[axis] > 1)
    before, size, after = x.shape[:first], x.shape[first], x.shape[first + 1 :]
    if length // size >= _STAGE // 2:
        return _reduce(op, _reduce(op, x, axes=tuple(rest)), axes=(first,))
    run, leading = _STAGE // (length // size), (slice(None),) * first
    runs = x[(*leading, slice(size - size % run))].reshape(before, -1, run, after)
    parts = [apply(op, runs, axes=tuple(axis + 1 for axis in (first, *rest))).squeeze(first + 1)]
    parts += [apply(op, x[(*leading, slice(size - size % run, size))], axes=axes)] if size % run else []
    return _reduce(op, core.concat(parts, first), axes=(first,))


def _batch_norm_training(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> list[Tensor]:
    axes = (0, *range(2, x.ndim))
    mean = _reduce("mean", x, axes=axes)
    centred = x - mean
    statistics = [each.reshape(-1) for each in (mean, _reduce("mean", centred * centred, axes=axes))]
    return [_batch_norm(x, scale, bias, *statistics, epsilon=epsilon), *statistics]


def _batch_norm_gradient(x: Tensor, scale: Tensor, g: Tensor, *statistics: Tensor, epsilon: float) -> list[Tensor]:
    """Each pass normalizes ``x`` anew, which is quicker than storing that."""
    axes, count = (0, *range(2, x.ndim)), x.size // x.shape[1]
    scale, mean, variance = (vector.along(1, x.ndim) for vector in (scale, *statistics))
    spread = core.sqrt(variance + epsilon)
    for_scale, for_bias = (_reduce("sum", each, axes=axes) for each in (g * ((x - mean) / spread), g))
    for_x = (g - for_bias / count - (x - mean) / spread * (for_scale / count)) * (scale / spread)
    return [for_x, for_scale.reshape(-1), for_bias.reshape(-1)]


def _integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    left, right = (x.astype(np.float32) - zero.astype(np.float32) for x, zero in ((a, a_zero), (b, b_zero)))
    parts = [slice(start, start + EXACT_DEPTH) for start in range(0, a.shape[-1], EXACT_DEPTH)]
    return reduce(operator.add, (_matmul(left[..., part], right[..., part, :]).astype(np.int32) for part in parts))


_EXPANSIONS: dict[str, Any] = {
    "matmul": _matmul,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "conv_weight_gradient": _conv_weight_gradient,
    "batch_norm": _batch_norm,
    "batch_norm_training": _batch_norm_training,
    "batch_norm_gradient": _batch_norm_gradient,
    **{op: partial(_reduce, op) for op in REDUCTIONS},
    "attention": partial(spelled_attention, matmul=_matmul),
}
_WHOLE = {"max_pool", "avg_pool", "max_pool_gradient", "avg_pool_gradient"}


class _Rewriter(Replay):
    def visit(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        is_heavy = node.operator.dialect == "core" and node.op in (*_EXPANSIONS, *_WHOLE, "integer_matmul")
        if not is_heavy or not all(value.type.size for value in (*node.inputs, *node.outputs)):
            return super().visit(node, inputs)
        if node.op == "integer_matmul":
            return [_integer_matmul(*inputs)]
        dtype = inputs[0].dtype
        if is_half(dtype):
            inputs = [x.astype(np.float32) if x.dtype == dtype else x for x in inputs]
        elif dtype.kind != "f" and node.op == "conv":  # cuBLAS has no integer product, and doubles hold these exactly.
            inputs = [x.astype(np.float64) for x in inputs]
        is_kept = node.op in _WHOLE or (inputs[0].dtype.kind != "f" and node.op not in ("sum", "max", "min"))
        made = super().visit(node, inputs) if is_kept else _EXPANSIONS[node.op](*inputs, **node.attrs)
        results = [made] if isinstance(made, Tensor) else made
        return [x.astype(value.type.dtype) for x, value in zip(results, node.outputs, strict=True)]
