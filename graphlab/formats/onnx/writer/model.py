"""A whole model: its opset, its inputs and outputs, the check that it is valid, and its files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, ValueInfoProto, helper, numpy_helper

import graphlab
from graphlab.dialects.onnx.definition import BFLOAT16_OPSET, OLDEST, domain_of
from graphlab.formats.onnx.header import item_code, shape_as_input, write_header
from graphlab.formats.onnx.reader import read_model
from graphlab.formats.onnx.writer.emitter import Emitted, Emitter, Size, describe, element_code, map_type, schema_of
from graphlab.formats.onnx.writer.interface import ModelTypes, interfaces
from graphlab.formats.onnx.writer.native import is_native
from graphlab.formats.onnx.writer.nodes import NodeWriter, ShapesNeeded
from graphlab.formats.onnx.writer.sizes import SizeDependent, is_fixed
from graphlab.formats.onnx.writer.streaming import files_of
from graphlab.formats.storage import Content
from graphlab.ir.constant import SMALL
from graphlab.ir.errors import FormatError, InputError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, Dimension, DType, is_half, is_numeric
from graphlab.passes.infer import infer

DEFAULT_OPSET = 18
_SEQUENCE_MAKERS = {"SequenceConstruct", "SequenceEmpty", "SequenceErase", "SequenceInsert", "SplitToSequence"}


def model_files(
    graph: Graph, path: Path, opset: int | None = None, inputs: Any = None, sources: bool = False
) -> dict[Path, Content]:
    """The contents of the model's file, and of its weights' if they need one."""
    opset = _chosen_opset(graph, opset)
    needs_types = inputs is not None or not all(is_native(node, opset) for node in graph.walk())
    errors: list[UnsupportedError] = []
    for interface in interfaces(graph, inputs, needs_types):
        try:
            draft = _Model(graph, interface, opset, sources)
            model, weights = draft.build()
            stand_in = _with_weights_as_inputs(model, weights)
            _check(stand_in, with_types=needs_types or opset != _chosen_opset(graph, None))
            if needs_types:
                draft.check_extremes(stand_in)
        except (ShapesNeeded, SizeDependent) as error:
            errors.append(error)
            continue
        for leaf, rival in interface.rivals:
            if _Model(graph, rival, opset, sources).build()[0] != model:
                raise InputError(f"the export depends on the size of {leaf.name!r}; give it with save(inputs=...)")
        return files_of(model, weights, path)
    raise errors[-1]


def _chosen_opset(graph: Graph, opset: int | None) -> int:
    """By default a graph from ONNX keeps its own."""
    newest = onnx.defs.onnx_opset_version()
    if opset is not None:
        if not isinstance(opset, int | np.integer) or not OLDEST <= opset <= newest:
            raise InputError(f"opset must be from {OLDEST} to {newest}, not {opset!r}")
        return int(opset)
    own = [node.attrs["opset"] for node in graph.walk() if domain_of(node.operator) == "" and "opset" in node.attrs]
    opset = min(max(*own or [DEFAULT_OPSET], OLDEST), newest)
    if opset < BFLOAT16_OPSET and _lacks_bfloat16(graph, opset):
        return BFLOAT16_OPSET
    return opset if opset >= 13 or all(is_native(node, opset) for node in graph.walk()) else 13


def _lacks_bfloat16(graph: Graph, opset: int) -> bool:
    """Whether a node reads bfloat16, which its operator may not take in this opset."""

    def is_bfloat16(dtype: DType | None) -> bool:
        return dtype is not None and dtype.kind == "V" and is_half(dtype)

    def takes_it(node: Node) -> bool:
        schema = schema_of(node.op, opset) if domain_of(node.operator) == "" else None
        return bool(schema and any("tensor(bfloat16)" in formal.types for formal in schema.inputs))

    def may_read_it(node: Node) -> bool:
        dtypes = [value.dtype for value in node.inputs]
        return any(is_bfloat16(dtype) or (dtype is None and domain_of(node.operator) is None) for dtype in dtypes)

    nodes = list(graph.walk())
    declared = (value.declared.dtype for node in nodes for value in node.inputs if value.declared)
    is_cast_to = any(node.attrs.get("to") == 16 or str(node.attrs.get("dtype")) == "bfloat16" for node in nodes)
    if not (is_cast_to or any(map(is_bfloat16, declared))):
        return False
    return any(not takes_it(node) and may_read_it(node) for node in nodes)


class _Model:
    def __init__(self, graph: Graph, interface: ModelTypes, opset: int, sources: bool) -> None:
        self.graph, self.interface = graph, interface
        self.emit = Emitter(opset)
        self.writer = NodeWriter(self.emit, graph, interface, sources)
        self.size_names: dict[Size, Dimension] = {}

    def build(self) -> tuple[ModelProto, dict[str, Array]]:
        """The model without its large initializers, and those."""
        graph, emit = self.graph, self.emit
        names = {leaf: emit.tensor_names.unique(leaf.name or "input") for leaf in graph.input_values}
        unclaimed = dict(names)
        outputs = [
            unclaimed.pop(value) if unclaimed.get(value) == name else emit.tensor_names.unique(name or "output")
            for name, value in zip(graph.outputs, graph.output_values, strict=True)
        ]
        for name, value in zip(outputs, graph.output_values, strict=True):
            if self._declared(value)[1] is not None or _is_sequence(value):
                self.writer.reserved.setdefault(value, name)
        inputs = [self._input(leaf, name) for leaf, name in names.items()]
        for leaf in graph.leaves:
            if (wire := self.writer.wire(leaf)) and (shape := shape_as_input(leaf)) is not None:
                inputs.append(describe(wire.name, leaf.dtype, shape))
                emit.read.add(wire.name)
        results = list(map(self._output, outputs, graph.output_values, self.writer.graph(graph)))

        arrays = {name: array for name, array in emit.initializers.items() if name in emit.read}
        small = [numpy_helper.from_array(array, name) for name, array in arrays.items() if not _is_large(array)]
        opsets = [helper.make_opsetid(*entry) for entry in emit.domains.items()]
        model = helper.make_model(
            helper.make_graph(emit.nodes, graph.name or "graph", inputs, results, small),
            opset_imports=opsets,
            ir_version=max(helper.find_min_ir_version_for(opsets, ignore_unknown=True), 4),
            producer_name="graphlab",
            producer_version=graphlab.__version__,
        )
        write_header(graph, model)
        return model, {name: array for name, array in arrays.items() if _is_large(array)}

    def check_extremes(self, model: ModelProto) -> None:
        """What was written at ordinary sizes must have the graph's shapes at the smallest and the largest too."""
        if not (extremes := self.interface.extremes()):
            return
        written = read_model(model)
        inputs = dict(zip(written.input_values, self.graph.input_values, strict=False))
        for types in extremes:
            given = {ours: types[leaf] for ours, leaf in inputs.items() if leaf in types}
            shapes = {value.name: type.shape for value, type in infer(written, given).types.items()}
            for value, wire in self.writer.wires.items():
                if value.producer and value in types and shapes.get(wire.name) not in (None, types[value].shape):
                    sizes = ", ".join(f"{leaf.name!r} is {type.shape}" for leaf, type in given.items())
                    raise SizeDependent(f", since it acts otherwise where {sizes}").at(value.producer)

    def _declared(self, value: Value) -> tuple[DType | None, tuple[Dimension, ...] | None]:
        """The type of an input or an output, as far as it is known."""
        types = [probe[value] for probe in self.interface.probes if value in probe]
        known = self.interface.declared.get(value)
        if known and known.shape is not None:
            return known.dtype, known.shape
        if types and len(types) == len(self.interface.probes):
            sizes = zip(*(type.shape for type in types), strict=True)
            return types[0].dtype, tuple(size[0] if is_fixed(size) else self.size_names.get(size) for size in sizes)
        own = known or value.declared
        if not known and (own is None or own.shape is None or own.dtype is None):
            return value.dtype, value.shape
        return (own.dtype, own.shape) if own else (None, None)

    def _input(self, leaf: Value, name: str) -> ValueInfoProto:
        dtype, shape = self._declared(leaf)
        self.emit.label = name
        if item_code(leaf):
            self.writer.bind(leaf, Emitted(name, None))
            return helper.make_tensor_sequence_value_info(name, item_code(leaf), None)
        if shape is None:
            self.writer.bind(leaf, Emitted(self.emit("OptionalGetElement", self._of_any_rank(name)), dtype))
            return _optional(name, dtype)
        wire = self.writer.bind(leaf, Emitted(name, dtype))
        self.writer.composer.inputs.append(wire)
        self.size_names |= zip(wire.sizes, shape, strict=False)
        return describe(name, dtype, shape)

    def _output(self, name: str, value: Value, wire: Emitted) -> ValueInfoProto:
        if labels := value.column_labels:  # Identity takes no maps, so the node that makes them gives the output.
            entries = map_type(np.asarray(labels).dtype, np.dtype(np.float32))
            return helper.make_value_info(self._renamed(wire, name), helper.make_sequence_type_proto(entries))
        dtype, shape = self._declared(value)
        dtype = wire.dtype if dtype is None else dtype
        if not (code := item_code(value) or (dtype is not None and element_code(dtype))):
            raise UnsupportedError(f"the type of the output {name!r} is unknown, and ONNX needs it")
        self.emit.label, is_open = name, shape is None and not _is_sequence(value)
        if is_open or wire.name != name:
            self.emit(*("Optional", self._of_any_rank(wire.name)) if is_open else ("Identity", wire))
            self.emit.nodes[-1].output[0] = name
        if _is_sequence(value):
            return helper.make_tensor_sequence_value_info(name, code, None)
        return _optional(name, dtype) if is_open else describe(name, dtype, shape)

    def _renamed(self, wire: Emitted, name: str) -> str:
        for node in self.emit.nodes:
            for names in node.input, node.output:
                names[:] = [name if old == wire.name else old for old in names]
        return name

    def _of_any_rank(self, name: str) -> str:
        if self.emit.opset < 15:
            raise ShapesNeeded(f"the rank of {name!r} is unknown; give save(inputs=...), or choose opset 15 or later")
        return name


def _is_sequence(value: Value) -> bool:
    return bool(item_code(value) or (value.producer and value.producer.op in _SEQUENCE_MAKERS))


def _is_large(array: Array) -> bool:
    """Text has no raw bytes to write apart."""
    return array.size > SMALL and is_numeric(array.dtype)


def _optional(name: str, dtype: DType | None) -> ValueInfoProto:
    """ONNX insists on the rank of a plain input or output. An optional one may have any, and takes the same arrays."""
    return helper.make_value_info(name, helper.make_optional_type_proto(describe(name, dtype).type))


def _with_weights_as_inputs(model: ModelProto, weights: Mapping[str, Array]) -> ModelProto:
    """A model to check, for which the weights need not be copied."""
    stand_in = ModelProto()
    stand_in.CopyFrom(model)
    listed = {info.name for info in model.graph.input}
    stand_in.graph.input.extend(describe(name, x.dtype, x.shape) for name, x in weights.items() if name not in listed)
    return stand_in


def _check(model: ModelProto, with_types: bool) -> None:
    try:
        onnx.checker.check_model(model, full_check=with_types)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise FormatError(f"the graph cannot be said in opset {model.opset_import[0].version}: {error}") from error
