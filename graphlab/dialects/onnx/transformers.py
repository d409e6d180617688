"""The ``com.microsoft`` attention operators that onnxruntime's optimizer and model builders write."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import MICROSOFT, biased, integer, onnx_op
from graphlab.dialects.onnx.normalization import rms_norm
from graphlab.dialects.onnx.quantization import scaled_integer_product
from graphlab.dialects.onnx.shaping import diagonals
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.types import float_limits
from graphlab.ops import core
from graphlab.ops.core import Tensor


def _refuse(**features: Any) -> None:
    if used := [name for name, given in features.items() if isinstance(given, Tensor) or given]:
        raise UnsupportedError(f"graphlab does not run it with {' or '.join(used)}")


def _heads(x: Tensor, count: int) -> Tensor:
    """``(batch, length, hidden)`` as ``(batch, heads, length, size)``."""
    return x.reshape(x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _merged(x: Tensor) -> Tensor:
    return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], x.shape[1] * x.shape[3])


def _penalty(allowed: Tensor, value: float, like: Tensor) -> Tensor:
    return core.where(allowed, 0, core.constant(max(value, float(float_limits(like.dtype).min)), like.dtype))


def _unpadded(mask: Tensor, batch: int, queries: int, keys: int) -> Tensor:
    """The keys that a mask allows. It holds flags, or each sequence's end, and then perhaps each one's start."""
    if mask.ndim == 4:
        return mask[:, :, keys - queries : keys, :keys] > 0
    if mask.ndim > 1:
        return (mask > 0).unsqueeze(range(1, 5 - mask.ndim))
    if mask.size not in (batch, 2 * batch):
        raise UnsupportedError(f"graphlab cannot read a mask of {mask.shape} for a batch of {batch}")
    places = core.iota(keys, mask.dtype)
    allowed = places < mask[:batch].along(0, 4)
    return allowed if mask.size == batch else allowed & (places >= mask[batch:].along(0, 4))


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    bias: Tensor | None,
    past: int,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Tensor:
    (batch, _, queries, size), keys = query.shape, key.shape[2]
    if mask is not None:
        bias = biased(_penalty(_unpadded(mask, batch, queries, keys), mask_filter_value, query), bias)
    if unidirectional:
        is_last = core.iota(queries).unsqueeze(1).equal(queries - 1)  # In onnxruntime, that query sees every key.
        bias = biased(_penalty((diagonals(queries, keys) <= past) | is_last, -np.inf, query), bias)
    return _merged(core.attention(query, key, value, bias, scale or size**-0.5))


def _self_attention(
    projected: Tensor,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    bias: Tensor | None = None,
    past_length: Tensor | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    past_present_share_buffer: int = 0,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    **options: Any,
) -> list[Tensor]:
    _refuse(past_present_share_buffer=past_present_share_buffer, do_rotary=do_rotary)
    parts = core.split(projected, qkv_hidden_sizes or [projected.shape[2] // 3] * 3, 2)
    query, key, value = (_heads(part, num_heads) for part in parts)
    if past is not None:
        key, value = core.concat([past[0], key], 2), core.concat([past[1], value], 2)
    present = [core.stack([key, value])] if core.output_count() > 1 else []
    return [_attend(query, key, value, mask, bias, key.shape[2] - query.shape[2], **options), *present]


@onnx_op("Attention", domain=MICROSOFT)
def attention(x: Tensor, weight: Tensor, bias: Tensor | None = None, *rest: Tensor, **attrs: Any) -> list[Tensor]:
    return _self_attention(biased(x @ weight, bias), *rest, **attrs)


@onnx_op("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **attrs: Any,
) -> list[Tensor]:
    projected = scaled_integer_product(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, mask, past, **attrs)


@onnx_op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    past_length: Tensor | None = None,
    cache_indirection: Tensor | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> list[Tensor]:
    """The inputs may be packed along a fourth axis of five. Keys and values that already have heads have their bias."""
    _refuse(past_sequence_length=past_length, cache_indirection=cache_indirection)
    given = [part for part in (query, key, value) if part is not None]
    parts = [x if x.ndim < 5 else x[:, :, :, i].reshape(x.shape[:2], -1) for x in given for i in range(_packs(x))]
    if len(parts) != 3:
        raise ShapeError(f"cannot find a query, a key and a value in {[part.shape for part in given]}")
    hidden = parts[0].shape[2]
    biases = [None] * 3 if bias is None else core.split_at(bias, [hidden, 2 * hidden])
    query, key, value = (
        x if x.ndim == 4 else _heads(biased(x, b), num_heads) for x, b in zip(parts, biases, strict=True)
    )
    if past_key is not None and past_value is not None:
        key, value = core.concat([past_key, key], 2), core.concat([past_value, value], 2)
    past = 0 if past_key is None else past_key.shape[2]
    return [_attend(query, key, value, mask, attention_bias, past, **options), key, value]


def _packs(x: Tensor) -> int:
    return x.shape[3] if x.ndim == 5 else 1


def _rotated(x: Tensor, positions: Tensor, cos_table: Tensor, sin_table: Tensor, interleaved: int) -> Tensor:
    """``(batch, heads, length, size)``, with as many pairs of features turned as the tables are wide."""
    cos, sin = (core.gather(table, positions).unsqueeze(-3) for table in (cos_table, sin_table))
    pairs = cos.shape[-1]
    a, b = (x[..., i : 2 * pairs : 2] if interleaved else x[..., i * pairs : (i + 1) * pairs] for i in (0, 1))
    turned = core.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2).reshape(
        x.shape[:3], 2 * pairs
    )
    return turned if turned.shape == x.shape else core.concat([turned, x[..., 2 * pairs :]], -1)


@onnx_op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Tensor:
    """A single position is that of the first token."""
    heads = x if x.ndim == 4 else _heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    positions = positions.reshape(()) + core.iota(heads.shape[2]) if positions.size == 1 else positions
    pairs = rotary_embedding_dim // 2 or None
    turned = _rotated(heads, positions, cos[:, :pairs], sin[:, :pairs], interleaved)
    return turned if x.ndim == 4 else _merged(turned)


def _cached(past: Tensor | None, new: Tensor, positions: Tensor, total: int) -> Tensor:
    """The cache, grown to ``total`` if it is shorter, with each sequence's ``new`` entries and then zeros."""
    past = new[:, :, :0] if past is None else past
    past = core.where(core.iota(past.shape[2]).along(2, 4) < positions[:, 0].along(0, 4), past, 0)
    grown = core.pad(past, [(0, 0), (0, 0), (0, max(total - past.shape[2], 0)), (0, 0)])
    batches, heads = (core.iota(new.shape[axis]).along(axis, 3) for axis in (0, 1))
    return core.scatter(grown, new, batches, heads, positions.unsqueeze(1))


@onnx_op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    position_ids: Tensor | None = None,
    bias: Tensor | None = None,
    sinks: Tensor | None = None,
    key_scale: Tensor | None = None,
    value_scale: Tensor | None = None,
    query_norm: Tensor | None = None,
    key_norm: Tensor | None = None,
    query_lengths: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    sliding_window_cache: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 0.0,
    k_norm_epsilon: float = 0.0,
    **_: Any,
) -> list[Tensor]:
    """The attributes that are not named here only qualify what is refused, such as a quantized cache."""
    _refuse(
        sliding_window_cache=sliding_window_cache, k_scale=key_scale, v_scale=value_scale, query_seqlens=query_lengths
    )
    if key is None or value is None:
        query, key, value = core.split(_heads(query, num_heads + 2 * kv_num_heads), [num_heads, *[kv_num_heads] * 2], 1)
    else:
        query, key, value = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    if query_norm is not None:
        query = rms_norm(query, query_norm, epsilon=q_norm_epsilon or qk_norm_epsilon)[0]
    if key_norm is not None:
        key = rms_norm(key, key_norm, epsilon=k_norm_epsilon or qk_norm_epsilon)[0]
    batch, (length, size), total = query.shape[0], query.shape[2:], integer(total_length)
    last = last_positions.astype(np.int64).reshape(batch, 1)
    positions = core.iota(length) + (core.zeros_like(last) if length == total else last + 1 - length)
    if do_rotary and cos is not None and sin is not None:
        turns = positions if position_ids is None else position_ids
        turns = turns[:1, :1] + positions if position_ids is not None and length == total else turns
        query, key = (_rotated(x, turns, cos, sin, rotary_interleaved) for x in (query, key))
    present = [_cached(past_key, key, positions, total), _cached(past_value, value, positions, total)]
    key, value = (cache[:, :, :total] for cache in present)

    behind = positions.reshape(batch, 1, length, 1) - core.iota(total)
    allowed = core.iota(total) <= last.along(0, 4)
    allowed = allowed & (behind >= 0) if causal else allowed
    allowed = allowed & (behind < local_window_size) if local_window_size >= 0 else allowed
    mask, scale = biased(_penalty(allowed, -np.inf, query), bias), scale or size**-0.5
    if sinks is None and smooth_softmax == 1:
        sinks = core.full([num_heads], 0, query.dtype)
    if sinks is None and not softcap:
        return [_merged(core.attention(query, key, value, mask, scale)), *present]
    key, value = (core.repeat(x, num_heads // kv_num_heads, 1) for x in (key, value))
    scores = query @ key.mT * scale
    scores = (softcap * core.tanh(scores / softcap) if softcap else scores) + mask
    if sinks is not None:  # A sink takes a share of each softmax, and has no value.
        scores = core.concat([scores, sinks.along(1, 4).broadcast_to((batch, num_heads, length, 1))], -1)
    return [_merged(core.softmax(scores)[..., :total] @ value), *present]
