"""The launch for a walk: how its elements are shared among threads, and its sizes and strides as arguments."""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.backends.cupy.loops import Threads, code_for
from graphlab.backends.cupy.source import BLOCK, Launch, divisor, index_type, reach_of
from graphlab.backends.fusion.nests import Access, Nest
from graphlab.backends.fusion.walks import Walk
from graphlab.ops.reductions import LONGEST_RUNNING_SUM

WIDTH = 4
"""A thread takes so many neighbouring elements, which keeps more bytes in flight and saves index arithmetic."""
ALIGNMENT = 8 * WIDTH
"""A launch depends on its addresses only modulo this."""
_FEW_ELEMENTS = 1 << 16
_WARP, _LARGEST_BLOCK = 32, 1024
_TURNS = 8
"""A long row gets a thread for every so many turns of its loop."""


def launch_of(walk: Walk, addresses: Sequence[int]) -> Launch:
    """``addresses`` are where the walk's tensors begin. They decide how those are loaded, and no bit of a result."""
    axes, rows, length = [*walk.outer, *walk.inner], walk.rows, walk.length
    is_wide = walk.is_along_rows or (not walk.inner and rows >= _FEW_ELEMENTS)
    width = WIDTH if is_wide and walk.fastest.size % WIDTH == 0 else 1
    team = _team(length // width, walk.is_along_rows) if walk.inner else 1
    threads = max(BLOCK, team if walk.is_along_rows else team * _WARP)
    sizes, columns = tuple(axis.size for axis in axes), list(zip(*(axis.strides for axis in axes), strict=True))
    index = index_type(rows * length, *(reach_of(sizes, strides) for strides in columns))
    accesses = (_access(walk, number, address, width) for number, address in enumerate(addresses))
    nest = Nest.of(walk, accesses, length // team > LONGEST_RUNNING_SUM)
    code = code_for(nest, Threads(width, team, threads, index))
    numbers = [rows, length, *(number for axis in axes for number in (*divisor(axis.size), *axis.strides))]
    teams = rows if walk.inner else rows // width
    return Launch(code, -(-teams * team // threads), threads, tuple(map(index.type, numbers)))


def _team(turns: int, is_along_rows: bool) -> int:
    """How many threads share a row. Across memory, a warp takes as many rows, so that it reads neighbours."""
    many = _power_of_two(-(-turns // _TURNS))
    if not is_along_rows:
        return min(many, _LARGEST_BLOCK // _WARP)
    return min(max(many, min(_power_of_two(turns), _WARP)), _LARGEST_BLOCK)


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _access(walk: Walk, number: int, address: int, width: int) -> Access:
    if width == 1 or (step := walk.fastest.strides[number]) not in (0, 1):
        return "strided"
    others = [axis.strides[number] for axis in (*walk.outer, *walk.inner) if axis is not walk.fastest]
    is_aligned = address % (width * walk.tensors[number].dtype.itemsize) == 0 and all(x % width == 0 for x in others)
    return "repeated" if step == 0 else "contiguous" if is_aligned else "strided"
