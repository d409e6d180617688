"""Tensors that another engine dumped, as the other side of a comparison."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphlab.debugger.comparison.difference import in_layout_of
from graphlab.debugger.comparison.matching import all_values
from graphlab.debugger.comparison.sides import Reference, Side, are_other_values, fixed_values, oriented, unseen
from graphlab.debugger.comparison.slicing import Region, find_slicing
from graphlab.debugger.replay.nesting import Address
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array
from graphlab.runtime.inputs import as_array, on_host, text_array


def dump_side(reference: Reference, dump: Mapping[str, Any], match: Mapping[str, str]) -> Side:
    """Arrays by the names of tensors or nodes. One from inside a loop has the iterations along its first axis."""
    graph = reference.graph
    named = _unique_names(graph)
    for mine, other in oriented(match, graph):
        if other not in dump:
            raise InputError(f"match= names {other!r}, which is not among the dumped tensors")
        value = graph.value(mine)
        named = {name: held for name, held in named.items() if held is not value} | {other: value}
    tensors: dict[Address, Array] = {}
    strangers: list[Node | str] = []
    for name in dump:
        found = named.get(name)
        reached = reference.iterations.get(found, []) if found else []
        like = reference.array((found, reached[0])) if found and reached else None
        array = _like(like, name, dump[name]) if reached else None
        if found is None or array is None or (reached != [()] and array.shape[:1] < (len(reached),)):
            strangers.append(name)
            continue
        for iteration, row in zip(reached, [array] if reached == [()] else array, strict=False):
            expected = reference.array((found, iteration))
            if expected is not None:
                tensors[found, iteration] = in_layout_of(expected, row)
    regions: dict[Address, Region] = {}
    inputs, results = (
        [(reference.array((value, ())), tensors[value, ()]) for value in values if (value, ()) in tensors]
        for values in (graph.input_values, graph.output_values)
    )
    if slicing := find_slicing(inputs, results):
        fixed = fixed_values(reference.evaluator.nesting)
        fits = {at: slicing.aligned(reference.array(at), array, at[0] in fixed) for at, array in tensors.items()}
        tensors = {address: fit[0] for address, fit in fits.items() if fit}
        regions = {address: fit[1] for address, fit in fits.items() if fit and fit[1]}
    notes = [str(slicing)] if slicing else []
    dumped = (leaf for leaf in graph.leaves if (leaf, ()) in tensors)
    differing = [leaf.name for leaf in dumped if are_other_values(reference.array((leaf, ())), tensors[leaf, ()])]
    if strangers:
        notes.append(f"{counted(len(strangers), 'name')} matched no one tensor, such as {strangers[0]!r}; see match=.")
    outputs = [tensors.get((value, ())) for value in graph.output_values]
    return Side(
        "dumped tensors",
        tensors,
        outputs,
        unseen(graph, tensors) + strangers,
        notes=tuple(notes),
        regions=regions,
        differing_inputs=differing,
    )


def _unique_names(graph: Graph) -> dict[str, Value]:
    """A tensor's name outranks a node's. A name that repeats stands for nothing."""
    nodes = [(node.name, node.outputs[0]) for node in graph.walk() if node.outputs]
    tensors = [(value.name, value) for value in all_values(graph) if value.producer or value.graph is graph]
    named: dict[str, Value | None] = {}
    for pairs in (nodes, tensors, zip(graph.outputs, graph.output_values, strict=True)):
        tier: dict[str, Value | None] = {}
        for name, value in pairs:
            tier[name] = value if tier.get(name, value) is value else None
        named |= tier
    return {name: value for name, value in named.items() if value}


def _like(like: Array | None, name: str, item: Any) -> Array:
    """Strings where the reference has them, and otherwise numbers."""
    if like is not None and like.dtype.kind == "U":
        return text_array(item, f"the dumped tensor {name!r}")
    try:
        array = on_host(as_array(item))
    except (TypeError, ValueError) as error:
        raise InputError(f"the dumped tensor {name!r} is not an array: {error}") from error
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise InputError(f"the dumped tensor {name!r} must hold real numbers, not {array.dtype}")
    return array
