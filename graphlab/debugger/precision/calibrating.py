"""Runs a float graph over a data set, once, and quantizes it by what was seen."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from graphlab.debugger.precision.ranges import each_batch, in_batch
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import Itinerary
from graphlab.debugger.replay.watching import WATCHING_BUDGET
from graphlab.debugger.reports.lowering import lowered_tensors
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, is_float
from graphlab.passes.int8.calibration import Distribution, Grid
from graphlab.passes.int8.layers import NO_WEIGHT, Layer, Survey
from graphlab.passes.int8.placement import place
from graphlab.passes.int8.quantize import channel_peaks, quantize
from graphlab.runtime.plan import Feeds, Plan

_PRECISION = 7
"""Bins that are under 1% wide, which is finer than a threshold needs."""


class _Calibration:
    """Watches what the layers and their additions read. The first batch shows which nodes those are."""

    def __init__(self, plan: Plan, feeds: Feeds, excluded: Collection[Node]) -> None:
        self.plan = plan
        self.survey = Survey(plan.graph, lowered_tensors(plan.graph, feeds, plan.options.training)[0])
        self.distributions: defaultdict[Value, Distribution] = defaultdict(lambda: Distribution(_PRECISION))
        self.peaks: dict[Node, Array] = {}
        self._watched: defaultdict[Node, list[Value]] = defaultdict(list)
        placement = place(plan.graph, self.survey, excluded)
        readers = {value: node for (node, at), value in placement.readings.items() if node.inputs[at] is value}
        for value, node in readers.items():
            self._watched[node].append(value)
        self._layers = placement.layers

    def add(self, feeds: Feeds) -> None:
        execution = Execution.start(self.plan, feeds, budget=WATCHING_BUDGET)
        for leaf, array in feeds.items():
            if is_float(array.dtype) and np.isnan(execution.on_host(array)).any():
                raise InputError(f"the input {leaf.name!r} holds a NaN, from which no range can be calibrated")
        for node, iteration in Itinerary(execution, [*self._watched, *self._layers]).walk():
            for value in self._watched.get(node, ()):
                distribution = self.distributions[value]
                distribution.add(execution.on_host(execution.value(value, iteration).array))
                if distribution.nans or distribution.infinities:
                    found = "a NaN" if distribution.nans else "an infinity"
                    raise InputError(f"it reads {found} in {value.name!r}; gl.find_nan shows where that began").at(node)
            if (layer := self._layers.get(node)) and not layer.constant:
                self._add_weight(layer, execution.on_host(execution.value(node.inputs[layer.weight], iteration).array))
        execution.finish()
        if execution.failure:
            raise execution.failure.error

    def _add_weight(self, layer: Layer, weight: Array) -> None:
        """An input is a weight only if every batch gives the same."""
        peaks = channel_peaks(weight, layer.axis)
        self.peaks.setdefault(layer.node, peaks)
        if not (np.array_equal(self.peaks[layer.node], peaks) and np.isfinite(peaks).all()):
            self.survey.decline(layer.node, NO_WEIGHT)


def calibrate_and_quantize(
    plan: Plan,
    batches: Iterable[Any],
    excluded: Collection[Node],
    choose_grid: Callable[[Distribution], Grid],
    weight_limit: int,
) -> Graph:
    calibration = None
    for number, feeds in each_batch(plan.graph, batches, "Calibrating"):
        with in_batch(number):
            calibration = calibration or _Calibration(plan, feeds, excluded)
            calibration.add(feeds)
    assert calibration is not None
    grids = {value: choose_grid(seen) for value, seen in calibration.distributions.items() if seen.count}
    placement = place(plan.graph, calibration.survey, excluded)
    return quantize(plan.graph, placement, grids, calibration.peaks, weight_limit)
