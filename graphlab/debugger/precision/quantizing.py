"""Quantizing from start to end: calibrate, round, measure the error, and spare the layers that do the most harm."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from graphlab.backends import get_backend
from graphlab.debugger.comparison.attribution import Attribution
from graphlab.debugger.comparison.graph_side import graph_side
from graphlab.debugger.comparison.harm import outputs_under
from graphlab.debugger.comparison.metrics import Metric, as_metric, relative
from graphlab.debugger.comparison.sides import Reference
from graphlab.debugger.precision.calibrating import Calibration
from graphlab.debugger.precision.judging import Judge, fed_to
from graphlab.debugger.precision.ranges import each_batch, in_batch
from graphlab.debugger.precision.sparing import TRADES, fewest_to_spare, weight_bytes
from graphlab.debugger.replay.tokens import Steps, step_feeds
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.passes.generation.parts import Generation
from graphlab.passes.int8.calibration import Observations
from graphlab.passes.int8.layers import Survey
from graphlab.passes.int8.rewriting import Scheme
from graphlab.runtime.plan import Feeds, Plan

_FLOAT_NOISE = 1e-5


def quantize(
    plan: Plan,
    batches: Iterable[Any],
    excluded: Collection[Node],
    make_scheme: Callable[[Graph, Survey, Observations, Collection[Node]], Scheme],
    metric: Metric,
    max_error: float | None,
) -> Graph:
    """A search keeps every batch. Otherwise only the last is kept, to measure the error on."""
    calibration, kept = None, list[Feeds]()
    for number, feeds in each_batch(plan.graph, batches, "Calibrating"):
        with in_batch(number):
            calibration = calibration or Calibration(plan, feeds, excluded)
            calibration.add(feeds)
        kept = [feeds] if max_error is None else [*kept, {leaf: array.copy() for leaf, array in feeds.items()}]
    assert calibration is not None
    scheme = make_scheme(plan.graph, calibration.survey, calibration.seen, excluded)
    judge = Judge(plan, kept, metric)
    if max_error is None:
        error = judge.error(scheme.quantized({}))
        return scheme.quantized({}, f"The {metric.title} is {error:.3g} on the last batch.")
    judge.require_outputs()

    def measure(spared: Sequence[Node]) -> tuple[float, int]:
        graph = scheme.quantized(dict.fromkeys(spared, "it is on trial"))
        return judge.error(graph), weight_bytes(graph)

    trade = fewest_to_spare(lambda: _harms(scheme, judge), measure, max_error, metric, scheme.precision, 4)
    because = "it was spared to meet max_error, and its rounding alone causes an error of {:.2g}"
    graph = scheme.quantized({node: because.format(trade.harms[node]) for node in trade.chosen.spared}, trade.verdict)
    TRADES[graph] = trade
    return graph


def _harms(scheme: Scheme, judge: Judge) -> dict[Node, float]:
    """What the rounding of each layer alone does to the outputs, the worst first.

    The user's own metric may be as coarse as a count of labels, so the relative error settles its ties.
    """
    copy, owners = scheme.quantized({}), {node: chain.layer.node for chain in scheme.chains for node in chain.nodes}
    if (ours := Generation.of(judge.plan.graph)) and (theirs := Generation.of(copy)):
        metric, cases = as_metric("relative") if judge.metric.is_users else judge.metric, _steps(ours, theirs, judge)
    else:
        feeds, metric = judge.for_ranking([chain.layer.product for chain in scheme.chains], len(scheme.chains))
        cases = iter([(judge.plan.graph, feeds, copy, fed_to(copy, feeds))])
    harms = {chain.layer.node: (0.0, 0.0) for chain in scheme.chains}
    for graph, feeds, rounded, their_feeds in cases:
        reference = Reference(Plan(graph, get_backend("numpy"), judge.plan.options), feeds, judge.stream)
        side = graph_side(reference, judge.planned(rounded), feeds, {}, their_feeds)
        trials = defaultdict(list)
        for node, changes in Attribution(reference, side, _FLOAT_NOISE).changes.items():
            for change in changes:
                blamed = change.reader or node
                if owner := owners.get(blamed.origin[0] if ours else blamed):
                    trials[owner].append(change)
        for node, plain, found in outputs_under(reference, judge.plan.backend, trials):
            harm = math.inf if found is None else metric(plain, found)
            tie = relative(plain, found) if found and metric.is_users and harm < math.inf else 0.0
            harms[node] = max(harms[node], (harm, tie))
    return {node: harms[node][0] for node in sorted(harms, key=harms.__getitem__, reverse=True)}


def _steps(ours: Generation, theirs: Generation, judge: Judge) -> Iterator[tuple[Graph, Feeds, Graph, Feeds]]:
    """One step that reads the worst batch's whole text, with the logits at all its tokens.

    A merged decoder has other layers for the steps after its first, so it gets one of those too.
    """
    text = next(found[0] for feeds, found in zip(judge.batches, judge.expected, strict=True) if feeds is judge.worst)
    steps = Steps(ours, judge.plan, judge.worst).after(text[:, :-2])
    step = ours.step([ours.logits], steps.feeds)
    rounded = theirs.step([theirs.logits], fed_to(theirs.graph, steps.feeds))
    count = min(1 + bool(step.nesting), text.shape[1])
    for state in islice(steps.states(text[:, -2:]), count):
        copies = {leaf: state[x.value] for leaf in theirs.body.graph.leaves for x in leaf.origins if x.value in state}
        yield step, step_feeds(step, state), rounded, step_feeds(rounded, copies)
