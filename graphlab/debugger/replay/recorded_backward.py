"""Opens a recorded call of ``backward``, which is one node, as a run of its own that has both passes."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.replay.store import Held
from graphlab.debugger.replay.timeline import Timeline
from graphlab.debugger.replay.watching import WATCHING_BUDGET
from graphlab.dialects.aten.calls import call_of, seen_as
from graphlab.dialects.aten.roles import gradient_link
from graphlab.ir.copying import Copier
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.passes.lower import Options
from graphlab.runtime.plan import Plan


class _AsForward(Copier):
    def visit(self, node: Node) -> None:
        self.copy(node, phase="forward")


def open_backward(execution: Execution, node: Node, iteration: Iteration, outputs: Iterable[Value]) -> Timeline:
    """The run that leads to these outputs of the node. Its graph is a copy, whose origins lie in the node's body."""
    body, copier = node.bodies[0].graph, _AsForward()
    leaves = [copier.value(leaf) for leaf in body.leaves]
    for inner in body.nodes:
        copier.visit(inner)
    graph = Graph(copier.nodes, leaves, [copier.value(body.output_values[number]) for number in node.attrs["seeded"]])
    arrays, count = execution.inputs(node, iteration), len(node.bodies[0].ports)
    feeds = {leaf: np.asarray(array) for leaf, array in zip(leaves, arrays[:count], strict=False)}
    plan = Plan(graph, execution.plan.backend, Options(training=execution.plan.options.training))
    stream = execution.evaluator.stream_at(node, iteration)
    timeline = Timeline(Execution.start(plan, feeds, stream, WATCHING_BUDGET), arrays[count:])
    assert timeline.gradients is not None
    timeline.gradients.leaves = [leaves[node.attrs["wrt"][output.index]] for output in outputs]
    return timeline


def recorded_gradient(execution: Execution, value: Value) -> Held:
    """The gradient that PyTorch's own backward pass gave a value, which is another value of the graph."""
    graph, node = execution.plan.graph, value.producer
    link = gradient_link(value)
    found = link and next((x for each in graph.nodes if each.name == link[0] for x in each.outputs[link[1] :]), None)
    if not (link and found):
        error = InputError(
            f"the recording has no gradient for {value.name!r}. PyTorch computed none, or it is sparse, or shared with "
            "another weight, or the block made this weight"
        )
        raise error.at(node) if node else error
    held, (offset, strides) = execution.value(found), link[2:]
    assert found.producer is not None
    layout = call_of(found.producer).results[found.index].layout
    return Held(seen_as(held.array, layout, value.type.shape, strides, offset), held.recomputed)
