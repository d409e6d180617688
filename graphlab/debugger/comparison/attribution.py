"""Tells the error that a node makes from the error that it inherits.

The reference is computed a second time, node by node, and wherever the other side shows a tensor, that tensor
takes the place of the reference's. What then differs at a node began there.
"""

from __future__ import annotations

from collections.abc import Iterator, Set
from dataclasses import replace

import numpy as np

from graphlab.debugger.comparison.difference import ROUNDING, distance, relative_error, without_mask
from graphlab.debugger.comparison.result import Comparison, NodeError, OutputError
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.itinerary import sources
from graphlab.debugger.replay.nesting import Address, Iteration, gives_its_bodies_results, rounds_its_bodys_result
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array

TOLERANCE = 1e-3
_HALF_TOLERANCE = 2e-2
_INT8_TOLERANCE, _INT8_OUTPUT_TOLERANCE = 1e-2, 0.1
"""For one int8 model on two engines, which may round a value that is halfway between two levels either way."""


def attribute(reference: Reference, side: Side, tolerance: float | None) -> Comparison:
    """By default the tolerance suits the narrowest floats on either side."""
    notes, output_tolerance = list(side.notes), tolerance
    if tolerance is None:
        dtypes = {array.dtype.name for tensors in (reference.tensors, side.tensors) for array in tensors.values()}
        tolerance = output_tolerance = TOLERANCE if dtypes.isdisjoint(("float16", "bfloat16")) else _HALF_TOLERANCE
        if side.is_same_model and reference.rounds_to_8_bits:
            tolerance, output_tolerance = max(tolerance, _INT8_TOLERANCE), _INT8_OUTPUT_TOLERANCE
            notes.append(f"Rounding to 8 bits magnifies noise, so the outputs may differ by {output_tolerance:g}.")
    assert output_tolerance is not None
    walk = _Walk(reference, side, tolerance)
    for node, iteration in reference.calls:
        walk.visit(node, iteration)
    graph = reference.graph
    outputs = []
    for name, value, found in zip(graph.outputs, graph.output_values, side.outputs, strict=True):
        error = None if found is None else walk.total_error((value, ()), found)
        outputs.append(OutputError(name, value.producer, error, error is not None and error <= output_tolerance))
    for output, expected in zip(outputs, reference.outputs, strict=True):
        if output.ok and expected.dtype.kind == "f" and np.isnan(expected).any():
            notes.append(f"Both sides have NaN in {output.name!r}; gl.find_nan shows where that began.")
    rows = [replace(row, covers=walk.covers(row.node)) for row in walk.rows.values()]
    return Comparison(graph, side.title, tolerance, rows, outputs, side.unmatched, side.rewired, tuple(notes))


class _Walk:
    def __init__(self, reference: Reference, side: Side, tolerance: float) -> None:
        self.reference, self.side, self.tolerance = reference, side, tolerance
        self.nesting = reference.evaluator.nesting
        self.rows: dict[Node, NodeError] = {}
        self._mixed: dict[Address, Array] = {}
        """The reference's values on the other side's activations, where they differ from its own."""
        self._noise: dict[Address, float] = {}
        self._shown = {value for value, _ in side.tensors}
        self._entered = {level.holder for value in self._shown for level in self.nesting.levels(value)}
        self._explained: set[tuple[Node, Iteration]] = set()
        self._covered: set[Node] = set()

    def visit(self, node: Node, iteration: Iteration) -> None:
        levels = self.nesting.levels(node)
        if levels and levels[-1].holder not in self._entered:
            return
        addresses = [(value, iteration) for value in node.outputs]
        own = total = 0.0
        for address, expected in zip(addresses, self._evaluate(node, iteration), strict=True):
            found = self.side.tensors.get(address)
            if found is None or address not in self.reference.tensors:
                if expected is not None and expected is not self.reference.tensors.get(address):
                    self._mixed[address] = self.reference.spill.keep(expected)
                continue
            if expected is not None:
                own = max(own, self._own_error(node, address, expected, found))
            total = max(total, self.total_error(address, found))
        if any(address in self.side.tensors for address in addresses):
            self._record(NodeError(node, total, own, iteration))

    def total_error(self, address: Address, found: Array) -> float:
        return self._error(address[0], self.reference.array(address), found, self._noise.get(address, 0.0))

    def _error(self, value: Value, expected: Array, found: Array, noise: float = 0.0) -> float:
        """An index, a count or a token that is nearly right is wholly wrong."""
        error = relative_error(expected, found, noise)
        return max(error, 1.0) if error and self._is_exact(value, expected) else error

    def _is_exact(self, value: Value, array: Array) -> bool:
        if array.dtype.kind == "f":
            return value.producer is not None and value.producer.operator.gives_float_indices and not (array % 1).any()
        are_levels = array.itemsize == 1 or (array.itemsize < 8 and self.reference.rounds_to_8_bits)
        return array.dtype.kind in "iu" and not are_levels

    def _record(self, row: NodeError) -> None:
        before = self.rows.get(row.node, row)
        worst = row if row.own_error > before.own_error else before
        self.rows[row.node] = replace(worst, total_error=max(row.total_error, before.total_error))
        if row.own_error > self.tolerance:
            depth = 0
            for level in self.nesting.levels(row.node):
                self._explained.add((level.holder, row.iteration[:depth]))
                depth += level.repeats

    def _evaluate(self, node: Node, iteration: Iteration) -> list[Array | None]:
        """The node's outputs on the other side's activations. ``None`` where the node is not to be judged."""
        if rounds_its_bodys_result(node) and (node, iteration) in self._explained:
            return [None] * len(node.outputs)
        if node in self._entered and gives_its_bodies_results(node) and self._is_judged_inside(node, iteration):
            return [None if (v, iteration) in self.side.tensors else self._gathered(v, iteration) for v in node.outputs]
        return self._recompute(node, iteration)

    def _gathered(self, value: Value, iteration: Iteration) -> Array | None:
        """A result of a loop or branch, put together from the other side's activations inside it."""
        if (held := self.reference.array((value, iteration))) is None:
            return None
        whole = held.copy()
        for address, row in sources(self.reference.execution, value, iteration, np.ones(whole.shape, bool)):
            target = whole if row is None else self.nesting.rows(value, whole)[row, ...]
            if (part := self._activation(address)) is not None and part.size == target.size:
                target[...] = part.reshape(target.shape)
        return whole

    def _recompute(self, node: Node, iteration: Iteration) -> list[Array | None]:
        inputs = self._inputs(node, iteration)
        if all(map(_is_same, inputs, (self.reference.array((value, iteration)) for value in node.inputs))):
            return [self.reference.tensors.get((value, iteration)) for value in node.outputs]
        try:
            return list(self.reference.evaluator(node, inputs, iteration))
        except GraphlabError:  # The other side's tensors do not even fit, which was blamed where it began.
            return [None] * len(node.outputs)

    def _is_judged_inside(self, holder: Node, iteration: Iteration) -> bool:
        """Whether the rows of a loop's or branch's body account for all that it does."""
        if (holder, iteration) in self._explained:
            return True
        results = (value for body in holder.bodies for value in body.graph.output_values if value.producer)
        return holder in self.side.same_control and self._shown.issuperset(results)

    def _inputs(self, node: Node, iteration: Iteration) -> list[Array | None]:
        return [self._activation((value, iteration)) for value in node.inputs]

    def _activation(self, address: Address) -> Array | None:
        """The other side's tensor if it shows it, and else what follows from those that it shows."""
        value, iteration = address = self.nesting.uncaptured(*address)
        held = self.reference.array(address)
        has_source = value in self.nesting.ports and value not in self.nesting.converted
        source = self.nesting.source(value, iteration) if has_source else None
        if value.constant or (source and self.nesting.uncaptured(*source)[0].constant):
            return held
        if address in self.side.tensors and held is not None:
            return self.side.tensors[address].astype(held.dtype, copy=False)
        if source and address not in self._mixed and (whole := self._activation(source)) is not None:
            if self.nesting.ports[value].role == "state":
                self._mixed[address] = whole
            elif (rows := self.nesting.rows(value, whole))[iteration[-1] :].size:
                row = rows[iteration[-1], ...]
                self._mixed[address] = row.reshape(held.shape) if held is not None and held.size == row.size else row
        return self._mixed.get(address, held)

    def _own_error(self, node: Node, address: Address, expected: Array, found: Array) -> float:
        error = self._error(address[0], expected, found)
        if self.tolerance < error < np.inf and node.operator.rounds_to_levels:
            return self._error(address[0], self._with_their_ties(node, address[1], found), found)
        if self.tolerance < error < np.inf and expected.dtype.kind == "f":
            noise = self._noise[address] = self._cancellation(node, address, expected)
            return self._error(address[0], expected, found, noise) if noise else error
        return error

    def _with_their_ties(self, node: Node, iteration: Iteration, found: Array) -> Array:
        """The levels, with those that lie halfway rounded as the other side did. An average of levels has many."""
        x, *grid = self._inputs(node, iteration)
        assert x is not None
        nudged = ((x * factor).astype(x.dtype) for factor in (1 - ROUNDING, 1 + ROUNDING))
        first, second = (self.reference.evaluator(node, [array, *grid], iteration)[0] for array in nudged)
        levels: Array = np.where(found == second, second, first)
        return levels

    def _cancellation(self, node: Node, address: Address, expected: Array) -> float:
        """The noise in a result that is far smaller than its terms: how far it moves if they are rounded otherwise."""
        (value, iteration), random = address, np.random.default_rng(0)
        inputs = self._inputs(node, iteration)
        terms = {
            position: without_mask(array)
            for position, array in enumerate(inputs)
            if array is not None and array.dtype.kind == "f" and not node.inputs[position].constant
        }
        most = ROUNDING * max((distance(array, 0) for array in terms.values()), default=0.0)
        if gives_its_bodies_results(node) or most <= self.tolerance * distance(without_mask(expected), 0):
            return 0.0
        for position, array in terms.items():
            with numpy_silenced():
                change = array * (ROUNDING / 4 * random.standard_normal(array.shape))
                inputs[position] = (inputs[position] + change).astype(array.dtype)
        try:
            moved = self.reference.evaluator(node, inputs, iteration)[value.index]
        except GraphlabError:
            return 0.0
        return min(most, 4 * distance(expected, moved)) if moved.shape == expected.shape else 0.0

    def covers(self, node: Node) -> tuple[Node, ...]:
        """The unseen nodes that lead to ``node``. Each is given to the first row that asks."""
        fused = self.side.recomputed if self.side.recomputed.isdisjoint(node.outputs) else frozenset()
        found, waiting = [], list(self._unseen_producers(node, fused))
        while waiting:
            if (producer := waiting.pop()) not in self._covered:
                self._covered.add(producer)
                found.append(producer)
                waiting += self._unseen_producers(producer, fused)
        return tuple(sorted(found, key=self.nesting.index.__getitem__))

    def _unseen_producers(self, node: Node, fused: Set[Value]) -> Iterator[Node]:
        for value in node.inputs:
            if value.producer and value.producer.inputs and (value not in self._shown or value in fused):
                yield value.producer


def _is_same(first: Array | None, second: Array | None) -> bool:
    return first is second or (first is not None and second is not None and np.array_equal(first, second))
