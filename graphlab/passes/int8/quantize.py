"""Writes a float graph in ONNX's QDQ form: the user's own nodes, reading tensors that went through 8 bits.

NumPy runs that as written, which simulates the arithmetic; a backend with int8 kernels fuses it.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array
from graphlab.passes.int8 import calibration
from graphlab.passes.int8.calibration import Grid, Observations, channel_peaks, paired_peaks
from graphlab.passes.int8.layers import Layer, Survey
from graphlab.passes.int8.outliers import Spread, balance
from graphlab.passes.int8.placement import choose, place
from graphlab.passes.int8.rewriting import Rewriter, Scheme

_COSTLY = 0.25
"""A layer reads its data in float if rounding that would cause a larger relative error in its result."""
_SAFE = 63
"""No two weights up to this level saturate a 16-bit sum."""


@dataclass(frozen=True)
class Int8Options:
    method: str
    activations: str
    percentile: float
    weight_limit: int
    may_saturate: bool
    """Whether the weights take their whole range, even where that is wrong on a CPU without VNNI."""


class Int8(Scheme):
    precision = "int8"

    def __init__(
        self, graph: Graph, survey: Survey, seen: Observations, excluded: Collection[Node], options: Int8Options
    ) -> None:
        self.graph, self.survey, self.seen, self.options = graph, survey, seen, options
        chains, self.declined = choose(graph, survey, excluded)
        for layer in (chain.layer for chain in chains):
            if layer.node.inputs[layer.data] not in seen.distributions:
                self.declined[layer.node] = "no calibration batch reached it"
            elif not seen.distributions[layer.node.inputs[layer.data]].peak:
                self.declined[layer.node] = "it read only zeros in calibration, which give it no range"
        self.chains = [chain for chain in chains if chain.layer.node not in self.declined]
        self.grids: dict[Value, Grid] = {}
        self.factors: dict[Value, Array] = {}
        """For the values whose channels are evened out, in a shape that broadcasts against them."""
        self.costly: dict[Node, float] = {}
        self._weights: dict[Hashable, tuple[Grid, Constant | None]] = {}
        self._settle_ranges([chain.layer for chain in self.chains])

    def _settle_ranges(self, layers: list[Layer]) -> None:
        options, bounds, spreads = self.options, {}, {}
        for value, seen in self.seen.distributions.items():
            if not seen.peak:
                continue
            most = bounds[value] = calibration.threshold(seen, options.method, options.activations, options.percentile)
            self.grids[value] = calibration.activation_grid(
                max(seen.low, -most), min(seen.high, most), options.activations
            )
        for layer in layers:
            if channels := self.seen.read_by(layer):
                most = bounds[layer.node.inputs[layer.data]]
                spreads[layer.node] = Spread(channels.lows.clip(-most), channels.highs.clip(None, most), channels.power)
        readings = place(self.graph, self.survey, self.chains)
        residuals = {readings[chain.residual] for chain in self.chains if chain.residual in readings}
        for node, found in balance(layers, spreads, options.weight_limit, residuals).items():
            layer = self.survey.layers[node]
            if found.error > _COSTLY:
                self.costly[node] = found.error
            if found.evening and layer.data_axis is not None:
                value = node.inputs[layer.data]
                self.grids[value] = calibration.activation_grid(
                    *found.evening.range_of(spreads[node]), options.activations
                )
                self.factors[value] = found.evening.factors.reshape(-1, *[1] * (-1 - layer.data_axis))

    def factors_for(self, layer: Layer) -> Array | None:
        return None if layer.node in self.costly else self.factors.get(layer.node.inputs[layer.data])

    def weight_key(self, layer: Layer) -> Hashable:
        """Layers that share a weight share their factors too."""
        evened = None if self.factors_for(layer) is None else layer.depth_axis
        return layer.constant or layer.node.inputs[layer.weight], layer.scale_axis, evened

    def weight(self, layer: Layer) -> tuple[Grid, Constant | None]:
        """Its grid, and its levels unless it is an input."""
        limit, may_saturate = self.options.weight_limit, self.options.may_saturate
        is_paired = (
            limit > _SAFE
            and not may_saturate
            and bool(layer.constant)
            and None not in (layer.scale_axis, layer.depth_axis)
        )
        limit = limit if may_saturate or is_paired else min(limit, _SAFE)
        if not layer.constant:
            return calibration.weight_grid(self.seen.peaks[layer.node], limit), None
        if (key := self.weight_key(layer)) not in self._weights:
            array, factors = layer.constant.array(), self.factors_for(layer)
            array = array if factors is None else layer.scaled(array, factors)
            peaks = paired_peaks(layer.by_channel(array)) if is_paired else channel_peaks(array, layer.scale_axis)
            grid = calibration.weight_grid(peaks, limit)
            levels = calibration.weight_levels(
                array, grid, layer.scale_axis, limit, None if may_saturate else self._usual(layer, array)
            )
            self._weights[key] = grid, Constant.of(levels)
        return self._weights[key]

    def _usual(self, layer: Layer, weight: Array) -> Array:
        """The mean and the variance of what each weight of an output channel multiplies.

        The pixels under a window are alike, so there the plain sum of the errors matters, whatever their mean.
        """
        channels, factors = self.seen.read_by(layer), self.factors_for(layer)
        if not channels or layer.scale_axis is None or layer.by_channel(weight).shape[2:] != (len(channels.mean), 1):
            return np.array([1, 1e-3], np.float32)
        means, squares = (channels.mean, channels.power)
        if factors is not None:
            means, squares = means / factors.ravel(), squares / factors.ravel() ** 2
        unit = squares.max() or 1.0
        return np.array([means / unit**0.5, np.maximum(squares - means**2, 0) / unit], np.float32)

    def quantized(self, spared: Mapping[Node, str], *notes: str) -> Graph:
        writer = _Writer(self, spared)
        summary, *details = writer.notes()
        return writer.rewritten(summary, *notes, *details)


class _Writer(Rewriter):
    def __init__(self, scheme: Int8, spared: Mapping[Node, str]) -> None:
        super().__init__(scheme.graph, {**scheme.declined, **spared})
        self.scheme, survey = scheme, scheme.survey
        chains = [chain for chain in scheme.chains if chain.layer.node not in spared]
        self.layers = {chain.layer.node: chain.layer for chain in chains}
        uneven = {*scheme.factors, *(node.inputs[survey.layers[node].data] for node in scheme.costly)}
        self.readings = place(scheme.graph, survey, [x for x in chains if x.layer.node not in scheme.costly], uneven)
        weights = {node.inputs[layer.weight]: layer for node, layer in self.layers.items() if layer.constant}
        self.shape_readings = {
            (node, node.inputs.index(weight)): layer
            for weight, layer in weights.items()
            for node in weight.consumers
            if survey.reads_types_only(node)
        }
        """Where a layer's weight is read for its shape alone, which is no reason to keep the float one."""
        self.rounded: dict[Hashable, Value] = {}

    def visit(self, node: Node) -> None:
        inputs = list(map(self.value, node.inputs))
        if layer := self.layers.get(node):
            inputs[layer.weight] = self.weight(layer)
        for position, value in enumerate(node.inputs):
            if owner := self.shape_readings.get((node, position)):
                inputs[position] = self.weight(owner)
            calibrated = self.readings.get((node, position))
            if calibrated and calibrated in self.scheme.grids:
                if (value, calibrated) not in self.rounded:
                    evened = self.evened(node, value) if calibrated in self.scheme.factors else self.value(value)
                    self.rounded[value, calibrated] = self.round(node, value, evened, self.scheme.grids[calibrated])
                inputs[position] = self.rounded[value, calibrated]
        self.copy(node, inputs)

    def evened(self, reader: Node, value: Value) -> Value:
        stem = value.name or reader.name
        factors = self.store(value, f"{stem}_factors", Constant.of(1 / self.scheme.factors[value]))
        return self.add(reader, "Mul", f"{stem}_evened", (self.value(value), factors), {})

    def weight(self, layer: Layer) -> Value:
        value = layer.node.inputs[layer.weight]
        if (key := (value, self.scheme.weight_key(layer))) not in self.rounded:
            grid, levels = self.scheme.weight(layer)
            self.rounded[key] = self.round(layer.node, value, levels or self.value(value), grid, layer.scale_axis)
        return self.rounded[key]

    def round(self, reader: Node, value: Value, given: Value | Constant, grid: Grid, axis: int | None = None) -> Value:
        """``value`` after its trip through 8 bits. It is ``given`` as real numbers, or as a constant of levels."""
        stem = value.name or reader.name
        scale = self.store(value, f"{stem}_scale", Constant.literal(grid.scale))
        zero_point = self.store(value, f"{stem}_zero_point", Constant.literal(grid.zero_point))
        attrs = {} if axis is None else {"axis": axis}
        if isinstance(given, Constant):
            quantized = self.store(value, f"{stem}_quantized", given)
        else:
            quantized = self.add(reader, "QuantizeLinear", f"{stem}_quantized", (given, scale, zero_point), attrs)
        return self.add(reader, "DequantizeLinear", f"{stem}_dequantized", (quantized, scale, zero_point), attrs)

    def notes(self) -> Iterator[str]:
        layers, limit = self.layers.values(), self.scheme.options.weight_limit
        yield f"{len(layers)} of {len(layers) + len(self.declined)} float layers became int8, with weights in ±{limit}."
        if layers and self.scheme.options.may_saturate:
            yield "On an x86 CPU without VNNI, onnxruntime's products of such weights saturate; the default is safe."
        if evened := sum(self.scheme.factors_for(layer) is not None for layer in layers):
            yield f"Outlier channels were scaled down before {counted(evened, 'layer')}, and their weights scaled up."
        if added := sum(chain.residual in self.readings for chain in self.scheme.chains):
            yield f"Between convolutions, the residual is read in 8 bits by {counted(added, 'addition')}."
        if supplied := sum(layer.constant is None for layer in layers):
            yield f"The weights of {supplied} are inputs, so each run rounds them again; parameters are faster."
        for node, error in self.scheme.costly.items():
            if node in self.layers:
                yield f"{node.title} reads its data in float: 8 bits would change its result by about {error:.0%}."
