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
from graphlab.frontend.base.mode import changed, onlookers, this_thread
from graphlab.frontend.base.sites import operation_at, user_frame, user_site
from graphlab.frontend.capture.conditions import TESTS, Unrepeatable, only_compares, repeat, without_not
from graphlab.frontend.dispatch.handles import Stored, TracingError
from graphlab.frontend.dispatch.invoke import apply, note
from graphlab.frontend.dispatch.operands import constant_term
from graphlab.frontend.inspection.escapes import Fate, frames_up_to
from graphlab.frontend.inspection.expressions import Expression
from graphlab.ir.errors import GraphlabError
from graphlab.ops.guard import COMPARISONS, GUARD
from graphlab.ops.registry import operators


def is_recorded() -> bool:
    return bool(this_thread.mode.recordings) and not this_thread.mode.trace


def guard(array: Stored, expected: Any, **comparison: Any) -> Any:
    """Give back ``expected``: what the array's one element is, or with ``test`` and ``against``, how it compares."""
    if not is_recorded():
        escape(array)
    else:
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


def _guard_outcome(array: Stored, number: Any, test: Expression, frames: list[FrameType]) -> bool:
    """Guard how ``test`` comes out, if it can be made again in the graph."""
    with suppress(Unrepeatable, GraphlabError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        if number is not None and test.detail in TESTS and test.parts[0].kind == "value" and not test.parts[1].depends:
            name, against = TESTS[test.detail], repeat(test.parts[1], frames, None)
            if type(against) in (int, float):
                guard(array, bool(getattr(operator, name)(number, against)), test=name, against=float(against))
                return True
        with changed(taping=False, optional=True):
            outcome = repeat(test, frames, _as_numpy(array, number))
        if isinstance(outcome, Stored):
            guard(outcome, bool(outcome._data.item()))
            return True
    return False


def _fate() -> tuple[Fate, list[FrameType]]:
    """Of what the user's code is reading now, as far as the end of the outermost recording."""
    recording = this_thread.mode.recordings[0]
    frames = frames_up_to(user_frame(), recording.home)
    key = tuple((frame.f_code.co_filename, frame.f_code, frame.f_lasti) for frame in frames)
    if key not in recording.fates:
        recording.fates[key] = Fate(frames, recording.entered if frames[-1] is recording.home else None)
    return recording.fates[key], frames


def _guard_if(is_needed: bool, fate: Fate, make_guard: Callable[[], Any]) -> None:
    """Unless it is needed anyway, the guard joins the graph only if an operator is called where the value goes."""
    if is_needed or fate.is_lost:
        make_guard()
    elif fate.operations:
        with changed(optional=True):
            make_guard()
        for recording in this_thread.mode.recordings:
            recording.frozen[recording.calls[-1]] = fate.operations


def escape(array: Stored, number: Any = None, is_watched: bool = False) -> None:
    """The user's call takes the array's values, or its one ``number``. Guard whatever will depend on that."""
    for onlooker in onlookers():
        onlooker.took(array)
    if trace := this_thread.mode.trace:
        trace.seen.append((array, array._version))
    elif this_thread.mode.recordings:
        (fate, frames), is_needed = _fate(), False
        for written, depth, is_assertion in fate.tests.values():
            test = without_not(written)
            if not (is_watched and only_compares(test)):
                is_guarded = depth is not None and _guard_outcome(array, number, test, frames[: depth + 1])
                is_needed |= not (is_guarded or is_assertion)
        _guard_if(is_needed, fate, lambda: _guard_whole(array))
        if fate.reads_shape:
            escape_shape(array)


def _guard_unless_shown(make_guard: Callable[[], Any]) -> None:
    fate, _ = _fate()
    _guard_if(not all(is_assertion for *_, is_assertion in fate.tests.values()), fate, make_guard)


def escape_exactly(array: Stored, expected: Any) -> Any:
    """Give back ``expected``, an integer or a truth that the user's call takes of the array."""
    if is_recorded():
        _guard_unless_shown(lambda: guard(array, expected))
    else:
        escape(array)
    return expected


def escape_shape(array: Stored) -> None:
    """The user's call takes the array's shape, which may depend on the inputs' sizes, or on their values."""

    def make_guard() -> None:
        with changed(taping=False, optional=True):
            shape = apply(operators("mxnet")["shape_array"], array)
        _guard_whole(shape)

    mode = this_thread.mode
    logs = (mode.trace,) if mode.trace else mode.recordings
    for log in logs:
        log.read_shapes = True
    if logs and array._term and array._term.call in (array._maker or logs[0]).guessed:
        if array._data is None:
            raise TracingError("the shape of this traced array depends on data, so it is not known yet")
        if not mode.trace:
            _guard_unless_shown(make_guard)


def watched(array: Stored, number: Any) -> Any:
    """The array's one element. Under a recording, printing it is free, and comparing it makes a guard."""
    if is_recorded() and (not isinstance(number, Real) or isinstance(number, bool)):
        return escape_exactly(array, bool(number))
    escape(array, number, is_watched=True)
    if not is_recorded():
        return number
    for recording in this_thread.mode.recordings:
        recording.read(array)
    kind: Any = type(number)
    stand_in = _watched_class(kind)(number)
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

    if operation_at(user_site()) == "COMPARE_OP":
        make_guard()
    else:
        _guard_unless_shown(make_guard)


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
