"""Strided tensors whose place is known before their memory is: in a value, in scratch space, or in a constant."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from types import SimpleNamespace

import numpy as np

from graphlab.backends.base import Strides, dense_strides, is_dense
from graphlab.backends.onednn.primitives import Descriptor
from graphlab.ir.node import Value
from graphlab.ir.records import Record
from graphlab.ir.types import Array, DType, Shape

FLOAT = np.dtype(np.float32)
_NOWHERE = 64


def channels_last(shape: Shape) -> Strides:
    return dense_strides(shape, (0, *range(2, len(shape)), 1))


@lru_cache(256)
def _descriptor(shape: Shape, strides: Strides, dtype: DType) -> Descriptor:
    if len(shape) > 2 and strides == channels_last(shape):
        return Descriptor.of(shape, dtype, strides)
    steps, span = list(strides), 1
    for axis in reversed(range(len(shape))):  # The stride of an axis of length 1 is arbitrary, but oneDNN reads it.
        steps[axis] = span if shape[axis] == 1 else steps[axis]
        span = max(span, steps[axis] * shape[axis])
    return Descriptor.of(shape or (1,), dtype, tuple(steps) or (1,))


def _array_at(address: int, shape: Shape, strides: Strides, dtype: DType, owner: object = None) -> Array:
    interface = {"data": (address, False), "shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


@lru_cache(256)
def _reshaped(shape: Shape, strides: Strides, new: Shape) -> Strides | None:
    try:
        return tuple(np.reshape(_array_at(_NOWHERE, shape, strides, np.dtype(np.uint8)), new, copy=False).strides)
    except ValueError:
        return None


class Buffer(Record, eq=False):
    """``home`` is a value of the group, the number of a scratch request, or an array. Strides are in elements."""

    home: Value | int | Array
    shape: Shape
    strides: Strides
    dtype: DType
    offset: int = 0
    blocked: Descriptor | None = None
    """A layout of oneDNN's own, in place of the strides."""

    @staticmethod
    def holding(array: Array) -> Buffer:
        array = array if isinstance(array, np.ndarray) and array.flags.aligned else np.require(array, requirements="A")
        return Buffer(array, array.shape, tuple(stride // array.itemsize for stride in array.strides), array.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.home, np.ndarray)

    @property
    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides)

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost."""
        return sorted(range(self.ndim), key=lambda axis: (-abs(self.strides[axis]), self.shape[axis] == 1))

    @property
    def is_describable(self) -> bool:
        """Whether oneDNN can address it: the strides go forward, and no axis starts inside another."""
        span = 1
        for stride, size in sorted(pair for pair in zip(self.strides, self.shape, strict=True) if pair[1] != 1):
            if stride < span:
                return False
            span = stride * size
        return True

    @property
    def descriptor(self) -> Descriptor:
        return self.blocked or _descriptor(self.shape, self.strides, self.dtype)

    def lies_as(self, strides: Strides) -> bool:
        pairs = zip(self.shape, self.strides, strides, strict=True)
        return all(size == 1 or ours == theirs for size, ours, theirs in pairs)

    def seen_as(self, shape: Shape, strides: Strides) -> Buffer:
        return Buffer(self.home, shape, strides, self.dtype, self.offset, self.blocked)

    def transpose(self, axes: Sequence[int]) -> Buffer:
        return self.seen_as(tuple(self.shape[a] for a in axes), tuple(self.strides[a] for a in axes))

    def swapaxes(self, first: int, second: int) -> Buffer:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    def broadcast_to(self, shape: Shape) -> Buffer:
        own = (stride * (size != 1) for stride, size in zip(self.strides, self.shape, strict=True))
        return self.seen_as(shape, (0,) * (len(shape) - self.ndim) + tuple(own))

    def unbroadcast(self) -> Buffer:
        """With length 1 on each axis that only repeats."""
        shape = tuple(size if step else 1 for size, step in zip(self.shape, self.strides, strict=True))
        return self.seen_as(shape, self.strides)

    def reshape(self, shape: Shape) -> Buffer | None:
        """``None`` if that takes a copy."""
        if shape == self.shape:
            return self
        strides = _reshaped(self.shape, self.strides, shape)
        return None if strides is None else self.seen_as(shape, strides)

    def viewed_as(self, shape: Shape) -> Buffer:
        """A reshape that is known to take no copy."""
        view = self.reshape(shape)
        assert view is not None
        return view

    def part(self, axis: int, start: int, length: int = 1) -> Buffer:
        shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start * self.strides[axis])

    def address_in(self, home: Array) -> int:
        return int(home.ctypes.data) + self.offset * self.dtype.itemsize

    def array_in(self, home: Array) -> Array:
        strides = tuple(stride * self.dtype.itemsize for stride in self.strides)
        return _array_at(self.address_in(home), self.shape, strides, self.dtype, home)

    def array(self) -> Array:
        """The elements of a constant."""
        return self.array_in(self.home)
