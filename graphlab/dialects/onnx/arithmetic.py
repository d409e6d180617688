"""Elementwise arithmetic, logic, activations, casts and matrix products."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import MICROSOFT, element_type, floating, one_of, onnx_op, scaled
from graphlab.dialects.onnx.text import converted
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import DType, float_limits, is_float, is_half
from graphlab.ops import core
from graphlab.ops.core import Tensor

PLAIN: dict[str, Callable[..., Tensor]] = {
    "Abs": lambda x: abs(x),
    "Acos": core.arccos,
    "Acosh": core.arccosh,
    "Add": operator.add,
    "And": operator.and_,
    "Asin": core.arcsin,
    "Asinh": core.arcsinh,
    "Atan": core.arctan,
    "Atanh": core.arctanh,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Ceil": core.ceil,
    "Cos": core.cos,
    "Cosh": core.cosh,
    "Det": core.determinant,
    "Equal": Tensor.equal,
    "Erf": lambda x: core.erf(x if is_float(x.dtype) else floating(x)).astype(x.dtype),
    "Exp": core.exp,
    "Expm1": core.expm1,
    "Floor": core.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": core.isnan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Log": core.log,
    "Log1p": core.log1p,
    "MatMul": operator.matmul,
    "Max": lambda *inputs: functools.reduce(core.maximum, inputs),
    "Mean": lambda *xs: (functools.reduce(operator.add, map(floating, xs)) / len(xs)).astype(xs[0].dtype),
    "Min": lambda *inputs: functools.reduce(core.minimum, inputs),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Reciprocal": lambda x: 1 / x,
    "Round": core.rint,
    "Sign": core.sign,
    "Sin": core.sin,
    "Sinh": core.sinh,
    "Sqrt": core.sqrt,
    "Sum": lambda *inputs: functools.reduce(operator.add, inputs),
    "Tan": core.tan,
    "Where": core.where,
    "Xor": operator.xor,
}


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return one_of("approximate", approximate, {"none": core.gelu, "tanh": core.gelu_tanh})(x)


def _shrink(x: Tensor, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    wide = floating(x)
    return core.where(wide < -lambd, wide + bias, core.where(wide > lambd, wide - bias, 0)).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "Celu": lambda x, alpha=1.0: scaled(core.elu(x / alpha, alpha=1.0), alpha),
    "Elu": lambda x, alpha=1.0: core.elu(x, alpha=alpha),
    "Gelu": gelu,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: core.hard_sigmoid(x, alpha=alpha, beta=beta),
    "HardSwish": lambda x: core.hard_swish(x),
    "LeakyRelu": lambda x, alpha=0.01: core.leaky_relu(x, alpha=alpha),
    "Mish": lambda x: x * core.tanh(core.softplus(x)),
    "PRelu": lambda x, slope: core.prelu(x, slope),
    "Relu": lambda x: core.relu(x),
    "Selu": lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: gamma * core.elu(x, alpha=alpha),
    "Shrink": _shrink,
    "Sigmoid": lambda x: core.sigmoid(x),
    "Softplus": lambda x: core.softplus(x),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Swish": lambda x, alpha=1.0: x * core.sigmoid(scaled(x, alpha)),
    "Tanh": lambda x: core.tanh(x),
    "ThresholdedRelu": lambda x, alpha=1.0: core.where(x > alpha, x, 0),
}
for _name, _function in (PLAIN | ACTIVATIONS).items():
    onnx_op(_name)(_function)


def _uncast(value: Value) -> Value:
    """What ``value`` was before it was rounded to 16 bits, or widened from them."""
    while (node := value.producer) and node.op == "cast" and any(is_half(x.type.dtype) for x in (value, *node.inputs)):
        value = node.inputs[0]
    return value


def _through(value: Value, *ops: str) -> list[Node]:
    """The core nodes that ``value`` comes from, going back through first inputs, if they apply ``ops``."""
    nodes = []
    for op in ops:
        value = _uncast(value)
        if value.producer is None or value.producer.op != op:
            return []
        nodes.append(value.producer)
        value = value.producer.inputs[0]
    return nodes


@onnx_op("Sub")
def subtract(a: Tensor, b: Tensor) -> Tensor:
    """The end of a spelled-out log-softmax is computed whole: apart, its steps round every tiny loss to zero."""
    total = _through(b.value, "log", "sum", "exp", "subtract") if is_float(a.dtype) else []
    if total and total[-1] is _uncast(a.value).producer:
        (x, shift), axes = total[-1].inputs, total[1].attrs["axes"]
        largest = _through(shift, "max")
        is_whole = largest and _uncast(largest[0].inputs[0]) is _uncast(x) and largest[0].attrs["axes"] == axes
        if is_whole and len(axes) == 1 and a.shape[axes[0]] <= int(float_limits(a.dtype).max):  # Or the sum overflows.
            return core.log_softmax(a, axes[0])
    return a - b


@onnx_op("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers round towards zero."""
    return a / b if is_float(a.dtype) else (a - core.fmod(a, b)) // b


@onnx_op("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return core.fmod(a, b) if fmod else a % b


@onnx_op("Pow")
def power(base: Tensor, exponent: Tensor) -> Tensor:
    if not is_float(base.dtype) and is_float(exponent.dtype):
        return (base.astype(np.float64) ** exponent.astype(np.float64)).astype(base.dtype)
    if is_float(base.dtype) and not np.can_cast(exponent.dtype, base.dtype):  # Rounding could make an odd one even.
        known = exponent.known() if exponent.is_constant else None
        if known is None or not np.array_equal(known, known.astype(base.dtype)):
            return (base.astype(np.float64) ** exponent.astype(np.float64)).astype(base.dtype)
    return base ** exponent.astype(base.dtype)


@onnx_op("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    return one_of("direction", direction, {"LEFT": core.left_shift, "RIGHT": core.right_shift})(x, count)


@onnx_op("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    wanted = core.where(x > 0, core.constant(detect_positive, bool), core.constant(detect_negative, bool))
    return core.isinf(x) if detect_negative and detect_positive else core.isinf(x) & wanted


@onnx_op("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    """A bound that is left out is the type's last finite number."""
    limits = float_limits(x.dtype) if is_float(x.dtype) else None
    min = (float(limits.min) if limits else core.lowest(x.dtype)) if min is None else min
    max = (float(limits.max) if limits else core.highest(x.dtype)) if max is None else max
    if any(isinstance(bound, Tensor) and not bound.is_constant for bound in (min, max)):
        return core.minimum(core.maximum(x, min), max)
    low, high = (bound.known().item() if isinstance(bound, Tensor) else bound for bound in (min, max))
    return core.clip(x, low=low, high=high)


def convert(x: Tensor, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """A cast. Only the 8-bit floats saturate."""
    if dtype.name == "float8_e8m0fnu":
        raise UnsupportedError(f"graphlab cannot round to {dtype}")
    if saturate and dtype.name.startswith("float8") and x.dtype != dtype:
        largest = float(float_limits(dtype).max)
        x = core.clip(x.astype(np.float64), low=-largest, high=largest)
    return converted(x, dtype)


@onnx_op("Cast")
def cast(x: Tensor, *, to: int, **rounding: Any) -> Tensor:
    return convert(x, element_type(to), **rounding)


@onnx_op("CastLike", measured_inputs=(1,))
def cast_like(x: Tensor, target: Tensor, **rounding: Any) -> Tensor:
    return convert(x, target.dtype, **rounding)


onnx_op("Inverse", domain=MICROSOFT)(lambda x: core.matrix_inverse(x))
onnx_op("BitCast")(lambda x, to: core.reinterpret(x, element_type(to)))


@onnx_op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    from graphlab.dialects.numpy import linear  # Few models need that whole dialect.

    return linear.einsum(*operands, subscripts=equation)


@onnx_op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if not a.ndim or b.ndim != 2:
        raise ShapeError(f"cannot multiply {a.shape} by {b.shape}: the second must be a matrix")
    product = scaled((a.mT if transA and a.ndim > 1 else a) @ (b.T if transB else b), alpha)
    return product if c is None or beta == 0 else (product + scaled(c, beta)).broadcast_to(product.shape)
