"""The light record of calls that symbols, recordings, traces and the tape all keep, and that graphs are made from.

A call points only at what it read, so whatever nothing refers to is freed at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphlab.frontend.base.sites import Site
from graphlab.ir.constant import Constant
from graphlab.ir.node import Body, Operator, ValueKind
from graphlab.ir.source import Source
from graphlab.ir.types import PartialType, TensorType

Position: TypeAlias = tuple[int, int]
"""A key of the random stream and an ordinal under it."""
next_serial: Callable[[], int] = itertools.count().__next__


@dataclass(eq=False, slots=True)
class Variable:
    """A value that no call made."""

    name: str = ""
    kind: ValueKind = "input"
    site: Site | Source | None = None
    declared: TensorType | PartialType | None = None
    constant: Constant | None = None
    annotations: Mapping[str, str] | None = None
    serial: int = field(default_factory=next_serial)
    call: None = None


@dataclass(eq=False, slots=True, repr=False)
class Call:
    """One application of an operator, with ``count`` results. Serial numbers follow program order."""

    operator: Operator
    inputs: tuple[Term, ...]
    absent: tuple[int, ...]
    attrs: Mapping[str, Any]
    name: str | None
    count: int
    bodies: tuple[Body, ...]
    site: Site | Source | None
    scope: tuple[str, ...]
    training: bool
    position: Position | None
    caller: Site | None = None
    serial: int = field(default_factory=next_serial)
    annotations: Mapping[str, str] | None = None
    output_names: Sequence[str] | None = None

    @property
    def results(self) -> list[Result]:
        return [Result(self, output) for output in range(self.count)]


class Result(NamedTuple):
    call: Call
    output: int


Term: TypeAlias = Variable | Result
ALIAS = Operator(name="alias", dialect="frontend")
"""Gives a value a second identity, as a loop's body needs for its arguments. It never becomes a node."""


def reachable(terms: Iterable[Term], after: int = -1) -> list[Call]:
    """The calls that ``terms`` depend on and that were made ``after`` a serial number, in program order."""
    found: dict[Call, None] = {}
    waiting = list(terms)
    while waiting:
        call = waiting.pop().call
        if call is not None and call not in found and call.serial > after:
            found[call] = None
            waiting += call.inputs
    return sorted(found, key=attrgetter("serial"))


def free_terms(calls: Sequence[Call], outputs: Iterable[Term] = ()) -> list[Term]:
    """What ``calls`` and ``outputs`` read but none of the calls makes, in order of first use."""
    members = set(calls)
    read = itertools.chain((term for call in calls for term in call.inputs), outputs)
    return list(dict.fromkeys(term for term in read if term.call not in members))


class KeyedAttrs(dict[str, Any]):
    """Attributes that many calls share, and whose ``frozen`` key is worked out once."""

    def __init__(self, attrs: Mapping[str, Any]) -> None:
        super().__init__(attrs)
        self.key = frozen(dict(attrs))


def frozen(item: Any) -> Any:
    """A key that is equal for attributes that mean the same, and that tells ``1`` from ``1.0`` and ``True``."""
    kind = type(item)
    if kind is int or kind is str or item is None:
        return item
    if kind is KeyedAttrs:
        return item.key
    if kind is float:
        return float, item.hex()
    if kind is dict:
        return (*item, *map(frozen, item.values()))
    if kind is tuple or kind is list:
        return (kind, *map(frozen, item))
    if isinstance(item, np.ndarray | np.generic):
        return kind, item.dtype, item.shape, item.tobytes()
    is_value = isinstance(item, Hashable) and not hasattr(item, "__array_ufunc__")  # An array's == is no truth.
    return (kind, item) if is_value else _Identity(item)


class _Identity:
    """Stands for an object that cannot be hashed, and keeps it alive so that its address stays its own."""

    def __init__(self, item: object) -> None:
        self.item = item

    def __hash__(self) -> int:
        return id(self.item)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.item is self.item
