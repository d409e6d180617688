"""Makes a frame's native calls without Python between them, by walking a table with a row for each."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import cache

import numpy as np

from graphlab.backends.base import Call
from graphlab.backends.native.processor import BASELINE
from graphlab.backends.native.vectors import INDEX
from graphlab.backends.native.writer import STATUS, Writer
from graphlab.backends.stages import NativeCall, Runner, c_function

_PAUSE_CYCLES = 100_000_000
"""Some 40 ms, after which Python gets to see a signal such as Ctrl-C."""


class _Column(IntEnum):
    """A call of Python's has no function, and one that can fail has no jump."""

    FUNCTION, JUMP, STATUS, FIRST, SECOND, THIRD, FOURTH = range(7)


_PYTHON = (0,) * len(_Column)


@cache
def _walk_address() -> int:
    """Of ``int walk(int64 *table, int64 start, int64 stop)``, which gives the next row, or the complement of the
    row that failed."""
    writer = Writer()
    began, position = writer.intrinsic("readcyclecounter", INDEX, 1), writer.variable(writer.first)
    with writer.loop(0, np.iinfo(INDEX).max):
        number = position.get()
        row = writer.arguments + number * len(_Column)
        elapsed = (writer.intrinsic("readcyclecounter", INDEX, 1) - began).astype(np.uint64)
        with writer.when(number >= writer.last):
            writer.leave(number)
        function, jump, _, *arguments = ((row + int(column)).load() for column in _Column)
        with writer.when(function.equal(0) | (elapsed > _PAUSE_CYCLES)):
            writer.leave(number)
        status = writer.call(function, STATUS, *arguments).astype(INDEX)
        with writer.when(status.not_equal(0) & jump.equal(0)):
            (row + _Column.STATUS).store(status)
            writer.leave(number ^ -1)
        position.set(number + status.not_equal(0).select(jump, 1))
    return writer.finish(BASELINE).address


class NativeRunner(Runner):
    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__(calls)
        rows = [
            (call.function, 0 if call.failure else call.jump, 0, *call.arguments)
            if isinstance(call, NativeCall)
            else _PYTHON
            for call in calls
        ]
        self._table = np.array(rows, np.int64)
        self._address, self._walk = self._table.ctypes.data, c_function(_walk_address())

    def run(self, start: int, stop: int) -> None:
        calls, position = self.calls, start
        try:
            while position < stop:
                call = calls[position]
                if not isinstance(call, NativeCall):
                    call()
                    position += 1
                elif (reached := self._walk(self._address, position, stop, 0)) >= 0:
                    position = reached
                else:
                    position = ~reached
                    raise self._failure(position)
        finally:
            self.position = position

    def _failure(self, position: int) -> Exception:
        call = self.calls[position]
        assert isinstance(call, NativeCall)
        assert call.failure
        return call.failure(int(self._table[position, _Column.STATUS]))
