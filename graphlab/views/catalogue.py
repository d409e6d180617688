"""The views by name, which of them suit a subject, and how each kind of object is first shown."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.nan.search import Finding
from graphlab.debugger.precision.ranges import Ranges
from graphlab.debugger.precision.sparing import TRADES
from graphlab.debugger.reports.changes import Difference
from graphlab.debugger.reports.partition import Partition
from graphlab.debugger.reports.profile import Profile
from graphlab.debugger.reports.resources import Resources
from graphlab.debugger.stepping.debugger import Debugger
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.passes.generation.parts import Generation
from graphlab.views import findings
from graphlab.views.differences import diff_view
from graphlab.views.loops import loop_view
from graphlab.views.memory import resources_view
from graphlab.views.overview import overview, with_faults
from graphlab.views.partitions import partition_view
from graphlab.views.precision import has_low_precision, precision_view
from graphlab.views.scene import Scene, name_of
from graphlab.views.splits import split_view, splits_in
from graphlab.views.stepping import debug_view
from graphlab.views.view import Settings, Subject, View, render

VIEWS: dict[str, tuple[str, Callable[[Subject, Settings], View]]] = {
    "graph": ("Graph", overview),
    "partition": ("Partition", partition_view),
    "unroll": ("Loops", loop_view),
    "split": ("Split", split_view),
    "resources": ("Resources", resources_view),
    "precision": ("Precision", precision_view),
    "profile": ("Profile", findings.profile_view),
    "debug": ("Debug", debug_view),
    "nan": ("NaN", findings.nan_view),
    "compare": ("Compare", findings.compare_view),
    "ranges": ("Ranges", findings.ranges_view),
    "diff": ("Difference", diff_view),
}
"""Each view's tab and function."""
REPORTS = {
    Partition: "partition",
    Resources: "resources",
    Profile: "profile",
    Debugger: "debug",
    Finding: "nan",
    Comparison: "compare",
    Ranges: "ranges",
    Difference: "diff",
}


def first_view(subject: Subject) -> str:
    generates = Generation.of(subject.graph) and not subject.is_random
    plain = "precision" if subject.graph in TRADES else "unroll" if generates else "graph"
    return REPORTS.get(type(subject.result), plain)


def views_for(subject: Subject) -> list[str]:
    def find() -> list[str]:
        if isinstance(subject.result, Difference):
            return ["diff"]
        absent = {"nan", "compare", "ranges", "diff"} - {first_view(subject)}
        found = {"unroll": subject.loops, "split": splits_in(subject), "precision": has_low_precision(subject)}
        absent |= {name for name in found if not found[name]}
        return [name for name in VIEWS if name not in absent]

    return subject.remembered("views", find)


def require_view(name: str) -> None:
    if name not in VIEWS:
        raise InputError(f"there is no view {name!r}; choose one of {', '.join(VIEWS)}")


def view_of(subject: Subject, settings: Settings) -> View:
    """The chosen view. If it cannot be had, the plain graph with a notice of why."""
    require_view(settings.view)
    if isinstance(subject.result, Difference) and settings.view != "diff":
        raise InputError("the difference of two graphs has no other view; show one of them")
    try:
        view = VIEWS[settings.view][1](subject, settings)
    except GraphlabError as error:
        view = overview(subject, settings)
        view = replace(view, regions={**view.regions, "notice": str(error)})
    notice = render("notice", subject, settings, text=view.regions.get("notice", ""))
    overlay = view.overlay if settings.view == "debug" else with_faults(view.overlay, subject)
    legend = render("legend", subject, settings, legend=overlay.legend)
    return replace(view, overlay=overlay, regions={**view.regions, **notice, **legend})


def scene_of(subject: Subject, view: View) -> Scene:
    """Views that group the graph alike share a scene."""
    if not view.subgraphs and not view.window:
        return subject.scene
    key = tuple((view.subgraphs or {}).items()), view.window
    return subject.remembered(key, lambda: Scene(subject.graph, view.subgraphs, view.window))


def toolbar(subject: Subject, settings: Settings, names: list[str], hits: Any = None) -> dict[str, str]:
    """The tabs of the views in ``names``, and the list of a search's ``hits``."""
    tabs = [(name, VIEWS[name][0]) for name in names]
    return render("toolbar", subject, settings, tabs=tabs, hits=hits, name_of=name_of)
