"""Where two models differ, the part of the second that stands for the first's worst culprit."""

from __future__ import annotations

from graphlab.backends import get_backend
from graphlab.debugger.comparison.graph_side import their_feeds
from graphlab.debugger.comparison.matching import best_matching
from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.comparison.sides import Reference
from graphlab.debugger.shrinking.cases import Case, refilled
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import lineage
from graphlab.ir.types import Array
from graphlab.runtime.plan import Feeds, Plan


def culprit_of_pair(comparison: Comparison, feeds: Feeds, other: Graph) -> tuple[Graph, list[Array]]:
    """That part, which remembers the first model's tensors as its inputs, and what the first makes of them."""
    reference = Reference(Plan(comparison.graph, get_backend("numpy")), feeds)
    whole = refilled(other, their_feeds(reference, best_matching(comparison.graph, other, ()), feeds))
    matching, case = best_matching(comparison.graph, whole, ()), Case(whole)
    ours = {matching.partner(value): value for value in reference.iterations}
    for row in comparison.culprits[:1]:
        nodes = [matching.counterpart(node) for node in (row.node, *row.mended_at)]
        members = _with_unmatched_ancestors([node for node in nodes if node], ours)
        part = case.part([(node, row.iteration) for node, at in case.calls if node in members and at == row.iteration])

        def real(value: Value, iteration: tuple[int, ...] = row.iteration) -> Array | None:
            mine = next((ours[source] for source in lineage(value) if source in ours), None)
            return mine and reference.array((mine, iteration[: len(reference.evaluator.nesting.loops(mine))]))

        shown = [value for value in part.output_values if real(value) is not None]
        given = {leaf: real(leaf) for leaf in part.examples}
        if shown:
            fed = {
                leaf: x.astype(leaf.type.dtype)
                for leaf, x in given.items()
                if x is not None and x.shape == leaf.type.shape
            }
            small = refilled(part, fed)
            return small.extract([], [value.name for value in shown]), list(map(real, shown))
    raise InputError("no culprit has a counterpart in the other model, so there is no part of it to cut out")


def _with_unmatched_ancestors(nodes: list[Node], shared: dict[Value | None, Value]) -> set[Node]:
    found = set(nodes)
    while nodes:
        new = {value.producer for value in nodes.pop().inputs if value.producer and value not in shared} - found
        found |= new
        nodes += new
    return found
