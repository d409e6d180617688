"""Reads weights in the form that they are stored in, as vectors of float32 with a lane for each column."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphlab.backends.native.tiles import VECTORS, load_row, transposed_words
from graphlab.backends.native.vectors import FLOAT, Pointer, Vector
from graphlab.backends.native.writer import Writer
from graphlab.ir.types import DType

BYTE = np.dtype(np.uint8)
CHUNK_BYTES = 16
"""How much of a column is read at a time, if its weights lie side by side."""
_EXPONENT, _MANTISSA_BITS = 0x7F800000, 23


@dataclass(frozen=True)
class Levels:
    """Unsigned integers, with the first in a byte's lowest bits, that stand for ``(level - zero_point) * scale``."""

    bits: int
    run: int
    """How many in a row are sure to have the same scale."""
    zero_point: int | DType
    """The one for all blocks, or the dtype in which each block has its own."""
    rounding: DType = FLOAT
    """What a weight is rounded to."""


@dataclass(frozen=True)
class Storage:
    """All that a kernel's code depends on in its weights."""

    dtype: DType
    is_transposed: bool
    """Whether the weights of a column lie side by side, as in ``[N, K]``."""
    levels: Levels | None = None

    @property
    def bits(self) -> int:
        return self.levels.bits if self.levels else 8 * self.dtype.itemsize

    @property
    def chunk(self) -> int:
        """How many rows are read at a time."""
        return 8 * CHUNK_BYTES // self.bits if self.is_transposed else 1


class Panel:
    """The weights of one tile of columns. ``stride`` is in bytes.

    The scales, and any zero points, lie tile by tile and then block by block. A block has ``2 ** block_shift`` rows.
    """

    def __init__(self, writer: Writer, storage: Storage, lanes: int, tile: Vector, column: Vector) -> None:
        self.writer, self.storage, self.lanes, self.tile = writer, storage, lanes, tile
        self.stride = writer.number("weights stride")
        across = self.stride if storage.is_transposed else storage.dtype.itemsize
        self.start: Pointer = writer.pointer("weights", BYTE) + column * across

    def address(self, k: Vector) -> Pointer:
        offset: Vector = k * self.storage.bits >> 3 if self.storage.is_transposed else k * self.stride
        return self.start + offset

    def rows(self, k: Vector) -> Iterator[list[Vector]]:
        """The chunk of rows that starts at ``k``."""
        if not self.storage.is_transposed:
            return iter([load_row(self.address(k).view(self.storage.dtype), self.lanes)])
        return map(list, zip(*(self.part(k, part) for part in range(VECTORS)), strict=True))

    def part(self, k: Vector, part: int) -> Iterator[Vector]:
        """One vector of each row in a chunk, from transposed weights."""
        words = transposed_words(self.address(k) + self.stride * (part * self.lanes), self.stride, self.lanes)
        if self.storage.levels:
            yield from self._dequantized(self.storage.levels, words, k, part)
        elif self.storage.dtype == FLOAT:
            yield from (word.view(FLOAT) for word in words)
        else:
            halves = (half for word in words for half in (word, word >> 16))
            yield from (half.astype(np.uint16).widened(self.storage.dtype) for half in halves)

    def parameters(self, name: str, dtype: DType, k: Vector) -> Pointer:
        block = self.tile * self.writer.number("blocks") + (k >> self.writer.number("block_shift"))
        offset: Vector = block * (VECTORS * self.lanes)
        return self.writer.pointer(name, dtype) + offset

    def _dequantized(self, levels: Levels, words: list[Vector], k: Vector, part: int) -> Iterator[Vector]:
        """One mask turns a level, where it lies in its word, into the float ``2 ** n + level``. So it takes no shift
        and no conversion, and subtracting ``2 ** n + zero_point`` is exact."""
        halves = (half | _EXPONENT for word in words for half in (word, word >> 16))
        fields = ((half, place) for half in halves for place in range(0, 16, levels.bits))
        for row, (half, place) in enumerate(fields):
            if row % levels.run == 0:
                scale = (self.parameters("scales", FLOAT, k + row) + part * self.lanes).load(self.lanes)
                if not isinstance(levels.zero_point, int):
                    zero_points = self.parameters("zero_points", levels.zero_point, k + row) + part * self.lanes
                    zero_point = zero_points.load(self.lanes).astype(FLOAT)
            power = _MANTISSA_BITS - place
            raised = (half & ((127 + power) << _MANTISSA_BITS | ((1 << levels.bits) - 1) << place)).view(FLOAT)
            if isinstance(levels.zero_point, int):
                centred = raised - (2.0**power + levels.zero_point)
            else:
                centred = raised - 2.0**power - zero_point
            yield (centred * scale).astype(levels.rounding)
