"""What a value of a recorded step is to PyTorch, and how long PyTorch held its memory. Both are annotations."""

from __future__ import annotations

import json

from graphlab.ir.node import Value

ROLE = "pytorch.role"
"""``"parameter"``, ``"buffer"``, ``"gradient"`` or ``"optimizer state"``."""
FINAL = "pytorch.final"
"""It is there if the step left the value in one of those."""
HELD_UNTIL = "pytorch.held_until"
"""The name of the last node that ran before the memory was freed, or nothing if it outlived the step."""
SLICE = "pytorch.slice"
"""It is there if the value lay in another's memory, and had none of its own."""
GRADIENT = "pytorch.gradient"
"""In JSON: the node and the output that hold its gradient, at what offset in bytes, and with what strides."""
DIFFERENTIATES = "pytorch.differentiates"
"""Of a node in the user's own ``backward`` or hook: the line of the forward call."""
RECOMPUTES = "pytorch.recomputes"
"""Of what a checkpoint computes again: the address of the value that it stands for."""
ORIGIN = "pytorch.origin"
"""Of a leaf that the step made: ``"literal"``, ``"uninitialized"``, or the name of a call that cannot be run again."""
FAILED = "pytorch.failed"
"""It is on the graph of a block that an error ended."""


def role_of(value: Value) -> str:
    return (value.annotations or {}).get(ROLE, "")


def origin_of_leaf(value: Value) -> str:
    return (value.annotations or {}).get(ORIGIN, "")


def address_of(value: Value) -> str:
    return f"{value.index} of {value.producer.name}" if value.producer else value.name


def recomputations(value: Value) -> list[Value]:
    """The values that stand for it in the backward pass."""
    if not (value.producer and value.producer.is_pytorch and value.graph):
        return []
    address, made = address_of(value), (x for node in value.graph.nodes for x in node.outputs)
    return [other for other in made if (other.annotations or {}).get(RECOMPUTES) == address]


def is_final(value: Value) -> bool:
    return FINAL in (value.annotations or {})


def gradient_link(value: Value) -> tuple[str, int, int, list[int]] | None:
    try:
        node, output, offset, strides = json.loads((value.annotations or {})[GRADIENT])
        return str(node), int(output), int(offset), list(map(int, strides))
    except (KeyError, TypeError, ValueError):
        return None
