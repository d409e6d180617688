"""The records of a symbol file as a graph."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from graphlab.dialects.mxnet.attributes import DTYPES, Ints, reader_for
from graphlab.dialects.mxnet.numpy_mode import OWN_VERSIONS
from graphlab.dialects.mxnet.open_sizes import infer_open_sizes
from graphlab.dialects.mxnet.registry import MxnetOperator, numbered
from graphlab.formats.mxnet import bodies
from graphlab.formats.mxnet.records import VARIABLE, Listing, Record, Reference
from graphlab.formats.mxnet.roles import classify
from graphlab.ir import limits
from graphlab.ir.broken import OUTPUT, faults_of, mark_broken
from graphlab.ir.errors import FormatError, GraphError, GraphlabError, LimitError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Value
from graphlab.ir.types import PartialType, to_dtype
from graphlab.ops.registry import operators

_DTYPE_BY_NUMBER = {str(number): name for number, name in enumerate(DTYPES)}
_read_shape, _ = reader_for(Ints)


def read_graph(listing: Listing, tolerant: bool = False) -> Graph:
    """If ``tolerant``, a broken record becomes a broken node, and otherwise an error."""
    scoped = _has_gluon_names(listing)
    graph = _Reader(scoped, tolerant).graph(listing, outermost=True)
    if tolerant and faults_of(graph):  # A broken edge may have been the only way to the nodes before it.
        graph = _Reader(scoped, tolerant).graph(listing, outermost=True, whole=True)
    for leaf in graph.leaves:
        leaf.kind = classify(leaf)
    return Graph(graph.nodes, graph.leaves, graph.output_values, resizable=True)


class _Reader:
    def __init__(self, scoped: bool, tolerant: bool) -> None:
        self._scoped, self._tolerant = scoped, tolerant
        self._value_count = 0
        self._unknown: dict[str, Operator] = {}

    def graph(self, listing: Listing, outermost: bool = False, whole: bool = False) -> Graph:
        """Unless it is read ``whole``, it has only what its outputs depend on."""
        records = listing.records
        _upgrade(listing)
        if not self._tolerant and (fault := next((record.fault for record in records if record.fault), None)):
            raise fault
        order = list(dict.fromkeys([*listing.depth_first(), *range(len(records) * whole)]))
        counts = dict.fromkeys(order, 1)
        for number, output in [*listing.heads, *(item for reader in order for item in records[reader].inputs)]:
            counts[number] = max(counts[number], output + 1)
        variables = {number: records[number] for number in order if records[number].op == VARIABLE}
        found = {number: record.checked(_leaf, record, outermost) for number, record in variables.items()}
        leaves = {number: leaf for number, leaf in found.items() if leaf and not records[number].fault}
        values: dict[int, Sequence[Value]] = {number: [leaf] for number, leaf in leaves.items()}

        def value(reference: Reference) -> Value:
            number, output = reference
            if output >= len(values[number]):
                record = records[number]
                raise GraphError(f"it reads output {output} of {record.name!r}, which has {len(values[number])}")
            return values[number][output]

        nodes = []
        for number in sorted(set(order) - set(leaves)):
            inputs = [records[number].checked(value, reference) for reference in records[number].inputs]
            nodes.append(self._node(records[number], tuple(filter(None, inputs)), counts[number]))
            values[number] = nodes[-1].outputs
        outputs = []
        for number, head in enumerate(listing.heads):
            stand_in = Record(OUTPUT, f"output{number}")
            if not (output_value := stand_in.checked(value, head)):
                nodes.append(self._node(stand_in, tuple(values[head[0]][:1]), 1))
            outputs.append(output_value or nodes[-1].outputs[0])
        return Graph(nodes, leaves.values(), outputs)

    def _node(self, record: Record, inputs: tuple[Value, ...], outputs_read: int) -> Node:
        operator = operators("mxnet").get(record.op) or self._unknown.setdefault(
            record.op, Operator(name=record.op, dialect="mxnet")
        )
        node = Node(operator, inputs, record.attrs, record.name, annotations=record.annotations or None)
        graphs: list[Graph] = []
        try:
            if record.fault:
                raise record.fault
            graphs = [infer_open_sizes(self.graph(subgraph)) for subgraph in record.subgraphs]
            if record.op in bodies.CONTROL_FLOW:
                node.attrs, node.bodies = bodies.read_control_flow(record, graphs)
                suffixes = _default_suffixes(len(graphs[-1].output_values))
            else:
                node.bodies = bodies.read_inner_graphs(record, graphs)
                suffixes = _parse(node, outputs_read)
            if self._tolerant and isinstance(operator, MxnetOperator):
                operator.match_inputs(inputs, node.attrs)
        except GraphlabError as error:
            if not self._tolerant or isinstance(error, LimitError):
                raise error.at(node)  # noqa: B904
            inside = (f"in its subgraph, {note}" for graph in graphs for note in faults_of(graph))
            mark_broken(node, next(inside, error.message))
            suffixes = _default_suffixes(outputs_read)
        self._value_count += len(suffixes)
        limits.require_within("tensors", self._value_count, limits.NODES)
        if self._scoped:
            inner = [inner for graph in graphs for inner in graph.nodes[:1] if record.op not in bodies.CONTROL_FLOW]
            node.scope = inner[0].scope if inner else _scope(record.name)
        return node.producing([Value(f"{record.name}_{suffix}") for suffix in suffixes])


def _parse(node: Node, outputs_read: int) -> list[str]:
    """Type the node's attributes, and name its outputs. An unknown operator has as many as are read."""
    if not isinstance(node.operator, MxnetOperator):
        return _default_suffixes(outputs_read)
    if len(node.bodies) != node.operator.holds_body:
        raise FormatError(f"it has {len(node.bodies)} subgraphs, but takes {node.operator.holds_body:d}")
    node.attrs = node.operator.parse(node.attrs)
    return node.operator.output_names(node.attrs)


def _default_suffixes(count: int) -> list[str]:
    return numbered(count) if count > 1 else ["output"]


def _upgrade(listing: Listing) -> None:
    """Spell out what MXNet leaves unsaid in NumPy mode, and what it did before 0.9.5."""
    for record in listing.records if listing.is_numpy_mode else ():
        record.op = OWN_VERSIONS.get(record.op, record.op)
    if listing.version >= 905:
        return
    for record in listing.records[:]:
        operator = operators("mxnet").get(record.op)
        if record.op in ("argmax", "argmin") and record.attrs.get("axis") == "-1":
            del record.attrs["axis"]
        if listing.version < 900 and isinstance(operator, MxnetOperator) and operator.auxiliary:
            for name in operator.input_names({})[len(record.inputs) :]:
                record.inputs.append((len(listing.records), 0))
                listing.records.append(Record(VARIABLE, f"{record.name}_{name}"))


def _leaf(record: Record, outermost: bool) -> Value:
    declared = _declared(record.name, record.annotations) if outermost else None
    return Value(record.name, declared, annotations=record.annotations or None)


def _declared(name: str, annotations: Mapping[str, Any]) -> PartialType | None:
    try:
        sizes = _read_shape(annotations.get("__shape__", "()").replace("None", "0"))
    except (ValueError, OverflowError):
        raise FormatError(f"the variable {name!r} has the shape {annotations['__shape__']!r:.60}") from None
    limits.require_within(f"axes of {name!r}", len(sizes), limits.RANK)
    shape = tuple(size if size > 0 else None for size in sizes) if sizes and sizes != (0,) else None
    dtype = _DTYPE_BY_NUMBER.get(annotations.get("__dtype__", ""))
    return None if shape is None and dtype is None else PartialType(shape, to_dtype(dtype) if dtype else None)


def _has_gluon_names(listing: Listing) -> bool:
    return any(
        record.name.endswith("_fwd") or any(map(_has_gluon_names, record.subgraphs)) for record in listing.records
    )


def _scope(name: str) -> tuple[str, ...]:
    """Gluon starts a name with the numbered names of the blocks around it: ``resnetv10_stage1_conv0_fwd``."""
    return tuple(re.split(r"(?<=\d)_+", name.removesuffix("_fwd"))[:-1][: limits.NESTING])
