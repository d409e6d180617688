"""Notes on the shapes that a file declares for results, where its nodes compute others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphlab.ir.graph import Graph
from graphlab.ir.phrases import counted
from graphlab.ir.types import Dimension, PartialType

_MOST = 20


def contradictions(graph: Graph) -> Iterator[str]:
    """A note for each of the first few, in the order of the nodes, and the names of the rest."""
    found = []
    for node in graph.walk():
        for value in node.outputs:
            declared = value.declared.shape if isinstance(value.declared, PartialType) else None
            type = None if declared is None else graph.root.types.get(value)
            if declared is not None and type and type.shape is not None and not _fits(declared, type.shape):
                found.append((node, value, declared, type.shape))
    for node, value, declared, shape in found[:_MOST]:
        yield (
            f"The file declares {value.name!r} as {PartialType(declared)}, but {node.title} computes "
            f"{PartialType(shape)}. graphlab goes by what is computed."
        )
    if rest := [repr(value.name) for _, value, _, _ in found[_MOST:]]:
        yield f"The declared shapes of {counted(len(rest), 'more tensor')} are contradicted too: {', '.join(rest)}."


def _fits(declared: Sequence[Dimension], computed: Sequence[Dimension]) -> bool:
    """A fixed size contradicts another, and one that follows a named size of the inputs."""
    pairs = zip(declared, computed, strict=False)
    return len(declared) == len(computed) and all(b in (a, None) for a, b in pairs if isinstance(a, int))
