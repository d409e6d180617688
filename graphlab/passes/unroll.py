"""Unrolls loops into a flat graph of the user's own nodes, each of which knows its iteration and draws as before.

Each dialect's loop is unrolled by its own composition, so the slicing and stacking between the copies are core
operators. A loop whose condition is data has a copy for every iteration it might run, and masks the spare ones.
Where the number of iterations gives a shape, or has no bound, it is that of the given inputs, and guards check it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from graphlab.ir import limits
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.process import collector_paused
from graphlab.ir.types import Array, TensorType, is_float
from graphlab.ops import core
from graphlab.ops.guard import GUARD
from graphlab.ops.tensor import Tensor, active_builder
from graphlab.passes.lower import Keys, Lowering, Options


@collector_paused
def unroll(graph: Graph, types: Mapping[Value, TensorType], feeds: Mapping[Value, Array] | None = None) -> Graph:
    """An equivalent graph for inputs of these ``types``, on which every loop runs as often as on ``feeds``."""
    return _Unroller(feeds).unroll(graph, types)


def _is_loop(node: Node) -> bool:
    return any(body.repeats for body in node.bodies)


class _Unroller(Lowering):
    """Lowers for the types' sake, and builds the flat graph beside the lowered one."""

    def __init__(self, feeds: Mapping[Value, Array] | None) -> None:
        super().__init__(Options())
        self.feeds = feeds
        self.trial = Lowering(Options())
        """The flat graph on the feeds as constants, as far as a loop has asked for a value."""
        self.tried = 0
        self.copier = Copier()
        self.flat: dict[Value, Value] = {}
        """From lowered values to those of the flat graph."""
        self.adopted = 0
        self.loops: list[tuple[Node, int, int]] = []
        """Around the current node: each loop, the number of its body, and the iteration."""
        self.copying = False

    def unroll(self, graph: Graph, types: Mapping[Value, TensorType]) -> Graph:
        with self.builder:
            for leaf in graph.leaves:
                # A weight stays an input here, so that its slices are nodes and not folded constants.
                is_weight = leaf.constant is not None and is_float(leaf.type.dtype) and leaf.type.size > 8
                known: TensorType | Constant | None = leaf.type if is_weight else types.get(leaf, leaf.constant)
                if known:
                    self.give({leaf: known})
                    self.flat[self.tensors[leaf].value] = self.copier.value(leaf)
                if leaf in types:
                    self.copier.value(leaf).declared = types[leaf]
            for node in graph.nodes:
                if not self.attempt(node):
                    self.copy_unplanned(node)
        flat = self.copier.finish(graph, map(self.copier.value, graph.leaves))
        flat.resizable = False
        return flat

    def copy_unplanned(self, node: Node) -> None:
        if _is_loop(node):
            hint = "; pass arrays as its inputs, not shapes" * (self.feeds is None)
            message = f"it cannot be unrolled, because its length or its shapes depend on data{hint}"
            raise UnsupportedError(message).at(node)
        self.copier.copy(node)

    def _answer(self, tensors: Sequence[Tensor]) -> list[Array]:
        """What a loop asks in order to count its iterations is answered from the feeds, and guarded."""
        is_count = not self.copying and all(tensor.size == 1 and tensor.builder is self.builder for tensor in tensors)
        if self.feeds is None or not is_count:
            return super()._answer(tensors)
        self.adopt_glue()
        constants = self.try_flat(self.feeds, [self.counterpart(tensor.value) for tensor in tensors])
        if len(constants) < len(tensors):
            return super()._answer(tensors)
        for tensor, constant in zip(tensors, constants, strict=True):
            self.builder.emit(GUARD, [tensor], {"expected": constant.array().item()})
        return [constant.array() for constant in constants]

    def try_flat(self, feeds: Mapping[Value, Array], values: Sequence[Value]) -> list[Constant]:
        """Those of these values of the flat graph that follow from the feeds, with no draw or user's operator."""
        trial = self.trial
        with trial.builder:
            trial.builder.unrolls = True
            if not trial.tensors:
                trial.give({self.copier.value(leaf): Constant.of(array) for leaf, array in feeds.items()})
            for node in self.copier.nodes[self.tried :]:
                trial.attempt(node)
            self.tried = len(self.copier.nodes)
            tensors = [tensor for tensor in map(trial.tensor, values) if tensor is not None]
        return [tensor.value.constant for tensor in tensors if tensor.value.constant]

    def interpret(self, node: Node) -> None:
        raise UnsupportedError("it cannot be unrolled, because the shapes inside it depend on data").at(node)

    def compose(self, node: Node, arguments: Sequence[Tensor | None], keys: Keys) -> Sequence[Tensor]:
        if self.copying or active_builder.get() is not self.builder:
            return super().compose(node, arguments, keys)
        before = self.builder.unrolls
        self.builder.unrolls, self.copying = _is_loop(node), not _is_loop(node)
        try:
            self.adopt_glue()
            results = super().compose(node, arguments, keys)[: len(node.outputs)]
            return self.name_results(node, results) if _is_loop(node) else self.copy(node, arguments, results)
        finally:
            self.builder.unrolls, self.copying = before, False

    def inline(
        self, node: Node, number: int, keys: Keys, inputs: Sequence[Tensor | None], counter: Tensor | None
    ) -> list[Tensor]:
        if self.copying or counter is None or not counter.value.constant:
            return super().inline(node, number, keys, inputs, counter)
        self.adopt_glue()
        self.loops.append((node, number, int(counter.value.constant.array())))
        try:
            return super().inline(node, number, keys, inputs, counter)
        finally:
            self.loops.pop()

    def counterpart(self, value: Value) -> Value:
        if value not in self.flat:
            assert value.constant is not None
            self.flat[value] = Value.holding(value.constant)
        return self.flat[value]

    def placement(self, node: Node) -> dict[str, object]:
        scope = [part for loop, _, index in self.loops for part in (*loop.scope, f"{loop.name}[{index}]")]
        shared = self.loops[-1][0].scope if self.loops else ()
        own = node.scope[len(shared) :] if node.scope[: len(shared)] == shared else node.scope
        return {"scope": (*scope, *own), "iteration": (*(index for _, _, index in self.loops), *node.iteration)}

    @property
    def suffix(self) -> str:
        return "".join(f"[{index}]" for _, _, index in self.loops)

    def copy(self, node: Node, arguments: Sequence[Tensor | None], results: Sequence[Tensor]) -> list[Tensor]:
        inputs = [
            self.copier.value(value) if tensor is None else self.counterpart(tensor.value)
            for value, tensor in zip(node.arguments, arguments, strict=True)
            if value
        ]
        path = [part for loop, body, index in self.loops for part in (*loop.ordinal, body, index)]
        changes = self.placement(node) | {"ordinal": node.ordinal and (*path, *node.ordinal)}
        bodies = tuple(map(self.unrolled_body, node.bodies))
        copied = self.copier.copy(node, inputs, name=node.name + self.suffix, bodies=bodies, **changes)
        distinct = [core.identity(tensor) for tensor in results]
        for tensor, value in zip(distinct, copied.outputs, strict=True):
            value.name += self.suffix
            self.flat[tensor.value] = value
        self.adopted = len(self.builder.nodes)
        limits.require_within("unrolled nodes", len(self.copier.nodes), limits.UNROLLED_NODES)
        return distinct

    def unrolled_body(self, body: Body) -> Body:
        leaves = body.graph.leaves
        if any(map(_is_loop, body.graph.walk())) and all(leaf in self.types for leaf in leaves):
            return replace(body, graph=unroll(body.graph, {leaf: self.types[leaf] for leaf in leaves}))
        return self.copier.body(body)

    def adopt_glue(self) -> None:
        """Copy the core nodes that a loop's composition has emitted since the last of the user's."""
        for glue in self.builder.nodes[self.adopted :]:
            (loop,) = glue.origin
            name = f"{loop.name}_{glue.op}{len(self.copier.nodes)}"
            node = replace(glue, inputs=tuple(map(self.counterpart, glue.inputs)), name=name, source=loop.source)
            node = replace(node, **self.placement(loop))  # type: ignore[arg-type]
            self.copier.nodes.append(node.producing([Value(f"{name}_{value.index}") for value in glue.outputs]))
            self.flat.update(zip(glue.outputs, node.outputs, strict=True))
        self.adopted = len(self.builder.nodes)

    def name_results(self, loop: Node, results: Sequence[Tensor]) -> Sequence[Tensor]:
        self.adopt_glue()
        for value, tensor in zip(loop.outputs, results, strict=True):
            new = self.copier.values[value] = self.counterpart(tensor.value)
            if new.producer and not new.origins:
                new.name, new.origins = value.name + self.suffix, value.copy().origins
        return results
