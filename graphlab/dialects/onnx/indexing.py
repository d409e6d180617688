"""Reading and writing elements by index tensors."""

from __future__ import annotations

import math

import numpy as np

from graphlab.dialects.onnx.definition import integer, one_of, onnx_op
from graphlab.ir.types import is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.indexing import Combine

_COMBINATIONS: dict[str, Combine] = {"none": "set", "add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}

onnx_op("GatherElements")(lambda x, indices, axis=0: core.take_along_axis(x, indices, axis))


@onnx_op("Gather")
def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    """One constant index is a view."""
    if indices.is_constant and indices.ndim == 0:
        return x[(slice(None),) * core.normalize_axis(axis, x.ndim) + (integer(indices),)]
    return core.gather(x, indices, axis=axis)


def _coordinates(indices: Tensor) -> list[Tensor]:
    return [indices[..., axis] for axis in range(indices.shape[-1])]


@onnx_op("GatherND")
def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    batches = [core.iota(x.shape[axis]).along(axis, indices.ndim - 1) for axis in range(batch_dims)]
    if not indices.shape[-1]:
        spread = x.reshape(x.shape[:batch_dims], [1] * (indices.ndim - 1 - batch_dims), x.shape[batch_dims:])
        return spread.broadcast_to((*indices.shape[:-1], *x.shape[batch_dims:]))
    return core.gather(x, *batches, *_coordinates(indices))


def _scatter(x: Tensor, updates: Tensor, indices: list[Tensor], reduction: str) -> Tensor:
    if reduction != "mean":
        return core.scatter(x, updates, *indices, combine=one_of("reduction", reduction, _COMBINATIONS))
    wide = np.float64 if is_float(x.dtype) else np.uint64 if x.dtype.kind == "u" else np.int64
    total = _scatter(x.astype(wide), updates.astype(wide), indices, "add")
    count = _scatter(core.full(x.shape, 1, wide), core.constant(1, wide), indices, "add")
    return (total / count if is_float(x.dtype) else total // count).astype(x.dtype)


@onnx_op("Scatter", "ScatterElements")
def scatter_elements(x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none") -> Tensor:
    return _scatter(x, updates, core.indices_along(indices, axis), reduction)


@onnx_op("ScatterND")
def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if not indices.shape[-1]:  # An empty index selects all of x.
        return _scatter(x[None], updates, [core.full(indices.shape[:-1], 0, np.int64)], reduction)[0]
    return _scatter(x, updates, _coordinates(indices), reduction)


@onnx_op("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    places = core.iota(update.shape[axis]) + (0 if starts is None else starts.unsqueeze(1))
    if one_of("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    batches = core.iota(cache.shape[0]).unsqueeze(1)
    return core.scatter(cache.moveaxis(axis, 1), update.moveaxis(axis, 1), batches, places).moveaxis(1, axis)


@onnx_op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return core.gather(x.reshape(x.size) if axis is None else x, core.nonzero(condition), axis=axis or 0)


@onnx_op("NonZero")
def nonzero(x: Tensor) -> Tensor:
    flat = core.nonzero(x)
    if not x.ndim:
        return core.full((0, flat.size), 0, np.int64)
    strides = [max(math.prod(x.shape[axis + 1 :]), 1) for axis in range(x.ndim)]
    return flat // core.constant(strides, np.int64).unsqueeze(1) % core.constant(x.shape, np.int64).unsqueeze(1)


@onnx_op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    times, ends = core.iota(x.shape[time_axis]).along(time_axis, 2), lengths.astype(np.int64).along(batch_axis, 2)
    index = {
        time_axis: core.where(times < ends, ends - 1 - times, times),
        batch_axis: core.iota(x.shape[batch_axis]).along(batch_axis, 2),
    }
    return core.gather(x, index[0], index[1])
