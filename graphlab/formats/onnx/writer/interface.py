"""Which input types to export a graph for, and the sizes at which to probe it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import Graph, the_only
from graphlab.ir.node import Value
from graphlab.ir.types import PartialType, TensorType
from graphlab.passes.examples import guess_input_types
from graphlab.passes.free_sizes import Prober
from graphlab.passes.lower import Lowering, Options

Declared: TypeAlias = Mapping[Value, PartialType]
_AXIS_NAMES = {(4, 2): "height", (4, 3): "width"}
_PROBES = 4
_LARGEST_WRITTEN = 1500
"""Writing a node computes its constants, so it is done at moderate sizes. The extremes only check the result."""


@dataclass(frozen=True)
class ModelTypes:
    """The types that the model declares, and every value's type at each probe. There may be no probes."""

    declared: Declared
    probes: Sequence[Mapping[Value, TensorType]] = ()
    extremes: Callable[[], Sequence[Mapping[Value, TensorType]]] = list
    rivals: Sequence[tuple[Value, ModelTypes]] = ()
    """The same at other sizes of an input, which fit the weights as well as the guess. All must give one model."""

    def constants(self, graph: Graph) -> dict[Value, tuple[Constant, ...]]:
        """The results that follow from shapes and constants alone, as they are at each probe."""
        found = []
        for types in self.probes:
            lowering = Lowering(Options(tolerant=True))
            with lowering.builder:
                lowering.give({leaf: types[leaf] for leaf in graph.input_values if leaf in types})
                results = [value for node in graph.nodes if lowering.attempt(node) for value in node.outputs]
            found.append({value: known for value in results if (known := lowering.tensors[value].value.constant)})
        shared = set.intersection(*map(set, found)) if found else ()
        return {value: tuple(probe[value] for probe in found) for value in shared}


def interfaces(graph: Graph, inputs: Any, needs_types: bool) -> Iterator[ModelTypes]:
    """The interfaces to try, the best first.

    Where shapes are missing, the weights of a plain network say enough to guess them. Other graphs are better left
    to take any shapes, if their operators allow it.
    """
    declared = _declared(graph, inputs)
    unknown = [leaf for leaf, type in declared.items() if type.shape is None and leaf.kind != "parameter"]
    if not (needs_types and unknown):
        yield _probed(graph, declared, {}) if needs_types else ModelTypes(declared)
        return
    has_weights = any(leaf.type.ndim > 1 if leaf.constant else leaf.kind == "parameter" for leaf in graph.leaves)
    has_weights = has_weights or any(node.op == "RNN" and node.operator.dialect == "mxnet" for node in graph.nodes)
    is_plain = has_weights and not any(node.bodies and node.operator.takes_ordinal for node in graph.walk())
    if is_plain or inputs is not None or any(map(_is_complete, unknown)):
        yield from _guessed(graph, declared, unknown)
        yield ModelTypes(declared)
    else:
        yield ModelTypes(declared)
        yield from _guessed(graph, declared, unknown) if has_weights else ()


def _is_complete(leaf: Value) -> bool:
    return bool(leaf.declared and PartialType(leaf.declared.shape, np.dtype(np.float32)).complete)


def _declared(graph: Graph, inputs: Any) -> Declared:
    """The shape in an MXNet symbol is only the one that it was last used with, so it counts as a guess."""
    given: dict[Value, Any] = {}
    for leaf in graph.input_values:
        if leaf in graph.examples and (leaf.declared is None or leaf.declared.shape is None):
            given[leaf] = graph.examples[leaf]
        elif graph.resizable and not graph.examples and leaf.kind == "input" and _is_complete(leaf):
            given[leaf] = None
    if isinstance(inputs, Mapping):
        for name, item in inputs.items():
            if not (named := [leaf for leaf in graph.input_values if leaf.name == name]):
                raise InputError(f"there is no input {name!r}: the graph has {graph.inputs}")
            given[the_only(name, named)] = item
    elif inputs is not None:
        if not isinstance(inputs, Sequence) or len(inputs) != len(graph.input_values):
            raise InputError(f"inputs must map names to shapes, or list one for each of {graph.inputs}")
        given |= zip(graph.input_values, inputs, strict=True)
    return {leaf: _type_of(leaf, given.get(leaf, leaf.declared)) for leaf in graph.input_values}


def _type_of(leaf: Value, item: Any) -> PartialType:
    shape = getattr(item, "shape", item)
    if shape is not None and not (isinstance(shape, Sequence) and all(map(_is_dimension, shape))):
        raise InputError(f"input {leaf.name!r} needs an array or a shape, such as ('batch', 3), not {item!r:.60}")
    dtypes = [getattr(source, "dtype", None) for source in (leaf.declared, item)]
    dtype = next((dtype for dtype in dtypes if isinstance(dtype, np.dtype | type)), np.float32)
    sizes = None if shape is None else tuple(size if isinstance(size, str | None) else int(size) for size in shape)
    return PartialType(sizes, np.dtype(dtype))


def _is_dimension(size: Any) -> bool:
    return isinstance(size, str | None) or (isinstance(size, int | np.integer) and int(size) >= 0)


def _probed(graph: Graph, declared: Declared, least: Mapping[Hashable, int]) -> ModelTypes:
    """Nodes that graphlab lacks may still be written, so their errors are left for the writer to meet."""
    inputs = {
        leaf: ([(leaf, axis) if size is None else size for axis, size in enumerate(type.shape)], type.dtype)
        for leaf, type in declared.items()
        if type.shape is not None
    }
    prober = Prober(graph, inputs, _PROBES, least)
    if not prober.faults:
        return ModelTypes(declared, [*prober.ordinary, *prober.large(_LARGEST_WRITTEN)], prober.extremes)
    if any(type.shape and not type.complete for type in declared.values()):
        prober.faults[0].message += " (at sizes tried for its free axes; fix those with save(inputs=...))"
    raise prober.faults[0]


def _guessed(graph: Graph, declared: Declared, unknown: Sequence[Value]) -> Iterator[ModelTypes]:
    """From shapes that fit the parameters: with every size free that can be, then with fewer.

    Inputs that have the same size along the same axis are taken to share it.
    """
    try:
        guess = guess_input_types(graph, {leaf.name: t.complete.shape for leaf, t in declared.items() if t.complete})
    except GraphlabError:
        return
    names: dict[tuple[int, int], str] = {}
    for leaf in unknown:
        for axis, size in enumerate(guess[leaf].shape):
            usual = "batch" if axis == 0 else _AXIS_NAMES.get((guess[leaf].ndim, axis))
            names.setdefault((axis, size), usual if usual and usual not in names.values() else f"{leaf.name}_{axis}")

    def typed(sizes: Mapping[tuple[int, int], int | str]) -> Declared:
        shapes = {leaf: tuple(sizes.get(key, key[1]) for key in enumerate(guess[leaf].shape)) for leaf in unknown}
        return {**declared, **{leaf: PartialType(shape, guess[leaf].dtype) for leaf, shape in shapes.items()}}

    def fitting(free: Sequence[tuple[int, int]], sizes: Mapping[tuple[int, int], int]) -> ModelTypes | None:
        try:
            return _probed(graph, typed({**sizes, **{k: names[k] for k in free}}), {names[k]: k[1] for k in free})
        except GraphlabError:
            return None

    def freeing(free: Sequence[tuple[int, int]]) -> ModelTypes | None:
        if not (best := fitting(free, {})):
            return None
        trials = ((key, key[1] + step) for key in names if key not in free for step in (-2, -1, 1, 2, key[1]))
        others = [(key, found) for key, size in trials if size > 0 and (found := fitting(free, {key: size}))]
        named = typed({key: names[key] for key in (*free, *(key for key, _ in others))})
        owners = {key: leaf for leaf in unknown for key in enumerate(guess[leaf].shape)}
        return replace(best, declared=named, rivals=[(owners[key], replace(x, declared=named)) for key, x in others])

    free = [key for key in names if fitting([key], {})]
    yield from filter(None, map(freeing, dict.fromkeys([tuple(free), tuple(free[:1]), tuple(free[1:]), ()])))
