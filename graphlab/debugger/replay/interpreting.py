"""Follows a loop or branch that has no step in the plan, by running its composition on constants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from graphlab.ir.errors import GraphlabError, as_graphlab_error
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.builder import Builder, Site
from graphlab.ops.control import Inliner
from graphlab.ops.registry import Composite
from graphlab.ops.tensor import Tensor, constant

BodyRunner: TypeAlias = Callable[[int, tuple[int, ...], Mapping[Value, Array]], Sequence[Array]]
"""Given a body's number, its iteration if it has one, and its inputs, gives its outputs."""


@dataclass
class Course:
    """How often each body ran, and the error that ended it, if one did."""

    runs: list[int]
    error: GraphlabError | None = None


class _Stopped(Exception):
    """Leaves a composition that has nothing more to show."""


def body_inputs(node: Node, arrays: Sequence[Array | None]) -> Mapping[Value, Array]:
    """What a node that has one body, and runs it once, gives to it."""
    found: dict[Value, Array] = {}

    def note(number: int, iteration: tuple[int, ...], given: Mapping[Value, Array]) -> Sequence[Array]:
        found.update(given)
        raise _Stopped

    course, _ = interpret(node, arrays, note)
    if course.error:
        raise course.error
    return found


def interpret(node: Node, arrays: Sequence[Array | None], run_body: BodyRunner) -> tuple[Course, list[Array] | None]:
    """The course, and the node's outputs. There are none after an error, nor for a loop over nothing."""
    course = Course([0] * len(node.bodies))
    is_over = False

    def inline(number: int, inputs: Sequence[Tensor | None], counter: Tensor | None) -> list[Tensor]:
        nonlocal is_over
        body = node.bodies[number]
        if counter is not None and not counter.is_constant:
            raise _Stopped
        pairs = zip(body.graph.leaves, inputs, strict=False)
        given = {leaf: tensor.known() for leaf, tensor in pairs if tensor is not None}
        index = 0 if counter is None else int(counter.known())
        if not is_over:  # A loop that never runs still tries its step, to learn its shapes.
            course.runs[number] = max(course.runs[number], index + 1)
        outputs = run_body(number, (index,) * body.repeats, given)
        is_over = is_over or (body.repeats and number == 1 and not outputs[0].all())
        return [constant(output) for output in outputs]

    if not isinstance(node.operator, Composite):
        return course, None
    remaining = iter(arrays)
    arguments = [None if value is None else next(remaining) for value in node.arguments]
    bodies = [Inliner(body, partial(inline, number), node.absent) for number, body in enumerate(node.bodies)]
    try:
        with Builder() as builder:
            builder.unrolls, builder.site = True, Site((node,), training=node.training)
            tensors = [None if array is None else constant(array) for array in arguments]
            results = node.operator.compose(*tensors, **node.attrs, bodies=bodies)
            return course, [tensor.known() for tensor in ([results] if isinstance(results, Tensor) else results)]
    except _Stopped:
        pass
    except Exception as error:
        course.error = as_graphlab_error(error).at(node)
    return course, None
