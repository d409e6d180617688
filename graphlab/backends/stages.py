"""A step's call that is made of smaller ones. A frame lines up those of all its steps, for one ``Runner`` to make."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from graphlab.ir.records import Record

if TYPE_CHECKING:
    from graphlab.backends.base import Call
    from graphlab.ir.node import Value


def function_address(function: Any) -> int:
    """Of a function that ``ctypes`` has found in a library."""
    return ctypes.c_void_p.from_buffer(function).value or 0


@cache
def c_function(address: int) -> Callable[[int, int, int, int], int]:
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_int64] * 4)(address)


class NativeCall:
    """A call of a C function on up to four integers or addresses.

    A result other than zero is a failure, if there is a ``failure`` to make an exception of it. Otherwise, a runner
    then moves on by ``jump`` calls, which may be backward.
    """

    __slots__ = ("arguments", "failure", "function", "jump", "owned")

    def __init__(
        self,
        function: int,
        *arguments: int,
        failure: Callable[[int], Exception] | None = None,
        jump: int = 1,
        owned: object = None,
    ) -> None:
        self.function, self.arguments = function, (*arguments, 0, 0, 0, 0)[:4]
        self.failure, self.jump, self.owned = failure, jump, owned

    def __call__(self) -> None:
        status = c_function(self.function)(*self.arguments)
        if status and self.failure:
            raise self.failure(status)


class Pointer(NamedTuple):
    """How native code is told of a tensor's address, plus ``offset``: by ``setter(target, address)``, or without a
    setter by storing it at ``target``."""

    target: int
    offset: int = 0
    setter: int = 0


class Track(NamedTuple):
    """Where a tensor lies in each iteration of a loop: at ``start + counter * stride``, in bytes."""

    start: int
    stride: int
    alternates: bool = False
    """Whether the number of trips so far, modulo 2, takes the counter's place."""
    first: int = 0
    """Where it lies instead before any trip, unless this is 0."""

    def after(self, first: int, is_reverse: bool) -> Track:
        """The track that is one iteration behind this one, and that begins at ``first``."""
        if self.alternates:
            return Track(self.start + self.stride, -self.stride, True, first)
        return Track(self.start + (self.stride if is_reverse else -self.stride), self.stride, False, first)


class Stages(Record, eq=False):
    calls: Sequence[Call]
    pointers: Mapping[Value, Sequence[Pointer]] = field(default_factory=dict)
    """For the tensors that it reaches only by address, the ways to point it at another of the same layout."""
    owned: object = None
    """The memory behind those addresses."""

    def __call__(self) -> None:
        for call in self.calls:
            call()


class Runner:
    """Makes calls one after another, for one thread at a time. This one makes them from Python, and never jumps."""

    def __init__(self, calls: Sequence[Call]) -> None:
        self.calls = calls
        self.position = 0
        """After an exception, the number of the call that it came from."""

    def run(self, start: int, stop: int) -> None:
        for self.position, call in enumerate(self.calls[start:stop], start):  # noqa: B020
            call()
