"""What a tensor held over a data set, in constant memory, and the 8-bit range that suits it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from graphlab.ir.node import Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, in_real_parts
from graphlab.passes.int8.layers import Layer

_MANTISSA_BITS = 23
_ENTROPY_BINS = 2048
_LOUDEST_ROW = 16


class Distribution:
    """The extremes of a stream of arrays, and a histogram of their magnitudes.

    A bin is the float32 values that share an exponent and the first ``precision`` bits of the mantissa. So the
    bins never move, whatever arrives later, and an outlier costs the other values no resolution.
    """

    def __init__(self, precision: int = 0) -> None:
        self.low, self.high = math.inf, -math.inf
        self.count = self.zeros = self.nans = self.infinities = 0
        self._shift = _MANTISSA_BITS - precision
        self._counts = np.zeros(256 << precision, np.int64)

    def add(self, array: Array) -> None:
        flat = in_real_parts(array).ravel(order="K")
        self.count += flat.size
        if flat.size and not (np.isfinite(flat.min()) and np.isfinite(flat.max())):
            self.nans += int(np.isnan(flat).sum())
            self.infinities += int(np.isinf(flat).sum())
            flat = flat[np.isfinite(flat)]
        if not flat.size:
            return
        self.low, self.high = min(self.low, float(flat.min())), max(self.high, float(flat.max()))
        with numpy_silenced():
            magnitudes = np.abs(flat.astype(np.float32, copy=False))
        counts = np.bincount(magnitudes.view(np.int32) >> self._shift)
        zeros = int(np.count_nonzero(flat == 0))
        counts[0] -= zeros
        self.zeros += zeros
        self._counts[: len(counts)] += counts

    @property
    def peak(self) -> float:
        """The largest finite magnitude."""
        return max(-self.low, self.high, 0.0)

    def share_below(self, magnitudes: Array) -> Array:
        """The share of the finite, nonzero values that are smaller than each of ``magnitudes``."""
        edges, totals = self._cumulative()
        return np.interp(magnitudes, edges, totals / max(totals[-1], 1))

    def magnitude_at(self, share: float) -> float:
        """The magnitude that ``share`` of the finite, nonzero values do not exceed."""
        edges, totals = self._cumulative()
        return float(edges[np.searchsorted(totals, share * totals[-1])])

    def _cumulative(self) -> tuple[Array, Array]:
        used = len(np.trim_zeros(self._counts, "b"))
        edges = (np.arange(used, dtype=np.int32) << self._shift).view(np.float32)
        return np.append(edges.astype(np.float64), self.peak), np.append(0, self._counts[:used].cumsum())


class Channels:
    """The extremes, the mean and the mean square of each channel, over a stream of arrays.

    The extremes are kept for two halves of the data, which shows how well one half foretells the other.
    A language model's first token can be a thousand times as large as the rest. So that the mean squares describe
    the usual row, none counts for more than a few of those.
    """

    def __init__(self, axis: int, size: int) -> None:
        self.axis = axis
        self.lows, self.highs = np.zeros((2, size)), np.zeros((2, size))
        self._sums, self._squares = np.zeros((2, size))
        self._rows = self._arrays = 0

    def add(self, array: Array) -> None:
        rows = np.moveaxis(array, self.axis, -1).reshape(-1, array.shape[self.axis])
        for half, part in [(self._arrays % 2, rows)] if self._arrays else enumerate(np.array_split(rows, 2)):
            self.lows[half] = np.minimum(self.lows[half], part.min(0, initial=0))
            self.highs[half] = np.maximum(self.highs[half], part.max(0, initial=0))
        self._arrays += 1
        squares = np.square(rows, dtype=np.float64)
        totals = squares.sum(1)
        if totals.any():
            most = _LOUDEST_ROW * np.median(totals[totals > 0])
            totals = most / np.maximum(totals, most)
        self._squares += totals @ squares
        self._sums += totals.astype(rows.dtype) @ rows
        self._rows += len(rows)

    @property
    def mean(self) -> Array:
        return self._sums / self._rows

    @property
    def power(self) -> Array:
        return self._squares / self._rows


@dataclass(frozen=True)
class Observations:
    """What calibration saw. A value that no batch reached has no entry."""

    distributions: Mapping[Value, Distribution]
    channels: Mapping[tuple[Value, int | None], Channels]
    peaks: Mapping[Node, Array]
    """For a layer whose weight is an input, the largest magnitude in each output channel."""

    def read_by(self, layer: Layer) -> Channels | None:
        return self.channels.get((layer.node.inputs[layer.data], layer.data_axis)) if layer.has_channels else None


def _by_entropy(distribution: Distribution, levels: int) -> float:
    """The threshold whose ``levels`` steps lose the least information, by Kullback-Leibler divergence.

    Exact zeros are left out. Every threshold keeps them, and after a relu their spike would drown the rest.
    """
    edges = np.linspace(0, distribution.peak, _ENTROPY_BINS + 1)
    histogram = np.diff(distribution.share_below(edges))
    # Clipping a large share of the values into one bin looks lossless to the divergence, and is not.
    fewest = max(levels, int(np.searchsorted(edges, distribution.magnitude_at(0.99))))
    kept = min(range(_ENTROPY_BINS, fewest - 1, -8), key=lambda bins: _divergence(histogram, bins, levels))
    return float(edges[kept])


def _divergence(histogram: Array, bins: int, levels: int) -> float:
    kept = histogram[:bins]
    clipped = kept.copy()
    clipped[-1] += histogram[bins:].sum()
    level, occupied = np.arange(bins) * levels // bins, clipped > 0
    spread = np.bincount(level, kept) / np.maximum(np.bincount(level, occupied), 1)
    quantized = np.maximum(spread[level[occupied]], 1e-12)
    return float((clipped[occupied] * np.log(clipped[occupied] * quantized.sum() / quantized)).sum())


_THRESHOLDS: Mapping[str, Callable[[Distribution, int, float], float]] = {
    "minmax": lambda distribution, levels, percentile: distribution.peak,
    "percentile": lambda distribution, levels, percentile: distribution.magnitude_at(percentile / 100),
    "entropy": lambda distribution, levels, percentile: _by_entropy(distribution, levels),
}
METHODS = tuple(_THRESHOLDS)
ACTIVATIONS = ("auto", "signed", "unsigned")


@dataclass(frozen=True)
class Grid:
    """The values ``(level - zero_point) * scale``, for the levels that the dtype of ``zero_point`` holds."""

    scale: Array
    zero_point: Array


def threshold(distribution: Distribution, method: str, activations: str, percentile: float) -> float:
    """The magnitude beyond which values are clipped."""
    levels = 128 if activations == "signed" or distribution.low < 0 else 256
    return _THRESHOLDS[method](distribution, levels, percentile) if distribution.peak else 0.0


def activation_grid(low: float, high: float, activations: str) -> Grid:
    """A signed grid is symmetric. An unsigned one makes room for negative values by its zero point, and wastes none."""
    low, high = min(low, 0.0), max(high, 0.0)
    if activations == "signed":
        return Grid(_scale(max(-low, high), 127), np.array(0, np.int8))
    scale = _scale(high - low, 255)
    return Grid(scale, np.array(np.rint(-low / scale), np.uint8))


def channel_peaks(weight: Array, axis: int | None) -> Array:
    return np.abs(weight).max(tuple(other for other in range(weight.ndim) if other != axis), initial=0)


def paired_peaks(by_channel: Array) -> Array:
    """For each output channel, the largest magnitude of a weight, or of two that a CPU without VNNI adds in 16 bits.

    onnxruntime pairs neighbouring input channels, tap by tap. No sum saturates if no such pair exceeds 128.
    """
    rows = by_channel.swapaxes(2, 3).reshape(by_channel.shape[0] * by_channel.shape[1], math.prod(by_channel.shape[2:]))
    pairs = rows[:, :-1:2] + rows[:, 1::2]
    return np.maximum(channel_peaks(rows, 0), channel_peaks(pairs, 0))


def weight_grid(peaks: Array, limit: int) -> Grid:
    """A symmetric grid for each channel, on which its largest magnitude is level ``limit``."""
    return Grid(_scale(peaks, limit), np.zeros(np.shape(peaks), np.int8))


def weight_levels(weight: Array, grid: Grid, axis: int | None, limit: int, usual: Array | None) -> Array:
    """The nearest levels, or those on which each channel's rounding errors cancel on the ``usual`` data.

    That is the mean and the variance of what each of a channel's weights multiplies. Errors that do not cancel shift
    the channel's every result. The weights that take their other neighbour do most for that at the least added noise.
    """
    channels = weight[None] if axis is None else np.moveaxis(weight, axis, 0)
    exact = channels.reshape(len(channels), math.prod(channels.shape[1:])) / grid.scale.reshape(-1, 1)
    levels = np.rint(exact)
    if usual is not None:
        means, variances = usual
        errors = levels - exact
        surplus = (errors * means).sum(1, keepdims=True)
        steps = np.sign(errors)
        with numpy_silenced():
            prices = (1 - 2 * np.abs(errors)) * (variances / np.abs(means))
        prices[(steps * means * surplus <= 0) | (np.abs(levels - steps) > limit)] = np.inf
        order = prices.argsort(1)
        gains = np.take_along_axis(np.broadcast_to(np.abs(means), levels.shape), order, 1)
        remaining = np.abs(surplus) - gains.cumsum(1) + gains / 2
        is_moved = np.zeros(levels.shape, bool)
        np.put_along_axis(is_moved, order, np.take_along_axis(prices, order, 1) < 2 * remaining, 1)
        levels -= steps * is_moved
    levels = levels.reshape(channels.shape)
    return np.ascontiguousarray(levels[0] if axis is None else np.moveaxis(levels, 0, axis), np.int8)


def _scale(span: Array, steps: int) -> Array:
    """A tensor of zeros fits any scale, and is given that of a span of 1."""
    scale = np.where(span > 0, span, 1.0) / steps
    return np.asarray(np.maximum(scale, np.finfo(np.float32).tiny), np.float32)
