"""Where the time goes: each step of the plan that ``run`` uses, timed as it runs."""

from __future__ import annotations

import json
import statistics
import time
import timeit
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os import PathLike
from typing import Any

from graphlab.backends.base import Backend
from graphlab.debugger.replay.evaluation import Evaluator
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.reports.driven_bodies import watch_calls
from graphlab.debugger.reports.flops import count_flops
from graphlab.debugger.reports.idle_nodes import INTERPRETED
from graphlab.debugger.reports.pytorch_step import timings
from graphlab.debugger.tables import listed, text_table
from graphlab.formats.storage import write_atomically
from graphlab.ir.display import Displayable
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.origins import origin_of
from graphlab.ir.phrases import counted
from graphlab.runtime.frame import Visit
from graphlab.runtime.plan import Feeds, Plan
from graphlab.runtime.program import Step

TRACED_CALLS = 200_000
"""A trace keeps this many calls. The rows count all of them."""
_SAMPLES = 8
"""To time a growing loop's steps takes a plan for each length, so only this many iterations are timed."""


@dataclass(frozen=True, eq=False, repr=False)
class StepTime:
    """One step, over all its ``calls`` in a run. A loop's own row leaves out the steps of its body."""

    nodes: tuple[Node, ...]
    backend: str
    kernel: str
    seconds: float
    flops: int = 0
    calls: int = 1
    conversions: tuple[str, ...] = ()
    """The changes of layout that its time includes."""
    fallback: str | None = None
    """Why the chosen backend did not run it."""
    main: Node | None = None
    """The node that does most of its arithmetic, and that totals charge its time to."""

    def __repr__(self) -> str:
        return f"<StepTime {listed(self.nodes) or self.kernel} on {self.backend}>"


@dataclass(frozen=True)
class Total:
    """The steps that have an operator type, scope, source line or backend in common."""

    label: str
    seconds: float
    flops: int
    rows: tuple[StepTime, ...] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Span:
    """One call of the step in row number ``row``, in seconds since the run began."""

    row: int
    start: float
    seconds: float
    iteration: tuple[int, ...] = ()


_LABELS: Mapping[str, Callable[[StepTime], str]] = {
    "op": lambda row: row.main.op if row.main else row.kernel,
    "scope": lambda row: "/".join(row.main.scope) if row.main else "",
    "source": lambda row: str(row.main.source or "") if row.main else "",
    "backend": lambda row: row.backend,
    "phase": lambda row: row.main.phase if row.main else "",
}


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayable):
    """A row for each step, in the order they first ran, with its median time over several warm runs."""

    graph: Graph
    backend: str
    rows: list[StepTime]
    spans: Sequence[Span]
    """The calls of the last run."""

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def flops(self) -> int:
        return sum(row.flops for row in self.rows)

    @property
    def fallbacks(self) -> list[StepTime]:
        return [row for row in self.rows if row.fallback]

    @property
    def conversions(self) -> list[StepTime]:
        return [row for row in self.rows if row.conversions]

    def by(self, key: str) -> list[Total]:
        """Totals by ``"op"``, ``"scope"``, ``"source"``, ``"backend"`` or ``"phase"``, the slowest first."""
        if key not in list(_LABELS):
            raise InputError(f"cannot total a profile by {key!r}; choose one of {', '.join(_LABELS)}")
        groups = defaultdict(list)
        for row in self.rows:
            groups[_LABELS[key](row)].append(row)
        totals = [
            Total(label, sum(row.seconds for row in rows), sum(row.flops for row in rows), tuple(rows))
            for label, rows in groups.items()
        ]
        return sorted(totals, key=lambda total: -total.seconds)

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write the last run in Chrome's trace format, which Perfetto opens."""
        write_atomically(path, json.dumps({"traceEvents": [self._event(span) for span in self.spans]}).encode())

    def _event(self, span: Span) -> dict[str, Any]:
        row = self.rows[span.row]
        details = {
            "kernel": row.kernel,
            "nodes": [node.title for node in row.nodes],
            "source": _LABELS["source"](row),
            "iteration": span.iteration,
            "conversions": row.conversions,
            "fallback": row.fallback,
        }
        return {
            "name": listed(row.nodes) or row.kernel,
            "cat": row.backend,
            "ph": "X",
            "ts": span.start * 1e6,
            "dur": span.seconds * 1e6,
            "pid": 0,
            "tid": 0,
            "args": {key: item for key, item in details.items() if item},
        }

    def __repr__(self) -> str:
        return f"<Profile of {counted(len(self.rows), 'step')} on {self.backend}>"

    def __str__(self) -> str:
        total = self.seconds
        cells = [
            (
                f"{row.seconds * 1e3:.3f}",
                f"{row.seconds / (total or 1):.0%}",
                f"{row.flops / 1e6:.1f}",
                f"{row.backend} {row.kernel}",
                listed(row.nodes),
                "; ".join(filter(None, [row.fallback, *row.conversions])),
            )
            for row in sorted(self.rows, key=lambda row: -row.seconds)
        ]
        return (
            f"{total * 1e3:.3f} ms on {self.backend}: {counted(len(self.rows), 'step')}, "
            f"{counted(len(self.fallbacks), 'fallback')}, {len(self.conversions)} with a layout conversion\n"
            + text_table(("ms", "share", "MFLOP", "kernel", "nodes", "notes"), cells)
        )


class _Timer:
    """An observer of one run. It reads the device's clock in batches, so as not to wait for each step."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.seconds: defaultdict[Step, float] = defaultdict(float)
        self.calls: Counter[Step] = Counter()
        self.spans: list[tuple[Step, float, float, tuple[int, ...]]] = []
        self._unread: list[tuple[Step, Step | None, tuple[int, ...], Any, Any]] = []
        self._around: Step | None = None
        self._began = backend.moment()

    def __call__(self, visit: Visit) -> None:
        step, around = visit.step, self._around
        self.calls[step] += 1
        self._around = step
        start = self.backend.moment()
        visit.run()
        self._unread.append((step, around, visit.iteration, start, self.backend.moment()))
        self._around = around
        if len(self._unread) >= TRACED_CALLS:
            self.read()

    def read(self) -> None:
        for step, around, iteration, start, stop in self._unread:
            seconds = self.backend.seconds_between(start, stop)
            self.seconds[step] += seconds
            if around:
                self.seconds[around] -= seconds
            if len(self.spans) < TRACED_CALLS or (step.bodies and not around):
                self.spans.append((step, self.backend.seconds_between(self._began, start), seconds, iteration))
        self._unread.clear()


def profile_plan(plan: Plan, feeds: Feeds, repeats: int) -> Profile:
    """Every run draws the same random numbers, so that all take the same steps."""
    if plan.graph.is_pytorch:
        name, found = plan.backend.name, timings(plan, feeds, repeats)
        calls = [StepTime((node,), name, node.op, seconds, flops, main=node) for node, seconds, flops, _ in found]
        return Profile(plan.graph, name, calls, [Span(row, x.start, x.seconds) for row, x in enumerate(found)])
    timers: list[_Timer] = []
    with plan.start(feeds) as run:
        run.forward()
        for _ in range(repeats):
            timers.append(timer := _Timer(plan.backend))
            run.forward(timer)
            timer.read()
            if len(timers) < repeats:
                timer.spans.clear()
        interpreted = run.interpreted
    last = timers[-1]
    computed = {node for step in last.calls if step.kernel for node in step.origins}
    steps = [step for step in last.calls if step.kernel or not computed.issuperset(step.origins)]
    rows = [
        _row(step, plan.backend, statistics.median(timer.seconds[step] for timer in timers), last.calls[step])
        for step in steps
    ]
    if interpreted:
        execution = Execution.start(plan, feeds, run.stream)
        rows += [row for node in interpreted for row in _interpreted_rows(execution, node, repeats)]
    numbers = {step: number for number, step in enumerate(steps)}
    spans = [Span(numbers[call[0]], *call[1:]) for call in last.spans if call[0] in numbers]
    return Profile(plan.graph, plan.backend.name, rows, sorted(spans, key=lambda span: span.start))


def _interpreted_rows(execution: Execution, node: Node, repeats: int) -> list[StepTime]:
    """A plan remembers what folding such a node gave, so warm runs would hide the time that any new input takes."""
    arrays, times = execution.inputs(node), []
    if driven := execution.player.driver(node):
        feeds = {value: array for value, array in zip(node.inputs, arrays, strict=True) if array is not None}
        with execution.player.running():
            driven(feeds)
            times = timeit.repeat(lambda: driven(feeds), "import gc; gc.enable()", number=1, repeat=repeats)
        inner = _body_rows(execution, node, repeats)
        own = max(statistics.median(times) - sum(row.seconds for row in inner), 0)
        return [StepTime((node,), execution.plan.backend.name, "calls of its body", own, main=node), *inner]
    for _ in range(repeats):
        evaluator = Evaluator(execution.plan.graph, training=execution.plan.options.training)
        start = time.perf_counter()
        evaluator(node, arrays)
        times.append(time.perf_counter() - start)
    return [StepTime((node,), "numpy", "interpreter", statistics.median(times), fallback=INTERPRETED, main=node)]


def _body_rows(execution: Execution, node: Node, repeats: int) -> list[StepTime]:
    """The iterations are cut into even spans, and the one in the middle of each stands for it."""
    totals, seen = Counter[Plan](), Counter[Plan]()
    rows: dict[Hashable, StepTime] = {}

    def sample(body: Plan, feeds: Feeds) -> None:
        index, places = seen[body], Counter[Hashable]()
        seen[body] += 1
        spans = pairwise(totals[body] * part // _SAMPLES for part in range(_SAMPLES + 1))
        count = sum(stop - start for start, stop in spans if (start + stop) // 2 == index)
        for row in profile_plan(body, feeds, repeats).rows if count else ():
            places[kind := (row.nodes, row.backend, row.kernel)] += 1
            before = rows.get(key := (kind, places[kind])) or replace(row, seconds=0, flops=0, calls=0)
            sums = {name: getattr(before, name) + count * getattr(row, name) for name in ("seconds", "flops", "calls")}
            rows[key] = replace(before, **sums)

    watch_calls(execution, node, lambda body, feeds: totals.update([body]))
    watch_calls(execution, node, sample)
    return list(rows.values())


def flops_by_origin(nodes: Iterable[Node]) -> Counter[Node]:
    """The arithmetic of core nodes, charged to the user's nodes that they came from."""
    flops: Counter[Node] = Counter()
    for node in nodes:
        if node.origin:
            flops[origin_of(node)] += count_flops(node)
    return flops


def _row(step: Step, backend: Backend, seconds: float, calls: int) -> StepTime:
    kernel, flops = step.kernel, flops_by_origin(step.nodes)
    return StepTime(
        step.origins,
        kernel.backend if kernel else backend.name,
        kernel.name if kernel else "view",
        max(seconds, 0.0),
        flops.total() * calls,
        calls,
        kernel.conversions if kernel else (),
        step.declined if kernel and kernel.backend != backend.name else None,
        max(step.origins, key=flops.__getitem__, default=None),
    )
