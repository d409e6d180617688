"""The rewrites of a core graph that every fusing backend wants. They come after differentiation."""

from __future__ import annotations

from dataclasses import replace

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Phase, Value
from graphlab.ir.types import is_half
from graphlab.passes.hoist import hoist
from graphlab.passes.prune import prune
from graphlab.passes.recognize import recognize

_ONLY_FOR_GRADIENTS = {"identity", "stop_gradient", "with_gradient"}


def optimize(graph: Graph) -> Graph:
    """An equivalent graph with the same inputs and outputs. It takes over its argument's values."""
    return prune(hoist(_simplify(graph)))


def _widens(node: Node) -> bool:
    """Each reader of a 16-bit value was lowered with a cast of its own, and one serves them all."""
    is_cast = node.op == "cast" and node.operator.dialect == "core"
    return is_cast and is_half(node.inputs[0].type.dtype) and node.attrs["dtype"] == "float32"


def _owner(widening: Node, narrow: Value) -> tuple[Node, ...]:
    """Unless the user wrote it, a widening counts as part of the node that rounded, with which it will be fused."""
    maker = narrow.producer
    follows_rounding = maker and maker.op == "cast" and maker.phase == widening.phase
    return maker.origin if maker and follows_rounding and not widening.outputs[0].origins else widening.origin


def _simplify(graph: Graph) -> Graph:
    """Drop the nodes that pass their input on, which would stand in the way of a fusion, and recognize what is left."""
    same: dict[Value, Value] = {}
    widened: dict[tuple[Value, Phase], Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(same.get(value, value) for value in node.inputs)
        if node.op in _ONLY_FOR_GRADIENTS and node.operator.dialect == "core" and not inputs[0].constant:
            same[node.outputs[0]] = inputs[0]
            inputs[0].origins += node.outputs[0].origins
        elif _widens(node) and (wide := widened.get((inputs[0], node.phase))):
            same[node.outputs[0]] = wide
            wide.origins += node.outputs[0].origins
        elif _widens(node):
            widened[inputs[0], node.phase] = node.outputs[0]
            nodes.append(replace(node, inputs=inputs, origin=_owner(node, inputs[0])).producing(node.outputs))
        elif node.bodies or inputs != node.inputs:
            bodies = tuple(replace(body, graph=_simplify(body.graph)) for body in node.bodies)
            nodes.append(replace(node, inputs=inputs, bodies=bodies).producing(node.outputs))
        else:
            nodes.append(node)
    outputs = [same.get(value, value) for value in graph.output_values]
    if nodes != list(graph.nodes):
        graph = Graph(nodes, graph.leaves, outputs)  # This tells the values who reads them now.
    return Graph(recognize(graph.nodes, set(outputs)), graph.leaves, outputs)
