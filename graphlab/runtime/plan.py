"""Plans, which settle everything ahead for each set of input types, and runs, which hold the buffers of one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np

from graphlab.backends import backend_for
from graphlab.backends.base import Backend
from graphlab.dialects.aten.modes import check_mode, needs_differentiating
from graphlab.ir.constant import Constant
from graphlab.ir.copying import needed_nodes
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError, InputError, LimitError, ShapeError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.process import collector_paused
from graphlab.ir.types import Array, Shape, TensorType
from graphlab.ops.control import COUNTER
from graphlab.ops.registry import Primitive
from graphlab.ops.stream import current_stream
from graphlab.passes.differentiate import differentiate
from graphlab.passes.lower import DRIVE, STREAM, Options, Question, lower
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.driven import Driven
from graphlab.runtime.frame import Frame, Observer
from graphlab.runtime.inputs import feeds_for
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
        return list(map(as_returned, self.outputs, self.compute(feeds_for(self.graph, inputs))))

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
        lowered = lower(nodes, known, self.outputs, self.options, answers, drives=self.backend.context.xp is np)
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


class Run:
    """One call of a plan. Its arrays lie in borrowed frames, and are valid until it is closed.

    To run the steps in some other way than ``forward`` does, call ``begin``, and ``proceed`` after each frame.
    """

    def __init__(self, plan: Plan, feeds: Feeds, stream: tuple[int, int]) -> None:
        self.plan, self.feeds, self.stream = plan, feeds, stream
        self.stretches: list[Stretch] = []
        self.frames: list[Frame] = []
        """One for each of the stretches that have begun."""
        self.results: dict[Value, Array] = {}
        self.updates: dict[Value, Array] = {}
        """The new values of state leaves. Whoever owns the state commits them."""
        self.errors: dict[Node, GraphlabError] = {}
        """The nodes that a tolerant plan had to leave out."""
        self._went_backward = False

    def forward(self, observer: Observer | None = None) -> list[Array]:
        """The outputs, on the device. A tolerant plan gives ``None`` for those that it could not reach."""
        plan = self.plan
        with plan.backend.running(plan.threads):
            self.begin()
            self._run_stretches(observer)
        return [self.results.get(value) for value in plan.outputs]

    def begin(self) -> None:
        """Borrow the first frame, and give it the inputs."""
        plan = self.plan
        types = {value: TensorType.of(array) for value, array in self.feeds.items()}
        self.close()
        self._open(plan.stretch(types), self.feeds)
        if plan.wrt is not None and not self.is_last_stretch:  # Find the shapes, then differentiate.
            self._run_stretches(None)
            whole = plan.whole(self.stretches[-1], types)
            self.close()
            self._open(whole, self.feeds)

    @property
    def is_last_stretch(self) -> bool:
        """Whether every shape is settled, so that no stretch follows those that have begun."""
        return not self.stretches[-1].lowered.questions

    @property
    def inputs(self) -> dict[Value, Array]:
        """The run's own copies of what it was fed."""
        copies = dict(zip(self.stretches[0].lowered.inputs, self.frames[0].inputs, strict=False))
        return {leaf: copies[leaf] for leaf in self.feeds}

    @property
    def interpreted(self) -> list[Node]:
        """The loops and branches met so far that have no step, because their shapes vary with the data."""
        return self.stretches[-1].lowered.interpreted

    def shape(self, value: Value) -> Shape | None:
        """The shape of one of the user's values, if it is settled before anything runs."""
        type = self.stretches[0].lowered.types.get(value)
        return type.shape if type else None

    def proceed(self) -> bool:
        """Once the last frame has run, borrow the next and give it its inputs, unless there is none."""
        stretch, frame = self.stretches[-1], self.frames[-1]
        count = len(stretch.lowered.questions)
        if count:
            answers = [self.plan.backend.to_host(answer) for answer in frame.outputs[-count:]]
            carried = dict(self.results)
            done = [node for node, n in stretch.lowered.questions if n == DRIVE and self._drive(node, carried)]
            self._open(self.plan.following(stretch, carried, answers, done), carried)
        return bool(count)

    def _drive(self, node: Node, carried: dict[Value, Array]) -> bool:
        """Add the node's outputs to ``carried``, unless only folding can run it, as with a ragged sequence."""
        driven = Driven(self, node, self.stretches[-1].lowered.constants)
        try:
            carried.update(zip(node.outputs, driven(carried), strict=True))
        except UnsupportedError:
            return False
        except GraphlabError as error:
            if not self.plan.options.tolerant:
                raise
            self.errors[node] = error
        return True

    def _open(self, stretch: Stretch, given: Feeds) -> None:
        backend, frame, lowered = self.plan.backend, stretch.borrow(), stretch.lowered
        for value, buffer in zip(lowered.inputs, frame.inputs, strict=False):
            backend.write(buffer, np.array(self.stream, np.uint64) if value is STREAM else given[value])
        outputs = iter(frame.outputs)
        results = dict(zip(lowered.results, outputs, strict=False))
        if not lowered.questions:
            results.update((value, backend.constant(held)) for value, held in lowered.constants.items())
        self.updates.update(zip(lowered.updated, outputs, strict=False))
        self.errors.update(lowered.errors)
        self.results = results
        self.stretches.append(stretch)
        self.frames.append(frame)

    def _run_stretches(self, observer: Observer | None) -> None:
        while True:
            self.frames[-1].launch(range(self.stretches[-1].pause), observer)
            if not self.proceed():
                return

    def backward(self, heads: Sequence[Array | None] | None = None, observer: Observer | None = None) -> list[Array]:
        """The gradients of the plan's ``wrt``, on the device. ``heads`` has one for each output; ``None`` is ones."""
        plan = self.plan
        assert plan.wrt is not None
        if self._went_backward or not self.frames:  # Going backward reuses the forward pass's memory.
            self.forward()
        if self.errors:
            raise next(iter(self.errors.values()))
        self._went_backward = True
        (stretch,), (frame,) = self.stretches, self.frames
        with plan.backend.running(plan.threads):
            self.write_heads(heads)
            frame.launch(range(stretch.pause, len(frame.calls)), observer)
        wanted = set(plan.wrt)
        leaves = [value for value in stretch.lowered.inputs if value in wanted]
        gradients = dict(zip(leaves, frame.outputs[len(frame.outputs) - len(leaves) :], strict=True))
        return [gradients[value] for value in plan.wrt]

    def write_heads(self, heads: Sequence[Array | None] | None) -> None:
        plan, totals = self.plan, dict[Value, Array]()
        (stretch,), (frame,) = self.stretches, self.frames
        heads = [None] * len(plan.outputs) if heads is None else heads
        check_heads(heads, [self.results[value].shape for value in plan.outputs])
        for index, (value, head) in enumerate(zip(plan.outputs, heads, strict=True)):
            if plan.seeded is None or plan.seeded[index]:
                head = np.ones((), np.float32) if head is None else head
                totals[value] = totals[value] + head if value in totals else head
        seeded = [value for value in stretch.lowered.results if value in totals]
        for value, buffer in zip(seeded, frame.inputs[len(stretch.lowered.inputs) :], strict=True):
            plan.backend.write(buffer, totals[value])

    def close(self) -> None:
        borrowed = zip(self.stretches, self.frames, strict=False)
        self.stretches, self.frames, self._went_backward = [], [], False
        for stretch, frame in borrowed:
            stretch.give_back(frame)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def as_returned(output: Value, array: Array) -> Any:
    """An output as its caller gets it: the array, or a dictionary for each row of a labelled table."""
    labels = output.column_labels
    return [dict(zip(labels, row, strict=True)) for row in array.tolist()] if labels else array


def check_heads(heads: Sequence[Array | None], shapes: Sequence[Shape | None]) -> None:
    """There must be a head gradient for each output, of its shape where both are given."""
    if len(heads) != len(shapes):
        raise InputError(f"there are {len(shapes)} outputs, but {len(heads)} head gradients")
    for index, (head, shape) in enumerate(zip(heads, shapes, strict=True)):
        if head is not None and shape is not None and head.shape != shape:
            raise ShapeError(f"head gradient {index} has shape {head.shape}, but its output has shape {shape}")
