"""Softmax and the norms, which stay whole so that backends can give them one kernel."""

from __future__ import annotations

from typing import Any

from graphlab.ir.errors import ShapeError
from graphlab.ir.types import Array, Shape, TensorType
from graphlab.ops.autodiff import gradient_of
from graphlab.ops.elementwise import exp, sqrt
from graphlab.ops.reductions import total
from graphlab.ops.registry import primitive
from graphlab.ops.resources import Context
from graphlab.ops.rules import normalize_axis, shared_dtype, working_dtype
from graphlab.ops.shaping import stop_gradient
from graphlab.ops.tensor import Tensor, apply, apply_many


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("softmax", x, axis=normalize_axis(axis, x.ndim))


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    return apply("log_softmax", x, axis=normalize_axis(axis, x.ndim))


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """Normalize over the last axis, then apply the vectors ``scale`` and ``bias``."""
    return apply("layer_norm", x, scale, bias, epsilon=epsilon)


def batch_norm(x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, epsilon: float) -> Tensor:
    """Normalize axis 1 by given statistics. All but ``x`` are vectors."""
    return apply("batch_norm", x, scale, bias, mean, variance, epsilon=epsilon)


def batch_norm_training(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Normalize axis 1 by the batch's own mean and biased variance, which are returned too, without gradients."""
    y, mean, variance = apply_many("batch_norm_training", x, scale, bias, epsilon=epsilon)
    return y, stop_gradient(mean), stop_gradient(variance)


def _infer_norm(axis: int, x: TensorType, *vectors: TensorType) -> TensorType:
    length = x.shape[normalize_axis(axis, x.ndim)]
    for vector in vectors:
        if vector.shape != (length,):
            raise ShapeError(f"normalizing {x.shape} needs parameters of shape {(length,)}, not {vector.shape}")
    return TensorType(x.shape, shared_dtype(x, *vectors, kinds="f"))


def _widened(x: Array) -> Array:
    return x.astype(working_dtype(x.dtype), copy=False)


def _shifted(x: Array, axis: int) -> Array:
    return _widened(x) - x.max(axis=axis, keepdims=True) if x.size else x


def _softmax(context: Context, x: Array, *, axis: int) -> Array:
    powers = context.xp.exp(_shifted(x, axis))
    return powers / total(powers, (axis,))


def _log_softmax(context: Context, x: Array, *, axis: int) -> Array:
    shifted = _shifted(x, axis)
    is_largest = shifted == 0  # Its term of 1 is kept out of the sum, where it would swallow the tiny ones.
    others = total(context.xp.exp(shifted) - is_largest, (axis,))
    return shifted - context.xp.log1p(others + (is_largest.sum(axis=axis, keepdims=True, dtype=others.dtype) - 1))


def _softmax_backward(grads: list[Tensor], _: Any, outputs: list[Tensor], *, axis: int) -> list[Tensor]:
    (g,), (y,) = grads, outputs
    return [y * (g - (g * y).sum(axis, keepdims=True))]


def _log_softmax_backward(grads: list[Tensor], _: Any, outputs: list[Tensor], *, axis: int) -> list[Tensor]:
    (g,), (y,) = grads, outputs
    return [g - exp(y) * g.sum(axis, keepdims=True)]


def _moments(x: Array, axes: Shape) -> tuple[Array, Array]:
    sums = total(x, axes)
    count = x.size // max(sums.size, 1)
    mean = sums / count
    return mean, total((x - mean) ** 2, axes) / count


def _layer_norm(context: Context, x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    x, count, last = _widened(x), x.shape[-1], (x.ndim - 1,)
    centred = x - total(x, last) / count
    return centred / context.xp.sqrt(total(centred * centred, last) / count + epsilon) * scale + bias


def _layer_norm_definition(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    centred = x - x.mean(-1, keepdims=True)
    return centred / sqrt((centred * centred).mean(-1, keepdims=True) + epsilon) * scale + bias


def _other_axes(ndim: int) -> Shape:
    return (0, *range(2, ndim))


def _per_channel(ndim: int, *vectors: Array) -> list[Array]:
    return [_widened(vector).reshape(vector.size, *[1] * (ndim - 2)) for vector in vectors]


def _batch_norm(context: Context, x: Array, *vectors: Array, epsilon: float) -> Array:
    scale, bias, mean, variance = _per_channel(x.ndim, *vectors)
    return (x - mean) * (scale / context.xp.sqrt(variance + epsilon)) + bias


def _batch_norm_definition(x: Tensor, *vectors: Tensor, epsilon: float) -> Tensor:
    scale, bias, mean, variance = (vector.along(1, x.ndim) for vector in vectors)
    return (x - mean) * (scale / sqrt(variance + epsilon)) + bias


def _batch_norm_training(context: Context, x: Array, scale: Array, bias: Array, *, epsilon: float) -> list[Array]:
    mean, variance = (moment.reshape(x.shape[1]) for moment in _moments(x, _other_axes(x.ndim)))
    return [_batch_norm(context, x, scale, bias, mean, variance, epsilon=epsilon), mean, variance]


def _training_backward(
    grads: list[Tensor], inputs: list[Tensor], outputs: list[Tensor], epsilon: float
) -> list[Tensor]:
    return apply_many("batch_norm_gradient", *inputs[:2], grads[0], *outputs[1:], epsilon=epsilon)


def _batch_norm_gradient(
    context: Context, x: Array, scale: Array, g: Array, mean: Array, variance: Array, *, epsilon: float
) -> list[Array]:
    axes, count = _other_axes(x.ndim), x.size // max(x.shape[1], 1)
    scale, mean, variance = _per_channel(x.ndim, scale, mean, variance)
    spread = context.xp.sqrt(variance + epsilon)
    normalized = (x - mean) / spread
    for_scale, for_bias = (g * normalized).sum(axis=axes), _widened(g).sum(axis=axes)
    slope, offset = _per_channel(x.ndim, for_scale / count, for_bias / count)
    return [(g - offset - normalized * slope) * (scale / spread), for_scale, for_bias]


def _gradient_definition(x: Tensor, scale: Tensor, g: Tensor, *_: Tensor, epsilon: float) -> list[Tensor]:
    """The statistics are found again from ``x``, so that a second gradient flows through them."""
    axes = _other_axes(x.ndim)
    centred = x - x.mean(axes, keepdims=True)
    spread = sqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
    normalized = centred / spread
    adjusted = g - g.mean(axes, keepdims=True) - normalized * (g * normalized).mean(axes, keepdims=True)
    return [adjusted * scale.along(1, x.ndim) / spread, (g * normalized).sum(axes), g.sum(axes)]


primitive("softmax", _softmax, lambda x, axis: _infer_norm(axis, x), gradient=_softmax_backward)
primitive("log_softmax", _log_softmax, lambda x, axis: _infer_norm(axis, x), gradient=_log_softmax_backward)
primitive(
    "layer_norm",
    _layer_norm,
    lambda *types, epsilon: _infer_norm(-1, *types),
    gradient=gradient_of(_layer_norm_definition),
)
primitive(
    "batch_norm",
    _batch_norm,
    lambda *types, epsilon: _infer_norm(1, *types),
    gradient=gradient_of(_batch_norm_definition),
)
primitive(
    "batch_norm_training",
    _batch_norm_training,
    lambda x, scale, bias, epsilon: (_infer_norm(1, x, scale, bias), scale, scale),
    gradient=_training_backward,
)
primitive(
    "batch_norm_gradient",
    _batch_norm_gradient,
    lambda x, scale, *_, epsilon: (x, scale, scale),
    gradient=gradient_of(_gradient_definition),
)
