"""The shared formulas, written as C."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from graphlab.backends.cupy.source import INT, LONG, c_type, literal
from graphlab.backends.fusion.terms import Term
from graphlab.ir.types import DType, is_half

FLOAT = np.dtype(np.float32)


@dataclass(frozen=True)
class Text(Term):
    """Each operation is cast back to its dtype, which C would widen."""

    text: str
    dtype: DType

    def literal(self, number: float) -> Text:
        return Text(literal(number, self.dtype), self.dtype)

    def combine(self, symbol: str, other: Text) -> Text:
        is_comparison = symbol in ("<", "<=", ">", ">=", "==", "!=")
        return Text(f"({self.text} {symbol} {other.text})", self.dtype)._cast(bool if is_comparison else self.dtype)

    def select(self, yes: Text, no: Text) -> Text:
        return Text(f"({self.text} ? {yes.text} : {no.text})", yes.dtype)

    def apply(self, function: str, *others: Text) -> Text:
        return Text(f"{function}({', '.join(term.text for term in (self, *others))})", self.dtype)

    def astype(self, dtype: DTypeLike) -> Text:
        """As NumPy casts on x86, where CUDA would saturate. A 16-bit float is a float32 that has been rounded to it."""
        new = np.dtype(dtype)
        if is_half(new):
            return self._cast(FLOAT)._cast(new)._cast(FLOAT)
        if self.dtype.kind == "f" and new.kind in "iu":
            whole = LONG if new.itemsize == 8 else INT
            fits: Text = self.apply("fabs") < 2.0 ** (8 * whole.itemsize - 1)
            rounded = self._cast(whole)
            return fits.select(rounded, rounded.literal(np.iinfo(whole).min))._cast(new)
        return self if new == self.dtype else self._cast(new)

    def _cast(self, dtype: DTypeLike) -> Text:
        return Text(f"(({c_type(np.dtype(dtype))}){self.text})", np.dtype(dtype))

    def __neg__(self) -> Text:
        return Text(f"(-{self.text})", self.dtype)._cast(self.dtype)
