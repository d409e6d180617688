"""Finds the nodes that float16 would spoil through what they read, however small their own results are."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphlab.debugger.replay.watching import Sighting
from graphlab.ir.errors import GraphlabError, UnsupportedError
from graphlab.ir.node import Value
from graphlab.ir.types import Array, is_float
from graphlab.passes.half.hazards import finite_peak, value_title

_LARGEST = float(np.finfo(np.float16).max)


class OperandPeaks:
    """The largest finite magnitude of what a node reads. ``so_far`` has that of the values that are being measured."""

    def __init__(self, so_far: Callable[[Value], float | None]) -> None:
        self._so_far = so_far
        self._constants: dict[Value, float] = {}

    def bounds(self, seen: Sighting) -> list[float]:
        """For each input, at least its peak in this iteration. It is zero for one that holds no floats."""
        return [self._bound(seen, value) for value in seen.node.inputs]

    def _bound(self, seen: Sighting, value: Value) -> float:
        value, iteration = seen.execution.nesting.uncaptured(value, seen.iteration)
        if (peak := self._so_far(value)) is not None:
            return peak
        if value.constant:
            if value not in self._constants:
                self._constants[value] = _peak(value.constant.array())
            return self._constants[value]
        try:
            return _peak(seen.execution.on_host(seen.execution.value(value, iteration).array))
        except UnsupportedError:  # It is an ONNX sequence that no array can hold.
            return 0.0


class LargeOperands:
    """An operand counts only if the node gives another result once it has overflowed, so a clip's bound does not."""

    def __init__(self) -> None:
        self.found: dict[Value, tuple[str, float]] = {}
        """For a node's result, the name and peak of its largest such operand."""

    def add(self, seen: Sighting, bounds: list[float]) -> None:
        for position, (value, bound) in enumerate(zip(seen.node.inputs, bounds, strict=True)):
            if bound > (known := self.found.get(seen.value, ("", _LARGEST))[1]):
                array = seen.execution.on_host(seen.execution.value(value, seen.iteration).array)
                if (peak := _peak(array)) > known and _matters(seen, position, array):
                    (source, _), _ = seen.execution.nesting.trace(value, seen.iteration)
                    self.found[seen.value] = value_title(source), peak


def _peak(array: Array | None) -> float:
    return finite_peak(array) if array is not None and is_float(array.dtype) else 0.0


def _matters(seen: Sighting, position: int, array: Array) -> bool:
    try:
        arrays, evaluator = seen.inputs(), seen.execution.evaluator
    except UnsupportedError:
        return False
    changed = list(arrays)
    overflowed: Array = np.where(np.abs(array) > _LARGEST, np.copysign(np.inf, array), array)
    changed[position] = overflowed.astype(array.dtype)
    try:
        before, after = (evaluator(seen.node, given, seen.iteration)[seen.value.index] for given in (arrays, changed))
    except GraphlabError:
        return True
    return not np.array_equal(before, after, equal_nan=is_float(before.dtype))
