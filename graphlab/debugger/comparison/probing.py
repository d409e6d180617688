"""Compares the nodes of two generations in single steps: where the caches, the logits and the tokens each first differ.

Every tensor of every token would be too much to keep, and all later tokens inherit a cache's errors.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any

from graphlab.debugger.comparison.difference import overall_error
from graphlab.debugger.comparison.engines import side_of_engine
from graphlab.debugger.comparison.graph_side import graph_side
from graphlab.debugger.comparison.metrics import Metric, on_logits, relative
from graphlab.debugger.comparison.result import Comparison, NodeError
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.comparison.verdict import compare_with
from graphlab.debugger.replay.tokens import Steps, step_feeds
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import Array
from graphlab.runtime.plan import Feeds

_FAINT = 1e-4


@dataclass
class Probe:
    """Compares single steps, each in the state that ``text`` leads to.

    ``forgetful`` has the nodes whose caches lose entries just before the logits part, and ``remarks`` the other side's.
    """

    ours: Steps
    theirs: Steps | Any
    text: Array
    tolerance: float | None
    metric: Metric
    match: Mapping[str, str]
    announce: Callable[[str], None]

    def __post_init__(self) -> None:
        self.forgetful: list[NodeError] = []
        self.remarks: list[str] = []
        self.step = _judged(self.ours)
        is_other = isinstance(self.theirs, Steps) and self.theirs.generation.graph is not self.ours.generation.graph
        self.their_step = _judged(self.theirs) if is_other else self.step

    def where_they_part(self, errors: Sequence[float], parting: int | None) -> dict[int, Comparison]:
        """Token 0, which reads the prompt, comes first, and settles the tolerance. If all agrees, the last follows."""
        their_states = self.theirs.states(self.text) if isinstance(self.theirs, Steps) else repeat(None)
        states = zip(self.ours.states(self.text), their_states, strict=False)
        steps: dict[int, Comparison] = {}
        first = before = next(states)
        steps[0] = self.compare(0, *before)
        limit = steps[0].output_tolerance
        drifting = next((number for number, error in enumerate(errors) if error > limit), None)
        chosen = {number for number in (drifting, parting) if number is not None} or {len(errors) - 1}
        if drifting and not isinstance(self.theirs, Steps):
            chosen.add(drifting - 1)  # An engine does not show its cache, which may have gone wrong there.
        has_parted = False
        for number in range(1, max(chosen) + 1):
            now = next(states)
            if not has_parted and not _agree(self._shared(*now), limit):
                has_parted = True
                if number - 1 not in steps:
                    steps[number - 1] = self.compare(number - 1, *before)
            if number == drifting and now[1] is not None:
                self._note_losses(number - 1, first, before, now)
            is_explained = self.forgetful or self.remarks or any(step.culprits for step in steps.values())
            if number in chosen and (self._inherits_nothing(*now) or not is_explained):
                steps[number] = self.compare(number, *now)
            before = now
        return steps

    def _inherits_nothing(self, state: Feeds, their_state: Feeds | None) -> bool:
        shared = self._shared(state, their_state).values()
        return their_state is None or (bool(shared) and all(mine.shape == other.shape for mine, other in shared))

    def _note_losses(self, number: int, *states: Sequence[Any]) -> None:
        """A window that both sides have is no fault. A side without a cache shows no node to set against the other."""
        ours, theirs = (
            list(side.shortened(number, *own)) for side, *own in zip((self.ours, self.theirs), *states, strict=True)
        )
        if theirs and not ours:
            node, held, read = theirs[0]
            self.remarks.append(
                f"After token {number} the other side's {node.title} keeps {held} of the {read} tokens in its cache."
            )
            names = {value.name for node, *_ in theirs for value in node.outputs}
            ours = [(x.producer, read, read) for x in self.ours.generation.caches if x.producer and x.name in names]
        elif theirs:
            return
        for node, held, read in ours:
            self.forgetful.append(NodeError(node, math.inf, math.inf, (number,), harm=math.inf, kept=(held, read)))

    def _shared(self, state: Feeds, their_state: Feeds | None) -> dict[Value, tuple[Array, Array]]:
        """For each of the other side's states, both sides' arrays. There are none unless all have the same names."""
        if their_state is None:
            return {}
        named = {leaf.name: state[leaf] for leaf in self.ours.generation.states}
        carried = self.theirs.generation.states
        if set(named) != {leaf.name for leaf in carried}:
            return {}
        return {leaf: (named[leaf.name], their_state[leaf]) for leaf in carried}

    def compare(self, number: int, state: Feeds, their_state: Feeds | None) -> Comparison:
        """Where it can, the other side takes this one's cache, so that it inherits no error."""
        self.announce(f"Comparing the nodes at token {number}")
        make_side: Callable[[Reference], Side]
        if their_state is None:
            make_side = side_of_engine(self.theirs)
        else:
            shared = self._shared(state, their_state)
            if self._inherits_nothing(state, their_state):
                their_state = {**their_state, **{x: a.astype(b.dtype, copy=False) for x, (a, b) in shared.items()}}
            plan, feeds = self.theirs.planned(self.their_step), step_feeds(self.their_step, their_state)
            make_side = partial(graph_side, plan=plan, given=(), match=self.match, feeds=feeds)
        metric = replace(self.metric, function=self._harm)
        plan, feeds = self.ours.planned(self.step), step_feeds(self.step, state)
        return compare_with(plan, feeds, make_side, self.tolerance, metric, checks_backend=True)

    def _harm(self, expected: Sequence[Array], found: Sequence[Array]) -> float:
        """At this token's logits. What reaches little but the cache harms later tokens, and is measured there."""
        if relative(expected[:1], found[:1]) < _FAINT * (in_cache := relative(expected[1:], found[1:])):
            return in_cache
        outputs = ([scores.argmax(-1)[:, None], scores[:, None]] for scores in (expected[0], found[0]))
        return on_logits(self.metric)(*outputs)


def _judged(steps: Steps) -> Graph:
    generation = steps.generation
    return generation.step([generation.scores, *generation.caches], steps.feeds)


def _agree(shared: Mapping[Value, tuple[Array, Array]], limit: float) -> bool:
    return all(overall_error(*pair) <= limit for pair in shared.values())
