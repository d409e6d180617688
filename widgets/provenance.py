"""Says whose values a workbench shows: which inputs, which of them were made up, and in what mode."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import Array


def inputs_text(
    graph: Graph, feeds: Mapping[Value, Array], made_up: Collection[Value], checked: Snapshot | None
) -> str:
    """``checked`` is what the report on show ran on, if there is one."""
    examples = [leaf for leaf in graph.examples if leaf not in made_up and _same(feeds[leaf], graph.examples[leaf])]
    given = [leaf for leaf in feeds if leaf not in made_up and leaf not in examples]
    sources = {"the inputs given": given, "the graph's own example": examples, "random example inputs": list(made_up)}
    found = {source: leaves for source, leaves in sources.items() if leaves}
    parts = [
        f"{source} for {', '.join(leaf.name for leaf in leaves)}" if len(found) > 1 else source
        for source, leaves in found.items()
    ]
    text = " and ".join(parts) or "the graph's constants"
    if checked is None:
        return text
    if checked.feeds is None:
        return f"{text} (the sweep kept no copy of what was checked)"
    if checked.feeds.keys() != feeds.keys() or not all(_same(feeds[leaf], checked.feeds[leaf]) for leaf in feeds):
        return f"{text}, not those that were checked"
    what = "what was checked" if checked.batch is None else f"batch {checked.batch} of those checked"
    return what if list(found) == ["the inputs given"] else f"{what}: {text}"


def mode_text(graph: Graph, training: bool | None) -> str:
    if any(node.is_pytorch for node in graph.nodes):
        return "the recorded mode"
    modes = {node.training for node in graph.walk()} if training is None else {training}
    return "each node's recorded mode" if len(modes) > 1 else "training mode" if any(modes) else "inference mode"


def _same(one: Array, other: Array) -> bool:
    return one is other or (one.shape, one.dtype, one.tobytes()) == (other.shape, other.dtype, other.tobytes())
