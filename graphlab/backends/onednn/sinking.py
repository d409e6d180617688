"""Moves each ``dequantize`` down to its readers, so that tensors stay 8-bit between steps."""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.backends.onednn.integers import REARRANGEMENTS, Encoding, against_int8
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Origin, Value
from graphlab.ir.records import Record
from graphlab.ops import core
from graphlab.ops.builder import Site, current_site
from graphlab.ops.replay import Replay
from graphlab.ops.tensor import Tensor, active_builder
from graphlab.passes.prune import prune

_ORDER_ONLY = (*REARRANGEMENTS, "slice", "max_pool")
"""These choose among elements, so they give the same on levels as on the numbers that those stand for."""


class _Levels(Record):
    tensor: Tensor
    grid: Encoding
    site: Site

    def dequantized(self, origins: Sequence[Origin] = ()) -> Tensor:
        builder = active_builder.get()
        with builder.at(origin=self.site.origin):
            scale, zero_point = (
                core.constant(self.grid.scale, "f4"),
                core.constant(self.grid.zero_point, self.grid.dtype),
            )
            result = core.dequantize(self.tensor, scale, zero_point)
        builder.tag(result, origins)
        return result


class _Sinking(Replay):
    def __init__(self) -> None:
        super().__init__()
        self.levels: dict[Value, _Levels] = {}

    def visit(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        source = self.levels.get(node.inputs[0]) if node.inputs else None
        if node.op == "dequantize" and (grid := Encoding.of(node)):
            self.levels[node.outputs[0]] = _Levels(inputs[0], grid, current_site())
        elif source and node.op == "quantize" and Encoding.of(node) == source.grid:
            return [source.tensor]
        elif source and node.op in _ORDER_ONLY and not _sees_only_padding(node):
            (moved,) = super().visit(node, [source.tensor])
            self.levels[node.outputs[0]] = _Levels(moved, source.grid, source.site)
            return [self.levels[node.outputs[0]].dequantized()]
        elif node.op == "add" or (source and node.op in ("conv", "matmul") and not against_int8(node)):
            inputs = [
                self.levels[value].dequantized(value.origins) if value in self.levels else tensor
                for value, tensor in zip(node.inputs, inputs, strict=True)
            ]
        return super().visit(node, inputs)


def _sees_only_padding(node: Node) -> bool:
    window = node.attrs.get("window")
    return window is not None and not window.always_overlaps


def _can_sink(node: Node) -> bool:
    if node.op != "dequantize":
        return False
    (value,), readers = node.outputs, node.outputs[0].consumers
    assert value.graph is not None
    uses = sum(reader.inputs.count(value) for reader in readers) + value.graph.output_values.count(value)
    return uses > 1 or any(reader.op in ("quantize", *_ORDER_ONLY) for reader in readers)


def sink_dequantize(graph: Graph) -> Graph:
    """An equivalent graph in which each reader that can take 8-bit input has a ``dequantize`` of its own."""
    return prune(_Sinking().rewrite(graph)) if any(map(_can_sink, graph.walk())) else graph
