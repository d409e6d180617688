"""A sized stretch bound to memory. The steps that no size enters are bound once, as in any frame.

The others read the caller's own inputs, and write the arrays that the caller gets. A generated one has its arguments
rewritten before each call, and one of NumPy's is bound anew when its turn comes.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphlab.backends.base import Call
from graphlab.backends.stages import Stages
from graphlab.ir.errors import BackendError
from graphlab.ir.node import Value
from graphlab.ir.sizes import Size
from graphlab.ir.spans import concrete, has_sizes, spelling
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel
from graphlab.runtime.cache import SPARE_BYTES
from graphlab.runtime.frame import Frame, array_in
from graphlab.runtime.memory import Block
from graphlab.runtime.program import Step
from graphlab.runtime.sized.arguments import Arguments
from graphlab.runtime.sized.constants import row_major_array

if TYPE_CHECKING:
    from graphlab.runtime.sized.stretch import SizedStretch


class SizedFrame(Frame):
    """Its ``arrays`` lack the tensors that move."""

    def __init__(self, stretch: SizedStretch) -> None:
        program, backend = stretch.program, stretch.backend
        self._moving, self._sized_steps, self._constants = stretch.moving, stretch.steps, stretch.constants
        self._operands = stretch.operands
        leaves = program.graph.leaves
        self._read_in_place = [leaf for leaf in leaves if leaf in stretch.moving]
        shapes = {spelling(value.type.shape): value.type.shape for value in stretch.fresh}
        self._shapes = tuple(shapes.values())
        self._fresh = [(x, list(shapes).index(spelling(x.type.shape)), x.type.dtype) for x in stretch.fresh]
        self._homes: list[Any] = [None, *self._read_in_place, *stretch.fresh, *stretch.constants.wanted]
        """What has another array on each call. The first is the arena of the tensors that grow."""
        self._home_numbers = {home: number for number, home in enumerate(self._homes)}
        self._memory, self._growing = backend.allocate(program.memory.size), backend.allocate(0)
        self._values: Sequence[int] = ()
        self._now: dict[Any, Array] = {}
        self._arguments = Arguments([program.steps[index] for index in stretch.steps], backend)
        inputs = [None if x in stretch.moving else array_in(backend.allocate(x.type.nbytes), x.type) for x in leaves]
        super().__init__(program, backend, self._memory, inputs)
        self._arguments.finish()

    def __call__(self, inputs: Sequence[Array], values: Sequence[int]) -> list[Array]:
        """Run, given the values of the symbols. The outputs are valid until ``forget``, but for the fresh ones."""
        self._values, arrays = values, []
        for buffer, array in zip(self.inputs, inputs, strict=True):
            if buffer is None:
                arrays.append(row_major_array(array))
            else:
                buffer[...] = array
        self._make_room(concrete(self.program.memory.growing_size, values))
        shapes = concrete(self._shapes, values)
        arrays += [np.empty(shapes[number], dtype) for _, number, dtype in self._fresh]
        arrays = [self._growing, *arrays, *self._constants.compute(values)]
        self._now = dict(zip(self._homes, arrays, strict=True))
        self._arguments.write(values, arrays)
        self.launch(range(len(self.calls)))
        now = self._now
        return [now[value] if value in now else self._present(value) for value in self.program.graph.output_values]

    def forget(self) -> None:
        """Let go of the caller's arrays."""
        self._now = {}

    def array(self, value: Value) -> Array:
        return None if value in self._moving else super().array(value)

    def _make_room(self, size: int) -> None:
        held = self._growing.nbytes
        if size > held or held > 4 * size + SPARE_BYTES:
            if size > (self.backend.memory_limit() or size):
                raise MemoryError
            self._growing = self.backend.allocate(0)
            self._growing = self.backend.allocate(size + min(size, SPARE_BYTES))

    def _bind(self, index: int, step: Step, memory: Array) -> Call:
        if step.kernel is None and step.outputs[0] in self._moving:
            return Stages(())
        if step.kernel is None or index not in self._sized_steps:
            return super()._bind(index, step, memory)
        for value in step.outputs:
            if value not in self._moving:
                start = memory[self.program.memory.tensors[value].offset :]
                self.arrays[value] = array_in(start, value.type, step.kernel.strides.get(value))
        if not step.kernel.launches:
            return partial(SizedFrame._run_in_numpy, cast(SizedFrame, weakref.proxy(self)), index)
        scratch = self.program.memory.scratch.get(index)
        return self._arguments.bind(step, self._place, self._block_place(scratch) if scratch else (None, 0))

    def _place(self, value: Value) -> tuple[int | None, int]:
        """The number of the home that a tensor's address is counted from, if any, and so many bytes."""
        program = self.program
        if value not in self._moving:
            return None, self.array(value).ctypes.data
        root = program.roots.get(value, value)
        number: int | None
        if (home := root.constant or root) in self._home_numbers:
            number, start = self._home_numbers[home], 0
        else:
            number, start = self._block_place(program.memory.tensors[root]) if root.producer else self._place(root)
        return number, start + program.offsets.get(value, 0) * value.type.dtype.itemsize

    def _block_place(self, block: Block) -> tuple[int | None, int]:
        return (0, block.offset) if isinstance(block.size, Size) else (None, self._memory.ctypes.data + block.offset)

    def _bytes(self, block: Block) -> Array:
        start, size = concrete((block.offset, block.size), self._values)
        return (self._growing if isinstance(block.size, Size) else self._memory)[start : start + size]

    def _present(self, value: Value) -> Array:
        """A tensor's array in this call, made as a frame for its very size would make it."""
        if value not in self._moving:
            return self.array(value)
        if (home := value.constant or value) not in self._now:
            node = value.producer
            assert node is not None and isinstance(node.operator, Primitive)
            if block := self.program.memory.tensors.get(value):
                kernel = self.program.steps[block.first].kernel
                shape, strides = concrete((value.type.shape, kernel and kernel.strides.get(value)), self._values)
                self._now[value] = array_in(self._bytes(block), TensorType(shape, value.type.dtype), strides)
            else:
                sources = map(self._present, node.inputs)
                views = node.operator.kernel(self.backend.context, *sources, **self._attributes(node.attrs))
                self._now.update(zip(node.outputs, views if isinstance(views, list) else [views], strict=True))
        return self._now[home]

    def _attributes(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: concrete(item, self._values) for name, item in attrs.items()}

    def _run_in_numpy(self, index: int) -> None:
        step, block = self.program.steps[index], self.program.memory.scratch.get(index)
        arrays = {value: self._present(value) for value in self._operands(step)}
        (node,) = step.nodes
        assert step.kernel is not None and isinstance(node.operator, Primitive)
        if node.attrs and has_sizes(list(node.attrs.values())):  # Such a node only moves elements.
            inputs, outputs = [arrays[value] for value in node.inputs], [arrays[value] for value in node.outputs]
            results = call_kernel(node.operator, self._attributes(node.attrs), inputs, outputs)
            for output, result in zip(outputs, results, strict=True):
                output[...] = result
        else:
            step.kernel.bind(arrays, self._bytes(block) if block else self._memory[:0])()

    def _run_nodes(self, step: Step) -> None:
        if not self._moving.isdisjoint((*step.inputs, *step.outputs)):
            raise BackendError("only a plan for one size can redo this step in NumPy")
        super()._run_nodes(step)
