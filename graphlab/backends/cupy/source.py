"""What all generated CUDA kernels share: C's names for types and numbers, and the form of a launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.base import Strides
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import DType, Shape

BLOCK = 256
"""Threads, unless a kernel needs more for one row."""
INT, LONG = np.dtype(np.int32), np.dtype(np.int64)
_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "uint16": "unsigned short",
    "int32": "int",
    "uint32": "unsigned int",
    "int64": "long long",
    "uint64": "unsigned long long",
    "float16": "Float16",
    "bfloat16": "Bfloat16",
    "float32": "float",
    "float64": "double",
}


class Launch(NamedTuple):
    """Of a kernel called ``step``, which takes some addresses and then these ``numbers``."""

    code: str
    blocks: int
    threads: int = BLOCK
    numbers: tuple[Any, ...] = ()


def c_type(dtype: DType) -> str:
    return _C_TYPES[dtype.name]


def literal(number: float, dtype: DType) -> str:
    with numpy_silenced():
        typed = np.asarray(number).astype(dtype)
    if dtype.kind != "f":
        return f"(({c_type(dtype)}){int(typed) % 2**64}ULL)"
    if not np.isfinite(typed):
        return f"(({c_type(dtype)})__longlong_as_double({int(typed.astype(np.float64).view(np.int64))}LL))"
    return f"({float(typed)!r}{'f' * (dtype == np.float32)})"


def kernel_code(index: DType, parameters: Sequence[str], body: Sequence[str], threads: int = BLOCK) -> str:
    head = f'extern "C" __global__ void __launch_bounds__({threads}) step({", ".join(parameters)}) {{'
    return "\n".join([f"typedef {c_type(index)} Index;", head, *body, "}"])


def index_type(*reaches: int) -> DType:
    """32 bits are quicker, and do for a kernel whose counts and offsets stay within these."""
    return INT if max(reaches) < 2**30 else LONG


def reach_of(shape: Shape, strides: Strides) -> int:
    return sum(size * abs(stride) for size, stride in zip(shape, strides, strict=True))


def divisor(size: int) -> tuple[int, int, int]:
    """The arguments of ``quotient`` in ``prelude.cu``, which multiplies and shifts in place of dividing."""
    shift = (size - 1).bit_length()
    magic = ((1 << shift) - size << 32) // size + 1
    return size, magic - (magic >> 31 << 32), shift
