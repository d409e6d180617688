"""Guards: where recorded code goes on from a value in Python, its graph checks that a rerun would go the same way."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from numbers import Real
from types import FrameType
from typing import Any

import numpy as np

from graphlab.frontend.base.devices import CPU, copy_to
from graphlab.frontend.base.mode import changed, this_thread
from graphlab.frontend.base.sites import is_operator, user_frame, user_site
from graphlab.frontend.capture.conditions import TESTS, Unrepeatable, only_compares, repeat, without_not
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.invoke import note
from graphlab.frontend.dispatch.operands import constant_term
from graphlab.frontend.inspection.escapes import Flow, flows
from graphlab.frontend.inspection.expressions import VALUE, Expression
from graphlab.ir.errors import GraphlabError
from graphlab.ops.guard import COMPARISONS, GUARD


def is_recorded() -> bool:
    return bool(this_thread.mode.recordings) and not this_thread.mode.trace


def guard(array: Stored, expected: Any, **comparison: Any) -> Any:
    """Give back ``expected``: what the array's one element is, or with ``test`` and ``against``, how it compares."""
    if is_recorded():
        with changed(taping=False):
            note(GUARD, [array], {"expected": expected, **comparison}, None, [Stored(None, array._meta)], None)
    return expected


def _guard_whole(array: Stored) -> None:
    """A guard that the array is as it is now."""
    data, result = array._current()._data, Stored(None, array._meta)
    then = Stored(data, array._meta)
    then._term = constant_term(data if array._meta.device is CPU else copy_to(data, CPU))
    with changed(taping=False):
        note(GUARD, [array, then], {}, None, [result], None)


def _as_numpy(array: Any, number: Any) -> Any:
    """One of our arrays with NumPy's semantics, which is to ``array`` what the user was given."""
    return (
        array._as_numpy()
        if number is None
        else array._as_numpy().reshape(()).astype(np.result_type(number), copy=False)
    )


def _guard_test(array: Stored, number: Any, test: Expression, frames: list[FrameType]) -> None:
    """Guard the outcome of ``test`` where it can be made again in the graph, and otherwise the whole value."""
    with suppress(Unrepeatable, GraphlabError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        if number is not None and test.detail in TESTS and test.parts[0] == VALUE and not test.parts[1].depends:
            name, against = TESTS[test.detail], repeat(test.parts[1], frames, None)
            if type(against) in (int, float):
                guard(array, bool(getattr(operator, name)(number, against)), test=name, against=float(against))
                return
        with changed(taping=False, optional=True):
            outcome = repeat(test, frames, _as_numpy(array, number))
        if isinstance(outcome, Stored):
            guard(outcome, bool(outcome._data.item()))
            return
    _guard_whole(array)


def _flows() -> list[tuple[FrameType, Flow]]:
    return flows(user_frame(), [recording.home for recording in this_thread.mode.recordings])


def _if_it_comes_back(found: list[tuple[FrameType, Flow]], make_guard: Callable[[], Any]) -> None:
    """Make a guard that joins the graph only if an operator is called at a place that the value reaches."""
    if places := [(frame.f_code.co_filename, flow.operations) for frame, flow in found if flow.operations]:
        with changed(optional=True):
            make_guard()
        for recording in this_thread.mode.recordings:
            recording.frozen[recording.calls[-1]] = places


def escape(array: Stored, number: Any = None, is_watched: bool = False) -> None:
    """The user's call takes the array's values, or its one ``number``. Guard whatever will depend on that."""
    if not is_recorded():
        return
    found, frames = _flows(), []
    for frame, flow in found:
        frames.append(frame)
        for (offset, _), test in flow.tests.items():
            if is_watched and only_compares(without_not(test)):
                continue
            _guard_test(array, number, without_not(test), frames)
            for recording in this_thread.mode.recordings:
                if frame is recording.home:
                    recording.branches[recording.calls[-1]] = offset
    _if_it_comes_back(found, lambda: _guard_whole(array))


def guard_unless_shown(array: Stored, expected: Any, **comparison: Any) -> Any:
    """As ``guard``, for what may count, choose or index: it goes unguarded only if it is just summed or printed."""
    if is_recorded():
        found = _flows()
        if found[-1][1].returned or any(flow.tests or flow.is_lost for _, flow in found):
            return guard(array, expected, **comparison)
        _if_it_comes_back(found, lambda: guard(array, expected, **comparison))
    return expected


def watched(array: Stored, number: Any) -> Any:
    """The array's one element. Under a recording, printing it is free, and comparing it makes a guard."""
    if not is_recorded():
        return number
    if not isinstance(number, Real) or isinstance(number, bool):
        return guard_unless_shown(array, bool(number))
    escape(array, number, is_watched=True)
    for recording in this_thread.mode.recordings:
        recording.read(array)
    stand_in = _watched_class(type(number))(number)
    stand_in.array = array._snapshot()
    return stand_in


def _guard_comparison(array: Stored, test: str, other: Any, outcome: bool) -> None:
    """Where a function such as ``min`` compares, it matters only if that function's result does."""

    def make_guard() -> None:
        if not hasattr(other, "array"):
            guard(array, outcome, test=test, against=float(other))
            return
        with changed(taping=False, optional=True):
            compared = getattr(operator, test)(_as_numpy(array, None), _as_numpy(other.array, None))
        guard(compared, outcome)

    found = _flows()
    if is_operator(user_site()) or any(flow.tests for _, flow in found):
        make_guard()
    else:
        _if_it_comes_back(found, make_guard)


@cache
def _watched_class(base: Any) -> Any:
    def comparison(test: str) -> Callable[[Any, Any], Any]:
        def compare(self: Any, other: Any) -> Any:
            if not isinstance(other, Real):
                return getattr(base, f"__{test}__")(self, other)
            outcome = bool(getattr(operator, test)(base(self), float(other)))
            if is_recorded():
                _guard_comparison(self.array, test, other, outcome)
            return outcome

        return compare

    members = {f"__{test}__": comparison(test) for test in COMPARISONS} | {
        "__bool__": lambda self: guard(self.array, bool(base(self))),
        "__hash__": base.__hash__,
        "__repr__": lambda self: repr(base(self)),
        "__reduce__": lambda self: (base, (base(self),)),
    }
    return type(base.__name__, (base,), members)
