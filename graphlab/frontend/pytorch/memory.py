"""Follows what each of PyTorch's storages holds, so that views and writes become values that never change."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from graphlab.dialects.aten.calls import Layout
from graphlab.dialects.aten.tensors import DTYPE_NAMES, Kept, Tensor, at_offset
from graphlab.frontend.pytorch.extents import Extent
from graphlab.frontend.pytorch.log import History, Label, Log, Version
from graphlab.frontend.pytorch.snapshots import MappedFiles, copy_of, have_same_bits, sharing

_SHARED_STATE_BYTES, _SHARED_BYTES = 1 << 16, 1 << 26
"""A weight or state of the first size shares its memory with the user's until either is written to. Any other tensor
does so only from the second, since PyTorch cannot resize one that has been shared."""
_WHOLE_BYTES = 1 << 20
"""A slice is read from the tensor that it was taken of, unless that is larger than this and many times the slice."""


@dataclass(eq=False)
class Storage:
    """``wholes`` are tensors from outside that were seen, but may not have been read."""

    regions: list[Region] = field(default_factory=list)
    wholes: list[Extent] = field(default_factory=list)
    history: History = field(default_factory=History)
    was_taken: bool = False
    """Whether Python has taken its values, perhaps as an array that can write to it."""


@dataclass(eq=False)
class Region:
    """Regions of one storage overlap only as long as none of them has been written to."""

    extent: Extent
    version: Version
    mirror: Tensor = None
    """A copy of memory that NumPy can write to unseen."""


def is_followed(tensor: Tensor) -> bool:
    """Whether it is an ordinary dense tensor, and not sparse, nested, quantized or without data."""
    return (
        tensor.layout is torch.strided
        and tensor.dtype in DTYPE_NAMES
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (tensor.is_nested or tensor.is_meta or tensor._is_zerotensor())
    )


class Memory:
    def __init__(self, log: Log) -> None:
        self.log, self.is_open = log, True
        self._storages: dict[int, tuple[Any, Storage]] = {}
        self._files = MappedFiles()

    def storage(self, tensor: Tensor) -> Storage:
        memory = tensor.untyped_storage()
        if (key := id(memory)) not in self._storages:
            self._storages[key] = weakref.ref(memory, partial(_freed, weakref.ref(self), key)), Storage()
        return self._storages[key][1]

    def free(self, key: int) -> None:
        _, storage = self._storages.pop(key)
        storage.history.freed_after = len(self.log.steps) if self.is_open else None

    def close(self) -> None:
        """What is freed from now on has outlived the recording."""
        self.is_open = False
        for _, storage in list(self._storages.values()):
            for region in storage.regions:
                region.mirror = None

    def label(self, tensor: Tensor, label: Label) -> None:
        """A name that is a mere variable's gives way to any other."""
        if is_followed(tensor):
            labels, start = self.storage(tensor).history.labels, tensor.storage_offset() * tensor.itemsize
            if start not in labels or (label.role and not (labels[start].role and labels[start].text)):
                labels[start] = label

    def owner(self, tensor: Tensor) -> tuple[History, int] | None:
        return (
            (self.storage(tensor).history, tensor.storage_offset() * tensor.itemsize) if is_followed(tensor) else None
        )

    def reshape(self, view: Tensor) -> None:
        """Give a computed value the shape of a view of all of it."""
        region, extent = self.find(view), Extent.of(view)
        if region and region.version.kept is None and region.extent.is_filled_by(extent):
            region.extent, region.version.layout = extent, extent.layout

    def find(self, tensor: Tensor) -> Region | None:
        known = self._storages.get(id(tensor.untyped_storage())) if is_followed(tensor) else None
        extent = known and Extent.of(tensor)
        return next((x for x in known[1].regions if extent and x.extent.contains(extent)), None) if known else None

    def meet(self, tensor: Tensor) -> bool:
        """Note a tensor that may be the whole of which others are parts, and say whether it is new."""
        storage, extent = self.storage(tensor), Extent.of(tensor)
        if any(known.contains(extent) for known in (*(region.extent for region in storage.regions), *storage.wholes)):
            return False
        storage.wholes.append(extent.without_repeats())
        return True

    def made(self, tensor: Tensor) -> Region:
        """For a tensor that an operator returned, or wholly overwrote."""
        storage, extent = self.storage(tensor), Extent.of(tensor).without_repeats()
        storage.regions.append(region := Region(extent, Version(extent.layout, extent.start, storage.history)))
        return region

    def forget(self, tensor: Tensor) -> None:
        """Something that is not in the graph has written to it, so the next read finds a new leaf."""
        storage, extent = self.storage(tensor), Extent.of(tensor)
        storage.regions = [region for region in storage.regions if not region.extent.meets(extent)]

    def is_untouched(self, tensor: Tensor) -> bool:
        """Whether no region holds any of it, and it is not known to be a part of anything larger."""
        storage, extent = self.storage(tensor), Extent.of(tensor)
        is_part = any(whole.meets(extent) and not whole.is_filled_by(extent) for whole in storage.wholes)
        return not (is_part or any(region.extent.meets(extent) for region in storage.regions))

    def region(self, tensor: Tensor, to_write: bool = False) -> Region:
        """The region that holds all of a tensor. What was not known until now becomes a leaf."""
        storage, extent, memory = self.storage(tensor), Extent.of(tensor), tensor.untyped_storage()
        self.check_mirrors(tensor)
        region = next((region for region in storage.regions if region.extent.contains(extent)), None)
        is_new = region is None
        if region is None:
            most = max(_WHOLE_BYTES, 16 * math.prod(extent.layout.shape) * extent.itemsize)
            wholes = (x for x in storage.wholes if x.contains(extent) and x.stop <= memory.nbytes())
            whole = next((x for x in wholes if x.stop - x.start <= most or _is_state(storage.history, x)), None)
            region = self._leaf(storage, memory, whole or extent.without_repeats())
            self.mirror(region, tensor)
        if is_new or to_write:
            others = [other for other in storage.regions if other is not region and other.extent.meets(region.extent)]
            if others and (to_write or any(other.version.kept is None for other in others)):
                region = self._merged(storage, memory, region)
        if to_write:
            self.stop_sharing(tensor)
        return region

    def stop_sharing(self, tensor: Tensor) -> None:
        """Our copy moves, so that the user's tensor keeps its address and can be resized."""
        if torch._C._is_cow_tensor(tensor):
            for leaf in (region.version.kept for region in self.storage(tensor).regions):
                if leaf and torch._C._is_cow_tensor(leaf.tensor):
                    leaf.tensor = copy_of(leaf.tensor)
            tensor.data_ptr()

    def check_mirrors(self, tensor: Tensor) -> None:
        """Forget what NumPy has written to since it was mirrored."""
        storage, memory = self.storage(tensor), tensor.untyped_storage()
        for stale in [x for x in storage.regions if x.mirror is not None and not _is_mirrored(x, memory)]:
            storage.regions.remove(stale)
            storage.wholes.append(stale.extent)

    def mirror(self, region: Region, tensor: Tensor) -> None:
        """PyTorch fixes the size of a storage that it shares with NumPy, and of one that it maps from a file."""
        memory, storage = tensor.untyped_storage(), self.storage(tensor)
        if memory.resizable():
            return
        if storage.was_taken or not (_is_state(storage.history, region.extent) and tensor in self._files):
            kept = region.version.kept
            region.mirror = kept.tensor if kept else copy_of(at_offset(memory, *region.extent))

    def _leaf(self, storage: Storage, memory: Any, extent: Extent) -> Region:
        least = max(_SHARED_STATE_BYTES if _is_state(storage.history, extent) else _SHARED_BYTES, memory.nbytes() // 2)
        is_shared = memory.resizable() and extent.layout.is_dense and extent.stop - extent.start >= least
        copy = (sharing if is_shared else copy_of)(at_offset(memory, *extent))
        storage.regions.append(
            region := Region(extent, Version(extent.layout, extent.start, storage.history, Kept(copy)))
        )
        return region

    def _merged(self, storage: Storage, memory: Any, region: Region) -> Region:
        """One flat region in the place of all that overlap this one, or overlap those."""
        parts = [region]
        for part in parts:
            parts += [other for other in storage.regions if other not in parts and other.extent.meets(part.extent)]
        first = min((part.extent for part in parts), key=lambda extent: extent.start)
        size, is_uniform = (
            max(x.extent.stop for x in parts) - first.start,
            len({x.extent.layout.dtype for x in parts}) == 1,
        )
        dtype, count = (first.layout.dtype, size // first.itemsize) if is_uniform else ("uint8", size)
        storage.regions = [other for other in storage.regions if other not in parts]
        layout = Layout(dtype, (count,), (1,), first.layout.device, first.layout.misalignment)
        whole = self._leaf(storage, memory, Extent(first.start, layout))
        for part in parts:  # A new leaf comes first: it has what the others hold, but not from them.
            before, whole.version = whole.version, Version(layout, first.start, storage.history)
            self.log.overlay(before, part.version, whole.version)
        return whole


def _is_state(history: History, extent: Extent) -> bool:
    return bool((label := history.labels.get(extent.start)) and label.role)


def _freed(owner: weakref.ref[Memory], key: int, storage: object) -> None:
    if memory := owner():
        memory.free(key)


def _is_mirrored(region: Region, memory: Any) -> bool:
    return have_same_bits(at_offset(memory, *region.extent), region.mirror)
