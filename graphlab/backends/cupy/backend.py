"""Chooses a GPU kernel for each group, and moves arrays to and from the device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache, partial
from importlib.resources import files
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
    dense_layout_among,
    row_major,
)
from graphlab.backends.cupy import unflushed
from graphlab.backends.cupy.blas import Blas, Operand
from graphlab.backends.cupy.capture import host_reason, replayable
from graphlab.backends.cupy.corrections import KERNELS
from graphlab.backends.cupy.elementwise import copy_source, elementwise_source, refusal
from graphlab.backends.cupy.rewrite import rewrite_for_gpu
from graphlab.backends.cupy.rows import row_source
from graphlab.backends.cupy.source import BLOCK, KernelSource
from graphlab.backends.cupy.windows import BODIES, window_source
from graphlab.backends.fusion.grouping import fuse
from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError, LimitError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, is_numeric
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import HOST, Context, Needs, call_kernel

_MOST_AXES = 64
BLAS_WORKSPACE = (4 << 20) + 256


class CupyBackend(Backend):
    name = "cupy"

    def __init__(self, cupy: Any) -> None:
        self.cupy = cupy
        self._compiled = lru_cache(4096)(self._compile)
        corrections = unflushed.kernels(self._compiled) | KERNELS
        self.context = Context(
            cupy, "cupy", "gpu", special_module="cupyx.scipy.special", philox=self._philox, corrections=corrections
        )

    def _compile(self, code: str) -> Any:
        """A ``RawKernel`` would flush tiny numbers to zero, and so make infinities that NumPy does not."""
        module = self.cupy.cuda.Module()
        module.load(self.cupy.cuda.compiler.compile_using_nvrtc(code)[0])
        return module.get_function("step")

    def rewrite(self, graph: Graph) -> Graph:
        for value in (*graph.leaves, *graph.output_values, *(x for node in graph.walk() for x in node.inputs)):
            if not is_numeric(value.type.dtype):
                raise UnsupportedError("this graph has strings or maps, which a GPU cannot hold; run it on the CPU")
        return rewrite_for_gpu(graph)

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
        if not all(value.type.size for value in (*group.inputs, *group.outputs)):
            raise Declined("an empty tensor needs no generated kernel")
        if operator.is_elementwise:
            layout = dense_layout_among(group, result.type.shape) or row_major(result.type.shape)
            padded = (result.type.size,) * _MOST_AXES + layout
            layouts = {value: padded[len(padded) - value.type.ndim :] for value in group.outputs}
            return self._launcher(
                "+".join(each.op for each in group.nodes), elementwise_source(group, layouts), layouts
            )
        if node.op == "reshape":
            return self._launcher("copy", copy_source(node.inputs[0], group.strides[node.inputs[0]], result))
        if result.type.dtype.kind != "f":
            return self.shared(group)
        if node.op == "matmul":
            return self._product(group)
        strides = {value: group.strides[value] for value in group.inputs}
        if node.op in ("softmax", "log_softmax", "layer_norm"):
            strides[result] = row_major(result.type.shape)
            return self._launcher(node.op, row_source(node, strides))
        if node.op in BODIES:
            strides[result] = (row_major if node.op == "unfold" else _channels_last)(result.type.shape)
            return self._launcher(node.op, window_source(node, strides), {result: strides[result]})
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

    def _launch(self, source: KernelSource, arrays: Mapping[Value, Array]) -> Call:
        arguments = tuple(arrays[value] for value in source.arguments)
        return partial(self._compiled(source.code), (-(-source.threads // BLOCK),), (BLOCK,), arguments)

    def _launcher(self, name: str, source: KernelSource, strides: Mapping[Value, Strides] | None = None) -> Kernel:
        return Kernel(self.name, name, lambda arrays, _: self._launch(source, arrays), strides or {})

    @cached_property
    def _blas(self) -> Blas:
        return Blas(self.cupy)

    def _product(self, group: Group) -> Kernel:
        """An operand whose strides BLAS cannot follow is copied into scratch space first."""
        (node,), (result,) = group.nodes, group.outputs
        layouts = {value: group.strides[value] for value in group.inputs}
        copies = {value: Value("", value.type) for value in layouts if not Operand.of(value.type.shape, layouts[value])}
        sources = [copy_source(value, layouts[value], copy) for value, copy in copies.items()]
        layouts |= {copy: row_major(copy.type.shape) for copy in copies.values()}
        a, b = (copies.get(value, value) for value in node.inputs)
        left, right = (Operand.of(value.type.shape, layouts[value]) for value in (a, b))
        assert left and right
        needs = Needs.scratch(BLAS_WORKSPACE, *(value.type.nbytes for value in copies))

        def bind(given: Mapping[Value, Array], scratch: Array) -> Call:
            workspace, *grants = needs.grant(self.context, scratch)
            staged = zip(copies.values(), grants, strict=True)
            arrays = {**given, **{copy: grant.view(copy.type.dtype).reshape(copy.type.shape) for copy, grant in staged}}
            launches = [self._launch(source, arrays) for source in sources]

            def call() -> None:
                for launch in launches:
                    launch()
                self._blas.multiply(arrays[a], left, arrays[b], right, arrays[result], workspace)

            return call

        return Kernel(self.name, "cuBLAS gemm", bind, needs=needs, conversions=("operand to row-major",) * len(copies))

    def _philox(self, key: Array, substream: int, count: int) -> Array:
        words = self.cupy.empty(count, np.uint64)
        if count:
            kernel = self._compiled(_PHILOX)
            kernel((-(-count // (4 * BLOCK)),), (BLOCK,), (key, np.uint64(substream), np.int64(count), words))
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


_PHILOX = files(__package__).joinpath("philox.cu").read_text(encoding="utf-8")


def _channels_last(shape: tuple[int, ...]) -> Strides:
    batch, *space, channel = row_major((shape[0], *shape[2:], shape[1]))
    return (batch, channel, *space)
