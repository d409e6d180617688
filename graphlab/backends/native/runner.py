"""Makes a frame's native calls without Python between them, from a table with a row for each."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphlab.backends.base import Call
from graphlab.backends.native.flow import FlowCall
from graphlab.backends.native.launch import BoundLaunch
from graphlab.backends.native.walking import Column, Kind, State, crew_code, walk_code
from graphlab.backends.stages import NativeCall, Runner, c_function

_KINDS: dict[type, int] = {BoundLaunch: int(Kind.LAUNCH), FlowCall: int(Kind.SERIAL)}
_STATUS = int(State.STATUS)


def _row(call: Call) -> tuple[int, ...]:
    if not isinstance(call, NativeCall):
        return (Kind.PYTHON,) * len(Column)
    return _KINDS.get(type(call), Kind.OTHER), call.function, 0 if call.failure else call.jump, *call.arguments


class NativeRunner(Runner):
    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__(calls)
        self._table, state = np.array(list(map(_row, calls)), np.int64), np.zeros(State.SIZE, np.int64)
        state[State.TABLE] = self._table.ctypes.data
        self._state, self._address = state.data, state.ctypes.data
        self._walk, self._crew = c_function(walk_code().address), crew_code().address

    def run(self, start: int, stop: int) -> None:
        calls, position = self.calls, start
        try:
            while position < stop:
                if not isinstance(call := calls[position], NativeCall):
                    call()
                    position += 1
                    continue
                position = self._walk(self._address, position, stop, self._crew)
                if status := self._state[_STATUS]:
                    failed = calls[position]
                    assert isinstance(failed, NativeCall)
                    assert failed.failure
                    raise failed.failure(status)
        finally:
            self.position = position
