"""Operators that read shapes, rearrange elements, or make tensors from a shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphlab.dialects.onnx.definition import (
    MICROSOFT,
    Integers,
    element_type,
    integer,
    integers,
    number_in,
    one_of,
    onnx_op,
)
from graphlab.ir import limits
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.types import Array, is_float, is_half
from graphlab.ops import core
from graphlab.ops.core import Tensor

onnx_op("Size", measured_inputs=(0,))(lambda x: core.constant(x.size, np.int64))
onnx_op("Shape", measured_inputs=(0,))(lambda x, start=0, end=None: core.constant(x.shape[start:end], np.int64))
onnx_op("Transpose")(lambda x, perm=None: x.transpose(perm))
onnx_op("Squeeze")(lambda x, axes=None: x.squeeze(integers(axes) or None))
onnx_op("Unsqueeze")(lambda x, axes: x.unsqueeze(integers(axes)))
onnx_op("Concat")(lambda *parts, axis: core.concat([part for part in parts if part.shape != (0,)] or parts, axis))
onnx_op("Expand")(lambda x, shape: x.broadcast_to(core.broadcast_shapes(x.shape, tuple(integers(shape)))))


@onnx_op("Reshape")
def reshape(x: Tensor, shape: Integers, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape)
    if not allowzero:
        if 0 in sizes[x.ndim :]:
            raise ShapeError(f"cannot reshape {x.shape} into {tuple(sizes)}: a 0 there has no size to copy")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@onnx_op("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else core.normalize_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@onnx_op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    if repeats.size != x.ndim:
        raise ShapeError(f"needs a count for each axis of {x.shape}, but has {repeats.size}")
    return core.tile(x, integers(repeats))


@onnx_op("Split")
def split(x: Tensor, split: Integers | None = None, *, axis: int = 0, num_outputs: int | None = None) -> list[Tensor]:
    sizes = integers(split)
    limits.require_within("outputs", num_outputs or 0, limits.OUTPUTS)
    if not sizes:
        count, length = num_outputs or core.output_count(), x.shape[core.normalize_axis(axis, x.ndim)]
        size = -(-length // count) if num_outputs else length // count
        sizes = [min(length, (part + 1) * size) - min(length, part * size) for part in range(count)]
    return core.split(x, sizes, axis)


@onnx_op("Slice")
def slice_(
    x: Tensor, starts: Integers, ends: Integers, axes: Integers | None = None, steps: Tensor | None = None
) -> Tensor:
    firsts = integers(starts)
    index = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        integers(axes) or range(len(firsts)), firsts, integers(ends), integers(steps) or [1] * len(firsts), strict=True
    ):
        axis = core.normalize_axis(axis, x.ndim)
        index[axis] = slice(max(start, -x.shape[axis]), end, step)  # Going backward, ONNX still starts inside.
    return x[tuple(index)]


@onnx_op("Pad")
def pad(
    x: Tensor,
    pads: Integers,
    value: Tensor | float | None = None,
    axes: Tensor | None = None,
    *,
    mode: str = "constant",
) -> Tensor:
    one_of("mode", mode, dict.fromkeys(["constant", "reflect", "edge", "wrap"]))
    amounts, chosen = integers(pads), range(x.ndim) if axes is None else integers(axes)
    if len(amounts) != 2 * len(chosen):
        raise ShapeError(f"needs {2 * len(chosen)} amounts of padding for {x.shape}, but has {len(amounts)}")
    widths = [(0, 0)] * x.ndim
    for number, axis in enumerate(chosen):
        widths[core.normalize_axis(axis, x.ndim)] = amounts[number], amounts[number + len(chosen)]
    if isinstance(value, Tensor):
        if value.size and not value.is_constant and mode == "constant":
            inside = core.pad(core.full(x.shape, True, bool), widths)
            return core.where(inside, core.pad(x, widths), value.reshape(()))
        value = value.known().item() if value.size and mode == "constant" else 0
    return core.pad(x, widths, mode, value or 0)


@onnx_op("CenterCropPad")
def center_crop_pad(x: Tensor, shape: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    widths = [(0, 0)] * x.ndim
    for axis, size in zip(axes or range(x.ndim), integers(shape), strict=True):
        change = size - x.shape[axis]
        widths[axis] = int(change / 2), change - int(change / 2)
    return core.pad(x, widths)


@onnx_op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, _, height, width = x.shape
    channels, order = one_of(
        "mode",
        mode,
        {
            "DCR": ((blocksize, blocksize, -1), (0, 3, 4, 1, 5, 2)),
            "CRD": ((-1, blocksize, blocksize), (0, 1, 4, 2, 5, 3)),
        },
    )
    blocks = x.reshape(batch, channels, height, width).transpose(order)
    return blocks.reshape(batch, -1, height * blocksize, width * blocksize)


@onnx_op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    order = one_of("mode", mode, {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)})
    return blocks.transpose(order).reshape(batch, -1, height // blocksize, width // blocksize)


@onnx_op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array = None) -> Tensor:
    return core.constant(np.float32(0) if value is None else value.reshape(())).broadcast_to(integers(shape))


@onnx_op("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    first, last, step = map(number_in, (start, limit, delta))
    if step == 0:
        raise OperatorError("its step is zero")
    count = math.ceil((last - first) / step) if is_float(start.dtype) else -((first - last) // step)
    dtype = element_type(stash_type) if is_half(start.dtype) else start.dtype
    steps = core.iota(max(count, 0), dtype) * delta.reshape(()).astype(dtype)
    return (start.reshape(()).astype(dtype) + steps).astype(start.dtype)


def diagonals(rows: int, columns: int) -> Tensor:
    """For each element of a matrix, how far above the main diagonal it lies."""
    return core.iota(columns) - core.iota(rows).unsqueeze(1)


@onnx_op("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    return diagonals(*x.shape).equal(k).astype(element_type(dtype) if dtype else x.dtype)


@onnx_op("Trilu")
@onnx_op("Trilu", domain=MICROSOFT)
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    offsets, first = diagonals(*x.shape[-2:]), 0 if k is None else k.reshape(())
    return core.where(offsets >= first if upper else offsets <= first, x, 0)


@onnx_op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    count, hot = integer(depth), indices.astype(np.int64).unsqueeze(axis)
    is_hot = core.where(hot < 0, hot + count, hot).equal(core.iota(count).along(axis, hot.ndim))
    return core.where(is_hot, values[1], values[0])
