"""The result of a comparison: a row for each node that both sides have, and a verdict on what was checked."""

from __future__ import annotations

from dataclasses import dataclass, field

from graphlab.debugger.tables import listed, text_table
from graphlab.ir.display import Displayable
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.phrases import counted


@dataclass(frozen=True, eq=False, repr=False)
class NodeError:
    """How far the other side's result for ``node`` is from the reference's, at its worst over the iterations."""

    node: Node
    total_error: float
    own_error: float
    """What remains when the reference is fed the other side's activations."""
    iteration: tuple[int, ...] = ()
    """Where its own error was worst."""
    covers: tuple[Node, ...] = ()
    """The nodes before it whose results the other side did not show. Its own error may come from any of them."""

    def __repr__(self) -> str:
        return f"<NodeError at {self.node.title}>"


@dataclass(frozen=True, eq=False, repr=False)
class OutputError:
    """One output of the graph. ``total_error`` is ``None`` if the other side did not give it."""

    name: str
    node: Node | None
    total_error: float | None
    ok: bool

    def __repr__(self) -> str:
        state = "unchecked" if self.total_error is None else "agrees" if self.ok else "differs"
        return f"<OutputError {self.name!r}: {state}>"


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Displayable):
    """``graph`` on the NumPy backend, compared with what ``against`` describes."""

    graph: Graph
    against: str
    tolerance: float
    rows: list[NodeError]
    outputs: list[OutputError]
    unmatched: list[Node | str] = field(default_factory=list)
    """The nodes that only one side shows, and the names of the other side's tensors that match nothing."""
    rewired: list[Node] = field(default_factory=list)
    """The nodes whose counterparts read other tensors."""
    notes: tuple[str, ...] = ()

    @property
    def culprits(self) -> list[NodeError]:
        """The rows whose own error is too large, worst first."""
        return sorted((row for row in self.rows if row.own_error > self.tolerance), key=lambda row: -row.own_error)

    @property
    def ok(self) -> bool:
        """Every output was compared and agrees, and there is no culprit."""
        return bool(self.outputs) and all(output.ok for output in self.outputs) and not self.culprits

    @property
    def verdict(self) -> str:
        """What was found, what was checked, and on which engine."""
        differing = [output.name for output in self.outputs if output.total_error is not None and not output.ok]
        unchecked = [output.name for output in self.outputs if output.total_error is None]
        findings = []
        if culprits := self.culprits:
            findings.append(f"{counted(len(culprits), 'culprit')}; the worst is {_place(culprits[0])}.")
        elif differing:
            findings.append("No node's own error is too large, so look for small errors that add up.")
            if (worst := max(self.rows, key=lambda row: row.own_error, default=None)) and worst.own_error:
                findings.append(f"The largest is {worst.own_error:.2g}, at {_place(worst)}.")
        if differing:
            findings.append(f"These outputs differ: {', '.join(differing[:6])}.")
        if unchecked:
            findings.append(f"These outputs were not checked, as nothing matched them: {', '.join(unchecked[:6])}.")
        if not differing and not unchecked:
            findings.append("The outputs agree." if culprits else "The outputs agree, and there is no culprit.")
        total = sum(1 for _ in self.graph.walk())
        checked = f"Compared the results of {len(self.rows)} of {counted(total, 'node')} on the numpy backend"
        return " ".join([*findings, f"{checked} with {self.against}, to within {self.tolerance:g}.", *self.notes])

    def __repr__(self) -> str:
        if culprits := self.culprits:
            state = f"{counted(len(culprits), 'culprit')}, the worst {culprits[0].node.title}"
        elif any(output.total_error is not None and not output.ok for output in self.outputs):
            state = "the outputs differ"
        else:
            state = "ok" if self.ok else "not all outputs were checked"
        return f"<Comparison with {self.against}: {state}>"

    def __str__(self) -> str:
        cells = [(row.node.title, f"{row.own_error:.2g}", f"{row.total_error:.2g}") for row in self.culprits]
        table = [text_table(("culprit", "own error", "total error"), cells)] if cells else []
        return "\n".join([self.verdict, *table, *([f"Rewired: {listed(self.rewired)}"] if self.rewired else [])])


def _place(row: NodeError) -> str:
    words = [row.node.title]
    if row.node.scope:
        words.append(f"in {'/'.join(row.node.scope)}")
    if row.iteration:
        words.append(f"in iteration {', '.join(map(str, row.iteration))}")
    if row.covers:
        words.append(f"(or, unseen before it, {listed(row.covers)})")
    if row.node.source:
        words.append(f"at {row.node.source}")
    return " ".join(words)
