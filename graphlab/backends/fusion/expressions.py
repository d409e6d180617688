"""A fused group as a flat list of expressions, which is all that its code depends on besides the layouts.

Operators such as softmax are spelled out here, as reductions and elementwise formulas.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import add
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.fusion.formulas import FORMULAS, has_formula
from graphlab.backends.fusion.grouping import REDUCTIONS, ROW_OPERATORS
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import operator_of
from graphlab.ir.types import DType, Shape, is_float, is_half
from graphlab.ops.rules import working_dtype

COMBINE: Mapping[str, Callable[..., Any]] = {"sum": add, "max": FORMULAS["maximum"], "min": FORMULAS["minimum"]}
"""How each reduction takes in one more element."""
_MOST_PARTS = 64
_BOOL = np.dtype(bool)


def refusal(node: Node) -> str | None:
    """Why no generated kernel can hold this node, if none can."""
    op, types = node.op, [value.type for value in (*node.inputs, *node.outputs)]
    is_known = node.operator.dialect == "core" and op in (*ROW_OPERATORS, "concat", "reshape")
    if not (is_known or has_formula(node)):
        return f"there is no generated kernel for {operator_of(node)}"
    for type in types:
        if not (type.dtype.char in "?bhilqBHILQefd" or is_half(type.dtype)):
            return f"generated kernels do not take {type.dtype}"
    first, result = types[0].dtype, types[len(node.inputs)].dtype
    if types[len(node.inputs)].size == 0 or (op != "concat" and types[0].size == 0):
        return "an empty tensor leaves a kernel nothing to do"
    if op == "concat" and len(node.inputs) > _MOST_PARTS:
        return f"more than {_MOST_PARTS} tensors are joined sooner than a kernel is made for them"
    if (op == "mean" and not is_float(first)) or (op == "sum" and first == _BOOL):
        return f"there is no generated kernel for {operator_of(node)} on {first}"
    if op == "cast":
        rounds_twice = first == np.float64 and is_half(result)
        if rounds_twice or (is_float(first) and result in (np.uint32, np.uint64)):
            return f"a generated cast from {first} to {result} could differ from NumPy's"
    return None


class Expression(NamedTuple):
    """``op`` is a formula's name, a reduction's, or one of ``load``, ``number`` and ``count``."""

    op: str
    inputs: tuple[int, ...]
    dtype: DType
    is_per_row: bool = False
    attrs: tuple[tuple[str, Any], ...] = ()


def stages_of(expressions: Sequence[Expression]) -> list[int]:
    """For each, how many passes over a row must end before it can be computed."""
    stages: list[int] = []
    for expression in expressions:
        stages.append(max((stages[number] for number in expression.inputs), default=0) + (expression.op in REDUCTIONS))
    return stages


class Operand(NamedTuple):
    value: Value
    shape: Shape
    """The value's shape with any ones added that line it up with the last axes of the kernel's."""
    is_part: bool = False
    """Whether it is read for one part of a join alone, and not across the whole result."""


class Expressions:
    """What ``nodes`` compute. If one of them is a join, this is for the place of its input number ``part``."""

    def __init__(self, nodes: Sequence[Node], axes: frozenset[int], part: int) -> None:
        self.items: list[Expression] = []
        self.operands: list[Operand] = []
        self.axes = axes
        """Those along which rows lie, counted from the end."""
        self._members, self._part = set(nodes), part
        self._known: dict[tuple[Value, int, bool], int] = {}
        """By a value, its rank once it is lined up, and whether it is read for a part."""

    def of(self, value: Value, is_part: bool = False, shape: Shape | None = None) -> int:
        """The number of the expression for a value."""
        shape, node = shape or value.type.shape, value.producer
        key = value, len(shape), is_part
        if key not in self._known:
            if node is not None and node in self._members:
                results = zip(node.outputs, self._spell(node, is_part), strict=True)
                self._known.update(((each, each.type.ndim, is_part), number) for each, number in results)
                return self._known[value, value.type.ndim, is_part]
            self._known[key] = self._add("load", (), value.type.dtype, operand=len(self.operands))
            self.operands.append(Operand(value, shape, is_part))
        return self._known[key]

    def is_per_row(self, shape: Shape) -> bool:
        return all(-axis > len(shape) or shape[axis] == 1 for axis in self.axes)

    def _add(self, op: str, inputs: Sequence[int], result: DType, is_per_row: bool = False, /, **attrs: Any) -> int:
        self.items.append(Expression(op, tuple(inputs), result, is_per_row, tuple(attrs.items())))
        return len(self.items) - 1

    def _spell(self, node: Node, is_part: bool) -> list[int]:
        op, type = node.op, node.outputs[0].type
        if op == "concat":
            return [self.of(node.inputs[self._part], True)]
        x, is_per_row = self.of(node.inputs[0], is_part), self.is_per_row(type.shape)
        rest = [self.of(value, is_part, lined_up(node, value)) for value in node.inputs[1:]]
        wide = working_dtype(type.dtype)
        if op == "reshape":
            return [x]
        if (exponent := exponent_of(node)) in (2, 3):
            factor = x if exponent == 2 else self._add("multiply", (x, x), wide, is_per_row)
            return [self._add("multiply", (factor, x), type.dtype, is_per_row)]
        if op not in ROW_OPERATORS:
            return [self._add(op, (x, *rest), type.dtype, is_per_row, **node.attrs)]
        results = _Rows(self, wide).spell(node, x, *rest)
        pairs = zip(results, node.outputs, strict=True)
        return [self._add("cast", [n], each.type.dtype, self.items[n].is_per_row, dtype=None) for n, each in pairs]


def lined_up(node: Node, value: Value) -> Shape:
    """The shape of one of a node's later inputs or outputs. A batch norm's vectors lie along axis 1."""
    is_vector = node.op.startswith("batch_norm") and value.type.ndim == 1
    return value.type.shape + (1,) * (node.inputs[0].type.ndim - 2) * is_vector


def exponent_of(node: Node) -> float | None:
    """Of a power, if it is one constant number."""
    constant = node.inputs[1].constant if node.op == "power" else None
    return constant.array().item() if constant and constant.type.size == 1 else None


class _Rows:
    """Spells the row operators as their shared kernels compute them, in one dtype."""

    def __init__(self, expressions: Expressions, dtype: DType) -> None:
        self.expressions, self.dtype = expressions, dtype

    def __call__(self, op: str, *inputs: int, **attrs: Any) -> int:
        is_per_row = op in REDUCTIONS or all(self.expressions.items[number].is_per_row for number in inputs)
        return self.expressions._add(op, inputs, self.dtype, is_per_row, **attrs)

    def mean(self, x: int) -> int:
        return self("divide", self("sum", x), self("count"))

    def spell(self, node: Node, x: int, *vectors: int) -> list[int]:
        if node.op in REDUCTIONS:
            return [self.mean(x) if node.op == "mean" else self(node.op, x)]
        if node.op.endswith("softmax"):
            shifted = self("subtract", x, self("max", x))
            powers = self("exp", shifted)
            if node.op == "softmax":
                return [self("divide", powers, self("sum", powers))]
            # The maxima are counted apart, so that a sum just above 1 keeps its digits.
            is_top = self.expressions._add("equal", (shifted, self("number", number=0)), _BOOL)
            ones = self("cast", is_top, dtype=None)
            ties = self("subtract", self("sum", ones), self("number", number=1))
            rest = self("add", self("sum", self("subtract", powers, ones)), ties)
            return [self("subtract", shifted, self("log1p", rest))]
        mean, (scale, bias) = self.mean(x), vectors
        centred = self("subtract", x, mean)
        variance = self.mean(self("multiply", centred, centred))
        spread = self("sqrt", self("add", variance, self("number", number=node.attrs["epsilon"])))
        result = self("add", self("multiply", self("divide", centred, spread), scale), bias)
        return [result] if node.op == "layer_norm" else [result, mean, variance]
