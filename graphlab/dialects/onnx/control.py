"""``If``, ``Loop`` and ``Scan``, as the core branch and loop. Their bodies' ports say which input plays which part."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import NEWEST, integer, integers, onnx_op
from graphlab.ir import limits
from graphlab.ir.errors import ShapeError
from graphlab.ir.node import Attrs, Body, Side
from graphlab.ops import core
from graphlab.ops.builder import Irregular
from graphlab.ops.control import Inliner, as_predicate
from graphlab.ops.core import Tensor
from graphlab.ops.tensor import active_builder

Tensors = list[Tensor]
_UNBOUNDED = sys.maxsize
_LONGEST_HISTORY = 1024
"""A gradient keeps states for every iteration that might run. Past this many, it is better to count them first."""


@onnx_op("If", takes_ordinal=True)
def branch(*inputs: Tensor, bodies: Sequence[Inliner]) -> Tensors:
    """Where the branches differ in shape, or only one suits the inputs, the plan waits to see which is taken."""
    then, otherwise = bodies
    try:
        return core.cond(inputs[0], lambda: then(inputs), lambda: otherwise(inputs), flexible=True)
    except (Irregular, ShapeError):
        return (then if as_predicate(inputs[0]).known() else otherwise)(inputs)


def _keeps_going(body: Body, inputs: Sequence[Tensor]) -> bool:
    """Whether a loop's body only passes its condition on, or says true."""
    value = body.graph.output_values[0]
    while value.producer and value.producer.op == "Identity":
        value = value.producer.inputs[0]
    port = dict(zip(body.graph.leaves, body.ports, strict=True)).get(value)
    constant = inputs[port.source or 0].value.constant if port and port.role == "captured" else value.constant
    return bool(constant.array().all()) if constant else value is body.graph.input_values[1]


@onnx_op("Loop", takes_ordinal=True)
def loop(limit: Tensor | None, *inputs: Tensor, bodies: Sequence[Inliner]) -> Tensors:
    """The condition is the first state. Stacked outputs need the trip count, so a loop that decides it runs twice."""
    (body,) = bodies
    count = sum(port.role == "state" for port in body.body.ports)
    initial, has_rows = list(inputs[:count]), len(body.body.results) >= count
    builder = active_builder.get()
    is_limit_known = limit is not None and (limit.is_constant or builder.parent is None)
    length = max(integer(limit), 0) if limit is not None and is_limit_known else _UNBOUNDED
    if initial[0].is_constant and not initial[0].known().all():
        length = 0

    def step(counter: Tensor, _: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        goes_on, *outputs = body([limit, *states, *inputs[count:]], counter)
        new = [as_predicate(goes_on).reshape(states[0].shape), *outputs[: count - 1]]
        return outputs[count - 1 :], new if length else states

    def without_rows(*arguments: Any) -> tuple[Tensors, Tensors]:
        return [], step(*arguments)[1]

    def condition(counter: Tensor, states: Tensors) -> Tensor:
        goes_on = as_predicate(states[0])
        return goes_on if limit is None or is_limit_known else goes_on & (counter < limit.reshape(()))

    if not (length or has_rows):
        return initial[1:]
    given = inputs if limit is None else [limit, *inputs]
    is_counted = is_limit_known and initial[0].is_constant and _keeps_going(body.body, given)
    if builder.unrolls and not is_counted and (has_rows or length > _LONGEST_HISTORY):
        states, history = initial, list[Tensors]()
        while len(history) < length and as_predicate(states[0]).known():
            made, states = step(core.constant(len(history), np.int64), [], states)
            history.append(made)
            limits.require_within("iterations to unroll", len(history), limits.UNROLLED_NODES)
        if history or not has_rows:
            return [*states[1:], *map(core.stack, zip(*history, strict=True))]
        length = 0
    if length and not is_counted:
        trial = core.loop(without_rows, [], initial, length=length, condition=condition, flexible=True)
        if not has_rows and (length <= _LONGEST_HISTORY or not builder.differentiable):
            return trial.states[1:]
        length = integer(trial.trips)
    result = core.loop(step, [], initial, length=length, flexible=True)
    return [*result.states[1:], *result.stacked]


def _directed(rows: Tensor, backward: int) -> Tensor:
    return core.flip(rows, 0) if backward else rows


def _scan(
    body: Inliner,
    inputs: Sequence[Tensor],
    before: Sequence[Tensor | None] = (),
    *,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Tensors:
    count = sum(port.role == "state" for port in body.body.ports)
    data, captured = list(inputs[count : count + num_scan_inputs]), inputs[count + num_scan_inputs :]

    def step(counter: Tensor, slices: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        outputs = body([*before, *states, *slices, *captured], counter)
        return outputs[count:], outputs[:count]

    rows = [
        _directed(x.moveaxis(axis, 0), backward)
        for x, axis, backward in zip(
            data, scan_input_axes or repeat(0), scan_input_directions or repeat(0), strict=False
        )
    ]
    result = core.loop(step, rows, inputs[:count], flexible=True)
    outputs = zip(result.stacked, scan_output_axes or repeat(0), scan_output_directions or repeat(0), strict=False)
    return [*result.states, *(_directed(y, backward).moveaxis(0, axis) for y, axis, backward in outputs)]


def _batched_scan(
    body: Inliner, lengths: Tensor | None, *inputs: Tensor, num_scan_inputs: int, directions: Sequence[int] = ()
) -> Tensors:
    """Opset 8's scan, in which every tensor has a batch axis first, and each sequence may have its own length."""
    own = sum(port.role != "captured" for port in body.body.ports)
    count, (batch, longest) = own - num_scan_inputs, inputs[own - 1].shape[:2]
    samples = []
    for number, length in enumerate(integers(lengths) or [longest] * batch):
        given = [*(state[number] for state in inputs[:count]), *(data[number, :length] for data in inputs[count:own])]
        outputs = _scan(
            body, [*given, *inputs[own:]], [lengths], num_scan_inputs=num_scan_inputs, scan_input_directions=directions
        )
        padded = [core.pad(rows, [(0, longest - length)] + [(0, 0)] * (rows.ndim - 1)) for rows in outputs[count:]]
        samples.append([*outputs[:count], *padded])
    return [core.stack(parts) for parts in zip(*samples, strict=True)]


def _row_order(attrs: Attrs, side: Side, number: int) -> tuple[int, bool]:
    axes, directions = attrs.get(f"scan_{side}_axes"), attrs.get(f"scan_{side}_directions")
    return axes[number] if axes else 0, bool(directions and directions[number])


@onnx_op("Scan", takes_ordinal=True, row_order=_row_order)
def scan(*inputs: Tensor, bodies: Sequence[Inliner], opset: int = NEWEST, **attrs: Any) -> Tensors:
    return _scan(bodies[0], inputs, **attrs) if opset > 8 else _batched_scan(bodies[0], *inputs, **attrs)
