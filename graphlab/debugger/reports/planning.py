"""Looks at a plan without needing real inputs, for the reports on what the compiler did."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from graphlab.runtime.inputs import feeds_for, has_shapes, types_for
from graphlab.runtime.plan import Plan
from graphlab.runtime.program import Program, Step
from graphlab.runtime.stretch import Stretch


def stretches_for(plan: Plan, inputs: Any) -> list[Stretch]:
    """The plan for these inputs or shapes. Shapes alone reach only as far as the first that depends on data."""
    first = plan.stretch(types_for(plan.graph, inputs))
    if not first.lowered.questions or has_shapes(plan.graph, inputs):
        return [first]
    with plan.start(feeds_for(plan.graph, inputs), plan.graph.stream or (0, 0)) as run:
        run.forward()
        return run.stretches


def all_steps(programs: Sequence[Program]) -> Iterator[tuple[Program, Step]]:
    """Every step with its program, each followed by those of its bodies."""
    for program in programs:
        for step in program.steps:
            yield program, step
            yield from all_steps(step.bodies)
