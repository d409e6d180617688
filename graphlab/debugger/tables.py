"""Reports as plain text, for ``print``."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphlab.ir.node import Node

SHOWN_ROWS = 20


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns of the first rows, and a count of the rest."""
    shown = [header, *rows[:SHOWN_ROWS]]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    return "\n".join(lines + [f"and {len(rows) - SHOWN_ROWS} more"] * (len(rows) > SHOWN_ROWS))


def listed(nodes: Iterable[Node]) -> str:
    names = [node.label for node in nodes]
    return ", ".join(names if len(names) <= 4 else [*names[:2], "…", names[-1]])
