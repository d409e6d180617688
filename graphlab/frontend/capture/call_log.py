"""What a recording and a trace share: the calls so far, and the arrays that came from outside."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from graphlab.frontend.base.assembly import name_leaves
from graphlab.frontend.base.calls import Call, Term, Variable
from graphlab.frontend.base.devices import CPU, copy_to
from graphlab.frontend.base.mode import Mode
from graphlab.frontend.base.sites import assigned_names, source_of, variable_holding
from graphlab.frontend.dispatch.handles import Stored
from graphlab.ir.constant import Constant
from graphlab.ir.node import Value, ValueKind
from graphlab.ir.types import Array

_naming = threading.Lock()


def term_of(array: Stored) -> Term:
    with _naming:  # Threads that record at once may share their weights.
        term = array._term = array._term or Variable()
    return term


@dataclass(frozen=True, slots=True)
class Found:
    """An array from outside: the object, its value when it was first read, and what the user calls it."""

    array: Stored
    value: Stored
    name: str
    is_named: bool
    """Whether the user gave that name with ``name=``."""

    def on_host(self) -> Array:
        data = self.value._data
        return data if self.value._meta.device.device_type == "cpu" else copy_to(data, CPU)


class CallLog:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.found: dict[Term, Found] = {}
        self.operands: dict[int, tuple[Array, bytes, Stored]] = {}
        """The NumPy arrays that calls were given, by address, with what they held and the arrays made of them."""
        self.read_shapes = False
        """Whether the code looked at a shape, and so may have built it into the graph."""
        self.members: set[Call | None] = set()
        self.guessed: set[Call | None] = set()
        """The calls whose results have shapes that depend on data."""
        self.home: FrameType | None = None

    def read(self, array: Stored) -> Term:
        """The term for an input of a call."""
        term = array._term or term_of(array)
        if term.call not in self.members and term not in self.found and not getattr(term, "constant", None):
            self.found[term] = self._find(array, term)
        return term

    def _find(self, array: Stored, term: Term) -> Found:
        maker: Any = term.call or term
        name = maker.name or variable_holding(array, self.home) or "".join(assigned_names(maker.site)[:1])
        is_named = bool(maker.name) and getattr(term, "kind", "") != "parameter"
        return Found(array, array._snapshot(), name, is_named)

    def add(self, call: Call, results: Sequence[Stored], mode: Mode) -> None:
        self.calls.append(call)
        self.members.add(call)
        self._note_guess(call)

    def _note_guess(self, call: Call) -> None:
        if self.guessed and any(term.call in self.guessed for term in call.inputs):
            self.guessed.add(call)

    def leaves(
        self, terms: Iterable[Term], kind: ValueKind, with_data: bool = True, before: Sequence[Value] = ()
    ) -> dict[Term, Value]:
        """New leaves for those of ``terms`` that were found outside, named apart from each other and ``before``."""
        leaves = {}
        for term in terms:
            if found := self.found.get(term):
                maker: Any = term.call or term
                is_parameter = kind == "parameter" or getattr(term, "kind", "") == "parameter"
                leaf = leaves[term] = Value(found.name, found.value._meta.type, made_at=source_of(maker.site))
                if is_parameter:
                    leaf.kind, leaf.constant = "parameter", Constant.of(found.on_host()) if with_data else None
        name_leaves(leaves.values(), [*before, *(leaf for term, leaf in leaves.items() if self.found[term].is_named)])
        return leaves
