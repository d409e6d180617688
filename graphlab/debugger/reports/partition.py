"""Which of the user's nodes run together, and why each subgraph ends where it does."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import filterfalse
from typing import Any

from graphlab.debugger.reports.driven_bodies import body_stretches
from graphlab.debugger.reports.flops import count_flops
from graphlab.debugger.reports.idle_nodes import Idleness, is_control
from graphlab.debugger.reports.planning import all_steps, stretches_for
from graphlab.ir.display import Displayable
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph, NodeLike
from graphlab.ir.node import Node, Value
from graphlab.ir.process import collector_paused
from graphlab.ir.types import TensorType
from graphlab.passes.contraction import consumers
from graphlab.passes.infer import infer
from graphlab.passes.outline import outline
from graphlab.passes.selectors import Selector, Supported, find_regions
from graphlab.runtime.inputs import types_for
from graphlab.runtime.plan import Plan
from graphlab.runtime.program import Step

_NOT_FUSED = " is not fused with "


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The user's nodes that run as one step of ``kernel``, or as one region of an accelerator."""

    nodes: list[Node]
    backend: str
    kernel: str = ""

    def __repr__(self) -> str:
        names = [*(node.label for node in self.nodes[:6]), *[f"{len(self.nodes) - 6} more"] * (len(self.nodes) > 6)]
        return f"<Subgraph on {self.backend}: {' + '.join(names)}>"


@dataclass(frozen=True)
class Cut:
    """A tensor that enters or leaves a subgraph. ``bytes`` is ``None`` where its size is unknown."""

    value: Value
    producer: Node
    consumer: Node
    bytes: int | None
    reason: str


class Partition(Displayable):
    """The subgraphs of ``original``. ``graph`` has each as one node, and runs like any graph.

    ``reasons`` holds what was said about each node at the place where it was declined, and ``cut_reasons`` about each
    edge. Nothing is computed by the ``idle`` nodes when the graph runs: each has the input that it passes on, if any.
    """

    def __init__(
        self,
        original: Graph,
        subgraphs: Sequence[Subgraph],
        reasons: Mapping[Node, Sequence[str]],
        backend: str,
        input_types: Mapping[Value, TensorType] | None = None,
        cut_reasons: Mapping[tuple[Node, Node], str] | None = None,
        idle: Mapping[Node, Value | None] | None = None,
    ) -> None:
        self.original, self.subgraphs, self.backend = original, list(subgraphs), backend
        self.input_types = dict(input_types or {})
        self._reasons, self._cut_reasons, self._idle = reasons, cut_reasons or {}, idle or {}
        self._owners = {node: subgraph for subgraph in reversed(subgraphs) for node in subgraph.nodes}

    def subgraph_of(self, node: NodeLike) -> Subgraph | None:
        return self._owners.get(self.original.node(node))

    def why(self, node: NodeLike) -> str:
        """Why the node's subgraph ends where it does, or why the node is in none."""
        found = self.original.node(node)
        subgraph = self._owners.get(found)
        lines = list(self._reasons.get(found, ()))
        if subgraph:
            others = [member.label for member in subgraph.nodes[:7] if member is not found]
            company = f"with {', '.join(others)}{' and others' * (len(subgraph.nodes) > 7)}" if others else "alone"
            lines.append(f"{found.label} runs on {subgraph.backend} {company}")
            if subgraph.kernel or len(lines) == 1:  # A fused step is a chain, so its last node says why it ends.
                lines[:0] = next((said for member in subgraph.nodes[::-1] if (said := self._reasons.get(member))), ())
        if reason := (found.annotations or {}).get("left in float"):
            lines.append(f"{found.label} was left in float: {reason}")
        return "\n".join(dict.fromkeys(lines)) or f"{found.label} is in no subgraph of {self.backend}"

    @cached_property
    def cuts(self) -> list[Cut]:
        """Every edge on which a computed tensor crosses a subgraph's boundary: one for each reader."""
        types = infer(self.original, self.input_types).types
        cuts = []
        for consumer in filterfalse(self._idle.__contains__, self.original.walk()):
            for value in dict.fromkeys(consumer.inputs):
                maker = _maker(value, self._idle)
                if maker and value.producer and self._owners.get(maker) is not self._owners.get(consumer):
                    said = self._reasons.get(maker) or self._reasons.get(consumer) or [""]
                    reason = self._cut_reasons.get((maker, consumer), said[0])
                    size = types[value].nbytes if value in types else None
                    cuts.append(Cut(value, value.producer, consumer, size, reason))
        return cuts

    @cached_property
    def graph(self) -> Graph:
        return outline(self.original, [subgraph.nodes for subgraph in self.subgraphs])

    def __repr__(self) -> str:
        total = sum(1 for _ in self.original.walk())
        subgraphs = f"{len(self.subgraphs)} subgraph{'s' * (len(self.subgraphs) != 1)}"
        return f"<Partition for {self.backend}: {len(self._owners)} of {total} nodes in {subgraphs}>"


def partition_by_selector(graph: Graph, inputs: Any, make_selector: Callable[[], Selector], name: str) -> Partition:
    regions = find_regions(graph, make_selector)
    subgraphs = [Subgraph(nodes, name) for nodes in regions.groups]
    return Partition(graph, subgraphs, regions.reasons, name, types_for(graph, inputs, required=False), regions.cuts)


def partition_by_support(graph: Graph, inputs: Any, supported: Collection[str] | Callable[[Node], bool]) -> Partition:
    """The maximal acyclic regions for an accelerator that takes these operators, or the nodes that pass this test."""
    if not callable(supported):
        if not isinstance(supported, Collection) or not all(isinstance(name, str) for name in supported):
            raise InputError("supported= takes a set of operator names, or a function of a node")
        names = {supported} if isinstance(supported, str) else set(supported)
        return partition_by_support(graph, inputs, lambda node: not names.isdisjoint((node.op, *node.operator.aliases)))
    return partition_by_selector(graph, inputs, partial(Supported, supported), "accelerator")


@collector_paused
def partition_by_plan(plan: Plan, inputs: Any) -> Partition:
    """The steps of the compiled plan itself."""
    graph, stretches = plan.graph, stretches_for(plan, inputs)
    position = {node: index for index, node in enumerate(graph.walk())}
    subgraphs: dict[frozenset[Node], Subgraph] = {}
    reasons: dict[Node, list[str]] = {}
    steps: dict[Node, list[Step]] = {}
    inner = body_stretches(plan, inputs, stretches[-1].lowered)
    planned = list(all_steps([stretch.program for stretch in (*stretches, *inner)]))
    for _, step in planned:
        for node in step.origins:
            steps.setdefault(node, []).append(step)
    for program, step in planned:
        nodes = sorted(step.origins, key=position.__getitem__)
        if nodes and step.kernel and step.kernel.backend != "numpy" and not any(map(is_control, nodes)):
            if len(nodes) == 1 and _is_mostly_declined(steps[nodes[0]]):
                continue
            subgraphs.setdefault(frozenset(nodes), Subgraph(nodes, step.kernel.backend, step.kernel.name))
        for core in step.nodes:
            if step.kernel and not _is_internal(core) and (ending := program.reasons.get(core)):
                for node in filterfalse(is_control, core.origin):
                    reasons.setdefault(node, []).append(_about(core.origin, ending))
    for node in filterfalse(is_control, steps):
        reasons.setdefault(node, []).extend(_refusals(node, steps[node]))

    kept = _largest(subgraphs)
    placed = {node: subgraph for subgraph in kept for node in subgraph.nodes}
    idleness = Idleness(plan, inputs, stretches[-1].lowered)
    for node in position:
        if node not in placed and not reasons.get(node):
            reasons[node] = [f"{node.label} {idleness.explain(node, steps.get(node, []))}"]
    stepless = [node for node in position if node not in steps and not node.bodies]
    idle = {node: source for node in stepless if (source := idleness.passed_on(node)) or idleness.is_folded(node)}
    kept = [_with_idle_members(subgraph, idle, position) for subgraph in kept]
    unsized, reason = (plan.sized and plan.sized.refusal) or (None, "")
    if unsized:
        reasons.setdefault(unsized, []).append(f"{unsized.label} makes each new size cost a plan of its own: {reason}")
    edges = {
        (producer, consumer): _edge_reason(producer, consumer, reasons, placed, steps)
        for consumer in position
        for value in consumer.inputs
        if (producer := _maker(value, idle))
    }
    _share_with_consumers(reasons, edges)
    return Partition(graph, kept, reasons, plan.backend.name, types_for(graph, inputs), edges, idle)


def _maker(value: Value, idle: Mapping[Node, Value | None]) -> Node | None:
    """The node that computes a value when the graph runs, whichever others pass it on."""
    while value.producer and value.producer in idle:
        if (source := None if value.index else idle[value.producer]) is None:
            return None
        value = source
    return value.producer


def _with_idle_members(subgraph: Subgraph, idle: Mapping[Node, Value | None], position: Mapping[Node, int]) -> Subgraph:
    """It takes in the nodes that pass a value from one of its members to another."""
    members = set(subgraph.nodes)
    for value in [value for node in subgraph.nodes for value in node.inputs if _maker(value, idle) in members]:
        while value.producer and (source := idle.get(value.producer)):
            members.add(value.producer)
            value = source
    return replace(subgraph, nodes=sorted(members, key=position.__getitem__))


def _edge_reason(
    producer: Node,
    consumer: Node,
    reasons: Mapping[Node, Sequence[str]],
    placed: Mapping[Node, Subgraph],
    steps: Mapping[Node, Sequence[Step]],
) -> str:
    """What was said of the consumer's step, or else of the end that is in no subgraph, but never of another edge."""
    pair = f"{producer.label}{_NOT_FUSED}{consumer.label}"
    for reader in [consumer, *(placed[consumer].nodes if consumer in placed else ())]:
        for text in reasons.get(producer, ()):
            if why := text.partition(f"{_NOT_FUSED}{reader.label}: ")[2]:
                return f"{pair}: {why}"
    for node in filterfalse(placed.__contains__, (producer, consumer)):
        for text in reasons.get(node, ()):
            if _NOT_FUSED not in text:
                return text
    if other := next((reader for reader in consumers(producer) if reader is not consumer and reader in steps), None):
        return f"{pair}: {other.label} also reads its output"
    is_view = producer in steps and not steps[producer][-1].kernel
    return f"{pair}: " + ("its result is a view of what its last kernel stores" if is_view else "its step ends there")


def _refusals(node: Node, steps: Sequence[Step]) -> Iterator[str]:
    """Why the backend declined the largest of a node's steps that it did. The others are only mentioned."""
    declined = sorted((step for step in steps if step.kernel and step.declined), key=_work, reverse=True)
    if node.op.lower().endswith("pad") and (mode := node.attrs.get("mode", "constant")) != "constant":
        yield f"{node.label} pads in {mode} mode, and a convolution or pooling can take only zeros as its own padding"
    elif declined:
        yield _about(declined[0].origins, declined[0].declined or "")
    if any(step.declined != declined[0].declined for step in declined):
        yield f"{node.label} has smaller steps that were declined for other reasons"


def _is_mostly_declined(steps: Sequence[Step]) -> bool:
    kernel = max((step for step in steps if step.kernel), key=_work).kernel
    return kernel is not None and kernel.backend == "numpy"


def _work(step: Step) -> int:
    return sum(count_flops(core) + sum(value.type.size for value in core.outputs) for core in step.nodes)


def _is_internal(core: Node) -> bool:
    """Whether only other parts of the same user's node read it, so that no cut between nodes follows it."""
    readers = consumers(core)
    return bool(readers) and all(reader.origin == core.origin for reader in readers)


def _about(nodes: Sequence[Node], text: str) -> str:
    is_named = any(f" {node.label}{end}" in f" {text} " for node in nodes for end in " :,")
    return text if is_named else f"{nodes[-1].label}: {text}"


def _largest(subgraphs: Mapping[frozenset[Node], Subgraph]) -> list[Subgraph]:
    """A node that takes several steps is listed with the one in which it has company."""
    holders: dict[Node, list[frozenset[Node]]] = {}
    for members in subgraphs:
        for node in members:
            holders.setdefault(node, []).append(members)
    return [
        subgraph
        for members, subgraph in subgraphs.items()
        if not any(members < other for other in holders[subgraph.nodes[0]])
    ]


def _share_with_consumers(reasons: dict[Node, list[str]], edges: Mapping[tuple[Node, Node], str]) -> None:
    """The reason why one node is not fused with the next is the answer for both."""
    for (producer, consumer), text in edges.items():
        if f"with {consumer.label}:" in text and text in reasons.get(producer, ()):
            reasons.setdefault(consumer, []).append(text)
