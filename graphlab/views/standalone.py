"""A picture that stands without the workbench: an SVG file, with its view's answer and legend."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping

from graphlab.views.cards import text_width
from graphlab.views.picture import PADDING, Box, stylesheet
from graphlab.views.wording import escaped

WINDOW = 1000, 1100
"""The most of a picture that a notebook keeps. To shrink a larger one would make it unreadable."""
_LINE = 18


def standalone(
    box: Box,
    caption: str = "",
    legend: Mapping[str, str] | None = None,
    selected: int | None = None,
    around: tuple[float, float] | None = None,
) -> str:
    """It has the light theme, and no variables, which drawing programs lack. It may be cut to a window ``around``."""
    light = dict(re.findall(r"(--gl-[\w-]+): (?:var\([\w-]+, )?([^;)]+)", stylesheet("theme").partition("}")[0]))
    light["--gl-font"] = 'Helvetica, Arial, "Liberation Sans", sans-serif'  # No script fits the text to another font.
    style = re.sub(r"var\(([\w-]+)\)", lambda match: light[match[1]], stylesheet("picture", "tones"))
    style = re.sub(r"/\*.*?\*/|\n *", "", style)
    whole = box.width + 2 * PADDING, box.height
    across, down = map(min, whole, WINDOW) if around else whole
    x, y = (
        min(max(at - seen / 2, 0), size - seen)
        for at, seen, size in zip(around or (0, 0), (across, down), whole, strict=True)
    )
    caption += " This is a part of the picture." * ((across, down) != whole)
    keys, end = _keys(legend or {})
    width = max(across, end, 420 * bool(caption))
    lines = textwrap.wrap(caption.strip(), int(width / 7))
    top = _LINE * (len(lines) + bool(keys)) + 12 * bool(lines or keys)
    texts = [
        f'<text class="gl-caption" x="{PADDING}" y="{_LINE * row + 22}">{escaped(line)}</text>'
        for row, line in enumerate(lines)
    ]
    content = box.svg.replace(f'" data-item="{selected}"', f' gl-selected" data-item="{selected}"')
    content = re.sub(r' data-(?:room|reads|makes|wires|head)="[\d ]*"', "", content)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="gl-picture" width="{width:.0f}" height="{top + down:.0f}" '
        f'viewBox="0 0 {width:.0f} {top + down:.0f}"><style>{style}</style>'
        f'<rect width="100%" height="100%" rx="10" fill="{light["--gl-canvas"]}"/>{"".join(texts)}'
        f'<g transform="translate(0 {top - 8})">{keys}</g>'
        f'<svg x="{(width - across) / 2:.0f}" y="{top}" width="{across:g}" height="{down:g}" '
        f'viewBox="{x - PADDING:g} {y:g} {across:g} {down:g}">{content}</svg></svg>'
    )


def _keys(legend: Mapping[str, str]) -> tuple[str, float]:
    """Their SVG, and where it ends."""
    parts, x = [], float(PADDING)
    for tone, label in legend.items():
        parts.append(f'<rect class="gl-share gl-{tone}" x="{x:.0f}" y="-2" width="9" height="9" rx="3"/>')
        parts.append(f'<text class="gl-note" x="{x + 13:.0f}" y="6">{escaped(label)}</text>')
        x += 13 + (text_width(label, 10) + 8 if label else 0)
    return "".join(parts), x
