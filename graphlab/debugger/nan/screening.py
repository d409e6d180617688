"""One quick run that looks only at what the steps store. It clears a healthy model without recomputing any product.

A NaN or an infinity inside a fused step either reaches that step's result, or meets a node that drops it. So the run
is healthy if every stored number is moderate, and no fused step holds such a node. A step of elementwise operators
may hold any, as in ``x / inf``, so the values inside it are recomputed.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import dropwhile
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.backends.fusion.expressions import refusal
from graphlab.debugger.nan.experiments import is_finite
from graphlab.debugger.replay.evaluation import peek_stream
from graphlab.debugger.replay.nesting import is_recorded_backward
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node
from graphlab.ir.types import Array, is_float, is_half
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel
from graphlab.ops.rules import working_dtype
from graphlab.passes.lower import Lowering
from graphlab.passes.prune import prune
from graphlab.runtime.frame import Visit
from graphlab.runtime.plan import Feeds, Plan
from graphlab.runtime.program import Step
from graphlab.runtime.stretch import Stretch

_MASK = -1e30
_REARRANGING = ("reshape", "transpose")
_SATURATING = ("tanh", "sigmoid", "hard_sigmoid", "clip")
_verdicts: WeakKeyDictionary[Stretch, bool] = WeakKeyDictionary()


class _Suspect(Exception):
    pass


def stored_if_healthy(plan: Plan, feeds: Feeds) -> int:
    """How many tensors a healthy run stored. It is 0 if the run needs a closer look."""
    count = 0

    def look(visit: Visit) -> None:
        nonlocal count
        visit.run()
        for value in visit.step.outputs if visit.step.kernel and not visit.step.bodies else ():
            count += bool(value.type.size)
            if not _is_moderate(visit.frame.array(value)):
                raise _Suspect
        if _is_recomputed(visit.step) and not all(map(_is_moderate, _swallowed(visit))):
            raise _Suspect

    if not all(map(_is_moderate, feeds.values())):
        return 0
    try:
        with plan.start(feeds, peek_stream(plan.graph)) as run:
            run.begin()
            if run.is_last_stretch and _hides_nothing(plan, run.stretches[0]):
                run.forward(look)
    except (_Suspect, GraphlabError):
        return 0
    return count


def _is_recomputed(step: Step) -> bool:
    return len(step.nodes) > 1 and not any(map(refusal, step.nodes))


def _swallowed(visit: Visit) -> Iterator[Array]:
    known = {value: visit.frame.array(value) for value in (*visit.step.inputs, *visit.step.outputs)}
    for node in visit.step.nodes:
        if node.outputs[0] not in known:
            assert isinstance(node.operator, Primitive)
            inputs, types = [known[value] for value in node.inputs], [node.outputs[0].type]
            (known[node.outputs[0]],) = call_kernel(
                node.operator, node.attrs, inputs, types, visit.frame.backend.context
            )
            yield known[node.outputs[0]]


def _is_moderate(array: Array) -> bool:
    """Whether even the sum of its squares is finite, leaving out a mask. A norm would sum them."""
    if not is_float(array.dtype):
        return True
    if array.itemsize < 2:
        return False
    flat = array.ravel("K").astype(working_dtype(array.dtype), copy=False)
    if math.isfinite(np.vdot(flat, flat)):
        return True
    rest = flat[~(flat < _MASK)]
    return is_finite(flat) and math.isfinite(np.vdot(rest, rest))


def _hides_nothing(plan: Plan, stretch: Stretch) -> bool:
    if stretch not in _verdicts:
        _verdicts[stretch] = not _may_hide(plan, stretch) and _are_constants_finite(plan, stretch)
    return _verdicts[stretch]


def _may_hide(plan: Plan, stretch: Stretch) -> bool:
    """Whether some work is left undone or unseen, or a fused step or a rewrite holds a choice between values."""
    lowered, programs = stretch.lowered.graph, [stretch.program]
    if stretch.lowered.interpreted or any(map(is_recorded_backward, plan.graph.walk())):
        return True
    if any(value not in stretch.lowered.types for node in plan.graph.nodes for value in node.outputs):
        return True
    alone = set()
    for program in programs:
        programs += [body for step in program.steps for body in step.bodies]
        if any(_scales_and_saturates(step) and not _is_recomputed(step) for step in program.steps):
            return True
        seen = (step for step in program.steps if len(step.nodes) == 1 or _is_recomputed(step))
        alone |= {(node.op, node.origin) for step in seen for node in step.nodes}
    kept = {node.origin for node in prune(lowered).walk()}
    return any(
        node.origin not in kept or (_drops_values(node) and (node.op, node.origin) not in alone)
        for node in lowered.walk()
        if isinstance(node.operator, Primitive) and not (node.operator.is_view or node.bodies)
    )


def _scales_and_saturates(step: Step) -> bool:
    """An overflow stays infinite when it is scaled down, and then saturates where the true number would not."""
    later = dropwhile(lambda node: node.op not in ("multiply", "divide"), step.nodes)
    return any(node.op in _SATURATING for node in later)


def _drops_values(core: Node) -> bool:
    is_choice = core.op in ("where", "fmax", "fmin", "sign") or not is_float(core.outputs[0].type.dtype)
    may_overflow = core.op == "cast" and is_half(core.outputs[0].type.dtype)
    return may_overflow or (is_choice and any(is_float(value.type.dtype) for value in core.inputs))


def _are_constants_finite(plan: Plan, stretch: Stretch) -> bool:
    """The weights, and whatever the plan works out from them ahead of a run."""
    lowering, types = Lowering(plan.options), stretch.lowered.types
    with lowering.builder:
        lowering.give({leaf: types[leaf] for leaf in stretch.lowered.inputs if leaf in types})
        for node in plan.graph.nodes:
            lowering.attempt(node)
    constants = {tensor.value.constant for tensor in lowering.tensors.values()}
    return all(is_finite(x.array()) for x in constants if x and not (x.recipe and x.recipe.op in _REARRANGING))
