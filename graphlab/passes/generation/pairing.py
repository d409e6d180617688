"""Finds, for each of a decoder's cache inputs, the output that takes its place in the next step."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value

_JOINING = {"concat", "concatenate", "stack", "hstack", "vstack", "append"}
_CUTTING = {"slice", "slice_axis", "getitem"}
_MOVING = _CUTTING | {
    "identity", "cast", "castlike", "astype", "copy", "transpose", "swapaxes", "reshape", "squeeze", "unsqueeze",
    "expand_dims", "gather", "split", "pad", "quantizelinear", "dequantizelinear", "scatternd", "scatterelements",
    "tensorscatter",
}  # fmt: skip
"""Operators whose results hold the elements of their first input."""
_ATTENTION = {
    ("onnx/com.microsoft", "GroupQueryAttention"): {1: 3, 2: 4},
    ("onnx/com.microsoft", "MultiHeadAttention"): {1: 6, 2: 7},
    ("onnx/com.microsoft", "Attention"): {1: 4},
    ("onnx", "Attention"): {1: 4, 2: 5},
}
"""For each output that is a cache, the position of the input that it extends."""
_TENSES = re.compile(r"(?<![a-z])(key_values?|past|present|prev|previous|next|new|old|in|out|input|output)(?![a-z])")


@dataclass(frozen=True)
class Pair:
    past: Value
    present: Value
    is_held: bool = False
    """Whether the elements of ``past`` are seen to reach ``present``."""
    is_cut: bool = False
    """Whether they pass through a slice, which may keep only the latest."""


def pairs_of(decoder: Graph, candidates: list[Value], given: Mapping[str, str | None]) -> list[Pair]:
    """Those that are ``given``, then those that the structure shows, and last those that only their names pair."""
    inputs = dict(zip(decoder.inputs, decoder.input_values, strict=True))
    outputs = dict(zip(decoder.outputs, decoder.output_values, strict=True))
    for past, present in given.items():
        if past not in inputs:
            raise InputError(f"cache= maps inputs to outputs, but the decoder has no input {past!r}")
        if present is not None and present not in outputs:
            raise InputError(f"cache= maps inputs to outputs, but the decoder has no output {present!r}")
    held = {output: _held_inputs(output) for output in outputs.values()}
    found = {inputs[past]: outputs[present] for past, present in given.items() if present is not None}
    for by_structure in (True, False):
        free = [leaf for leaf in candidates if leaf not in found and leaf.name not in given]
        spare = {name: value for name, value in outputs.items() if value not in found.values()}
        fits = [
            (leaf, value)
            for name, value in spare.items()
            for leaf in free
            if (leaf in held[value] if by_structure else _stem(leaf.name) == _stem(name) != "")
            if _is_alike(leaf, value) and value is not leaf
        ]
        pasts, presents = [leaf for leaf, _ in fits], [value for _, value in fits]
        found |= {leaf: value for leaf, value in fits if pasts.count(leaf) == presents.count(value) == 1}
    return [
        Pair(leaf, found[leaf], leaf in held[found[leaf]], held[found[leaf]].get(leaf, False))
        for leaf in decoder.input_values
        if leaf in found
    ]


def _stem(name: str) -> str:
    return re.sub(r"[^a-z0-9]+", " ", _TENSES.sub("", name.lower())).strip()


def _is_alike(leaf: Value, output: Value) -> bool:
    ours, theirs = leaf.declared, output.declared
    if not (ours and theirs and ours.shape is not None and theirs.shape is not None):
        return True
    return len(ours.shape) == len(theirs.shape)


def _held_inputs(output: Value) -> dict[Value, bool]:
    """The decoder's inputs whose elements are moved into ``output``, each with whether a slice lies on the way."""
    seen, waiting = {output: False}, [output]
    while waiting:
        value = waiting.pop()
        for source in _sources(value):
            if source not in seen:
                seen[source] = seen[value] or bool(value.producer and value.producer.op.lower() in _CUTTING)
                waiting.append(source)
    return {value: is_cut for value, is_cut in seen.items() if not value.producer}


def _sources(value: Value) -> Iterator[Value]:
    node, graph = value.producer, value.graph
    if node is None:
        for holder in graph.parent.nodes if graph and graph.parent else ():
            for body in holder.bodies:
                if body.graph is graph and value in graph.leaves:
                    source = body.ports[graph.leaves.index(value)].source
                    yield from () if source is None else (holder.inputs[source],)
    elif node.bodies:
        yield from (body.graph.output_values[body.results[value.index]] for body in node.bodies if body.results)
    elif position := _ATTENTION.get((node.operator.dialect, node.op), {}).get(value.index):
        yield from filter(None, node.arguments[position : position + 1])
    elif node.op.lower() in _JOINING:
        yield from node.inputs
    elif node.op.lower() in _MOVING:
        yield from node.inputs[:1]
