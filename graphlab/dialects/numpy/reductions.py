"""NumPy's reductions, statistics and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphlab.dialects.numpy.definition import as_dtype, define, flat_unless, floating, function, promoted
from graphlab.dialects.numpy.selection import sort
from graphlab.dialects.numpy.ufuncs import ufunc
from graphlab.ir.errors import ShapeError
from graphlab.ir.types import DType, is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.rules import working_dtype
from graphlab.ops.tensor import Axes, Operand


def _accumulator(a: Tensor, dtype: DType | None) -> Tensor:
    """``a`` in the type that NumPy adds it up in."""
    return a.astype(dtype or (a.dtype if is_float(a.dtype) else np.uint64 if a.dtype.kind == "u" else np.int64))


def _masked(a: Tensor, where: Tensor | None, neutral: float) -> Tensor:
    return a if where is None else core.where(where, a, neutral)


@function()
def sum_(
    a: Tensor,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    keepdims: bool = False,
    initial: float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    total = _masked(_accumulator(a, dtype), where, 0).sum(axis, keepdims)
    return total if initial is None else total + initial


@function()
def prod(
    a: Tensor,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    keepdims: bool = False,
    initial: float | None = None,
    where: Tensor | None = None,
) -> Tensor:
    product = _masked(_accumulator(a, dtype), where, 1).prod(axis, keepdims)
    return product if initial is None else product * initial


def _extreme(name: str, combine: Callable[..., Tensor], neutral: Callable[[DType], float]) -> Callable[..., Tensor]:
    def extreme(
        a: Tensor,
        axis: Axes = None,
        *,
        keepdims: bool = False,
        initial: float | None = None,
        where: Tensor | None = None,
    ) -> Tensor:
        if initial is None and not _count(a, axis):
            raise ShapeError(f"an empty axis of {a.shape} has no {name}imum")
        found: Tensor = getattr(_masked(a, where, neutral(a.dtype)), name)(axis, keepdims)
        return found if initial is None else combine(found, initial)

    def ignoring_nan(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        found = extreme(a, axis, keepdims=keepdims, where=~core.isnan(a))
        return core.where(core.isnan(a).min(axis, keepdims), math.nan, found) if is_float(a.dtype) else found

    def position(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
        found: Tensor = getattr(core, f"arg{name}")(*flat_unless(a, axis), keepdims)
        return found.reshape([1] * a.ndim) if keepdims and axis is None else found

    define(name, extreme, [f"a{name}"])
    define(f"nan{name}", ignoring_nan)
    define(f"arg{name}", position)
    return extreme


max_ = _extreme("max", core.maximum, core.lowest)
min_ = _extreme("min", core.minimum, core.highest)


def _count(a: Tensor, axis: Axes) -> int:
    return math.prod(a.shape[position] for position in core.normalize_axes(axis, a.ndim))


@function()
def ptp(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return max_(a, axis, keepdims=keepdims) - min_(a, axis, keepdims=keepdims)


@function()
def any_(a: Tensor, axis: Axes = None, *, keepdims: bool = False, where: Tensor | None = None) -> Tensor:
    return _masked(a.astype(bool), where, False).max(axis, keepdims)


@function()
def all_(a: Tensor, axis: Axes = None, *, keepdims: bool = False, where: Tensor | None = None) -> Tensor:
    return _masked(a.astype(bool), where, True).min(axis, keepdims)


@function()
def count_nonzero(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return sum_(a.astype(bool), axis, keepdims=keepdims)


@function()
def mean(
    a: Tensor, axis: Axes = None, dtype: DType | None = None, *, keepdims: bool = False, where: Tensor | None = None
) -> Tensor:
    a = floating(a) if dtype is None else a.astype(dtype)
    if where is None:
        return a.mean(axis, keepdims)
    total = sum_(a, axis, working_dtype(floating(a).dtype), keepdims=keepdims, where=where)
    return (total / where.broadcast_to(a.shape).astype(total.dtype).sum(axis, keepdims)).astype(a.dtype)


@function()
def var(
    a: Tensor,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Tensor | None = None,
) -> Tensor:
    a = floating(a) if dtype is None else a.astype(dtype)
    centred = a - mean(a, axis, keepdims=True, where=where)
    variance = mean(centred * centred, axis, keepdims=keepdims, where=where)
    if not ddof:
        return variance
    count = (
        core.constant(_count(a, axis)) if where is None else sum_(where.broadcast_to(a.shape), axis, keepdims=keepdims)
    )
    return variance * (floating(count) / core.relu(floating(count) - ddof)).astype(a.dtype)


@function()
def std(
    a: Tensor,
    axis: Axes = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Tensor | None = None,
) -> Tensor:
    return core.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where))


def _ignoring_nan(reduce: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def plain(a: Tensor, axis: Axes = None, dtype: DType | None = None, *, keepdims: bool = False) -> Tensor:
        return reduce(a, axis, dtype, keepdims=keepdims, where=~core.isnan(a))

    def spread(a: Tensor, axis: Axes = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
        return reduce(a, axis, ddof=ddof, keepdims=keepdims, where=~core.isnan(a))

    return spread if reduce in (var, std) else plain


for _name, _reduce in dict[str, Any](sum=sum_, prod=prod, mean=mean, var=var, std=std).items():
    define(f"nan{_name}", _ignoring_nan(_reduce))


@function()
def average(a: Tensor, axis: Axes = None, weights: Tensor | None = None, *, keepdims: bool = False) -> Tensor:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.ndim != 1:
            raise ShapeError(f"weights of shape {weights.shape} for {a.shape} must be a vector along one given axis")
        weights = weights.along(axis, a.ndim).broadcast_to(a.shape)
    a, weights = promoted(floating(a), weights)
    return (a * weights).sum(axis, keepdims) / weights.sum(axis, keepdims)


@function()
def quantile(a: Tensor, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    axes, fractions = core.normalize_axes(axis, a.ndim), np.asarray(q, np.float64)
    if not ((fractions >= 0) & (fractions <= 1)).all():
        raise ShapeError("quantiles must lie between 0 and 1")
    kept = [position for position in range(a.ndim) if position not in axes]
    shape = [1 if i in axes else size for i, size in enumerate(a.shape) if keepdims or i in kept]
    ordered = sort(floating(a).transpose([*axes, *kept]).reshape(_count(a, axes), shape), 0)
    places = fractions * (ordered.shape[0] - 1)
    below, above = (core.gather(ordered, core.constant(side(places), np.int64)) for side in (np.floor, np.ceil))
    share = core.constant(places % 1, ordered.dtype).reshape(places.shape, [1] * len(shape))
    between = core.where(below.equal(above), below, below + (above - below) * share)
    return core.where(core.isnan(ordered[-1]), math.nan, between).astype(np.float64 if places.ndim else between.dtype)


@function()
def percentile(a: Tensor, q: Any, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return quantile(a, np.divide(q, 100), axis, keepdims=keepdims)


@function()
def median(a: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return quantile(a, 0.5, axis, keepdims=keepdims)


@function()
def cumsum(a: Tensor, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    return core.cumsum(*flat_unless(_accumulator(a, dtype), axis))


@function()
def cumprod(a: Tensor, axis: int | None = None, dtype: DType | None = None) -> Tensor:
    return core.cumprod(*flat_unless(_accumulator(a, dtype), axis))


@function()
def diff(
    a: Tensor, n: int = 1, axis: int = -1, prepend: Operand | None = None, append: Operand | None = None
) -> Tensor:
    edge = list(a.shape)
    edge[core.normalize_axis(axis, a.ndim)] = 1
    parts = [x if isinstance(x, Tensor) else core.constant(x) for x in (prepend, a, append) if x is not None]
    a = core.concat([part if part.ndim else part.broadcast_to(edge) for part in promoted(*parts)], axis)
    for _ in range(n):
        a = ufunc(
            "not_equal" if a.dtype == bool else "subtract", a.slice_axis(axis, 1, None), a.slice_axis(axis, 0, -1)
        )
    return a


def _log_sum_exp(a: Tensor, axis: Axes, *, keepdims: bool) -> Tensor:
    a = floating(a)
    peak = core.stop_gradient(a.max(axis, True))
    peak = core.where(core.isinf(peak), 0, peak)
    total = core.log(core.exp(a - peak).sum(axis, keepdims))
    return total + peak.reshape(total.shape)


def _define_methods(name: str, reduce: Callable[..., Tensor], running: Callable[..., Tensor] | None = None) -> None:
    """Define ``reduce`` and ``accumulate`` for the associative ufunc ``name``."""

    def reduced(
        array: Tensor,
        axis: Axes = 0,
        dtype: DType | None = None,
        *,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Tensor:
        total = reduce(array.astype(dtype or array.dtype), axis, keepdims=keepdims)
        total = total if initial is None else ufunc(name, total, as_dtype(initial, total.dtype))
        return total.astype(dtype or total.dtype)

    def accumulated(array: Tensor, axis: int = 0, dtype: DType | None = None) -> Tensor:
        if running:
            return running(array, axis, dtype)
        array, reach = reduce(array.astype(dtype or array.dtype), (), keepdims=False), 1
        while reach < array.shape[core.normalize_axis(axis, array.ndim)]:  # Each round doubles the span covered.
            later = ufunc(name, array.slice_axis(axis, 0, -reach), array.slice_axis(axis, reach, None))
            array, reach = core.concat([array.slice_axis(axis, 0, reach), later], axis), reach * 2
        return array

    define(f"{name}.reduce", reduced)
    define(f"{name}.accumulate", accumulated)


_define_methods("add", sum_, cumsum)
_define_methods("multiply", prod, cumprod)
_define_methods("maximum", max_)
_define_methods("minimum", min_)
_define_methods("logical_and", all_)
_define_methods("logical_or", any_)
_define_methods("logaddexp", _log_sum_exp)
