"""Runs loops and branches. A body is one frame, inside its step's scratch space, that every iteration reuses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from graphlab.backends.base import Backend, Kernel
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.control import LOOP, LoopShape
from graphlab.ops.resources import Needs
from graphlab.runtime.frame import Driver, Frame, Observer, array_in
from graphlab.runtime.inlined_loops import InlinedLoop, clear_unused
from graphlab.runtime.inlining import Inlined, can_inline, locate
from graphlab.runtime.program import Program

_WORTH_A_SECOND_PLACE = 4096
"""Bytes."""


def control_kernel(node: Node, bodies: Sequence[Program], backend: Backend) -> Kernel:
    """Only one body runs at a time, so they share their memory."""
    sizes = [max(body.memory.size for body in bodies)]
    if node.operator is LOOP:
        sizes += [value.type.nbytes for value in _loop_buffers(node, bodies[0], backend)]
    needs = Needs.scratch(*sizes)
    driver = LoopDriver if node.operator is LOOP else CondDriver
    return Kernel(backend.name, node.op, partial(driver, node, bodies, backend, needs), needs=needs)


def _loop_buffers(node: Node, step: Program, backend: Backend) -> list[Value]:
    """The counter, the slices, the new states that have to be set aside, and those that alternate."""
    finals = step.graph.output_values[LoopShape.of(node).finals]
    twice = [*_entangled(node, step), *_alternating(node, step, backend)]
    return [*step.graph.leaves[: 1 + node.attrs["num_data"]], *(finals[number] for number in twice)]


def _entangled(node: Node, step: Program) -> list[int]:
    """The states whose new value lies in an old state's memory, as when two are swapped."""
    parts = LoopShape.of(node)
    old = step.graph.leaves[1:][parts.states]
    new = step.graph.output_values[parts.finals]
    return [i for i, value in enumerate(new) if value is not old[i] and step.roots.get(value, value) in old]


def _alternating(node: Node, step: Program, backend: Backend) -> list[int]:
    """The states that get a second place. An inlined loop writes each new value there, and so need not copy it."""
    parts, results = LoopShape.of(node), step.graph.output_values
    return [
        number
        for number, value in enumerate(results[parts.finals] if backend.flow and can_inline(node) else ())
        if step.roots.get(value, value).producer and value not in results[parts.rows]
        if value.type.nbytes >= _WORTH_A_SECOND_PLACE
    ]


class LoopDriver(Driver):
    """``begin``, then ``advance`` for each of ``indices`` until it fails, then ``end``.

    Between iterations, the whole of the loop's progress is in ``states``: copy them, and it can go on from there.
    """

    def __init__(
        self,
        node: Node,
        bodies: Sequence[Program],
        backend: Backend,
        needs: Needs,
        arrays: Mapping[Value, Array],
        scratch: Array,
    ) -> None:
        self.node, self._copy_each = node, backend.copy_each
        parts, step = LoopShape.of(node), bodies[0]
        inputs, outputs = [arrays[value] for value in node.inputs], [arrays[value] for value in node.outputs]
        memory, *grants = needs.grant(backend.context, scratch)
        self.counter, *buffers = map(array_in, grants, (value.type for value in _loop_buffers(node, step, backend)))
        slices = buffers[parts.data]
        self.states, self.initial = outputs[parts.finals], inputs[parts.states]
        leaves = [self.counter, *slices, *self.states, *inputs[parts.captured]]
        self.frames = [Frame(body, backend, memory, leaves) for body in bodies]
        results = self.frames[0].outputs
        self.slices = list(zip(slices, inputs[parts.data], strict=True))
        self.rows = list(zip(outputs[parts.rows], results[parts.rows], strict=True))
        new = results[parts.finals]
        rest = iter(buffers[len(slices) :])
        aside = {number: next(rest) for number in _entangled(node, step)}
        self.spares = dict(zip(_alternating(node, step, backend), rest, strict=True))
        self.moves = [(buffer, new[index]) for index, buffer in aside.items()]
        self.moves += [(state, aside.get(i, new[i])) for i, state in enumerate(self.states) if new[i] is not state]
        self.limit = inputs[-1] if node.attrs["counted"] else None
        self.trips = outputs[-1]
        counters = [(body.graph.leaves[0], body.graph.output_values) for body in bodies]
        self._is_counter_read = any(leaf.consumers or leaf.origins or leaf in results for leaf, results in counters)
        is_countable = node.attrs["length"] and (self.limit is None or self.limit.dtype == np.int64)
        if backend.flow and can_inline(node) and is_countable:
            self.inlined = InlinedLoop(self, backend.flow)

    def indices(self) -> range:
        indices = range(self.node.attrs["length"])[: None if self.limit is None else max(int(self.limit), 0)]
        return indices[::-1] if self.node.attrs["reverse"] else indices

    def begin(self) -> None:
        if self.inlined:
            self.inlined.point_home()
        self._copy_each(zip(self.states, self.initial, strict=True))

    def advance(self, index: int, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> bool:
        """Run one iteration, unless the condition says that the loop is over."""
        self.enter(index)
        try:
            if len(self.frames) > 1:
                self.frames[1].run(observer, (*iteration, index))
                if not self.frames[1].outputs[0]:
                    return False
            self.frames[0].run(observer, (*iteration, index))
        except GraphlabError as error:
            raise locate(error, self.node, index)  # noqa: B904
        self.leave(index)
        return True

    def enter(self, index: int) -> None:
        """Give the bodies their inputs for an iteration."""
        if self._is_counter_read:
            self.counter[...] = index
        self._copy_each([(buffer, data[index, ...]) for buffer, data in self.slices])

    def leave(self, index: int) -> None:
        """Take the rows and the new states from the step, which has run."""
        self._copy_each([(stacked[index, ...], row) for stacked, row in self.rows] + self.moves)

    def end(self, trips: int) -> None:
        self.trips[...] = trips
        if trips < self.node.attrs["length"]:
            clear_unused([stacked for stacked, _ in self.rows], self.trips)

    def __call__(self, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> None:
        self.begin()
        trips = 0
        for index in self.indices():
            if not self.advance(index, observer, iteration):
                break
            trips += 1
        self.end(trips)


class CondDriver(Driver):
    def __init__(
        self,
        node: Node,
        bodies: Sequence[Program],
        backend: Backend,
        needs: Needs,
        arrays: Mapping[Value, Array],
        scratch: Array,
    ) -> None:
        self.node = node
        self._predicate, *captured = (arrays[value] for value in node.inputs)
        self._outputs = [arrays[value] for value in node.outputs]
        self.frames = [Frame(body, backend, scratch, captured) for body in bodies]
        if backend.flow and can_inline(node):
            self.inlined = self._inline(Inlined(node, backend.flow))

    def _inline(self, inlined: Inlined) -> Inlined:
        def add_branch(frame: Frame) -> None:
            inlined.add_frame(frame)
            for output, result in zip(self._outputs, frame.outputs, strict=True):
                inlined.copy(output, result)

        test = inlined.reserve()
        add_branch(self.frames[0])
        skip = inlined.reserve()
        inlined.land(test, unless=self._predicate)
        add_branch(self.frames[1])
        inlined.land(skip)
        return inlined

    @property
    def taken(self) -> Frame:
        return self.frames[0 if self._predicate else 1]

    def __call__(self, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> None:
        frame = self.taken
        try:
            frame.run(observer, iteration)
        except GraphlabError as error:
            raise locate(error, self.node, None)  # noqa: B904
        for output, result in zip(self._outputs, frame.outputs, strict=True):
            output[...] = result
