"""Between NumPy's arrays and PyTorch's tensors, without a copy where the memory is already as it has to be."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import torch

from graphlab.dialects.aten.calls import ALIGNMENT, DTYPES, Layout, Window
from graphlab.ir.constant import Constant, Recipe
from graphlab.ir.types import Array

Tensor: TypeAlias = Any
DTYPE_NAMES = {getattr(torch, name): name for name in DTYPES}
_BITS = {1: "uint8", 2: "int16"}


class unobserved:
    """Out of sight of a recording, and out of reach of the caller's autocast."""

    _guards: tuple[Any, ...] = ()

    def __enter__(self) -> None:
        for make in (torch._C._DisableTorchDispatch, torch._C.DisableTorchFunction, torch._C._DisableAutocast):
            self._guards += (make(),)
            self._guards[-1].__enter__()

    def __exit__(self, *error: object) -> None:
        while self._guards:
            self._guards[-1].__exit__(None, None, None)
            self._guards = self._guards[:-1]

    __del__ = __exit__
    """An interrupt in either method would leave PyTorch's subclasses and modes off for good."""


@contextmanager
def autocasting(types: Iterable[tuple[str, str]]) -> Iterator[None]:
    """As in ``Call.autocast``."""
    with ExitStack() as stack:
        for device, dtype in types:
            stack.enter_context(torch.autocast(device, getattr(torch, dtype), cache_enabled=False))
        yield


storage_address = torch._C._data_address
"""Of a tensor's storage. Unlike ``data_ptr``, asking does not end any sharing."""


def address_of(tensor: Tensor) -> int:
    return int(storage_address(tensor) + tensor.storage_offset() * tensor.itemsize) if tensor.numel() else 0


def layout_of(tensor: Tensor) -> Layout:
    device, misalignment = "cpu" if tensor.is_cpu else str(tensor.device), address_of(tensor) % ALIGNMENT
    return Layout(DTYPE_NAMES[tensor.dtype], tuple(tensor.shape), tensor.stride(), device, misalignment)


def as_tensor(array: Array) -> Tensor:
    """It shares the array's memory, even if that is read-only."""
    array = np.asarray(array)
    if not array.flags.aligned or any(stride < 0 for stride in array.strides):
        array = array.copy()
    bits = array.view(_BITS[array.itemsize]) if array.dtype.isbuiltin != 1 and array.itemsize <= 2 else array
    interface = bits.__array_interface__ | {"data": (bits.ctypes.data, False)}
    writable = np.asarray(SimpleNamespace(__array_interface__=interface, owner=bits))
    return torch.from_numpy(writable).view(getattr(torch, array.dtype.name))


def as_numpy(tensor: Tensor) -> Array:
    """It shares the memory of a tensor on the host."""
    dtype = Layout(DTYPE_NAMES[tensor.dtype], (), ()).type.dtype
    with unobserved():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
        bits = tensor if dtype.isbuiltin == 1 else tensor.view(getattr(torch, _BITS[dtype.itemsize]))
        return torch._C.TensorBase.numpy(bits).view(dtype)


def to_numpy(tensor: Tensor) -> Array:
    """A copy. A tensor that has shared its memory with NumPy could never be resized again."""
    with unobserved():
        return as_numpy(tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True))


def device_for(name: str) -> Any:
    """The recorded device, or the host where this machine lacks it."""
    device = torch.device(name)
    if device.type == "cpu":
        return device
    here = torch.accelerator.current_accelerator(check_available=True)
    is_here = here and here.type == device.type and (device.index or 0) < torch.accelerator.device_count()
    return device if is_here else torch.device("cpu")


def allocate(layout: Layout) -> Tensor:
    dtype = getattr(torch, layout.dtype)
    start = layout.misalignment // dtype.itemsize
    memory = torch.empty(start + layout.span, dtype=dtype, device=device_for(layout.device))
    return memory.as_strided(layout.shape, layout.strides, start)


def has_strides(tensor: Tensor, layout: Layout) -> bool:
    return all(
        n == 1 or ours == theirs for n, ours, theirs in zip(layout.shape, tensor.stride(), layout.strides, strict=True)
    )


def have_same_bits(*pair: Tensor) -> bool:
    return bool(torch.equal(*(x.resolve_conj().resolve_neg().unsqueeze(-1).view(torch.uint8) for x in pair)))


def placed(tensor: Tensor, layout: Layout) -> Tensor:
    """The tensor itself if it lies as ``layout`` says, and else a copy that does."""
    is_there = tensor.device == device_for(layout.device) and address_of(tensor) % ALIGNMENT == layout.misalignment
    return tensor if is_there and has_strides(tensor, layout) else allocate(layout).copy_(tensor)


def at_offset(storage: Any, offset: int, layout: Layout) -> Tensor:
    """A tensor that starts so many bytes into a storage."""
    empty = torch.empty(0, dtype=getattr(torch, layout.dtype), device=storage.device)
    return empty.set_(storage, offset // empty.itemsize, layout.shape, layout.strides)


def through(block: Tensor, window: Window) -> Tensor:
    layout, offset = window.layout, block.storage_offset() * block.itemsize + window.offset
    if DTYPE_NAMES[block.dtype] == layout.dtype:
        view = block.as_strided(layout.shape, layout.strides, offset // block.itemsize)
    else:
        view = at_offset(block.untyped_storage(), offset, layout)
    view = view.conj() if window.is_conjugate else view
    return torch._neg_view(view) if window.is_negative else view


@dataclass(eq=False)
class Kept:
    """A recording's own copy of a tensor, which stays on its device until it is looked at."""

    tensor: Tensor

    def __call__(self) -> Array:
        array = as_numpy(self.tensor)
        array.flags.writeable = False
        return array

    def constant(self, layout: Layout) -> Constant:
        return Constant(layout.type, recipe=Recipe("to_host", {}, (), self))


def tensor_of(constant: Constant) -> Tensor:
    kept = constant.recipe and constant.recipe.compute
    return kept.tensor if isinstance(kept, Kept) else as_tensor(constant.array())
