"""Attributes and types as JSON. A tuple is a JSON array, and any other compound is ``{kind: contents}``."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np

from graphlab.ir import limits
from graphlab.ir.errors import FormatError
from graphlab.ir.types import Array, DType, PartialType, TensorType, is_map, map_of
from graphlab.ops.windows import Window

_NUMPY_DTYPE = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|complex(64|128)|<U[1-9]\d{0,6}")
_NARROW_DTYPE = re.compile(r"bfloat16|float[468]_e\dm\d[a-z]*|u?int[24]")


def encode(item: Any, store: Callable[[Array], int]) -> Any:
    """``item`` as JSON's values. ``store`` keeps an array and gives its number."""

    def each(parts: Any) -> list[Any]:
        return [encode(part, store) for part in parts]

    match item:
        case np.ndarray() | np.generic() if item.dtype.kind in "OSU":
            return {"texts": encode(item.tolist(), store)}
        case np.ndarray():
            return {"array": store(item)}
        case np.generic():
            return {"scalar": store(np.asarray(item))}
        case float() if not math.isfinite(item):
            return {"float": str(item)}
        case None | bool() | int() | float() | str():
            return item
        case tuple():
            return each(item)
        case list():
            return {"list": each(item)}
        case frozenset() | set():
            return {"set": each(sorted(item, key=repr))}
        case Mapping():
            return {"dict": each(item.items())}
        case bytes():
            return {"bytes": item.hex()}
        case range() | slice():
            return {type(item).__name__: each((item.start, item.stop, item.step))}
        case np.dtype() if is_map(item):
            return {"map_type": each((item["key"], item["value"]))}
        case np.dtype():
            return {"dtype": dtype_name(item)}
        case type() if issubclass(item, np.generic | int | float):
            return {"scalar_type": dtype_name(np.dtype(item))}
        case TensorType() | PartialType():
            return {"type" if isinstance(item, TensorType) else "partial_type": each((item.shape, item.dtype))}
        case Window():
            return {"window": each((item.size, item.strides, item.dilations, item.pads))}
    raise FormatError(f"an archive holds only data, and {item!r:.80} is a {type(item).__name__}")


def decode(item: Any, fetch: Callable[[int], Array]) -> Any:
    """The reverse of ``encode``."""
    if isinstance(item, list):
        return tuple(decode(part, fetch) for part in item)
    if not isinstance(item, dict):
        return item
    ((kind, contents),) = item.items()
    if kind in ("array", "scalar"):
        return fetch(contents) if kind == "array" else fetch(contents)[()]
    return _DECODERS[kind](decode(contents, fetch))


def dtype_name(dtype: DType) -> str:
    if dtype.kind == "U":
        return dtype.str
    if not (_NUMPY_DTYPE.fullmatch(dtype.name) or _NARROW_DTYPE.fullmatch(dtype.name)):
        raise FormatError(f"an archive cannot hold the element type {dtype}")
    return dtype.name


def named_dtype(name: str) -> DType:
    if _NARROW_DTYPE.fullmatch(name):
        import_module("ml_dtypes")  # It tells NumPy of these types.
    elif not _NUMPY_DTYPE.fullmatch(name):
        raise ValueError(f"{name!r} is not an element type")
    return np.dtype(name)


def _partial_type(parts: tuple[Any, Any]) -> PartialType:
    shape, dtype = parts
    sizes = [size for size in shape or () if not isinstance(size, str | None)]
    if not isinstance(shape, tuple | None) or any(type(size) is not int or size < 0 for size in sizes):
        raise ValueError(f"{shape} is not a shape")
    if not isinstance(dtype, np.dtype | None):
        raise ValueError(f"{dtype!r} is not an element type")
    limits.require_within("axes", len(shape or ()), limits.RANK)
    return PartialType(shape, dtype)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "texts": lambda texts: texts if isinstance(texts, str) else np.array(texts, object),
    "float": float,
    "list": list,
    "set": frozenset,
    "dict": dict,
    "bytes": bytes.fromhex,
    "range": lambda bounds: range(*bounds),
    "slice": lambda bounds: slice(*bounds),
    "dtype": named_dtype,
    "map_type": lambda parts: map_of(*parts),
    "scalar_type": lambda name: named_dtype(name).type,
    "type": lambda parts: _partial_type(parts).complete or _partial_type(parts),
    "partial_type": _partial_type,
    "window": lambda parts: Window.of(*parts),
}
