"""Operators that work element by element, with NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphlab.ir.types import Array, DType, TensorType
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import broadcast_shapes, shared_dtype
from graphlab.ops.tensor import Operand, Tensor, alike, apply

Rule = Callable[..., Any]
Function = Callable[..., Tensor]


def elementwise(
    name: str,
    kernel: Rule | None = None,
    *,
    gradient: Rule | None = None,
    kinds: str = "f",
    result: type | None = None,
) -> Function:
    """Define an operator, by default as the ufunc ``name``. Without a gradient it is piecewise constant.

    ``gradient(g, *inputs, y, **attrs)`` gives a tensor for each input, before broadcasting is undone.
    """

    def infer(*types: TensorType, **attrs: Any) -> TensorType:
        dtype = shared_dtype(*types, kinds=kinds)
        return TensorType(broadcast_shapes(*(type.shape for type in types)), result or dtype)

    def backward(grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], **attrs: Any) -> list[Tensor | None]:
        if gradient is None:
            return [None] * len(inputs)
        parts = gradient(grads[0], *inputs, outputs[0], **attrs)
        parts = parts if isinstance(parts, tuple) else (parts,)
        return [part.sum_to(x.shape) for part, x in zip(parts, inputs, strict=True)]

    def ufunc(context: Context, *arrays: Array) -> Array:
        return getattr(context.xp, name)(*arrays)

    primitive(name, kernel or ufunc, infer, gradient=backward, is_elementwise=True, ufunc=None if kernel else name)
    return lambda *operands, **attrs: apply(name, *alike(*operands), **attrs)


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    return apply("where", condition.astype(bool), *alike(yes, no))


def _infer_where(condition: TensorType, yes: TensorType, no: TensorType) -> TensorType:
    return TensorType(broadcast_shapes(condition.shape, yes.shape, no.shape), shared_dtype(yes, no, kinds="biufU"))


def _where_gradient(grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor | None]:
    (g,), (condition, yes, no) = grads, inputs
    return [None, where(condition, g, 0).sum_to(yes.shape), where(condition, 0, g).sum_to(no.shape)]


def _cast(context: Context, x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


def _power_gradient(g: Tensor, a: Tensor, b: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    return g * b * a ** where(b.equal(0), 1, b - 1), g * y * log(where(a.equal(0), 1, a))


def _power(context: Context, a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return context.xp.power(a, b)
    magnitude = context.xp.power(a, context.xp.abs(b))  # A negative power truncates to zero, unless the base is ±1.
    return context.xp.where((b < 0) & (context.xp.abs(a) != 1), 0, magnitude)


primitive("where", lambda c, *arrays: c.xp.where(*arrays), _infer_where, gradient=_where_gradient, is_elementwise=True)
primitive(
    "cast",
    _cast,
    lambda x, dtype: TensorType(x.shape, dtype),
    gradient=lambda grads, inputs, outputs, dtype: [grads[0].astype(inputs[0].dtype)],
    is_elementwise=True,
)

NUMBERS, ANY = "iuf", "biuf"

elementwise("negative", gradient=lambda g, x, y: -g, kinds=NUMBERS)
elementwise("abs", gradient=lambda g, x, y: g * sign(x), kinds=ANY)
sign: Function = elementwise("sign", kinds=NUMBERS)
floor = elementwise("floor")
ceil = elementwise("ceil")
rint = elementwise("rint")
trunc = elementwise("trunc")
exp = elementwise("exp", gradient=lambda g, x, y: g * y)
expm1 = elementwise("expm1", gradient=lambda g, x, y: g * (y + 1))
log = elementwise("log", gradient=lambda g, x, y: g / x)
log1p = elementwise("log1p", gradient=lambda g, x, y: g / (x + 1))
sqrt = elementwise("sqrt", gradient=lambda g, x, y: g * 0.5 / y)
cbrt = elementwise("cbrt", gradient=lambda g, x, y: g / (3 * y * y))
sin = elementwise("sin", gradient=lambda g, x, y: g * cos(x))
cos: Function = elementwise("cos", gradient=lambda g, x, y: -g * sin(x))
tan = elementwise("tan", gradient=lambda g, x, y: g * (1 + y * y))
arcsin = elementwise("arcsin", gradient=lambda g, x, y: g / sqrt(1 - x * x))
arccos = elementwise("arccos", gradient=lambda g, x, y: -g / sqrt(1 - x * x))
arctan = elementwise("arctan", gradient=lambda g, x, y: g / (1 + x * x))
sinh = elementwise("sinh", gradient=lambda g, x, y: g * cosh(x))
cosh: Function = elementwise("cosh", gradient=lambda g, x, y: g * sinh(x))
tanh = elementwise("tanh", gradient=lambda g, x, y: g * (1 - y * y))
arcsinh = elementwise("arcsinh", gradient=lambda g, x, y: g / sqrt(x * x + 1))
arccosh = elementwise("arccosh", gradient=lambda g, x, y: g / sqrt(x * x - 1))
arctanh = elementwise("arctanh", gradient=lambda g, x, y: g / (1 - x * x))

_ERF_SLOPE = 2 / math.sqrt(math.pi)
erf = elementwise("erf", lambda c, x: c.special.erf(x), gradient=lambda g, x, y: g * _ERF_SLOPE * exp(-x * x))
erfc = elementwise("erfc", lambda c, x: c.special.erfc(x), gradient=lambda g, x, y: g * -_ERF_SLOPE * exp(-x * x))
erfcinv = elementwise(
    "erfcinv", lambda c, x: c.special.erfcinv(x), gradient=lambda g, x, y: g * exp(y * y) / -_ERF_SLOPE
)
erfinv = elementwise("erfinv", lambda c, x: c.special.erfinv(x), gradient=lambda g, x, y: g * exp(y * y) / _ERF_SLOPE)
gamma = elementwise("gamma", lambda c, x: c.special.gamma(x), gradient=lambda g, x, y: g * y * polygamma(x, order=0))
gammaln = elementwise("gammaln", lambda c, x: c.special.gammaln(x), gradient=lambda g, x, y: g * polygamma(x, order=0))
polygamma: Function = elementwise(
    "polygamma",
    lambda c, x, order: c.special.polygamma(order, x),
    gradient=lambda g, x, y, order: g * polygamma(x, order=order + 1),
)

elementwise("add", gradient=lambda g, a, b, y: (g, g), kinds=ANY)
elementwise("subtract", gradient=lambda g, a, b, y: (g, -g), kinds=NUMBERS)
elementwise("multiply", gradient=lambda g, a, b, y: (g * b, g * a), kinds=ANY)
elementwise("divide", gradient=lambda g, a, b, y: (g / b, -g * y / b))
elementwise("floor_divide", kinds=NUMBERS)
elementwise("remainder", gradient=lambda g, a, b, y: (g, -g * floor(a / b)), kinds=NUMBERS)
elementwise("power", _power, gradient=_power_gradient, kinds=NUMBERS)
fmod = elementwise("fmod", gradient=lambda g, a, b, y: (g, -g * trunc(a / b)), kinds=NUMBERS)
arctan2 = elementwise("arctan2", gradient=lambda g, a, b, y: (g * b / (a * a + b * b), -g * a / (a * a + b * b)))
maximum = elementwise("maximum", gradient=lambda g, a, b, y: (where(a < b, 0, g), where(a < b, g, 0)), kinds=ANY)
minimum = elementwise("minimum", gradient=lambda g, a, b, y: (where(a > b, 0, g), where(a > b, g, 0)), kinds=ANY)

isnan = elementwise("isnan", kinds=ANY, result=np.bool_)
isinf = elementwise("isinf", kinds=ANY, result=np.bool_)
for _name in ("equal", "not_equal", "less", "less_equal"):
    elementwise(_name, kinds=f"{ANY}U", result=np.bool_)
for _name in ("invert", "bitwise_and", "bitwise_or", "bitwise_xor"):
    elementwise(_name, kinds="biu")
left_shift = elementwise("left_shift", kinds="iu")
right_shift = elementwise("right_shift", kinds="iu")
