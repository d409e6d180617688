"""Finds the layers that int8 can speed up, in any dialect, from the core operators that each node lowers to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, TensorType, is_float, is_half
from graphlab.ops.registry import Primitive
from graphlab.ops.tensor import Tensor
from graphlab.passes.lower import Options, lower

NO_WEIGHT = "neither of the tensors that it multiplies is a weight matrix"
_PRODUCTS = ("attention", "conv", "conv_transpose", "matmul")
_CHANNEL_AXES = {("conv", 1): 0, ("matmul", 1): -1, ("matmul", 0): -2}
"""For each operand that can be a weight, best first, the axis along which it makes output channels."""
_SUMMED_AXES = {"conv": (1, 1), "matmul": (-1, -2)}


@dataclass(frozen=True)
class Layer:
    """A node that multiplies its input number ``data`` by its input number ``weight``."""

    node: Node
    data: int
    weight: int
    axis: int | None
    """The weight's axis of output channels, if it has one."""
    constant: Constant | None
    """The weight, unless the caller supplies it with each run."""
    product: Node
    """The core node that multiplies them."""
    data_axis: int | None
    depth_axis: int | None
    """The axes of input channels: the data's, counted from its end, and the weight's."""

    @property
    def is_convolution(self) -> bool:
        return self.product.op == "conv"

    @property
    def scale_axis(self) -> int | None:
        """The weight's axis along which int8's scales vary. onnxruntime takes just one for a stack of matrices."""
        is_stack = not self.is_convolution and self.constant is not None and self.constant.type.ndim > 2
        return None if is_stack else self.axis

    @property
    def has_channels(self) -> bool:
        """Whether the weight is known, and so is the input channel that each of its elements multiplies."""
        return self.constant is not None and None not in (self.axis, self.data_axis, self.depth_axis)

    def by_channel(self, weight: Array) -> Array:
        """The weight as groups × output channels × input channels × the rest."""
        assert self.axis is not None and self.depth_axis is not None
        moved = np.moveaxis(weight, (self.axis, self.depth_axis), (0, 1))
        groups = self.product.attrs.get("groups", 1)
        return moved.reshape(groups, len(moved) // groups, moved.shape[1], prod(moved.shape[2:]))

    def scaled(self, weight: Array, factors: Array) -> Array:
        """The weight, with what multiplies each input channel multiplied by that channel's factor."""
        assert self.axis is not None and self.depth_axis is not None
        grouped = self.by_channel(weight)
        shape = np.moveaxis(weight, (self.axis, self.depth_axis), (0, 1)).shape
        scaled = (grouped * factors.reshape(len(grouped), 1, -1, 1)).reshape(shape)
        return np.moveaxis(scaled, (0, 1), (self.axis, self.depth_axis))


class Survey:
    """What each node of a graph does. ``tensors`` has the user's values as one lowering of the graph gave them."""

    def __init__(self, graph: Graph, tensors: Mapping[Value, Tensor]) -> None:
        self.tensors = tensors
        self.layers: dict[Node, Layer] = {}
        self.declined: dict[Node, str] = {}
        """The products that cannot be quantized, with the reason."""
        self._work: dict[Node, list[Node]] = {}
        self._supplied = {leaf: leaf for leaf in graph.leaves if not self.is_constant(leaf)}
        for node in graph.walk():
            self._follow_supplied(node)
            if not node.bodies and any(core.op in _PRODUCTS for core in self.work(node)):
                self._examine(node)

    def decline(self, node: Node, reason: str) -> None:
        self.layers.pop(node, None)
        self.declined[node] = reason

    def is_constant(self, value: Value) -> bool:
        return bool(value.constant) or (value in self.tensors and self.tensors[value].is_constant)

    def work(self, node: Node) -> list[Node]:
        """The core nodes that ``node`` computes with, views aside, if its matrices are taken to vary."""
        if node not in self._work:
            lowered = None if self._is_folded(node) else self._lower(node)
            self._work[node] = [core for core in lowered.walk() if not _is_view(core)] if lowered else []
        return self._work[node]

    def readers(self, value: Value) -> list[Node]:
        """The consumers of a varying value, but for those that ask only for its shape or dtype."""
        return [node for node in value.consumers if not self._is_folded(node)]

    def reads_types_only(self, node: Node) -> bool:
        """Whether the node's result is the same whatever its matrices hold."""
        lowered = self._lower(node) if self._is_folded(node) else None
        outputs = lowered.output_values if lowered else ()
        return bool(outputs) and all(value.constant for value in outputs)

    def _lower(self, node: Node) -> Graph | None:
        if node.bodies or not all(value in self.tensors for value in node.inputs):
            return None
        known: dict[Value, TensorType | Constant] = {}
        for value in node.inputs:
            tensor = self.tensors[value]
            is_matrix = tensor.ndim > 1 and tensor.dtype.kind == "f"
            known[value] = tensor.type if is_matrix else tensor.value.constant or tensor.type
        return lower([node], known, node.outputs, Options(tolerant=True)).graph

    def _is_folded(self, node: Node) -> bool:
        return all(map(self.is_constant, node.outputs))

    def _follow_supplied(self, node: Node) -> None:
        """Track the graph's inputs through views and into bodies: a weight may be among them."""
        for body in node.bodies:
            for leaf, port in zip(body.graph.input_values, body.ports, strict=True):
                if port.role == "captured" and port.source is not None and node.inputs[port.source] in self._supplied:
                    self._supplied[leaf] = self._supplied[node.inputs[port.source]]
        varying = [value for value in node.inputs if not self.is_constant(value)]
        if not node.bodies and len(varying) == 1 and varying[0] in self._supplied and not self.work(node):
            self._supplied.update(dict.fromkeys(node.outputs, self._supplied[varying[0]]))

    def _examine(self, node: Node) -> None:
        work = self.work(node)
        product, *others = (core for core in work if core.op in _PRODUCTS)
        operands = [input_behind(node, value) for value in product.inputs]
        if any(core.op == "dequantize" for core in work) or all(self._is_dequantized(node, at) for at in operands):
            return
        dtypes = [self.tensors[value].dtype for value in node.inputs]
        if any(
            self.is_constant(x) and self.tensors[x].ndim > 1 and self.tensors[x].dtype == np.uint8 for x in node.inputs
        ):
            return  # Its weight is packed already.
        if others or any(core.bodies for core in work):
            self.declined[node] = "its products are inside it, where their inputs cannot be quantized one by one"
        elif product.op == "conv_transpose":
            self.declined[node] = "int8 is for convolutions and matrix products, and it is a deconvolution"
        elif (dtype := next(filter(is_half, dtypes), product.inputs[0].type.dtype)) != np.float32:
            if is_float(dtype):
                self.declined[node] = f"it computes in {dtype}, and only float32 is quantized"
        elif layer := self._as_layer(node, product, operands):
            if not self.tensors[node.inputs[layer.weight]].size:
                self.declined[node] = "its weight is empty"
            elif layer.constant and not np.isfinite(layer.constant.array()).all():
                self.declined[node] = "its weight holds a NaN or an infinity"
            else:
                self.layers[node] = layer
        else:
            self.declined[node] = NO_WEIGHT

    def _is_dequantized(self, node: Node, position: int | None) -> bool:
        producer = None if position is None else node.inputs[position].producer
        return producer is not None and producer.op == "DequantizeLinear"

    def _as_layer(self, node: Node, product: Node, operands: list[int | None]) -> Layer | None:
        layers = []
        for (op, side), axis in _CHANNEL_AXES.items():
            weight, data = operands[side], operands[1 - side]
            if op != product.op or weight is None or data is None or weight == data:
                continue
            tensor, operand = self.tensors[node.inputs[weight]], product.inputs[side]
            leaf = self._supplied.get(node.inputs[weight])
            is_supplied = leaf not in (None, self._supplied.get(node.inputs[data])) and side == 1
            is_supplied &= op == "conv" or tensor.ndim == 2
            if (tensor.is_constant or is_supplied) and not self.is_constant(node.inputs[data]):
                found = _source_axis(operand, axis % operand.type.ndim)
                summed = [
                    _source_axis(x, at % x.type.ndim) for x, at in zip(product.inputs, _SUMMED_AXES[op], strict=True)
                ]
                across, depth = summed[1 - side], summed[side]
                across = None if across is None else across - self.tensors[node.inputs[data]].ndim
                layers.append(Layer(node, data, weight, found, tensor.value.constant, product, across, depth))
        return min(layers, key=lambda layer: layer.constant is None, default=None)


def _is_view(core: Node) -> bool:
    return isinstance(core.operator, Primitive) and core.operator.is_view


def input_behind(node: Node, operand: Value) -> int | None:
    """The position of the input of ``node`` that a core operand is a rearrangement of."""
    while operand.producer and (_is_view(operand.producer) or operand.producer.op == "place"):
        operand = operand.producer.inputs[0]
    equal = {origin.value for origin in operand.origins}
    return next((position for position, value in enumerate(node.inputs) if value in equal), None)


def _source_axis(operand: Value, axis: int) -> int | None:
    """The axis that ``axis`` of ``operand`` was, before it was transposed or reshaped."""
    while producer := operand.producer:
        shape, operand = operand.type.shape, producer.inputs[0]
        if producer.op == "transpose":
            axis = producer.attrs["axes"][axis]
        elif producer.op == "reshape":
            places = [(prod(operand.type.shape[:index]), size) for index, size in enumerate(operand.type.shape)]
            if (place := (prod(shape[:axis]), shape[axis])) not in places:
                return None
            axis = places.index(place)
        elif operand.type.ndim != len(shape) or operand.type.shape[axis] != shape[axis]:
            return None
    return axis
