"""Matrix products that read their weights as they lie, in 32, 16, 8, 4 or 2 bits, and compute in float32.

The last tile of columns is moved left until it fits, and stores only the columns that are its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.processor import Processor
from graphlab.backends.native.tiles import (
    LINE,
    VECTORS,
    add_products,
    load_row,
    multiply_panel,
    panel_width,
    rounded_up,
    store_row,
    zero_tile,
)
from graphlab.backends.native.unpacking import Panel, Storage
from graphlab.backends.native.vectors import FLOAT, Pointer, Vector
from graphlab.backends.native.writer import Writer

MOST_ADDENDS = 2
"""A bias and a residual, which ``many_rows`` adds before it stores a tile."""
_BLOCK_ROWS, _BLOCK_FLOATS = 288, 96 * 1024
"""A block of the left matrix stays in the second cache while the panels pass."""
_PACKED_DEPTH, _UNPACKED_DEPTH = 1024, 512
_BYTES_AHEAD, _SWEEP = 256, 4096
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

    def place(self, row: Vector | int, tile: Vector) -> Pointer:
        offset: Vector = self.columns * row + self.column(tile)
        return self.writer.pointer("result") + offset

    def store(self, row: Vector | int, tile: Vector, vectors: list[Vector], adds: Vector | None = None) -> None:
        """Where it ``adds``, the result holds the sums over the earlier rows of weights."""
        writer, column, place = self.writer, self.column(tile), self.place(row, tile)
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


@cached_code
def partial_sums(target: Processor, storage: Storage, rows: int) -> Code:
    """For a few rows, and weights that lie row by row. Threads share the depth, in a fixed number of ``parts``.

    If they shared the columns, each would read memory in short pieces, at half the speed.
    """
    product = _Product(target, storage)
    writer, width, parts = product.writer, product.width, product.writer.number("parts")
    lefts, tile_bytes = [product.left + product.left_stride * row for row in range(rows)], width * storage.bits // 8
    sweeps, height = (
        (product.columns + (_SWEEP - 1)) / _SWEEP,
        rounded_up((product.depth + parts - 1) / parts, _STREAMS),
    )
    with writer.loop(*product.share(parts * sweeps)) as task:
        part, sweep = task / sweeps, task % sweeps
        first, last = (product.tiles * each / sweeps for each in (sweep, sweep + 1))
        top, bottom = ((height * each).at_most(product.depth) for each in (part, part + 1))
        apart, tiles_ahead = (bottom - top) / _STREAMS, (last - first).at_most(_BYTES_AHEAD // tile_bytes)
        waiting = writer.pointer("sums") + part * product.tiles * (rows * width)
        with writer.loop(first * (rows * width), last * (rows * width), target.lanes) as index:
            (waiting + index).store(writer.constant(0, FLOAT, target.lanes))
        for start, stop, streams in (top, top + apart, _STREAMS), (top + apart * _STREAMS, bottom, 1):
            with writer.loop(start, stop) as k, writer.loop(first, last) as tile:
                panel, sums, wraps = (
                    product.panel(tile),
                    zero_tile(writer, rows, target.lanes),
                    tile + tiles_ahead >= last,
                )
                ahead = wraps.select((first - last) * tile_bytes + panel.stride, 0) + tiles_ahead * tile_bytes
                for here in (k + apart * stream for stream in range(streams)):
                    for offset in range(0, tile_bytes, LINE):
                        (panel.address(here) + ahead + offset).prefetch()
                    add_products(sums, [left + here for left in lefts], panel.row(here))
                for row, totals in enumerate(sums):
                    place = waiting + (tile * rows + row) * width
                    earlier = zip(totals, load_row(place, target.lanes), strict=True)
                    store_row(place, [total.get() + vector for total, vector in earlier])
    return writer.finish()


@cached_code
def total_sums(target: Processor) -> Code:
    """Adds up what ``partial_sums`` has left."""
    product = _Product(target, Storage(FLOAT, False))
    writer, rows = product.writer, product.writer.number("rows")
    with writer.loop(*product.share(product.tiles)) as tile, writer.loop(0, rows) as row:
        (totals,) = zero_tile(writer, 1, target.lanes)
        with writer.loop(0, writer.number("parts")) as part:
            place = writer.pointer("sums") + ((part * product.tiles + tile) * rows + row) * product.width
            for total, vector in zip(totals, load_row(place, target.lanes), strict=True):
                total.set(total.get() + vector)
        product.store(row, tile, [total.get() for total in totals])
    return writer.finish()


@contextmanager
def _blocks(product: _Product, depth: Vector) -> Iterator[tuple[Vector, Vector, Vector, Vector]]:
    """This thread's blocks of rows: the first row, how many, and the range of tiles."""
    writer, tiles, rows = product.writer, product.tiles, product.writer.number("rows")
    most = (_BLOCK_FLOATS / depth).at_most(_BLOCK_ROWS).at_most(writer.number("most rows") + 1)
    height = _even_part(rows, most & -2, 2)
    first, last = product.share((rows + height - 1) / height * tiles)
    with writer.loop(first / tiles, (last + tiles - 1) / tiles) as block:
        start, earlier = block * height, block * tiles
        yield start, (rows - start).at_most(height), (first - earlier).at_least(0), (last - earlier).at_most(tiles)


def _even_part(whole: Vector, most: Vector | int, multiple: int) -> Vector:
    """The size of as few nearly equal parts as may be. ``most`` is a multiple too."""
    parts = (whole + most - 1) / most
    return rounded_up((whole + parts - 1) / parts, multiple)


@cached_code
def many_rows(target: Processor, storage: Storage) -> Code:
    """While a panel is multiplied, the next is fetched. Weights that are not in panels are unpacked on the stack."""
    product = _Product(target, storage)
    writer, width = product.writer, product.width
    edge = writer.local(FLOAT, _BLOCK_ROWS * width)
    step = _even_part(product.depth, _PACKED_DEPTH if storage.is_in_panels else _UNPACKED_DEPTH, 64)
    with _blocks(product, step) as (start, rows, first, last), writer.loop(0, product.depth, step) as top:
        depth, left = (product.depth - top).at_most(step), product.left + (start * product.left_stride + top)
        with writer.loop(first, last) as tile:
            panel, is_last = product.panel(tile), tile + 1 >= last
            floats = panel.address(top).view(FLOAT) if storage.is_in_panels else _unpacked(panel, top, depth)
            following, below = product.panel(is_last.select(first, tile + 1)), is_last.select(top + step, top)
            if storage.levels:
                with writer.loop(following.column, following.column + width) as column:
                    storage.levels.parameters(column, below)[0].prefetch(2)
            is_edge, inside = product.column(tile) < tile * width, product.place(start, tile)
            result = writer.pointer(is_edge.select(edge.address(), inside.address()))
            multiply_panel(
                target,
                rows,
                depth,
                (left, product.left_stride),
                (floats, width),
                (result, is_edge.select(rows.literal(width), product.columns)),
                [((top > 0) & (is_edge ^ True), inside, product.columns), *_addends(product, start, tile, top + step)],
                _fetcher(panel, following.address(below), step),
            )
            with writer.when(is_edge), writer.loop(0, rows) as row:
                product.store(start + row, tile, load_row(edge + row * width, target.lanes), top > 0)
    return writer.finish()


def _addends(product: _Product, row: Vector, tile: Vector, bottom: Vector) -> Iterator[tuple[Vector, Pointer, Vector]]:
    """They come after the last rows of weights, so that a sum is rounded as it is in a step of its own."""
    writer = product.writer
    for number in range(MOST_ADDENDS):
        stride = writer.number(f"addend {number} stride")
        is_added = (writer.number("addends") > number) & (bottom >= product.depth)
        yield is_added, writer.pointer(f"addend {number}") + (row * stride + product.column(tile)), stride


def _unpacked(panel: Panel, top: Vector, depth: Vector) -> Pointer:
    writer, width = panel.writer, VECTORS * panel.lanes
    floats = writer.local(FLOAT, _UNPACKED_DEPTH * width)
    with writer.loop(0, depth, panel.storage.chunk) as k:
        here = floats + k * width
        if panel.storage.is_transposed:
            with writer.loop(0, VECTORS) as part:
                for row, vector in enumerate(panel.chunk(top + k, part)):
                    (here + part * panel.lanes + row * width).store(vector)
        else:
            store_row(here, panel.row(top + k))
    return floats


def _fetcher(panel: Panel, start: Pointer, depth: Vector) -> Callable[[], None]:
    """Each call fetches one more line of ``depth`` rows of weights that lie like ``panel``, until all have come."""
    storage, width = panel.storage, VECTORS * panel.lanes
    count, lines = panel.writer.variable(depth.literal(0)), depth * (width * storage.bits) / (8 * LINE)
    last = lines + width if storage.is_transposed else lines - 1 if storage.is_in_panels else depth - 1

    def fetch() -> None:
        line = count.get()
        if storage.is_transposed:
            (start + (line & (width - 1)) * panel.stride + (line & -width) * (LINE // width)).prefetch(2)
        else:
            (start + line * (LINE if storage.is_in_panels else panel.stride)).prefetch(2)
        count.set((line + 1).at_most(last))

    return fetch
