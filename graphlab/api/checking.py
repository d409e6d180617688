"""Checking a graph: against another engine, over a data set, and against the clock."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any

from graphlab.api.arguments import as_graph, as_plan
from graphlab.debugger.comparison.dump_side import dump_side
from graphlab.debugger.comparison.engines import ENGINES, side_of_engine
from graphlab.debugger.comparison.generations import compare_generations
from graphlab.debugger.comparison.graph_side import graph_side
from graphlab.debugger.comparison.metrics import as_metric
from graphlab.debugger.comparison.result import Comparison
from graphlab.debugger.comparison.sides import Reference, Side
from graphlab.debugger.comparison.verdict import compare_with
from graphlab.debugger.precision.measuring import measure_ranges
from graphlab.debugger.precision.ranges import Ranges
from graphlab.debugger.replay.snapshot import Snapshot
from graphlab.debugger.replay.tokens import Steps
from graphlab.debugger.reports.profile import Profile, profile_plan
from graphlab.debugger.shrinking.search import smallest_failing
from graphlab.debugger.sweep.local import sweep_here
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array
from graphlab.passes.generation.parts import Generation
from graphlab.runtime.inputs import feeds_for, read_arrays
from graphlab.runtime.plan import Feeds, Plan


def compare(
    graph: Any,
    inputs: Any = None,
    against: Any = None,
    *,
    metric: Any = "relative",
    tolerance: float | None = None,
    match: Mapping[str, str] | None = None,
    backend: str | None = None,
    training: bool | None = None,
) -> Comparison:
    """Compare ``graph`` with another engine, and name the nodes where they part, the most harmful first.

    ``against`` is a backend's name (by default ``backend``), ``"onnxruntime"``, ``"openvino"``, a function
    ``run(path, inputs)`` that runs an ONNX file, another graph (run on ``backend``), a ``torch.nn.Module``, or
    arrays by name. ``match`` maps this graph's names to theirs. ``metric`` measures harm at the outputs:
    ``"relative"``, ``"cosine"``, ``"kl"``, or a function of the two lists of outputs. Of two generations it also gives
    the ``divergence``: the first token that differs.

    >>> import graphlab as gl
    >>> y = gl.sym.negative(gl.sym.abs(gl.sym.var("x"), name="size"), name="y")
    >>> gl.compare(y, {"x": [1, -2]}, against={"size": [1, 3], "y": [-1, -3]})
    <Comparison with dumped tensors: 1 culprit, the worst abs 'size'>
    """
    if tolerance is not None and not (isinstance(tolerance, Real) and tolerance >= 0):
        raise InputError(f"tolerance must be a number that is not negative, not {tolerance!r}")
    if not isinstance(match or {}, Mapping):
        raise InputError(f"match= maps this graph's names to the other side's, but got {type(match).__name__}")
    measure, plan = as_metric(metric), as_plan(graph, backend, training)
    feeds = feeds_for(plan.graph, inputs)
    against = plan.backend.name if against is None else against
    against = _opened(against, backend, training)
    make_side = _other_side(plan, feeds, against, match or {}, backend, training)
    if sides := _two_generations(plan, feeds, against):
        snapshot = Snapshot.take(sides[0].plan, feeds)
        return replace(compare_generations(*sides, tolerance, measure, match or {}), snapshot=snapshot)
    is_ours = isinstance(against, str) and against == plan.backend.name
    snapshot = replace(Snapshot.take(plan, feeds), backend="numpy")
    comparison = compare_with(plan, feeds, make_side, tolerance, measure, checks_backend=not is_ours)
    return replace(comparison, snapshot=snapshot)


def _opened(against: Any, backend: str | None, training: bool | None) -> Any:
    """A plan, if it is a graph or a model's file."""
    is_file = isinstance(against, str | PathLike) and Path(against).suffix.lower() not in ("", ".npz")
    is_graph = is_file or isinstance(against, Graph | Plan) or type(against).__name__ == "ModelProto"
    return as_plan(against, backend, training) if is_graph else against


def _two_generations(plan: Plan, feeds: Feeds, against: Any) -> tuple[Steps, Any] | None:
    """The other is an engine, or a generation that is given those of the inputs that it has."""
    if not (generation := Generation.of(plan.graph)):
        return None
    if isinstance(against, str) and against not in ENGINES:
        plan, against = as_plan(plan, "numpy"), as_plan(plan, against)
    ours = Steps(generation, plan, feeds)
    if isinstance(against, Plan) and (other := Generation.of(against.graph)):
        names = {leaf.name for leaf in against.graph.leaves}
        given = {leaf.name: array for leaf, array in feeds.items() if leaf.name in names}
        return ours, Steps(other, against, feeds_for(against.graph, given))
    is_engine = isinstance(against, str) or (callable(against) and not hasattr(against, "graph"))
    return (ours, against) if is_engine and not hasattr(against, "named_modules") else None


def _other_side(
    plan: Plan, feeds: Feeds, against: Any, match: Mapping[str, str], backend: str | None, training: bool | None
) -> Callable[[Reference], Side]:
    if isinstance(against, str | PathLike) and Path(against).suffix.lower() == ".npz":
        against = read_arrays(against)
    if isinstance(against, Mapping):
        fed = {leaf.name for leaf in plan.graph.leaves if not leaf.constant} - set(plan.graph.outputs)
        if against and not match and against.keys() <= fed:
            theirs = {**{leaf.name: array for leaf, array in feeds.items()}, **against}
            return partial(graph_side, plan=plan, given=(), match={}, feeds=feeds_for(plan.graph, theirs))
        return partial(dump_side, dump=against, match=match)
    if "torch" in sys.modules and isinstance(against, sys.modules["torch"].nn.Module):
        from graphlab.debugger.comparison.torch_side import torch_side

        return partial(torch_side, module=against, match=match)
    is_named = isinstance(against, str) and against.isidentifier()
    is_function = callable(against) and not hasattr(type(against), "graph") and not hasattr(against, "graph")
    if match and (is_named or is_function):
        raise InputError("match= is of no use against an engine, which runs this very graph")
    if is_function or (is_named and against in ENGINES):
        if plan.options.training:
            raise InputError(
                "training=True is of no use against an engine, which is given the graph as it was recorded"
            )
        return side_of_engine(against)
    other = as_plan(plan, against) if is_named else as_plan(against, backend, training)
    given = {leaf for leaf, array in feeds.items() if array is not plan.graph.examples.get(leaf)}
    return partial(graph_side, plan=other, given=given, match=match)


def shrink(graph: Any, inputs: Any, fails: Callable[[Graph, dict[str, Array]], Any]) -> Graph:
    """The smallest graph found for which ``fails(graph, inputs)`` is still true. It remembers those inputs.

    Nodes, loop iterations and sizes are cut, and a tensor that is cut off becomes an input with its real value.

    >>> import graphlab as gl
    >>> y = gl.sym.exp(gl.sym.log(gl.sym.var("x") - 2, name="logarithm"))
    >>> small = gl.shrink(y, {"x": [5, 1, 4]}, gl.find_nan)
    >>> small.nodes, list(small.example_inputs().values())
    ([<Node log 'logarithm'>], [array([-1.], dtype=float32)])
    """
    if not callable(fails):
        raise InputError(f"fails must be a function of a graph and inputs, not {type(fails).__name__}")
    graph = as_graph(graph)
    return smallest_failing(graph, feeds_for(graph, inputs), fails)


def ranges(
    graph: Any,
    batches: Iterable[Any],
    *,
    backward: bool = False,
    backend: str | None = None,
    training: bool | None = None,
) -> Ranges:
    """Every tensor's range over ``batches``, an iterable of inputs, in one pass.

    With ``backward`` it covers the gradients of the sum of the outputs too.

    >>> import graphlab as gl
    >>> y = gl.sym.sqrt(gl.sym.square(gl.sym.var("x"), name="square"), name="root")
    >>> gl.ranges(y, [{"x": [1.0]}, {"x": [300.0]}]).unsafe("float16")
    [<Range of square 'square'>, <Range of sqrt 'root'>]
    """
    plan = as_plan(graph, backend, training)
    return measure_ranges(plan, batches, [None] * len(plan.outputs) if backward else None)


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
