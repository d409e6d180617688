"""Casts to and from text."""

from __future__ import annotations

from graphlab.ir.types import DType, is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor


def converted(x: Tensor, dtype: DType, float_format: str = "%.8g") -> Tensor:
    """``x`` as ``dtype``, where either may be text. Numbers are spelled as onnxruntime spells them."""
    if dtype.kind != "U":
        return x.astype(dtype)
    if x.dtype.kind == "U":
        return x
    if not is_float(x.dtype):
        return core.spelled(x, "%d")
    infinite = core.where(x > 0, core.constant("INF"), core.constant("-INF"))
    finite = core.spelled(x, float_format)
    return core.where(core.isnan(x), core.constant("NaN"), core.where(core.isinf(x), infinite, finite))
