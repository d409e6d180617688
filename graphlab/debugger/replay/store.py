"""What the debugger remembers of the past: copies of tensors, and checkpoints, within a budget of bytes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from graphlab.ir.types import Array

_MOST_POINTS = 128
_ENTRY_BYTES = 512
"""About what Python spends on an entry, with its key and its array's header."""
DEFAULT_BUDGET = 512 << 20


@dataclass(frozen=True, slots=True)
class Held:
    """A tensor that must not be written to. It is ``recomputed`` if no step of the plan stored it."""

    array: Array
    recomputed: bool = False


class Tensors:
    """Forgets what was used longest ago once it holds more than ``capacity`` bytes."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._size = 0
        self._entries: OrderedDict[Hashable, Held] = OrderedDict()

    def get(self, key: Hashable) -> Held | None:
        if held := self._entries.get(key):
            self._entries.move_to_end(key)
        return held

    def put(self, key: Hashable, held: Held) -> None:
        size = _size([held.array])
        if size > self.capacity or key in self._entries:
            return
        while self._entries and self._size + size > self.capacity:
            self._size -= _size([self._entries.popitem(last=False)[1].array])
        self._entries[key] = held
        self._size += size


@dataclass
class _Series:
    spacing: int = 1
    size: int = _ENTRY_BYTES
    saved: dict[int, list[Array]] = field(default_factory=dict)


class Checkpoints:
    """For each frame or loop, copies of its state at points along the way.

    A series that grows too large loses every other point, so however long a loop is they cover it evenly.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._size = 0
        self._series: OrderedDict[Hashable, _Series] = OrderedDict()

    def wants(self, key: Hashable, point: int) -> bool:
        series = self._series.get(key)
        return series is None or not (point % series.spacing or point in series.saved)

    def save(self, key: Hashable, point: int, arrays: Sequence[Array]) -> None:
        size, share = _size(arrays), self._capacity // 2
        if size + _ENTRY_BYTES > share:
            return
        series = self._series.pop(key, None)
        self._size -= series.size if series else 0
        series = series or _Series()
        while series.size + size > share or len(series.saved) >= _MOST_POINTS:
            series.spacing *= 2
            series.saved = {kept: saved for kept, saved in series.saved.items() if not kept % series.spacing}
            series.size = _ENTRY_BYTES + sum(map(_size, series.saved.values()))
        while self._series and self._size + series.size + size > self._capacity:
            self._size -= self._series.popitem(last=False)[1].size
        series.saved[point] = [array.copy(order="K") for array in arrays]
        series.size += size
        self._series[key] = series
        self._size += series.size

    def latest(self, key: Hashable, after: int, until: int) -> int | None:
        """The last point saved in this range."""
        series = self._series.get(key) if until > after else None
        return max((point for point in series.saved if after < point <= until), default=None) if series else None

    def saved(self, key: Hashable, point: int) -> list[Array] | None:
        """The arrays themselves, which must not be written to."""
        series = self._series.get(key)
        return series.saved.get(point) if series else None

    def restore(self, key: Hashable, point: int, arrays: Sequence[Array]) -> None:
        self._series.move_to_end(key)
        for array, saved in zip(arrays, self._series[key].saved[point], strict=True):
            array[...] = saved


class Memory:
    """A budget's two stores. The rest of it is left for the tensors being worked on."""

    def __init__(self, budget: int = DEFAULT_BUDGET) -> None:
        self.checkpoints = Checkpoints(budget // 2)
        self.tensors = Tensors(budget // 4)


def _size(arrays: Sequence[Array]) -> int:
    return sum(array.nbytes + _ENTRY_BYTES for array in arrays) or _ENTRY_BYTES
