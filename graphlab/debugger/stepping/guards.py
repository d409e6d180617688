"""Refuses a value that lies past a guard which fails, since the recorded code would have computed another."""

from __future__ import annotations

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Iteration
from graphlab.ir.node import Node, Value


def check_guards(execution: Execution, wanted: Node | Value, iteration: Iteration) -> None:
    rank = execution.nesting.rank(wanted, iteration)
    guards = [node for node in execution.plan.graph.nodes[: max(rank[0], 0)] if node.op == "guard"]
    if guards:
        execution.reach(guards[-1], ())
        if execution.failure and execution.failure.node in guards:
            raise execution.failure.error
