"""Follows what each of PyTorch's storages holds, so that views and writes become values that never change."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch

from graphlab.dialects.aten.calls import Layout
from graphlab.dialects.aten.tensors import DTYPE_NAMES, Kept, Tensor, storage_address, unobserved
from graphlab.frontend.pytorch.extents import Extent
from graphlab.frontend.pytorch.log import History, Label, Log, Version
from graphlab.frontend.pytorch.snapshots import has_cuda_graphs, is_on_side_stream, sharing
from graphlab.frontend.pytorch.spares import Spares

_SHARED_STATE_BYTES, _SHARED_BYTES = 1 << 16, 1 << 26
"""A weight or state of the first size shares its memory with the user's until either is written to. Any other tensor
does so only from the second, since the user's may then move."""
_WHOLE_BYTES = 1 << 20
"""A slice is read from the tensor that it was taken of, unless that is larger than this and many times the slice."""


@dataclass(eq=False, slots=True)
class Storage:
    """``wholes`` are tensors from outside that were seen, but may not have been read."""

    regions: list[Region] = field(default_factory=list)
    wholes: list[Extent] = field(default_factory=list)
    history: History = field(default_factory=History)
    may_move: bool = False
    """Whether the block made it, or it is large enough to share its memory with the recording."""
    is_exposed: bool = False
    """Whether something outside PyTorch may have its address."""
    has_pointer: bool = False
    """Whether Python has asked for that address."""
    shadow: Tensor = None
    shadow_address: int = 0
    checked_at: int = 0
    """How many steps had been recorded when it was last known to be unchanged."""

    def holder(self, extent: Extent) -> Region | None:
        for region in self.regions:
            if region.extent is extent or region.extent.contains(extent):
                return region
        return None


@dataclass(eq=False, slots=True)
class Region:
    """Regions of one storage overlap only as long as none of them has been written to, but for those that were cut."""

    extent: Extent
    version: Version
    cut: Version | None = None
    """Its first version, if that was cut out of another region. That one is brought up to date only if it is read."""
    is_from_backward: bool = False
    mirror: Tensor = None
    mirrored: Version | None = None
    """The version that ``mirror`` is a copy of. See ``outside.py``."""


@dataclass(eq=False, slots=True)
class Followed:
    """A tensor and where it lies. That holds until a call writes to it, and none is kept after its call."""

    tensor: Tensor
    memory: Any
    storage: Storage
    extent: Extent

    @property
    def region(self) -> Region | None:
        return self.storage.holder(self.extent)

    @property
    def address(self) -> int:
        """Of its storage."""
        return int(storage_address(self.tensor))

    @property
    def has_moved(self) -> bool:
        return self.tensor.untyped_storage() is not self.memory or Extent.of(self.tensor) != self.extent

    @property
    def is_intact(self) -> bool:
        """Whether it still shares its memory with its shadow. See ``outside.py``."""
        return self.storage.shadow is not None and self.storage.shadow_address == self.address


_memories: set[weakref.ref[Memory]] = set()


def _open_memories() -> list[Memory]:
    return [memory for reference in list(_memories) if (memory := reference()) and memory.is_open]


def is_followed(tensor: Tensor) -> bool:
    """Whether it is an ordinary dense tensor, and not sparse, nested, quantized, batched or without data."""
    return (
        torch._C._has_storage(tensor)
        and tensor.dtype in DTYPE_NAMES
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
        and not (tensor.is_nested or tensor.is_meta or tensor._is_zerotensor())
    )


class Memory:
    def __init__(self, log: Log) -> None:
        self.log, self.is_open, self.spares = log, True, Spares()
        self.freed: list[tuple[int, Version]] = []
        """With how many steps had been recorded by then."""
        self._storages: dict[int, tuple[Any, Storage]] = {}
        _memories.add(weakref.ref(self, _memories.discard))

    def follow(self, tensor: Tensor) -> Followed | None:
        if not is_followed(tensor):
            return None
        memory = tensor.untyped_storage()
        return Followed(tensor, memory, self._storage(memory), Extent.of(tensor))

    def follow_all(self, items: Iterable[Any]) -> list[Followed]:
        return [found for item in items if isinstance(item, torch.Tensor) and (found := self.follow(item))]

    def _storage(self, memory: Any) -> Storage:
        if (known := self._storages.get(key := id(memory))) is None:
            known = self._storages[key] = weakref.ref(memory, partial(_freed, weakref.ref(self), key)), Storage()
        return known[1]

    def free(self, key: int) -> None:
        _, storage = self._storages.pop(key)
        storage.history.freed_after = len(self.log.steps) if self.is_open else None
        self.freed += [(len(self.log.steps), region.version) for region in storage.regions if self.is_open]
        if storage.shadow is not None and self.log.place.phase != "forward" and not _shared_leaves(storage):
            self.spares.offer(storage.shadow)

    def alive(self) -> list[tuple[Any, Storage]]:
        found = [(reference(), storage) for reference, storage in list(self._storages.values())]
        return [(memory, storage) for memory, storage in found if memory is not None]

    def close(self) -> None:
        """What is freed from now on has outlived the recording."""
        self.is_open = False
        self.freed.clear()
        self.spares.clear()
        for memory, storage in self.alive():
            had_shadow, storage.shadow = storage.shadow is not None, None
            for region in storage.regions:
                region.mirror = region.mirrored = None
            if had_shadow and not _shared_leaves(storage):
                self._own(memory)

    def _own(self, memory: Any) -> None:
        """Tell PyTorch that the memory is no longer shared, unless a recording around this one has it."""
        if not any(x is not self and id(memory) in x._storages for x in _open_memories()):
            memory.data_ptr()

    def label(self, tensor: Tensor, label: Label) -> None:
        """A name that is a mere variable's gives way to any other."""
        if owner := self.owner(tensor):
            labels, start = owner[0].labels, owner[1]
            if start not in labels or (label.role and not (labels[start].role and labels[start].text)):
                labels[start] = label

    def owner(self, tensor: Tensor) -> tuple[History, int] | None:
        if not is_followed(tensor):
            return None
        storage, start = self._storage(tensor.untyped_storage()), tensor.storage_offset() * tensor.itemsize
        apart = (x.version.history for x in storage.regions if x.cut and x.extent.start == start)
        return next(apart, storage.history), start

    def set_apart(self, part: Followed) -> None:
        """Make a slice of a gradient a value of its own. Autograd leaves such in the ``grad``s of joined weights."""
        region, extent = part.region, part.extent
        if region and region.extent.is_filled_by(extent):
            self.reshape(part)
        elif region and region.is_from_backward and extent.is_dense and not extent.is_empty:
            self.log.cut(region.version, version := Version(extent.layout, extent.start, History(is_cut=True)))
            part.storage.regions.insert(0, Region(extent, version, cut=version))

    def reshape(self, view: Followed) -> None:
        """Give a computed value the shape of a view of all of it."""
        region, extent = view.region, view.extent
        if region and region.version.kept is None and region.extent.is_filled_by(extent):
            region.extent, region.version.layout = extent, extent.layout

    def find(self, tensor: Tensor) -> Region | None:
        known = self._storages.get(id(tensor.untyped_storage())) if is_followed(tensor) else None
        return known[1].holder(Extent.of(tensor)) if known else None

    def meet(self, tensor: Followed) -> bool:
        """Note a tensor that may be the whole of which others are parts, and say whether it is new."""
        storage, extent = tensor.storage, tensor.extent
        if storage.holder(extent) or any(whole.contains(extent) for whole in storage.wholes):
            return False
        storage.wholes.append(extent.without_repeats())
        return True

    def made(self, tensor: Followed) -> Region:
        """For a tensor that an operator returned, or wholly overwrote."""
        storage, extent = tensor.storage, tensor.extent.without_repeats()
        version = Version(extent.layout, extent.start, storage.history)
        storage.regions.append(region := Region(extent, version, is_from_backward=self.log.place.phase == "backward"))
        return region

    def forget(self, tensor: Followed) -> None:
        """Something that is not in the graph has written to it, so the next read finds a new leaf."""
        storage, extent = tensor.storage, tensor.extent
        storage.regions = [region for region in storage.regions if not region.extent.meets(extent)]

    def is_untouched(self, tensor: Followed) -> bool:
        """Whether no region holds any of it, and it is not known to be a part of anything larger."""
        storage, extent = tensor.storage, tensor.extent
        is_part = any(whole.meets(extent) and not whole.is_filled_by(extent) for whole in storage.wholes)
        return not (is_part or any(region.extent.meets(extent) for region in storage.regions))

    def region(self, tensor: Followed, to_write: bool = False) -> Region:
        """The region that holds all of a tensor. What was not known until now becomes a leaf."""
        storage, extent, memory = tensor.storage, tensor.extent, tensor.memory
        region = storage.holder(extent)
        is_new = region is None
        if region is None:
            most = max(_WHOLE_BYTES, 16 * math.prod(extent.layout.shape) * extent.itemsize)
            wholes = (x for x in storage.wholes if x.contains(extent) and x.stop <= memory.nbytes())
            whole = next((x for x in wholes if x.stop - x.start <= most or is_state(storage.history, x)), None)
            region = self._leaf(storage, memory, whole or extent.without_repeats())
        if len(storage.regions) > 1:
            others = [x for x in storage.regions if x is not region and x.extent.meets(region.extent)]
            others = [x for x in others if x.cut or not region.cut]
            is_outdated = any(x.cut and x.cut is not x.version and x.extent.meets(extent) for x in others)
            if is_outdated or (others and (to_write or (is_new and any(x.version.kept is None for x in others)))):
                region = self._merged(storage, memory, region)
        return region

    def stop_sharing(self, memory: Any) -> None:
        """Our copy moves, so that the user's tensor keeps its address and can be resized."""
        storage = self._storages[id(memory)][1] if id(memory) in self._storages else Storage()
        leaves, had_shadow, storage.shadow = _shared_leaves(storage), storage.shadow is not None, None
        for leaf in leaves:
            leaf.tensor = self.spares.copy_of_overwritten(leaf.tensor)
        if leaves or had_shadow:
            self._own(memory)

    def _leaf(self, storage: Storage, memory: Any, extent: Extent) -> Region:
        least = max(_SHARED_STATE_BYTES if is_state(storage.history, extent) else _SHARED_BYTES, memory.nbytes() // 2)
        is_shared = memory.resizable() and extent.is_dense and extent.stop - extent.start >= least
        is_shared = is_shared and not storage.is_exposed and self._can_move(memory.device)
        storage.may_move |= is_shared
        copy = (sharing if is_shared else self.spares.copy_of)(extent.on(memory))
        storage.regions.append(
            region := Region(extent, Version(extent.layout, extent.start, storage.history, Kept(copy)))
        )
        return region

    def _can_move(self, device: Any) -> bool:
        return device.type != "cuda" or not (is_on_side_stream(device) or self._has_cuda_graphs)

    @cached_property
    def _has_cuda_graphs(self) -> bool:
        return has_cuda_graphs()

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
        # A new leaf comes first: it has what the others hold, but not from them. What was cut out comes last.
        for part in sorted(parts, key=lambda part: (bool(part.cut), part.cut not in (None, part.version))):
            before, whole.version = whole.version, Version(layout, first.start, storage.history)
            self.log.overlay(before, part.version, whole.version)
        return whole


def is_state(history: History, extent: Extent) -> bool:
    return bool((label := history.labels.get(extent.start)) and label.role)


def _freed(owner: weakref.ref[Memory], key: int, storage: object) -> None:
    if memory := owner():
        memory.free(key)


def _shared_leaves(storage: Storage) -> list[Kept]:
    return [leaf for x in storage.regions if (leaf := x.version.kept) and torch._C._is_cow_tensor(leaf.tensor)]


def unshare(memory: Any) -> None:
    """From every recording. For one, PyTorch breaks a storage that it resizes while that is shared, or once was."""
    with unobserved():
        for each in _open_memories():
            each.stop_sharing(memory)
        memory.data_ptr()
