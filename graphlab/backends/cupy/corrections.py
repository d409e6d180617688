"""Kernels for the core operators whose shared kernels would give other results in CuPy than in NumPy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlab.ir.types import Array
from graphlab.ops.registry import Primitive, operators
from graphlab.ops.resources import Context


class _Capture(threading.local):
    flag: Array = None
    """While a CUDA graph is being captured, nothing may wait for the device, so an index out of range sets this."""


capture = _Capture()


def _shared(name: str) -> Callable[..., Array]:
    operator = operators("core")[name]
    assert isinstance(operator, Primitive)
    return operator.kernel


def _check(x: Array, indices: Sequence[Array], axis: int) -> None:
    """CuPy wraps an index around."""
    for number, index in enumerate(indices, axis):
        wide, size = index.astype(np.int64), x.shape[number]
        is_outside = (wide >= size) | (wide < -size)
        if capture.flag is not None:
            capture.flag |= is_outside.any()
        elif is_outside.any():
            raise IndexError(f"index {int(wide[is_outside][0])} is out of bounds for axis {number} with size {size}")


def _gather(context: Context, x: Array, *indices: Array, axis: int) -> Array:
    _check(x, indices, axis)
    return _shared("gather")(context, x, *indices, axis=axis)


def _scatter(context: Context, x: Array, updates: Array, *indices: Array, axis: int, combine: str) -> Array:
    """Any of several writes to one place may win in CuPy, so all of them are given the last one's value."""
    _check(x, indices, axis)
    xp, shape = context.xp, np.broadcast_shapes(*(index.shape for index in indices))
    if combine == "set" and (count := int(np.prod(shape))) > 1 and x.size:
        last = xp.zeros(x.shape[axis : axis + len(indices)], np.uint64)
        xp.maximum.at(last, indices, xp.arange(count, dtype=np.uint64).reshape(shape))
        before, after = x.shape[:axis], x.shape[axis + len(indices) :]
        updates = xp.broadcast_to(updates, (*before, *shape, *after)).reshape(*before, count, *after)
        updates = updates.take(last[indices].astype(np.int64), axis)
    return _shared("scatter")(context, x, updates, *indices, axis=axis, combine=combine)


def _concat(context: Context, *parts: Array, axis: int) -> Array:
    """For more than eight parts CuPy uploads a table of addresses, which a capture refuses."""
    while len(parts) > 8:
        parts = tuple(context.xp.concatenate(parts[first : first + 8], axis) for first in range(0, len(parts), 8))
    return context.xp.concatenate(parts, axis)


def _fmod(context: Context, a: Array, b: Array) -> Array:
    """CuPy takes integers through float64."""
    if a.dtype.kind == "f":
        return context.xp.fmod(a, b)
    rest = a % b
    return context.xp.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _remainder(context: Context, a: Array, b: Array) -> Array:
    """Of floats, CuPy rounds ``a / b`` first, so that ``1.0 // 0.1`` is 10 and leaves nothing."""
    if a.dtype.kind != "f":
        return a % b
    rest = context.xp.fmod(a, b)
    return context.xp.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _floor_divide(context: Context, a: Array, b: Array) -> Array:
    if a.dtype.kind != "f":
        return a // b
    xp = context.xp
    rest = xp.fmod(a, b)
    whole = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0))).astype(a.dtype)
    return xp.where(b == 0, a / b, xp.rint(whole))


KERNELS: dict[str, Callable[..., Any]] = {
    **{kernel.__name__[1:]: kernel for kernel in (_gather, _scatter, _concat, _fmod, _remainder, _floor_divide)},
    "polygamma": lambda context, x, order: context.special.polygamma(context.xp.full((), order), x),
}
