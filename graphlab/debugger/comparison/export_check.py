"""Checks a traced PyTorch module against PyTorch itself, since an exporter can change the answer without a word."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphlab.backends import get_backend
from graphlab.formats.pytorch import Axes, ModuleCall, named_axes
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array, is_float
from graphlab.passes.lower import Options
from graphlab.runtime.plan import Plan

Arrays = Mapping[str, Array]


def check_export(
    graph: Graph, module: Any, examples: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_axes: Any
) -> None:
    """Warn unless the two agree on the examples, and at a second size too if axes are dynamic."""
    call = ModuleCall(module, examples, kwargs)
    plan, first = Plan(graph, get_backend(None), Options()), {leaf.name: x for leaf, x in graph.examples.items()}
    try:
        problem = _disagreement(plan, first, call.run(), "on the examples", call.has_bfloat16)
    except GraphlabError as error:
        problem = f"could not be checked, because its graph does not run: {error}"
    if not problem and (axes := named_axes(call, dynamic_axes)):
        problem = _at_another_size(plan, call, first, axes)
    if problem:
        graph.notes += (f"The export of {call.title} {problem}",)
        warnings.warn(graph.notes[-1], stacklevel=3)


def _at_another_size(plan: Plan, call: ModuleCall, examples: Arrays, axes: Axes) -> str | None:
    for inputs in _resized(examples, axes):
        where = "at " + ", ".join(f"{name} of shape {inputs[name].shape}" for name in axes)
        try:
            expected = call.run(inputs)
        except InputError:
            continue
        try:
            return _disagreement(plan, inputs, expected, where, call.has_bfloat16)
        except GraphlabError as error:
            return f"changed the answer {where}: PyTorch runs, but the graph's axes are not dynamic. {error}"
    return "was not checked at a second size, because PyTorch refused each one tried"


def _resized(examples: Arrays, axes: Axes) -> Iterator[Arrays]:
    """The examples, repeated or cut along their dynamic axes so that token ids and masks stay valid.

    Fractions are shaken a little, since each engine may sort equal ones in its own order.
    """
    rng = np.random.default_rng(0)
    for factor, extra in ((1, 2), (2, 0), (0.5, 0)):
        inputs = dict(examples)
        for name, dynamic in axes.items():
            for axis in dynamic:
                size = math.ceil(inputs[name].shape[axis] * factor) + extra
                inputs[name] = inputs[name].take(range(size), axis, mode="wrap")
            if (x := inputs[name]).dtype.kind == "f":
                inputs[name] = np.where(x == np.rint(x), x, x * rng.uniform(0.9, 1, x.shape)).astype(x.dtype)
        yield inputs


def _disagreement(plan: Plan, inputs: Arrays, expected: Arrays, where: str, is_coarse: bool) -> str | None:
    for (name, wanted), actual in zip(expected.items(), plan(inputs), strict=False):
        if actual.shape != wanted.shape:
            return f"changed the answer {where}: {name!r} has shape {actual.shape}, but in PyTorch {wanted.shape}"
        scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
        tolerance = (
            0 if not is_float(wanted.dtype) else scale * (5e-2 if is_coarse else 1e-3 if actual.itemsize > 2 else 3e-2)
        )
        actual = actual.astype(np.float64)
        if not np.allclose(actual, wanted, rtol=0, atol=tolerance, equal_nan=True):
            error = np.abs(actual - wanted).max()
            return f"changed the answer {where}: {name!r} is up to {error:.3g} from PyTorch's, which reach {scale:.3g}"
    return None
