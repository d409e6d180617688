"""Turning a float graph into an int8 one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any

from graphlab.api.arguments import as_plan
from graphlab.debugger.precision.calibrating import calibrate_and_quantize
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.origins import lineage
from graphlab.passes.int8.calibration import ACTIVATIONS, METHODS, activation_grid


def quantize(
    graph: Any,
    batches: Iterable[Any],
    method: str = "minmax",
    exclude: Any = (),
    *,
    activations: str = "auto",
    weight_bits: int | None = None,
    percentile: float = 99.99,
    backend: str | None = None,
    training: bool | None = None,
) -> Graph:
    """An int8 copy of ``graph``, calibrated on ``batches`` by ``"minmax"``, ``"percentile"`` or ``"entropy"``.

    ``exclude`` lists nodes, names or a comparison's culprits to leave in float. ``activations`` are ``"signed"``,
    ``"unsigned"``, or by default unsigned where no negative value was seen. ``weight_bits`` is 8, or 7, which is
    faster on a CPU without VNNI; by default it suits ``backend``. Its ``notes`` say what stayed float, and why.

    >>> import numpy as np, graphlab as gl
    >>> graph = gl.trace(lambda x: x @ np.eye(2, dtype="float32"), np.ones((1, 2), "float32"))
    >>> int8 = gl.quantize(graph, [{"x": [[0, 255]]}])
    >>> gl.run(int8, {"x": [[2.3, 300]]})[0].round(3)
    array([[  2., 255.]], dtype=float32)
    """
    _require_among("method", method, METHODS)
    _require_among("activations", activations, ACTIVATIONS)
    _require_among("weight_bits", 8 if weight_bits is None else weight_bits, (7, 8))
    if not (isinstance(percentile, Real) and 0 < percentile <= 100):
        raise InputError(f"percentile must be above 0 and at most 100, not {percentile!r}")
    plan = as_plan(graph, backend, training)
    if isinstance(exclude, str) or not isinstance(exclude, Iterable):
        exclude = [] if exclude is None else [exclude]
    places = [place for item in exclude for place in getattr(item, "mended_at", ()) or [item]]
    excluded = {node for item in places for node in _excluded(plan.graph, item)}
    limit = 2 ** (weight_bits - 1) - 1 if weight_bits else plan.backend.int8_weight_limit
    choose_grid = partial(activation_grid, method=method, activations=activations, percentile=percentile)
    return calibrate_and_quantize(plan, batches, excluded, choose_grid, limit)._freed_when_dropped()


def _require_among(option: str, given: Any, choices: Sequence[Any]) -> None:
    if given not in choices:
        raise InputError(f"{option} must be one of {', '.join(map(repr, choices))}, not {given!r}")


def _excluded(graph: Graph, item: Any) -> list[Node]:
    """The node that ``item`` stands for, and all inside it. A node of a quantized copy stands for its origin,
    and a parameter for its readers.
    """
    item = getattr(item, "node", item)
    if isinstance(item, str) and item in graph.params and not graph.find(item):
        return list(graph.value(item).consumers)
    if isinstance(item, Node):
        item = next((node for node in lineage(item) if (owner := node.outputs[0].graph) and owner.root is graph), item)
    node = graph.node(item)
    return [node, *(inner for body in node.bodies for inner in body.graph.walk())]
