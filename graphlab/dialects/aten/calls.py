"""What a node keeps of a call beside its attributes: how each tensor lay in memory, and the state that it ran in.

A value is a whole block of memory, and an operand is a window on one. So a view needs no node, a write through a view
gives a new value of the whole block, and every kernel meets the strides that it met when it was recorded.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from graphlab.ir.errors import GraphError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, Shape, TensorType

CALL = "_call"
"""The attribute that holds a ``Call``."""
ALIGNMENT = 64
DTYPES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "complex64", "complex128"),
    *(
        "float16",
        "bfloat16",
        "float32",
        "float64",
        "float8_e4m3fn",
        "float8_e4m3fnuz",
        "float8_e5m2",
        "float8_e5m2fnuz",
    ),
)
"""Those that PyTorch and NumPy both have, under the same names."""


class Layout(NamedTuple):
    """Strides are in elements. ``misalignment`` is how many bytes past a multiple of 64 the first element lay."""

    dtype: str
    shape: Shape
    strides: tuple[int, ...]
    device: str = "cpu"
    misalignment: int = 0

    @property
    def type(self) -> TensorType:
        return _type(self.dtype, self.shape)

    @property
    def span(self) -> int:
        """How many elements lie from its first to its last, gaps included."""
        return _span(self.shape, self.strides)

    @property
    def overlaps_itself(self) -> bool:
        return _overlaps_itself(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        return self.span == math.prod(self.shape) and not self.overlaps_itself


@lru_cache(4096)
def _type(dtype: str, shape: Shape) -> TensorType:
    import ml_dtypes

    return TensorType(shape, getattr(ml_dtypes, dtype, None) or np.dtype(dtype))


@lru_cache(4096)
def _span(shape: Shape, strides: tuple[int, ...]) -> int:
    return 0 if 0 in shape else 1 + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


@lru_cache(4096)
def _overlaps_itself(shape: Shape, strides: tuple[int, ...]) -> bool:
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


class Window(NamedTuple):
    """An operand, which starts ``offset`` bytes into one of the call's blocks."""

    block: int
    offset: int
    layout: Layout
    is_conjugate: bool = False
    is_negative: bool = False


class Result(NamedTuple):
    """An output, with the ``layout`` of its value: a block that was written to, or one of the tensors returned.

    A tensor that is returned has the layout ``returned``, which covers the same memory.
    """

    number: int
    layout: Layout
    returned: Layout | None = None


class Call(NamedTuple):
    """The first ``blocks`` are the node's inputs. The others are only measured or overwritten, and hold nothing."""

    overload: str
    blocks: tuple[Layout, ...]
    operands: Mapping[str, Window | list[Window | None]]
    results: tuple[Result, ...]
    random: tuple[str, Array] | None = None
    """A device, and the state that its generator was in."""
    is_grad_enabled: bool = False
    default_dtype: str = "float32"
    expected: Array = None
    """For a guard: what the recorded code was given."""
    autocast: tuple[tuple[str, str], ...] = ()
    """For an operator of another library, which may call PyTorch's: each device that had autocast on, with its type."""


def _layout(parts: Any) -> Layout:
    layout = Layout(*parts)
    layout = layout._replace(shape=tuple(layout.shape), strides=tuple(layout.strides))
    numbers = (*layout.shape, *layout.strides, layout.misalignment)
    is_sound = all(type(number) is int and number >= 0 for number in numbers) and layout.misalignment < ALIGNMENT
    if not (is_sound and layout.dtype in DTYPES and len(layout.shape) == len(layout.strides)):
        raise ValueError(f"{parts!r:.80} is not a layout")
    return layout


def as_call(parts: Any) -> Call:
    """From the plain tuples that a file has."""
    if isinstance(parts, Call):
        return parts

    def window(item: Any) -> Any:
        if isinstance(item, list):
            return [part and window(part) for part in item]
        return Window(range(len(call.blocks))[item[0]], item[1], _layout(item[2]), *item[3:])

    try:
        call = Call(*parts)
        return call._replace(
            blocks=tuple(map(_layout, call.blocks)),
            operands={name: window(item) for name, item in call.operands.items()},
            results=tuple(Result(index, _layout(own), given and _layout(given)) for index, own, given in call.results),
        )
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise GraphError(f"its record of PyTorch's call is damaged: {error}") from None


def call_of(node: Node) -> Call:
    return as_call(node.attrs.get(CALL))


def seen_as(array: Array, layout: Layout, shape: Shape, strides: Sequence[int], offset: int = 0) -> Array:
    """What another window shows of the memory in which ``array`` has ``layout``."""
    memory = np.zeros(layout.span, array.dtype)
    np.ndarray(layout.shape, array.dtype, memory, 0, [step * array.itemsize for step in layout.strides])[...] = array
    return np.ndarray(shape, array.dtype, memory, offset, [step * array.itemsize for step in strides])


def shaped_like(array: Array, source: Value, target: Value) -> Array:
    """Two recordings may have given one operator's result the shapes of different views of it."""
    nodes = [value.producer for value in (source, target) if value.producer and value.producer.is_pytorch]
    results = [
        x
        for node, value in zip(nodes, (source, target), strict=False)
        for x in call_of(node).results[value.index :][:1]
    ]
    if len(results) < 2:
        return array
    (_, theirs, given), (_, ours, wanted) = results
    is_alike = given and wanted and given[1:3] == wanted[1:3] and theirs[1:3] != ours[1:3]
    return seen_as(array, theirs, ours.shape, ours.strides) if is_alike else array
