"""Tells the error that a node makes from the error that it inherits.

The reference is computed a second time, node by node, and wherever the other side shows a tensor, that tensor
takes the place of the reference's. What then differs at a node began there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from graphlab.debugger.comparison.difference import (
    ROUNDING,
    differ_by_ties,
    distance,
    has_mask,
    relative_error,
    without_mask,
    without_shared_mask,
)
from graphlab.debugger.comparison.draws import is_random
from graphlab.debugger.comparison.harm import Change
from graphlab.debugger.comparison.hidden import HiddenChain, Magnifier
from graphlab.debugger.comparison.result import NodeError
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.itinerary import sources
from graphlab.debugger.replay.nesting import Address, Iteration, gives_its_bodies_results, rounds_its_bodys_result
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, is_float


class Attribution:
    """``rows`` has each node's errors, and ``changes`` has those of its own errors that exceed the tolerance."""

    def __init__(self, reference: Reference, side: Side, tolerance: float) -> None:
        self.reference, self.side, self.tolerance = reference, side, tolerance
        self.nesting = reference.evaluator.nesting
        self.rows: dict[Node, NodeError] = {}
        self.changes: defaultdict[Node, list[Change]] = defaultdict(list)
        self.own_errors: dict[Address, float] = {}
        self.apart_from_masks: defaultdict[Node, float] = defaultdict(float)
        """A node's own error if all numbers far below zero are taken to be one mask."""
        self.left_out: dict[Address, Array] = {}
        """The results of hidden random nodes that the other side is seen to skip."""
        self.hidden_magnifiers: dict[Address, Magnifier] = {}
        self._mixed: dict[Address, Array] = {}
        """The reference's values on the other side's activations, where they differ from its own."""
        self._noise: dict[Address, float] = {}
        self._shown = {value for value, _ in side.tensors}
        self._entered = {level.holder for value in self._shown for level in self.nesting.levels(value)}
        self._explained: set[tuple[Node, Iteration]] = set()
        self._covered: set[Node] = set()
        for node, iteration in reference.calls:
            self._visit(node, iteration)
        self.rows = {node: replace(row, covers=self._covers(node)) for node, row in self.rows.items()}

    def _visit(self, node: Node, iteration: Iteration) -> None:
        levels = self.nesting.levels(node)
        if levels and levels[-1].holder not in self._entered:
            return
        self._judge_roundings(node, iteration)
        addresses, row = [(value, iteration) for value in node.outputs], NodeError(node, 0.0, 0.0, iteration)
        results = self._evaluate(node, iteration)
        for address, expected in zip(addresses, results, strict=True):
            found, held = self.side.tensors.get(address), self.reference.tensors.get(address)
            if found is None or held is None:
                if expected is not None and expected is not held:
                    self._mixed[address] = self.reference.spill.keep(expected)
                continue
            own = 0.0
            if expected is not None and address not in self.reference.draws:
                own = self.own_errors[address] = self._own_error(node, address, expected, found)
                if own > self.tolerance:
                    self._note_change(node, address, expected, found, own)
                    row = replace(row, cause=row.cause or self._cause(node, address, expected, found, results))
            total = own if expected is held and own <= self.tolerance else self.total_error(address, found)
            row = replace(row, own_error=max(row.own_error, own), total_error=max(row.total_error, total))
        if any(address in self.side.tensors for address in addresses):
            self._record(replace(row, mended_at=(node,) * (row.own_error > self.tolerance)))

    def _note_change(
        self, node: Node, address: Address, expected: Array, found: Array, error: float, reader: Node | None = None
    ) -> None:
        if (region := self.side.regions.get(address)) and expected.shape == found.shape:
            found, part = expected.copy(), found[region]
            found[region] = part
        self.changes[node].append(Change(*address, self.reference.spill.keep(expected), found, reader))
        unmasked = relative_error(*without_shared_mask(expected, found)) if has_mask(expected) else error
        self.apart_from_masks[node] = max(self.apart_from_masks[node], unmasked)

    def _judge_roundings(self, reader: Node, iteration: Iteration) -> None:
        """A rounding belongs to the node that made the tensor, though it is mended where that is read."""
        for address in ((value, iteration) for value in dict.fromkeys(reader.inputs)) if self.side.roundings else ():
            rounding, plain = self.side.roundings.get((reader, address)), self.activation(address)
            if rounding and plain is not None and rounding.maker in self.rows:
                error = relative_error(plain, rounding.array)
                if error > self.tolerance:
                    self._note_change(rounding.maker, address, plain, rounding.array, error, reader)
                cause = f"Its result is rounded before {reader.title} reads it." * (error > self.tolerance)
                mended_at = (reader,) * bool(cause)
                total = self.total_error(address, rounding.array)
                self._record(NodeError(rounding.maker, total, error, iteration, cause=cause, mended_at=mended_at))

    def total_error(self, address: Address, found: Array, ours: Array | None = None) -> float:
        ours = self.reference.array(address) if ours is None else ours
        return self._error(address, ours, found, self._noise.get(address, 0.0))

    def _error(self, address: Address, expected: Array, found: Array, noise: float = 0.0) -> float:
        if (region := self.side.regions.get(address)) and expected.shape == found.shape:
            expected, found = expected[region], found[region]
        return self.error_of(address[0], expected, found, noise)

    def error_of(self, value: Value, expected: Array, found: Array, noise: float = 0.0) -> float:
        """An index, a count, a label or a token that is nearly right is wholly wrong."""
        error = relative_error(expected, found, noise)
        if error and value in self.reference.levels:
            return 0.0 if differ_by_ties(expected, found) else error
        return max(error, 1.0) if error and self._is_exact(value, expected) else error

    def _is_exact(self, value: Value, array: Array) -> bool:
        if is_float(array.dtype):
            return value.producer is not None and value.producer.operator.gives_float_indices and not (array % 1).any()
        return array.dtype.kind in "iu" and not (array.itemsize < 8 and self.reference.rounds_to_8_bits)

    def _record(self, row: NodeError) -> None:
        before = self.rows.get(row.node, row)
        worst = row if row.own_error > before.own_error else before
        mended_at = tuple(dict.fromkeys(before.mended_at + row.mended_at))
        self.rows[row.node] = replace(worst, total_error=max(row.total_error, before.total_error), mended_at=mended_at)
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
            is_checked = self.side.is_same_model and (node, iteration) not in self._explained
            shown = [not is_checked and (value, iteration) in self.side.tensors for value in node.outputs]
            return [None if skip else self._gathered(v, iteration) for v, skip in zip(node.outputs, shown, strict=True)]
        return self._recompute(node, iteration)

    def _gathered(self, value: Value, iteration: Iteration) -> Array | None:
        """A result of a loop or branch, put together from the other side's activations inside it."""
        if (held := self.reference.array((value, iteration))) is None:
            return None
        whole = held.copy()
        assert self.reference.execution is not None
        for address, row in sources(self.reference.execution, value, iteration, np.ones(whole.shape, bool)):
            target = whole if row is None else self.nesting.rows(value, whole)[row, ...]
            if (part := self.activation(address)) is not None and part.size == target.size:
                target[...] = part.reshape(target.shape)
        return whole

    def _recompute(self, node: Node, iteration: Iteration) -> list[Array | None]:
        inputs = self._inputs(node, iteration)
        if all(map(_is_same, inputs, self.reference.inputs(node, iteration))):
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
        return [self._read(node, (value, iteration)) for value in node.inputs]

    def _read(self, node: Node, address: Address) -> Array | None:
        plain, rounding = self.activation(address), self.side.roundings.get((node, address))
        if rounding and plain is not None and rounding.maker in self.rows:
            return rounding.array.astype(plain.dtype, copy=False)
        return plain

    def activation(self, address: Address) -> Array | None:
        """The other side's tensor if it shows it, and else what follows from those that it shows."""
        value, iteration = address = self.nesting.uncaptured(*address)
        held = self.reference.array(address)
        has_source = value in self.nesting.ports and value not in self.nesting.converted
        source = self.nesting.source(value, iteration) if has_source else None
        if value.constant or (source and self.nesting.uncaptured(*source)[0].constant):
            return held
        if address in self.side.tensors and held is not None:
            return self.side.tensors[address].astype(held.dtype, copy=False)
        if source and address not in self._mixed and (whole := self.activation(source)) is not None:
            if self.nesting.ports[value].role == "state":
                self._mixed[address] = whole
            elif (rows := self.nesting.rows(value, whole))[iteration[-1] :].size:
                row = rows[iteration[-1], ...]
                self._mixed[address] = row.reshape(held.shape) if held is not None and held.size == row.size else row
        return self._mixed.get(address, held)

    def _own_error(self, node: Node, address: Address, expected: Array, found: Array) -> float:
        error = self._error(address, expected, found)
        if self.tolerance < error < np.inf and node.operator.rounds_to_levels:
            error = self._error(address, self._with_their_ties(node, address[1], found), found)
        elif self.tolerance < error < np.inf and is_float(expected.dtype):
            noise = self._noise[address] = self._cancellation(node, address, expected)
            error = self._error(address, expected, found, noise) if noise else error
        if self.tolerance < error < np.inf and (magnifier := self._chain(node, address).magnifier(expected, found)):
            self.hidden_magnifiers[address] = magnifier
            return 0.0
        return error

    def _chain(self, node: Node, address: Address) -> HiddenChain:
        found, waiting = {node}, [node]
        while waiting:
            reader = waiting.pop()  # What it reads through a rounding is seen, whatever lies before that.
            rounded = {
                value.producer for value in reader.inputs if (reader, (value, address[1])) in self.side.roundings
            }
            new = set(self._unseen_producers(reader, self.side.recomputed)) - found - rounded
            found |= new
            waiting += new
        nodes = sorted(found, key=self.nesting.index.__getitem__)
        return HiddenChain(self.reference.evaluator, nodes, address, self._read)

    def _cause(
        self, node: Node, address: Address, expected: Array, found: Array, results: Sequence[Array | None]
    ) -> str:
        """What went wrong, where the tensors show it."""
        for other, result in zip(node.outputs, results, strict=True):
            if result is not None and result is not expected and relative_error(result, found) <= self.tolerance:
                return f"Its results {address[0].name!r} and {other.name!r} are swapped."
        chain = self._chain(node, address)
        for value in (*(value for member in chain.nodes for value in member.inputs), address[0]):
            if value in self.side.dropped:
                path, array = self.side.dropped[value]
                mended = array if value is address[0] else chain.result_with(value, array)
                if mended is not None and relative_error(mended, found) <= self.tolerance:
                    return f"The graph lacks the work of the module {path!r}, which changes {value.name!r} in PyTorch."
        if drawing := next((member for member in chain.nodes if is_random(self.reference, member, address[1])), None):
            at, given = (drawing.outputs[0], address[1]), self._inputs(drawing, address[1])[:1]
            passed = chain.result_with(at[0], given[0]) if given and given[0] is not None else None
            if passed is not None and relative_error(passed, found) <= self.tolerance:
                self.left_out.update({} if drawing is node else {at: given[0]})
                return "The other side leaves it out, as at inference."
            if drawing is node:
                return "Its results cannot be a draw of the right distribution."
            return f"{drawing.title} before it is random, and the other side does not show its draw."
        return ""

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
            if array is not None and is_float(array.dtype) and not node.inputs[position].constant
        }
        most = ROUNDING * max((distance(array) for array in terms.values()), default=0.0)
        if gives_its_bodies_results(node) or most <= self.tolerance * distance(without_mask(expected)):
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

    def _covers(self, node: Node) -> tuple[Node, ...]:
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
