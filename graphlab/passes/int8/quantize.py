"""Writes a float graph in ONNX's QDQ form: the user's own nodes, reading tensors that went through 8 bits.

NumPy runs that as written, which simulates the arithmetic; a backend with int8 kernels fuses it. The inputs and
outputs stay as they were, and every copied node has the float one as its origin.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier, needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.registry import operators
from graphlab.passes.int8.calibration import Grid, weight_grid, weight_levels
from graphlab.passes.int8.layers import Layer
from graphlab.passes.int8.placement import Placement

LEFT_IN_FLOAT = "left in float"
"""The annotation that holds the reason."""


def channel_peaks(weight: Array, axis: int | None) -> Array:
    return np.abs(weight).max(tuple(other for other in range(weight.ndim) if other != axis), initial=0)


def quantize(
    graph: Graph, placement: Placement, grids: Mapping[Value, Grid], peaks: Mapping[Node, Array], weight_limit: int
) -> Graph:
    """``grids`` is for the values that were calibrated, and ``peaks`` for the layers whose weight is an input."""
    quantizer = _Quantizer(graph, placement, grids, peaks, weight_limit)
    return quantizer.graph(graph)


class _Quantizer(Copier):
    def __init__(
        self, root: Graph, placement: Placement, grids: Mapping[Value, Grid], peaks: Mapping[Node, Array], limit: int
    ) -> None:
        super().__init__()
        self.root, self.grids, self.peaks, self.limit = root, grids, peaks, limit
        self.readings, self.layers = placement.readings, dict(placement.layers)
        self.shape_readings, self.declined = placement.shape_readings, dict(placement.declined)
        self.rounded: dict[tuple[Value, Value | int | None], Value] = {}
        self.parameters: list[Value] = []
        self.names = {value.name for node in root.walk() for value in node.inputs + node.outputs}
        self.names.update(node.name for node in root.walk())

    def visit(self, node: Node) -> None:
        inputs = list(map(self.value, node.inputs))
        layer = self.layers.get(node)
        if layer and node.inputs[layer.data] not in self.grids:
            self.declined[node] = "no calibration batch reached it"
            del self.layers[node]
        elif layer:
            inputs[layer.weight] = self.weight(layer)
        for position, value in enumerate(node.inputs):
            if owner := self.shape_readings.get((node, position)):
                inputs[position] = self.weight(owner)
            calibrated = self.readings.get((node, position))
            if calibrated and calibrated in self.grids:
                if (value, calibrated) not in self.rounded:
                    self.rounded[value, calibrated] = self.round(node, value, self.grids[calibrated])
                inputs[position] = self.rounded[value, calibrated]
        annotations = {key: text for key, text in (node.annotations or {}).items() if key != LEFT_IN_FLOAT}
        if node in self.declined:
            annotations[LEFT_IN_FLOAT] = self.declined[node]
        self.copy(node, inputs, annotations=annotations or None)

    def weight(self, layer: Layer) -> Value:
        node, axis = layer.node, layer.axis
        value = node.inputs[layer.weight]
        if (value, axis) not in self.rounded:
            array = layer.constant.array() if layer.constant else None
            grid = weight_grid(self.peaks[node] if array is None else channel_peaks(array, axis), self.limit)
            levels = None if array is None else weight_levels(array, grid, axis, self.limit)
            self.rounded[value, axis] = self.round(node, value, grid, axis, levels)
        return self.rounded[value, axis]

    def round(self, reader: Node, value: Value, grid: Grid, axis: int | None = None, levels: Array = None) -> Value:
        """``value`` after its trip through 8 bits. A weight whose ``levels`` are known is stored as those."""
        stem = value.name or reader.name
        scale = self.store(value, f"{stem}_scale", grid.scale)
        zero_point = self.store(value, f"{stem}_zero_point", grid.zero_point)
        attrs = {} if axis is None else {"axis": axis}
        if levels is None:
            inputs = self.value(value), scale, zero_point
            quantized = self.add(reader, "QuantizeLinear", f"{stem}_quantized", inputs, attrs)
        else:
            quantized = self.store(value, f"{stem}_quantized", levels)
        return self.add(reader, "DequantizeLinear", f"{stem}_dequantized", (quantized, scale, zero_point), attrs)

    def store(self, beside: Value, name: str, array: Array) -> Value:
        """A parameter of the graph. A body has none of its own, and holds a constant."""
        if beside.graph is not self.root:
            return Value.holding(Constant.of(array), self.fresh(name))
        self.parameters.append(Value.holding(Constant.of(array), self.fresh(name), "parameter"))
        return self.parameters[-1]

    def add(self, reader: Node, op: str, name: str, inputs: tuple[Value, ...], attrs: Mapping[str, Any]) -> Value:
        name = self.fresh(name)
        node = Node(operators("onnx")[op], inputs, attrs, name, scope=reader.scope, source=reader.source)
        self.nodes.append(node.producing([Value(name)]))
        return node.outputs[0]

    def fresh(self, stem: str) -> str:
        name, number = stem, len(self.names)
        while name in self.names:
            name, number = f"{stem}_{number}", number + 1
        self.names.add(name)
        return name

    def finish(self, like: Graph, leaves: Iterable[Value]) -> Graph:
        """Drop the float weights that nothing reads any more, and the nodes that only prepared them."""
        outputs = [self.value(value) for value in like.output_values]
        unread = [self.value(value) for node in like.nodes for value in node.outputs if not value.consumers]
        self.nodes = needed_nodes(self.nodes, [*outputs, *unread])
        if like is not self.root:
            return super().finish(like, leaves)
        read = {*outputs, *(value for node in self.nodes for value in node.inputs), *map(self.value, like.examples)}
        kept = [leaf for leaf in leaves if leaf in read or not (leaf.constant and leaf.origins[0].value.consumers)]
        graph = super().finish(like, [*kept, *self.parameters])
        graph.notes += self.notes()
        return graph

    def notes(self) -> tuple[str, ...]:
        total = len(self.layers) + len(self.declined)
        notes = [f"{len(self.layers)} of {total} float layers became int8, with weights in ±{self.limit}."]
        if supplied := sum(layer.constant is None for layer in self.layers.values()):
            notes.append(f"The weights of {supplied} are inputs, so each run rounds them again; parameters are faster.")
        in_float = (node for node in self.root.walk() if node in self.declined)
        return *notes, *(f"{node.title} was left in float: {self.declined[node]}." for node in in_float)
