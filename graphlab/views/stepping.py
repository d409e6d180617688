"""The debug view: where the debugger is, what has yet to run, its breakpoints, and its controls."""

from __future__ import annotations

from graphlab.debugger.stepping.debugger import Debugger
from graphlab.ir.node import Node, Value
from graphlab.views.overlay import Overlay
from graphlab.views.view import Settings, Subject, View, render


def debug_view(subject: Subject, settings: Settings) -> View:
    debugger = subject.debugger
    position, error = debugger.position, debugger.error
    tones: dict[Node | Value, str] = dict.fromkeys(_ahead(subject, debugger), "faded")
    badges: dict[Node | Value, str] = {edit.value.producer or edit.value: "edited" for edit in debugger.edits}
    tones |= dict.fromkeys(badges, "warning")
    if position:
        tones[position.node] = "error" if error else "current"
        place = f"iteration {', '.join(map(str, position.iteration))}" if position.iteration else "paused"
        badges[position.node] = "failed" if error else "next" if position.is_start else place
    stops = {node for breakpoint in debugger.breakpoints for node in breakpoint.nodes}
    length = debugger.timeline.known_length if subject.is_complete else None
    node = settings.selected if isinstance(settings.selected, Node) else None
    context = {"length": length, "iteration": subject.iteration_of(node, settings.iteration) if node else (), "key": id}
    regions = render("debug", subject, settings, debugger=debugger, position=position, error=error, **context)
    caption = f"Paused at {position}." if position else "Finished."
    return View(
        Overlay(tones, badges, breakpoints=stops), regions, position.node if position else None, caption=caption
    )


def _ahead(subject: Subject, debugger: Debugger) -> list[Node]:
    """The nodes that this pass has yet to come to, in this iteration."""
    position = debugger.position
    if position is None or position.is_start:
        return []
    here = subject.numbers[position.node]
    if position.is_gradient:
        return subject.nodes[:here]
    return subject.nodes[here + 1 + len(position.node.inside()) :]
