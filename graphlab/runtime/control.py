"""Runs loops and branches. A body is one frame, inside its step's scratch space, that every iteration reuses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from graphlab.backends.base import Backend, Kernel
from graphlab.backends.stages import Pointer
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import holder_of
from graphlab.ir.types import Array
from graphlab.ops.control import LOOP, LoopShape
from graphlab.ops.resources import Needs
from graphlab.runtime.frame import Driver, Frame, Observer, array_in
from graphlab.runtime.program import Program

_WORTH_READING_IN_PLACE = 8192
"""Bytes."""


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


def _locate(error: GraphlabError, node: Node, iteration: int | None) -> GraphlabError:
    """A loop that the user wrote is part of an error's address. One inside a composition is not."""
    return error.inside(holder, iteration) if (holder := holder_of(node)) else error


def _copy_slices(slices: Sequence[tuple[Array, Array]], index: Sequence[int]) -> None:
    for buffer, data in slices:
        buffer[...] = data[index[0]]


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
        self._copied: list[tuple[Array, Array]] = []
        self._pointed: list[tuple[Pointer, int, int]] = []
        """The steps' pointers to the slices that they read in place, each with its first address and its stride."""
        for leaf, (buffer, data) in zip(step.graph.leaves[1:][parts.data], self._slices, strict=True):
            if pointers := self._pointers(leaf, buffer, data):
                self._pointed += [(pointer, data.ctypes.data, data.strides[0]) for pointer in pointers]
            else:
                self._copied.append((buffer, data))
        self._index = [0]
        if self._pointed:
            self.frames[0].fill_inputs = partial(_copy_slices, self._slices, self._index)
        self._rows = list(zip(outputs[parts.rows], results[parts.rows], strict=True))
        new = results[parts.finals]
        aside = dict(zip(_entangled(node, step), buffers[len(slices) :], strict=True))
        self._moves = [(buffer, new[index]) for index, buffer in aside.items()]
        self._moves += [(state, aside.get(i, new[i])) for i, state in enumerate(self.states) if new[i] is not state]
        self._limit = inputs[-1] if node.attrs["counted"] else None
        self._trips = outputs[-1]
        counters = [(body.graph.leaves[0], body.graph.output_values) for body in bodies]
        self._counts = any(counter.consumers or counter in given for counter, given in counters)

    def _pointers(self, leaf: Value, buffer: Array, data: Array) -> Sequence[Pointer] | None:
        """A copy would also move a slice into one core's cache, from where the others have to fetch it."""
        is_worth = len(self.frames) == 1 and buffer.nbytes >= _WORTH_READING_IN_PLACE and len(data)
        return self.frames[0].pointers(leaf) if is_worth and data[0].strides == buffer.strides else None

    def indices(self) -> range:
        indices = range(self.node.attrs["length"])[: None if self._limit is None else max(int(self._limit), 0)]
        return indices[::-1] if self.node.attrs["reverse"] else indices

    def begin(self) -> None:
        for state, initial in zip(self.states, self._initial, strict=True):
            state[...] = initial

    def advance(self, index: int, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> bool:
        """Run one iteration, unless the condition says that the loop is over."""
        self.enter(index, is_watched=observer is not None)
        try:
            if len(self.frames) > 1:
                self.frames[1].run(observer, (*iteration, index))
                if not self.frames[1].outputs[0]:
                    return False
            self.frames[0].run(observer, (*iteration, index))
        except GraphlabError as error:
            raise _locate(error, self.node, index)  # noqa: B904
        self.leave(index)
        return True

    def enter(self, index: int, is_watched: bool = True) -> None:
        """Give the bodies their inputs for an iteration. Whoever watches needs them all in the frame's own arrays."""
        if is_watched or self._counts:
            self._counter[...] = index
        for buffer, data in self._slices if is_watched else self._copied:
            buffer[...] = data[index]
        self._index[0] = index
        for pointer, start, stride in self._pointed:
            pointer(start + index * stride)

    def leave(self, index: int) -> None:
        """Take the rows and the new states from the step, which has run."""
        for stacked, row in self._rows:
            stacked[index] = row
        for target, source in self._moves:
            target[...] = source

    def end(self, trips: int) -> None:
        self._trips[...] = trips
        if trips < self.node.attrs["length"]:
            for stacked, _ in self._rows:
                stacked[trips:] = 0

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

    @property
    def taken(self) -> Frame:
        return self.frames[0 if self._predicate else 1]

    def __call__(self, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> None:
        frame = self.taken
        try:
            frame.run(observer, iteration)
        except GraphlabError as error:
            raise _locate(error, self.node, None)  # noqa: B904
        for output, result in zip(self._outputs, frame.outputs, strict=True):
            output[...] = result
