"""Finds layer norm, GELU, swish and attention spelled out in small core operators, and puts the whole operator there.

The new node has all the spelled-out nodes' origins. A pattern is left alone if anything else reads its inside.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np

from graphlab.ir.node import Node, Value
from graphlab.ir.origins import origins_of
from graphlab.ops import core
from graphlab.ops.builder import Builder, Site
from graphlab.ops.tensor import Tensor

Replacement = Callable[[Callable[[Value], Tensor]], Tensor]


class _Mismatch(Exception):
    pass


def _scalar(value: Value) -> float | None:
    return float(value.constant.array().reshape(())) if value.constant and value.type.size == 1 else None


def _require(condition: object) -> None:
    if not condition:
        raise _Mismatch


def _is_near(found: float | None, expected: float) -> bool:
    return found is not None and math.isclose(found, expected, rel_tol=1e-6)


@dataclass
class _Expression:
    """Takes an expression apart from its result backwards, noting each node that it passes."""

    nodes: dict[Node, None] = field(default_factory=dict)

    def take(self, value: Value, op: str) -> tuple[Value, ...]:
        node = value.producer
        if node is None or node.op != op:
            raise _Mismatch
        self.nodes[node] = None
        return node.inputs

    def look_through(self, views: _Expression) -> None:
        """Take these nodes too, as far as nothing else reads them. The others stay for their readers."""
        for node in views.nodes:
            if all(reader in self.nodes for reader in node.outputs[0].consumers):
                self.nodes[node] = None

    def without_scalar(self, value: Value, op: str) -> tuple[Value, float]:
        """The two sides of ``x + number`` or the like, in either order."""
        first, second = self.take(value, op)
        for x, number in ((first, _scalar(second)), (second, _scalar(first))):
            if number is not None and x.type == value.type:
                return x, number
        raise _Mismatch

    def factors(self, value: Value, whole: Collection[Value] = ()) -> tuple[float, list[Value]]:
        """A product as one number and its other factors, however it is bracketed. ``whole`` ones stay as they are."""
        number, found, stack = 1.0, list[Value](), [value]
        while stack:
            item = stack.pop()
            node = item.producer
            if (scalar := _scalar(item)) is not None:
                number *= scalar
            elif node is None or item in whole or len(found) + len(stack) > 4 or item.type != value.type:
                found.append(item)
            elif node.op == "multiply" and (item is value or len(item.consumers) == 1):
                stack += self.take(item, "multiply")
            elif node.op == "divide" and (divisor := _scalar(node.inputs[1])):
                stack.append(self.take(item, "divide")[0])
                number /= divisor
            elif node.op == "power" and (exponent := _scalar(node.inputs[1])) in (2, 3):
                found += [self.take(item, "power")[0]] * int(exponent or 0)
            else:
                found.append(item)
        return number, found

    def scaled(self, value: Value) -> tuple[Value, float]:
        """``value`` as something times a number, which may be 1."""
        attempt = _Expression()
        number, found = attempt.factors(value)
        if len(found) != 1 or found[0].type != value.type:
            return value, 1.0
        self.nodes |= attempt.nodes
        return found[0], number

    def mean_of(self, value: Value) -> Value:
        """What ``value`` is the mean of, over the last axis."""
        if value.producer and value.producer.op == "reshape":  # A reduction that dropped its axis and got it back.
            return self.mean_of(self.take(value, "reshape")[0])
        (x,) = self.take(value, "mean")
        _require(value.producer and value.producer.attrs["axes"] == (x.type.ndim - 1,))
        return x


def _made_by(value: Value, op: str) -> bool:
    return value.producer is not None and value.producer.op == op


def _either_order(match: _Expression, value: Value, op: str, is_second: Callable[[Value], bool]) -> tuple[Value, Value]:
    first, second = match.take(value, op)
    return (first, second) if is_second(second) else (second, first)


def _layer_norm(match: _Expression, result: Value) -> Replacement:
    def is_vector(value: Value) -> bool:
        return value.type.shape[-1:] == result.type.shape[-1:] and value.type.size == result.type.shape[-1]

    scaled, bias = _either_order(match, result, "add", lambda value: not _made_by(value, "multiply"))
    normalized, scale = _either_order(match, scaled, "multiply", lambda value: not _made_by(value, "divide"))
    centred, spread = match.take(normalized, "divide")
    variance, epsilon = match.without_scalar(match.take(spread, "sqrt")[0], "add")
    number, squared = match.factors(match.mean_of(variance), whole=[centred])
    _require(number == 1 and len(squared) == 2 and result.type.ndim and is_vector(scale) and is_vector(bias))
    sources = set()
    for difference in {centred, *squared}:
        x, mean = match.take(difference, "subtract")
        _require(mean.type.shape == spread.type.shape == (*x.type.shape[:-1], 1))
        sources |= {x, match.mean_of(mean)}
    _require(len(sources) == 1 and x.type == result.type)
    return lambda get: core.layer_norm(get(x), get(scale).reshape(-1), get(bias).reshape(-1), epsilon)


def _gated(match: _Expression, result: Value) -> Replacement:
    x, gate = _either_order(_Expression(), result, "multiply", lambda value: _made_by(value, "sigmoid"))
    if not (gate.producer and gate.producer.op == "sigmoid" and gate.producer.inputs == (x,)):
        return _gelu(match, result)
    match.take(result, "multiply")
    match.take(gate, "sigmoid")
    return lambda get: core.swish(get(x))


def _gelu(match: _Expression, result: Value) -> Replacement:
    number, found = match.factors(result)
    _require(_is_near(number, 0.5) and len(found) == 2)
    for x, gate in (found, found[::-1]):
        if _made_by(gate, "add") and gate.producer and any(_scalar(value) == 1 for value in gate.producer.inputs):
            curve, _ = match.without_scalar(gate, "add")
            _require(x.type == result.type)
            return _gelu_erf(match, x, curve) if _made_by(curve, "erf") else _gelu_tanh(match, x, curve)
    raise _Mismatch


def _gelu_erf(match: _Expression, x: Value, curve: Value) -> Replacement:
    number, found = match.factors(match.take(curve, "erf")[0], whole=[x])
    _require(_is_near(number, math.sqrt(0.5)) and found == [x])
    return lambda get: core.gelu(get(x))


def _gelu_tanh(match: _Expression, x: Value, curve: Value) -> Replacement:
    inner, number = match.scaled(match.take(curve, "tanh")[0])
    cubic, linear = _either_order(match, inner, "add", lambda value: value is x)
    coefficient, cubed = match.factors(cubic, whole=[x])
    _require(_is_near(number, math.sqrt(2 / math.pi)) and _is_near(coefficient, 0.044715))
    _require(linear is x and cubed == [x] * 3)
    return lambda get: core.gelu_tanh(get(x))


def _attention(match: _Expression, result: Value) -> Replacement:
    def is_scores(value: Value, additions: int = 1) -> bool:
        if additions and value.type == weights.type and _made_by(value, "add"):
            return any(is_scores(term, additions - 1) for term in _Expression().take(value, "add"))
        inner = _unfilled(_Expression(), value)[0]
        return value.type == weights.type and _made_by(_Expression().scaled(inner)[0], "matmul")

    weights, values = match.take(result, "matmul")
    emptied, clears_nan, mask, bias = None, False, None, None
    if _made_by(weights, "where"):
        emptied, zero, softmax = match.take(weights, "where")
        _require(_scalar(zero) == 0 and softmax.type == weights.type)
        if clears_nan := _made_by(emptied, "isnan") and softmax in _Expression().take(emptied, "isnan"):
            match.take(emptied, "isnan")
            emptied = None
        _require(emptied is None or emptied.type.shape[-1:] in ((), (1,)))
        weights = softmax
    (scores,) = match.take(weights, "softmax")
    _require(weights.producer and weights.producer.attrs["axis"] == weights.type.ndim - 1)
    if _made_by(scores, "add"):
        mask, scores = _either_order(match, scores, "add", is_scores)
    if _made_by(scores, "add"):
        bias, scores = _either_order(match, scores, "add", lambda value: is_scores(value, 0))
    scores, condition, is_allowed, fill = _unfilled(match, scores)
    product, scale = match.scaled(scores)
    (query, first), (keys, second) = (
        match.scaled(value) if len(value.consumers) == 1 else (value, 1.0) for value in match.take(product, "matmul")
    )
    heads = keys.type.shape[:-2]
    _require(product.type == weights.type and query.type.shape[:-2] == product.type.shape[:-2])
    _require(heads == values.type.shape[:-2] and heads in (query.type.shape[:-2], (*query.type.shape[:-3], 1)))
    _require(keys.type.ndim == query.type.ndim)
    untransposed = _untransposed(match, keys)
    grouped = _unrepeated(match, untransposed, values) if untransposed else None

    def replacement(get: Callable[[Value], Tensor]) -> Tensor:
        key, value = get(untransposed) if untransposed else get(keys).mT, get(values)
        key, value = (get(part).squeeze(-3) for part in grouped) if grouped else (key, value)
        allowed = None if condition is None else get(condition) if is_allowed else ~get(condition)
        masks = {"allowed": allowed, "bias": get(bias) if bias else None, "emptied": get(emptied) if emptied else None}
        whole = scale * first * second
        return core.attention(
            get(query), key, value, get(mask) if mask else None, whole, fill=fill, clears_nan=clears_nan, **masks
        )

    return replacement


def _unfilled(match: _Expression, value: Value) -> tuple[Value, Value | None, bool, float]:
    """``where(condition, scores, number)`` in either order: the scores, the condition, whether it keeps, the number."""
    if _made_by(value, "where"):
        condition, yes, no = _Expression().take(value, "where")
        for scores, fill in ((yes, _scalar(no)), (no, _scalar(yes))):
            if fill is not None and scores.type == value.type:
                match.take(value, "where")
                return scores, condition, scores is yes, fill
    return value, None, True, -math.inf


def _untransposed(match: _Expression, value: Value) -> Value | None:
    """What has had its last two axes swapped, perhaps with the others merged meanwhile, as PyTorch's exporter does."""
    attempt, (*batch, rows, columns) = _Expression(), value.type.shape
    inner = attempt.take(value, "reshape")[0] if _made_by(value, "reshape") else value
    rank = inner.type.ndim
    if not (inner.producer and inner.producer.attrs.get("axes") == (*range(rank - 2), rank - 1, rank - 2)):
        return None
    if not _made_by(inner, "transpose") or inner.type.shape[-2:] != (rows, columns):
        return None
    (source,) = attempt.take(inner, "transpose")
    if source.type.shape != (*batch, columns, rows) and _made_by(source, "reshape"):
        (source,) = attempt.take(source, "reshape")
    if source.type.shape != (*batch, columns, rows):
        return None
    match.look_through(attempt)
    return source


def _unrepeated(match: _Expression, *repeats: Value) -> list[Value] | None:
    """Keys and values from before each head was repeated, as ``(..., heads, 1, length, features)``."""
    attempt, sources = _Expression(), []
    for value in repeats:
        if value.type.ndim < 3 or not _made_by(value, "reshape"):
            return None
        (spread,) = attempt.take(value, "reshape")
        if not _made_by(spread, "broadcast_to"):
            return None
        (source,) = attempt.take(spread, "broadcast_to")
        (*batch, _, length, features), heads = value.type.shape, spread.type.shape[-4:-3]
        if spread.type.shape != (*batch, *heads, *spread.type.shape[-3:-2], length, features) or not heads:
            return None
        if source.type.shape != (*batch, *heads, 1, length, features):
            return None
        sources.append(source)
    if len({source.type.shape[-4] for source in sources}) > 1:
        return None
    match.look_through(attempt)
    return sources


_PATTERNS = {"add": _layer_norm, "multiply": _gated, "divide": _gelu, "matmul": _attention}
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
    match, (result,) = _Expression(), root.outputs
    try:
        replacement = _PATTERNS[root.op](match, result)
    except _Mismatch:
        return []
    inside = [value for node in match.nodes if node is not root for value in node.outputs]
    if any(value in outputs or not all(reader in match.nodes for reader in value.consumers) for value in inside):
        return []
    with Builder() as builder:
        builder.site = Site(origins_of(reversed(match.nodes)), root.phase, root.training)
        replacement(lambda value: Tensor(value, None if value.constant else builder))
    builder.nodes[-1].producing([result])
    return builder.nodes
