"""Two engines draw different random numbers, so the reference takes the other side's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from copy import copy

import numpy as np

from graphlab.debugger.comparison.difference import relative_error
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.replay.edits import Edit
from graphlab.debugger.replay.nesting import Iteration
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node
from graphlab.ir.types import Array

_CHANCE = 1e-9
"""A draw that is less likely than this to have the right distribution is a fault, and is not taken."""


def is_random(reference: Reference, node: Node, iteration: Iteration) -> bool:
    """Whether its results change with the seed, as those of dropout at inference do not."""
    if node.bodies or not node.operator.takes_ordinal:
        return False
    reseeded, inputs = copy(reference.evaluator), reference.inputs(node, iteration)
    first = reseeded(node, inputs, iteration)
    for seed in range(1, 9):  # A draw of few elements may well repeat.
        reseeded.stream = seed, 0
        if not all(map(np.array_equal, first, reseeded(node, inputs, iteration))):
            return True
    return False


def _their_draws(reference: Reference, side: Side) -> Iterator[Edit]:
    for node, iteration in reference.calls:
        if not (node.operator.takes_ordinal and any((value, iteration) in side.tensors for value in node.outputs)):
            continue
        inputs = reference.inputs(node, iteration)
        for position, (value, ours) in enumerate(zip(node.inputs, inputs, strict=True)):
            if (theirs := side.tensors.get((value, iteration))) is not None and ours is not None:
                inputs[position] = theirs.astype(ours.dtype, copy=False)
        with suppress(GraphlabError):
            drawn = reference.evaluator(node, inputs, iteration) if is_random(reference, node, iteration) else ()
            for value, expected in zip(node.outputs, drawn, strict=False):
                found = side.tensors.get((value, iteration))
                if found is not None and relative_error(expected, found) > 1e-6 and _are_alike(expected, found):
                    yield Edit(value, iteration, found.astype(expected.dtype))


def _are_alike(ours: Array, theirs: Array) -> bool:
    from scipy.stats import ks_2samp

    samples = [np.ravel(array).astype(np.float64) for array in (ours, theirs)]
    return bool(ours.size and theirs.size and ks_2samp(*samples, method="asymp").pvalue.clip(0, 1) >= _CHANCE) or (
        ours.size == theirs.size == 1 and bool(np.isfinite(samples).all())
    )


def with_their_draws(reference: Reference, side: Side) -> Reference:
    """The reference itself if there are none. A shape may follow from a draw, so they are taken as far as they fit."""
    draws = list(_their_draws(reference, side))
    while draws:
        with suppress(GraphlabError):
            return Reference(reference.plan, reference.feeds, reference.stream, draws)
        draws = draws[: len(draws) // 2]
    return reference
