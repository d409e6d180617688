"""A recording's own copies of tensors, made as cheaply as is safe."""

from __future__ import annotations

import ctypes
import sys
from bisect import bisect
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from graphlab.dialects.aten.tensors import Tensor, address_of, allocate, have_same_bits
from graphlab.frontend.pytorch.extents import Extent

_WORD, _PARALLEL_BYTES = 8, 1 << 20
_memcmp = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)(
    ("memcmp", ctypes.cdll.msvcrt if sys.platform == "win32" else ctypes.CDLL(None))
)
"""It costs far less to call than ``torch.equal``, which is faster on many words because it has threads."""


def copy_of(tensor: Tensor) -> Tensor:
    """With the same strides, if it is dense."""
    layout = (extent := Extent.of(tensor)).layout
    return allocate(layout).copy_(tensor) if extent.is_dense and layout.misalignment else tensor.clone()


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
    if not (extent.layout.device == "cpu" and extent.is_dense and extent.layout[:4] == Extent.of(copy).layout[:4]):
        return have_same_bits(extent.on(memory), copy)
    size, addresses = extent.stop - extent.start, (address + extent.start, address_of(copy))
    if size < _PARALLEL_BYTES or size % _WORD:
        return not _memcmp(*addresses, size)
    buffers = ((ctypes.c_char * size).from_address(each) for each in addresses)
    return bool(torch.equal(*(torch.frombuffer(each, dtype=torch.int64) for each in buffers)))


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
