"""Decides which tensors are held in 8 bits, and which nodes read them so.

A layer reads its data in 8 bits. Nothing is rounded between a layer and the batch norm, addition and activation
that follow it, so a backend can run them as one step whose result is rounded once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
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


@dataclass(frozen=True)
class Placement:
    """``readings`` maps each input that is read in 8 bits to the value whose range it is given."""

    layers: Mapping[Node, Layer]
    readings: Mapping[Reading, Value]
    shape_readings: Mapping[Reading, Layer]
    """Where a layer's weight is read for its shape alone, which is no reason to keep the float one."""
    declined: Mapping[Node, str]


def place(graph: Graph, survey: Survey, excluded: Collection[Node]) -> Placement:
    """Excluding any node of a chain, or a pooling that feeds its layer, leaves the whole chain in float.

    So does excluding a node that is no layer and makes a tensor which the chain would round.
    """
    outputs = {*graph.output_values, *(v for n in graph.walk() for body in n.bodies for v in body.graph.output_values)}
    declined, chains = dict(survey.declined), []
    for chain in _chains(survey, outputs):
        node = chain.layer.node
        pool = _pool_of(node.inputs[chain.layer.data], survey)
        rounded = [reader.inputs[at] for reader, at in filter(None, [(node, chain.layer.data), chain.residual])]
        makers = [value.producer for value in rounded if value.producer not in survey.layers]
        culprit = next((member for member in (*chain.nodes, pool, *makers) if member and member in excluded), None)
        if culprit is None:
            chains.append(chain)
        else:
            declined[node] = "it was excluded" if culprit is node else f"{culprit.title} was excluded"
    readings = {
        (chain.layer.node, chain.layer.data): chain.layer.node.inputs[chain.layer.data] for chain in reversed(chains)
    }
    ends = {chain.nodes[-1].outputs[0] for chain in chains}
    for node, position in (chain.residual for chain in chains if chain.residual):
        value = node.inputs[position]
        pool = _pool_of(value, survey)
        if (pool.inputs[0] if pool else value) in ends:  # Rounding the result of a float step would gain nothing.
            readings[node, position] = value
    for value in dict.fromkeys(readings.values()):
        pool = _pool_of(value, survey)
        is_only_rounded = value not in outputs and all(reading in readings for reading in _readings(value, survey))
        if pool and pool.inputs[0] in ends and is_only_rounded:
            readings[pool, 0] = value  # Rounding and taking a maximum commute.
    layers = {chain.layer.node: chain.layer for chain in chains}
    weights = {node.inputs[layer.weight]: layer for node, layer in layers.items() if layer.constant}
    shape_readings = {
        (node, node.inputs.index(weight)): layer
        for weight, layer in weights.items()
        for node in weight.consumers
        if survey.reads_types_only(node)
    }
    return Placement(layers, readings, shape_readings, declined)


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
