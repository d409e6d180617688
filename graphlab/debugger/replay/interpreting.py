"""Follows a loop or branch that has no step in the plan, by running its composition on constants."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from graphlab.ir.errors import GraphlabError, as_graphlab_error
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.tensor import Tensor, constant
from graphlab.passes.lower import Keys, Lowering, Options, Unanswered

BodyRunner: TypeAlias = Callable[[int, tuple[int, ...], Mapping[Value, Array]], Sequence[Array]]
"""Given a body's number, its iteration if it has one, and its inputs, gives its outputs."""


@dataclass
class Course:
    """How often each body ran, and the error that ended it, if one did."""

    runs: list[int]
    error: GraphlabError | None = None
    horizon: float = math.inf
    """It was followed only until this iteration began."""


class _Interpreter(Lowering):
    """Interprets a node as a plan does, but has ``run_body`` run its bodies, and counts those runs."""

    def __init__(self, node: Node, run_body: BodyRunner, horizon: float) -> None:
        super().__init__(Options())
        self.course, self._run_body, self._is_over = Course([0] * len(node.bodies)), run_body, False
        self._horizon = horizon

    def inline(
        self, node: Node, number: int, keys: Keys, inputs: Sequence[Tensor | None], counter: Tensor | None
    ) -> list[Tensor]:
        if counter is not None and not counter.is_constant:
            raise Unanswered
        body, index = node.bodies[number], 0 if counter is None else int(counter.known())
        pairs = zip(body.graph.leaves, inputs, strict=False)
        given = {leaf: tensor.known() for leaf, tensor in pairs if tensor is not None}
        if not self._is_over:  # A loop that never runs still tries its step, to learn its shapes.
            self.course.runs[number] = max(self.course.runs[number], index + 1)
        if body.repeats and not number and index >= self._horizon:
            self.course.horizon = index
            raise Unanswered
        outputs = self._run_body(number, (index,) * body.repeats, given)
        self._is_over |= body.repeats and number == 1 and not outputs[0].all()
        return [constant(output) for output in outputs]


def interpret(
    node: Node, arrays: Sequence[Array | None], run_body: BodyRunner, horizon: float = math.inf
) -> tuple[Course, list[Array] | None]:
    """The course, and the node's outputs. There are none after an error, at the ``horizon``, or over nothing."""
    interpreter = _Interpreter(node, run_body, horizon)
    try:
        with interpreter.builder, suppress(Unanswered):
            for value, array in zip(node.inputs, arrays, strict=True):
                if array is not None:
                    interpreter.define(value, constant(array))
            interpreter.interpret(node)
            return interpreter.course, [interpreter.tensors[value].known() for value in node.outputs]
    except Exception as error:  # The outputs are computed only when they are read.
        interpreter.course.error = as_graphlab_error(error).at(node)
    return interpreter.course, None


def body_inputs(node: Node, arrays: Sequence[Array | None]) -> Mapping[Value, Array]:
    """What a node that has one body, and runs it once, gives to it."""
    found: dict[Value, Array] = {}

    def note(number: int, iteration: tuple[int, ...], given: Mapping[Value, Array]) -> Sequence[Array]:
        found.update(given)
        raise Unanswered

    course, _ = interpret(node, arrays, note)
    if course.error:
        raise course.error
    return found
