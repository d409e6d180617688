"""Narrows the search of a generation to the tokens where its fault can have begun."""

from __future__ import annotations

import numpy as np

from graphlab.debugger.nan.experiments import is_finite
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import iterations_of
from graphlab.ir.errors import GraphlabError
from graphlab.passes.generation.parts import Generation


def suspect_tokens(execution: Execution, generation: Generation) -> range:
    """From the first whose cache is not finite to the first whose logits are spoiled. If none is, it is empty.

    Only its cache carries an earlier token's NaN to a later one. Minus infinity in the logits may be a mask.
    """
    first = None
    try:
        if not all(is_finite(execution.value(x).array) for x in generation.loop.inputs if x.producer):
            return range(0)
        for iteration in iterations_of(execution, generation.scores):
            best = execution.on_host(execution.value(generation.scores, iteration).array).astype(np.float64).max(-1)
            is_spoiled = not np.isfinite(best).all()
            caches = (execution.value(cache, iteration).array for cache in generation.caches)
            if first is None and (is_spoiled or not all(map(is_finite, caches))):
                first = iteration[0]
            if is_spoiled:
                return range(first or 0, iteration[0] + 1)
    except GraphlabError:
        pass  # The whole search meets it too, and reports it.
    return range(0)
