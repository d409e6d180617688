"""Runs a float graph over a data set, once, and notes what its layers read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import Itinerary
from graphlab.debugger.replay.watching import WATCHING_BUDGET
from graphlab.debugger.reports.lowering import lowered_tensors
from graphlab.ir.errors import InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, is_float
from graphlab.passes.int8.calibration import Channels, Distribution, Observations, channel_peaks
from graphlab.passes.int8.layers import NO_WEIGHT, Layer, Survey
from graphlab.passes.int8.placement import choose, place
from graphlab.runtime.plan import Feeds, Plan

_PRECISION = 7
"""Bins that are under 1% wide, which is finer than a threshold needs."""


class Calibration:
    """Watches what the layers and their additions read. The first batch shows which nodes those are."""

    def __init__(self, plan: Plan, feeds: Feeds, excluded: Collection[Node]) -> None:
        self.plan = plan
        self.survey = Survey(plan.graph, lowered_tensors(plan.graph, feeds, plan.options.training)[0])
        self._distributions: defaultdict[Value, Distribution] = defaultdict(lambda: Distribution(_PRECISION))
        self._channels: dict[tuple[Value, int | None], Channels] = {}
        self._peaks: dict[Node, Array] = {}
        self.seen = Observations(self._distributions, self._channels, self._peaks)
        chains = choose(plan.graph, self.survey, excluded)[0]
        readings = place(plan.graph, self.survey, chains)
        self._watched: defaultdict[Node, list[Value]] = defaultdict(list)
        for value, node in {value: node for (node, at), value in readings.items() if node.inputs[at] is value}.items():
            self._watched[node].append(value)
        self._layers = {chain.layer.node: chain.layer for chain in chains}
        self._axes: defaultdict[Value, set[int]] = defaultdict(set)
        for node, layer in self._layers.items():
            if layer.has_channels and layer.data_axis is not None:
                self._axes[node.inputs[layer.data]].add(layer.data_axis)

    def add(self, feeds: Feeds) -> None:
        execution = Execution.start(self.plan, feeds, budget=WATCHING_BUDGET)
        for leaf, array in feeds.items():
            if is_float(array.dtype) and np.isnan(execution.on_host(array)).any():
                raise InputError(f"the input {leaf.name!r} holds a NaN, from which no range can be calibrated")
        for node, iteration in Itinerary(execution, [*self._watched, *self._layers]).walk():
            for value in self._watched.get(node, ()):
                if (array := execution.on_host(execution.value(value, iteration).array)).size:
                    self._add_data(node, value, array)
            if (layer := self._layers.get(node)) and not layer.constant:
                self._add_weight(layer, execution.on_host(execution.value(node.inputs[layer.weight], iteration).array))
        execution.finish()
        if execution.failure:
            raise execution.failure.error

    def _add_data(self, reader: Node, value: Value, array: Array) -> None:
        distribution = self._distributions[value]
        distribution.add(array)
        if distribution.nans or distribution.infinities:
            found = "a NaN" if distribution.nans else "an infinity"
            raise InputError(f"it reads {found} in {value.name!r}; gl.find_nan shows where that began").at(reader)
        for axis in self._axes[value]:
            self._channels.setdefault((value, axis), Channels(axis, array.shape[axis])).add(array)

    def _add_weight(self, layer: Layer, weight: Array) -> None:
        """An input is a weight only if every batch gives the same."""
        peaks = channel_peaks(weight, layer.axis)
        self._peaks.setdefault(layer.node, peaks)
        if not (np.array_equal(self._peaks[layer.node], peaks) and np.isfinite(peaks).all()):
            self.survey.decline(layer.node, NO_WEIGHT)
