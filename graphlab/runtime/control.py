"""Runs loops and branches. A body is one frame, inside its step's scratch space, that every iteration reuses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from graphlab.backends.base import Backend, Kernel
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.control import LOOP, LoopShape
from graphlab.ops.resources import Needs
from graphlab.runtime.frame import Driver, Frame, Observer, array_in
from graphlab.runtime.inlining import Inlined, can_inline, locate
from graphlab.runtime.program import Program


def control_kernel(node: Node, bodies: Sequence[Program], backend: Backend) -> Kernel:
    """Only one body runs at a time, so they share their memory."""
    sizes = [max(body.memory.size for body in bodies)]
    if node.operator is LOOP:
        sizes += [value.type.nbytes for value in _loop_buffers(node, bodies[0])]
    needs = Needs.scratch(*sizes)
    driver = LoopDriver if node.operator is LOOP else CondDriver
    return Kernel(backend.name, node.op, partial(driver, node, bodies, backend, needs), needs=needs)


def _loop_buffers(node: Node, step: Program) -> list[Value]:
    """The counter, the slices, and the new states that have to be set aside."""
    finals = step.graph.output_values[LoopShape.of(node).finals]
    return [*step.graph.leaves[: 1 + node.attrs["num_data"]], *(finals[i] for i in _entangled(node, step))]


def _entangled(node: Node, step: Program) -> list[int]:
    """The states whose new value lies in an old state's memory, as when two are swapped."""
    parts = LoopShape.of(node)
    old = step.graph.leaves[1:][parts.states]
    new = step.graph.output_values[parts.finals]
    return [i for i, value in enumerate(new) if value is not old[i] and step.roots.get(value, value) in old]


def _is_int64(array: Array | None) -> bool:
    return array is None or array.dtype == np.int64


def _is_read(graph: Graph, number: int) -> bool:
    return bool(graph.leaves[number].consumers) or graph.leaves[number] in graph.output_values


def _clear_unused(stacks: Sequence[Array], trips: Array) -> None:
    for stacked in stacks:
        stacked[int(trips) :] = 0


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
        self.node = node
        parts, step = LoopShape.of(node), bodies[0]
        inputs, outputs = [arrays[value] for value in node.inputs], [arrays[value] for value in node.outputs]
        memory, *grants = needs.grant(backend.context, scratch)
        self._counter, *buffers = map(array_in, grants, (value.type for value in _loop_buffers(node, step)))
        slices = buffers[parts.data]
        self.states, self._initial = outputs[parts.finals], inputs[parts.states]
        leaves = [self._counter, *slices, *self.states, *inputs[parts.captured]]
        self.frames = [Frame(body, backend, memory, leaves) for body in bodies]
        results = self.frames[0].outputs
        self._slices = list(zip(slices, inputs[parts.data], strict=True))
        self._rows = list(zip(outputs[parts.rows], results[parts.rows], strict=True))
        self._stacks = outputs[parts.rows]
        new = results[parts.finals]
        aside = dict(zip(_entangled(node, step), buffers[len(slices) :], strict=True))
        self._moves = [(buffer, new[index]) for index, buffer in aside.items()]
        self._moves += [(state, aside.get(i, new[i])) for i, state in enumerate(self.states) if new[i] is not state]
        self._limit = inputs[-1] if node.attrs["counted"] else None
        self._trips = outputs[-1]
        if backend.flow and can_inline(node) and node.attrs["length"] and _is_int64(self._limit):
            self.inlined = self._inline(Inlined(node, backend.flow, self._counter))

    def _inline(self, inlined: Inlined) -> Inlined:
        """Slices are read, and rows written, where they lie, unless a step cannot be pointed there."""
        (step, *conditions), parts, attrs = self.frames, LoopShape.of(self.node), self.node.attrs
        leaves, results = step.program.graph.leaves[1:], step.program.graph.output_values
        roots = [step.program.roots.get(value, value) for value in results]
        for target, source in (*zip(self.states, self._initial, strict=True), (self._trips, np.array(-1, np.int64))):
            inlined.copy(target, source)
        head = inlined.reserve()
        for number, (leaf, (buffer, data)) in enumerate(zip(leaves[parts.data], self._slices, strict=True), 1):
            is_tested = any(_is_read(frame.program.graph, number) for frame in conditions)
            if is_tested or not inlined.move(step, leaf, data):
                inlined.pointed.append((inlined.copy(buffer, data[0, ...])[1], data))
        tests = []
        for frame in conditions:
            inlined.add_frame(frame)
            tests.append((inlined.reserve(), frame.outputs[0]))
        inlined.add_frame(step)
        rows = list(zip(results[parts.rows], roots[parts.rows], self._rows, strict=True))
        copied = [row for row in rows if not (row[1].producer and inlined.move(step, row[0], row[2][0]))]
        for _, root, (stacked, row) in copied:
            inlined.pointed.append((inlined.copy(stacked[0, ...], row, root)[0], stacked))
        root_of = {id(array): root for array, root in zip(step.outputs, roots, strict=True)}
        for target, source in self._moves:
            inlined.copy(target, source, root_of.get(id(source)))
        inlined.calls.append(inlined.flow.jump(head - len(inlined.calls)))
        for position, is_going_on in tests:
            inlined.land(position, unless=is_going_on)
        limit = np.array(attrs["length"], np.int64) if self._limit is None else self._limit
        progress = self._trips, self._counter, limit, attrs["length"], attrs["reverse"]
        inlined.calls[head] = inlined.flow.next_iteration(*progress, inlined.pointed, len(inlined.calls) - head)
        if rows and (conditions or attrs["counted"]):
            inlined.calls.append(partial(_clear_unused, self._stacks, self._trips))
        return inlined

    def indices(self) -> range:
        indices = range(self.node.attrs["length"])[: None if self._limit is None else max(int(self._limit), 0)]
        return indices[::-1] if self.node.attrs["reverse"] else indices

    def begin(self) -> None:
        if self.inlined:
            self.inlined.point_home()
        for state, initial in zip(self.states, self._initial, strict=True):
            state[...] = initial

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
        self._counter[...] = index
        for buffer, data in self._slices:
            buffer[...] = data[index]

    def leave(self, index: int) -> None:
        """Take the rows and the new states from the step, which has run."""
        for stacked, row in self._rows:
            stacked[index] = row
        for target, source in self._moves:
            target[...] = source

    def end(self, trips: int) -> None:
        self._trips[...] = trips
        if trips < self.node.attrs["length"]:
            _clear_unused(self._stacks, self._trips)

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
