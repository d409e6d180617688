"""C's mathematical functions on vectors, with NumPy's infinities, NaNs and subnormal results.

The common ones have vector code for float32, within three units in the last place. Their polynomials are minimax
fits, lowest power first. The others call the C library for each lane.
"""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from graphlab.backends.native.vectors import FLOAT, Vector

LIBRARY = "C's "
"""Begins the name of an argument that is the address of a function in the C library."""
_INSTRUCTIONS = "sqrt", "fabs", "floor", "ceil", "trunc", "rint"
_LN2_HIGH = 0.693359375  # Its products with small integers are exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the lowest bits.
_EXP = 0.500000006, 0.166665427, 0.0416662811, 0.00836663138, 0.00139465305  # (expm1(r) - r) / r²
_LOG = 0.666667771, 0.399774435, 0.298745962  # (2 atanh(s) - 2s) / s³, in s²
_SIN = -0.166666666, 0.00833333132, -0.000198408934, 2.75265788e-06, -2.39084801e-08  # (sin(r) - r) / r³, in r²
_ERF = (  # -log(erfc(x)) / x
    *(1.12837917, 0.636619214, 0.102780033, -0.0191636267, -0.000136505938),
    *(0.0016387629, -0.000614943106, 0.000111929971, -8.53773868e-06),
)
_PI_LOW = 1.2246467991473532e-16


@cache
def library_address(argument: str) -> int:
    return ctypes.cast(getattr(ctypes.CDLL(None), argument.removeprefix(LIBRARY)), ctypes.c_void_p).value or 0


def apply(function: str, x: Vector, *others: Vector) -> Vector:
    if function in _INSTRUCTIONS:
        return x.intrinsic(function)
    if x.dtype == FLOAT and function in _VECTOR_CODE:
        return _VECTOR_CODE[function](x)
    return _by_lane(function, x, *others)


def _by_lane(function: str, *operands: Vector) -> Vector:
    writer, dtype, lanes = operands[0].writer, operands[0].dtype, operands[0].lanes
    address = writer.number(f"{LIBRARY}{function}{'f' * (dtype == FLOAT)}")
    arrays = [writer.local(dtype, lanes) for _ in operands]
    for array, operand in zip(arrays, operands, strict=True):
        array.store(operand)
    with writer.loop(0, lanes) as lane:
        (arrays[0] + lane).store(writer.call(address, dtype, *((array + lane).load() for array in arrays)))
    return arrays[0].load(lanes)


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = x.literal(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.times_plus(x, coefficient)
    return result


def _power_of_two(exponent: Vector) -> Vector:
    power: Vector = ((exponent + 127) << 23).view(FLOAT)
    return power


def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """``exp(x)`` is ``2 ** n * (1 + rest)``."""
    shifted = x.times_plus(1 / math.log(2), _ROUNDER)
    n = shifted - _ROUNDER
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    return shifted.view(np.int32) - shifted.literal(_ROUNDER).view(np.int32), (r * r).times_plus(
        _polynomial(r, _EXP), r
    )


def exp(x: Vector) -> Vector:
    """What a mask has made very negative is kept out of the arithmetic, where an underflow can cost 150 cycles."""
    vanishes: Vector = x < -104
    n, rest = _split_exp(vanishes.select(x.literal(0), x).at_most(89))
    half = _power_of_two(n >> 1)  # In two factors, since 2 ** n itself may be no normal number.
    return vanishes.select(x.literal(0), rest.times_plus(half, half) * _power_of_two(n - (n >> 1)))


def exp_of_nonpositive(x: Vector) -> Vector:
    """For the terms of a softmax, the largest of which is 1. What would be subnormal is zero."""
    x = x.at_least(-88)  # Whose power of two has the bits of zero.
    shifted = x.times_plus(1 / math.log(2), _ROUNDER + 127)
    n = shifted - (_ROUNDER + 127)
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    result: Vector = _polynomial(r, (1, 1, *_EXP)) * (shifted.view(np.int32) << 23).view(FLOAT)
    return result


def _bounded_expm1(x: Vector) -> Vector:
    """For ``x`` within ±87."""
    n, rest = _split_exp(x)
    scale = _power_of_two(n)
    return rest.times_plus(scale, scale - 1)


def _expm1(x: Vector) -> Vector:
    is_large: Vector = x > 20
    return is_large.select(exp(x), _bounded_expm1(x.at_least(-20).at_most(20)).intrinsic("copysign", x))


def _tanh(x: Vector) -> Vector:
    grown = _bounded_expm1(2 * x.intrinsic("fabs").at_most(10))
    size: Vector = grown / (grown + 2)
    return size.intrinsic("copysign", x)


def _erf(x: Vector) -> Vector:
    size = x.intrinsic("fabs").at_most(4)
    return _bounded_expm1(-size * _polynomial(size, _ERF)).intrinsic("copysign", x)


def _log(x: Vector) -> Vector:
    is_tiny = x < float(np.finfo(FLOAT).tiny)
    bits = is_tiny.select(x * 2.0**23, x).view(np.int32)
    exponent = (bits - x.literal(math.sqrt(0.5)).view(np.int32)) >> 23
    excess = (bits - (exponent << 23)).view(FLOAT) - 1
    n = exponent.astype(FLOAT) - is_tiny.select(x.literal(23), 0)
    s = excess / (excess + 2)
    of_mantissa = s.times_plus((s * s).times_plus(_polynomial(s * s, _LOG), -excess), excess)
    usual = n.times_plus(_LN2_HIGH, n.times_plus(_LN2_LOW, of_mantissa))
    special = x.equal(0).select(x.literal(-math.inf), (x < 0).select(x.literal(math.nan), x))
    is_usual: Vector = (x > 0) & (x < math.inf)
    return is_usual.select(usual, special)


def _log1p(x: Vector) -> Vector:
    whole = x + 1
    is_usual = (whole > 0) & (whole < math.inf)
    result: Vector = _log(whole) + is_usual.select((x - (whole - 1)) / whole, 0)
    return result.intrinsic("copysign", x)


def _wave(function: str, turns: float) -> Callable[[Vector], Vector]:
    """``sin(x + turns × π)``. Multiples of π are taken off in float64, which is exact enough up to 2**24."""

    def wave(x: Vector) -> Vector:
        wide = x.astype(np.float64)
        n = wide.times_plus(1 / math.pi, turns).intrinsic("rint")
        r = (turns - n).times_plus(_PI_LOW, (turns - n).times_plus(math.pi, wide)).astype(FLOAT)
        sine = (r * r * r).times_plus(_polynomial(r * r, _SIN), r)
        sine = sine if turns else x.equal(0).select(x, sine)  # The sign of a zero.
        result = x.writer.variable((sine.view(np.int32) ^ (n.astype(np.int32) << 31)).view(FLOAT))
        is_huge: Vector = x.intrinsic("fabs") > 2.0**24
        with x.writer.when(is_huge.reduce(operator.or_)):
            result.set(is_huge.select(_by_lane(function, x), result.get()))
        return result.get()

    return wave


_VECTOR_CODE: Mapping[str, Callable[[Vector], Vector]] = {
    "exp": exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "erf": _erf,
    "log": _log,
    "log1p": _log1p,
    "sin": _wave("sin", 0),
    "cos": _wave("cos", 0.5),
}
