"""``com.microsoft``'s mixtures of experts. Each expert runs on all the tokens, and only if some token chose it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import MICROSOFT, biased, floating, one_of, onnx_op, scaled
from graphlab.dialects.onnx.low_precision import through_int8
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ops import core
from graphlab.ops.core import Tensor

Layer = Callable[[Tensor, int], Tensor]
"""Applies the projection of the expert with that number."""
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": core.relu,
    "relu2": lambda x: core.relu(x) * core.relu(x),
    "gelu": core.gelu_tanh,
    "geglu": core.gelu_tanh,
    "silu": lambda x: x * core.sigmoid(x),
    "swiglu": lambda x: x * core.sigmoid(x),
    "identity": lambda x: x,
}


def _hidden(
    gate: Tensor,
    linear: Tensor | None,
    *,
    activation_type: str = "relu",
    swiglu_fusion: int = 0,
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_limit: float = np.inf,
    swiglu_limit_after_activation: int = 0,
) -> Tensor:
    """A gated activation's two halves come from two projections, or from one: interleaved, or side by side."""
    activation = one_of("activation_type", activation_type, _ACTIVATIONS)
    if linear is None and activation_type.endswith("glu"):
        is_interleaved = one_of("swiglu_fusion", swiglu_fusion, {0: True, 1: True, 2: False})
        gate, linear = (
            (gate[:, ::2], gate[:, 1::2]) if is_interleaved else core.split(gate, [gate.shape[1] // 2] * 2, 1)
        )
    if linear is None or activation_type != "swiglu":
        return activation(gate) if linear is None else activation(gate) * linear
    gate = gate if swiglu_limit_after_activation else core.minimum(gate, swiglu_limit)
    gate = gate * core.sigmoid(scaled(gate, activation_alpha))
    gate = core.minimum(gate, swiglu_limit) if swiglu_limit_after_activation else gate
    return gate * (core.clip(linear, low=-swiglu_limit, high=swiglu_limit) + activation_beta)


def _mixture(
    x: Tensor,
    logits: Tensor,
    shares: Tensor | None,
    count: int,
    layers: Sequence[Layer],
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    use_sparse_mixer: int = 0,
    **activation: Any,
) -> Tensor:
    if use_sparse_mixer:
        raise UnsupportedError("graphlab does not run it with use_sparse_mixer")
    tokens, (first, last, *third) = floating(x).reshape(-1, x.shape[-1]), layers
    if logits.shape != (tokens.shape[0], count) or not 0 < k <= count:
        raise ShapeError(f"cannot route {tokens.shape[0]} tokens to {k} of {count} experts by scores of {logits.shape}")
    is_chosen = core.argsort(core.argsort(logits, 1), 1) >= count - k  # Of equal scores, the later expert's wins.
    shares = core.where(is_chosen, core.softmax(floating(logits)) if shares is None else floating(shares), 0)
    shares = shares / shares.sum(1, True) if normalize_routing_weights else shares

    def with_expert(total: Tensor, number: int) -> list[Tensor]:
        y = last(_hidden(first(tokens, number), third[0](tokens, number) if third else None, **activation), number)
        return [total + core.where(is_chosen[:, number, None], y * shares[:, number, None], 0)]

    total, is_needed = core.zeros_like(tokens), is_chosen.max(0)
    for number in range(count):
        (total,) = core.cond(is_needed[number], partial(with_expert, total, number), partial(list, [total]))
    return total.reshape(x.shape).astype(x.dtype)


def _layer(weight: Callable[[int], Tensor], bias: Tensor | None, int8_block: int = 0) -> Layer:
    """With an ``int8_block``, it rounds its data in blocks of that size."""

    def layer(x: Tensor, number: int) -> Tensor:
        x = through_int8(x, int8_block) if int8_block else x
        return biased(x @ floating(weight(number)).T, None if bias is None else floating(bias[number]))

    return layer


@onnx_op("MoE", domain=MICROSOFT)
def mixture_of_experts(x: Tensor, logits: Tensor, *inputs: Any, **attrs: Any) -> Tensor:
    """Each projection has a weight and a bias."""
    given: list[Any] = [*inputs, *[None] * 6]
    layers = [_layer(given[i].__getitem__, given[i + 1]) for i in (0, 2, 4) if given[i] is not None]
    return _mixture(x, logits, None, inputs[0].shape[0], layers, **attrs)


def _dequantized(packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, number: int) -> Tensor:
    """One expert's weight, with a scale for each row or for each block of a row."""
    one_of("expert_weight_bits", bits, dict.fromkeys([2, 4, 8]))
    scale = floating(scales[number])
    zero = 1 << bits - 1 if zeros is None else core.unpacked(zeros[number], bits)[..., : scale.shape[-1]].unsqueeze(-1)
    levels = core.unpacked(packed[number], bits).reshape(scale.shape, -1).astype(scale.dtype)
    centred = levels - (zero.astype(scale.dtype) if isinstance(zero, Tensor) else zero)
    return (centred * scale.unsqueeze(-1)).reshape(scale.shape[0], -1)


@onnx_op("QMoE", domain=MICROSOFT)
def quantized_mixture_of_experts(
    x: Tensor,
    logits: Tensor,
    *inputs: Any,
    expert_weight_bits: int = 4,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    block_size: int = 0,
    accuracy_level: int = 0,
    **attrs: Any,
) -> Tensor:
    """Each projection has levels, scales and a bias. Then come their three zero points, and the routing weights.

    Without those weights, onnxruntime's CPU kernel normalizes whatever ``normalize_routing_weights`` says.
    It rounds the data to int8 for blocks of 8-bit weights, and at ``accuracy_level=4`` for blocks of 4-bit ones.
    """
    if quant_type != "int" or weights_prepacked == 1:
        raise UnsupportedError(f"graphlab does not run it with {quant_type=} and {weights_prepacked=}")
    given: list[Any] = [*inputs, *[None] * 13]
    layers = []
    for i in range(3):
        packed, scales, bias = given[3 * i : 3 * i + 3]
        bits = attrs.pop(f"fc{i + 1}_expert_weight_bits", expert_weight_bits)
        if packed is not None:
            int8_block = block_size if bits == 8 or (bits, accuracy_level) == (4, 4) else 0
            layers.append(_layer(partial(_dequantized, packed, scales, given[9 + i], bits), bias, int8_block))
    if given[12] is None:
        attrs["normalize_routing_weights"] = 1
    return _mixture(x, logits, given[12], inputs[0].shape[0], layers, **attrs)
