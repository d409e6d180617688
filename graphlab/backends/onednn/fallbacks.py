"""Padding in NumPy that keeps its input's layout, where the shared kernel's would cost a change on each side."""

from __future__ import annotations

from collections.abc import Mapping

from graphlab.backends.base import Call, Group, Kernel, dense_strides
from graphlab.backends.onednn.buffers import Buffer
from graphlab.ir.node import Value
from graphlab.ir.types import Array
from graphlab.ops.shaping import as_slices


def direct_kernel(group: Group) -> Kernel | None:
    (node,) = group.nodes
    if node.op != "place" or node.operator.dialect != "core":
        return None
    (x,), (result,) = node.inputs, node.outputs
    source = Buffer(x, x.type.shape, group.strides[x], x.type.dtype)
    if result.type.dtype.kind not in "biuf" or not source.is_describable:
        return None

    def bind(arrays: Mapping[Value, Array], scratch: Array) -> Call:
        out, inside = arrays[result], arrays[result][as_slices(node.attrs["ranges"])]

        def call() -> None:
            out.fill(node.attrs["fill"])
            inside[...] = arrays[x]

        return call

    return Kernel("numpy", node.op, bind, {result: dense_strides(result.type.shape, source.order)})
