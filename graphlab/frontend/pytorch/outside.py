"""Notices what reads or writes a tensor without PyTorch's dispatcher: NumPy, or a kernel that has a raw pointer.

Each storage shares its memory with a *shadow*. PyTorch moves it before it gives out a pointer that can write, so a
new address betrays that, and the shadow has the old values. Memory that must not move has a *mirror* instead, which is
a copy to compare it with.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from graphlab.dialects.aten.calls import Call, Layout, Window
from graphlab.dialects.aten.kernels import VALUES, Kernel
from graphlab.dialects.aten.operators import aten_operator
from graphlab.dialects.aten.tensors import Tensor, as_numpy, at_offset, through, to_numpy
from graphlab.frontend.base.sites import source_of
from graphlab.frontend.pytorch.log import Log, Step, Version
from graphlab.frontend.pytorch.memory import Followed, Memory, Region, is_state
from graphlab.frontend.pytorch.snapshots import MappedFiles, copy_of, holds_bits, is_on_side_stream
from graphlab.ir.types import Array

KERNEL = "a kernel outside PyTorch"


class Outside:
    """Call ``check`` on the tensors of a call before it runs, and ``watch`` on those and its results after it."""

    def __init__(self, memory: Memory) -> None:
        self.memory, self.log = memory, memory.log
        self._guarded: set[Version] = set()
        self._files = MappedFiles()

    def watch(self, tensors: Iterable[Followed]) -> None:
        for each in tensors:
            storage = each.storage
            if each.extent.is_empty:
                continue
            storage.checked_at = len(self.log.steps)
            if each.is_intact:
                continue
            storage.shadow = None
            may_move = storage.may_move and not storage.is_exposed and each.memory.resizable()
            if may_move and (each.tensor.is_cpu or not is_on_side_stream(each.tensor.device)):
                try:
                    storage.shadow, storage.shadow_address = torch._lazy_clone(each.tensor), each.address
                    continue
                except RuntimeError:  # Pinned memory cannot be shared.
                    pass
            for region in storage.regions:
                if region.mirrored is not region.version:
                    region.mirror, region.mirrored = self._mirror(region, each), region.version

    def _mirror(self, region: Region, tensor: Followed) -> Tensor:
        if region.version.kept:
            return region.version.kept.tensor
        return None if self._is_mapped(region, tensor) else copy_of(region.extent.on(tensor.memory))

    def _is_mapped(self, region: Region, tensor: Followed) -> bool:
        """A checkpoint's weights are too large to compare at each read, so that waits for a write or the end."""
        is_plain = not (tensor.storage.is_exposed or tensor.memory.resizable())
        return is_plain and is_state(tensor.storage.history, region.extent) and tensor.tensor in self._files

    def check(self, tensors: Iterable[Followed], is_taken: bool = False, is_last: bool = False) -> None:
        """Python may just have taken the values, which explains a move. Or this may be the last look at them."""
        for each in tensors:
            if not (each.extent.is_empty or each.is_intact) and self._look(each, is_taken, is_last):
                self._guard_what_was_read(each.storage.checked_at)

    def close(self) -> None:
        self.check(self._alive(), is_last=True)

    def _alive(self) -> list[Followed]:
        sizes = ((memory, memory.nbytes()) for memory, _ in self.memory.alive())
        return self.memory.follow_all(at_offset(x, 0, Layout("uint8", (size,), (1,))) for x, size in sizes if size)

    def _look(self, tensor: Followed, is_taken: bool = False, is_last: bool = False) -> bool:
        """Make new leaves of what was written to, and say whether a kernel did that."""
        storage, memory, was_exposed = tensor.storage, tensor.memory, tensor.storage.is_exposed
        storage.regions = [region for region in storage.regions if region.extent.stop <= memory.nbytes()]
        if storage.shadow is not None:
            old, storage.shadow, storage.is_exposed = storage.shadow.untyped_storage(), None, True
            for region in storage.regions:
                region.mirror, region.mirrored = region.extent.on(old), region.version
                if not is_taken:
                    self.guard(region.version, region.mirror)
        stale = [region for region in storage.regions if self._is_stale(region, tensor, is_last or is_taken)]
        if not stale and storage.history.origin != "uninitialized":
            return False
        mapped = [region for region in stale if self._is_mapped(region, tensor)]
        storage.regions = [region for region in storage.regions if region not in stale]
        storage.wholes += [region.extent for region in stale]
        if not (memory.resizable() or storage.has_pointer or any(is_state(storage.history, x.extent) for x in stale)):
            return False  # NumPy refilled its own array, so the next read finds a new input.
        for region in stale:
            self.guard(region.version, region.mirror)
            if region in mapped:  # Which calls read it before the write is not known, so nothing meets this guard.
                self._expect(region.version, np.empty(0))
        written = [region.extent for region in stale]
        if storage.history.origin == "uninitialized" and (was_exposed if is_taken else storage.is_exposed):
            unknown = (x for x in storage.wholes if not any(x.meets(region.extent) for region in storage.regions))
            written += [x for x in unknown if x.stop <= memory.nbytes()]
        for extent in written:
            storage.is_exposed = True
            region = self.memory.region(Followed(extent.on(memory), memory, storage, extent))
            region.mirror, region.mirrored = self._mirror(region, tensor), region.version
            self.log.kept[region.version] = KERNEL
            where = f" near {source}" if (source := source_of(self.log.place.site)) else ""
            self.log.notes[f"A kernel outside PyTorch{where} cannot be run again, so what it wrote is kept."] = None
        return bool(written)

    def _is_stale(self, region: Region, tensor: Followed, even_if_mapped: bool) -> bool:
        if region.mirror is None or not region.extent.meets(tensor.extent):
            return False
        if not even_if_mapped and self._is_mapped(region, tensor):
            return False
        return not holds_bits(tensor.memory, tensor.address, region.extent, region.mirror)

    def _guard_what_was_read(self, since: int) -> None:
        """That is whatever has moved, has no shadow to tell, or was freed before it could be asked."""
        found = [since]
        for tensor in self._alive():
            if not tensor.is_intact:
                storage = tensor.storage
                if storage.shadow is not None and self._look(tensor):
                    found.append(storage.checked_at)
                for region in storage.regions:
                    self.guard(region.version, region.mirror)
        freed = self.memory.freed
        for _, version in freed[bisect_left(freed, min(found), key=lambda item: item[0]) :]:
            self.guard(version, None)

    def _expect(self, version: Version, expected: Array | None, is_raw: bool = True) -> None:
        call = Call(VALUES, (), {"self": Window(0, 0, version.layout)}, (), expected=expected)
        self.log.steps.append(Step(aten_operator("guard"), {"raw": is_raw}, call, [version], [], self.log.place))

    def guard(self, version: Version, tensor: Tensor, is_raw: bool = True) -> None:
        """What a kernel wrote holds only while what it read stays the same. ``fill_in`` finds a tensor that is gone."""
        if version not in self._guarded and version not in self.log.kept:
            self._guarded.add(version)
            tensor = version.kept.tensor if version.kept else tensor
            expected = None if tensor is None else (as_numpy if version.kept else to_numpy)(tensor)
            self._expect(version, expected if expected is None else expected.reshape(version.layout.shape), is_raw)
            if version.layout.type.dtype.kind not in "biu":
                self.log.taken.add(version)


def fill_in(log: Log) -> None:
    """Give their values to the guards on tensors that were gone, by running what led to them."""
    lacking = {step for step in log.steps if "raw" in step.attrs and step.call.expected is None}
    last_readers: dict[Version, Step] = {}
    steps = []
    for step in reversed(log.steps) if lacking else ():
        if step in lacking or any(version in last_readers for version in step.outputs):
            steps.append(step)
            last_readers |= {version: step for version in step.inputs if version not in last_readers}
    values: dict[Version, Any] = {}
    for step in reversed(steps):
        inputs = [version.kept.tensor if version.kept else values[version] for version in step.inputs]
        if step in lacking:
            step.call = step.call._replace(expected=to_numpy(through(inputs[0], step.call.operands["self"])))  # type: ignore[arg-type]
        else:
            values.update(zip(step.outputs, Kernel(step.operator.target, step.attributes)(inputs), strict=True))
        for version in (*step.inputs, *step.outputs):
            if last_readers.get(version, step) is step:
                values.pop(version, None)
