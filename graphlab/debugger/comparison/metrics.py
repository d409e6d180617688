"""How far one list of outputs is from another, as one number."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from graphlab.debugger.comparison.difference import in_blocks, overall_error
from graphlab.ir.errors import InputError
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, is_float

Outputs = Sequence[Array]
_SURELY_A_MASK = -1e8
_ROWS, _NEAR = 2, 20


def relative(expected: Outputs, found: Outputs) -> float:
    return max(map(partial(overall_error, masked=_SURELY_A_MASK), expected, found), default=0.0)


def _cosine(expected: Outputs, found: Outputs) -> float:
    def one(ours: Array, theirs: Array) -> float:
        if (error := overall_error(ours, theirs, _SURELY_A_MASK)) in (0, math.inf) or not is_float(ours.dtype):
            return error
        blocks = ((a[np.isfinite(a)], b[np.isfinite(a)]) for _, a, b in in_blocks(ours, theirs))
        product, *squares = np.sum([[(a * b).sum(), (a * a).sum(), (b * b).sum()] for a, b in blocks], 0)
        return max(0.0, 1 - product / math.sqrt(math.prod(squares))) if all(squares) else 1.0

    return max(map(one, expected, found), default=0.0)


def _kl(expected: Outputs, found: Outputs) -> float:
    """Of the first output that holds scores, since those after it are a decoder's cache. It is the rows' mean."""
    pairs = [(ours, theirs) for ours, theirs in zip(expected, found, strict=True) if is_float(ours.dtype) and ours.ndim]
    if not pairs:
        raise InputError('metric="kl" needs an output of floating-point scores')
    ours, theirs = (array.reshape(-1, array.shape[-1]) for array in pairs[0])
    step = max(_ROWS, (1 << 16) // ours.shape[1])
    total = sum(
        _divergence(ours[start : start + step], theirs[start : start + step]) for start in range(0, len(ours), step)
    )
    return float(np.maximum(total, 0)) / max(len(ours), 1)


def _divergence(ours: Array, theirs: Array) -> float:
    """Summed over the rows. Scores that are near each other have a form that is accurate in float32, and quicker."""
    from scipy.special import log_softmax

    gaps = np.subtract(theirs, ours, dtype=np.float32)
    if not max(gaps.max(), -gaps.min()) < _NEAR:
        p, q = (log_softmax(array.astype(np.float64), -1) for array in (ours, theirs))
        return float(np.sum(np.exp(p) * (p - q), where=p > -np.inf))
    weights = np.exp(np.subtract(ours, ours.max(1, keepdims=True), dtype=np.float32))
    weights /= weights.sum(1, keepdims=True)
    gaps -= np.vecdot(weights, gaps)[:, None]
    return float(np.log1p(np.vecdot(weights, np.expm1(gaps) - gaps)).sum(dtype=np.float64))


@dataclass(frozen=True)
class Metric:
    title: str
    function: Callable[[Outputs, Outputs], Any]
    power: int = 1
    """The errors of independent causes add up in this power."""

    @property
    def is_users(self) -> bool:
        return self not in _METRICS.values()

    def __call__(self, expected: Outputs, found: Outputs) -> float:
        if any(ours.shape != theirs.shape for ours, theirs in zip(expected, found, strict=True)):
            return math.inf
        with numpy_silenced():
            result = self.function(list(expected), list(found))
        try:
            return math.inf if math.isnan(number := float(result)) else number
        except (TypeError, ValueError):
            raise InputError(f"metric= must give one number, not {type(result).__name__}") from None


_METRICS = {
    "relative": Metric("relative error", relative, 2),
    "cosine": Metric("cosine distance", _cosine),
    "kl": Metric("KL divergence", _kl),
}


def as_metric(metric: Any) -> Metric:
    if callable(metric):
        return Metric("error by your metric", metric)
    if not isinstance(metric, str) or metric not in _METRICS:
        raise InputError(f"metric must be {', '.join(map(repr, _METRICS))} or a function of two lists, not {metric!r}")
    return _METRICS[metric]


def on_logits(metric: Metric) -> Metric:
    """For a generation's outputs. The numbers of tokens are no quantities, so only the user's own metric sees them."""
    if metric.is_users:
        return metric
    return replace(metric, function=lambda expected, found: metric(expected[1:], found[1:]))
