"""Two engines draw different random numbers, so the reference takes the other side's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from itertools import count, islice
from typing import Any

import numpy as np

from graphlab.debugger.comparison.difference import relative_error
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.edits import Edit
from graphlab.debugger.replay.nesting import Iteration
from graphlab.dialects.aten.calls import CALL, call_of
from graphlab.ir.copying import Copier
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.types import Array, float_limits, is_float
from graphlab.runtime.plan import Plan

_CHANCE = 1e-9
"""A draw that is less likely than this to have the right distribution is a fault, and is not taken."""
_FEWEST_DRAWS, _MOST_DRAWS, _SAMPLES = 16, 256, 4096
_ROUNDING = 1e-4


def _redrawn(
    reference: Reference, node: Node, inputs: Sequence[Array | None], iteration: Iteration
) -> Iterator[list[Array]]:
    reseeded = copy(reference.evaluator)
    for seed in count(1):
        reseeded.stream = seed, 0
        yield reseeded(node, inputs, iteration)


def is_random(reference: Reference, node: Node, iteration: Iteration) -> bool:
    """Whether its results change with the seed, as those of dropout at inference do not."""
    if node.bodies or not node.operator.takes_ordinal:
        return False
    draws = _redrawn(reference, node, reference.inputs(node, iteration), iteration)
    first = next(draws)
    return any(not all(map(np.array_equal, first, other)) for other in islice(draws, _FEWEST_DRAWS))


def _their_draws(reference: Reference, side: Side) -> Iterator[Edit]:
    for node, iteration in reference.calls:
        may_draw = node.operator.takes_ordinal and not node.bodies
        if not (may_draw and any((value, iteration) in side.tensors for value in node.outputs)):
            continue
        inputs = reference.inputs(node, iteration)
        for position, (value, ours) in enumerate(zip(node.inputs, inputs, strict=True)):
            if (theirs := side.tensors.get((value, iteration))) is not None and ours is not None:
                inputs[position] = theirs.astype(ours.dtype, copy=False)
        with suppress(GraphlabError):
            for value, expected in zip(node.outputs, reference.evaluator(node, inputs, iteration), strict=False):
                found = side.tensors.get((value, iteration))
                if found is None or found.shape != expected.shape or relative_error(expected, found) <= _ROUNDING:
                    continue
                wanted = 0 if any(iteration) else min(_SAMPLES // expected.size, _MOST_DRAWS)
                draws = islice(_redrawn(reference, node, inputs, iteration), max(wanted, _FEWEST_DRAWS))
                samples = [draw[value.index] for draw in draws] if is_random(reference, node, iteration) else []
                if samples and _could_be_among(np.array(samples), found):
                    yield Edit(value, iteration, found.astype(expected.dtype))


def _could_be_among(draws: Array, found: Array) -> bool:
    """Where each element is one of two numbers, as after dropout, it must be. And all must be spread as ours are."""
    from scipy.stats import ks_2samp

    margin = max(_ROUNDING, 4 * float(float_limits(found.dtype).eps)) if is_float(found.dtype) else 0
    draws, found = draws.reshape(len(draws), -1).astype(np.float64), found.ravel().astype(np.float64)
    low, high, reach = draws.min(0), draws.max(0), np.ptp(draws) + 1e-30
    if ((draws == low) | (draws == high)).all():
        is_seen = np.isclose(found, low, margin, 0) | np.isclose(found, high, margin, 0)
        if not (is_seen | ((low == high) & ((found == 0) | (low == 0)))).all():  # The other was too rare to be drawn.
            return False
        smaller = np.minimum(np.abs(low), np.abs(high)) * (1 + margin)
        draws, found = 1.0 * (np.abs(draws) > smaller), 1.0 * (np.abs(found) > smaller)
        return bool((low == high).all() or ks_2samp(draws[:, low < high].ravel(), found[low < high]).pvalue >= _CHANCE)
    is_near = draws.size < _MOST_DRAWS or draws.min() - reach <= found.min() <= found.max() <= draws.max() + reach
    return is_near and bool(ks_2samp(draws.ravel(), found).pvalue >= _CHANCE)


def with_their_draws(reference: Reference, side: Side) -> Reference:
    """The reference itself if there are none. A shape may follow from a draw, so they are taken as far as they fit."""
    draws = list(_their_draws(reference, side))
    while draws:
        with suppress(GraphlabError):
            return Reference(reference.plan, reference.feeds, reference.stream, draws)
        draws = draws[: len(draws) // 2]
    return reference


class _Reseeder(Copier):
    def __init__(self, states: Mapping[Node, Any]) -> None:
        super().__init__()
        self.states = states

    def visit(self, node: Node) -> None:
        if node in self.states:
            self.copy(node, attrs={**node.attrs, CALL: call_of(node)._replace(random=self.states[node])})
        else:
            self.copy(node)


def with_our_draws(plan: Plan, ours: Graph) -> Plan:
    """Another recording of PyTorch, whose random nodes start from the states that their namesakes in ours did."""
    mine = {(x.name, x.op): state for x in ours.nodes if x.is_pytorch and (state := call_of(x).random)}
    states = {}
    for node in plan.graph.nodes if mine else ():
        wanted, own = mine.get((node.name, node.op)), call_of(node).random if node.is_pytorch else None
        if wanted and own and wanted[0] == own[0] and not np.array_equal(wanted[1], own[1]):
            states[node] = wanted
    return (
        Plan(_Reseeder(states).graph(plan.graph), plan.backend, plan.options, threads=plan.threads) if states else plan
    )
