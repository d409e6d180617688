"""Which bytes of a storage a tensor covers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch

from graphlab.dialects.aten.calls import ALIGNMENT, Layout
from graphlab.dialects.aten.tensors import DTYPE_NAMES, Tensor, at_offset, storage_address


@dataclass(frozen=True)
class Extent:
    """A layout that starts so many bytes into a storage."""

    start: int
    layout: Layout

    @staticmethod
    def of(tensor: Tensor) -> Extent:
        device, base = None if tensor.is_cpu else tensor.device, storage_address(tensor) % ALIGNMENT
        return _extent(tensor.storage_offset(), tensor.dtype, tensor.size(), tensor.stride(), device, base)

    def on(self, memory: Any) -> Tensor:
        return at_offset(memory, self.start, self.layout)

    @cached_property
    def itemsize(self) -> int:
        return int(getattr(torch, self.layout.dtype).itemsize)

    @cached_property
    def stop(self) -> int:
        return self.start + self.layout.span * self.itemsize

    @cached_property
    def is_empty(self) -> bool:
        return self.start == self.stop

    @cached_property
    def is_dense(self) -> bool:
        return self.layout.is_dense

    def meets(self, other: Extent) -> bool:
        return self.start < other.stop and other.start < self.stop

    def contains(self, other: Extent) -> bool:
        if self is other or self == other:
            return True
        if other.start < self.start or other.stop > self.stop:
            return False
        if self.is_dense or self.layout.dtype != other.layout.dtype:
            return self.is_dense
        marks = np.zeros(self.layout.span, bool)
        np.ndarray(self.layout.shape, bool, marks, 0, self.layout.strides)[...] = True
        offset = (other.start - self.start) // self.itemsize
        return bool(np.ndarray(other.layout.shape, bool, marks, offset, other.layout.strides).all())

    def is_filled_by(self, other: Extent) -> bool:
        if self is other or self == other:
            return True
        is_alike = (self.start, self.stop, self.layout.dtype) == (other.start, other.stop, other.layout.dtype)
        return is_alike and self.is_dense and other.is_dense

    def without_repeats(self) -> Extent:
        """One that has each of its elements once."""
        if self.is_dense or not self.layout.overlaps_itself:
            return self
        sizes = zip(self.layout.shape, self.layout.strides, strict=True)
        layout = self.layout._replace(shape=tuple(size if stride else 1 for size, stride in sizes))
        return Extent(
            self.start, layout._replace(shape=(layout.span,), strides=(1,)) if layout.overlaps_itself else layout
        )


@lru_cache(4096)
def _extent(offset: int, dtype: Any, shape: Any, strides: tuple[int, ...], device: Any, base: int) -> Extent:
    """A step has few different extents, so what follows from each is worked out once."""
    start = offset * dtype.itemsize
    misalignment = (base + start) % ALIGNMENT if all(shape) else 0
    return Extent(start, Layout(DTYPE_NAMES[dtype], tuple(shape), strides, str(device or "cpu"), misalignment))
