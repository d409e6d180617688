"""Affine quantization. Scales and zero points broadcast against the data, so they may be per channel."""

from __future__ import annotations

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.types import Array, TensorType
from graphlab.ops.linear import infer_matmul
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import broadcast_shapes, shared_dtype
from graphlab.ops.tensor import Tensor, apply

EXACT_DEPTH = 256  # Sums of this many products of 8-bit differences stay below 2**24, so float32 holds them exactly.


def quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """``x / scale + zero_point``, rounded to even and saturated to the dtype of ``zero_point``."""
    return apply("quantize", x, scale, zero_point)


def dequantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    """``(x - zero_point) * scale``, in the dtype of ``scale``."""
    return apply("dequantize", x, scale, zero_point)


def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """``(a - a_zero) @ (b - b_zero)`` for 8-bit matrices, exactly, in int32."""
    return apply("integer_matmul", a, b, a_zero, b_zero)


def _integer_matmul(context: Context, a: Array, b: Array, a_zero: Array, b_zero: Array) -> Array:
    left, right = a.astype(np.float32) - a_zero, b.astype(np.float32) - b_zero
    parts = [slice(start, start + EXACT_DEPTH) for start in range(0, max(a.shape[-1], 1), EXACT_DEPTH)]
    return sum((left[..., part] @ right[..., part, :]).astype(np.int32) for part in parts)


def _infer_integer_matmul(a: TensorType, b: TensorType, a_zero: TensorType, b_zero: TensorType) -> TensorType:
    for matrix, zero in ((a, a_zero), (b, b_zero)):
        if shared_dtype(matrix, zero, kinds="iu").itemsize != 1:
            raise ShapeError(f"needs 8-bit input, not {matrix.dtype}")
        if broadcast_shapes(matrix.shape, zero.shape) != matrix.shape:
            raise ShapeError(f"a zero point of {zero.shape} does not suit {matrix.shape}")
    return infer_matmul(TensorType(a.shape, np.int32), TensorType(b.shape, np.int32))


def _quantize(context: Context, x: Array, scale: Array, zero_point: Array) -> Array:
    bounds = np.iinfo(zero_point.dtype)
    levels = context.xp.rint(x / scale).astype(np.promote_types(x.dtype, np.float32)) + zero_point
    return context.xp.clip(levels, bounds.min, bounds.max)


def _dequantize(context: Context, x: Array, scale: Array, zero_point: Array) -> Array:
    return (x.astype(np.int64 if x.itemsize > 2 else np.float32) - zero_point) * scale


def _infer_quantize(x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
    shared_dtype(x, scale, kinds="f")
    return TensorType(broadcast_shapes(x.shape, scale.shape, zero_point.shape), shared_dtype(zero_point, kinds="iu"))


def _infer_dequantize(x: TensorType, scale: TensorType, zero_point: TensorType) -> TensorType:
    shared_dtype(x, zero_point, kinds="iu")
    return TensorType(broadcast_shapes(x.shape, scale.shape, zero_point.shape), shared_dtype(scale, kinds="f"))


primitive("integer_matmul", _integer_matmul, _infer_integer_matmul)
primitive("quantize", _quantize, _infer_quantize, is_elementwise=True)
primitive(
    "dequantize",
    _dequantize,
    _infer_dequantize,
    gradient=lambda grads, inputs, outputs: [None, (grads[0] * outputs[0] / inputs[1]).sum_to(inputs[1].shape), None],
    is_elementwise=True,
)
