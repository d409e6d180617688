"""Which tensors would give a model's weights away, for a page that must hold none."""

from __future__ import annotations

import re
import reprlib
from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.views.cards import Types, family_of

TELLING = 4
"""The statistics of a tensor of at most this many elements are enough to work them out."""


class _Brief(reprlib.Repr):
    def repr_float(self, number: float, _level: int) -> str:
        """A file's float32 has no more digits than its author wrote."""
        is_single = 1e-30 < abs(number) < 1e30 and float(np.float32(number)) == number
        return str(np.float32(number)) if is_single else repr(number)


_BRIEF = _Brief()
_BRIEF.maxstring = _BRIEF.maxother = 200
_BRIEF.maxtuple = _BRIEF.maxlist = 16


def attribute_text(item: Any, hides_weights: bool, length: int = 300) -> str:
    """Trees, linear models and scalers keep their weights in attributes, as lists of floats or as tensors."""
    item = item.array() if isinstance(item, Constant) else item
    is_floats = isinstance(item, list | tuple) and any(isinstance(entry, float | np.floating) for entry in item)
    if hides_weights and (is_floats or (isinstance(item, np.ndarray) and item.dtype.kind not in "iubU")):
        return f"⟨{counted(np.size(item), 'value')}⟩"
    text = item if isinstance(item, str) else _BRIEF.repr(item)
    return text if len(text) <= length else text[: length - 1] + "…"


def is_telling(value: Value, types: Types, hidden: Set[Value]) -> bool:
    """Whether its range may give a weight away."""
    return value in hidden and getattr(types.get(value), "size", 0) <= TELLING


def weights_in(graph: Graph) -> set[Value]:
    """The weights, what follows from them without any input, and what only picks or converts their elements."""
    weights: set[Value] = set()
    _spread(graph, weights, set())
    return weights


def _spread(graph: Graph, weights: set[Value], fixed: set[Value]) -> None:
    used = (*graph.output_values, *(value for node in graph.nodes for value in node.inputs))
    for leaf in (*graph.leaves, *(value for value in used if value.constant)):  # A literal is not among the leaves.
        if leaf.constant or leaf.kind == "parameter":
            fixed.add(leaf)
        if leaf.kind == "parameter" or (leaf.constant and leaf.constant.type.size > TELLING):
            weights.add(leaf)
    for node in graph.nodes:
        for body in node.bodies:
            for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
                for kind in (weights, fixed):
                    if port.source is not None and node.inputs[port.source] in kind:
                        kind.add(leaf)
            _spread(body.graph, weights, fixed)
            results = zip(node.outputs, body.results, strict=False)
            weights.update(value for value, result in results if body.graph.output_values[result] in weights)
        if is_fixed := fixed.issuperset(read := _read_by(node)):
            fixed.update(node.outputs)
        if not weights.isdisjoint(read if is_fixed else _copied_by(node)):
            weights.update(node.outputs)


def _read_by(node: Node) -> Sequence[Value]:
    """The inputs whose elements it reads, and not just their shape or type."""
    name = node.op.lower()
    if re.fullmatch("(shape|size)(_array)?|(ones|zeros)_like", name):
        return ()
    return node.inputs[:1] if re.fullmatch("(cast|reshape_|broadcast_|slice_)like", name) else node.inputs


def _copied_by(node: Node) -> Sequence[Value]:
    """The inputs whose elements may stand in its result."""
    name = node.op.lower()
    if re.search("concat|stack|where|embedding|getitem|sequence|scatter|optional", name):
        return node.inputs
    return node.inputs[:1] if name in ("identity", "dropout") or family_of(name) in ("arrange", "quantize") else ()
