"""Reverse-mode differentiation of core graphs. Gradients are graphs too, so they can be differentiated again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from graphlab.ir.copying import needed_nodes
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Origin, Value
from graphlab.ir.origins import blame
from graphlab.ir.records import Record
from graphlab.ir.types import kind_of
from graphlab.ops.builder import Builder
from graphlab.ops.registry import Primitive
from graphlab.ops.replay import Replay
from graphlab.ops.shaping import zeros_like
from graphlab.ops.tensor import Tensor, active_builder

Gradients: TypeAlias = Sequence[Tensor | None]
Pullback: TypeAlias = Callable[[Gradients], Gradients]
Mask: TypeAlias = Sequence[bool]

LINEARIZERS: dict[Operator, Callable[[Node, list[Tensor], Mask, Mask], tuple[list[Tensor], Pullback]]] = {}
"""Control flow has to keep values from its forward pass, so it emits that pass itself. Each entry takes the node,
its inputs, which of them want gradients and which outputs will get one."""


def _has_gradient(value: Value | Tensor) -> bool:
    return kind_of(value.type.dtype) == "f"


def varying_values(graph: Graph, wanted: Mask) -> set[Value]:
    """The values that change smoothly with the ``wanted`` inputs."""
    varying = {value for value, flag in zip(graph.input_values, wanted, strict=True) if flag and _has_gradient(value)}
    for node in graph.nodes:
        if node.op != "stop_gradient" and not varying.isdisjoint(node.inputs):
            varying.update(filter(_has_gradient, node.outputs))
    return varying


def reached_values(graph: Graph, seeded: Mask) -> set[Value]:
    """The values that a gradient can reach from the ``seeded`` outputs."""
    reached = {value for value, flag in zip(graph.output_values, seeded, strict=True) if flag and _has_gradient(value)}
    for node in reversed(graph.nodes):
        if node.op != "stop_gradient" and not reached.isdisjoint(node.outputs):
            reached.update(filter(_has_gradient, node.inputs))
    return reached


class _Tape(Replay):
    """Replays a graph forwards, keeping for each node on a gradient's path the function that goes back over it."""

    def __init__(self, graph: Graph, wanted: Mask, seeded: Mask) -> None:
        super().__init__()
        self.graph = graph
        self.active = varying_values(graph, wanted) & reached_values(graph, seeded)
        self.entries: list[tuple[Node, Pullback]] = []

    def visit(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        if self.active.isdisjoint(node.outputs):
            return super().visit(node, inputs)
        if node.operator in LINEARIZERS:
            wanted, seeded = ([value in self.active for value in values] for values in (node.inputs, node.outputs))
            outputs, pullback = LINEARIZERS[node.operator](node, inputs, wanted, seeded)
            self.entries.append((node, pullback))
        else:
            outputs = list(super().visit(node, inputs))
            self.entries.append((node, lambda grads: _apply_rule(node, grads, inputs, outputs)))
        return outputs

    def pullback(self, heads: Gradients) -> Gradients:
        builder = active_builder.get()
        totals: dict[Value, Tensor] = {}

        def accumulate(values: Iterable[Value], grads: Gradients) -> None:
            for value, grad in zip(values, grads, strict=True):
                if grad is not None and value in self.active:
                    totals[value] = totals[value] + grad if value in totals else grad

        def settle(values: Iterable[Value]) -> Gradients:
            for value in values:
                if value in totals:
                    builder.tag(totals[value], [Origin(o.value, True) for o in value.origins if not o.is_gradient])
            return [totals.get(value) for value in values]

        with builder.at(phase="backward"):
            accumulate(self.graph.output_values, heads)
        for node, pullback in reversed(self.entries):
            grads = settle(node.outputs)
            if any(grad is not None for grad in grads):
                with builder.at(origin=node.origin or builder.site.origin, phase="backward", training=node.training):
                    accumulate(node.inputs, pullback(grads))
        return settle(self.graph.input_values)


def _apply_rule(node: Node, grads: Gradients, inputs: list[Tensor], outputs: list[Tensor]) -> Gradients:
    operator = node.operator
    assert isinstance(operator, Primitive)
    keys = int(operator.takes_ordinal)
    inputs = inputs[: len(inputs) - keys]
    try:
        if operator.gradient is None:
            raise UnsupportedError("it has no gradient; give it one, or put BlockGrad after it")
        filled = [zeros_like(output) if grad is None else grad for grad, output in zip(grads, outputs, strict=True)]
        results = operator.gradient(filled, inputs, outputs, **node.attrs)
        if len(results) != len(inputs):
            raise ShapeError(f"its gradient gives {len(results)} values for {len(inputs)} inputs")
        for result, x in zip(results, inputs, strict=True):
            if result is not None and _has_gradient(x) and result.type != x.type:
                raise ShapeError(f"its gradient is {result.type} for an input that is {x.type}")
    except Exception as error:
        raise blame(error, node)  # noqa: B904
    return [*results, *[None] * keys]


def linearize(graph: Graph, inputs: Sequence[Tensor], wanted: Mask, seeded: Mask) -> tuple[list[Tensor], Pullback]:
    """Emit ``graph`` on ``inputs``, and give its outputs and the function from their gradients to the inputs'.

    Only ``wanted`` inputs get gradients, and only from ``seeded`` outputs. ``None`` stands for zero.
    """
    tape = _Tape(graph, wanted, seeded)
    return tape.inline(graph, inputs), tape.pullback


def vjp(function: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[list[Tensor], Pullback]:
    """As ``linearize``, for a function of tensors and all of its arguments. Its state updates are dropped."""
    with Builder(active_builder.get()) as inner:
        results = function(*(inner.input(tensor.type) for tensor in inputs))
        values = [inner.local(tensor) for tensor in ([results] if isinstance(results, Tensor) else results)]
    graph = Graph(inner.nodes, [*inner.inputs, *inner.captured.values(), *inner.updated_inputs.values()], values)
    outer = [*inner.captured, *inner.updated_inputs]
    wanted = [True] * len(inputs) + [False] * len(outer)
    outputs, pullback = linearize(graph, [*inputs, *outer], wanted, [True] * len(values))
    return outputs, lambda heads: pullback(heads)[: len(inputs)]


def gradient_of(definition: Callable[..., Any]) -> Callable[..., Gradients]:
    """A gradient rule for an operator that equals ``definition``, a composition of others."""
    return lambda grads, inputs, outputs, **attrs: vjp(lambda *xs: definition(*xs, **attrs), inputs)[1](grads)


class Halves(Record):
    """A body's forward and backward passes as two graphs.

    ``forward`` is the body again. ``backward`` takes the gradients of the seeded outputs and then the values of
    ``forward`` listed in ``residuals``, and gives the gradients of the wanted inputs.
    """

    forward: Graph
    backward: Graph
    residuals: list[Value]


def halves(graph: Graph, wanted: Mask, seeded: Mask) -> Halves:
    with Builder() as forward:
        inputs = [forward.input(value.type) for value in graph.input_values]
        outputs, pullback = linearize(graph, inputs, wanted, seeded)
        with Builder(forward) as backward:
            grads = pullback(
                [backward.input(y.type) if flag else None for y, flag in zip(outputs, seeded, strict=True)]
            )
            chosen = [(grad, x) for grad, x, flag in zip(grads, inputs, wanted, strict=True) if flag]
            results = [backward.local(zeros_like(x) if grad is None else grad) for grad, x in chosen]
    nodes = needed_nodes(backward.nodes, results)
    read = {*results, *(value for node in nodes for value in node.inputs)}
    residuals = {tensor.value: value for tensor, value in backward.captured.items() if value in read}
    second = Graph(nodes, [*backward.inputs, *residuals.values()], results)
    return Halves(forward.finish(outputs), second, list(residuals))
