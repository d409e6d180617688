"""What each of the user's values lowers to, for reports that need more than the steps of a plan."""

from __future__ import annotations

from typing import Any

from graphlab.backends import get_backend
from graphlab.debugger.reports.planning import stretches_for
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.sizes import active_sizing
from graphlab.ops.tensor import Tensor
from graphlab.passes.lower import Options
from graphlab.runtime.plan import Plan


def lowered_tensors(graph: Graph, inputs: Any, training: bool | None = None) -> tuple[dict[Value, Tensor], list[Node]]:
    """The tensor of each value that can be lowered, in bodies too, and the core nodes at the top level."""
    tensors: dict[Value, Tensor] = {}

    def note(value: Value, tensor: Tensor) -> Tensor:
        if not active_sizing.get():  # The body of a loop whose state grows is also planned with sizes.
            tensors[value] = tensor
        return tensor

    plan = Plan(graph, get_backend("numpy"), Options(training=training, tolerant=True, rewrite=note))
    core_nodes = [node for stretch in stretches_for(plan, inputs) for node in stretch.lowered.graph.nodes]
    for node in graph.walk():
        for body in node.bodies:
            for leaf, port in zip(body.graph.input_values, body.ports, strict=True):
                if port.role == "captured" and port.source is not None and node.inputs[port.source] in tensors:
                    tensors[leaf] = tensors[node.inputs[port.source]]
    return tensors, core_nodes
