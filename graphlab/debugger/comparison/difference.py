"""How far one tensor is from another: the relative error of its worst channel."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, in_real_parts, is_float

ROUNDING = 128 * float(np.finfo(np.float32).eps)
"""The noise that honest float32 kernels leave, relative to a tensor's typical size."""
_NEAR_ZERO = 0.05
_STANDS_OUT = 8
_FEWEST_ZEROED = 8
_MOST_SINGLE = 64
_RARE_TIES = 0.01
_FEWEST_LEVELS = 4
_BLOCK = 1 << 16
_MASKED, _UNMASKED = -5000, 500


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    if math.prod(shape) <= _BLOCK:
        yield (slice(None),) * len(shape)
        return
    step = max(1, _BLOCK // math.prod(shape[1:]))
    for start in range(0, shape[0], step):
        yield from ((slice(start, start + step), *rest) for rest in _blocks(shape[1:]))


def in_blocks(expected: Array, found: Array) -> Iterator[tuple[tuple[slice, ...], Array, Array]]:
    """The two in float64, a small block at a time, so that measuring takes little memory."""
    expected, found = np.atleast_1d(expected, found)
    for index in _blocks(expected.shape):
        yield index, expected[index].astype(np.float64), found[index].astype(np.float64)


def relative_error(expected: Array, found: Array, noise: float = 0.0) -> float:
    """The channels may lie along the axis after the batch, or along the last. ``noise`` is absolute, and is forgiven.

    Each channel is measured against its own size. One of near-zeros carries the whole tensor's rounding noise, so it
    is taken to be no smaller than a floor, unless it was zeroed or its error stands out from the large channels'.
    Scores beside an additive mask are also measured by themselves, since its size would hide any error in them.

    >>> boxes_and_scores = np.array([[300.0, 200.0, 0.5]] * 10)
    >>> round(relative_error(boxes_and_scores, boxes_and_scores * [1, 1, 0]), 2)
    0.99
    """
    expected, found = in_real_parts(expected), in_real_parts(found)
    if (error := _plain_case(expected, found)) is not None:
        return error
    if not (finite := np.isfinite(expected)).all():
        expected, found = np.where(finite, expected, 0), np.where(finite, found, 0)
    error, scores = _finite_error(expected, found, noise), without_mask(expected)
    if scores is expected:
        return error
    return max(error, _finite_error(scores, np.where(scores == expected, found, 0), noise))


def _is_real(array: Array) -> bool:
    return bool(np.can_cast(array.dtype, np.float64, "same_kind"))


def _plain_case(expected: Array, found: Array) -> float | None:
    """The error where there is nothing to measure: they are equal, or differ in shape, text, NaNs or infinities."""
    if expected.shape != found.shape:
        return math.inf
    if expected is found or np.array_equal(expected, found):
        return 0.0
    if not (_is_real(expected) and _is_real(found)):
        return 1.0
    holes = ~(np.isfinite(expected) & np.isfinite(found))
    return (
        None if np.array_equal(expected[holes].astype(float), found[holes].astype(float), equal_nan=True) else math.inf
    )


def without_shared_mask(expected: Array, found: Array) -> tuple[Array, Array]:
    """The two with zeros wherever both are far below zero."""
    if expected.shape != found.shape:
        return expected, found
    masked = (expected < _MASKED) & (found < _MASKED)
    return np.where(masked, 0, expected), np.where(masked, 0, found)


def has_mask(array: Array) -> bool:
    return is_float(array.dtype) and bool((array < _MASKED).any())


def without_mask(array: Array) -> Array:
    """``array`` itself or, if its only large elements are far below zero, a copy with zeros in their place."""
    if has_mask(array) and np.abs(array).max(where=(kept := ~(array < _MASKED)), initial=0) < _UNMASKED:
        return np.where(kept, array, 0)
    return array


def _finite_error(expected: Array, found: Array, noise: float) -> float:
    unit = max(max(float(array.max()), -float(array.min())) for array in (expected, found))
    if not unit:
        return 0.0
    shape = expected.shape or (1,)
    rank = len(shape)
    sums = {axis: np.zeros((3, shape[axis])) for axis in {min(1, rank - 1), rank - 1, *([0] * (rank == 3))}}
    for index, ours, theirs in in_blocks(expected, found):
        for number, block in enumerate((ours, theirs, ours - theirs)):
            squares = np.square(block / unit)
            for axis, total in sums.items():
                total[number, index[axis]] += squares.sum(tuple(other for other in range(rank) if other != axis))
    usual = 1 if rank > 3 else rank - 1  # An image's channels, or a sequence's features.
    return max(
        _worst_channel(total, expected.size // shape[axis], noise / unit, _NEAR_ZERO if axis == usual else 1.0)
        for axis, total in sums.items()
    )


def _worst_channel(sums: Array, count: int, noise: float, near_zero: float) -> float:
    """``sums`` has each channel's sums of squares: of the expected elements, the found ones, and their differences."""
    expected, found, gaps = np.sqrt(sums / count)
    typical = math.sqrt(np.square(expected).mean()) or math.sqrt(np.square(found).mean())
    gaps = np.maximum(gaps - noise, 0)
    ambient = np.median(gaps[expected >= min(typical, expected.max())])
    is_zeroed = (found == 0) & (count >= _FEWEST_ZEROED)
    floor = typical * max(near_zero, count**-0.5)  # A channel of few elements can be small by chance.
    excess = gaps - np.maximum(ROUNDING * typical, np.where(is_zeroed, 0, _STANDS_OUT * ambient))
    are_samples = count < _FEWEST_ZEROED and len(found) > _MOST_SINGLE  # Some of so many are near zero by chance.
    against_itself = excess / np.maximum(expected, floor if are_samples else ROUNDING * typical)
    return float(np.maximum(against_itself, gaps / np.maximum(expected, floor)).max())


def differ_by_ties(expected: Array, found: Array) -> bool:
    """Two honest ways to 8-bit levels part by one level at the few values that lie halfway between two."""
    if expected.shape != found.shape or not expected.size or int(expected.max()) - int(expected.min()) < _FEWEST_LEVELS:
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


def distance(expected: Array, found: Array | None = None) -> float:
    """The root mean square of the differences that are finite, by default those from zero.

    Strings that differ are 1 apart.
    """
    expected, found = in_real_parts(expected), found if found is None else in_real_parts(found)
    if not _is_real(expected):
        return math.sqrt(np.count_nonzero(expected != found) / max(expected.size, 1))
    total = 0.0
    with numpy_silenced():
        for _, ours, theirs in in_blocks(expected, np.broadcast_to(0 if found is None else found, expected.shape)):
            squares = np.square(ours - theirs)
            total += np.sum(squares, where=np.isfinite(squares))
    return math.sqrt(total / max(expected.size, 1))


def overall_error(expected: Array, found: Array, masked: float = _MASKED) -> float:
    """The error's norm over that of ``expected``. Beside moderate numbers, those below ``masked`` are left out."""
    expected, found = in_real_parts(expected), in_real_parts(found)
    if (error := _plain_case(expected, found)) is not None:
        return error
    if without_mask(expected) is not expected and not (is_mask := (expected < masked) & (found < masked)).all():
        expected, found = np.where(is_mask, 0, expected), np.where(is_mask, 0, found)
    gap = distance(expected, found)
    return gap and gap / (distance(expected) or gap)
