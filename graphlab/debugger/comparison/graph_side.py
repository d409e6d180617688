"""Another graph as the other side of a comparison, or the same one on another backend or on other inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from graphlab.debugger.comparison.difference import relative_error
from graphlab.debugger.comparison.draws import with_our_draws
from graphlab.debugger.comparison.matching import Matching, all_values, best_matching
from graphlab.debugger.comparison.sides import Reference, Rounding, Side, are_other_values, fixed_values, oriented
from graphlab.debugger.comparison.slicing import Region, Slicing, find_slicing
from graphlab.debugger.replay.nesting import Address, Iteration, rounds_its_bodys_result
from graphlab.dialects.aten.calls import shaped_like
from graphlab.ir.errors import GraphlabError, ShapeError
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array, is_float
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.plan import Feeds, Plan

_SAME = 1e-4


def graph_side(
    reference: Reference, plan: Plan, given: Collection[Value], match: Mapping[str, str], feeds: Feeds | None = None
) -> Side:
    """Without ``feeds`` of its own it takes the reference's, or its examples for those that were not ``given``."""
    recorded, plan = plan, with_our_draws(plan, reference.graph)
    ours, theirs = reference.graph, plan.graph
    by_hand = [(ours.value(mine), theirs.value(other)) for mine, other in oriented(match, ours)]
    matching = best_matching(ours, theirs, by_hand)
    try:
        run = Reference(plan, feeds or their_feeds(reference, matching, given), reference.stream)
    except GraphlabError as error:
        error.message = f"on the side of against=, {error.message}"
        raise
    for value, other in zip(ours.output_values, matching.outputs, strict=True):
        if other and other.producer and list(value.column_labels) != list(other.column_labels) != []:
            run.tensors[other, ()] = _by_label(run.tensors[other, ()], other.column_labels, value.column_labels)
    outputs = [other and run.array((other, ())) for other in matching.outputs]
    inputs = [(leaf, run.feeds[other]) for leaf in reference.feeds if (other := matching.partner(leaf)) in run.feeds]
    results = [(mine, other) for mine, other in zip(reference.outputs, outputs, strict=True) if other is not None]
    slicing = find_slicing(((reference.feeds[leaf], array) for leaf, array in inputs), results)
    tensors, regions = _paired(reference, run, matching, slicing)
    for number, (value, found) in enumerate(zip(ours.output_values, outputs, strict=True)):
        if slicing and found is not None:
            outputs[number], region = slicing.aligned(reference.outputs[number], found) or (None, None)
            regions.update({(value, ()): region} if region else {})
    fused = {value for value in all_values(ours) if matching.partner(value) in run.recomputed} - reference.recomputed
    differing = [leaf.name for leaf, array in inputs if not slicing and are_other_values(reference.feeds[leaf], array)]
    notes = [str(slicing)] if slicing else []
    notes += ["The two drew different random numbers, so both were run with the first one's."] * (plan is not recorded)
    if slicing and theirs is not ours and all(_agree(*pair) for pair in zip(reference.outputs, outputs, strict=True)):
        # Two ways to one answer may differ on the way, as a mask does that only one of them needs.
        tensors = {address: array for address, array in tensors.items() if _agree(reference.tensors[address], array)}
    if fused:
        notes.append(
            f"For {counted(len(fused), 'result')} inside fused steps, NumPy stood in, fed by their real inputs."
        )
    engine = f"the {plan.backend.name} backend"
    return Side(
        engine if theirs is ours else f"another graph on {engine}",
        tensors,
        outputs,
        list(matching.unmatched()),
        matching.rewired(),
        tuple(notes),
        fused,
        {node for node in ours.walk() if node.bodies and _has_same_control(node, matching)},
        theirs is ours,
        {} if slicing or theirs is ours else dict(_roundings(reference, run, matching)),
        regions,
        differing_inputs=differing,
    )


def _by_label(table: Array, labels: Sequence[str | int], wanted: Sequence[str | int]) -> Array:
    """Its columns in the ``wanted`` order, with NaN for a label that it lacks, and then any that are not wanted."""
    columns = dict(zip(labels, table.T, strict=True))
    lacking = np.full(len(table), np.nan, table.dtype)
    return np.stack([*(columns.pop(label, lacking) for label in wanted), *columns.values()], -1)


def _agree(ours: Array, theirs: Array | None) -> bool:
    return theirs is not None and relative_error(ours, theirs) <= _SAME


def their_feeds(reference: Reference, matching: Matching, given: Collection[Value]) -> Feeds:
    """A graph that cannot take the given inputs may remember a slice of them, or a whole that they are a slice of."""
    theirs = matching.theirs
    pairs = [(leaf, other) for leaf in reference.feeds if (other := matching.partner(leaf)) and not other.producer]
    fed = {other: reference.feeds[leaf] for leaf, other in pairs if leaf in given or other not in theirs.examples}
    try:
        return feeds_for(theirs, fed)
    except ShapeError:
        if find_slicing(((array, theirs.examples[leaf]) for leaf, array in fed.items() if leaf in theirs.examples), ()):
            with suppress(GraphlabError):
                return feeds_for(theirs, {leaf: array for leaf, array in fed.items() if leaf not in theirs.examples})
        raise


def _paired(
    reference: Reference, run: Reference, matching: Matching, slicing: Slicing | None
) -> tuple[dict[Address, Array], dict[Address, Region]]:
    def key(value: Value, iteration: Iteration) -> tuple[Value | None, Iteration]:
        return matching.identity.get(value), (value.producer.iteration if value.producer else ()) + iteration

    def their_iteration(value: Value, iteration: Iteration) -> Iteration:
        """A loop may run along the sliced axis."""
        if not slicing or len(iteration) != 1 or (other := matching.partner(value)) not in run.iterations:
            return iteration
        counts = len(reference.iterations[value]), len(run.iterations[other])
        start = next((start for *sizes, start in slicing.cuts if sizes == [max(counts), min(counts)]), 0)
        return (iteration[0] + (-start if slicing.ours_is_larger else start),)

    shown = {key(*address): array for address, array in run.tensors.items() if address[0] in matching.identity}
    tensors, regions, fixed = {}, {}, fixed_values(reference.evaluator.nesting) if slicing else ()
    for address, expected in reference.tensors.items():
        found, region = shown.get(key(address[0], their_iteration(*address))), None
        if found is not None and reference.graph.is_pytorch and (other := matching.partner(address[0])):
            found = shaped_like(found, other, address[0])
        if slicing and found is not None:
            found, region = slicing.aligned(expected, found, address[0] in fixed) or (None, None)
        if found is None or _are_levels(matching.partner(address[0]), found, expected):
            continue
        if address[0] not in matching.guessed or found.shape == expected.shape:
            tensors[address] = reference.spill.keep(found) if region else found
            regions.update({address: region} if region else {})
    return tensors, regions


def _roundings(
    reference: Reference, run: Reference, matching: Matching
) -> Iterator[tuple[tuple[Node, Address], Rounding]]:
    """The inputs that reach a node's counterpart by a detour through a narrower type."""

    def detour(value: Value) -> list[Value]:
        """From ``value`` back to the nearest that both sides have."""
        path = [value]
        while path[-1] not in matching.identity and (node := path[-1].producer) and node.inputs:
            if any(given.constant and sum(size > 1 for size in given.type.shape) > 1 for given in node.inputs):
                break  # It has a weight, so it does more than round.
            path.append(node.inputs[0])
        return path

    for node, iteration in reference.calls:
        if node.bodies or not (other := matching.counterpart(node)) or other.op != node.op:
            continue
        for value, read in zip(node.inputs, other.inputs, strict=False):
            path = detour(read) if read not in matching.identity else []
            if not path or matching.partner(source := detour(value)[-1]) is not path[-1] or not source.producer:
                continue
            ours, arrays = reference.array((value, iteration)), [run.tensors.get((x, iteration)) for x in path]
            if ours is not None and all(array is not None and array.shape == ours.shape for array in arrays):
                theirs: list[Array] = arrays
                is_narrowed = min(array.itemsize for array in theirs) < theirs[-1].itemsize
                if is_narrowed and theirs[0].dtype.kind not in "biu" and not matching.is_constant(value):
                    factors = _evening(path) if source is value else None
                    rounded = theirs[0] if factors is None else theirs[0] / factors
                    yield (node, (value, iteration)), Rounding(rounded, source.producer)


def _evening(path: Sequence[Value]) -> Array | None:
    """The factors by which a quantizer scaled the channels before it rounded them. The weights make up for those."""
    node = path[2].producer if len(path) == 4 and path[1].producer and path[1].producer.op == "QuantizeLinear" else None
    factors = node.inputs[1].constant if node and node.op == "Mul" else None
    return factors.array() if factors and factors.array().all() else None


def _are_levels(theirs: Value | None, found: Array, expected: Array) -> bool:
    """A quantized node of MXNet's may keep its float twin's name. The nodes inside it show the real numbers."""
    producer = theirs and theirs.producer
    return (
        bool(producer and rounds_its_bodys_result(producer)) and is_float(expected.dtype) and not is_float(found.dtype)
    )


def _has_same_control(node: Node, matching: Matching) -> bool:
    other = matching.counterpart(node)
    if other is None or other.op != node.op or repr(other.attrs) != repr(node.attrs):
        return False
    if any(
        matching.partner(ours) not in (None, theirs) for ours, theirs in zip(node.outputs, other.outputs, strict=False)
    ):
        return False
    results = [
        (matching.identity.get(ours), matching.identity.get(theirs))
        for body, twin in zip(node.bodies, other.bodies, strict=False)
        for ours, theirs in zip(body.graph.output_values, twin.graph.output_values, strict=False)
    ]
    is_same = all(ours is theirs for ours, theirs in results if ours and theirs)
    return is_same and [body.ports for body in node.bodies] == [body.ports for body in other.bodies]
