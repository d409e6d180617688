"""The loop view: a loop rolled or unrolled at any iteration, and a tensor's range across all of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.stepping.history import History
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import TensorType
from graphlab.passes.generation.parts import Generation
from graphlab.views.charts import range_plot
from graphlab.views.inspector import inspected_tensor, types_at
from graphlab.views.overlay import Overlay
from graphlab.views.scene import Unrolled
from graphlab.views.tokens import token_strip
from graphlab.views.view import Settings, Subject, View, render
from graphlab.views.weights import is_telling

COPIES = 3
"""How many iterations are drawn unrolled at a time. A loop with one more is drawn whole."""


def loop_view(subject: Subject, settings: Settings) -> View:
    if not subject.loops:
        raise InputError("This graph has no loop.")
    loop = _chosen_loop(subject, settings)
    body = loop.bodies[0]
    loops = (*subject.nesting.loops(loop), loop)
    iteration = (*settings.iteration, *[0] * len(loops))[: len(loops)]
    value, generation = inspected_tensor(settings), Generation.of(subject.graph)
    is_generation = generation is not None and generation.loop is loop
    if value is None or subject.nesting.loops(value) != loops:
        updates = [body.graph.output_values[port.update] for port in body.ports if port.update is not None]
        value = None if is_generation else next(iter([*updates, *body.graph.output_values]), None)
    context: dict[str, Any] = {"trips": [], "plot": None}
    notice, window, strip = {}, None, ""
    is_secret = value is not None and is_telling(value, subject.types, settings.hidden)
    try:
        for depth, outer in enumerate(loops):
            context["trips"].append(trips := subject.debugger.trips(outer, iteration[:depth]))
            iteration = (*iteration[:depth], max(0, min(iteration[depth], trips - 1)), *iteration[depth + 1 :])
        if value and context["trips"][-1] and value.graph is body.graph and not is_secret:
            context |= _across_iterations(subject, value, iteration)
        if is_generation:
            strip = token_strip(subject, settings, iteration[0])
        if settings.unrolled:
            window = _window(loop, iteration[-1], context["trips"][-1])
    except GraphlabError as error:
        notice = {"notice": str(error)}
    ports = list(zip(body.graph.input_values, body.ports, strict=False))
    types = types_at(subject, body.graph.input_values, iteration)
    if strip:
        types |= {leaf: TensorType.of(subject.debugger.value(leaf, iteration)) for leaf, port in ports if port.update}
    regions = render(
        "loop",
        subject,
        settings,
        holder=loop,
        loops=loops,
        iteration=iteration,
        value=value,
        ports=ports,
        types=types,
        is_generation=is_generation,
        **context,
    )
    regions["dock"] = strip + regions["dock"]
    focus = next(iter(body.graph.nodes), loop)
    return View(Overlay(), regions | notice, focus, window=window, iteration=iteration, kept={"loop": loop})


def _chosen_loop(subject: Subject, settings: Settings) -> Node:
    selected = settings.selected
    if isinstance(selected, Node) and selected in subject.loops:
        return selected
    around = subject.nesting.loops(selected) if selected else ()
    generation = Generation.of(subject.graph)
    return around[-1] if around else settings.loop or (generation.loop if generation else subject.loops[0])


def _window(loop: Node, index: int, trips: int) -> Unrolled:
    if trips <= COPIES + 1:
        return Unrolled(loop, range(trips), trips)
    start = min(index, trips - 1) // COPIES * COPIES
    return Unrolled(loop, range(start, min(start + COPIES, trips)), trips)


def _across_iterations(subject: Subject, value: Value, iteration: Iteration) -> dict[str, Any]:
    """The plot over the innermost loop, within this iteration of those around it."""
    debugger = subject.debugger

    def measure() -> dict[str, Any]:
        history = debugger.history(value)
        within = np.array([numbers[:-1] == iteration[:-1] for numbers in history.iterations], bool)
        return range_context(history, within)

    return subject.remembered((value, iteration[:-1], debugger.edits), measure)


def range_context(history: History, within: Any = slice(None)) -> dict[str, Any]:
    """What the template needs to plot the iterations of ``history`` that ``within`` picks."""
    ranges = history.ranges()[within]
    (faults,) = np.nonzero(ranges["nan_count"] + ranges["inf_count"])
    first_fault = int(faults[0]) if len(faults) else None
    return {"plot": range_plot(ranges) if len(ranges) else None, "ranges": ranges, "first_fault": first_fault}
