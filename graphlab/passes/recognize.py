"""Finds layer norm, GELU, swish and attention spelled out in small core operators, and puts the whole operator there.

The new node has all the spelled-out nodes' origins. A pattern is left alone if anything else reads its inside.
"""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from graphlab.ir.node import Node, Value
from graphlab.ir.origins import origins_of
from graphlab.ops import core
from graphlab.ops.builder import Builder, Site
from graphlab.ops.tensor import Tensor
from graphlab.passes.attention import recognize_attention
from graphlab.passes.expressions import Expression, Mismatch, Replacement, either_order, made_by, require, scalar_of


def _is_near(found: float | None, expected: float) -> bool:
    return found is not None and math.isclose(found, expected, rel_tol=1e-6)


def _layer_norm(match: Expression, result: Value) -> Replacement:
    def is_vector(value: Value) -> bool:
        return value.type.shape[-1:] == result.type.shape[-1:] and value.type.size == result.type.shape[-1]

    scaled, bias = either_order(match, result, "add", lambda value: not made_by(value, "multiply"))
    normalized, scale = either_order(match, scaled, "multiply", lambda value: not made_by(value, "divide"))
    centred, spread = match.take(normalized, "divide")
    variance, epsilon = match.without_scalar(match.take(spread, "sqrt")[0], "add")
    number, squared = match.factors(match.mean_of(variance), whole=[centred])
    require(number == 1 and len(squared) == 2 and result.type.ndim and is_vector(scale) and is_vector(bias))
    sources = set()
    for difference in {centred, *squared}:
        x, mean = match.take(difference, "subtract")
        require(mean.type.shape == spread.type.shape == (*x.type.shape[:-1], 1))
        sources |= {x, match.mean_of(mean)}
    require(len(sources) == 1 and x.type == result.type)
    return lambda get: core.layer_norm(get(x), get(scale).reshape(-1), get(bias).reshape(-1), epsilon)


def _gated(match: Expression, result: Value) -> Replacement:
    x, gate = either_order(Expression(), result, "multiply", lambda value: made_by(value, "sigmoid"))
    if not (gate.producer and gate.producer.op == "sigmoid" and gate.producer.inputs == (x,)):
        return _gelu(match, result)
    match.take(result, "multiply")
    match.take(gate, "sigmoid")
    return lambda get: core.swish(get(x))


def _gelu(match: Expression, result: Value) -> Replacement:
    number, found = match.factors(result)
    require(_is_near(number, 0.5) and len(found) == 2)
    for x, gate in (found, found[::-1]):
        if made_by(gate, "add") and gate.producer and any(scalar_of(value) == 1 for value in gate.producer.inputs):
            curve, _ = match.without_scalar(gate, "add")
            require(x.type == result.type)
            return _gelu_erf(match, x, curve) if made_by(curve, "erf") else _gelu_tanh(match, x, curve)
    raise Mismatch


def _gelu_erf(match: Expression, x: Value, curve: Value) -> Replacement:
    number, found = match.factors(match.take(curve, "erf")[0], whole=[x])
    require(_is_near(number, math.sqrt(0.5)) and found == [x])
    return lambda get: core.gelu(get(x))


def _gelu_tanh(match: Expression, x: Value, curve: Value) -> Replacement:
    inner, number = match.scaled(match.take(curve, "tanh")[0])
    cubic, linear = either_order(match, inner, "add", lambda value: value is x)
    coefficient, cubed = match.factors(cubic, whole=[x])
    require(_is_near(number, math.sqrt(2 / math.pi)) and _is_near(coefficient, 0.044715))
    require(linear is x and cubed == [x] * 3)
    return lambda get: core.gelu_tanh(get(x))


_PATTERNS = {"add": _layer_norm, "multiply": _gated, "divide": _gelu, "matmul": recognize_attention}
_TELLTALES = {"sqrt", "erf", "tanh", "sigmoid", "softmax"}


def recognize(nodes: list[Node], outputs: Collection[Value]) -> list[Node]:
    """The same computation, giving the same value objects. The nodes' ``consumers`` must be current."""
    near = _near_telltales(nodes)
    result: list[Node] = []
    for node in nodes:
        result += (node in near and _replacement(node, outputs)) or [node]
    return result


def _near_telltales(nodes: list[Node]) -> set[Node]:
    """The nodes a few steps after an operator that every pattern has one of. No other can end a pattern."""
    frontier = {node for node in nodes if node.op in _TELLTALES}
    near: set[Node] = set()
    for _ in range(4):
        frontier = {consumer for node in frontier for value in node.outputs for consumer in value.consumers} - near
        near |= frontier
    return near


def _replacement(root: Node, outputs: Collection[Value]) -> list[Node]:
    """A whole operator computes in float32 at least, which would hide where a narrower spelling overflows."""
    if root.op not in _PATTERNS or root.outputs[0].type.dtype not in (np.float32, np.float64):
        return []
    match, (result,) = Expression(), root.outputs
    try:
        replacement = _PATTERNS[root.op](match, result)
    except Mismatch:
        return []
    inside = [value for node in match.nodes if node is not root for value in node.outputs]
    if any(value in outputs or not all(reader in match.nodes for reader in value.consumers) for value in inside):
        return []
    with Builder() as builder:
        builder.site = Site(origins_of(reversed(match.nodes)), root.phase, root.training)
        replacement(lambda value: Tensor(value, None if value.constant else builder))
    builder.nodes[-1].producing([result])
    return builder.nodes
