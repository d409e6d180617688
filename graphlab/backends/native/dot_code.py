"""A few rows times transposed weights, as dot products.

A vector of words holds the same field of several words, so each thread first copies the rows into that order.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator

import numpy as np

from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.tiles import rounded_up
from graphlab.backends.native.unpacking import BYTE, Levels, Storage
from graphlab.backends.native.vectors import FLOAT, Pointer, Vector
from graphlab.backends.native.writer import Variable, Writer

_BYTES_AHEAD = 640
_HUGE = 2.0**100
"""Such a number times a level could overflow before a small scale is applied, so NumPy takes over."""


@cached_code
def dot_products(target: Processor, storage: Storage, rows: int) -> Code:
    """Each thread needs scratch space for the rows, rounded up to ``LONGEST_RUN``."""
    return _Dots(target.lanes, storage, rows).write()


class _Dots:
    def __init__(self, lanes: int, storage: Storage, rows: int) -> None:
        self.writer = writer = Writer()
        self.lanes, self.storage, self.rows = lanes, storage, rows
        self.fields = 32 // storage.bits
        self.step = lanes * self.fields
        self.depth, self.stride = writer.number("depth"), writer.number("weights stride")
        self.arranged = writer.pointer("arranged") + writer.thread * writer.number("arranged of a thread")

    def write(self) -> Code:
        """Memory is quickest when a few streams, far apart, are read side by side."""
        writer, columns = self.writer, self.writer.number("columns")
        width = 2 if self.storage.levels or self.rows > 2 else 4
        self.arrange()
        whole = self.depth & -self.step
        first, last = (columns * task / writer.number("tasks") for task in (writer.first, writer.last))
        apart = (last - first + (width - 1)) / width
        with writer.loop(first, first + apart) as lowest:
            numbers = [(lowest + apart * each).at_most(last - 1) for each in range(width)]
            totals = [
                [writer.variable(writer.constant(0, FLOAT, self.lanes)) for _ in range(self.rows)] for _ in numbers
            ]
            starts = [writer.pointer("weights", BYTE) + column * self.stride for column in numbers]
            with writer.loop(0, whole * self.storage.bits >> 3, 4 * self.lanes) as offset:
                for start in starts:
                    (start + offset + _BYTES_AHEAD).prefetch()
                self.add_step(totals, numbers, [start + offset for start in starts], (offset >> 2) * self.fields, None)
            with writer.when(whole < self.depth):
                inside = writer.first_lanes((self.depth - whole + (self.fields - 1)) / self.fields, self.lanes)
                ends = [start + (whole * self.storage.bits >> 3) for start in starts]
                self.add_step(totals, numbers, ends, whole, inside)
            for column, sums in zip(numbers, totals, strict=True):
                for row, total in enumerate(sums):
                    (writer.pointer("result") + (columns * row + column)).store(total.get().reduce(operator.add))
        return writer.finish()

    def arrange(self) -> None:
        """Step by step, and then row by row. Zeros fill the last step."""
        writer, lanes, spacing = self.writer, self.lanes, self.fields if self.storage.levels else 1
        largest = writer.variable(writer.constant(0, FLOAT, lanes))
        with writer.loop(0, self.rows) as row, writer.loop(0, rounded_up(self.depth, self.step), self.step) as k:
            left = writer.pointer("left") + (row * writer.number("left stride") + k)
            with writer.loop(0, self.fields) as field:
                first = field if self.storage.levels else field * lanes
                offsets = writer.lane_numbers(lanes, np.int32) * spacing + first.astype(np.int32)
                inside = offsets < (self.depth - k).at_most(self.step).astype(np.int32)
                numbers = (left + (offsets if self.storage.levels else first)).load(lanes, inside)
                (self.arranged + (k * self.rows + row * self.step + field * lanes)).store(numbers)
                if self.storage.levels:
                    size = numbers.intrinsic("fabs")
                    largest.set(largest.get().at_least((size < math.inf).select(size, 0)))
        with writer.when(largest.get().reduce(Vector.at_least) > _HUGE):
            writer.leave(1)

    def add_step(
        self,
        totals: list[list[Variable]],
        columns: list[Vector],
        starts: list[Pointer],
        k: Vector,
        inside: Vector | None,
    ) -> None:
        """Levels are multiplied as they are, and their sum is scaled. Two columns take turns, so that neither waits."""
        left, levels = self.arranged + k * self.rows, self.storage.levels
        is_scaled_late = levels is not None and levels.rounding == FLOAT
        for first in range(0, len(columns), 2):
            pair = first, first + 1
            scales, readers = {}, []
            for each in pair:
                words = starts[each].view(np.uint32).load(self.lanes, inside)
                if levels:
                    scales[each], *zero_points = self.parameters(levels, columns[each], k, inside)
                    fields = levels.centred(words, *zero_points)
                    readers.append(fields if is_scaled_late else _rounded(fields, scales[each], levels))
                elif self.storage.dtype == FLOAT:
                    readers.append(iter([words.view(FLOAT)]))
                else:
                    readers.append(iter([half.widened(self.storage.dtype) for half in words.view(np.uint16).halves()]))
            sums = {} if is_scaled_late else {total: total.get() for each in pair for total in totals[each]}
            for field, vectors in enumerate(zip(*readers, strict=True)):
                for row in range(self.rows):
                    factor = (left + (row * self.step + field * self.lanes)).load(self.lanes)
                    for each, vector in zip(pair, vectors, strict=True):
                        total = totals[each][row]
                        sums[total] = vector.times_plus(factor, sums[total]) if total in sums else vector * factor
            for each in pair:
                for total in totals[each]:
                    total.set(sums[total].times_plus(scales[each], total.get()) if is_scaled_late else sums[total])

    def parameters(self, levels: Levels, column: Vector, k: Vector, inside: Vector | None) -> list[Vector]:
        """The scale of each word, and any zero point."""
        if inside is not None:
            tables = levels.parameters(column, self.writer.lane_numbers(self.lanes) * self.fields + k)
            return [table.load(self.lanes, inside) for table in tables]
        tables, blocks = levels.parameters(column, k), max(self.step // levels.run, 1)
        (tables[0] + 64).prefetch()
        spread = [lane * blocks // self.lanes for lane in range(self.lanes)]
        return [
            table.load(blocks).shuffle(spread) if blocks > 1 else table.load().spread(self.lanes) for table in tables
        ]


def _rounded(fields: Iterator[Vector], scales: Vector, levels: Levels) -> Iterator[Vector]:
    return ((field * scales).astype(levels.rounding) for field in fields)
