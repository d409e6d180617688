"""The ``com.microsoft`` operators that stand for several standard ones, taken apart again for backends to fuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab.dialects.onnx.arithmetic import ACTIVATIONS, clip, gemm
from graphlab.dialects.onnx.definition import MICROSOFT, biased, floating, one_of, onnx_op, scaled
from graphlab.dialects.onnx.normalization import layer_norm, layer_statistics, rms_norm
from graphlab.dialects.onnx.windows import conv
from graphlab.ops import core
from graphlab.ops.core import Tensor

onnx_op("Gelu", "BiasGelu", domain=MICROSOFT)(lambda x, bias=None: core.gelu(biased(x, bias)))
onnx_op("FastGelu", domain=MICROSOFT)(lambda x, bias=None: core.gelu_tanh(biased(x, bias)))
onnx_op("QuickGelu", domain=MICROSOFT)(lambda x, alpha=1.702: ACTIVATIONS["Swish"](x, alpha))


def _activated(x: Tensor, name: str, *parameters: float, **named: float) -> Tensor:
    return one_of("activation", name, {**ACTIVATIONS, "Clip": clip})(x, *parameters, **named) if name else x


@onnx_op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **geometry: Any,
) -> Tensor:
    return _activated(biased(conv(x, weight, bias, **geometry), residual), activation, *activation_params)


@onnx_op("FusedGemm", domain=MICROSOFT)
def fused_gemm(*inputs: Tensor, activation: str = "", **attrs: Any) -> Tensor:
    parameters = {name: attrs.pop(key) for name in ("alpha", "beta", "gamma") if (key := f"activation_{name}") in attrs}
    return _activated(gemm(*inputs, **attrs), activation, **parameters)


@onnx_op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, rows_lead: int, is_transposed: int) -> Tensor:
        x = x.moveaxis(0, -2) if rows_lead else x
        return x.mT if is_transposed and x.ndim > 1 else x

    return scaled(arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB), alpha)


@onnx_op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total = biased(x, bias) + skip
    others = [*layer_statistics(floating(total), -1, epsilon), total] if core.output_count() > 1 else []
    return [layer_norm(total, scale, shift, -1, epsilon), *others]


@onnx_op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = biased(x, bias) + skip
    y, inverse_spread = rms_norm(total, scale, epsilon=epsilon)
    return [y, core.zeros_like(inverse_spread), inverse_spread, total]


@onnx_op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 0,
) -> list[Tensor]:
    total = core.gather(token_table, tokens)
    total += core.gather(position_table, core.iota(tokens.shape[1]) if positions is None else positions)
    if segments is not None and segment_table is not None:
        total += core.gather(segment_table, segments)
    lengths = core.full(tokens.shape[:1], 0, np.int32) if mask is None else mask.equal(1).astype(np.int32).sum(1)
    return [layer_norm(total, scale, shift, -1, epsilon), lengths, total]
