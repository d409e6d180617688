"""How far one tensor is from another: the relative error of its worst channel."""

from __future__ import annotations

import math

import numpy as np

from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array

ROUNDING = 128 * float(np.finfo(np.float32).eps)
"""The noise that honest float32 kernels leave, relative to a tensor's typical size."""
_NEAR_ZERO = 0.05
_STANDS_OUT = 8
_FEWEST_ZEROED = 8
_RARE_TIES = 0.01
_MASKED, _UNMASKED = -5000, 500


def relative_error(expected: Array, found: Array, noise: float = 0.0) -> float:
    """The channels may lie along the axis after the batch, or along the last. ``noise`` is absolute, and is forgiven.

    Each channel is measured against its own size. One of near-zeros carries the whole tensor's rounding noise, so it
    is taken to be no smaller than a floor, unless it was zeroed or its error stands out from the large channels'.
    Scores beside an additive mask are also measured by themselves, since its size would hide any error in them.

    >>> boxes_and_scores = np.array([[300.0, 200.0, 0.5]] * 10)
    >>> round(relative_error(boxes_and_scores, boxes_and_scores * [1, 1, 0]), 2)
    0.99
    """
    if expected.shape != found.shape:
        return math.inf
    if np.array_equal(expected, found) or _differ_by_ties(expected, found):
        return 0.0
    expected, found = np.atleast_1d(expected.astype(np.float64), found.astype(np.float64))
    finite = np.isfinite(expected) & np.isfinite(found)
    if not finite.all():
        if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
            return math.inf
        expected, found = np.where(finite, expected, 0), np.where(finite, found, 0)
    error, scores = _finite_error(expected, found, noise), without_mask(expected)
    if scores is expected:
        return error
    return max(error, _finite_error(scores, np.where(scores == expected, found, 0), noise))


def without_mask(array: Array) -> Array:
    """``array`` itself or, if its only large elements are far below zero, a copy with zeros in their place."""
    masked = array < _MASKED
    is_masked = masked.any() and np.abs(array).max(where=~masked, initial=0) < _UNMASKED
    return np.where(masked, 0, array) if is_masked else array


def _finite_error(expected: Array, found: Array, noise: float) -> float:
    unit = max(np.abs(expected).max(), np.abs(found).max())
    if not unit:
        return 0.0
    expected, found, noise = expected / unit, found / unit, noise / unit
    squares = np.square(expected), np.square(found), np.square(expected - found)
    axes = {min(1, expected.ndim - 1), expected.ndim - 1} | ({0} if expected.ndim == 3 else set())
    usual = 1 if expected.ndim > 3 else expected.ndim - 1  # An image's channels, or a sequence's features.
    return max(_worst_channel(squares, axis, noise, _NEAR_ZERO if axis == usual else 1.0) for axis in axes)


def _worst_channel(squares: tuple[Array, Array, Array], axis: int, noise: float, near_zero: float) -> float:
    others = tuple(other for other in range(squares[0].ndim) if other != axis)
    expected, found, gaps = (np.sqrt(square.mean(others)) for square in squares)
    typical = math.sqrt(np.square(expected).mean()) or math.sqrt(np.square(found).mean())
    gaps = np.maximum(gaps - noise, 0)
    ambient = np.median(gaps[expected >= min(typical, expected.max())])
    count = squares[0].size // len(found)
    is_zeroed = (found == 0) & (count >= _FEWEST_ZEROED)
    floor = typical * max(near_zero, count**-0.5)  # A channel of few elements can be small by chance.
    excess = gaps - np.maximum(ROUNDING * typical, np.where(is_zeroed, 0, _STANDS_OUT * ambient))
    against_itself = excess / np.maximum(expected, ROUNDING * typical)
    return float(np.maximum(against_itself, gaps / np.maximum(expected, floor)).max())


def _differ_by_ties(expected: Array, found: Array) -> bool:
    """Two honest ways to 8 bits part by one level at the few values that lie halfway between levels."""
    if expected.dtype.kind not in "iu" or expected.itemsize > 1:
        return False
    gaps = np.abs(expected.astype(np.float32) - found)
    return bool(gaps.max() <= 1 and gaps.mean() <= _RARE_TIES)


def in_layout_of(expected: Array, found: Array) -> Array:
    """``found`` with the axes of ``expected``, if it is flat, or differs by where its channels lie or by unit axes."""
    if found.shape == (expected.size,):
        found = found.reshape(expected.shape)
    forms = [found]
    if found.ndim > 2:
        forms += [np.moveaxis(found, -1, 1), np.moveaxis(found, 1, -1)]
    fitting = [form for form in forms if form.shape == expected.shape]
    if not fitting and found.squeeze().shape == expected.squeeze().shape:
        return found.reshape(expected.shape)
    if len(fitting) > 1:
        return min(fitting, key=lambda form: distance(expected, form))
    return fitting[0] if fitting else found


def distance(expected: Array, found: Array) -> float:
    """The root mean square of the differences that are finite."""
    with numpy_silenced():
        squares = np.square(expected.astype(np.float64) - found)
    return math.sqrt(np.sum(squares, where=np.isfinite(squares)) / max(expected.size, 1))
