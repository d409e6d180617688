"""Elementwise operators as C expressions, and the one kernel for a group of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from graphlab.backends.base import Declined, Group, Strides, row_major
from graphlab.backends.cupy.source import (
    KernelSource,
    c_type,
    coordinates,
    kernel_source,
    literal,
    memory_order,
    offset,
    unravel,
)
from graphlab.backends.fusion.formulas import FORMULAS, has_formula
from graphlab.backends.fusion.terms import Term
from graphlab.ir.node import Node, Value
from graphlab.ir.types import DType, is_half


@dataclass(frozen=True)
class _Text(Term):
    """Each operation is cast back to its dtype, which C would widen."""

    text: str
    dtype: DType

    def literal(self, number: float) -> _Text:
        return _Text(literal(number, self.dtype), self.dtype)

    def combine(self, symbol: str, other: _Text) -> _Text:
        text = f"({self.text} {symbol} {other.text})"
        return _Text(text, self.dtype).astype(bool if symbol in ("<", "<=", ">", ">=", "==", "!=") else self.dtype)

    def select(self, yes: _Text, no: _Text) -> _Text:
        return _Text(f"({self.text} ? {yes.text} : {no.text})", yes.dtype)

    def apply(self, function: str, *others: _Text) -> _Text:
        return _Text(f"{function}({', '.join(term.text for term in (self, *others))})", self.dtype)

    def astype(self, dtype: DTypeLike) -> _Text:
        return _Text(f"(({c_type(np.dtype(dtype))}){self.text})", np.dtype(dtype))

    def __neg__(self) -> _Text:
        return _Text(f"(-{self.text})", self.dtype).astype(self.dtype)


def refusal(node: Node) -> str | None:
    """Why no generated kernel can hold this node, if none can."""
    dtypes = (value.type.dtype for value in (*node.inputs, *node.outputs))
    if has_formula(node) and node.op != "batch_norm" and not any(map(is_half, dtypes)):
        return None
    return f"{node.op} on {node.outputs[0].type.dtype} has no generated kernel, so it runs as CuPy calls"


def expression_of(node: Node, operands: Sequence[str]) -> str:
    """The node's result in C, from the names of its operands."""
    if reason := refusal(node):
        raise Declined(reason)
    terms = (_Text(name, value.type.dtype) for name, value in zip(operands, node.inputs, strict=True))
    result = FORMULAS[node.op](*terms, **node.attrs).astype(node.outputs[0].type.dtype)
    assert isinstance(result, _Text)
    return result.text


def elementwise_source(group: Group, layouts: Mapping[Value, Strides]) -> KernelSource:
    """The results have one shape but for leading ones, and their ``layouts`` put the axes in one order."""
    result = max((node.outputs[0] for node in group.nodes), key=lambda value: value.type.ndim)
    layout = max(layouts.values(), key=len)
    layout = (result.type.size,) * (result.type.ndim - len(layout)) + layout
    shape, at = result.type.shape, coordinates(result.type.ndim)
    inputs = {f"in{number}": value for number, value in enumerate(group.inputs)}
    names = {value: f"v{number}" for number, value in enumerate(group.inputs)}
    body = unravel("position", shape, memory_order(layout))
    for pointer, value in inputs.items():
        element = f"{pointer}[{offset(value.type.shape, group.strides[value], at)}]"
        body.append(f"const {c_type(value.type.dtype)} {names[value]} = {element};")
    for node in group.nodes:
        computed = expression_of(node, [names[value] for value in node.inputs])
        names[node.outputs[0]] = f"v{len(names)}"
        body.append(f"const {c_type(node.outputs[0].type.dtype)} {names[node.outputs[0]]} = {computed};")
    outputs = {f"out{number}": value for number, value in enumerate(group.outputs)}
    body += [f"{pointer}[position] = {names[value]};" for pointer, value in outputs.items()]
    strides = {value: group.strides[value] for value in group.inputs} | dict(layouts)
    return kernel_source(inputs, outputs, strides, result.type.size, body)


def copy_source(source: Value, strides: Strides, target: Value) -> KernelSource:
    """Copies in row-major order, which is a reshape where strides cannot do it."""
    shape = source.type.shape
    body = unravel("position", shape, range(len(shape)))
    body.append(f"out[position] = in[{offset(shape, strides, coordinates(len(shape)))}];")
    layouts = {source: strides, target: row_major(target.type.shape)}
    return kernel_source({"in": source}, {"out": target}, layouts, source.type.size, body)
