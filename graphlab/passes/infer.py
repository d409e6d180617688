"""Type inference. A node's types come from running its composition; those of parameters, from the operator that
reads them, through loop bodies too. A node that fails is marked, and all that does not depend on it still has types.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.process import collector_paused
from graphlab.ir.records import Record
from graphlab.ir.types import PartialType, Shape, TensorType
from graphlab.ops.registry import Composite
from graphlab.passes.lower import Lowering, Options

_FLOAT = np.dtype(np.float32)


class Inference(Record):
    """The types that could be found, bodies included, and the error of each top-level node that failed."""

    types: Mapping[Value, TensorType]
    errors: Mapping[Node, GraphlabError]
    irregular: Sequence[Node] = ()
    """The control flow inside which shapes vary. The types found there are those of one iteration."""


@collector_paused
def infer(
    graph: Graph, given: Mapping[Value, TensorType], training: bool | None = None, nodes: Sequence[Node] | None = None
) -> Inference:
    """The types that follow from the ``given`` and the declared types of leaves, for ``nodes`` or else for all."""
    lowering = _Inferring(Options(training=training, tolerant=True))
    lowering.builder.only_types = True
    with lowering.builder:
        for leaf in graph.leaves:
            declared = leaf.declared.complete if isinstance(leaf.declared, PartialType) else leaf.declared
            if leaf in given or (declared and not leaf.constant):
                lowering.give({leaf: given.get(leaf) or declared or leaf.type})
            lowering.tensor(leaf)
        waiting = lowering.exhaust(graph.nodes if nodes is None else nodes)
        shaped = {leaf: leaf.declared for leaf in graph.leaves if leaf.declared and leaf not in lowering.types}
        if assumed := {leaf: type for leaf in shaped if (type := PartialType(shaped[leaf].shape, _FLOAT).complete)}:
            lowering.give(assumed)
            lowering.exhaust(waiting)
    return Inference(lowering.types, lowering.errors, lowering.irregular)


class _Inferring(Lowering):
    """A lowering that is thrown away, and that gives types to the leaves it lacks."""

    irregular: tuple[Node, ...] = ()

    def interpret(self, node: Node) -> None:
        self.irregular += (node,)
        super().interpret(node)

    def exhaust(self, waiting: Sequence[Node]) -> Sequence[Node]:
        """Lower nodes until no more can be, and give those that are left."""
        while True:
            count = len(self.types)
            waiting = [node for node in waiting if not (self._is_done(node) or self.attempt(node))]
            if not waiting or len(self.types) == count:
                return waiting

    def _is_done(self, node: Node) -> bool:
        return node in self.errors or any(value in self.tensors for value in node.outputs[:1])

    def is_ready(self, node: Node) -> bool:
        types = [None if tensor is None else tensor.type for tensor in self.arguments(node)]
        if any(value and not type for value, type in zip(node.arguments, types, strict=True)):
            self._settle(_required(node, types))
        return super().is_ready(node)

    def _settle(self, required: list[tuple[Value, TensorType]]) -> None:
        """Pass the types that values must have back to the leaves they are made of, and lower what lies between."""
        pending: list[tuple[Value, TensorType] | Node] = [*reversed(required)]
        visited: set[Node] = set()
        while pending:
            item = pending.pop()
            if isinstance(item, Node):
                if super().is_ready(item):
                    self.attempt(item)
                continue
            value, type = item
            if self.tensor(value) is not None:
                continue
            if value.producer is None:
                self.give({value: _as_declared(value, type)})
            elif value.producer not in visited and not self._is_done(value.producer):
                visited.add(value.producer)
                pending += [value.producer, *self._required_for_output(value.producer, type)]

    def _required_for_output(self, node: Node, output: TensorType) -> list[tuple[Value, TensorType]]:
        operator = node.operator
        if isinstance(operator, Composite) and operator.types_from_output:
            found = operator.types_from_output(output, [self.types.get(item) for item in node.inputs], node.attrs)
            return [(node.inputs[position], type) for position, type in found.items() if position < len(node.inputs)]
        if isinstance(operator, Composite) and operator.only_reshapes and _fit(node.inputs[0], output.size):
            return [(node.inputs[0], output)]
        return []


def _fit(leaf: Value, size: int) -> Shape | None:
    """The leaf's declared shape, with its one unknown dimension, if any, such that it has ``size`` elements."""
    shape = leaf.declared.shape if leaf.declared and leaf.kind == "parameter" else None
    known = [length for length in shape or () if isinstance(length, int)]
    if shape is None or len(known) < len(shape) - 1 or 0 in known:
        return None
    return tuple(length if isinstance(length, int) else size // math.prod(known) for length in shape)


def _as_declared(leaf: Value, required: TensorType) -> TensorType:
    """What a leaf declares comes before what its reader requires, so that the reader reports any conflict."""
    dtype = leaf.declared.dtype if leaf.declared else None
    return TensorType(_fit(leaf, required.size) or required.shape, required.dtype if dtype is None else dtype)


def _required(node: Node, types: Sequence[TensorType | None]) -> list[tuple[Value, TensorType]]:
    """The types that ``node`` demands of its inputs, given those that are known."""
    arguments = node.arguments
    required: list[tuple[Value, TensorType]] = []
    if isinstance(node.operator, Composite) and node.operator.input_types:
        with contextlib.suppress(Exception):  # Too little is known yet, or the composition will say what is wrong.
            found = node.operator.input_types(types, node.attrs).items()
            required += [(value, type) for i, type in found if i < len(types) and (value := arguments[i])]
    present = [type for value, type in zip(arguments, types, strict=True) if value]
    for body in node.bodies:
        required += _required_by_body(node, body, present)
    return required


def _required_by_body(node: Node, body: Body, types: Sequence[TensorType | None]) -> list[tuple[Value, TensorType]]:
    given, lengths = {}, []
    for value, port in zip(body.graph.leaves, body.ports, strict=False):
        type = TensorType((), np.int64) if port.source is None else types[port.source]
        if type and port.role == "slice" and type.shape:
            lengths.append(type.shape[0])
            type = TensorType(type.shape[1:], type.dtype)
        if type:
            convert = node.operator.type_in_body if isinstance(node.operator, Composite) else None
            given[value] = convert(type, port, node.attrs) if convert else type
    inner = infer(body.graph, given).types
    required = []
    for value, port in zip(body.graph.leaves, body.ports, strict=False):
        type = inner.get(value)
        if type is None and port.update is not None:
            type = inner.get(node.bodies[0].graph.output_values[port.update])
        if type and port.role == "slice":
            type = TensorType((lengths[0], *type.shape), type.dtype) if lengths else None
        if type and port.source is not None:
            required.append((node.inputs[port.source], type))
    return required
