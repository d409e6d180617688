"""Breakpoints: the nodes, iterations and phase to stop in, and a condition on the value there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from graphlab.debugger.replay.nesting import Iteration, Nesting, iteration_title
from graphlab.debugger.replay.timeline import Position
from graphlab.ir.errors import InputError
from graphlab.ir.node import Node, Phase
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array


@dataclass(eq=False, repr=False)
class Breakpoint:
    """It stops at any of ``nodes``, in the iterations that begin with ``iteration``."""

    nodes: frozenset[Node]
    iteration: Iteration
    phase: Phase | None
    when: Callable[[Array], Any] | None
    description: str

    def covers(self, position: Position) -> bool:
        return (
            position.node in self.nodes
            and position.iteration[: len(self.iteration)] == self.iteration
            and self.phase in (None, position.phase)
        )

    def spare(self, node: Node) -> None:
        if node in self.nodes:
            self.nodes -= {node}
            self.description += f", but not {node.label}"

    def __repr__(self) -> str:
        return f"<Breakpoint at {self.description}>"


def make_breakpoint(
    nesting: Nesting,
    node: Node | None,
    op: str | None,
    line: int | None,
    iteration: Iteration,
    phase: Phase | None,
    when: Callable[[Array], Any] | None,
) -> Breakpoint:
    """A breakpoint on the nodes that meet all that is given. One that could never stop is an error."""
    if when is not None and not callable(when):
        raise InputError(f"when must be a function of the value, not {when!r}")
    if not isinstance(line, Integral | None):
        raise InputError(f"line must be a line number, not {line!r}")
    parts = [node.title if node else f"every {op or 'node'}"]
    parts += [f"line {line}"] * (line is not None) + [iteration_title(iteration)] * bool(iteration)
    parts += [phase] if phase else []
    description = ", ".join(parts + ["with a condition"] * (when is not None))
    nodes = [found for found in nesting.graph.find(op=op) if node in (None, found)]
    if not nodes and op is not None:
        operators = ", ".join(sorted({found.op for found in ([node] if node else nesting.index)}))
        raise InputError(f"cannot break at {op!r}: {'that node is' if node else 'the operators here are'} {operators}")
    if line is not None:
        lines = sorted({found.source.line for found in nodes if found.source}, key=lambda made: abs(made - line))
        nodes = [found for found in nodes if found.source and found.source.line == line]
        if not nodes:
            hint = f"the nearest is line {lines[0]}" if lines else "this graph has no source lines"
            raise InputError(f"cannot break at {description}: no such node was made there; {hint}")
    if phase and nesting.graph.is_pytorch:  # Each of its nodes runs in one phase only.
        phases = " or ".join(dict.fromkeys(found.phase for found in nodes))
        if not (nodes := [found for found in nodes if found.phase == phase]):
            raise InputError(f"cannot break at {description}: its phase is {phases}")
    nodes = [found for found in nodes if len(nesting.loops(found)) >= len(iteration)]
    if not nodes and iteration:
        raise InputError(f"cannot break at {description}: it is not inside {counted(len(iteration), 'loop')}")
    return Breakpoint(frozenset(nodes), iteration, phase, when, description)
