"""The elementwise nodes of a chain, as the operations that a primitive applies to its result before storing it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphlab.backends.onednn import codes
from graphlab.backends.onednn.buffers import FLOAT, Buffer
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.codes import Algorithm, Argument
from graphlab.backends.onednn.integers import Encoding
from graphlab.ir.node import Node, Value
from graphlab.ir.records import Record
from graphlab.ir.types import Array


class Unary(Record):
    algorithm: Algorithm
    alpha: float = 0.0
    beta: float = 0.0


class Binary(Record):
    """The result so far on the left, and ``operand``, which has the result's shape, on the right."""

    algorithm: Algorithm
    operand: Buffer
    grid: Encoding | None = None
    """What the levels of an 8-bit addend stand for."""


Operation: TypeAlias = Unary | Binary
Reshaping: TypeAlias = Callable[[Buffer], Buffer]
"""Brings a tensor of a node's shape into the shape that the primitive sees."""


def linear(factor: float = 1.0, shift: float = -0.0) -> Unary:
    """Adding a negative zero changes nothing, not even the sign of a zero."""
    return Unary(Algorithm.LINEAR, factor, shift)


def _unary(algorithm: Algorithm, *given: float, **attrs: float) -> list[Unary]:
    return [Unary(algorithm, *given, **attrs)]


ACTIVATIONS: Mapping[str, Callable[..., list[Unary]]] = {
    "relu": partial(_unary, Algorithm.RELU),
    "leaky_relu": partial(_unary, Algorithm.RELU),
    # oneDNN's own sigmoid gives 0 sooner than NumPy's, and so would give a logarithm other infinities.
    "sigmoid": lambda: [linear(-1.0), Unary(Algorithm.EXP), linear(shift=1.0), Unary(Algorithm.POWER, 1.0, -1.0)],
    "tanh": partial(_unary, Algorithm.TANH),
    "swish": partial(_unary, Algorithm.SWISH, 1.0),
    # With AVX-512, GELU overflows above 1.7e38. Multiplying by ``0 * x + 1`` has the step redone at an infinity.
    "gelu": lambda: [Unary(Algorithm.GELU), Unary(Algorithm.HARD_SWISH, 0.0, 1.0)],
    "gelu_tanh": partial(_unary, Algorithm.GELU_TANH),
    "hard_sigmoid": partial(_unary, Algorithm.HARD_SIGMOID),
    "hard_swish": partial(_unary, Algorithm.HARD_SWISH, 1 / 6, 0.5),
    "clip": lambda low, high: _unary(Algorithm.CLIP, min(low, high), high),
    "abs": partial(_unary, Algorithm.ABS),
    "sqrt": partial(_unary, Algorithm.SQRT),
    "negative": lambda: [linear(-1.0)],
}
ARITHMETIC = {
    "add": Algorithm.ADD,
    "subtract": Algorithm.SUBTRACT,
    "multiply": Algorithm.MULTIPLY,
    "divide": Algorithm.DIVIDE,
}


def read_operations(
    builder: KernelBuilder, nodes: Sequence[Node], start: Value, reshaping: Reshaping, is_rescaled: bool = False
) -> list[Operation]:
    """What ``nodes`` do to ``start``. A last ``quantize`` leaves its rounding and saturation to the store.

    If ``start`` is an int8 product that ``is_rescaled``, it has been rounded already, and a ``quantize`` may multiply.
    """
    operations: list[Operation] = []
    for node, running in zip(nodes, [start, *(node.outputs[0] for node in nodes)], strict=False):

        def binary(algorithm: Algorithm, operand: Buffer, grid: Encoding | None = None, node: Node = node) -> Binary:
            return Binary(algorithm, reshaping(operand.broadcast_to(node.outputs[0].type.shape)), grid)

        if node.op in ACTIVATIONS:
            operations += ACTIVATIONS[node.op](**{name: float(value) for name, value in node.attrs.items()})
        elif node.op in ARITHMETIC:
            operations += _arithmetic(builder, node, running, binary)
        elif node.op == "batch_norm":
            algorithms = Algorithm.SUBTRACT, Algorithm.MULTIPLY, Algorithm.ADD
            operations += map(binary, algorithms, _batch_norm_terms(builder, node))
        elif node.op == "quantize":
            divide = binary(Algorithm.DIVIDE, builder.input(node.inputs[1]))
            if grid := Encoding.of(node):
                scaling = linear(1 / grid.scale) if is_rescaled else divide
                operations += [scaling, *_rounding(node, is_stored=node is nodes[-1])]
            else:
                operations += [divide, Unary(Algorithm.ROUND), binary(Algorithm.ADD, builder.input(node.inputs[2]))]
        elif node.op == "dequantize":
            operations.append(linear(grid_of(node).scale))
    return operations


def grid_of(node: Node) -> Encoding:
    grid = Encoding.of(node)
    assert grid is not None
    return grid


def _rounding(quantize: Node, is_stored: bool) -> Iterator[Unary]:
    """Inside a chain, levels are kept without their zero point, which the ``dequantize`` would only take off."""
    grid = grid_of(quantize)
    if not is_stored or grid.zero_point % 2:  # An odd shift would send ties the other way.
        yield Unary(Algorithm.ROUND)
    if not is_stored:
        bounds = np.iinfo(grid.dtype)
        yield Unary(Algorithm.CLIP, float(bounds.min - grid.zero_point), float(bounds.max - grid.zero_point))
    elif grid.zero_point:
        yield linear(shift=float(grid.zero_point))


def _arithmetic(
    builder: KernelBuilder, node: Node, running: Value, binary: Callable[..., Binary]
) -> Iterator[Operation]:
    is_reflected = node.inputs[0] is not running
    other, op = node.inputs[0 if is_reflected else 1], node.op
    if other is running and op == "multiply":
        yield Unary(Algorithm.SQUARE)
        return
    if is_reflected and op == "subtract":
        yield linear(-1.0)
        op = "add"
    if other.producer and other.producer in builder.group.nodes:
        yield binary(Algorithm.ADD, builder.input(other.producer.inputs[0]), grid_of(other.producer))
    elif other.constant and other.type.size == 1 and op != "divide":
        number = float(other.constant.array().item())
        yield linear(number) if op == "multiply" else linear(shift=number if op == "add" else -number)
    else:
        yield binary(ARITHMETIC[op], builder.input(other))


def _batch_norm_terms(builder: KernelBuilder, node: Node) -> list[Buffer]:
    """What to subtract, multiply by and add."""

    def compute(factor: Array, scale: Array, variance: Array) -> None:
        np.divide(scale, np.sqrt(variance + node.attrs["epsilon"]), out=factor)

    scale, bias, mean, variance = map(builder.input, node.inputs[1:])
    if scale.is_constant and variance.is_constant:
        factor = Buffer.holding(np.empty(scale.shape, FLOAT))
        compute(factor.home, scale.home, variance.home)
    else:
        factor = builder.temporary(scale.shape)
        builder.compute(compute, factor, scale, variance)
    return [vector.viewed_as(scale.shape + (1,) * (node.inputs[0].type.ndim - 2)) for vector in (mean, factor, bias)]


def as_vector(operand: Buffer, axis: int) -> Buffer | None:
    """An operand that varies along ``axis`` at most, as a vector of that length or of one."""
    distinct = operand.unbroadcast()
    return distinct.viewed_as((distinct.size,)) if distinct.size == distinct.shape[axis] else None


def settle_operands(
    builder: KernelBuilder, operations: Sequence[Operation], destination: Buffer, channel_axis: int
) -> list[Operation]:
    """Give every operand a form that all kernels take: a number, a vector of channels, or the result's layout."""

    def settled(operand: Buffer) -> Buffer:
        if as_vector(operand, channel_axis) and operand.unbroadcast().size < operand.size:
            return builder.laid_out(operand.unbroadcast(), role="operand")
        return builder.laid_out(operand, destination.strides, "operand")

    return [
        Binary(step.algorithm, settled(step.operand), step.grid) if isinstance(step, Binary) else step
        for step in operations
    ]


class PostOps(Record):
    entries: tuple[tuple[Any, ...], ...]
    arguments: Mapping[int, Buffer]

    @staticmethod
    def of(operations: Sequence[Operation], in_place: Binary | None = None) -> PostOps:
        """``in_place`` is an addition whose operand lies in the destination."""
        entries: list[tuple[Any, ...]] = []
        arguments = {}
        for step in operations:
            if isinstance(step, Unary):
                entries.append(("eltwise", step.algorithm, step.alpha, step.beta))
                continue
            scale, zero_point = (step.grid.scale, step.grid.zero_point) if step.grid else (1.0, 0)
            if step is in_place:
                entries.append(("sum", scale, zero_point, codes.DATA_TYPES[step.operand.dtype]))
                continue
            entries += [("eltwise", Algorithm.LINEAR, 1 / scale, float(-zero_point))] if step.grid else []
            entries.append(("binary", step.algorithm, step.operand.descriptor))
            arguments[Argument.POST_OP * len(entries) | Argument.SECOND_SOURCE] = step.operand
            entries += [("eltwise", Algorithm.LINEAR, scale, 0.0)] if step.grid else []
        return PostOps(tuple(entries), arguments)
