"""The nodes that stay in float32 whatever their error on the calibration data, since other data would break them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain

import numpy as np

from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, float_limits
from graphlab.passes.half.survey import Survey, plain_operands

HEADROOM = 4
"""A tensor fits a type if it would on data that made it this many times as large."""
_PASS_A_MASK_ON = {"add", "subtract", "multiply", "minimum", "where", "cast"}
_PERIODIC = {"sin", "cos", "tan"}


def finite_peak(array: Array) -> float:
    """The largest magnitude that is finite."""
    if not array.size:
        return 0.0
    peak = max(-float(array.min()), float(array.max()))
    return peak if np.isfinite(peak) else float(np.abs(array).max(where=np.isfinite(array), initial=0))


def must_stay(survey: Survey, peaks: Mapping[Value, float]) -> dict[Node, str]:
    """Each with its reason. ``peaks`` has the largest magnitude of every float32 value that was seen."""
    because = "it works out indices or angles from whole numbers, which would collide"
    counting = ((node, because) for node in _counting(survey))
    reasons: dict[Node, str] = {}
    found = (
        _unmeasured(survey, peaks),
        _masking(survey, peaks),
        _overflowing(survey, peaks),
        _counters(survey),
        counting,
    )
    for node, reason in chain(*found):
        reasons.setdefault(node, reason)
    return reasons


def too_large(survey: Survey, peaks: Mapping[Value, float]) -> set[Value]:
    return {value for value, peak in peaks.items() if peak > _limit(survey, value)}


def _limit(survey: Survey, value: Value) -> float:
    largest = float(float_limits(survey.dtype).max)
    return largest if survey.outermost(value).constant else largest / HEADROOM


def value_title(value: Value) -> str:
    return (
        repr(value.name) if value.name else f"the result of {value.producer.title}" if value.producer else "a constant"
    )


def _unmeasured(survey: Survey, peaks: Mapping[Value, float]) -> Iterator[tuple[Node, str]]:
    for node, form in survey.forms.items():
        if any(node.outputs[position] not in peaks for position in form.outputs):
            yield node, "no calibration batch reached it"


def _overflowing(survey: Survey, peaks: Mapping[Value, float]) -> Iterator[tuple[Node, str]]:
    largest = float(float_limits(survey.dtype).max)
    for node, form in survey.forms.items():
        made = [(node.outputs[position], "its result") for position in sorted(form.outputs)]
        read = [
            (node.inputs[position], f"it reads {value_title(node.inputs[position])}, which")
            for position in sorted(form.inputs)
        ]
        for value, subject in (*made, *read):
            if (peak := peaks.get(value, 0)) > _limit(survey, value) and (form.outputs or survey.work[node]):
                relation = "past" if peak > largest else "too near"
                yield node, f"{subject} reaches {peak:.3g}, {relation} the limit of {survey.dtype}"


def _masking(survey: Survey, peaks: Mapping[Value, float]) -> Iterator[tuple[Node, str]]:
    """A mask that is all zeros in the calibration data is as large as its constant in other data."""
    masks: set[Value] = set()
    lowest = -float(float_limits(survey.dtype).max)

    def is_mask(value: Value) -> bool:
        held = survey.outermost(value).constant
        is_large = held and held.type.size == 1 and peaks.get(value, 0) > _limit(survey, value)
        return survey.outermost(value) in masks or bool(held and is_large and held.array().item() < 0)

    for node, form in survey.forms.items():
        holds_one = any(-np.inf < number < lowest for number in plain_operands(node).values())
        if form.outputs and (holds_one or any(is_mask(node.inputs[position]) for position in form.inputs)):
            yield node, f"it takes a mask, or a bound, that {survey.dtype} cannot hold"
            if survey.work[node] <= _PASS_A_MASK_ON:
                masks.update(node.outputs)


def _counters(survey: Survey) -> Iterator[tuple[Node, str]]:
    """The nodes that only add a constant to a loop's state. In a longer run, 16 bits would stop counting."""
    for body in (body for holder in survey.graph.walk() for body in holder.bodies[:1]):
        for state, port in zip(body.graph.leaves, body.ports, strict=False):
            node = None if port.update is None else body.graph.output_values[port.update].producer
            adds = node in survey.forms and survey.work[node] in ({"add"}, {"subtract"})
            if node and adds and {value for value in node.inputs if not survey.constant(value)} == {state}:
                yield node, "it counts the iterations of a loop"


def _counting(survey: Survey) -> list[Node]:
    """The nodes between whole numbers, such as positions, and the indices or the angles that are made of them."""
    counted: set[Value] = set()
    nodes = [node for node in survey.graph.walk() if node in survey.forms or node in survey.declined]
    for node in nodes:
        floats = [survey.outermost(value) for value in node.inputs if survey.is_float32(value)]
        follows = all(value.constant or value in counted for value in floats) and not _mixes_in_weights(survey, node)
        if follows or node.operator.gives_float_indices:
            counted.update(node.outputs)
    exact: set[Value] = set()
    found = []
    for node in reversed(nodes):
        form = survey.forms.get(node)
        is_kept = not exact.isdisjoint(node.outputs) or bool(
            form and survey.work[node] & _PERIODIC and not counted.isdisjoint(node.outputs)
        )
        gives_integers = bool(form and not form.outputs and "cast" in survey.work[node])
        for position, value in enumerate(map(survey.outermost, node.inputs)):
            is_index = gives_integers or (form and position not in form.inputs)
            if (is_kept or is_index) and value in counted and survey.is_float32(value):
                exact.add(value)
        if is_kept and form:
            found.append(node)
    return found


def _mixes_in_weights(survey: Survey, node: Node) -> bool:
    """Whether it looks up a table, or multiplies by a matrix that is more than one row or column of rates."""
    if all(map(survey.constant, node.outputs)):
        return False
    held = [constant.type for value in node.inputs if survey.is_float32(value) and (constant := survey.constant(value))]
    return any(type.size > max(type.shape, default=1) for type in held)
