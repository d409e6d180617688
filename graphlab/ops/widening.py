"""float16 and bfloat16 are stored in 16 bits, computed in float32, and rounded once for each of the user's nodes.

Lowering says so in the core graph itself, with casts around float32 operators. So every backend and every gradient
rounds in the same places, and no fusion can drop a rounding: it would have to drop a cast.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphlab.ir.types import TensorType, is_half
from graphlab.ops.registry import Primitive
from graphlab.ops.tensor import Tensor, constant

if TYPE_CHECKING:
    from graphlab.ops.builder import Builder

_MOVING = {"concat", "place", "gather", "scatter"}
_AS_STORED = {"reinterpret", "spell", "quantize", "dequantize", "with_gradient", "guard"}
"""These have a meaning that depends on the type of their input."""


def only_moves(operator: Primitive, attrs: Mapping[str, Any]) -> bool:
    """Whether every element of its result is one of its inputs', so that there is nothing to round."""
    return operator.is_view or (operator.name in _MOVING and attrs.get("combine", "set") == "set")


class Widening:
    """The float32 forms of the 16-bit tensors that one of the user's nodes reads and makes."""

    def __init__(self) -> None:
        self.numbers: dict[Tensor, float] = {}
        """The plain numbers in its formula, such as an epsilon that 16 bits would round to zero."""
        self._unrounded: dict[Tensor, Tensor] = {}
        self._widened: dict[tuple[Builder, Tensor], Tensor] = {}

    def emit(
        self,
        builder: Builder,
        operator: Primitive,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> list[Tensor]:
        """Apply an operator that has 16-bit inputs. Whichever form of a result nothing reads is pruned later."""
        if operator.dialect != "core" or operator.name in _AS_STORED:
            return builder.add(operator, inputs, attrs, types)
        if operator.name == "cast":
            source = self._unrounded.get(inputs[0], inputs[0])
            return [source] if source.type == types[0] else builder.add(operator, [source], attrs, types)
        if only_moves(operator, attrs):
            results = builder.add(operator, inputs, attrs, types)
            if not self._unrounded.keys().isdisjoint(inputs):
                wide = builder.emit(operator, [self._wide(builder, x) for x in inputs], attrs)
                self._unrounded.update(zip(results, wide, strict=True))
            return results
        compares = types[0].dtype == np.bool_  # An element equals 0.1 if it is the nearest that its type has.
        operands = [
            constant(self.numbers[x], np.float32) if x in self.numbers and not compares else self._wide(builder, x)
            for x in inputs
        ]
        wide = builder.emit(operator, operands, attrs)
        results = [x.astype(type.dtype) for x, type in zip(wide, types, strict=True)]
        self._unrounded.update((result, x) for result, x in zip(results, wide, strict=True) if result is not x)
        return results

    def _wide(self, builder: Builder, x: Tensor) -> Tensor:
        if x in self._unrounded or not is_half(x.dtype):
            return self._unrounded.get(x, x)
        if (builder, x) not in self._widened:
            self._widened[builder, x] = x.astype(np.float32)
        return self._widened[builder, x]
