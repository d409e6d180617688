"""MXNet symbols written as MXNet would save them, and single operators run without the frontend."""

import json

import numpy as np

from graphlab.backends import get_backend
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import TensorType
from graphlab.ops.registry import operators
from graphlab.passes.lower import Options
from graphlab.runtime.plan import Plan


def node(op, name, inputs=(), subgraphs=(), **attrs):
    """An entry of ``nodes``. An input is a node's number, or that with an output's."""
    references = [[item, 0, 0] if isinstance(item, int) else [*item, 0] for item in inputs]
    entry = {"op": op, "name": name, "inputs": references, "attrs": {key: str(value) for key, value in attrs.items()}}
    return entry | ({"subgraphs": list(subgraphs)} if subgraphs else {})


def var(name, **annotations):
    return node("null", name, **annotations)


def document(*nodes, heads=None):
    """By default the output is the last node's first."""
    heads = [[*head, 0] for head in heads or [(len(nodes) - 1, 0)]]
    return {"nodes": list(nodes), "heads": heads, "attrs": {"mxnet_version": ["int", 10901]}}


def symbol(*nodes, heads=None):
    return json.dumps(document(*nodes, heads=heads))


def plan_of(name, arrays, attrs, training=False, differentiable=False):
    operator = operators("mxnet")[name]
    attrs = operator.parse(attrs)
    leaves = tuple(Value(f"x{i}", TensorType.of(array)) for i, array in enumerate(arrays))
    only = Node(operator, leaves, attrs, "node").producing([Value(name) for name in operator.output_names(attrs)])
    graph = Graph([only], leaves, only.outputs, stream=(7, 0))
    return Plan(graph, get_backend(), Options(training=training), wrt=leaves[:1] if differentiable else None)


def as_arrays(items):
    return [item if isinstance(item, np.ndarray) else np.array(item, np.float32) for item in items]


def call(name, /, *inputs, training=False, **attrs):
    """An operator's output, or a list of several. Inputs that are lists become float32."""
    arrays = as_arrays(inputs)
    outputs = plan_of(name, arrays, attrs, training)(arrays)
    return outputs[0] if len(outputs) == 1 else outputs


def call_updating(name, /, *inputs, **attrs):
    """In training: the first output, and the new values of the inputs that the operator updates."""
    arrays = as_arrays(inputs)
    plan = plan_of(name, arrays, attrs, training=True)
    with plan.start(dict(zip(plan.graph.leaves, arrays, strict=True))) as run:
        output = plan.backend.to_host(run.forward()[0])
        return output, [plan.backend.to_host(run.updates[leaf]) for leaf in plan.graph.leaves if leaf in run.updates]


def gradient(name, /, *inputs, **attrs):
    """The gradient of the first input, under head gradients of one."""
    arrays = as_arrays(inputs)
    plan = plan_of(name, arrays, attrs, training=True, differentiable=True)
    with plan.start(dict(zip(plan.graph.leaves, arrays, strict=True))) as run:
        return plan.backend.to_host(run.backward()[0])
