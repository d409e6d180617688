"""Activations, softmax and dropout."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from graphlab.dialects.mxnet.arithmetic import softsign
from graphlab.dialects.mxnet.attributes import DTypeName, Ints
from graphlab.dialects.mxnet.registry import SAME_TYPES, mxnet_op
from graphlab.ir.errors import OperatorError
from graphlab.ir.types import float_limits
from graphlab.ops import core
from graphlab.ops.core import Tensor

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": core.relu,
    "sigmoid": core.sigmoid,
    "softrelu": core.softplus,
    "softsign": softsign,
    "tanh": core.tanh,
}


@mxnet_op("Activation", **SAME_TYPES)
def activation(data: Tensor, *, act_type: Literal["relu", "sigmoid", "softrelu", "softsign", "tanh"]) -> Tensor:
    """An activation function, element by element."""
    return _ACTIVATIONS[act_type](data)


@mxnet_op(
    "LeakyReLU",
    optional={"gamma": lambda a: a.act_type == "prelu"},
    shapes=lambda a, data: {"gamma": data.shape[1:2] or data.shape},
    takes_ordinal=True,
)
def leaky_relu(
    data: Tensor,
    gamma: Tensor | None = None,
    *,
    act_type: Literal["elu", "gelu", "leaky", "prelu", "rrelu", "selu"] = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Tensor:
    """An activation that lets some of a negative input through.

    The slope is ``slope`` for leaky, the input ``gamma`` for prelu, and for rrelu a draw between the bounds.
    """
    if gamma is not None:
        return core.prelu(data, gamma.along(1, data.ndim) if gamma.ndim == 1 < data.ndim else gamma)
    if act_type == "gelu":
        return core.gelu(data)
    if act_type == "elu":
        return core.elu(data, alpha=slope)
    if act_type == "selu":
        return core.elu(data, alpha=_SELU_ALPHA) * _SELU_SCALE
    if act_type == "rrelu" and core.is_training():
        return core.prelu(data, lower_bound + (upper_bound - lower_bound) * core.random_uniform(data.shape, data.dtype))
    return core.leaky_relu(data, alpha=slope if act_type == "leaky" else (lower_bound + upper_bound) / 2)


def _logits(data: Tensor, temperature: float | None, dtype: DTypeName | None) -> Tensor:
    data = data.astype(dtype or data.dtype)
    return data if temperature is None or temperature == 1 else data / temperature


@mxnet_op("softmax", optional={"length": lambda a: a.use_length})
def softmax(
    data: Tensor,
    length: Tensor | None = None,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DTypeName | None = None,
    use_length: bool = False,
) -> Tensor:
    """Exponentials that sum to 1 along ``axis``. With ``use_length``, those from ``length`` on are left out, as 0."""
    logits = _logits(data, temperature, dtype)
    if length is None:
        return core.softmax(logits, axis)
    axis = core.normalize_axis(axis, data.ndim)
    limit = length.astype(np.int64).reshape(data.shape[:axis], 1, data.shape[axis + 1 :])
    is_used = core.iota(data.shape[axis]).along(axis, data.ndim) < limit
    return core.where(
        is_used, core.softmax(core.where(is_used, logits, float(float_limits(logits.dtype).min)), axis), 0
    )


@mxnet_op("softmin")
def softmin(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DTypeName | None = None,
    use_length: bool = False,
) -> Tensor:
    """The softmax of ``-data``."""
    return core.softmax(-_logits(data, temperature, dtype), axis)


@mxnet_op("log_softmax")
def log_softmax(
    data: Tensor,
    *,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DTypeName | None = None,
    use_length: bool = False,
) -> Tensor:
    """The logarithm of the softmax, without its overflow."""
    return core.log_softmax(_logits(data, temperature, dtype), axis)


@mxnet_op("SoftmaxActivation", **SAME_TYPES)
def softmax_activation(data: Tensor, *, mode: Literal["channel", "instance"] = "instance") -> Tensor:
    """The softmax along the last axis, or over the channels at each position."""
    return core.softmax(data, 1 if mode == "channel" else -1)


@mxnet_op("Dropout", takes_ordinal=True, **SAME_TYPES)
def dropout(
    data: Tensor, *, p: float = 0.5, mode: Literal["always", "training"] = "training", axes: Ints = ()
) -> Tensor:
    """In training, zero each element with probability ``p`` and scale up the rest. ``axes`` share one draw."""
    if not 0 <= p <= 1:
        raise OperatorError(f"p must be between 0 and 1, not {p}")
    if p == 0 or not (mode == "always" or core.is_training()):
        return data
    shared = core.normalize_axes(axes, data.ndim)
    return core.dropout(data, p, [1 if axis in shared else size for axis, size in enumerate(data.shape)])[0]
