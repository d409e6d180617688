"""The backward pass of an execution: the gradient of any of the user's values, at any iteration.

It has a plan of its own, in which parameters are inputs, so the forward values on show stay those of a plain run.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from graphlab.backends import get_backend
from graphlab.backends.base import Backend
from graphlab.debugger.replay.edits import Splice
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.replay.player import Player
from graphlab.debugger.replay.store import Held
from graphlab.dialects.onnx.sequences import is_ragged
from graphlab.ir.node import Node, Origin, Value
from graphlab.ir.types import Array, TensorType, kind_of
from graphlab.ops import core
from graphlab.ops.tensor import Tensor, active_builder
from graphlab.passes.lower import Options
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.plan import Plan
from graphlab.runtime.run import check_heads

_PROBE = Value("probe", TensorType((), np.float32))
"""An input of zero. Added to a value, it makes the backward pass compute that value's gradient."""


class Gradients:
    """``heads`` has a gradient for each output, where ``None`` is ones. Errors are raised as they are met."""

    def __init__(self, execution: Execution, heads: Sequence[Array | None]) -> None:
        self.execution, self.heads = execution, heads
        graph = execution.plan.graph
        held = {leaf: leaf.constant.array() for leaf in graph.leaves if leaf.kind == "parameter" and leaf.constant}
        self._feeds = {leaf: array for leaf, array in held.items() if kind_of(array.dtype) == "f"} | execution.feeds
        self.leaves = [leaf for leaf in graph.leaves if leaf in self._feeds and kind_of(self._feeds[leaf].dtype) == "f"]
        """The inputs and parameters that have gradients."""
        self.started: Player | None = None
        self._probed: RecentCache[Player] = RecentCache(1)
        check_heads(heads, [execution.run.shape(value) for value in execution.plan.outputs])

    @property
    def player(self) -> Player:
        self.started = self.started or self._start(self.execution.plan.backend)
        return self.started

    @cached_property
    def _unfused(self) -> Player:
        numpy = get_backend("numpy")
        return self.player if self.execution.plan.backend is numpy else self._start(numpy)

    @cached_property
    def nodes(self) -> set[Node]:
        """Those that the backward pass goes through, which are the same on every backend."""
        origins = self._unfused.index(_PROBE).values
        return {origin.value.producer for origin in origins if origin.is_gradient and origin.value.producer}

    def computed(self, value: Value, iteration: Iteration) -> Held | None:
        """A gradient, if the backward pass has a use for it."""
        value, iteration = self.execution.nesting.uncaptured(value, iteration)
        origin = Origin(value, is_gradient=True)
        if held := self.player.read(origin, iteration):
            return held
        held = self._unfused.read(origin, iteration)
        return held and Held(held.array, recomputed=True)

    def gradient(self, value: Value, iteration: Iteration) -> Held:
        """The gradient of any value, which is zero if no output varies with it."""
        if held := self.computed(value, iteration):
            return held
        value, iteration = self.execution.nesting.uncaptured(value, iteration)
        like = self.execution.value(value, iteration).array
        if kind_of(like.dtype) == "f":
            player = self._probed.get(value, lambda: self._start(get_backend("numpy"), value))
            held = player.read(Origin(value, is_gradient=True), iteration)
        return Held(held.array if held else np.zeros(like.shape, like.dtype), recomputed=True)

    def _start(self, backend: Backend, probed: Value | None = None) -> Player:
        execution, splice = self.execution, Splice(self.execution.edits)
        probes: list[Tensor] = []

        def rewrite(value: Value, tensor: Tensor) -> Tensor:
            tensor = splice(value, tensor)
            if is_ragged(tensor):  # It only stands for its tensors.
                return tensor
            if value is _PROBE:
                probes[:] = [tensor]
            elif value is probed and _is_in_scope(probes[0]):
                return tensor + probes[0].astype(tensor.dtype)
            # Two of the user's values may be one tensor, and yet have different gradients.
            return core.identity(tensor) if kind_of(tensor.dtype) == "f" and value is not _PROBE else tensor

        feeds = {} if probed is None else {_PROBE: np.zeros((), np.float32)}
        wrt = [*feeds, *self.leaves]
        moves = backend is not execution.plan.backend
        feeds |= {leaf: execution.on_host(array) if moves else array for leaf, array in self._feeds.items()}
        options, plain = Options(training=execution.plan.options.training, rewrite=rewrite), execution.plan
        plan = Plan(plain.graph, backend, options, threads=plain.threads, outputs=plain.outputs, wrt=wrt)
        run = plan.start(feeds, execution.evaluator.stream)
        with backend.running(plan.threads):
            run.begin()
            run.write_heads(self.heads)
        return Player(run, execution.nesting, execution.memory)


def _is_in_scope(tensor: Tensor) -> bool:
    """Whether it belongs to the stretch being lowered. The one that is differentiated is the whole graph."""
    builder = active_builder.get()
    while builder.parent:
        builder = builder.parent
    return tensor.builder is builder
