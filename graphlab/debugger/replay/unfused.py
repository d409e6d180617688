"""All the values of a driven body from one call, for tools that read each of them in every iteration.

To read them from the body's own plan takes a new plan for each length of a cache, and NumPy for all that it fuses.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import replace

from graphlab.debugger.replay.evaluation import Evaluator
from graphlab.debugger.replay.nesting import Address, Iteration
from graphlab.debugger.replay.store import Held
from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, TensorType
from graphlab.passes.lower import Lowering, lower
from graphlab.runtime.plan import Feeds, Plan

_GROWTH = 1.25


class Unfused:
    """For the body that ``plan`` runs, and for each branch in it: a plan whose outputs are all of its values."""

    def __init__(self, plan: Plan, evaluator: Evaluator, budget: int) -> None:
        self._plan, self._evaluator, self._budget = plan, evaluator, budget
        self._options = replace(plan.options, counters=())
        self._weights: dict[Value, Constant] = dict(plan.constants)
        self.constant_nodes: set[Node] = set()
        """Those that follow from weights alone, and so give the same in every iteration."""
        self._plans: dict[Graph, Plan] = {}
        self._latest: dict[Graph, tuple[Iteration, Mapping[Value, Array]]] = {}
        self._measured: dict[Plan, tuple[Mapping[Value, TensorType], int]] = {}
        self._add(plan.graph)

    def _add(self, graph: Graph) -> None:
        lowering, weights = Lowering(replace(self._options, tolerant=True)), self._weights
        with lowering.builder:
            lowering.give(held := {leaf: weights[leaf] for leaf in graph.leaves if leaf in weights})
            for node in graph.nodes:
                if not (node.bodies or node.operator.takes_ordinal):
                    lowering.attempt(node)
        weights.update((value, x.value.constant) for value, x in lowering.tensors.items() if x.value.constant)
        self.constant_nodes.update(node for node in graph.nodes if all(value in weights for value in node.outputs))
        outputs = [value for node in graph.nodes for value in node.outputs if value not in weights]
        backend, threads = self._plan.backend, self._plan.threads
        self._plans[graph] = Plan(graph, backend, self._options, threads=threads, outputs=outputs, constants=held)
        for node in graph.nodes:
            for body in node.bodies if node.op == "If" else ():
                for leaf, port in zip(body.graph.leaves, body.ports, strict=True):
                    source = node.inputs[port.source or 0]
                    if constant := source.constant or weights.get(source):
                        weights[leaf] = constant
                self._add(body.graph)

    def derive(self, value: Value, iteration: Iteration) -> Generator[Address, Held, Held | None]:
        """Yields the addresses of the inputs of the value's graph. It gives nothing if that fails, or is too large."""
        if value in self._weights:
            return Held(self._weights[value].array())
        if not (value.producer and (plan := self._plans.get(graph := self._evaluator.nesting.owner[value.producer]))):
            return None
        if graph not in self._latest or self._latest[graph][0] != iteration:
            feeds = {}
            for leaf in graph.leaves:
                if leaf not in plan.constants and not leaf.constant:
                    feeds[leaf] = (yield leaf, iteration).array
            self._latest[graph] = iteration, {}
            with suppress(GraphlabError):
                if self._bytes(plan, feeds) <= self._budget:
                    arrays = plan.compute(feeds, self._evaluator.stream_at(value.producer, iteration))
                    self._latest[graph] = iteration, dict(zip(plan.outputs, arrays, strict=True))
        array = self._latest[graph][1].get(value)
        return None if array is None else Held(array)

    def _bytes(self, plan: Plan, feeds: Feeds) -> int:
        """About how large the outputs are. To find out takes a plan, so it is done only when an input has grown."""
        known = self._measured.get(plan)
        if not known or any(array.size > _GROWTH * known[0][leaf].size for leaf, array in feeds.items()):
            types = {leaf: TensorType.of(array) for leaf, array in feeds.items()}
            made = lower(plan.nodes, {**plan.constants, **types}, plan.outputs, plan.options).types
            known = self._measured[plan] = types, sum(made[value].nbytes for value in plan.outputs if value in made)
        return known[1]
