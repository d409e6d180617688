"""Exact products of 8-bit matrices, for processors without VNNI.

Their quick instruction adds products in 16 bits, which holds those of any levels with weights whose positive ones sum
to 128 at most, and likewise the negative. Few neighbours exceed that. So the matrix is cut into small blocks, and a
block that does is listed several times, each with a share of its weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from graphlab.backends.base import Backend
from graphlab.backends.native.code import Code
from graphlab.backends.native.launch import Argument, Launch
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.threads import Team
from graphlab.backends.native.vectors import Vector
from graphlab.backends.native.writer import Writer
from graphlab.ir.types import Array, DType

SHORTEST_DEPTH = 8
_INT16, _INT32 = np.dtype(np.int16), np.dtype(np.int32)
_LARGEST_SUM = 128
_WORD = 4
"""The levels in a 32-bit lane. Its halves each get the sum of two products."""
_VECTORS, _TILE_ROWS, _BLOCK_ROWS = 2, 3, 192
_MULTIPLICATIONS = {1: 2, 2: 3}
"""For the number of words that a block is deep, whose products are added in 16 bits, the instructions they take."""
_INSTRUCTIONS = {
    8: ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    16: ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
}


@dataclass(frozen=True)
class Blocks:
    """A matrix as a list of blocks for each tile of columns."""

    target: Processor
    words: int
    weights: Array
    """Of int8, by block, word, column and level."""
    tops: Array
    """The row at which each block begins."""
    starts: Array
    """The number of each tile's first block, and then of all blocks."""
    sums: Array
    """Of each column."""

    @property
    def nbytes(self) -> int:
        return int(self.weights.nbytes + self.tops.nbytes + self.starts.nbytes + self.sums.nbytes)


def _cut(matrix: Array, words: int, width: int) -> tuple[Array, Array]:
    """By row of blocks, word, half, level, tile and column; and the tops. The last row moves up until it fits."""
    (depth, columns), height = matrix.shape, words * _WORD
    whole, tops = depth - depth % height, np.minimum(np.arange(0, depth, height, np.int32), depth - height)
    if whole < depth or columns % width:
        padded = np.zeros((len(tops) * height, columns + -columns % width), matrix.dtype)
        padded[:whole, :columns], padded[len(padded) - depth + whole :, :columns] = matrix[:whole], matrix[whole:]
        matrix = padded
    return matrix.reshape(len(tops), words, 2, 2, -1, width), tops


def _surplus(cut: Array) -> Array:
    """How many times more than once each block has to be listed, by row of blocks and tile."""
    positive, total = (each.sum((1, 3), _INT16) for each in (cut * (cut > 0), cut))
    surplus: Array = np.maximum(positive, positive - total - 1).max(1).max(2) // _LARGEST_SUM
    return surplus


def _share(blocks: Array) -> Array:
    """As much of each weight as fits, for blocks by word, half, level and column."""
    share = np.zeros_like(blocks)
    for sign, most in (1, _LARGEST_SUM - 1), (-1, _LARGEST_SUM):  # 128 itself is no int8.
        room = np.full_like(blocks[:, 0, :, 0], most)
        for word, level in np.ndindex(blocks.shape[1], 2):
            taken = np.clip(sign * blocks[:, word, :, level], 0, room)
            share[:, word, :, level] += sign * taken
            room -= taken
    return share


def _by_column(cut: Array) -> Array:
    """Blocks whose axes end in word, half, level and column, in the order that the kernel reads them."""
    packed = np.empty((*cut.shape[:-3], cut.shape[-1], _WORD), np.int8)
    for number, (half, level) in enumerate(np.ndindex(2, 2)):
        packed[..., number] = cut[..., half, level, :]
    return packed


def in_blocks(matrix: Array, target: Processor) -> Blocks:
    """``matrix`` holds integers within ±255, and has ``SHORTEST_DEPTH`` rows at least."""
    matrix = matrix.astype(_INT16) if matrix.dtype == np.uint8 else matrix
    width, choices = _VECTORS * target.lanes, []
    for words in 2, 1:
        cut, tops = _cut(matrix, words, width)
        surplus = _surplus(cut)
        choices.append(((1 + surplus.mean()) * _MULTIPLICATIONS[words] / words, words, cut, tops, surplus))
        if choices[0][0] <= _MULTIPLICATIONS[1]:
            break
    _, words, cut, tops, surplus = min(choices, key=lambda choice: choice[0])
    by_tile, (tiles, rows) = np.moveaxis(cut, 4, 0), np.nonzero(surplus.T)
    weights, rest = _by_column(by_tile), by_tile[tiles, rows].astype(_INT16)
    weights[tiles, rows] = _by_column(share := _share(rest))
    weights = weights.reshape(-1, *weights.shape[2:])
    lists = [(weights, np.tile(tops, len(by_tile)), np.repeat(np.arange(len(by_tile)), len(tops)))]
    while (is_left := (rest := rest - share).any((1, 2, 3, 4))).any():
        rest, tiles, rows = rest[is_left], tiles[is_left], rows[is_left]
        lists.append((_by_column(share := _share(rest)), tops[rows], tiles))
    weights, tops, tiles = map(np.concatenate, zip(*lists, strict=True))
    order = np.argsort(tiles, kind="stable")
    packed = Backend().allocate(weights.nbytes).view(np.int8).reshape(weights.shape)
    np.take(weights, order, 0, packed, "clip")
    starts = np.searchsorted(tiles[order], np.arange(len(by_tile) + 1))
    sums = cut.sum((1, 2, 3), _INT16).sum(0, _INT32)
    return Blocks(target, words, packed, tops[order], starts, sums)


def integer_product(
    blocks: Blocks,
    shape: tuple[int, int, int],
    dtype: DType,
    left: Argument,
    zero_point: Argument,
    result: Argument,
    team: Team,
) -> Launch:
    """``(left - zero_point) @ blocks``, in int32. The first two hold ``dtype``. ``shape`` is rows, depth, columns."""
    rows, depth, columns = shape
    arguments: dict[str, Argument] = {"left": left, "stride": depth, "zero point": zero_point, "result": result}
    arguments |= {"rows": rows, "columns": columns, "tiles": len(blocks.starts) - 1}
    arguments |= {name: getattr(blocks, name) for name in ("weights", "tops", "starts", "sums")}
    code = _code(blocks.target, blocks.words, dtype, 1 if rows == 1 else _TILE_ROWS)
    tasks = (rows + _BLOCK_ROWS - 1) // _BLOCK_ROWS * (len(blocks.starts) - 1)
    return Launch(code, tasks, team.for_work(blocks.weights.size * (rows + 4) // 32), arguments)


def _products(levels: list[Vector], weights: list[Vector]) -> Vector:
    """For each column, the sum of a block's products with one row."""
    writer, lanes = levels[0].writer, levels[0].lanes // _WORD
    of_bytes, of_halves = _INSTRUCTIONS[lanes]
    pairs = [writer.intrinsic(of_bytes, _INT16, 2 * lanes, *each) for each in zip(levels, weights, strict=True)]
    return writer.intrinsic(of_halves, _INT32, lanes, sum(pairs[1:], pairs[0]), pairs[0].literal(1))


@cache
def _code(target: Processor, words: int, dtype: DType, height: int) -> Code:
    """A task is a tile of columns, for up to ``_BLOCK_ROWS`` rows. Signed levels are shifted to unsigned ones."""
    writer, lanes, is_signed = Writer(), target.lanes, dtype == np.int8
    rows, columns, tiles = map(writer.number, ("rows", "columns", "tiles"))
    zero_point = writer.pointer("zero point", dtype).load().astype(_INT32) + 128 * is_signed
    bands = (rows + (_BLOCK_ROWS - 1)) / _BLOCK_ROWS
    with writer.loop(writer.first, writer.last) as task:
        tile, band = task % tiles, task / tiles
        top, bottom = rows * band / bands, rows * (band + 1) / bands
        first, last = ((writer.pointer("starts", np.int64) + tile + end).load() for end in range(2))
        places = [tile * (_VECTORS * lanes) + part * lanes for part in range(_VECTORS)]
        with writer.loop(top, bottom, height) as start:
            # Past the last row, that one is computed and stored again.
            numbers = [(start + row).at_most(bottom - 1) for row in range(height)]
            lefts = [writer.pointer("left", np.uint8) + number * writer.number("stride") for number in numbers]
            offsets = [-zero_point * (writer.pointer("sums", _INT32) + place).load(lanes) for place in places]
            totals = [[writer.variable(offset) for offset in offsets] for _ in lefts]
            with writer.loop(first, last) as block:
                depth = (writer.pointer("tops", _INT32) + block).load().astype(np.int64)
                at = writer.pointer("weights", _INT32) + block * (words * _VECTORS * lanes)
                weights = [(at + number * lanes).load(lanes).view(np.uint8) for number in range(words * _VECTORS)]
                for left, row in zip(lefts, totals, strict=True):
                    given = (((left + depth).view(_INT32) + word).load().spread(lanes) for word in range(words))
                    levels = [each.view(np.uint8) ^ 128 if is_signed else each.view(np.uint8) for each in given]
                    for part, total in enumerate(row):
                        total.set(total.get() + _products(levels, weights[part::_VECTORS]))
            is_whole = places[-1] + lanes <= columns
            for is_masked in False, True:
                with writer.when(is_whole ^ is_masked):
                    for number, row in zip(numbers, totals, strict=True):
                        for place, total in zip(places, row, strict=True):
                            mask = writer.first_lanes(columns - place, lanes) if is_masked else None
                            (writer.pointer("result", _INT32) + (number * columns + place)).store(total.get(), mask)
    return writer.finish(target)
