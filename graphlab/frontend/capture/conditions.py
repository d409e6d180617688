"""A test that the user's code makes on a value outside the graph, made again on the array that held the value."""

from __future__ import annotations

import math
import operator
from collections import ChainMap
from collections.abc import Callable, Sequence
from numbers import Real
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.inspection.expressions import UNCHANGED, Expression
from graphlab.ops.guard import COMPARISONS

TESTS = {symbol: test for test, symbol in COMPARISONS.items()}
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "truediv", "**": "pow", "&": "and_", "|": "or_"}
_OPERATORS = TESTS | _ARITHMETIC | {"[]": "getitem", "UNARY_NEGATIVE": "neg"}
_METHODS = ("all", "any", "argmax", "argmin", "max", "mean", "min", "std", "sum")
_COUNTERPARTS: dict[Any, Callable[..., Any]] = {
    abs: np.abs,
    float: lambda x: x.reshape(()).astype(np.float64),
    math.fabs: np.abs,
    np.linalg.norm: np.linalg.norm,
    **{getattr(math, name): getattr(np, name) for name in ("exp", "isfinite", "isinf", "isnan", "log", "sqrt")},
    **{getattr(np, name): getattr(np, name) for name in _METHODS},
}


class Unrepeatable(Exception):
    """The test has a part that is not known yet, or that an array cannot take."""


def without_not(test: Expression) -> Expression:
    while test.detail == "UNARY_NOT":
        (test,) = test.parts
    return test


def only_compares(test: Expression) -> bool:
    """Whether the value, unchanged, is tested or compared."""
    parts = test.parts if test.kind == "operator" and test.detail in TESTS else (test,)
    return all(part.kind in UNCHANGED for part in parts if part.depends)


def repeat(test: Expression, frames: Sequence[FrameType], value: Any) -> Any:
    """Evaluate ``test`` in the last of ``frames``, which each return to the next. Nothing of the user's is called."""
    if test.kind == "value":
        return value
    if test.kind == "constant":
        return test.detail
    parts = [repeat(part, frames, value) for part in test.parts]
    if test.kind == "name":
        frame = frames[-1 - test.returns]
        return ChainMap[str, Any](dict(frame.f_locals), frame.f_globals, frame.f_builtins).get(test.detail)
    if test.kind == "attribute" and isinstance(parts[0], Stored):
        if test.detail == "item":
            return parts[0].reshape(()).copy  # type: ignore[attr-defined]
        if test.detail in _METHODS:
            return getattr(parts[0], test.detail)
    elif test.kind == "attribute":
        is_module = isinstance(parts[0], ModuleType)
        return getattr(parts[0], test.detail) if is_module else getattr(parts[0], "__dict__", {}).get(test.detail)
    elif test.kind == "operator" and test.detail in _OPERATORS and _are_numbers(parts):
        return getattr(operator, _OPERATORS[test.detail])(*parts)
    elif test.kind == "call" and test.depends and _are_numbers(parts[1:]):
        function = parts[0]
        if isinstance(function, np.ufunc) or test.parts[0].depends:
            return function(*parts[1:])
        if function in _COUNTERPARTS:
            return _COUNTERPARTS[function](*parts[1:])
    raise Unrepeatable


def _are_numbers(operands: list[Any]) -> bool:
    return all(isinstance(item, Real | tuple) or getattr(type(item), "_follows_numpy", False) for item in operands)
