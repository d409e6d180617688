"""From a derived node or value back to the user's own: what to call it, whom to blame, and where it came from."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, TypeVar

from graphlab.ir.errors import GraphlabError, as_graphlab_error
from graphlab.ir.node import Node, Value

if TYPE_CHECKING:
    from graphlab.ir.graph import Graph

Derived = TypeVar("Derived", Node, Value)


def origin_of(node: Node, which: int = 0) -> Node:
    """The node that this one was derived from: of several, by default the first, and of none, itself."""
    return node.origin[which] if node.origin else node


def origins_of(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """All that these nodes were derived from, in order and once each."""
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origin))


def holder_of(core: Node) -> Node | None:
    """The user's loop or branch that a core node runs. A loop inside a composition, such as an RNN's, has none."""
    return core.origin[0] if core.bodies and core.origin and core.origin[0].bodies else None


def name_of(core: Node, which: int = 0) -> str:
    """What the user calls the node that a core node is a part of, or differentiates."""
    origin = origin_of(core, which)
    is_gradient = core.phase == "backward" and origin.phase != "backward"
    return f"the gradient of {origin.label}" if is_gradient else origin.label


def operator_of(core: Node) -> str:
    """The operator that the user wrote, or "a part of" that if it takes other core nodes too."""
    neighbours = [value.producer for value in core.inputs] + [n for value in core.outputs for n in value.consumers]
    is_part = bool(core.origin) and any(other and other.origin == core.origin for other in neighbours)
    return "a part of " * is_part + origin_of(core).op


def repetitions(graph: Graph) -> dict[Node, str]:
    """Each node's place, from 0, among those that one call made again and again, as in a Python loop."""
    calls: dict[Hashable, list[Node]] = {}
    for node in graph.walk():
        if node.source and node.source.offset is not None and not node.is_pytorch:
            calls.setdefault((node.source, node.source.offset, node.op), []).append(node)
    repeated = (nodes for nodes in calls.values() if len(nodes) > 1)
    return {node: f"step {step:,} of {len(nodes):,}" for nodes in repeated for step, node in enumerate(nodes)}


def lineage(thing: Derived) -> Iterator[Derived]:
    """A node or value, then the one that it is a copy of, and so on back to the graph that was loaded or recorded."""
    yield thing
    while thing.origin if isinstance(thing, Node) else thing.origins:
        thing = thing.origin[0] if isinstance(thing, Node) else thing.origins[0].value
        yield thing


def blame(error: Exception, *cores: Node) -> GraphlabError:
    """The error to raise for one that came out of these core nodes. It names the user's node."""
    return as_graphlab_error(error).at((origins_of(cores) or cores)[0])
