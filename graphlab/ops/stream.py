"""Randomness as a function of position: keys, the stream that hands them out, and the generator they drive.

A call's key is its body's key folded with its ordinal. A body's key is the key of the control-flow call that
holds it, folded with the body's number and then with the iteration.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from graphlab.ir.process import changed
from graphlab.ir.types import Array

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15
_INVERSE_GOLDEN = pow(_GOLDEN, -1, 2**64)
_taking = threading.Lock()


def fold_key(key: Any, number: Any) -> Any:
    """SplitMix64's step. It gives the same for Python integers and for ``uint64`` arrays."""
    mixed = (key + ((number + 1) & _MASK) * _GOLDEN) & _MASK
    mixed = ((mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    mixed = ((mixed ^ (mixed >> 27)) * 0x94D049BB133111EB) & _MASK
    return mixed ^ (mixed >> 31)


def ordinal_in(stream: tuple[int, int], position: tuple[int, int]) -> int:
    """The ordinal, counted from ``stream``, that draws as ``position`` does, even if that is under another key.

    >>> fold_key(5, 2 + ordinal_in((5, 2), (9, 4))) == fold_key(9, 4)
    True
    """
    return ((position[0] - stream[0]) * _INVERSE_GOLDEN + position[1] - stream[1]) & _MASK


@dataclass(eq=False, repr=False)
class Stream:
    """A body's key and the next ordinal in it."""

    key: int
    ordinal: int = 0
    around: tuple[Stream, ...] = ()

    def take(self, count: int) -> tuple[int, int]:
        """Reserve ``count`` ordinals, and give the position before them."""
        with _taking:
            self.ordinal += count
            return self.key, self.ordinal - count


_outermost = Stream(fold_key(0, 0))
_current: ContextVar[Stream] = ContextVar("stream", default=_outermost)


def current_stream() -> Stream:
    return _current.get()


def seed(number: int) -> None:
    _outermost.key, _outermost.ordinal = fold_key(number & _MASK, 0), 0


def body_stream(position: tuple[int, int], body: int, iteration: int) -> AbstractContextManager[None]:
    """Draw as a plan would in this ``iteration`` of a body of the control-flow call at ``position``."""
    return stream_at((fold_key(fold_key(fold_key(*position), body), iteration), 0))


def stream_at(position: tuple[int, int]) -> AbstractContextManager[None]:
    """Draw from ``position`` on, and leave the stream around the block where it is."""
    before = _current.get()
    inside = Stream(*position, around=(*before.around, before))

    def leave() -> None:
        if inside in (now := _current.get(), *now.around):  # After Ctrl-C, the block around it may have left first.
            _current.set(before)

    return changed(partial(_current.set, inside), leave)


def host_philox(key: Array, substream: int, count: int) -> Array:
    """``count`` words of Philox4x64-10 under the key ``(key, substream)``."""
    return np.random.Philox(key=np.array([key, substream], np.uint64)).random_raw(count)


class Generator:
    """What a ``random`` or ``parallel_random`` request is granted. It draws the same on every backend."""

    def __init__(self, xp: Any, philox: Callable[[Array, int, int], Array], key: Array, number: int) -> None:
        self._xp, self._philox, self._key = xp, philox, key
        self._substream = number << 32

    def _fractions(self, size: int | Sequence[int] | None, *parameters: Any) -> Array:
        shape = np.broadcast_shapes(*(getattr(item, "shape", ()) for item in parameters) if size is None else [size])
        self._substream += 1
        words = self._philox(self._key, self._substream, math.prod(shape))
        return ((words >> 11).astype(np.float64) * 2.0**-53).reshape(shape)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: int | Sequence[int] | None = None) -> Array:
        return low + (high - low) * self._fractions(size, low, high)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: int | Sequence[int] | None = None) -> Array:
        radius = self._xp.sqrt(-2 * self._xp.log1p(-self._fractions(size, loc, scale)))
        return loc + scale * radius * self._xp.cos(2 * math.pi * self._fractions(size, loc, scale))

    def integers(
        self, low: Any, high: Any = None, size: int | Sequence[int] | None = None, dtype: Any = np.int64
    ) -> Array:
        low, high = (0, low) if high is None else (low, high)
        return (low + ((high - low) * self._fractions(size, low, high)).astype(np.int64)).astype(dtype)
