"""The operators that only text and maps need. They run on the host.

Text is NumPy's, of a fixed width, so that it has a place in a memory plan. A map is a vector of its entries.
"""

from __future__ import annotations

import numpy as np

from graphlab.ir.types import Array, TensorType, float_limits, is_float
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.tensor import Tensor, apply


def spelled(x: Tensor, format: str) -> Tensor:
    """Numbers as text, in a ``%`` format."""
    return apply("spell", x, format=format)


def field(x: Tensor, name: str) -> Tensor:
    """The ``"key"`` or the ``"value"`` of each entry of a map."""
    return apply("field", x, name=name)


def _infer_spelled(x: TensorType, *, format: str) -> TensorType:
    largest = float(float_limits(x.dtype).max) if is_float(x.dtype) else 2**64
    return TensorType(x.shape, f"U{len(format % -largest) + 8}")  # With room for the digits that the largest lacks.


def _spell(context: Context, x: Array, *, format: str) -> Array:
    return np.array([format % number for number in x.ravel().tolist()], str).reshape(x.shape)


primitive("spell", _spell, _infer_spelled, gradient=lambda *_, format: [None])
primitive(
    "field",
    lambda c, x, name: x[name],
    lambda x, name: TensorType(x.shape, x.dtype[name]),
    gradient=lambda *_, name: [None],
)
