"""Frozen dataclasses that are quick to define and to make, for the modules that every first result waits for.

``dataclass(frozen=True)`` compiles six methods for each class, which was a quarter of a small model's first result.
Benchmark: ``first_result_lstm``.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, Field, dataclass, field, fields
from operator import attrgetter
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Record:
    """A subclass is a dataclass with only ``__init__`` compiled, once it is first called.

    With ``eq=False`` its identity is the object. It is mypy that refuses a write to a field, so a public class is a
    frozen dataclass instead.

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
        dataclass(init=False, eq=False, repr=False, kw_only=kw_only)(cls)
        cls.__init__ = _first_init  # type: ignore[method-assign, assignment]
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


def _first_init(self: Record, /, *args: Any, **kwargs: Any) -> None:
    init = type(self).__init__ = _initializer(type(self))  # type: ignore[method-assign]
    init(self, *args, **kwargs)


def _initializer(cls: type[Record]) -> Callable[..., None]:
    """The ``__init__`` that ``dataclass`` would write, in a third of the time."""
    scope: dict[str, Any] = {"MISSING": MISSING}
    positional, keywords, lines = ["self"], list[str](), []
    for each in fields(cls):
        name = value = each.name
        scope[f"default_{name}"], scope[f"make_{name}"] = each.default, each.default_factory
        if each.default_factory is not MISSING:
            value = f"make_{name}() if {name} is MISSING else {name}"
        if each.init:
            is_required = each.default is MISSING and each.default_factory is MISSING
            (keywords if each.kw_only else positional).append(name if is_required else f"{name}=default_{name}")
            lines.append(f"self.{name} = {value}")
    if hasattr(cls, "__post_init__"):
        lines.append("self.__post_init__()")
    exec(f"def __init__({', '.join(positional + ['*'] * bool(keywords) + keywords)}): {'; '.join(lines)}", scope)
    init: Callable[..., None] = scope["__init__"]
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    return init
