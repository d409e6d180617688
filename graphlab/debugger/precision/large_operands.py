"""Finds the nodes that float16 would spoil through an input or a weight, however small their own results are."""

from __future__ import annotations

import numpy as np

from graphlab.debugger.replay.watching import Sighting
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Value
from graphlab.ir.types import Array, is_float

_LARGEST = float(np.finfo(np.float16).max)


class LargeOperands:
    """An operand counts only if the node gives another result once it has overflowed, so a clip's bound does not."""

    def __init__(self) -> None:
        self.found: dict[Value, tuple[str, float]] = {}
        """For a node's result, the name and peak of its largest such operand."""
        self._small: set[Value] = set()

    def add(self, seen: Sighting) -> None:
        if seen.node.bodies or not is_float(seen.array.dtype):
            return
        execution, nesting = seen.execution, seen.execution.nesting
        for position, value in enumerate(seen.node.inputs):
            leaf, iteration = nesting.uncaptured(value, seen.iteration)
            if leaf in nesting.ports and (nesting.ports[leaf].role != "state" or not iteration[-1]):
                (leaf, _), _ = nesting.trace(leaf, iteration)
            if leaf.producer or leaf in nesting.ports or leaf in self._small:
                continue
            peak = _peak(array := execution.on_host(execution.value(value, seen.iteration).array))
            if peak <= _LARGEST and leaf.constant and array is leaf.constant.array():
                self._small.add(leaf)
            if peak > self.found.get(seen.value, ("", _LARGEST))[1] and _matters(seen, position, array):
                self.found[seen.value] = repr(leaf.name) if leaf.name else "a constant", peak


def _peak(array: Array | None) -> float:
    if array is None or not is_float(array.dtype):
        return 0.0
    return float(np.abs(array).max(where=np.isfinite(array), initial=0))


def _matters(seen: Sighting, position: int, array: Array) -> bool:
    arrays, evaluator = seen.inputs(), seen.execution.evaluator
    changed = list(arrays)
    overflowed: Array = np.where(np.abs(array) > _LARGEST, np.copysign(np.inf, array), array)
    changed[position] = overflowed.astype(array.dtype)
    try:
        before, after = (evaluator(seen.node, given, seen.iteration)[seen.value.index] for given in (arrays, changed))
    except GraphlabError:
        return True
    return not np.array_equal(before, after, equal_nan=True)
