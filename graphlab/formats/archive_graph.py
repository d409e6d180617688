"""A graph as a JSON document and a list of arrays. Fields that have their default value are left out.

The fields' names are spelled out here. Operators, attributes, kinds of value, phases and roles are stored under the
names that the rest of graphlab has for them, so whoever renames one makes the reader translate the old name.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache
from typing import Any, TypeAlias, TypeVar, get_args

import numpy as np

from graphlab.formats.archive_attributes import decode, dtype_name, encode, named_dtype
from graphlab.ir import limits
from graphlab.ir.broken import mark_broken, missing_output
from graphlab.ir.constant import Constant
from graphlab.ir.errors import FormatError, LimitError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Operator, Phase, Port, Value, ValueKind
from graphlab.ir.source import Source
from graphlab.ir.types import Array, PartialType, TensorType
from graphlab.ops.registry import operators

Record: TypeAlias = Mapping[str, Any]
T = TypeVar("T")
Key = TypeVar("Key", bound=Hashable)
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


def _record(**fields: Any) -> Record:
    return {name: item for name, item in fields.items() if item or type(item) is int}


def _number(table: dict[Key, int], item: Key) -> int:
    return table.setdefault(item, len(table))


class GraphWriter:
    """Arrays, operators and source lines are listed once each, and referred to by number."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._constants: dict[Constant, int] = {}
        self._operators: dict[Operator, int] = {}
        self._sources: dict[Source, int] = {}

    def document(self, graph: Graph) -> Record:
        return {
            "graph": self._graph(graph),
            "operators": [
                _record(dialect=o.dialect, name=o.name, takes_ordinal=o.takes_ordinal) for o in self._operators
            ],
            "sources": [[source.label, source.line, source.text] for source in self._sources],
            "arrays": [[dtype_name(array.dtype), array.shape] for array in self.arrays],
        }

    def _store(self, array: Array) -> int:
        array = np.asarray(array.get() if hasattr(array, "__cuda_array_interface__") else array)
        self.arrays.append(array.astype(array.dtype.newbyteorder("<"), copy=False))
        return len(self.arrays) - 1

    def _graph(self, graph: Graph) -> Record:
        values: dict[Value, int] = {}

        def numbers(listed: Sequence[Value]) -> list[int]:
            return [_number(values, value) for value in listed]

        return _record(
            name=graph.name,
            leaves=numbers(graph.leaves),
            nodes=[self._node(node, numbers(node.inputs), numbers(node.outputs)) for node in graph.nodes],
            outputs=numbers(graph.output_values),
            output_names=graph.outputs,
            examples=[[values[leaf], self._store(array)] for leaf, array in graph.examples.items() if leaf in values],
            values=[self._value(value) for value in values],
            stream=graph.stream and [int(number) for number in graph.stream],
            ordinals=graph.ordinals or None,
            resizable=graph.resizable,
            notes=graph.own_notes,
            annotations=dict(graph.annotations),
        )

    def _value(self, value: Value) -> Record:
        texts = value.constant if value.constant and value.constant.type.dtype.kind in "OSU" else None
        numbers = None if texts else value.constant
        if numbers and numbers not in self._constants:
            self._constants[numbers] = self._store(numbers.array())
        return _record(
            name=value.name,
            kind=None if value.producer else value.kind,
            type=None if value.constant else encode(value.declared, self._store),
            array=numbers and self._constants[numbers],
            texts=texts and encode(texts.array(), self._store),
            source=value.made_at and _number(self._sources, value.made_at),
            annotations=dict(value.annotations or {}),
        )

    def _node(self, node: Node, inputs: list[int], outputs: list[int]) -> Record:
        operator = node.operator
        try:
            if type(operator) is not Operator and operator.name not in operators(operator.dialect):
                raise FormatError("an archive holds no code, and its operator has no name to be found by")
            attrs = {name: encode(item, self._store) for name, item in node.attrs.items()}
        except FormatError as error:
            raise error.at(node) from None
        return _record(
            operator=_number(self._operators, operator),
            opaque=type(operator) is Operator and operator.name in operators(operator.dialect),
            fault=operator.fault,
            name=node.name,
            inputs=inputs,
            outputs=outputs,
            attrs=attrs,
            absent=node.absent,
            bodies=[self._body(body) for body in node.bodies],
            scope=node.scope,
            source=node.source and _number(self._sources, node.source),
            call=node.source and node.source.offset,
            phase=None if node.phase == "forward" else node.phase,
            training=node.training,
            ordinal=node.ordinal,
            iteration=node.iteration,
            annotations=dict(node.annotations or {}),
        )

    def _body(self, body: Body) -> Record:
        ports = [(port.role, port.source, port.update) for port in body.ports]
        return _record(
            name=body.name, graph=self._graph(body.graph), ports=ports, results=body.results, repeats=body.repeats
        )


def _checked(item: Any, kind: type[T]) -> T:
    if type(item) is not kind or (isinstance(item, int) and not 0 <= item < 1 << 64):
        raise TypeError(f"expected {kind.__name__}, but found {item!r:.40}")
    return item


def _field(record: Record, name: str, kind: type[T]) -> T:
    return _checked(record.get(name, kind()), kind)


def _listed(record: Record, name: str, kind: type[T]) -> tuple[T, ...]:
    return tuple(_checked(item, kind) for item in _field(record, name, list))


def _choice(item: Any, choices: Sequence[Any]) -> Any:
    return choices[choices.index(item)]


def _annotations(record: Record) -> dict[str, str] | None:
    return {name: _checked(text, str) for name, text in _field(record, "annotations", dict).items()} or None


def _operator(record: Record) -> Operator:
    name, dialect = _field(record, "name", str), _field(record, "dialect", str)
    unknown = Operator(name=name, dialect=dialect, takes_ordinal=_field(record, "takes_ordinal", bool))
    return operators(dialect).get(name, unknown)


class GraphReader:
    """Trusts nothing in the document. What is malformed raises one of Python's own errors, for the caller to word."""

    def __init__(self, document: Record, read_array: Callable[[int], bytes]) -> None:
        self._document = document
        self._read_array = read_array
        self._operators = [_operator(record) for record in document["operators"]]
        self._sources = [Source(*map(_checked, parts, (str, int, str))) for parts in document["sources"]]
        self._constant = cache(self._read_constant)

    def read(self) -> Graph:
        return self._graph(self._document["graph"], 0)

    def _read_constant(self, number: int) -> Constant:
        name, shape = self._document["arrays"][_checked(number, int)]
        elements = np.frombuffer(self._read_array(number), named_dtype(name))
        return Constant.of(elements.reshape([_checked(size, int) for size in shape]))

    def _array(self, number: int) -> Array:
        return self._constant(number).array()

    def _source(self, record: Record) -> Source | None:
        source = self._sources[_field(record, "source", int)] if "source" in record else None
        return replace(source, offset=_field(record, "call", int)) if source and "call" in record else source

    def _graph(self, record: Record, depth: int) -> Graph:
        limits.require_within("levels of nesting", depth, limits.NESTING)
        limits.require_within("nodes", len(_field(record, "nodes", list)), limits.NODES)
        values = [self._value(item) for item in _listed(record, "values", dict)]
        leaves = [values[i] for i in _listed(record, "leaves", int)]
        ready = {*leaves, *(value for value in values if value.constant)}
        nodes = []
        for item in _field(record, "nodes", list):
            try:
                nodes.append(self._node(_checked(item, dict), values, ready, depth))
            except LimitError:
                raise
            except _MALFORMED as error:
                nodes.append(self._broken_node(item if isinstance(item, dict) else {}, values, ready, error))
            ready.update(nodes[-1].outputs)
        outputs = [values[i] if i < len(values) else Value() for i in _listed(record, "outputs", int)]
        nodes += [missing_output(value) for value in dict.fromkeys(outputs) if value not in ready]
        examples = {values[leaf]: self._array(array) for leaf, array in _listed(record, "examples", list)}
        names, stream = _listed(record, "output_names", str), _listed(record, "stream", int)
        if any(leaf.kind == "result" for leaf in leaves) or len(names) != len(outputs) or examples.keys() - set(leaves):
            raise ValueError("a graph's leaves, examples or outputs do not agree")
        return Graph(
            nodes,
            leaves,
            outputs,
            name=_field(record, "name", str),
            output_names=names,
            examples=examples,
            stream=(stream[0], stream[1]) if stream else None,
            ordinals=_field(record, "ordinals", int),
            resizable=_field(record, "resizable", bool),
            notes=_listed(record, "notes", str),
            annotations=_annotations(record),
        )

    def _value(self, record: Record) -> Value:
        constant = self._constant(record["array"]) if "array" in record else None
        if "texts" in record:
            constant = Constant.of(np.asarray(decode(record["texts"], self._array), str))
        declared = constant.type if constant else decode(record.get("type"), self._array)
        if not isinstance(declared, TensorType | PartialType | None):
            raise TypeError(f"{declared!r:.40} is not a type")
        kind = _choice(record.get("kind", "result"), get_args(ValueKind))
        name = _field(record, "name", str)
        return Value(name, declared, kind, constant, made_at=self._source(record), annotations=_annotations(record))

    def _broken_node(self, record: Record, values: Sequence[Value], ready: Set[Value], error: Exception) -> Node:
        """What can be read of a malformed node: its operator's name and its own, and the edges that are sound."""

        def sound(name: str) -> list[Value]:
            numbers = record[name] if isinstance(record.get(name), list) else []
            return [values[i] for i in numbers if type(i) is int and 0 <= i < len(values)]

        operator = dict(enumerate(self._operators)).get(n if type(n := record.get("operator")) is int else -1)
        inputs = tuple(value for value in sound("inputs") if value in ready)
        outputs = [value for value in dict.fromkeys(sound("outputs")) if value.kind == "result" and value not in ready]
        node = Node(operator or Operator(name="?", dialect=""), inputs, name=f"{record.get('name', '')!s:.200}")
        return mark_broken(node, f"its record is damaged: {error!s:.200}").producing(outputs or [Value()])

    def _node(self, record: Record, values: Sequence[Value], ready: Set[Value], depth: int) -> Node:
        edges = [_listed(record, name, int) for name in ("inputs", "outputs")]
        if (last := max((*edges[0], *edges[1]), default=-1)) >= len(values):
            raise ValueError(f"it refers to value {last}, but there are only {len(values)}")
        inputs, outputs = (tuple(values[i] for i in numbers) for numbers in edges)
        if early := [value for value in inputs if value not in ready]:
            raise ValueError(f"it reads {early[0].name!r}, which nothing before it computes")
        if any(value.kind != "result" or value.producer or value.constant for value in outputs):
            raise ValueError("a value has two makers")
        operator, absent = self._operators[_field(record, "operator", int)], _listed(record, "absent", int)
        if max(absent, default=-1) >= len(inputs) + len(absent):
            raise ValueError("an absent input is out of range")
        if (fault := _field(record, "fault", str)) or record.get("opaque"):
            operator = Operator(name=operator.name, dialect=operator.dialect, fault=fault)
        node = Node(
            operator,
            inputs,
            {name: decode(item, self._array) for name, item in _field(record, "attrs", dict).items()},
            _field(record, "name", str),
            absent=absent,
            bodies=tuple(self._body(item, len(inputs), depth) for item in _listed(record, "bodies", dict)),
            scope=_listed(record, "scope", str),
            source=self._source(record),
            phase=_choice(record.get("phase", "forward"), get_args(Phase)),
            training=_field(record, "training", bool),
            ordinal=_listed(record, "ordinal", int),
            iteration=_listed(record, "iteration", int),
            annotations=_annotations(record),
        )
        updates = [port.update for body in node.bodies for port in body.ports if port.update is not None]
        if updates and max(updates) >= len(node.bodies[0].graph.output_values):
            raise ValueError("a state's update is out of range")
        return node.producing(outputs)

    def _body(self, record: Record, input_count: int, depth: int) -> Body:
        graph, results = self._graph(record["graph"], depth + 1), _listed(record, "results", int)
        ports = tuple(
            Port(
                _choice(role, ("slice", "state", "captured", "counter")),
                None if source is None else range(input_count)[_checked(source, int)],
                None if update is None else _checked(update, int),
            )
            for role, source, update in _listed(record, "ports", list)
        )
        fits = len(graph.input_values) <= len(ports) <= len(graph.leaves)
        fits = fits and all((port.source is None) == (port.role == "counter") for port in ports)
        if not fits or max(results, default=-1) >= len(graph.output_values):
            raise ValueError("a body's ports or results do not fit its graph")
        return Body(_field(record, "name", str), graph, ports, results, _field(record, "repeats", bool))
