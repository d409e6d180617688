"""Finds how a product's matrix is really stored, behind the casts, transposes and dequantizing in its recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphlab.backends.base import Strides
from graphlab.backends.native.launch import Argument
from graphlab.backends.native.unpacking import BYTE, CHUNK_BYTES, Levels, Storage
from graphlab.backends.native.vectors import FLOAT
from graphlab.ir.constant import Constant
from graphlab.ir.node import Value
from graphlab.ir.types import Array, DType, is_half

_SHORTEST_BLOCK = 8
_WHOLE = 62
"""The shift of a block that is as long as any column."""


@dataclass(frozen=True)
class Weights:
    storage: Storage
    arguments: Mapping[str, Argument]
    """What ``unpacking.Panel`` reads."""
    packed_bytes: int = 0


def is_compact(value: Value) -> bool:
    """Whether it is a float32 matrix that is stored in fewer bits."""
    if not value.constant:
        return False
    source = _source_of(value.constant)[0]
    return is_half(source.type.dtype) or _is_dequantized(source)


def _is_dequantized(constant: Constant) -> bool:
    return constant.recipe is not None and constant.recipe.op in ("dequantize", "dequantize_packed")


def weights_of(value: Value, strides: Strides, width: int) -> Weights | None:
    """Unless a kernel with tiles of ``width`` columns cannot read them."""
    depth, columns = value.type.shape[-2:]
    if not value.constant:
        return _floats(value, FLOAT, (4 * strides[-2], 4 * strides[-1]), depth)
    source, is_transposed, rounding = _source_of(value.constant)
    if source.recipe and source.recipe.op == "dequantize_packed" and is_transposed and source.type.dtype == FLOAT:
        return _packed(source, rounding, width)
    if (
        source.recipe
        and source.recipe.op == "dequantize"
        and (found := _dequantized(source, is_transposed, rounding, width))
    ):
        return found
    if rounding != FLOAT and source.type.dtype == FLOAT:  # Only the cast has the rounded numbers.
        source, is_transposed = value.constant, False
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


def _floats(home: Argument, dtype: DType, steps: Strides, depth: int) -> Weights | None:
    """``steps`` are the strides in bytes."""
    storage = Storage(dtype, is_transposed=steps[1] != dtype.itemsize)
    if storage.is_transposed and (steps[0] != dtype.itemsize or depth % storage.chunk):
        return None
    return Weights(storage, {"weights": home, "weights stride": steps[storage.is_transposed]})


def _packed(source: Constant, rounding: DType, width: int) -> Weights | None:
    assert source.recipe is not None
    (packed, scales, zero_points), bits = source.recipe.inputs, source.recipe.attrs["bits"]
    block = packed.type.shape[2] * 8 // bits
    if block < _SHORTEST_BLOCK or block & (block - 1):
        return None

    def prepare(levels: Array) -> Weights:
        rows = levels.reshape(len(levels), -1)
        return _quantized(rows, bits, block, scales.array(), zero_points.array(), rounding, width)

    return packed.prepared(("native", scales, zero_points, bits, rounding, width), prepare)


def _dequantized(source: Constant, is_transposed: bool, rounding: DType, width: int) -> Weights | None:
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

    def prepare(array: Array) -> Weights:
        rows = (array if is_transposed else array.T).view(BYTE) + BYTE.type(shift)
        if bits == 4:
            rows = np.pad(rows, [(0, 0), (0, rows.shape[1] % 2)])
            rows = rows[:, ::2] | rows[:, 1::2] << 4
        shape = np.broadcast_shapes((len(rows), 1), scales.shape, zero_points.shape)
        shifted = zero_points.astype(np.int16) + shift
        shifted = shifted.astype(BYTE) if shifted.min() >= 0 else shifted
        given = np.broadcast_to(scales, shape), np.broadcast_to(shifted, shape)
        return _quantized(rows, bits, block or zero_block, *given, rounding, width, is_copy=True)

    return levels.prepared(("native", *parameters, is_transposed, rounding, width), prepare)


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
    rows: Array,
    bits: int,
    block: int,
    scales: Array,
    zero_points: Array,
    rounding: DType,
    width: int,
    is_copy: bool = False,
) -> Weights:
    """``rows`` has the bytes of each column, which stay where they are if they fill whole chunks."""
    columns, chunk = len(rows), 8 * CHUNK_BYTES // bits
    padding, run = -rows.shape[1] % CHUNK_BYTES, min(block or chunk, chunk)
    held = np.ascontiguousarray(np.pad(rows, [(0, 0), (0, padding)]) if padding else rows)
    blocks = max(-(-held.shape[1] * 8 // bits // block) if block else 1, scales.shape[1])
    tiles = np.minimum(np.arange(0, columns, width), columns - width)[:, None] + np.arange(width)

    def by_tile(parameters: Array, dtype: DType) -> Array:
        tiled = np.zeros((len(tiles), blocks, width), dtype)
        tiled[:, : parameters.shape[1]] = parameters[tiles].swapaxes(1, 2)
        return tiled

    tables, first = {"scales": by_tile(scales, FLOAT)}, zero_points.flat[0]
    zero_point: int | DType
    if first in range(1 << bits) and (zero_points == first).all():
        zero_point = int(first)
    else:
        zero_point = BYTE if zero_points.dtype == BYTE else FLOAT
        tables["zero_points"] = by_tile(np.broadcast_to(zero_points, scales.shape), zero_point)
    numbers = {
        "weights stride": held.shape[1],
        "blocks": blocks,
        "block_shift": block.bit_length() - 1 if block else _WHOLE,
    }
    copied = sum(table.nbytes for table in tables.values()) + held.nbytes * (is_copy or held is not rows)
    storage = Storage(BYTE, True, Levels(bits, run, zero_point, rounding))
    return Weights(storage, {"weights": held, **tables, **numbers}, copied)
