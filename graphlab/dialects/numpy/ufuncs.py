"""The ufuncs of NumPy and ``scipy.special``, and the other functions that work element by element."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.numpy.definition import as_dtype, define, floating, function, promoted
from graphlab.ir.types import DType, float_limits, is_float, is_half
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.tensor import Operand, apply

Rule = Callable[..., Tensor]


def _rounding(rule: Rule) -> Rule:
    return lambda x: rule(x) if is_float(x.dtype) else x


def _is_negative(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    same_infinity = a.equal(b) & core.isinf(a)
    larger, smaller = core.where(a < b, b, a), core.where(a < b, a, b)
    return larger + core.softplus(core.where(same_infinity, 0, smaller - larger))


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    length = core.sqrt(a.astype(np.float64) ** 2 + b.astype(np.float64) ** 2).astype(a.dtype)
    return core.where(core.isinf(a) | core.isinf(b), math.inf, length)


def _unless_nan(rule: Rule) -> Rule:
    return lambda a, b: core.where(core.isnan(a), b, core.where(core.isnan(b), a, rule(a, b)))


def _isfinite(x: Tensor) -> Tensor:
    return ~(core.isnan(x) | core.isinf(x))


def _x_times(logarithm: Rule) -> Rule:
    return lambda x, y: x * logarithm(core.where(x.equal(0) & ~core.isnan(y), 1, y))


def _entropy(x: Tensor) -> Tensor:
    return core.where(x < 0, -math.inf, -_x_times(core.log)(x, x))


def _relative_entropy(x: Tensor, y: Tensor) -> Tensor:
    inside = _x_times(core.log)(x, core.where(x.equal(0), 1, x / y))
    return core.where((x < 0) | (y < 0), math.inf, inside)


_IN_CORE = """negative sign rint exp expm1 log log1p sqrt cbrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arccosh arctanh isnan isinf invert add subtract multiply divide floor_divide remainder power fmod arctan2 maximum
    minimum equal not_equal less less_equal bitwise_and bitwise_or bitwise_xor left_shift right_shift"""
RULES: dict[str, Rule] = {name: partial(apply, name) for name in _IN_CORE.split()} | {
    "absolute": abs,
    "fabs": abs,
    "positive": core.identity,
    "conjugate": core.identity,
    "floor": _rounding(core.floor),
    "ceil": _rounding(core.ceil),
    "trunc": _rounding(core.trunc),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x if is_float(x.dtype) else core.where(abs(x).equal(1), x, 0),
    "exp2": lambda x: 2**x,
    "log2": lambda x: core.log(x) / math.log(2),
    "log10": lambda x: core.log(x) / math.log(10),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "isfinite": _isfinite,
    "signbit": _is_negative,
    "logical_not": lambda x: ~x.astype(bool),
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "logical_and": lambda a, b: a.astype(bool) & b.astype(bool),
    "logical_or": lambda a, b: a.astype(bool) | b.astype(bool),
    "logical_xor": lambda a, b: a.astype(bool) ^ b.astype(bool),
    "float_power": operator.pow,
    "fmax": _unless_nan(core.maximum),
    "fmin": _unless_nan(core.minimum),
    "hypot": _hypot,
    "copysign": lambda a, b: core.where(_is_negative(b), -abs(a), abs(a)),
    "heaviside": lambda a, b: core.where(a.equal(0), b, core.relu(core.sign(a))),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "matmul": operator.matmul,
    "vecdot": lambda a, b: (a * b).sum(-1),
    "matvec": lambda a, b: (a @ b.unsqueeze(-1)).squeeze(-1),
    "vecmat": lambda a, b: (a.unsqueeze(-2) @ b).squeeze(-2),
}
_SPECIAL_UNARY: dict[str, Rule] = {
    "erf": core.erf,
    "erfc": core.erfc,
    "erfinv": core.erfinv,
    "ndtr": lambda x: (0.5 * core.erfc(x.astype(np.float64) * -math.sqrt(0.5))).astype(x.dtype),
    "ndtri": lambda x: (core.erfcinv(2 * x.astype(np.float64)) * -math.sqrt(2)).astype(x.dtype),
    "gamma": core.gamma,
    "gammaln": core.gammaln,
    "psi": partial(core.polygamma, order=0),
    "expit": core.sigmoid,
    "log_expit": lambda x: -core.softplus(-x),
    "logit": lambda x: core.log(x / (1 - x)),
    "entr": _entropy,
    "exp10": lambda x: 10**x,
}
_SPECIAL_BINARY: dict[str, Rule] = {
    "xlogy": _x_times(core.log),
    "xlog1py": _x_times(core.log1p),
    "rel_entr": _relative_entropy,
    "betaln": lambda a, b: core.gammaln(a) + core.gammaln(b) - core.gammaln(a + b),
}


def _loop_dtypes(name: str, operands: tuple[Operand, ...], dtype: DType | None) -> tuple[DType, ...]:
    """The types that NumPy converts a ufunc's operands to."""
    if name not in RULES:
        common = promoted(*operands)[0].dtype
        return (dtype or np.dtype(np.float32 if is_float(common) and common.itemsize <= 4 else np.float64),) * 2
    if name == "matmul" and dtype is not None and is_half(dtype):  # NumPy has no such loop for bfloat16.
        return (dtype,) * 2
    kinds = [x.dtype if isinstance(x, Tensor) else np.dtype(bool) if type(x) is bool else type(x) for x in operands]
    found = getattr(np, name).resolve_dtypes((*kinds, None), signature=(*[None] * len(kinds), dtype))
    common = np.result_type(*found[:-1])
    if found[-1].kind == "b" and common.kind in "iu":  # A comparison with a number outside the type's range is exact.
        common = np.result_type(common, *(np.min_scalar_type(x) for x in operands if not isinstance(x, Tensor)))
    return (common,) * 2


def ufunc(name: str, *operands: Operand, dtype: DType | None = None) -> Tensor:
    """Apply a ufunc with NumPy's promotion."""
    rule = RULES.get(name) or _SPECIAL_UNARY.get(name) or _SPECIAL_BINARY[name]
    return rule(*map(as_dtype, operands, _loop_dtypes(name, operands, dtype)))


def _define_ufunc(name: str, arity: int) -> None:
    def unary(x: Operand, *, dtype: DType | None = None) -> Tensor:
        return ufunc(name, x, dtype=dtype)

    def binary(x1: Operand, x2: Operand, *, dtype: DType | None = None) -> Tensor:
        return ufunc(name, x1, x2, dtype=dtype)

    def outer(a: Tensor, b: Tensor, *, dtype: DType | None = None) -> Tensor:
        return ufunc(name, a.reshape(a.shape, [1] * b.ndim), b, dtype=dtype)

    define(name, unary if arity == 1 else binary, ["abs"] if name == "absolute" else [])
    if arity == 2:
        define(f"{name}.outer", outer)


_ARITIES = {name: getattr(np, name).nin for name in RULES if hasattr(np, name)}
for _name, _arity in (_ARITIES | dict.fromkeys(_SPECIAL_UNARY, 1) | dict.fromkeys(_SPECIAL_BINARY, 2)).items():
    _define_ufunc(_name, _arity)


@function()
def where(condition: Tensor, x: Operand, y: Operand) -> Tensor:
    return core.where(condition, *promoted(x, y))


@function()
def clip(
    a: Tensor,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Tensor:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = promoted(a, *(bound if isinstance(bound, Tensor | float) else False for bound in (low, high)))[0]
    if a.dtype.kind != "b" and not isinstance(low, Tensor) and not isinstance(high, Tensor):
        limits = core.lowest(a.dtype), core.highest(a.dtype)
        low, high = (limit if bound is None else bound for bound, limit in zip((low, high), limits, strict=True))
        return core.clip(a, low=limits[0] if low < limits[0] else low, high=limits[1] if high > limits[1] else high)
    a = a if low is None else ufunc("maximum", a, low)
    return a if high is None else ufunc("minimum", a, high)


@function()
def astype(x: Tensor, dtype: DType) -> Tensor:
    return x.astype(dtype)


@function("real")
def copy(a: Tensor, order: str = "K") -> Tensor:
    return core.identity(a)


@function("around")
def round_(a: Tensor, decimals: int = 0) -> Tensor:
    if decimals >= 0 and not is_float(a.dtype):
        return a
    scale = 10.0 ** abs(decimals)
    return core.rint(a * scale) / scale if decimals >= 0 else (core.rint(floating(a) / scale) * scale).astype(a.dtype)


@function()
def fix(x: Tensor) -> Tensor:
    return ufunc("trunc", x)


@function()
def nan_to_num(
    x: Tensor, copy: bool = True, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    if not is_float(x.dtype):
        return x
    largest = float(float_limits(x.dtype).max)
    cleaned = core.where(x.equal(math.inf), largest if posinf is None else posinf, x)
    cleaned = core.where(x.equal(-math.inf), -largest if neginf is None else neginf, cleaned)
    return core.where(core.isnan(x), nan, cleaned)


@function()
def isposinf(x: Tensor) -> Tensor:
    return floating(x).equal(math.inf)


@function()
def isneginf(x: Tensor) -> Tensor:
    return floating(x).equal(-math.inf)


@function()
def isclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    x, y = map(floating, promoted(a, b))
    close = ((abs(x - y) <= atol + rtol * abs(y)) & _isfinite(y)) | x.equal(y)
    return close | (core.isnan(x) & core.isnan(y)) if equal_nan else close


@function()
def allclose(a: Operand, b: Operand, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Tensor:
    return isclose(a, b, rtol, atol, equal_nan).min()


@function()
def array_equal(a1: Tensor, a2: Tensor) -> Tensor:
    return ufunc("equal", a1, a2).min() if a1.shape == a2.shape else core.constant(False)


@function()
def sinc(x: Tensor) -> Tensor:
    angle = math.pi * core.where(x.equal(0), 1, floating(x))
    return core.where(x.equal(0), 1, core.sin(angle) / angle)


def _filled(value: Any) -> Rule:
    def like(a: Tensor, dtype: DType | None = None, order: str = "K", *, shape: Any = None) -> Tensor:
        return full_like(a, value, dtype, shape=shape)

    return like


@function()
def full_like(a: Tensor, fill_value: Operand, dtype: DType | None = None, *, shape: Any = None) -> Tensor:
    shape = a.shape if shape is None else np.broadcast_shapes(shape)
    return as_dtype(fill_value, dtype or a.dtype).broadcast_to(shape)


define("zeros_like", _filled(0), ["empty_like"])
define("ones_like", _filled(1))
