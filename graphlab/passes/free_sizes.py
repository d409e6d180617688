"""What holds of a graph whose inputs have free sizes.

Compositions see only integers, so the graph is inferred at several sizes, called probes. Ordinary sizes are not enough:
``x[:512]`` is as long as ``x`` at all of them. So it is also probed at the smallest and largest sizes that it accepts.
"""

from __future__ import annotations

import random
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from graphlab.ir.copying import needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import DType, PartialType, TensorType
from graphlab.passes.infer import Inference, infer

Sizes: TypeAlias = Mapping[Hashable, int]
Types: TypeAlias = Mapping[Value, TensorType]
LARGEST = 1 << 21
_SPREADS = ((0, 1), (128, 1), (0, 2), (0, 4), (0, 8), (0, 16), (0, 32), (0, 64))
"""Where ordinary sizes start, and the step between them. Tables of positions need small sizes, unpadded convolutions
need large ones, and networks that halve and then double an image need coarse steps."""


class Prober:
    """Probes ``graph`` on inputs of these shapes, in which anything but an integer stands for a free size.

    ``ordinary`` has ``count`` probes, above the sizes in ``least``. If no such sizes fit the graph, they are those at
    which most of it has types, and ``faults`` says what failed. An operator that graphlab lacks is no fault.
    """

    def __init__(
        self,
        graph: Graph,
        inputs: Mapping[Value, tuple[Sequence[Hashable], DType | None]],
        count: int = 1,
        least: Sizes | None = None,
    ) -> None:
        self._graph, self._inputs = graph, inputs
        free = list(dict.fromkeys(size for shape, _ in inputs.values() for size in shape if not isinstance(size, int)))
        trials = []
        for start, step in _SPREADS if free else _SPREADS[:1]:
            probes = [
                {name: (least or {}).get(name, 0) + start + step * n for name, n in zip(free, numbers, strict=True)}
                for numbers in _irregular(len(free))[: count if free else 1]
            ]
            found = []
            for sizes in probes:
                found.append(self._infer(sizes))
                if faults := [error for error in found[-1].errors.values() if isinstance(error, ValueError)]:
                    break
            trials.append((step, probes[0], [inference.types for inference in found], faults))
            if not faults:
                break
        best = max(trials, key=lambda trial: (not trial[3], len(trial[2][-1])))
        self._step, self._base, self.ordinary, self.faults = best

    def extremes(self) -> list[Types]:
        return [*self._toward(dict.fromkeys(self._base, 1)), *self.large(LARGEST)]

    def large(self, most: int) -> list[Types]:
        """Probes at up to ``most``. The sizes that were the smaller ones are now the larger."""
        return list(self._toward({name: max(most - 2 * size, size) for name, size in self._base.items()}))

    def _infer(self, sizes: Sizes, nodes: Sequence[Node] | None = None) -> Inference:
        given = {
            leaf: TensorType([n if isinstance(n, int) else sizes[n] for n in shape], dtype or np.float32)
            for leaf, (shape, dtype) in self._inputs.items()
        }
        return infer(self._graph, given, nodes=nodes)

    def _toward(self, goal: Sizes) -> Iterator[Types]:
        """One probe with every size at its goal, or else one for each size, which goes as near as the graph allows."""
        steps = {name: self._step if goal[name] > size else -self._step for name, size in self._base.items()}
        paths = {
            name: range(size, goal[name] + steps[name] // self._step, steps[name]) for name, size in self._base.items()
        }
        if not paths:
            return
        types = self._infer({name: path[-1] for name, path in paths.items()}).types
        if self._first_lost(types) is None:
            yield types
        else:
            yield from (self._furthest(name, path) for name, path in paths.items())

    def _furthest(self, name: Hashable, path: range) -> Types:
        """The search for where a node begins to fail infers only the nodes before it."""

        def fails(node: Node, nodes: Sequence[Node], size: int) -> bool:
            return node.outputs[0] not in self._infer({**self._base, name: size}, nodes).types

        while lost := self._first_lost(types := self._infer({**self._base, name: path[-1]}).types):
            nodes = needed_nodes(self._graph.nodes, lost.outputs)
            path = path[: bisect_left(path, True, 1, len(path) - 1, key=partial(fails, lost, nodes))]
        return types

    def _first_lost(self, types: Types) -> Node | None:
        """The first node that has types at ordinary sizes, but not in this probe."""
        firsts = (value for node in self._graph.nodes for value in node.outputs[:1])
        return next((value.producer for value in firsts if value in self.ordinary[0] and value not in types), None)


def _irregular(count: int) -> list[list[int]]:
    """Four sets of numbers, such that no two free sizes seem related by chance.

    The first are odd and the second follow them, which shows up whatever rounds or divides a size.
    """
    rng = random.Random(0)
    odd = rng.sample(range(5, 7 + 4 * count, 2), count)
    return [odd, [n + 1 for n in odd], *(rng.sample(range(n, n + 3 + 2 * count), count) for n in (11, 16))]


def declared_types(graph: Graph) -> dict[Value, TensorType | PartialType]:
    """The types that follow from the declared inputs, whose dimensions may be named or unknown.

    A dimension that is the same at every probe is fixed, one that follows a name has that name, and others are unknown.
    """
    inputs = {
        leaf: (type.shape, type.dtype)
        for leaf in graph.input_values
        if leaf.kind != "parameter" and isinstance(type := leaf.declared, PartialType)
        if type.shape is not None and not all(isinstance(size, int) for size in type.shape)
    }
    prober = Prober(graph, inputs)
    probes = [*prober.ordinary, *prober.extremes()]
    names = {
        tuple(probe[leaf].shape[axis] for probe in probes): name
        for leaf, (shape, _) in inputs.items()
        for axis, name in enumerate(shape)
    }
    merged: dict[Value, TensorType | PartialType] = {}
    for value, first in probes[0].items():
        types = [probe.get(value) for probe in probes]
        shapes = [type.shape for type in types if type and type.ndim == first.ndim]
        if types.count(first) == len(probes):
            merged[value] = first
        elif len(shapes) == len(probes):
            axes = zip(*shapes, strict=True)
            merged[value] = PartialType(tuple(n[0] if len(set(n)) == 1 else names.get(n) for n in axes), first.dtype)
        else:
            merged[value] = PartialType(None, first.dtype)
    return merged
