"""Reshapes that no view can give, where the elements change their order in memory."""

from __future__ import annotations

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.ir.node import Node


def reshape(builder: KernelBuilder, node: Node) -> Kernel:
    source = builder.input(node.inputs[0])
    if not source.is_describable:
        raise Declined("oneDNN does not take these strides")
    primitive = builder.cast(source, builder.output(node.outputs[0]).viewed_as(source.shape))
    if not primitive.implementation.startswith("jit"):
        raise Declined("oneDNN has no quick reorder for these strides")
    return builder.finish(primitive)
