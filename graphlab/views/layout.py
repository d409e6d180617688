"""Places one level's boxes in rows. Graphviz orders and aligns them; if it overruns, a simple rule does."""

from __future__ import annotations

import subprocess
import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import pygraphviz

SPACING = 22
"""Between neighbours in a row."""
SMALL = 250
"""Graphviz holds the interpreter while it works, so with more segments than this it runs in its own process."""
PATIENCE = 1.5
"""The seconds after which that process is stopped."""
HOPELESS = 2500
"""With more segments than this, it is not started."""

_PROGRAM = (
    "import sys, pygraphviz; sys.stdout.buffer.write(pygraphviz.AGraph(string=input()).draw(None, 'plain', 'dot'))"
)


class Arc(NamedTuple):
    """An edge from an earlier box to a later one. Those with one tail and ``bundle`` run together until they part."""

    tail: int
    head: int
    bundle: Hashable


@dataclass(frozen=True)
class Layout:
    """Each box's row and centre, and where each link passes through the rows between its ends."""

    rows: Sequence[int]
    centres: Sequence[float]
    passes: Sequence[Sequence[float]]
    row_count: int
    is_simplified: bool


@lru_cache(maxsize=512)
def lay_out(
    widths: tuple[float, ...], links: tuple[Arc, ...], entries: int = 0, exits: int = 0, simply: bool = False
) -> Layout:
    """The first ``entries`` boxes have the first row to themselves, and the last ``exits`` boxes the last, in order.

    >>> lay_out((80, 80, 80), (Arc(0, 1, 0), Arc(1, 2, 0), Arc(0, 2, 0))).rows
    [1, 2, 3]
    """
    count = len(widths)
    rows, last = _rows(count, links, entries, exits)
    sizes, paths = list(widths), []
    stops: dict[tuple[int, Hashable, int], int] = {}
    segments: dict[tuple[int, int], None] = {}
    for tail, head, bundle in links:
        path = [tail]
        for row in range(rows[tail] + 1, rows[head]):
            path.append(stops.setdefault((tail, bundle, row), len(rows)))
            if path[-1] == len(rows):
                rows.append(row)
                sizes.append(1)
        segments.update(dict.fromkeys(zip(path, [*path[1:], head], strict=True)))
        paths.append(path[1:])
    ports = [range(entries), range(count - exits, count)]
    wishes = None if simply or len(segments) > HOPELESS else _ask_graphviz(sizes, list(segments), count, ports)
    centres = _without_overlap(sizes, rows, list(segments), wishes)
    return Layout(rows[:count], centres[:count], [[centres[i] for i in path] for path in paths], last + 1, not wishes)


def _rows(count: int, links: Sequence[Arc], entries: int, exits: int) -> tuple[list[int], int]:
    """Every box as early as it can be, then lower wherever that shortens more links than it stretches."""
    tails, heads = defaultdict(list), defaultdict(list)
    for tail, head, _ in links:
        tails[head].append(tail)
        heads[tail].append(head)
    rows, inner = [0] * count, range(entries, count - exits)
    for box in inner:
        rows[box] = 1 + max((rows[tail] for tail in tails[box]), default=0)
    last = max(rows, default=0) + 1
    rows[inner.stop :] = [last] * exits
    for box in reversed(inner):
        if len(heads[box]) > sum(len(heads[tail]) == 1 or rows[tail] + 1 == rows[box] for tail in tails[box]):
            rows[box] = min(rows[head] for head in heads[box]) - 1
    return rows, last


def _ask_graphviz(
    widths: Sequence[float], segments: Sequence[tuple[int, int]], boxes: int, ordered: Sequence[range]
) -> list[float] | None:
    is_small = len(segments) <= SMALL
    lines = [f'digraph {{ nodesep={SPACING / 72}; splines=none; node [shape=box fixedsize=true label=""];']
    lines += [] if is_small else ["nslimit=1; mclimit=0.1;"]
    lines += [f"{number} [width={width / 72:.3f}];" for number, width in enumerate(widths)]
    entries, fed = ordered[0], {head for _, head in segments}
    for tail, head in segments:
        passing = (tail >= boxes) + (head >= boxes)  # A line that passes rows is kept straight, beside the boxes.
        is_tributary = entries and tail not in entries and tail not in fed  # It gives way to what enters the group.
        lines.append(f"{tail} -> {head} [weight={1 if is_tributary else (8, 2, 16)[passing]}];")
    lines += [f"{{ rank=same; {' -> '.join(map(str, row))}; }}" for row in ordered if len(row) > 1]
    dot = " ".join([*lines, "}"])
    if is_small:
        plain = pygraphviz.AGraph(string=dot).draw(None, "plain", "dot")
    else:
        command = [sys.executable, "-P", "-c", _PROGRAM]
        try:
            plain = subprocess.run(
                command, input=dot.encode(), capture_output=True, timeout=PATIENCE, check=True
            ).stdout
        except (subprocess.SubprocessError, OSError):
            return None
    found = {int(line[1]): float(line[2]) * 72 for line in map(bytes.split, plain.splitlines()) if line[0] == b"node"}
    return [found[number] for number in range(len(widths))]


def _without_overlap(
    widths: Sequence[float], rows: Sequence[int], segments: Sequence[tuple[int, int]], wishes: Sequence[float] | None
) -> list[float]:
    """Each box as near to its wish as its neighbours allow. Without wishes, it goes under what it reads."""
    by_row, above = defaultdict(list), defaultdict(list)
    for box, row in enumerate(rows):
        by_row[row].append(box)
    for tail, head in segments:
        above[head].append(tail)
    centres = list(wishes or [0.0] * len(widths))
    for row in sorted(by_row):
        for box in by_row[row]:
            if not wishes and above[box]:
                centres[box] = sum(centres[tail] for tail in above[box]) / len(above[box])
        edge = -float("inf")
        for box in sorted(by_row[row], key=centres.__getitem__):
            centres[box] = round(max(centres[box], edge + widths[box] / 2))
            edge = centres[box] + widths[box] / 2 + SPACING - 2
    return centres
