"""How a generated kernel walks memory: the order of its axes, and each tensor's strides along them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from graphlab.backends.base import Group, Strides, dense_strides, row_major
from graphlab.backends.fusion.expressions import Expression, Expressions, Operand, lined_up
from graphlab.backends.fusion.grouping import ROW_OPERATORS, row_axes
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, DType, Shape


class Strided(NamedTuple):
    """An operand, with a stride for each of the kernel's axes. Its ``home`` is a value, or a place of the backend's."""

    home: Any
    dtype: DType
    strides: Strides
    offset: int = 0


class Axis(NamedTuple):
    size: int
    strides: Strides
    """One for each tensor."""


class Walk(NamedTuple):
    """One launch's work. The ``outer`` axes count rows, which lie along the ``inner`` ones; the last is fastest."""

    expressions: tuple[Expression, ...]
    tensors: Sequence[Strided]
    stores: tuple[tuple[int, int], ...]
    """An expression, and the tensor that it is written to."""
    outer: list[Axis]
    inner: list[Axis]
    is_along_rows: bool
    """Whether neighbours in memory are in one row."""

    @property
    def rows(self) -> int:
        return math.prod(axis.size for axis in self.outer)

    @property
    def length(self) -> int:
        return math.prod(axis.size for axis in self.inner)

    @property
    def fastest(self) -> Axis:
        return (self.inner if self.is_along_rows else self.outer)[-1]


def group_walks(group: Group) -> tuple[list[Walk], dict[Value, Strides]]:
    """With the layouts of the results. Those lie as the largest input does, so images stay channels-last."""
    node = group.nodes[0]
    if node.op == "reshape" and len(group.nodes) == 1:
        return [copy_walk(node.inputs[0], group.strides[node.inputs[0]], node.outputs[0])], {}
    shape = _shape_of(group.nodes)
    lead = max(group.inputs, key=lambda value: (not value.constant and value.type.size > 1, value.type.size))
    order = _order(_stretched(lead.type.shape, group.strides[lead], len(shape)))
    layouts = {value: _layout(value.type.shape, order) for value in group.outputs}
    strides = {value: group.strides[value] for value in group.inputs} | layouts
    return fused_walks(group.nodes, group.outputs, strides, order=order), layouts


def fused_walks(
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    strides: Mapping[Value, Strides],
    homes: Mapping[Value, Any] | None = None,
    order: Sequence[int] | None = None,
) -> list[Walk]:
    """One, or one for each part of a join. ``homes`` has the tensors that lie outside their own arrays.

    Without rows or a join, an input may lie where an output does, if the two have one dtype and layout.
    """
    shape = _shape_of(nodes)
    concat = next((node for node in nodes if node.op == "concat"), None)
    axis = concat.attrs["axis"] - concat.outputs[0].type.ndim + len(shape) if concat else 0
    walks, start = [], 0
    for number, part in enumerate(concat.inputs if concat else outputs[:1]):
        sizes = _padded(part.type.shape, len(shape)) if concat else shape
        expressions = Expressions(nodes, frozenset() if concat else _row_axes(nodes, shape), number)
        stores = [expressions.of(value) for value in outputs]
        written = [Operand(value, lined_up(value.producer or nodes[0], value)) for value in outputs]
        tensors = []
        for value, lined, is_part in (*expressions.operands, *written):
            steps = _stretched(lined, strides[value], len(shape))
            offset = start * steps[axis] if concat and not is_part else 0
            tensors.append(Strided((homes or {}).get(value, value), value.type.dtype, steps, offset))
        if math.prod(sizes) > 0:
            axes = [(each, each - len(shape) in expressions.axes) for each in order or range(len(shape))]
            walks.append(_walk(expressions.items, stores, tensors, sizes, axes))
        start += sizes[axis] if concat else 0
    return walks


def copy_walk(source: Value, strides: Strides, target: Any) -> Walk:
    """Into row-major order."""
    shape, dtype = source.type.shape, source.type.dtype
    tensors = [Strided(source, dtype, strides), Strided(target, dtype, row_major(shape))]
    load = Expression("load", (), dtype, attrs=(("operand", 0),))
    return _walk([load], [0], tensors, shape, [(axis, False) for axis in range(len(shape))])


def cast_walk(source: Array, target: Array) -> Walk:
    """Between row-major arrays of one shape."""
    tensors = [Strided(array, array.dtype, (1,)) for array in (source, target)]
    load = Expression("load", (), source.dtype, attrs=(("operand", 0),))
    cast = Expression("cast", (0,), target.dtype, attrs=(("dtype", None),))
    return _walk([load, cast], [1], tensors, (source.size,), [(0, False)])


def row_products_walk(node: Node, strides: Mapping[Value, Strides], target: Any) -> Walk:
    """A ``matmul`` as sums of elementwise products, into row-major order. It suits one row for each matrix."""
    (left, right), result = node.inputs, node.outputs[0].type
    a, b = (_stretched(value.type.shape, strides[value], result.ndim) for value in node.inputs)
    tensors = [
        Strided(left, result.dtype, (*a[:-1], 0, a[-1])),
        Strided(right, result.dtype, (*b[:-2], 0, b[-1], b[-2])),
        Strided(target, result.dtype, (*row_major(result.shape), 0)),
    ]
    loads = [Expression("load", (), result.dtype, attrs=(("operand", number),)) for number in (0, 1)]
    expressions = [*loads, Expression("multiply", (0, 1), result.dtype), Expression("sum", (2,), result.dtype, True)]
    *outer, columns, depth = ((axis, axis == result.ndim) for axis in range(result.ndim + 1))
    order = [*outer, depth, columns] if b[-1] == 1 else [*outer, columns, depth]
    return _walk(expressions, [3], tensors, (*result.shape, left.type.shape[-1]), order)


def _shape_of(nodes: Sequence[Node]) -> Shape:
    values = [(node.inputs if node.op in ROW_OPERATORS else node.outputs)[0] for node in nodes]
    rank = max(value.type.ndim for node in nodes for value in (*node.inputs, *node.outputs))
    return _padded(max(values, key=lambda value: value.type.size).type.shape, rank)


def _row_axes(nodes: Sequence[Node], shape: Shape) -> frozenset[int]:
    """A node may give one number for each row though the reduction that it follows is in another kernel."""
    if reducer := next((node for node in nodes if node.op in ROW_OPERATORS), None):
        return row_axes(reducer)
    least = _padded(min((node.outputs[0].type for node in nodes), key=lambda type: type.size).shape, len(shape))
    return frozenset(axis for axis in range(-len(shape), 0) if least[axis] != shape[axis])


def _padded(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def _stretched(shape: Shape, strides: Strides, rank: int) -> Strides:
    """The strides of a tensor that is broadcast to a higher rank. ``shape`` may end in ones that ``strides`` lacks."""
    own = [0 if size == 1 else strides[axis] for axis, size in enumerate(shape)]
    return (0,) * (rank - len(shape)) + tuple(own)


def _order(strides: Strides) -> list[int]:
    """The axes from the slowest to the fastest. Those along which the tensor does not advance keep their places."""
    advancing = iter(sorted((axis for axis, step in enumerate(strides) if step > 0), key=lambda axis: -strides[axis]))
    return [next(advancing) if step > 0 else axis for axis, step in enumerate(strides)]


def _layout(shape: Shape, order: Sequence[int]) -> Strides:
    missing = len(order) - len(shape)
    return dense_strides(shape, [axis - missing for axis in order if axis >= missing])


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    merged: list[Axis] = []
    for axis in axes:
        if merged and all(
            wide == step * axis.size for wide, step in zip(merged[-1].strides, axis.strides, strict=True)
        ):
            merged[-1] = Axis(merged[-1].size * axis.size, axis.strides)
        else:
            merged.append(axis)
    return merged


def _walk(
    expressions: Sequence[Expression],
    stores: Sequence[int],
    tensors: Sequence[Strided],
    sizes: Shape,
    order: Sequence[tuple[int, bool]],
) -> Walk:
    """``order`` has each axis, and whether rows lie along it. The last of ``tensors`` are those that it ``stores``."""
    order = [(axis, is_inner) for axis, is_inner in order if sizes[axis] != 1]
    axes = [(Axis(sizes[axis], tuple(each.strides[axis] for each in tensors)), is_inner) for axis, is_inner in order]
    outer, inner = (_merged([axis for axis, is_inner in axes if is_inner == side]) for side in (False, True))
    is_along_rows = bool(inner) and order[-1][1]
    if not (outer or is_along_rows):
        outer = [Axis(1, (1,) * len(tensors))]
    written = tuple(zip(stores, range(len(tensors) - len(stores), len(tensors)), strict=True))
    return Walk(tuple(expressions), tensors, written, outer, inner, is_along_rows)
