"""An operator on inputs of given types, made ready to call at once.

It is lowered as any graph is. A few light core operators are then called directly; anything else gets a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from graphlab.backends.base import Backend
from graphlab.frontend.base.calls import KeyedAttrs, Position, frozen
from graphlab.frontend.base.devices import Device, plain_backend
from graphlab.frontend.dispatch.bound_graph import BoundGraph
from graphlab.frontend.dispatch.codegen import straight_line
from graphlab.frontend.dispatch.handles import Stored, TensorMeta, meta_of, shared_device
from graphlab.ir.copying import Copier
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Operator, Value
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import Needs, resolve
from graphlab.passes.differentiate import differentiate
from graphlab.passes.lower import STREAM, Options, lower
from graphlab.passes.prune import prune
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.plan import Plan

_PLANNED = ("conv", "pool", "norm", "softmax", "gelu")
"""Parts of the names of the core operators that a backend does better than their shared kernels."""
_PLANNED_BACKWARD = ("conv", "pool", "batch_norm")
_SMALLEST_PLANNED = _MOST_CACHED = 4096
ready: dict[Hashable, EagerCall] = {}
_NO_UPDATES: Mapping[int, Array] = {}
_shared_plans: RecentCache[BoundGraph] = RecentCache(64)
Function: TypeAlias = Callable[..., Any]


def count_outputs(operator: Operator, attrs: Mapping[str, Any], types: Sequence[TensorType]) -> int:
    if isinstance(operator, Primitive):
        inferred = operator.infer(*types, **attrs)
        return 1 if isinstance(inferred, TensorType) else len(inferred)
    return len(operator.output_names(attrs)) if hasattr(operator, "output_names") else 1


class EagerCall:
    """``metas`` are those of the results, or ``None`` if they depend on data.

    ``single`` is set where one function of the input arrays gives the one result. ``run`` serves every case.
    """

    def __init__(
        self,
        operator: Operator,
        metas: Sequence[TensorMeta],
        absent: tuple[int, ...],
        attrs: Mapping[str, Any],
        count: int | None,
        bodies: tuple[Body, ...],
        training: bool,
        device: Device,
    ) -> None:
        types = [meta.type for meta in metas]
        self.count = count_outputs(operator, attrs, types) if count is None else count
        self.device = device
        leaves = tuple(Value("", type) for type in types)
        self.node = Node(operator, leaves, attrs, absent=absent, training=training)
        self.node.bodies = tuple(map(Copier().body, bodies))
        self.node.producing([Value() for _ in range(self.count)])
        self._graph = Graph([self.node], leaves, self.node.outputs)
        self._lowered = lower([self.node], dict(zip(leaves, types, strict=True)), self.node.outputs, Options())
        self._core = prune(self._lowered.graph)
        self._updated = [leaves.index(leaf) for leaf in self._lowered.updated]
        self.metas: list[TensorMeta] | None = None
        if not self._lowered.remaining:
            results = self._core.output_values[: self.count]
            self.metas = [meta_of(value.type.shape, value.type.dtype, device) for value in results]
        self._is_direct = self.metas is not None and all(_is_light(node, _PLANNED) for node in self._core.nodes)
        self._draws = STREAM in self._lowered.inputs
        self._gradients: dict[Hashable, Function] = {}

    @cached_property
    def single(self) -> Function | None:
        core = self._core
        if self._is_direct and len(core.output_values) == self.count == 1 and not self._draws:
            return straight_line(core.nodes, core.leaves, core.output_values[0], plain_backend(self.device))
        return None

    @cached_property
    def has_direct_gradient(self) -> bool:
        return self.metas is not None and all(_is_light(node, _PLANNED_BACKWARD) for node in self._core.nodes)

    def gradients(
        self,
        inputs: list[Array],
        position: Position | None,
        results: Sequence[Array],
        heads: Sequence[Array | None],
        wanted: tuple[bool, ...],
    ) -> list[Array]:
        """Those of the ``wanted`` inputs, from the ``results`` that the call gave and their gradients, if any."""
        seeded = (True,) if self.count == 1 else tuple(head is not None for head in heads)
        function = self._gradients.get((wanted, seeded))
        if function is None:
            unseeded = (False,) * len(self._updated)
            graph = differentiate(self._core, wanted + (False,) * self._draws, seeded + unseeded)
            given = [*graph.leaves, *graph.output_values[: self.count]]
            found = graph.output_values[len(self._core.output_values) :]
            function = straight_line(graph.nodes, given, found, plain_backend(self.device))
            self._gradients[wanted, seeded] = function
        if self._draws:
            inputs = [*inputs, self._stream(position)]
        if self.count > 1:
            heads = [head for head in heads if head is not None]
        return function(*inputs, *heads, *results)  # type: ignore[no-any-return]

    def _stream(self, position: Position | None) -> Array:
        return plain_backend(self.device).context.xp.array(position, np.uint64)

    def run(
        self, inputs: Sequence[Stored], position: Position | None, quietly: Function, keep_weights: bool
    ) -> tuple[list[Array], Mapping[int, Array]]:
        """The results, and the new values of the inputs that are states."""
        arrays = [item._data for item in inputs]
        if not self._is_direct:
            return self._bound(inputs, keep_weights).forward(arrays, self.device, position or (0, 0))[:2]
        if self._draws:
            arrays.append(self._stream(position))
        results = quietly(self._direct, *arrays)
        if not self._updated:
            return results, _NO_UPDATES
        return results[: self.count], dict(zip(self._updated, results[self.count :], strict=True))

    def kernels(self, backend: Backend) -> list[tuple[str, str, Needs]]:
        """The backend, the name and the needs of each kernel that a call runs, if its plans are on ``backend``."""
        if not self._is_direct:
            types = {leaf: leaf.type for leaf in self._graph.leaves}
            steps = Plan(self._graph, backend).stretch(types).program.steps
            return [(step.kernel.backend, step.kernel.name, step.kernel.needs) for step in steps if step.kernel]
        plain = plain_backend(self.device)
        context = replace(plain.context, training=self.node.training)
        return [
            (plain.name, node.op, resolve(node.operator, node.attrs, [value.type for value in node.inputs], context))
            for node in self._core.nodes
            if isinstance(node.operator, Primitive)
        ]

    def _bound(self, inputs: Sequence[Stored], keep_weights: bool) -> BoundGraph:
        """A weight that comes a second time gets a plan that holds it packed, until it is written to or freed."""
        if keep_weights and len(inputs) > 1 and any(node.op.startswith("conv") for node in self._core.nodes):
            prepared = inputs[1]._prepared = inputs[1]._prepared or {}
            if self in prepared:
                bound: BoundGraph = prepared[self] or BoundGraph(self._graph, range(1, len(inputs)))
                prepared[self] = bound
                return bound
            if len(prepared) < 8:
                prepared[self] = None
        return _shared_plans.get(self, lambda: BoundGraph(self._graph))

    @cached_property
    def _direct(self) -> Function:
        return straight_line(self._core.nodes, self._core.leaves, self._core.output_values, plain_backend(self.device))


def _is_light(node: Node, planned: Sequence[str]) -> bool:
    if node.bodies or node.operator.dialect != "core":
        return False
    return not any(part in node.op for part in planned) or node.inputs[0].type.size < _SMALLEST_PLANNED


def eager_call(
    operator: Operator,
    metas: Sequence[TensorMeta],
    absent: tuple[int, ...],
    attrs: Mapping[str, Any],
    count: int | None,
    bodies: tuple[Body, ...],
    training: bool,
    device: Device | None,
) -> EagerCall:
    """The call from ``ready``, where it is put if it is new. ``device`` is for an operator without inputs."""
    key = operator, frozen(attrs) if attrs else None, training, count, absent, bodies, device, *metas
    found = ready.get(key)
    if found is None:
        device = device or shared_device(metas)
        if len(ready) >= _MOST_CACHED:
            ready.clear()
        found = ready[key] = EagerCall(operator, metas, absent, KeyedAttrs(attrs), count, bodies, training, device)
    return found
