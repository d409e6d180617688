"""A program bound to memory: an array for every tensor and a call for every step."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphlab.backends.base import Backend, Call, Doubtful, Strides, row_major
from graphlab.backends.stages import Pointer, Runner, Stages
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Value
from graphlab.ir.origins import blame
from graphlab.ir.records import Record
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel
from graphlab.runtime.program import Program, Step

if TYPE_CHECKING:
    from graphlab.runtime.inlining import Inlined


class Visit(Record):
    """A step that is about to run. ``iteration`` has an index for each core loop around it, outermost first."""

    frame: Frame
    index: int
    iteration: tuple[int, ...]
    run: Call
    """Runs the step, and shows the observer the steps of its bodies. The observer must call it, or do as much."""

    @property
    def step(self) -> Step:
        return self.frame.program.steps[self.index]


Observer: TypeAlias = Callable[[Visit], None]


class Driver(ABC):
    """The call of a step that has bodies."""

    frames: Sequence[Frame]
    inlined: Inlined | None = None
    """Calls that do the same within the work of the frame around it. If one raises ``Doubtful``, this is called."""

    @abstractmethod
    def __call__(self, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> None: ...


def _nothing() -> None:
    pass


def _parts(call: Call) -> Sequence[Call]:
    if isinstance(call, Driver):
        return [call] if call.inlined is None else call.inlined.calls
    return call.calls if isinstance(call, Stages) else [] if call is _nothing else [call]


def array_in(memory: Array, type: TensorType, strides: Strides | None = None) -> Array:
    """The start of ``memory`` as an array of ``type``, with dense ``strides``."""
    flat = memory[: type.nbytes].view(type.dtype)
    if strides is None or type.ndim < 2 or strides == row_major(type.shape):
        return flat.reshape(type.shape)
    order = sorted(range(type.ndim), key=strides.__getitem__, reverse=True)
    return flat.reshape([type.shape[axis] for axis in order]).transpose(np.argsort(order).tolist())


class Frame:
    """The arrays never change, only their contents: a tensor is valid from its step until its last reader's."""

    def __init__(self, program: Program, backend: Backend, memory: Array, inputs: Sequence[Array]) -> None:
        self.program, self.backend = program, backend
        self.inputs = list(inputs)
        self.arrays: dict[Value, Array] = dict(zip(program.graph.leaves, inputs, strict=True))
        self.calls: list[Call] = []
        for index, step in enumerate(program.steps):
            try:
                self.calls.append(self._bind(index, step, memory))
            except Exception as error:
                raise blame(error, *step.nodes)  # noqa: B904
        self.outputs = [self.array(value) for value in program.graph.output_values]
        self._is_wary = False
        """Whether a step has overwritten an input that was then needed to redo it. Such inputs are now set aside."""
        self._launches: dict[range, Call] = {}
        self.work: list[Call] = []
        """The smallest calls that the steps are made of, in order."""
        self._starts = [0]
        for call in self.calls:
            self.work += _parts(call)
            self._starts.append(len(self.work))

    @cached_property
    def _runner(self) -> Runner:
        return self.backend.runner(self.work)

    def array(self, value: Value) -> Array:
        if value not in self.arrays and value.constant:
            self.arrays[value] = self.backend.constant(value.constant)
        return self.arrays[value]

    def pointers(self, root: Value) -> list[Pointer] | None:
        """The ways to have every step find a tensor, and the views of it, at another address, if all of them can."""
        roots, start, found = self.program.roots, self.arrays[root].ctypes.data, []
        for step, call in zip(self.program.steps, self.calls, strict=True):
            for value in (*step.inputs, *step.outputs) if step.kernel else ():
                if step.kernel and roots.get(value, value) is root:
                    in_place = (*step.kernel.overwrites, *step.kernel.overwrites.values())
                    if not isinstance(call, Stages) or value not in call.pointers or value in in_place:
                        return None
                    offset = self.arrays[value].ctypes.data - start
                    found += [pointer._replace(offset=pointer.offset + offset) for pointer in call.pointers[value]]
        return found

    def _bind(self, index: int, step: Step, memory: Array) -> Call:
        if step.kernel is None:
            (node,) = step.nodes
            assert isinstance(node.operator, Primitive)
            views = node.operator.kernel(self.backend.context, *map(self.array, node.inputs), **node.attrs)
            self.arrays.update(zip(node.outputs, views if isinstance(views, list) else [views], strict=True))
            return _nothing
        plan = self.program.memory
        for value in step.outputs:
            start = memory[plan.tensors[value].offset :]
            self.arrays[value] = array_in(start, value.type, step.kernel.strides.get(value))
        block = plan.scratch.get(index)
        scratch = memory[block.offset : block.offset + block.size] if block else memory[:0]
        given = [value for value in (*step.inputs, *step.outputs) if value not in step.kernel.absorbed]
        return step.kernel.bind({value: self.array(value) for value in given}, scratch)

    def run(
        self, observer: Observer | None = None, iteration: tuple[int, ...] = (), steps: range | None = None
    ) -> None:
        """Run all the steps, or the given ones. An observer sees each, views included."""
        start, stop = (0, len(self.calls)) if steps is None else (steps.start, steps.stop)
        if observer:
            for index in range(start, stop):
                observer(Visit(self, index, iteration, partial(self.run_step, index, observer, iteration)))
            return
        runner = self._runner
        while not self._is_wary:
            try:
                return runner.run(self._starts[start], self._starts[stop])
            except Doubtful:
                start = bisect_right(self._starts, runner.position)
            except Exception as error:
                raise self.blame(error, runner.position)  # noqa: B904
            self._redo(start - 1, [])
        for index in range(start, stop):
            self.run_step(index)

    def blame(self, error: Exception, position: int) -> GraphlabError:
        """The error to raise for one that came out of this call in ``work``."""
        index = min(bisect_right(self._starts, position), len(self.calls)) - 1
        if isinstance(call := self.calls[index], Driver) and call.inlined:
            return call.inlined.blame(error, position - self._starts[index])
        return blame(error, *self.program.steps[index].nodes)

    def launch(self, steps: range, observer: Observer | None = None) -> None:
        """As ``run``, for an outermost frame, whose backend may replay the steps as a whole."""
        if observer:
            return self.run(observer, steps=steps)
        if steps not in self._launches:
            nodes = [node for step in self.program.steps[steps.start : steps.stop] for node in step.nodes]
            run = partial(Frame.run, weakref.proxy(self), steps=steps)
            self._launches[steps] = self.backend.replayable(run, nodes)
        self._launches[steps]()

    def run_step(self, index: int, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> None:
        call = self.calls[index]
        if isinstance(call, Driver):
            return call(observer, iteration)
        kernel = self.program.steps[index].kernel if self._is_wary else None
        saved = (
            [(self.arrays[value], self.arrays[value].copy("K")) for value in kernel.overwrites.values()]
            if kernel
            else []
        )
        try:
            call()
            return None
        except Doubtful:
            pass
        except Exception as error:
            raise blame(error, *self.program.steps[index].nodes)  # noqa: B904
        return self._redo(index, saved)

    def _redo(self, index: int, saved: Sequence[tuple[Array, Array]]) -> None:
        """Run a step that raised ``Doubtful`` again, in case other code had left the cause, and then node by node.

        So a step's result follows from its inputs alone, and is the same in a plain run and in the debugger.
        """
        step = self.program.steps[index]
        if step.bodies:
            return self.run_step(index)
        if step.kernel and step.kernel.overwrites and not saved:
            self._is_wary = True
            return self.run(steps=range(index + 1))
        for attempt in self.calls[index], partial(self.backend.aside, partial(self._run_nodes, step)):
            for array, copy in saved:
                array[...] = copy
            try:
                attempt()
                break
            except Doubtful:
                pass
            except Exception as error:
                raise blame(error, *step.nodes)  # noqa: B904
        return None

    def _run_nodes(self, step: Step) -> None:
        known = {value: value.constant.array() if value.constant else self.arrays[value] for value in step.inputs}
        for node in step.nodes:
            assert isinstance(node.operator, Primitive)
            inputs, types = [known[value] for value in node.inputs], [value.type for value in node.outputs]
            known.update(zip(node.outputs, call_kernel(node.operator, node.attrs, inputs, types), strict=True))
        for value in step.outputs:
            self.arrays[value][...] = known[value]
