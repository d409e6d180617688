"""The one interception point. Every operator on an array or a symbol goes through ``invoke``, which computes it,
notes it, or both, so the modes cannot disagree."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.frontend.base.calls import Call, KeyedAttrs, Position, Result, Variable, frozen, next_serial
from graphlab.frontend.base.devices import Device, as_device
from graphlab.frontend.base.mode import Mode, onlookers, open_recordings, this_thread
from graphlab.frontend.base.sites import LIBRARIES, assigned_names, source_of, user_site, variable_holding
from graphlab.frontend.dispatch import symbolic
from graphlab.frontend.dispatch.eager import eager_call, ready
from graphlab.frontend.dispatch.handles import Handle, Stored, Symbolic, TracingError
from graphlab.frontend.dispatch.operands import as_operand
from graphlab.frontend.dispatch.tape import Taped, put_on_tape
from graphlab.ir.errors import GraphlabError, as_graphlab_error
from graphlab.ir.node import Body, Node, Operator, Value
from graphlab.ops.stream import current_stream

_NO_ATTRS: Mapping[str, Any] = {}
_NO_UPDATES: Mapping[int, Any] = {}
_new_result = tuple.__new__


def invoke(
    operator: Operator,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any] = _NO_ATTRS,
    name: str | None = None,
    *,
    outputs: int | None = None,
    bodies: tuple[Body, ...] = (),
    kind: type[Handle] | None = None,
    device: Device | None = None,
) -> list[Any]:
    """Apply ``operator``, and give a new handle for each result.

    An input is a handle, ``None`` for one left out, or anything NumPy takes as an array, which keeps NumPy's dtype
    for it. ``outputs`` is needed for a NumPy operator with several results. ``kind`` is the results' class, by
    default that of the first handle. ``device`` is for an operator without inputs.
    """
    mode = this_thread.mode
    absent: tuple[int, ...] = ()
    for item in inputs:
        if not isinstance(item, Stored) or (item._current() if item._view else item)._data is None:
            kind = kind or next(type(item) for item in inputs if isinstance(item, Handle))
            if any(isinstance(item, Symbolic) for item in inputs):
                return symbolic.apply(operator, inputs, attrs, name, outputs, bodies)
            inputs, absent = _operands(inputs, mode)
            break
    if not inputs:
        assert kind is not None
        if issubclass(kind, Symbolic):
            return symbolic.apply(operator, inputs, attrs, name, outputs, bodies, kind)
        device = as_device(device)
    make: Any = kind or type(inputs[0])
    position = current_stream().take(1) if operator.takes_ordinal else None
    settings = (attrs.key if type(attrs) is KeyedAttrs else frozen(attrs)) if attrs else None
    key = [operator, settings, mode.training, outputs, absent, bodies, device]  # As ``eager_call`` makes it.
    arrays = []
    for item in inputs:
        key.append(item._meta)
        arrays.append(item._data)
    eager = ready.get(tuple(key))
    updates: Mapping[int, Any] = _NO_UPDATES
    try:
        if eager is None:
            metas = [item._meta for item in inputs]
            eager = eager_call(operator, metas, absent, attrs, outputs, bodies, mode.training, device)
        if mode.trace:
            results = [make(None, meta) for meta in eager.metas or mode.trace.guess_metas(eager, inputs)]
        elif eager.single:
            results = [make(mode.quiet.run(eager.single, *arrays), eager.metas[0])]  # type: ignore[index]
        else:
            computed, updates = eager.run(inputs, position, mode.quiet.run, not mode.taping)
            if eager.metas:
                results = list(map(make, computed, eager.metas))
            else:
                results = [make._of(array, eager.device) for array in computed]
    except Exception as error:
        details = absent, attrs, name, outputs or 1, bodies, user_site(), mode.scope, mode.training, position
        raise _blamed(as_graphlab_error(error), Call(operator, (), *details), inputs, mode)  # noqa: B904
    if mode.recordings or mode.taping or mode.trace:
        note(operator, inputs, eager.node.attrs, name, results, position, absent, bodies)
        if not eager.metas:
            for log in (mode.trace,) if mode.trace else mode.recordings:
                log.guessed.add(results[0]._term.call)
    elif name and len(results) == 1:
        results[0]._term = Variable(name, site=user_site())
    if open_recordings and len(open_recordings) > len(mode.recordings):
        for onlooker in onlookers():
            onlooker.called(inputs, results)
    if updates:
        for index, array in updates.items():
            inputs[index]._update_state(array)
    return results


def apply(operator: Operator, *inputs: Any, **attrs: Any) -> Any:
    """``invoke`` for an operator with one result."""
    return invoke(operator, inputs, attrs)[0]


def note(
    operator: Operator,
    inputs: Sequence[Stored],
    attrs: Mapping[str, Any],
    name: str | None,
    results: Sequence[Stored],
    position: Position | None,
    absent: tuple[int, ...] = (),
    bodies: tuple[Body, ...] = (),
) -> None:
    """Tell the trace or the recordings, and the tape, that ``operator`` made ``results`` of ``inputs``."""
    mode = this_thread.mode
    frame = sys._getframe(3)  # As ``user_frame``, without the cost of calling it.
    while (code := frame.f_code).co_filename.startswith(LIBRARIES) and frame.f_back:
        frame = frame.f_back
    outer, count = frame.f_back or frame, len(results)
    site, caller = (code, frame.f_lasti), (outer.f_code, outer.f_lasti)
    scope, training, serial = mode.scope, mode.training, next_serial()
    if logs := (mode.trace,) if mode.trace else mode.recordings:
        for log in logs:
            terms: list[Any] = []
            members = log.members
            for item in inputs:
                term = item._term
                is_known = (
                    item._data is not None
                    and term
                    and (term[0] in members if type(term) is Result else term in log.found)
                )
                terms.append(term if is_known else log.read(item))
        call = Call(
            operator, tuple(terms), absent, attrs, name, count, bodies, site, scope, training, position, caller, serial
        )
        output = 0
        for result in results:
            result._term, result._maker = _new_result(Result, (call, output)), log
            output += 1  # noqa: SIM113
        for log in logs:
            log.add(call, results, mode)
    if mode.taping:
        taped = Taped(operator, (), absent, attrs, name, count, bodies, site, scope, training, position, caller, serial)
        put_on_tape(taped, inputs, results)


def _operands(inputs: Sequence[Any], mode: Mode) -> tuple[list[Stored], tuple[int, ...]]:
    """The inputs that were given, as arrays that are up to date, and the positions of those left out."""
    device = next((item._meta.device for item in inputs if isinstance(item, Stored)), None)
    given = [
        item._current() if isinstance(item, Stored) else as_operand(item, as_device(device))
        for item in inputs
        if item is not None
    ]
    if mode.trace is None and any(item._data is None for item in given):
        raise TracingError("a traced array was used after its function or loop body had ended; return it instead")
    if len(given) == len(inputs):
        return given, ()
    last = max((index for index, item in enumerate(inputs) if item is not None), default=0)
    return given, tuple(index for index in range(last) if inputs[index] is None)


def _blamed(error: GraphlabError, failed: Call, inputs: Sequence[Stored], mode: Mode) -> GraphlabError:
    """Name the user's call in an error, in place of the shared node that stood for it."""

    def described(item: Stored) -> Value:
        term = item._term
        maker: Any = term and (term.call or term)
        return Value((maker and maker.name) or variable_holding(item), made_at=source_of(maker and maker.site))

    assigned = assigned_names(failed.site)
    name = failed.name or (assigned[0] if len(assigned) == 1 else "")
    node = Node(failed.operator, tuple(map(described, inputs)), failed.attrs, name, source=source_of(failed.site))
    if error.loops:
        error.loops[0] = node, error.loops[0][1]
    else:
        error.node = None
        error.at(node, [item._meta.type for item in inputs])
    for recording in () if mode.trace else mode.recordings:
        failed.inputs = tuple(map(recording.read, inputs))
        recording.failure = error, failed
    return error
