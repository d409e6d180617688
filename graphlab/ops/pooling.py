"""Pooling over ``(batch, channels, *space)``. Rounding the output size up is extra padding at the far end."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from graphlab.ir.types import Array, Shape, TensorType, is_float
from graphlab.ops.indexing import take_along_axis
from graphlab.ops.reductions import lowest
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import like_first, working_dtype
from graphlab.ops.tensor import Tensor, apply
from graphlab.ops.windows import Pads, Window


def max_pool(x: Tensor, window: Window) -> Tensor:
    return apply("max_pool", x, window=window)


def max_pool_positions(x: Tensor, window: Window) -> Tensor:
    """Where each window's first maximum lies, as a row-major position among the spatial axes."""
    return apply("max_pool_positions", x, window=window)


def avg_pool(x: Tensor, window: Window, counted: Pads | None = None) -> Tensor:
    """``counted`` is how much of the window's padding counts towards each average; by default none."""
    if (
        window.size == x.shape[2:]
        and math.prod(window.size) > 1024
        and is_float(x.dtype)
        and not any(map(any, window.pads))
    ):
        return x.mean(range(2, x.ndim), keepdims=True)  # It adds up many terms more accurately than pooling does.
    return apply("avg_pool", x, window=window, counted=tuple(counted or [(0, 0)] * len(window.size)))


def _infer_pool(x: TensorType, *, window: Window, **_: Any) -> TensorType:
    return TensorType((*x.shape[:2], *window.positions(x.shape)), x.dtype)


def _max_pool(context: Context, x: Array, *, window: Window) -> Array:
    padded = window.pad(context.xp, x, lowest(x.dtype))
    return functools.reduce(context.xp.maximum, (padded[tap] for tap in window.taps(window.positions(x.shape))))


def _max_pool_positions(context: Context, x: Array, *, window: Window) -> Array:
    xp, best = context.xp, _max_pool(context, x, window=window)
    padded = window.pad(xp, x, lowest(x.dtype))
    places = window.pad(xp, xp.arange(np.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:]), -1)
    found = xp.full(best.shape, -1, np.int64)
    for tap in window.taps(best.shape[2:]):
        found = xp.where((found < 0) & ~(padded[tap] < best), places[tap], found)
    return xp.maximum(found, 0)


def _max_pool_gradient(context: Context, x: Array, g: Array, *, window: Window) -> Array:
    xp, best = context.xp, _max_pool(context, x, window=window)
    padded = window.pad(xp, x, -np.inf)
    result, unclaimed = xp.zeros(padded.shape, x.dtype), xp.ones(best.shape, bool)
    for tap in window.taps(best.shape[2:]):
        claims = unclaimed & ((padded[tap] == best) | xp.isnan(padded[tap]))
        result[tap] += xp.where(claims, g, 0)
        unclaimed &= ~claims
    return result[window.interior(x.shape)]


def _max_pool_second_gradient(grads: list[Tensor], inputs: list[Tensor], _: Any, *, window: Window) -> list[Any]:
    (h,), (x, g) = grads, inputs
    planes = x.shape[0] * x.shape[1]
    chosen = take_along_axis(h.reshape(planes, -1), max_pool_positions(x, window).reshape(planes, -1), 1)
    return [None, chosen.reshape(g.shape)]


def _counts(xp: Any, shape: Shape, window: Window, counted: Pads, dtype: Any) -> Array:
    """How many elements each average is over."""
    counts = xp.ones((), dtype)
    for axis, positions in enumerate(window.positions(shape)):
        starts = xp.arange(positions)[:, None] * window.strides[axis] - window.pads[axis][0]
        places = starts + xp.arange(window.size[axis]) * window.dilations[axis]
        inside = (places >= -counted[axis][0]) & (places < shape[2 + axis] + counted[axis][1])
        counts = counts[..., None] * inside.sum(axis=1).astype(dtype)
    return xp.maximum(counts, 1)


def _avg_pool(context: Context, x: Array, *, window: Window, counted: Pads) -> Array:
    padded = window.pad(context.xp, x.astype(working_dtype(x.dtype) if is_float(x.dtype) else float, copy=False), 0)
    total = functools.reduce(context.xp.add, (padded[tap] for tap in window.taps(window.positions(x.shape))))
    return total / _counts(context.xp, x.shape, window, counted, total.dtype)


def _avg_pool_gradient(context: Context, g: Array, *, window: Window, counted: Pads, shape: Shape) -> Array:
    shares = g / _counts(context.xp, shape, window, counted, g.dtype)
    result = context.xp.zeros((*shape[:2], *window.padded(shape)), g.dtype)
    for tap in window.taps(g.shape[2:]):
        result[tap] += shares
    return result[window.interior(shape)]


primitive(
    "max_pool",
    _max_pool,
    _infer_pool,
    gradient=lambda grads, inputs, _, window: [apply("max_pool_gradient", inputs[0], grads[0], window=window)],
)
primitive("max_pool_gradient", _max_pool_gradient, like_first, gradient=_max_pool_second_gradient)
primitive(
    "max_pool_positions",
    _max_pool_positions,
    lambda x, window: TensorType(_infer_pool(x, window=window).shape, np.int64),
)
primitive(
    "avg_pool",
    _avg_pool,
    _infer_pool,
    gradient=lambda grads, inputs, _, **attrs: [apply("avg_pool_gradient", grads[0], shape=inputs[0].shape, **attrs)],
)
primitive(
    "avg_pool_gradient",
    _avg_pool_gradient,
    lambda g, shape, **attrs: TensorType(shape, g.dtype),
    gradient=lambda grads, _, __, window, counted, shape: [avg_pool(grads[0], window, counted)],
)
