"""The calls that a growing loop makes to the plans of its bodies, which hold the steps that the loop itself lacks."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphlab.debugger.replay.execution import Execution
from graphlab.ir.node import Node
from graphlab.ir.types import Array
from graphlab.passes.lower import Lowered
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.plan import Feeds, Plan
from graphlab.runtime.stretch import Stretch


def watch_calls(execution: Execution, node: Node, watch: Callable[[Plan, Feeds], None]) -> None:
    """Run a node, if it is driven, and show ``watch`` each call of a body before it is made."""

    def compute(plan: Plan, feeds: Feeds, stream: tuple[int, int]) -> list[Array]:
        watch(plan, feeds)
        return plan.compute(feeds, stream)

    if driven := execution.player.driver(node):
        given = zip(node.inputs, execution.inputs(node), strict=True)
        feeds = {value: array for value, array in given if array is not None}
        with execution.player.running():
            driven(feeds, compute)


def body_stretches(plan: Plan, inputs: Any, last: Lowered) -> list[Stretch]:
    """Of every driven body, as it is in the last iteration that runs it."""
    if last.remaining or not last.driven:
        return []
    execution = Execution.start(plan, feeds_for(plan.graph, inputs), plan.graph.stream or (0, 0))
    latest: dict[Plan, Feeds] = {}
    for node in last.driven:
        watch_calls(execution, node, latest.__setitem__)
    stretches = []
    for body, feeds in latest.items():
        with body.start(feeds, (0, 0)) as run:
            run.forward()
            stretches += run.stretches
    return stretches
