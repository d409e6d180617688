"""How much arithmetic a core node does. A multiplication and an addition count as two; moving data, as none."""

from __future__ import annotations

import math

from graphlab.ir.node import Node
from graphlab.ops.registry import Primitive

_PER_INPUT_ELEMENT = {
    **dict.fromkeys(("sum", "mean", "max", "min", "prod", "argmax", "argmin", "cumsum", "cumprod"), 1),
    "batch_norm": 2,
    "batch_norm_training": 6,
    "layer_norm": 6,
    "softmax": 5,
    "log_softmax": 5,
}


def count_flops(node: Node) -> int:
    """Products count in full, whatever shortcut a kernel takes, and an elementwise function counts once."""
    if node.op == "attention":
        query, key, value = (operand.type.shape for operand in node.inputs[:3])
        return math.prod(query[:-1]) * key[-2] * (2 * query[-1] + 2 * value[-1] + _PER_INPUT_ELEMENT["softmax"])
    if node.op in ("matmul", "integer_matmul"):
        return 2 * node.outputs[0].type.size * node.inputs[0].type.shape[-1]
    if node.op in ("conv", "conv_transpose"):
        filtered = node.outputs[0] if node.op == "conv" else node.inputs[0]
        return 2 * filtered.type.size * math.prod(node.inputs[1].type.shape[1:])
    if node.op in ("max_pool", "avg_pool"):
        return node.outputs[0].type.size * math.prod(node.attrs["window"].size)
    if node.op in _PER_INPUT_ELEMENT:
        return _PER_INPUT_ELEMENT[node.op] * node.inputs[0].type.size
    is_arithmetic = isinstance(node.operator, Primitive) and node.operator.is_elementwise and node.op != "cast"
    return node.outputs[0].type.size if is_arithmetic else 0
