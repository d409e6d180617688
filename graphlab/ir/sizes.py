"""Sizes that a plan takes at run time: polynomials of symbols, which ordinary code computes with as with integers.

Code that runs inside a ``Sizing`` sees the symbols' present values only through comparisons, and each of those is
recorded as a guard. So whatever it builds is what it would build for any other values that pass the guards. A ``Size``
is not an ``int``, and whatever else would reveal its value, such as ``int``, ``range`` or ``hash``, gives up.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar, copy_context
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np

from graphlab.ir.records import Record

T = TypeVar("T")
Monomial: TypeAlias = tuple[int, ...]
"""The numbers of the symbols that are multiplied, in order."""
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]
"""Each monomial with its coefficient, in the order of the monomials."""
Relation: TypeAlias = Callable[[Any, int], Any]
"""How a guard's polynomial compares with zero."""

active_sizing: ContextVar[Sizing | None] = ContextVar("sizing", default=None)


class Unsizable(Exception):
    """Something needs the exact value of a size, so it has to be planned for each."""


def give_up(reason: str) -> NoReturn:
    """The sizing remembers it, since code on the way out may catch the exception."""
    if sizing := active_sizing.get():
        sizing.refusal = sizing.refusal or reason
    raise Unsizable(reason)


class Quotient(Record):
    """A symbol that is a division of earlier ones, rounded down."""

    dividend: Terms
    divisor: Terms


Symbol: TypeAlias = int | Quotient
"""An integer is a position among the numbers of a call."""


def evaluate(terms: Terms, values: Sequence[int]) -> int:
    total = 0
    for monomial, coefficient in terms:
        for symbol in monomial:
            coefficient *= values[symbol]
        total += coefficient
    return total


def symbol_values(symbols: Iterable[Symbol], numbers: Sequence[int]) -> list[int]:
    values: list[int] = []
    for symbol in symbols:
        if isinstance(symbol, Quotient):
            values.append(evaluate(symbol.dividend, values) // evaluate(symbol.divisor, values))
        else:
            values.append(numbers[symbol])
    return values


class Sizing:
    """One attempt to plan with sizes. It may go on from the ``symbols`` of an earlier one."""

    def __init__(self, numbers: Sequence[int], symbols: Sequence[Symbol] = ()) -> None:
        self.numbers, self.symbols = numbers, list(symbols)
        self.values = symbol_values(symbols, numbers)
        self.guards: dict[tuple[Terms, Relation], None] = {}
        self.refusal: str | None = None
        self.memo: dict[Hashable, Any] = {}
        """For results that hold only under these guards."""

    def run(self, work: Callable[[], T]) -> T:
        context = copy_context()  # So not even Ctrl-C can leave it active.
        context.run(active_sizing.set, self)
        result = context.run(work)
        if self.refusal:
            raise Unsizable(self.refusal)
        return result

    def size(self, symbol: Symbol) -> Any:
        if symbol not in self.symbols:
            self.symbols.append(symbol)
            self.values = symbol_values(self.symbols, self.numbers)
        return Size((((self.symbols.index(symbol),), 1),))

    def decide(self, terms: Terms, relation: Relation, opposite: Relation) -> bool:
        holds = bool(relation(evaluate(terms, self.values), 0))
        self.guards[terms, relation if holds else opposite] = None
        return holds


def _sizing() -> Sizing:
    return active_sizing.get() or give_up("a size was looked at after planning")


def terms_of(number: Any) -> Terms:
    if type(number) is Size:
        return number.terms
    return (((), operator.index(number)),) if number else ()


def _number(coefficients: Mapping[Monomial, int]) -> Any:
    terms = tuple(sorted(term for term in coefficients.items() if term[1]))
    return Size(terms) if terms and terms[-1][0] else sum(coefficient for _, coefficient in terms)


def _sum(first: Terms, second: Terms, sign: int = 1) -> Any:
    total = dict(first)
    for monomial, coefficient in second:
        total[monomial] = total.get(monomial, 0) + sign * coefficient
    return _number(total)


def _difference(first: Terms, second: Terms) -> Any:
    return _sum(first, second, -1)


def _product(first: Terms, second: Terms) -> Any:
    total: dict[Monomial, int] = {}
    for ours, a in first:
        for theirs, b in second:
            monomial = tuple(sorted(ours + theirs))
            total[monomial] = total.get(monomial, 0) + a * b
    return _number(total)


def _leading(terms: Terms) -> tuple[Monomial, int]:
    return max(terms, key=lambda term: (len(term[0]), term[0][::-1]))


def _quotient(dividend: Terms, divisor: Terms) -> Any:
    """Long division, as far as it is exact. What remains is divided at run time."""
    if not _number(dict(divisor)):
        raise ZeroDivisionError("integer division or modulo by zero")
    (below, unit), whole, rest = _leading(divisor), 0, 0
    while dividend:
        above, coefficient = term = _leading(dividend)
        left = list(above)
        if coefficient % unit or any(above.count(symbol) < below.count(symbol) for symbol in below):
            rest, taken = _sum(terms_of(rest), (term,)), (term,)
        else:
            for symbol in below:
                left.remove(symbol)
            part = ((tuple(left), coefficient // unit),)
            whole, taken = _sum(terms_of(whole), part), terms_of(_product(part, divisor))  # type: ignore[assignment]
        dividend = terms_of(_difference(dividend, taken))
    if type(rest) is int and not (rest and below):
        return whole + rest // unit
    return whole + _sizing().size(Quotient(terms_of(rest), divisor))


def _remainder(dividend: Terms, divisor: Terms) -> Any:
    return _difference(dividend, terms_of(_product(terms_of(_quotient(dividend, divisor)), divisor)))


def _comparison(relation: Relation, opposite: Relation) -> Callable[[Terms, Terms], bool]:
    def compare(first: Terms, second: Terms) -> bool:
        gap = _difference(first, second)
        return _sizing().decide(gap.terms, relation, opposite) if type(gap) is Size else bool(relation(gap, 0))

    return compare


def _method(function: Callable[[Terms, Terms], Any], reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, Size | int | np.integer):
            return function(terms_of(other), self.terms) if reflected else function(self.terms, terms_of(other))
        if isinstance(other, np.ndarray | np.generic) or hasattr(other, "real"):
            give_up("a size enters arithmetic that is not on whole numbers")
        return NotImplemented

    return method


def revealing(self: Size, *_: Any, **__: Any) -> NoReturn:
    give_up("its work is laid out for one exact size")


class Size:
    """A polynomial that is not constant. Type annotations call it an ``int``."""

    __slots__ = ("terms",)
    __array_ufunc__ = None

    def __init__(self, terms: Terms) -> None:
        self.terms = terms

    __add__ = __radd__ = _method(_sum)
    __mul__ = __rmul__ = _method(_product)
    __sub__, __rsub__ = _method(_difference), _method(_difference, reflected=True)
    __floordiv__, __rfloordiv__ = _method(_quotient), _method(_quotient, reflected=True)
    __mod__, __rmod__ = _method(_remainder), _method(_remainder, reflected=True)
    __eq__, __ne__ = _method(_comparison(operator.eq, operator.ne)), _method(_comparison(operator.ne, operator.eq))
    __lt__, __ge__ = _method(_comparison(operator.lt, operator.ge)), _method(_comparison(operator.ge, operator.lt))
    __gt__, __le__ = _method(_comparison(operator.gt, operator.le)), _method(_comparison(operator.le, operator.gt))
    __index__ = __int__ = __float__ = __array__ = __hash__ = revealing
    __truediv__ = __rtruediv__ = __pow__ = __rpow__ = revealing

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __repr__(self) -> str:
        return f"({' + '.join('·'.join([str(c), *(f's{s}' for s in monomial)]) for monomial, c in self.terms)})"


def whole(number: Any) -> int:
    """``int``, except that a size stays one."""
    return number if type(number) is Size else int(number)  # type: ignore[return-value]


def wholes(numbers: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(whole if active_sizing.get() else int, numbers))
