"""One call of a plan, which holds the buffers and goes from stretch to stretch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from graphlab.ir.errors import GraphlabError, InputError, ShapeError, UnsupportedError
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, Shape, TensorType
from graphlab.passes.lower import DRIVE, STREAM
from graphlab.runtime.driven import Driven
from graphlab.runtime.frame import Frame, Observer
from graphlab.runtime.stretch import Stretch

if TYPE_CHECKING:
    from graphlab.runtime.plan import Feeds, Plan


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


def check_heads(heads: Sequence[Array | None], shapes: Sequence[Shape | None]) -> None:
    """There must be a head gradient for each output, of its shape where both are given."""
    if len(heads) != len(shapes):
        raise InputError(f"there are {len(shapes)} outputs, but {len(heads)} head gradients")
    for index, (head, shape) in enumerate(zip(heads, shapes, strict=True)):
        if head is not None and shape is not None and head.shape != shape:
            raise ShapeError(f"head gradient {index} has shape {head.shape}, but its output has shape {shape}")
