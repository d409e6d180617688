"""The result of a comparison: a row for each node that both sides have, and a verdict on what was checked."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate

from graphlab.debugger.comparison.choices import Choices, Divergence
from graphlab.debugger.comparison.exhibits import Exhibit
from graphlab.debugger.comparison.hidden import Magnifier
from graphlab.debugger.replay.nesting import Address
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.tables import listed, text_table
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.phrases import counted, some

_NAMED = 3
_NOISE = 1e-4


class NoTruthValue(GraphlabError, TypeError):
    pass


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
    harm: float | None = None
    """The error at the outputs that its own error causes by itself. It is measured for culprits."""
    cause: str = ""
    mended_at: tuple[Node, ...] = ()
    """The nodes to leave in float to be rid of its own error: itself, or those that read its result rounded."""
    kept: tuple[int, int] | None = None
    """If it makes a cache that one side cuts short: how many tokens it keeps, and how many have been read."""

    def __repr__(self) -> str:
        return f"<NodeError at {self.node.title}>"


@dataclass(frozen=True, eq=False, repr=False)
class OutputError:
    """One output of the graph. ``total_error`` is ``None`` if the other side did not give it."""

    name: str
    node: Node | None
    total_error: float | None
    ok: bool
    iteration: int | None = None
    """If a loop stacks it, the first iteration that differs."""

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
    metric: str = ""
    power: int = 1
    error: float | None = None
    """That of the outputs. It and each row's harm are by ``metric``, in whose ``power`` harms add up."""
    magnifiers: tuple[Magnifier, ...] = ()
    cause: str = ""
    """Why the two differ, if that is no node's doing."""
    backend: str | None = None
    """Another backend whose outputs were checked too."""
    snapshot: Snapshot | None = None
    exhibits: Mapping[Address, Exhibit] = field(default_factory=dict)
    output_tolerance: float = 0.0
    divergence: Divergence | None = None
    """Of two generations, the first token that differs."""
    choices: tuple[Choices, Choices] | None = None

    def __bool__(self) -> bool:
        raise NoTruthValue("a comparison is neither true nor false; use its .ok")

    @property
    def culprits(self) -> list[NodeError]:
        """The rows whose own error is too large, the most harmful first."""
        return sorted((row for row in self.rows if row.own_error > self.tolerance), key=lambda row: -(row.harm or 0))

    @property
    def ok(self) -> bool:
        """Every output was compared and agrees, and there is no culprit."""
        return bool(self.outputs) and all(output.ok for output in self.outputs) and not self.culprits

    @property
    def verdict(self) -> str:
        """What to change, what that does to the outputs, and what was checked on which engine."""
        return f"{self.findings} {self.checked}"

    @property
    def findings(self) -> str:
        return " ".join(
            filter(None, (self.cause, *(self._blame() if self.culprits else self._no_blame()), *self._outputs()))
        )

    @property
    def checked(self) -> str:
        total = counted(sum(1 for _ in self.graph.walk()), "node")
        reference = "pytorch" if self.graph.is_pytorch else "numpy"
        checked = f"Compared the results of {len(self.rows)} of {total} on the {reference} backend with {self.against}"
        also = f", and the outputs of the {self.backend} backend too" if self.backend else ""
        return " ".join([f"{checked}{also}, to within {self.tolerance:g}.", *self.notes])

    def _blame(self) -> Iterator[str]:
        if caches := [row for row in self.culprits if row.kept]:
            held, read = caches[0].kept or (0, 0)
            share = f"{held} of the {read}" if held < read else f"all {read}"
            yield f"{_place(caches[0])} keeps {share} tokens that have been read."
            yield f"The same goes for {counted(len(caches) - 1, 'more node')}." * bool(caches[1:])
        if not (culprits := [row for row in self.culprits if not row.kept]):
            return
        first, *others = culprits
        role = "is a culprit too" if caches else "does the most harm" if others else "is the culprit"
        sentences = [
            f"{_place(first)} {role}: by itself it gives the outputs a {self._amount(first.harm)}.",
            first.cause,
        ]
        yield from sentences[::-1] if first.cause.startswith("The graph lacks") else sentences
        if others:
            named = [f"{row.node.title} ({row.harm:.2g})" for row in others[: _NAMED - 1]]
            yield f"Next {'are' if others[1:] else 'is'} {' and '.join(named)}."
        shares = list(accumulate((row.harm or 0) ** self.power for row in culprits))
        if len(culprits) > _NAMED and 0 < shares[-1] < math.inf:
            count = next(count for count, share in enumerate(shares, 1) if share > shares[-1] / 2)
            yield f"Most of the harm comes from the first {count} of the {len(culprits)} nodes that differ."

    def _amount(self, error: float | None) -> str:
        return "NaN, an infinity or another shape" if error == math.inf else f"{self.metric} of {error:.2g}"

    def _no_blame(self) -> Iterator[str]:
        worst = max(self.rows, key=lambda row: row.own_error, default=None)
        largest = (
            f"The largest own error is {worst.own_error:.2g}, at {_place(worst)}." if worst and worst.own_error else ""
        )
        if self.magnifiers and (self.divergence or not self.cause):
            first, *others = self.magnifiers
            place = _place(NodeError(first.node, 0, 0, first.iteration))
            is_noise = min(first.incoming, worst.own_error if worst else 0) <= _NOISE
            what = "rounding" if is_noise else f"an error of {first.incoming:.2g}"
            yield f"{place} magnifies {what} {_growth(first)}."
            if "uantize" in first.node.op:
                yield "A value that lies nearly halfway between two levels is rounded either way."
            yield from (f"{other.node.title} does so too, {_growth(other)}." for other in others)
            yield "No node is wrong, and any two engines will differ there." if is_noise else largest
        elif self.divergence:
            yield "No node's own error is too large."
        elif not self.cause and any(output.total_error and not output.ok for output in self.outputs):
            yield largest
            yield "No node's own error is too large, and none magnifies one much: many small ones accumulate."

    def _outputs(self) -> Iterator[str]:
        differing = [
            output.name + (f" (from iteration {output.iteration})" if output.iteration is not None else "")
            for output in self.outputs
            if output.total_error is not None and not output.ok
        ]
        if differing and self.choices and self.outputs[0].ok:
            yield "Every token is the same on both sides."
        if differing:
            yield f"These outputs differ, with a {self._amount(self.error)}: {some(differing, 6)}."
        if unchecked := [output.name for output in self.outputs if output.total_error is None]:
            yield f"These outputs were not checked, as nothing matched them: {some(unchecked, 6)}."
        if not differing and not unchecked:
            agree = "The outputs agree" + " as well as that allows" * bool(self.magnifiers)
            yield f"{agree}." if self.culprits else f"{agree}, and there is no culprit."

    def __repr__(self) -> str:
        if culprits := self.culprits:
            state = f"{counted(len(culprits), 'culprit')}, the worst {culprits[0].node.title}"
        elif any(output.total_error is not None and not output.ok for output in self.outputs):
            state = (
                f"{self.magnifiers[0].node.title} magnifies small errors" if self.magnifiers else "the outputs differ"
            )
        else:
            state = "ok" if self.ok else "not all outputs were checked"
        if parting := self.divergence:
            token = f"token {parting.iteration} differs" + ", by a near tie" * parting.is_near_tie
            state = f"{token}; {state}" if culprits or self.magnifiers else token
        return f"<Comparison with {self.against}: {state}>"

    def __str__(self) -> str:
        cells = [
            (row.node.title, *(f"{x:.2g}" for x in (row.harm, row.own_error, row.total_error))) for row in self.culprits
        ]
        table = [text_table(("culprit", "harm", "own error", "total error"), cells)] if cells else []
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


def _growth(magnifier: Magnifier) -> str:
    if magnifier.gain == math.inf:
        return "into a NaN, an infinity or another shape"
    return f"about {float(f'{magnifier.gain:.2g}'):,.0f} times, to {magnifier.outgoing:.2g}"
