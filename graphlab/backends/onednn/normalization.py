"""Batch norm in training, and its gradient."""

from __future__ import annotations

import math

from graphlab.backends.base import Kernel
from graphlab.backends.onednn.buffers import Buffer, channels_last
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Argument, Normalization, Propagation
from graphlab.backends.onednn.convolution import as_image
from graphlab.backends.onednn.primitives import DnnlPrimitive
from graphlab.ir.node import Node, Value

_AFFINE = Normalization.SCALE | Normalization.SHIFT


def _vector(builder: KernelBuilder, value: Value) -> Buffer:
    return builder.laid_out(builder.input(value), role="parameter")


def _by_channel(builder: KernelBuilder, buffer: Buffer) -> Buffer:
    """Any rank as an image of one column, which is what oneDNN has kernels for."""
    image = as_image(builder, buffer)
    return as_image(builder, image.viewed_as((*image.shape[:2], math.prod(image.shape[2:]), 1)))


def _training_primitive(node: Node, source: Buffer) -> DnnlPrimitive:
    described = source.descriptor, source.descriptor, float(node.attrs["epsilon"]), _AFFINE
    return DnnlPrimitive.of("batch_normalization_forward", Propagation.TRAINING, *described)


def batch_norm_training(builder: KernelBuilder, node: Node) -> Kernel:
    (x, scale, shift), (y, mean, variance) = node.inputs, node.outputs
    source = _by_channel(builder, builder.input(x))
    arguments = {
        Argument.SOURCE: source,
        Argument.SCALE: _vector(builder, scale),
        Argument.SHIFT: _vector(builder, shift),
        Argument.DESTINATION: _by_channel(builder, builder.output(y, channels_last(y.type.shape))),
        Argument.MEAN: builder.output(mean),
        Argument.VARIANCE: builder.output(variance),
    }
    primitive = _training_primitive(node, source)
    builder.run(primitive, arguments)
    return builder.finish(primitive)


def batch_norm_gradient(builder: KernelBuilder, node: Node) -> Kernel:
    (x, scale, head, mean, variance), (for_x, for_scale, for_shift) = node.inputs, node.outputs
    source = _by_channel(builder, builder.input(x))
    described = *[source.descriptor] * 3, float(node.attrs["epsilon"]), _AFFINE, _training_primitive(node, source)
    primitive = DnnlPrimitive.of("batch_normalization_backward", Propagation.BACKWARD, *described)
    arguments = {
        Argument.SOURCE: source,
        Argument.SCALE: _vector(builder, scale),
        Argument.DESTINATION_GRADIENT: _by_channel(builder, builder.input(head)),
        Argument.MEAN: _vector(builder, mean),
        Argument.VARIANCE: _vector(builder, variance),
        Argument.SOURCE_GRADIENT: _by_channel(builder, builder.output(for_x, channels_last(x.type.shape))),
        Argument.SCALE_GRADIENT: builder.output(for_scale),
        Argument.SHIFT_GRADIENT: builder.output(for_shift),
    }
    builder.run(primitive, arguments)
    return builder.finish(primitive)
