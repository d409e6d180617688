"""Calls a plan at many sizes, and holds each result to that of the plan for just those sizes."""

import numpy as np

from graphlab.backends import get_backend
from graphlab.ir.errors import GraphlabError
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.plan import Plan


def _outcome(work):
    try:
        return [(array.dtype, array.shape, array.tobytes()) for array in work()]
    except GraphlabError as error:
        return type(error), str(error)


def _for_one_size(plan, feeds):
    with plan.start(feeds, (1, 2)) as run:
        return list(map(plan.backend.to_host, run.forward()))


def call_at_sizes(graph, calls, backend=None):
    """Gives the plan, and for each call whether it succeeded without a plan for its very sizes."""
    plan, reference = Plan(graph, get_backend(backend)), Plan(graph, get_backend(backend))
    served = []
    for number, inputs in enumerate(calls):
        feeds, built = feeds_for(graph, inputs), plan._built
        for stretches in plan.sized.stretches.values() if number % 4 == 1 else ():
            stretches[0].free_frames()  # A second frame, such as another thread's, is bound after planning is over.
        before = [array.tobytes() for array in feeds.values()]
        found = _outcome(lambda feeds=feeds: plan.compute(feeds, (1, 2)))
        assert found == _outcome(lambda feeds=feeds: _for_one_size(reference, feeds)), f"call {number} differs"
        assert before == [array.tobytes() for array in feeds.values()], f"call {number} wrote to an input"
        served.append(plan._built == built and isinstance(found, list) and not plan.is_planned_for(feeds))
    return plan, served


def resized(arrays, old, new):
    """Every axis of length ``old`` gets length ``new``, by repeating or dropping elements."""
    return [
        np.asarray(x[np.ix_(*(np.arange(new if size == old else size) % max(size, 1) for size in x.shape))])
        for x in map(np.asarray, arrays)
    ]
