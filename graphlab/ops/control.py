"""The one loop and the one branch that every dialect's control flow is composed of.

A ``loop`` node reads ``(*data, *states, *captured)``, and a trip count last if it is ``counted``. Its bodies, the
step and perhaps a condition, all read ``(counter, *slices, *states, *captured)``. The step gives
``(*rows, *states)``, and the node gives ``(*stacked rows, *final states, trips)``. Rows that did not run are zero.

A ``cond`` node reads ``(predicate, *captured)``, and both of its bodies read all that is captured.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphlab.ir import limits
from graphlab.ir.errors import ShapeError
from graphlab.ir.node import Body, Node, Port, Value
from graphlab.ir.records import Record
from graphlab.ir.types import TensorType
from graphlab.ops.builder import Builder, Irregular
from graphlab.ops.elementwise import where
from graphlab.ops.indexing import pad
from graphlab.ops.registry import primitive
from graphlab.ops.shaping import full, stack
from graphlab.ops.tensor import Tensor, active_builder, constant

Tensors: TypeAlias = Sequence[Tensor]
StepFunction: TypeAlias = Callable[[Tensor, list[Tensor], list[Tensor]], tuple[Tensors, Tensors]]
"""``(counter, slices, states)`` to ``(rows, states)``."""
Condition: TypeAlias = Callable[[Tensor, list[Tensor]], Tensor]
"""``(counter, states)`` to whether that iteration runs."""
COUNTER = TensorType((), np.int64)


class Inliner(Record):
    """One of a node's bodies, as its composition gets it."""

    body: Body
    inline: Callable[[Sequence[Tensor | None], Tensor | None], list[Tensor]]
    absent: tuple[int, ...] = ()

    def __call__(self, inputs: Sequence[Tensor | None], counter: Tensor | None = None) -> list[Tensor]:
        """Emit the body. ``inputs`` are the node's own, with this iteration's slices and states in their places."""
        given = [tensor for position, tensor in enumerate(inputs) if position not in self.absent]
        arguments = [counter if port.source is None else given[port.source] for port in self.body.ports]
        return self.inline(arguments, counter)


class LoopResult(Record):
    stacked: list[Tensor]
    states: list[Tensor]
    trips: Tensor


class LoopShape(Record):
    """Where the parts of a core loop lie among its inputs and outputs."""

    data: slice
    states: slice
    captured: slice
    rows: slice
    finals: slice

    @staticmethod
    def of(node: Node) -> LoopShape:
        data, states = node.attrs["num_data"], node.attrs["num_states"]
        rows = len(node.outputs) - states - 1
        captured = slice(data + states, len(node.inputs) - node.attrs["counted"])
        return LoopShape(slice(data), slice(data, data + states), captured, slice(rows), slice(rows, rows + states))


def loop(
    step: StepFunction,
    data: Tensors,
    states: Tensors,
    *,
    length: int | None = None,
    condition: Condition | None = None,
    reverse: bool = False,
    trips: Tensor | None = None,
    flexible: bool = False,
) -> LoopResult:
    """Run ``step`` over the rows of ``data``, or ``length`` times, while ``condition`` holds.

    ``trips`` limits it to the first rows, at run time. With ``flexible``, a state may change its shape.
    """
    if any(not item.ndim for item in data):
        raise ShapeError("cannot loop over a tensor of rank 0")
    lengths = {item.shape[0] for item in data} | ({length} if length is not None else set())
    if len(lengths) != 1:
        raise ShapeError(f"the data to loop over must have one length, but has shapes {[item.shape for item in data]}")
    (length,) = lengths
    outer = active_builder.get()
    if outer.unrolls and length and trips is None:
        return _unrolled(step, data, states, length, condition, reverse)

    types = [COUNTER, *(TensorType(item.shape[1:], item.dtype) for item in data), *(state.type for state in states)]
    with Builder(outer) as stepper:
        counter, *given = map(stepper.input, types)
        rows, new_states = step(counter, given[: len(data)], given[len(data) :])
        _check_states(states, new_states, flexible)
    if outer.unrolls and not length:
        empty = [full((0, *row.shape), 0, row.dtype) for row in rows]
        return LoopResult(empty, list(states), constant(0, np.int64))
    updated = list(stepper.updated_inputs)
    traces = [("step", stepper, [*rows, *new_states, *(stepper.updates[state] for state in updated)])]
    if condition:
        with Builder(outer) as tester:
            counter, *given = map(tester.input, types)
            traces.append(("condition", tester, [as_predicate(condition(counter, given[len(data) :]))]))

    carried = len(states) + len(updated)
    ports = [Port("counter"), *(Port("slice", index) for index in range(len(data)))]
    ports += [Port("state", len(data) + index, len(rows) + index) for index in range(carried)]
    bodies, captured = _close(traces, updated, ports, len(data) + carried, repeats=True)
    inputs = [*data, *states, *map(outer.latest, updated), *captured, *([] if trips is None else [trips])]
    attrs = {"num_data": len(data), "num_states": carried, "length": length, "reverse": reverse}
    *results, count = outer.emit(LOOP, inputs, attrs | {"counted": trips is not None}, bodies)
    outer.updates.update(zip(updated, results[len(rows) + len(states) :], strict=True))
    return LoopResult(results[: len(rows)], results[len(rows) : len(rows) + len(states)], count)


def cond(
    predicate: Tensor, then: Callable[[], Tensors], otherwise: Callable[[], Tensors], *, flexible: bool = False
) -> list[Tensor]:
    """Run one of two functions. With ``flexible``, their results may differ in shape."""
    predicate = as_predicate(predicate)
    outer = active_builder.get()
    if (taken := _settled(predicate)) is not None:
        return list(then() if taken else otherwise())
    traces = []
    for name, function in (("then", then), ("else", otherwise)):
        with Builder(outer) as branch:
            traces.append((name, branch, list(function())))
    first, second = ([tensor.type for tensor in outputs] for _, _, outputs in traces)
    if first != second:
        raise Irregular() if flexible else ShapeError(f"its branches must agree, but they give {first} and {second}")

    updated = list(dict.fromkeys(state for _, branch, _ in traces for state in branch.updated_inputs))
    for _, branch, outputs in traces:
        outputs += map(branch.latest, updated)
    ports = [Port("captured", 1 + index) for index in range(len(updated))]
    bodies, captured = _close(traces, updated, ports, 1 + len(updated), repeats=False)
    results = outer.emit(COND, [predicate, *map(outer.latest, updated), *captured], {}, bodies)
    outer.updates.update(zip(updated, results[len(first) :], strict=True))
    return results[: len(first)]


def as_predicate(tensor: Tensor) -> Tensor:
    if tensor.size != 1:
        raise ShapeError(f"a condition must have one element, but this one has shape {tensor.shape}")
    return tensor.reshape(()).astype(bool)


def _settled(predicate: Tensor) -> bool | None:
    return bool(predicate.value.constant.array()) if predicate.value.constant else None


def _check_states(before: Tensors, after: Tensors, flexible: bool) -> None:
    if len(before) != len(after):
        raise ShapeError(f"its body takes {len(before)} states but returns {len(after)}")
    for number, (old, new) in enumerate(zip(before, after, strict=True)):
        if old.type != new.type:
            change = f"state {number} enters the body as {old.dtype} {old.shape} but leaves as {new.dtype} {new.shape}"
            raise Irregular() if flexible else ShapeError(change)


def _close(
    traces: Sequence[tuple[str, Builder, list[Tensor]]], updated: Tensors, ports: list[Port], first: int, repeats: bool
) -> tuple[tuple[Body, ...], list[Tensor]]:
    """Finish the bodies of one node so that all have the same inputs, and list what they capture."""
    for _, builder, outputs in traces:
        for output in outputs:
            builder.local(output)
    captured = list(dict.fromkeys(tensor for _, builder, _ in traces for tensor in builder.captured))
    ports = ports + [Port("captured", first + index) for index in range(len(captured))]
    bodies = []
    for name, builder, outputs in traces:
        threaded = [builder.updated_inputs.get(state) or Value("", state.type) for state in updated]
        graph = builder.finish(outputs, [*builder.inputs, *threaded, *map(builder.local, captured)])
        bodies.append(
            Body(name, graph, tuple(ports), () if name == "condition" else tuple(range(len(outputs))), repeats)
        )
    return tuple(bodies), captured


def _unrolled(
    step: StepFunction, data: Tensors, states: Tensors, length: int, condition: Condition | None, reverse: bool
) -> LoopResult:
    """The loop as straight-line code. Where its condition is data, every iteration runs and the spare are masked."""
    builder = active_builder.get()
    if condition is None:
        limits.require_within("iterations to unroll", length, limits.UNROLLED_NODES)
    running, certain, doubtful = constant(True), 0, list[Tensor]()
    all_rows: list[Tensors] = []
    for index in reversed(range(length)) if reverse else range(length):
        counter = constant(index, np.int64)
        if condition:
            running = running & as_predicate(condition(counter, list(states)))
            if _settled(running) is False and all_rows:
                break
        rows, new_states = step(counter, [item[index] for item in data], list(states))
        if _settled(running) is None:
            limits.require_within("iterations that might run", length, limits.UNROLLED_NODES)
            doubtful.append(running.astype(np.int64))
        if not _settled(running):
            rows = [where(running, row, 0) for row in rows]
            new_states = [where(running, new, old) for new, old in zip(new_states, states, strict=True)]
        all_rows.append(rows)
        states, certain = new_states, certain + bool(_settled(running))
        limits.require_within("unrolled nodes", max(len(builder.nodes), len(all_rows)), limits.UNROLLED_NODES)
    stacked = [stack(rows[::-1] if reverse else rows) for rows in zip(*all_rows, strict=True)]
    spare, trips = length - len(all_rows), sum(doubtful, constant(certain, np.int64))
    return LoopResult([pad(rows, [(0, spare)] + [(0, 0)] * (rows.ndim - 1)) for rows in stacked], list(states), trips)


def _infer_loop(bodies: Sequence[Body], *_: TensorType, num_states: int, length: int, **attrs: Any) -> list[TensorType]:
    types = [value.type for value in bodies[0].graph.output_values]
    rows = len(types) - num_states
    return [*(TensorType((length, *row.shape), row.dtype) for row in types[:rows]), *types[rows:], COUNTER]


def _driven_by_runtime(*_: Any, **attrs: Any) -> None:
    raise AssertionError("control flow has no kernel: the runtime drives its bodies")


LOOP = primitive("loop", _driven_by_runtime, _infer_loop)
COND = primitive("cond", _driven_by_runtime, lambda bodies, *_: [value.type for value in bodies[0].graph.output_values])
