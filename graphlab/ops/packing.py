"""Weights of a few bits each, packed into bytes. A backend that finds this in a constant's recipe reads the bytes."""

from __future__ import annotations

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.types import Array, TensorType
from graphlab.ops.autodiff import gradient_of
from graphlab.ops.elementwise import right_shift
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import shared_dtype
from graphlab.ops.tensor import Tensor, apply, constant


def unpacked(packed: Tensor, bits: int) -> Tensor:
    """The last axis of bytes as their fields, the lowest bits first."""
    shifts = constant(range(0, 8, bits), np.uint8)
    fields = right_shift(packed.unsqueeze(-1), shifts) & (1 << bits) - 1
    return fields.reshape(packed.shape[:-1], packed.shape[-1] * (8 // bits))


def dequantize_packed(packed: Tensor, scales: Tensor, zero_points: Tensor, bits: int) -> Tensor:
    """``(rows, blocks, bytes)`` as a matrix of ``(level - zero_point) * scale``.

    Each block has a scale, and a zero point unless one serves all.
    """
    return apply("dequantize_packed", packed, scales, zero_points, bits=bits)


def spelled_dequantize_packed(packed: Tensor, scales: Tensor, zero_points: Tensor, *, bits: int) -> Tensor:
    centred = unpacked(packed, bits).astype(scales.dtype) - zero_points.astype(scales.dtype).unsqueeze(-1)
    return (centred * scales.unsqueeze(-1)).reshape(packed.shape[0], centred.shape[1] * centred.shape[2])


def _infer(packed: TensorType, scales: TensorType, zero_points: TensorType, *, bits: int) -> TensorType:
    if packed.dtype != np.uint8 or packed.ndim != 3:
        raise ShapeError(f"packed weights must be bytes in rows of blocks, not {packed}")
    if scales.shape != packed.shape[:2] or zero_points.shape not in ((), scales.shape):
        raise ShapeError(f"scales of {scales.shape} and zero points of {zero_points.shape} do not suit {packed.shape}")
    rows, blocks, size = packed.shape
    return TensorType((rows, blocks * size * 8 // bits), shared_dtype(scales, kinds="f"))


def _kernel(context: Context, packed: Array, scales: Array, zero_points: Array, *, bits: int) -> Array:
    (rows, blocks, size), fields = packed.shape, 8 // bits
    weights = context.xp.empty((rows, blocks, size * fields), scales.dtype)
    for field in range(fields):
        weights[..., field::fields] = packed >> field * bits & (1 << bits) - 1
    weights -= zero_points.astype(scales.dtype)[..., None]
    weights *= scales[..., None]
    return weights.reshape(rows, blocks * size * fields)


primitive("dequantize_packed", _kernel, _infer, gradient=gradient_of(spelled_dequantize_packed))
