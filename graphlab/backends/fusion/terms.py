"""An element, or a vector of them, in a kernel that is being written. Arithmetic on it writes the kernel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from numpy.typing import DTypeLike

from graphlab.ir.types import DType


def _operator(symbol: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.combine(symbol, self.like(other))


def _reflected(symbol: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.like(other).combine(symbol, self)


class Term(ABC):
    """Operators mean what they do in C, on two terms of one dtype. A Python number takes the other's dtype."""

    dtype: DType
    __array_ufunc__ = None

    @abstractmethod
    def literal(self, number: float) -> Self:
        """``number`` in this term's dtype."""

    @abstractmethod
    def combine(self, symbol: str, other: Self) -> Self: ...

    @abstractmethod
    def select(self, yes: Self, no: Self) -> Self:
        """``yes`` where this term is true."""

    @abstractmethod
    def apply(self, function: str, *others: Self) -> Self:
        """A function of C's ``math.h``, by its name there."""

    @abstractmethod
    def astype(self, dtype: DTypeLike) -> Self: ...

    @abstractmethod
    def __neg__(self) -> Self: ...

    def like(self, other: Any) -> Self:
        return other if isinstance(other, type(self)) else self.literal(other)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value while its kernel is being written")

    __add__, __sub__, __mul__, __truediv__, __mod__ = map(_operator, "+-*/%")
    __radd__, __rsub__, __rmul__, __rtruediv__ = map(_reflected, "+-*/")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("&", "|", "^", "<<", ">>"))
    __lt__, __le__, __gt__, __ge__, equal, not_equal = map(_operator, ("<", "<=", ">", ">=", "==", "!="))
