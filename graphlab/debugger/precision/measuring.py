"""Measures every tensor of a graph over a data set in one pass, and with ``heads`` every gradient too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from graphlab.debugger.nan.experiments import is_finite
from graphlab.debugger.precision.large_operands import LargeOperands, OperandPeaks
from graphlab.debugger.precision.lost_precision import LostPrecision
from graphlab.debugger.precision.ranges import Range, Ranges, each_batch, in_batch
from graphlab.debugger.precision.running_sums import RunningSums
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.gradients import Gradients
from graphlab.debugger.replay.nesting import Address, gives_its_bodies_results
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.replay.watching import WATCHING_BUDGET, Sighting, sightings
from graphlab.ir.errors import InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, DType, is_float, is_numeric
from graphlab.passes.half.hazards import value_title
from graphlab.passes.int8.calibration import Distribution
from graphlab.runtime.plan import Feeds, Plan


def measure_ranges(plan: Plan, batches: Iterable[Any], heads: Sequence[Array | None] | None = None) -> Ranges:
    forward, backward, count = _Forward(plan), _Backward(), 0
    snapshot: Snapshot | None = None
    for number, feeds in each_batch(plan.graph, batches, "Measuring ranges"):
        count += 1
        with in_batch(number):
            execution = Execution.start(plan, feeds, budget=WATCHING_BUDGET)
            made = forward.add(execution, feeds)
            if heads is not None:
                backward.add(Gradients(execution, heads), made)
        forward.end_batch(number)
        backward.end_batch(number)
        if snapshot is None or forward.interest(number) > forward.interest(snapshot.batch):
            snapshot = Snapshot.take(plan, feeds, heads, number)
    if not any(distribution.count for distribution in forward.distributions.values()):
        raise InputError("nothing was measured: this graph computes no number on these batches")
    if heads is not None and not backward.distributions:
        raise InputError("no gradient was measured: no output varies with a floating-point input or parameter")
    rows = [*forward.rows(), *backward.rows()]
    inputs = [row for row in rows if not row.node]
    return Ranges(plan.graph, plan.backend.name, count, [row for row in rows if row.node], inputs, snapshot)


class _Tally:
    def __init__(self) -> None:
        self.distributions: defaultdict[Value, Distribution] = defaultdict(Distribution)
        self.dtypes: dict[Value, DType] = {}
        self.overflowed: set[Value] = set()
        self.peaks: dict[Value, tuple[float, int]] = {}
        """With the first batch that reached it."""

    def count(self, value: Value, array: Array) -> bool:
        """Add an array of the host, and say whether it has an infinity."""
        before = self.distributions[value].infinities
        self.distributions[value].add(array)
        self.dtypes[value] = array.dtype
        return self.distributions[value].infinities > before

    def end_batch(self, number: int) -> None:
        for value, distribution in self.distributions.items():
            peak = np.inf if value in self.overflowed else distribution.peak
            if value not in self.peaks or peak > self.peaks[value][0]:
                self.peaks[value] = peak, number

    def row(self, value: Value, **hazards: Any) -> Range:
        measured = value.producer, value, self.dtypes[value], self.distributions[value]
        return Range(*measured, makes_infinity=value in self.overflowed, batch=self.peaks[value][1], **hazards)


class _Forward(_Tally):
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._sums, self._large, self._lost = RunningSums(plan.graph, plan.options), LargeOperands(), LostPrecision()
        self._operands = OperandPeaks(self._peak_so_far)

    def _peak_so_far(self, value: Value) -> float | None:
        return self.distributions[value].peak * is_float(self.dtypes[value]) if value in self.dtypes else None

    def add(self, execution: Execution, feeds: Feeds) -> list[Address]:
        """Measure a run, and give the floating-point results that it made, in order."""
        made = []
        for leaf, array in feeds.items():
            if is_numeric(array.dtype):
                self.count(leaf, execution.on_host(array))
        for seen in (seen for seen in sightings(execution) if is_numeric(seen.array.dtype)):
            if self.count(seen.value, execution.on_host(seen.array)) and _is_first_infinity(seen):
                self.overflowed.add(seen.value)
            if is_float(seen.array.dtype):
                made.append((seen.value, seen.iteration))
            if not seen.node.bodies:
                bounds = self._operands.bounds(seen)
                self._large.add(seen, bounds)
                self._lost.add(seen, bounds)
            if not seen.value.index:
                self._sums.add(seen.node, seen.inputs)
        return made

    def interest(self, batch: int | None) -> tuple[int, int]:
        """How many tensors have their peak in a batch: those beyond float16, and all."""
        here = [peak for peak, number in self.peaks.values() if number == batch]
        return sum(peak > float(np.finfo(np.float16).max) for peak in here), len(here)

    def rows(self) -> list[Range]:
        return [
            self.row(
                value,
                running_peak=0.0 if value.index else self._sums.peak(value.producer),
                operand=self._large.found.get(value),
                magnified=self._lost.found.get(value, {}),
            )
            for value in self.distributions
        ]


class _Backward(_Tally):
    def add(self, gradients: Gradients, made: list[Address]) -> None:
        infinite: set[Node | None] = set()
        for value, iteration in (*reversed(made), *((leaf, ()) for leaf in gradients.leaves)):
            held = gradients.computed(value, iteration)
            if held and self.count(value, gradients.execution.on_host(held.array)):
                if infinite.isdisjoint(value.consumers):
                    self.overflowed.add(value)
                infinite.add(value.producer)

    def rows(self) -> list[Range]:
        return [self.row(value, phase="backward", operand=self._largest_made(value)) for value in self.distributions]

    def _largest_made(self, value: Value) -> tuple[str, float] | None:
        """Of the gradients that the node which makes ``value`` passes back."""
        node = value.producer
        inputs = [given for given in node.inputs if given in self.distributions] if node and not node.bodies else []
        largest = max(inputs, key=lambda given: self.distributions[given].peak, default=None)
        return (f"the gradient of {value_title(largest)}", self.distributions[largest].peak) if largest else None


def _is_first_infinity(seen: Sighting) -> bool:
    """A mask that a node states, or that it is given, is no overflow."""
    node = seen.node
    is_stated = not node.inputs or any(isinstance(attr, float) and np.isinf(attr) for attr in node.attrs.values())
    return not (is_stated or gives_its_bodies_results(node)) and all(map(is_finite, seen.inputs()))
