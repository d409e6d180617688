"""Quantization. A quantized layer is its float layer between ``dequantize`` and ``quantize``, which backends fuse."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlab.dialects.onnx.arithmetic import convert
from graphlab.dialects.onnx.definition import biased, element_type, floating, onnx_op
from graphlab.dialects.onnx.windows import conv
from graphlab.ir.errors import ShapeError
from graphlab.ir.types import is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor

_NARROW_INTEGERS = {"int2": (-2, 1), "uint2": (0, 3), "int4": (-8, 7), "uint4": (0, 15)}


def spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or zero point for the whole of ``x``, for each position along ``axis``, or for each block along it."""
    if parameter.size == 1:
        return parameter.reshape(())
    axis = core.normalize_axis(axis, x.ndim)
    if block_size:
        return core.repeat(parameter, block_size, axis).slice_axis(axis, 0, x.shape[axis])
    if parameter.shape != (x.shape[axis],):
        raise ShapeError(f"a scale or zero point of {parameter.shape} does not suit axis {axis} of {x.shape}")
    return parameter.along(axis, x.ndim)


@onnx_op("QuantizeLinear", rounds_to_levels=True)
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    if zero is None:
        zero = core.constant(0, element_type(output_dtype) if output_dtype else np.uint8)
    scale = scale.astype(element_type(precision)) if precision else scale if is_float(scale.dtype) else floating(scale)
    x, scale, zero = x.astype(scale.dtype), spread(scale, x, axis, block_size), spread(zero, x, axis, block_size)
    if zero.dtype.kind in "iu":
        return core.quantize(x, scale, zero)
    if zero.dtype.name in _NARROW_INTEGERS:
        low, high = _NARROW_INTEGERS[zero.dtype.name]
        return core.clip(core.quantize(x, scale, zero.astype(np.int8)), low=low, high=high).astype(zero.dtype)
    return convert(x / scale + zero.astype(x.dtype), zero.dtype, saturate)


@onnx_op("DequantizeLinear")
def dequantize(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    zero = core.constant(0, x.dtype) if zero is None else zero
    if x.dtype.name in _NARROW_INTEGERS:
        x, zero = x.astype(np.int8), zero.astype(np.int8)
    scale, zero = spread(scale, x, axis, block_size), spread(zero, x, axis, block_size)
    if x.dtype.kind in "iu":
        y = core.dequantize(x, scale, zero)
    else:
        y = (x.astype(scale.dtype) - zero.astype(scale.dtype)) * scale
    return y.astype(element_type(output_dtype)) if output_dtype else y


@onnx_op("DynamicQuantizeLinear")
def dynamic_quantize(x: Tensor) -> list[Tensor]:
    # Long rows go first, which threads can share, and which the kernel that makes them can take in.
    lows, highs = (x.min(-1, True), x.max(-1, True)) if x.ndim > 1 and x.shape[-1] >= 64 else (x, x)
    low, high = core.minimum(lows.min(), 0), core.maximum(highs.max(), 0)
    scale = core.where(high.equal(low), 1, (high - low) / 255)
    zero = core.quantize(-low, scale, core.constant(0, np.uint8))
    return [core.quantize(x, scale, zero), scale, zero]


def _per_line(parameter: Tensor | None, matrix: Tensor, axis: int) -> Tensor:
    """A scale or zero point for a matrix, for its rows or columns, or already shaped to broadcast."""
    if parameter is None:
        return core.constant(0, matrix.dtype)
    return parameter if parameter.ndim > 1 and parameter.size > 1 else spread(parameter, matrix, axis)


@onnx_op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    left, right = a.unsqueeze(0) if a.ndim == 1 else a, b.unsqueeze(1) if b.ndim == 1 else b
    product = core.integer_matmul(left, right, _per_line(a_zero, left, -2), _per_line(b_zero, right, -1))
    return product.squeeze([-2] * (a.ndim == 1) + [-1] * (b.ndim == 1))


def scaled_integer_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """The product of two quantized matrices, as real numbers."""
    scale = _per_line(a_scale, a, -2) * _per_line(b_scale, b, -1)
    return biased(matmul_integer(a, b, a_zero, b_zero).astype(scale.dtype) * scale, bias)


@onnx_op("ConvInteger")
def conv_integer(
    x: Tensor, weight: Tensor, x_zero: Tensor | None = None, weight_zero: Tensor | None = None, **geometry: Any
) -> Tensor:
    """Sums of such products are exact in float64, which has fast kernels."""
    one = core.constant(1, np.float64)
    return conv(dequantize(x, one, x_zero), dequantize(weight, one, weight_zero, axis=0), **geometry).astype(np.int32)


@onnx_op("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    left = core.dequantize(a, _per_line(floating(a_scale), a, -2), _per_line(a_zero, a, -2))
    right = core.dequantize(b, _per_line(floating(b_scale), b, -1), _per_line(b_zero, b, -1))
    product = left @ right
    return core.quantize(product, _per_line(floating(scale), product, -2), _per_line(zero, product, -2))


@onnx_op("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    weight_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **geometry: Any,
) -> Tensor:
    bias = None if bias is None else dequantize(bias, x_scale * weight_scale, axis=0)
    y = conv(dequantize(x, x_scale, x_zero), dequantize(weight, weight_scale, weight_zero, axis=0), bias, **geometry)
    return quantize(y, scale, zero)
