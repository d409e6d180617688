"""The backend of every graph that has PyTorch's operators. It rewrites and fuses nothing, so no bit changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from graphlab.backends.base import Backend, Call, Group, Kernel
from graphlab.dialects.aten.operators import Aten, kernels
from graphlab.ir.constant import Constant
from graphlab.ir.node import Value
from graphlab.ir.types import Array


class PytorchBackend(Backend):
    name = "pytorch"

    def prepare(self, group: Group) -> Kernel:
        (node,) = group.nodes
        if not isinstance(node.operator, Aten):
            return self.shared(group)
        kernel = kernels().Kernel(node.operator.target, node.attrs)

        def bind(arrays: Mapping[Value, Array], scratch: Array) -> Call:
            inputs, outputs = [arrays[value] for value in node.inputs], [arrays[value] for value in node.outputs]
            return lambda: kernel.into(inputs, outputs)

        layouts = zip(node.outputs, (result.layout for result in kernel.call.results), strict=False)
        strides = {value: layout.strides for value, layout in layouts if layout.is_dense and layout.span}
        return Kernel(self.name, node.op.removeprefix("aten "), bind, strides)

    @contextmanager
    def running(self, threads: int | None) -> Iterator[None]:
        with super().running(threads), kernels().on_threads(threads) if threads else nullcontext():
            yield

    def constant(self, constant: Constant) -> Array:
        """As it lies, since a kernel wants the strides that it was recorded with."""
        return constant.prepared("as it lies", lambda array: array)


def create() -> Backend:
    return PytorchBackend()
