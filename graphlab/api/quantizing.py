"""Turning a float graph into one of 8 or 4 bits."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from graphlab.api.arguments import as_plan
from graphlab.debugger.comparison.metrics import as_metric
from graphlab.debugger.precision import quantizing
from graphlab.debugger.precision.ranges import Range
from graphlab.debugger.precision.sparing import TRADES, require_budget
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.origins import lineage
from graphlab.passes.int8.blocks import BLOCK_SIZES, FourBits
from graphlab.passes.int8.calibration import ACTIVATIONS, METHODS
from graphlab.passes.int8.quantize import Int8, Int8Options
from graphlab.passes.int8.rewriting import Scheme
from graphlab.passes.pytorch_modes import refuse_recording


def quantize(
    graph: Any,
    batches: Iterable[Any],
    method: str = "minmax",
    exclude: Any = (),
    *,
    activations: str = "auto",
    weight_bits: int | None = None,
    percentile: float = 99.99,
    block_size: int = 32,
    max_error: float | None = None,
    metric: Any = "relative",
    backend: str | None = None,
    training: bool | None = None,
) -> Graph:
    """An int8 copy of ``graph``, calibrated on ``batches`` by ``"minmax"``, ``"percentile"`` or ``"entropy"``.

    ``max_error`` leaves as few layers in float as keep the error within it on every batch, by ``metric``, which is
    as for ``compare``. ``exclude`` lists nodes, names or a comparison's culprits to leave in float. ``activations``
    are unsigned, unless ``"signed"`` is asked for. ``weight_bits`` is 8, 7, or 4 with a scale for every
    ``block_size`` weights. By default it is as many as ``backend`` is fast with and every CPU computes rightly.
    Its ``notes`` say what stayed float, why, and the error.

    >>> import numpy as np, graphlab as gl
    >>> graph = gl.trace(lambda x: x @ np.eye(2, dtype="float32"), np.ones((1, 2), "float32"))
    >>> int8 = gl.quantize(graph, [{"x": [[0, 255]]}])
    >>> gl.run(int8, {"x": [[2.3, 300]]})[0].round(3)
    array([[  2., 255.]], dtype=float32)
    """
    _require_among("method", method, METHODS)
    _require_among("activations", activations, ACTIVATIONS)
    _require_among("weight_bits", 7 if weight_bits is None else weight_bits, (4, 7, 8))
    _require_among("block_size", block_size, BLOCK_SIZES)
    if weight_bits != 4 and block_size != 32:
        raise InputError("block_size is for weight_bits=4; wider weights have one scale for each channel")
    max_error = None if max_error is None else require_budget(max_error)
    if not (isinstance(percentile, Real) and 0 < percentile <= 100):
        raise InputError(f"percentile must be above 0 and at most 100, not {percentile!r}")
    plan = as_plan(graph, backend, training)
    refuse_recording(plan.graph, "quantize", "Give it what gl.trace(module) exports")
    excluded = excluded_nodes(plan.graph, exclude)
    scheme: Callable[..., Scheme] = partial(FourBits, block_size=int(block_size))
    if weight_bits != 4:
        limit = 2 ** (int(weight_bits) - 1) - 1 if weight_bits else plan.backend.int8_weight_limit
        scheme = partial(Int8, options=Int8Options(method, activations, percentile, limit, weight_bits == 8))
    return delivered(quantizing.quantize(plan, batches, excluded, scheme, as_metric(metric), max_error))


def delivered(graph: Graph) -> Graph:
    """A script may never read the notes, so a budget that was not met is a warning too."""
    if (trade := TRADES.get(graph)) and not trade.is_met:
        warnings.warn(trade.verdict, stacklevel=3)
    return graph._freed_when_dropped()


def _require_among(option: str, given: Any, choices: Sequence[Any]) -> None:
    if given not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {given!r}")


def excluded_nodes(graph: Graph, exclude: Any) -> set[Node]:
    """The nodes that an ``exclude`` argument stands for."""
    if isinstance(exclude, str) or not isinstance(exclude, Iterable):
        exclude = [] if exclude is None else [exclude]
    places = [place for item in exclude for place in getattr(item, "mended_at", ()) or [item]]
    return {node for item in places for node in _excluded(graph, item)}


def _excluded(graph: Graph, item: Any) -> list[Node]:
    """The node that ``item`` stands for, and all inside it. A node of a quantized copy stands for its origin,
    and a parameter, or the range of an input, for its readers.
    """
    if isinstance(item, Range) and item.node is None:
        return list(item.value.consumers)
    item = getattr(item, "node", item)
    if isinstance(item, str) and item in graph.params and not graph.find(item):
        return list(graph.value(item).consumers)
    if isinstance(item, Node):
        item = next((node for node in lineage(item) if (owner := node.outputs[0].graph) and owner.root is graph), item)
    node = graph.node(item)
    return [node, *node.inside()]
