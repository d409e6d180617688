"""Puts a kernel together from primitives, changes of layout and scratch space."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphlab.backends.base import Call, Declined, Doubtful, Group, Kernel, Strides, row_major
from graphlab.backends.onednn.buffers import FLOAT, Buffer
from graphlab.backends.onednn.codes import Argument
from graphlab.backends.onednn.library import library
from graphlab.backends.onednn.primitives import Descriptor, DnnlPrimitive, pointer_of
from graphlab.backends.stages import Pointer, Stages
from graphlab.ir.errors import BackendError
from graphlab.ir.node import Value
from graphlab.ir.records import Record
from graphlab.ir.types import Array, DType, Shape
from graphlab.ops.resources import HOST, Needs

SMALL_COPY = 16_384
"""NumPy copies this many elements in less time than it takes to set oneDNN's threads going."""

Homes = Callable[[Buffer], Array]


class _PrimitiveStage(Record):
    primitive: DnnlPrimitive
    arguments: Mapping[int, Buffer]
    threads: int

    def bind(self, home: Homes, pointers: dict[Value, list[Pointer]]) -> list[Call]:
        places = {key: (buffer.descriptor, buffer.address_in(home(buffer))) for key, buffer in self.arguments.items()}
        calls, memories = self.primitive.bind(places, self.threads)
        for key, buffer in self.arguments.items():
            if isinstance(buffer.home, Value) and buffer.home in pointers:
                pointers[buffer.home].append(pointer_of(memories[key], buffer.offset * buffer.dtype.itemsize))
        return calls


class _ArrayStage(Record):
    function: Callable[..., object]
    buffers: Sequence[Buffer]

    def bind(self, home: Homes, pointers: dict[Value, list[Pointer]]) -> list[Call]:
        for buffer in self.buffers:
            if isinstance(buffer.home, Value):
                pointers.pop(buffer.home, None)
        return [partial(self.function, *(buffer.array_in(home(buffer)) for buffer in self.buffers))]


class KernelBuilder:
    """The stages of one group's kernel so far."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.overwrites: dict[Value, Value] = {}
        self.packed_bytes = 0
        self._threads = library().get_threads()
        """The plan's. A primitive may be made for fewer."""
        self._stages: list[_PrimitiveStage | _ArrayStage] = []
        self._scratch: list[int] = []
        self._scratchpad: int | None = None
        self._layouts: dict[Value, Buffer] = {}
        self._conversions: list[str] = []

    def input(self, value: Value) -> Buffer:
        if value.constant:
            return Buffer.holding(value.constant.prepared("host", partial(np.require, requirements=["C", "A"])))
        self._layouts[value] = Buffer(value, value.type.shape, self.group.strides[value], value.type.dtype)
        return self._layouts[value]

    def output(self, value: Value, strides: Strides | None = None) -> Buffer:
        """Settle the layout of a result."""
        shape = value.type.shape
        self._layouts[value] = Buffer(value, shape, strides or row_major(shape), value.type.dtype)
        return self._layouts[value]

    def temporary(self, shape: Shape, dtype: DType = FLOAT, strides: Strides | None = None) -> Buffer:
        self._scratch.append(math.prod(shape) * dtype.itemsize)
        return Buffer(len(self._scratch) - 1, shape, strides or row_major(shape), dtype)

    def blocked(self, descriptor: Descriptor) -> Buffer:
        """Scratch space in a layout of oneDNN's own."""
        return replace(self.temporary((descriptor.nbytes,), np.dtype(np.uint8)), blocked=descriptor)

    def run(self, primitive: DnnlPrimitive, arguments: Mapping[int, Buffer] | Mapping[Argument, Buffer]) -> None:
        """Stages run one at a time, so their scratchpads are one."""
        _ = primitive.code  # Now, while the plan's number of threads holds and a refusal can still be met.
        buffers = {int(key): buffer for key, buffer in arguments.items()}
        scratchpad = primitive.descriptor(Argument.SCRATCHPAD)
        if scratchpad.nbytes:
            if self._scratchpad is None:
                self._scratchpad = len(self._scratch)
                self._scratch.append(0)
            self._scratch[self._scratchpad] = max(self._scratch[self._scratchpad], scratchpad.nbytes)
            buffers[Argument.SCRATCHPAD] = Buffer(self._scratchpad, (), (), FLOAT, blocked=scratchpad)
        self._stages.append(_PrimitiveStage(primitive, buffers, self._threads))

    def compute(self, function: Callable[..., object], *buffers: Buffer) -> None:
        """A stage in NumPy, which is given the buffers as arrays."""
        self._stages.append(_ArrayStage(function, buffers))

    def doubt_if(self, predicate: Callable[..., object], *buffers: Buffer) -> None:
        """A stage that looks for numbers which the primitives get wrong without meeting a NaN."""

        def check(*arrays: Array) -> None:
            if predicate(*arrays):
                raise Doubtful

        self.compute(check, *buffers)

    def require_finite(self, value: Value) -> None:
        def is_not_finite(array: Array) -> bool:
            return not np.isfinite(array.max() - array.min())

        if not value.constant:
            self.doubt_if(is_not_finite, self.input(value))
        elif value.constant.prepared("not finite", is_not_finite):
            raise Declined("oneDNN's kernel would put the NaNs from a constant that is not finite in other places")

    def cast(self, source: Buffer, target: Buffer) -> DnnlPrimitive:
        """A copy by oneDNN, which rounds to even and saturates if the target holds integers."""
        reorder = DnnlPrimitive.of("reorder", source.descriptor, target.descriptor)
        self.run(reorder, {Argument.SOURCE: source, Argument.DESTINATION: target})
        return reorder

    def copy(self, source: Buffer, target: Buffer) -> Buffer:
        is_blocked = source.blocked or target.blocked
        if is_blocked or (source.size > SMALL_COPY and source.is_describable):
            reorder = DnnlPrimitive.of("reorder", source.descriptor, target.descriptor)
            if is_blocked or reorder.implementation.startswith("jit"):
                self.cast(source, target)
                return target
        self.compute(np.copyto, target, source)
        return target

    def convert(self, source: Buffer, target: Buffer, role: str) -> Buffer:
        """A copy that is made only for its layout's sake."""
        shape, dtype = (target if source.blocked else source).shape, (target if source.blocked else source).dtype
        self._conversions.append(f"{role} {dtype}{list(shape)} from {_layout_name(source)} to {_layout_name(target)}")
        return self.copy(source, target)

    def laid_out(self, buffer: Buffer, strides: Strides | None = None, role: str = "input") -> Buffer:
        """``buffer`` with these dense strides, by default row-major: itself if it lies so already."""
        strides = strides or row_major(buffer.shape)
        if buffer.lies_as(strides):
            return buffer.seen_as(buffer.shape, strides)
        return self.convert(buffer, self.temporary(buffer.shape, buffer.dtype, strides), role)

    def describable(self, buffer: Buffer, role: str = "input") -> Buffer:
        return buffer if buffer.is_describable else self.laid_out(buffer, role=role)

    def reshaped(self, buffer: Buffer, shape: Shape, role: str = "input") -> Buffer:
        return buffer.reshape(shape) or self.laid_out(buffer, role=role).viewed_as(shape)

    def finish(self, main: DnnlPrimitive, precision: str = "") -> Kernel:
        """The kernel, named for what it computes and for the implementation of its ``main`` primitive."""
        group, needs = self.group, Needs.scratch(*self._scratch) if self._scratch else Needs()
        return Kernel(
            "onednn",
            f"{precision} {'+'.join(node.op for node in group.nodes)} ({main.implementation})".lstrip(),
            partial(_bind, self._stages, self._layouts, self.overwrites, needs),
            {value: self._layouts[value].strides for value in group.outputs},
            needs,
            frozenset(value for value in group.inputs if value.constant),
            self.packed_bytes,
            self.overwrites,
            tuple(self._conversions),
        )


def _layout_name(buffer: Buffer) -> str:
    if buffer.blocked:
        return "blocked"
    if buffer.lies_as(row_major(buffer.shape)):
        return "row-major"
    if not buffer.is_dense:
        return "strided" if buffer.unbroadcast().size == buffer.size else "broadcast"
    return "channels-last" if buffer.ndim > 2 and buffer.strides[1] == 1 else "transposed"


def _bind(
    stages: Sequence[_PrimitiveStage | _ArrayStage],
    layouts: Mapping[Value, Buffer],
    overwrites: Mapping[Value, Value],
    needs: Needs,
    arrays: Mapping[Value, Array],
    scratch: Array,
) -> Stages:
    """Native code trusts its addresses, so every array is checked against what the kernel was made for."""
    for value, expected in layouts.items():
        array = arrays[value]
        fits = array.shape == expected.shape and array.dtype == expected.dtype
        if not (fits and expected.lies_as(tuple(stride // array.itemsize for stride in array.strides))):
            raise BackendError(f"a kernel for {value.type} with strides {expected.strides} was given another array")
    if any(arrays[output].ctypes.data != arrays[taken].ctypes.data for output, taken in overwrites.items()):
        raise BackendError("a kernel that works in place was given separate arrays")
    if scratch.nbytes < needs.scratch_bytes:
        raise BackendError(f"a kernel that needs {needs.scratch_bytes} bytes of scratch was given {scratch.nbytes}")
    grants = needs.grant(HOST, scratch)

    def home(buffer: Buffer) -> Array:
        if isinstance(buffer.home, Value):
            return arrays[buffer.home]
        return grants[buffer.home] if isinstance(buffer.home, int) else buffer.home

    pointers: dict[Value, list[Pointer]] = {value: [] for value in layouts}
    calls = [call for stage in stages for call in stage.bind(home, pointers)]
    return Stages(calls, pointers, owned=(stages, arrays, scratch))
