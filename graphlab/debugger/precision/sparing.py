"""Searches for the fewest layers to leave in float32, so that a rounded graph stays within an error.

It knows nothing of what is rounded. The caller ranks the layers, and measures the graph in which some are spared.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.debugger.comparison.metrics import Metric
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph

Layer = TypeVar("Layer", bound=Hashable)


@dataclass(frozen=True)
class Trial(Generic[Layer]):
    """The error and the bytes of weights, with the layers ``spared`` in float32."""

    spared: tuple[Layer, ...]
    error: float
    nbytes: int


@dataclass(frozen=True)
class Trade(Generic[Layer]):
    """Every trial of a search, in the order they ran, and the one that it settled on."""

    trials: tuple[Trial[Layer], ...]
    chosen: Trial[Layer]
    harms: Mapping[Layer, float]
    """The ranking, which is empty if no layer had to be spared."""
    max_error: float
    metric: Metric
    precision: str
    """What the other layers became, such as ``"int8"``."""

    @property
    def is_met(self) -> bool:
        """Whether some layer could be rounded within the budget."""
        return self.chosen.error <= self.max_error and (not self.harms or len(self.chosen.spared) < len(self.harms))

    @property
    def verdict(self) -> str:
        """The sentence for the graph's notes."""
        budget, title, chosen = f"max_error={self.max_error:g}", self.metric.title, self.chosen
        if self.is_met:
            return f"The {title} is {chosen.error:.3g} on the worst batch, within {budget}."
        if chosen.error > self.max_error:
            return f"{budget} cannot be met: the least {title} that was measured is {chosen.error:.3g}."
        least = min(trial.error for trial in self.trials if len(trial.spared) < len(self.harms))
        return (
            f"{budget} cannot be met in {self.precision}, so every layer stays in float32. "
            f"The least {title} with any layer in {self.precision} was {least:.3g}."
        )


TRADES: WeakKeyDictionary[Graph, Trade[Any]] = WeakKeyDictionary()
"""The search that each graph came from, for its picture. That names layers which are nodes, or tuples of nodes."""


def require_budget(max_error: Any) -> float:
    if isinstance(max_error, bool) or not (isinstance(max_error, Real) and float(max_error) >= 0):
        raise InputError(f"max_error must be a number that is not negative, not {max_error!r}")
    return float(max_error)


def weight_bytes(graph: Graph) -> int:
    """The bytes of the parameters and constants that the graph reads, bodies included."""
    return sum({x.constant: x.type.nbytes for node in graph.walk() for x in node.inputs if x.constant}.values())


def fewest_to_spare(
    rank: Callable[[], Mapping[Layer, float]],
    measure: Callable[[tuple[Layer, ...]], tuple[float, int]],
    max_error: float,
    metric: Metric,
    precision: str,
    second_chances: int = 8,
) -> Trade[Layer]:
    """``measure(spared)`` gives the error on the worst batch, and the bytes of weights.

    ``rank()`` gives every layer in the order to spare them, each with an estimate of the error that its rounding
    causes. It is called only if the error is too large with none spared. The search finds the shortest start of that
    order which is enough, and then tries rounding up to ``second_chances`` of those again, the last first.
    An interrupt passes through it.
    """
    from tqdm.auto import tqdm

    trials: dict[frozenset[Layer], Trial[Layer]] = {}
    harms: Mapping[Layer, float] = {}
    with tqdm(desc="Sparing layers", unit="trial", leave=False, delay=0.5) as bar:

        def attempt(spared: Sequence[Layer]) -> Trial[Layer]:
            if (key := frozenset(spared)) not in trials:
                error, nbytes = measure(tuple(spared))
                trials[key] = Trial(tuple(spared), math.inf if math.isnan(error) else error, nbytes)
                bar.set_postfix_str(f"{metric.title} {error:.3g} with {len(spared)} spared", refresh=False)
                bar.update()
            return trials[key]

        best = attempt(())
        if best.error > max_error:
            harms = rank()
            best = _shortest_start(harms, attempt, max_error, metric.power)
        if best.error > max_error:
            best = min(trials.values(), key=lambda trial: (trial.error, trial.nbytes))
        else:
            for layer in best.spared[-2::-1][:second_chances]:
                if (fewer := attempt([other for other in best.spared if other != layer])).error <= max_error:
                    best = fewer
    return Trade(tuple(trials.values()), best, harms, max_error, metric, precision)


def _shortest_start(
    harms: Mapping[Layer, float], attempt: Callable[[Sequence[Layer]], Trial[Layer]], max_error: float, power: int
) -> Trial[Layer]:
    """Narrows the gap between a count that is too few and one that is enough.

    The estimates say where in the gap to try. Where they twice fail to halve it, the next trial is in the middle.
    """
    order = list(harms)
    with np.errstate(all="ignore"):
        remaining = np.append(np.cumsum((np.array(list(harms.values()), float) ** power)[::-1])[::-1], 0)
    few, enough, gaps = 0, len(order), [math.inf, math.inf]
    while enough - few > 1:
        with np.errstate(all="ignore"):
            high, low = np.array([attempt(order[:few]).error, attempt(order[:enough]).error]) ** power
            share = (max_error**power - low) / (high - low)
            allowed = remaining[enough] + share * (remaining[few] - remaining[enough])
        if 0 <= share < 1 and remaining[enough] < allowed < math.inf and 2 * (enough - few) <= gaps[-2]:
            count = min(max(int(np.argmax(remaining <= allowed)), few + 1), enough - 1)
        else:
            count = (few + enough) // 2
        gaps.append(enough - few)
        few, enough = (few, count) if attempt(order[:count]).error <= max_error else (count, enough)
    return attempt(order[:enough])
