"""What the runtime asks of a backend: which nodes run together, and a kernel for each such group.

Every tensor in a plan is a strided array with its logical shape, so a kernel picks a layout by picking strides.
Any step, of any backend, and the debugger can then read it without a conversion.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from graphlab.backends.stages import Runner
from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.records import Record
from graphlab.ir.types import Array, Shape
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import ALIGNMENT, HOST, Context, Needs, call_kernel, resolve

if TYPE_CHECKING:
    from graphlab.backends.native.flow import Flow
    from graphlab.backends.native.launch import Launch

T = TypeVar("T")
Strides: TypeAlias = tuple[int, ...]
"""In elements. They may be zero or negative in a view."""
Call: TypeAlias = Callable[[], object]


class Declined(Exception):
    """A backend cannot run a group. The message is the reason, in words for the user."""


class Doubtful(Exception):
    """A kernel has met numbers, such as a NaN, on which it may differ from the shared kernels. Those redo its step."""


class Grouping(Record):
    """A graph's nodes in groups that each run as one step, in an order that can run.

    ``reasons`` says, for a node that ends a group or is in none, why.
    """

    groups: Sequence[tuple[Node, ...]]
    reasons: Mapping[Node, str] = field(default_factory=dict)


class Group(Record):
    """Nodes to make one kernel of, with the values that cross their boundary."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    strides: Mapping[Value, Strides]
    """How each input lies in memory. Constants are in row-major order."""
    expendable: frozenset[Value]
    """The inputs that nothing reads afterwards and that share memory with nothing else."""


class Kernel(Record):
    """A group, ready to run. It is shared by every run of a plan, and so holds no buffers."""

    backend: str
    name: str
    bind: Callable[[Mapping[Value, Array], Array], Call]
    """Given the arrays of the group's inputs and outputs, and its scratch bytes, gives the call that runs it.
    The arrays stay the same from call to call."""
    strides: Mapping[Value, Strides] = field(default_factory=dict)
    """The dense layouts it chose for outputs. The others are row-major."""
    needs: Needs = field(default_factory=Needs)
    absorbed: frozenset[Value] = frozenset()
    """The constant inputs that it holds in a form of its own, and so does not need as arrays."""
    packed_bytes: int = 0
    overwrites: Mapping[Value, Value] = field(default_factory=dict)
    """For an output, the expendable input whose memory it takes over."""
    conversions: tuple[str, ...] = ()
    """The changes of layout that it makes on every call."""
    launches: tuple[Launch, ...] = ()
    """The calls of generated code that do all of its work, if any do."""


class Backend:
    """A device's arrays, and the core operators' shared kernels on them, one step to a node."""

    name = "numpy"
    context: Context = HOST
    int8_weight_limit = 127
    """The largest level of an int8 weight that its kernels take at full speed."""
    flow: Flow | None = None
    """The calls that loops and branches are made of, if its runner can make those."""

    def rewrite(self, graph: Graph) -> Graph:
        """An equivalent core graph that suits this backend better."""
        return graph

    def group(self, graph: Graph) -> Grouping:
        return Grouping([(node,) for node in graph.nodes])

    def prepare(self, group: Group) -> Kernel:
        """This backend's own kernel. If it raises ``Declined``, the nodes are tried singly, then with ``shared``."""
        return self.shared(group)

    def shared(self, group: Group) -> Kernel:
        """A lone node's kernel as its operator defines it."""
        (node,) = group.nodes
        operator = node.operator
        assert isinstance(operator, Primitive)
        context = replace(self.context, training=node.training)
        needs = resolve(operator, node.attrs, [value.type for value in node.inputs], context)

        def bind(arrays: Mapping[Value, Array], scratch: Array) -> Call:
            inputs, outputs = [arrays[value] for value in node.inputs], [arrays[value] for value in node.outputs]
            if operator.ufunc and node.op not in context.corrections:
                return partial(getattr(context.xp, operator.ufunc), *inputs, out=outputs[0])
            if operator.dialect != "core":
                inputs = [self.read_only(array) for array in inputs]

            def call() -> None:
                results = call_kernel(operator, node.attrs, inputs, outputs, context, needs, scratch)
                for output, result in zip(outputs, results, strict=True):
                    output[...] = result

            return call

        strides = {}
        if operator.is_elementwise and (like := dense_layout_among(group, node.outputs[0].type.shape)):
            strides = {node.outputs[0]: like}
        return Kernel(context.xp.__name__, node.op, bind, strides, needs)

    def runner(self, calls: Sequence[Call]) -> Runner:
        """What makes a frame's calls when nothing observes them."""
        return Runner(calls)

    def replayable(self, run: Call, nodes: Sequence[Node]) -> Call:
        """``run``, which runs these nodes on arrays that never change, or something quicker that does the same."""
        return run

    def aside(self, work: Callable[[], T]) -> T:
        """Do work in NumPy between this backend's steps, in a way that does not slow those."""
        return work()

    def allocate(self, size: int) -> Array:
        """Uninitialized, aligned bytes on the device."""
        memory = np.empty(size + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        return memory[start : start + size]

    def memory_limit(self) -> int | None:
        """How many bytes the device has, where that can be told."""
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else None

    def constant(self, constant: Constant) -> Array:
        """A constant as a row-major array on the device, made once."""
        return constant.prepared("host", lambda array: np.require(array, requirements=["C", "A"]))

    def read_only(self, array: Array) -> Array:
        view = array.view()
        view.flags.writeable = False
        return view

    def write(self, target: Array, source: Array) -> None:
        """Copy an array of the host or the device into one of the device."""
        target[...] = source

    def copy_each(self, pairs: Iterable[tuple[Array, Array]]) -> None:
        """Copy each source into its target, in turn. Both are the device's, and have one shape and dtype."""
        for target, source in pairs:
            target[...] = source

    def to_host(self, array: Array) -> Array:
        """A row-major NumPy copy."""
        return np.array(array, order="C")

    def moment(self) -> Any:
        """A mark in the device's own time, after the work that has been given to it so far."""
        return time.perf_counter()

    def seconds_between(self, earlier: Any, later: Any) -> float:
        """The time between two moments, once the device has reached both."""
        return float(later - earlier)

    def running(self, threads: int | None) -> AbstractContextManager[None]:
        """The setting in which this backend's kernels are prepared and called."""
        return numpy_silenced()


def row_major(shape: Shape) -> Strides:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= max(size, 1)
    return tuple(reversed(strides))


def dense_strides(shape: Shape, order: Sequence[int]) -> Strides:
    """The strides that lay the axes out in ``order``, outermost first."""
    strides = dict(zip(order, row_major(tuple(shape[axis] for axis in order)), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))


def is_dense(shape: Shape, strides: Strides) -> bool:
    """Whether the elements fill their memory without gaps, in some order of the axes."""
    expected = 1
    for stride, size in sorted((stride, size) for stride, size in zip(strides, shape, strict=True) if size != 1):
        if stride != expected:
            return False
        expected *= size
    return True


def dense_layout_among(group: Group, shape: Shape) -> Strides | None:
    """The layout of the first input of ``shape``, which an elementwise result does best to keep."""
    for value in group.inputs:
        if value.type.shape == shape and not value.constant and is_dense(shape, group.strides[value]):
            return group.strides[value]
    return None
