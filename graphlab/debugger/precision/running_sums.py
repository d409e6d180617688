"""How large the totals inside a reduction or a product grow on the way to its result, if added up in order."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.backends import get_backend
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node
from graphlab.ir.types import Array, Shape, TensorType, is_float
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel
from graphlab.passes.half.hazards import finite_peak
from graphlab.passes.lower import Options
from graphlab.runtime.frame import Visit
from graphlab.runtime.plan import Plan

_NEGLIGIBLE = float(np.finfo(np.float16).max)
"""Following a product is slow, so it is done only if its terms could add up to more than this."""
_SAMPLES = 64


def _lines(x: Array, axes: Shape) -> Array:
    """A row for each result, holding its terms."""
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(-1, math.prod(x.shape[axis] for axis in axes)).astype(np.float64)


def _sums(x: Array, *, axes: Shape) -> Array:
    return _lines(x, axes).cumsum(1)


def _moments(x: Array, axes: Shape) -> Array:
    lines = _lines(x, axes)
    squares = np.square(lines - lines.mean(1, keepdims=True))
    return np.maximum(np.abs(lines.cumsum(1)).max(1), squares.sum(1))


def _exponentials(x: Array, *, axis: int) -> Array:
    lines = _lines(x, (axis,))
    return np.exp(lines - lines.max(1, keepdims=True)).sum(1)


def _window_sums(x: Array, *, window: Any, **_: Any) -> Array:
    padded, positions = window.pad(np, x, 0), window.positions(x.shape)
    total = peak = np.zeros(())
    for tap in window.taps(positions):
        total = total + padded[tap].astype(np.float64)
        peak = np.maximum(peak, np.abs(total))
    return peak


def _partial_products(core: Node, x: Array, weight: Array) -> Array:
    """The totals of a matrix product or a convolution, at evenly spaced points along its terms."""
    axes = {"matmul": (weight.ndim - 2,), "conv": tuple(range(1, weight.ndim))}.get(
        core.op, (0, *range(2, weight.ndim))
    )
    shape = [size if axis in axes else 1 for axis, size in enumerate(weight.shape)]
    count, operator = math.prod(shape), core.operator
    assert isinstance(operator, Primitive)

    def peak(first: Array, second: Array) -> float:
        operands = [np.asarray(operand, np.float64) for operand in (first, second)]
        types = [TensorType(core.outputs[0].type.shape, np.float64)]
        return finite_peak(call_kernel(operator, core.attrs, operands, types)[0])

    sizes = np.abs(weight)
    if finite_peak(x) * finite_peak(sizes.sum(axes, np.float32)) <= _NEGLIGIBLE or peak(abs(x), sizes) <= _NEGLIGIBLE:
        return np.zeros(())
    order, stops = np.arange(count).reshape(shape), np.linspace(1, count, min(count, _SAMPLES)).round()
    return np.array([peak(x, np.where(order < stop, weight, 0)) for stop in stops])


_PRODUCTS = ("matmul", "conv", "conv_transpose")
_TOTALS: Mapping[str, Callable[..., Array]] = {
    "sum": _sums,
    "mean": _sums,
    "prod": lambda x, axes: _lines(x, axes).cumprod(1),
    "avg_pool": _window_sums,
    "softmax": _exponentials,
    "log_softmax": _exponentials,
    "layer_norm": lambda x, **_: _moments(x, (x.ndim - 1,)),
    "batch_norm_training": lambda x, **_: _moments(x, (0, *range(2, x.ndim))),
}


class RunningSums:
    """The largest finite total that each node has reached. A node that has any is run again on NumPy, and watched."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        self._peaks: dict[Node | None, float] = {}
        self._without: set[Node] = set()

    def peak(self, node: Node | None) -> float:
        return self._peaks.get(node, 0.0)

    def add(self, node: Node, inputs: Callable[[], Sequence[Array | None]]) -> None:
        if node.bodies or node in self._without:
            return
        try:
            given = zip(node.inputs, inputs(), strict=True)
        except UnsupportedError:  # It reads an ONNX sequence that no array can hold, and only rearranges that.
            return
        feeds = {
            v: array for v, array in given if array is not None and not (v.constant and array is v.constant.array())
        }
        plan = Plan(self._graph, get_backend("numpy"), self._options, outputs=node.outputs, nodes=[node])
        stretch = plan.stretch({value: TensorType.of(array) for value, array in feeds.items()})
        count = sum(map(_adds_up, stretch.program.graph.walk()))
        if not (count or stretch.lowered.questions):
            self._without.add(node)
            return
        is_straight = not (stretch.lowered.questions or any(step.bodies for step in stretch.program.steps))
        left = count if is_straight else math.inf

        def observe(visit: Visit) -> None:
            nonlocal left
            if left and _adds_up(core := visit.step.nodes[0]):
                self._peaks[node] = max(self.peak(node), _peak_inside(core, visit))
                left -= 1
            if left:
                visit.run()

        with plan.start(feeds, (0, 0)) as run:
            run.forward(observe)


def _adds_up(core: Node) -> bool:
    return core.op in _TOTALS or core.op in _PRODUCTS


def _peak_inside(core: Node, visit: Visit) -> float:
    x, *others = map(visit.frame.array, core.inputs)
    if not is_float(x.dtype) or not x.size:
        return 0.0
    return finite_peak(_TOTALS[core.op](x, **core.attrs) if core.op in _TOTALS else _partial_products(core, x, *others))
