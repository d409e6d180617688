"""A comparison from start to end: both runs, each node's own error, the harm that it does, and whom to name."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphlab.backends import backend_for, get_backend
from graphlab.debugger.comparison.attribution import Attribution
from graphlab.debugger.comparison.difference import relative_error
from graphlab.debugger.comparison.draws import with_their_draws
from graphlab.debugger.comparison.exhibits import exhibits
from graphlab.debugger.comparison.graph_side import graph_side
from graphlab.debugger.comparison.harm import outputs_under
from graphlab.debugger.comparison.magnifying import find_magnifiers
from graphlab.debugger.comparison.metrics import Metric, relative
from graphlab.debugger.comparison.result import Comparison, NodeError, OutputError
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.nesting import is_stacked
from graphlab.ir.errors import InputError
from graphlab.ir.node import Value
from graphlab.ir.phrases import some
from graphlab.ir.types import Array, is_float
from graphlab.runtime.plan import Feeds, Plan

TOLERANCE = 1e-3
_HALF_TOLERANCE = 2e-2
_INT8_TOLERANCE, _INT8_OUTPUT_TOLERANCE = 1e-2, 0.1
"""For one int8 model on two engines, which may round a value that is halfway between two levels either way."""


def compare_with(
    plan: Plan,
    feeds: Feeds,
    make_side: Callable[[Reference], Side],
    tolerance: float | None,
    metric: Metric,
    checks_backend: bool = False,
) -> Comparison:
    """The reference runs on NumPy. With ``checks_backend``, ``plan``'s own backend is not the other side: its outputs
    are checked too, and it measures the harm.
    """
    numpy = backend_for(plan.graph, get_backend("numpy"))
    reference = Reference(plan if plan.backend is numpy else Plan(plan.graph, numpy, plan.options), feeds)
    side = make_side(reference)
    _require_values(side)
    reference = with_their_draws(reference, side)
    strict, loose, output_tolerance = (tolerance,) * 3 if tolerance is not None else _tolerances(reference, side)
    attribution = Attribution(reference, side, loose)
    if attribution.left_out:
        attribution = Attribution(reference, replace(side, tensors={**side.tensors, **attribution.left_out}), loose)
    outputs = list(_output_errors(attribution, reference.outputs, output_tolerance))
    expected, found = _shared(reference, side, reference.outputs), _shared(reference, side, side.outputs)
    comparison = Comparison(
        plan.graph,
        side.title,
        loose,
        _with_harm(attribution, plan if checks_backend else reference.plan, metric),
        outputs,
        side.unmatched,
        side.rewired,
        (*side.notes, *_notes(reference, outputs, output_tolerance > loose)),
        metric=metric.title,
        power=metric.power,
        output_tolerance=output_tolerance,
        error=metric(expected, found) if found else None,
    )
    if side.differing_inputs:
        names = some(map(repr, side.differing_inputs), 4)
        comparison = replace(comparison, cause=f"The two sides were given different values for {names}.")
    elif not comparison.culprits and any((output.total_error or 0) > strict for output in outputs):
        magnifiers = find_magnifiers(attribution, relative(expected, found))
        comparison = replace(comparison, magnifiers=magnifiers, cause=_swapped(attribution, outputs))
    comparison = replace(comparison, exhibits=exhibits(reference, side, comparison.rows))
    if checks_backend and plan.backend is not numpy:
        ours = list(_output_errors(attribution, _outputs_on(plan, reference), output_tolerance))
        worse = [max(pair, key=lambda output: output.total_error or 0) for pair in zip(outputs, ours, strict=True)]
        comparison = replace(comparison, outputs=worse, backend=plan.backend.name)
        is_alone = all((output.total_error or 0) <= strict for output in outputs) and not comparison.culprits
        if is_alone and any((output.total_error or 0) > strict for output in ours):
            del reference, side, attribution
            own = compare_with(plan, feeds, partial(graph_side, plan=plan, given=feeds, match={}), tolerance, metric)
            note = f"It is the {plan.backend.name} backend that differs: numpy agrees with {comparison.against}."
            result = replace(comparison, magnifiers=own.magnifiers) if own.ok else own
            return replace(result, outputs=worse, notes=(note, *result.notes))
    return comparison


def _require_values(side: Side) -> None:
    shown = [array for (value, _), array in side.tensors.items() if value.producer]
    if not any(array is not None and np.size(array) for array in (*shown, *side.outputs)):
        names = [repr(name) for name in side.unmatched if isinstance(name, str)]
        hint = f" Its name {names[0]} matches no tensor; pair names with match=." if names else ""
        raise InputError(f"nothing was compared: no result of the graph has a counterpart in {side.title}.{hint}")


def _tolerances(reference: Reference, side: Side) -> tuple[float, float, float]:
    """For the narrowest floats on either side; then for the nodes, and for the outputs."""
    dtypes = {array.dtype.name for tensors in (reference.tensors, side.tensors) for array in tensors.values()}
    tolerance = TOLERANCE if dtypes.isdisjoint(("float16", "bfloat16")) else _HALF_TOLERANCE
    if side.is_same_model and reference.rounds_to_8_bits:
        return tolerance, max(tolerance, _INT8_TOLERANCE), _INT8_OUTPUT_TOLERANCE
    return tolerance, tolerance, tolerance


def _shared(reference: Reference, side: Side, outputs: Sequence[Array | None]) -> list[Array]:
    """The outputs, as far as the other side has them. If it has none, harm is measured on them all."""
    is_shown = [theirs is not None for theirs in side.outputs]
    return [
        np.asarray(array)[side.regions.get((value, ()), ...)]
        for value, array, shown in zip(reference.graph.output_values, outputs, is_shown, strict=True)
        if array is not None and (shown or not any(is_shown))
    ]


def _outputs_on(plan: Plan, reference: Reference) -> list[Array]:
    if reference.draws:
        plan = Plan(plan.graph, plan.backend, reference.plan.options, threads=plan.threads)
    with plan.start(reference.feeds, reference.stream) as run:
        return list(map(plan.backend.to_host, run.forward()))


def _output_errors(attribution: Attribution, outputs: Sequence[Array], tolerance: float) -> Iterator[OutputError]:
    graph = attribution.reference.graph
    for name, value, ours, theirs in zip(
        graph.outputs, graph.output_values, outputs, attribution.side.outputs, strict=True
    ):
        if theirs is None:
            yield OutputError(name, value.producer, None, False)
            continue
        error = attribution.total_error((value, ()), theirs, ours)
        first = _first_differing(attribution, value, ours, theirs, tolerance) if error > tolerance else None
        yield OutputError(name, value.producer, error, error <= tolerance, first)


def _first_differing(
    attribution: Attribution, value: Value, ours: Array, theirs: Array, tolerance: float
) -> int | None:
    """The iteration, if a loop stacks this output."""
    if not (is_stacked(value) and ours.ndim == theirs.ndim > 0):
        return None
    rows = [attribution.nesting.rows(value, array) for array in (ours, theirs)]
    errors = [attribution.error_of(value, *pair) for pair in zip(*rows, strict=False)]
    last = len(errors) if len(rows[0]) != len(rows[1]) else int(np.argmax(errors))
    return next((number for number, error in enumerate(errors) if error > tolerance), last)


def _with_harm(attribution: Attribution, plan: Plan, metric: Metric) -> list[NodeError]:
    """A mask that is merely another number far below zero is no error, unless the outputs feel it."""
    rows, tolerance = dict(attribution.rows), attribution.tolerance
    for node, plain, found in outputs_under(attribution.reference, plan.backend, attribution.changes):
        is_like = found is not None and all(a.shape == b.shape for a, b in zip(plain, found, strict=True))
        pair = [_shared(attribution.reference, attribution.side, x) for x in (plain, found) if x and is_like]
        rows[node] = replace(rows[node], harm=metric(*pair) if pair else math.inf)
        unmasked = attribution.apart_from_masks[node]
        if found is not None and unmasked <= tolerance and max(map(relative_error, plain, found)) <= tolerance:
            rows[node] = replace(rows[node], own_error=unmasked)
    return list(rows.values())


def _swapped(attribution: Attribution, outputs: Sequence[OutputError]) -> str:
    pairs = zip(outputs, attribution.reference.outputs, attribution.side.outputs, strict=True)
    differing = [(output.name, ours, theirs) for output, ours, theirs in pairs if output.total_error and not output.ok]
    for name, _, theirs in differing:
        for other, ours, _ in differing:
            if other != name and relative_error(ours, theirs) <= attribution.tolerance:
                return f"The outputs {name!r} and {other!r} are swapped."
    return ""


def _notes(reference: Reference, outputs: Sequence[OutputError], is_lenient: bool) -> Iterator[str]:
    if is_lenient:
        yield f"Rounding to 8 bits magnifies noise, so the outputs may differ by {_INT8_OUTPUT_TOLERANCE:g}."
    if nodes := dict.fromkeys(value.producer.title for value, _ in reference.draws if value.producer):
        yield f"The reference took the other side's random draws at {', '.join(nodes)}."
    for output, expected in zip(outputs, reference.outputs, strict=True):
        if output.ok and is_float(expected.dtype) and np.isnan(expected).any():
            yield f"Both sides have NaN in {output.name!r}; gl.find_nan shows where that began."
