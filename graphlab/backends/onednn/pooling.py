"""Pooling and its gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.buffers import FLOAT, Buffer, channels_last
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument, Propagation
from graphlab.backends.onednn.convolution import as_image
from graphlab.backends.onednn.primitives import DnnlPrimitive
from graphlab.ir.node import Node
from graphlab.ops.windows import Window

_WIDEST_WINDOW = 1024
_LOWEST = np.finfo(FLOAT).min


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
