"""Writes the loops of a fused kernel. Each reduction that others wait for costs one more pass over its row."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, reduce
from operator import mul
from typing import NamedTuple

from graphlab.backends.fusion.expressions import COMBINE, Expression, stages_of
from graphlab.backends.fusion.formulas import FORMULAS
from graphlab.backends.fusion.grouping import REDUCTIONS
from graphlab.backends.fusion.nests import Nest
from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.vectors import Pointer, Vector
from graphlab.backends.native.writer import Variable, Writer

LANES = 16
"""On every processor, so that sums are taken in one order. With AVX2 that is two registers."""
_CHEAP = {"load", "number", "count", "add", "subtract", "multiply", "negative", "cast", "where", "relu", "abs"}


@cached_code
def code_for(nest: Nest) -> Code:
    """Its arguments are ``size{axis}``, and for each operand ``at{n}``, ``offset{n}`` and ``stride{n}.{axis}``.

    Vectors lie along the last inner axis if the nest ``is_along_rows``. Otherwise each lane has a row of its own.
    """
    return _NestWriter(nest).write()


class _Place(NamedTuple):
    """Where each operand's element lies, and the expressions that are known there."""

    pointers: Sequence[Pointer]
    known: dict[int, Vector]
    lanes: int = 1
    mask: Vector | None = None


class _NestWriter:
    def __init__(self, nest: Nest) -> None:
        self.nest, self.writer = nest, Writer()
        self.sizes = [self.writer.number(f"size{axis}") for axis in range(nest.outer + nest.inner)]
        self.stages = stages_of(nest.expressions)
        self.kept = dict(store for store in nest.stores if not nest.expressions[store[0]].is_per_row)
        """The operands in which later passes find what earlier ones computed."""
        self.stores = [*nest.stores, *self._borrowed()]
        self.kept.update(self.stores[len(nest.stores) :])

    def _borrowed(self) -> list[tuple[int, int]]:
        """A costly value that a later pass needs, such as softmax's powers, waits where the result will go."""
        expressions, stages, last = self.nest.expressions, self.stages, max(self.stages)
        costly = [
            number
            for reader, expression in enumerate(expressions)
            for number in expression.inputs
            if stages[number] < stages[reader] and expression.op not in REDUCTIONS
            if expressions[number].op not in _CHEAP and not expressions[number].is_per_row and number not in self.kept
        ]
        spare = [(expressions[number].dtype, at) for number, at in self.kept.items() if stages[number] == last]
        return [(number, at) for number in costly[::-1] for dtype, at in spare if dtype == expressions[number].dtype][
            :1
        ]

    def write(self) -> Code:
        """A task is one row, or one element if there are none."""
        writer, nest = self.writer, self.nest
        operands = enumerate(nest.operands)
        bases = [writer.pointer(f"at{n}", dtype) + writer.number(f"offset{n}") for n, (dtype, _) in operands]
        if nest.is_along_rows:
            with writer.loop(writer.first, writer.last) as row:
                self._row(_Place(self._located(bases, row, nest.outer), {}))
            return writer.finish()
        length = self.sizes[nest.outer - 1]
        with writer.loop(writer.first / length, (writer.last + length - 1) / length) as line:
            start, stop = (writer.first - line * length).at_least(0), (writer.last - line * length).at_most(length)
            place = _Place(self._located(bases, line, nest.outer - 1), {})
            self._vectors(place, nest.outer - 1, start, stop, self._row)
        return writer.finish()

    def _located(self, pointers: Sequence[Pointer], position: Vector, axes: int) -> Sequence[Pointer]:
        for axis in reversed(range(axes)):
            pointers = self._moved(pointers, axis, position % self.sizes[axis] if axis else position)
            position = position / self.sizes[axis] if axis else position
        return pointers

    def _moved(self, pointers: Sequence[Pointer], axis: int, index: Vector) -> list[Pointer]:
        return [pointer + index * self.writer.number(f"stride{n}.{axis}") for n, pointer in enumerate(pointers)]

    def _vectors(self, place: _Place, axis: int, start: Vector, stop: Vector, body: Callable[[_Place], None]) -> None:
        """Whole vectors along an axis, and then a masked one."""
        writer, known = self.writer, dict(place.known)
        for number, expression in enumerate(self.nest.expressions):
            if expression.op == "load" and (self.nest.is_along_rows or not self.nest.inner):
                operand = expression.attrs[0][1]
                if self.nest.operands[operand][1] == "repeated":
                    known[number] = place.pointers[operand].load()

        def at(index: Vector, mask: Vector | None) -> None:
            pointers = list(place.pointers)
            for n, (_, access) in enumerate(self.nest.operands):
                if access == "strided":
                    pointers[n] += (writer.lane_numbers(LANES) + index) * writer.number(f"stride{n}.{axis}")
                elif access == "contiguous":
                    pointers[n] += index
            body(_Place(pointers, dict(known), LANES, mask))

        whole = stop - ((stop - start) & (LANES - 1))
        with writer.loop(start, whole, LANES) as index:
            at(index, None)
        with writer.when(whole < stop):
            at(whole, writer.first_lanes(stop - whole, LANES))

    def _row(self, row: _Place) -> None:
        expressions = self.nest.expressions
        for stage in range(max(self.stages) + 1):
            stores = [store for store in self.stores if self.stages[store[0]] == stage]
            for number, expression in enumerate(expressions):
                if expression.is_per_row and self.stages[number] == stage:
                    self._value(number, row, stage)
            self._store([store for store in stores if expressions[store[0]].is_per_row], row, stage)
            totals = {
                number: self.writer.variable(self.writer.constant(*self.nest.start_of(expression), LANES))
                for number, expression in enumerate(expressions)
                if expression.op in REDUCTIONS and self.stages[number] == stage + 1
            }
            stores = [store for store in stores if not expressions[store[0]].is_per_row]
            if totals or stores:
                self._elements(row, partial(self._element, stage, stores, totals))
            for number, total in totals.items():
                result = total.get().reduce(COMBINE[expressions[number].op]) if self.nest.is_along_rows else total.get()
                row.known[number] = result.astype(expressions[number].dtype)

    def _elements(self, row: _Place, body: Callable[[_Place], None]) -> None:
        nest, pointers = self.nest, row.pointers
        last = nest.outer + nest.inner - nest.is_along_rows
        with ExitStack() as loops:
            for axis in range(nest.outer, last):
                pointers = self._moved(pointers, axis, loops.enter_context(self.writer.loop(0, self.sizes[axis])))
            place = row._replace(pointers=pointers, known=dict(row.known))
            if nest.is_along_rows:
                self._vectors(place, last, self.writer.constant(0), self.sizes[last], body)
            else:
                body(place)

    def _element(
        self, stage: int, stores: Sequence[tuple[int, int]], totals: dict[int, Variable], place: _Place
    ) -> None:
        for number, total in totals.items():
            reduction, before = self.nest.expressions[number], total.get()
            term = self._value(reduction.inputs[0], place, stage).astype(total.dtype)
            after = COMBINE[reduction.op](before, term)
            total.set(after if place.mask is None else place.mask.select(after, before))
        self._store(stores, place, stage)

    def _store(self, stores: Sequence[tuple[int, int]], place: _Place, stage: int) -> None:
        """All values come first, since a result may replace one that they need."""
        values = [self._value(number, place, stage) for number, _ in stores]
        for value, (_, operand) in zip(values, stores, strict=True):
            place.pointers[operand].store(value.spread(place.lanes), place.mask)

    def _load(self, operand: int, place: _Place) -> Vector:
        pointer = place.pointers[operand]
        return pointer.load() if self.nest.operands[operand][1] == "repeated" else pointer.load(place.lanes, place.mask)

    def _value(self, number: int, place: _Place, stage: int) -> Vector:
        if number not in place.known:
            op, inputs, dtype, _, attrs = self.nest.expressions[number]
            if op == "load":
                value = self._load(attrs[0][1], place)
            elif number in self.kept and self.stages[number] < stage:
                value = self._load(self.kept[number], place)
            elif op == "number":
                value = self.writer.constant(attrs[0][1], dtype)
            elif op == "count":
                value = reduce(mul, self.sizes[self.nest.outer :], self.writer.constant(1)).astype(dtype)
            else:
                terms = [self._value(each, place, stage) for each in inputs]
                result = FORMULAS[op](*terms, **dict(attrs))
                assert isinstance(result, Vector)
                value = result.astype(dtype)
            place.known[number] = value
        return place.known[number]


def cost_of(expressions: Sequence[Expression]) -> int:
    """Roughly, in cheap passes over one element."""
    of_elements = [each for each in expressions if not each.is_per_row and each.op != "load"] or expressions
    return 1 + sum(1 if each.op in _CHEAP else 12 for each in of_elements) // 8
