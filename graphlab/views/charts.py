"""Small charts as HTML. Each has a bounded size, however much data it stands for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup

from graphlab.debugger.precision.sparing import Trade, Trial
from graphlab.ir.types import Array
from graphlab.views.wording import bytes_text, number_text

POINTS = 240
SHADES = 8


def _svg(width: float, height: float, content: str) -> Markup:
    return Markup(f'<svg viewBox="0 0 {width} {height}" preserveAspectRatio="none" aria-hidden="true">{content}</svg>')


def _starts(length: int, most: int) -> Array:
    """Where each of at most ``most`` even buckets begins."""
    return np.arange(min(length, most)) * length // min(length, most)


def histogram(counts: Sequence[int]) -> Markup:
    """Heights go with the square root of the count, so that a rare outlier stays visible."""
    tallest = max(counts, default=1)
    bars = [(x, max(math.sqrt(count / tallest) * 100, 4)) for x, count in enumerate(counts) if count]
    path = "".join(f"M{x}.08 100v-{height:.0f}h.84V100z" for x, height in bars)
    return _svg(len(counts), 100, f'<path class="gl-solid gl-blue" opacity=".75" d="{path}"/>')


def heat_map(plane: Array, rows: int = 56, columns: int = 96) -> Markup:
    """A cell shows the largest magnitude that it covers, orange if positive and blue if not, unless it has a NaN."""
    if not plane.size:
        return Markup()
    low = high = plane if plane.dtype.kind == "f" else plane.astype(np.float64)
    for axis, most in enumerate((rows, columns)):
        starts = _starts(plane.shape[axis], most)
        low, high = np.minimum.reduceat(low, starts, axis), np.maximum.reduceat(high, starts, axis)
    cells = np.asarray(np.where(-low > high, low, high), np.float64)
    finite = np.where(np.isfinite(cells), cells, 0)
    shades = np.rint(finite / (np.abs(finite).max() or 1) * SHADES)
    layers = [
        (f'class="gl-{"orange" if shade > 0 else "blue"}" opacity="{abs(shade) / SHADES}"', shades == shade)
        for shade in np.unique(shades[shades != 0])
    ]
    layers += [('class="gl-infinite"', np.isinf(cells)), ('class="gl-nan"', np.isnan(cells))]
    paths = [
        f'<path {style} d="{"".join(f"M{x} {y}h1v1h-1z" for y, x in np.argwhere(mask).tolist())}"/>'
        for style, mask in layers
        if mask.any()
    ]
    return _svg(cells.shape[1], cells.shape[0], "".join(paths))


@dataclass(frozen=True)
class Plot:
    """A chart, with the labels of its vertical axis from the top down."""

    svg: Markup
    labels: Sequence[str]
    is_logarithmic: bool = False


def range_plot(ranges: Array) -> Plot:
    """The band from minimum to maximum and the mean across iterations, with red where a value is not finite."""
    starts = _starts(len(ranges), POINTS)
    low, high = np.fmin.reduceat(ranges["min"], starts), np.fmax.reduceat(ranges["max"], starts)
    means = ranges["mean"][starts]
    is_bad = np.add.reduceat(ranges["nan_count"] + ranges["inf_count"], starts) > 0
    (seen,) = np.nonzero(np.isfinite(low))
    xs = starts / max(len(ranges) - 1, 1) * 1000
    half = 500 / max(len(starts) - 1, 1)
    spans = [(max(x - half, 0), min(x + half, 1000)) for x in xs[is_bad]]
    faults = f'<path class="gl-area gl-error" d="{"".join(f"M{a:.1f} 0H{b:.1f}V100H{a:.1f}z" for a, b in spans)}"/>'
    if not len(seen):
        return Plot(_svg(1000, 100, faults), ())
    peaks = np.maximum(-low[seen], high[seen])
    unit = float(peaks[peaks > 0].min()) if peaks.any() else 1.0
    is_logarithmic = float(peaks.max()) / 1e3 > unit

    def scaled(values: Array) -> Array:
        return np.sign(values) * (np.log(np.abs(values) + unit) - np.log(unit)) if is_logarithmic else values / unit

    bottom, top = scaled(low[seen].min()), scaled(high[seen].max())

    def line(values: Array, order: Array) -> str:
        ys = (top - scaled(values[order])) / (top - bottom) * 100 if top > bottom else np.full(len(order), 50)
        return "L".join(f"{x:.1f} {y:.1f}" for x, y in zip(xs[order], ys, strict=True) if np.isfinite(y))

    content = f'<path class="gl-area gl-blue" d="M{line(high, seen)}L{line(low, seen[::-1])}z"/>'
    if mean := line(means, seen):
        content += f'<path class="gl-trace gl-blue" d="M{mean}"/>'
    labels = number_text(high[seen].max()), number_text(low[seen].min())
    return Plot(_svg(1000, 100, content + faults), labels, is_logarithmic)


def stacked_steps(layers: Mapping[str, Array]) -> Markup:
    """A layer for each tone, from the bottom up. Where steps share a column, it shows the tallest of them."""
    tops = np.cumsum(list(layers.values()), axis=0)
    length = tops.shape[1]
    starts = _starts(length, POINTS)
    chosen = np.array(
        [start + part.argmax() for start, part in zip(starts, np.split(tops[-1], starts[1:]), strict=True)]
    )
    edges = np.clip((np.append(starts, length) - 0.5) / max(length - 1, 1), 0, 1) * 1000 if length > 1 else [0, 1000]
    ys = 100 - np.vstack([np.zeros(length), tops])[:, chosen] / (tops.max() or 1) * 100
    paths = []
    for tone, below, above in zip(layers, ys, ys[1:], strict=False):
        forth = "".join(f"V{y:.1f}H{x:.1f}" for x, y in zip(edges[1:], above, strict=True))
        back = "".join(f"V{y:.1f}H{x:.1f}" for x, y in zip(edges[-2::-1], below[::-1], strict=True))
        paths.append(f'<path class="gl-solid gl-{tone}" opacity=".7" d="M0 {below[0]:.1f}{forth}{back}z"/>')
    return _svg(1000, 100, "".join(paths))


@dataclass(frozen=True)
class TradePlot:
    """Places are percentages from the top left. The labels go from the top down, and from left to right."""

    svg: Markup
    points: Sequence[tuple[Trial[Any], float, float]]
    budget: float | None
    errors: Sequence[str]
    sizes: Sequence[str]
    axis: str


def trade_plot(trade: Trade[Any]) -> TradePlot:
    """Errors are on a logarithmic scale, with infinity at its top. None at all shows only if that was the choice.

    The line joins the trials that each have less error than all that spare fewer layers. Where sparing hardly
    changes the size, the other axis is the number spared.
    """
    trials = [trial for trial in trade.trials if trial.error > 0 or trial is trade.chosen]
    trials.sort(key=lambda trial: (len(trial.spared), trial.error))
    errors = [*(trial.error for trial in trials), trade.max_error]
    ordinary = [error for error in errors if 0 < error < math.inf] or [1.0]
    low, high = min(ordinary) / (3 if min(errors) <= 0 else 1), max(ordinary) * (3 if math.inf in errors else 1)
    ys = np.interp(np.log(np.clip(errors, low, high)), np.log([low, high]), [100, 0])
    sizes = [trial.nbytes for trial in trials]
    is_by_size = max(sizes) > 1.02 * min(sizes)
    places = sizes if is_by_size else [len(trial.spared) for trial in trials]
    xs = np.interp(places, [min(places), max(places)], [0, 100])
    points = list(zip(trials, xs.tolist(), ys.tolist(), strict=False))
    best = np.minimum.accumulate(errors[:-1])
    line = "L".join(
        f"{x:.1f} {y:.1f}" for (trial, x, y), least in zip(points, best, strict=True) if trial.error == least
    )
    return TradePlot(
        _svg(100, 100, f'<path class="gl-trace gl-grey" d="M{line}"/>'),
        points,
        float(ys[-1]) if trade.max_error > 0 else None,
        (number_text(max(errors), 2), number_text(min(errors), 2)),
        tuple(map(bytes_text if is_by_size else str, (min(places), max(places)))),
        "weights" if is_by_size else "spared, at about the same size",
    )
