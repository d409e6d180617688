"""A graph as MXNet presents it: arguments, outputs and auxiliary states, with their shapes and types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from graphlab.formats.mxnet.symbols import is_auxiliary
from graphlab.ir.copying import Copier
from graphlab.ir.errors import InputError
from graphlab.ir.graph import Graph, the_only
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import some
from graphlab.ir.types import DType, PartialType, TensorType, to_dtype
from graphlab.passes.infer import infer

_FLOAT32 = np.dtype(np.float32)


class Interface:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.auxiliary = [leaf for leaf in graph.leaves if is_auxiliary(leaf)]
        states = set(self.auxiliary)
        self.arguments = [leaf for leaf in graph.leaves if leaf not in states]

    @cached_property
    def _by_name(self) -> dict[str, list[Value]]:
        found: dict[str, list[Value]] = {}
        for leaf in self.graph.leaves:
            found.setdefault(leaf.name, []).append(leaf)
        return found

    def leaf(self, name: str) -> Value:
        """The one variable with this name."""
        if name not in self._by_name:
            raise InputError(f"there is no variable {name!r}; the symbol has {_brief(self.graph.leaves)}")
        return the_only(name, self._by_name[name])

    def choose(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> dict[Value, Any]:
        """What a caller gave for some of the variables. ``None`` passes over one."""
        if len(by_position) > len(self.arguments):
            raise InputError(f"got {len(by_position)} values for the arguments {_brief(self.arguments)}")
        given = [*zip(self.arguments, by_position, strict=False), *((self.leaf(k), v) for k, v in by_name.items())]
        return {leaf: item for leaf, item in given if item is not None}

    def in_order(self, what: str, leaves: Sequence[Value], given: Any, required: bool = True) -> list[Any]:
        """An item for each of ``leaves``, from a list in their order or a dictionary by name."""
        if isinstance(given, Mapping):
            items = [given[leaf.name] if leaf.name in given and self.leaf(leaf.name) else None for leaf in leaves]
        else:
            items = [None] * len(leaves) if given is None else list(given)
        if len(items) != len(leaves):
            raise InputError(f"{what} has {len(items)} items, but the symbol needs {len(leaves)}: {_brief(leaves)}")
        missing = [leaf for leaf, item in zip(leaves, items, strict=True) if item is None and leaf.kind != "label"]
        if required and missing:
            raise InputError(f"{what} lacks {_brief(missing)}")
        return items

    def listed(self, found: Mapping[Value, Any], default: Any) -> tuple[Any, Any, Any]:
        """What was ``found`` for the arguments, the outputs and the auxiliary states."""
        arguments, outputs, auxiliary = (
            [found.get(value, default) for value in values]
            for values in (self.arguments, self.graph.output_values, self.auxiliary)
        )
        return arguments, outputs, auxiliary

    def unknown(self, types: Mapping[Value, TensorType]) -> str:
        """The names of the variables that have no type, or failing those, of such outputs."""
        leaves = [leaf for leaf in self.graph.leaves if leaf not in types]
        return _brief(leaves or [value for value in self.graph.output_values if value not in types])

    def infer(
        self, shapes: Mapping[Value, Any], dtypes: Mapping[Value, Any] | None = None
    ) -> Mapping[Value, TensorType]:
        """All the types that follow. As in MXNet, a shape with a 0 in it is not known."""
        chosen = {**self._declared_dtypes(), **(dtypes or {})}
        shapes = {leaf: leaf.declared.shape for leaf in self.graph.leaves if leaf.declared} | dict(shapes)
        known = {leaf: _as_shape(leaf, shape) for leaf, shape in shapes.items() if shape is not None}

        def given(dtypes: Mapping[Value, Any]) -> dict[Value, TensorType]:
            return {leaf: TensorType(shape, dtypes.get(leaf, _FLOAT32)) for leaf, shape in known.items() if all(shape)}

        inference = infer(self.graph, given(chosen))
        if inference.errors:  # Perhaps only because float32 was the wrong guess for some variable.
            inference = infer(self.graph, given(self.infer_dtypes(chosen)))
        if inference.errors:
            raise next(iter(inference.errors.values()))
        return inference.types

    def _declared_dtypes(self) -> dict[Value, DType]:
        declared = {leaf: leaf.declared.dtype for leaf in self.graph.leaves if leaf.declared}
        return {leaf: dtype for leaf, dtype in declared.items() if dtype is not None}

    def infer_dtypes(self, given: Mapping[Value, Any]) -> dict[Value, DType]:
        dtypes = self._declared_dtypes() | {leaf: to_dtype(dtype) for leaf, dtype in given.items()}
        _spread_dtypes(self.graph, dtypes)
        return dict.fromkeys(self.graph.leaves, _FLOAT32) | dtypes


def _as_shape(leaf: Value, shape: Any) -> tuple[Any, ...]:
    if not isinstance(shape, tuple | list) or not all(
        size is None or isinstance(size, int | np.integer) for size in shape
    ):
        raise InputError(f"the shape of {leaf.name!r} must be a tuple of sizes, not {shape!r}")
    return tuple(size and max(size, 0) for size in shape)


def _brief(values: Sequence[Value]) -> str:
    return some((repr(value.name) for value in values), 12)


def _spread_dtypes(graph: Graph, dtypes: dict[Value, DType]) -> None:
    for node in graph.nodes:
        dtypes.update((value, value.type.dtype) for value in node.inputs if value.constant)
        usual = next((dtypes[value] for value in node.inputs if value in dtypes), _FLOAT32)
        for body in node.bodies:
            pairs = [
                (leaf, node.inputs[port.source])
                for leaf, port in zip(body.graph.leaves, body.ports, strict=True)
                if port.source is not None
            ]
            dtypes.update((inner, dtypes[outer]) for inner, outer in pairs if outer in dtypes)
            _spread_dtypes(body.graph, dtypes)
            dtypes.update((outer, dtypes[inner]) for inner, outer in pairs if inner in dtypes)
            results = (body.graph.output_values[index] for index in body.results)
            dtypes.update(
                (value, dtypes.get(inner, usual)) for value, inner in zip(node.outputs, results, strict=False)
            )
        found = {} if node.bodies else _probed_dtypes(node, dtypes, usual)
        for value in node.inputs:
            dtypes.setdefault(value, found.get(value, usual))
        for value in node.outputs:
            dtypes.setdefault(value, found.get(value, np.dtype(node.attrs.get("dtype") or usual)))


def _probed_dtypes(node: Node, dtypes: Mapping[Value, DType], usual: DType) -> dict[Value, DType]:
    """Compositions need shapes, so a node is tried alone on inputs of each common rank until it takes one."""
    copier = Copier()
    for value in node.inputs:
        copier.values[value] = replace(value.copy(), constant=None, declared=PartialType(None, dtypes.get(value)))
    leaves = list(copier.values.values())
    graph = Graph([copy := copier.copy(node)], leaves, copy.outputs)
    for rank in (2, 4, 3, 1, 5):
        like = {copier.values[value]: TensorType((24,) * rank, dtypes.get(value, usual)) for value in node.inputs}
        for given in (dict(list(like.items())[:1]), like):
            types = infer(graph, given).types
            if all(value in types for value in copy.outputs):
                return {old: types[new].dtype for old, new in copier.values.items() if new in types}
    return {}
