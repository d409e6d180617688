"""The resources view: what each node was granted, and who holds the memory at any step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
from markupsafe import Markup

from graphlab.debugger.reports.resources import Resources
from graphlab.ir.node import Node, Value
from graphlab.views.charts import stacked_steps
from graphlab.views.overlay import Overlay, heat_legend
from graphlab.views.view import Settings, Subject, View, render
from graphlab.views.wording import bytes_text

_TONES = {"input": "green", "tensor": "blue", "scratch": "orange"}
"""The kinds of holder that come and go. Weights stay throughout, and would flatten the chart."""
_STEP_TONES = {
    "optimizer state": "pink",
    "gradient": "orange",
    "input": "grey",
    "activation": "green",
    "tensor": "blue",
}


def resources_view(subject: Subject, settings: Settings) -> View:
    resources = subject.resources
    if resources.unplanned:
        return View(regions=render("unplanned", subject, settings, first=resources.unplanned[0]))
    step = resources.peak_step if settings.step is None else min(max(settings.step, 0), len(resources.timeline) - 1)
    live, kinds = resources.live_at(step), _STEP_TONES if subject.graph.is_pytorch else _TONES
    passing = [holder for holder in live if holder.kind in kinds]
    weights: Counter[str] = Counter()
    held: Counter[Node] = Counter()
    for holder in live:
        if holder.kind not in kinds:
            weights[holder.kind] += holder.bytes
        elif holder.node:
            held[holder.node] += holder.bytes
    running = resources.steps[step].origins if resources.steps else ()
    asking = [node for node in subject.nodes if resources.grants(node)]
    if isinstance(settings.selected, Node) and settings.selected in asking[settings.rows("grants", 6) :]:
        asking.sort(key=lambda node: node is not settings.selected)
    regions = render(
        "resources",
        subject,
        settings,
        resources=resources,
        step=step,
        running=running,
        passing=passing,
        weights=weights,
        totals=resources.by_kind(step) if subject.graph.is_pytorch else weights,
        tones=kinds,
        asking=asking,
        lasting=[holder for holder in live if holder.kind not in kinds],
        chart=subject.remembered(resources, lambda: _chart(resources, kinds)),
    )
    tones: dict[Node | Value, str] = dict.fromkeys(running, "current")
    focus = None if settings.step is None else next(iter(running), None)
    legend = heat_legend("holds little", "most in sight") | {"current": "running"}
    overlay = Overlay(tones, amounts=held, label=bytes_text, additive=True, legend=legend)
    caption = f"Memory in step {step + 1}. The peak is {bytes_text(resources.peak_bytes)}."
    return View(overlay, regions, focus, caption=caption)


def _chart(resources: Resources, kinds: Mapping[str, str]) -> Markup:
    changes = {kind: np.zeros(len(resources.timeline) + 1) for kind in kinds}
    for holder in resources.holders:
        if holder.kind in changes:
            changes[holder.kind][holder.first] += holder.bytes
            changes[holder.kind][holder.last + 1] -= holder.bytes
    return stacked_steps({kinds[kind]: change.cumsum()[:-1] for kind, change in changes.items()})
