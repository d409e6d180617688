"""The difference of two graphs on one canvas: the new graph, with what it has lost drawn in."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from graphlab.debugger.comparison.difference import overall_error
from graphlab.debugger.reports.changes import KINDS, Change, Difference
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import kind_of
from graphlab.views.overlay import Overlay
from graphlab.views.scene import Former
from graphlab.views.tensors import Contrast, contrast
from graphlab.views.view import Settings, Subject, View, render
from graphlab.views.weights import TELLING, attribute_text
from graphlab.views.wording import number_text, shape_text


def diff_view(subject: Subject, settings: Settings) -> View:
    difference = subject.result
    if not isinstance(difference, Difference):
        raise InputError("This view needs two graphs: gl.show(old, against=new)")
    groups = {kind: getattr(difference, kind) for kind in KINDS}
    kinds: dict[Node | Value, str] = {thing: kind for kind in reversed(KINDS) for thing in groups[kind]}

    def sentences(thing: Node | Value) -> list[str]:
        return [_sentence(subject, settings, change) for change in difference.changes.get(thing, ())]

    outputs = [_sentence(subject, settings, change) for change in difference.outputs]
    regions = render("diff", subject, settings, difference=difference, groups=groups, said=sentences, outputs=outputs)
    overlay = Overlay(kinds, kinds, legend={kind: kind for kind in KINDS})
    first = next((found[0] for found in groups.values() if found), None)
    return View(overlay, regions, first, caption=f"From the old graph to the new: {difference.tally}.")


def inspect_changes(subject: Subject, settings: Settings, difference: Difference) -> dict[str, Any]:
    """What the inspector says of the selection."""
    thing = settings.selected
    changes = difference.changes.get(thing, ()) if thing else ()
    kinds = [kind for kind in KINDS if thing in getattr(difference, kind)]
    rows = [(_sentence(subject, settings, change), _contrast(change)) for change in changes]
    return {"kinds": kinds, "rows": rows}


def former_of(difference: Difference) -> Former:
    """Each removed node goes straight after the last node that it reads, in the graph that took its own one's place."""
    homes = {difference.old: difference.graph}
    for node, other in difference.successors.items():
        homes |= {ours.graph: theirs.graph for ours, theirs in zip(node.bodies, other.bodies, strict=False)}
    gone, orders = set(difference.removed), dict[Graph, list[Node]]()
    for old, new in homes.items():
        places = {node: place for place, node in enumerate(new.nodes)}
        following: defaultdict[int, list[Node]] = defaultdict(list)
        for node in filter(gone.__contains__, old.nodes):
            makers = (difference.now(value).producer for value in node.inputs)
            places[node] = max((places[maker] for maker in makers if maker in places), default=-1)
            following[places[node]].append(node)
        orders[new] = following[-1] + [n for at, node in enumerate(new.nodes) for n in (node, *following[at])]
    now = difference.now
    lost = {
        other: [now(value) for value in node.inputs if now(value) not in other.inputs]
        for node, other in difference.successors.items()
    }
    inputs = [leaf for leaf in difference.removed if isinstance(leaf, Value)]
    return Former(orders, inputs, lost, now)


def _sentence(subject: Subject, settings: Settings, change: Change) -> str:
    """It takes a pass over the weights, so it is worded once."""
    known = subject.remembered(("sentences", settings.is_offline), dict[Change, str])
    if change not in known:
        known[change] = f"{change.name}: {_wording(settings, change)}"
    return known[change]


def _wording(settings: Settings, change: Change) -> str:
    old, new = change.old, change.new
    if change.kind == "attribute":
        sides = ["not set" if item is None else attribute_text(item, settings.is_offline, 60) for item in (old, new)]
    elif change.kind == "type":
        sides = [shape_text(type) or "any shape" for type in (old, new)]
    elif change.kind == "operator":
        sides = [old, new]
    else:
        sides = [_tensor_text(value, settings) for value in (old, new)]
    text = f"{sides[0]} → {sides[1]}" if sides[0] != sides[1] else "differs"
    if change.kind == "weights" and _are_alike(change) and old.constant.type.size > TELLING:
        error = overall_error(old.constant.array(), new.constant.array())
        text = f"{text if sides[0] != sides[1] else sides[0]}, relative difference {number_text(error, 2)}"
    return text


def _tensor_text(value: Value | None, settings: Settings) -> str:
    if value is None or value.constant is None:
        return (value.name or value.kind) if value else "none"
    type = value.constant.type
    if type.size > TELLING or value in settings.hidden or kind_of(type.dtype) not in "fiub":
        return f"⟨{shape_text(type)}⟩"
    numbers = ", ".join(str(number) for number in value.constant.array().ravel())
    return (f"[{numbers}]" if type.ndim else numbers) + f" ({type.dtype})" * (
        type.dtype.name not in ("float32", "int64")
    )


def _are_alike(change: Change) -> bool:
    old, new = (value and value.constant for value in (change.old, change.new))
    return bool(old and new and old.type.shape == new.type.shape)


def _contrast(change: Change) -> Contrast | None:
    if change.kind != "weights" or not _are_alike(change) or change.new.constant.type.size <= TELLING:
        return None
    return contrast(change.old.constant.array(), change.new.constant.array(), ("old", "new"))
