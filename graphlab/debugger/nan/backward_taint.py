"""Carries the marks of non-finite elements through the backward pass, from each node's outputs to its inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphlab.debugger.nan.experiments import Experiment, is_finite
from graphlab.debugger.nan.taint import UNMARKED, Taint, Tracer
from graphlab.debugger.replay.gradients import Gradients
from graphlab.debugger.replay.itinerary import sources
from graphlab.debugger.replay.nesting import Address, gives_its_bodies_results
from graphlab.debugger.replay.timeline import Position
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Value
from graphlab.ir.types import Array


class BackwardTracer:
    """A plan keeps only the sum of what a value's readers add to its gradient, so each share is recomputed."""

    def __init__(self, tracer: Tracer, gradients: Gradients) -> None:
        self.tracer, self.gradients, self.execution, self.nesting = tracer, gradients, tracer.execution, tracer.nesting
        self._pending: dict[Address, Taint] = {}
        self._last_reader: dict[Address, Position] = {}

    def visit(self, position: Position) -> None:
        node, iteration = position.node, position.iteration
        heads = self._heads(position)
        taints = [
            self.settle((value, iteration), head, position) for value, head in zip(node.outputs, heads, strict=True)
        ]
        if not gives_its_bodies_results(node):
            return self._pull_back(position, heads, taints)
        for value, head, taint in zip(node.outputs, heads, taints, strict=True):
            if taint and (taint := self.tracer.carried(position, taint, ~np.isfinite(head))):
                marks = np.where(np.isfinite(head), UNMARKED, taint.marks)
                for address, row in sources(self.execution, value, iteration, marks != UNMARKED):
                    part = marks if row is None else self.nesting.rows(value, marks)[row, ...]
                    self._add(address, Taint(part, taint.trails))
        return None

    def settle(self, address: Address, gradient: Array, position: Position | None = None) -> Taint | None:
        """The taint of a value's whole gradient. What no share accounts for arose as they were added up."""
        taint, reader = self._pending.pop(address, None), self._last_reader.pop(address, position)
        if is_finite(gradient):
            return None
        taint = taint or Taint(np.full(gradient.shape, UNMARKED, np.int32))
        if (born := ~np.isfinite(gradient) & (taint.marks == UNMARKED)).any():
            mark = self.tracer.bear(reader, address[0], gradient, born)
            taint.marks, taint.trails[mark] = np.where(born, mark, taint.marks), self.tracer.begin_trail(mark)
        if reader:
            self.tracer.note_nan(reader, address[0], gradient, taint)
        return taint

    def experiment(self, position: Position, heads: Sequence[Array] | None = None) -> tuple[Experiment, list[Value]]:
        """A node's gradient, as a function of its inputs and its outputs' gradients, and the inputs that get one."""
        node, iteration, count = position.node, position.iteration, len(position.node.inputs)

        def shares(arrays: Sequence[Array | None]) -> dict[Value, Array]:
            return self.execution.evaluator.pullback(node, arrays[:count], arrays[count:], iteration)

        arrays = [*self.execution.inputs(node, iteration), *(self._heads(position) if heads is None else heads)]
        found = shares(arrays)
        return Experiment(lambda changed: list(shares(changed).values()), arrays, list(found.values())), list(found)

    def _heads(self, position: Position) -> list[Array]:
        def head(value: Value) -> Array:
            if held := self.gradients.computed(value, position.iteration):
                return self.execution.on_host(held.array)
            like = self.execution.value(value, position.iteration).array
            return np.zeros(like.shape, like.dtype)

        return [head(value) for value in position.node.outputs]

    def _pull_back(self, position: Position, heads: Sequence[Array], head_taints: Sequence[Taint | None]) -> None:
        node, iteration, tracer = position.node, position.iteration, self.tracer
        for value in node.inputs:
            self._last_reader[self.nesting.trace(value, iteration)[0]] = position
        try:
            experiment, values = self.experiment(position, heads)
        except GraphlabError:  # It has no gradient for an input whose gradient the plan does not need.
            return
        if all(map(is_finite, experiment.results)):
            return
        reader = Position(node, iteration)
        given = [
            tracer.taint(value, array, reader) for value, array in zip(node.inputs, experiment.arrays, strict=False)
        ]
        known = len(tracer.births)
        taints = tracer.pass_on(position, experiment, [*given, *head_taints], values)
        earlier = self._from_outputs(position, experiment) if len(tracer.births) > known else None
        for value, share, taint in zip(values, experiment.results, taints, strict=True):
            if taint:
                marks = np.where(np.isfinite(share), UNMARKED, taint.marks)
                if earlier:
                    marks[marks >= known] = earlier.marks
                self._add((value, iteration), Taint(marks, taint.trails | (earlier.trails if earlier else {})))

    def _from_outputs(self, position: Position, experiment: Experiment) -> Taint | None:
        """A gradient that is computed from the node's own non-finite output began with that output."""
        node, iteration, tracer = position.node, position.iteration, self.tracer
        for value in self.execution.evaluator.outputs_read_backward(node, experiment.arrays[: len(node.inputs)]):
            array = self.execution.on_host(self.execution.value(value, iteration).array)
            if taint := tracer.taint(value, array, Position(node, iteration)):
                mark = min(taint.among(~np.isfinite(array)), key=tracer.priority)
                return tracer.carried(position, Taint(mark, taint.trails), np.array(True))
        return None

    def _add(self, address: Address, share: Taint) -> None:
        address, rows = self.nesting.trace(*address)
        if address not in self._pending:
            shape = self.execution.value(*address).array.shape if rows else np.shape(share.marks)
            self._pending[address] = Taint(np.full(shape, UNMARKED, np.int32))
        total = self._pending[address]
        marks: Array = total.marks
        for leaf, index in rows:
            marks = self.nesting.rows(leaf, marks)[index, ...]
        marks[...] = np.where(marks == UNMARKED, np.reshape(share.marks, marks.shape), marks)
        total.add_trails(share)
