"""All about the selection: a node's attributes, tensors, source line, time and values, or a group's contents."""

from __future__ import annotations

import linecache
import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.precision.ranges import Range, Ranges
from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.reports.changes import Difference
from graphlab.debugger.reports.profile import StepTime
from graphlab.dialects.aten.calls import CALL
from graphlab.dialects.aten.roles import role_of
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import repetitions
from graphlab.ir.source import Source
from graphlab.ir.types import TensorType
from graphlab.views.differences import inspect_changes
from graphlab.views.items import Item
from graphlab.views.scene import name_of
from graphlab.views.tensors import contrast, portrait
from graphlab.views.view import Settings, Subject, render
from graphlab.views.weights import TELLING, attribute_text

if TYPE_CHECKING:
    from graphlab.views.tree_paths import TreePath

Depth: TypeAlias = Literal["static", "offered", "waiting", "values", "statistics", "everything"]
"""How much to work out. The first three run nothing. ``values`` lacks the time, and ``statistics`` the heat map."""


def inspect(subject: Subject, settings: Settings, depth: Depth, why: str = "") -> str:
    """The inspector of the selected node or tensor. ``why`` is what the partition says of it."""
    thing = settings.selected
    assert thing is not None
    node = thing if isinstance(thing, Node) else None
    tensors, attrs = tensors_of(thing), node.attrs if node else {}
    depth = "static" if isinstance(subject.result, Difference) else depth
    value = inspected_tensor(settings)
    context: dict[str, Any] = {"portrait": None, "path": None, "step": None, "problem": "", "is_recomputed": False}
    may_run = depth in ("values", "statistics", "everything")
    if value and may_run:
        try:
            context |= _values(subject, settings, value)
            if node and node.op.startswith("TreeEnsemble") and not settings.is_offline:  # Its thresholds are weights.
                context["path"] = _path(subject, settings, node)
            if node and depth != "values" and _has_time(subject, settings):
                context["step"] = _step(subject, node)
        except GraphlabError as error:
            context["problem"] = "" if context["portrait"] else str(error)
    if value in settings.hidden and context["portrait"] and math.prod(context["portrait"].summary.shape) <= TELLING:
        context |= {"portrait": None, "problem": "It is so small that its statistics would give its weights away."}
    return render(
        "inspector",
        subject,
        settings,
        thing=thing,
        node=node,
        tensors=tensors,
        value=value,
        types=types_at(subject, tensors, settings.iteration if may_run else None),
        is_hidden=value in settings.hidden,
        compared=_compared(subject, settings, value) if value and depth != "static" else None,
        overall=_overall(subject, value),
        is_edited=value is not None and _is_edited(subject, value, settings.iteration),
        depth=depth,
        why=why,
        error=node and subject.faults.get(node),
        attrs={
            key: attribute_text(item, settings.is_offline) for key, item in attrs.items() if key not in ("opset", CALL)
        },
        repetition=node and subject.remembered("repetitions", lambda: repetitions(subject.graph)).get(node),
        changes=inspect_changes(subject, settings, subject.result) if isinstance(subject.result, Difference) else None,
        lines=_context(thing.source) if thing.source and thing.source.text else (),
        iteration=subject.iteration_of(value or thing, settings.iteration),
        python=_python(subject, settings, value) if value and depth != "static" else "",
        **context,
    )["inspector"]


def tensors_of(thing: Node | Value) -> Sequence[Value]:
    return (*thing.outputs, *thing.inputs) if isinstance(thing, Node) else (thing,)


def inspected_tensor(settings: Settings) -> Value | None:
    tensors = tensors_of(settings.selected) if settings.selected else ()
    return tensors[min(settings.tensor, len(tensors) - 1)] if tensors else None


def _values(subject: Subject, settings: Settings, value: Value) -> dict[str, Any]:
    if value.constant and not (settings.gradient or subject.edits or value in subject.inputs):
        return {"portrait": portrait(value.constant.array(), settings.index)}
    if subject.errors and subject.is_random and not subject.inputs:
        raise InputError("There are no values to show. Give inputs, and the graph runs as far as its fault.")
    debugger, iteration = subject.debugger, subject.iteration_of(value, settings.iteration)
    if settings.gradient:
        return {"portrait": portrait(debugger.gradient(value, iteration), settings.index)}
    array = debugger.value(value, iteration)
    return {"portrait": portrait(array, settings.index), "is_recomputed": debugger.is_recomputed(value, iteration)}


def _path(subject: Subject, settings: Settings, node: Node) -> TreePath | None:
    from graphlab.dialects.onnx.ml.forest import forest_of
    from graphlab.views.tree_paths import tree_path

    if node in subject.faults:
        return None
    forest = subject.remembered(("forest", node), lambda: forest_of(node.attrs))
    x = subject.debugger.value(node.inputs[0], subject.iteration_of(node.inputs[0], settings.iteration))
    return tree_path(node, forest, x, settings.sample, settings.tree)


def types_at(subject: Subject, values: Sequence[Value], iteration: Iteration | None) -> dict[Value, Any]:
    """Given an ``iteration``, the shapes that change from one to the next are read from the run."""
    types: dict[Value, Any] = {value: subject.types.get(value, value.declared) for value in values}
    with suppress(GraphlabError):
        for value in subject.varying.intersection(values) if iteration is not None else ():
            types[value] = TensorType.of(subject.debugger.value(value, subject.iteration_of(value, iteration or ())))
    return types


def _is_edited(subject: Subject, value: Value, iteration: Iteration) -> bool:
    if not subject.edits:
        return False
    address = subject.nesting.uncaptured(value, subject.iteration_of(value, iteration))
    return any((edit.value, edit.iteration) == address for edit in subject.edits)


def _overall(subject: Subject, value: Value | None) -> Range | None:
    """Its range over all batches and iterations, if that is what is on show."""
    if not isinstance(ranges := subject.result, Ranges) or value is None:
        return None
    rows = (row for row in (*ranges.inputs, *ranges.rows) if row.phase == "forward")
    return subject.remembered("ranges", lambda: {row.value: row for row in rows}).get(value)


def _compared(subject: Subject, settings: Settings, value: Value) -> dict[str, Any] | None:
    """Both sides as the comparison saw them, whatever inputs or edits the workbench has."""
    comparison = subject.result
    if not isinstance(comparison, Comparison) or settings.view != "compare" or not value.producer:
        return None
    exhibit = comparison.exhibits.get((value, subject.iteration_of(value, settings.iteration)))
    if exhibit and value in settings.hidden:
        return None
    is_whole, labels = exhibit and exhibit.is_whole, ("reference", "other side")
    return {
        "row": next((row for row in comparison.rows if row.node is value.producer), None),
        "exhibit": exhibit,
        "contrast": contrast(exhibit.ours, exhibit.theirs, labels, settings.index) if exhibit and is_whole else None,
    }


def _has_time(subject: Subject, settings: Settings) -> bool:
    """Timing takes several whole runs, which one iteration's value or a debugger's step is not worth."""
    is_cheap = not (subject.loops or subject.is_large or settings.view == "debug")
    return subject.is_timed or (is_cheap and not subject.errors)


def _step(subject: Subject, node: Node) -> StepTime | None:
    def by_node() -> dict[Node, StepTime]:
        return {
            member: row for row in sorted(subject.profile.rows, key=lambda row: row.seconds) for member in row.nodes
        }

    return subject.remembered("step times", by_node).get(node)


def _context(source: Source) -> list[tuple[int, str]]:
    """The line and its neighbours, unless the file has changed or gone since the graph was made."""
    lines = [
        (number, linecache.getline(source.file, number).rstrip()) for number in range(source.line - 1, source.line + 2)
    ]
    if lines[1][1].strip() != source.text:
        return [(source.line, source.text)]
    lines = [(number, text) for number, text in lines if text]
    indent = min((len(text) - len(text.lstrip()) for _, text in lines), default=0)
    return [(number, text[indent:]) for number, text in lines]


def _python(subject: Subject, settings: Settings, value: Value) -> str:
    """An expression for this value, given a debugger ``d``. It goes by position where the name would not do."""
    try:
        is_named = subject.graph.value(value.name) is value
    except GraphlabError:
        is_named = False
    if is_named:
        address = repr(value.name)
    elif value.producer:
        address = f"list(d.graph.walk())[{subject.numbers[value.producer]}].outputs[{value.index}]"
    elif isinstance(settings.selected, Node):
        reader = settings.selected
        address = f"list(d.graph.walk())[{subject.numbers[reader]}].inputs[{reader.inputs.index(value)}]"
    elif value in subject.graph.leaves:
        address = f"d.graph.leaves[{subject.graph.leaves.index(value)}]"
    else:
        return ""
    iteration = subject.iteration_of(value, settings.iteration)
    where = f", iteration={iteration[0] if len(iteration) == 1 else iteration}" if iteration else ""
    return f"d.{'gradient' if settings.gradient else 'value'}({address}{where})"


def inspect_group(subject: Subject, settings: Settings, item: Item) -> str:
    nodes = item.nodes()
    return render(
        "group",
        subject,
        settings,
        item=item,
        name=name_of(item),
        parameters=parameter_count(subject, nodes),
        operators=Counter(node.op for node in nodes).most_common(),
    )["inspector"]


def parameter_count(subject: Subject, nodes: Sequence[Node]) -> int:
    held = {value for node in nodes for value in node.inputs if value.kind == "parameter"}
    held = {value for value in held if role_of(value) not in ("gradient", "optimizer state")}
    types = [value.constant.type if value.constant else subject.types.get(value) for value in held]
    return sum(getattr(type, "size", 0) for type in types)
