"""The ``com.microsoft`` operators that onnxruntime's quantizers write."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.onnx.arithmetic import ACTIVATIONS, gemm
from graphlab.dialects.onnx.definition import MICROSOFT, biased, one_of, onnx_op
from graphlab.dialects.onnx.fused import embed_layer_norm
from graphlab.dialects.onnx.normalization import over_axis
from graphlab.dialects.onnx.quantization import (
    dequantize,
    dynamic_quantize,
    quantize,
    quantized_conv,
    scaled_integer_product,
)
from graphlab.dialects.onnx.recurrent import lstm
from graphlab.dialects.onnx.windows import average_pool, global_average_pool, max_pool
from graphlab.ir.errors import ShapeError
from graphlab.ops import core
from graphlab.ops.core import Tensor

onnx_op("QuantizeLinear", domain=MICROSOFT, rounds_to_levels=True)(quantize)
onnx_op("DequantizeLinear", domain=MICROSOFT)(dequantize)
onnx_op("MatMulIntegerToFloat", domain=MICROSOFT)(scaled_integer_product)


def _between(function: Callable[..., Tensor], count: int, *inputs: Any, channels_last: int = 0, **attrs: Any) -> Tensor:
    """A float operator on ``count`` inputs that each come with a scale and a zero point; then the output's two."""
    reals = [dequantize(*inputs[start : start + 3]) for start in range(0, 3 * count, 3)]
    y = function(reals[0].moveaxis(-1, 1), **attrs).moveaxis(1, -1) if channels_last else function(*reals, **attrs)
    scale, *zero = inputs[3 * count :]
    return quantize(y, scale, *zero or [core.constant(0, inputs[0].dtype)])


_BETWEEN: dict[str, tuple[Callable[..., Tensor], int]] = {
    "QLinearAdd": (operator.add, 2),
    "QLinearAveragePool": (partial(average_pool, counts_overhang=True), 1),
    "QLinearGlobalAveragePool": (global_average_pool, 1),
    "QLinearLeakyRelu": (ACTIVATIONS["LeakyRelu"], 1),
    "QLinearMul": (operator.mul, 2),
    "QLinearSigmoid": (core.sigmoid, 1),
}
for _name, _parts in _BETWEEN.items():
    onnx_op(_name, domain=MICROSOFT)(partial(_between, *_parts))


@onnx_op("QLinearConv", domain=MICROSOFT)
def quantized_conv_in_any_layout(x: Tensor, *rest: Tensor, channels_last: int = 0, **geometry: Any) -> Tensor:
    axis = -1 if channels_last else 1
    return quantized_conv(x.moveaxis(axis, 1), *rest, **geometry).moveaxis(1, axis)


@onnx_op("NhwcMaxPool", domain=MICROSOFT)
def channels_last_max_pool(x: Tensor, **geometry: Any) -> Tensor:
    return max_pool(x.moveaxis(-1, 1), **geometry)[0].moveaxis(1, -1)


@onnx_op("QLinearSoftmax", domain=MICROSOFT)
def quantized_softmax(*inputs: Tensor, axis: int = -1, own_opset: int = 13) -> Tensor:
    """It carries the opset of the ``Softmax`` that it replaced."""
    return _between(partial(over_axis, core.softmax, axis=axis, opset=own_opset), 1, *inputs)


@onnx_op("QLinearConcat", domain=MICROSOFT)
def quantized_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    return _between(lambda *parts: core.concat(parts, axis), len(inputs) // 3, *inputs, scale, zero)


@onnx_op("QLinearWhere", domain=MICROSOFT)
def quantized_where(condition: Tensor, *inputs: Tensor) -> Tensor:
    return _between(partial(core.where, condition), 2, *inputs)


@onnx_op("QGemm", domain=MICROSOFT)
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    left, right = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero, axis=0 if transB else 1)
    bias = None if bias is None else bias.astype(np.float32) * (a_scale * b_scale)
    y = gemm(left, right, bias, alpha=alpha, beta=alpha, transA=transA, transB=transB)
    return y if scale is None else quantize(y, scale, zero)


@onnx_op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embedding(tokens: Tensor, segments: Tensor | None, *rest: Any, **attrs: Any) -> list[Tensor]:
    """Five quantized weights, the mask, and then the weights' scales and zero points."""
    parts = zip(rest[:5], rest[6:11], rest[11:], strict=True)
    weights: list[Any] = [None if levels is None else dequantize(levels, *mapping) for levels, *mapping in parts]
    return embed_layer_norm(tokens, segments, *weights, *rest[5:6], **attrs)


@onnx_op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, a_scale, a_zero = dynamic_quantize(a)
    return scaled_integer_product(levels, b, a_scale, b_scale, a_zero, b_zero, bias)


@onnx_op("GatherBlockQuantized", domain=MICROSOFT)
def low_bit_gather(
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    """A table of bytes is packed along its last axis. Any other has a four-bit type."""
    gather_axis, quantize_axis = (core.normalize_axis(axis, table.ndim) for axis in (gather_axis, quantize_axis))
    is_packed = table.dtype == np.uint8
    gathers_first = gather_axis != quantize_axis and not (is_packed and gather_axis == table.ndim - 1)
    if gathers_first:  # So that only the rows that are asked for become floats.
        table, scales = (core.gather(x, indices, axis=gather_axis) for x in (table, scales))
        zeros = None if zeros is None else core.gather(zeros, indices, axis=gather_axis)
        quantize_axis += (indices.ndim - 1) * (quantize_axis > gather_axis)
    if is_packed:
        zeros = core.constant(1 << bits - 1, np.uint8) if zeros is None else core.unpacked(zeros, bits)
        table, zeros = core.unpacked(table, bits), zeros[..., : scales.shape[-1]] if zeros.ndim else zeros
    real = dequantize(table, scales, zeros, axis=quantize_axis, block_size=block_size)
    return real if gathers_first else core.gather(real, indices, axis=gather_axis)


@onnx_op("DynamicQuantizeLSTM", domain=MICROSOFT)
def quantized_lstm(x: Tensor, weight: Tensor, recurrence: Tensor, *rest: Any, **attrs: Any) -> Any:
    """Only the weights are rounded here, where onnxruntime also rounds the inputs and states at every step."""
    *others, weight_scale, weight_zero, recurrence_scale, recurrence_zero = rest
    weights = (
        core.dequantize(levels, *(part.reshape(levels.shape[0], 1, -1) for part in parts)).mT
        for levels, *parts in ((weight, weight_scale, weight_zero), (recurrence, recurrence_scale, recurrence_zero))
    )
    return lstm(x, *weights, *others, **attrs)


def through_int8(a: Tensor, block_size: int) -> Tensor:
    """Each block of each row, rounded to 127 steps of its own largest magnitude. Gradients pass straight through."""
    depth, count = a.shape[-1], -(-a.shape[-1] // block_size)
    rows = a.astype(np.float32)
    if depth % block_size:
        rows = core.place(rows, (*a.shape[:-1], count * block_size), [range(size) for size in a.shape])
    blocks = rows.reshape(*a.shape[:-1], count, block_size)
    step = core.maximum(abs(blocks).max(-1, keepdims=True) / 127, float(np.finfo(np.float32).tiny))
    rounded = (core.rint(blocks / step) * step).reshape(rows.shape)[..., :depth].astype(a.dtype)
    return core.with_gradient(rounded, [a], lambda g, y, a: [g])


@onnx_op("MatMulNBits", domain=MICROSOFT)
def low_bit_matmul(
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Tensor:
    """``accuracy_level=4`` rounds ``a`` to int8, in the cases for which onnxruntime has a kernel that does."""
    one_of("bits", bits, dict.fromkeys([2, 4, 8]))
    one_of("weight_prepacked", weight_prepacked, {0: None})
    has_int8_kernel = groups is None and (zeros is None or zeros.dtype == np.uint8)
    if accuracy_level == 4 and has_int8_kernel and (bits != 2 or block_size in (32, 64, 128)):
        a = through_int8(a, block_size)
    scales = scales.reshape(N, -1)
    if zeros is None:
        zeros = core.constant(1 << bits - 1, np.uint8)
    else:
        zeros = core.unpacked(zeros.reshape(N, -1), bits) if zeros.dtype == np.uint8 else zeros.reshape(N, -1)
        zeros = zeros[:, : scales.shape[1]]
    if groups is None:
        weights = core.dequantize_packed(packed.reshape(N, -1, block_size * bits // 8), scales, zeros, bits)[:, :K]
    else:
        scales, zeros = (core.gather(x, groups[:K], axis=1) if x.ndim else x for x in (scales, zeros))
        weights = (core.unpacked(packed.reshape(N, -1), bits)[:, :K].astype(a.dtype) - zeros.astype(a.dtype)) * scales
    return biased(a @ weights.T, bias)


_FP4 = [sign * level / 12 for sign in (1, -1) for level in (0, 0.0625, 8, 12, 4, 6, 2, 3)]
_NF4 = [
    -1.0, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0.0,
    0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1.0,
]  # fmt: skip


@onnx_op("MatMulBnb4", domain=MICROSOFT)
def bitsandbytes_matmul(
    a: Tensor,
    packed: Tensor,
    largest: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Tensor:
    """A byte holds two of sixteen levels, the first in its high bits. Blocks run on from one row into the next."""
    levels = core.constant(one_of("quant_type", quant_type, {0: _FP4, 1: _NF4}), a.dtype)
    if 2 * packed.size < N * K or largest.size * block_size < N * K:
        raise ShapeError(f"{packed.size} bytes and {largest.size} scales are too few for a weight of {N} by {K}")
    codes = core.flip(core.unpacked(packed.reshape(-1, 1), 4), 1).reshape(-1)[: N * K]
    weight = (core.gather(levels, codes) * core.repeat(largest.reshape(-1), block_size, 0)[: N * K]).reshape(N, K)
    return a @ (weight.T if transB else weight)
