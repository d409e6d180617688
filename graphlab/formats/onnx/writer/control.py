"""Loops and branches as ONNX's ``Loop`` and ``If``, whatever their shapes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from graphlab.formats.onnx.writer.emitter import Emitted, Emitter, Source, describe
from graphlab.formats.onnx.writer.sizes import is_fixed

Wires: TypeAlias = Sequence[Emitted]
Step: TypeAlias = Callable[[Emitted, Wires, Wires], Wires]
"""``(counter, slices, states)`` to the rows and then the states, or to a condition."""
_INT64, _BOOL = np.dtype(np.int64), np.dtype(bool)


def _truth(emit: Emitter, wire: Emitted) -> str:
    flag = emit.cast(wire, bool)
    return flag if wire.ndim == 0 else emit("Reshape", flag, [])


def write_branch(emit: Emitter, predicate: Emitted, *branches: Callable[[], Wires]) -> list[Emitted]:
    results: list[Emitted] = []

    def fill(branch: Callable[[], Wires]) -> Wires:
        results[:] = branch()
        return results

    then, otherwise = (emit.subgraph([], lambda branch=branch: fill(branch)) for branch in branches)  # type: ignore[misc]
    names = emit.many("If", len(results), _truth(emit, predicate), then_branch=then, else_branch=otherwise)
    return [Emitted(name, result.dtype) for name, result in zip(names, results, strict=True)]


def write_loop(
    emit: Emitter,
    step: Step,
    data: Wires,
    states: Wires,
    length: Source,
    condition: Step | None = None,
    reverse: bool = False,
) -> list[Emitted]:
    """The stacked rows, the final states and the number of trips. ``length`` is a vector of one element.

    ONNX cannot say what shape the rows of a loop that never ran would have. So where those shapes are open and there
    is a condition, the first iteration always runs, and is undone if it should not have.
    """
    limit, rows = emit("Squeeze", length, axes=[0]), list[Emitted]()
    starts = _truth(emit, condition(Emitted(emit.name_of(np.int64(0)), _INT64), data, states)[0]) if condition else None
    counter, running, trips = (emit.tensor_names.unique(f"{emit.label}/{name}") for name in ("counter", "on", "trips"))
    carried = [replace(state, name=emit.tensor_names.unique(state.name), constants=()) for state in states]

    def iterate() -> Wires:
        done = emit("Add", counter, np.int64(1))
        index = Emitted(emit("Sub", limit, done) if reverse else counter, _INT64)
        slices = [Emitted(emit("Gather", x, index), x.dtype, tuple(shape[1:] for shape in x.shapes)) for x in data]
        results = step(index, slices, carried)
        rows[:], updated = results[: len(results) - len(states)], results[len(results) - len(states) :]
        goes_on = running
        if condition:
            goes_on = emit("And", starts, _truth(emit, condition(Emitted(done, _INT64), slices, updated)[0]))
        return [Emitted(goes_on, _BOOL), Emitted(done, _INT64), *updated, *rows]

    inputs = [describe(counter, _INT64, ()), describe(running, _BOOL, ()), describe(trips, _INT64, ())]
    body = emit.subgraph([*inputs, *(describe(state.name, state.dtype) for state in carried)], iterate)
    is_forced = bool(condition) and not all(row.shapes and all(map(is_fixed, row.sizes)) for row in rows)
    first = np.True_ if is_forced or not condition else starts
    count, *names = emit.many("Loop", 1 + len(states) + len(rows), limit, first, np.int64(0), *states, body=body)
    finals, stacked = names[: len(states)], names[len(states) :]
    if is_forced:
        count = emit("Where", starts, count, np.int64(0))
        finals = [emit("Where", starts, final, state) for final, state in zip(finals, states, strict=True)]
        stacked = [emit("Where", starts, x, np.zeros((), row.dtype)) for x, row in zip(stacked, rows, strict=True)]
    elif condition:
        stacked = [emit("Reshape", x, [-1, *row.shapes[0]]) for x, row in zip(stacked, rows, strict=True)]
    if condition:
        stacked = [_padded(emit, Emitted(x, row.dtype), length) for x, row in zip(stacked, rows, strict=True)]
    if reverse:
        stacked = [emit("Slice", x, [-1], [np.iinfo(np.int64).min], [0], [-1]) for x in stacked]
    results = [Emitted(name, like.dtype) for name, like in zip([*stacked, *finals], [*rows, *states], strict=True)]
    return [*results, Emitted(count, _INT64)]


def _padded(emit: Emitter, rows: Emitted, length: Source) -> str:
    """The rows that ran, and zeros for those that did not."""
    shape = emit("Shape", rows)
    spare = emit("Concat", emit("Sub", length, emit.slice(shape, 0, 0, 1)), emit.slice(shape, 0, 1, None), axis=0)
    return emit("Concat", rows, emit.full(spare, 0, rows.dtype), axis=0)
