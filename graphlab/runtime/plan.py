"""Plans, which settle everything ahead for each set of input types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from graphlab.backends import backend_for
from graphlab.backends.base import Backend
from graphlab.ir.constant import Constant
from graphlab.ir.copying import needed_nodes
from graphlab.ir.display import Displayable
from graphlab.ir.errors import InputError, LimitError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.process import collector_paused
from graphlab.ir.types import Array, TensorType
from graphlab.ops.control import COUNTER
from graphlab.ops.registry import Primitive
from graphlab.ops.stream import current_stream
from graphlab.passes.differentiate import differentiate
from graphlab.passes.lower import Options, Question, lower
from graphlab.passes.pytorch_modes import check_mode, needs_differentiating
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.inputs import feeds_for
from graphlab.runtime.run import Run
from graphlab.runtime.sized.planner import SizedPlanner
from graphlab.runtime.stretch import Stretch

Feeds: TypeAlias = Mapping[Value, Array]
"""An array for each input, and for each parameter that is overridden."""


class Plan(Displayable):
    """A graph compiled for a backend. Call it with inputs, from any number of threads.

    It plans once for each set of input types, or once for all where a size keeps changing, and prepares each weight
    once. A parameter that is fed is treated as an input.
    With ``wrt``, leaves that must be fed, its runs can also go backward from
    the ``seeded`` outputs, by default all that are floating-point. ``outputs`` replaces the graph's own,
    and with ``nodes`` only those run, on feeds for whatever they read. Inputs that are among ``constants`` are not fed.
    """

    def __init__(
        self,
        graph: Graph,
        backend: Backend,
        options: Options | None = None,
        *,
        threads: int | None = None,
        outputs: Sequence[Value] | None = None,
        wrt: Sequence[Value] | None = None,
        seeded: Sequence[bool] | None = None,
        nodes: Sequence[Node] | None = None,
        constants: Mapping[Value, Constant] | None = None,
    ) -> None:
        if threads is not None and (not isinstance(threads, int) or threads < 1):
            raise InputError(f"threads must be a positive number, not {threads!r}")
        check_mode(graph, options.training if options else None)
        if wrt is not None and nodes is None:
            needs_differentiating(graph)
        self.graph, self.backend, self.threads = graph, backend_for(graph, backend), threads
        self.options = replace(options or Options(), differentiable=wrt is not None)
        self.outputs = graph.output_values if outputs is None else tuple(outputs)
        self.wrt, self.seeded = wrt, seeded
        self._stretches: RecentCache[Stretch] = RecentCache(stretches=Stretch.with_following)
        self.constants = constants or {}
        self._bodies: RecentCache[Plan] = RecentCache()
        self._built = 0
        is_plain = wrt is None and not self.options.tolerant and backend.context.xp is np
        self.sized = SizedPlanner() if is_plain else None
        if nodes is not None:
            self.nodes = list(nodes)

    def __call__(self, inputs: Any = None) -> list[Array]:
        outputs = self.compute(feeds_for(self.graph, inputs))
        return list(map(as_returned, self.outputs, outputs)) if self._gives_tables else outputs

    @cached_property
    def _gives_tables(self) -> bool:
        return any(output.column_labels for output in self.outputs)

    def compute(self, feeds: Feeds, stream: tuple[int, int] | None = None) -> list[Array]:
        """The outputs, as the caller's own NumPy arrays. Sizes that keep changing become run-time arguments."""
        with self.start(feeds, stream) as run:
            if self.sized and (served := self.sized.run(self, feeds, run.stream)) is not None:
                return served
            built = self._built
            outputs = run.forward()
            if self.sized and built != self._built and not run.interpreted:
                self.sized.note(feeds, run.stretches[-1].lowered.answers)
            try:
                return list(map(self.backend.to_host, outputs))
            except MemoryError as error:
                raise LimitError(f"there is no memory for the outputs: {error}. Try a smaller batch") from None

    def start(self, feeds: Feeds, stream: tuple[int, int] | None = None) -> Run:
        """A run that has not begun. By default it draws as the graph's recording did, or else afresh."""
        return Run(self, feeds, stream or self.graph.stream or current_stream().take(self.graph.ordinals))

    def stretch(self, types: Mapping[Value, TensorType]) -> Stretch:
        """The first stretch for inputs of these types: the whole plan, unless a shape depends on data."""
        return self._stretches.get(
            tuple(types.items()), lambda: self._build(self.nodes, {**self.constants, **types}, {})
        )

    def of_body(self, body: Body, constants: Mapping[Value, Constant]) -> Plan:
        """The plan of a body that has no step in this one."""
        counters = self.options.counters + (Value("iteration", COUNTER),) * body.repeats
        options = replace(self.options, tolerant=False, counters=counters)
        make = partial(Plan, body.graph, self.backend, options, threads=self.threads, constants=constants)
        return self._bodies.get((body.graph, *constants.items()), make)

    def tolerant(self) -> Plan:
        """One that goes as far as it can. It calls the same plans of the bodies that have no step."""
        options = replace(self.options, tolerant=True)
        twin = Plan(self.graph, self.backend, options, threads=self.threads, outputs=self.outputs)
        twin._bodies = self._bodies
        return twin

    def is_planned_for(self, feeds: Feeds) -> bool:
        """Whether it holds a whole plan for these very sizes."""
        stretch = self._stretches.peek(tuple((leaf, TensorType.of(array)) for leaf, array in feeds.items()))
        return stretch is not None and not stretch.lowered.questions

    @cached_property
    def nodes(self) -> list[Node]:
        """Those that an output depends on, and those that have an effect or may update a state."""
        nodes = self.graph.nodes
        effects = [node for node in nodes if isinstance(node.operator, Primitive) and node.operator.has_effect]
        return needed_nodes(nodes, [*self.outputs, *(value for node in effects for value in node.outputs)])

    @collector_paused
    def _build(
        self, nodes: Sequence[Node], known: Mapping[Value, TensorType | Constant], answers: Mapping[Question, Array]
    ) -> Stretch:
        self._built += 1
        lowered = lower(nodes, known, self.outputs, self.options, answers, drives=True)
        graph = lowered.graph
        if self.wrt is not None and not lowered.remaining and nodes is self.nodes:
            wanted, seeded = set(self.wrt), set(self.seeded_outputs)
            is_seeded = [value in seeded for value in lowered.results]
            is_seeded += [False] * (len(graph.output_values) - len(is_seeded))
            graph = differentiate(graph, [value in wanted for value in lowered.inputs], is_seeded)
        with self.backend.running(self.threads):
            return Stretch(lowered, graph, self.backend)

    @property
    def seeded_outputs(self) -> list[Value]:
        return [value for index, value in enumerate(self.outputs) if self.seeded is None or self.seeded[index]]

    def following(
        self, stretch: Stretch, carried: Feeds, answers: Sequence[Array], done: Sequence[Node] = ()
    ) -> Stretch:
        """The stretch that comes after ``stretch``, given the answers to its questions.

        The nodes that are ``done`` have been driven, and their outputs are ``carried`` unless they failed.
        """
        lowered = stretch.lowered

        def build() -> Stretch:
            known: dict[Value, TensorType | Constant] = dict(lowered.constants)
            known.update((value, TensorType.of(array)) for value, array in carried.items())
            remaining = [node for node in lowered.remaining if node not in done]
            answered = dict(zip(lowered.questions, answers, strict=True))
            return self._build(remaining, known, {**lowered.answers, **answered})

        made = [TensorType.of(carried[value]) for node in done for value in node.outputs if value in carried]
        failed = [node for node in done if not all(value in carried for value in node.outputs)]
        return stretch.following.get((*(answer.tobytes() for answer in answers), *done, *made, *failed), build)

    def whole(self, last: Stretch, types: Mapping[Value, TensorType]) -> Stretch:
        """One stretch for the whole graph, on inputs whose run ended in ``last``."""
        return last.following.get("whole", lambda: self._build(self.nodes, types, last.lowered.answers))

    @property
    def _all_stretches(self) -> list[Stretch]:
        return [later for stretch in self._stretches.values() for later in stretch.with_following()]

    def __del__(self) -> None:
        """The graph goes last, so that the collection which it asks for finds the stretches too."""
        _graph = vars(self).get("graph")
        vars(self).clear()

    def __repr__(self) -> str:
        return f"<Plan on {self.backend.name} for {self.graph!r}>"


def as_returned(output: Value, array: Array) -> Any:
    """An output as its caller gets it: the array, or a dictionary for each row of a labelled table."""
    labels = output.column_labels
    return [dict(zip(labels, row, strict=True)) for row in array.tolist()] if labels else array
