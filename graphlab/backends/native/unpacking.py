"""Reads weights in the form that they are stored in, as vectors of float32."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphlab.backends.native.tiles import load_row, transposed_words
from graphlab.backends.native.vectors import FLOAT, Pointer, Vector
from graphlab.backends.native.writer import Writer
from graphlab.ir.records import Record
from graphlab.ir.types import DType

BYTE = np.dtype(np.uint8)
CHUNK_BYTES = 16
"""If a column's weights lie side by side, they fill whole chunks of this size."""
LONGEST_RUN = 256
_EXPONENT, _MANTISSA_BITS = 0x7F800000, 23


class Levels(Record):
    """Unsigned integers, with the first in a byte's lowest bits, that stand for ``(level - zero_point) * scale``.

    Scales and zero points lie as ``(columns, blocks)``. A block has ``2 ** block_shift`` weights.
    """

    bits: int
    run: int
    """The length of a block, or ``LONGEST_RUN`` for any longer one."""
    zero_point: int | DType
    """The one for all blocks, or the dtype in which each block has its own."""
    rounding: DType = FLOAT
    """What a weight is rounded to."""

    def parameters(self, column: Vector, k: Vector) -> list[Pointer]:
        """Where the scale of a weight lies, and its zero point if that is not a number."""
        writer = k.writer
        offset = column * writer.number("blocks") + (k >> writer.number("block_shift"))
        tables = {"scales": FLOAT} if isinstance(self.zero_point, int) else {"scales": FLOAT, "zeros": self.zero_point}
        return [writer.pointer(name, dtype) + offset for name, dtype in tables.items()]

    def centred(self, words: Vector, zero_points: Vector | None = None) -> Iterator[Vector]:
        """Each field of 32-bit words, less its zero point.

        With every bit of the exponent set, one mask turns a field into the float ``2 ** n + level``. So it takes no
        shift and no conversion, and to subtract ``2 ** n`` plus a whole zero point is exact.
        """
        zero_point = self.zero_point if zero_points is None else zero_points.astype(FLOAT)
        assert isinstance(zero_point, int | Vector)
        is_whole = zero_points is None or zero_points.dtype == BYTE
        offsets = {place: 2.0 ** (_MANTISSA_BITS - place) for place in range(0, 16, self.bits)}
        totals = {place: zero_point + offset for place, offset in offsets.items() if is_whole}
        for half in words | _EXPONENT, words >> 16 | _EXPONENT:
            for place, offset in offsets.items():
                mask = (127 + _MANTISSA_BITS - place) << _MANTISSA_BITS | ((1 << self.bits) - 1) << place
                raised = (half & mask).view(FLOAT)
                yield raised - totals[place] if is_whole else raised - offset - zero_point


class Storage(Record):
    """All that a kernel's code depends on in its weights."""

    dtype: DType
    is_transposed: bool
    """Whether the weights of a column lie side by side, as in ``[N, K]``."""
    levels: Levels | None = None
    is_in_panels: bool = False
    """Whether it has been copied so that each tile of columns is one block of memory."""

    @property
    def bits(self) -> int:
        return self.levels.bits if self.levels else 8 * self.dtype.itemsize

    @property
    def chunk(self) -> int:
        """How many rows are read at a time."""
        return 8 * CHUNK_BYTES // self.bits if self.is_transposed else 1


class Panel:
    """The weights of one tile of columns, with a lane for each column. ``stride`` is in bytes."""

    def __init__(self, writer: Writer, storage: Storage, lanes: int, tile: Vector, column: Vector) -> None:
        self.writer, self.storage, self.lanes, self.column = writer, storage, lanes, column
        self.stride = writer.number("weights stride")
        across = self.stride if storage.is_transposed else storage.dtype.itemsize
        offset = tile * writer.number("depth") * self.stride if storage.is_in_panels else column * across
        self.start: Pointer = writer.pointer("weights", BYTE) + offset

    def address(self, k: Vector) -> Pointer:
        offset: Vector = k * self.storage.bits >> 3 if self.storage.is_transposed else k * self.stride
        return self.start + offset

    def row(self, k: Vector) -> list[Vector]:
        """Of weights that are not transposed."""
        return load_row(self.address(k).view(self.storage.dtype), self.lanes)

    def chunk(self, k: Vector, part: Vector) -> Iterator[Vector]:
        """Of transposed weights: one vector from each of the rows in the chunk that starts at ``k``."""
        levels, dtype, first = self.storage.levels, self.storage.dtype, part * self.lanes
        for number, words in enumerate(
            transposed_words(self.address(k) + self.stride * first, self.stride, self.lanes)
        ):
            if levels:
                if (row := number * 32 // levels.bits) % levels.run == 0:
                    columns = self.writer.lane_numbers(self.lanes) + (self.column + first)
                    scales, *zero_points = (table.load() for table in levels.parameters(columns, k + row))
                yield from ((each * scales).astype(levels.rounding) for each in levels.centred(words, *zero_points))
            elif dtype == FLOAT:
                yield words.view(FLOAT)
            else:
                yield from (half.astype(np.uint16).widened(dtype) for half in (words, words >> 16))
