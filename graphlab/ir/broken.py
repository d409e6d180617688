"""The nodes of a file that cannot be read as they stand. They draw, and running one is an error that says why."""

from __future__ import annotations

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Value

OUTPUT = "Output"
"""The operator of a node that stands for one of the graph's outputs, which nothing computes."""


def mark_broken(node: Node, fault: str) -> Node:
    """Change a node that is not in a graph yet. It keeps its edges, and loses its bodies."""
    node.operator = Operator(name=node.op, dialect=node.operator.dialect, fault=fault)
    node.absent, node.bodies = (), ()
    return node


def missing_output(value: Value) -> Node:
    operator = Operator(name=OUTPUT, dialect="", fault="nothing in the graph computes this output")
    return Node(operator, (), name=value.name).producing([value])


def faults_of(graph: Graph) -> list[str]:
    """Each broken node, with what is wrong with it."""
    return [f"{node.title}: {node.operator.fault}" for node in graph.walk() if node.operator.fault]
