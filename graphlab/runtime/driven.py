"""Runs a loop or branch whose shapes change as it goes, between two stretches, by calling a plan of its body.

That plan is like any other, so after a few iterations a state's growing length is one of its run-time arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphlabError, as_graphlab_error
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.builder import Site
from graphlab.ops.stream import fold_key
from graphlab.ops.tensor import Tensor, constant
from graphlab.passes.lower import Keys, Lowering
from graphlab.runtime.inputs import on_host

if TYPE_CHECKING:
    from graphlab.runtime.plan import Feeds, Plan
    from graphlab.runtime.run import Run


def stream_in_body(stream: tuple[int, int], holder: Node, number: int, counter: int) -> tuple[int, int]:
    """The position of the random stream at the start of a body, given that at the start of the graph around it."""
    if not holder.operator.takes_ordinal:
        return stream
    (key, first), (ordinal, *path) = stream, holder.ordinal
    for part in (first + ordinal, *path, number, counter):
        key = fold_key(key, part)
    return key, 0


class Driven:
    """A node in one ``run``. What its bodies capture of ``constants`` are their plans' weights."""

    def __init__(self, run: Run, node: Node, constants: Mapping[Value, Constant]) -> None:
        self.node, self._constants, self._stream, self._options = node, constants, run.stream, run.plan.options
        self._around = [run.feeds[counter] for counter in self._options.counters]
        self.plans: list[Plan] = []
        for body in node.bodies:
            ports = zip(body.graph.leaves, body.ports, strict=False)
            sources = {leaf: node.inputs[port.source or 0] for leaf, port in ports if port.role == "captured"}
            held = {leaf: constants[source] for leaf, source in sources.items() if source in constants}
            self.plans.append(run.plan.of_body(body, held))

    def __call__(self, arrays: Feeds, compute: Callable[..., list[Array]] | None = None) -> list[Array]:
        """The node's outputs, given its inputs that are not constants. ``compute`` stands in for ``Plan.compute``."""
        composition = _Composition(self._options)
        composition.driven, composition.compute = self, compute or type(self.plans[0]).compute
        try:
            with composition.builder:
                composition.builder.site = Site(counters=tuple(map(constant, self._around)))
                for value in self.node.inputs:
                    if value in self._constants or value in arrays:
                        held = self._constants.get(value) or Constant.of(on_host(arrays[value]))
                        composition.define(value, Tensor.holding(held), rewrite=False)
                composition.interpret(self.node)
                return [composition.tensors[value].known() for value in self.node.outputs]
        except Exception as error:  # The outputs are computed only when they are read.
            raise as_graphlab_error(error).at(self.node)  # noqa: B904

    def call(self, number: int, index: int, inputs: Feeds) -> tuple[Feeds, tuple[int, int]]:
        """All the feeds and the random stream for a body's plan in one iteration, given the body's own inputs."""
        counters = zip(self.plans[number].options.counters, [*self._around, np.array(index, np.int64)], strict=False)
        return {**inputs, **dict(counters)}, stream_in_body(self._stream, self.node, number, index)


class _Result(Tensor):
    """A body's result. Most only go on to the next iteration, so it becomes a constant when that is first needed."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array, self.builder = array, None

    def __getattr__(self, name: str) -> Any:
        if name in ("value", "type"):
            super().__init__(Value.holding(Constant.of(self.array)), None)
        return super().__getattribute__(name)


def _array_of(tensor: Tensor) -> Array | None:
    if isinstance(tensor, _Result):
        return tensor.array
    return tensor.value.constant.array() if tensor.value.constant else None


class _Composition(Lowering):
    """The dialect's own composition, on constants, says which body runs next and what becomes of its results."""

    driven: Driven
    compute: Callable[..., list[Array]]

    def inline(
        self, node: Node, number: int, keys: Keys, inputs: Sequence[Tensor | None], counter: Tensor | None
    ) -> list[Tensor]:
        if node is not self.driven.node or (counter is not None and not counter.is_constant):
            return super().inline(node, number, keys, inputs, counter)  # A loop that never runs needs only types.
        body, plan = node.bodies[number], self.driven.plans[number]
        index = 0 if counter is None else int(counter.known())
        given = zip(body.graph.leaves, inputs, strict=False)
        feeds = {leaf: _array_of(x) for leaf, x in given if leaf not in plan.constants and x is not None}
        if any(array is None for array in feeds.values()):
            return super().inline(node, number, keys, inputs, counter)
        try:
            outputs = self.compute(plan, *self.driven.call(number, index, feeds))
        except GraphlabError as error:
            raise error.inside(node, index if body.repeats else None)  # noqa: B904
        return list(map(_Result, outputs))
