"""onnxruntime's fusions and timings, in the user's nodes. It gives no reasons for them, so neither does this."""

from __future__ import annotations

import statistics
from collections.abc import Collection
from dataclasses import dataclass, field

from graphlab.debugger.comparison.engines.onnxruntime_engine import Engine
from graphlab.debugger.reports.lowering import lowered_tensors
from graphlab.debugger.reports.partition import Partition, Subgraph
from graphlab.debugger.reports.profile import Profile, Span, StepTime, flops_by_origin
from graphlab.debugger.tables import listed
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import TensorType
from graphlab.runtime.plan import Feeds

NAME = "onnxruntime"


@dataclass(eq=False)
class _Fusion:
    """The engine's nodes that lead to one of the user's values, and the user's nodes that they stand for."""

    ops: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)


def _fusions(graph: Graph, engine: Engine, constants: Collection[Value]) -> list[_Fusion]:
    """One for each of the engine's nodes. A node whose result is the engine's own shares that of its reader."""
    order = {node: index for index, node in enumerate(graph.nodes)}
    shown, taken = set(engine.values.values()), set[Node]()
    made_by: dict[Value, _Fusion] = {}
    direct: dict[int, _Fusion] = {}
    for number, step in enumerate(engine.nodes):
        results = [engine.values[name] for name in step.output if name in engine.values]
        if not results:
            continue
        fusion = direct[number] = made_by.get(results[0]) or _Fusion()
        made_by.update(dict.fromkeys(results, fusion))
        waiting = [value.producer for value in results]
        while waiting:
            node = waiting.pop()
            if node in order and node is not None and node not in taken:
                taken.add(node)
                fusion.nodes.append(node)
                waiting += [value.producer for value in node.inputs if value not in shown and value not in constants]
        fusion.nodes.sort(key=order.__getitem__)

    readers: dict[str, _Fusion] = {}
    fusions = []
    for number, step in reversed(list(enumerate(engine.nodes))):
        fusion = direct.get(number) or next((readers[name] for name in step.output if name in readers), _Fusion())
        readers.update(dict.fromkeys(filter(None, step.input), fusion))
        if not engine.conversions[number]:
            fusion.ops.insert(0, step.op_type)
        fusions.append(fusion)
    return fusions[::-1]


def partition_by_onnxruntime(graph: Graph, feeds: Feeds) -> Partition:
    tensors, _ = lowered_tensors(graph, feeds)
    constants = {value for value, tensor in tensors.items() if tensor.is_constant}
    fusions = dict.fromkeys(_fusions(graph, Engine(graph, feeds), constants))
    subgraphs = [Subgraph(fusion.nodes, NAME, " + ".join(fusion.ops)) for fusion in fusions if fusion.nodes]
    reasons = {node: [f"{node.label} is inside a loop or branch, which is shown as one node"] for node in graph.walk()}
    reasons |= {node: [f"{node.label} has no node of its own in {NAME}'s optimised graph"] for node in graph.nodes}
    for subgraph in subgraphs:
        seen = f"{NAME} was seen to compute {listed(subgraph.nodes)} in its {subgraph.kernel}; it gives no reasons"
        reasons |= {node: [seen] for node in subgraph.nodes}
    return Partition(graph, subgraphs, reasons, NAME, {leaf: TensorType.of(array) for leaf, array in feeds.items()})


def profile_onnxruntime(graph: Graph, feeds: Feeds, repeats: int, threads: int | None) -> Profile:
    """The slowest of the engine's nodes in a fusion is credited with the arithmetic of the user's nodes."""
    engine = Engine(graph, feeds, threads)
    tensors, core_nodes = lowered_tensors(graph, feeds)
    fusions = _fusions(graph, engine, {value for value, tensor in tensors.items() if tensor.is_constant})
    timings, flops = engine.timings(repeats), flops_by_origin(core_nodes)
    seconds = [statistics.median(taken for _, taken in calls) for calls in timings]
    working = [number for number, conversion in enumerate(engine.conversions) if not conversion]
    slowest = {fusions[number]: number for number in sorted(working, key=seconds.__getitem__)}
    rows = [
        StepTime(
            tuple(fusion.nodes),
            NAME,
            step.op_type,
            seconds[number],
            sum(flops[node] for node in fusion.nodes) if slowest.get(fusion) == number else 0,
            conversions=(conversion,) if conversion else (),
            main=max(fusion.nodes, key=flops.__getitem__, default=None),
        )
        for number, (step, fusion, conversion) in enumerate(zip(engine.nodes, fusions, engine.conversions, strict=True))
    ]
    began = min((calls[-1][0] for calls in timings), default=0.0)
    spans = [Span(number, calls[-1][0] - began, calls[-1][1]) for number, calls in enumerate(timings)]
    return Profile(graph, NAME, rows, spans)
