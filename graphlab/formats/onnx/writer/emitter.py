"""Collects ONNX nodes and initializers under names that never repeat, for one opset."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TypeProto, ValueInfoProto, defs, helper, numpy_helper

from graphlab.ir.constant import Constant
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.names import Names
from graphlab.ir.types import Array, Dimension, DType, Shape, TensorType, is_map, kind_of

Size: TypeAlias = tuple[int, ...]
"""One number, as it is at each of the input sizes that the graph was probed at."""
END = np.iinfo(np.int64).max


@dataclass(frozen=True, slots=True)
class Emitted:
    """A tensor of the ONNX graph, with what is known of it at each probe."""

    name: str
    dtype: DType | None = None
    shapes: tuple[Shape, ...] = ()
    constants: tuple[Constant, ...] = ()

    @staticmethod
    def typed(name: str, types: Sequence[TensorType], constants: tuple[Constant, ...] = ()) -> Emitted:
        return Emitted(name, types[0].dtype, tuple(type.shape for type in types), constants)

    @property
    def ndim(self) -> int | None:
        return len(self.shapes[0]) if self.shapes else None

    @property
    def sizes(self) -> list[Size]:
        return list(zip(*self.shapes, strict=True))

    @property
    def kind(self) -> str:
        return "" if self.dtype is None else kind_of(self.dtype)

    @property
    def array(self) -> Array | None:
        """Its value, if that is the same whatever the inputs."""
        return self.constants[0].array() if len(set(self.constants)) == 1 else None


Source: TypeAlias = "Emitted | str | Array | Sequence[int] | None"
"""An input of a node. Numbers become an initializer, and ``None`` leaves an optional input out."""


@cache
def schema_of(op: str, opset: int, domain: str = "") -> defs.OpSchema | None:
    try:
        schema = defs.get_schema(op, opset, domain)
    except defs.SchemaError:
        return None
    return None if schema.deprecated else schema


def element_code(dtype: DType | None) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def map_type(key: DType, value: DType) -> TypeProto:
    return helper.make_map_type_proto(element_code(key), helper.make_tensor_type_proto(element_code(value), None))


def describe(name: str, dtype: DType | None = None, shape: Sequence[Dimension] | None = None) -> ValueInfoProto:
    if dtype is None:
        return ValueInfoProto(name=name)
    if is_map(dtype):
        return helper.make_value_info(name, map_type(dtype["key"], dtype["value"]))
    return helper.make_tensor_value_info(name, element_code(dtype), shape)


class Emitter:
    """Calling it adds a node, named after ``label``, and gives the name of its output."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.domains = {"": opset}
        self.label = ""
        self.nodes: list[NodeProto] = []
        self.initializers: dict[str, Array] = {}
        self.read: set[str] = set()
        self.tensor_names, self.node_names = Names(), Names()
        self.visible: ChainMap[tuple[Constant, ...], Emitted] = ChainMap()
        """The constants that the graph being written, or one around it, already has."""
        self._literals: dict[Constant, str] = {}

    def __call__(self, op: str, *inputs: Source, **settings: Any) -> str:
        return self.many(op, 1, *inputs, **settings)[0]

    def many(self, op: str, count: int, *inputs: Source, **settings: Any) -> list[str]:
        """A setting becomes an attribute or an input, whichever this opset takes it as."""
        schema = schema_of(op, self.opset)
        if schema is None:
            raise UnsupportedError(f"it needs {op}, which opset {self.opset} lacks; choose a later opset")
        formals, sources = [formal.name for formal in schema.inputs], list(inputs)
        attributes = {}
        for name, item in settings.items():
            if item is not None and name in schema.attributes and not isinstance(item, Emitted):
                attributes[name] = item
            elif item is not None and name in formals:
                sources += [None] * (formals.index(name) + 1 - len(sources))
                sources[formals.index(name)] = item
            elif item is not None:
                raise UnsupportedError(f"it needs {op}'s {name}, which opset {self.opset} lacks; choose a later opset")
        return self.append(op, sources, [True] * count, attributes)

    def append(
        self, op: str, inputs: Iterable[Source], wanted: Sequence[bool], attributes: Mapping[str, Any], domain: str = ""
    ) -> list[str]:
        """Add a node just as given, with the outputs that are ``wanted``."""
        names = [self.name_of(source) for source in inputs]
        self.read.update(names)
        label = self.node_names.unique(f"{self.label}/{op}")
        outputs = [self.tensor_names.unique(label) if flag else "" for flag in wanted]
        node = helper.make_node(op, names, outputs, label, domain=domain or None)
        schema = schema_of(op, self.domains[domain], domain)
        for name, item in attributes.items():
            kind: Any = None
            if isinstance(item, list | tuple) and not item:
                kind = int(schema.attributes[name].type) if schema else AttributeProto.INTS  # type: ignore[call-overload]
            proto = numpy_helper.from_array(item) if isinstance(item, np.ndarray) else item
            node.attribute.append(helper.make_attribute(name, proto, attr_type=kind))
        self.nodes.append(node)
        return outputs

    def name_of(self, source: Source) -> str:
        if isinstance(source, Emitted | str | None):
            return source.name if isinstance(source, Emitted) else source or ""
        constant = Constant.literal(np.asarray(source, getattr(source, "dtype", np.int64)))
        if constant not in self._literals:
            self._literals[constant] = self.initializer(constant.array(), f"{self.label}/constant")
        return self._literals[constant]

    def initializer(self, array: Array, name: str) -> str:
        name = self.tensor_names.unique(name)
        self.initializers[name] = array
        return name

    def cast(self, source: Source, dtype: Any) -> str:
        if isinstance(source, Emitted) and source.kind and source.dtype == np.dtype(dtype):
            return source.name
        return self("Cast", source, to=element_code(dtype))

    def full(self, shape: Source, value: float, dtype: DType | None) -> str:
        return self("ConstantOfShape", shape, value=np.full(1, value, dtype))

    def slice(self, source: Source, axis: int, start: int | None, stop: int | None) -> str:
        return self("Slice", source, [start or 0], [END if stop is None else stop], [axis])

    def subgraph(self, inputs: Sequence[ValueInfoProto], fill: Callable[[], Sequence[Emitted]]) -> GraphProto:
        """The graph of the nodes that ``fill`` emits, which ends in the wires that it returns."""
        outer = self.nodes, self.visible, self.label
        self.nodes, self.visible = [], self.visible.new_child()
        try:
            results = fill()
            self.label = outer[2]
            made = {name for node in self.nodes for name in node.output}
            outputs = []
            for wire in results:  # What has no dtype may be a sequence, which Identity takes only from opset 14.
                is_output = self.opset < 14 and wire.dtype is None and wire.name in made
                outputs.append(describe(wire.name if is_output else self("Identity", wire), wire.dtype))
                made.discard(wire.name)
            return helper.make_graph(self.nodes, self.node_names.unique(f"{self.label}/body"), inputs, outputs)
        finally:
            self.nodes, self.visible, self.label = outer
