"""Every one of the user's values from one real run of a plan, in the order of execution and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import Itinerary, Stop
from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.replay.unfused import Unfused
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.passes.generation.parts import Generation
from graphlab.runtime.plan import Feeds, Plan

WATCHING_BUDGET = 256 << 20


@dataclass(frozen=True, slots=True)
class Sighting:
    """An output of a node. The array may be kept but not written to; one that a step stored is on its device."""

    node: Node
    value: Value
    iteration: Iteration
    array: Array
    recomputed: bool
    execution: Execution

    @property
    def is_constant(self) -> bool:
        """Whether it stands for all iterations."""
        unfused = self.execution.bodies.unfused
        return unfused is not None and self.node in unfused.constant_nodes

    def inputs(self) -> list[Array | None]:
        """The arrays that the node read, on the host. They are at hand until the watch moves on."""
        return self.execution.inputs(self.node, self.iteration)


def watch(plan: Plan, feeds: Feeds, stream: tuple[int, int] | None = None) -> Iterator[Sighting]:
    """The outputs of every node, with a loop's or branch's after those inside it.

    The run draws what the plan's next one will, unless given a ``stream``. If it fails, its error is raised once
    all that came before has been seen.
    """
    return sightings(Execution.start(plan, feeds, stream, WATCHING_BUDGET))


def sightings(execution: Execution, prefixes: Sequence[Iteration] = ((),)) -> Iterator[Sighting]:
    """With ``prefixes`` it skips the iterations that begin with none of them.

    In a whole generation, what follows from the weights alone is seen only once.
    """
    generation = Generation.of(execution.plan.graph) if () in prefixes and not execution.edits else None
    stops = Itinerary(execution, prefixes=prefixes).walk()
    for node, iteration in _by_token(execution, generation, stops) if generation else stops:
        for value in node.outputs:
            try:
                held = execution.value(value, iteration)
            except GraphlabError:
                if not execution.finish():
                    break
                continue  # No output needs this node, so a plain run does not try it.
            yield Sighting(node, value, iteration, held.array, held.recomputed, execution)
        if execution.has_failed_by(node, iteration):
            break
    execution.finish()
    if execution.failure:
        raise execution.failure.error


def _by_token(execution: Execution, generation: Generation, stops: Iterator[Stop]) -> Iterator[Stop]:
    """The stops, with a progress bar. All of a token's values come from one call, if they fit the budget."""
    from tqdm.auto import tqdm

    loop, shown = generation.loop, set[Node]()
    if not (driven := execution.driver(loop)):
        yield from stops
        return
    unfused, token = Unfused(driven.plans[0], execution.evaluator, WATCHING_BUDGET), -1
    with tqdm(desc="Reading", total=generation.steps, unit="token", leave=False, delay=0.5) as bar:
        try:
            execution.bodies.unfused = unfused
            for node, iteration in stops:
                if node in unfused.constant_nodes:
                    if node in shown:
                        continue
                    shown.add(node)
                if iteration and iteration[0] != token and execution.nesting.outermost(node) is loop:
                    bar.update((token := iteration[0]) - bar.n)
                yield node, iteration
        finally:
            execution.bodies.unfused = None
