"""Core operators that ONNX lacks, in some opset or for some type, spelled out in simpler core operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphlab.ops import core
from graphlab.ops.attention import spelled_attention
from graphlab.ops.core import Tensor
from graphlab.ops.packing import spelled_dequantize_packed
from graphlab.ops.windows import Pads, Window


def _log1p(x: Tensor) -> Tensor:
    """The factor undoes the rounding of ``1 + x``."""
    rounded = 1 + x
    return core.where(rounded.equal(1) | x.equal(math.inf), x, core.log(rounded) * (x / (rounded - 1)))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = core.fmod(a, b)
    return core.where(rest.not_equal(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _arctan(x: Tensor) -> Tensor:
    """In float64, from float32's. The tangent of what that misses is the miss itself, to within its cube."""
    angle = core.arctan(x.astype(np.float32)).astype(x.dtype)
    sine, cosine, x = core.sin(angle), core.cos(angle), core.clip(x, low=-1e100, high=1e100)
    return angle + (x * cosine - sine) / (cosine + x * sine)


def _erf(x: Tensor) -> Tensor:
    """In float64, by a series whose terms are all positive. Beyond 6 it is 1."""
    x = core.clip(x, low=-6.0, high=6.0)
    square = x * x
    total = 1 + square * (2 / 201)
    for odd in range(199, 1, -2):
        total = 1 + total * square * (2 / odd)
    return core.clip(total * x * core.exp(-square) * (2 / math.sqrt(math.pi)), low=-1.0, high=1.0)


def _erfc(x: Tensor) -> Tensor:
    """Beyond 2, where ``1 - erf`` would lose its digits, by a continued fraction."""
    wide = x.astype(np.float64)
    fraction = far = core.maximum(wide, 2)
    for step in range(60, 0, -1):
        fraction = far + step / 2 / fraction
    return core.where(wide > 2, core.exp(-far * far) / fraction / math.sqrt(math.pi), 1 - core.erf(wide)).astype(
        x.dtype
    )


def _arctan2(y: Tensor, x: Tensor) -> Tensor:
    angle = core.arctan(core.where(y.equal(0), 0, y / x))
    return core.where(x < 0, core.where(y < 0, angle - math.pi, angle + math.pi), angle)


def _less_equal(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | a.equal(b)


def _merged(x: Tensor, indices: Sequence[Tensor], axis: int) -> tuple[Tensor, Tensor]:
    """``x`` with the indexed axes as one, and the index into that."""
    lengths, flat = x.shape[axis : axis + len(indices)], None
    for index, length in zip((index.astype(np.int64) for index in indices), lengths, strict=True):
        index = core.where(index < 0, index + length, index)
        flat = index if flat is None else flat * length + index
    assert flat is not None
    return x.reshape(x.shape[:axis], math.prod(lengths), x.shape[axis + len(indices) :]), flat


def _scatter_in_front(x: Tensor, updates: Tensor, *indices: Tensor, axis: int, combine: Any) -> Tensor:
    merged, flat = _merged(x, indices, axis)
    updates = updates.reshape(x.shape[:axis], flat.size, merged.shape[axis + 1 :]).moveaxis(axis, 0)
    written = core.scatter(merged.moveaxis(axis, 0), updates, flat.reshape(flat.size), combine=combine)
    return written.moveaxis(0, axis).reshape(x.shape)


def _place_by_scatter(x: Tensor, *, shape: Sequence[int], ranges: Sequence[range], fill: float) -> Tensor:
    grid = [(core.iota(len(kept)) * kept.step + kept.start).along(axis, x.ndim) for axis, kept in enumerate(ranges)]
    return core.scatter(core.full(shape, fill, x.dtype), x, *grid)


def _cumprod(x: Tensor, *, axis: int) -> Tensor:
    for reach in (1 << power for power in range(max(x.shape[axis] - 1, 0).bit_length())):
        x = x * core.pad(x, [(reach, -reach) if i == axis else (0, 0) for i in range(x.ndim)], fill=1)
    return x


def _taps(x: Tensor, window: Window) -> list[Tensor]:
    padded = core.pad(x, [(0, 0), (0, 0), *window.pads])
    return [padded[tap] for tap in window.taps(window.positions(x.shape))]


def _conv(x: Tensor, weight: Tensor, *, window: Window, groups: int) -> Tensor:
    space, filters = window.positions(x.shape), weight.reshape(groups, weight.shape[0] // groups, -1)
    columns = core.stack(_taps(x, window), 2).reshape(x.shape[0], groups, filters.shape[2], math.prod(space))
    return (filters @ columns).reshape(x.shape[0], weight.shape[0], space)


def _conv_transpose(x: Tensor, weight: Tensor, *, window: Window, groups: int, space: Sequence[int]) -> Tensor:
    """A convolution, by the mirrored kernel, of the input with zeros between its elements."""
    widths = [(0, 0), (0, 0)]
    for axis, (stride, extent, (before, _)) in enumerate(
        zip(window.strides, window.extent, window.pads, strict=True), 2
    ):
        spread = core.stack([x, *[core.full(x.shape, 0, x.dtype)] * (stride - 1)], axis + 1)
        x = spread.reshape(x.shape[:axis], x.shape[axis] * stride, x.shape[axis + 1 :])
        widths.append((extent - 1 - before, space[axis - 2] + before - x.shape[axis]))
        weight = weight.slice_axis(axis, None, None, -1)
    weight = weight.reshape(groups, -1, weight.shape[1:]).swapaxes(1, 2)
    weight = weight.reshape(groups * weight.shape[1], weight.shape[2:])
    return core.conv(core.pad(x, widths), weight, Window.of(window.size, dilations=window.dilations), groups)


def _avg_pool(x: Tensor, *, window: Window, counted: Pads) -> Tensor:
    inside = core.pad(core.full((1, 1, *x.shape[2:]), 1, x.dtype), [(0, 0), (0, 0), *counted], fill=1)
    rest = [(a - c, b - d) for (a, b), (c, d) in zip(window.pads, counted, strict=True)]
    counts = reduce(operator.add, _taps(inside, Window.of(window.size, window.strides, window.dilations, rest)))
    return reduce(operator.add, _taps(x, window)) / core.maximum(counts, 1)


def _layer_norm_by_means(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    centred = x - x.mean(-1, keepdims=True)
    return centred / core.sqrt((centred**2).mean(-1, keepdims=True) + epsilon) * scale + bias


def _batch_norm_training(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> list[Tensor]:
    axes = [0, *range(2, x.ndim)]
    mean = x.mean(axes)
    variance = ((x - mean.along(1, x.ndim)) ** 2).mean(axes)
    return [core.batch_norm(x, scale, bias, mean, variance, epsilon), mean, variance]


def _centred(x: Tensor, zero_point: Tensor) -> Tensor:
    return x.astype(np.int32) - zero_point.astype(np.int32)


def _quantize(x: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
    levels, dtype = core.rint(x / scale).astype(np.float32) + zero_point.astype(np.float32), zero_point.dtype
    return core.clip(levels, low=core.lowest(dtype), high=core.highest(dtype)).astype(dtype)


EXPANSIONS: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    "gather": lambda x, *indices, axis: core.gather(*_merged(x, indices, axis), axis=axis),
    "scatter": _scatter_in_front,
    "place": _place_by_scatter,
    "cumprod": _cumprod,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "avg_pool": _avg_pool,
    "softmax": lambda x, axis: core.softmax(x.moveaxis(axis, -1)).moveaxis(-1, axis),
    "log_softmax": lambda x, axis: core.log_softmax(x.moveaxis(axis, -1)).moveaxis(-1, axis),
    "layer_norm": _layer_norm_by_means,
    "batch_norm_training": _batch_norm_training,
    "attention": spelled_attention,
    "dequantize_packed": spelled_dequantize_packed,
    "integer_matmul": lambda a, b, a_zero, b_zero: _centred(a, a_zero) @ _centred(b, b_zero),
    "quantize": _quantize,
    "dequantize": lambda x, scale, zero_point: _centred(x, zero_point).astype(scale.dtype) * scale,
    "where": lambda condition, a, b: (condition & a) | (~condition & b),
    "less": lambda a, b: ~a & b,
    "less_equal": _less_equal,
    "not_equal": lambda a, b: ~a.equal(b),
    "isnan": lambda x: x.not_equal(x),
    "isinf": lambda x: abs(x.astype(np.float64)).equal(math.inf),
    "trunc": lambda x: core.where(x < 0, core.ceil(x), core.floor(x)),
    "expm1": lambda x: core.tanh(x / 2) * (core.exp(x) + 1),
    "log1p": _log1p,
    "cbrt": lambda x: core.sign(x) * abs(x) ** (1 / 3),
    "sinh": lambda x: (core.expm1(x) - core.expm1(-x)) / 2,
    "cosh": lambda x: (core.exp(x) + core.exp(-x)) / 2,
    "arcsinh": lambda x: core.sign(x) * core.log1p(abs(x) + x * x / (1 + core.sqrt(1 + x * x))),
    "arccosh": lambda x: core.log(x + core.sqrt(x * x - 1)),
    "arctanh": lambda x: (core.log1p(x) - core.log1p(-x)) / 2,
    "tan": lambda x: core.sin(x) / core.cos(x),
    "arctan": _arctan,
    "arcsin": lambda x: core.arctan(x / core.sqrt((1 - x) * (1 + x))),
    "arccos": lambda x: 2 * core.arctan(core.sqrt((1 - x) / (1 + x))),
    "arctan2": _arctan2,
    "erf": _erf,
    "erfc": _erfc,
    "remainder": _remainder,
    "floor_divide": lambda a, b: core.rint((a - a % b) / b),
    "left_shift": lambda a, b: a * 2**b,
    "right_shift": lambda a, b: a // 2**b,
    "maximum": lambda a, b: core.where(a < b, b, a),
    "minimum": lambda a, b: core.where(b < a, b, a),
    "relu": lambda x: core.maximum(x, 0),
    "clip": lambda x, low, high: core.minimum(core.maximum(x, low), high),
    "softplus": lambda x: core.relu(x) + core.log1p(core.exp(-abs(x))),
    "gelu": lambda x: x * (core.erf(x / math.sqrt(2)) + 1) * 0.5,
    "gelu_tanh": lambda x: 0.5 * x * (1 + core.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "leaky_relu": lambda x, alpha: core.where(x > 0, x, x * alpha),
    "prelu": lambda x, slope: core.where(x > 0, x, x * slope),
    "elu": lambda x, alpha: core.where(x > 0, x, alpha * core.expm1(x)),
    "hard_sigmoid": lambda x, alpha, beta: core.clip(alpha * x + beta, low=0, high=1),
    "swish": lambda x: x * core.sigmoid(x),
    "hard_swish": lambda x: x * core.hard_sigmoid(x, alpha=1 / 6, beta=0.5),
}
