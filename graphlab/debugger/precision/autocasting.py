"""Autocasting from start to end: measure the ranges, keep what would overflow, and spare the most harmful nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphlab.debugger.comparison.metrics import Metric
from graphlab.debugger.comparison.sides import Reference
from graphlab.debugger.precision.judging import Judge
from graphlab.debugger.precision.ranges import each_batch, in_batch
from graphlab.debugger.precision.rounding import harms_of, rounding_changes, through
from graphlab.debugger.precision.sparing import TRADES, fewest_to_spare, weight_bytes
from graphlab.debugger.replay.watching import watch
from graphlab.debugger.reports.lowering import lowered_tensors
from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array, DType
from graphlab.passes.half.casting import Caster
from graphlab.passes.half.hazards import finite_peak, must_stay, too_large
from graphlab.passes.half.placement import Placement
from graphlab.passes.half.survey import FLOAT32, Survey, rounded
from graphlab.runtime.plan import Feeds, Plan

_SECOND_CHANCES_BYTES = 4 << 30
"""The tensors that may pass through the trials which round a spared node again. A small graph gets more of those."""


def autocast(
    plan: Plan, batches: Iterable[Any], dtype: DType, excluded: Collection[Node], metric: Metric, max_error: float
) -> Graph:
    kept: list[Feeds] = []
    peaks: defaultdict[Value, float] = defaultdict(float)
    traffic = weight_bytes(plan.graph) + 1
    for number, feeds in each_batch(plan.graph, batches, "Calibrating"):
        with in_batch(number):
            kept.append({leaf: array.copy() for leaf, array in feeds.items()})
            for value, array in _tensors(plan, feeds):
                peaks[value] = max(peaks[value], finite_peak(array))
                traffic += array.nbytes
    tensors, _ = lowered_tensors(plan.graph, kept[0], plan.options.training)
    search = _Search(Survey(plan.graph, tensors, dtype, plan.options.training), dict(peaks), excluded)
    judge = Judge(plan, kept, metric)
    judge.require_outputs()

    def measure(spared: Sequence[Node]) -> tuple[float, int]:
        graph = search.copy(dict.fromkeys(spared, "it is on trial"))
        try:
            return judge.error(graph), weight_bytes(graph)
        except GraphlabError:  # A rounded value may trip a guard, or become an index that is out of range.
            return float("inf"), weight_bytes(graph)

    second_chances = min(max(_SECOND_CHANCES_BYTES // traffic, 8), 64)
    trade = fewest_to_spare(lambda: search.harms(judge), measure, max_error, metric, dtype.name, second_chances)
    if trade.harms and not search.rounds_anything(trade.chosen.spared):  # What was not spared lay between casts.
        everything = replace(trade.chosen, spared=tuple(trade.harms))
        real = [trial for trial in trade.trials if search.rounds_anything(trial.spared)]
        trade = replace(trade, trials=(*real, everything), chosen=everything)
    because = "it was spared to meet max_error, and its rounding alone causes an error of {:.2g}"
    graph = search.copy({node: because.format(trade.harms[node]) for node in trade.chosen.spared}, trade.verdict)
    TRADES[graph] = trade
    return graph


def _tensors(plan: Plan, feeds: Feeds) -> Iterable[tuple[Value, Array]]:
    """The float32 inputs and results of one run."""
    for leaf, array in feeds.items():
        if array.dtype == FLOAT32:
            yield leaf, array
    for seen in watch(plan, feeds):
        if seen.array.dtype == FLOAT32:
            yield seen.value, seen.array


class _Search:
    def __init__(self, survey: Survey, peaks: dict[Value, float], excluded: Collection[Node]) -> None:
        self.survey = survey
        for node in survey.graph.walk():
            for value in filter(survey.is_float32, node.inputs):
                if value.constant and value not in peaks:
                    peaks[value] = finite_peak(value.constant.array())
            for body in node.bodies:
                for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
                    update = [] if port.update is None else [node.bodies[0].graph.output_values[port.update]]
                    sources = [] if port.source is None else [node.inputs[port.source]]
                    peaks[leaf] = max((peaks.get(value, 0.0) for value in (*sources, *update)), default=0.0)
        self.too_large = too_large(survey, peaks)
        self.kept = must_stay(survey, peaks) | {node: "it is excluded" for node in survey.forms if node in excluded}
        self._narrowed: dict[Constant, Constant] = {}

    def rounds_anything(self, spared: Iterable[Node]) -> bool:
        return bool(Placement(self.survey, dict.fromkeys((*self.kept, *spared), ""), self.too_large).nodes)

    def copy(self, spared: Mapping[Node, str], *notes: str) -> Graph:
        survey = self.survey
        placement = Placement(survey, {**self.kept, **spared}, self.too_large)
        layers = [node for node, form in survey.forms.items() if form.role == "layer"]
        count = sum(node in placement.nodes for node in layers)
        total = len(layers) + len(survey.declined)
        summary = (
            f"{count} of {counted(total, 'node')} that compute{'s' * (total == 1)} in float32 became {survey.dtype}."
        )
        caster = Caster(placement, {**survey.declined, **placement.kept}, self._narrowed)
        return caster.rewritten(summary, *notes)

    def harms(self, judge: Judge) -> dict[Node, float]:
        """What the rounding of each layer alone does to the outputs, with the most harm for a byte first."""
        survey, placement = self.survey, Placement(self.survey, self.kept, self.too_large)
        layers = [node for node, form in survey.forms.items() if form.role == "layer" and node in placement.nodes]

        def read(node: Node, position: int, array: Array) -> Array:
            if position not in survey.forms[node].inputs:
                return array
            if survey.outermost(node.inputs[position]).constant:
                return rounded(array, survey.dtype).astype(FLOAT32)
            return through(array, survey.dtype)

        products = [core for node in layers for core in survey.products[node]]
        feeds, metric = judge.for_ranking(products, len(layers))
        reference = Reference(judge.plan, feeds, judge.stream)
        harms = harms_of(reference, rounding_changes(reference, layers, survey.dtype, read), metric)
        weights = {node: survey.weight_bytes(node) for node in layers}
        usual = max(sum(weights.values()) / max(len(layers), 1), 1)  # What sparing any node is taken to cost.
        order = sorted(layers, key=lambda node: -harms[node] / (usual + weights[node]) ** (1 / metric.power))
        return {node: harms[node] for node in order}
