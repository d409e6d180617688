"""Tensor types: a shape and an element type."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphlab.ir.errors import InputError
from graphlab.ir.sizes import wholes

Array: TypeAlias = Any
"""A NumPy or CuPy array."""
DType: TypeAlias = "np.dtype[Any]"
Shape: TypeAlias = tuple[int, ...]
Dimension: TypeAlias = int | str | None
"""A size, the name of a size, or unknown."""
TEXT = np.dtype("U1")
"""The declared type of strings. An array of them is as wide as its longest."""


def map_of(key: DType, value: DType) -> DType:
    """The element type of a map, which is a vector of its entries in the order of their keys."""
    return np.dtype([("key", key), ("value", value)])


def is_map(dtype: DType) -> bool:
    return dtype.names == ("key", "value")


def is_numeric(dtype: DType) -> bool:
    return dtype.kind not in "OSU" and not is_map(dtype)


def in_real_parts(array: Array) -> Array:
    """The array itself or, if it is complex, its real and imaginary parts along a new last axis."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array


def dtype_text(dtype: DType) -> str:
    if is_map(dtype):
        return f"map({dtype_text(dtype['key'])}, {dtype_text(dtype['value'])})"
    return "string" if dtype.kind == "U" else str(dtype)


def refuse_masked(item: object) -> None:
    if type(item).__module__.startswith("numpy.ma"):
        raise InputError(
            "a graph cannot honour a masked array's mask; pass its filled() values, or the mask as an input"
        )


def is_float(dtype: DType) -> bool:
    """Narrow floats, such as bfloat16 and float8, count too, though they are not of NumPy's kind."""
    return dtype.kind == "f" or (dtype.kind == "V" and "float" in dtype.name)


def is_inexact(dtype: DType) -> bool:
    """Whether it is a float or complex, so that a number may be rounded to it."""
    return is_float(dtype) or dtype.kind == "c"


def is_half(dtype: DType) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype.itemsize == 2 and is_float(dtype)


def kind_of(dtype: DType) -> str:
    """NumPy's letter for the kind of a type, with ``"f"`` for bfloat16 too."""
    return "f" if dtype.kind == "V" and is_half(dtype) else dtype.kind


def to_dtype(given: DTypeLike | None) -> DType:
    """As ``np.dtype``, which knows the name "bfloat16" only after an import that is too slow to make for everyone."""
    if isinstance(given, str) and given == "bfloat16":
        import_module("ml_dtypes")
    return np.dtype(given)


def float_limits(dtype: DTypeLike) -> Any:
    """As ``np.finfo``, for narrow floats too."""
    dtype = to_dtype(dtype)
    return np.finfo(dtype) if dtype.char in "efdg" else import_module("ml_dtypes").finfo(dtype)


@dataclass(frozen=True, slots=True, init=False, repr=False)
class TensorType:
    """A shape of known sizes and an element type.

    >>> TensorType((2, 3), "float32")
    float32[2, 3]
    """

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[int], dtype: DTypeLike = np.float32) -> None:
        object.__setattr__(self, "shape", wholes(shape))
        object.__setattr__(self, "dtype", to_dtype(dtype))

    @staticmethod
    def of(array: Array) -> TensorType:
        return TensorType(array.shape, array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return f"{dtype_text(self.dtype)}{list(self.shape)}"


@dataclass(frozen=True, slots=True, repr=False)
class PartialType:
    """What is known of a tensor before its graph has inputs. ``None`` stands for unknown."""

    shape: tuple[Dimension, ...] | None = None
    dtype: DType | None = None

    @property
    def complete(self) -> TensorType | None:
        if self.shape is None or self.dtype is None:
            return None
        sizes = [size for size in self.shape if isinstance(size, int)]
        return TensorType(sizes, self.dtype) if len(sizes) == len(self.shape) else None

    def __repr__(self) -> str:
        sizes = "..." if self.shape is None else ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{'' if self.dtype is None else dtype_text(self.dtype)}[{sizes}]"
