"""The code of attention. A task is one query. A block of queries is scored, normalized and mixed in the cache.

A thread packs the keys and values of a head into panels when it comes to that head.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from graphlab.backends.native.code import Code
from graphlab.backends.native.functions import exp_of_nonpositive
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.tiles import (
    VECTORS,
    load_row,
    multiply_panel,
    panel_width,
    rounded_up,
    store_row,
    transposed_words,
)
from graphlab.backends.native.vectors import BOOL, FLOAT, Pointer, Vector
from graphlab.backends.native.writer import Writer
from graphlab.ir.records import Record
from graphlab.ops.attention import ADDED

BLOCK_ROWS = 24


class Form(Record):
    """All that the code depends on."""

    batch_axes: int
    masks: tuple[tuple[str, bool], ...]
    """The role of each, and whether it is contiguous along the keys."""
    clears_nan: bool


@cached_code
def attention_code(target: Processor, form: Form) -> Code:
    return _Attention(target, form).write()


class _Attention:
    def __init__(self, target: Processor, form: Form) -> None:
        self.writer = writer = Writer()
        self.target, self.form, self.lanes, self.width = target, form, target.lanes, panel_width(target)
        self.keys, self.features, self.value_features = map(writer.number, ("keys", "features", "value features"))
        own = writer.pointer("scratch") + writer.thread * writer.number("scratch of a thread")
        self.packed_keys, self.packed_values, self.queries, self.mixed, self.scores = (
            own + writer.number(f"{part} in scratch") for part in ("keys", "values", "queries", "mixed", "scores")
        )
        self.score_stride = rounded_up(self.keys, self.width) | 16  # An odd number of lines spreads over the cache.
        self.mixed_stride = rounded_up(self.value_features, self.width)
        self.totals = writer.local(FLOAT, BLOCK_ROWS)
        self.batch: list[Vector] = []

    def write(self) -> Code:
        writer = self.writer
        rows = writer.number("group") * writer.number("length")
        with writer.loop(writer.first / rows, (writer.last + rows - 1) / rows) as number:
            self.head, rest = number % writer.number("heads"), number / writer.number("heads")
            for axis in reversed(range(self.form.batch_axes)):
                self.batch.insert(0, rest % writer.number(f"size {axis}"))
                rest = rest / writer.number(f"size {axis}")
            first, last = (writer.first - number * rows).at_least(0), (writer.last - number * rows).at_most(rows)
            with writer.loop(first, last, BLOCK_ROWS) as start:
                self.start, self.count, is_fresh = start, (last - start).at_most(BLOCK_ROWS), start.equal(first)
                self.gather_queries()
                self.score(is_fresh)
                with self.each_query() as (row, place):
                    self.normalize(row, place)
                self.mix(is_fresh)
                with self.each_query() as (row, place):
                    self.put(row, place("result"))
        return writer.finish()

    def at(self, name: str, head: Vector) -> Pointer:
        writer = self.writer
        offsets = (index * writer.number(f"{name} stride {axis}") for axis, index in enumerate(self.batch))
        start = writer.pointer(name, BOOL if name in ("allowed", "emptied") else FLOAT)
        offset: Vector = sum(offsets, head * writer.number(f"{name} head stride"))
        return start + offset

    @contextmanager
    def each_query(self) -> Iterator[tuple[Vector, Callable[[str], Pointer]]]:
        """Its row in the block, and a function from a tensor's name to the query's row there."""
        writer, length = self.writer, self.writer.number("length")
        head = writer.variable(self.head * writer.number("group") + self.start / length)
        position = writer.variable(self.start % length)
        with writer.loop(0, self.count) as row:
            yield row, lambda name: self.at(name, head.get()) + position.get() * writer.number(f"{name} row stride")
            is_last = (position.get() + 1).equal(length)
            head.set(head.get() + is_last.astype(np.int64))
            position.set(is_last.select(length.literal(0), position.get() + 1))

    def along(self, length: Vector, step: Vector, visit: Callable[[Vector, Vector, int], None]) -> None:
        """Give ``visit`` each index, its offset and the lanes to take: vectors where ``step`` is 1, then numbers."""
        whole = step.equal(1).select(length & -self.lanes, 0)
        with self.writer.loop(0, whole, self.lanes) as index:
            visit(index, index, self.lanes)
        with self.writer.loop(whole, length) as index:
            visit(index, index * step, 1)

    def gather_queries(self) -> None:
        with self.each_query() as (row, place):
            source, target = place("query"), self.queries + row * self.features
            step = self.writer.number("query step")
            self.along(self.features, step, lambda to, at, lanes: (target + to).store((source + at).load(lanes)))

    def score(self, is_fresh: Vector) -> None:
        writer, width, features, lanes = self.writer, self.width, self.features, self.lanes
        keys, stride, step = self.at("key", self.head), writer.number("key row stride"), writer.number("key step")
        with writer.loop(0, self.keys, width) as first:
            panel, source = self.packed_keys + first * features * writer.number("keeps panels"), keys + first * stride
            with writer.when(is_fresh):
                count = (self.keys - first).at_most(width)
                whole = (count.equal(width) & step.equal(1)).select(features & -4, 0)
                for part in range(VECTORS):
                    with writer.loop(0, whole, 4) as k:
                        words = transposed_words(source + (stride * (part * lanes) + k), stride, lanes)
                        for row, word in enumerate(words):
                            (panel + ((k + row) * width + part * lanes)).store(word.view(FLOAT))
                self.pack_rest(panel, source, (whole, features, step), (count, stride))
            scores = self.scores + first, self.score_stride
            multiply_panel(self.target, self.count, features, (self.queries, features), (panel, width), scores)

    def pack_rest(
        self, panel: Pointer, source: Pointer, rows: tuple[Vector, Vector, Vector], columns: tuple[Vector, Vector]
    ) -> None:
        """Any layout, with zeros to the right. ``rows`` is a range and a stride; ``columns`` a count and a stride."""
        writer = self.writer
        with writer.loop(*rows[:2]) as k:
            target, row = panel + k * self.width, source + k * rows[2]
            store_row(target, [writer.constant(0, FLOAT, self.lanes)] * VECTORS)
            self.along(*columns, lambda to, at, lanes: (target + to).store((row + at).load(lanes)))

    def normalize(self, row: Vector, place: Callable[[str], Pointer]) -> None:
        """Scores become powers, whose total divides the mixed values later. A softmax has NaNs only in whole rows."""
        writer, lanes, contiguous = self.writer, self.lanes, dict(self.form.masks)
        scores, masks = self.scores + row * self.score_stride, {role: place(role) for role in contiguous}
        scale, fill = (writer.number(name).astype(np.int32).view(FLOAT).spread(lanes) for name in ("scale", "fill"))
        largest, whole = writer.variable(writer.constant(-math.inf, FLOAT, lanes)), self.keys & -lanes

        def finish_scores(key: Vector, inside: Vector | None) -> None:
            def load(role: str) -> Vector:
                step = writer.number(f"{role} step")
                offset: Vector = key if contiguous[role] else (writer.lane_numbers(lanes) + key) * step
                return (masks[role] + offset).load(lanes, inside)

            score = (scores + key).load(lanes) * scale
            score = load("allowed").select(score, fill) if "allowed" in masks else score
            score = sum((load(role) for role in ADDED if role in masks), score)
            score = score if inside is None else inside.select(score, -math.inf)
            (scores + key).store(score)
            largest.set(largest.get().at_least(score))

        with writer.loop(0, whole, lanes) as key:
            finish_scores(key, None)
        with writer.when(whole < self.keys):
            finish_scores(whole, writer.first_lanes(self.keys - whole, lanes))
        top, sums = (
            largest.get().reduce(Vector.at_least).spread(lanes),
            writer.variable(writer.constant(0, FLOAT, lanes)),
        )
        with writer.loop(0, self.keys, lanes) as key:
            power = exp_of_nonpositive((scores + key).load(lanes) - top)
            (scores + key).store(power)
            sums.set(sums.get() + power)
        total = sums.get().reduce(operator.add)
        (self.totals + row).store(total)
        is_empty = total.not_equal(total) if self.form.clears_nan else writer.constant(False, BOOL)
        with writer.when(is_empty | masks["emptied"].load() if "emptied" in masks else is_empty):
            (self.totals + row).store(total.literal(1))
            with writer.loop(0, self.keys, lanes) as key:
                (scores + key).store(top.literal(0))

    def mix(self, is_fresh: Vector) -> None:
        """Values that are used once are read where they lie."""
        writer, width = self.writer, self.width
        values, stride, step = (
            self.at("value", self.head),
            writer.number("value row stride"),
            writer.number("value step"),
        )
        is_packed = writer.number("packs values").not_equal(0)
        with writer.loop(0, self.value_features, width) as first:
            panel, source = self.packed_values + first * self.keys, values + first * step
            with writer.when(is_fresh & is_packed):
                count = (self.value_features - first).at_most(width)
                whole = (count.equal(width) & step.equal(1)).select(self.keys, 0)
                with writer.loop(0, whole) as key:
                    store_row(panel + key * width, load_row(source + key * stride, self.lanes))
                self.pack_rest(panel, source, (whole, self.keys, stride), (count, step))
            start = writer.pointer(is_packed.select(panel.address(), source.address()))
            right, mixed = (
                (start, is_packed.select(stride.literal(width), stride)),
                (self.mixed + first, self.mixed_stride),
            )
            multiply_panel(self.target, self.count, self.keys, (self.scores, self.score_stride), right, mixed)

    def put(self, row: Vector, result: Pointer) -> None:
        """What is not finite here comes from the values, and depends on the order of rounding, so NumPy decides it."""
        writer, mixed, total = self.writer, self.mixed + row * self.mixed_stride, (self.totals + row).load()
        inverse, probe = 1 / total, writer.variable(writer.constant(0, FLOAT, self.lanes))

        def divide(index: Vector, _: Vector, lanes: int) -> None:
            sums = (mixed + index).load(lanes)
            (result + index).store(sums * inverse)
            probe.set(probe.get() + (sums - sums))

        self.along(self.value_features, writer.constant(1), divide)
        with writer.when(probe.get().not_equal(0).reduce(operator.or_) & total.equal(total)):
            writer.leave(1)
