"""Evens out the channels of an activation, so that a few large ones do not take all of its 256 levels.

A channel is divided by a factor, and the weights that read it are multiplied by the same, which leaves the
product as it was. That moves some of the rounding error from the activation to the weights. The factors are those
for which the two errors together are estimated to be least.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.passes.int8.layers import Layer

_CHOICES = ((1, 0.25), (1, 0.5), (1, 0.75), (2, 1.0), (4, 0.5), (4, 0.75), (4, 1.0))
"""Channels beyond this multiple of the median channel's peak are divided by this power of their excess."""
_NOTABLE, _GRAVE = 0.02, 0.1
"""The errors worth mending: in general, and where that keeps a convolution's residual from being held in 8 bits."""
_GAIN = 1.3
"""The error must fall by this factor."""


@dataclass(frozen=True)
class Spread:
    """Each channel of a layer's data: the range to keep, in each half of the data, and the mean square."""

    lows: Array
    highs: Array
    power: Array

    @property
    def peaks(self) -> Array:
        return np.maximum(-self.lows, self.highs)


@dataclass(frozen=True)
class Evening:
    """What each channel is divided by. Its range is then widened by ``headroom``, for data that was not seen."""

    factors: Array
    headroom: float = 1.0

    def range_of(self, spread: Spread) -> tuple[float, float]:
        return self.headroom * np.min(spread.lows / self.factors), self.headroom * np.max(spread.highs / self.factors)


@dataclass(frozen=True)
class Balance:
    evening: Evening | None
    error: float
    """The relative error that rounding the data then causes in the layer's result, as an estimate."""


class _Noise:
    """Takes the errors of rounding as independent of each other, and the channels too."""

    def __init__(self, layer: Layer, spread: Spread, limit: int) -> None:
        assert layer.constant is not None
        weight = np.abs(layer.by_channel(layer.constant.array()))
        sizes = np.maximum(weight.max((2, 3)), np.finfo(np.float32).tiny)
        weight /= sizes[..., None, None]
        self.loudness = np.square(sizes, dtype=np.float64)
        self.spread, self.limit, self.taps = spread, limit, weight.shape[3]
        self.peaks, self.squares = weight.max(3), np.square(weight).sum(3)
        self.unit = float(spread.power.max()) or 1.0
        self.signal = self._through(spread.power)

    def _through(self, power: Array) -> Array:
        """What a mean square in each input channel amounts to in each output channel."""
        return (self.squares @ (power / self.unit).astype(np.float32).reshape(len(self.squares), -1, 1))[..., 0]

    def _share(self, noise: Array) -> float:
        """Of the mean output channel, since a norm may enlarge a quiet one, and of the whole, which loud ones rule."""
        if not (is_live := self.signal > 0).any():
            return 0.0
        shares = np.minimum(noise, self.signal)[is_live] / self.signal[is_live]
        return float(shares.mean() + np.average(shares, weights=(self.signal * self.loudness)[is_live])) / 2

    def of_data(self, evening: Evening) -> float:
        low, high = evening.range_of(self.spread)
        steps = (high - low) / 255 * evening.factors
        return self._share(self._through(np.minimum(steps**2 / 12, self.spread.power)))

    def of_weights(self, factors: Array) -> float:
        groups = len(self.peaks)
        steps = (self.peaks * factors.astype(np.float32).reshape(groups, 1, -1)).max(2).astype(float) / self.limit
        power = (self.spread.power / self.unit / factors**2).reshape(groups, -1).sum(1, keepdims=True)
        return self._share(steps**2 / 12 * self.taps * power)


def balance(
    layers: Sequence[Layer], spreads: Mapping[Node, Spread], limit: int, residuals: Collection[Value]
) -> dict[Node, Balance]:
    """For each layer that has a spread. ``limit`` is the largest level of a weight."""
    balances = {}
    for family in _families(layers):
        noises = {layer.node: _Noise(layer, spreads[layer.node], limit) for layer in family if layer.node in spreads}
        shapes = {(layer.data_axis, len(spreads[layer.node].power)) for layer in family if layer.node in spreads}
        evening = None
        if len(noises) == len(family) and len(shapes) == 1:
            is_residual = any(layer.node.inputs[layer.data] in residuals for layer in family)
            evening = _best_evening(list(noises.values()), _GRAVE if is_residual else _NOTABLE)
        for node, noise in noises.items():
            balances[node] = Balance(
                evening, noise.of_data(evening or Evening(np.ones_like(noise.spread.power))) ** 0.5
            )
    return balances


def _best_evening(noises: Sequence[_Noise], notable: float) -> Evening | None:
    def error(evening: Evening) -> float:
        return float(np.mean([noise.of_data(evening) + noise.of_weights(evening.factors) for noise in noises]) ** 0.5)

    halves = np.max([noise.spread.peaks for noise in noises], 0)
    if (plain := error(Evening(np.ones(halves.shape[1])))) < notable or not halves.any(1).all():
        return None
    best = min((_evening(halves, *choice) for choice in _CHOICES), key=error)
    return best if _GAIN * error(best) < plain else None


def _evening(halves: Array, start: float, power: float) -> Evening:
    """Its headroom is how far one half of the data would overshoot a range that was fitted to the other.

    Channels that are large only by chance, as a classifier's features are on a few pictures, so gain nothing. Of the
    two ways round it takes the smaller, because a single batch has its first token in one half alone.
    """

    def factors(peaks: Array) -> Array:
        return np.clip(peaks / (start * np.quantile(peaks[peaks > 0], 0.5, method="lower")), 1, 1e12) ** power

    overshoots = [
        np.max(other / factors(seen)) / np.max(seen / factors(seen)) for seen, other in (halves, halves[::-1])
    ]
    return Evening(factors(halves.max(0)).astype(np.float32), max(1.25, float(min(overshoots))))


def _families(layers: Iterable[Layer]) -> Iterator[list[Layer]]:
    """Layers that share data or a weight take the same factors, so that neither is held twice."""

    def operands(layer: Layer) -> tuple[object, object]:
        return layer.node.inputs[layer.data], (layer.constant or layer.node.inputs[layer.weight], layer.depth_axis)

    readers = defaultdict(list)
    for layer in layers:
        for operand in operands(layer):
            readers[operand].append(layer)
    while readers:
        family, waiting = {}, readers.pop(next(iter(readers)))
        while waiting:
            layer = waiting.pop()
            family[layer.node] = layer
            waiting += [other for operand in operands(layer) for other in readers.pop(operand, ())]
        yield list(family.values())
