"""Reading and writing elements by index tensors, and finding such indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.spans import span
from graphlab.ir.types import Array, TensorType
from graphlab.ops.elementwise import where
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import broadcast_shapes, normalize_axis, shared_dtype
from graphlab.ops.shaping import full, iota, place, zeros_like
from graphlab.ops.tensor import Tensor, apply, constant

Combine = Literal["set", "add", "multiply", "maximum", "minimum"]


def gather(x: Tensor, *indices: Tensor, axis: int = 0) -> Tensor:
    """``x[:, ..., i, j]`` with the indices from ``axis`` on. Negative ones count from the end."""
    return apply("gather", x, *indices, axis=normalize_axis(axis, x.ndim))


def scatter(x: Tensor, updates: Tensor, *indices: Tensor, axis: int = 0, combine: Combine = "set") -> Tensor:
    """A copy of ``x`` in which what ``gather`` would read is combined with ``updates``, broadcast to fit."""
    axis = normalize_axis(axis, x.ndim)
    selected = _infer_gather(x.type, *(index.type for index in indices), axis=axis)
    return apply("scatter", x, updates.broadcast_to(selected.shape), *indices, axis=axis, combine=combine)


def indices_along(indices: Tensor, axis: int) -> list[Tensor]:
    """An index for every axis, which together select as ``numpy.take_along_axis`` does."""
    axis = normalize_axis(axis, indices.ndim)
    return [indices if i == axis else iota(size).along(i, indices.ndim) for i, size in enumerate(indices.shape)]


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return gather(x, *indices_along(indices, axis))


def argsort(x: Tensor, axis: int, descending: bool = False) -> Tensor:
    """A stable order, in either direction."""
    return apply("argsort", x, axis=normalize_axis(axis, x.ndim), descending=descending)


def nonzero(x: Tensor) -> Tensor:
    """The flat positions of the true elements. Their number is data, so this ends a planned stretch."""
    mask = x.astype(bool).reshape(x.size)
    return argsort(mask, 0, descending=True)[: mask.astype(np.int64).sum().numbers()[0]]


def pad(x: Tensor, widths: Sequence[tuple[int, int]], mode: Any = "constant", fill: float = 0) -> Tensor:
    """As ``numpy.pad`` in its constant, edge, reflect, symmetric and wrap modes. A negative width crops."""
    if len(widths) != x.ndim:
        raise ShapeError(f"needs padding for each axis of {x.shape}, but has it for {len(widths)}")
    sizes = [size + sum(width) for size, width in zip(x.shape, widths, strict=True)]
    if mode == "constant" and any(-min(width) > size for size, width in zip(x.shape, widths, strict=True)):
        return full(sizes, fill, x.dtype)
    x = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in widths)]
    widths = [(max(before, 0), max(after, 0)) for before, after in widths]
    if not any(map(any, widths)):
        return x
    if mode == "constant":
        ranges = [span(before, size) for size, (before, _) in zip(x.shape, widths, strict=True)]
        return place(x, sizes, ranges, fill)
    for axis, width in enumerate(widths):
        if any(width):
            x = gather(x, constant(np.pad(np.arange(x.shape[axis]), width, mode)), axis=axis)
    return x


def _infer_gather(x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    for index in indices:
        shared_dtype(index, kinds="iu")
    if axis + len(indices) > x.ndim:
        raise ShapeError(f"too many indices for shape {x.shape}")
    selected = broadcast_shapes(*(index.shape for index in indices))
    return TensorType((*x.shape[:axis], *selected, *x.shape[axis + len(indices) :]), x.dtype)


def _gather(context: Context, x: Array, *indices: Array, axis: int) -> Array:
    return x.take(indices[0], axis) if len(indices) == 1 else x[(slice(None),) * axis + indices]


def _gather_gradient(grads: list[Tensor], inputs: list[Tensor], _: Any, *, axis: int) -> list[Tensor | None]:
    x, *indices = inputs
    return [scatter(zeros_like(x), grads[0], *indices, axis=axis, combine="add"), *[None] * len(indices)]


def _scatter(context: Context, x: Array, updates: Array, *indices: Array, axis: int, combine: Combine) -> Array:
    result, index = x.copy(), (slice(None),) * axis + indices
    if combine == "set":
        result[index] = updates
    else:
        getattr(context.xp, combine).at(result, index, updates)
    return result


def _scatter_gradient(
    grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], *, axis: int, combine: Combine
) -> list[Tensor | None]:
    (g,), (x, updates, *indices), (y,) = grads, inputs, outputs

    def read(tensor: Tensor) -> Tensor:
        return gather(tensor, *indices, axis=axis)

    def write(tensor: Tensor, values: Tensor, how: Combine = "set") -> Tensor:
        return scatter(tensor, values, *indices, axis=axis, combine=how)

    if combine == "add":
        parts = g, read(g)
    elif combine == "set":  # Of several writes to one place, only the one that stayed has a gradient.
        writer = iota(updates.size).reshape(updates.shape)
        stayed = read(write(zeros_like(TensorType(x.shape, np.int64)), writer)).equal(writer)
        parts = write(g, zeros_like(updates)), where(stayed, read(g), 0)
    elif combine == "multiply":
        is_zero = updates.equal(0)
        factors = where(is_zero, 1, updates)
        other_zeros = read(write(zeros_like(x), is_zero.astype(x.dtype), "add")) - is_zero.astype(x.dtype)
        others = where(other_zeros > 0, 0, read(write(x, factors, combine)) / factors)
        parts = write(g, updates, combine), read(g) * others
    else:
        parts = where(y.equal(x), g, 0), where(read(y).equal(updates), read(g), 0)
    return [*parts, *[None] * len(indices)]


def _argsort(context: Context, x: Array, *, axis: int, descending: bool) -> Array:
    xp = context.xp
    if not descending:
        return xp.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - xp.flip(xp.argsort(xp.flip(x, axis), axis, kind="stable"), axis)


primitive("gather", _gather, _infer_gather, gradient=_gather_gradient)
primitive(
    "scatter",
    _scatter,
    lambda x, updates, *_, **attrs: TensorType(x.shape, shared_dtype(x, updates)),
    gradient=_scatter_gradient,
)
primitive("argsort", _argsort, lambda x, **attrs: TensorType(x.shape, np.int64))
