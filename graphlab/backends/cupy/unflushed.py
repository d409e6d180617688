"""Elementwise float32 operators outside a plan. CuPy's own take tiny numbers for zero: ``log(1e-40)`` is ``-inf``."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from graphlab.backends.base import Strides, row_major
from graphlab.backends.cupy.functions import Functions
from graphlab.backends.cupy.fused import ALIGNMENT, launch_of
from graphlab.backends.cupy.source import Launch
from graphlab.backends.fusion.expressions import refusal
from graphlab.backends.fusion.formulas import FORMULAS
from graphlab.backends.fusion.walks import fused_walks
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, DType, Shape, TensorType
from graphlab.ops.registry import Primitive, operators
from graphlab.ops.resources import Context


def kernels(functions: Functions) -> dict[str, Callable[..., Array]]:
    core = operators("core")
    found = (core[name] for name in FORMULAS)
    return {x.name: partial(_run, functions, x) for x in found if isinstance(x, Primitive) and x.is_elementwise}


@lru_cache(4096)
def _planned(
    operator: Primitive, attrs: tuple[tuple[str, Any], ...], *operands: tuple[Shape, DType, Strides, int]
) -> tuple[Launch, TensorType] | None:
    """An operand has its strides in bytes, and its address modulo ``ALIGNMENT``. ``None`` leaves it to CuPy."""
    inputs = tuple(Value("", TensorType(shape, dtype)) for shape, dtype, _, _ in operands)
    type = operator.infer(*(value.type for value in inputs), **dict(attrs))
    assert isinstance(type, TensorType)
    node = Node(operator, inputs, dict(attrs)).producing([result := Value("", type)])
    if refusal(node) or all(value.type.dtype != np.float32 for value in (*inputs, result)):
        return None
    strides = {result: row_major(type.shape)}
    for value, (_, dtype, steps, _) in zip(inputs, operands, strict=True):
        strides[value] = tuple(step // dtype.itemsize for step in steps)
    (walk,) = fused_walks([node], [result], strides)
    return launch_of(walk, [*(operand[-1] for operand in operands), 0]), type


def _run(functions: Functions, operator: Primitive, context: Context, *arrays: Array, **attrs: Any) -> Array:
    operands = ((x.shape, x.dtype, x.strides, x.data.ptr % ALIGNMENT) for x in arrays)
    if not (planned := _planned(operator, tuple(attrs.items()), *operands)):
        return operator.kernel(context, *arrays, **attrs)
    launch, type = planned
    result = context.xp.empty(type.shape, type.dtype)
    functions.bind(launch, [x.data.ptr for x in (*arrays, result)])()
    return result
