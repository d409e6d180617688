"""Marks every non-finite element of a run with the place where it began, and keeps the path from there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from graphlab.debugger.nan.experiments import OWN, Experiment, as_numbers, is_finite
from graphlab.debugger.replay.itinerary import sources
from graphlab.debugger.replay.nesting import Address, Iteration, gives_its_bodies_results, rounds_its_bodys_result
from graphlab.debugger.replay.timeline import Position, Timeline
from graphlab.debugger.summary import first_positions
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array

UNMARKED = -1


@dataclass(frozen=True, slots=True)
class Birth:
    """Where non-finite elements first appear: in a leaf, or at a position, in a value or in its gradient.

    A mask is a negative infinity that was put there on purpose. A NaN that is made of one is born where it is made.
    """

    position: Position | None
    value: Value
    index: tuple[int, ...]
    number: float
    is_mask: bool = False
    is_from_mask: bool = False


@dataclass(frozen=True, slots=True)
class Trail:
    """A path, from its end backwards."""

    position: Position
    before: Trail | None

    def positions(self) -> list[Position]:
        found, trail = [self.position], self.before
        while trail:
            found.append(trail.position)
            trail = trail.before
        return found[::-1]


@dataclass(slots=True)
class Taint:
    """The number of a birth for each non-finite element of a tensor, or one for all, and each birth's way here."""

    marks: Array | int
    trails: dict[int, Trail | None] = field(default_factory=dict)

    def add_trails(self, other: Taint) -> None:
        for mark, trail in other.trails.items():
            self.trails.setdefault(mark, trail)

    def among(self, chosen: Array) -> list[int]:
        if isinstance(self.marks, int):
            return [self.marks] if chosen.any() else []
        marks = np.broadcast_to(self.marks, chosen.shape)[chosen]
        return [mark for mark in np.unique(marks).tolist() if mark != UNMARKED]


class Tracer:
    """Is shown the forward pass in order. It runs a node again only if its result is not finite."""

    def __init__(self, timeline: Timeline) -> None:
        self.timeline, self.execution, self.nesting = timeline, timeline.execution, timeline.nesting
        self.births: list[Birth] = []
        self.latest: dict[int, Trail | None] = {}
        """How far each birth has come."""
        self.first_nan: int | None = None
        self._taints: dict[Address, Taint] = {}

    @property
    def overflows(self) -> list[Birth]:
        """The infinities that nodes made going forward."""
        made = (birth for birth in self.births if birth.position and birth.position.phase == "forward")
        return [birth for birth in made if np.isinf(birth.number) and birth.value.producer and not birth.is_mask]

    def priority(self, mark: int) -> tuple[bool, tuple[int, ...]]:
        birth = self.births[mark]
        return birth.is_mask, self.timeline.rank(birth.position) if birth.position else ()

    def visit(self, node: Node, iteration: Iteration) -> None:
        """Mark the outputs of a node, some of which are not finite."""
        position, execution = Position(node, iteration), self.execution
        results = [as_numbers(execution.on_host(execution.value(value, iteration).array)) for value in node.outputs]
        if gives_its_bodies_results(node):
            taints = [self._gather(position, *pair) for pair in zip(node.outputs, results, strict=True)]
        elif rounds_its_bodys_result(node):
            inner = self._first_taint(node.bodies[0].graph.output_values, position)
            taints = [inner and self.carried(position, inner, ~np.isfinite(result)) for result in results]
        else:
            arrays = execution.inputs(node, iteration)
            given = [self.taint(*pair, position) for pair in zip(node.inputs, arrays, strict=True)]
            taints = self.pass_on(position, self.experiment(position, arrays, results), given, node.outputs)
        for value, result, taint in zip(node.outputs, results, taints, strict=True):
            if taint:
                self._taints[value, iteration] = taint
                self.note_nan(position, value, result, taint)

    def experiment(self, position: Position, arrays: Sequence[Array | None], results: Sequence[Array]) -> Experiment:
        return Experiment(
            partial(self.execution.evaluator, position.node, iteration=position.iteration), arrays, results
        )

    def taint(self, value: Value, array: Array | None, reader: Position | None = None) -> Taint | None:
        """That of a value which holds ``array``, as ``reader`` finds it, or as it is at the end."""
        if is_finite(array):
            return None
        if reader and (holder := self.nesting.converted.get(value)):
            ranges = holder.inputs[len(holder.bodies[0].ports) :]
            return self._taint_at((value, reader.iteration), reader) or self._first_taint(ranges, reader)
        return self._taint_at((value, reader.iteration if reader else ()), reader)

    def _first_taint(self, values: Sequence[Value], reader: Position) -> Taint | None:
        """The earliest birth in any of ``values``, as the taint of a whole tensor that is scaled by them."""
        found = []
        for value in values:
            array = self.execution.on_host(self.execution.value(value, reader.iteration).array)
            if taint := self.taint(value, array, reader):
                found += [Taint(mark, taint.trails) for mark in taint.among(~np.isfinite(array))]
        return min(found, key=lambda taint: self.priority(int(taint.marks)), default=None)

    def _taint_at(self, address: Address, reader: Position | None) -> Taint | None:
        (value, iteration), rows = self.nesting.trace(*address)
        taint = self._taints.get((value, iteration))
        if taint is None:
            array = self.execution.on_host(self.execution.value(value, iteration).array)
            if is_finite(array):  # It was recomputed, and the engine's own result differed.
                return None
            is_constant = value.kind == "constant" and reader is not None
            is_mask = bool(np.isneginf(array[~np.isfinite(array)]).all())
            mark = self.bear(reader if is_constant else None, value, array, ~np.isfinite(array), is_mask)
            taint = Taint(mark, {mark: None})
            if not is_constant:
                self._taints[value, iteration] = taint
        marks = taint.marks
        for leaf, index in rows:
            marks = marks if isinstance(marks, int) else self.nesting.rows(leaf, marks)[index, ...]
        return Taint(marks, taint.trails)

    def bear(self, position: Position | None, value: Value, array: Array, born: Array, is_mask: bool = False) -> int:
        (index,) = first_positions(born & np.isnan(array), 1) or first_positions(born, 1)
        self.births.append(Birth(position, value, index, float(array[index]), is_mask))
        return len(self.births) - 1

    def pass_on(
        self, position: Position, experiment: Experiment, given: Sequence[Taint | None], values: Sequence[Value]
    ) -> list[Taint | None]:
        """The taints of an experiment's results, which are ``values`` or their gradients, from those of its inputs."""
        kinds: list[tuple[bool, int]] = []
        tainted = [(np.asarray(array), taint) for array, taint in zip(experiment.arrays, given, strict=True) if taint]
        for array, taint in tainted:
            kinds += [(False, mark) for mark in taint.among(np.isnan(array))]
            kinds += [(True, mark) for mark in taint.among(np.isinf(array))]
        trails = {mark: trail for _, taint in reversed(tainted) for mark, trail in taint.trails.items()}
        has_one_cause = len(set(kinds)) == 1 and any(np.isnan(array).all() for array, _ in tainted)
        if has_one_cause:
            return [
                self.carried(position, Taint(kinds[0][1], trails), ~np.isfinite(item)) for item in experiment.results
            ]
        kinds = sorted(set(kinds), key=lambda kind: (kind[0], self.priority(kind[1]), kind[1]))
        groups = [taint and _groups(array, taint, kinds) for array, taint in zip(experiment.arrays, given, strict=True)]
        inherited = np.array([*(mark for _, mark in kinds), UNMARKED], np.int32)
        is_masking = np.array([*(is_infinite and self.births[mark].is_mask for is_infinite, mark in kinds), False])
        taints: list[Taint | None] = []
        for value, result, blamed in zip(values, experiment.results, experiment.blame(groups, len(kinds)), strict=True):
            spoiled, marks = ~np.isfinite(result), np.asarray(inherited[blamed])
            if (born := np.isnan(result) & is_masking[blamed]).any():
                marks[born] = mark = self.bear(position, value, result, born)
                self.births[mark] = replace(self.births[mark], is_from_mask=True)
            if (born := spoiled & (blamed == OWN)).any():
                marks[born] = self.bear(position, value, result, born, _states_a_mask(position))
            taints.append(self.carried(position, Taint(marks, trails), spoiled))
        return taints

    def carried(self, position: Position, taint: Taint, spoiled: Array) -> Taint | None:
        """A taint as it leaves a position, with only the births that are in it."""
        marks = taint.among(spoiled)
        trails: dict[int, Trail | None] = {}
        for mark in marks:
            before = taint.trails.get(mark)
            trails[mark] = self.latest[mark] = (
                before if before and before.position == position else Trail(position, before)
            )
        return Taint(marks[0] if len(marks) == 1 else taint.marks, trails) if marks else None

    def note_nan(self, position: Position, value: Value, array: Array, taint: Taint) -> None:
        """Keep the birth of the first NaN. One that comes of a mask is born where it turns to NaN."""
        if self.first_nan is None and (marks := taint.among(np.isnan(array))):
            self.first_nan = min(marks, key=self.priority)
            if self.births[self.first_nan].is_mask:
                self.first_nan = self.bear(position, value, array, np.isnan(array))
                self.begin_trail(self.first_nan)

    def begin_trail(self, mark: int) -> Trail | None:
        position = self.births[mark].position
        self.latest[mark] = Trail(position, None) if position else None
        return self.latest[mark]

    def _gather(self, position: Position, value: Value, array: Array) -> Taint | None:
        """The taint of an output of a loop, branch or fused subgraph, from those of its bodies' outputs."""
        if is_finite(array):
            return None
        spoiled, marks = ~np.isfinite(array), np.full(array.shape, UNMARKED, np.int32)
        whole = Taint(marks)
        for address, row in sources(self.execution, value, position.iteration, spoiled):
            if part := self._taint_at(address, position):
                (marks if row is None else self.nesting.rows(value, marks)[row, ...])[...] = part.marks
                whole.add_trails(part)
        if (born := spoiled & (marks == UNMARKED)).any():
            marks[born] = self.bear(position, value, array, born)
        return self.carried(position, whole, spoiled)


def _groups(array: Array, taint: Taint, kinds: Sequence[tuple[bool, int]]) -> Array:
    """For each non-finite element, the place of its kind among ``kinds``."""
    codes = np.array([2 * mark + is_infinite for is_infinite, mark in kinds])
    order = np.argsort(codes)
    places = np.searchsorted(codes, 2 * taint.marks + np.isinf(array), sorter=order).clip(max=len(codes) - 1)
    return np.where(np.isfinite(array), -1, order[places])


def _states_a_mask(position: Position) -> bool:
    attrs = position.node.attrs.values() if position.phase == "forward" else ()
    return any(isinstance(attr, float) and attr == -np.inf for attr in attrs)
