"""Checks a traced PyTorch module against PyTorch itself, since an exporter can change the answer without a word."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from graphlab.backends import get_backend
from graphlab.formats.pytorch import Axes, ModuleCall
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array, is_float
from graphlab.passes.lower import Options
from graphlab.runtime.plan import Plan

Arrays = Mapping[str, Array]


def check_export(graph: Graph, call: ModuleCall, axes: Axes) -> str:
    """What is wrong with it, unless the two agree on the examples, and at a second size too if axes are dynamic."""
    plan, first = Plan(graph, get_backend(None), Options()), {leaf.name: x for leaf, x in graph.examples.items()}
    expected = call.run()
    try:
        problem = _disagreement(plan, first, expected, "on the examples")
    except GraphlabError as error:
        problem = f"does not run: {error}"
    if not problem and axes:
        problem = _at_another_size(plan, call, first, axes)
    return f"The export of {call.title} {problem}" if problem else ""


def _at_another_size(plan: Plan, call: ModuleCall, examples: Arrays, axes: Axes) -> str | None:
    for inputs in _resized(examples, axes):
        where = "at " + ", ".join(f"{name} of shape {inputs[name].shape}" for name in axes)
        try:
            expected = call.run(inputs)
        except InputError:
            continue
        try:
            return _disagreement(plan, inputs, expected, where)
        except GraphlabError as error:
            return f"changed the answer {where}: PyTorch runs, but the graph's axes are not dynamic. {error}"
    plan.graph.notes += (
        f"The export of {call.title} was not checked at a second size: PyTorch refused each one tried.",
    )
    warnings.warn(plan.graph.own_notes[-1], stacklevel=5)
    return None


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


def _disagreement(plan: Plan, inputs: Arrays, expected: Arrays, where: str) -> str | None:
    for (name, wanted), actual in zip(expected.items(), plan(inputs), strict=False):
        if actual.shape != wanted.shape:
            return f"changed the answer {where}: {name!r} has shape {actual.shape}, but in PyTorch {wanted.shape}."
        share = (1e-3 if actual.itemsize > 2 else 3e-2) if is_float(wanted.dtype) else 0
        actual, wanted = (x if x.dtype.kind == "c" else x.astype(np.float64) for x in (actual, wanted))
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        if not np.allclose(actual, wanted, rtol=0, atol=scale * share, equal_nan=True):
            error = np.abs(actual - wanted).max()
            return f"changed the answer {where}: {name!r} is up to {error:.3g} from PyTorch's, which reach {scale:.3g}."
    return None
