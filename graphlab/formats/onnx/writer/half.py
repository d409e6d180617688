"""Tells which float16 nodes can be written without the casts to float32 and back that lowering puts around them."""

from __future__ import annotations

import numpy as np

from graphlab.ir.copying import needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.process import numpy_silenced
from graphlab.ops.registry import Primitive
from graphlab.ops.widening import only_moves

_DIRECT = """
    matmul conv add subtract multiply divide maximum minimum negative abs relu tanh sigmoid exp log sqrt sin cos erf
    where equal less less_equal sum mean max min softmax max_pool
""".split()  # noqa: SIM905
"""Each is one ONNX operator, which takes float16."""


def rounds_once(graph: Graph) -> bool:
    """Whether the core graph of one node has a single operator that computes, on numbers that float16 can hold."""
    work = [node for node in needed_nodes(graph.nodes, graph.output_values) if _computes(node)]
    return len(work) == 1 and work[0].op in _DIRECT and _numbers_fit(work[0])


def _computes(node: Node) -> bool:
    return node.op != "cast" and not (isinstance(node.operator, Primitive) and only_moves(node.operator, node.attrs))


def _numbers_fit(node: Node) -> bool:
    """A factor may be rounded, since that changes the result no more than its own rounding does."""
    numbers = np.array([x.constant.array().item() for x in node.inputs if x.constant and x.type.size == 1], float)
    with numpy_silenced():
        held = numbers.astype(np.float16).astype(float)
    return np.allclose(held, numbers, rtol=2**-11 if node.op in ("multiply", "divide") else 0, atol=0)
