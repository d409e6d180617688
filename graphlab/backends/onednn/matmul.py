"""Matrix products in float32 and int8, and the choice between oneDNN's kernels and generated ones."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np

from graphlab.backends.base import Declined, Group, Kernel
from graphlab.backends.native.attention import attention_kernel
from graphlab.backends.native.processor import processor
from graphlab.backends.native.product import product_kernel, row_products_kernel
from graphlab.backends.native.weights import is_compact
from graphlab.backends.onednn.buffers import Buffer
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Argument
from graphlab.backends.onednn.integers import IntegerWeights, weight_bounds
from graphlab.backends.onednn.library import current_team
from graphlab.backends.onednn.primitives import PLAIN, Attributes, Descriptor, DnnlPrimitive
from graphlab.backends.onednn.products import INT8, INT32, Product, finish_product, source_of, unsigned
from graphlab.backends.onednn.weights import ConstantWeights
from graphlab.ir.node import Node
from graphlab.ir.types import Array

LARGEST = 2**31 - 1
TOO_LARGE = "oneDNN's kernels address tensors of less than 2 GiB"
_FEW_ROWS = 16
_EXACT_DEPTH = 2**24 // (255 * 128)


def create_matmul(
    source: Descriptor, weights: Descriptor, bias: Descriptor | None, result: Descriptor, attributes: Attributes
) -> DnnlPrimitive:
    return DnnlPrimitive.of("matmul", source, weights, bias, result, attributes=attributes)


def as_matrices(builder: KernelBuilder, buffer: Buffer, ndim: int, role: str = "input") -> Buffer:
    """An operand of rank ``ndim`` that needs no copy if its rows or its columns are contiguous."""
    buffer = buffer.viewed_as((1,) * (ndim - buffer.ndim) + buffer.shape)
    axes = zip(buffer.shape[-2:], buffer.strides[-2:], strict=True)
    if buffer.is_describable and any(stride == 1 and size > 1 for size, stride in axes):
        return buffer
    return builder.laid_out(buffer, role=role)


def attention(builder: KernelBuilder, node: Node) -> Kernel:
    return replace(attention_kernel(builder.group, current_team()), backend="onednn")


def _can_be_generated(group: Group, node: Node) -> bool:
    try:
        processor()
    except Declined:
        return False
    return node.op == "matmul" and node is group.nodes[0]


def _is_quicker_generated(group: Group, node: Node) -> bool:
    """On many rows of float32, oneDNN is as quick with AVX-512, and quicker if the left matrix is transposed."""
    if not _can_be_generated(group, node):
        return False
    left, right = node.inputs
    rows, is_transposed = math.prod(left.type.shape[:-1]), group.strides[left][-1] != 1
    return is_compact(right) or rows <= _FEW_ROWS or (processor().lanes < 16 and not is_transposed)


def matmul(builder: KernelBuilder, node: Node) -> Kernel:
    """With one matrix on the right, the whole batch is one product."""
    if builder.group.outputs[0].type.dtype == INT32:
        return _exact_integer_matmul(builder, node)
    if _is_quicker_generated(builder.group, node) and (kernel := product_kernel(builder.group, current_team())):
        return replace(kernel, backend="onednn")
    if _can_be_generated(builder.group, node) and (kernel := row_products_kernel(builder.group, current_team())):
        return replace(kernel, backend="onednn")
    if node.inputs[1].type.nbytes > LARGEST:
        raise Declined(TOO_LARGE)
    source, right, shape = source_of(builder, node), node.inputs[1], node.outputs[0].type.shape
    is_single = math.prod(right.type.shape[:-2]) == 1
    if is_single:
        shape = (math.prod(shape[:-1]), shape[-1])
        source = builder.reshaped(source, (shape[0], source.shape[-1]))
    is_packed = is_single and right.constant is not None
    source = builder.laid_out(source) if is_packed else as_matrices(builder, source, len(shape))

    def arrange(weights: Buffer) -> Buffer:
        weights = weights.viewed_as(weights.shape[-2:]) if is_single else weights
        return weights if is_packed else as_matrices(builder, weights, len(shape), "weights")

    channels = (1,) * (len(shape) - 1) + shape[-1:]
    product = Product(
        node,
        source,
        builder.output(builder.group.outputs[0]).viewed_as(shape),
        channel_axis=len(shape) - 1,
        arrange=arrange,
        channel_mask=1 << (len(shape) - 1),
        bias_shape=channels,
        create=create_matmul,
        packs=False,
    )
    return finish_product(builder, product)


def _exact_integer_matmul(builder: KernelBuilder, node: Node) -> Kernel:
    """A sum of products whose weights do not saturate, and whose depth keeps them exact in float32.

    oneDNN passes some results through float32, and the source's zero point always, so that is left to NumPy.
    """
    weights, (depth, columns) = IntegerWeights.of(node), node.inputs[1].type.shape
    assert weights is not None
    rows = node.inputs[0].type.size // depth
    source, shift = unsigned(builder, builder.laid_out(builder.input(node.inputs[0])).viewed_as((rows, depth)))
    result = builder.output(node.outputs[0]).viewed_as((rows, columns))
    (low, high), (least, most) = weights.extremes(), weight_bounds()
    layers = range(max(math.ceil(low / least), math.ceil(high / most), 1))

    def part(start: int, layer: int, levels: Array) -> Array:
        centred = weights.centred(levels)[start : start + _EXACT_DEPTH].astype(np.int16)
        return np.clip(centred - np.clip(centred, least * layer, most * layer), least, most).astype(INT8)

    target = result
    for number, (start, layer) in enumerate(itertools.product(range(0, depth, _EXACT_DEPTH), layers)):
        left = builder.laid_out(source.part(1, start, min(_EXACT_DEPTH, depth - start)))
        target = builder.temporary(result.shape, INT32) if number == 1 else target
        arrange = partial(part, start, layer)
        packing = ConstantWeights(
            weights.levels, (left.shape[1], columns), INT8, arrange, weights.variant, (start, layer)
        )
        create = partial(create_matmul, left.descriptor, bias=None, result=result.descriptor, attributes=PLAIN)
        primitive, packed = packing.supply(builder, create)
        builder.run(primitive, {Argument.SOURCE: left, Argument.WEIGHTS: packed, Argument.DESTINATION: target})
        if number:
            builder.compute(np.add, result, target, result)
    totals = weights.levels.prepared(
        ("column sums", weights.variant), lambda levels: weights.centred(levels).sum(axis=0, dtype=INT32)
    )
    builder.compute(
        lambda products, zero_point: np.subtract(products, totals * (zero_point.item() + shift), out=products),
        result,
        builder.input(node.inputs[2]),
    )
    return builder.finish(primitive, precision="int8")
