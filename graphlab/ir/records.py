"""Frozen dataclasses that are quick to define and to make, for the modules that every first result waits for.

``dataclass(frozen=True)`` compiles six methods for each class, which was a quarter of a small model's first result.
Benchmark: ``first_result_lstm``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import Field, dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record:
    """A subclass is a dataclass with only ``__init__`` compiled. With ``eq=False`` its identity is the object.

    It is mypy that refuses a write to a field, so a public class is a frozen dataclass instead.

    >>> class Point(Record):
    ...     x: int
    ...     y: int = 0
    >>> {Point(1), Point(x=1, y=0)}
    {Point(x=1, y=0)}
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _identity: ClassVar[Callable[[Any], object]]

    def __init_subclass__(cls, eq: bool = True, kw_only: bool = False) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or else ``dataclass`` would take as long again to write one.
        dataclass(eq=False, repr=False, kw_only=kw_only)(cls)
        cls._identity = attrgetter(*(each.name for each in fields(cls)))
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]

    def __eq__(self, other: object) -> bool:
        identity = type(self)._identity
        return type(other) is type(self) and identity(self) == identity(other)

    def __hash__(self) -> int:
        return hash(type(self)._identity(self))

    def __repr__(self) -> str:
        given = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self))
        return f"{type(self).__name__}({', '.join(given)})"
