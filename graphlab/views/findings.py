"""Reports as colour on the graph beside a ranked table: time, error, range, and where a NaN began."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.nan.search import Finding
from graphlab.debugger.precision.ranges import Ranges
from graphlab.ir.errors import InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import repetitions
from graphlab.ir.phrases import counted
from graphlab.ir.types import is_float
from graphlab.views.overlay import Overlay, heat_legend
from graphlab.views.tokens import findings_in_words, token_strip
from graphlab.views.view import Settings, Subject, View, render
from graphlab.views.weights import is_telling
from graphlab.views.wording import number_text, seconds_text


def profile_view(subject: Subject, settings: Settings) -> View:
    profile = subject.profile
    seconds: dict[Node, float] = {}
    for row in profile.rows:
        if row.main:
            seconds[row.main] = seconds.get(row.main, 0.0) + row.seconds
    rows = sorted(profile.rows, key=lambda row: -row.seconds)
    totals = None if settings.by == "step" else profile.by(settings.by)
    regions = render("profile", subject, settings, profile=profile, rows=rows, totals=totals)
    overlay = Overlay(
        amounts=seconds, label=seconds_text, additive=True, legend=heat_legend("quick", "slowest in sight")
    )
    return View(overlay, regions, caption=f"Where the time of a run on {profile.backend} goes.")


def compare_view(subject: Subject, settings: Settings) -> View:
    comparison = subject.result
    if not isinstance(comparison, Comparison):
        raise InputError("This view shows the result of gl.compare.")
    errors = {row.node: row.total_error if settings.error == "total" else row.own_error for row in comparison.rows}
    tolerance = comparison.tolerance or 1e-7

    def scale(error: float) -> float:
        """Cold within the tolerance, and hottest at a hundred times that."""
        return 0.0 if error <= tolerance else 0.4 + 0.3 * math.log10(min(error / tolerance, 100))

    rows = sorted(comparison.rows, key=lambda row: -errors[row.node])
    rows = rows if settings.error == "total" else list(dict.fromkeys([*comparison.culprits, *rows]))
    worst = max(filter(math.isfinite, errors.values()), default=0.0) or 1.0
    lengths = {node: min(1.0, error / worst) for node, error in errors.items()}
    overlay = Overlay(
        dict.fromkeys((node for node in comparison.unmatched if isinstance(node, Node)), "faded"),
        dict.fromkeys(comparison.rewired, "rewired"),
        errors,
        label=lambda error: number_text(error, 2) if error > tolerance else "",
        scale=scale,
        legend={
            "heat0": f"{settings.error} error within {number_text(tolerance, 2)}",
            "heat2": "above",
            "heat3": "×2",
            "heat4": "×10",
            "heat5": "×50",
        },
    )
    findings = findings_in_words(comparison, settings)
    table = {"rows": rows, "errors": errors, "lengths": lengths, "scale": scale}
    regions = render("compare", subject, settings, comparison=comparison, findings=findings, **table)
    if comparison.choices:
        first = comparison.divergence.iteration if comparison.divergence else 0
        regions["dock"] = token_strip(subject, settings, (*settings.iteration, first)[0])
    named = comparison.culprits or comparison.magnifiers
    return View(overlay, regions, named[0].node if named else None, caption=findings)


def ranges_view(subject: Subject, settings: Settings) -> View:
    ranges = subject.result
    if not isinstance(ranges, Ranges):
        raise InputError("This view shows the result of gl.ranges.")
    hazards = {
        row: row.hazard(settings.dtype) for row in (*ranges.unsafe(settings.dtype), *ranges.inputs, *ranges.rows)
    }
    told = (row for row in hazards if not is_telling(row.value, subject.types, settings.hidden))
    rows = sorted(told, key=lambda row: () if hazards[row] else (not is_float(row.dtype), -row.distribution.peak))
    unsafe: dict[Node | Value, str] = {}
    for row in ranges.unsafe(settings.dtype):
        unsafe.setdefault(row.node or row.value, hazards[row] or "")
    forward = sorted((row for row in rows if row.phase == "forward"), key=lambda row: -row.distribution.peak)
    peaks = {row.node: row.distribution.peak for row in reversed(forward) if row.node and is_float(row.dtype)}
    overlay = Overlay(
        dict.fromkeys(unsafe, "error"),
        {node: hazard.partition(":")[0] for node, hazard in unsafe.items()},
        peaks,
        label=lambda peak: f"±{number_text(peak, 3)}",
        scale=lambda peak: math.log1p(peak) / math.log(float(np.finfo(np.float16).max)),
        legend=heat_legend("near 0", "near float16's limit") | {"error": f"unsafe in {settings.dtype}"},
    )
    kinds = Counter("node" if isinstance(thing, Node) else "input" for thing in unsafe)
    tally = " and ".join(counted(count, kind) for kind, count in kinds.items())
    batches = counted(ranges.batches, "batch")
    verdict = f"{tally or 'Nothing'} unsafe in {settings.dtype}, over {batches} on {ranges.backend}."
    regions = render("ranges", subject, settings, rows=rows, hazards=hazards, tally=tally, verdict=verdict)
    return View(overlay, regions, next(iter(unsafe), None), caption=verdict)


def nan_view(subject: Subject, settings: Settings) -> View:
    finding = subject.result
    if not isinstance(finding, Finding):
        raise InputError("This view shows the result of gl.find_nan.")
    firsts = {(place.node, place.phase): place for place in reversed(finding.path)}
    path = [place for place in finding.path if firsts[place.node, place.phase] is place]
    tones: dict[Node | Value, str] = {place.node: "warning" for place in path}
    badges: dict[Node | Value, str] = {}
    if finding.node:
        tones[finding.node], badges[finding.node] = "error", "began here"
    steps = subject.remembered("repetitions", lambda: repetitions(subject.graph))
    step = steps.get(finding.node) if isinstance(finding.node, Node) else ""
    headline = finding.headline[0].upper() + finding.headline[1:] + f". This is {step} at its line." * bool(step)
    overlay = Overlay(tones, badges, legend={"error": "began here", "warning": "spread here"} if finding else {})
    regions = render("nan", subject, settings, finding=finding, path=path, headline=headline)
    return View(overlay, regions, finding.node, caption=headline)
