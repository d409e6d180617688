"""Ranges and slices whose bounds may be sizes, and the attributes that hold such things."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from graphlab.ir.records import Record
from graphlab.ir.sizes import Size, evaluate, revealing, whole


class SizedRange(Record):
    """A ``range`` with a size in it. ``length`` takes the place of ``len``."""

    start: int
    count: int
    step: int

    __len__ = __iter__ = __hash__ = revealing

    def __bool__(self) -> bool:
        return self.count > 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range | SizedRange) or self.count != length(other):
            return False
        return not self or (self.start == other.start and (self.step == other.step or self.count == 1))

    def __getitem__(self, index: int) -> int:
        return self.start + (index + self.count if index < 0 else index) * self.step


def span(start: int, count: int, step: int = 1) -> range:
    """So many numbers from ``start`` on."""
    if isinstance(start, Size) or isinstance(count, Size):
        return SizedRange(start, count, step)
    return range(start, start + count * step, step)


def length(kept: range | SizedRange) -> int:
    return kept.count if isinstance(kept, SizedRange) else len(kept)


def sliced(size: int, part: slice) -> range:
    """``range(size)[part]``."""
    if Size not in (type(size), type(part.start), type(part.stop)):
        return range(size)[part]
    step = 1 if part.step is None else operator.index(part.step)
    if not step:
        raise ValueError("slice step cannot be zero")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def clamped(bound: int | None, default: int) -> int:
        if bound is None:
            return default
        return max(whole(bound) + size, low) if bound < 0 else min(whole(bound), high)

    start, stop = clamped(part.start, low if step > 0 else high), clamped(part.stop, high if step > 0 else low)
    return span(start, max(-((start - stop) // step), 0), step)


def has_sizes(thing: Any) -> bool:
    """Whether there is a size in ``thing``, which may be nested tuples and lists."""
    if isinstance(thing, tuple | list):
        return any(map(has_sizes, thing))
    return isinstance(thing, Size | SizedRange)


def concrete(thing: Any, values: Sequence[int]) -> Any:
    """``thing`` where the symbols have these values."""
    if type(thing) is tuple:
        return tuple([part if type(part) is int else concrete(part, values) for part in thing])
    if type(thing) is SizedRange:
        return span(*concrete((thing.start, thing.count, thing.step), values))
    return evaluate(thing.terms, values) if type(thing) is Size else thing


def spelling(thing: Any) -> Any:
    """A key that is equal for the same polynomials, whatever their values are."""
    if type(thing) is SizedRange:
        return range, spelling((thing.start, thing.count, thing.step))
    if type(thing) is Size:
        return Size, thing.terms
    return tuple(map(spelling, thing)) if type(thing) is tuple else thing
