"""NumPy mode's operators that make an array, from their attributes or at random."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphlab.dialects.mxnet import creation
from graphlab.dialects.mxnet.attributes import FLOAT32, DTypeName, Ints
from graphlab.dialects.mxnet.registry import mxnet_op
from graphlab.ir.types import Array
from graphlab.ops import core
from graphlab.ops.core import Tensor

mxnet_op("_npi_zeros")(creation.zeros)
mxnet_op("_npi_ones")(creation.ones)
mxnet_op("_npi_arange")(creation.arange)


@mxnet_op("_npi_full_like", measured_inputs=(0,))
def full_like(a: Tensor, *, fill_value: float, dtype: DTypeName | None = None) -> Tensor:
    """NumPy's ``full_like``, which is also its ``zeros_like`` and ``ones_like``."""
    return core.full(a.shape, fill_value, dtype or a.dtype)


@mxnet_op("_npi_eye")
def eye(*, N: int, M: int | None = None, k: int = 0, dtype: DTypeName = FLOAT32) -> Tensor:
    """NumPy's ``eye``."""
    return creation.eye(N=N, M=M or 0, k=k, dtype=dtype)[:, :M]


@mxnet_op("_npi_identity")
def identity(*, shape: Ints, dtype: DTypeName = FLOAT32) -> Tensor:
    """NumPy's ``identity``."""
    return eye(N=shape[0], dtype=dtype)


@mxnet_op("_npi_indices")
def indices(*, dimensions: Ints, dtype: DTypeName = DTypeName("int32")) -> Tensor:  # noqa: B008
    """NumPy's ``indices``."""
    lines = (core.iota(size).along(axis, len(dimensions)) for axis, size in enumerate(dimensions))
    return core.stack([line.broadcast_to(dimensions) for line in lines]).astype(dtype)


@mxnet_op("_npi_logspace")
def logspace(
    *, start: float, stop: float, num: int, endpoint: bool = True, base: float = 10.0, dtype: DTypeName = FLOAT32
) -> Tensor:
    """NumPy's ``logspace``."""
    exponents = creation.linspace(start=start, stop=stop, num=num, endpoint=endpoint, dtype=DTypeName("float64"))
    return (base**exponents).astype(dtype)


def _window(name: str, function: Callable[[int], Array]) -> None:
    @mxnet_op(f"_npi_{name}", doc=f"NumPy's ``{name}`` window.")
    def window(*, M: int, dtype: DTypeName = FLOAT32) -> Tensor:
        return core.constant(function(M), dtype)


for _name in ("blackman", "hamming", "hanning"):
    _window(_name, getattr(np, _name))


def _parameter(array: Tensor | None, number: float | None, dtype: DTypeName) -> Tensor:
    return core.constant(number or 0, dtype) if array is None else array.astype(dtype)


def _given(first: str, second: str) -> dict[str, Callable[..., bool]]:
    return {"input1": lambda a: getattr(a, first) is None, "input2": lambda a: getattr(a, second) is None}


@mxnet_op("_npi_uniform", optional=_given("low", "high"), takes_ordinal=True)
def uniform(
    input1: Tensor | None = None,
    input2: Tensor | None = None,
    *,
    low: float | None = None,
    high: float | None = None,
    size: Ints | None = None,
    dtype: DTypeName = FLOAT32,
) -> Tensor:
    """Draws from ``low`` up to ``high``. A bound that is not given as a number is an input."""
    start, stop = _parameter(input1, low, dtype), _parameter(input2, high, dtype)
    shape = core.broadcast_shapes(start.shape, stop.shape) if size is None else size
    return start + (stop - start) * core.random_uniform(shape, start.dtype)


@mxnet_op("_npi_normal", optional=_given("loc", "scale"), takes_ordinal=True)
def normal(
    input1: Tensor | None = None,
    input2: Tensor | None = None,
    *,
    loc: float | None = None,
    scale: float | None = None,
    size: Ints | None = None,
    dtype: DTypeName = FLOAT32,
) -> Tensor:
    """Normal draws. A mean or a standard deviation that is not given as a number is an input."""
    mean, spread = _parameter(input1, loc, dtype), _parameter(input2, scale, dtype)
    shape = core.broadcast_shapes(mean.shape, spread.shape) if size is None else size
    return mean + spread * core.random_normal(shape, mean.dtype)
