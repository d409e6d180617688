"""Decides which tensors are held in 8 bits, and which nodes read them so.

A layer reads its data in 8 bits. Nothing is rounded between a layer and the batch norm, addition and activation
that follow it, so a backend can run them as one step whose result is rounded once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ops.registry import Primitive
from graphlab.passes.int8.layers import Layer, Survey

Reading: TypeAlias = tuple[Node, int]
"""A node, and the position of one of its inputs."""


@dataclass(frozen=True)
class LayerGroup:
    """A layer, the nodes that only carry its result further, and the one place where they add another tensor."""

    layer: Layer
    nodes: tuple[Node, ...]
    residual: Reading | None


def choose(graph: Graph, survey: Survey, excluded: Collection[Node]) -> tuple[list[LayerGroup], dict[Node, str]]:
    """The chains to quantize, and why each other product stays in float.

    Excluding any node of a chain, or a pooling that feeds its layer, leaves the whole chain in float.
    So does excluding a node that is no layer and makes a tensor which the chain would round.
    """
    declined, chains = dict(survey.declined), []
    for chain in _chains(survey, _outputs(graph)):
        node = chain.layer.node
        pool = _pool_of(node.inputs[chain.layer.data], survey)
        rounded = [reader.inputs[at] for reader, at in filter(None, [(node, chain.layer.data), chain.residual])]
        makers = [value.producer for value in rounded if value.producer not in survey.layers]
        culprit = next((member for member in (*chain.nodes, pool, *makers) if member and member in excluded), None)
        if culprit is None:
            chains.append(chain)
        else:
            declined[node] = "it was excluded" if culprit is node else f"{culprit.title} was excluded"
    return chains[::-1], declined


def place(
    graph: Graph, survey: Survey, chains: Sequence[LayerGroup], uneven: Collection[Value] = ()
) -> dict[Reading, Value]:
    """Each input that is read in 8 bits, with the value whose range it is given.

    A residual is rounded only between convolutions, where moving it takes much of the time, and only if a layer
    reads it or the sum in 8 bits anyway. A stream that the layers merely add to is never rounded, and nor is
    one that has outlier channels, as the ``uneven`` values do.
    """
    readings = {(chain.layer.node, chain.layer.data): chain.layer.node.inputs[chain.layer.data] for chain in chains}
    data, ends = set(readings.values()), {chain.nodes[-1].outputs[0] for chain in chains}
    for chain in chains:
        if chain.residual and chain.layer.is_convolution:
            value, total = chain.residual[0].inputs[chain.residual[1]], chain.nodes[-1].outputs[0]
            pool = _pool_of(value, survey)
            is_held = not data.isdisjoint((value, total)) and value not in uneven and total not in uneven
            if is_held and (pool.inputs[0] if pool else value) in ends:  # A float step's result would gain nothing.
                readings[chain.residual] = value
    outputs = _outputs(graph)
    for value in dict.fromkeys(readings.values()):
        pool = _pool_of(value, survey)
        is_only_rounded = value not in outputs and all(reading in readings for reading in _readings(value, survey))
        if pool and pool.inputs[0] in ends and is_only_rounded and value not in uneven:
            readings[pool, 0] = value  # Rounding and taking a maximum commute.
    return readings


def _outputs(graph: Graph) -> set[Value]:
    return {*graph.output_values, *(v for n in graph.walk() for body in n.bodies for v in body.graph.output_values)}


def _readings(value: Value, survey: Survey) -> Iterable[Reading]:
    return ((node, at) for node in survey.readers(value) for at, read in enumerate(node.inputs) if read is value)


def _pool_of(value: Value, survey: Survey) -> Node | None:
    node = value.producer
    is_pool = node and len(node.outputs) == 1 and [core.op for core in survey.work(node)] == ["max_pool"]
    return node if is_pool else None


def _chains(survey: Survey, outputs: Collection[Value]) -> Iterable[LayerGroup]:
    """Where two layers meet in an addition, it goes to the later one, and the earlier gives the residual."""
    taken: set[Node] = set()
    for layer in reversed(survey.layers.values()):
        nodes, residual = [layer.node], None
        while (value := nodes[-1].outputs[0]) not in outputs and len(readers := survey.readers(value)) == 1:
            (node,) = readers
            work = survey.work(node)
            if node in taken or not work or not all(map(_is_pointwise, work)):
                break
            shape = survey.tensors[value].shape
            others = [
                position
                for position, other in enumerate(node.inputs)
                if other is not value and not survey.is_constant(other) and survey.tensors[other].shape == shape
            ]
            if others:
                if residual or [core.op for core in work] != ["add"]:
                    break
                residual = node, others[0]
            nodes.append(node)
        taken.update(nodes)
        yield LayerGroup(layer, tuple(nodes), residual)


def _is_pointwise(core: Node) -> bool:
    return core.op == "batch_norm" or (isinstance(core.operator, Primitive) and core.operator.is_elementwise)
