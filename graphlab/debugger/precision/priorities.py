"""Orders the rows that are unsafe in a type by what each does to the graph's outputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphlab.backends import get_backend
from graphlab.debugger.comparison.metrics import as_metric
from graphlab.debugger.comparison.sides import Reference
from graphlab.debugger.precision.rounding import harms_of, rounding_changes, through
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import DType, float_limits
from graphlab.passes.lower import Options
from graphlab.runtime.plan import Plan

if TYPE_CHECKING:
    from graphlab.debugger.precision.ranges import Range

_RUINOUS, _NOTICEABLE = 0.1, 0.01


def by_priority(hazards: Mapping[Range, str], graph: Graph, snapshot: Snapshot | None, dtype: DType) -> list[Range]:
    """Those that ruin the outputs, those that change them, the rest, and last the masks.

    Each group is in the order of execution. Only the first row of a chain of one kind of hazard is measured, by
    rounding that node alone in the snapshot's batch, and the rows that follow from it take its harm.
    """
    kinds = {row: hazard.partition(":")[0] for row, hazard in hazards.items()}
    results = {row.value: row for row in hazards if row.node and row.phase == "forward"}
    causes = {
        row: [results[value] for value in row.node.inputs if value in results and kinds[results[value]] == kinds[row]]
        for row in results.values()
        if row.node
    }
    firsts = [row.node for row, earlier in causes.items() if row.node and not earlier]
    measured = _measure(firsts, graph, snapshot, dtype) if len(hazards) > 1 else {}
    harms: dict[Value, float] = {}
    for row, earlier in causes.items():
        own = measured.get(row.node, _NOTICEABLE) if row.node else 0
        harms[row.value] = max((harms.get(cause.value, 0) for cause in earlier), default=own)

    def rank(row: Range) -> tuple[int, bool, bool]:
        if row.phase == "backward":
            harm = _NOTICEABLE
        elif row.node:
            harm = harms[row.value]
        else:
            inner = (node for holder in row.value.consumers for node in holder.inside())
            read = (value for reader in (*row.value.consumers, *inner) for value in reader.outputs)
            harm = max((harms.get(value, 0) for value in read), default=0)
        is_like_a_mask = harm < _NOTICEABLE and row.min < -float(float_limits(dtype).max) < -row.max
        return (harm < _RUINOUS) + (harm < _NOTICEABLE), is_like_a_mask, harm < _RUINOUS and kinds[row] == "vanishes"

    return sorted(hazards, key=rank)


def _measure(nodes: list[Node], graph: Graph, snapshot: Snapshot | None, dtype: DType) -> dict[Node, float]:
    if not (nodes and snapshot and snapshot.feeds is not None):
        return {}
    plan = Plan(graph, get_backend(snapshot.backend), Options(training=snapshot.training))
    reference = Reference(plan, snapshot.feeds, snapshot.stream)
    changes = rounding_changes(reference, nodes, dtype, lambda node, position, array: through(array, dtype))
    return harms_of(reference, changes, as_metric("relative"))
