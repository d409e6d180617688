"""The spellings of attention: its scales, its masks, the guard against empty rows, and repeated heads."""

from __future__ import annotations

import math
from collections.abc import Callable

from graphlab.ir.node import Value
from graphlab.ops import core
from graphlab.ops.tensor import Tensor
from graphlab.passes.expressions import Expression, Replacement, either_order, made_by, require, scalar_of


def recognize_attention(match: Expression, result: Value) -> Replacement:
    def is_scores(value: Value, additions: int = 1) -> bool:
        if additions and value.type == weights.type and made_by(value, "add"):
            return any(is_scores(term, additions - 1) for term in Expression().take(value, "add"))
        inner = _unfilled(Expression(), value)[0]
        return value.type == weights.type and made_by(Expression().scaled(inner)[0], "matmul")

    weights, values = match.take(result, "matmul")
    emptied, clears_nan, mask, bias = None, False, None, None
    if made_by(weights, "where"):
        emptied, zero, softmax = match.take(weights, "where")
        require(scalar_of(zero) == 0 and softmax.type == weights.type)
        if clears_nan := made_by(emptied, "isnan") and softmax in Expression().take(emptied, "isnan"):
            match.take(emptied, "isnan")
            emptied = None
        require(emptied is None or emptied.type.shape[-1:] in ((), (1,)))
        weights = softmax
    (scores,) = match.take(weights, "softmax")
    require(weights.producer and weights.producer.attrs["axis"] == weights.type.ndim - 1)
    if made_by(scores, "add"):
        mask, scores = either_order(match, scores, "add", is_scores)
    if made_by(scores, "add"):
        bias, scores = either_order(match, scores, "add", lambda value: is_scores(value, 0))
    scores, condition, is_allowed, fill = _unfilled(match, scores)
    product, scale = match.scaled(scores)
    (query, first), (keys, second) = (
        match.scaled(value) if len(value.consumers) == 1 else (value, 1.0) for value in match.take(product, "matmul")
    )
    heads = keys.type.shape[:-2]
    require(product.type == weights.type and query.type.shape[:-2] == product.type.shape[:-2])
    require(heads == values.type.shape[:-2] and heads in (query.type.shape[:-2], (*query.type.shape[:-3], 1)))
    require(keys.type.ndim == query.type.ndim)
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


def _unfilled(match: Expression, value: Value) -> tuple[Value, Value | None, bool, float]:
    """``where(condition, scores, number)`` in either order: the scores, the condition, whether it keeps, the number."""
    if made_by(value, "where"):
        condition, yes, no = Expression().take(value, "where")
        for scores, fill in ((yes, scalar_of(no)), (no, scalar_of(yes))):
            if fill is not None and scores.type == value.type:
                match.take(value, "where")
                return scores, condition, scores is yes, fill
    return value, None, True, -math.inf


def _untransposed(match: Expression, value: Value) -> Value | None:
    """What has had its last two axes swapped, perhaps with the others merged meanwhile, as PyTorch's exporter does."""
    attempt, (*batch, rows, columns) = Expression(), value.type.shape
    inner = attempt.take(value, "reshape")[0] if made_by(value, "reshape") else value
    rank = inner.type.ndim
    if not (inner.producer and inner.producer.attrs.get("axes") == (*range(rank - 2), rank - 1, rank - 2)):
        return None
    if not made_by(inner, "transpose") or inner.type.shape[-2:] != (rows, columns):
        return None
    (source,) = attempt.take(inner, "transpose")
    if source.type.shape != (*batch, columns, rows) and made_by(source, "reshape"):
        (source,) = attempt.take(source, "reshape")
    if source.type.shape != (*batch, columns, rows):
        return None
    match.look_through(attempt)
    return source


def _unrepeated(match: Expression, *repeats: Value) -> list[Value] | None:
    """Keys and values from before each head was repeated, as ``(..., heads, 1, length, features)``."""
    attempt, sources = Expression(), []
    for value in repeats:
        if value.type.ndim < 3 or not made_by(value, "reshape"):
            return None
        (spread,) = attempt.take(value, "reshape")
        if not made_by(spread, "broadcast_to"):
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
