"""A graph of MXNet's operators as the records of a symbol file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlab.dialects.mxnet.attributes import DTYPES
from graphlab.dialects.mxnet.open_sizes import LIKE_AXES
from graphlab.dialects.mxnet.registry import MxnetOperator
from graphlab.formats.mxnet.bodies import CONTROL_FLOW
from graphlab.formats.mxnet.records import OLD_ANNOTATIONS, VARIABLE, Listing, Record, Reference
from graphlab.formats.mxnet.roles import is_numpy_mode
from graphlab.ir.copying import needed_nodes
from graphlab.ir.errors import GraphlabError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Operator, Port, Value

_ADVICE = "save the graph as .graphlab or .onnx"


class Writer:
    """Lists one graph. ``variables`` has the number of the record for each leaf or constant that became one."""

    def __init__(self, graph: Graph, outermost: bool = True) -> None:
        self.listing = Listing([], [], is_numpy_mode=outermost and is_numpy_mode(graph))
        self.variables: dict[Value, int] = {}
        self._outermost = outermost
        self._references: dict[Value, Reference] = {}
        for node in needed_nodes(graph.nodes, graph.output_values):
            try:
                self._node(node)
            except GraphlabError as error:
                raise error.at(node)  # noqa: B904
        self.listing.heads = [self.reference(value) for value in graph.output_values]

    def add(self, record: Record) -> int:
        record.name = record.name or f"{record.op.lower()}{len(self.listing.records)}"
        self.listing.records.append(record)
        return len(self.listing.records) - 1

    def reference(self, value: Value) -> Reference:
        if value not in self._references:
            self._references[value] = self._leaf(value), 0
        return self._references[value]

    def _leaf(self, value: Value) -> int:
        if value.constant and value.kind == "constant":
            array = value.constant.array()
            if array.size and (array == array.flat[0]).all():
                attrs = {"shape": array.shape or (1,), "dtype": array.dtype, "value": float(array.flat[0])}
                return self.add(Record("_full", value.name, _as_text(attrs)))
        if value.constant and not self._outermost:
            raise UnsupportedError(f"MXNet cannot hold an array inside a subgraph; {_ADVICE}")
        declaration = _declaration(value, -1 if self.listing.is_numpy_mode else 0) if self._outermost else {}
        annotations = {**(value.annotations or {}), **declaration}
        name = value.name or f"{value.kind}{len(self.variables)}"
        self.variables[value] = self.add(Record(VARIABLE, name, annotations=annotations))
        return self.variables[value]

    def _node(self, node: Node) -> None:
        operator = node.operator
        if not _is_expressible(node):
            raise UnsupportedError(f"MXNet cannot express this operator in a file; {_ADVICE}")
        annotations = {_as_annotation(key): text for key, text in (node.annotations or {}).items()}
        record = Record(node.op, node.name, _as_text(node.attrs), annotations, output_count=len(node.outputs))
        if node.op in CONTROL_FLOW:
            sources = _control_flow(node, record)
        else:
            sources = range(0 if record.attrs.pop(LIKE_AXES, None) else len(node.inputs))  # MXNet infers it again.
            record.subgraphs = [_inner_graph(body) for body in node.bodies]
        record.inputs = [self.reference(node.inputs[source]) for source in sources]
        if isinstance(operator, MxnetOperator):
            record.op = operator.saved_name
            if operator.is_variadic and record.inputs and not operator.holds_body:
                record.attrs["num_args"] = str(len(node.inputs) // (3 if "quantized" in record.op else 1))
            if operator.labels and len(record.inputs) < len(operator.input_names(node.attrs)):
                record.inputs.append((self.add(Record(VARIABLE, f"{node.name}_label")), 0))
        number = self.add(record)
        self._references.update((value, (number, index)) for index, value in enumerate(node.outputs))


def _is_expressible(node: Node) -> bool:
    """An unknown operator is written back as it was read."""
    if isinstance(node.operator, MxnetOperator):
        return node.operator.is_saved
    is_control_flow = node.op in CONTROL_FLOW and not node.attrs.get("scalar_slices")
    return node.operator.dialect == "mxnet" and (is_control_flow or type(node.operator) is Operator)


def _as_text(attrs: Mapping[str, object]) -> dict[str, str]:
    return {key: str(value) for key, value in attrs.items()}


def _as_annotation(key: str) -> str:
    return key if key.startswith("__") or key.endswith(OLD_ANNOTATIONS) else f"__{key}__"


def _declaration(value: Value, unknown_size: int) -> dict[str, str]:
    stated: dict[str, object] = {}
    if value.declared and value.declared.shape:
        stated["__shape__"] = tuple(size if isinstance(size, int) else unknown_size for size in value.declared.shape)
    if value.declared and value.declared.dtype is not None and value.declared.dtype.name in DTYPES:
        stated["__dtype__"] = DTYPES.index(value.declared.dtype.name)
    return _as_text(stated)


def _subgraph(body: Body) -> tuple[Listing, list[Port]]:
    """A body as MXNet wants it, with the port of each of its variables in depth-first order.

    Each output needs a node of its own. Slices and states have to be variables even if nothing reads them.
    """
    writer = Writer(body.graph, outermost=False)
    listing, ports = writer.listing, dict(zip(body.graph.leaves, body.ports, strict=False))
    if not listing.heads or any(ports[value].source is None for value in writer.variables):
        raise UnsupportedError(f"MXNet cannot express a body that reads its counter or has no outputs; {_ADVICE}")
    needed = [value for value, port in ports.items() if port.role in ("slice", "state") and body.name != "condition"]
    unread = [writer.reference(value)[0] for value in needed if value not in writer.variables]
    seen = set()
    for position, head in enumerate(listing.heads):
        if head in seen or listing.records[head[0]].op == VARIABLE or unread:
            listing.heads[position] = writer.add(Record("_copy", "", inputs=[head], after=unread)), 0
        seen.add(head)
        unread = []
    by_number = {number: ports[value] for value, number in writer.variables.items()}
    return listing, [by_number[number] for number in listing.variables()]


def _inner_graph(body: Body) -> Listing:
    listing, ports = _subgraph(body)
    if [port.source for port in ports] != list(range(len(ports))):
        raise UnsupportedError(f"MXNet cannot express a subgraph that reads its inputs out of order; {_ADVICE}")
    return listing


def _control_flow(node: Node, record: Record) -> Sequence[int]:
    """Fill in the record's subgraphs and attributes, and say which of the node's inputs it reads."""
    written = [_subgraph(body) for body in node.bodies]
    if node.op == "_cond" and len(written) == 2:
        records = [Record(VARIABLE, "predicate"), Record("_copy", "predicate_copy", inputs=[(0, 0)])]
        written.append((Listing(records, [(1, 0)]), [Port("captured", 0)]))
    step = written[0][1]
    place = {port.source: number for number, port in enumerate(step)}
    data = sorted(port.source or 0 for port in step if port.role == "slice")
    states = [port.source or 0 for port in sorted(step, key=lambda port: port.update or 0) if port.role == "state"]
    read = {port.source or 0 for _, ports in written for port in ports}
    rest = sorted(read.difference(data, states))
    sources = data + states + rest if node.op == "_foreach" else sorted(read)
    position = {source: number for number, source in enumerate(sources)}
    inputs = [[position[port.source or 0] for port in ports] for _, ports in written]

    attrs: dict[str, object] = {"num_args": len(sources) + len(written), "num_outputs": len(node.outputs)}
    if node.op == "_foreach":
        parts = {"in_data_locs": data, "in_state_locs": states, "remain_locs": rest}
        attrs |= {key: [place[source] for source in part] for key, part in parts.items()}
    elif node.op == "_while_loop":
        attrs |= {"func_input_locs": inputs[0], "cond_input_locs": inputs[1]}
        attrs |= {"func_var_locs": [place[source] for source in states], "max_iterations": node.attrs["max_iterations"]}
    else:
        attrs |= zip(("then_input_locs", "else_input_locs", "cond_input_locs"), inputs, strict=True)
    if node.op != "_cond":
        attrs["num_out_data"] = len(node.outputs) - len(states)
    record.attrs = _as_text(attrs)
    record.subgraphs = [listing for listing, _ in [written[-1], *written[:-1]]]  # MXNet lists a condition first.
    return sources
