"""Autograd's tape: calls that also keep the values they read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphlab.frontend.base.calls import Call, Result, Term, Variable
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import user_site
from graphlab.frontend.dispatch.handles import GradientSlot, Stored, TensorMeta
from graphlab.ir.node import Operator
from graphlab.ir.types import Array

Saved: TypeAlias = tuple[Array, TensorMeta, Term | None, Any]
"""An input's data and meta, and its term and maker for a recording or a trace."""
Pullback: TypeAlias = Callable[[Sequence[Any], Sequence[Any], tuple[int, ...], bool], Sequence[Any]]
"""``(inputs, heads, wrt, retain)`` to a gradient for each position in ``wrt``. A head may be ``None``."""


@dataclass(eq=False, slots=True)
class Marked(Variable):
    """A version of an array that has a gradient attached."""

    slot: GradientSlot | None = None


@dataclass(eq=False, slots=True, repr=False)
class Taped(Call):
    """Its inputs are ``saved``, and its results ``made``, until a backward pass has gone through.

    A call with a ``pullback`` goes back by itself.
    """

    saved: Sequence[Saved] | None = None
    made: Sequence[Array] = ()
    pullback: Pullback | None = None


def taped_term(array: Stored) -> Term:
    if array._taped is None:
        array._taped = Marked(slot=array._gradient) if array._gradient else Variable()
        if isinstance(array._term, Variable):
            array._taped.name = array._term.name
    return array._taped


def put_on_tape(call: Taped, inputs: Sequence[Stored], results: Sequence[Stored]) -> None:
    terms, saved = [], []
    made: list[Array] = []
    for item in inputs:
        terms.append(item._taped or taped_term(item))
        saved.append((item._data, item._meta, item._term, item._maker))
    for result in results:
        result._taped = tuple.__new__(Result, (call, len(made)))
        made.append(result._data)
    call.inputs, call.saved, call.made = tuple(terms), saved, made


def tape_with_pullback(name: str, inputs: Sequence[Stored], results: Sequence[Stored], pullback: Pullback) -> None:
    """Put on the tape a step that is no operator, and that goes backward by itself."""
    mode, operator = this_thread.mode, Operator(name=name, dialect="user")
    call = Taped(operator, (), (), {}, None, len(results), (), user_site(), mode.scope, mode.training, None)
    call.pullback = pullback
    put_on_tape(call, inputs, results)


def saved_array(saved: Saved, taped: Term, kind: type[Stored]) -> Any:
    """An input of a taped call, as it was when the call read it."""
    array = kind(saved[0], saved[1])
    array._term, array._maker, array._taped = saved[2], saved[3], taped
    return array
