"""Each elementwise core operator as a formula of terms. Comparisons are written so that a NaN comes through."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from operator import add, and_, le, lt, mul, neg, or_, sub, truediv, xor
from typing import TypeAlias

import numpy as np

from graphlab.backends.fusion.terms import Term
from graphlab.ir.node import Node
from graphlab.ir.types import is_float

Formula: TypeAlias = Callable[..., Term]
"""It takes the node's inputs, and its attributes by name. The generator casts the result to the node's dtype."""

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_IN_C = ("exp", "expm1", "log", "log1p", "sqrt", "cbrt", "erf", "erfc", "floor", "ceil", "rint", "trunc", "fmod")
_IN_C = {name: name for name in (*_SAME_IN_C, *_CIRCULAR)} | {f"arc{name}": f"a{name}" for name in _CIRCULAR}
_IN_C |= {"power": "pow", "arctan2": "atan2"}


def _function(name: str, x: Term, *others: Term) -> Term:
    return x.apply(name, *others)


def _choose(condition: Term, yes: Term | float, no: Term) -> Term:
    return condition.select(no.like(yes), no)


def _clip(x: Term, low: float, high: float) -> Term:
    raised = _choose(x < low, low, x)
    return _choose(raised > high, high, raised)


def _batch_norm(x: Term, scale: Term, bias: Term, mean: Term, variance: Term, epsilon: float) -> Term:
    result: Term = (x - mean) * (scale / (variance + epsilon).apply("sqrt")) + bias
    return result


def _quantize(x: Term, scale: Term, zero_point: Term) -> Term:
    bounds = np.iinfo(zero_point.dtype)
    return _clip((x / scale).apply("rint") + zero_point.astype(x.dtype), bounds.min, bounds.max)


def _dequantize(x: Term, scale: Term, zero_point: Term) -> Term:
    wide = np.int32 if x.dtype.itemsize < 4 else np.int64
    result: Term = (x.astype(wide) - zero_point.astype(wide)).astype(scale.dtype) * scale
    return result


_ON_ANY: Mapping[str, Formula] = {
    "add": add,
    "subtract": sub,
    "multiply": mul,
    "negative": neg,
    "less": lt,
    "less_equal": le,
    "bitwise_and": and_,
    "bitwise_or": or_,
    "bitwise_xor": xor,
    "equal": lambda a, b: a.equal(b),
    "not_equal": lambda a, b: a.not_equal(b),
    "invert": lambda x: x ^ -1,
    "cast": lambda x, dtype: x,
    "abs": lambda x: x.apply("fabs") if x.dtype.kind == "f" else _choose(x < 0, -x, x) if x.dtype.kind == "i" else x,
    "sign": lambda x: _choose(x > 0, 1, _choose(x < 0, -1, x + 0)),
    "maximum": lambda a, b: _choose((a > b) | a.not_equal(a), a, b),
    "minimum": lambda a, b: _choose((a < b) | a.not_equal(a), a, b),
    "where": _choose,
    "isnan": lambda x: x.not_equal(x),
    "relu": lambda x: _choose(x < 0, 0, x),
    "prelu": lambda x, slope: _choose(x > 0, x, x * slope),
    "dequantize": _dequantize,
}
_ON_FLOATS: Mapping[str, Formula] = {op: partial(_function, name) for op, name in _IN_C.items()} | {
    "divide": truediv,
    "isinf": lambda x: x.apply("fabs").equal(math.inf),
    "clip": _clip,
    "sigmoid": lambda x: 1 / (1 + (-x).apply("exp")),
    "swish": lambda x: x / (1 + (-x).apply("exp")),
    "softplus": lambda x: _choose(x < 0, 0, x) + (-x.apply("fabs")).apply("exp").apply("log1p"),
    "gelu": lambda x: 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("erf")),
    "gelu_tanh": lambda x: 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).apply("tanh")),
    "leaky_relu": lambda x, alpha: _choose(x > 0, x, x * alpha),
    "elu": lambda x, alpha: _choose(x > 0, x, alpha * x.apply("expm1")),
    "hard_sigmoid": lambda x, alpha, beta: _clip(alpha * x + beta, 0, 1),
    "hard_swish": lambda x: x * _clip(x / 6 + 0.5, 0, 1),
    "batch_norm": _batch_norm,
    "quantize": _quantize,
}
FORMULAS = {**_ON_ANY, **_ON_FLOATS}


def has_formula(node: Node) -> bool:
    if node.operator.dialect != "core" or node.op not in FORMULAS:
        return False
    first = node.inputs[0].type.dtype
    if node.op == "quantize":  # Its quotient is rounded to its own dtype, and its bounds must be exact in that.
        return first.itemsize >= 4 and node.outputs[0].type.dtype.itemsize <= 2
    return node.op in _ON_ANY or is_float(first)
