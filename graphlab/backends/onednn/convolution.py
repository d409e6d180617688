"""Convolution, its transpose, and the gradient of its weights. Activations are channels-last."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from graphlab.backends.base import Kernel
from graphlab.backends.native.weights import widening
from graphlab.backends.onednn.buffers import FLOAT, Buffer, channels_last
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument, Propagation
from graphlab.backends.onednn.library import current_team
from graphlab.backends.onednn.primitives import Attributes, Descriptor, DnnlPrimitive
from graphlab.backends.onednn.products import Product, feeder_of, finish_product, source_of
from graphlab.ir.node import Node
from graphlab.ops.windows import Pads, Window


def _geometry(window: Window) -> tuple[Any, ...]:
    """Strides, dilations and padding. oneDNN counts the gaps in a dilated window."""
    return window.strides, tuple(dilation - 1 for dilation in window.dilations), *zip(*window.pads, strict=True)


def _grouped(weights: Buffer, groups: int) -> Buffer:
    return weights if groups == 1 else weights.viewed_as((groups, weights.shape[0] // groups, *weights.shape[1:]))


def as_image(builder: KernelBuilder, buffer: Buffer, role: str = "input") -> Buffer:
    return builder.laid_out(buffer, channels_last(buffer.shape), role)


def zero_padding(place: Node) -> Pads | None:
    """The padding that a ``place`` amounts to, if it only puts zeros around the spatial axes."""
    ranges, shape = place.attrs["ranges"], place.attrs["shape"]
    if (
        place.attrs["fill"] != 0
        or any(part.step != 1 for part in ranges)
        or place.inputs[0].type.shape[:2] != shape[:2]
    ):
        return None
    return tuple((part.start, size - part.stop) for part, size in zip(ranges[2:], shape[2:], strict=True))


def _window(builder: KernelBuilder, node: Node) -> Window:
    window: Window = node.attrs["window"]
    feeder = feeder_of(builder, node)
    if not (feeder and feeder.op == "place" and (extra := zero_padding(feeder))):
        return window
    return replace(window, pads=tuple((a + c, b + d) for (a, b), (c, d) in zip(window.pads, extra, strict=True)))


def convolution(builder: KernelBuilder, node: Node) -> Kernel:
    window, groups, shape = _window(builder, node), node.attrs["groups"], node.outputs[0].type.shape
    is_transposed, is_grouped = node.op == "conv_transpose", groups > 1
    kind = "deconvolution_forward" if is_transposed else "convolution_forward"
    algorithm = Algorithm.DECONVOLUTION if is_transposed else Algorithm.CONVOLUTION

    def arrange(weights: Buffer) -> Buffer:
        weights = _grouped(weights, groups)
        return weights.swapaxes(is_grouped, is_grouped + 1) if is_transposed else weights

    def create(
        source: Descriptor, weights: Descriptor, bias: Descriptor | None, result: Descriptor, attributes: Attributes
    ) -> DnnlPrimitive:
        operands = source, weights, bias, result
        return DnnlPrimitive.of(
            kind, Propagation.INFERENCE, algorithm, *operands, *_geometry(window), attributes=attributes
        )

    product = Product(
        node,
        as_image(builder, source_of(builder, node)),
        builder.output(builder.group.outputs[0], channels_last(shape)),
        channel_axis=1,
        arrange=arrange,
        channel_mask=0b11 if is_grouped else 0b1,
        bias_shape=(shape[1],),
        create=create,
    )
    weights = node.inputs[1].constant
    with weights.computed_once(widening(weights, current_team())) if weights else nullcontext():
        if source_of(builder, node).dtype == FLOAT and (is_transposed or any(map(any, window.pads))):
            builder.require_finite(node.inputs[1])  # oneDNN skips the padding, where NumPy multiplies by zero.
        return finish_product(builder, product)


def weight_gradient(builder: KernelBuilder, node: Node) -> Kernel:
    source, head = (as_image(builder, builder.input(value)) for value in node.inputs)
    gradient = _grouped(builder.output(node.outputs[0]), node.attrs["groups"])
    operands = source.descriptor, Descriptor.of(gradient.shape, FLOAT), None, head.descriptor
    problem = Algorithm.CONVOLUTION, *operands, *_geometry(node.attrs["window"])
    forward = DnnlPrimitive.of("convolution_forward", Propagation.TRAINING, *problem)
    primitive = DnnlPrimitive.of("convolution_backward_weights", *problem, forward)
    if any(map(any, node.attrs["window"].pads)):
        builder.require_finite(node.inputs[1])  # oneDNN skips the padding, where NumPy multiplies by zero.
    blocked = builder.blocked(primitive.descriptor(Argument.WEIGHTS_GRADIENT))
    arguments = {Argument.SOURCE: source, Argument.DESTINATION_GRADIENT: head, Argument.WEIGHTS_GRADIENT: blocked}
    builder.run(primitive, arguments)
    builder.convert(blocked, gradient, "result")
    return builder.finish(primitive)
