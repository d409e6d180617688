"""Several copies as one launch. A loop makes some in every iteration, and each launch costs more than a small copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from graphlab.backends.cupy.functions import Functions
from graphlab.backends.cupy.source import BLOCK, INT, Launch, kernel_code
from graphlab.ir.types import Array

_WORD, _MOST_BYTES, _MOST_COPIES = 4, 1 << 20, 16


class _Copy(NamedTuple):
    target: int
    source: int
    size: int

    def clashes_with(self, other: _Copy) -> bool:
        """Whether one writes where the other reads or writes."""
        starts = (self.target, other.target), (self.target, other.source), (self.source, other.target)
        return any(ours < theirs + other.size and theirs < ours + self.size for ours, theirs in starts)


def copy_each(functions: Functions, pairs: Iterable[tuple[Array, Array]]) -> None:
    """The same as ``target[...] = source`` for each pair in turn."""
    waiting: list[_Copy] = []
    for target, source in pairs:
        copy = _Copy(target.data.ptr, source.data.ptr, target.nbytes)
        is_plain = target.flags.c_contiguous and source.flags.c_contiguous and not any(x % _WORD for x in copy)
        is_plain = is_plain and 0 < copy.size <= _MOST_BYTES
        if not is_plain or len(waiting) == _MOST_COPIES or any(map(copy.clashes_with, waiting)):
            _launch(functions, waiting)
            waiting = []
        if is_plain:
            waiting.append(copy)
        else:
            target[...] = source
    _launch(functions, waiting)


def _launch(functions: Functions, copies: Sequence[_Copy]) -> None:
    if copies:
        counts = tuple(INT.type(copy.size // _WORD) for copy in copies)
        launch = Launch(_code(len(copies)), -(-int(max(counts)) // BLOCK), BLOCK, counts)
        functions.bind(launch, [address for copy in copies for address in copy[:2]])()


@cache
def _code(count: int) -> str:
    numbers = range(count)
    parameters = [*(f"int* target{n}, const int* source{n}" for n in numbers), *(f"int count{n}" for n in numbers)]
    body = [f"const Index at = blockIdx.x * {BLOCK} + threadIdx.x;"]
    body += [f"const int word{n} = at < count{n} ? source{n}[at] : 0;" for n in numbers]
    body += [f"if (at < count{n}) target{n}[at] = word{n};" for n in numbers]
    return kernel_code(INT, parameters, body)
