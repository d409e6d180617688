"""Keeps sizes free in the exported graph.

Compositions see only integers, so each is run at several input sizes. A number that changes between these probes is
explained by the shapes of the tensors at hand, and computed from them when the model runs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TypeAlias, TypeVar

from graphlab.formats.onnx.writer.emitter import Emitted, Emitter, Size
from graphlab.ir.errors import UnsupportedError

Axis: TypeAlias = tuple[Emitted, int]
T = TypeVar("T")
_MOST_AXES = 12


class SizeDependent(UnsupportedError):
    """A node that cannot be written for all the sizes that its inputs may have."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(f"it cannot be exported with free sizes{reason}; give fixed shapes with save(inputs=...)")


def is_fixed(size: Size) -> bool:
    return len(set(size)) == 1


def same(items: Sequence[T]) -> T:
    """The one value that something has at every probe."""
    if any(item != items[0] for item in items[1:]):
        raise SizeDependent
    return items[0]


def size_vector(emit: Emitter, sizes: Sequence[Size], near: Sequence[Emitted]) -> Emitted | list[int]:
    """The sizes as numbers if they are fixed, and otherwise as a tensor computed from the shapes of those ``near``."""
    if all(map(is_fixed, sizes)):
        return [size[0] for size in sizes]
    axes: dict[Size, Axis] = {}
    for wire in near:
        for axis, size in enumerate(wire.sizes):
            if not is_fixed(size) and (size in sizes or len(axes) < _MOST_AXES):
                axes.setdefault(size, (wire, axis))
    parts = [size[:1] if is_fixed(size) else _computed(emit, size, axes) for size in sizes]
    return Emitted(emit("Concat", *parts, axis=0))


def _formulas(known: Sequence[Size]) -> Iterator[tuple[str, tuple[Size, ...], Size]]:
    """Products, sums and differences of sizes, the simplest first, each with its operator, operands and value."""
    for count in range(1, 5):
        for operands in itertools.combinations_with_replacement(known, count):
            yield "Mul", operands, tuple(map(math.prod, zip(*operands, strict=True)))
            yield "Add", operands, tuple(map(sum, zip(*operands, strict=True)))
            if count == 2:
                yield "Sub", operands, tuple(a - b for a, b in zip(*operands, strict=True))


def _line_through(values: Size, size: Size) -> tuple[Fraction, Fraction] | None:
    """The slope and the offset with which ``size`` follows ``values``, if it does."""
    other = next((probe for probe, value in enumerate(values) if value != values[0]), None)
    if other is None:
        return None
    slope = Fraction(size[other] - size[0], values[other] - values[0])
    offset = size[0] - slope * values[0]
    return (slope, offset) if all(slope * x + offset == y for x, y in zip(values, size, strict=True)) else None


def _computed(emit: Emitter, size: Size, axes: dict[Size, Axis]) -> str:
    for op, operands, values in _formulas([size] if size in axes else list(axes)):
        if line := _line_through(values, size):
            lengths = [emit("Gather", emit("Shape", axes[operand][0]), [axes[operand][1]]) for operand in operands]
            result, divisor = lengths[0], math.lcm(*(part.denominator for part in line))
            for length in lengths[1:]:
                result = emit(op, result, length)
            for step, number, neutral in (
                ("Mul", line[0] * divisor, 1),
                ("Add", line[1] * divisor, 0),
                ("Div", divisor, 1),
            ):
                result = result if number == neutral else emit(step, result, [int(number)])
            return result
    raise SizeDependent
