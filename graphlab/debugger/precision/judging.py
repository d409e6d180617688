"""Measures rounded copies of a graph against it, on the same batches and with the same random draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from graphlab.debugger.comparison.metrics import Metric, as_metric, on_logits
from graphlab.debugger.replay.evaluation import peek_stream
from graphlab.debugger.replay.tokens import Steps
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.types import Array, is_float
from graphlab.passes.generation.parts import Generation
from graphlab.runtime.plan import Feeds, Plan

_RANKING_WORK = 1e12
"""The multiplications that ranking may take, with half a run for each layer. A larger batch is cut down for it."""


class Judge:
    """A copy of a generation is fed the original's text, or one changed token would count against all after it."""

    def __init__(self, plan: Plan, batches: Sequence[Feeds], metric: Metric) -> None:
        self.plan, self.batches, self.metric, self.stream = plan, batches, metric, peek_stream(plan.graph)
        self.expected = [self._outputs(plan, feeds) for feeds in batches]
        self.worst = batches[0]
        """The batch on which the latest copy did worst."""

    def _outputs(self, plan: Plan, feeds: Feeds) -> list[Array]:
        with plan.start(feeds, self.stream) as run:
            return list(map(plan.backend.to_host, run.forward()))

    def require_outputs(self) -> None:
        """Outputs that are empty or all NaN would meet any budget."""
        outputs = (array for arrays in self.expected for array in arrays)
        if not any(np.isfinite(array).any() if is_float(array.dtype) else array.size for array in outputs):
            raise InputError("no batch gives a finite output, so no error can be measured; gl.find_nan shows why")

    def planned(self, copy: Graph) -> Plan:
        return Plan(copy, self.plan.backend, self.plan.options, threads=self.plan.threads)

    def error(self, copy: Graph) -> float:
        plan, errors = self.planned(copy), []
        for feeds, expected in zip(self.batches, self.expected, strict=True):
            if generation := Generation.of(copy):
                found = Steps(generation, plan, fed_to(copy, feeds)).outputs_on(expected[0])
                errors.append(on_logits(self.metric)(expected, found))
            else:
                errors.append(self.metric(expected, self._outputs(plan, fed_to(copy, feeds))))
        self.worst = self.batches[errors.index(max(errors))]
        return max(errors)

    def for_ranking(self, products: Sequence[Node], layers: int) -> tuple[Feeds, Metric]:
        """The worst batch, cut along the inputs' free axes until ranking so many ``layers`` on it is quick enough.

        On a cut batch the relative error stands in for the user's own metric, which may hold a whole one's labels.
        """
        work = sum(map(_multiplications, products)) * layers / 2
        feeds, first = self.worst, self.batches[0]
        work *= max(
            (array.size / max(first[leaf].size, 1) for leaf, array in feeds.items() if leaf in first), default=1
        )
        shapes = {leaf: leaf.shape or () for leaf in feeds}
        for name in dict.fromkeys(size for shape in shapes.values() for size in shape if not isinstance(size, int)):
            axes = {leaf: shape.index(name) for leaf, shape in shapes.items() if name in shape}
            length = min((feeds[leaf].shape[axis] for leaf, axis in axes.items()), default=1)
            if work > _RANKING_WORK and length > 1:
                kept = math.ceil(length * _RANKING_WORK / work)
                cut = {**feeds, **{leaf: feeds[leaf].take(range(kept), axis) for leaf, axis in axes.items()}}
                with suppress(GraphlabError):
                    self._outputs(self.plan, cut)
                    feeds, work = cut, work * kept / length
        return feeds, as_metric("relative") if self.metric.is_users and feeds is not self.worst else self.metric


def _multiplications(product: Node) -> int:
    shape = product.inputs[1].type.shape
    return product.outputs[0].type.size * (math.prod(shape[1:]) if product.op == "conv" else shape[-2])


def fed_to(copy: Graph, feeds: Feeds) -> Feeds:
    return {leaf: feeds[origin.value] for leaf in copy.leaves for origin in leaf.origins if origin.value in feeds}
