"""One step of a generation as a graph of its own, and what it is fed at each token."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

import numpy as np

from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.passes.generation.parts import Generation
from graphlab.runtime.plan import Feeds, Plan


class Steps:
    """A generation that ``plan`` runs on ``feeds``. A *state* has an array for each input of its body."""

    def __init__(self, generation: Generation, plan: Plan, feeds: Feeds) -> None:
        self.generation, self.plan, self.feeds = generation, plan, feeds

    def planned(self, graph: Graph, outputs: Sequence[Value] | None = None) -> Plan:
        return Plan(graph, self.plan.backend, self.plan.options, threads=self.plan.threads, outputs=outputs)

    def after(self, text: Array) -> Steps:
        """With ``text`` at the end of the prompt."""
        feeds = dict(self.feeds)
        for leaf, array in self.feeds.items():
            if leaf.name in ("input_ids", "attention_mask"):
                more = text if leaf.name == "input_ids" else np.ones_like(text[: len(array)])
                feeds[leaf] = np.concatenate([array, more.astype(array.dtype)], 1)
        return Steps(self.generation, self.plan, feeds)

    def forced(self, text: Array) -> tuple[Generation, Feeds]:
        """The copy that goes on from ``text``, and its feeds."""
        forced = self.generation.forced(text)
        leaves = dict(zip(self.generation.graph.leaves, forced.graph.leaves, strict=True))
        return forced, {leaves[leaf]: array for leaf, array in self.feeds.items()}

    def outputs_on(self, text: Array) -> list[Array]:
        """Its own choices and logits, when each token is replaced by that of ``text`` before it is read."""
        forced, feeds = self.forced(text)
        with self._in_its_own_terms():
            return self.planned(forced.graph).compute(feeds)

    def states(self, text: Array) -> Iterator[dict[Value, Array]]:
        """The state before each token of ``text``. A step runs only when the state after it is asked for."""
        generation, (forced, feeds) = self.generation, self.forced(text)
        leaves, inputs = generation.body.graph.leaves, generation.loop.inputs
        ports = zip(leaves, generation.body.ports, strict=True)
        sources = {leaf: inputs[port.source] for leaf, port in ports if port.source is not None}
        held = {leaf for leaf, source in sources.items() if source.constant and source not in self.feeds}
        sources = {leaf: source for leaf, source in sources.items() if leaf not in held or leaf in generation.states}
        first = self.planned(generation.graph, list(sources.values())).compute(self.feeds)
        state = dict(zip(sources, first, strict=True))
        step = forced.step(list(forced.states.values()), feeds)
        plan, originals = self.planned(step), dict(zip(forced.body.graph.leaves, leaves, strict=True))
        fed = {leaf: originals[leaf.origins[0].value] for leaf in step.input_values}
        for number in count():
            yield (state := state | {leaves[0]: np.array(number, np.int64)})
            results = plan.compute({leaf: state[original] for leaf, original in fed.items()})
            state = state | dict(zip(generation.states, results, strict=True))

    def shortened(self, number: int, first: Feeds, before: Feeds, after: Feeds) -> Iterator[tuple[Node, int, int]]:
        """Each node whose cache becomes shorter than the text at this token, with both lengths ``after`` it.

        A cache's length lies along the axis where it is empty at ``first``. An encoder's is kept by a branch.
        """
        read = self.feeds[self.generation.graph.input_values[0]].shape[1] + number
        for leaf, result in self.generation.states.items():
            node = result.producer
            if node and 0 in first[leaf].shape and not (node.bodies and len(node.outputs) == 1):
                had, held = (state[leaf].shape[first[leaf].shape.index(0)] for state in (before, after))
                if held < read and (number == 0 or had == read - 1):
                    yield node, held, read

    @contextmanager
    def _in_its_own_terms(self) -> Iterator[None]:
        try:
            yield
        except GraphlabError as error:
            error.node = error.node and next(iter(error.node.origin), error.node)
            error.loops = [(holder.origin[0], index) for holder, index in error.loops]
            raise


def step_feeds(step: Graph, state: Feeds) -> Feeds:
    """For a graph that ``Generation.step`` made."""
    return {leaf: state[leaf.origins[0].value] for leaf in step.input_values}
