"""Exact products of 8-bit matrices, for processors without VNNI. ``integer_blocks`` says how."""

from __future__ import annotations

import numpy as np

from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.integer_blocks import INT16, INT32, VECTORS, WORD, Blocks
from graphlab.backends.native.launch import Argument, Launch
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.threads import Team
from graphlab.backends.native.vectors import Vector
from graphlab.backends.native.writer import Writer
from graphlab.ir.types import DType

_TILE_ROWS, _BLOCK_ROWS = 3, 192
_INSTRUCTIONS = {
    8: ("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
    16: ("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
}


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
    arguments |= blocks.arrays
    code = _code(blocks.target, blocks.words, dtype, 1 if rows == 1 else _TILE_ROWS)
    tasks = (rows + _BLOCK_ROWS - 1) // _BLOCK_ROWS * (len(blocks.starts) - 1)
    return Launch(code, tasks, team.for_work(blocks.weights.size * (rows + 4) // 32), arguments)


def _products(levels: list[Vector], weights: list[Vector]) -> Vector:
    """For each column, the sum of a block's products with one row."""
    writer, lanes = levels[0].writer, levels[0].lanes // WORD
    of_bytes, of_halves = _INSTRUCTIONS[lanes]
    pairs = [writer.intrinsic(of_bytes, INT16, 2 * lanes, *each) for each in zip(levels, weights, strict=True)]
    return writer.intrinsic(of_halves, INT32, lanes, sum(pairs[1:], pairs[0]), pairs[0].literal(1))


@cached_code
def _code(target: Processor, words: int, dtype: DType, height: int) -> Code:
    """A task is a tile of columns, for up to ``_BLOCK_ROWS`` rows. Signed levels are shifted to unsigned ones."""
    writer, lanes, is_signed = Writer(), target.lanes, dtype == np.int8
    rows, columns, tiles = map(writer.number, ("rows", "columns", "tiles"))
    zero_point = writer.pointer("zero point", dtype).load().astype(INT32) + 128 * is_signed
    bands = (rows + (_BLOCK_ROWS - 1)) / _BLOCK_ROWS
    with writer.loop(writer.first, writer.last) as task:
        tile, band = task % tiles, task / tiles
        top, bottom = rows * band / bands, rows * (band + 1) / bands
        first, last = ((writer.pointer("starts", np.int64) + tile + end).load() for end in range(2))
        places = [tile * (VECTORS * lanes) + part * lanes for part in range(VECTORS)]
        with writer.loop(top, bottom, height) as start:
            # Past the last row, that one is computed and stored again.
            numbers = [(start + row).at_most(bottom - 1) for row in range(height)]
            lefts = [writer.pointer("left", np.uint8) + number * writer.number("stride") for number in numbers]
            offsets = [-zero_point * (writer.pointer("sums", INT32) + place).load(lanes) for place in places]
            totals = [[writer.variable(offset) for offset in offsets] for _ in lefts]
            with writer.loop(first, last) as block:
                depth = (writer.pointer("tops", INT32) + block).load().astype(np.int64)
                at = writer.pointer("weights", INT32) + block * (words * VECTORS * lanes)
                weights = [(at + number * lanes).load(lanes).view(np.uint8) for number in range(words * VECTORS)]
                for left, row in zip(lefts, totals, strict=True):
                    given = (((left + depth).view(INT32) + word).load().spread(lanes) for word in range(words))
                    levels = [each.view(np.uint8) ^ 128 if is_signed else each.view(np.uint8) for each in given]
                    for part, total in enumerate(row):
                        total.set(total.get() + _products(levels, weights[part::VECTORS]))
            is_whole = places[-1] + lanes <= columns
            for is_masked in False, True:
                with writer.when(is_whole ^ is_masked):
                    for number, row in zip(numbers, totals, strict=True):
                        for place, total in zip(places, row, strict=True):
                            mask = writer.first_lanes(columns - place, lanes) if is_masked else None
                            (writer.pointer("result", INT32) + (number * columns + place)).store(total.get(), mask)
    return writer.finish(target)
