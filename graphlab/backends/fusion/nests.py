"""A walk without its sizes, strides and addresses: the part of it that a kernel's code depends on."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from graphlab.backends.fusion.expressions import Expression
from graphlab.backends.fusion.walks import Walk
from graphlab.ir.types import DType
from graphlab.ops.reductions import highest, lowest

Access: TypeAlias = Literal["repeated", "contiguous", "strided"]
"""How the neighbouring elements that a kernel takes together lie in an operand. Contiguous ones take one load."""


class Nest(NamedTuple):
    """Its axes are the ``outer`` ones and then the ``inner``, along which rows lie."""

    expressions: tuple[Expression, ...]
    operands: tuple[tuple[DType, Access], ...]
    stores: tuple[tuple[int, int], ...]
    """Expressions, each with its operand."""
    outer: int
    inner: int
    is_along_rows: bool
    has_long_sums: bool
    """Sums of float32 are then taken in float64."""

    @staticmethod
    def of(walk: Walk, accesses: Iterable[Access], has_long_sums: bool) -> Nest:
        operands = tuple(zip((tensor.dtype for tensor in walk.tensors), accesses, strict=True))
        axes = len(walk.outer), len(walk.inner)
        return Nest(walk.expressions, operands, walk.stores, *axes, walk.is_along_rows, has_long_sums)

    def start_of(self, reduction: Expression) -> tuple[float, DType]:
        """The number that a reduction starts from, and the dtype that it is taken in."""
        if reduction.op == "sum":
            return 0, np.dtype(np.float64) if self.has_long_sums and reduction.dtype == np.float32 else reduction.dtype
        return (lowest if reduction.op == "max" else highest)(reduction.dtype), reduction.dtype
