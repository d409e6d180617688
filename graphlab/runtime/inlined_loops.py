"""Inlines a loop. Slices, rows and states are reached where they lie, unless a step cannot be pointed there."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from graphlab.backends.stages import Track
from graphlab.ir.node import Value
from graphlab.ir.types import Array
from graphlab.ops.control import LoopShape
from graphlab.runtime.frame import Frame
from graphlab.runtime.inlining import Inlined

if TYPE_CHECKING:
    from graphlab.backends.native.flow import Flow
    from graphlab.runtime.control import LoopDriver


def clear_unused(stacks: Sequence[Array], trips: Array) -> None:
    for stacked in stacks:
        stacked[int(trips) :] = 0


def _along(rows: Array) -> Track:
    return Track(rows.ctypes.data, rows.strides[0])


def _root(frame: Frame, value: Value) -> Value:
    return frame.program.roots.get(value, value)


class InlinedLoop(Inlined):
    def __init__(self, loop: LoopDriver, flow: Flow) -> None:
        super().__init__(loop.node, flow, loop.counter)
        (step, *conditions), attrs = loop.frames, loop.node.attrs
        for target, source in (*zip(loop.states, loop.initial, strict=True), (loop.trips, np.array(-1, np.int64))):
            self.copy(target, source)
        head = self.reserve()
        for number, (buffer, data) in enumerate(loop.slices, 1):
            places = [(frame, leaf, _along(data)) for frame, leaf in self._readers(loop, number)]
            if not (places and data[0, ...].flags.c_contiguous and self.move(places)):
                self.pointed.append((self.copy(buffer, data[0, ...])[1], _along(data)))
        tests = []
        for frame in conditions:
            self.add_frame(frame)
            tests.append((self.reserve(), frame.outputs[0]))
        self.add_frame(step)
        carried = self._take_results(loop)
        self.calls.append(flow.jump(head - len(self.calls)))
        for position, is_going_on in tests:
            self.land(position, unless=is_going_on)
        end = len(self.calls)
        for state, leaf in carried:
            self.copy(state, state, leaf)
        if loop.rows and (conditions or attrs["counted"]):
            self.calls.append(partial(clear_unused, [stacked for stacked, _ in loop.rows], loop.trips))
        limit = np.array(attrs["length"], np.int64) if loop.limit is None else loop.limit
        progress = loop.trips, loop.counter, limit, attrs["length"], attrs["reverse"]
        self.calls[head] = flow.next_iteration(*progress, self.pointed, end - head)

    def _readers(self, loop: LoopDriver, number: int) -> list[tuple[Frame, Value]]:
        """One of the bodies' inputs in each of them, unless it is the condition, which a jump reads in place."""
        places = [(frame, frame.program.graph.leaves[number]) for frame in loop.frames]
        is_tested = any(_root(frame, frame.program.graph.output_values[0]) is leaf for frame, leaf in places[1:])
        return [] if is_tested else places

    def _take_results(self, loop: LoopDriver) -> list[tuple[Array, Value]]:
        """Gives the states that are read where the iteration before has left them, each with the step's input."""
        step, parts = loop.frames[0], LoopShape.of(loop.node)
        results, in_rows, copied = step.program.graph.output_values, {}, []
        for value, (stacked, row) in zip(results[parts.rows], loop.rows, strict=True):
            if _root(step, value).producer and self.move([(step, value, _along(stacked))]):
                in_rows[value] = _along(stacked)
            else:
                copied.append((stacked, row, _root(step, value)))
        carried = []
        for number, (value, state) in enumerate(zip(results[parts.finals], loop.states, strict=True)):
            track, readers = in_rows.get(value), self._readers(loop, 1 + parts.states.start + number)
            spare, made = loop.spares.get(number), []
            if track is None and spare is not None:
                track = Track(spare.ctypes.data, state.ctypes.data - spare.ctypes.data, alternates=True)
                made = [(step, value, track)]
            if track is None or not readers:
                continue
            behind = track.after(state.ctypes.data, self.node.attrs["reverse"])
            if self.move([*made, *((frame, leaf, behind) for frame, leaf in readers)]):
                carried.append((state, readers[0][1]))
        for stacked, row, root in copied:
            self.pointed.append((self.copy(stacked[0, ...], row, root)[0], _along(stacked)))
        roots = {id(array): _root(step, value) for array, value in zip(step.outputs, results, strict=True)}
        for target, source in loop.moves:
            if not any(target is state for state, _ in carried):
                self.copy(target, source, roots.get(id(source)))
        return carried
