"""A recording's own copies of tensors, made as cheaply as is safe."""

from __future__ import annotations

import ctypes
import mmap
import sys
from bisect import bisect
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from graphlab.dialects.aten.tensors import Tensor, address_of, allocate, have_same_bits
from graphlab.frontend.pytorch.extents import Extent

_HUGE_PAGE = 1 << 21
FRESH_BYTES = 1 << 25
"""From this size, ``malloc`` always asks for fresh pages. Below it, it has memory that the step has just freed."""
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.cdll.msvcrt if sys.platform == "win32" else ctypes.CDLL(None))
)
"""It is several times as fast as ``torch.equal``."""


def copy_of(tensor: Tensor) -> Tensor:
    """With the same strides, if it is dense. A large one gets huge pages, since page faults cost more than copying."""
    layout = (extent := Extent.of(tensor)).layout
    if not (extent.is_dense and tensor.is_cpu and tensor.nbytes >= FRESH_BYTES and hasattr(mmap, "MADV_HUGEPAGE")):
        return allocate(layout).copy_(tensor) if extent.is_dense and layout.misalignment else tensor.clone()
    size = layout.misalignment + tensor.nbytes
    pages = mmap.mmap(-1, size + _HUGE_PAGE, mmap.MAP_PRIVATE)
    start = -address_of(torch.frombuffer(pages, dtype=torch.uint8)) % _HUGE_PAGE
    with suppress(OSError):
        pages.madvise(mmap.MADV_HUGEPAGE, start, size - size % _HUGE_PAGE)
    flat = torch.frombuffer(pages, dtype=tensor.dtype, count=tensor.numel(), offset=start + layout.misalignment)
    return flat.as_strided(layout.shape, layout.strides).copy_(tensor)


def sharing(tensor: Tensor) -> Tensor:
    """A copy that shares the tensor's memory until either is written to, where PyTorch can do that."""
    with suppress(RuntimeError):  # Pinned and shared memory cannot be shared in this way.
        return torch._lazy_clone(tensor)
    return copy_of(tensor)


def is_on_side_stream(device: Any) -> bool:
    """PyTorch moves shared memory on a GPU's default stream, and work on another would not wait for that."""
    return bool(device.type == "cuda" and torch.cuda.current_stream(device) != torch.cuda.default_stream(device))


def has_cuda_graphs() -> bool:
    """Whether any has been captured. It would go on using a tensor's old address after that has moved."""
    return any(any(segment["segment_pool_id"]) for segment in torch.cuda.memory_snapshot())


def holds_bits(memory: Any, address: int, extent: Extent, copy: Tensor) -> bool:
    """Whether that part of the storage, which lies at ``address``, is just like ``copy``."""
    if extent.layout.device == "cpu" and extent.is_dense and extent.layout[:4] == Extent.of(copy).layout[:4]:
        return not _memcmp(address + extent.start, address_of(copy), extent.stop - extent.start)
    return have_same_bits(extent.on(memory), copy)


class MappedFiles:
    """The memory that is mapped from files, as a checkpoint's weights are."""

    @cached_property
    def _bounds(self) -> list[int]:
        """Where each mapping starts and stops, in order."""
        try:
            rows = (line.split(None, 5) for line in Path("/proc/self/maps").read_bytes().splitlines())
        except OSError:
            return []
        return [int(bound, 16) for row in rows if row[4] != b"0" for bound in row[0].split(b"-")]

    def __contains__(self, tensor: Any) -> bool:
        return bisect(self._bounds, address_of(tensor)) % 2 == 1
