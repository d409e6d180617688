"""What a variable is for. A symbol does not say, so it follows from the operators that read it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphlab.dialects.mxnet.registry import MxnetOperator
from graphlab.formats.mxnet.records import NUMPY_MODE
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value, ValueKind
from graphlab.ir.types import DType, PartialType, is_float

_PARAMETERS = ("weight", "bias", "gamma", "beta", "parameters", "moving_mean", "moving_var")
_PARAMETER_ENDINGS = tuple(f"_{name}" for name in (*_PARAMETERS, "quantize", "quantize_min", "quantize_max"))
_END_A_TYPE = ("Cast", "Embedding", "one_hot", "_npi_bitwise", "_npi_equal", "_npi_greater", "_npi_less", "_npi_not")
_SELECTORS = ("condition", "index", "indices", "length", "sequence_length")


def uses(value: Value) -> Iterator[tuple[Node, str]]:
    """Each node that reads ``value``, in bodies too, with its operator's name for that input, if it has one."""
    for node in value.consumers:
        names = node.operator.input_names(node.attrs) if isinstance(node.operator, MxnetOperator) else []
        named = [name for name, item in zip(names, node.inputs, strict=False) if item is value]
        yield from ((node, name) for name in named or [""])
        for body in node.bodies:
            for inner, port in zip(body.graph.leaves, body.ports, strict=False):
                if port.role == "captured" and node.inputs[port.source or 0] is value:
                    yield from uses(inner)


def is_auxiliary(value: Value) -> bool:
    """Whether an operator updates this leaf, as batch norm does its averages."""
    return any(name in getattr(node.operator, "auxiliary", ()) for node, name in uses(value))


def classify(leaf: Value) -> ValueKind:
    """Whether a variable is a weight, a label that only gradients read, or data."""
    found = list(uses(leaf))
    is_output = leaf.graph is not None and leaf in leaf.graph.output_values
    if found and all(name in getattr(node.operator, "labels", ()) for node, name in found) and not is_output:
        return "label"
    is_marked = not {"__init__", "__wd_mult__"}.isdisjoint(leaf.annotations or ())
    if is_marked or leaf.name.endswith(_PARAMETER_ENDINGS) or any(name in _PARAMETERS for _, name in found):
        return "parameter"
    return "input"


def is_numpy_mode(graph: Graph) -> bool:
    """Whether MXNet has to be in NumPy mode to run the graph, or was when it saved it."""
    has_own_operators = any(node.op.startswith("_np") and node.op != "_np_cumsum" for node in graph.walk())
    return has_own_operators or NUMPY_MODE in graph.annotations


def declare_inputs(graph: Graph) -> None:
    """Data is float32, unless the symbol says otherwise or the weights that meet it do.

    In NumPy mode, data that is never computed with beside weights, such as token ids, keeps the type it is given in.
    """
    keeps_types = is_numpy_mode(graph)
    for leaf in graph.leaves:
        if not leaf.constant and not (leaf.declared and leaf.declared.dtype):
            dtype = _weights_dtype([node for node, name in uses(leaf) if name == "data" and node.op != "Embedding"])
            if dtype is None and not (keeps_types and leaf.kind == "input" and not _meets_weights(leaf)):
                dtype = np.dtype(np.float32)
            leaf.declared = PartialType(leaf.declared.shape if leaf.declared else None, dtype)


def _weights_dtype(layers: list[Node]) -> DType | None:
    weights = [value.type for node in layers for value in node.inputs if value.constant and value.type.ndim > 1]
    return next((type.dtype for type in weights if is_float(type.dtype)), None)


def _meets_weights(leaf: Value) -> bool:
    """Whether the leaf's element type reaches an operator that also reads a parameter."""
    pending, seen = [leaf], set[Node]()
    while pending:
        for node, name in uses(pending.pop()):
            if node not in seen and name not in _SELECTORS and not node.op.startswith(_END_A_TYPE):
                if node.op == "RNN" or any(value.kind == "parameter" for value in node.inputs):
                    return True
                seen.add(node)
                pending += node.outputs
    return False
