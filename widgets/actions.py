"""What each action of the browser does to a bench. Boxes arrive as ids, and nodes as the subject's numbers."""

from __future__ import annotations

import re
from typing import Any

from graphlab.debugger.stepping.debugger import Debugger
from graphlab.ir.errors import InputError
from graphlab.ir.node import Node
from graphlab.views.inspector import inspected_tensor
from graphlab.widgets.bench import Bench
from graphlab.widgets.editing import edited

_MOVES = {
    move.__name__: move
    for move in (
        Debugger.resume,
        Debugger.step,
        Debugger.step_into,
        Debugger.step_out,
        Debugger.step_back,
        Debugger.undo,
    )
}


def perform(bench: Bench, name: str, value: Any) -> None:
    subject, items = bench.subject, bench.scene.items
    match name, value:
        case "shown", _:
            bench.complete()
        case "run", _:
            bench.catch_up()
        case "count", _:
            len(subject.debugger.timeline)
            bench.update()
        case "select" | "reveal", None:
            bench.pick(None)
        case "select" | "reveal", int() if value < len(items):
            bench.pick(items[value], look=name == "reveal")
        case "visit", [number, iteration, changes]:
            bench.select(subject.things[number], iteration, **changes)
        case "more", str():
            bench.lengthen(value)
        case "toggle", int() if value < len(items):
            bench.toggle(items[value])
        case "turn", [repeat, step] if repeat < len(items):
            bench.turn(items[repeat], step)
        case "search", str():
            bench.query = value
        case "find", str():
            bench.find(value)
        case "set", {"node": number}:
            bench.select(subject.things[number])
        case "set", dict():
            bench.configure(**value)
        case "move" | "seek" | "break" | "break in" | "clear" | "edit", _:
            _debug(bench, subject.debugger, name, value)
            bench.catch_up()


def _debug(bench: Bench, debugger: Debugger, name: str, value: Any) -> None:
    if name == "move":
        _MOVES[value](debugger)
    elif name == "seek":
        debugger.seek(value["index"])
    elif name == "clear":
        for breakpoint in debugger.breakpoints:
            if str(id(breakpoint)) == value:  # A place in the list could by now be another's.
                debugger.clear(breakpoint)
    elif name == "break in":
        if not re.fullmatch(r"[\s(]*\d+([\s,]+\d+)*[\s,)]*", value):
            raise InputError(f"An iteration is a number, or one for each loop as in 2, 37, not {value!r}.")
        debugger.break_at(_selected_node(bench), iteration=list(map(int, re.findall(r"\d+", value))))
    elif name == "break":
        _toggle_breakpoint(bench, debugger, value)
    elif tensor := inspected_tensor(bench.settings):
        iteration = bench.subject.iteration_of(tensor, bench.settings.iteration)
        debugger.set_value(tensor, edited(debugger.value(tensor, iteration), value), iteration)


def _selected_node(bench: Bench) -> Node:
    if not isinstance(node := bench.settings.selected, Node):
        raise InputError("Select a node to stop at.")
    return node


def _toggle_breakpoint(bench: Bench, debugger: Debugger, item: int | None) -> None:
    """A closed group's dot stands for the breakpoints inside it."""
    nodes = [_selected_node(bench)] if item is None else bench.scene.items[item].nodes()
    stops = [node for node in nodes if any(node in breakpoint.nodes for breakpoint in debugger.breakpoints)]
    for node in stops:
        debugger.clear(node=node)
    if not stops:
        debugger.break_at(nodes[0])
