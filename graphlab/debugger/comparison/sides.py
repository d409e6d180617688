"""The two sides of a comparison: the reference's run, and the tensors that stand against it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from graphlab.debugger.comparison.difference import relative_error
from graphlab.debugger.comparison.matching import all_values
from graphlab.debugger.comparison.slicing import Region
from graphlab.debugger.comparison.spill import Spill
from graphlab.debugger.replay.edits import Edit, Splice
from graphlab.debugger.replay.evaluation import evaluator_for, peek_stream
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Address, Iteration, Nesting, rounds_its_bodys_result
from graphlab.debugger.replay.store import Memory
from graphlab.debugger.replay.watching import WATCHING_BUDGET, sightings
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, is_float
from graphlab.runtime.plan import Feeds, Plan

_HALF_ROUNDING = 1e-3


class Reference:
    """Every tensor of one run of a plan, on the host, with the slices and states that enter loop bodies.

    ``draws`` take the place of what random nodes give.
    """

    def __init__(
        self, plan: Plan, feeds: Feeds, stream: tuple[int, int] | None = None, draws: Sequence[Edit] = ()
    ) -> None:
        self.graph, self.stream = plan.graph, stream or peek_stream(plan.graph)
        self.evaluator, self.spill = evaluator_for(plan, self.stream), Spill()
        options = replace(plan.options, rewrite=Splice(draws)) if draws else plan.options
        self.plan, running = (Plan(plan.graph, plan.backend, options, threads=plan.threads) for _ in range(2))
        execution = Execution(running, feeds, self.evaluator, Memory(WATCHING_BUDGET), tuple(draws))
        self.execution = execution if plan.graph.nesting else None
        """Only loops and branches need it again. Without them, its frames are freed with its plan."""
        self.feeds = {leaf: execution.on_host(array) for leaf, array in feeds.items()}
        self.tensors: dict[Address, Array] = {}
        self._seen_once: dict[Value, Array] = {}
        self.recomputed: set[Value] = set()
        self.calls: dict[tuple[Node, Iteration], None] = {}
        """In the order of execution."""
        ports = execution.nesting.ports
        for seen in sightings(execution):
            self.calls[seen.node, seen.iteration] = None
            self.tensors[seen.value, seen.iteration] = self.spill.keep(execution.on_host(seen.array))
            if seen.is_constant:
                self._seen_once[seen.value] = self.tensors[seen.value, seen.iteration]
            if seen.recomputed:
                self.recomputed.add(seen.value)
            for value in seen.node.inputs:
                address = execution.nesting.uncaptured(value, seen.iteration)
                if address[0] in ports and address not in self.tensors:
                    self.tensors[address] = self.spill.keep(execution.on_host(execution.value(*address).array))
        self.outputs: list[Array] = [self.array((value, ())) for value in self.graph.output_values]
        self.draws: dict[Address, tuple[Array, Array]] = {}
        """What each of those nodes would have given, and what it was made to give."""
        for draw in draws:
            if (node := draw.value.producer) and (node, draw.iteration) in self.calls:
                own = self.evaluator(node, self.inputs(node, draw.iteration), draw.iteration)
                self.draws[draw.value, draw.iteration] = own[draw.value.index], draw.array

    def array(self, address: Address) -> Array | None:
        value, iteration = self.evaluator.nesting.uncaptured(*address)
        if value in self.feeds:
            return self.feeds[value]
        if value.constant:
            return value.constant.array()
        return self.tensors.get((value, iteration), self._seen_once.get(value))

    def inputs(self, node: Node, iteration: Iteration) -> list[Array | None]:
        return [self.array((value, iteration)) for value in node.inputs]

    @cached_property
    def iterations(self) -> dict[Value, list[Iteration]]:
        """Those in which each value was made, in order."""
        found: dict[Value, list[Iteration]] = {leaf: [()] for leaf in self.graph.leaves}
        for value, iteration in self.tensors:
            found.setdefault(value, []).append(iteration)
        return found

    @cached_property
    def levels(self) -> set[Value]:
        """The 8-bit tensors that stand for real numbers, where others hold labels."""
        found: set[Value] = set()
        for value, iterations in self.iterations.items():
            array, node = self.array((value, iterations[0])), value.producer
            if node and node.inputs and array is not None and array.dtype.kind in "iu" and array.itemsize == 1:
                first, source = node.inputs[0], self.array((node.inputs[0], iterations[0]))
                is_index = first.producer is not None and first.producer.operator.gives_float_indices
                if _quantizes(node) or first in found or (source is not None and is_float(source.dtype) > is_index):
                    found.add(value)
        return found

    @cached_property
    def rounds_to_8_bits(self) -> bool:
        return any(value.producer and _quantizes(value.producer) for value in self.levels)


def fixed_values(nesting: Nesting) -> set[Value]:
    """The results that follow from constants and shapes alone."""
    fixed: set[Value] = set()
    for node in nesting.graph.walk():
        read = (value for position, value in enumerate(node.inputs) if position not in node.operator.measured_inputs)
        sources = (nesting.uncaptured(value, ())[0] for value in read)
        if not node.operator.takes_ordinal and all(value.constant or value in fixed for value in sources):
            fixed.update(node.outputs)
    return fixed


def _quantizes(node: Node) -> bool:
    return "uantize" in node.op or node.op.startswith("QLinear") or rounds_its_bodys_result(node)


@dataclass(frozen=True)
class Rounding:
    """A tensor as one node reads it on the other side, where it has been through a narrower type since ``maker``."""

    array: Array
    maker: Node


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
    roundings: Mapping[tuple[Node, Address], Rounding] = field(default_factory=dict)
    regions: Mapping[Address, Region] = field(default_factory=dict)
    """Where the other side has only a part of a tensor. The rest of it is the reference's."""
    dropped: Mapping[Value, tuple[str, Array]] = field(default_factory=dict)
    """For a tensor that goes on through a module which the graph lacks, that module's path and result."""
    differing_inputs: Sequence[str] = ()


def are_other_values(ours: Array, theirs: Array) -> bool:
    """Whether two sides' inputs differ by more than their types explain."""
    with numpy_silenced():
        rounded = ours.astype(theirs.dtype) if is_float(ours.dtype) and is_float(theirs.dtype) else ours
    return relative_error(rounded, theirs) > _HALF_ROUNDING


def unseen(graph: Graph, tensors: Collection[Address]) -> list[Node | str]:
    """The nodes that have no result among ``tensors``."""
    seen = {value.producer for value, _ in tensors}
    return [node for node in graph.walk() if node not in seen]


def oriented(match: Mapping[str, str], ours: Graph) -> list[tuple[str, str]]:
    """Each pair with the reference's name first, whichever way round it was written."""
    names = {*ours.outputs, *(node.name for node in ours.walk()), *(value.name for value in all_values(ours))}
    return [(a, b) if not isinstance(a, str) or a in names or b not in names else (b, a) for a, b in match.items()]
