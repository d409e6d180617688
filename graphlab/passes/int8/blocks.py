"""Writes matrix products as ``MatMulNBits``, whose weights have 4 bits, and a scale and zero point for each block."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from graphlab.dialects.onnx.definition import MICROSOFT, dialect_of
from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.registry import operators
from graphlab.passes.int8.calibration import Observations
from graphlab.passes.int8.layers import Layer, Survey, input_behind
from graphlab.passes.int8.placement import choose
from graphlab.passes.int8.rewriting import Rewriter, Scheme

BLOCK_SIZES = (16, 32, 64, 128, 256)
_TOP = 15
_SPANS = (15, 14, 14.5, 15.5, 16, 16.5, 17, 18)
"""The numbers of steps that a block's range is tried as. More than 15 clip its ends."""
_CACHED = 1 << 16
_NEGLIGIBLE = 0.25
"""The mean square error that rounding the data may add, as a share of the weights' own."""


@dataclass(frozen=True)
class _Packed:
    levels: Constant
    scales: Constant
    zero_points: Constant
    accuracy_level: int
    """4 lets onnxruntime round the data to int8, for its fastest kernel."""


def fitted(blocks: Array, importance: Array) -> tuple[Array, Array, Array]:
    """The levels, scales and zero points of blocks × rows × columns, with the least error weighted by the rows'."""
    tiny = np.finfo(np.float32).tiny
    low, high = np.minimum(blocks.min(1, keepdims=True), 0), np.maximum(blocks.max(1, keepdims=True), 0)
    width = np.maximum(high - low, tiny)
    unit, start, weights = blocks / width, -low / width, importance[:, None]

    def steps(span: Array) -> tuple[Array, Array]:
        zero = np.clip(np.rint(start * span - (span - _TOP) / 2), 0, _TOP)
        return np.minimum(np.maximum(np.rint(unit * span), -zero), _TOP - zero), zero

    errors, scales = [], []
    for span in _SPANS:
        counts = steps(np.float32(span))[0]
        scales.append(weights @ (unit * counts) / np.maximum(weights @ np.square(counts), tiny))
        errors.append(weights @ np.square(unit - counts * scales[-1]))
    best = np.argmin(errors, 0)
    counts, zero = steps(np.array(_SPANS, np.float32)[best])
    return (counts + zero).astype(np.uint8), np.choose(best, scales) * width, zero.astype(np.uint8)


def _in_pairs(levels: Array) -> Array:
    """Two to a byte along the last axis, the first in the low bits."""
    even = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, levels.shape[-1] % 2)])
    return np.ascontiguousarray(even[..., ::2] | even[..., 1::2] << 4)


def _pack(matrix: Array, power: Array | None, size: int) -> _Packed:
    """``power`` is the mean square of the data that each row of the matrix multiplies."""
    padding, columns = -len(matrix) % size, matrix.shape[1]
    is_seen = power is not None and power.any()
    shares = power / power.max() if power is not None and is_seen else np.ones(len(matrix))
    shares = np.pad(shares, (0, padding)).astype(np.float32).reshape(-1, size)
    importance = shares + 0.1 * np.median(shares, 1, keepdims=True) + 1e-20  # A channel may wake on other data.
    importance /= importance.max(1, keepdims=True)
    blocks = np.pad(np.ascontiguousarray(matrix), ((0, padding), (0, 0))).reshape(-1, size, columns)
    step = max(1, _CACHED // (size * columns))
    parts = [fitted(blocks[at : at + step], importance[at : at + step]) for at in range(0, len(blocks), step)]
    levels, scales, zeros = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    errors = (levels - zeros.astype(np.float32)) * scales - blocks
    of_weights = np.einsum("brc,brc,br->", errors, errors, shares, dtype=float)
    of_data = np.einsum("brc,brc,b->", blocks, blocks, shares.sum(1), dtype=float) / (12 * 127**2)
    packed = _in_pairs(levels.transpose(2, 0, 1)), scales[:, 0].T.ravel(), _in_pairs(zeros[:, 0].T).ravel()
    accuracy_level = 4 if is_seen and of_data < _NEGLIGIBLE * of_weights else 0
    return _Packed(Constant.of(packed[0]), Constant.of(packed[1]), Constant.of(packed[2]), accuracy_level)


@dataclass(frozen=True)
class _Dense:
    """A layer that is its data, perhaps flattened, times a matrix, plus the input at position ``bias``."""

    layer: Layer
    flattens: bool
    bias: int | None
    adds_apart: bool
    """Whether that input may have a row for each of the data's, which the kernel cannot add."""


def _as_dense(layer: Layer, survey: Survey) -> _Dense | None:
    node, product = layer.node, layer.product
    if len(node.outputs) > 1 or (layer.depth_axis, layer.axis) not in ((0, 1), (1, 0)) or not layer.constant:
        return None
    shape, data = layer.constant.type.shape, product.inputs[0]
    depth, width = shape if layer.axis else shape[::-1]
    while data.producer and data.producer.op in ("reshape", "identity"):
        data = data.producer.inputs[0]
    if data.producer or input_behind(node, data) != layer.data or len(shape) != 2:
        return None
    result, bias, adds_apart = product.outputs[0], None, False
    while result.consumers:
        step = result.consumers[0]
        if step.op == "add" and bias is None:
            added = step.inputs[step.inputs[0] is result]
            held = [survey.tensors[value].value.constant for value in node.inputs]
            bias = (
                held.index(added.constant) if added.constant and added.constant in held else input_behind(node, added)
            )
            if bias is None:
                return None
            whole = survey.tensors[node.inputs[bias]]
            is_row = added.type.shape[-1:] == (width,) and whole.size == width
            adds_apart = not is_row or (whole.ndim > 1 and not survey.is_constant(node.inputs[bias]))
            if adds_apart and node.op != "Gemm":
                return None
        elif step.op not in ("reshape", "identity"):
            return None
        result = step.outputs[0]
    given, made = data.type.shape, survey.tensors[node.outputs[0]].shape
    if given[-1] == depth and made == (*given[:-1], width):
        return _Dense(layer, False, bias, adds_apart)
    return _Dense(layer, True, bias, adds_apart) if prod(given[1:]) == depth and made == (given[0], width) else None


def _float_reader(layer: Layer, survey: Survey) -> Node | None:
    """A node that is no layer and needs the same weight in float, as an embedding does that is tied to the head."""
    source = layer.node.inputs[layer.weight]
    while source.producer and source.producer.inputs:
        source = source.producer.inputs[0]
    waiting = [source]
    while waiting:
        for node in waiting.pop().consumers:
            if node in survey.layers or node.bodies or survey.reads_types_only(node):
                continue
            if not all(map(survey.is_constant, node.outputs)):
                return node
            waiting += node.outputs
    return None


class FourBits(Scheme):
    precision = "4 bits"

    def __init__(
        self, graph: Graph, survey: Survey, seen: Observations, excluded: Collection[Node], block_size: int
    ) -> None:
        self.graph, self.survey, self.block_size = graph, survey, block_size
        chains, self.declined = choose(graph, survey, excluded)
        self.layers: dict[Node, _Dense] = {}
        for layer in (chain.layer for chain in chains):
            if layer.is_convolution:
                self.declined[layer.node] = "4-bit kernels are for matrix products, and it is a convolution"
            elif not layer.constant:
                self.declined[layer.node] = "its weight is an input, and only a parameter is stored in 4 bits"
            elif reader := _float_reader(layer, survey):
                self.declined[layer.node] = f"{reader.title} needs its weight in float, so 4 bits would save no space"
            elif dense := _as_dense(layer, survey):
                self.layers[layer.node] = dense
            else:
                self.declined[layer.node] = "a 4-bit kernel only multiplies rows by a matrix and adds a bias"
        self.chains = [chain for chain in chains if chain.layer.node in self.layers]
        self._powers: dict[tuple[Constant | None, int | None], Array] = {}
        for layer in (chain.layer for chain in self.chains):
            if channels := seen.read_by(layer):
                key = layer.constant, layer.axis
                self._powers[key] = self._powers.get(key, 0) + channels.power
        self._packed: dict[tuple[Constant | None, int | None], _Packed] = {}

    def packed(self, layer: Layer) -> _Packed:
        assert layer.constant is not None
        if (key := (layer.constant, layer.axis)) not in self._packed:
            matrix = layer.constant.array()
            self._packed[key] = _pack(matrix if layer.axis else matrix.T, self._powers.get(key), self.block_size)
        return self._packed[key]

    def quantized(self, spared: Mapping[Node, str], *notes: str) -> Graph:
        count, total = len(self.layers) - len(spared), len(self.layers) + len(self.declined)
        note = f"{count} of {total} float layers have 4-bit weights, in blocks of {self.block_size}."
        return _Writer(self, spared).rewritten(note, *notes)


class _Writer(Rewriter):
    def __init__(self, scheme: FourBits, spared: Mapping[Node, str]) -> None:
        super().__init__(scheme.graph, {**scheme.declined, **spared})
        self.scheme = scheme
        self.stored: dict[tuple[Graph | None, Constant], list[Value]] = {}

    def visit(self, node: Node) -> None:
        if node in self.declined or not (dense := self.scheme.layers.get(node)):
            self.copy(node)
            return
        layer, weight = dense.layer, node.inputs[dense.layer.weight]
        packed, data = self.scheme.packed(layer), self.value(node.inputs[layer.data])
        if (key := (weight.graph, packed.levels)) not in self.stored:
            parts = {"quantized": packed.levels, "scale": packed.scales, "zero_point": packed.zero_points}
            self.stored[key] = [self.store(weight, f"{weight.name or node.name}_{x}", parts[x]) for x in parts]
        if dense.flattens:
            data = self.add(node, "Flatten", f"{node.name}_rows", (data,), {})
        inputs = [data, *self.stored[key]]
        if dense.bias is not None and not dense.adds_apart:
            inputs.append(self.value(node.inputs[dense.bias]))
            if self.scheme.survey.tensors[node.inputs[dense.bias]].ndim > 1:
                shape = Value.holding(Constant.literal(np.array([-1])))
                inputs[-1] = self.add(node, "Reshape", f"{node.name}_bias", (inputs[-1], shape), {})
        width = packed.levels.type.shape[0]
        depth = self.scheme.survey.tensors[weight].size // width
        attrs = {"K": depth, "N": width, "bits": 4, "block_size": self.scheme.block_size}
        attrs["accuracy_level"] = packed.accuracy_level
        operator = operators(dialect_of(MICROSOFT))["MatMulNBits"]
        if dense.bias is None or not dense.adds_apart:
            self.copy(node, inputs, operator=operator, attrs=attrs, absent=() if dense.bias is None else (4,))
            return
        product = self.add(node, operator, f"{node.name}_product", tuple(inputs), attrs)
        self.copy(node, [product, self.value(node.inputs[dense.bias])], operator=operators("onnx")["Add"], attrs={})
