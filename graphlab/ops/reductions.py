"""Reductions and running totals. A core reduction keeps its axes, with length 1."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.types import Array, DType, Shape, TensorType, is_float
from graphlab.ops.elementwise import where
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import like_first, normalize_axis, working_dtype
from graphlab.ops.shaping import flip
from graphlab.ops.tensor import Tensor, apply

LONGEST_RUNNING_SUM = 1024


def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    found = apply("argmax", x, axis=normalize_axis(axis, x.ndim))
    return found if keepdims else found.squeeze(axis)


def argmin(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    found = apply("argmin", x, axis=normalize_axis(axis, x.ndim))
    return found if keepdims else found.squeeze(axis)


def cumsum(x: Tensor, axis: int) -> Tensor:
    return apply("cumsum", x, axis=normalize_axis(axis, x.ndim))


def cumprod(x: Tensor, axis: int) -> Tensor:
    return apply("cumprod", x, axis=normalize_axis(axis, x.ndim))


def lowest(dtype: DType) -> float:
    return -np.inf if is_float(dtype) else False if dtype.kind == "b" else int(np.iinfo(dtype).min)


def highest(dtype: DType) -> float:
    return np.inf if is_float(dtype) else True if dtype.kind == "b" else int(np.iinfo(dtype).max)


def _infer_reduction(x: TensorType, *, axes: Shape) -> TensorType:
    return TensorType([1 if axis in axes else size for axis, size in enumerate(x.shape)], x.dtype)


def _infer_position(x: TensorType, *, axis: int) -> TensorType:
    if x.shape[axis] == 0:
        raise ShapeError(f"axis {axis} of {x.shape} is empty, so it has no extreme element")
    return TensorType(_infer_reduction(x, axes=(axis,)).shape, np.int64)


def _reduction(name: str, kernel: Callable[..., Array], gradient: Callable[..., Tensor]) -> None:
    def backward(grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], *, axes: Shape) -> list[Tensor]:
        return [gradient(grads[0], inputs[0], outputs[0], axes).broadcast_to(inputs[0].shape)]

    primitive(name, kernel, _infer_reduction, gradient=backward)


def total(x: Array, axes: Shape) -> Array:
    """A sum that keeps its axes. NumPy adds in pairs only along memory, so a long sum across it is taken in float64."""
    dtype = working_dtype(x.dtype)
    if x.size > LONGEST_RUNNING_SUM and dtype == np.float32 and isinstance(x, np.ndarray):
        steps = [
            (abs(step), size, axis in axes) for axis, (step, size) in enumerate(zip(x.strides, x.shape, strict=True))
        ]
        inner = min((step for step, size, is_summed in steps if size > 1 and not is_summed), default=math.inf)
        if math.prod(size for step, size, is_summed in steps if is_summed and step >= inner) > LONGEST_RUNNING_SUM:
            return x.sum(axes, np.float64, keepdims=True).astype(dtype)
    return x.sum(axis=axes, keepdims=True, dtype=dtype)


def _mean(context: Context, x: Array, *, axes: Shape) -> Array:
    sums = total(x, axes) if is_float(x.dtype) else x.sum(axis=axes, keepdims=True, dtype=np.float64)
    return sums / (x.size // max(sums.size, 1))


def _extreme(name: str, neutral: Callable[[DType], float]) -> Callable[..., Array]:
    def kernel(context: Context, x: Array, *, axes: Shape) -> Array:
        if x.size == 0:
            return context.xp.full(_infer_reduction(TensorType.of(x), axes=axes).shape, neutral(x.dtype), x.dtype)
        return getattr(x, name)(axis=axes, keepdims=True)

    return kernel


def _prod_gradient(g: Tensor, x: Tensor, y: Tensor, axes: Shape) -> Tensor:
    zeros = x.equal(0).astype(x.dtype)
    factors = x + zeros
    return where(zeros.sum(axes, True) > zeros, 0, g * factors.prod(axes, True) / factors)


def _sum_from_end(x: Tensor, axis: int) -> Tensor:
    return flip(cumsum(flip(x, axis), axis), axis)


def _cumprod_gradient(grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], *, axis: int) -> list[Tensor]:
    (g,), (x,), (y,) = grads, inputs, outputs
    is_zero = x.equal(0)
    is_first_zero = is_zero & cumsum(is_zero.astype(np.int64), axis).equal(1)
    at_first_zero = _sum_from_end(g * cumprod(where(is_first_zero, 1, x), axis), axis)
    return [where(is_first_zero, at_first_zero, _sum_from_end(g * y, axis) / where(is_zero, 1, x))]


def _cumsum_gradient(grads: list[Tensor], *_: Any, axis: int) -> list[Tensor]:
    return [_sum_from_end(grads[0], axis)]


_reduction("sum", lambda c, x, axes: total(x, axes), lambda g, x, y, axes: g)
_reduction("mean", _mean, lambda g, x, y, axes: g * (y.size / max(x.size, 1)))
_reduction("max", _extreme("max", lowest), lambda g, x, y, axes: where(x.equal(y), g, 0))
_reduction("min", _extreme("min", highest), lambda g, x, y, axes: where(x.equal(y), g, 0))
_reduction("prod", lambda c, x, axes: x.prod(axis=axes, keepdims=True, dtype=working_dtype(x.dtype)), _prod_gradient)
primitive("argmax", lambda c, x, axis: x.argmax(axis=axis, keepdims=True), _infer_position)
primitive("argmin", lambda c, x, axis: x.argmin(axis=axis, keepdims=True), _infer_position)
primitive("cumsum", lambda c, x, axis: x.cumsum(axis, working_dtype(x.dtype)), like_first, gradient=_cumsum_gradient)
primitive("cumprod", lambda c, x, axis: x.cumprod(axis, working_dtype(x.dtype)), like_first, gradient=_cumprod_gradient)
