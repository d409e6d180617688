"""Finds where rounding to 16 bits is magnified into a grave error, though every number fits.

The cosine of a large angle is one such place, and a variance that is the difference of two large means is another.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from graphlab.debugger.comparison.difference import ROUNDING, overall_error
from graphlab.debugger.precision.rounding import through
from graphlab.debugger.replay.watching import Sighting
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, DType, is_float, to_dtype
from graphlab.passes.half.hazards import finite_peak

GRAVE = 0.05
"""A relative error this large is a hundred roundings of float16, and a dozen of bfloat16."""
_MAGNIFIERS = {
    "add", "subtract", "sin", "cos", "tan", "exp", "log", "power", "softmax", "log_softmax", "layer_norm", "batch_norm",
    "batch_norm_training",
}  # fmt: skip
_PRODUCTS = {"matmul", "conv", "conv_transpose", "attention"}
_SMALLEST_NORMAL = float(np.finfo(np.float16).smallest_normal)
_MOST_SOURCES = 16


class LostPrecision:
    def __init__(self) -> None:
        self.found: dict[Value, dict[str, tuple[Node, float]]] = {}
        """For a tensor and the name of a type: the node that magnifies its rounding, and the error that it gives."""
        self._magnifies: dict[Node, bool] = {}

    def add(self, seen: Sighting, bounds: list[float]) -> None:
        """``bounds`` has the peak of each of the node's inputs."""
        if not (is_float(seen.array.dtype) and seen.array.size and any(bounds)):
            return
        try:
            if any(0 < bound < _SMALLEST_NORMAL for bound in bounds):
                names = ["float16", "bfloat16"]
            elif self._may_magnify(seen) and finite_peak(seen.array) > ROUNDING * min(filter(None, bounds)):
                names = ["bfloat16"]  # What survives the coarser type survives the finer.
            else:
                return
            trial = _Trial(seen)
            for name in names:
                if (error := trial.error(seen.node.inputs, to_dtype(name))) >= GRAVE:
                    self._note(trial, to_dtype(name), error)
                    names += ["float16"] * (names == ["bfloat16"])
        except GraphlabError:  # It reads an ONNX sequence that no array can hold.
            return

    def _may_magnify(self, seen: Sighting) -> bool:
        if seen.node not in self._magnifies:
            self._magnifies[seen.node] = False
            ops = seen.execution.evaluator.core_ops(seen.node, seen.inputs(), seen.iteration)
            takes_float_indices = {"cast", "gather"} <= ops
            self._magnifies[seen.node] = (takes_float_indices or bool(ops & _MAGNIFIERS)) and not ops & _PRODUCTS
        return self._magnifies[seen.node]

    def _note(self, trial: _Trial, dtype: DType, error: float) -> None:
        """Note the node's result, and then each earlier tensor whose rounding alone does half as much."""
        seen = trial.seen
        known = self.found.setdefault(seen.value, {}).get(dtype.name)
        if known and known[1] >= error:
            return
        self.found[seen.value][dtype.name] = seen.node, error
        if known and 2 * known[1] > error:
            return
        waiting = list(dict.fromkeys(seen.node.inputs))
        for count, value in enumerate(waiting):
            if count < _MOST_SOURCES and not value.constant and (own := trial.error([value], dtype)) >= GRAVE / 2:
                source, _ = seen.execution.nesting.uncaptured(value, seen.iteration)
                self.found.setdefault(source, {}).setdefault(dtype.name, (seen.node, own))
                if value.producer and not value.producer.bodies:
                    trial.nodes.add(value.producer)
                    waiting += [earlier for earlier in dict.fromkeys(value.producer.inputs) if earlier not in waiting]


class _Trial:
    """Runs a node again, and some ``nodes`` before it, with chosen tensors rounded."""

    def __init__(self, seen: Sighting) -> None:
        self.seen, self.nodes = seen, {seen.node}
        self._plain = self._result({})

    def error(self, values: list[Value] | tuple[Value, ...], dtype: DType) -> float:
        changed = {value: _rounded(self._array(value), dtype) for value in values}
        try:
            return overall_error(self._plain, self._result(changed))
        except GraphlabError:
            return np.inf

    def _array(self, value: Value) -> Array:
        execution = self.seen.execution
        return execution.on_host(execution.value(value, self.seen.iteration).array)

    def _result(self, changed: Mapping[Value, Array]) -> Array:
        execution, arrays = self.seen.execution, dict(changed)
        for node in sorted(self.nodes, key=execution.nesting.index.__getitem__):
            if node is self.seen.node or not arrays.keys().isdisjoint(node.inputs):
                inputs = [arrays[value] if value in arrays else self._array(value) for value in node.inputs]
                arrays.update(zip(node.outputs, execution.evaluator(node, inputs, self.seen.iteration), strict=False))
        return arrays[self.seen.value]


def _rounded(array: Array, dtype: DType) -> Array:
    """An overflow is another hazard, and is left out."""
    result = through(array, dtype)
    return result if result is array else np.where(np.isinf(result), array, result)
