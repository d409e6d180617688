"""The tokens that a generation chose, the candidates behind them, and where two generations first part."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, float_limits

CANDIDATES = 5
_NEAR = 0.05
"""Logits this close give probabilities within about 5% of each other."""


@dataclass(frozen=True, eq=False)
class Choices:
    """``tokens`` is (batch, steps). The others have a last axis of the best candidates, the likeliest first."""

    tokens: Array
    candidates: Array
    probabilities: Array

    @staticmethod
    def of(tokens: Array, logits: Array) -> Choices:
        count = min(CANDIDATES, logits.shape[-1])
        candidates, probabilities = np.empty((*tokens.shape, count), np.int64), np.empty((*tokens.shape, count))
        with numpy_silenced():
            for place in np.ndindex(tokens.shape):
                row = logits[place].astype(np.float64)
                best = np.sort(np.argpartition(row, -count)[-count:])
                candidates[place] = best = best[np.argsort(-row[best], kind="stable")]
                weights = np.exp(row - row.max())
                probabilities[place] = weights[best] / weights.sum()
        return Choices(tokens, candidates, probabilities)


@dataclass(frozen=True)
class Divergence:
    """The first token that differs: number ``iteration``, in row ``sample`` of the batch.

    ``tokens`` has this side's choice and the other's. ``margins`` has the lead of each side's choice over the other's,
    in its own logits. It ``is_near_tie`` if both are so small that any change in rounding may decide it.
    """

    iteration: int
    sample: int
    tokens: tuple[int, int]
    margins: tuple[float, float]
    is_near_tie: bool

    def __str__(self) -> str:
        return self.in_words(str)

    def in_words(self, name: Callable[[int], str]) -> str:
        """The sentence about it, with each token as ``name`` calls it."""
        (ours, theirs), (lead, their_lead) = map(name, self.tokens), self.margins
        place = f"Token {self.iteration}" + f" of row {self.sample}" * bool(self.sample)
        mine = f"prefers {ours} by a margin of {lead:.2g}" if np.isfinite(lead) else f"takes {ours}"
        other = f"prefers {theirs}, by {their_lead:.2g}" if np.isfinite(their_lead) else f"takes {theirs}"
        text = f"{place} is the first that differs: this side {mine}, and the other {other}."
        if not np.isfinite(self.margins).all():
            return f"{text} Some of the logits are not finite; gl.find_nan shows where that began."
        return text + " That is a near tie, which rounding may decide either way." * self.is_near_tie


def first_divergence(ours: list[Array], theirs: list[Array]) -> Divergence | None:
    """Of two generations' outputs, which have the same shapes."""
    places = np.argwhere((ours[0] != theirs[0]).T)
    if not len(places):
        return None
    iteration, sample = map(int, places[0])
    mine, other = (int(side[0][sample, iteration]) for side in (ours, theirs))
    rows = [side[1][sample, iteration] for side in (ours, theirs)]
    with numpy_silenced():
        margins = float(rows[0][mine]) - float(rows[0][other]), float(rows[1][other]) - float(rows[1][mine])
        rounding = 2 * max(float(float_limits(row.dtype).eps) for row in rows) * abs(float(rows[0][mine]))
        unmasked = rows[0][np.isfinite(rows[0]) & (rows[0] > -1e4)]
        spread = np.std(unmasked, dtype=np.float64) if unmasked.size else 0
    near = max(_NEAR * min(1.0, float(spread)), rounding)
    is_near = np.isfinite(margins).all() and max(map(abs, margins)) <= near
    return Divergence(iteration, sample, (mine, other), margins, bool(is_near))
