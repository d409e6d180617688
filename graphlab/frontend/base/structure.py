"""Keys that are equal for runs of calls that do the same to their arguments."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

from graphlab.frontend.base.calls import Call, Position, Term, frozen
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Value
from graphlab.ops.stream import ordinal_in


def structure_key(
    calls: Sequence[Call], outputs: Iterable[Term], identify: Callable[[Term], Hashable], stream: Position | None
) -> list[Hashable]:
    """A key for each call, and a last one for the outputs. ``identify`` gives those of the terms from outside."""
    numbers = {call: number for number, call in enumerate(calls)}

    def refer(term: Term) -> Hashable:
        return (numbers[term.call], term[1]) if term.call in numbers else identify(term)

    keys: list[Hashable] = [
        (
            call.operator,
            frozen(call.attrs),
            call.absent,
            call.training,
            stream and call.position and ordinal_in(stream, call.position),
            tuple(map(_body_key, call.bodies)),
            *map(refer, call.inputs),
        )
        for call in calls
    ]
    return [*keys, tuple(map(refer, outputs))]


def first_difference(calls: Sequence[Call], keys: Sequence[Hashable], others: Sequence[Hashable]) -> Call | None:
    """The first of ``calls``, whose ``keys`` these are, that has no like among the ``others``."""
    return next((call for call, *pair in zip(calls, keys, others, strict=False) if pair[0] != pair[1]), None)


def _body_key(body: Body) -> Hashable:
    return body.ports, body.results, _graph_key(body.graph)


def _graph_key(graph: Graph) -> Hashable:
    values = [*graph.leaves, *(value for node in graph.nodes for value in node.outputs)]
    numbers = {value: number for number, value in enumerate(values)}

    def refer(read: Iterable[Value]) -> Hashable:
        return tuple(numbers.get(value, value.constant) for value in read)

    nodes = (
        (n.operator, frozen(n.attrs), n.absent, n.training, n.ordinal, refer(n.inputs), *map(_body_key, n.bodies))
        for n in graph.nodes
    )
    return (*nodes, refer(graph.output_values))
