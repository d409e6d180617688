"""Softmax, layer norm, and batch norm in training with its gradient."""

from __future__ import annotations

import math

import numpy as np

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.buffers import FLOAT, Buffer, channels_last, dense_strides
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument, Normalization, Propagation
from graphlab.backends.onednn.convolution import as_image
from graphlab.backends.onednn.elementwise import apply_chain
from graphlab.backends.onednn.epilogue import Binary, Unary
from graphlab.backends.onednn.pooling import sum_in_blocks
from graphlab.backends.onednn.primitives import DnnlPrimitive
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array

_AFFINE = Normalization.SCALE | Normalization.SHIFT
_LONGEST_SUM = 1 << 17
"""oneDNN's norms add up their statistics in float32, one term at a time in each lane, which drifts on more terms."""
_TINY = np.finfo(FLOAT).tiny
_FLUSHED = -104.0, -87.0
"""Between these exponents NumPy's ``exp`` is a subnormal number, and oneDNN's is zero."""


def _rows(builder: KernelBuilder, node: Node, axis: int) -> tuple[Buffer, Buffer]:
    """A node's input and output as matrices with ``axis`` along the rows, in the input's order where that allows."""
    source = builder.input(node.inputs[0])
    if source.shape[axis] > 4 * _LONGEST_SUM:
        raise Declined(f"NumPy's {node.op} of so long a row is more accurate")
    order = [*(other for other in source.order if other != axis), axis]
    strides, flat = dense_strides(source.shape, order), (source.size // source.shape[axis], source.shape[axis])
    source, result = builder.laid_out(source, strides), builder.output(node.outputs[0], strides)
    return source.transpose(order).viewed_as(flat), result.transpose(order).viewed_as(flat)


def _vector(builder: KernelBuilder, value: Value) -> Buffer:
    return builder.laid_out(builder.input(value), role="parameter")


def run_softmax(builder: KernelBuilder, source: Buffer, result: Buffer) -> DnnlPrimitive:
    """Along the rows of a matrix."""
    described = source.descriptor, result.descriptor, 1
    primitive = DnnlPrimitive.of("softmax_forward", Propagation.INFERENCE, Algorithm.SOFTMAX, *described)
    builder.run(primitive, {Argument.SOURCE: source, Argument.DESTINATION: result})
    return primitive


def softmax(builder: KernelBuilder, node: Node) -> Kernel:
    source, result = _rows(builder, node, node.attrs["axis"])
    primitive = run_softmax(builder, source, result)
    builder.doubt_if(_has_flushed, source, result)
    return builder.finish(primitive)


def _has_flushed(scores: Array, shares: Array) -> bool:
    """Whether a share became zero too soon, so that its logarithm would be infinite."""
    if shares.min() >= _TINY:
        return False
    exponents = scores - scores.max(1, keepdims=True)
    return bool(((exponents > _FLUSHED[0]) & (exponents < _FLUSHED[1])).any())


def layer_norm(builder: KernelBuilder, node: Node) -> Kernel:
    source, result = _rows(builder, node, node.inputs[0].type.ndim - 1)
    scale, shift = (_vector(builder, value) for value in node.inputs[1:])
    described = source.descriptor, result.descriptor, None, float(node.attrs["epsilon"]), _AFFINE
    primitive = DnnlPrimitive.of("layer_normalization_forward", Propagation.INFERENCE, *described)
    arguments = {Argument.SOURCE: source, Argument.DESTINATION: result, Argument.SCALE: scale, Argument.SHIFT: shift}
    builder.run(primitive, arguments)
    return builder.finish(primitive)


def _by_channel(builder: KernelBuilder, buffer: Buffer) -> Buffer:
    """Any rank as an image of one column, which is what oneDNN has kernels for."""
    image = as_image(builder, buffer)
    return as_image(builder, image.viewed_as((*image.shape[:2], math.prod(image.shape[2:]), 1)))


def _training_primitive(node: Node, source: Buffer, flags: Normalization = _AFFINE) -> DnnlPrimitive:
    described = source.descriptor, source.descriptor, float(node.attrs["epsilon"]), flags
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
    is_long = source.size // source.shape[1] > _LONGEST_SUM
    if is_long:
        _find_moments(
            builder, source, *(arguments[key] for key in (Argument.DESTINATION, Argument.MEAN, Argument.VARIANCE))
        )
    primitive = _training_primitive(node, source, _AFFINE | Normalization.GIVEN_STATISTICS if is_long else _AFFINE)
    builder.run(primitive, arguments)
    return builder.finish(primitive)


def _find_moments(builder: KernelBuilder, image: Buffer, spare: Buffer, mean: Buffer, variance: Buffer) -> None:
    count, channels = image.size // mean.size, mean.size
    rows, squares = (buffer.transpose((0, 2, 3, 1)).viewed_as((count, channels)) for buffer in (image, spare))
    sum_in_blocks(builder, rows.viewed_as((1, count, channels)), mean.viewed_as((1, 1, channels)), count)
    apply_chain(
        builder, rows, [Binary(Algorithm.SUBTRACT, mean.viewed_as((1, channels))), Unary(Algorithm.SQUARE)], squares
    )
    sum_in_blocks(builder, squares.viewed_as((1, count, channels)), variance.viewed_as((1, 1, channels)), count)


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
