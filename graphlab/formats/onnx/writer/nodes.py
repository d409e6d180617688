"""Walks the user's nodes, and writes each in the most direct way that there is for it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.mxnet.control import COND, FOREACH, WHILE_LOOP
from graphlab.dialects.mxnet.registry import MxnetOperator
from graphlab.dialects.onnx.definition import domain_of
from graphlab.dialects.onnx.messages import note_source
from graphlab.formats.onnx.writer import mxnet, numpy
from graphlab.formats.onnx.writer.composed import PASSED_THROUGH, Composer
from graphlab.formats.onnx.writer.control import Wires, write_branch, write_loop
from graphlab.formats.onnx.writer.emitter import Emitted, Emitter, describe
from graphlab.formats.onnx.writer.guards import after_checks, write_guard
from graphlab.formats.onnx.writer.half import rounds_once
from graphlab.formats.onnx.writer.interface import ModelTypes
from graphlab.formats.onnx.writer.native import Spelling, spelling
from graphlab.formats.onnx.writer.sizes import is_fixed, same
from graphlab.ir import limits
from graphlab.ir.copying import needed_nodes
from graphlab.ir.errors import GraphlabError, UnsupportedError, as_graphlab_error
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Operator, Value
from graphlab.ir.types import TensorType
from graphlab.ops.builder import Irregular
from graphlab.ops.core import Tensor
from graphlab.ops.guard import GUARD
from graphlab.ops.registry import Primitive
from graphlab.ops.subgraph import SUBGRAPH
from graphlab.passes.lower import Lowering, Options

OLDEST_OPSET = 11
"""The oldest that any but ONNX's own nodes are written in."""
_TRIAL_SHAPES = ((1, 3, 5), (7, 2))


class ShapesNeeded(UnsupportedError):
    """A node that can be written only for known shapes, where there are none."""


class NodeWriter:
    """Writes the nodes of ``graph`` and of its bodies, once its inputs have been bound."""

    def __init__(self, emit: Emitter, graph: Graph, interface: ModelTypes, keeps_sources: bool) -> None:
        self.emit, self.keeps_sources = emit, keeps_sources
        self.probes = interface.probes
        has_onnx_nodes = any(domain_of(node.operator) == "" for node in graph.nodes)
        self.constants = interface.constants(graph) if has_onnx_nodes else {}
        """ONNX computes shapes with nodes, whose values a composition further on may need."""
        self.composer = Composer(emit, max(len(self.probes), 1))
        self.wires: dict[Value, Emitted] = {}
        self.reserved: dict[Value, str] = {}
        """The names that have been set aside for the model's outputs."""

    def bind(self, value: Value, wire: Emitted) -> Emitted:
        types = [probe[value] for probe in self.probes if value in probe]
        if types and len(types) == len(self.probes):
            same([type.ndim for type in types])
            wire = Emitted.typed(wire.name, types, wire.constants or self.constants.get(value, ()))
        if wire.constants:
            self.emit.visible.setdefault(wire.constants, wire)
        self.wires[value] = wire
        return wire

    def wire(self, value: Value) -> Emitted | None:
        """``None`` is a label that was left out."""
        if value not in self.wires and value.constant:
            self.wires[value] = self.composer.hold(value.constant, value.name or "constant", value.kind == "parameter")
        return self.wires.get(value)

    def graph(self, graph: Graph) -> list[Emitted]:
        guards = [node.outputs[0] for node in graph.nodes if node.operator is GUARD]
        for value in graph.output_values if guards else ():
            self.reserved.pop(value, None)
        for node in needed_nodes(graph.nodes, [*graph.output_values, *guards]):
            self.emit.label, first = node.label, len(self.emit.nodes)
            try:
                results = self._node(node, [self.wire(value) for value in node.inputs])
                if self.keeps_sources and node.source:
                    note_source(self.emit.nodes[first:], node.source)
                if node.operator is GUARD:
                    self.wires[node.outputs[0]] = results[0]
                    continue
                for value, wire in zip(node.outputs, results, strict=False):
                    self.bind(value, self._named(wire, node, value, first))
            except (GraphlabError, ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise as_graphlab_error(error).at(node)  # noqa: B904
        wires = [wire for wire in map(self.wire, graph.output_values) if wire]
        return after_checks(self.emit, wires, [self.wires[value] for value in guards]) if guards else wires

    def _named(self, wire: Emitted, node: Node, value: Value, first: int) -> Emitted:
        """Give the user's names to the ONNX node that makes ``wire``, if it was made for this and nothing read it."""
        maker = next((made for made in reversed(self.emit.nodes[first:]) if wire.name in made.output), None)
        if maker is None or not wire.name or wire.name in self.emit.read or wire.constants:
            return wire
        if value.index == 0 and node.name:
            maker.name = self.emit.node_names.unique(node.name)
        name = self.reserved.get(value) or self.emit.tensor_names.unique(value.name or self.emit.label)
        maker.output[list(maker.output).index(wire.name)] = name
        self.emit.read.add(name)
        return replace(wire, name=name)

    def _node(self, node: Node, inputs: list[Emitted | None]) -> Wires:
        operator, present = node.operator, [wire for wire in inputs if wire]
        known = {value: self.wires[value].array for value in node.inputs if _is_small(self.wires.get(value))}
        if native := spelling(node, self.emit.opset, known):
            return self._native(node, native, inputs)
        if type(operator) is Operator:
            raise UnsupportedError(f"it cannot be exported: graphlab has no {operator.dialect} operator {node.op!r}")
        if isinstance(operator, Primitive) and operator.dialect != "core":
            raise UnsupportedError("it cannot be exported, because its kernel is Python code")
        if self.emit.opset < OLDEST_OPSET:
            raise UnsupportedError(f"it cannot be exported in opset {self.emit.opset}; choose {OLDEST_OPSET} or later")
        if operator is GUARD:
            return [write_guard(self.emit, node, *present)]
        if operator is SUBGRAPH:
            return self._body(node.bodies[0], inputs)
        if operator is COND:
            predicate = self._body(node.bodies[2], inputs)[0] if node.bodies[2:] else present[0]
            return write_branch(self.emit, predicate, *(partial(self._body, body, inputs) for body in node.bodies[:2]))
        if operator in (FOREACH, WHILE_LOOP):
            return self._loop(node, inputs)
        is_constant = all(wire.constants for wire in present)
        if isinstance(operator, MxnetOperator) and operator.saved_name in mxnet.RULES and not is_constant:
            settings = operator.settings({**node.attrs, "training": node.training})
            if (names := mxnet.RULES[operator.saved_name](self.emit, settings, *present)) is not None:
                if isinstance(names, Emitted):
                    return [names]
                dtype = present[-1 if operator.saved_name == "Embedding" else 0].dtype
                return [Emitted(name, dtype) for name in ([names] if isinstance(names, str) else names)]
        if operator.dialect == "numpy" and node.op in numpy.RULES and len(present) == 1 and not is_constant:
            (x,) = present
            if not all(map(is_fixed, x.sizes)) and (names := numpy.RULES[node.op](self.emit, x, **node.attrs)):
                return [Emitted(name, x.dtype) for name in ([names] if isinstance(names, str) else names)]
        return self._composed(node, inputs)

    def _body(self, body: Body, inputs: Sequence[Emitted | None], counter: Emitted | None = None) -> list[Emitted]:
        label = self.emit.label
        for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
            if wire := counter if port.source is None else inputs[port.source]:
                self.bind(leaf, wire)
        results = self.graph(body.graph)
        self.emit.label = label
        return results

    def _native(self, node: Node, native: Spelling, inputs: Sequence[Emitted | None]) -> Wires:
        domain = domain_of(node.operator) or ""
        self.emit.domains.setdefault(domain, node.attrs.get("opset", 1))
        attributes = dict(native.attributes)
        for body in node.bodies:
            attributes[body.name] = self._native_body(body, inputs)
        sources = [self.wire(item) if isinstance(item, Value) else item for item in native.inputs]
        wanted = [bool(value.name or value.consumers) or value in self.reserved for value in node.outputs]
        dtype = sources[1].dtype if node.op == "DequantizeLinear" and sources[1] else None  # As gl.quantize adds.
        return [Emitted(name, dtype) for name in self.emit.append(node.op, sources, wanted, attributes, domain)]

    def _native_body(self, body: Body, inputs: Sequence[Emitted | None]) -> Any:
        described = []
        for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
            if port.role != "captured":
                name, declared = self.emit.tensor_names.unique(leaf.name), leaf.declared
                described.append(describe(name, declared.dtype, declared.shape) if declared else describe(name))
                self.bind(leaf, Emitted(name))
            elif port.source is not None and (wire := inputs[port.source]):
                self.bind(leaf, wire)
        proto = self.emit.subgraph(described, partial(self.graph, body.graph))
        for output, value in zip(proto.output, body.graph.output_values, strict=True):
            if value.declared and value.declared.dtype is not None:
                output.CopyFrom(describe(output.name, value.declared.dtype, value.declared.shape))
        return proto

    def _loop(self, node: Node, inputs: Sequence[Emitted | None]) -> Wires:
        ports, emit = node.bodies[0].ports, self.emit
        sliced = [port.source for port in ports if port.role == "slice"]
        carried = [port.source for port in sorted(ports, key=lambda port: port.update or 0) if port.role == "state"]
        data, states = ([w for i in group if i is not None and (w := inputs[i])] for group in (sliced, carried))

        def piece(wire: Emitted) -> Emitted:
            is_kept = wire.ndim or node.attrs.get("scalar_slices")
            return wire if is_kept else Emitted(mxnet.at_least_vector(emit, wire), wire.dtype)

        def run(body: Body, counter: Emitted, slices: Wires, old: Wires) -> Wires:
            current = dict(zip([*sliced, *carried], [*map(piece, slices), *old], strict=True))
            return self._body(body, [current.get(position, wire) for position, wire in enumerate(inputs)], counter)

        step, *condition = (partial(run, body) for body in node.bodies)
        if condition:
            return write_loop(emit, step, [], states, [node.attrs["max_iterations"]], condition[0])
        return write_loop(emit, step, data, states, emit.slice(emit("Shape", data[0]), 0, 0, 1))

    def _composed(self, node: Node, inputs: Sequence[Emitted | None]) -> Wires:
        present = [wire for wire in inputs if wire]
        composer, is_blind = self.composer, not all(wire.shapes for wire in present)
        if is_blind:
            if not (mxnet.ignores_shapes(node) and all(wire.kind for wire in present)):
                raise self._shapes_needed()
            composer = Composer(self.emit, len(_TRIAL_SHAPES))
            present = [Emitted(wire.name, wire.dtype, _TRIAL_SHAPES) for wire in present]
        key = Emitted.typed("key", [TensorType((), np.uint64)] * composer.probes)

        def composition(key: Tensor, *tensors: Tensor, widens: bool = True) -> list[Tensor]:
            given, lowering = iter(tensors), Lowering(Options())
            lowering.widens = widens
            lowering.tensors = {value: next(given) for value, wire in zip(node.inputs, inputs, strict=True) if wire}
            lowering.lower(node, lambda ordinal: key)
            return [lowering.tensors[value] for value in node.outputs]

        try:
            graphs = composer.lower([composition] * composer.probes, [key, *present])
            if any(wire.dtype == np.float16 for wire in present) and all(map(rounds_once, graphs)):
                graphs = composer.lower([partial(composition, widens=False)] * composer.probes, [key, *present])
        except Irregular:
            raise UnsupportedError("it cannot be exported, because the shapes inside it depend on data") from None
        except GraphlabError:
            if is_blind:
                raise self._shapes_needed() from None
            raise
        if is_blind and not _is_elementwise(graphs):
            raise self._shapes_needed()
        results = composer.write(graphs, [wire for wire in (key, *present) if not wire.constants], present)
        return [Emitted(wire.name, wire.dtype) for wire in results] if is_blind else results

    def _shapes_needed(self) -> ShapesNeeded:
        if self.probes:
            return ShapesNeeded("it cannot be exported, because the shapes of its inputs depend on data")
        return ShapesNeeded("exporting it needs the shapes of the graph's inputs; give them with save(inputs=...)")


def _is_small(wire: Emitted | None) -> bool:
    """Whether it is a constant that could be a list of axes."""
    return bool(wire and len(set(wire.constants)) == 1 and wire.constants[0].type.size <= limits.RANK)


def _is_elementwise(graphs: Sequence[Graph]) -> bool:
    """Whether the trials gave the same element-wise nodes, on the same numbers."""
    nodes = [node for graph in graphs for node in graph.nodes]
    constants = [[value.constant for node in graph.nodes for value in node.inputs] for graph in graphs]
    return (
        all(
            node.op in PASSED_THROUGH or (isinstance(node.operator, Primitive) and node.operator.is_elementwise)
            for node in nodes
        )
        and constants[0] == constants[1]
        and all(graph.output_values[0].shape == shape for graph, shape in zip(graphs, _TRIAL_SHAPES, strict=True))
        and not any(graph.output_values[0].constant for graph in graphs)
    )
