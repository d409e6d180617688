"""Checking a graph: against another engine, over a data set, and against the clock."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from graphlab.api.arguments import as_graph, as_plan
from graphlab.debugger.comparison.attribution import attribute
from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.comparison.sides import Reference, dump_side, graph_side, onnxruntime_side
from graphlab.debugger.precision.ranges import Ranges, measure_ranges
from graphlab.debugger.reports.profile import Profile, profile_plan
from graphlab.debugger.sweep.local import sweep_here
from graphlab.ir.errors import InputError
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.plan import Plan


def compare(
    graph: Any,
    inputs: Any = None,
    against: Any = None,
    *,
    tolerance: float | None = None,
    match: Mapping[str, str] | None = None,
    backend: str | None = None,
    training: bool | None = None,
) -> Comparison:
    """Compare ``graph`` on the NumPy backend with another engine, and name the nodes where they part.

    ``against`` is a backend's name (by default ``backend``), ``"onnxruntime"``, another graph (run on ``backend``),
    a ``torch.nn.Module``, or a mapping from tensor names to arrays. ``match`` maps this graph's names to theirs.

    >>> import graphlab as gl
    >>> y = gl.sym.negative(gl.sym.abs(gl.sym.var("x"), name="size"), name="y")
    >>> gl.compare(y, {"x": [1, -2]}, against={"size": [1, 3], "y": [-1, -3]})
    <Comparison with dumped tensors: 1 culprit, the worst abs 'size'>
    """
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise InputError(f"tolerance must be a number that is not negative, not {tolerance!r}")
    if not isinstance(match or {}, Mapping):
        raise InputError(f"match= maps this graph's names to the other side's, but got {type(match).__name__}")
    match = match or {}
    is_engine = against is None or (isinstance(against, str) and against.isidentifier())
    if match and is_engine:
        raise InputError("match= is of no use against an engine, which runs this very graph")
    graph = graph if isinstance(graph, Plan) else as_graph(graph)
    plan = as_plan(graph, "numpy", training)
    feeds = feeds_for(plan.graph, inputs)
    if isinstance(against, Mapping):
        side = dump_side(reference := Reference(plan, feeds), against, match)
    elif isinstance(against, str) and against == "onnxruntime":
        side = onnxruntime_side(reference := Reference(plan, feeds))
    elif "torch" in sys.modules and isinstance(against, sys.modules["torch"].nn.Module):
        from graphlab.debugger.comparison.torch_side import torch_side

        side = torch_side(reference := Reference(plan, feeds), against, match)
    elif callable(against) and not hasattr(against, "graph"):
        raise InputError("against= takes no function: trace it with gl.trace, or give its results by name in a dict")
    else:
        other = as_plan(graph, against or backend, training) if is_engine else as_plan(against, backend, training)
        given = {leaf for leaf, array in feeds.items() if array is not plan.graph.examples.get(leaf)}
        side = graph_side(reference := Reference(plan, feeds), other, given, match)
    return attribute(reference, side, tolerance)


def ranges(graph: Any, batches: Iterable[Any], *, backend: str | None = None, training: bool | None = None) -> Ranges:
    """Every tensor's range over ``batches``, an iterable of inputs, in one pass.

    >>> import graphlab as gl
    >>> y = gl.sym.sqrt(gl.sym.square(gl.sym.var("x"), name="square"))
    >>> gl.ranges(y, [{"x": [1.0]}, {"x": [300.0]}]).unsafe("float16")
    [<Range of square 'square'>]
    """
    return measure_ranges(as_plan(graph, backend, training), batches)


def profile(
    graph: Any,
    inputs: Any = None,
    *,
    repeats: int = 5,
    threads: int | None = None,
    backend: str | None = None,
    training: bool | None = None,
) -> Profile:
    """The time of each step: the median of ``repeats`` warm runs. ``backend="onnxruntime"`` times that engine's.

    >>> import graphlab as gl
    >>> y = gl.sym.dot(gl.sym.var("a"), gl.sym.var("b"), name="product")
    >>> [(row.nodes, row.flops) for row in gl.profile(y, {"a": [[1, 2, 3]], "b": [[1], [2], [3]]}).rows]
    [((<Node dot 'product'>,), 6)]
    """
    if not isinstance(repeats, int) or repeats < 1:
        raise InputError(f"repeats must be a positive number, not {repeats!r}")
    plan = as_plan(graph, "numpy" if backend == "onnxruntime" else backend, training, threads)
    feeds = feeds_for(plan.graph, inputs)
    if backend == "onnxruntime":
        from graphlab.debugger.reports.onnxruntime_view import profile_onnxruntime

        return profile_onnxruntime(plan.graph, feeds, repeats, plan.threads)
    return profile_plan(plan, feeds, repeats)


def sweep(check: Callable[[Any, Any], Any], graph: Any, batches: Iterable[Any], client: Any = None) -> list[Any]:
    """``check(graph, inputs)`` for each batch, in order. Where it raises, the error is that batch's result.

    With Dask's ``client`` it runs on the cluster. Pass a plan as ``graph``, and every batch shares it.

    >>> import graphlab as gl
    >>> results = gl.sweep(gl.find_nan, gl.sym.log(gl.sym.var("x")), [{"x": [1.0]}, {"x": [-1.0]}])
    >>> [number for number, found in enumerate(results) if found]
    [1]
    """
    if not callable(check):
        raise InputError(f"the check comes first, and is a function of a graph and inputs, not {type(check).__name__}")
    graph = graph if isinstance(graph, Plan) else as_graph(graph)
    if client is None:
        return sweep_here(check, graph, batches)
    if not hasattr(client, "register_plugin"):
        raise InputError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    from graphlab.debugger.sweep.cluster import sweep_on_cluster

    return sweep_on_cluster(check, graph, batches, client)
