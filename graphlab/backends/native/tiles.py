"""The innermost loop of every generated product: a few rows times a panel that is two vectors wide."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from graphlab.backends.native.processor import Processor
from graphlab.backends.native.vectors import FLOAT, Pointer, Vector
from graphlab.backends.native.writer import Variable, Writer

VECTORS = 2
LINE = 64
"""The bytes in a line of the cache."""
SHORT_TILE = 4
"""The fewest rows whose sums keep the multipliers busy."""
_UNROLLED = 4

Tile: TypeAlias = list[list[Variable]]
"""The sums for each row, and for each vector of its columns."""


def panel_width(target: Processor) -> int:
    return VECTORS * target.lanes


def rounded_up(number: Vector, multiple: Vector | int) -> Vector:
    result: Vector = (number + multiple - 1) / multiple * multiple
    return result


def zero_tile(writer: Writer, rows: int, lanes: int) -> Tile:
    return [[writer.variable(writer.constant(0, FLOAT, lanes)) for _ in range(VECTORS)] for _ in range(rows)]


def add_products(tile: Tile, factors: Sequence[Pointer], vectors: Sequence[Vector]) -> None:
    """Add ``vectors`` to each row, times the number at that row's pointer."""
    for sums, factor in zip(tile, factors, strict=True):
        number = factor.load().spread(vectors[0].lanes)
        for total, vector in zip(sums, vectors, strict=True):
            total.set(number.times_plus(vector, total.get()))


def load_row(row: Pointer, lanes: int) -> list[Vector]:
    return [(row + part * lanes).load(lanes) for part in range(VECTORS)]


def store_row(row: Pointer, vectors: Sequence[Vector]) -> None:
    for part, vector in enumerate(vectors):
        (row + part * vector.lanes).store(vector)


def multiply_panel(
    target: Processor,
    rows: Vector,
    depth: Vector,
    left: tuple[Pointer, Vector | int],
    panel: tuple[Pointer, Vector | int],
    result: tuple[Pointer, Vector | int],
    addends: Sequence[tuple[Vector, Pointer, Vector]] = (),
    meanwhile: Callable[[], None] = lambda: None,
) -> None:
    """Each matrix comes with its rows' stride. Each of the ``addends`` is added in turn, if its condition holds.

    A row's products are the same whichever tile it falls in, and a tile with room to spare repeats the last row.
    ``meanwhile`` is written into the loop, to prefetch.
    """
    writer, lanes, tall = rows.writer, target.lanes, 6 if target.registers < 32 else 8
    done = writer.variable(writer.constant(0))

    def multiply(start: Vector, height: int) -> None:
        numbers = [(start + row).at_most(rows - 1) for row in range(height)]
        factors, tile = [left[0] + number * left[1] for number in numbers], zero_tile(writer, height, lanes)
        whole = depth & -_UNROLLED
        for is_added, addend, stride in addends:
            with writer.when(is_added):
                for number in numbers:
                    (addend + number * stride).prefetch()
        for first, last, step in (0, whole, _UNROLLED), (whole, depth, 1):
            with writer.loop(first, last, step) as k:
                here, below = [factor + k for factor in factors], panel[0] + k * panel[1]
                for _ in range((step > 1) * (2 if height == SHORT_TILE else 1)):  # Few rows leave few turns.
                    meanwhile()
                for ahead in range(step):
                    add_products(tile, [factor + ahead for factor in here], load_row(below + ahead * panel[1], lanes))
        for is_added, addend, stride in addends:
            with writer.when(is_added):
                for number, sums in zip(numbers, tile, strict=True):
                    for total, vector in zip(sums, load_row(addend + number * stride, lanes), strict=True):
                        total.set(total.get() + vector)
        for number, sums in zip(numbers, tile, strict=True):
            store_row(result[0] + number * result[1], [total.get() for total in sums])
        done.set(start + height)

    with writer.repeat(lambda: done.get() < rows):
        start = done.get()
        is_short = (rows - start <= SHORT_TILE) | ((rows - start > tall) & (rows - start <= 2 * SHORT_TILE))
        with writer.when(is_short):
            multiply(start, SHORT_TILE)
        with writer.when(is_short ^ True):
            multiply(start, tall)


def transposed_words(first: Pointer, stride: Vector, lanes: int) -> list[Vector]:
    """Four 32-bit words from each of ``lanes`` rows, as four vectors with a lane for each row."""

    def stacked(rows: range) -> Vector:
        if len(rows) == 1:
            row: Pointer = first + stride * rows[0]
            return row.view(FLOAT).load(4)
        half = len(rows) // 2
        return stacked(rows[:half]).shuffle(range(4 * len(rows)), stacked(rows[half:]))

    def mixed(a: Vector, b: Vector, order: tuple[int, ...]) -> Vector:
        """``order`` picks among four lanes of ``a`` and the same four of ``b``."""
        return a.shuffle([start + at % 4 + at // 4 * lanes for start in range(0, lanes, 4) for at in order], b)

    a, b, c, d = (stacked(range(row, lanes, 4)) for row in range(4))
    pairs = [(mixed(a, b, order), mixed(c, d, order)) for order in ((0, 4, 1, 5), (2, 6, 3, 7))]
    return [mixed(*pair, order).view(np.uint32) for pair in pairs for order in ((0, 1, 4, 5), (2, 3, 6, 7))]
