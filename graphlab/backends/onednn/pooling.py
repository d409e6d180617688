"""Pooling and its gradients, and the reductions that are pooling over whole axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.buffers import FLOAT, Buffer, channels_last, dense_strides
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument, Propagation
from graphlab.backends.onednn.convolution import as_image
from graphlab.backends.onednn.primitives import DnnlPrimitive
from graphlab.ir.node import Node
from graphlab.ir.origins import operator_of
from graphlab.ir.types import Array
from graphlab.ops.windows import Window

_WIDEST_WINDOW = 1024
_LOWEST = np.finfo(FLOAT).min
_BLOCK = 256
"""oneDNN adds one term at a time in float32, so a sum of more than a few such blocks is taken block by block."""
_LONGEST_ROW = 4096
"""Beyond this, NumPy's pairwise sum of a contiguous row is as quick and more accurate."""


def _algorithm(node: Node) -> Algorithm:
    window = node.attrs["window"]
    if not window.always_overlaps:
        raise Declined("oneDNN's pooling does not take a window that may see only padding")
    if window.size[-1] > _WIDEST_WINDOW:
        raise Declined(f"oneDNN's pooling would write out code for each of the window's {window.size[-1]} columns")
    if node.op.startswith("max"):
        return Algorithm.MAX_POOL
    if not any(map(any, node.attrs["counted"])):
        return Algorithm.AVERAGE_WITHOUT_PADDING
    if node.attrs["counted"] == window.pads:
        return Algorithm.AVERAGE_WITH_PADDING
    raise Declined("oneDNN's average pooling counts all of the padding or none")


def _problem(algorithm: Algorithm, source: Buffer, result: Buffer, window: Window) -> tuple[Any, ...]:
    geometry = window.strides, window.size, tuple(gap - 1 for gap in window.dilations), *zip(*window.pads, strict=True)
    return algorithm, source.descriptor, result.descriptor, *geometry


def _pool(
    builder: KernelBuilder, algorithm: Algorithm, source: Buffer, result: Buffer, window: Window
) -> DnnlPrimitive:
    primitive = DnnlPrimitive.of("pooling_forward", Propagation.INFERENCE, *_problem(algorithm, source, result, window))
    builder.run(primitive, {Argument.SOURCE: source, Argument.DESTINATION: result})
    return primitive


def pooling(builder: KernelBuilder, node: Node) -> Kernel:
    source = as_image(builder, builder.input(node.inputs[0]))
    result = builder.output(node.outputs[0], channels_last(node.outputs[0].type.shape))
    primitive = _pool(builder, _algorithm(node), source, result, node.attrs["window"])
    if node.op == "max_pool" and result.dtype == FLOAT:
        _check_maxima(builder, primitive, result)
    return builder.finish(primitive)


def _check_maxima(builder: KernelBuilder, primitive: DnnlPrimitive, maxima: Buffer) -> None:
    """oneDNN starts each maximum from the lowest finite number, where NumPy's may be minus infinity."""
    if not primitive.is_generated:
        raise Declined("oneDNN's max pooling with this window would pass over a NaN")
    builder.doubt_if(lambda array: array.min() == _LOWEST, maxima)


def pooling_gradient(builder: KernelBuilder, node: Node) -> Kernel:
    """Max pooling runs forward again, to learn where the maxima were."""
    head = as_image(builder, builder.input(node.inputs[-1]))
    gradient = builder.output(node.outputs[0], channels_last(node.outputs[0].type.shape))
    problem = _problem(_algorithm(node), gradient, head, node.attrs["window"])
    forward = DnnlPrimitive.of("pooling_forward", Propagation.TRAINING, *problem)
    primitive = DnnlPrimitive.of("pooling_backward", *problem, forward)
    arguments = {Argument.DESTINATION_GRADIENT: head, Argument.SOURCE_GRADIENT: gradient}
    if node.op == "max_pool_gradient":
        source = as_image(builder, builder.input(node.inputs[0]))
        maxima = builder.temporary(head.shape, FLOAT, head.strides)
        arguments[Argument.WORKSPACE] = places = builder.blocked(forward.descriptor(Argument.WORKSPACE))
        builder.run(forward, {Argument.SOURCE: source, Argument.DESTINATION: maxima, Argument.WORKSPACE: places})
        _check_maxima(builder, forward, maxima)
    builder.run(primitive, arguments)
    return builder.finish(primitive)


def _means(builder: KernelBuilder, source: Buffer, result: Buffer, length: int) -> DnnlPrimitive:
    """Of each ``length`` places along the middle one of three axes. Zeros fill up the last."""
    window = Window.of([length, 1], [length, 1], pads=[(0, -source.shape[1] % length), (0, 0)])
    source, result = (
        as_image(builder, buffer.viewed_as((*buffer.shape[:2], 1, buffer.shape[2])).transpose((0, 3, 1, 2)))
        for buffer in (source, result)
    )
    return _pool(builder, Algorithm.AVERAGE_WITH_PADDING, source, result, window)


def sum_in_blocks(builder: KernelBuilder, source: Buffer, result: Buffer, divisor: int) -> DnnlPrimitive:
    """The sum along the middle one of three axes, over ``divisor``."""

    def finish(means: Array, out: Array) -> None:
        out[...] = (means.sum(1, np.float64, keepdims=True) * _BLOCK).astype(FLOAT) / np.float32(divisor)

    outer, length, inner = source.shape
    means = builder.temporary((outer, -(-length // _BLOCK), inner))
    primitive = _means(builder, source, means, _BLOCK)
    builder.compute(finish, means, result)
    return primitive


def reduction(builder: KernelBuilder, node: Node) -> Kernel:
    """A sum or mean over axes that lie next to each other in memory."""
    source = builder.input(node.inputs[0])
    order = source.order
    reduced = [place for place, axis in enumerate(order) if axis in node.attrs["axes"] and source.shape[axis] > 1]
    sizes = [source.shape[axis] for axis in order]
    start, stop = (reduced[0], reduced[-1] + 1) if reduced else (0, 0)
    outer, length, inner = math.prod(sizes[:start]), math.prod(sizes[start:stop]), math.prod(sizes[stop:])
    if not source.is_dense or length == 1 or outer * inner != node.outputs[0].type.size:
        raise Declined(f"for {operator_of(node)}, oneDNN is quick only over axes that lie together in memory")
    if inner == 1 and length > _LONGEST_ROW:
        raise Declined(f"NumPy's {node.op} of a long row is as quick, and more accurate")
    result = builder.output(node.outputs[0], dense_strides(node.outputs[0].type.shape, order))
    source = source.transpose(order).viewed_as((outer, length, inner))
    result = result.transpose(order).viewed_as((outer, 1, inner))
    if inner == 1:
        source, result = source.viewed_as((outer, length)), result.viewed_as((outer, 1))
        algorithm = Algorithm.SUM if node.op == "sum" else Algorithm.MEAN
        primitive = DnnlPrimitive.of("reduction", algorithm, source.descriptor, result.descriptor, 0.0, 0.0)
        builder.run(primitive, {Argument.SOURCE: source, Argument.DESTINATION: result})
    elif length > 4 * _BLOCK:
        primitive = sum_in_blocks(builder, source, result, length if node.op == "mean" else 1)
    elif node.op == "mean":
        primitive = _means(builder, source, result, length)
    else:
        ones = Buffer.holding(np.ones((1, 1, length), FLOAT))
        primitive = DnnlPrimitive.of("matmul", ones.descriptor, source.descriptor, None, result.descriptor)
        builder.run(primitive, {Argument.SOURCE: ones, Argument.WEIGHTS: source, Argument.DESTINATION: result})
    if primitive.is_reference:
        raise Declined(f"oneDNN has no quick {node.op} for these shapes")
    return builder.finish(primitive)
