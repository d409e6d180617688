"""A 0 in the shape of ``zeros`` and its kin, which MXNet infers from the operators that read the array.

That is how a recurrent cell's begin state gets its batch size. The open axis is followed through the operators that
keep its length, to a value that does not depend on it. The node then reads that value, and takes only a size from it.
"""

from __future__ import annotations

import heapq
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from graphlab.dialects.mxnet import creation, sampling  # noqa: F401
from graphlab.dialects.mxnet.attributes import Ints
from graphlab.dialects.mxnet.numpy_mode import creation as numpy_creation  # noqa: F401
from graphlab.dialects.mxnet.registry import SAME_TYPES, MxnetOperator, attributes_of
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ops.core import Tensor
from graphlab.ops.registry import defined, register

LIKE_AXES = "like_axes"
_HIGHEST_RANK = 8
_KEEP_SHAPE = {"BatchNorm", "Cast", "InstanceNorm", "L2Normalization", "LayerNorm", "LeakyReLU", "amp_cast", "softmax"}
_KEEP_SHAPE |= {"SequenceMask", "SequenceReverse", "log_softmax"}
_KEEP_BATCH = {"Convolution", "Deconvolution", "Embedding", "Flatten", "FullyConnected", "Pooling", "batch_dot"}
_ALONG_ONE_AXIS = {"Concat", "SliceChannel", "_split_v2", "expand_dims", "slice_axis", "stack"}


class _Axis(NamedTuple):
    """``number`` counts from the end where broadcasting has aligned the axes so. ``rank`` may be a guess."""

    value: Value
    number: int
    rank: int


def _inferring(name: str) -> MxnetOperator:
    plain = defined("mxnet")[name]
    assert isinstance(plain, MxnetOperator)

    @attributes_of(plain.function)
    def function(*like: Tensor, like_axes: Ints, **attrs: Any) -> Any:
        sizes = (x.shape[axis] if axis >= -x.ndim else 0 for x, axis in zip(like, like_axes, strict=True))
        return plain.function(**attrs | {"shape": tuple(n if n > 0 else next(sizes) for n in attrs["shape"])})

    doc = f"``{name}``, in whose shape each 0 stands for the length of an input along one of ``like_axes``."
    fields: dict[str, Any] = {"function": function, "doc": doc, "measured_inputs": tuple(range(_HIGHEST_RANK))}
    return register(replace(plain, name=f"_inferred{name}", aliases=(name,), **fields))


_MAKERS = ("_zeros", "_ones", "_full", "_random_uniform", "_random_normal", "_npi_zeros", "_npi_ones")
_INFERRING = {name: _inferring(name) for name in _MAKERS}


def infer_open_sizes(graph: Graph) -> Graph:
    """Takes over a graph that was just made. A size that nothing settles stays 0.

    What the array is broadcast with counts last. A symbol's ``+`` broadcasts here, where MXNet's needs equal shapes.
    """
    waiting = [node for node in graph.nodes if _is_open(node)]
    if not waiting:
        return graph
    nodes = graph.nodes
    for lenient in (False, True):
        while waiting:
            settled = _settled(graph, nodes, set(waiting))
            found = {node: sources for node in waiting if (sources := _sources(node, settled, lenient))}
            if not found:
                break
            for node, sources in found.items():
                node.operator, node.inputs = _INFERRING[_name(node)], tuple(axis.value for axis in sources)
                node.attrs = {**node.attrs, LIKE_AXES: tuple(axis.number for axis in sources)}
            nodes, waiting = _in_running_order(nodes), [node for node in waiting if node not in found]
    return Graph(nodes, graph.leaves, graph.output_values, resizable=graph.resizable)


def _name(node: Node) -> str:
    return node.operator.saved_name if isinstance(node.operator, MxnetOperator) else ""


def _is_open(node: Node) -> bool:
    return _name(node) in _INFERRING and not node.inputs and min(node.attrs.get("shape") or [1]) <= 0


def _settled(graph: Graph, nodes: Sequence[Node], waiting: Collection[Node]) -> set[Value]:
    """The values whose shapes do not wait for an open size."""
    settled = set(graph.leaves)
    for node in nodes:
        if node not in waiting and all(value in settled or value.constant for value in node.inputs):
            settled.update(node.outputs)
    return settled


def _sources(node: Node, settled: Collection[Value], lenient: bool) -> list[_Axis]:
    """The nearest settled axis for each of the node's open ones, or none unless all have one."""
    shape, sources = node.attrs["shape"], []
    for start in (_Axis(node.outputs[0], number, len(shape)) for number, size in enumerate(shape) if size <= 0):
        pending, seen = deque([start]), {start[:2]}
        while pending and pending[0].value not in settled:
            for axis in _equal_axes(pending.popleft(), lenient):
                if axis[:2] not in seen and axis.number < axis.rank <= _HIGHEST_RANK:
                    seen.add(axis[:2])
                    pending.append(axis)
        if not pending:
            return []
        sources.append(pending[0])
    return sources


def _equal_axes(axis: _Axis, lenient: bool) -> Iterator[_Axis]:
    """The axes that must be as long as this one, of the values that share a node or a port with it."""
    value, axis = axis.value, axis._replace(number=axis.number % axis.rank)
    for node in filter(None, (*value.consumers, value.producer)):
        yield from _across_ports(node, axis) if node.bodies else _across(node, axis, lenient)
    if value.graph and (parent := value.graph.parent):
        for node in parent.nodes:
            yield from _across_ports(node, axis)


def _across(node: Node, axis: _Axis, lenient: bool) -> Iterator[_Axis]:
    if not isinstance(operator := node.operator, MxnetOperator):
        return
    name, a, (_, number, rank) = operator.saved_name, operator.settings(node.attrs), axis
    inputs, outputs = node.inputs, node.outputs
    group: tuple[Value, ...] = ()
    if name.startswith("broadcast_"):
        others = (*inputs, *outputs) if lenient and len(inputs) == 2 and name != "broadcast_like" else ()
        yield from (_Axis(other, number - rank, rank) for other in others if other.kind != "parameter")
    elif operator.types_from_output is SAME_TYPES["types_from_output"]:
        group = (*inputs, *outputs)
    elif name == "where":
        group = (*inputs[1:], *outputs)
    elif name == "RNN" and number == 1:
        group = (*inputs[:1], *inputs[2 : 3 + (a.mode == "lstm")], *outputs)
    elif name in _KEEP_SHAPE or (number == 0 and (name in _KEEP_BATCH or _keeps_rows(name, a))):
        group = (*inputs[: 1 + (name == "batch_dot")], outputs[0])
    elif name == "SwapAxis":
        swapped = {a.dim1 % rank: a.dim2 % rank, a.dim2 % rank: a.dim1 % rank}.get(number, number)
        yield from (_Axis(other, swapped, rank) for other in (*inputs, *outputs) if other is not axis.value)
    elif name in _ALONG_ONE_AXIS:
        own = a.dim if name == "Concat" else a.axis
        if name in ("expand_dims", "stack"):
            yield from _across_new_axis(axis, own, inputs, outputs)
        elif getattr(a, "squeeze_axis", False):
            yield from _across_new_axis(axis, own, outputs, inputs)
        elif number != own % rank:
            group = (*inputs, *outputs)
    if axis.value in group:
        yield from (_Axis(other, number, rank) for other in group)


def _keeps_rows(name: str, a: Any) -> bool:
    return (name == "dot" and not a.transpose_a) or (name == "Reshape" and a.shape[:1] == (0,) and not a.reverse)


def _across_new_axis(axis: _Axis, new: int, without: Sequence[Value], having: Sequence[Value]) -> Iterator[_Axis]:
    value, number, rank = axis
    if value in without:
        yield from (_Axis(other, number + (number >= new % (rank + 1)), rank + 1) for other in having)
    elif value in having and number != new % rank:
        yield from (_Axis(other, number - (number > new % rank), rank - 1) for other in without)


def _across_ports(node: Node, axis: _Axis) -> Iterator[_Axis]:
    for body in node.bodies:
        for inner, port in zip(body.graph.leaves, body.ports, strict=False):
            ends = [inner] if port.source is None else [inner, node.inputs[port.source]]
            if port.role == "slice":
                yield from _across_new_axis(axis, 0, ends[:1], ends[1:])
            elif axis.value in ends:
                yield from (axis._replace(value=end) for end in ends)


def _in_running_order(nodes: Sequence[Node]) -> list[Node]:
    """Producers before their consumers, and otherwise as listed."""
    followers: dict[Node, list[int]] = {node: [] for node in nodes}
    awaited = Counter[int]()
    for index, node in enumerate(nodes):
        for producer in filter(None, (value.producer for value in node.inputs)):
            followers[producer].append(index)
            awaited[index] += 1
    ready, order = [index for index in range(len(nodes)) if not awaited[index]], []
    while ready:
        order.append(nodes[heapq.heappop(ready)])
        for index in followers[order[-1]]:
            awaited[index] -= 1
            if not awaited[index]:
                heapq.heappush(ready, index)
    return order
