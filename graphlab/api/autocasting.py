"""Turning a float32 graph into a float16 or bfloat16 one."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from graphlab.api.arguments import as_plan
from graphlab.api.quantizing import delivered, excluded_nodes
from graphlab.debugger.comparison.metrics import as_metric
from graphlab.debugger.precision import autocasting
from graphlab.debugger.precision.sparing import require_budget
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.types import DType, is_half, to_dtype
from graphlab.passes.pytorch_modes import refuse_recording


def autocast(
    graph: Any,
    batches: Iterable[Any],
    dtype: Any = "float16",
    max_error: float = 0.01,
    metric: Any = "relative",
    exclude: Any = (),
    *,
    backend: str | None = None,
    training: bool | None = None,
) -> Graph:
    """A copy of ``graph`` in ``"float16"`` or ``"bfloat16"``, whose inputs and outputs keep their types.

    It leaves in float32 what would overflow on ``batches``, and then as little more as keeps the error within
    ``max_error`` on each of them. ``metric`` is as for ``compare``, and ``exclude`` as for ``quantize``. Its ``notes``
    say what stayed in float32, why, and the error that was measured.

    >>> import numpy as np, graphlab as gl
    >>> graph = gl.trace(lambda x: np.tanh(x) + np.sqrt(x * x), np.ones(2, "float32"))
    >>> half = gl.autocast(graph, [{"x": [0.5, 300]}])
    >>> half.notes[0]
    '2 of 4 nodes that compute in float32 became float16.'
    >>> gl.run(half, {"x": [0, 300]})
    [array([  0., 301.], dtype=float32)]
    """
    narrow, budget, measure = _as_half(dtype), require_budget(max_error), as_metric(metric)
    plan = as_plan(graph, backend, training)
    refuse_recording(plan.graph, "autocast", "Record it again under torch.autocast")
    excluded = excluded_nodes(plan.graph, exclude)
    return delivered(autocasting.autocast(plan, batches, narrow, excluded, measure, budget))


def _as_half(given: Any) -> DType:
    try:
        if is_half(dtype := to_dtype(given)):
            return dtype
    except (TypeError, ValueError):
        pass
    raise InputError(f"dtype must be 'float16' or 'bfloat16', not {given!r}")
