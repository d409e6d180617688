"""Softmax, the norms, and the losses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphlab.dialects.onnx.definition import NEWEST, biased, element_type, floating, one_of, onnx_op
from graphlab.ir.errors import ShapeError
from graphlab.ops import core
from graphlab.ops.builder import current_site
from graphlab.ops.core import Tensor, Window


def _rows(x: Tensor, axis: int) -> Tensor:
    """``x`` with the axes from ``axis`` on as one."""
    axis = core.normalize_axis(axis, x.ndim)
    return x.reshape(x.shape[:axis], math.prod(x.shape[axis:]))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    return core.argmax(x, axis, keepdims=True).equal(core.iota(x.shape[axis]).along(axis, x.ndim)).astype(x.dtype)


def _softmax(x: Tensor, axis: int) -> Tensor:
    """The standard defines a Softmax node's steps in its input's type, and in float16 holds engines to that."""
    is_own_node = any(node.op == "Softmax" for node in current_site().origin)
    if (
        x.dtype != np.float16
        or not is_own_node
        or not x.size
        or x.shape[core.normalize_axis(axis, x.ndim)] > int(np.finfo(np.float16).max)
    ):
        return core.softmax(x, axis)
    wide = x.astype(np.float32)
    powers = core.exp(wide - wide.max(axis, keepdims=True)).astype(x.dtype)
    stepwise = powers / powers.astype(np.float32).sum(axis, keepdims=True).astype(x.dtype)
    return core.with_gradient(stepwise, [x], partial(_softmax_gradient, axis=axis))


def _softmax_gradient(g: Tensor, y: Tensor, x: Tensor, *, axis: int) -> list[Tensor]:
    g, y = g.astype(np.float32), y.astype(np.float32)
    return [(y * (g - (g * y).sum(axis, keepdims=True))).astype(x.dtype)]


def over_axis(function: Callable[..., Tensor], x: Tensor, *, axis: int | None = None, opset: int = NEWEST) -> Tensor:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    return function(_rows(x, 1 if axis is None else axis), -1).reshape(x.shape)


onnx_op("Softmax")(partial(over_axis, _softmax))
onnx_op("LogSoftmax")(partial(over_axis, core.log_softmax))
onnx_op("Hardmax")(partial(over_axis, _hardmax))


@onnx_op("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    """Before opset 14, a node trains if it has more than one output."""
    data = x.unsqueeze(1) if x.ndim == 1 else x if spatial else _rows(x, 1)
    data = data.astype(np.result_type(x.dtype, scale.dtype, mean.dtype))
    vectors = [vector.reshape(vector.size).astype(data.dtype) for vector in (scale, bias, mean, variance)]
    if not training_mode and core.output_count() == 1:
        y = core.batch_norm(data, vectors[0], vectors[1], vectors[2], vectors[3], epsilon)
        return [y.reshape(x.shape).astype(x.dtype)]
    y, *moments = core.batch_norm_training(data, vectors[0], vectors[1], epsilon)
    running = [
        old * momentum + new.reshape(old.shape).astype(old.dtype) * (1 - momentum)
        for old, new in zip((mean, variance), moments, strict=True)
    ]
    return [y.reshape(x.shape).astype(x.dtype), *running, moments[0], 1 / core.sqrt(moments[1] + epsilon)]


def standardized(x: Tensor, axis: int, epsilon: float) -> Tensor:
    """``x`` with zero mean and unit variance over the axes from ``axis`` on."""
    rows = _rows(x, axis)
    ones, zeros = (core.full(rows.shape[-1:], value, x.dtype) for value in (1, 0))
    return core.layer_norm(rows, ones, zeros, epsilon).reshape(x.shape)


def layer_norm(x: Tensor, scale: Tensor, bias: Tensor | None, axis: int, epsilon: float) -> Tensor:
    rows, shape = _rows(x, axis), x.shape[axis:]
    vectors = [vector.astype(x.dtype) for vector in (scale, core.full(shape, 0) if bias is None else bias)]
    if any(vector.ndim > len(shape) for vector in vectors):
        return standardized(x, axis, epsilon) * vectors[0] + vectors[1]
    scale, bias = (vector.broadcast_to(shape).reshape(rows.shape[-1]) for vector in vectors)
    return core.layer_norm(rows, scale, bias, epsilon).reshape(x.shape)


def layer_statistics(x: Tensor, axis: int, epsilon: float) -> list[Tensor]:
    """The mean and the inverse of the standard deviation."""
    axes = range(core.normalize_axis(axis, x.ndim), x.ndim)
    mean = x.mean(axes, True)
    return [mean, 1 / core.sqrt(((x - mean) * (x - mean)).mean(axes, True) + epsilon)]


@onnx_op("LayerNormalization")
def layer_normalization(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    statistics = layer_statistics(x.astype(element_type(stash_type)), axis, epsilon) if core.output_count() > 1 else []
    return [layer_norm(x, scale, bias, axis, epsilon), *statistics]


@onnx_op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Tensor]:
    """The second name, and the second output, are onnxruntime's."""
    wide = floating(x)
    spread = core.sqrt((wide * wide).mean(range(core.normalize_axis(axis, x.ndim), x.ndim), True) + epsilon)
    return [(wide / spread).astype(scale.dtype) * scale, 1 / spread]


@onnx_op("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return standardized(x, 2, epsilon) * scale.along(1, x.ndim) + bias.along(1, x.ndim)


@onnx_op("GroupNormalization")
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21, the scale and bias are per group."""
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ShapeError(f"cannot divide {x.shape[1]} channels into {num_groups} groups")
    y = standardized(x.reshape(x.shape[0], num_groups, -1), 2, epsilon).reshape(x.shape[0], scale.size, -1)
    return biased(y * scale.along(1, 3), bias.along(1, 3)).reshape(x.shape)


@onnx_op("LpNormalization")
def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    wide, is_sum = floating(x), one_of("p", p, {1: True, 2: False})
    norm = abs(wide).sum(axis, True) if is_sum else core.sqrt((wide * wide).sum(axis, True))
    return (wide / core.where(norm.equal(0), 1, norm)).astype(x.dtype)


@onnx_op("MeanVarianceNormalization")
def mean_variance_norm(x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9) -> Tensor:
    wide, axes = floating(x), axes or range(x.ndim)
    centred = wide - wide.mean(axes, True)
    return (centred / (core.sqrt((centred * centred).mean(axes, True)) + epsilon)).astype(x.dtype)


@onnx_op("LRN")
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    window = Window.of((size, 1), pads=[((size - 1) // 2, size // 2), (0, 0)])
    wide = floating(x)
    squares = (wide * wide).reshape(x.shape[0], 1, x.shape[1], math.prod(x.shape[2:]))
    means = core.avg_pool(squares, window, window.pads).reshape(x.shape)
    return (wide / (bias + alpha * means) ** beta).astype(x.dtype)


@onnx_op("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Tensor:
    target = target.astype(np.int64)
    counts = core.full(target.shape, True, bool) if ignore_index is None else target.not_equal(ignore_index)
    classes = core.where(counts, target, 0)
    weights = core.where(counts, core.constant(1, x.dtype) if weight is None else core.gather(weight, classes), 0)
    losses = core.where(counts, -core.take_along_axis(x, classes.unsqueeze(1), 1).squeeze(1) * weights, 0)
    if one_of("reduction", reduction, {"none": False, "sum": False, "mean": True}):
        return (floating(losses).sum() / floating(weights).sum()).astype(x.dtype)
    return losses.sum() if reduction == "sum" else losses


@onnx_op("SoftmaxCrossEntropyLoss")
def cross_entropy_loss(
    x: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> list[Tensor]:
    logs = core.log_softmax(x, 1)
    return [likelihood_loss(logs, target, weight, ignore_index=ignore_index, reduction=reduction), logs]
