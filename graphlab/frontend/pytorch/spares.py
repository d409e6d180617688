"""Finds memory for the copies that a recording keeps. New pages cost several times as much as the copying does.

So it holds on to large tensors that are freed after the forward pass, whose pages the system would take back. It keeps
only those of a weight's size. The step makes these for gradients and updates, so they come when they are needed; to
keep its activations too would raise its peak. Any more memory is in huge pages. Benchmark: ``pytorch_step``.
"""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import Any

import torch

from graphlab.dialects.aten.calls import ALIGNMENT
from graphlab.dialects.aten.tensors import Tensor, address_of, at_offset
from graphlab.frontend.pytorch.extents import Extent
from graphlab.frontend.pytorch.snapshots import copy_of

_MOMENTS = 2
_HUGE_PAGE = 1 << 21
FRESH_BYTES = 1 << 25
"""From this size, ``malloc`` always asks the system for pages, and gives them back."""


class Spares:
    """The tensors that it keeps are together at most as large as Adam's copies would be."""

    def __init__(self) -> None:
        self._weight_sizes: set[int] = set()
        self._wanted_bytes = 0
        self._left: dict[Any, int] = {}
        """For each storage, how many bytes at its end are still free."""

    def expect(self, weight: Tensor) -> None:
        """A weight in memory that cannot be shared has been copied long before the optimizer's turn."""
        self._weight_sizes.add(weight.nbytes)
        self._wanted_bytes += weight.nbytes * (_MOMENTS + weight.untyped_storage().resizable())

    def offer(self, tensor: Tensor) -> None:
        """Nothing else may use its storage afterwards."""
        size = (memory := tensor.untyped_storage()).nbytes()
        is_fit = tensor.is_cpu and size >= FRESH_BYTES and size in self._weight_sizes
        if is_fit and size + sum(list(self._left.values())) <= self._wanted_bytes:
            self._left[memory] = size

    def copy_of_overwritten(self, tensor: Tensor) -> Tensor:
        self._wanted_bytes -= tensor.nbytes
        return self.copy_of(tensor)

    def copy_of(self, tensor: Tensor) -> Tensor:
        """In the fullest storage that has room for it. A small one is left to ``malloc``."""
        extent = Extent.of(tensor)
        size = extent.layout.misalignment + tensor.nbytes
        if not (tensor.is_cpu and extent.is_dense and size >= FRESH_BYTES // 32):
            return copy_of(tensor)
        fitting = [memory for memory, left in list(self._left.items()) if left >= size]
        memory = min(fitting, key=self._left.__getitem__) if fitting else _pages(max(size, FRESH_BYTES))
        left = self._left.get(memory, memory.nbytes())
        self._left[memory] = left - (size + -size % ALIGNMENT)
        return at_offset(memory, memory.nbytes() - left + extent.layout.misalignment, extent.layout).copy_(tensor)

    def clear(self) -> None:
        self._left.clear()


def _pages(size: int) -> Any:
    """A storage whose pages take no memory until they are used."""
    if not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.UntypedStorage(size, device="cpu")
    pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    start = -address_of(torch.frombuffer(pages, dtype=torch.uint8)) % _HUGE_PAGE
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    return torch.frombuffer(pages, dtype=torch.uint8, count=size, offset=start).untyped_storage()
