"""``Graph.replace``: a copy of a graph with a function in place of a node, or an array in place of a parameter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace as replace_fields
from typing import Any

import numpy as np

from graphlab.frontend.base.calls import Variable
from graphlab.frontend.base.devices import CPU
from graphlab.frontend.base.mode import changed
from graphlab.frontend.base.trees import flatten
from graphlab.frontend.dispatch.handles import Symbolic, meta_of
from graphlab.frontend.dispatch.operands import numeric_copy
from graphlab.frontend.functions.traced import TracedFunction
from graphlab.frontend.mxnet.ndarray import NDArray
from graphlab.frontend.mxnet.symbol import Symbol
from graphlab.frontend.numpy.array import NumpyArray
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier
from graphlab.ir.errors import InputError, ShapeError
from graphlab.ir.graph import Graph, NodeLike
from graphlab.ir.node import Body, Node, Port, Value
from graphlab.ir.types import TensorType
from graphlab.runtime.inputs import text_array


def replace(graph: Graph, target: NodeLike, replacement: Any) -> Graph:
    if callable(replacement) and not isinstance(replacement, Symbolic):
        node = graph.node(target)
        return _Replacer(node, *_graph_of(replacement, node)).graph(graph)
    leaf = graph.value(target)
    if leaf.producer is not None or not (leaf.graph is graph or leaf.constant):
        raise InputError("an array can replace only a parameter, a constant or an input; for a node, pass a function")
    dtype = leaf.declared.dtype if leaf.declared else None
    is_text = dtype is not None and dtype.kind == "U"
    array = text_array(replacement, repr(leaf.name)) if is_text else numeric_copy(replacement, dtype)
    if array.dtype.kind in "biu" and not np.array_equal(array, numeric_copy(replacement)):
        raise InputError(f"{leaf.name!r} is {array.dtype}, which would lose values of its replacement")
    is_index = array.dtype == np.int64 and array.ndim == 1  # A shape, axes or indices, of which there may be more.
    if leaf.constant and array.shape != leaf.type.shape and not (is_index and leaf.type.ndim == 1):
        raise ShapeError(f"{leaf.name!r} has shape {leaf.type.shape}, but its replacement has shape {array.shape}")
    copier = _Holder(leaf, Constant.of(array))
    replaced = copier.graph(graph)
    replaced.examples.pop(copier.value(leaf), None)
    return replaced


class _Holder(Copier):
    """Gives ``leaf`` new data, and so too the copies that bodies have of a named constant."""

    def __init__(self, leaf: Value, constant: Constant) -> None:
        super().__init__()
        self._leaf, self._constant = leaf, constant

    def value(self, old: Value) -> Value:
        leaf, new = self._leaf, super().value(old)
        is_copy = old.kind == "constant" and old.constant is leaf.constant and old.name == leaf.name != ""
        if old is leaf or is_copy:
            new.kind = "constant" if leaf.kind == "constant" else "parameter"
            new.constant, new.declared = self._constant, self._constant.type
        return new


def _graph_of(function: Callable[..., Any], node: Node) -> tuple[Graph, list[Value | None]]:
    """The function's graph, and the leaf for each of the node's inputs. It is traced where their types are known."""
    types = [value.graph.root.types.get(value) if value.graph else None for value in node.inputs]
    with changed(trace=None, recordings=(), taping=False, training=node.training, scope=node.scope):
        if all(isinstance(type, TensorType) for type in types):
            kind = NDArray if node.operator.dialect == "mxnet" else NumpyArray
            likes: Any = [(kind, meta_of(value.shape, value.dtype, CPU)) for value in node.inputs]
            _, treedef = flatten((node.inputs, {}), lambda item: isinstance(item, Value))
            traced = TracedFunction.of(function, treedef, likes)
            graph = traced.graph(traced.outputs)
            return graph, list(graph.leaves[: len(likes)])
        symbols = [Symbol((Variable(value.name),)) for value in node.inputs]
        results, _ = flatten(function(*symbols), lambda item: isinstance(item, Symbolic))
    if not results:
        raise InputError("its replacement must return values that it computes from its arguments").at(node)
    built = Symbol(tuple(term for result in results for term in result._terms))._build()
    leaves = {term: leaf for leaf, term in built.variables.items()}
    return built.interface.graph, [leaves.get(symbol._terms[0]) for symbol in symbols]


class _Replacer(Copier):
    """Splices ``inner`` in for ``node``. Its parameters join the outermost graph, through any bodies between."""

    def __init__(self, node: Node, inner: Graph, arguments: Sequence[Value | None]) -> None:
        super().__init__()
        self._node, self._inner, self._arguments = node, inner, arguments
        self._new_leaves = [leaf for leaf in inner.leaves if leaf not in set(arguments)]
        used = [index for index, value in enumerate(node.outputs) if value.consumers or _is_output(value)]
        if not max(used, default=0) < len(inner.output_values) <= len(node.outputs):
            counts = f"{len(node.outputs)} outputs, but its replacement gives {len(inner.output_values)}"
            raise InputError(f"it has {counts}").at(node)
        self._around = set[Graph]()
        graph = node.outputs[0].graph
        while graph:
            self._around.add(graph)
            graph = graph.parent

    def finish(self, like: Graph, leaves: Any) -> Graph:
        added = [self.value(leaf) for leaf in self._new_leaves if like in self._around]
        for leaf in added if like.parent else ():
            leaf.kind, leaf.constant = "input", None
        return super().finish(like, [*leaves, *added])

    def visit(self, node: Node) -> None:
        if node is self._node:
            self._splice(node)
        elif self._new_leaves and any(body.graph in self._around for body in node.bodies):
            ports = tuple(Port("captured", len(node.inputs) + index) for index in range(len(self._new_leaves)))

            def widened(body: Body) -> Body:
                return replace_fields(self.body(body), ports=body.ports + (ports if body.graph in self._around else ()))

            inputs = list(map(self.value, [*node.inputs, *self._new_leaves]))
            self.copy(node, inputs, bodies=tuple(map(widened, node.bodies)))
        else:
            self.copy(node)

    def _splice(self, node: Node) -> None:
        for leaf, value in zip(self._arguments, node.inputs, strict=True):
            if leaf:
                self.values[leaf] = self.value(value)
        last = self._inner.output_values[0].producer
        for inner in self._inner.nodes:
            name = node.name if inner is last else f"{node.name}_{inner.name}"
            ordinal = _ordinal_within(node, inner)
            self.copy(inner, name=name, origin=(node,), iteration=node.iteration, ordinal=ordinal)
        made = {self.values[value] for inner in self._inner.nodes for value in inner.outputs}
        for value in made:
            value.name = f"{node.name}_{value.name}"
        for old, result in zip(node.outputs, self._inner.output_values, strict=False):
            new = self.values[old] = self.value(result)
            if new in made:
                new.name, new.origins = old.name, old.copy().origins


def _ordinal_within(node: Node, inner: Node) -> tuple[int, ...]:
    """The first new draw takes the old node's place in the stream, if it had one. No other node's draws move."""
    if inner.ordinal in ((), (0,)) and (node.ordinal or not inner.ordinal):
        return inner.ordinal and node.ordinal
    graph = node.outputs[0].graph
    assert graph is not None
    return (graph.ordinals + inner.ordinal[0],)


def _is_output(value: Value) -> bool:
    return value.graph is not None and value in value.graph.output_values
