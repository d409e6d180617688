"""The nodes whose results the other side does not show, run again as one to see what could explain an error."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from graphlab.debugger.comparison.difference import distance, overall_error, relative_error
from graphlab.debugger.replay.evaluation import Evaluator
from graphlab.debugger.replay.nesting import Address, Iteration
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, float_limits, is_float

Alteration: TypeAlias = Callable[[Value, Array], Array]
EPSILON = float(np.finfo(np.float32).eps)
STRIKING_GAIN = 10
_TRIALS, _MARGIN = 3, 4
_SUMMING = ("attention", "conv", "conv_transpose", "fft", "matmul", "sum")


@dataclass(frozen=True)
class Magnifier:
    """A node whose inputs are off by ``incoming`` and whose result is off by ``outgoing``, both relative."""

    node: Node
    iteration: Iteration
    incoming: float
    outgoing: float

    @property
    def gain(self) -> float:
        return self.outgoing / max(self.incoming, EPSILON)


@dataclass(frozen=True)
class HiddenChain:
    """``nodes`` lead in order to the shown tensor at ``address``. ``read`` gives a node's input on the other side."""

    evaluator: Evaluator
    nodes: Sequence[Node]
    address: Address
    read: Callable[[Node, Address], Array | None]

    def result_with(self, value: Value, array: Array) -> Array | None:
        return self._run({value: array}, lambda made, result: array if made is value else result).get(self.address[0])

    def _run(self, known: dict[Value, Array], alter: Alteration) -> dict[Value, Array]:
        iteration = self.address[1]
        for node in self.nodes:
            inputs = [known[x] if x in known else self.read(node, (x, iteration)) for x in node.inputs]
            try:
                results = self.evaluator(node, inputs, iteration)
            except GraphlabError:
                return {}
            known |= {value: alter(value, result) for value, result in zip(node.outputs, results, strict=True)}
        return known

    def magnifier(self, expected: Array, found: Array) -> Magnifier | None:
        """The node that magnifies most, if honest rounding of the hidden results makes an error as large as theirs."""
        if len(self.nodes) < 2:
            return None
        random, (shown, iteration) = np.random.default_rng(0), self.address

        def rounded_otherwise(value: Value, array: Array) -> Array:
            assert value.producer is not None
            if not is_float(array.dtype) or value is shown:
                return array
            inputs = [self.read(value.producer, (x, iteration)) for x in value.producer.inputs]
            is_sum = any(op in _SUMMING for op in self.evaluator.core_ops(value.producer, inputs, iteration))
            with numpy_silenced():
                size = np.maximum(np.abs(array), distance(array) * is_sum)
                change = size * (2 * float_limits(array.dtype).eps) * random.standard_normal(array.shape, np.float32)
                return np.where(array == np.rint(array), array, array + change).astype(array.dtype)

        gap, error = distance(expected, found), relative_error(expected, found)
        for _ in range(_TRIALS):
            shaken = self._run({}, rounded_otherwise)
            if (moved := shaken.get(shown)) is None or moved.shape != expected.shape:
                return None
            if gap <= _MARGIN * (reach := distance(expected, moved)) and error <= _MARGIN * relative_error(
                expected, moved
            ):
                return self._steepest(shaken, expected)
            if reach and gap > 100 * reach:
                return None
        return None

    def _steepest(self, shaken: dict[Value, Array], expected: Array) -> Magnifier | None:
        (shown, iteration), errors = self.address, dict[Value, float]()
        for value, array in shaken.items():
            plain = expected if value is shown else self.read(self.nodes[0], (value, iteration))
            errors[value] = 0.0 if plain is None else overall_error(plain, array)
        found = [
            Magnifier(node, iteration, *(max(errors.get(x, 0.0) for x in side) for side in (node.inputs, node.outputs)))
            for node in self.nodes
        ]
        return max(found, key=lambda magnifier: magnifier.gain)
