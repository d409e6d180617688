"""Chooses a GPU kernel for each group, and moves arrays to and from the device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from graphlab.backends.base import (
    Backend,
    Call,
    Declined,
    Group,
    Grouping,
    Kernel,
    Strides,
    row_major,
)
from graphlab.backends.cupy import unflushed
from graphlab.backends.cupy.blas import Blas, Operand
from graphlab.backends.cupy.capture import host_reason, replayable
from graphlab.backends.cupy.copies import copy_each
from graphlab.backends.cupy.corrections import KERNELS
from graphlab.backends.cupy.functions import Functions, read_source
from graphlab.backends.cupy.fused import launch_of
from graphlab.backends.cupy.rewrite import rewrite_for_gpu
from graphlab.backends.cupy.source import BLOCK, Launch
from graphlab.backends.cupy.windows import BODIES, window_launch
from graphlab.backends.fusion.expressions import refusal
from graphlab.backends.fusion.grouping import fuse
from graphlab.backends.fusion.walks import Walk, copy_walk, group_walks
from graphlab.backends.stages import Stages
from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError, LimitError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, is_numeric
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import HOST, Context, Needs, call_kernel

BLAS_WORKSPACE = (4 << 20) + 256


class CupyBackend(Backend):
    name = "cupy"

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self._functions = Functions(cupy)
        corrections = unflushed.kernels(self._functions) | KERNELS
        self.context = Context(
            cupy, "cupy", "gpu", special_module="cupyx.scipy.special", philox=self._philox, corrections=corrections
        )

    def rewrite(self, graph: Graph) -> Graph:
        for value in (*graph.leaves, *graph.output_values, *(x for node in graph.walk() for x in node.inputs)):
            if not is_numeric(value.type.dtype):
                raise UnsupportedError("this graph has strings or maps, which a GPU cannot hold; run it on the CPU")
        return rewrite_for_gpu(graph, multiplies_bfloat16=int(self.cupy.cuda.Device().compute_capability) >= 80)

    def group(self, graph: Graph) -> Grouping:
        return fuse(graph, super().group(graph).groups, refusal)

    def prepare(self, group: Group) -> Kernel:
        node, result = group.nodes[-1], group.nodes[-1].outputs[0]
        operator = node.operator
        assert isinstance(operator, Primitive)
        if reason := host_reason(node):
            raise Declined(reason)
        if operator.dialect not in ("core", "cupy"):
            return self.shared(group)
        if not refusal(node):
            walks, layouts = group_walks(group)
            name = "copy" if node.op == "reshape" else "+".join(each.op for each in group.nodes)
            return Kernel(self.name, name, lambda arrays, _: Stages(self._bind_walks(walks, arrays)), layouts)
        is_empty = not all(value.type.size for value in (*group.inputs, result))
        if not is_empty and result.type.dtype.kind == "f" and node.op == "matmul":
            return self._product(group)
        if not is_empty and node.op in BODIES and (result.type.dtype.kind == "f" or node.op == "unfold"):
            return self._window(group)
        return self.shared(group)

    def shared(self, group: Group) -> Kernel:
        (node,) = group.nodes
        if not host_reason(node):
            return super().shared(group)

        def call(arrays: Mapping[Value, Array]) -> None:
            assert isinstance(node.operator, Primitive)
            inputs = [self.to_host(arrays[value]) for value in node.inputs]
            (result,) = call_kernel(node.operator, node.attrs, inputs, [node.outputs[0].type], HOST)
            self.write(arrays[node.outputs[0]], result)

        return Kernel("numpy", node.op, lambda arrays, _: partial(call, arrays), conversions=("to the host and back",))

    def _bind_walks(self, walks: Iterable[Walk], arrays: Mapping[Value, Array]) -> list[Call]:
        calls = []
        for walk in walks:
            addresses = [arrays[x.home].data.ptr + x.offset * x.dtype.itemsize for x in walk.tensors]
            calls.append(self._functions.bind(launch_of(walk, addresses), addresses))
        return calls

    def _window(self, group: Group) -> Kernel:
        (node,), (result,) = group.nodes, group.outputs
        layouts = {result: (row_major if node.op == "unfold" else _channels_last)(result.type.shape)}
        strides = {value: group.strides[value] for value in group.inputs} | layouts

        def bind(arrays: Mapping[Value, Array], scratch: Array) -> Call:
            addresses = [arrays[value].data.ptr for value in (*node.inputs, result)]
            return self._functions.bind(window_launch(node, strides, addresses[0]), addresses)

        return Kernel(self.name, node.op, bind, layouts)

    @cached_property
    def _blas(self) -> Blas:
        return Blas(self.cupy)

    def _product(self, group: Group) -> Kernel:
        """An operand whose strides BLAS cannot follow is copied into scratch space first."""
        (node,), (result,) = group.nodes, group.outputs
        layouts = {value: group.strides[value] for value in group.inputs}
        copies = {value: Value("", value.type) for value in layouts if not Operand.of(value.type.shape, layouts[value])}
        walks = [copy_walk(value, layouts[value], copy) for value, copy in copies.items()]
        layouts |= {copy: row_major(copy.type.shape) for copy in copies.values()}
        a, b = (copies.get(value, value) for value in node.inputs)
        left, right = (Operand.of(value.type.shape, layouts[value]) for value in (a, b))
        assert left and right
        needs = Needs.scratch(BLAS_WORKSPACE, *(value.type.nbytes for value in copies))

        def bind(given: Mapping[Value, Array], scratch: Array) -> Call:
            workspace, *grants = needs.grant(self.context, scratch)
            staged = zip(copies.values(), grants, strict=True)
            arrays = {**given, **{copy: grant.view(copy.type.dtype).reshape(copy.type.shape) for copy, grant in staged}}

            def multiply() -> None:
                self._blas.multiply(arrays[a], left, arrays[b], right, arrays[result], workspace)

            return Stages([*self._bind_walks(walks, arrays), multiply])

        name = "cuBLAS gemm" if a.type.dtype == result.type.dtype else f"cuBLAS {a.type.dtype} gemm"
        return Kernel(self.name, name, bind, needs=needs, conversions=("operand to row-major",) * len(copies))

    def _philox(self, key: Array, substream: int, count: int) -> Array:
        words = self.cupy.empty(count, np.uint64)
        if count:
            launch = Launch(_PHILOX, -(-count // (4 * BLOCK)), BLOCK, (np.uint64(substream), np.int64(count)))
            self._functions.bind(launch, [key.data.ptr, words.data.ptr])()
        return words

    def replayable(self, run: Call, nodes: Sequence[Node]) -> Call:
        return replayable(self.cupy, run, nodes)

    def allocate(self, size: int) -> Array:
        return self.cupy.empty(size, np.uint8)

    def memory_limit(self) -> int:
        return int(self.cupy.cuda.runtime.memGetInfo()[1])

    def constant(self, constant: Constant) -> Array:
        form = ("cupy", self.cupy.cuda.runtime.getDevice())
        return constant.prepared(form, lambda array: self.cupy.asarray(np.asarray(array, order="C")))

    def read_only(self, array: Array) -> Array:
        return array

    def write(self, target: Array, source: Array) -> None:
        target[...] = self.cupy.asarray(source)

    def copy_each(self, pairs: Iterable[tuple[Array, Array]]) -> None:
        copy_each(self._functions, pairs)

    def to_host(self, array: Array) -> Array:
        return (
            self.cupy.asnumpy(array, order="C") if isinstance(array, self.cupy.ndarray) else np.array(array, order="C")
        )

    def moment(self) -> Any:
        event = self.cupy.cuda.Event()
        event.record()
        return event

    def seconds_between(self, earlier: Any, later: Any) -> float:
        later.synchronize()
        return float(self.cupy.cuda.get_elapsed_time(earlier, later)) / 1000

    @contextmanager
    def running(self, threads: int | None) -> Iterator[None]:
        advice = "Use a smaller batch, drop the plans and arrays that you no longer need, or run on the CPU."
        try:
            with super().running(threads):
                yield
        except self.cupy.cuda.memory.OutOfMemoryError as error:
            raise LimitError(f"the GPU is out of memory ({error}). {advice}") from error
        except GraphlabError as error:
            if isinstance(error.__cause__, self.cupy.cuda.memory.OutOfMemoryError):
                error.message = f"the GPU is out of memory ({error.__cause__}). {advice}"
            raise


_PHILOX = read_source("philox.cu")


def _channels_last(shape: tuple[int, ...]) -> Strides:
    batch, *space, channel = row_major((shape[0], *shape[2:], shape[1]))
    return (batch, channel, *space)
