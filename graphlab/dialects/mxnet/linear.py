"""Products of matrices, and the layers made of them."""

from __future__ import annotations

import math

from graphlab.dialects.mxnet import shaping
from graphlab.dialects.mxnet.registry import Settings, mxnet_op
from graphlab.dialects.mxnet.shaping import at_least_vector
from graphlab.ir.errors import ShapeError
from graphlab.ir.types import Shape, TensorType
from graphlab.ops import core
from graphlab.ops.core import Tensor

HAS_BIAS = {"bias": lambda a: not a.no_bias}


def require_shape(name: str, tensor: Tensor, shape: Shape, data: Tensor) -> None:
    if tensor.shape != shape:
        raise ShapeError(f"for data of shape {data.shape} its {name} must be {shape}, not {tensor.shape}")


def dense_shapes(settings: Settings, data: TensorType) -> dict[str, Shape]:
    features = math.prod(data.shape[1:]) if settings.flatten else data.shape[-1]
    return {"weight": (settings.num_hidden, features), "bias": (settings.num_hidden,)}


@mxnet_op("FullyConnected", optional=HAS_BIAS, shapes=dense_shapes)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    """``data @ weight.T + bias``. With ``flatten``, each sample becomes one row first."""
    rows = shaping.flatten(data) if flatten else data
    require_shape("weight", weight, (num_hidden, rows.shape[-1]), data)
    if bias is None:
        return rows @ weight.T
    if bias.shape != (num_hidden, 1):
        require_shape("bias", bias, (num_hidden,), data)
    return rows @ weight.T + bias.reshape(num_hidden)


@mxnet_op("dot")
def dot(lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The sum of products over the last axis of ``lhs`` and the first of ``rhs``; if transposed, the other end."""
    a, b = lhs.moveaxis(0, -1) if transpose_a else lhs, rhs.moveaxis(-1, 0) if transpose_b else rhs
    if a.shape[-1] != b.shape[0]:
        raise ShapeError(f"cannot multiply {a.shape} by {b.shape}: {a.shape[-1]} != {b.shape[0]}")
    return at_least_vector((a @ shaping.flatten(b)).reshape(a.shape[:-1], b.shape[1:]))


@mxnet_op("batch_dot")
def batch_dot(lhs: Tensor, rhs: Tensor, *, transpose_a: bool = False, transpose_b: bool = False) -> Tensor:
    """The matrix product of the last two axes, for each index of those before them."""
    if lhs.ndim < 3 or lhs.shape[:-2] != rhs.shape[:-2]:
        raise ShapeError(f"cannot multiply {lhs.shape} by {rhs.shape}: they need the same leading batch axes")
    return (lhs.mT if transpose_a else lhs) @ (rhs.mT if transpose_b else rhs)


@mxnet_op("_linalg_gemm2", "linalg_gemm2")
def gemm2(
    A: Tensor, B: Tensor, *, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, axis: int = -2
) -> Tensor:
    """``alpha * A @ B``, for matrices whose rows lie along ``axis`` and whose columns lie along the last."""
    a, b = A.moveaxis(axis, -2), B.moveaxis(axis, -2)
    product = (a.mT if transpose_a else a) @ (b.mT if transpose_b else b)
    return (product if alpha == 1 else product * alpha).moveaxis(-2, axis)


@mxnet_op("_linalg_gemm", "linalg_gemm")
def gemm(
    A: Tensor,
    B: Tensor,
    C: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Tensor:
    """``alpha * A @ B + beta * C``, for matrices whose rows lie along ``axis``."""
    product = gemm2(A, B, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha, axis=axis)
    require_shape("C", C, product.shape, A)
    return product + (C if beta == 1 else C * beta)


@mxnet_op("_linalg_syrk", "linalg_syrk")
def syrk(A: Tensor, *, transpose: bool = False, alpha: float = 1.0) -> Tensor:
    """``alpha * A @ A.T``, or ``alpha * A.T @ A``."""
    return gemm2(A, A, transpose_a=transpose, transpose_b=not transpose, alpha=alpha)


@mxnet_op("_linalg_det", "linalg_det")
def determinant(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    return at_least_vector(core.determinant(A))


@mxnet_op("_linalg_inverse", "linalg_inverse")
def inverse(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    return core.matrix_inverse(A)


def _heads(projections: Tensor, heads: int, count: int) -> list[Tensor]:
    """From ``(length, batch, heads * count * depth)`` to ``count`` tensors of ``(batch * heads, length, depth)``."""
    length, batch, _ = projections.shape
    parts = projections.reshape(length, batch * heads, count, -1).transpose((2, 1, 0, 3))
    return [part.squeeze(0) for part in core.split(parts, [1] * count)]


def _scores(queries: Tensor, keys: Tensor) -> Tensor:
    return queries @ keys.mT * (1 / math.sqrt(queries.shape[-1]))


def _attend(attention: Tensor, values: Tensor, heads: int) -> Tensor:
    mixed = (attention @ values).swapaxes(0, 1)
    return mixed.reshape(mixed.shape[0], mixed.shape[1] // heads, heads * mixed.shape[2])


@mxnet_op("_contrib_interleaved_matmul_selfatt_qk")
def self_attention_scores(queries_keys_values: Tensor, *, heads: int) -> Tensor:
    """Each head's scaled products of queries and keys, from ``(length, batch, heads * 3 * depth)``."""
    return _scores(*_heads(queries_keys_values, heads, 3)[:2])


@mxnet_op("_contrib_interleaved_matmul_selfatt_valatt")
def self_attention_values(queries_keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    """The values weighted by ``attention``, as ``(length, batch, heads * depth)``."""
    return _attend(attention, _heads(queries_keys_values, heads, 3)[2], heads)


@mxnet_op("_contrib_interleaved_matmul_encdec_qk")
def cross_attention_scores(queries: Tensor, keys_values: Tensor, *, heads: int) -> Tensor:
    """Each head's scaled products of queries and keys. The keys come from ``(length, batch, heads * 2 * depth)``."""
    return _scores(_heads(queries, heads, 1)[0], _heads(keys_values, heads, 2)[0])


@mxnet_op("_contrib_interleaved_matmul_encdec_valatt")
def cross_attention_values(keys_values: Tensor, attention: Tensor, *, heads: int) -> Tensor:
    """The values weighted by ``attention``, as ``(length, batch, heads * depth)``."""
    return _attend(attention, _heads(keys_values, heads, 2)[1], heads)
