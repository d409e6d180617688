"""Which bytes of a storage a tensor covers."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from graphlab.dialects.aten.calls import Layout
from graphlab.dialects.aten.tensors import Tensor, layout_of


class Extent(NamedTuple):
    """A layout that starts so many bytes into a storage."""

    start: int
    layout: Layout

    @staticmethod
    def of(tensor: Tensor) -> Extent:
        return Extent(tensor.storage_offset() * tensor.itemsize, layout_of(tensor))

    @property
    def itemsize(self) -> int:
        return int(getattr(torch, self.layout.dtype).itemsize)

    @property
    def stop(self) -> int:
        return self.start + self.layout.span * self.itemsize

    def meets(self, other: Extent) -> bool:
        return self.start < other.stop and other.start < self.stop

    def contains(self, other: Extent) -> bool:
        if self == other:
            return True
        if other.start < self.start or other.stop > self.stop:
            return False
        if self.layout.is_dense or self.layout.dtype != other.layout.dtype:
            return self.layout.is_dense
        marks = np.zeros(self.layout.span, bool)
        np.ndarray(self.layout.shape, bool, marks, 0, self.layout.strides)[...] = True
        offset = (other.start - self.start) // self.itemsize
        return bool(np.ndarray(other.layout.shape, bool, marks, offset, other.layout.strides).all())

    def is_filled_by(self, other: Extent) -> bool:
        is_alike = (self.start, self.stop, self.layout.dtype) == (other.start, other.stop, other.layout.dtype)
        return self == other or (is_alike and self.layout.is_dense and other.layout.is_dense)

    def without_repeats(self) -> Extent:
        """One that has each of its elements once."""
        layout = self.layout
        if layout.overlaps_itself:
            sizes = zip(layout.shape, layout.strides, strict=True)
            layout = layout._replace(shape=tuple(size if stride else 1 for size, stride in sizes))
        return Extent(
            self.start, layout._replace(shape=(layout.span,), strides=(1,)) if layout.overlaps_itself else layout
        )
