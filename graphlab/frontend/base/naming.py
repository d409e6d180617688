"""The names and annotations that new symbols get, as ``mx.name`` and ``mx.AttrScope`` set them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Self

from graphlab.frontend.base.mode import changed, this_thread


class NameManager:
    """Inside ``with NameManager():``, the numbers in the names of unnamed symbols start again from 0."""

    _prefix = ""

    def __init__(self) -> None:
        self._counters: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def get(self, name: str | None, hint: str) -> str:
        return self._prefix + (name or f"{hint}{next(self._counters[hint])}")

    def __enter__(self) -> Self:
        this_thread.mode.namers.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        this_thread.mode.namers.pop()


class Prefix(NameManager):
    """Puts ``prefix`` before the name of each operator made in a ``with`` block."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self._prefix = prefix


_OUTERMOST = NameManager()


class _Settled(str):
    """A name that has its prefix already."""


def symbol_name(name: str | None, hint: str) -> str:
    if isinstance(name, _Settled):
        return name
    namers = this_thread.mode.namers
    return _Settled((namers[-1] if namers else _OUTERMOST).get(name, hint.lower()))


def AttrScope(**annotations: str) -> AbstractContextManager[None]:
    """Annotate each symbol made in a ``with`` block."""
    return changed(annotations={**this_thread.mode.annotations, **annotations})
