"""What convolutions and matrix products share: folding, weights, int8, and the choice of post-ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphlab.backends.base import Declined, Kernel
from graphlab.backends.onednn.buffers import FLOAT, Buffer
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument
from graphlab.backends.onednn.epilogue import (
    Binary,
    Operation,
    PostOps,
    Unary,
    as_vector,
    grid_of,
    read_operations,
    settle_operands,
)
from graphlab.backends.onednn.integers import IntegerWeights, channel_axis
from graphlab.backends.onednn.library import library
from graphlab.backends.onednn.primitives import Attributes, Descriptor, DnnlPrimitive, first_optimized
from graphlab.backends.onednn.weights import ConstantWeights, GivenWeights, VaryingWeights, Weights
from graphlab.ir.node import Node, Value
from graphlab.ir.records import Record
from graphlab.ir.types import Array, Shape

INT8, UINT8, INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)
_BOUNDING = (Algorithm.CLIP, Algorithm.HARD_SIGMOID)
_LARGEST_REGROUPED = 2.0**16
"""A larger factor might overflow the weights, and a larger bias may be there to round the sum."""


class Product(Record):
    """A chain's head, as its primitive sees it."""

    node: Node
    source: Buffer
    destination: Buffer
    channel_axis: int
    """Of the destination."""
    arrange: Callable[[Buffer], Buffer]
    """Brings the weights into oneDNN's shape."""
    channel_mask: int
    """The axes of those that hold the output channels, as bits."""
    bias_shape: Shape
    create: Callable[[Descriptor, Descriptor, Descriptor | None, Descriptor, Attributes], DnnlPrimitive]
    """Given the source, weights, bias and destination."""
    packs: bool = True
    """Whether weights that are not a constant matrix are worth reordering on each call."""


def source_of(builder: KernelBuilder, node: Node) -> Buffer:
    """A product's first input, from before the ``dequantize`` or padding that the group has taken in."""
    feeder = feeder_of(builder, node)
    return builder.input((feeder or node).inputs[0])


def feeder_of(builder: KernelBuilder, node: Node) -> Node | None:
    return node.inputs[0].producer if node.inputs[0].producer in builder.group.nodes else None


def tail_of(builder: KernelBuilder, head: Node) -> Sequence[Node]:
    nodes = builder.group.nodes
    return nodes[nodes.index(head) + 1 :]


def unsigned(builder: KernelBuilder, source: Buffer) -> tuple[Buffer, int]:
    """Dense 8-bit levels as unsigned ones, and how far they were shifted for that."""
    if source.dtype == UINT8:
        return source, 0
    shifted = builder.temporary(source.shape, UINT8, source.strides)
    builder.compute(lambda levels, out: np.bitwise_xor(levels, 128, out=out), replace(source, dtype=UINT8), shifted)
    return shifted, 128


def _affine_terms(step: Operation, axis: int) -> tuple[Array, Array] | None:
    """A step that multiplies each channel by a constant and adds another. A division stays, to remain exact."""
    if isinstance(step, Unary):
        return (np.float32(step.alpha), np.float32(step.beta)) if step.algorithm == Algorithm.LINEAR else None
    vector = as_vector(step.operand, axis) if step.operand.is_constant else None
    if vector is None or step.algorithm == Algorithm.DIVIDE:
        return None
    if step.algorithm == Algorithm.MULTIPLY:
        return vector.array(), np.float32(0)
    return np.float32(1), vector.array() if step.algorithm == Algorithm.ADD else -vector.array()


def _are_round_numbers(weights: Array) -> bool:
    """Whether a sample is small integers times a power of two, as in a blur. Their products may well be exact."""
    sample = weights.flat[:: weights.size // 1021 + 1]
    scaled = np.ldexp(sample, 12 - np.frexp(np.abs(sample).max())[1])
    return bool((scaled == np.rint(scaled)).all())


def _fold(product: Product, operations: list[Operation], may_be_exact: bool) -> tuple[Array, Array]:
    """Take the leading constant steps off ``operations``, as a factor and a bias for each channel.

    That changes the order of rounding, so a product that ``may_be_exact`` takes nothing but one bias.
    """
    channels = product.destination.shape[product.channel_axis]
    factor, bias = np.ones(channels, FLOAT), np.zeros(channels, FLOAT)
    while operations and (terms := _affine_terms(operations[0], product.channel_axis)):
        is_regrouped = bias.any() or np.any(terms[0] != 1)
        is_moderate = np.abs(bias).max() < _LARGEST_REGROUPED and np.abs(factor * terms[0]).max() < _LARGEST_REGROUPED
        if is_regrouped and (may_be_exact or not is_moderate):
            break
        factor, bias = factor * terms[0], bias * terms[0] + terms[1]
        del operations[0]
    return factor, bias


def _may_be_exact(product: Product) -> bool:
    """Weights that vary may be anything. An int8 product is scaled after its exact sum, so folding spares that."""
    weights = product.node.inputs[1].constant
    if not (weights and _is_packed_once(product)):
        return True
    return product.source.dtype == FLOAT and weights.prepared("round numbers", _are_round_numbers)


def _bias(builder: KernelBuilder, product: Product, operations: list[Operation], folded: Array) -> Buffer | None:
    """The folded bias, or else a vector that the first of ``operations`` adds."""
    if folded.any():
        builder.packed_bytes += folded.nbytes
        return Buffer.holding(folded.reshape(product.bias_shape))
    first = operations[0] if operations else None
    if isinstance(first, Binary) and first.algorithm == Algorithm.ADD and not first.grid:
        vector = as_vector(first.operand, product.channel_axis)
        if vector and vector.size == len(folded) and vector.dtype == FLOAT:
            del operations[0]
            return builder.laid_out(vector, role="bias").viewed_as(product.bias_shape)
    return None


def _float_weights(builder: KernelBuilder, product: Product, factor: Array) -> Weights:
    value = product.node.inputs[1]
    if not (value.constant and _is_packed_once(product)):
        return (VaryingWeights if product.packs else GivenWeights)(product.arrange(builder.input(value)))

    def arrange(array: Array) -> Array:
        return product.arrange(Buffer.holding(array)).array()

    factors = (factor, product.channel_mask) if (factor != 1).any() else None
    return ConstantWeights(value.constant, _arranged_shape(product), FLOAT, arrange, product.node.op, factors=factors)


def _is_packed_once(product: Product) -> bool:
    weight = product.node.inputs[1]
    return weight.constant is not None and (product.packs or math.prod(weight.type.shape[:-2]) == 1)


def _arranged_shape(product: Product) -> Shape:
    shape = product.node.inputs[1].type.shape
    return product.arrange(Buffer(0, shape, (0,) * len(shape), FLOAT)).shape


def _integer_operands(
    builder: KernelBuilder, product: Product, factor: Array
) -> tuple[Weights, dict[int, Buffer], Attributes]:
    """The weights of an int8 product, and its source with the scales and zero point that give real numbers."""
    node, source, weights = product.node, product.source, IntegerWeights.of(product.node)
    assert weights is not None

    def arrange(levels: Array) -> Array:
        return product.arrange(Buffer.holding(weights.centred(levels).astype(INT8, copy=False))).array()

    # Without VNNI, oneDNN halves the weights of a signed source, which loses their last bit.
    source, shift = (source, 0) if library().has_vnni else unsigned(builder, source)
    feeder = feeder_of(builder, node)
    scales = factor * weights.channel_scales(channel_axis(node)) * np.float32(grid_of(feeder).scale if feeder else 1)
    arguments = {Argument.SOURCE: source, Argument.SCALES_OF | Argument.WEIGHTS: Buffer.holding(scales)}
    attributes = Attributes(scales=((Argument.WEIGHTS, product.channel_mask),))
    if zero_point := _zero_point(builder, (feeder or node).inputs[2], shift):
        arguments[Argument.ZERO_POINTS_OF | Argument.SOURCE] = zero_point
        attributes = attributes._replace(zero_points=(Argument.SOURCE,))
    # Packed weights end in sums that make up for the source's sign and zero point, and oneDNN does not check for them.
    variant = node.op, weights.variant, source.dtype, attributes.zero_points
    packing = ConstantWeights(weights.levels, _arranged_shape(product), INT8, arrange, variant)
    return packing, arguments, attributes


def _zero_point(builder: KernelBuilder, value: Value, shift: int) -> Buffer | None:
    """As the 32-bit integer that oneDNN reads, unless it is known to be zero."""
    if value.constant:
        level = value.constant.array().item() + shift
        return Buffer.holding(np.array([level], INT32)) if level else None
    widened = builder.temporary((1,), INT32)
    builder.compute(partial(np.add, INT32.type(shift)), builder.input(value).viewed_as((1,)), widened)
    return widened


def _addend_to_overwrite(builder: KernelBuilder, operations: Sequence[Operation], destination: Buffer) -> Binary | None:
    """An addition whose operand nothing else needs, and that lies exactly as the result will."""
    group = builder.group
    for position, step in enumerate(operations):
        if isinstance(step, Binary) and step.algorithm == Algorithm.ADD and isinstance(step.operand.home, Value):
            operand, value = step.operand, step.operand.home
            is_spare = value in group.expendable and sum(node.inputs.count(value) for node in group.nodes) == 1
            is_alike = operand.shape == destination.shape and operand.dtype.itemsize == destination.dtype.itemsize
            if is_spare and is_alike and isinstance(destination.home, Value) and (position == 0 or step.grid):
                return step
    return None


def _misreads_operands(primitive: DnnlPrimitive, product: Product) -> bool:
    """The int8 kernels before AVX-512 load the last, partial vector of a depthwise post-op's operand wrongly."""
    is_ragged = product.node.attrs.get("groups", 1) > 1 and product.destination.shape[1] % 8 != 0
    return is_ragged and primitive.implementation.startswith("jit_uni_int8")


def finish_product(builder: KernelBuilder, product: Product) -> Kernel:
    """The kernel of a product and the chain after it."""
    node, source, destination = product.node, product.source, product.destination
    is_int8 = source.dtype != FLOAT
    reshaping = partial(builder.reshaped, shape=destination.shape, role="operand")
    is_rescaled = is_int8 and node.op != "integer_matmul"
    operations = read_operations(builder, tail_of(builder, node), node.outputs[0], reshaping, is_rescaled)
    factor, folded_bias = _fold(product, operations, _may_be_exact(product))
    bias = _bias(builder, product, operations, folded_bias)
    if is_int8:
        weights, arguments, attributes = _integer_operands(builder, product, factor)
        source = arguments[Argument.SOURCE]
    else:
        weights, arguments, attributes = _float_weights(builder, product, factor), {}, Attributes()
        if destination.dtype != FLOAT:  # Only the int8 kernels can store 8 bits.
            destination = builder.temporary(destination.shape, FLOAT, destination.strides)

    operations = settle_operands(builder, operations, destination, product.channel_axis)
    addend = _addend_to_overwrite(builder, operations, destination)
    choices = [PostOps.of(operations, addend), PostOps.of(operations)][: 1 + bool(addend)]

    def create(post_ops: PostOps, weights: Descriptor) -> DnnlPrimitive:
        described = source.descriptor, weights, bias.descriptor if bias else None, destination.descriptor
        return product.create(*described, attributes._replace(post_ops=post_ops.entries))

    choice, best = first_optimized(partial(weights.primitive, partial(create, post_ops)) for post_ops in choices)
    if best.is_reference and len(builder.group.nodes) > 1:
        raise Declined(f"oneDNN has no quick {best.kind.removesuffix('_forward')} that fuses these, for these shapes")
    if not (is_int8 or best.is_generated) and any(step.algorithm in _BOUNDING for step in operations):
        raise Declined("for these shapes, oneDNN's fused kernel would turn a NaN into a bound")
    if _misreads_operands(best, product) and any(isinstance(step, Binary) for step in operations):
        raise Declined("on this CPU, oneDNN's grouped int8 convolution fuses an operand only for channels in eights")
    if addend and choice == 0 and isinstance(addend.operand.home, Value):
        builder.overwrites[builder.group.outputs[0]] = addend.operand.home
    primitive, packed = weights.supply(builder, partial(create, choices[choice]))
    arguments |= {Argument.SOURCE: source, Argument.WEIGHTS: packed, Argument.DESTINATION: destination}
    if bias:
        arguments[Argument.BIAS] = bias
    builder.run(primitive, {**arguments, **choices[choice].arguments})
    if destination is not product.destination:
        builder.cast(destination, product.destination)
    return builder.finish(primitive, precision="int8" if is_int8 else "")
