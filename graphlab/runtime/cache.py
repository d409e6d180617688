"""Caches that keep what was used last, within a count and a number of bytes."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

from graphlab.ir.constant import Constant

if TYPE_CHECKING:
    from graphlab.runtime.stretch import Stretch

T = TypeVar("T")
SPARE_BYTES = 64 << 20
"""What a cache may hold beyond its two latest entries."""


class RecentCache(Generic[T]):
    """Threads may share it. ``stretches`` gives those in an entry, whose memory then counts."""

    def __init__(self, capacity: int = 16, stretches: Callable[[T], Iterable[Stretch]] | None = None) -> None:
        self._capacity, self._stretches = capacity, stretches
        self._entries: dict[Hashable, T] = {}  # An interrupt can leave an OrderedDict broken.
        self._last: T | None = None
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            entry = self._entries.pop(key, None)
            entry = self._entries[key] = make() if entry is None else entry
            if len(self._entries) > self._capacity:
                del self._entries[next(iter(self._entries))]
            if self._stretches and entry is not self._last and self._trim(self._stretches) > SPARE_BYTES / 4:
                gc.collect()
            self._last = entry
            return entry

    def peek(self, key: Hashable) -> T | None:
        return self._entries.get(key)

    def values(self) -> list[T]:
        with self._lock:
            return list(self._entries.values())

    def _trim(self, stretches_in: Callable[[T], Iterable[Stretch]]) -> int:
        """Old entries lose their frames, which are quick to bind again. Gives the bytes of constants that went too."""
        spare, dropped, kept = SPARE_BYTES, 0, set[Constant]()
        for age, (key, entry) in enumerate(reversed(list(self._entries.items()))):
            stretches = list(stretches_in(entry))
            constants = set().union(*(stretch.large_constants for stretch in stretches)) - kept
            size = sum(constant.type.nbytes for constant in constants) if age > 1 else 0
            if size > spare:
                dropped += size
                del self._entries[key]
            else:
                kept, spare = kept | constants, spare - size
            for stretch in stretches if age > 1 else ():
                spare -= stretch.keep_frames_within(spare if key in self._entries else 0)
        return dropped
