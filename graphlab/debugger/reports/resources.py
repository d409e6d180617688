"""What each node asked for and was granted, and who holds the memory at every step of a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, filterfalse
from typing import Any, Literal

import numpy as np

from graphlab.backends import get_backend
from graphlab.backends.base import Backend
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Nesting, is_stacked
from graphlab.debugger.reports.driven_bodies import body_stretches
from graphlab.debugger.reports.interpreted import Interpreted, measure_interpreted
from graphlab.debugger.reports.planning import all_steps, stretches_for
from graphlab.debugger.reports.pytorch_step import lives
from graphlab.debugger.tables import text_table
from graphlab.frontend.base.devices import cpu, gpu
from graphlab.frontend.dispatch.eager import EagerCall
from graphlab.frontend.dispatch.handles import meta_of
from graphlab.ir.constant import SMALL, Constant
from graphlab.ir.display import Displayable
from graphlab.ir.errors import InputError
from graphlab.ir.graph import NodeLike
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import TensorType
from graphlab.ops.resources import Needs, Request
from graphlab.runtime.inputs import feeds_for, types_for
from graphlab.runtime.plan import Plan
from graphlab.runtime.program import Program, Step
from graphlab.runtime.stretch import Stretch


@dataclass(frozen=True)
class Grant:
    """A request as one step's kernel got it.

    ``form`` says who answered: the operator's ``attributes`` or ``extended`` declaration, or the ``backend``.
    """

    request: Request
    form: str
    backend: str
    kernel: str


@dataclass(frozen=True)
class Holder:
    """Memory that is held from step ``first`` of the timeline to step ``last`` inclusive."""

    name: str
    kind: Literal[
        "input", "tensor", "scratch", "weights", "packed weights", "activation", "gradient", "optimizer state"
    ]
    bytes: int
    first: int
    last: int
    node: Node | None = None
    type: TensorType | None = None

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}: {self.bytes:,} bytes>"


class Resources(Displayable):
    """The grants and memory of a plan.

    ``steps`` are its steps that do work, those of a loop's body once. ``timeline`` has the bytes in use at each,
    counting inputs, tensors, scratch space and weights in the form that kernels read them. ``arena_bytes`` is what
    a run really allocates for its tensors and scratch space, gaps included. An interpreted loop is one step, at its
    fullest. ``unplanned`` are the nodes that shapes alone do not reach; while there are any, there is no timeline.
    """

    def __init__(self, plan: Plan, inputs: Any) -> None:
        if plan.graph.is_pytorch:  # PyTorch ran every node, whichever are outputs.
            ends = [value for node in plan.graph.nodes for value in node.outputs if not value.consumers]
            plan = Plan(
                plan.graph, plan.backend, plan.options, threads=plan.threads, outputs=ends, nodes=plan.graph.nodes
            )
        self.plan, self.graph = plan, plan.graph
        self.input_types = types_for(self.graph, inputs)
        stretches = stretches_for(plan, inputs)
        self.unplanned = stretches[-1].lowered.remaining
        self.arena_bytes = sum(stretch.program.memory.size for stretch in stretches)
        self._types = {value: type for stretch in stretches for value, type in stretch.lowered.types.items()}
        self._interpreted = _interpreted(plan, inputs, stretches)
        self.steps: list[Step | Interpreted] = []
        starts, waiting = [], list(self._interpreted.values())
        for stretch in stretches:
            later = set(stretch.lowered.remaining)
            self.steps += [step for step in waiting if step.node not in later]
            waiting = [step for step in waiting if step.node in later]
            starts.append(len(self.steps))
            self.steps += [step for _, step in all_steps([stretch.program]) if step.kernel]
        self._times = {step: time for time, step in enumerate(self.steps) if isinstance(step, Step)}
        self._end = end = max(len(self.steps) - 1, 0)
        self._inputs = {node: types for step in self._interpreted.values() for node, types in step.inputs.items()}
        self._grants = {
            **{node: self._eager_grants(node, get_backend("numpy")) for node in self._inputs},
            **grants_by_node(list(self._times)),
        }
        if self.graph.is_pytorch:
            times = {node: time for step, time in self._times.items() for node in step.origins}
            self.holders = [
                Holder(
                    value.name,
                    kind,
                    type.nbytes,
                    first,
                    last,
                    value.producer or next(iter(value.consumers), None),
                    type,
                )
                for value, kind, first, last in lives(self.graph, times, end)
                if (type := self._types.get(value))
            ]
            return
        last = stretches[-1].lowered
        bodies = [stretch.program for stretch in body_stretches(plan, inputs, last)]
        self.holders = [
            *(Holder(leaf.name, "input", type.nbytes, 0, end, type=type) for leaf, type in self.input_types.items()),
            *self._weights([*self._times, *(step for _, step in all_steps(bodies) if step.kernel)], last.driven),
            *self._held_by_interpreted(),
            *self._handed_over(stretches[-1]),
        ]
        for stretch, start in zip(stretches, starts, strict=True):
            self.holders += self._held_in(stretch.program, min(start, end), end)

    def requests(self, node: NodeLike) -> list[Request]:
        """What the node was granted, in the order it asked. A fused step's scratch space is its first node's."""
        return [grant.request for grant in self.grants(node)]

    def grants(self, node: NodeLike) -> list[Grant]:
        found = self.graph.node(node)
        if self.unplanned and Nesting(self.graph).outermost(found) in self.unplanned:
            raise self._needs_inputs("what it asks for").at(found)
        return self._grants.get(found, [])

    def imperative_grants(self, node: NodeLike) -> list[Grant]:
        """What the same call is granted when it is made on arrays, outside this plan."""
        return self._eager_grants(self.graph.node(node), self.plan.backend)

    def _eager_grants(self, node: Node, backend: Backend) -> list[Grant]:
        types = self._inputs.get(node) or [self._types[value] for value in node.inputs if value in self._types]
        if node.bodies or node.is_pytorch or len(types) < len(node.inputs):
            return []
        device, training = gpu() if backend.context.device == "gpu" else cpu(), self.plan.options.training
        forms = [meta_of(type.shape, type.dtype, device) for type in types]
        mode = node.training if training is None else training
        call = EagerCall(node.operator, forms, node.absent, node.attrs, len(node.outputs), (), mode, device)
        return [grant for kernel in call.kernels(backend) for grant in _grants(*kernel)]

    def _needs_inputs(self, what: str) -> InputError:
        where = self.unplanned[0].title
        return InputError(f"{what} is not known without real inputs, because shapes depend on data from {where} on")

    @cached_property
    def timeline(self) -> list[int]:
        if self.unplanned:
            raise self._needs_inputs("the peak")
        changes = [0] * (self._end + 2)
        for holder in self.holders:
            changes[holder.first] += holder.bytes
            changes[holder.last + 1] -= holder.bytes
        return list(accumulate(changes[:-1]))

    @property
    def peak_bytes(self) -> int:
        return max(self.timeline)

    @property
    def peak_step(self) -> int:
        return self.timeline.index(self.peak_bytes)

    @property
    def live_at_peak(self) -> list[Holder]:
        return self.live_at(self.peak_step)

    def by_kind(self, step: int | None = None) -> dict[str, int]:
        """The bytes of each kind of holder during a step, by default the peak's, the largest first."""
        totals: Counter[str] = Counter()
        for holder in self.live_at(self.peak_step if step is None else step):
            totals[holder.kind] += holder.bytes
        return dict(totals.most_common())

    def live_at(self, step: int) -> list[Holder]:
        """Who holds memory during a step of the timeline, the largest first."""
        live = (holder for holder in self.holders if holder.first <= step <= holder.last and holder.bytes)
        return sorted(live, key=lambda holder: -holder.bytes)

    def _weights(self, steps: Sequence[Step], driven: Sequence[Node]) -> Iterator[Holder]:
        """A generated product holds the arrays that it reads, which may be the model's own, such as an embedding.

        The bodies of what is ``driven`` have their weights in those ``steps``.
        """
        seen, packed = set[Constant](), set[Constant]()
        read = (x.constant for step in steps for x in step.inputs if step.kernel and x not in step.kernel.absorbed)
        addresses = {constant.array().ctypes.data for constant in read if constant and constant.is_stored}
        for step in steps:
            assert step.kernel is not None
            node = next(iter(step.origins), None)
            name = node.name if node else ""
            absorbed = {value.constant for value in step.kernel.absorbed if value.constant}
            if step.kernel.packed_bytes and not (absorbed and absorbed <= packed):
                yield Holder(name, "packed weights", step.kernel.packed_bytes, 0, self._end, node)
                packed |= absorbed
            given = (slot for launch in step.kernel.launches for slot in launch.arguments.values())
            held = {slot.ctypes.data: slot.nbytes for slot in given if isinstance(slot, np.ndarray)}
            if (size := sum(held[address] for address in held.keys() - addresses) - step.kernel.packed_bytes) > 0:
                yield Holder(name, "weights", size, 0, self._end, node)
            addresses.update(held)
            for value in filterfalse(step.kernel.absorbed.__contains__, step.inputs):
                if value.constant and value.constant not in seen and not self._is_interpreted(value):
                    seen.add(value.constant)
                    yield Holder(name, "weights", value.type.nbytes, 0, self._end, node, value.type)
        for holder in filterfalse(driven.__contains__, self._interpreted):
            for value in (value for inner in (holder, *holder.inside()) for value in inner.inputs if holder.bodies):
                if value.constant and value.constant not in seen and value.type.size > SMALL:
                    seen.add(value.constant)
                    yield Holder(value.name, "weights", value.type.nbytes, 0, self._end, holder, value.type)

    def _is_interpreted(self, core: Value) -> bool:
        return any(origin.value.producer in self._interpreted for origin in core.origins)

    def _held_by_interpreted(self) -> Iterator[Holder]:
        times = {step.node: time for time, step in enumerate(self.steps) if isinstance(step, Interpreted)}

        def last_read(value: Value, time: int) -> int:
            steps = [self._interpreted.get(reader) for reader in value.consumers]
            ends = [times[step.node] if step and step.outputs else self._end for step in steps]
            return self._end if value in self.plan.outputs else max(ends, default=time)

        for node, time in times.items():
            step = self._interpreted[node]
            for value, type in step.fullest.items():
                yield Holder(value.name, "tensor", type.nbytes, time, time, value.producer or node, type)
            for value, type in step.outputs.items():
                first = time + bool(step.fullest and not is_stacked(value))  # Until then, it is one of those inside.
                if first <= (last := last_read(value, time)):
                    yield Holder(value.name, "tensor", type.nbytes, first, last, node, type)
            sizes = {inner: sum(grant.request.bytes for grant in self._grants[inner]) for inner in step.inputs}
            if size := sizes[hungriest := max(sizes, key=sizes.__getitem__)]:
                yield Holder(hungriest.name, "scratch", size, time, time, hungriest)

    def _handed_over(self, last: Stretch) -> Iterator[Holder]:
        """An output that is a constant or a broadcast has no memory of its own until it is the caller's."""
        program = last.program
        for value, core in zip(last.lowered.results, program.graph.output_values, strict=False):
            root, step = program.roots.get(core, core), value.producer and self._interpreted.get(value.producer)
            is_made = root.type.nbytes < core.type.nbytes or (core.constant and not self._is_interpreted(core))
            if is_made and not (step and step.outputs):
                yield Holder(value.name, "tensor", core.type.nbytes, self._end, self._end, value.producer, core.type)

    def _held_in(self, program: Program, time: int, end: int) -> Iterator[Holder]:
        steps, spans = program.steps, []
        for step in steps:
            time = self._times.get(step, time)
            inner = [self._times[found] for _, found in all_steps(step.bodies) if found.kernel]
            spans.append((time, time := max(inner, default=time)))
        taken_over = {old for step in steps if step.kernel for old in step.kernel.overwrites.values()}
        for value, block in program.memory.tensors.items():
            last = end if block.last == len(steps) else spans[block.last][1] - (value in taken_over)
            node = next(reversed(value.producer.origin), None) if value.producer else None
            yield Holder(_name(value, node), "tensor", value.type.nbytes, spans[block.first][0], last, node, value.type)
        for index, step in enumerate(steps):
            node = next(iter(step.origins), None)
            requests = step.kernel.needs.requests[bool(step.bodies) :] if step.kernel else ()  # A body's is itemized.
            if size := sum(request.bytes for request in requests):
                yield Holder(node.name if node else "", "scratch", size, *spans[index], node)
            for body in step.bodies:
                last = max((self._times[found] for _, found in all_steps([body]) if found.kernel), default=0)
                yield from self._held_in(body, spans[index][0], last)

    def __str__(self) -> str:
        if not self.graph.is_pytorch:
            return repr(self)
        running = "".join(f", at {node.title}, {node.phase}" for node in self.steps[self.peak_step].origins)
        rows = [(f"{size:,}", kind) for kind, size in self.by_kind().items()]
        return f"The peak is {self.peak_bytes:,} bytes{running}\n" + text_table(("bytes", "held by"), rows)

    def __repr__(self) -> str:
        count = sum(map(len, self._grants.values()))
        peak = "a peak that only real inputs can give" if self.unplanned else f"peak {self.peak_bytes:,} bytes"
        return f"<Resources on {self.plan.backend.name}: {counted(count, 'grant')}, {peak}>"


def _interpreted(plan: Plan, inputs: Any, stretches: Sequence[Stretch]) -> dict[Node, Interpreted]:
    last = stretches[-1].lowered
    if last.remaining or not last.interpreted:
        return {}
    planned = {node for _, step in all_steps([stretch.program for stretch in stretches]) for node in step.origins}
    execution = Execution.start(plan, feeds_for(plan.graph, inputs), plan.graph.stream or (0, 0))
    with execution.player.running():
        return {step.node: step for step in measure_interpreted(execution, last.interpreted, planned)}


def grants_by_node(steps: Sequence[Step]) -> Mapping[Node, list[Grant]]:
    grants: dict[Node, list[Grant]] = {}
    for step in steps:
        if (kernel := step.kernel) and step.origins and not step.bodies:
            grants.setdefault(step.origins[0], []).extend(_grants(kernel.backend, kernel.name, kernel.needs))
    return grants


def _grants(backend: str, kernel: str, needs: Needs) -> list[Grant]:
    wanted = [request for request in needs.requests if request.bytes or needs.form != "backend"]
    return [Grant(request, needs.form, backend, kernel) for request in wanted]


def _name(value: Value, node: Node | None) -> str:
    return next((origin.value.name for origin in value.origins), f"part of {node.name}" if node else "")
