"""What the predictors share: a row for each sample, the transforms of scores, and the labels of classes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphlab.dialects.onnx.definition import ML, one_of, onnx_op
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.types import Array
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.rules import shared_dtype

ml_op = partial(onnx_op, domain=ML)


def samples(x: Tensor, dtype: DTypeLike = np.float32) -> Tensor:
    """A vector is one sample."""
    shared_dtype(x.type, kinds="biuf")
    if x.ndim not in (1, 2):
        raise ShapeError(f"needs a row of features for each sample, but has {x.shape}")
    return (x if x.ndim == 2 else x[None]).astype(dtype)


def listed(what: str, *choices: tuple[Any, DTypeLike]) -> Array:
    """The one of several attributes, each for another type, that is given."""
    for items, dtype in choices:
        if items is not None and len(items):
            array = np.asarray(items, dtype)
            return array.astype(str) if array.dtype == object else array
    raise OperatorError(f"it has no {what}")


def class_labels(integers: Sequence[int], strings: Sequence[str]) -> Tensor:
    return core.constant(listed("class labels", (strings, str), (integers, np.int64)))


def _softmax_of_nonzeros(scores: Tensor) -> Tensor:
    return core.softmax(core.where(abs(scores) > 1e-7, scores, -np.inf))


def _probit(scores: Tensor) -> Tensor:
    """By Winitzki's approximation of the inverse error function, as in onnxruntime and ONNX's reference."""
    x = 2 * scores - 1
    log = core.log((1 - x) * (1 + x))
    v = 2 / (math.pi * 0.147) + log / 2
    return math.sqrt(2) * core.sign(x) * core.sqrt(core.sqrt(v * v - log / 0.147) - v)


TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda scores: scores,
    "SOFTMAX": core.softmax,
    "LOGISTIC": core.sigmoid,
    "SOFTMAX_ZERO": _softmax_of_nonzeros,
    "PROBIT": _probit,
}


def transformed(scores: Tensor, transform: str) -> Tensor:
    """Only the probit applies to a lone score."""
    function = one_of("post_transform", transform, TRANSFORMS)
    return function(scores) if scores.shape[1] > 1 or transform == "PROBIT" else scores


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """The scores of two classes, from that of the second."""
    is_complement = transform == "PROBIT" or (is_probability and transform != "LOGISTIC")
    scores = core.concat([1 - score if is_complement else -score, score], 1)
    return scores if transform.startswith("SOFTMAX") else transformed(scores, transform)
