"""Reductions, and operators that order elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from graphlab.dialects.mxnet.arithmetic import as_float
from graphlab.dialects.mxnet.attributes import FLOAT32, DTypeName, Ints
from graphlab.dialects.mxnet.registry import mxnet_op, numbered
from graphlab.dialects.mxnet.shaping import at_least_vector
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ops import core
from graphlab.ops.core import Tensor


def _reduction(name: str, reduce: Callable[..., Tensor], what: str, *aliases: str) -> None:
    @mxnet_op(name, *aliases, doc=f"{what} over ``axis``, over all other axes if ``exclude``, or over everything.")
    def apply(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False, exclude: bool = False) -> Tensor:
        axes = core.normalize_axes(axis or None, data.ndim)
        if exclude and axis:
            axes = tuple(other for other in range(data.ndim) if other not in axes)
        return at_least_vector(reduce(data, axes, keepdims))


_reduction("sum", Tensor.sum, "The sum", "sum_axis")
_reduction("mean", Tensor.mean, "The mean")
_reduction("prod", Tensor.prod, "The product")
_reduction("max", Tensor.max, "The maximum", "max_axis")
_reduction("min", Tensor.min, "The minimum", "min_axis")
_reduction("nansum", lambda x, *how: core.where(core.isnan(x), 0, x).sum(*how), "The sum of all but NaNs")
_reduction("nanprod", lambda x, *how: core.where(core.isnan(x), 1, x).prod(*how), "The product of all but NaNs")


@mxnet_op("norm")
def norm(
    data: Tensor, *, ord: int = 2, axis: Ints | None = None, out_dtype: DTypeName | None = None, keepdims: bool = False
) -> Tensor:
    """The L1 or L2 norm over ``axis``, or of the whole array."""
    if ord not in (1, 2):
        raise OperatorError(f"ord must be 1 or 2, not {ord}")
    x = as_float(data)
    result = abs(x).sum(axis or None, keepdims) if ord == 1 else core.sqrt((x * x).sum(axis or None, keepdims))
    return at_least_vector(result).astype(out_dtype or data.dtype)


@mxnet_op("moments", outputs=lambda a: numbered(2))
def moments(data: Tensor, *, axes: Ints | None = None, keepdims: bool = False) -> list[Tensor]:
    """The mean and the variance over ``axes``."""
    centred = data - data.mean(axes or None, keepdims=True)
    return [at_least_vector(x.mean(axes or None, keepdims)) for x in (data, centred * centred)]


def _along(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """No axis means the flattened array."""
    return (data.reshape(data.size), 0) if axis is None else (data, core.normalize_axis(axis, data.ndim))


@mxnet_op("_np_cumsum", "cumsum")
def cumsum(a: Tensor, *, axis: int | None = None, dtype: DTypeName | None = None) -> Tensor:
    """Running totals along ``axis``, or through the flattened array."""
    return core.cumsum(*_along(a.astype(dtype or a.dtype), axis))


def _position(name: str, find: Callable[..., Tensor], what: str) -> None:
    doc = f"Where the first {what} lies along ``axis``, or in the flattened array, in the input's type."

    @mxnet_op(name, doc=doc, gives_float_indices=True)
    def apply(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        found = find(*_along(data, axis), keepdims).astype(data.dtype)
        return at_least_vector(found.reshape([1] * data.ndim) if axis is None and keepdims else found)


_position("argmax", core.argmax, "maximum")
_position("argmin", core.argmin, "minimum")


@mxnet_op("argmax_channel", gives_float_indices=True)
def argmax_channel(data: Tensor) -> Tensor:
    """Where the first maximum lies along axis 1."""
    return core.argmax(data, 1).astype(data.dtype)


@mxnet_op("sort", outputs=lambda a: numbered(1))
def sort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True) -> Tensor:
    """The elements in order along ``axis``."""
    data, axis = _along(data, axis)
    return core.take_along_axis(data, core.argsort(data, axis, not is_ascend), axis)


@mxnet_op("argsort", gives_float_indices=True)
def argsort(data: Tensor, *, axis: int | None = -1, is_ascend: bool = True, dtype: DTypeName = FLOAT32) -> Tensor:
    """The indices that put the elements in order along ``axis``."""
    return core.argsort(*_along(data, axis), not is_ascend).astype(dtype)


@mxnet_op(
    "topk",
    gives_float_indices=True,
    outputs=lambda a: {"both": numbered(2), "value": numbered(1)}.get(a.ret_typ, ["output"]),
)
def topk(
    data: Tensor,
    *,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: Literal["both", "indices", "mask", "value"] = "indices",
    is_ascend: bool = False,
    dtype: DTypeName = FLOAT32,
) -> list[Tensor]:
    """The ``k`` largest or smallest along ``axis``: their values, their indices, both, or a mask. ``k < 1`` is all."""
    x, axis = _along(data, axis)
    if k > x.shape[axis]:
        raise ShapeError(f"cannot take {k} elements from axis {axis} of {x.shape}")
    best = core.argsort(x, axis, not is_ascend).slice_axis(axis, 0, k if k > 0 else None)
    if ret_typ == "mask":
        mask = core.scatter(core.zeros_like(x), core.constant(1, x.dtype), *core.indices_along(best, axis))
        return [mask.reshape(data.shape)]
    values = [core.take_along_axis(x, best, axis)] if ret_typ != "indices" else []
    return values + ([best.astype(dtype)] if ret_typ != "value" else [])
