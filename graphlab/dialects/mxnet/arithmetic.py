"""Element-wise operators. A result has the type of its operands, even for a comparison or a root of an integer."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from graphlab.dialects.mxnet.attributes import DTypeName
from graphlab.dialects.mxnet.registry import SAME_TYPES, mxnet_op, numbered
from graphlab.ir.errors import ShapeError
from graphlab.ir.types import TensorType, is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor

Binary: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def as_float(x: Tensor) -> Tensor:
    """``x``, or for integers a float type that holds them."""
    return x if is_float(x.dtype) else x.astype(np.promote_types(x.dtype, np.float32))


def require_same_shape(first: Tensor, *others: Tensor) -> None:
    for other in others:
        if other.shape != first.shape:
            raise ShapeError(f"cannot combine {first.shape} with {other.shape}: only broadcast_* operators broadcast")


def _unary(name: str, function: Callable[[Tensor], Tensor], what: str, *aliases: str, exact: bool = False) -> None:
    """An ``exact`` function takes integers as they are. The others see them as floats."""

    @mxnet_op(name, *aliases, doc=f"{what}, element by element.", **SAME_TYPES)
    def apply(data: Tensor) -> Tensor:
        return function(data if exact else as_float(data)).astype(data.dtype)


def round_half_away(x: Tensor) -> Tensor:
    whole = core.trunc(x)
    return core.stop_gradient(whole + core.trunc(2 * core.where(core.isinf(x), 0, x - whole)))


def round_half_down(x: Tensor) -> Tensor:
    return core.where(x - core.floor(x) <= core.ceil(x) - x, core.floor(x), core.ceil(x))


def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


_unary("abs", abs, "The absolute value", exact=True)
_unary("negative", operator.neg, "The negation", exact=True)
_unary("sign", core.sign, "-1, 0 or 1 by sign", exact=True)
_unary("square", lambda x: x * x, "The square", exact=True)
_unary("relu", core.relu, "max(x, 0)", exact=True)
_unary("logical_not", lambda x: x.equal(0), "1 for zero and 0 for anything else", exact=True)
_unary("round", round_half_away, "The nearest integer, with halves going away from zero")
_unary("rint", round_half_down, "The nearest integer, with halves going down")
_unary("floor", core.floor, "The integer below")
_unary("ceil", core.ceil, "The integer above")
_unary("trunc", core.trunc, "The integer towards zero")
_unary("fix", core.trunc, "The integer towards zero")
_unary("reciprocal", lambda x: 1 / x, "1 / x")
_unary("sqrt", core.sqrt, "The square root")
_unary("rsqrt", lambda x: 1 / core.sqrt(x), "1 / sqrt(x)")
_unary("cbrt", core.cbrt, "The cube root")
_unary("rcbrt", lambda x: 1 / core.cbrt(x), "1 / cbrt(x)")
_unary("exp", core.exp, "The exponential")
_unary("expm1", core.expm1, "exp(x) - 1")
_unary("log", core.log, "The natural logarithm")
_unary("log2", lambda x: core.log(x) / math.log(2), "The logarithm to base 2")
_unary("log10", lambda x: core.log(x) / math.log(10), "The logarithm to base 10")
_unary("log1p", core.log1p, "log(1 + x)")
_unary("degrees", lambda x: x * (180 / math.pi), "Radians as degrees")
_unary("radians", lambda x: x * (math.pi / 180), "Degrees as radians")
_unary("sigmoid", core.sigmoid, "1 / (1 + exp(-x))")
_unary("softsign", softsign, "x / (1 + |x|)")
_unary("erf", core.erf, "The error function")
_unary("erfinv", core.erfinv, "The inverse of the error function")
_unary("gamma", core.gamma, "The gamma function")
_unary("gammaln", core.gammaln, "The logarithm of the gamma function's magnitude")
_unary("digamma", lambda x: core.polygamma(x, order=0), "The derivative of gammaln")
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _unary(_name, getattr(core, _name), f"{_name}(x)")
    _unary(f"arc{_name}", getattr(core, f"arc{_name}"), f"The inverse of {_name}")
_unary("_copy", core.identity, "A copy", "identity", "_copyto", "_CrossDeviceCopy", exact=True)
_unary("BlockGrad", core.stop_gradient, "A copy through which no gradient flows", "stop_gradient", exact=True)
_unary("zeros_like", core.zeros_like, "Zero in place of the input", exact=True)
_unary("ones_like", lambda x: core.full(x.shape, 1, x.dtype), "One in place of the input", exact=True)
_unary("_contrib_div_sqrt_dim", lambda x: x / math.sqrt(x.shape[-1]), "x / sqrt(x.shape[-1])")


def _test(name: str, function: Callable[[Tensor], Tensor], what: str) -> None:
    @mxnet_op(f"_contrib_{name}", doc=f"1 for each element that is {what}, and 0 for the rest.", is_saved=False)
    def apply(data: Tensor) -> Tensor:
        return function(data).astype(data.dtype)


_test("isnan", core.isnan, "NaN")
_test("isinf", core.isinf, "infinite")
_test("isfinite", lambda x: ~(core.isnan(x) | core.isinf(x)), "finite")


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if is_float(a.dtype) else (a - core.fmod(a, b)) // b


def modulo(a: Tensor, b: Tensor) -> Tensor:
    return core.where(b.equal(0), 0, a % b)


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    return core.sqrt(as_float(a * a + b * b))


def _binary(function: Binary, what: str, same: str, broadcast: str, scalar: str, reflected: str = "") -> None:
    """One function in MXNet's four forms, each given as its names with spaces between."""

    @mxnet_op(*broadcast.split(), doc=f"{what.format('lhs', 'rhs')}, with broadcasting.")
    def broadcasting(lhs: Tensor, rhs: Tensor) -> Tensor:
        return function(lhs, rhs).astype(lhs.dtype)

    @mxnet_op(*same.split(), doc=f"{what.format('lhs', 'rhs')}, for arrays of one shape.", **SAME_TYPES)
    def matching(lhs: Tensor, rhs: Tensor) -> Tensor:
        require_same_shape(lhs, rhs)
        return broadcasting(lhs, rhs)

    @mxnet_op(*scalar.split(), doc=f"{what.format('data', 'scalar')}.", **SAME_TYPES)
    def with_scalar(data: Tensor, *, scalar: float = 1.0) -> Tensor:
        return broadcasting(data, core.constant(scalar, data.dtype))

    def from_scalar(data: Tensor, *, scalar: float = 1.0) -> Tensor:
        return broadcasting(core.constant(scalar, data.dtype), data)

    if reflected:
        mxnet_op(*reflected.split(), doc=f"{what.format('scalar', 'data')}.", **SAME_TYPES)(from_scalar)


def _regular(name: str, function: Binary, what: str, reflects: bool = False) -> None:
    """A function whose names all follow from one."""
    old = name.title()
    reflected = f"_r{name}_scalar _R{old}Scalar" if reflects else ""
    scalar = f"_{name}_scalar _{old.replace('_', '')}Scalar"
    _binary(function, what, f"_{name} _{old}", f"broadcast_{name}", scalar, reflected)


_binary(
    operator.add,
    "{} + {}",
    "elemwise_add _add _plus _Plus _grad_add",
    "broadcast_add broadcast_plus",
    "_plus_scalar _PlusScalar",
)
_binary(
    operator.sub,
    "{} - {}",
    "elemwise_sub _sub _minus _Minus",
    "broadcast_sub broadcast_minus",
    "_minus_scalar _MinusScalar",
    "_rminus_scalar _RMinusScalar",
)
_binary(operator.mul, "{} * {}", "elemwise_mul _mul _Mul", "broadcast_mul", "_mul_scalar _MulScalar")
_binary(
    _divide, "{} / {}", "elemwise_div _div _Div", "broadcast_div", "_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar"
)
_regular("mod", modulo, "{} % {}", reflects=True)
_regular("power", operator.pow, "{} ** {}", reflects=True)
_regular("maximum", core.maximum, "The larger of {} and {}")
_regular("minimum", core.minimum, "The smaller of {} and {}")
_regular("hypot", _hypot, "The hypotenuse of the sides {} and {}")
_regular("equal", Tensor.equal, "{} == {} as ones and zeros")
_regular("not_equal", Tensor.not_equal, "{} != {} as ones and zeros")
_regular("greater", operator.gt, "{} > {} as ones and zeros")
_regular("greater_equal", operator.ge, "{} >= {} as ones and zeros")
_regular("lesser", operator.lt, "{} < {} as ones and zeros")
_regular("lesser_equal", operator.le, "{} <= {} as ones and zeros")
_regular("logical_and", lambda a, b: a.astype(bool) & b.astype(bool), "{} and {} as ones and zeros")
_regular("logical_or", lambda a, b: a.astype(bool) | b.astype(bool), "{} or {} as ones and zeros")
_regular("logical_xor", lambda a, b: a.astype(bool) ^ b.astype(bool), "{} xor {} as ones and zeros")


@mxnet_op("add_n", "ElementWiseSum", **SAME_TYPES)
def add_n(*args: Tensor) -> Tensor:
    """The sum of any number of arrays of one shape."""
    require_same_shape(*args)
    return functools.reduce(operator.add, args)


@mxnet_op("clip", **SAME_TYPES)
def clip(data: Tensor, *, a_min: float, a_max: float) -> Tensor:
    """Each element, limited to the range from ``a_min`` to ``a_max``."""
    return core.clip(as_float(data), low=a_min, high=a_max).astype(data.dtype)


@mxnet_op("hard_sigmoid", **SAME_TYPES)
def hard_sigmoid(data: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    """``alpha * x + beta``, limited to the range from 0 to 1."""
    return core.hard_sigmoid(data, alpha=alpha, beta=beta)


@mxnet_op("smooth_l1", **SAME_TYPES)
def smooth_l1(data: Tensor, *, scalar: float = 1.0) -> Tensor:
    """``(scalar * x)**2 / 2`` where ``|x| < 1 / scalar**2``, and a straight line beyond."""
    sharpness = scalar * scalar
    return core.where(abs(data) > 1 / sharpness, abs(data) - 0.5 / sharpness, 0.5 * sharpness * data * data)


@mxnet_op("Cast", "cast", types_from_output=lambda output, types, attrs: {0: TensorType(output.shape)})
def cast(data: Tensor, *, dtype: DTypeName) -> Tensor:
    """The elements in another type."""
    return data.astype(dtype)


@mxnet_op("amp_cast", types_from_output=lambda output, types, attrs: {0: TensorType(output.shape)})
def amp_cast(data: Tensor, *, dtype: DTypeName) -> Tensor:
    """Floats in another precision. Integers stay as they are."""
    return data.astype(dtype) if is_float(data.dtype) else data


@mxnet_op("amp_multicast", outputs=lambda a: numbered(a.num_outputs))
def amp_multicast(*data: Tensor, num_outputs: int, cast_narrow: bool = False) -> list[Tensor]:
    """Floats in the widest precision among them, or the narrowest."""
    dtypes = sorted((x.dtype for x in data if is_float(x.dtype)), key=lambda dtype: dtype.itemsize)
    return [x.astype(dtypes[0 if cast_narrow else -1]) if is_float(x.dtype) else x for x in data]


@mxnet_op("where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """``x`` where ``condition`` is not zero, and ``y`` elsewhere. A vector of conditions chooses whole rows."""
    require_same_shape(x, y)
    if condition.shape not in (x.shape, x.shape[:1]):
        raise ShapeError(f"a condition of {condition.shape} fits neither the elements nor the rows of {x.shape}")
    return core.where(condition if condition.shape == x.shape else condition.along(0, x.ndim), x, y)
