"""Tells an overflow that spoils a finite result, as in ``x / inf``, from an infinity that does no harm.

The nodes that an infinity went through are run again in float64. Where it went away, their result then shows what
the overflow cost, and an edit shows whether that reaches an output.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from graphlab.debugger.nan.experiments import is_finite
from graphlab.debugger.nan.taint import Tracer, Trail
from graphlab.debugger.replay.edits import Edit
from graphlab.debugger.replay.itinerary import Itinerary, sources
from graphlab.debugger.replay.nesting import Address, Iteration, gives_its_bodies_results
from graphlab.debugger.replay.timeline import Position
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, is_float

_MOST_EDITS = 16


@dataclass(frozen=True)
class Spoiling:
    """The birth numbered ``mark`` went along ``trail``, and left ``output`` finite but wrong."""

    mark: int
    trail: Trail
    output: str


def find_spoiling(tracer: Tracer) -> Spoiling | None:
    execution = tracer.execution
    names, outputs = execution.plan.graph.outputs, execution.outputs()
    for mark, trail, edit in islice(_Widened(tracer).corrections(), _MOST_EDITS):
        with suppress(GraphlabError):
            for name, old, new in zip(names, outputs, execution.edited(edit).outputs(), strict=True):
                if _differ(old, new):
                    return Spoiling(mark, trail, name)
    return None


def _differ(old: Array, new: Array) -> bool:
    """By more than rounding explains."""
    if old.shape != new.shape or not is_float(old.dtype):
        return not np.array_equal(old, new)
    tolerance = 1e-3 if old.itemsize > 2 else 2e-2
    old, new = (np.where(np.isfinite(old) & np.isfinite(new), x, 0).astype(np.float64) for x in (old, new))
    floor = np.finfo(np.float32).eps  # A result that vanishes anyway is not spoiled by becoming zero.
    return bool(np.abs(old - new).max(initial=0) > tolerance * max(np.abs(new).max(initial=0), floor))


class _Widened:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.execution, self.nesting = tracer, tracer.execution, tracer.nesting
        self.overflows = set(tracer.overflows)
        self.wide: dict[Address, Array] = {}
        """For the tensors that overflowed, what they would have been."""
        self.slight: list[tuple[int, Trail, Edit]] = []
        """Small numbers that became zero. They come last, and matter if they are factors, as in a norm."""

    def corrections(self) -> Iterator[tuple[int, Trail, Edit]]:
        """For each finite result that an overflow changed: the overflow, its way there, and the right result."""
        born = {(birth.position.node, birth.position.iteration) for birth in self.overflows if birth.position}
        for node, iteration in Itinerary(self.execution).walk():
            if gives_its_bodies_results(node):
                self._gather(node, iteration)
            elif (node, iteration) in born or any(self._wide((x, iteration)) is not None for x in node.inputs):
                with suppress(GraphlabError):
                    yield from list(self._visit(node, iteration))
        yield from self.slight

    def _wide(self, address: Address) -> Array | None:
        source, rows = self.nesting.trace(*address)
        array = self.wide.get(source)
        for leaf, index in rows if array is not None else ():
            array = self.nesting.rows(leaf, array)[index, ...]
        return array

    def _real(self, address: Address) -> Array:
        return self.execution.on_host(self.execution.value(*address).array)

    def _gather(self, holder: Node, iteration: Iteration) -> None:
        for value in holder.outputs if self.wide else ():
            if not is_finite(real := self._real((value, iteration))):
                whole = self.wide[value, iteration] = real.astype(np.float64)
                for address, row in sources(self.execution, value, iteration, ~np.isfinite(real)):
                    if (part := self._wide(address)) is not None:
                        target = whole if row is None else self.nesting.rows(value, whole)[row, ...]
                        target[...] = part.reshape(target.shape)

    def _visit(self, node: Node, iteration: Iteration) -> Iterator[tuple[int, Trail, Edit]]:
        evaluator, position = self.execution.evaluator, Position(node, iteration)
        real = self.execution.inputs(node, iteration)
        inputs = list(real)
        for number, array in enumerate(real):
            if array is not None and is_float(array.dtype):
                wide = self._wide((node.inputs[number], iteration))
                inputs[number] = (array if wide is None else wide.reshape(array.shape)).astype(np.float64)
        results = evaluator(node, inputs, iteration)
        if evaluator.core_ops(node, inputs, iteration) == {"cast"} and is_float(results[0].dtype):
            results = inputs[:1]
        for value, wide in zip(node.outputs, results, strict=False):
            narrow = self._real((value, iteration))
            with numpy_silenced():
                right = wide.astype(narrow.dtype)
            if not is_finite(narrow):
                self.wide[value, iteration] = wide
            if right.shape != narrow.shape:
                continue
            is_grave, lost = _differ(narrow, right), (narrow == 0) & (right != 0)
            if is_grave or (lost.any() and len(self.slight) < _MOST_EDITS):
                taints = [self.tracer.taint(*pair, position) for pair in zip(node.inputs, real, strict=True)]
                trails = {mark: trail for taint in taints if taint for mark, trail in taint.trails.items()}
                if marks := [mark for mark in trails if self.tracer.births[mark] in self.overflows]:
                    mark = min(marks, key=self.tracer.priority)
                    changed = np.isfinite(right) & np.isfinite(narrow) & (is_grave | lost)
                    edit = Edit(value, iteration, np.where(changed, right, narrow))
                    if is_grave:
                        yield mark, Trail(position, trails[mark]), edit
                    else:
                        self.slight.append((mark, Trail(position, trails[mark]), edit))
