"""NumPy mode's reductions and products. A sum keeps the type of its integers, and their mean is float32."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from graphlab.dialects.mxnet.attributes import DTypeName, Ints
from graphlab.dialects.mxnet.numpy_mode.elementwise import promoted
from graphlab.dialects.mxnet.registry import mxnet_op, numbered
from graphlab.dialects.numpy import linear, reductions
from graphlab.dialects.numpy.definition import FUNCTIONS
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.types import DType, is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor


def _real(a: Tensor, dtype: DTypeName | None = None) -> DType:
    return np.dtype(dtype or (a.dtype if is_float(a.dtype) else np.float32))


def _total(name: str, reduce: Callable[..., Tensor]) -> None:
    @mxnet_op(f"_np_{name}", f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(
        a: Tensor,
        *,
        axis: Ints | None = None,
        dtype: DTypeName | None = None,
        keepdims: bool = False,
        initial: float | None = None,
    ) -> Tensor:
        return reduce(a, axis, dtype or (None if a.dtype == bool else a.dtype), keepdims=keepdims, initial=initial)


_total("sum", reductions.sum_)
_total("prod", reductions.prod)


def _extreme(name: str, reduce: Callable[..., Tensor]) -> None:
    @mxnet_op(f"_np_{name}", f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(a: Tensor, *, axis: Ints | None = None, keepdims: bool = False, initial: float | None = None) -> Tensor:
        return reduce(a, axis, keepdims=keepdims, initial=initial)

    @mxnet_op(f"_npi_arg{name}", doc=f"NumPy's ``arg{name}``.")
    def position(data: Tensor, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
        found: Tensor = FUNCTIONS[f"arg{name}"].compose(data, axis=axis, keepdims=keepdims)
        return found


_extreme("max", reductions.max_)
_extreme("min", reductions.min_)


def _logical(name: str, reduce: Callable[..., Tensor]) -> None:
    @mxnet_op(f"_np_{name}", f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(data: Tensor, *, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        return reduce(data, axis, keepdims=keepdims)


_logical("all", reductions.all_)
_logical("any", reductions.any_)


@mxnet_op("_npi_mean")
def mean(a: Tensor, *, axis: Ints | None = None, dtype: DTypeName | None = None, keepdims: bool = False) -> Tensor:
    """NumPy's ``mean``."""
    return a.astype(_real(a)).mean(axis, keepdims).astype(_real(a, dtype))


def _spread(name: str, reduce: Callable[..., Tensor]) -> None:
    @mxnet_op(f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(
        a: Tensor, *, axis: Ints | None = None, dtype: DTypeName | None = None, ddof: int = 0, keepdims: bool = False
    ) -> Tensor:
        return reduce(a, axis, _real(a, dtype), ddof=ddof, keepdims=keepdims)


_spread("std", reductions.std)
_spread("var", reductions.var)


@mxnet_op(
    "_npi_average",
    optional={"weights": lambda a: a.weighted},
    outputs=lambda a: numbered(2) if a.returned else ["output"],
)
def average(
    a: Tensor, weights: Tensor | None = None, *, axis: Ints | None = None, returned: bool = False, weighted: bool = True
) -> list[Tensor]:
    """NumPy's ``average``, and if ``returned`` the sum of the weights."""
    a = a.astype(_real(a))
    if weights is None:
        return [found := a.mean(axis), core.constant(a.size // max(found.size, 1), a.dtype)]
    weights = weights.astype(a.dtype)
    weights = (weights.along(axis[0], a.ndim) if axis and weights.ndim == 1 else weights).broadcast_to(a.shape)
    return [(a * weights).sum(axis) / weights.sum(axis), weights.sum(axis)]


@mxnet_op("_npi_percentile", optional={"q": lambda a: a.q_scalar is None})
def percentile(
    a: Tensor,
    q: Tensor | None = None,
    *,
    axis: Ints | None = None,
    interpolation: Literal["linear"] = "linear",
    keepdims: bool = False,
    q_scalar: float | None = None,
) -> Tensor:
    """NumPy's ``percentile``, which is also its ``quantile``."""
    return reductions.percentile(a, q_scalar if q is None else q.known(), axis, keepdims=keepdims).astype(_real(a))


@mxnet_op("_npi_diff")
def diff(a: Tensor, *, n: int = 1, axis: int = -1) -> Tensor:
    """NumPy's ``diff``."""
    return reductions.diff(a, n, axis)


@mxnet_op("_npi_norm")
def norm(data: Tensor, *, ord: float = 2.0, axis: Ints | None = None, keepdims: bool = False, flag: int = -1) -> Tensor:
    """NumPy's ``linalg.norm``. A ``flag`` of 1 or -2 asks for the Frobenius norm, and one of 2 for the nuclear."""
    if flag == 2:
        raise UnsupportedError("graphlab has no nuclear norm")
    return linear.norm(data.astype(_real(data)), None if flag in (1, -2) else ord, axis, keepdims)


@mxnet_op("_np_trace", "_npi_trace")
def trace(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """NumPy's ``trace``."""
    return linear.trace(data, offset, axis1, axis2, data.dtype)


@mxnet_op("_np_dot", "_npi_dot")
def dot(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's ``dot``."""
    return linear.dot(*promoted(a, b))


@mxnet_op("_npi_matmul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    """NumPy's ``matmul``."""
    a, b = promoted(a, b)
    return a @ b


@mxnet_op("_npi_tensordot")
def tensordot(a: Tensor, b: Tensor, *, a_axes_summed: Ints, b_axes_summed: Ints) -> Tensor:
    """NumPy's ``tensordot`` over the given axes."""
    return linear.tensordot(a, b, (a_axes_summed, b_axes_summed))


@mxnet_op("_npi_tensordot_int_axes")
def tensordot_last(a: Tensor, b: Tensor, *, axes: int) -> Tensor:
    """NumPy's ``tensordot`` over so many of the last axes of ``a`` and the first of ``b``."""
    return linear.tensordot(a, b, axes)


@mxnet_op("_npi_einsum")
def einsum(*data: Tensor, subscripts: str, optimize: int = 0) -> Tensor:
    """NumPy's ``einsum``."""
    return linear.einsum(*data, subscripts=subscripts)


@mxnet_op("_npi_det")
def determinant(A: Tensor) -> Tensor:
    """NumPy's ``linalg.det``."""
    return linear.det(A)


@mxnet_op("_npi_solve")
def solve(A: Tensor, B: Tensor) -> Tensor:
    """NumPy's ``linalg.solve``. A ``B`` with one axis fewer than ``A`` holds vectors."""
    return linear.solve(A, B.unsqueeze(-1)).squeeze(-1) if B.ndim == A.ndim - 1 else linear.solve(A, B)
