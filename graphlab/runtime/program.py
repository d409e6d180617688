"""A core graph made ready to run: its steps, the layout of every tensor, and its memory plan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlab.backends.base import Kernel, Strides
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import origins_of
from graphlab.ir.records import Record
from graphlab.runtime.memory import MemoryPlan


class Step(Record, eq=False):
    """Core nodes that run as one call. A view has no kernel, and costs nothing."""

    nodes: tuple[Node, ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    kernel: Kernel | None
    declined: str | None = None
    """Why the backend did not take these nodes itself, or not together with their neighbours."""
    bodies: tuple[Program, ...] = ()

    @property
    def origins(self) -> tuple[Node, ...]:
        """The user's nodes that this step computes, or computes a part of."""
        return origins_of(self.nodes)


class Program(Record, eq=False):
    """Immutable, and shared by every frame that runs it."""

    graph: Graph
    steps: Sequence[Step]
    strides: Mapping[Value, Strides]
    roots: Mapping[Value, Value]
    """For a view, the value whose memory it lies in."""
    memory: MemoryPlan
    reasons: Mapping[Node, str]
    """What the backend said as it grouped the nodes."""
    offsets: Mapping[Value, int]
    """In a program with sizes, how many elements into its root each view begins."""
