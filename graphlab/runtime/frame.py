"""A program bound to memory: an array for every tensor and a call for every step."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from graphlab.backends.base import Backend, Call, Doubtful, Strides
from graphlab.backends.stages import Pointer, Stages, flattened
from graphlab.ir.node import Value
from graphlab.ir.origins import blame
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel
from graphlab.runtime.program import Program, Step


@dataclass(frozen=True, slots=True)
class Visit:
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

    @abstractmethod
    def __call__(self, observer: Observer | None = None, iteration: tuple[int, ...] = ()) -> None: ...


def _nothing() -> None:
    pass


def array_in(memory: Array, type: TensorType, strides: Strides | None = None) -> Array:
    """The start of ``memory`` as an array of ``type``, with dense ``strides``."""
    flat = memory[: type.nbytes].view(type.dtype)
    if strides is None or type.ndim < 2:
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
        self.fill_inputs: Call = _nothing
        """Copies into ``inputs`` whatever the steps have been pointed at in their place."""
        self._is_wary = False
        """Whether a step has overwritten an input that was then needed to redo it. Such inputs are now set aside."""
        self._launches: dict[range, Call] = {}
        stages = list(flattened([call for call in self.calls if call is not _nothing]))
        self._work, self._wholes = [stage for stage, _ in stages], {id(stage): whole for stage, whole in stages}

    def array(self, value: Value) -> Array:
        if value not in self.arrays and value.constant:
            self.arrays[value] = self.backend.constant(value.constant)
        return self.arrays[value]

    def pointers(self, leaf: Value) -> list[Pointer] | None:
        """The ways to have every step read an input from another address, if all of them can."""
        readers = [call for step, call in zip(self.program.steps, self.calls, strict=True) if leaf in step.inputs]
        movable = [call.pointers[leaf] for call in readers if isinstance(call, Stages) and leaf in call.pointers]
        is_movable = len(movable) == len(readers) and leaf not in self.program.graph.output_values
        return [pointer for pointers in movable for pointer in pointers] if is_movable else None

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
        if observer:
            for index in range(len(self.calls)) if steps is None else steps:
                observer(Visit(self, index, iteration, partial(self.run_step, index, observer, iteration)))
            return
        if self._is_wary or steps is not None:
            for index in range(len(self.calls)) if steps is None else steps:
                self.run_step(index)
            return
        call: Call = _nothing
        try:
            for call in self._work:
                call()
            return
        except Doubtful:
            index = self.calls.index(self._wholes[id(call)])
        except Exception as error:
            raise blame(error, *self.program.steps[self.calls.index(self._wholes[id(call)])].nodes)  # noqa: B904
        if isinstance(stages := self.calls[index], Stages) and stages.setting:
            stages.setting.leave()
        self._redo(index, [])
        self.run(steps=range(index + 1, len(self.calls)))

    def launch(self, steps: range, observer: Observer | None = None) -> None:
        """As ``run``, for an outermost frame, whose backend may replay the steps as a whole."""
        if observer:
            return self.run(observer, steps=steps)
        if steps not in self._launches:
            nodes = [node for step in self.program.steps[steps.start : steps.stop] for node in step.nodes]
            run = partial(Frame.run, weakref.proxy(self), steps=None if len(steps) == len(self.calls) else steps)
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
        if step.kernel and step.kernel.overwrites and not saved:
            self._is_wary = True
            return self.run(steps=range(index + 1))
        self.fill_inputs()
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
