"""Scaled dot-product attention, whole, so that a backend can run it as one step."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.types import Array, TensorType
from graphlab.ops.autodiff import gradient_of
from graphlab.ops.elementwise import isnan, where
from graphlab.ops.normalization import softmax
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import broadcast_shapes, shared_dtype, working_dtype
from graphlab.ops.shaping import repeat
from graphlab.ops.tensor import Tensor, apply

ADDED = ("bias", "mask")
"""The roles of the masks that are numbers. The others are booleans."""


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    scale: float,
    *,
    allowed: Tensor | None = None,
    fill: float = -np.inf,
    bias: Tensor | None = None,
    emptied: Tensor | None = None,
    clears_nan: bool = False,
) -> Tensor:
    """``softmax(query @ key.mT * scale + mask) @ value``, on ``(..., heads, length, features)``.

    With fewer heads of keys and values, each serves a group of the query's. A score that is not ``allowed`` becomes
    ``fill``, and then a ``bias`` is added, before the mask. The softmax becomes zero in the ``emptied`` rows, and with
    ``clears_nan`` in those where it is NaN.
    """
    given = {"allowed": allowed, "bias": bias, "mask": mask, "emptied": emptied}
    masks = {role: tensor for role, tensor in given.items() if tensor is not None}
    attrs = {"scale": scale, "roles": tuple(masks), "fill": fill, "clears_nan": clears_nan}
    return apply("attention", query, key, value, *masks.values(), **attrs)


def _infer(
    query: TensorType, key: TensorType, value: TensorType, *masks: TensorType, roles: tuple[str, ...], **_: Any
) -> TensorType:
    given = dict(zip(roles, masks, strict=True))
    scores, heads = (*query.shape[:-1], key.shape[-2]), key.shape[-3:-2]
    fits = key.shape == (*query.shape[:-3], *heads, value.shape[-2], query.shape[-1]) and key.ndim == query.ndim
    fits = fits and value.shape[:-1] == key.shape[:-1] and broadcast_shapes(scores, *(x.shape for x in masks)) == scores
    is_grouped = fits and heads != query.shape[-3:-2]
    if not fits or (is_grouped and (not heads[0] or query.shape[-3] % heads[0])):
        raise ShapeError(f"cannot attend with {', '.join(str(item.shape) for item in (query, key, value, *masks))}")
    added = [given[role] for role in ADDED if role in given]
    return TensorType((*query.shape[:-1], value.shape[-1]), shared_dtype(query, key, value, *added, kinds="f"))


def _kernel(
    context: Context,
    query: Array,
    key: Array,
    value: Array,
    *masks: Array,
    scale: float,
    roles: tuple[str, ...],
    fill: float,
    clears_nan: bool,
) -> Array:
    xp, given = context.xp, dict(zip(roles, masks, strict=True))
    if key.shape[:-2] != query.shape[:-2]:
        key, value = (xp.repeat(x, query.shape[-3] // key.shape[-3], -3) for x in (key, value))
    scores = query.astype(working_dtype(query.dtype), copy=False) @ key.swapaxes(-1, -2) * scale
    scores = xp.where(given["allowed"], scores, scores.dtype.type(fill)) if "allowed" in given else scores
    scores = sum((given[role] for role in ADDED if role in given), scores)
    weights = xp.exp(scores - scores.max(axis=-1, keepdims=True)) if scores.size else scores
    weights, zero = weights / weights.sum(axis=-1, keepdims=True), scores.dtype.type(0)
    weights = xp.where(given["emptied"], zero, weights) if "emptied" in given else weights
    return (xp.where(xp.isnan(weights), zero, weights) if clears_nan else weights) @ value


def spelled_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *masks: Tensor,
    scale: float,
    roles: tuple[str, ...],
    fill: float,
    clears_nan: bool,
    matmul: Callable[[Tensor, Tensor], Tensor] = operator.matmul,
) -> Tensor:
    """The operator in simpler ones."""
    given = dict(zip(roles, masks, strict=True))
    if key.shape[:-2] != query.shape[:-2]:
        key, value = (repeat(x, query.shape[-3] // key.shape[-3], -3) for x in (key, value))
    scores = matmul(query, key.mT) * scale
    scores = where(given["allowed"], scores, fill) if "allowed" in given else scores
    weights = softmax(sum((given[role] for role in ADDED if role in given), scores))
    weights = where(given["emptied"], 0, weights) if "emptied" in given else weights
    return matmul(where(isnan(weights), 0, weights) if clears_nan else weights, value)


primitive("attention", _kernel, _infer, gradient=gradient_of(spelled_attention))
