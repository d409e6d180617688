"""Cutting a Python function out as the closed body of a loop or a branch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphlab.frontend.base.assembly import Assembly
from graphlab.frontend.base.calls import Call, Position, Term, Variable, free_terms, next_serial, reachable
from graphlab.frontend.base.devices import current_context
from graphlab.frontend.base.sites import source_of
from graphlab.frontend.capture.tracer import TRACED_STREAM, Trace
from graphlab.frontend.dispatch.handles import Stored, TensorMeta, TracingError
from graphlab.frontend.dispatch.operands import as_operand
from graphlab.frontend.dispatch.symbolic import term_of
from graphlab.frontend.mxnet.symbol import Symbol, label_of
from graphlab.ir.node import Body, Port, Value

FlatFunction: TypeAlias = Callable[[list[Any]], list[Any]]


@dataclass(frozen=True)
class OpenBody:
    """The calls of one function. ``captured`` has a handle and a name for each value that it closes over."""

    calls: Sequence[Call]
    arguments: Mapping[Term, str]
    outputs: Sequence[Term]
    captured: Mapping[Term, tuple[Any, str]]
    stream: Position | None = None

    def body(self, name: str, ports: Sequence[Port], sources: Mapping[Term, int], repeats: bool) -> Body:
        """``ports`` are those of the arguments, and ``sources`` says which of the node's inputs each capture is."""
        leaves = {term: Value(label) for term, label in self.arguments.items()}
        for term, (_, label) in self.captured.items():
            maker: Any = term.call or term
            leaves[term] = Value(label, made_at=source_of(maker.site))
        graph = Assembly(self.calls, leaves, self.stream).graph(self.outputs)
        all_ports = (*ports, *(Port("captured", sources[term]) for term in self.captured))
        return Body(name, graph, all_ports, () if name == "condition" else tuple(range(len(self.outputs))), repeats)


def close(
    cuts: Mapping[str, OpenBody], given: Sequence[Any], ports: Sequence[Port], repeats: bool
) -> tuple[list[Any], tuple[Body, ...]]:
    """A node's inputs, which are those ``given`` and then all that its bodies capture, and the bodies."""
    captured = {term: handle for cut in cuts.values() for term, (handle, _) in cut.captured.items()}
    sources = {term: len(given) + index for index, term in enumerate(captured)}
    return [*given, *captured.values()], tuple(cut.body(name, ports, sources, repeats) for name, cut in cuts.items())


def cut_symbolic(function: FlatFunction, names: Sequence[str]) -> OpenBody:
    """The calls made inside ``function`` belong to the body. Symbols from before it are computed once, outside."""
    start = next_serial()
    arguments: dict[Term, str] = {Variable(name): name for name in names}
    outputs = list(map(term_of, function([Symbol((term,)) for term in arguments])))
    calls = reachable(outputs, after=start)
    free = [
        term for term in free_terms(calls, outputs) if term not in arguments and not getattr(term, "constant", None)
    ]
    return OpenBody(calls, arguments, outputs, {term: (Symbol((term,)), label_of(term)) for term in free})


def cut_traced(
    function: FlatFunction, names: Sequence[str], likes: Sequence[tuple[type[Stored], TensorMeta]]
) -> OpenBody:
    trace = Trace()
    with trace.running():
        results = function([trace.argument(*like, name) for like, name in zip(likes, names, strict=True)])
        arrays = [
            item._current() if isinstance(item, Stored) else as_operand(item, current_context()) for item in results
        ]
        outputs = list(map(trace.read, arrays))
    if trace.written:
        raise TracingError(
            "a traced loop body or branch wrote to an array from outside it; return the new value instead"
        )
    captured = {term: (found.array, found.name) for term, found in trace.found.items()}
    return OpenBody(trace.calls, dict(zip(trace.arguments, names, strict=True)), outputs, captured, TRACED_STREAM)
