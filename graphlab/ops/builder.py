"""Collects the core nodes that compositions emit, into a graph or a body inside one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import Token
from dataclasses import replace
from typing import Any, Self

from graphlab.ir import limits
from graphlab.ir.constant import Constant
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Origin, Phase, Value
from graphlab.ir.records import Record
from graphlab.ir.types import Array, TensorType, is_half
from graphlab.ops.folding import fold
from graphlab.ops.registry import Primitive
from graphlab.ops.tensor import Tensor, active_builder
from graphlab.ops.widening import Widening

_MOST_FOLDED_FOR_TYPES = 1 << 22
"""Folding may compute a constant, and at the sizes that types are probed at, a causal mask would fill the memory."""


class Irregular(Exception):
    """A body whose shapes depend on the iteration or its data, so that no one plan can serve it."""


class Site(Record):
    """The call that is being composed. Every node emitted for it inherits these."""

    origin: tuple[Node, ...] = ()
    phase: Phase = "forward"
    training: bool = False
    key: Callable[[], Tensor] | None = None
    """Gives the call's random key."""
    counters: tuple[Tensor, ...] = ()
    """The iteration numbers of the user's loops around the call, outermost first."""
    widening: Widening | None = None
    """Set while a user's node is lowered, which computes in float32 what it stores in 16 bits."""


def _constants_only(tensors: Sequence[Tensor]) -> list[Array]:
    if not all(tensor.is_constant for tensor in tensors):
        raise UnsupportedError("it needs the value of a tensor that is known only when the graph runs")
    return [tensor.value.constant.array() for tensor in tensors if tensor.value.constant]


class Builder:
    """A graph under construction. Inside ``with builder:``, operations on tensors add nodes to it.

    A body may use the tensors of the builders around it: they become its ``captured`` inputs.
    """

    def __init__(self, parent: Builder | None = None) -> None:
        self.parent = parent
        self.site: Site = parent.site if parent else Site()
        self.answer: Callable[[Sequence[Tensor]], list[Array]] = parent.answer if parent else _constants_only
        self.unrolls = False
        self.only_types: bool = parent.only_types if parent else False
        """Nothing built here will run, so a value that no output's shape depends on need not be asked for."""
        self.differentiable: bool = parent.differentiable if parent else False
        self.nodes: list[Node] = []
        self.inputs: list[Value] = []
        self.captured: dict[Tensor, Value] = {}
        self.updates: dict[Tensor, Tensor] = {}
        self.updated_inputs: dict[Tensor, Value] = {}
        self._constants: dict[Constant, Value] = {}
        self._tokens: list[Token[Builder]] = []

    def __enter__(self) -> Self:
        self._tokens.append(active_builder.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        active_builder.reset(self._tokens.pop())

    @contextmanager
    def at(self, **changes: Any) -> Iterator[None]:
        """Emit under a ``Site`` that differs by ``changes``."""
        before = self.site
        self.site = replace(before, **changes)
        try:
            yield
        finally:
            self.site = before

    def input(self, type: TensorType, name: str = "") -> Tensor:
        self.inputs.append(Value(name, type))
        return Tensor(self.inputs[-1], self)

    def local(self, tensor: Tensor) -> Value:
        """The value that stands for ``tensor`` in this graph."""
        if tensor.builder is self:
            return tensor.value
        if constant := tensor.value.constant:
            if constant not in self._constants:
                self._constants[constant] = Value.holding(constant)
            return self._constants[constant]
        assert self.parent is not None, "a tensor was used outside the body that made it"
        if tensor not in self.captured:
            self.captured[tensor] = Value("", tensor.type)
        return self.captured[tensor]

    def emit(
        self, operator: Primitive, inputs: Sequence[Tensor], attrs: Mapping[str, Any], bodies: tuple[Body, ...] = ()
    ) -> list[Tensor]:
        """Apply a core operator. On constants alone it gives constants, and adds no node."""
        given = [tensor.type for tensor in (inputs[:-1] if operator.takes_ordinal else inputs)]
        inferred = operator.infer(bodies, *given, **attrs) if bodies else operator.infer(*given, **attrs)
        types = [inferred] if isinstance(inferred, TensorType) else list(inferred)
        for type in types:
            if type.ndim > limits.RANK or [size for size in type.shape if size < 0]:
                raise ShapeError(f"its result would have the impossible shape {type.shape}")
        if self.site.widening and not bodies and any(is_half(tensor.dtype) for tensor in inputs):
            return self.site.widening.emit(self, operator, inputs, attrs, types)
        return self.add(operator, inputs, attrs, types, bodies)

    def add(
        self,
        operator: Primitive,
        inputs: Sequence[Tensor],
        attrs: Mapping[str, Any],
        types: Sequence[TensorType],
        bodies: tuple[Body, ...] = (),
    ) -> list[Tensor]:
        """The second half of ``emit``, for an operator whose results are known to have these ``types``."""
        constants = tuple(tensor.value.constant for tensor in inputs if tensor.value.constant)
        folds = len(constants) == len(inputs) and operator.dialect == "core" and not (bodies or operator.has_effect)
        if folds and not (self.only_types and any(type.size > _MOST_FOLDED_FOR_TYPES for type in types)):
            return [Tensor.holding(constant) for constant in fold(operator, constants, attrs, types)]
        site = self.site
        node = Node(
            operator,
            tuple(map(self.local, inputs)),
            attrs,
            bodies=bodies,
            origin=site.origin,
            phase=site.phase,
            training=site.training,
        )
        self.nodes.append(node.producing([Value("", type) for type in types]))
        return [Tensor(value, self) for value in node.outputs]

    def tag(self, tensor: Tensor, origins: Iterable[Origin]) -> None:
        """Record that ``tensor`` equals values of the user's. What is not made here is left to be recomputed."""
        if tensor.builder is self:
            tensor.value.origins += tuple(origin for origin in origins if origin not in tensor.value.origins)

    def latest(self, state: Tensor) -> Tensor:
        """The value of ``state`` after the updates so far. In a body, the loop or branch threads it through."""
        if state in self.updates:
            return self.updates[state]
        if self.parent is None or state.builder is self:
            return state
        if state not in self.updated_inputs:
            self.updated_inputs[state] = Value("", state.type)
        return Tensor(self.updated_inputs[state], self)

    def finish(self, outputs: Iterable[Tensor], inputs: Sequence[Value] | None = None) -> Graph:
        """The graph so far. By default its inputs are those declared and then those captured."""
        values = [self.local(tensor) for tensor in outputs]
        return Graph(self.nodes, [*self.inputs, *self.captured.values()] if inputs is None else inputs, values)


def current_site() -> Site:
    return active_builder.get().site


def is_training() -> bool:
    return current_site().training


def output_count() -> int:
    """How many outputs the node being composed has."""
    return len(current_site().origin[0].outputs)


def update_state(state: Tensor, update: Callable[[Tensor], Tensor]) -> None:
    """Give a leaf, such as batch norm's average, a hidden output that executors commit after the run."""
    builder = active_builder.get()
    builder.updates[state] = update(builder.latest(state))


def build_graph(function: Callable[..., Tensor | Sequence[Tensor]], *types: TensorType) -> Graph:
    """The core graph of a function of tensors."""
    with Builder() as builder:
        results = function(*(builder.input(type, f"input{number}") for number, type in enumerate(types)))
        return builder.finish([results] if isinstance(results, Tensor) else results)
