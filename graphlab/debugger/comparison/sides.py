"""The two sides of a comparison: the reference's run, and the tensors that stand against it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from graphlab.debugger.comparison.difference import distance, in_layout_of, relative_error
from graphlab.debugger.comparison.matching import Matching, all_values
from graphlab.debugger.comparison.spill import Spill
from graphlab.debugger.replay.evaluation import peek_stream
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Address, Iteration, rounds_its_bodys_result
from graphlab.debugger.replay.watching import WATCHING_BUDGET, sightings
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array
from graphlab.runtime.inputs import as_array, feeds_for
from graphlab.runtime.plan import Feeds, Plan


class Reference:
    """Every tensor of one run of a plan, on the host, with the slices and states that enter loop bodies."""

    def __init__(self, plan: Plan, feeds: Feeds, stream: tuple[int, int] | None = None) -> None:
        self.plan, self.graph = plan, plan.graph
        self.stream = stream or peek_stream(plan.graph)
        self.execution = execution = Execution.start(plan, feeds, self.stream, WATCHING_BUDGET)
        self.evaluator, self.spill = execution.evaluator, Spill()
        self.feeds = {leaf: execution.on_host(array) for leaf, array in feeds.items()}
        self.tensors: dict[Address, Array] = {}
        self.recomputed: set[Value] = set()
        self.calls: dict[tuple[Node, Iteration], None] = {}
        """In the order of execution."""
        ports = execution.nesting.ports
        for seen in sightings(execution):
            self.calls[seen.node, seen.iteration] = None
            self.tensors[seen.value, seen.iteration] = self.spill.keep(execution.on_host(seen.array))
            if seen.recomputed:
                self.recomputed.add(seen.value)
            for value in seen.node.inputs:
                address = execution.nesting.uncaptured(value, seen.iteration)
                if address[0] in ports and address not in self.tensors:
                    self.tensors[address] = self.spill.keep(execution.on_host(execution.value(*address).array))
        self.outputs = execution.outputs()

    def array(self, address: Address) -> Array | None:
        value, iteration = self.evaluator.nesting.uncaptured(*address)
        if value in self.feeds:
            return self.feeds[value]
        return value.constant.array() if value.constant else self.tensors.get((value, iteration))

    @cached_property
    def rounds_to_8_bits(self) -> bool:
        """Whether floats that depend on the inputs become small integers."""
        return any(
            array.dtype.kind in "iu" and array.itemsize == 1 and value.producer and _quantizes(value.producer)
            for (value, _), array in self.tensors.items()
        )


def _quantizes(node: Node) -> bool:
    return "uantize" in node.op or rounds_its_bodys_result(node)


@dataclass(frozen=True)
class Side:
    """What the reference is compared with, under the reference's own addresses."""

    title: str
    tensors: Mapping[Address, Array]
    outputs: list[Array | None]
    unmatched: list[Node | str] = field(default_factory=list)
    rewired: list[Node] = field(default_factory=list)
    notes: tuple[str, ...] = ()
    recomputed: Set[Value] = frozenset()
    """Values that the engine fused away, and that NumPy filled in."""
    same_control: Collection[Node] = frozenset()
    """The loops and branches that are known to drive their bodies as the reference's do."""
    is_same_model: bool = True


def unseen(graph: Graph, tensors: Collection[Address]) -> list[Node | str]:
    """The nodes that have no result among ``tensors``."""
    seen = {value.producer for value, _ in tensors}
    return [node for node in graph.walk() if node not in seen]


def graph_side(reference: Reference, plan: Plan, given: Collection[Value], match: Mapping[str, str]) -> Side:
    """Another graph, or the same on another backend. An input that was not ``given`` may have its own example."""
    ours, theirs = reference.graph, plan.graph
    by_hand = [(ours.value(mine), theirs.value(other)) for mine, other in oriented(match, ours)]
    matching = Matching(ours, theirs, by_hand)
    inputs = {
        other: array
        for leaf, array in reference.feeds.items()
        if (other := matching.partner(leaf)) and not other.producer and (leaf in given or other not in theirs.examples)
    }
    try:
        run = Reference(plan, feeds_for(theirs, inputs), reference.stream)
    except GraphlabError as error:
        error.message = f"on the side of against=, {error.message}"
        raise

    def key(value: Value, iteration: Iteration) -> tuple[Value | None, Iteration]:
        return matching.identity.get(value), (value.producer.iteration if value.producer else ()) + iteration

    shown = {key(*address): array for address, array in run.tensors.items() if address[0] in matching.identity}
    tensors = {}
    for address, expected in reference.tensors.items():
        found = shown.get(key(*address))
        if found is None or _are_levels(matching.partner(address[0]), found, expected):
            continue
        if address[0] not in matching.guessed or found.shape == expected.shape:
            tensors[address] = found
    outputs = dict(zip(theirs.output_values, run.outputs, strict=True))
    found_outputs = [other and outputs.get(other, run.array((other, ()))) for other in matching.outputs]
    fused = {value for value in all_values(ours) if matching.partner(value) in run.recomputed} - reference.recomputed
    engine = f"the {plan.backend.name} backend"
    return Side(
        engine if theirs is ours else f"another graph on {engine}",
        tensors,
        found_outputs,
        list(matching.unmatched()),
        matching.rewired(),
        (*_differing_examples(reference, run, matching), *_recomputed_note(fused)),
        fused,
        {node for node in ours.walk() if node.bodies and _has_same_control(node, matching.counterpart(node))},
        theirs is ours,
    )


def _are_levels(theirs: Value | None, found: Array, expected: Array) -> bool:
    """A quantized node of MXNet's may keep its float twin's name. The nodes inside it show the real numbers."""
    producer = theirs and theirs.producer
    return bool(producer and rounds_its_bodys_result(producer)) and found.dtype.kind != expected.dtype.kind == "f"


def _has_same_control(node: Node, other: Node | None) -> bool:
    if other is None or other.op != node.op or repr(other.attrs) != repr(node.attrs):
        return False
    return [body.ports for body in node.bodies] == [body.ports for body in other.bodies]


def _differing_examples(reference: Reference, run: Reference, matching: Matching) -> Iterator[str]:
    for leaf, array in reference.feeds.items():
        other = matching.partner(leaf)
        if other and other in run.feeds and relative_error(array, run.feeds[other]):
            yield f"The two graphs remember different values for the input {leaf.name!r}."


def _recomputed_note(values: Collection[Value]) -> Iterator[str]:
    if values:
        yield f"For {counted(len(values), 'result')} inside fused steps, NumPy stood in, fed by the steps' real inputs."


def oriented(match: Mapping[str, str], ours: Graph) -> list[tuple[str, str]]:
    """Each pair with the reference's name first, whichever way round it was written."""
    names = {*ours.outputs, *(node.name for node in ours.walk()), *(value.name for value in all_values(ours))}
    return [(a, b) if not isinstance(a, str) or a in names or b not in names else (b, a) for a, b in match.items()]


def dump_side(reference: Reference, dump: Mapping[str, Any], match: Mapping[str, str]) -> Side:
    """Arrays by the names of tensors or nodes. One from inside a loop has the iterations along its first axis."""
    graph = reference.graph
    named = _unique_names(graph)
    for mine, other in oriented(match, graph):
        if other not in dump:
            raise InputError(f"match= names {other!r}, which is not among the dumped tensors")
        value = graph.value(mine)
        named = {name: held for name, held in named.items() if held is not value} | {other: value}
    iterations: dict[Value, list[Iteration]] = {leaf: [()] for leaf in graph.leaves}
    for value, iteration in reference.tensors:
        iterations.setdefault(value, []).append(iteration)
    tensors: dict[Address, Array] = {}
    strangers: list[Node | str] = []
    for name in dump:
        found = named.get(name)
        reached = iterations.get(found, []) if found else []
        array = _numbers(name, dump[name]) if reached else None
        if found is None or array is None or (reached != [()] and array.shape[:1] < (len(reached),)):
            strangers.append(name)
            continue
        for iteration, row in zip(reached, [array] if reached == [()] else array, strict=False):
            expected = reference.array((found, iteration))
            if expected is not None:
                tensors[found, iteration] = in_layout_of(expected, row)
    notes = [
        f"The dumped {leaf.kind} {leaf.name!r} differs from the reference's."
        for leaf in graph.leaves
        if (leaf, ()) in tensors and relative_error(reference.array((leaf, ())), tensors[leaf, ()])
    ]
    if strangers:
        notes.append(f"{counted(len(strangers), 'name')} matched no one tensor, such as {strangers[0]!r}; see match=.")
    outputs = [tensors.get((value, ())) for value in graph.output_values]
    return Side("dumped tensors", tensors, outputs, unseen(graph, tensors) + strangers, notes=tuple(notes))


def _unique_names(graph: Graph) -> dict[str, Value]:
    """A tensor's name outranks a node's. A name that repeats stands for nothing."""
    nodes = [(node.name, node.outputs[0]) for node in graph.walk() if node.outputs]
    tensors = [(value.name, value) for value in all_values(graph) if value.producer or value.graph is graph]
    named: dict[str, Value | None] = {}
    for pairs in (nodes, tensors, zip(graph.outputs, graph.output_values, strict=True)):
        tier: dict[str, Value | None] = {}
        for name, value in pairs:
            tier[name] = value if tier.get(name, value) is value else None
        named |= tier
    return {name: value for name, value in named.items() if value}


def _numbers(name: str, item: Any) -> Array:
    try:
        array = as_array(item)
        array = array if isinstance(array, np.ndarray) else array.get()
    except (TypeError, ValueError) as error:
        raise InputError(f"the dumped tensor {name!r} is not an array: {error}") from error
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(f"the dumped tensor {name!r} must hold real numbers, not {array.dtype}")
    return array


def onnxruntime_side(reference: Reference) -> Side:
    """The outputs come from an ordinary session, and the other tensors from the model that it optimised."""
    from graphlab.debugger.comparison.onnxruntime_engine import Engine

    engine = Engine(reference.graph, reference.feeds)
    shapes = {value: array.shape for (value, iteration), array in reference.tensors.items() if not iteration}
    found = engine.tensors({value: shape[1] for value, shape in shapes.items() if len(shape) > 1})
    tensors: dict[Address, Array] = {(value, ()): array for value, array in found.items()}
    for address, array in tensors.items():
        if array.dtype == np.uint8 and (held := reference.array(address)) is not None and held.dtype == np.int8:
            tensors[address] = (array ^ 128).view(np.int8)  # It prefers unsigned levels, and shifts the zero point.
    outputs = engine.outputs()
    pairs = zip(reference.graph.output_values, outputs, strict=True)
    moved = any(value in found and distance(found[value], output) for value, output in pairs)
    notes = ("Reading its tensors changed its outputs; the outputs here are an ordinary session's.",) * moved
    return Side(engine.title, tensors, list(outputs), unseen(reference.graph, tensors), notes=notes)
