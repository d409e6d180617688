"""Attribute values: from Python objects or MXNet's strings to what a type annotation asks for."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterable
from functools import partial
from types import NoneType, UnionType
from typing import Any, Literal, NewType, TypeAlias, Union, get_args, get_origin

import numpy as np

from graphlab.ir.types import to_dtype

Ints: TypeAlias = tuple[int, ...]
Floats: TypeAlias = tuple[float, ...]
Bounds: TypeAlias = tuple[int | None, ...]
DTypeName = NewType("DTypeName", str)
FLOAT32 = DTypeName("float32")

DTYPES = tuple(
    map(DTypeName, "float32 float64 float16 uint8 int32 int8 int64 bool int16 uint16 uint32 uint64 bfloat16".split())  # noqa: SIM905
)
"""Element types, in the order of the numbers that MXNet's files give them."""

Reader: TypeAlias = Callable[[Any], Any]
_ITEM_SEPARATOR = re.compile(r",(?![^()\[\]]{0,80}[)\]])")  # A comma that is not inside an inner tuple.
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def reader_for(annotation: Any) -> tuple[Reader, str]:
    """A function that converts a value or raises ``ValueError`` or ``TypeError``, and words for what it accepts.

    >>> read, accepted = reader_for(Ints)
    >>> read("(3L, 3L)"), read(2), accepted
    ((3, 3), (2,), 'a tuple, each item an integer')
    """
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        read, accepted = reader_for(next(member for member in members if member is not NoneType))
        return partial(_optional, read), f"{accepted} or None"
    if origin is tuple:
        read, accepted = reader_for(members[0])
        return partial(_tuple, read), f"a tuple, each item {accepted}"
    if origin is Literal:
        return partial(_choice, members), f"one of {', '.join(members)}"
    return _SCALARS[annotation]


def _optional(read: Reader, value: Any) -> Any:
    return None if value is None or (isinstance(value, str) and value.strip() == "None") else read(value)


def _tuple(read: Reader, value: Any) -> tuple[Any, ...]:
    if isinstance(value, str):
        text = value.strip()
        items = (text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text).strip().removesuffix(",")
        value = _ITEM_SEPARATOR.split(items) if items else ()
    elif isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(read, value if isinstance(value, Iterable) else [value]))


def _choice(choices: tuple[str, ...], value: Any) -> str:
    return choices[choices.index(value)]


def _integer(value: Any) -> int:
    if isinstance(value, str):
        text = value.strip().removesuffix("L")
        value = float(text) if "." in text else int(text)
    number = int(value) if isinstance(value, float | np.floating) else operator.index(value)
    if number != value or not -(2**63) <= number < 2**63:
        raise ValueError
    return number


def _boolean(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in _TRUTH:
        raise ValueError
    return _TRUTH[text]


def _dtype_name(value: Any) -> str:
    if value is None or value == "None":
        return FLOAT32
    return to_dtype(_choice(DTYPES, value if isinstance(value, str) else np.dtype(value).name)).name


_SCALARS: dict[Any, tuple[Reader, str]] = {
    int: (_integer, "an integer"),
    float: (float, "a number"),
    bool: (_boolean, "True or False"),
    str: (str, "text"),
    DTypeName: (_dtype_name, f"one of {', '.join(DTYPES)}"),
}
