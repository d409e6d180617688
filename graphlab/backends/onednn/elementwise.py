"""Chains of elementwise operators in one pass over memory, in whatever layout their input has."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.buffers import FLOAT, Buffer, channels_last, dense_strides
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument, Propagation
from graphlab.backends.onednn.epilogue import (
    Binary,
    Operation,
    PostOps,
    Unary,
    grid_of,
    read_operations,
    settle_operands,
)
from graphlab.backends.onednn.primitives import Attributes, DnnlPrimitive
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Shape


def running_input(node: Node) -> Value:
    """The input that an elementwise chain starts from: the first that has the result's shape."""
    whole = (value for value in node.inputs if value.type.size == node.outputs[0].type.size and not value.constant)
    return next(whole, node.inputs[0])


def _collapsed(shape: Shape, operands: Sequence[Buffer]) -> Shape:
    """``shape`` in two or three axes, of which axis 1 holds all that the first partial operand varies along."""
    for operand in operands:
        distinct = operand.unbroadcast()
        if 1 < distinct.size < operand.size:
            varying = [axis for axis, size in enumerate(distinct.shape) if size > 1]
            start, stop = varying[0], varying[-1] + 1
            inner = math.prod(shape[stop:])
            return math.prod(shape[:start]), math.prod(shape[start:stop]), *([inner] if inner > 1 else [])
    return 1, math.prod(shape)


def elementwise(builder: KernelBuilder, head: Node) -> Kernel:
    members = builder.group.nodes
    feeders = (value.producer for value in head.inputs if value.producer in members)
    dequantize = head if head.op == "dequantize" else next(feeders, None)
    start = dequantize.outputs[0] if dequantize else running_input(head)
    shape = head.outputs[0].type.shape
    source = builder.input(dequantize.inputs[0] if dequantize else start).viewed_as(shape)
    order = source.order if source.is_describable else range(len(shape))
    result = builder.output(builder.group.outputs[0], dense_strides(shape, order)).transpose(order)
    nodes = () if head is dequantize else members[members.index(head) :]
    operations = read_operations(builder, nodes, start, lambda operand: operand.transpose(order))

    flat = _collapsed(result.shape, [step.operand for step in operations if isinstance(step, Binary)])
    operations = [
        replace(step, operand=builder.reshaped(step.operand, flat, "operand")) if isinstance(step, Binary) else step
        for step in operations
    ]
    result = result.viewed_as(flat)
    source = builder.laid_out(source.transpose(order)).viewed_as(flat)
    if dequantize:
        numbers = result if result.dtype == FLOAT else builder.temporary(flat)
        primitive = _dequantize(builder, dequantize, source, numbers)
        source = numbers
    if operations:
        primitive = apply_chain(builder, source, settle_operands(builder, operations, result, 1), result)
    return builder.finish(primitive)


def _dequantize(builder: KernelBuilder, node: Node, levels: Buffer, numbers: Buffer) -> DnnlPrimitive:
    grid = grid_of(node)
    attributes = Attributes(scales=((Argument.SOURCE, 0),), zero_points=(Argument.SOURCE,))
    primitive = DnnlPrimitive.of("reorder", levels.descriptor, numbers.descriptor, attributes=attributes)
    arguments = {
        Argument.SOURCE: levels,
        Argument.DESTINATION: numbers,
        Argument.SCALES_OF | Argument.SOURCE: Buffer.holding(np.array([grid.scale], FLOAT)),
        Argument.ZERO_POINTS_OF | Argument.SOURCE: Buffer.holding(np.array([grid.zero_point], np.int32)),
    }
    builder.run(primitive, arguments)
    return primitive


def apply_chain(
    builder: KernelBuilder, source: Buffer, operations: Sequence[Operation], result: Buffer
) -> DnnlPrimitive:
    """Only the binary primitive takes every kind of post-op, so a chain with no binary head multiplies by one."""
    first, *rest = operations
    arguments: dict[int, Buffer] = {Argument.SOURCE: source, Argument.DESTINATION: result}
    if isinstance(first, Unary) and not rest:
        described = source.descriptor, result.descriptor, first.alpha, first.beta
        primitive = DnnlPrimitive.of("eltwise_forward", Propagation.INFERENCE, first.algorithm, *described)
    else:
        if isinstance(first, Unary) or first.grid:
            first, rest = Binary(Algorithm.MULTIPLY, Buffer.holding(np.ones((1,) * source.ndim, FLOAT))), [*operations]
        post_ops = PostOps.of(rest)
        operands = source.descriptor, first.operand.descriptor, result.descriptor
        primitive = DnnlPrimitive.of("binary", first.algorithm, *operands, attributes=Attributes(post_ops.entries))
        arguments |= {Argument.SECOND_SOURCE: first.operand, **post_ops.arguments}
    if primitive.is_reference:
        raise Declined("oneDNN has no quick elementwise kernel for these shapes")
    builder.run(primitive, arguments)
    return primitive


def prelu(builder: KernelBuilder, node: Node) -> Kernel:
    source, slope = map(builder.input, node.inputs)
    if source.shape != node.outputs[0].type.shape or not 2 <= source.ndim <= 5:
        raise Declined("oneDNN's prelu takes an input of rank 2 to 5 that its slope broadcasts to")
    source = source if source.is_dense else builder.laid_out(source, channels_last(source.shape))
    slope = builder.laid_out(slope.broadcast_to(source.shape).unbroadcast(), role="slope")
    result = builder.output(node.outputs[0], source.strides)
    primitive = DnnlPrimitive.of(
        "prelu_forward", Propagation.INFERENCE, source.descriptor, slope.descriptor, result.descriptor
    )
    if primitive.is_reference:
        raise Declined("oneDNN has no quick prelu for a slope of this shape")
    builder.require_finite(node.inputs[1])  # oneDNN multiplies it by zero where the input is positive.
    builder.run(primitive, {Argument.SOURCE: source, Argument.WEIGHTS: slope, Argument.DESTINATION: result})
    return builder.finish(primitive)
