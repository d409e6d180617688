"""Elementwise float32 operators outside a plan. CuPy's own flush tiny numbers to zero, so ``log(1e-40)`` is ``-inf``.

These take their length as they run, so one compilation serves every shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from graphlab.backends.base import Declined
from graphlab.backends.cupy.elementwise import expression_of
from graphlab.backends.cupy.source import BLOCK, c_type
from graphlab.backends.fusion.formulas import FORMULAS
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, DType, TensorType
from graphlab.ops.registry import Primitive, operators
from graphlab.ops.resources import Context


def kernels(compile: Callable[[str], Any]) -> dict[str, Callable[..., Array]]:
    core = operators("core")
    found = (core[name] for name in FORMULAS)
    return {
        each.name: partial(_run, compile, each) for each in found if isinstance(each, Primitive) and each.is_elementwise
    }


@lru_cache(4096)
def _source(operator: Primitive, dtypes: tuple[DType, ...], attrs: tuple[tuple[str, Any], ...]) -> tuple[str, DType]:
    inputs = [TensorType((), dtype) for dtype in dtypes]
    result = operator.infer(*inputs, **dict(attrs))
    assert isinstance(result, TensorType)
    if np.float32 not in (*dtypes, result.dtype):
        raise Declined("CuPy's own kernel will do")
    node = Node(operator, tuple(Value("", type) for type in inputs), dict(attrs)).producing([Value("", result)])
    computed = expression_of(node, [f"v{n}" for n in range(len(dtypes))])
    parameters = "".join(f"const {c_type(dtype)}* in{n}, long long step{n}, " for n, dtype in enumerate(dtypes))
    lines = [
        f'extern "C" __global__ void step({parameters}{c_type(result.dtype)}* out, long long count) {{',
        f"const long long position = (long long)blockIdx.x * {BLOCK} + threadIdx.x;",
        "if (position >= count) return;",
        *(f"const {c_type(dtype)} v{n} = in{n}[position * step{n}];" for n, dtype in enumerate(dtypes)),
        f"out[position] = {computed};",
        "}",
    ]
    return "\n".join(lines), result.dtype


def _run(compile: Callable[[str], Any], operator: Primitive, context: Context, *arrays: Array, **attrs: Any) -> Array:
    xp, shape = context.xp, np.broadcast_shapes(*(array.shape for array in arrays))
    try:
        code, dtype = _source(operator, tuple(array.dtype for array in arrays), tuple(attrs.items()))
    except Declined:
        return operator.kernel(context, *arrays, **attrs)
    result, count, arguments = xp.empty(shape, dtype), math.prod(shape), []
    for array in arrays:
        whole = array if array.size == 1 else xp.ascontiguousarray(xp.broadcast_to(array, shape))
        arguments += [whole, np.int64(array.size > 1)]
    if count:
        compile(code)((-(-count // BLOCK),), (BLOCK,), (*arguments, result, np.int64(count)))
    return result
