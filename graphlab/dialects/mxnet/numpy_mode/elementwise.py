"""NumPy mode's element-wise operators. An integer that meets a float takes that float's type, however narrow."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from graphlab.dialects.mxnet.arithmetic import Binary, as_float, modulo, round_half_down
from graphlab.dialects.mxnet.registry import SAME_TYPES, mxnet_op
from graphlab.dialects.numpy import ufuncs
from graphlab.ir.types import is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor

_UNARY = """absolute negative sign square reciprocal sqrt cbrt exp expm1 log log2 log10 log1p degrees radians sin cos
    tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc"""
_BINARY = """add multiply equal not_equal less less_equal greater greater_equal bitwise_and bitwise_or bitwise_xor
    logical_and logical_or logical_xor"""
_EXACT = ("absolute", "negative", "sign", "square")


def _unary(name: str, function: Callable[[Tensor], Tensor], *aliases: str, exact: bool = False) -> None:
    @mxnet_op(name, *aliases, doc=f"``{name[5:]}``, element by element, in the input's type.", **SAME_TYPES)
    def apply(x: Tensor) -> Tensor:
        return function(x if exact else as_float(x)).astype(x.dtype)


for _name in _UNARY.split():
    _unary(f"_npi_{_name}", ufuncs.RULES[_name], *["_npi_abs"] * (_name == "absolute"), exact=_name in _EXACT)
_unary("_npi_fix", core.trunc)
_unary("_npi_rint", round_half_down)
_unary("_npi_bitwise_not", ufuncs.RULES["invert"], exact=True)
_unary("_np_copy", core.identity, "_npi_copy", exact=True)
_unary("_npx_relu", core.relu, exact=True)
_unary("_npx_sigmoid", core.sigmoid)


def _test(name: str, function: Callable[[Tensor], Tensor]) -> None:
    @mxnet_op(f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(x: Tensor) -> Tensor:
        return function(x)


for _name in ("isnan", "isinf", "isfinite", "logical_not"):
    _test(_name, partial(ufuncs.ufunc, _name))
_test("isposinf", ufuncs.isposinf)
_test("isneginf", ufuncs.isneginf)


@mxnet_op("_npi_around", **SAME_TYPES)
def around(x: Tensor, *, decimals: int = 0) -> Tensor:
    """NumPy's ``around``."""
    return ufuncs.round_(x, decimals)


@mxnet_op("_npi_nan_to_num", **SAME_TYPES)
def nan_to_num(
    data: Tensor, *, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """NumPy's ``nan_to_num``."""
    return ufuncs.nan_to_num(data, copy, nan, posinf, neginf)


def promoted(*operands: Tensor) -> list[Tensor]:
    floats = [x.dtype for x in operands if is_float(x.dtype)]
    return [x.astype(np.result_type(*(floats or [x.dtype for x in operands]))) for x in operands]


def _binary(name: str, function: Binary, reflects: bool = False) -> None:
    """An operator on two arrays, and its forms with a number on the right and, if it ``reflects``, on the left."""

    @mxnet_op(f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        return function(*promoted(lhs, rhs))

    def operands(data: Tensor, scalar: float, is_int: bool) -> list[Tensor]:
        if not is_float(data.dtype):
            is_whole, whole = is_int and not scalar % 1, np.int64 if data.dtype == bool else data.dtype
            data = data.astype(np.float32 if function is _divide else whole if is_whole else np.float64)
        return [data, core.constant(scalar, data.dtype)]

    @mxnet_op(f"_npi_{name}_scalar", doc=f"NumPy's ``{name}(data, scalar)``.")
    def with_scalar(data: Tensor, *, scalar: float = 1.0, is_int: bool = True) -> Tensor:
        return function(*operands(data, scalar, is_int))

    def from_scalar(data: Tensor, *, scalar: float = 1.0, is_int: bool = True) -> Tensor:
        return function(*operands(data, scalar, is_int)[::-1])

    if reflects:
        mxnet_op(f"_npi_r{name}_scalar", doc=f"NumPy's ``{name}(scalar, data)``.")(from_scalar)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if is_float(a.dtype) else a.astype(np.float32) / b.astype(np.float32)


def _in_floats(function: Binary) -> Binary:
    return lambda a, b: function(as_float(a), as_float(b)).astype(a.dtype)


for _name in _BINARY.split():
    _binary(_name, partial(ufuncs.ufunc, _name))
_binary("subtract", ufuncs.RULES["subtract"], reflects=True)
_binary("true_divide", _divide, reflects=True)
_binary("mod", modulo, reflects=True)
_binary("power", ufuncs.RULES["power"], reflects=True)
_binary("maximum", core.maximum)
_binary("minimum", core.minimum)
_binary("hypot", _in_floats(ufuncs.RULES["hypot"]))
_binary("arctan2", _in_floats(core.arctan2), reflects=True)
_binary("copysign", _in_floats(ufuncs.RULES["copysign"]), reflects=True)
_binary("ldexp", _in_floats(lambda a, b: a * 2**b), reflects=True)


@mxnet_op("_npi_where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """NumPy's ``where``."""
    return core.where(condition, *promoted(x, y))


@mxnet_op("_npi_where_lscalar")
def where_left_scalar(condition: Tensor, y: Tensor, *, scalar: float = 0.0) -> Tensor:
    """NumPy's ``where(condition, scalar, y)``, in the type of ``y``."""
    return core.where(condition, core.constant(scalar, y.dtype), y)


@mxnet_op("_npi_where_rscalar")
def where_right_scalar(condition: Tensor, x: Tensor, *, scalar: float = 0.0) -> Tensor:
    """NumPy's ``where(condition, x, scalar)``, in the type of ``x``."""
    return core.where(condition, x, core.constant(scalar, x.dtype))


@mxnet_op("_npi_where_scalar2")
def where_scalars(condition: Tensor, *, x: float = 0.0, y: float = 0.0) -> Tensor:
    """NumPy's ``where`` between two numbers, as float32."""
    return core.where(condition, core.constant(x, np.float32), y)
