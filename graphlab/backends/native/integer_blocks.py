"""Packs a matrix for exact 8-bit products on processors without VNNI.

Their quick instruction adds products in 16 bits. Those hold the sum for any levels, if the positive weights in it add
up to 128 at most, and likewise the negative. Few neighbours exceed that. So the matrix is cut into small blocks, and a
block that does is listed several times, each with a share of its weights.
"""

from __future__ import annotations

import numpy as np

from graphlab.backends.base import Backend
from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.launch import Argument, Launch, bind_launches
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.threads import Team
from graphlab.backends.native.vectors import INDEX, Vector
from graphlab.backends.native.writer import Writer
from graphlab.ir.records import Record
from graphlab.ir.types import Array, DType

INT16, INT32 = np.dtype(np.int16), np.dtype(np.int32)
WORD = 4
"""The levels in a 32-bit lane. Its halves each get the sum of two products."""
SHORTEST_DEPTH = 2 * WORD
VECTORS = 2
"""Across a tile of columns."""
_HIGHEST, _LOWEST = 127, -128
_COSTS = {2: 3, 1: 2}
"""The multiplications for a block that is so many words deep. The words' sums are added in 16 bits too."""


class Blocks(Record):
    """A matrix as a list of blocks for each tile of columns."""

    target: Processor
    words: int
    weights: Array
    """By block, word, column and level."""
    tops: Array
    """The row at which each block begins."""
    starts: Array
    """The number of each tile's first block, and then of all blocks."""
    sums: Array
    """Of each column."""

    @property
    def arrays(self) -> dict[str, Array]:
        return {"weights": self.weights, "tops": self.tops, "starts": self.starts, "sums": self.sums}


def in_blocks(matrix: Array, target: Processor, team: Team) -> Blocks:
    """``matrix`` holds integers within ±255, and has ``SHORTEST_DEPTH`` rows at least."""
    width = VECTORS * target.lanes
    padding = -matrix.shape[1] % width
    matrix = np.ascontiguousarray(np.pad(matrix, [(0, 0), (0, padding)]) if padding else matrix)
    depth, columns = matrix.shape

    def run(words: int, **given: Argument) -> None:
        arguments = {"matrix": matrix, "depth": depth, "columns": columns, **given}
        launch = Launch(_code(target, matrix.dtype, words, "sums" in given), columns // width, team, arguments)
        bind_launches([launch], {}, matrix)()

    counts: dict[int, Array] = {}
    for words in _COSTS:
        counts[words] = np.zeros(columns // width, INDEX)
        run(words, counts=counts[words])
        if counts[words].mean() * _COSTS[words] <= depth / WORD * _COSTS[1]:  # Shallower blocks cannot be quicker.
            break
    words = min(counts, key=lambda words: counts[words].sum() * _COSTS[words])
    starts = np.concatenate([[0], counts[words].cumsum()])
    weights = Backend().allocate(int(starts[-1]) * words * WORD * width)
    blocks = Blocks(target, words, weights, np.empty(starts[-1], INT32), starts, np.empty(columns, INT32))
    run(words, **blocks.arrays)
    return blocks


def _copies(rows: list[Vector]) -> Vector:
    """How many times a block has to be listed."""
    most = rows[0].literal(1)
    for half in range(2):
        added = [row for number, row in enumerate(rows) if number // 2 % 2 == half]
        positive, total = (sum(each[1:], each[0]) for each in ([row.at_least(0) for row in added], added))
        most = most.at_least((positive + (_HIGHEST - 1)) / _HIGHEST).at_least(
            (total - positive + (_LOWEST + 1)) / _LOWEST
        )
    return most.reduce(Vector.at_least).astype(INDEX)


def _shares(rows: list[Vector]) -> list[Vector]:
    """As much of each weight as fits."""
    highest, lowest = ([rows[0].literal(limit)] * 2 for limit in (_HIGHEST, _LOWEST))
    shares = []
    for number, row in enumerate(rows):
        half = number // 2 % 2
        shares.append(share := row.at_most(highest[half]).at_least(lowest[half]))
        highest[half], lowest[half] = highest[half] - share.at_least(0), lowest[half] - share.at_most(0)
    return shares


@cached_code
def _code(target: Processor, dtype: DType, words: int, is_packing: bool) -> Code:
    """A task is a tile, whose blocks it packs or counts. The last moves up until it fits, and begins with zeros."""
    writer, width, height = Writer(), VECTORS * target.lanes, words * WORD
    depth, columns = writer.number("depth"), writer.number("columns")
    with writer.loop(writer.first, writer.last) as tile:
        block = writer.variable((writer.pointer("starts", INDEX) + tile).load() if is_packing else writer.constant(0))
        sums = writer.variable(writer.constant(0, INT32, width))
        with writer.loop(0, depth, height) as first:
            top = first.at_most(depth - height)
            places = (writer.pointer("matrix", dtype) + ((top + row) * columns + tile * width) for row in range(height))
            rows = [(top + row >= first).select(at.load(width).astype(INT16), 0) for row, at in enumerate(places)]
            start, stop = block.get(), block.get() + _copies(rows)
            block.set(stop)
            if is_packing:
                sums.set(sums.get() + sum(rows[1:], rows[0]).astype(INT32))
                rests = [writer.variable(row) for row in rows]
                with writer.loop(start, stop) as number:
                    shares = _shares([rest.get() for rest in rests])
                    for rest, share in zip(rests, shares, strict=True):
                        rest.set(rest.get() - share)
                    halves = [shares[row] & 255 | shares[row + 1] << 8 for row in range(0, height, 2)]
                    mixed = [lane // 2 + lane % 2 * width for lane in range(2 * width)]
                    for word in range(words):
                        place = writer.pointer("weights", INT16) + (number * words + word) * (2 * width)
                        place.store(halves[2 * word].shuffle(mixed, halves[2 * word + 1]))
                    (writer.pointer("tops", INT32) + number).store(top)
        if is_packing:
            (writer.pointer("sums", INT32) + tile * width).store(sums.get())
        else:
            (writer.pointer("counts", INDEX) + tile).store(block.get())
    return writer.finish(target)
