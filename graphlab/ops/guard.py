"""The node that stands where recorded code took a branch on a value."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from graphlab.ir.errors import InputError, ShapeError
from graphlab.ir.types import Array, TensorType, float_limits, is_float
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context

COMPARISONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "ge": ">=", "gt": ">"}

_ROUNDINGS, _LOOSEST = 256, 1e-3
"""The margin, relative to the largest element. Another backend rounds differently, and that must not trip a guard."""


def _infer(x: TensorType, *then: TensorType, test: str | None = None, **attrs: Any) -> TensorType:
    """It checks what one element is, or how it compares; or, given the array as it was ``then``, that it still is."""
    if not then and (x.size != 1 or test not in (None, *COMPARISONS)):
        raise ShapeError(f"it compares one element, and cannot take shape {x.shape} or the test {test!r}")
    return TensorType((), np.bool_)


def margin_of(xp: Any, then: Array) -> Array:
    if not is_float(then.dtype) or not then.size:
        return 0
    return min(_ROUNDINGS * float_limits(then.dtype).eps, _LOOSEST) * xp.where(xp.isfinite(then), xp.abs(then), 0).max()


def is_near(xp: Any, x: Array, then: Array) -> bool:
    if x.shape != then.shape or not is_float(x.dtype):
        return x.shape == then.shape and bool((x == then).all())
    return bool(((xp.abs(x - then) <= margin_of(xp, then)) | (x == then) | (xp.isnan(x) & xp.isnan(then))).all())


def _guard(
    context: Context, x: Array, *then: Array, expected: Any = None, test: str | None = None, against: float = 0.0
) -> Array:
    if then:
        if not is_near(context.xp, x, then[0]):
            raise InputError(
                "the recorded code took this value out of the graph, and used it or put it where that cannot be ruled "
                "out. On these inputs it is another. Record it again on them, or keep the value an array"
            )
        return context.xp.ones((), np.bool_)
    element = x.dtype.type(x.item())
    found = bool(getattr(operator, test)(element, against)) if test else type(expected)(element)
    if not np.array_equal(found, expected, equal_nan=True):
        what = f"value {COMPARISONS[test]} {against}" if test else "this value"
        raise InputError(
            f"the recorded code went on from {what} being {expected}, but on these inputs it is {found}. "
            "Record it again on them, or keep both ways with contrib.cond and gl.trace"
        )
    return context.xp.ones((), np.bool_)


GUARD = primitive("guard", _guard, _infer, has_effect=True)
