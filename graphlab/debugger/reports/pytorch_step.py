"""The time and memory of a PyTorch step, as they are in PyTorch and not in a frame that replays it."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from graphlab.debugger.replay.direct import DirectRun
from graphlab.dialects.aten.roles import HELD_UNTIL, SLICE, role_of
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.runtime.plan import Feeds, Plan

Kind: TypeAlias = Literal["input", "tensor", "weights", "activation", "gradient", "optimizer state"]
_KINDS: Mapping[str, Kind] = {
    "parameter": "weights",
    "buffer": "weights",
    "gradient": "gradient",
    "optimizer state": "optimizer state",
}


class Life(NamedTuple):
    value: Value
    kind: Kind
    first: int
    last: int


def lives(graph: Graph, times: Mapping[Node, int], end: int) -> Iterator[Life]:
    """Each value, from its node until PyTorch freed or overwrote it. ``times`` places the nodes on the timeline."""
    named = {node.name: time for node, time in times.items()}
    for value in dict.fromkeys(x for node in times for x in (*node.inputs, *node.outputs)):
        first = times.get(value.producer, 0) if value.producer else 0
        read = max((times.get(reader, 0) for reader in value.consumers), default=first)
        until = (value.annotations or {}).get(HELD_UNTIL)
        last = end if until == "" or (until is None and not value.producer) else named.get(until or "", read)
        is_kept = any(reader.phase == "backward" for reader in value.consumers)
        kind: Kind = "input" if value.producer is None else "tensor"
        if value.producer and value.producer.phase == "forward" and is_kept:
            kind = "activation"
        if value.producer is None or not (value.producer.op == "guard" or SLICE in (value.annotations or {})):
            yield Life(value, _KINDS.get(role_of(value), kind), first, max(first, last))


class Timing(NamedTuple):
    node: Node
    seconds: float
    flops: int
    start: float
    """In the last run, counting only the time of the calls before it."""


def timings(plan: Plan, feeds: Feeds, repeats: int) -> list[Timing]:
    """Of every node's own call, after one run to warm up."""
    seconds: defaultdict[Node, list[float]] = defaultdict(list)
    calls: dict[Node, int] = {}

    @contextmanager
    def timed(node: Node, overload: Any, arguments: Mapping[str, Any]) -> Iterator[list[Any]]:
        returned: list[Any] = []
        _wait()
        start = time.perf_counter()
        yield returned
        _wait()
        seconds[node].append(time.perf_counter() - start)
        if node not in calls:
            calls[node] = _flops(overload, arguments, returned)

    for _ in range(repeats + 1):
        run = DirectRun(plan, feeds)
        with run.running():
            for node in run.nodes:
                run.run(node, partial(timed, node))
                run.release(node)
    found, start = [], 0.0
    for node, times in seconds.items():
        found.append(Timing(node, statistics.median(times[1:]), calls[node], start))
        start += found[-1].seconds
    return found


def _wait() -> None:
    import torch

    if torch.accelerator.is_available():
        torch.accelerator.synchronize()


def _flops(overload: Any, arguments: Mapping[str, Any], returned: Sequence[Any]) -> int:
    """Of products, convolutions and attention, by PyTorch's formulas; and one for each element of the simple ones."""
    import torch
    from torch.utils.flop_counter import flop_registry

    if overload is None or not returned:
        return 0
    name = overload.overloadpacket.__name__
    if formula := flop_registry.get(getattr(torch.ops.aten, name.replace("_for_cpu", ""), None)):
        given = [arguments.get(x.name, x.default_value) for x in overload._schema.arguments if not x.kwarg_only]
        with suppress(TypeError):
            return int(formula(*given, out_val=returned[0]))
    return int(returned[0].numel()) if torch.Tag.pointwise in overload.tags and torch.is_tensor(returned[0]) else 0
