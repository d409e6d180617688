"""Finds how a product's matrix is really stored, behind the casts, transposes and dequantizing in its recipe."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from graphlab.backends.base import Declined, Strides
from graphlab.backends.fusion.walks import cast_walk
from graphlab.backends.native.fused import launch_of
from graphlab.backends.native.launch import Argument, bind_launches
from graphlab.backends.native.threads import Team
from graphlab.backends.native.unpacking import BYTE, CHUNK_BYTES, LONGEST_RUN, Levels, Storage
from graphlab.backends.native.vectors import FLOAT
from graphlab.ir.constant import SMALL, Constant
from graphlab.ir.node import Value
from graphlab.ir.pages import small_pages
from graphlab.ir.records import Record
from graphlab.ir.types import Array, DType, is_half

_SHORTEST_BLOCK = 16
_CACHED_BYTES = 4 << 20
"""Larger transposed weights come from memory about as fast without panels. A tied embedding is not held twice."""
_WHOLE = 62
"""The shift of a block that is as long as any column."""


class Weights(Record):
    storage: Storage
    arguments: Mapping[str, Argument]
    """What the kernels read."""
    packed_bytes: int = 0


def is_compact(value: Value) -> bool:
    """Whether it is a float32 matrix that is stored in fewer bits."""
    if not value.constant:
        return False
    source = _source_of(value.constant)[0]
    return is_half(source.type.dtype) or _is_dequantized(source)


def widening(constant: Constant, team: Team) -> Callable[[], Array] | None:
    """For float32 that is cast from 16 bits, a way to its array that is several times as quick as NumPy's."""
    recipe = constant.recipe
    if not (recipe and recipe.op == "cast" and constant.type.dtype == FLOAT and is_half(recipe.inputs[0].type.dtype)):
        return None

    def widen() -> Array:
        narrow = np.require(recipe.inputs[0].array(), requirements=["C", "A"])
        wide = np.empty(narrow.shape, FLOAT)
        try:
            launch = launch_of(cast_walk(narrow, wide), team)
        except Declined:
            return narrow.astype(FLOAT)
        bind_launches([launch], {}, None)()
        return wide

    return widen if constant.type.size > SMALL else None


def _is_dequantized(constant: Constant) -> bool:
    return constant.recipe is not None and constant.recipe.op in ("dequantize", "dequantize_packed")


def weights_of(value: Value, strides: Strides, panel_width: int | None) -> Weights | None:
    """Unless no kernel can read them. Given a ``panel_width``, float32 constants may be copied into such panels."""
    depth, columns = value.type.shape[-2:]
    if not value.constant:
        return _floats(value, FLOAT, (4 * strides[-2], 4 * strides[-1]), depth)
    source, is_transposed, rounding = _source_of(value.constant)
    if source.recipe and source.recipe.op == "dequantize_packed" and is_transposed and source.type.dtype == FLOAT:
        return _packed(source, rounding)
    if source.recipe and source.recipe.op == "dequantize" and (found := _dequantized(source, is_transposed, rounding)):
        return found
    if rounding != FLOAT and source.type.dtype == FLOAT:  # Only the cast has the rounded numbers.
        source, is_transposed = value.constant, False
    is_worth_panels = not is_transposed or source.type.nbytes <= _CACHED_BYTES
    if panel_width and source.type.dtype == FLOAT and is_worth_panels:
        return value.constant.prepared(("panels", panel_width), partial(_panels, panel_width))
    array = source.prepared("host", lambda array: np.require(array, requirements=["C", "A"]))
    array = array.reshape(-1, array.shape[-1]).T if is_transposed else array.reshape(-1, array.shape[-1])
    array = array[:depth, :columns]
    return _floats(array, array.dtype, array.strides, depth)


def _source_of(constant: Constant) -> tuple[Constant, bool, DType]:
    """The earliest form of a matrix; whether that is transposed; and what its numbers are rounded to on the way."""
    is_transposed, rounding = False, FLOAT
    while (recipe := constant.recipe) and recipe.inputs and (source := recipe.inputs[0]).type.ndim >= 2:
        if recipe.op == "transpose" and recipe.attrs["axes"] == (1, 0):
            is_transposed = not is_transposed
        elif recipe.op == "cast" and rounding == FLOAT == constant.type.dtype and is_half(source.type.dtype):
            rounding = source.type.dtype
        elif recipe.op == "cast" and source.type.dtype == FLOAT and _is_dequantized(source):
            pass
        elif recipe.op == "slice" and source.recipe and source.recipe.op == "dequantize_packed":
            rows, columns = recipe.attrs["ranges"]
            if rows != range(source.type.shape[0]) or columns != range(len(columns)):
                break
        elif (
            recipe.op not in ("identity", "stop_gradient", "reshape")
            or source.type.shape[-2:] != constant.type.shape[-2:]
        ):
            break
        constant = source
    return constant, is_transposed, rounding


def _panels(width: int, array: Array) -> Weights:
    matrix = array.reshape(array.shape[-2:])
    depth, columns = matrix.shape
    whole, tiles = columns // width, -(-columns // width)
    panels = small_pages(tiles * depth * width * FLOAT.itemsize).view(FLOAT).reshape(tiles, depth, width)
    panels[:whole] = matrix[:, : whole * width].reshape(depth, whole, width).swapaxes(0, 1)
    panels[whole:] = matrix[:, -width:]
    arguments = {"weights": panels, "weights stride": panels.strides[1]}
    return Weights(Storage(FLOAT, False, is_in_panels=True), arguments, panels.nbytes)


def _floats(home: Argument, dtype: DType, steps: Strides, depth: int) -> Weights | None:
    """``steps`` are the strides in bytes."""
    storage = Storage(dtype, is_transposed=steps[1] != dtype.itemsize)
    if storage.is_transposed and (steps[0] != dtype.itemsize or depth % storage.chunk):
        return None
    return Weights(storage, {"weights": home, "weights stride": steps[storage.is_transposed]})


def _packed(source: Constant, rounding: DType) -> Weights | None:
    assert source.recipe is not None
    (packed, scales, zero_points), bits = source.recipe.inputs, source.recipe.attrs["bits"]
    block = packed.type.shape[2] * 8 // bits
    if block < _SHORTEST_BLOCK or block & (block - 1):
        return None

    def prepare(levels: Array) -> Weights | None:
        rows = levels.reshape(len(levels), -1)
        return _quantized(rows, bits, block, scales.array(), zero_points.array(), rounding)

    return packed.prepared(("native", scales, zero_points, bits, rounding), prepare)


def _dequantized(source: Constant, is_transposed: bool, rounding: DType) -> Weights | None:
    """``DequantizeLinear``'s levels are packed as ``MatMulNBits`` has them."""
    assert source.recipe is not None
    levels, *parameters = source.recipe.inputs
    if levels.type.dtype not in (np.int8, np.uint8) or levels.type.shape != source.type.shape or levels.type.ndim != 2:
        return None
    (scales, block), (zero_points, zero_block) = (_blocks_of(each, int(is_transposed)) for each in parameters)
    if scales is None or zero_points is None or (block and zero_block and block != zero_block):
        return None
    is_signed, bits = levels.type.dtype == np.int8, 8
    if levels.recipe and levels.recipe.op == "cast" and levels.recipe.inputs[0].type.dtype.name in ("int4", "uint4"):
        is_signed, bits = levels.recipe.inputs[0].type.dtype.name == "int4", 4
    shift = (1 << bits - 1) * is_signed

    def prepare(array: Array) -> Weights | None:
        rows = (array if is_transposed else array.T).view(BYTE) + BYTE.type(shift)
        if bits == 4:
            rows = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)])
            rows = rows[:, ::2] | rows[:, 1::2] << 4
        shape = np.broadcast_shapes((len(rows), 1), scales.shape, zero_points.shape)
        shifted = zero_points.astype(np.int16) + shift
        shifted = shifted.astype(BYTE) if shifted.min() >= 0 else shifted
        given = np.broadcast_to(scales, shape), np.broadcast_to(shifted, shape)
        return _quantized(rows, bits, block or zero_block, *given, rounding, is_copy=True)

    return levels.prepared(("native", *parameters, is_transposed, rounding), prepare)


def _blocks_of(parameter: Constant, axis: int) -> tuple[Array | None, int]:
    """Scales or zero points as ``(columns, blocks)``, and a block's length along ``axis``, or 0 if it is all of it."""
    shape, block = (1, 1, *parameter.type.shape)[-2:], 0
    if shape[axis] > 1:
        if parameter.recipe and parameter.recipe.op == "slice":
            if any(kept != range(len(kept)) for kept in parameter.recipe.attrs["ranges"]):
                return None, 0
            parameter = parameter.recipe.inputs[0]
        spread = parameter.recipe.inputs[0] if parameter.recipe and parameter.recipe.op == "reshape" else parameter
        if not (spread.recipe and spread.recipe.op == "broadcast_to" and spread.type.ndim == 3):
            return None, 0
        parameter, block = spread.recipe.inputs[0], spread.type.shape[axis + 1]
        shape = spread.type.shape[: axis + 1] + spread.type.shape[axis + 2 :]
        is_repeat = parameter.type.shape == (*shape[: axis + 1], 1, *shape[axis + 1 :])
        if (
            not is_repeat
            or block % _SHORTEST_BLOCK
            or shape[1 - axis] != (1, 1, *parameter.type.shape)[-3 if axis else -1]
        ):
            return None, 0
    array = parameter.array().reshape(shape)
    array, power_of_two = array if axis else array.T, block & -block
    return np.repeat(array, block // power_of_two, 1) if block else array, power_of_two


def _quantized(
    rows: Array, bits: int, block: int, scales: Array, zero_points: Array, rounding: DType, is_copy: bool = False
) -> Weights | None:
    """``rows`` has the bytes of each column. They and the scales stay where they are, if they fill whole chunks."""
    if not (np.isfinite(scales).all() and np.isfinite(zero_points).all()):
        return None
    size = rows.shape[1] + -rows.shape[1] % CHUNK_BYTES
    blocks, first = max(-(-size * 8 // bits // block) if block else 1, scales.shape[1]), zero_points.flat[0]
    given: dict[str, tuple[Array, int, DType]] = {"weights": (rows, size, BYTE), "scales": (scales, blocks, FLOAT)}
    zero_point: int | DType
    if first in range(1 << bits) and (zero_points == first).all():
        zero_point = int(first)
    else:
        zero_point = BYTE if zero_points.dtype == BYTE else FLOAT
        given["zeros"] = zero_points, blocks, zero_point
    tables = {name: _widened(*parts) for name, parts in given.items()}
    copied = sum(table.nbytes for name, table in tables.items() if is_copy or table is not given[name][0])
    numbers = {"weights stride": size, "blocks": blocks, "block_shift": block.bit_length() - 1 if block else _WHOLE}
    levels = Levels(bits, min(block or LONGEST_RUN, LONGEST_RUN), zero_point, rounding)
    return Weights(Storage(BYTE, True, levels), {**tables, **numbers}, copied)


def _widened(table: Array, width: int, dtype: DType) -> Array:
    table = np.pad(table, [(0, 0), (0, width - table.shape[1])]) if table.shape[1] < width else table
    return np.require(table, dtype, ["C", "A"])
