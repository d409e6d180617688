"""The tensors of the nodes that have no step: interpreted loops and branches, and what follows from them alone.

Their sizes differ from one iteration to the next, so they are measured on a run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import Itinerary
from graphlab.debugger.replay.nesting import Iteration
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import TensorType
from graphlab.ops.registry import CORE
from graphlab.passes.generation.parts import Generation


@dataclass(frozen=True, eq=False)
class Interpreted:
    """A node that is computed between two stretches, and that stands as one step in a timeline."""

    node: Node
    outputs: Mapping[Value, TensorType]
    """There are none if they are views of its inputs."""
    fullest: Mapping[Value, TensorType]
    """What is alive inside it when that is the most."""
    inputs: Mapping[Node, Sequence[TensorType]]
    """For it and each node inside it, the largest inputs that that was given."""

    @property
    def origins(self) -> tuple[Node, ...]:
        return (self.node,)


def measure_interpreted(
    execution: Execution, controls: Collection[Node], planned: Collection[Node]
) -> Iterator[Interpreted]:
    """The ``controls``, and the nodes after them that read their results and are not ``planned``."""
    seen: set[Value] = set()
    for node in execution.plan.nodes:
        if node in controls or (node not in planned and not seen.isdisjoint(node.inputs)):
            seen.update(value for value in node.outputs if not _is_planned(value, planned))
            yield _measure(execution, node, planned)


def _is_planned(value: Value, planned: Collection[Node]) -> bool:
    """What depends on a random draw cannot be folded, so it has steps, one for each iteration."""
    node = value.producer
    if node is None:
        return False
    results = [body.graph.output_values[body.results[value.index]] for body in node.bodies if body.results]
    return node in planned or any(_is_planned(result, planned) for result in results)


def _measure(execution: Execution, holder: Node, planned: Collection[Node]) -> Interpreted:
    @lru_cache(maxsize=4096)
    def type_of(value: Value, iteration: Iteration) -> TensorType | None:
        is_inside = value.producer and nesting.levels(value)
        if driven and is_inside and (known := execution.bodies.planned_type(driven, value, iteration)):
            return known
        array = execution.value(value, iteration).array
        return None if array is None else TensorType.of(array)

    def types(values: Sequence[Value], iteration: Iteration) -> dict[Value, TensorType]:
        return {value: type for value in values if (type := type_of(value, iteration[: len(nesting.loops(value))]))}

    @cache
    def is_own(value: Value) -> bool:
        port = nesting.ports.get(value)
        if port and port.update is not None:
            value = nesting.levels(value)[-1].holder.bodies[0].graph.output_values[port.update]
        return not (port and port.role == "captured") and not _is_planned(value, planned) and value not in weights

    nesting, live_in = execution.nesting, cache(_live_in)
    driven = execution.player.driver(holder) if holder.bodies else None
    weights = _weights_in(holder) if driven else set()
    fullest: dict[Value, TensorType] = {}
    inputs: dict[Node, list[TensorType]] = {}
    inside = holder.inside()
    generation = Generation.of(execution.plan.graph)
    prefixes: list[Iteration] = [()]
    if generation and holder.op == "Loop":  # It is at its fullest with the prompt, or with the longest cache.
        prefixes = [(0,), (max(execution.trips(holder) - 1, 0),)]
    for node, iteration in Itinerary(execution, [*inside, holder], prefixes).walk():
        read = types(node.inputs, iteration)
        given = [read[value] for value in node.inputs if value in read]
        inputs[node] = max(given, inputs.get(node, []), key=_bytes)
        around = [*(level.holder for level in nesting.levels(node)), node][1:]
        alive = [value for member in around for value in live_in(nesting.owner[member])[member]]
        fullest = max(fullest, types(list(filter(is_own, alive)), iteration), key=lambda found: _bytes(found.values()))
    operators = () if holder.bodies else execution.evaluator.core_ops(holder, execution.inputs(holder))
    is_view = not holder.bodies and all(getattr(CORE.get(name), "is_view", False) for name in operators)
    return Interpreted(holder, {} if is_view else types(list(filter(is_own, holder.outputs)), ()), fullest, inputs)


def _weights_in(holder: Node) -> set[Value]:
    """What its bodies derive from parameters alone, such as a transposed embedding. Their plans hold that."""
    found: set[Value] = set()
    for body in holder.bodies:
        for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
            if port.role == "captured" and holder.inputs[port.source or 0].constant:
                found.add(leaf)
        for node in body.graph.nodes:
            if not node.operator.takes_ordinal and all(value.constant or value in found for value in node.inputs):
                found.update(node.outputs)
    return found


def _bytes(types: Collection[TensorType]) -> int:
    return sum(type.nbytes for type in types)


def _live_in(graph: Graph) -> dict[Node, list[Value]]:
    """For each node, what it reads and makes, and what is kept for later. A loop makes its results after its body."""
    live, found = dict.fromkeys(graph.output_values), {}
    for node in reversed(graph.nodes):
        live = dict.fromkeys(value for value in [*live, *node.inputs] if value.producer is not node)
        found[node] = [value for value in [*live, *(() if node.bodies else node.outputs)] if not value.constant]
    return found
