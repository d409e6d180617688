"""Lowering: the user's nodes, on inputs of known types, become core operators.

Every core node has its user's node as origin, and every core value that equals a user's value is tagged with
it. Whatever depends on constants alone is folded. Where a composition needs a value that only a run can give,
the stretch ends: it computes that value, and the remaining nodes are lowered once it is known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.errors import GraphError, GraphlabError, ShapeError, UnsupportedError, as_graphlab_error
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Origin, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.records import Record
from graphlab.ir.types import Array, TensorType
from graphlab.ops import core
from graphlab.ops.builder import Builder, Irregular, Site
from graphlab.ops.control import Inliner
from graphlab.ops.registry import CORE, Composite, Primitive
from graphlab.ops.sized_constants import elements, without_sizes
from graphlab.ops.tensor import Tensor, active_builder
from graphlab.ops.widening import Widening

STREAM = Value("random stream", TensorType([2], np.uint64))
"""The hidden input of a graph that draws: the key and the first ordinal."""

Question: TypeAlias = tuple[Node, int]
"""A node, and the number of a request for a value that its composition made."""
Known: TypeAlias = Mapping[Value, TensorType | Constant]
Keys: TypeAlias = Callable[[int], Tensor]


class Options(Record):
    training: bool | None = None
    """``None`` leaves each node in the mode it was recorded in."""
    tolerant: bool = False
    """Go on past a node that fails, and lower all that does not depend on it."""
    differentiable: bool = False
    rewrite: Callable[[Value, Tensor], Tensor] | None = None
    """Given each of the user's values and its tensor, returns the tensor to use in its place."""
    counters: tuple[Value, ...] = ()
    """For a body that is lowered by itself: the hidden inputs that give the iterations of the loops around it."""


class Lowered(Record):
    """One stretch. Its graph reads ``inputs``, and gives ``results``, then ``updated``, then ``questions``.

    ``results`` are the outputs asked for and whatever the ``remaining`` nodes read; those that turned out to be
    ``constants`` are listed there and not computed.
    """

    graph: Graph
    inputs: tuple[Value, ...]
    results: tuple[Value, ...]
    updated: tuple[Value, ...]
    questions: tuple[Question, ...]
    remaining: tuple[Node, ...]
    constants: Mapping[Value, Constant]
    answers: Mapping[Question, Array]
    errors: Mapping[Node, GraphlabError] = field(default_factory=dict)
    types: Mapping[Value, TensorType] = field(default_factory=dict)
    """Of the user's values, those inside bodies included."""

    @property
    def interpreted(self) -> list[Node]:
        """The control flow, here or in an earlier stretch, that has no step since its shapes vary with the data."""
        return list(dict.fromkeys(node for node, n in (*self.answers, *self.questions) if n >= DRIVE))

    @property
    def driven(self) -> list[Node]:
        """Of the ``interpreted``, what runs from plans of its bodies. The rest folds away in NumPy."""
        asked = {*self.answers, *self.questions}
        return [node for node in self.interpreted if (node, DRIVE) in asked and (node, _INTERPRETED) not in asked]


class Unanswered(Exception):
    """Leaves a composition that cannot go on without a value that only a run can give."""


class Lowering:
    """The state of one walk over the user's nodes."""

    widens = True
    """Whether a node on 16-bit tensors computes in float32."""

    def __init__(self, options: Options, answers: Mapping[Question, Array] | None = None) -> None:
        self.options = options
        self.builder = Builder()
        self.builder.answer, self.builder.differentiable = self._answer, options.differentiable
        self.tensors: dict[Value, Tensor] = {}
        self.types: dict[Value, TensorType] = {}
        self.inputs: dict[Value, Tensor] = {}
        self.answers = dict(answers or {})
        self.questions: dict[Question, Tensor] = {}
        self.errors: dict[Node, GraphlabError] = {}
        self._answered: dict[Value, Array] = {}
        self._asker: Node | None = None
        self._asked = 0
        self.drives = False
        """Whether the runs of what is lowered can drive control flow between stretches."""

    def give(self, known: Known) -> None:
        for counter in self.options.counters:
            self.tensors[counter] = self.inputs[counter] = self.builder.input(counter.type, counter.name)
            self.builder.site = replace(self.builder.site, counters=tuple(self.inputs.values()))
        for value, item in known.items():
            if value in self.options.counters:
                continue
            if isinstance(item, TensorType):
                tensor = self.inputs[value] = self.builder.input(item, value.name)
            else:
                tensor = Tensor.holding(item)
            self.define(value, tensor, rewrite=value.producer is None)

    def define(self, value: Value, tensor: Tensor, rewrite: bool = True) -> None:
        if rewrite and self.options.rewrite:
            tensor = self.options.rewrite(value, tensor)
        self.tensors[value], self.types[value] = tensor, tensor.type
        active_builder.get().tag(tensor, [Origin(value)])

    def tensor(self, value: Value) -> Tensor | None:
        if value not in self.tensors and value.constant:
            self.define(value, Tensor.holding(value.constant))
        return self.tensors.get(value)

    def arguments(self, node: Node) -> list[Tensor | None]:
        return [None if value is None else self.tensor(value) for value in node.arguments]

    def is_ready(self, node: Node) -> bool:
        return all(value in self.tensors or value.constant or value.kind == "label" for value in node.inputs)

    def attempt(self, node: Node) -> bool:
        """Lower a node at the top level, unless it has to wait for a run or, if tolerant, fails."""
        if not self.is_ready(node):
            return False
        self._asker, self._asked = node, 0
        updates = dict(self.builder.updates)
        try:
            try:
                self.lower(node, self._outermost_key)
            except Irregular:
                self.interpret(node)
        except Unanswered:
            self.builder.updates = updates
            return False
        except GraphlabError as error:
            if not self.options.tolerant:
                raise
            self.errors[node] = error
            return False
        return True

    def lower(self, node: Node, keys: Keys, arguments: Sequence[Tensor | None] | None = None) -> None:
        builder = active_builder.get()
        if arguments is None:
            arguments = self.arguments(node)
        key = partial(_fold_path, keys, node.ordinal) if node.ordinal else None
        training = node.training if self.options.training is None else self.options.training
        phase = "forward" if node.is_pytorch else node.phase
        widening = Widening() if self.widens else None
        before, builder.site = builder.site, Site((node,), phase, training, key, builder.site.counters, widening)
        try:
            for value, tensor in zip(node.outputs, self.compose(node, arguments, keys), strict=False):
                self.define(value, tensor)
        except (Unanswered, Irregular):
            raise
        except Exception as error:
            raise as_graphlab_error(error).at(node, [self.types.get(value) for value in node.inputs])  # noqa: B904
        finally:
            builder.site = before

    def compose(self, node: Node, arguments: Sequence[Tensor | None], keys: Keys) -> Sequence[Tensor]:
        operator, builder = node.operator, active_builder.get()
        if isinstance(operator, Composite):
            bodies = [
                Inliner(body, partial(self.inline, node, number, keys), node.absent)
                for number, body in enumerate(node.bodies)
            ]
            results = operator.compose(*arguments, **node.attrs, **({"bodies": bodies} if bodies else {}))
        elif isinstance(operator, Primitive):
            key = [core.call_key()] if operator.takes_ordinal else []
            given = [*(item for item in arguments if item is not None), *key]
            results = builder.emit(_unmistakable(operator), given, node.attrs)
        elif operator.fault:
            raise GraphError(operator.fault)
        else:
            raise UnsupportedError(f"graphlab has no {operator.dialect} operator {operator.name!r}")
        outputs: Sequence[Tensor] = [results] if isinstance(results, Tensor) else results
        if len(outputs) < len(node.outputs):
            raise ShapeError(f"it gives {len(outputs)} outputs, but {len(node.outputs)} are expected")
        return outputs

    def inline(
        self, node: Node, number: int, keys: Keys, inputs: Sequence[Tensor | None], counter: Tensor | None
    ) -> list[Tensor]:
        body: Body = node.bodies[number]
        builder = active_builder.get()
        if node.operator.takes_ordinal:
            keys = partial(_body_key, partial(_fold_path, keys, node.ordinal), number, counter)
        with builder.at(counters=builder.site.counters + ((counter,) if counter is not None else ())):
            try:
                for value, port, tensor in zip(body.graph.leaves, body.ports, inputs, strict=False):
                    if tensor is not None:  # A label may be left out.
                        self.define(value, tensor, rewrite=port.role != "captured")
                for inner in body.graph.nodes:
                    self.lower(inner, keys)
            except GraphlabError as error:
                index = int(counter.known()) if counter is not None and counter.is_constant else 0
                raise error.inside(node, index if body.repeats else None)  # noqa: B904
            return [tensor for tensor in map(self.tensor, body.graph.output_values) if tensor is not None]

    def interpret(self, node: Node) -> None:
        """Lower control flow whose shapes vary: with every input known, it folds away iteration by iteration."""
        if self.options.differentiable:
            raise UnsupportedError("it has no gradient, because the shapes inside it depend on data").at(node)
        arguments = self.arguments(node)
        varying = [tensor for tensor in arguments if tensor is not None and not tensor.is_constant]
        if varying and self._can_drive(node) and (node, DRIVE) not in self.answers:
            self.questions[node, DRIVE] = core.constant(True)
            raise Unanswered
        self._asker, self._asked = node, _INTERPRETED
        values = dict(
            zip(varying, (core.constant(without_sizes(found)) for found in self._answer(varying)), strict=True)
        )
        self.builder.unrolls = True
        try:
            self.lower(node, self._outermost_key, [None if t is None else values.get(t, t) for t in arguments])
        except Irregular:
            raise UnsupportedError("it runs no iteration, so the shapes inside it cannot be known").at(node) from None
        finally:
            self.builder.unrolls = False

    def _can_drive(self, node: Node) -> bool:
        """A plan of a body would not hand on the states that training updates."""
        trains = self.options.training
        if trains is None:
            trains = any(inner.training for inner in node.inside())
        is_plain = not (node.operator.differentiates or node.operator.converts(node.attrs))
        return self.drives and is_plain and not trains

    def _answer(self, tensors: Sequence[Tensor]) -> list[Array]:
        assert self._asker is not None
        found = []
        for tensor in tensors:
            question, self._asked = (self._asker, self._asked), self._asked + 1
            if tensor.value.constant:
                found.append(elements(tensor.value.constant))
            elif tensor.builder is not self.builder:
                raise Irregular
            elif question in self.answers or tensor.value in self._answered:
                answer = self.answers[question] if question in self.answers else self._answered[tensor.value]
                self.answers[question] = self._answered[tensor.value] = answer
                found.append(answer)
            else:
                self.questions[question] = tensor
        if len(found) < len(tensors):
            raise Unanswered
        return found

    def _outermost_key(self, ordinal: int) -> Tensor:
        if STREAM not in self.inputs:
            self.inputs[STREAM] = self.builder.input(STREAM.type, STREAM.name)
        return core.fold_key(self.inputs[STREAM][0], self.inputs[STREAM][1] + ordinal)


DRIVE = 1 << 32
"""The number of the request that a run drive a node itself. If the node comes back to be lowered, it could not."""
_INTERPRETED = DRIVE + 1  # Numbers the requests of a node's second attempt apart from those of its first.


def _unmistakable(operator: Primitive) -> Primitive:
    """Passes and backends know core operators by name, so a user's own of the same name gets another."""
    is_namesake = operator.dialect != "core" and operator.name in CORE
    return replace(operator, name=f"{operator.dialect} {operator.name}") if is_namesake else operator


def _fold_path(keys: Keys, path: Sequence[int]) -> Tensor:
    key = keys(path[0])
    for number in path[1:]:
        key = core.fold_key(key, number)
    return key


def _body_key(call_key: Callable[[], Tensor], body: int, counter: Tensor | None, ordinal: int) -> Tensor:
    return core.fold_key(core.fold_key(core.fold_key(call_key(), body), 0 if counter is None else counter), ordinal)


def lower(
    nodes: Iterable[Node],
    known: Known,
    outputs: Sequence[Value],
    options: Options,
    answers: Mapping[Question, Array] | None = None,
    drives: bool = False,
) -> Lowered:
    """Lower as many of ``nodes`` as can be, given the types or the values of what they read."""
    lowering = Lowering(options, answers)
    lowering.drives = drives
    with lowering.builder as builder, numpy_silenced():  # Once, and not for each constant.
        lowering.give(known)
        remaining = [node for node in nodes if not lowering.attempt(node)]
        needed = dict.fromkeys([*outputs, *(value for node in remaining for value in node.inputs)])
        needed.update(dict.fromkeys(options.counters if remaining else ()))
        available = {value: tensor for value in needed if (tensor := lowering.tensor(value)) is not None}
    constants = {value: t.value.constant for value, t in available.items() if remaining and t.value.constant}
    results = {value: tensor for value, tensor in available.items() if value not in constants}
    updates = {
        value: builder.updates[tensor]
        for value, tensor in lowering.tensors.items()
        if tensor in builder.updates and value.producer is None and not (value.graph and value.graph.parent)
    }
    return Lowered(
        builder.finish([*results.values(), *updates.values(), *lowering.questions.values()]),
        tuple(lowering.inputs),
        tuple(results),
        tuple(updates),
        tuple(lowering.questions),
        tuple(remaining),
        constants,
        lowering.answers,
        lowering.errors,
        lowering.types,
    )
