"""How an ONNX operator is defined, and the conventions that the definitions share."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphlab.ir.errors import OperatorError, ShapeError, UnsupportedError
from graphlab.ir.node import Operator
from graphlab.ir.sizes import whole, wholes
from graphlab.ir.types import TEXT, DType, is_float
from graphlab.ops.registry import Composite, register
from graphlab.ops.tensor import Tensor

OLDEST, NEWEST = 7, sys.maxsize
"""Earlier opsets are read but not written, since other engines do not run them."""
BFLOAT16_OPSET = 22
"""The first in which ONNX's convolutions and pooling take bfloat16."""
MICROSOFT, ML = "com.microsoft", "ai.onnx.ml"
ORDINARY_TYPES = {
    1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8", 12: "u4", 13: "u8",
}  # fmt: skip
"""The element types that need no import of ``onnx``."""
_STRING = 8

Integers: TypeAlias = Tensor | Sequence[int]
"""What was an attribute in early opsets, and is an input in later ones."""
Function = TypeVar("Function", bound=Callable[..., Any])
T = TypeVar("T")


def dialect_of(domain: str) -> str:
    return "onnx" if domain in ("", "ai.onnx") else f"onnx/{domain}"


def domain_of(operator: Operator) -> str | None:
    """The ONNX domain of an operator, or ``None`` if it is not one of ONNX's."""
    family, _, domain = operator.dialect.partition("/")
    return domain if family == "onnx" else None


def file_attributes(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """A node's attributes as an ONNX file has them."""
    return {"opset" if name == "own_opset" else name: item for name, item in attrs.items() if name != "opset"}


def onnx_op(*names: str, domain: str = "", **fields: Any) -> Callable[[Function], Function]:
    """Register a composition, with ``Composite``'s fields. It is told the node's ``opset`` if it has that parameter."""

    def define(function: Function) -> Function:
        parameters = cache(lambda: inspect.signature(function).parameters)  # Too slow to do for all at import.

        def compose(*inputs: Tensor | None, **attrs: Any) -> Any:
            if "opset" not in parameters():
                attrs.pop("opset", None)
            return function(*inputs, **attrs)

        for name in names:
            register(Composite(name=name, dialect=dialect_of(domain), compose=compose, **fields))
        return function

    return define


def element_type(code: int) -> DType:
    """The dtype for one of ``TensorProto``'s data types."""
    if code in ORDINARY_TYPES:
        return np.dtype(ORDINARY_TYPES[code])
    if code == _STRING:
        return TEXT
    if code > max(ORDINARY_TYPES):
        from onnx import helper

        if code in helper.get_all_tensor_dtypes():
            return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    raise UnsupportedError(f"ONNX's element type {code} is not a type of numbers or text")


def integers(given: Integers | None) -> list[int]:
    """The numbers that a shape rule reads. What was left out has none."""
    if given is None:
        return []
    return list(wholes(given.numbers() if isinstance(given, Tensor) else given))


def integer(given: Tensor | int) -> int:
    return whole(number_in(given)) if isinstance(given, Tensor) else given


def number_in(tensor: Tensor) -> Any:
    if tensor.size != 1:
        raise ShapeError(f"needs one number, but has a tensor of shape {tensor.shape}")
    return tensor.numbers()[0]


def one_of(attribute: str, choice: Any, choices: Mapping[Any, T]) -> T:
    if choice not in choices:
        raise OperatorError(f"{attribute} cannot be {choice!r}: it is one of {', '.join(map(repr, choices))}")
    return choices[choice]


def scaled(x: Tensor, factor: float) -> Tensor:
    """``x * factor``, with no node for a factor of 1."""
    if factor == 1:
        return x
    return x * factor if is_float(x.dtype) else (x.astype(np.float64) * factor).astype(x.dtype)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def floating(x: Tensor) -> Tensor:
    """``x`` in a type that can hold what is computed on the way: at least float32."""
    return x.astype(np.promote_types(x.dtype, np.float32))
