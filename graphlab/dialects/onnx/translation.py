"""ONNX's graphs and functions become graphs: names resolve to values, subgraphs close, and local functions inline.

A repeated field is read as ``field[:]``, which is twice as quick as to iterate over it.
"""

from __future__ import annotations

import contextlib
import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np

from graphlab.dialects.onnx import messages
from graphlab.dialects.onnx.definition import OLDEST, dialect_of
from graphlab.dialects.onnx.ports import connect
from graphlab.dialects.onnx.protos import pb
from graphlab.ir import limits
from graphlab.ir.broken import mark_broken, missing_output
from graphlab.ir.constant import Constant
from graphlab.ir.errors import FormatError, GraphError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Value
from graphlab.ir.source import Source
from graphlab.ir.types import Array, PartialType
from graphlab.ops.registry import operators

FunctionKey = tuple[str, str, str]
"""A dialect, a name and an overload."""
_GRAPH = pb.AttributeProto.GRAPH
_HINTS = ("consumed_inputs", "output_sequence")
"""Attributes of early opsets that told an engine how to save memory, and change no value."""


@dataclass(eq=False, repr=False)
class NameScope:
    """The names of one graph or one call of a function, and where its nodes go."""

    opsets: Mapping[str, int]
    outer: NameScope | None = None
    values: dict[str, Value] = field(default_factory=dict)
    omitted: Set[str] = frozenset([""])
    """The names that stand for an input left out."""
    types: Mapping[str, PartialType] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    captured: dict[Value, Value] = field(default_factory=dict)
    attributes: Mapping[str, pb.AttributeProto] = field(default_factory=dict)
    prefix: str = ""
    scope: tuple[str, ...] = ()
    source: Source | None = None
    depth: int = 0

    def find(self, name: str, reader: str) -> Value:
        if name not in self.values:
            if self.outer is None:
                raise GraphError(f"{reader} reads {name!r}, which is not an input, an initializer or a node's output")
            outside = self.outer.find(name, reader)
            if outside.kind == "constant":
                self.values[name] = Value(outside.name, outside.declared, "constant", outside.constant)
            else:
                self.values[name] = self.captured.setdefault(outside, Value(outside.name))
        return self.values[name]

    def define(self, name: str, value: Value) -> Value:
        if name and self.values.setdefault(name, value) is not value:
            raise GraphError(f"the tensor {name!r} is defined twice")
        return value


def opsets_of(imports: Iterable[pb.OperatorSetIdProto]) -> dict[str, int]:
    return {dialect_of(entry.domain): entry.version for entry in imports}


class Translation:
    """The reading of one model, with its local ``functions``."""

    def __init__(
        self, functions: Iterable[pb.FunctionProto] = (), read: messages.TensorReader = messages.embedded_array
    ) -> None:
        self.functions = {(dialect_of(item.domain), item.name, item.overload): item for item in functions}
        self.read = read
        self.names: set[str] = set()
        self.numbers: defaultdict[str, Iterator[int]] = defaultdict(count)
        self.parameters: list[Value] = []
        self._model: pb.GraphProto | None = None
        self._sizes: dict[FunctionKey, int] = {}

    def model(self, proto: pb.GraphProto, opsets: Mapping[str, int]) -> Graph:
        limits.require_within("nodes", self.size(proto.node), limits.NODES)
        self._model = proto
        return self.graph(proto, NameScope(opsets))

    @cached_property
    def _uses(self) -> Counter[str]:
        return Counter(() if self._model is None else _names_defined(self._model))

    def size(self, nodes: Sequence[pb.NodeProto], depth: int = 0) -> int:
        """How many nodes these come to with their subgraphs and functions, which a small file can make vast."""
        limits.require_within("levels of nested graphs and functions", depth, limits.NESTING)
        total = len(nodes)
        for node in nodes:
            if self.functions and (key := _call_key(node)) in self.functions:
                if key not in self._sizes:
                    self._sizes[key] = self.size(self.functions[key].node, depth + 1)
                total += self._sizes[key]
            for graph in _subgraphs(node):
                total += self.size(graph.node, depth + 1)
        return total

    def graph(self, proto: pb.GraphProto, space: NameScope) -> Graph:
        """A closed graph. Its inputs are those it declares, and then those that ``space`` has captured."""
        described = [*proto.value_info, *proto.output, *proto.input]
        space.types = {info.name: messages.declared_type(info.type) for info in described}
        held = [(tensor.name, self.read(tensor)) for tensor in proto.initializer]
        held += [(item.values.name, messages.dense_array(item, self.read)) for item in proto.sparse_initializer]
        listed = dict.fromkeys(info.name for info in proto.input)
        for name, array in held:
            self.initializer(name, array, space)
        inputs = [name for name in listed if name not in space.values]
        for name in inputs:
            declared = space.types[name]
            space.define(name, Value(space.prefix + name, declared if space.outer else declared.complete or declared))
        self.names.update(space.values)
        given = [space.values[name] for name in inputs]
        self.add_nodes(proto.node, space)
        outputs = [self.output(info.name, space) for info in proto.output]
        leaves = [*given, *space.captured.values(), *(() if space.outer else self.parameters)]
        names = [space.prefix + info.name for info in proto.output]
        return Graph(space.nodes, leaves, outputs, name=messages.text(proto.name), output_names=names)

    def initializer(self, name: str, array: Array, space: NameScope) -> None:
        """A parameter of the outermost graph. One inside a body stays a constant there if its name is not its own."""
        value = Value.holding(Constant.of(array), space.prefix + name)
        if space.outer is None or (self._uses[name] == 1 and not space.prefix):
            while space.outer:
                space = space.outer
            value.kind = "parameter"
            self.parameters.append(value)
        space.define(name, value)

    def add_nodes(self, nodes: Sequence[pb.NodeProto], space: NameScope) -> None:
        nodes = nodes[:]
        self.names.update(name for node in nodes for name in (node.name, *node.output[:]))
        for node, is_stuck in _in_running_order(nodes):
            try:
                if is_stuck:
                    raise GraphError("it reads a tensor that cannot be computed before it: the graph has a cycle")
                self.add_node(node, space)
            except (LookupError, TypeError, ValueError) as error:
                has_weights = _subgraphs(node) or any(item.t.external_data for item in node.attribute)
                if isinstance(error, FormatError) and has_weights:  # Their file may be missing.
                    raise
                self.add_broken(node, space, getattr(error, "message", f"it is damaged: {error}"))

    def add_broken(self, proto: pb.NodeProto, space: NameScope, fault: str) -> None:
        """A node with those of its edges that are sound. Its outputs hide any earlier tensors of their names."""
        inputs = []
        for name in proto.input:
            with contextlib.suppress(GraphError):
                inputs.append(space.find(name, ""))
        operator = _operator(dialect_of(proto.domain), messages.text(proto.op_type))
        name = space.prefix + messages.text(proto.name or self.fresh_name(proto.op_type))
        made = {item: Value(space.prefix + messages.text(item), space.types.get(item)) for item in proto.output if item}
        node = Node(operator, tuple(inputs), name=name, scope=space.scope + messages.place_of(proto)[0])
        space.nodes.append(mark_broken(node, fault).producing([*made.values()] or [Value()]))
        space.values.update(made)

    def output(self, name: str, space: NameScope) -> Value:
        try:
            return space.find(name, "the graph's output")
        except GraphError:
            space.nodes.append(missing_output(Value(space.prefix + name, space.types.get(name))))
            return space.define(name, space.nodes[-1].outputs[0])

    def add_node(self, proto: pb.NodeProto, space: NameScope) -> None:
        dialect, op, results = dialect_of(proto.domain), proto.op_type, proto.output[:]
        name = space.prefix + (proto.name or self.fresh_name(op))
        title = f"{op} {name!r}"
        arguments = [None if item in space.omitted else space.find(item, title) for item in proto.input[:]]
        while arguments and arguments[-1] is None:
            arguments.pop()
        attributes = {
            messages.text(item.name): space.attributes[item.ref_attr_name] if item.ref_attr_name else item
            for item in proto.attribute[:]
            if not item.ref_attr_name or item.ref_attr_name in space.attributes
        }
        scope, source = messages.place_of(proto)
        scope, source = space.scope + scope, source or space.source
        if function := self.functions.get((dialect, op, proto.overload)):
            return self.inline(
                function, name, arguments, attributes, results, replace(space, scope=scope, source=source)
            )

        subgraphs = {key: item.g for key, item in attributes.items() if item.type == _GRAPH}
        attrs = {key: messages.attribute_value(a, self.read) for key, a in attributes.items() if key not in subgraphs}
        if (dialect, op, len(results)) == ("onnx", "Constant", 1):
            constant = Constant.literal(messages.constant_array(attrs))
            space.define(results[0], Value.holding(constant, space.prefix + results[0]))
            return None
        if (dialect, op) == ("onnx", "Loop"):
            arguments += [None] * (2 - len(arguments))
            arguments[1] = arguments[1] or Value.holding(Constant.literal(np.array(True)))
        if dialect == "onnx" and space.opsets.get(dialect, OLDEST) < OLDEST:
            attrs = {key: item for key, item in attrs.items() if key not in _HINTS}
        if "opset" in attrs:
            attrs["own_opset"] = attrs.pop("opset")
        if dialect in space.opsets:
            attrs["opset"] = space.opsets[dialect]
        operator, inputs = _operator(dialect, messages.text(op)), tuple(filter(None, arguments))
        node = Node(operator, inputs, attrs, name, scope=scope, source=source)
        if len(inputs) < len(arguments):
            node.absent = tuple(position for position, value in enumerate(arguments) if value is None)
        closed = {
            key: self.subgraph(graph, replace(space, scope=scope, source=source)) for key, graph in subgraphs.items()
        }
        while results and not results[-1]:
            results.pop()
        outputs = [Value(item and space.prefix + item, space.types.get(item)) for item in results]
        connect(node.producing(outputs), closed)
        for item, value in zip(results, outputs, strict=True):
            space.define(item, value)
        return space.nodes.append(node)

    def subgraph(self, proto: pb.GraphProto, outer: NameScope) -> tuple[Graph, list[Value]]:
        """A body, and the outer values that its last inputs stand for."""
        space = replace(outer, outer=outer, values={}, nodes=[], captured={}, depth=outer.depth + 1)
        return self.graph(proto, space), list(space.captured)

    def inline(
        self,
        function: pb.FunctionProto,
        name: str,
        arguments: Sequence[Value | None],
        attributes: Mapping[str, pb.AttributeProto],
        outputs: Sequence[str],
        caller: NameScope,
    ) -> None:
        """Add the nodes of a call, in a scope of its name."""
        limits.require_within("levels of nested graphs and functions", caller.depth, limits.NESTING)
        if len(arguments) > len(function.input) or len(outputs) > len(function.output):
            raise GraphError(f"{function.name} {name!r} has more inputs or outputs than its function")
        given = {formal: value for formal, value in zip(function.input, arguments, strict=False) if value}
        space = NameScope(
            {**caller.opsets, **opsets_of(function.opset_import)},
            values=given,
            omitted={"", *function.input} - set(given),
            nodes=caller.nodes,
            attributes={**{item.name: item for item in function.attribute_proto}, **attributes},
            prefix=f"{name}/",
            scope=(*caller.scope, name.rpartition("/")[2]),
            source=caller.source,
            depth=caller.depth + 1,
        )
        self.add_nodes(function.node, space)
        for outer, formal in zip(outputs, function.output, strict=False):
            if outer:
                value = caller.define(outer, space.find(formal, f"the output of the function {function.name}"))
                if value.name.startswith(space.prefix):
                    value.name = caller.prefix + outer

    def fresh_name(self, op: str) -> str:
        return next(name for number in self.numbers[op] if (name := f"{op}_{number}") not in self.names)


def _operator(dialect: str, name: str) -> Operator:
    return operators(dialect).get(name) or Operator(name=name, dialect=dialect)


def _call_key(node: pb.NodeProto) -> FunctionKey:
    return dialect_of(node.domain), node.op_type, node.overload


def _subgraphs(node: pb.NodeProto) -> list[pb.GraphProto]:
    return [attribute.g for attribute in node.attribute[:] if attribute.type == _GRAPH]


def _names_defined(graph: pb.GraphProto) -> Iterator[str]:
    yield from {item.name for item in (*graph.input, *graph.initializer)}
    for node in graph.node:
        yield from node.output
        for inner in _subgraphs(node):
            yield from _names_defined(inner)


def _names_read(node: pb.NodeProto) -> set[str]:
    names = set(node.input[:])
    for graph in _subgraphs(node):
        inner = {info.name for info in graph.output}.union(*map(_names_read, graph.node))
        inner -= {item.name for item in (*graph.input, *graph.initializer)}
        names |= inner.difference(*(item.output for item in graph.node))
    return names


def _in_running_order(nodes: Sequence[pb.NodeProto]) -> Iterator[tuple[pb.NodeProto, bool]]:
    """Producers before their consumers, and otherwise as listed. Each comes with whether a cycle made that fail."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.output[:] if name}
    if all(producers.get(name, -1) < index for index, node in enumerate(nodes) for name in _names_read(node)):
        yield from ((node, False) for node in nodes)
        return
    followers, awaited = defaultdict(list), Counter[int]()
    for index, node in enumerate(nodes):
        for name in _names_read(node) & producers.keys():
            followers[producers[name]].append(index)
            awaited[index] += 1
    ready = [index for index in range(len(nodes)) if not awaited[index]]
    stuck = (index for index in range(len(nodes)) if awaited[index] > 0)
    for _ in nodes:
        index = heapq.heappop(ready) if ready else next(stuck)
        yield nodes[index], awaited.pop(index, 0) > 0
        for follower in followers[index]:
            awaited[follower] -= 1
            if not awaited[follower]:
                heapq.heappush(ready, follower)
