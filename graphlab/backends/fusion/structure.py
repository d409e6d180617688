"""A group without its identity. The layers of a model repeat, so most groups can take the launches of an earlier one.

Those are made for stand-ins that are built from the structure alone, so nothing else can have entered them.
"""

from __future__ import annotations

from itertools import count
from typing import Any, NamedTuple

import numpy as np

from graphlab.backends.base import Group, Strides
from graphlab.backends.fusion.expressions import exponent_of
from graphlab.ir.constant import Constant
from graphlab.ir.node import Node, Operator, Value
from graphlab.ir.types import DType, Shape, TensorType


class Structure(NamedTuple):
    """Values are numbered in order: the inputs, and then the outputs of each node."""

    inputs: tuple[tuple[Shape, DType, Strides, bool], ...]
    """With whether each is constant."""
    nodes: tuple[tuple[Operator, tuple[tuple[str, Any], ...], tuple[int, ...], tuple[tuple[Shape, DType], ...]], ...]
    """With its attributes, its inputs and the types of its outputs."""
    outputs: tuple[int, ...]
    exponents: tuple[tuple[int, float], ...]
    """The only constants whose numbers a kernel's code depends on."""

    @staticmethod
    def of(group: Group) -> Structure:
        numbers = {value: number for number, value in enumerate(group.inputs)}
        inputs = [(x.type.shape, x.type.dtype, group.strides[x], x.constant is not None) for x in group.inputs]
        nodes, exponents = [], []
        for node in group.nodes:
            types = tuple([(value.type.shape, value.type.dtype) for value in node.outputs])
            nodes.append(
                (node.operator, tuple(node.attrs.items()), tuple(map(numbers.__getitem__, node.inputs)), types)
            )
            numbers.update(zip(node.outputs, count(len(numbers)), strict=False))
            if (exponent := exponent_of(node)) is not None:
                exponents.append((numbers[node.inputs[1]], exponent))
        return Structure(tuple(inputs), tuple(nodes), tuple(map(numbers.__getitem__, group.outputs)), tuple(exponents))

    def stand_in(self) -> Group:
        """A group with this structure, whose other constants have no numbers."""
        values, strides, exponents = [], {}, dict(self.exponents)
        for number, (shape, dtype, steps, is_constant) in enumerate(self.inputs):
            type, array = TensorType(shape, dtype), None
            if number in exponents:
                array = np.full(shape, exponents[number], dtype)
            values.append(Value("", type, constant=Constant(type, array) if is_constant else None))
            strides[values[-1]] = steps
        nodes = []
        for operator, attrs, inputs, types in self.nodes:
            node = Node(operator, tuple(values[number] for number in inputs), dict(attrs))
            nodes.append(node.producing([Value("", TensorType(*type)) for type in types]))
            values += node.outputs
        return Group(tuple(nodes), tuple(strides), tuple(values[n] for n in self.outputs), strides, frozenset())
