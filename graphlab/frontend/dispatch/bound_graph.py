"""Runs a graph on arrays that may change between calls, keeping the weights that do not change prepared."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphlab.frontend.base.calls import Position
from graphlab.frontend.base.devices import CPU, Device, copy_to, planning_backend
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array
from graphlab.passes.lower import Options
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.inputs import on_host
from graphlab.runtime.plan import Plan
from graphlab.runtime.run import Run
from graphlab.runtime.stretch import Stretch

_FIRST_PATIENCE = 8


class Forward(NamedTuple):
    """Copies of a run's outputs, and of its state updates by their leaves' positions."""

    outputs: list[Array]
    updates: dict[int, Array]
    stream: Position
    open_run: Run | None
    """The run, if it can still go backward."""


class BoundGraph:
    """Plans for a graph whose leaves all come as arrays, which are never written to.

    The leaves at the positions in ``weights`` are constants, folded and packed, while they stay the same objects.
    One that changes is fed like an input, until it has been still for a while.
    """

    def __init__(self, graph: Graph, weights: Iterable[int] = ()) -> None:
        self.graph = graph
        self._last: dict[int, Array] = dict.fromkeys(weights)
        self._constants: dict[int, Constant] = {}
        self._moved: set[int] = set()
        self._calls, self._patience = 0, _FIRST_PATIENCE
        self._all_fed: RecentCache[Plan] = RecentCache()
        self._plans: RecentCache[Plan] = RecentCache()
        self._lock = threading.Lock()

    def start(
        self,
        arrays: Sequence[Array],
        device: Device,
        stream: Position | None,
        *,
        training: bool | None = None,
        wrt: tuple[int, ...] | None = None,
        seeded: tuple[bool, ...] | None = None,
    ) -> Run:
        """A run that has not begun. With ``wrt``, positions among the leaves, it can also go backward."""
        backend = planning_backend(device)
        with self._lock:
            self._follow(arrays)
            held = dict(self._constants)
            for position in wrt or ():
                held.pop(position, None)
            plans = self._plans if held else self._all_fed

        def make_plan() -> Plan:
            graph = self._holding(held) if held else self.graph
            leaves = None if wrt is None else [graph.leaves[position] for position in wrt]
            return Plan(graph, backend, Options(training=training), wrt=leaves, seeded=seeded)

        plan = plans.get((backend, training, wrt, seeded), make_plan)
        given = zip(plan.graph.leaves, arrays, strict=True)
        feeds = {leaf: array for position, (leaf, array) in enumerate(given) if position not in held}
        return plan.start(feeds, stream)

    def forward(self, arrays: Sequence[Array], device: Device, stream: Position | None, **settings: Any) -> Forward:
        """Run forward, with ``start``'s settings. A missing gradient is no error until it is asked for."""
        run = self.start(arrays, device, stream, **settings)
        try:
            outputs = [copy_to(output, device) for output in run.forward()]
        except UnsupportedError:
            if run.plan.wrt is None:
                raise
            return self.forward(arrays, device, run.stream, training=settings.get("training"))
        leaves = enumerate(run.plan.graph.leaves if run.updates else ())
        updates = {position: copy_to(run.updates[leaf], device) for position, leaf in leaves if leaf in run.updates}
        if run.plan.wrt is None:
            run.close()
        return Forward(outputs, updates, run.stream, None if run.plan.wrt is None else run)

    def stretches(self) -> list[Stretch]:
        return [x for plans in (self._plans, self._all_fed) for plan in plans.values() for x in plan._all_stretches]

    def with_examples(self, arrays: Sequence[Array]) -> Graph:
        """A copy of the graph that holds its weights as parameters, and the other arrays as example inputs."""
        graph = self._holding({position: _as_constant(arrays[position]) for position in self._last})
        for position, (leaf, array) in enumerate(zip(graph.leaves, arrays, strict=True)):
            if position in self._last:
                leaf.kind = "parameter"
            else:
                graph.examples[leaf] = copy_to(array, CPU)
        return graph

    def _follow(self, arrays: Sequence[Array]) -> None:
        """Note which weights have changed, and so which are to be constants."""
        changed = [position for position, last in self._last.items() if arrays[position] is not last]
        self._last.update((position, arrays[position]) for position in changed)
        if self._calls:
            self._moved.update(changed)
        if [self._constants.pop(position) for position in changed if position in self._constants]:
            self._plans = RecentCache()
            self._patience *= 2
        if self._calls % self._patience == 0:
            still = [
                position for position in self._last if not (position in self._moved or position in self._constants)
            ]
            if still:
                self._constants.update((position, _as_constant(arrays[position])) for position in still)
                self._plans = RecentCache()
            self._moved.clear()
        self._calls += 1

    def _holding(self, constants: dict[int, Constant]) -> Graph:
        copier = Copier()
        for position, leaf in enumerate(self.graph.leaves):
            held = constants.get(position)
            copier.values[leaf] = replace(leaf.copy(), constant=held, declared=held.type if held else leaf.declared)
        return copier.graph(self.graph)


def _as_constant(array: Array) -> Constant:
    return Constant.of(on_host(array))
