"""The workbench as one HTML file, in which every view, level and inspector has been worked out ahead."""

from __future__ import annotations

import base64
import gzip
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from markupsafe import Markup

from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.replay.nesting import Iteration
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.views import catalogue
from graphlab.views.cards import header
from graphlab.views.dot import dot_source
from graphlab.views.inspector import Depth, inspect, inspect_group, tensors_of
from graphlab.views.items import Item
from graphlab.views.levels import level_of
from graphlab.views.overlay import Marks
from graphlab.views.partitions import explanation
from graphlab.views.picture import draw
from graphlab.views.scene import Scene, name_of
from graphlab.views.standalone import standalone
from graphlab.views.view import Settings, View, templates
from graphlab.views.weights import weights_in
from graphlab.widgets import assets
from graphlab.widgets.subject import LazySubject, TwoGraphs

_VARIANTS: Mapping[str, tuple[str, tuple[Any, ...]]] = {
    "partition": ("fused", (False, True)),
    "unroll": ("unrolled", (False, True)),
    "compare": ("error", ("own", "total")),
    "profile": ("by", ("step", "op")),
}
"""The options that the page can switch. Its other controls need a kernel, and are disabled."""
HEAT_MAPS = 200
"""Only a graph of at most this many nodes keeps its heat maps."""
Place: TypeAlias = tuple[Node | Value, Iteration, int]
"""What a box selects: a node or a leaf, an iteration, and one of its tensors."""


def page(subject: LazySubject, settings: Settings) -> str:
    """It opens on the view of ``settings``. A large graph keeps only that view, and no statistics."""
    subject.complete()
    graphs = [subject.graph, *([subject.difference.old] if isinstance(subject, TwoGraphs) else [])]
    settings = replace(settings, is_offline=True, hidden=set().union(*map(weights_in, graphs)))
    views = list(_views(subject, settings))
    scenes = list(dict.fromkeys(catalogue.scene_of(subject, view) for _, view in views))
    names = [name for name in catalogue.VIEWS if any(chosen.view == name for chosen, _ in views)]
    first, opened = scenes[0], scenes[0].first_sight()
    picture = standalone(draw(first.root, opened, Marks(first, views[0][1].overlay, opened), subject.types))
    windows = {catalogue.scene_of(subject, view): view for _, view in views}
    inspected = {
        scene: [_place(subject, settings, view, item) for item in scene.items] for scene, view in windows.items()
    }
    saved = {
        "sheets": [_sheet(subject, chosen, view, scenes, names) for chosen, view in views],
        "scenes": [_scene(subject, scene, windows[scene], places) for scene, places in inspected.items()],
        "inspectors": _inspectors(subject, settings, [place for places in inspected.values() for place in places]),
        "files": {"svg": ("graph.svg", picture), "dot": ("graph.dot", dot_source(first, opened, subject.types))},
    }
    return templates.get_template("page.html").render(
        title=subject.graph.name or "graph",
        style=Markup(assets.style()),
        frame=Markup(assets.frame("100vh", [("svg", "The overview, as SVG"), ("dot", "The overview, as DOT")])),
        picture=Markup(picture),
        saved=base64.b64encode(gzip.compress(json.dumps(saved).encode(), 5, mtime=0)).decode(),
        script=assets.script_url("page"),
    )


def _views(subject: LazySubject, first: Settings) -> Iterator[tuple[Settings, View]]:
    others = [] if subject.is_large else [name for name in catalogue.views_for(subject) if name != "debug"]
    for name in dict.fromkeys([first.view, *others]):
        chosen = replace(first, view=name)
        option, values = _VARIANTS.get(name, ("view", ()))
        for value in dict.fromkeys([getattr(chosen, option), *values]):
            settings = replace(chosen, **{option: value})
            view = catalogue.view_of(subject, settings)
            if settings == first or not view.regions["notice"]:
                yield settings, view


def _sheet(
    subject: LazySubject, settings: Settings, view: View, scenes: list[Scene], names: list[str]
) -> dict[str, Any]:
    scene = catalogue.scene_of(subject, view)
    option = _VARIANTS.get(settings.view, ("view",))[0]
    thing = settings.selected or view.focus
    focus = scene.showing(thing) if thing else []
    focus = [item for item in focus if item.iteration in settings.iteration[-1:]] or focus
    return {
        "options": {"view": settings.view, option: getattr(settings, option)},
        "scene": scenes.index(scene),
        "regions": {**view.regions, **catalogue.toolbar(subject, settings, names)},
        "levels": dict(_levels(scene.root, Marks(scene, view.overlay, scene.first_sight()), subject, {})),
        "focus": focus[0].id if focus else None,
    }


def _levels(
    group: Item, marks: Marks, subject: LazySubject, bearings: Mapping[int, float]
) -> Iterator[tuple[int, Any]]:
    """Each level within ``group``, in the form that ``assemble.js`` takes."""
    for place, shown in enumerate(group.children if group.kind == "repeat" else [group]):
        level = level_of(shown, marks, subject.types, bearings)
        layout = level.layout({})
        cards = [{"id": item.id, **vars(card)} for item, card in zip(level.items, level.cards, strict=True)]
        yield (
            shown.id,
            {
                "entries": level.entries,
                "cards": cards,
                "exits": level.exits,
                "edges": [
                    {**vars(edge), "passes": passes} for edge, passes in zip(level.edges, layout.passes, strict=True)
                ],
                "rows": layout.rows,
                "centres": layout.centres,
                "rowCount": layout.row_count,
                "header": vars(header(group, place, marks.of(group))) if group.parent else None,
            },
        )
        for item in level.items:
            if item.children:
                yield from _levels(item, marks, subject, level.bearings(item))


def _place(subject: LazySubject, settings: Settings, view: View, item: Item) -> Place | None:
    thing = item.node or (item.value and (item.value.producer or item.value))
    if thing is None or thing not in subject.numbers:
        return None
    iteration = view.iteration or settings.iteration
    if item.iteration is not None:
        iteration = (*view.iteration[:-1], item.iteration)
    tensor = item.value.index if item.value and item.value.producer else settings.tensor * (thing is settings.selected)
    return thing, subject.iteration_of(thing, iteration), tensor


def _key(subject: LazySubject, thing: Node | Value, iteration: Iteration) -> str:
    return " ".join(map(str, (subject.numbers[thing], *iteration)))


def _scene(subject: LazySubject, scene: Scene, view: View, places: list[Place | None]) -> dict[str, Any]:
    def detail(item: Item, place: Place | None) -> tuple[str, int] | str:
        if place:
            return _key(subject, *place[:2]), place[2]
        return (
            ""
            if item.parent is None or item.parent.kind == "repeat"
            else inspect_group(subject, Settings(is_offline=True), item)
        )

    return {
        "parents": [item.parent and item.parent.id for item in scene.items],
        "kinds": [item.kind for item in scene.items],
        "things": [subject.numbers[place[0]] if place else None for place in places],
        "details": list(map(detail, scene.items, places)),
        "searchable": [
            (item.id, text, name_of(item), item.title) for item, text in scene.search_texts if view.is_current(item)
        ],
        "opened": sorted(item.id for item in scene.first_sight()),
    }


def _inspectors(subject: LazySubject, settings: Settings, places: list[Place | None]) -> dict[str, dict[int, str]]:
    """For each node and iteration, one for each output and each weight. Other inputs are their makers' outputs."""
    depth: Depth = "static" if subject.is_large else "everything" if len(subject.nodes) <= HEAT_MAPS else "statistics"
    shown = "compare" if isinstance(subject.result, Comparison) else "graph"
    try:
        partition = None if subject.is_large or isinstance(subject, TwoGraphs) else subject.partition(settings)
    except GraphlabError:
        partition = None

    def of(thing: Node | Value, iteration: Iteration) -> dict[int, str]:
        why = explanation(partition, thing) if partition and isinstance(thing, Node) else ""
        chosen = Settings(shown, thing, iteration=iteration, is_offline=True, hidden=settings.hidden)
        named = settings.tensor if thing is settings.selected else None
        return {
            number: inspect(
                subject, replace(chosen, tensor=number, gradient=settings.gradient and number == named), depth, why
            )
            for number, value in enumerate(tensors_of(thing) or [None])
            if number in (0, named) or (value and (value.producer is thing or (depth != "static" and is_weight(value))))
        }

    def is_weight(value: Value) -> bool:
        return value.producer is None and value in settings.hidden

    return {_key(subject, *place): of(*place) for place in dict.fromkeys(place[:2] for place in places if place)}
