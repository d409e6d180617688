"""A value across the iterations of its loops. It is replayed as it is read, so it may be larger than memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import iterations_of
from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.summary import namespace_of
from graphlab.ir.display import Displayable
from graphlab.ir.node import Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array

RANGE = np.dtype([("min", "f8"), ("max", "f8"), ("mean", "f8"), ("nan_count", "i8"), ("inf_count", "i8")])


class History(Displayable, Sequence[Array]):
    """A sequence of arrays, one for each of ``iterations``. It stays as it is when the run is edited later."""

    def __init__(self, execution: Execution, value: Value) -> None:
        self._execution, self.value = execution, value

    @cached_property
    def iterations(self) -> list[Iteration]:
        """Those in which the value was computed."""
        execution = self._execution
        with execution.player.running():
            execution.finish()
            found = iterations_of(execution, self.value)
            return list(takewhile(lambda iteration: not execution.has_failed_by(self.value, iteration), found))

    def ranges(self) -> Array:
        """A ``RANGE`` record for each iteration, from one pass. The first three figures are of the finite elements."""
        records = np.empty(len(self), RANGE)
        with self._execution.player.running():
            for number, iteration in enumerate(self.iterations):
                array = self._execution.value(self.value, iteration, keep=False).array
                xp = namespace_of(array)
                finite = array[xp.isfinite(array)]
                nans = int(xp.isnan(array).sum()) if finite.size < array.size else 0
                figures = (finite.min(), finite.max(), finite.mean(dtype="f8")) if finite.size else (np.nan,) * 3
                records[number] = (*map(float, figures), nans, array.size - finite.size - nans)
        return records

    def _read(self, iteration: Iteration) -> Array:
        return self._execution.owned(self._execution.value(self.value, iteration, keep=False).array)

    def __len__(self) -> int:
        return len(self.iterations)

    def __getitem__(self, index: Any) -> Any:
        chosen = self.iterations[index]
        return list(map(self._read, chosen)) if isinstance(index, slice) else self._read(chosen)

    def __iter__(self) -> Iterator[Array]:
        return map(self._read, self.iterations)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(list(self), dtype)

    def __repr__(self) -> str:
        return f"<History of {self.value.name!r} over {counted(len(self), 'iteration')}>"
