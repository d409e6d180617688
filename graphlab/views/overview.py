"""The plain graph: its faults in red, its fused steps in colour, and its figures beside it."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from graphlab.ir.node import Node, Value
from graphlab.views.cards import family_of
from graphlab.views.inspector import parameter_count
from graphlab.views.overlay import Overlay
from graphlab.views.view import Settings, Subject, View, render


def overview(subject: Subject, settings: Settings) -> View:
    faults, fusions = subject.faults, subject.fusions
    fused = [subgraph.nodes for subgraph in fusions.subgraphs if len(subgraph.nodes) > 1] if fusions else []
    bonds = {node: number for number, nodes in enumerate(fused) for node in nodes}
    overlay = Overlay(dict.fromkeys(bonds, "green"), bonds=bonds)
    operators = Counter(node.op for node in subject.nodes).most_common()
    regions = render(
        "overview",
        subject,
        settings,
        faults=faults,
        operators=[(name, count, family_of(name)) for name, count in operators],
        parameters=parameter_count(subject, subject.nodes),
        missing=sum(leaf.kind == "parameter" for leaf in subject.graph.input_values),
        fused=fused,
        backend=fusions and fusions.backend,
    )
    return View(overlay, regions, next(iter(faults), None))


def with_faults(overlay: Overlay, subject: Subject) -> Overlay:
    faults: list[Node | Value] = [*subject.faults]
    tones, badges = dict.fromkeys(faults, "error"), dict.fromkeys(faults, "error")
    return replace(overlay, tones={**overlay.tones, **tones}, badges={**overlay.badges, **badges})
