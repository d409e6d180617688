"""Matrix products that read their weights as they lie, in 32, 16, 8, 4 or 2 bits, and compute in float32.

The last tile of columns is moved left until it fits, and stores only the columns that are its own.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from graphlab.backends.native.code import Code
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.tiles import (
    LINE,
    SHORT_TILE,
    VECTORS,
    add_products,
    load_row,
    multiply_panel,
    panel_width,
    rounded_up,
    store_row,
    zero_tile,
)
from graphlab.backends.native.unpacking import CHUNK_BYTES, Panel, Storage
from graphlab.backends.native.vectors import FLOAT, Vector
from graphlab.backends.native.writer import Writer

PANEL_DEPTH = 256
_BLOCK_ROWS = 288
_STREAMS = 8
"""How many rows of weights are read side by side, when there is little to compute on them."""


class _Product:
    """``result = left @ weights``. Each of the ``tasks`` is an equal share of the work."""

    def __init__(self, target: Processor, storage: Storage) -> None:
        self.writer = writer = Writer()
        self.storage, self.lanes, self.width = storage, target.lanes, panel_width(target)
        self.depth, self.columns = writer.number("depth"), writer.number("columns")
        self.left, self.left_stride = writer.pointer("left"), writer.number("left stride")
        self.tiles = (self.columns + (self.width - 1)) / self.width

    def share(self, work: Vector) -> tuple[Vector, Vector]:
        writer = self.writer
        return work * writer.first / writer.number("tasks"), work * writer.last / writer.number("tasks")

    def column(self, tile: Vector) -> Vector:
        column: Vector = (tile * self.width).at_most(self.columns - self.width)
        return column

    def panel(self, tile: Vector) -> Panel:
        return Panel(self.writer, self.storage, self.lanes, tile, self.column(tile))

    def store(self, row: Vector | int, tile: Vector, vectors: list[Vector], adds: Vector | None = None) -> None:
        """Where it ``adds``, the result holds the sums over the earlier rows of weights."""
        writer, column = self.writer, self.column(tile)
        place = writer.pointer("result") + (self.columns * row + column)
        if adds is not None:
            sums = [writer.variable(vector) for vector in vectors]
            with writer.when(adds):
                for total, earlier in zip(sums, load_row(place, self.lanes), strict=True):
                    total.set(total.get() + earlier)
            vectors = [total.get() for total in sums]
        overlap = tile * self.width - column
        with writer.when(overlap.equal(0)):
            store_row(place, vectors)
        with writer.when(overlap > 0):
            for part, vector in enumerate(vectors):
                (place + part * self.lanes).store(
                    vector, writer.first_lanes(overlap - part * self.lanes, self.lanes) ^ True
                )


@cache
def few_rows_by_columns(target: Processor, storage: Storage, rows: int) -> Code:
    """For transposed weights whose depth is in whole chunks. Each tile is finished while the next is fetched."""
    product = _Product(target, storage)
    writer, lanes, step = product.writer, target.lanes, product.width * CHUNK_BYTES
    lefts = [product.left + product.left_stride * row for row in range(rows)]
    with writer.loop(*product.share(product.tiles)) as tile:
        panel, turns = product.panel(tile), [zero_tile(writer, rows, lanes) for _ in range(2 if rows < 3 else 1)]
        ahead = writer.variable(panel.stride * product.width)
        with writer.loop(0, product.depth, storage.chunk) as k:
            for offset in range(0, step, LINE):
                (panel.start + ahead.get() + offset).prefetch()
            ahead.set(ahead.get() + step)
            if storage.levels:
                (panel.parameters("scales", FLOAT, k) + 16 * product.width).prefetch()
            here = [left + k for left in lefts]
            for row, vectors in enumerate(panel.rows(k)):
                add_products(turns[row % len(turns)], [left + row for left in here], vectors)
        for row in range(rows):
            sums = [[turn[row][part].get() for turn in turns] for part in range(VECTORS)]
            product.store(row, tile, [sum(parts[1:], parts[0]) for parts in sums])
    return writer.finish()


@cache
def few_rows_by_rows(target: Processor, storage: Storage, rows: int) -> Code:
    """For weights that lie row by row. A thread sweeps its columns a few rows at a time, so memory is read in order."""
    product = _Product(target, storage)
    writer, (first, last) = product.writer, product.share(product.tiles)
    lefts = [product.left + product.left_stride * row for row in range(rows)]
    whole = product.depth & -_STREAMS
    for start, stop, step in (0, whole, _STREAMS), (whole, product.depth, 1):
        with writer.loop(start, stop, step) as k, writer.loop(first, last) as tile:
            panel, sums, here = product.panel(tile), zero_tile(writer, rows, target.lanes), [x + k for x in lefts]
            for row in range(step):
                for offset in range(0, product.width * storage.dtype.itemsize, LINE):
                    (panel.address(k + (row + _STREAMS)) + offset).prefetch()
                add_products(sums, [left + row for left in here], next(panel.rows(k + row)))
            for row in range(rows):
                product.store(row, tile, [total.get() for total in sums[row]], k > 0)
    return writer.finish()


@contextmanager
def _blocks(product: _Product) -> Iterator[tuple[Vector, Vector, Vector, Vector]]:
    """This thread's blocks of rows: the first row, how many, and the range of tiles."""
    writer, tiles = product.writer, product.tiles
    rows = writer.number("rows")
    height = rounded_up(rows / ((rows + (_BLOCK_ROWS - 1)) / _BLOCK_ROWS), 3 * SHORT_TILE)
    first, last = product.share((rows + height - 1) / height * tiles)
    with writer.loop(first / tiles, (last + tiles - 1) / tiles) as block:
        start = block * height
        yield (
            start,
            (rows - start).at_most(height),
            (first - block * tiles).at_least(0),
            (last - block * tiles).at_most(tiles),
        )


@cache
def many_rows(target: Processor, storage: Storage) -> Code:
    """Each panel is unpacked to float32 on the stack, and the next one is fetched while it is multiplied."""
    product = _Product(target, storage)
    writer, width = product.writer, product.width
    unpacked = writer.local(FLOAT, PANEL_DEPTH * width)
    with _blocks(product) as (start, rows, first, last), writer.loop(0, product.depth, PANEL_DEPTH) as top:
        depth = (product.depth - top).at_most(PANEL_DEPTH)
        with writer.loop(first, last) as tile:
            panel = product.panel(tile)
            with writer.loop(0, depth, storage.chunk) as k:
                for row, vectors in enumerate(panel.rows(top + k)):
                    store_row(unpacked + k * width + row * width, vectors)
            is_last = tile + 1 >= last
            following = product.panel(is_last.select(first, tile + 1)).address(is_last.select(top + PANEL_DEPTH, top))
            fetched = writer.variable(writer.constant(0))

            def fetch() -> None:
                line = fetched.get()
                if storage.is_transposed:
                    most = PANEL_DEPTH * storage.bits // 8 - 1
                    (following + (line & (width - 1)) * panel.stride + (line / width * LINE).at_most(most)).prefetch()
                else:
                    (following + line.at_most(PANEL_DEPTH - 1) * panel.stride).prefetch()
                fetched.set(line + 1)

            multiply_panel(
                target,
                rows,
                depth,
                (product.left + (start * product.left_stride + top), product.left_stride),
                (unpacked, width),
                lambda row, vectors: product.store(start + row, tile, vectors, top > 0),
                fetch,
            )
    return writer.finish()
