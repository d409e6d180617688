"""The element-wise core operators that are one ONNX operator each."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlab.formats.onnx.writer.emitter import Emitted, Emitter, schema_of
from graphlab.formats.onnx.writer.expansions import EXPANSIONS


def _pairs(text: str) -> dict[str, str]:
    return {name: op or name.title() for name, _, op in (pair.partition(":") for pair in text.split())}


_FOR_NUMBERS = _pairs("""
    abs sign negative:Neg add subtract:Sub multiply:Mul power:Pow maximum:Max minimum:Min equal less where
    less_equal:LessOrEqual
""")
_FOR_DOUBLES = _FOR_NUMBERS | _pairs("""
    divide:Div floor ceil rint:Round exp log sqrt sin cos tanh relu sigmoid isnan:IsNaN
""")
_FOR_FLOATS = _FOR_DOUBLES | _pairs("""
    sinh cosh arcsinh:Asinh arccosh:Acosh arctanh:Atanh softplus gelu leaky_relu:LeakyRelu elu hard_sigmoid:HardSigmoid
    hard_swish:HardSwish prelu:PRelu erf tan arcsin:Asin arccos:Acos arctan:Atan
""")
"""Engines have few kernels for float64, so these are spelled out in that type."""
_FOR_INTEGERS = _FOR_NUMBERS | _pairs("""
    remainder:Mod invert:BitwiseNot bitwise_and:BitwiseAnd bitwise_or:BitwiseOr bitwise_xor:BitwiseXor
""")
_FOR_BOOLEANS = _pairs("""
    abs:Identity add:Or maximum:Or bitwise_or:Or multiply:And minimum:And bitwise_and:And bitwise_xor:Xor not_equal:Xor
    invert:Not equal
""")


def write_elementwise(emit: Emitter, name: str, inputs: list[Emitted], attrs: dict[str, Any]) -> str | None:
    """The result, or ``None`` if the operator has to be spelled out."""
    x = inputs[-1]
    floats = _FOR_DOUBLES if x.dtype == np.float64 else _FOR_FLOATS
    op = {"b": _FOR_BOOLEANS, "i": _FOR_INTEGERS, "u": _FOR_INTEGERS}.get(x.kind, floats).get(name)
    if name == "cast":
        return emit.cast(x, attrs["dtype"])
    if name.endswith("_shift") and x.kind == "u":
        return emit("BitShift", *inputs, direction=name.removesuffix("_shift").upper())
    if name == "fmod":
        return emit("Mod", *inputs, fmod=1)
    if name == "floor_divide" and x.kind != "f":
        return emit("Div", emit("Sub", inputs[0], emit("Mod", *inputs)), x)
    if name == "clip" and x.kind == "f" and not np.isinf([*attrs.values()]).any():
        return emit("Clip", x, np.array(attrs["low"], x.dtype), np.array(attrs["high"], x.dtype))
    if op in ("Max", "Min") and x.kind != "f" and emit.opset < 12:
        return None
    if op is None or not (schema_of(op, emit.opset) or name not in EXPANSIONS):
        return None
    return emit(op, *inputs, **{key: float(number) for key, number in attrs.items()})
