"""Every one of the user's values from one real run of a plan, in the order of execution and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import Itinerary
from graphlab.debugger.replay.nesting import Iteration
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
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
    """With ``prefixes`` it skips the iterations that begin with none of them."""
    for node, iteration in Itinerary(execution, prefixes=prefixes).walk():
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
