"""The search: cut whatever can be cut while the test still fails, until nothing can."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from graphlab.backends import get_backend
from graphlab.debugger.replay.itinerary import Stop
from graphlab.debugger.replay.nesting import gives_its_bodies_results
from graphlab.debugger.shrinking.cases import Case, leaf_arrays, refilled
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array, is_float
from graphlab.runtime.plan import Feeds, Plan

Test: TypeAlias = Callable[[Graph, dict[str, Array]], Any]
Axes: TypeAlias = Sequence[tuple[Value, int]]
_MOST_PAIRED = 12


def smallest_failing(graph: Graph, feeds: Feeds, fails: Test) -> Graph:
    from tqdm.auto import tqdm

    start = refilled(graph, feeds)
    if not fails(start, {leaf.name: array.copy() for leaf, array in start.examples.items()}):
        raise InputError("there is nothing to shrink: the test does not fail on this graph and these inputs")
    with tqdm(desc="Shrinking", unit="test", leave=False, delay=0.5) as bar:
        search, ending = _Search(start, fails, bar), ""
        try:
            while search.cut_nodes() | search.cut_sizes() | search.open_bodies():
                pass
        except KeyboardInterrupt:
            ending = " It was interrupted, so it may shrink further."
    sizes = (counted(sum(1 for _ in each.walk()), "node") for each in (graph, search.best))
    search.best.notes = (f"Shrunk from {' to '.join(sizes)} in {counted(search.tests, 'test')}.{ending}",)
    return search.best


class _Search:
    def __init__(self, graph: Graph, fails: Test, bar: Any) -> None:
        self.best, self.fails, self.bar, self.tests = graph, fails, bar, 1
        self._case = Case(graph)
        self._must_run = self._case.runs

    @property
    def case(self) -> Case:
        if self._case.graph is not self.best:
            self._case = Case(self.best)
        return self._case

    def attempt(self, make: Callable[[], Graph], check: bool = False) -> bool:
        """A graph that no longer fits together, or on which the test raises, does not count as failing."""
        try:
            graph = make()
            inputs = {leaf.name: array.copy() for leaf, array in graph.examples.items()}
            if check and self._must_run:
                Plan(graph, get_backend("numpy"))(inputs)
            self.tests += 1
            self.bar.update()
            if not (graph.output_values and self.fails(graph, inputs)):
                return False
        except Exception:
            return False
        self.best = graph
        self.bar.set_postfix(nodes=sum(1 for _ in graph.walk()), refresh=False)
        return True

    def cut_nodes(self) -> bool:
        case = self.case
        top = set(case.graph.nodes)
        calls = [call for call in case.calls if call[0] in top]
        is_cut = len(calls) < len(top) and self.attempt(partial(case.part, calls))
        return self._cut_calls(case, calls) or is_cut

    def _cut_calls(self, case: Case, calls: list[Stop]) -> bool:
        """By halves, quarters and so on. Later nodes go first, so that what is kept is the cause and not its effect."""
        before, size = self.best, len(calls)
        while size > 1:
            size = (min(size, len(calls)) + 1) // 2
            for start in range(0, len(calls), size)[::-1]:
                fewer = calls[:start] + calls[start + size :]
                if fewer and self.attempt(partial(case.part, fewer)):
                    calls = fewer
        return self.best is not before

    def open_bodies(self) -> bool:
        """Put the iterations of a loop, or the branch that was taken, in its place."""
        case = self.case
        for holder in filter(gives_its_bodies_results, case.graph.nodes):
            if self.attempt(partial(case.part, calls := case.opened(holder))):
                self._cut_calls(case, calls)
                return True
        return False

    def cut_sizes(self) -> bool:
        before = self.best
        while any(self.attempt(partial(refilled, self.best, arrays), check=True) for arrays in _smaller(self.best)):
            pass
        return self.best is not before


def _smaller(graph: Graph) -> Iterator[dict[Value, Array]]:
    """Arrays with an axis cut short, and loops' counts made lower."""
    arrays = leaf_arrays(graph)
    for axes in _axes_that_may_go_together(arrays):
        length = arrays[axes[0][0]].shape[axes[0][1]]
        half, quarter = length // 2, max(length // 4, 1)
        for start, stop in dict.fromkeys([(0, half), (half, length), (0, length - quarter), (quarter, length)]):
            cut = {leaf: arrays[leaf] for leaf, _ in axes}
            for leaf, axis in axes:
                cut[leaf] = cut[leaf][(slice(None),) * axis + (slice(start, stop),)]
            yield cut
    counts = (value for node in graph.nodes if node.bodies and node.bodies[0].repeats for value in node.inputs)
    for leaf in dict.fromkeys(counts):
        if (count := arrays.get(leaf)) is not None and count.size == 1 and count.dtype.kind == "i" and count > 1:
            fewer = dict.fromkeys([count.item() // 2, count.item() - max(count.item() // 4, 1)])
            yield from ({leaf: np.full_like(count, number)} for number in fewer)


def _axes_that_may_go_together(arrays: dict[Value, Array]) -> Iterator[Axes]:
    """Of one length: the inputs', then all, then each alone and in pairs, as a product's inner axes are."""
    by_length = defaultdict[int, list[tuple[Value, int]]](list)
    for leaf, array in arrays.items():
        if not leaf.constant or is_float(array.dtype) or array.ndim > 1:  # The others are shapes and axes.
            for axis, length in enumerate(array.shape):
                by_length[length] += [(leaf, axis)] * (length > 1)
    for _, axes in sorted(by_length.items(), key=lambda item: -item[0]):
        groups = [tuple(axis for axis in axes if not axis[0].constant), tuple(axes)]
        if len(axes) <= _MOST_PAIRED:
            groups += [*combinations(axes, 1), *combinations(axes, 2)]
        yield from filter(None, dict.fromkeys(groups))
