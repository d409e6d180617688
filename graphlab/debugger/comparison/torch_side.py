"""An eager PyTorch module as the other side of a comparison. What enters and leaves each submodule is matched
with the tensors that enter and leave the scope of the same path.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from graphlab.debugger.comparison.difference import distance, relative_error
from graphlab.debugger.comparison.sides import Reference, Side, oriented, unseen
from graphlab.debugger.replay.nesting import Address
from graphlab.dialects.aten.tensors import to_numpy
from graphlab.formats.pytorch import call_like
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array


@dataclass
class _Calls:
    """The tensors that each submodule returned, and those it was given that no other module had made."""

    results: defaultdict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    arguments: defaultdict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))
    firsts: dict[str, Array] = field(default_factory=dict)
    """Each one's first argument."""
    _copies: dict[tuple[int, int], tuple[Any, Array]] = field(default_factory=dict)

    def entering(self, path: str, module: Any, args: Any, kwargs: Any) -> None:
        for tensor in _tensors((args, kwargs))[:1]:
            known = self._copies.get((id(tensor), tensor._version))
            self.firsts.setdefault(path, known[1] if known else to_numpy(tensor))
        for tensor in _tensors((args, kwargs)):
            if (id(tensor), tensor._version) not in self._copies:
                self.arguments[path].append(to_numpy(tensor))

    def leaving(self, path: str, module: Any, args: Any, result: Any) -> None:
        for tensor in _tensors(result):
            key = id(tensor), tensor._version
            if key not in self._copies:
                self._copies[key] = tensor, to_numpy(tensor)
            self.results[path].append(self._copies[key][1])


def _tensors(thing: Any) -> list[Any]:
    return [leaf for leaf in pytree.tree_leaves(thing) if isinstance(leaf, torch.Tensor)]


def _run(module: Any, reference: Reference) -> tuple[_Calls, list[Array | None]]:
    """What the submodules saw, and the module's result for each of the graph's outputs."""
    graph, calls = reference.graph, _Calls()
    arrays = {leaf.name: reference.feeds[leaf] for leaf in graph.input_values}
    call = call_like(graph, module, arrays)
    with ExitStack() as hooks:
        for path, part in module.named_modules():
            hooks.enter_context(part.register_forward_pre_hook(partial(calls.entering, path), with_kwargs=True))
            hooks.enter_context(part.register_forward_hook(partial(calls.leaving, path)))
        results = call.run(arrays if call.examples.keys() == arrays.keys() else None)
    if results.keys() >= set(graph.outputs):
        return calls, [results[name] for name in graph.outputs]
    return calls, [*results.values(), *[None] * len(graph.outputs)][: len(graph.outputs)]


def _paths(node: Node) -> set[str]:
    return set(accumulate(node.scope, "{}.{}".format))


def _crossings(graph: Graph) -> tuple[Mapping[str, Sequence[Value]], Mapping[str, Sequence[Value]]]:
    """For each scope, the results that leave it and those that enter it."""
    leaving, entering, outputs = defaultdict(list), defaultdict(list), set(graph.output_values)
    paths = {node: _paths(node) for node in graph.nodes}
    for node in graph.nodes:
        for value in node.outputs:
            readers = [paths[reader] for reader in value.consumers] + [set()] * (value in outputs)
            for path in {path for reader in readers for path in paths[node] - reader}:
                leaving[path].append(value)
            for path in {path for reader in readers for path in reader - paths[node]}:
                entering[path].append(value)
    return leaving, entering


def _pair(reference: Reference, values: Sequence[Value], arrays: Sequence[Array]) -> Iterator[tuple[Value, Array]]:
    """A module may be called often and return several tensors, so the nearest of one shape are paired first."""
    pairs = [
        (distance(expected, array), position, number)
        for position, value in enumerate(values)
        if (expected := reference.array((value, ()))) is not None
        for number, array in enumerate(arrays)
        if array.shape == expected.shape and (array.dtype.kind in "biu") == (expected.dtype.kind in "biu")
    ]
    positions, numbers = set(), set()
    for _, position, number in sorted(pairs):
        if position not in positions and number not in numbers:
            positions.add(position)
            numbers.add(number)
            yield values[position], arrays[number]


def _dropped(
    reference: Reference, calls: _Calls, found: Mapping[Value, Array], scopes: Collection[str]
) -> Iterator[tuple[Value, tuple[str, Array]]]:
    """The tensors that are changed by a module of which the graph has no node. The innermost module comes last."""
    known = {**reference.feeds, **found}
    for path in sorted(calls.results.keys() & calls.firsts.keys() - {"", *scopes}, key=len):
        given, result = calls.firsts[path], calls.results[path][0]
        for value, array in known.items() if given.shape == result.shape and distance(given, result) else ():
            is_last = np.array_equal(array, result) and relative_error(given, reference.array((value, ()))) < 1e-3
            if is_last or np.array_equal(array, given):
                yield value, (path, result)


def torch_side(reference: Reference, module: Any, match: Mapping[str, str]) -> Side:
    graph = reference.graph
    if any(node.is_pytorch and (node.phase != "forward" or node.training) for node in graph.nodes):
        raise InputError("a module is run for inference only; compare a training step with another from gl.record")
    calls, outputs = _run(module, reference)
    found: dict[Value, Array] = {}
    for name, path in oriented(match, graph):
        if not calls.results.get(path):
            raise InputError(f"match= names {path!r}, which is not the path of a submodule that returned a tensor")
        found[graph.value(name)] = calls.results[path][0]
    for value, output in zip(graph.output_values, outputs, strict=True):
        if output is not None and value.producer:
            found.setdefault(value, output)
    leaving, entering = _crossings(graph)
    for crossing, arrays in ((leaving, calls.results), (entering, calls.arguments)):
        for path in sorted(arrays, key=len, reverse=True):
            for value, array in _pair(reference, crossing.get(path, ()), arrays[path]):
                found.setdefault(value, array)
    tensors: dict[Address, Array] = {(value, ()): array for value, array in found.items()}
    matched = {id(array) for array in found.values()}
    dropped = dict(_dropped(reference, calls, found, leaving))
    lost = [path for path, arrays in calls.results.items() if path and matched.isdisjoint(map(id, arrays))]
    lost = [path for path in lost if path not in leaving]
    return Side(
        f"eager PyTorch {torch.__version__}", tensors, outputs, [*unseen(graph, tensors), *lost], dropped=dropped
    )
