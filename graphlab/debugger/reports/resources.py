"""What each node asked for and was granted, and who holds the memory at every step of a plan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from graphlab.debugger.reports.planning import all_steps, stretches_for
from graphlab.debugger.tables import listed
from graphlab.frontend.base.devices import cpu, gpu
from graphlab.frontend.dispatch.eager import EagerCall
from graphlab.frontend.dispatch.handles import meta_of
from graphlab.ir.constant import Constant
from graphlab.ir.display import Displayable
from graphlab.ir.graph import NodeLike
from graphlab.ir.node import Node, Value
from graphlab.ir.types import TensorType
from graphlab.ops.resources import Needs, Request
from graphlab.passes.infer import infer
from graphlab.runtime.inputs import types_for
from graphlab.runtime.plan import Plan
from graphlab.runtime.program import Program, Step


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
    kind: Literal["input", "tensor", "scratch", "weights", "packed weights"]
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
    a run really allocates for its tensors and scratch space, gaps included.
    """

    def __init__(self, plan: Plan, inputs: Any) -> None:
        self.plan, self.graph = plan, plan.graph
        self.input_types = types_for(self.graph, inputs)
        stretches = stretches_for(plan, inputs)
        programs, self._is_partial = [stretch.program for stretch in stretches], bool(stretches[-1].lowered.remaining)
        self._interpreted = stretches[-1].lowered.interpreted
        self.steps = [step for _, step in all_steps(programs) if step.kernel]
        self.arena_bytes = sum(program.memory.size for program in programs)
        self._times = {step: time for time, step in enumerate(self.steps)}
        self._end = max(len(self.steps) - 1, 0)
        self._grants = grants_by_node(self.steps)
        self.holders = [
            *(
                Holder(leaf.name, "input", type.nbytes, 0, self._end, type=type)
                for leaf, type in self.input_types.items()
            ),
            *self._weights(),
            *(holder for program in programs for holder in self._held_in(program, self._end)),
        ]

    def requests(self, node: NodeLike) -> list[Request]:
        """What the node was granted, in the order it asked. A fused step's scratch space is its first node's."""
        return [grant.request for grant in self.grants(node)]

    def grants(self, node: NodeLike) -> list[Grant]:
        return self._grants.get(self.graph.node(node), [])

    def imperative_grants(self, node: NodeLike) -> list[Grant]:
        """What the same call is granted when it is made on arrays, outside this plan."""
        found, backend, training = self.graph.node(node), self.plan.backend, self.plan.options.training
        if found.bodies or not all(value in self._types for value in found.inputs):
            return []
        device = gpu() if backend.context.device == "gpu" else cpu()
        forms = [meta_of(self._types[value].shape, self._types[value].dtype, device) for value in found.inputs]
        mode = found.training if training is None else training
        call = EagerCall(found.operator, forms, found.absent, found.attrs, len(found.outputs), (), mode, device)
        return [grant for kernel in call.kernels(backend) for grant in _grants(*kernel)]

    @cached_property
    def _types(self) -> Mapping[Value, TensorType]:
        return infer(self.graph, self.input_types).types

    @cached_property
    def timeline(self) -> list[int]:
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

    def live_at(self, step: int) -> list[Holder]:
        """Who holds memory during a step of the timeline, the largest first."""
        live = (holder for holder in self.holders if holder.first <= step <= holder.last and holder.bytes)
        return sorted(live, key=lambda holder: -holder.bytes)

    def _weights(self) -> Iterator[Holder]:
        seen: set[Constant] = set()
        for step in self.steps:
            assert step.kernel is not None
            node = next(iter(step.origins), None)
            name = node.name if node else ""
            absorbed = {value.constant for value in step.kernel.absorbed if value.constant}
            if step.kernel.packed_bytes and not (absorbed and absorbed <= seen):
                yield Holder(name, "packed weights", step.kernel.packed_bytes, 0, self._end, node)
            seen |= absorbed
            for value in step.inputs:
                if value.constant and value.constant not in seen:
                    seen.add(value.constant)
                    yield Holder(name, "weights", value.type.nbytes, 0, self._end, node, value.type)

    def _held_in(self, program: Program, end: int) -> Iterator[Holder]:
        steps, spans, time = program.steps, [], 0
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
                yield from self._held_in(body, last)

    def __repr__(self) -> str:
        count = sum(map(len, self._grants.values()))
        limit = " before the first shape that depends on data" * self._is_partial
        if self._interpreted:
            limit += f", without the interpreted {listed(self._interpreted)}"
        return f"<Resources on {self.plan.backend.name}: {count} grants, peak {self.peak_bytes:,} bytes{limit}>"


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
