"""Steps that only move elements: joins, and reshapes that no view can give."""

from __future__ import annotations

import math

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.buffers import dense_strides
from graphlab.backends.onednn.builder import SMALL_COPY, KernelBuilder
from graphlab.backends.onednn.codes import Argument
from graphlab.backends.onednn.primitives import Descriptors, DnnlPrimitive
from graphlab.ir.node import Node

_MOST_PARTS = 64


def concat(builder: KernelBuilder, node: Node) -> Kernel:
    """The result takes the layout of the largest part that is not a constant."""
    if len(node.inputs) > _MOST_PARTS:
        raise Declined(f"NumPy joins more than {_MOST_PARTS} tensors sooner than oneDNN")
    parts = [builder.input(value) for value in node.inputs]
    model = max(parts, key=lambda part: (not part.is_constant, part.size))
    order = model.order if model.is_describable else range(model.ndim)
    result = builder.output(node.outputs[0], dense_strides(node.outputs[0].type.shape, order)).transpose(order)
    rows = math.prod(result.shape[: order.index(node.attrs["axis"])])
    parts = [builder.laid_out(part.transpose(order)).viewed_as((rows, part.size // rows)) for part in parts]
    result = result.viewed_as((rows, result.size // rows))
    sources = Descriptors(tuple(part.descriptor for part in parts))
    primitive = DnnlPrimitive.of("concat", result.descriptor, len(parts), 1, sources)
    builder.run(primitive, {Argument.DESTINATION: result, **dict(enumerate(parts, Argument.FIRST_OF_MANY))})
    return builder.finish(primitive)


def reshape(builder: KernelBuilder, node: Node) -> Kernel:
    source = builder.input(node.inputs[0])
    if source.size <= SMALL_COPY or not source.is_describable:
        raise Declined("NumPy copies a small or irregular tensor sooner than oneDNN")
    primitive = builder.cast(source, builder.output(node.outputs[0]).viewed_as(source.shape))
    if not primitive.implementation.startswith("jit"):
        raise Declined("oneDNN has no quick reorder for these strides")
    return builder.finish(primitive)
