"""The memory plan: an offset in one arena for every tensor and scratch space, reused once it is dead."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from graphlab.ir.node import Value
from graphlab.ir.records import Record
from graphlab.ir.sizes import Size, Terms, terms_of
from graphlab.ops.resources import aligned

if TYPE_CHECKING:
    from graphlab.runtime.program import Step


class Block(Record, eq=False):
    """Bytes of the arena, held from step ``first`` to step ``last`` inclusive.

    One whose ``size`` is a ``Size`` lies in a second arena, which grows.
    """

    offset: int
    size: int
    first: int
    last: int


class MemoryPlan(Record):
    size: int
    tensors: Mapping[Value, Block]
    scratch: Mapping[int, Block]
    """By the number of the step."""
    growing_size: int = 0


class _Arena:
    """Hands out the smallest gap that fits, and grows when none does."""

    def __init__(self) -> None:
        self.size = 0
        self.gaps: list[tuple[int, int]] = []

    def take(self, size: int) -> int:
        if not size:
            return 0
        fitting = [(stop - start, index) for index, (start, stop) in enumerate(self.gaps) if stop - start >= size]
        if fitting:
            index = min(fitting)[1]
            start, stop = self.gaps[index]
            self.gaps[index : index + 1] = [(start + size, stop)] if start + size < stop else []
            return start
        start = self.gaps.pop()[0] if self.gaps and self.gaps[-1][1] == self.size else self.size
        self.size = start + size
        return start

    def give_back(self, start: int, size: int) -> None:
        if not size:
            return
        stop = start + size
        index = bisect.bisect(self.gaps, (start, stop))
        if index < len(self.gaps) and self.gaps[index][0] == stop:
            stop = self.gaps.pop(index)[1]
        if index and self.gaps[index - 1][1] == start:
            index -= 1
            start = self.gaps.pop(index)[0]
        self.gaps.insert(index, (start, stop))


class _GrowingArena:
    """Reuses a block only for the same polynomial, so that it compares no sizes and holds for them all."""

    def __init__(self) -> None:
        self.size = 0
        self.free: defaultdict[Terms, list[int]] = defaultdict(list)

    def take(self, size: int) -> int:
        if free := self.free[terms_of(size)]:
            return free.pop()
        self.size += size
        return self.size - size

    def give_back(self, start: int, size: int) -> None:
        self.free[terms_of(size)].append(start)


def plan_memory(steps: Sequence[Step], roots: Mapping[Value, Value], outputs: Iterable[Value]) -> MemoryPlan:
    last_use = {roots.get(value, value): index for index, step in enumerate(steps) for value in step.inputs}
    last_use.update((roots.get(value, value), len(steps)) for value in outputs)
    fixed, growing = _Arena(), _GrowingArena()

    def arena(size: int) -> _Arena | _GrowingArena:
        return growing if isinstance(size, Size) else fixed

    tensors: dict[Value, Block] = {}
    scratch: dict[int, Block] = {}
    dying: defaultdict[int, list[Block]] = defaultdict(list)
    for index, step in enumerate(steps):
        if step.kernel:
            for value in step.outputs:
                size = aligned(value.type.nbytes)
                if overwritten := step.kernel.overwrites.get(value):
                    dying[index].remove(tensors[overwritten])
                    offset, size = tensors[overwritten].offset, tensors[overwritten].size
                else:
                    offset = arena(size).take(size)
                block = tensors[value] = Block(offset, size, index, last_use.get(value, index))
                dying[block.last].append(block)
            if size := step.kernel.needs.scratch_bytes:
                scratch[index] = Block(arena(size).take(size), size, index, index)
                dying[index].append(scratch[index])
        for block in dying.pop(index, ()):
            arena(block.size).give_back(block.offset, block.size)
    return MemoryPlan(fixed.size, tensors, scratch, growing.size)
