"""What became of the nodes that no backend had to decide about."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from graphlab.debugger.replay.nesting import is_recorded_backward
from graphlab.debugger.reports.lowering import lowered_tensors
from graphlab.debugger.tables import listed
from graphlab.ir.node import Node, Value
from graphlab.ops.tensor import Tensor
from graphlab.passes.lower import Lowered
from graphlab.runtime.plan import Plan
from graphlab.runtime.program import Step

INTERPRETED = "the shapes inside it depend on data, or change between iterations"


def _with_contents(node: Node) -> list[Node]:
    return [node, *node.inside()]


def is_control(node: Node) -> bool:
    return bool(node.bodies) and node.operator.takes_ordinal


class Idleness:
    """``last`` is as far as the plan goes. What remains of it waits for a shape which only a run can give."""

    def __init__(self, plan: Plan, inputs: Any, last: Lowered) -> None:
        self._plan, self._inputs = plan, inputs
        self._unplanned = {inner for node in last.remaining for inner in _with_contents(node)}
        self._interpreted = {inner: node for node in last.interpreted for inner in _with_contents(node)}
        self._driven = set(last.driven)

    def explain(self, node: Node, steps: Sequence[Step]) -> str:
        """A sentence about a node and the steps that it has, but for its subject."""
        if holder := self._interpreted.get(node):
            company = "" if holder is node else f" with the rest of {holder.label}"
            if holder in self._driven:
                how = "by calling a separate plan of the body"
                return f"runs on {self._plan.backend.name}{company}, {how}, because {INTERPRETED}"
            return f"is interpreted on NumPy{company}: {INTERPRETED}"
        if node in self._unplanned:
            return "is planned only when the graph runs, because a shape before it depends on data; pass real inputs"
        if is_control(node):
            return "is control flow: the nodes inside it are partitioned on their own"
        if is_recorded_backward(node):
            return "is a backward pass: each gradient's steps are listed with the node inside it that they belong to"
        if node.bodies:
            inside = listed(node.bodies[0].graph.nodes)
            return f"only holds other nodes, which are partitioned as if they stood in its place: {inside}"
        if any(step.kernel for step in steps):
            return "runs on the numpy backend, which fuses nothing"
        if steps:
            return "needs no step: its result is a view of its input's memory"
        return f"needs no step: {self._without_a_step(node)}"

    def _without_a_step(self, node: Node) -> str:
        tensors = self._tensors
        if not all(value in tensors for value in node.outputs):
            return "no output depends on it"
        if self.is_folded(node):
            return "it depends on parameters and shapes alone, and is computed once, when the plan is made"
        if self.passed_on(node):
            return "it passes its input on"
        if node not in self._read:
            return "no output depends on the numbers in its result"
        return "it repeats the work of another node, or was simplified away"

    def passed_on(self, node: Node) -> Value | None:
        """The input that is the node's result, as it is for a dropout in inference."""
        tensors = self._tensors
        result = tensors.get(node.outputs[0]) if node.outputs and not node.bodies else None
        if result is None:
            return None
        maker = result.value.producer
        same = [result.value, *(maker.inputs if maker and maker.op == "identity" else ())]
        return next((value for value in node.inputs if value in tensors and tensors[value].value in same), None)

    def is_folded(self, node: Node) -> bool:
        return all(value in self._tensors and self._tensors[value].is_constant for value in node.outputs)

    @cached_property
    def _tensors(self) -> Mapping[Value, Tensor]:
        return lowered_tensors(self._plan.graph, self._inputs, self._plan.options.training)[0]

    @cached_property
    def _read(self) -> set[Node]:
        """The nodes whose results a run needs for more than their shapes."""
        root, read = self._plan.graph, set[Node]()
        for graph in [root, *(body.graph for node in root.walk() for body in node.bodies)]:
            needed = set(graph.output_values)
            for node in reversed(graph.nodes):
                if not needed.isdisjoint(node.outputs) and not self.is_folded(node):
                    read.add(node)
                    needed.update(node.inputs)
        return read
