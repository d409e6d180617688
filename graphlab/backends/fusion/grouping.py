"""Gathers nodes into generated kernels, and says why each one ends.

It works back from the last node. A node joins the first kernel that reads its output, and so runs before all its other
readers, for which that kernel stores the output. No cycle can arise.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphlab.backends.base import Grouping
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.origins import name_of, operator_of
from graphlab.ir.records import Record
from graphlab.ir.types import Shape
from graphlab.passes.chains import role_of

LARGEST_GROUP = 48
REDUCTIONS = ("sum", "mean", "max", "min")
ROW_OPERATORS = (*REDUCTIONS, "softmax", "log_softmax", "layer_norm", "batch_norm_training")
_FEW_ROWS, _WORTH_SHARING = 4, 1 << 18


def trimmed(shape: Shape) -> Shape:
    """Without its leading ones, which broadcasting ignores."""
    while shape and shape[0] == 1:
        shape = shape[1:]
    return shape


def row_axes(node: Node) -> frozenset[int]:
    """The axes, counted from the end, along which a row operator combines more than one element."""
    shape = node.inputs[0].type.shape
    if node.op == "batch_norm_training":
        axes = [0, *range(2, len(shape))]
    else:
        axes = node.attrs["axes"] if node.op in REDUCTIONS else [node.attrs.get("axis", len(shape) - 1)]
    return frozenset(axis - len(shape) for axis in axes if shape[axis] != 1)


class _Rows(Record):
    """A shape, and the axes that a row lies along."""

    shape: Shape
    axes: frozenset[int]

    @cached_property
    def reduced(self) -> Shape:
        return trimmed(
            tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape, -len(self.shape)))
        )

    @property
    def is_serial(self) -> bool:
        """Whether threads, which take whole rows, would have to leave a lot of work to one of them."""
        return bool(self.axes) and math.prod(self.reduced) < _FEW_ROWS and math.prod(self.shape) >= _WORTH_SHARING


@dataclass(eq=False, repr=False)
class _Kernel:
    """A group, as far as it has grown."""

    position: int
    nodes: list[Node]
    """Last first."""
    is_open: bool
    shape: Shape = ()
    rows: _Rows | None = None
    concat: Node | None = None
    parts: set[Node] = field(default_factory=set)
    """The nodes that compute a part for ``concat``."""


def fuse(graph: Graph, groups: Sequence[tuple[Node, ...]], refusal: Callable[[Node], str | None]) -> Grouping:
    """Merge the lone nodes among ``groups``, except those that the generator has a ``refusal`` for."""
    return _Fuser(graph, groups, refusal).fuse()


class _Fuser:
    def __init__(self, graph: Graph, groups: Sequence[tuple[Node, ...]], refusal: Callable[[Node], str | None]) -> None:
        self.groups, self.refusal, self.outputs = groups, refusal, set(graph.output_values)
        self.free = {group[0] for group in groups if len(group) == 1 and not refusal(group[0])}
        self.kernels: dict[Node, _Kernel] = {}
        self.reasons: dict[Node, str] = {}
        self.rows: dict[Node, _Rows] = {}
        """For the row operators, and for what is computed from their results, one for each row."""
        for node in (group[0] for group in groups if group[0] in self.free):
            shape = trimmed(node.outputs[0].type.shape)
            sources = [self.rows[value.producer] for value in node.inputs if value.producer in self.rows]
            if node.op in ROW_OPERATORS:
                self.rows[node] = _Rows(trimmed(node.inputs[0].type.shape), row_axes(node))
            elif node.op != "concat":
                self.rows.update((node, rows) for rows in sources if rows.axes and rows.reduced == shape)

    def fuse(self) -> Grouping:
        started = []
        for position in reversed(range(len(self.groups))):
            group = self.groups[position]
            node = group[-1]
            readers = [reader for value in node.outputs for reader in value.consumers]
            reader = min(readers, key=lambda reader: self.kernels[reader].position, default=None)
            obstacle = self.obstacle(node, reader) if reader and node in self.free else None
            if reader and node in self.free and not obstacle:
                kernel = self.kernels[reader]
            else:
                is_open = node in self.free and node.op not in ("reshape", "batch_norm_training")
                kernel = _Kernel(position, [], is_open, trimmed(node.outputs[0].type.shape) if is_open else ())
                started.append(kernel)
            self.add(group, kernel)
            if node in self.free and (obstacle or not reader):
                self.explain(node, reader, obstacle)
        return Grouping([tuple(kernel.nodes[::-1]) for kernel in reversed(started)], self.reasons)

    def add(self, group: tuple[Node, ...], kernel: _Kernel) -> None:
        node = group[-1]
        if kernel.concat and self.makes_part(node, kernel):
            kernel.parts.add(node)
        elif node.op == "concat":
            kernel.concat = node
        elif (rows := self.rows.get(node)) and (node.op in ROW_OPERATORS or rows.shape == kernel.shape):
            kernel.shape, kernel.rows = rows.shape, rows
        kernel.nodes += reversed(group)
        self.kernels.update(dict.fromkeys(group, kernel))

    def makes_part(self, node: Node, kernel: _Kernel) -> bool:
        return any(reader is kernel.concat or reader in kernel.parts for reader in node.outputs[0].consumers)

    def explain(self, node: Node, reader: Node | None, obstacle: str | None) -> None:
        if reader is None:
            self.reasons[node] = f"{name_of(node, -1)} gives {role_of(node.outputs[0])}"
        else:
            is_part = bool(node.origin) and node.origin == reader.origin and node.phase == reader.phase
            other = "the rest of its own work" if is_part else name_of(reader)
            self.reasons[node] = f"{name_of(node, -1)} is not fused with {other}: {obstacle}"

    def obstacle(self, node: Node, reader: Node) -> str | None:
        kernel, value = self.kernels[reader], node.outputs[0]
        if len(kernel.nodes) > 1 and not kernel.is_open:
            return f"{name_of(reader)} is in a step that takes in only what follows its product"
        if not kernel.is_open or node.op == "batch_norm_training":
            return f"{operator_of(reader)} cannot be fused after {operator_of(node)}"
        if node.phase != reader.phase:
            return "the forward pass ends between them"
        if len(kernel.nodes) >= LARGEST_GROUP:
            return f"a kernel holds at most {LARGEST_GROUP} operators"
        if node.op == "reshape":
            is_inside = value not in self.outputs and all(self.kernels[other] is kernel for other in value.consumers)
            if not is_inside or trimmed(node.inputs[0].type.shape) != trimmed(value.type.shape):
                return "it only rearranges a tensor that is stored"
        if any(other.op == "batch_norm" and value in other.inputs[1:] for other in value.consumers):
            return _BROADCAST
        if kernel.concat and self.makes_part(node, kernel):
            return self.against_part(node, kernel)
        return self.against_shape(node, kernel)

    def against_part(self, node: Node, kernel: _Kernel) -> str | None:
        assert kernel.concat is not None
        value = node.outputs[0]
        if node.op in (*ROW_OPERATORS, "concat"):
            return f"only elementwise work is fused ahead of {name_of(kernel.concat)}"
        if value in self.outputs:
            return f"its output is also {role_of(value)}"
        for reader in value.consumers:
            if reader is not kernel.concat and reader not in kernel.parts:
                return f"{name_of(reader)} also reads its output"
            if reader is not kernel.concat and trimmed(reader.outputs[0].type.shape) != trimmed(value.type.shape):
                return _BROADCAST
        return None

    def against_shape(self, node: Node, kernel: _Kernel) -> str | None:
        shape, rows = trimmed(node.outputs[0].type.shape), self.rows.get(node)
        if node.op == "concat" and (kernel.concat or kernel.rows):
            return _JOINED
        if node.op not in ROW_OPERATORS and shape == kernel.shape:
            return _SERIAL if kernel.rows and kernel.rows.is_serial else None
        if node.op not in ROW_OPERATORS and kernel.rows and shape == kernel.rows.reduced:
            return None
        if rows is None or kernel.shape not in (rows.shape, rows.reduced):
            return _BROADCAST
        if kernel.concat:
            return _JOINED
        if kernel.rows and kernel.rows != rows:
            return "that kernel reduces over other axes"
        return _SERIAL if rows.is_serial and not kernel.rows and kernel.shape == rows.shape else None


_BROADCAST = "its output is broadcast, and would be computed many times over"
_JOINED = "a kernel that joins tensors holds no other join, and no reduction"
_SERIAL = "a reduction of so few rows runs on one thread, which would slow the rest"
