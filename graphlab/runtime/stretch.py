"""A stretch of a plan: as much of the graph as could be settled ahead, and the frames that run it."""

from __future__ import annotations

from functools import cached_property

from graphlab.backends.base import Backend
from graphlab.ir.constant import SMALL, Constant
from graphlab.ir.errors import LimitError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.origins import origin_of
from graphlab.ir.process import collector_paused
from graphlab.passes.lower import Lowered
from graphlab.passes.prune import prune
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.compiler import compile_program
from graphlab.runtime.frame import Frame, array_in


class Stretch:
    """``graph`` is the lowered graph, or that with its backward pass, whose inputs and outputs come last."""

    def __init__(self, lowered: Lowered, graph: Graph, backend: Backend) -> None:
        self.lowered, self.backend = lowered, backend
        self.program = compile_program(backend.rewrite(prune(graph)), backend)
        self.following: RecentCache[Stretch] = RecentCache(stretches=Stretch.with_following)
        self._idle: list[Frame] = []
        heads = set(self.program.graph.leaves[len(lowered.inputs) :])
        steps = self.program.steps
        backward = (index for index, step in enumerate(steps) if not heads.isdisjoint(step.inputs))
        self.pause = next(backward, len(steps))
        """The number of steps that run before the head gradients are needed."""

    def with_following(self) -> list[Stretch]:
        return [self, *(later for stretch in self.following.values() for later in stretch.with_following())]

    @cached_property
    def large_constants(self) -> frozenset[Constant]:
        read = (value.constant for node in self.program.graph.walk() for value in node.inputs)
        return frozenset(constant for constant in read if constant and constant.type.size > SMALL)

    def keep_frames_within(self, limit: int) -> int:
        """Free the idle frames that do not fit in so many bytes, and give the bytes that remain."""
        size = self.program.memory.size + sum(leaf.type.nbytes for leaf in self.program.graph.leaves)
        del self._idle[limit // max(size, 1) :]
        return size * len(self._idle)

    def borrow(self) -> Frame:
        """A frame that nobody else is using."""
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_frame()

    def give_back(self, frame: Frame) -> None:
        self._idle.append(frame)

    @collector_paused
    def _new_frame(self) -> Frame:
        program, allocate = self.program, self.backend.allocate
        limit = self.backend.memory_limit()
        if limit and self._bytes_needed > limit:
            raise self._too_large(f"the device has {limit:,}")
        try:
            inputs = [array_in(allocate(leaf.type.nbytes), leaf.type) for leaf in program.graph.leaves]
            memory = allocate(program.memory.size)
        except MemoryError:
            raise self._too_large("that much is not free") from None
        return Frame(program, self.backend, memory, inputs)

    @property
    def _bytes_needed(self) -> int:
        """An output that is a view, such as a broadcast, takes its full size once it is the caller's."""
        views = (value for value in self.program.graph.output_values if value not in self.program.memory.tensors)
        return max([self.program.memory.size, *(value.type.nbytes for value in views)])

    def _too_large(self, why: str) -> LimitError:
        def describe(value: Value) -> str:
            maker = value.producer and origin_of(value.producer)
            source = f"made by {maker.title}" if maker else "a constant" if value.constant else "an input"
            return f"\n  {value.type}, {value.type.nbytes:,} bytes, {source}"

        values = [value for node in self.program.graph.walk() for value in node.outputs]
        largest = sorted(
            dict.fromkeys([*values, *self.program.graph.output_values]), key=lambda value: -value.type.nbytes
        )[:5]
        size = self._bytes_needed
        listing = "".join(map(describe, largest))
        return LimitError(f"the plan needs {size:,} bytes; {why}. Try a smaller batch. The largest tensors:{listing}")
