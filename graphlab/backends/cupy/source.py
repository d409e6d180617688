"""The frame that every generated CUDA kernel shares. Shapes and strides are literals, so indexing is cheap."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphlab.backends.base import Declined, Strides
from graphlab.ir.node import Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import DType, Shape

BLOCK = 128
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
    "float32": "float",
    "float64": "double",
}


@dataclass(frozen=True)
class KernelSource:
    """A kernel called ``step``, which takes a pointer for each of ``arguments`` and needs ``threads`` threads."""

    code: str
    arguments: tuple[Value, ...]
    threads: int


def c_type(dtype: DType) -> str:
    if dtype.name not in _C_TYPES:
        raise Declined(f"generated kernels do not take {dtype}, so it runs as CuPy calls")
    return _C_TYPES[dtype.name]


def literal(number: float, dtype: DType) -> str:
    with numpy_silenced():
        typed = np.asarray(number).astype(dtype)
    if dtype.kind != "f":
        return f"(({c_type(dtype)}){int(typed) % 2**64}ULL)"
    if not np.isfinite(typed):
        return f"(({c_type(dtype)})__longlong_as_double({int(typed.astype(np.float64).view(np.int64))}LL))"
    return f"({float(typed)!r}{'f' * (dtype == np.float32)})"


def offset(shape: Shape, strides: Strides, coordinates: Sequence[str]) -> str:
    """Where an element lies in an array that is broadcast against the trailing ``coordinates``."""
    axes = zip(shape, strides, coordinates[len(coordinates) - len(shape) :], strict=True)
    return " + ".join(f"({coordinate}) * {stride}" for size, stride, coordinate in axes if size != 1 and stride) or "0"


def unravel(position: str, shape: Shape, order: Sequence[int], prefix: str = "i") -> list[str]:
    """Declares a coordinate for each axis in ``order``, of which the last varies fastest with ``position``."""
    lines, divisor = [], 1
    for axis in reversed(order):
        lines.append(f"const Index {prefix}{axis} = {position} / {divisor} % {max(shape[axis], 1)};")
        divisor *= max(shape[axis], 1)
    return lines


def memory_order(strides: Strides) -> list[int]:
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])


def coordinates(rank: int) -> list[str]:
    return [f"i{axis}" for axis in range(rank)]


def kernel_source(
    inputs: Mapping[str, Value],
    outputs: Mapping[str, Value],
    strides: Mapping[Value, Strides],
    threads: int,
    body: Sequence[str],
) -> KernelSource:
    """A kernel in which thread number ``position`` runs ``body``."""
    parameters = [f"const {c_type(value.type.dtype)}* __restrict__ {name}" for name, value in inputs.items()]
    parameters += [f"{c_type(value.type.dtype)}* __restrict__ {name}" for name, value in outputs.items()]
    values = (*inputs.values(), *outputs.values())
    reach = max(threads + BLOCK, *(_span(value.type.shape, strides[value]) for value in values))
    lines = [
        f"typedef {'int' if reach < 2**30 else 'long long'} Index;",
        f'extern "C" __global__ void step({", ".join(parameters)}) {{',
        f"const Index position = (Index)blockIdx.x * {BLOCK} + threadIdx.x;",
        f"if (position >= {threads}) return;",
        *body,
        "}",
    ]
    return KernelSource("\n".join(lines), values, threads)


def _span(shape: Shape, strides: Strides) -> int:
    return max(math.prod(shape), sum(size * abs(stride) for size, stride in zip(shape, strides, strict=True)))
