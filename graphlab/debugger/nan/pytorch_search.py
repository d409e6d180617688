"""Finds where the NaN or infinity in a PyTorch step's outputs, gradients, new weights or optimizer state began."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from graphlab.debugger.nan.experiments import Experiment
from graphlab.debugger.nan.search import Element, Finding
from graphlab.debugger.replay.direct import DirectRun
from graphlab.debugger.replay.evaluation import evaluator_for, peek_stream
from graphlab.dialects.aten.calls import call_of
from graphlab.dialects.aten.operators import kernels
from graphlab.dialects.aten.roles import FAILED, origin_of_leaf, role_of
from graphlab.ir.copying import needed_nodes
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array, is_float
from graphlab.runtime.plan import Feeds, Plan

_MOST_TRIALS = 8
_MOST_TRIED_ELEMENTS = 1 << 18
"""A node with no more than this is run again and again, to find the elements that its NaN came from."""


def find_nan_in_step(plan: Plan, feeds: Feeds) -> Finding:
    """What PyTorch masks or overwrites is no finding, unless it is in a weight."""
    kernels()
    from graphlab.debugger.nan.pytorch_taint import Taints

    graph, taints = plan.graph, Taints(plan, feeds)
    nans = [birth for birth, is_nan in taints.births.items() if is_nan]
    failed = taints.failure.node if taints.failure else graph.nodes[-1] if FAILED in graph.annotations else None
    if taints.failure and not (nans or taints.reached or taints.last_faults):
        raise taints.failure
    if not taints.count:
        raise InputError("nothing was checked: this graph computes no value on these inputs")
    phases = list(dict.fromkeys(_PHASES[node.phase] for node in graph.nodes))
    checked = f"Checked on {plan.backend.name}: {counted(taints.count, 'value')}"
    checked += f", through {', '.join(phases[:-1])}{' and ' * (len(phases) > 1)}{phases[-1]}." if phases else "."
    checked += f" The error: {taints.failure.message}" if taints.failure else ""
    order = {
        birth: (bool(birth.producer or origin_of_leaf(birth)), number) for number, birth in enumerate(taints.births)
    }
    suspects = dict.fromkeys(birth for births in taints.reached.values() for birth in births)
    ranked = sorted(suspects, key=lambda birth: order.get(birth, (True, len(order))))
    birth, result = next(iter(ranked), None), None
    for suspect in ranked[:_MOST_TRIALS]:
        alone = [value for value, births in taints.reached.items() if suspect in births]
        if not any(len(taints.reached[value]) == 1 for value in alone) and suspect in order:
            spoiled = Taints(plan, feeds, only=suspect).reached
            alone = [value for value in alone if suspect in spoiled.get(value, ())]
        if alone:
            birth, result = suspect, min(alone, key=lambda value: value not in graph.output_values)
            break
    unreached = [*taints.last_faults, *nans] if failed else [x for x in nans if role_of(x) == "parameter"]
    birth = birth or next(iter(unreached), None)
    if birth is None:
        if made := next(iter(taints.births), None):
            what, maker = "A NaN" if made in nans else "An infinity", made.producer
            place = f"from {maker.title}{f' at {maker.source}' * bool(maker.source)}" if maker else f"in {made.name!r}"
            checked += f" {what} {place} went away, and spoiled no result."
        return Finding(graph, plan.backend.name, checked)
    result = result or next((value for value, births in taints.reached.items() if birth in births), None)
    trail, node = taints.reached[result][birth] if result else taints.latest.get(birth), birth.producer
    finding = Finding(
        graph,
        plan.backend.name,
        checked,
        node or birth,
        phase=node.phase if node else "forward",
        reaches_output=result is not None,
        path=tuple(trail.positions()) if trail else (),
        output=_title(plan, result) if result else None,
        failed=failed,
    )
    return _with_elements(finding, plan, feeds, birth, birth in taints.from_masks)


_PHASES = {"forward": "the forward pass", "backward": "the backward pass", "optimizer": "the optimizer's step"}


def _title(plan: Plan, result: Value) -> str:
    names = dict(zip(plan.graph.output_values, plan.graph.outputs, strict=True))
    role, name = role_of(result), names.get(result, result.name)
    if role == "gradient" and name.endswith(".grad"):
        return f"the gradient of {name.removesuffix('.grad')!r}"
    return f"the new value of {name.removesuffix('.new')!r}" if role else f"output {name!r}"


def _with_elements(finding: Finding, plan: Plan, feeds: Feeds, birth: Value, is_from_mask: bool) -> Finding:
    """It runs as far as the birth again, since the first run kept nothing."""
    node = birth.producer
    run, as_numpy = DirectRun(plan, feeds, needed_nodes(plan.graph.nodes, [birth])), kernels().as_numpy
    with run.running():
        for earlier in run.nodes[:-1]:
            run.run(earlier)
            run.release(earlier)
        arrays = [as_numpy(run.tensor(value)) for value in node.inputs] if node else []
        evaluate = evaluator_for(plan, peek_stream(plan.graph))

        def compute(given: Sequence[Any]) -> list[Array]:
            assert node is not None
            return node.operator.kernel(None, *given, **node.attrs) if node.is_pytorch else evaluate(node, given)  # type: ignore[attr-defined]

        results = compute(arrays) if node else [as_numpy(run.tensor(birth))]
        array = results[birth.index]
        spoiled = np.isnan(array) if np.isnan(array).any() else ~np.isfinite(array)
        index = tuple(map(int, np.unravel_index(spoiled.argmax(), array.shape)))
        finding = replace(finding, element=Element(birth, index, _number(array[index])))
        if node is None:
            return finding
        causes = list(_elementwise_causes(node, arrays, birth, index))
        if sum(x.size for x in (*arrays, *results)) <= _MOST_TRIED_ELEMENTS:
            with suppress(GraphlabError, RuntimeError):
                causes = Experiment(compute, arrays, results).culprits(birth.index, index) or causes
    elements = tuple(Element(node.inputs[number], at, _number(arrays[number][at])) for number, at in causes)
    return replace(
        finding, causes=elements, masked_row=_masked_row(node, arrays, array, index) if is_from_mask else None
    )


def _number(element: Any) -> float:
    return float(abs(element) if np.iscomplexobj(element) else element)


def _elementwise_causes(
    node: Node, arrays: Sequence[Array], birth: Value, index: tuple[int, ...]
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """The elements at the same place of the inputs that lie as the result does."""
    if node.is_pytorch and kernels().Kernel(node.operator.target, node.attrs).is_elementwise:  # type: ignore[attr-defined]
        call = call_of(node)
        windows = [x for item in call.operands.values() for x in (item if isinstance(item, list) else [item]) if x]
        for number, array in enumerate(arrays):
            is_whole = all(x.layout[:3] == call.blocks[number][:3] for x in windows if x.block == number)
            if is_whole and is_float(array.dtype) and array.shape in ((), birth.shape):
                yield number, index[: array.ndim]


def _masked_row(node: Node, arrays: Sequence[Array], result: Array, index: tuple[int, ...]) -> tuple[int, ...] | None:
    if len(arrays) != 1 or arrays[0].size != result.size or not isinstance(axis := node.attrs.get("dim"), int):
        return None
    axis %= max(result.ndim, 1)
    row = arrays[0].reshape(result.shape)[(*index[:axis], slice(None), *index[axis + 1 :])]
    return index[:axis] + index[axis + 1 :] if (row == -np.inf).all() else None
