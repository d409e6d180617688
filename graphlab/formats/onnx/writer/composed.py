"""Writes any composition: it is lowered to core operators at every probe, and those are written in step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphlab.formats.onnx.writer import elementwise, structured
from graphlab.formats.onnx.writer.control import Wires, write_branch, write_loop
from graphlab.formats.onnx.writer.emitter import Emitted, Emitter
from graphlab.formats.onnx.writer.expansions import EXPANSIONS
from graphlab.formats.onnx.writer.sizes import SizeDependent, same, size_vector
from graphlab.ir import limits
from graphlab.ir.constant import SMALL, Constant
from graphlab.ir.copying import needed_nodes
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, TensorType
from graphlab.ops.builder import Builder
from graphlab.ops.control import COND, LOOP, LoopShape
from graphlab.ops.tensor import Tensor

Composition: TypeAlias = Callable[..., Tensor | Sequence[Tensor]]
PASSED_THROUGH = ("identity", "stop_gradient", "with_gradient", "fold_key")
"""These need no node. ONNX's random operators take no key."""
_SINGLE_PRECISION = ("conv", "conv_transpose", "avg_pool")
"""onnxruntime has no float64 kernel for these, so in that type they are spelled out."""


def _known(tensors: Sequence[Tensor]) -> list[Array]:
    if not all(tensor.is_constant for tensor in tensors):
        raise UnsupportedError("it cannot be exported, because its shapes depend on data")
    return [tensor.value.constant.array() for tensor in tensors if tensor.value.constant]


class Composer:
    """``inputs`` are the model's own, whose shapes explain the sizes that no nearer tensor does."""

    def __init__(self, emit: Emitter, probes: int) -> None:
        self.emit = emit
        self.probes = probes
        self.inputs: list[Emitted] = []
        self._from_parameter: dict[Constant, bool] = {}

    def hold(self, constant: Constant, name: str, is_parameter: bool) -> Emitted:
        """One of the user's constants, as an initializer of its name."""
        key, outermost = (constant,) * self.probes, self.emit.visible.maps[-1]
        self._from_parameter.setdefault(constant, is_parameter)
        if key not in outermost or is_parameter:
            outermost[key] = Emitted.typed(
                self.emit.initializer(constant.array(), name), [constant.type] * self.probes, key
            )
        return outermost[key]

    def lower(self, compositions: Sequence[Composition], inputs: Wires) -> list[Graph]:
        """The core graph of each probe's composition. Its inputs are those that are not constants."""
        graphs = []
        for probe, composition in enumerate(compositions):
            with Builder() as builder:
                builder.answer = _known
                results = composition(
                    *(
                        Tensor.holding(wire.constants[probe])
                        if wire.constants
                        else builder.input(TensorType(wire.shapes[probe], np.dtype(wire.dtype)))
                        for wire in inputs
                    )
                )
                graphs.append(builder.finish([results] if isinstance(results, Tensor) else results))
        return graphs

    def write(self, graphs: Sequence[Graph], inputs: Wires, near: Wires = ()) -> list[Emitted]:
        """Write the core graphs of the probes, which must differ only in their numbers."""
        wires: dict[Value, Emitted] = {}

        def bind(name: str, values: Sequence[Value]) -> Emitted:
            wires.update(dict.fromkeys(values, Emitted.typed(name, [value.type for value in values])))
            return wires[values[0]]

        leaves = zip(*(graph.leaves for graph in graphs), strict=True)
        near = [*(bind(wire.name, values) for wire, values in zip(inputs, leaves, strict=True)), *near]

        def wire_of(values: Sequence[Value]) -> Emitted:
            if same([value.constant is None for value in values]):
                return same([wires[value] for value in values])
            return self.constant(tuple(value.constant for value in values if value.constant), near)

        listings = [needed_nodes(graph.nodes, graph.output_values) for graph in graphs]
        same([[(node.operator, len(node.inputs), len(node.outputs)) for node in nodes] for nodes in listings])
        for nodes in zip(*listings, strict=True):
            given = [wire_of(values) for values in zip(*(node.inputs for node in nodes), strict=True)]
            outputs = list(zip(*(node.outputs for node in nodes), strict=True))
            names = self._node(nodes, given, near)
            near += map(bind, names, outputs)
        same([len(graph.output_values) for graph in graphs])
        return [wire_of(values) for values in zip(*(graph.output_values for graph in graphs), strict=True)]

    def _node(self, nodes: Sequence[Node], inputs: Wires, near: Wires) -> list[str]:
        node = nodes[0]
        bodies = [[body.graph for body in each] for each in zip(*(node.bodies for node in nodes), strict=True)]
        if node.operator is COND:
            branches = (partial(self.write, graphs, inputs[1:], near) for graphs in bodies)
            return [wire.name for wire in write_branch(self.emit, inputs[0], *branches)]
        if node.operator is LOOP and not node.attrs["counted"]:
            parts = LoopShape.of(node)

            def run(graphs: Sequence[Graph], counter: Emitted, slices: Wires, states: Wires) -> Wires:
                return self.write(graphs, [counter, *slices, *states, *inputs[parts.captured]], near)

            length = size_vector(self.emit, [tuple(node.attrs["length"] for node in nodes)], [*near, *self.inputs])
            step, condition = partial(run, bodies[0]), partial(run, bodies[1]) if bodies[1:] else None
            data, states, reverse = inputs[parts.data], inputs[parts.states], node.attrs["reverse"]
            return [wire.name for wire in write_loop(self.emit, step, data, states, length, condition, reverse)]
        if node.operator.dialect != "core":
            raise UnsupportedError("it cannot be exported, because its kernel is Python code")
        types = [node.outputs[0].type for node in nodes]
        return self._operator(node.op, [node.attrs for node in nodes], inputs, types, near)

    def _operator(
        self, name: str, attrs: Sequence[Mapping[str, Any]], inputs: Wires, types: Sequence[TensorType], near: Wires
    ) -> list[str]:
        if name in PASSED_THROUGH:
            return [inputs[0].name]
        if name in _SINGLE_PRECISION and types[0].dtype == np.float64:
            return self._expanded(EXPANSIONS[name], attrs, inputs, near)
        if name in structured.RULES:
            same([type.ndim for type in types])
            call = structured.ProbedNode(self.emit, attrs, Emitted.typed("", types), [*inputs, *near, *self.inputs])
            written = structured.RULES[name](call, *inputs)
        else:
            written = elementwise.write_elementwise(self.emit, name, list(inputs), dict(same(attrs)))
        if written is not None:
            return [written] if isinstance(written, str) else written
        if name not in EXPANSIONS:
            raise UnsupportedError(f"it cannot be exported, because ONNX has nothing like {name!r}")
        return self._expanded(EXPANSIONS[name], attrs, inputs, near)

    def _expanded(
        self, expansion: Composition, attrs: Sequence[Mapping[str, Any]], inputs: Wires, near: Wires
    ) -> list[str]:
        varying = [replace(wire, constants=()) for wire in inputs]
        graphs = self.lower([partial(expansion, **each) for each in attrs], varying)
        return [wire.name for wire in self.write(graphs, varying, near)]

    def constant(self, constants: tuple[Constant, ...], near: Wires) -> Emitted:
        """A derived constant is computed in the model if it is large, changes with the sizes, or comes of a weight."""
        if constants not in self.emit.visible:
            first, types = constants[0], [constant.type for constant in constants]
            recipes = [constant.recipe for constant in constants if constant.recipe and constant.recipe.op != "split"]
            is_fixed = len(set(constants)) == 1
            if is_fixed and not (recipes and (first.type.size > SMALL or self._is_from_parameter(first))):
                name = self.emit.name_of(first.array())
            elif len(recipes) == len(constants):
                op, _ = same([(recipe.op, len(recipe.inputs)) for recipe in recipes])
                inputs = [self.constant(each, near) for each in zip(*(r.inputs for r in recipes), strict=True)]
                name = self._operator(op, [recipe.attrs for recipe in recipes], inputs, types, near)[0]
            else:
                name = self._from_sizes(constants, near)
            self.emit.visible[constants] = Emitted.typed(name, types, constants)
        return self.emit.visible[constants]

    def _is_from_parameter(self, constant: Constant) -> bool:
        if constant not in self._from_parameter:
            sources = constant.recipe.inputs if constant.recipe else ()
            self._from_parameter[constant] = any(map(self._is_from_parameter, sources))
        return self._from_parameter[constant]

    def _from_sizes(self, constants: Sequence[Constant], near: Wires) -> str:
        """Numbers that a composition took from shapes, such as how many elements a mean is over."""
        type = same([constant.type for constant in constants])
        numbers = np.array([constant.array().ravel() for constant in constants])
        if (numbers == numbers[0]).all():
            return self.emit.name_of(constants[0].array())
        if type.size > limits.RANK or (numbers % 1).any():
            raise SizeDependent
        vector = size_vector(self.emit, list(map(tuple, numbers.T.astype(np.int64).tolist())), [*near, *self.inputs])
        return self.emit.cast(Emitted(self.emit("Reshape", vector, type.shape), np.dtype(np.int64)), type.dtype)
