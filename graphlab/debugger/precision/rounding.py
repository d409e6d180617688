"""What one node's rounding does to a graph's outputs, while every other node keeps its precision."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TypeVar

from graphlab.debugger.comparison.harm import Change, outputs_under
from graphlab.debugger.comparison.metrics import Metric
from graphlab.debugger.comparison.sides import Reference
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, DType, is_float

Key = TypeVar("Key", bound=Hashable)


def through(array: Array, dtype: DType) -> Array:
    """The array after a trip through a narrower type. One that holds no floats stays as it is."""
    if array is None or not is_float(array.dtype):
        return array
    with numpy_silenced():
        return array.astype(dtype).astype(array.dtype)


def rounding_changes(
    reference: Reference, nodes: Iterable[Node], dtype: DType, read: Callable[[Node, int, Array], Array]
) -> dict[Node, list[Change] | None]:
    """Each node's results in ``dtype``, from the reference's inputs, or ``None`` if it then fails.

    ``read(node, position, array)`` gives an input as the node gets it.
    """
    changes: dict[Node, list[Change] | None] = {node: [] for node in nodes}
    for node, iteration in reference.calls:
        if (found := changes.get(node)) is None:
            continue
        given = enumerate(reference.inputs(node, iteration))
        try:
            results = reference.evaluator(node, [read(node, position, x) for position, x in given], iteration)
        except GraphlabError:
            changes[node] = None
            continue
        for value, result in zip(node.outputs, results, strict=False):
            if (expected := reference.tensors.get((value, iteration))) is not None:
                found.append(Change(value, iteration, expected, reference.spill.keep(through(result, dtype))))
    return changes


def harms_of(reference: Reference, changes: Mapping[Key, list[Change] | None], metric: Metric) -> dict[Key, float]:
    """The error at the outputs that each list of changes causes."""
    harms = {key: math.inf if found is None else 0.0 for key, found in changes.items()}
    trials = {key: found for key, found in changes.items() if found}
    for key, plain, changed in outputs_under(reference, reference.plan.backend, trials):
        harms[key] = math.inf if changed is None else metric(plain, changed)
    return harms
