"""Stopping a run anywhere, and finding where a NaN began."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from graphlab.api.arguments import as_plan
from graphlab.debugger.nan import search
from graphlab.debugger.nan.pytorch_search import find_nan_in_step
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.replay.store import DEFAULT_BUDGET
from graphlab.debugger.replay.timeline import Timeline
from graphlab.debugger.replay.watching import WATCHING_BUDGET
from graphlab.debugger.stepping.debugger import Debugger
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array
from graphlab.passes.pytorch_modes import needs_differentiating
from graphlab.runtime.inputs import feeds_for, numeric_array


def debug(
    graph: Any,
    inputs: Any = None,
    backward: bool = False,
    head_gradients: Any = None,
    memory_budget: int | None = None,
    *,
    backend: str | None = None,
    training: bool | None = None,
) -> Debugger:
    """A debugger on the plan that ``run`` uses, paused at the start.

    With ``backward`` the backward pass follows, from ``head_gradients``: one for each output, by default ones.
    ``memory_budget`` bounds the bytes that it keeps of the past, by default 512 MiB.

    >>> import graphlab as gl
    >>> hidden = gl.sym.relu(gl.sym.var("x"), name="hidden")
    >>> d = gl.debug(hidden * 2, {"x": [-1, 2]})
    >>> d.value("hidden")
    array([0., 2.], dtype=float32)
    >>> d.set_value("hidden", [5, 5])
    >>> d.outputs
    [array([10., 10.], dtype=float32)]
    """
    budget: Any = DEFAULT_BUDGET if memory_budget is None else memory_budget
    if not (isinstance(budget, Real) and 0 <= float(budget) < np.inf):
        raise InputError(f"memory_budget is a number of bytes, not {memory_budget!r}")
    plan = as_plan(graph, backend, training)
    heads = _heads(plan.graph, backward, head_gradients)
    return Debugger(Execution.start(plan, feeds_for(plan.graph, inputs), budget=int(float(budget))), heads)


def find_nan(
    graph: Any,
    inputs: Any = None,
    backward: bool = False,
    head_gradients: Any = None,
    *,
    backend: str | None = None,
    training: bool | None = None,
) -> search.Finding:
    """Follow a NaN or infinity in the outputs, or with ``backward`` in the gradients, back to where it began.

    An overflow that leaves an output finite but wrong is found too.
    If they are clean but a NaN was made or given and then masked, that is reported with ``reaches_output=False``.

    >>> import graphlab as gl
    >>> root = gl.sym.sqrt(gl.sym.var("x"), name="root")
    >>> finding = gl.find_nan(gl.sym.sum(root, name="total"), {"x": [4, -1]})
    >>> finding.node.name, finding.causes, finding.reaches_output
    ('root', (x[1] = -1,), True)
    """
    plan = as_plan(graph, backend, training)
    heads, feeds = _heads(plan.graph, backward, head_gradients), feeds_for(plan.graph, inputs)
    snapshot = Snapshot.take(plan, feeds, heads)
    finding: search.Finding | None
    if plan.graph.is_pytorch:
        finding = find_nan_in_step(plan, feeds)
    elif backward or (finding := search.find_nan_quickly(plan, feeds)) is None:
        finding = search.find_nan(Timeline(Execution.start(plan, feeds, budget=WATCHING_BUDGET), heads))
    return replace(finding, snapshot=snapshot)


def _heads(graph: Graph, backward: bool, given: Any) -> list[Array | None] | None:
    """A private copy of the gradient given for each output: in order, by name, or alone for the only one."""
    names = graph.outputs
    if backward and not needs_differentiating(graph, given is not None):
        return None
    if given is None:
        return [None] * len(names) if backward else None
    if not backward:
        raise InputError("head_gradients are of no use without backward=True")
    if isinstance(given, Mapping):
        if unknown := [name for name in given if name not in names]:
            raise InputError(f"there is no output {unknown[0]!r}: the graph has {', '.join(map(repr, names))}")
        given = [given.get(name) for name in names]
    elif not isinstance(given, Sequence) or (len(names) == 1 < len(given) and np.isscalar(given[0])):
        given = [given]
    return [None if head is None else numeric_array(head, "a head gradient").copy() for head in given]
