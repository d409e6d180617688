"""Checks what users pass to name a value in an iteration, or to replace one, and says why when there is none."""

from __future__ import annotations

import operator
from typing import Any, cast

import numpy as np

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import missing_level
from graphlab.debugger.replay.nesting import Iteration
from graphlab.ir.errors import GraphlabError, InputError, ShapeError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Phase, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, is_inexact
from graphlab.runtime.inputs import numeric_array, text_array


def as_iteration(iteration: Any) -> Iteration:
    """A tuple of iteration numbers, from that, one number or ``None``."""
    try:
        items = () if iteration is None else iteration if np.iterable(iteration) else [iteration]
        numbers = tuple(map(operator.index, items))
    except TypeError:
        raise InputError(f"an iteration is a number or a tuple of numbers, not {iteration!r}") from None
    if any(number < 0 for number in numbers):
        raise InputError(f"iterations count from 0, so there is no iteration {iteration!r}")
    return numbers


def as_phase(phase: Any, graph: Graph) -> Phase:
    phases = ["forward", "backward"] + ["optimizer"] * graph.is_pytorch
    if phase not in phases:
        raise InputError(f"phase is {' or '.join(map(repr, phases))}, not {phase!r}")
    return cast(Phase, phase)


def reached_iteration(execution: Execution, thing: Node | Value, iteration: Any) -> Iteration:
    """``iteration`` as a tuple, provided that the run comes to this node or value in it."""
    numbers, loops = as_iteration(iteration), execution.nesting.loops(thing)
    if len(numbers) != len(loops):
        titles = " and then ".join(loop.title for loop in loops)
        need = f"it needs an iteration number for {titles}" if loops else "it is in no loop, so it has no iteration"
        raise _about(thing, InputError(f"{need}, but was given {numbers}"))
    if missing := missing_level(execution, thing, numbers):
        level, outer = missing
        if execution.failure and execution.has_failed_by(thing, numbers):
            raise execution.failure.error
        why = f"its branch of {level.holder.title} was not taken"
        if level.repeats:
            why = f"{level.holder.title} runs {execution.trips(level.holder, outer):,} times"
        raise _about(thing, InputError(f"it does not run{f' in iteration {numbers}' * bool(numbers)}: {why}"))
    return numbers


def replacement(value: Value, like: Array, given: Any) -> Array:
    """A private copy of ``given`` with the type of ``like``. A number fills the whole tensor."""
    try:
        what = "its new value"
        array = text_array(given, what) if like.dtype.kind == "U" else numeric_array(given, what, like.dtype)
    except InputError as error:
        raise _about(value, error) from None
    if array.ndim and array.shape != like.shape:
        raise _about(value, ShapeError(f"its value has shape {like.shape}, but the new one has shape {array.shape}"))
    with numpy_silenced():
        converted = np.broadcast_to(array, like.shape).astype(like.dtype, order="C")
    if not is_inexact(like.dtype) and not (converted == array).all():
        raise _about(value, InputError(f"its value is {like.dtype}, which cannot hold the new one"))
    converted.flags.writeable = False
    return converted


def check_heeded(execution: Execution, value: Value, iteration: Iteration) -> None:
    """Refuse the edit that ``execution`` has of ``value`` if it tells a loop to stop, and the loop goes on.

    An ONNX loop whose body only passes its condition on is planned by its trip count alone.
    """
    levels = execution.nesting.levels(value)
    if levels and (loop := levels[-1].holder).op == "Loop" and execution.value(value, iteration).array.dtype == bool:
        goes_on = execution.value(loop.bodies[0].graph.output_values[0], iteration).array
        if not goes_on.all() and execution.runs(loop, 0, (*iteration[:-1], iteration[-1] + 1)):
            raise InputError("it never tests its condition, which is always true; set its trip count instead").at(loop)


def _about(thing: Node | Value, error: GraphlabError) -> GraphlabError:
    node = thing if isinstance(thing, Node) else thing.producer
    return error.at(node) if node else type(error)(f"{thing.name!r}: {error.message}")
