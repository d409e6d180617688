"""Operators that rearrange elements without computing on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphlab.ir import spans
from graphlab.ir.errors import ShapeError
from graphlab.ir.sizes import whole, wholes
from graphlab.ir.types import Array, Shape, TensorType
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import broadcast_shapes, like_first, normalize_axis, shared_dtype
from graphlab.ops.tensor import Tensor, apply, apply_many, constant

Ranges = tuple[range, ...]


def full(shape: Sequence[int], value: float, dtype: DTypeLike = np.float32) -> Tensor:
    return constant(value, dtype).broadcast_to(shape)


def zeros_like(x: Tensor | TensorType) -> Tensor:
    return full(x.shape, 0, x.dtype)


def iota(length: int, dtype: DTypeLike = np.int64) -> Tensor:
    """``0, 1, ..., length - 1``. Like every constant, it takes no memory until it is needed."""
    return apply("iota", length=whole(length)).astype(dtype)


def identity(x: Tensor) -> Tensor:
    """The same elements as a value of their own. It costs nothing at run time."""
    return apply("identity", x)


def stop_gradient(x: Tensor) -> Tensor:
    return apply("stop_gradient", x)


def with_gradient(y: Tensor, inputs: Sequence[Tensor], rule: Callable[..., Sequence[Tensor | None]]) -> Tensor:
    """``y``, but with ``rule(g, y, *inputs)`` as the gradients of ``inputs``. The rule may use no other tensor."""
    return apply("with_gradient", stop_gradient(y), *inputs, rule=rule)


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not parts:
        raise ShapeError("needs at least one tensor to join")
    axis = normalize_axis(axis, parts[0].ndim)
    return parts[0] if len(parts) == 1 else apply("concat", *parts, axis=axis)


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def split(x: Tensor, sizes: Sequence[int], axis: int = 0) -> list[Tensor]:
    return apply_many("split", x, sizes=wholes(sizes), axis=normalize_axis(axis, x.ndim))


def split_at(x: Tensor, indices: Sequence[int], axis: int = 0) -> list[Tensor]:
    """As ``numpy.split`` with indices, which may repeat, go back, be negative or lie past the end."""
    size = x.shape[normalize_axis(axis, x.ndim)]
    bounds = list(zip([None, *indices], [*indices, None], strict=True))
    sizes = [spans.length(spans.sliced(size, slice(*bound))) for bound in bounds]
    return split(x, sizes, axis) if sum(sizes) == size else [x.slice_axis(axis, *bound) for bound in bounds]


def flip(x: Tensor, axis: int) -> Tensor:
    return x.slice_axis(axis, None, None, -1)


def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    """As ``numpy.tile``."""
    shape = (1,) * (len(repeats) - x.ndim) + x.shape
    pairs = list(zip((1,) * (x.ndim - len(repeats)) + tuple(repeats), shape, strict=True))
    spread = x.reshape([size for _, length in pairs for size in (1, length)])
    return spread.broadcast_to([size for pair in pairs for size in pair]).reshape([a * b for a, b in pairs])


def repeat(x: Tensor, count: int, axis: int) -> Tensor:
    axis = normalize_axis(axis, x.ndim)
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    return x.unsqueeze(axis + 1).broadcast_to((*before, length, count, *after)).reshape(before, length * count, after)


def place(x: Tensor, shape: Sequence[int], ranges: Sequence[range], fill: float = 0) -> Tensor:
    """A tensor of ``shape`` that holds ``x`` at ``ranges`` and ``fill`` elsewhere: the reverse of slicing."""
    return apply("place", x, shape=tuple(shape), ranges=tuple(ranges), fill=fill)


@lru_cache(maxsize=1024)
def as_slices(ranges: Ranges) -> tuple[Any, ...]:
    """The index that selects ``ranges``. Its ellipsis keeps a rank-0 result an array."""
    return (*(slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0, 0) for r in ranges), ...)


def _infer_reshape(x: TensorType, *, shape: Shape) -> TensorType:
    if math.prod(shape) != x.size:
        raise ShapeError(f"cannot reshape {x.shape} into {shape}: {x.size} != {math.prod(shape)} elements")
    return TensorType(shape, x.dtype)


def _infer_transpose(x: TensorType, *, axes: Shape) -> TensorType:
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"{axes} is not an order of the axes of {x.shape}")
    return TensorType([x.shape[axis] for axis in axes], x.dtype)


def _infer_broadcast(x: TensorType, *, shape: Shape) -> TensorType:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(f"cannot broadcast {x.shape} to {shape}")
    return TensorType(shape, x.dtype)


def _infer_slice(x: TensorType, *, ranges: Ranges) -> TensorType:
    pairs = zip(ranges, x.shape, strict=False)
    if len(ranges) != x.ndim or any(r and not (0 <= r[0] < size and 0 <= r[-1] < size) for r, size in pairs):
        raise ShapeError(f"{ranges} do not lie within {x.shape}")
    return TensorType(map(spans.length, ranges), x.dtype)


def _infer_place(x: TensorType, *, shape: Shape, ranges: Ranges, fill: float) -> TensorType:
    result = TensorType(shape, x.dtype)
    if _infer_slice(result, ranges=ranges) != x:
        raise ShapeError(f"{x.shape} does not fill {ranges}")
    return result


def _infer_concat(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0].shape
    for shape in (part.shape for part in parts):
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (first[:axis], first[axis + 1 :]):
            raise ShapeError(f"cannot join {first} and {shape} along axis {axis}")
    return TensorType(
        (*first[:axis], sum(part.shape[axis] for part in parts), *first[axis + 1 :]),
        shared_dtype(*parts, kinds="biufU"),
    )


def _infer_split(x: TensorType, *, sizes: Shape, axis: int) -> list[TensorType]:
    if axis < 0 or sum(sizes) != x.shape[axis]:
        raise ShapeError(f"cannot split axis {axis} of {x.shape} into parts of {list(sizes)}")
    return [TensorType((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype) for size in sizes]


def _split(context: Context, x: Array, *, sizes: Shape, axis: int) -> list[Array]:
    before = (slice(None),) * axis
    return [x[(*before, slice(start, stop))] for start, stop in pairwise(accumulate(sizes, initial=0))]


def _place(context: Context, x: Array, *, shape: Shape, ranges: Ranges, fill: float) -> Array:
    result = context.xp.full(shape, fill, x.dtype)
    result[as_slices(ranges)] = x
    return result


def _view(name: str, kernel: Callable[..., Any], infer: Callable[..., Any], gradient: Callable[..., Any]) -> None:
    def backward(grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], **attrs: Any) -> list[Tensor | None]:
        return [gradient(grads[0], inputs[0], **attrs)]

    primitive(name, kernel, infer, gradient=backward, is_view=True)


_view("identity", lambda c, x: x, like_first, lambda g, x: g)
_view("stop_gradient", lambda c, x: x, like_first, lambda g, x: None)
_view("reshape", lambda c, x, shape: x.reshape(shape), _infer_reshape, lambda g, x, shape: g.reshape(x.shape))
_view(
    "transpose",
    lambda c, x, axes: x.transpose(axes),
    _infer_transpose,
    lambda g, x, axes: g.transpose(np.argsort(axes).tolist()),
)
_view(
    "broadcast_to",
    lambda c, x, shape: c.xp.broadcast_to(x, shape),
    _infer_broadcast,
    lambda g, x, shape: g.sum_to(x.shape),
)
_view(
    "slice",
    lambda c, x, ranges: x[as_slices(ranges)],
    _infer_slice,
    lambda g, x, ranges: place(g, x.shape, ranges),
)
primitive(
    "with_gradient",
    lambda c, y, *inputs, rule: y,
    like_first,
    gradient=lambda grads, inputs, outputs, rule: [None, *rule(grads[0], *inputs)],
    is_view=True,
)
primitive("split", _split, _infer_split, gradient=lambda grads, _, __, sizes, axis: [concat(grads, axis)], is_view=True)
primitive(
    "concat",
    lambda c, *parts, axis: c.xp.concatenate(parts, axis),
    _infer_concat,
    gradient=lambda grads, inputs, _, axis: split(grads[0], [part.shape[axis] for part in inputs], axis),
)
primitive(
    "place",
    _place,
    _infer_place,
    gradient=lambda grads, _, __, shape, ranges, fill: [apply("slice", grads[0], ranges=ranges)],
)
primitive("iota", lambda c, length: c.xp.arange(length), lambda length: TensorType([length], np.int64))
