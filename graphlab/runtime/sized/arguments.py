"""The arguments of a frame's generated steps that depend on sizes, in one array that a call rewrites at once."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from graphlab.backends.base import Backend
from graphlab.backends.stages import Stages
from graphlab.ir.node import Value
from graphlab.ir.sizes import Size, Terms, evaluate, terms_of
from graphlab.ir.types import Array
from graphlab.ops.resources import aligned
from graphlab.runtime.program import Step

Place: TypeAlias = tuple[int | None, int]
"""The number of one of a call's arrays, and so many bytes from its start. Without an array, it is just a number."""
_SLOT = np.dtype(np.int64)


def _address(array: Array) -> int:
    """The first way is five times as quick, but takes no array that is empty or read-only."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return int(array.ctypes.data)


class Arguments:
    """``bind`` each of ``steps`` that is generated, then ``finish``, and ``write`` before each call."""

    def __init__(self, steps: Iterable[Step], backend: Backend) -> None:
        launches = (launch for step in steps if step.kernel for launch in step.kernel.launches)
        self._slots = backend.allocate(sum(aligned(len(x.slots) * _SLOT.itemsize) for x in launches)).view(_SLOT)
        self._taken = 0
        self._formulas: dict[Terms, int] = {}
        self._changing: list[tuple[int, int, int, int]] = []
        """For a slot, an array's number or -1, a formula's number, and what is added to it."""

    def bind(self, step: Step, place: Callable[[Value], Place], scratch: Place) -> Stages:
        from graphlab.backends.native.launch import BoundLaunch, Scratch

        assert step.kernel is not None
        calls = []
        for launch in step.kernel.launches:
            slots, first = launch.slots, self._taken
            self._taken += aligned(len(slots) * _SLOT.itemsize) // _SLOT.itemsize
            for position, slot in enumerate(slots, first):
                if isinstance(slot, Value):
                    self._set(position, *place(slot))
                elif isinstance(slot, Scratch):
                    self._set(position, scratch[0], scratch[1] + slot.offset)
                else:
                    self._set(position, None, slot.ctypes.data if isinstance(slot, np.ndarray) else slot)
            calls.append(BoundLaunch(self._slots[first : first + len(slots)]))
        return Stages(calls, owned=step)

    def _set(self, position: int, array: int | None, number: int) -> None:
        if array is None and not isinstance(number, Size):
            self._slots[position] = number
            return
        varying = tuple(term for term in terms_of(number) if term[0])
        formula = self._formulas.setdefault(varying, len(self._formulas))
        self._changing.append((position, -1 if array is None else array, formula, dict(terms_of(number)).get((), 0)))

    def finish(self) -> None:
        self._table = np.array(self._changing, np.int64).reshape(-1, 4).T.copy()

    def write(self, values: Sequence[int], arrays: Sequence[Array]) -> None:
        if self._changing:
            positions, homes, formulas, added = self._table
            addresses = np.array([*map(_address, arrays), 0], np.int64)
            numbers = np.array([evaluate(terms, values) for terms in self._formulas], np.int64)
            self._slots[positions] = addresses[homes] + numbers[formulas] + added
