"""The rewrites of a core graph that every fusing backend wants. They come after differentiation."""

from __future__ import annotations

from dataclasses import replace

from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.passes.hoist import hoist
from graphlab.passes.prune import prune
from graphlab.passes.recognize import recognize

_ONLY_FOR_GRADIENTS = {"identity", "stop_gradient", "with_gradient"}


def optimize(graph: Graph) -> Graph:
    """An equivalent graph with the same inputs and outputs. It takes over its argument's values."""
    return prune(hoist(_simplify(graph)))


def _simplify(graph: Graph) -> Graph:
    """Drop the nodes that pass their input on, which would stand in the way of a fusion, and recognize what is left."""
    same: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(same.get(value, value) for value in node.inputs)
        if node.op in _ONLY_FOR_GRADIENTS and node.operator.dialect == "core" and not inputs[0].constant:
            same[node.outputs[0]] = inputs[0]
            inputs[0].origins += node.outputs[0].origins
        elif node.bodies or inputs != node.inputs:
            bodies = tuple(replace(body, graph=_simplify(body.graph)) for body in node.bodies)
            nodes.append(replace(node, inputs=inputs, bodies=bodies).producing(node.outputs))
        else:
            nodes.append(node)
    outputs = [same.get(value, value) for value in graph.output_values]
    if nodes != list(graph.nodes):
        graph = Graph(nodes, graph.leaves, outputs)  # This tells the values who reads them now.
    return Graph(recognize(graph.nodes, set(outputs)), graph.leaves, outputs)
