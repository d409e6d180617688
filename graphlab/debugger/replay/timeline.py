"""Every position of a debugged run: the start, the forward pass and then the backward pass, up to any failure."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice

from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.gradients import Gradients
from graphlab.debugger.replay.itinerary import Itinerary, Stop, iterations_of, missing_level
from graphlab.debugger.replay.nesting import Iteration, iteration_title
from graphlab.ir import limits
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Phase
from graphlab.ir.origins import origin_of
from graphlab.ir.types import Array


@dataclass(frozen=True, repr=False)
class Position:
    """Just after ``node`` has run, in one iteration and phase. At the start it is the first node, yet to run."""

    node: Node
    iteration: Iteration = ()
    phase: Phase = "forward"
    is_start: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.node.is_pytorch:
            object.__setattr__(self, "phase", self.node.phase)

    @property
    def is_gradient(self) -> bool:
        """Whether graphlab's own backward pass is at the node. One that PyTorch ran has nodes of its own."""
        return self.phase != "forward" and not self.node.is_pytorch

    def __str__(self) -> str:
        place = self.node.title + f", {iteration_title(self.iteration)}" * bool(self.iteration)
        return f"the start, before {place}" if self.is_start else place + f", {self.phase}" * (self.phase != "forward")

    def __repr__(self) -> str:
        return f"<Position at {self}>"


class Timeline:
    """A sequence of positions that is never listed. Asking for its length runs the graph to the end."""

    def __init__(self, execution: Execution, heads: Sequence[Array | None] | None) -> None:
        self.execution, self.nesting = execution, execution.nesting
        self.gradients = None if heads is None else Gradients(execution, heads)
        self._forward = Itinerary(execution)
        self._backward_failure: tuple[Position, GraphlabError] | None = None
        self._is_finished = False

    def running(self) -> AbstractContextManager[None]:
        return self.execution.player.running()

    @property
    def start(self) -> Position | None:
        nodes = self.nesting.graph.nodes
        return Position(nodes[0], is_start=True) if nodes else None

    @property
    def failure(self) -> tuple[Position, GraphlabError] | None:
        """Where the run is known to end, and why."""
        failure = self.execution.failure
        return (Position(failure.node, failure.iteration), failure.error) if failure else self._backward_failure

    def rank(self, position: Position) -> tuple[int, ...]:
        """A key that sorts positions."""
        if position.is_start:
            return (0,)
        rank = self.nesting.rank(position.node, position.iteration)
        return (1, *rank) if not position.is_gradient else (2, *(-number for number in rank))

    def has(self, position: Position) -> bool:
        """Whether a run that does not fail comes to ``position``."""
        if position.is_gradient and position.node not in self._backward:
            return False
        return position.is_start or not missing_level(self.execution, position.node, position.iteration)

    def after(
        self,
        position: Position,
        depth: int = limits.NESTING,
        nodes: Collection[Node] | None = None,
        prefixes: Sequence[Iteration] = ((),),
    ) -> Iterator[Position]:
        """The positions that follow, within at most ``depth`` bodies. It may skip all but those of ``nodes``."""
        stop: Stop | None = None if position.is_start else (position.node, position.iteration)
        if not position.is_gradient:
            forward = self._forward if nodes is None else Itinerary(self.execution, nodes, prefixes)
            yield from (Position(*found) for found in forward.walk(stop, depth=depth))
            stop = None
        if self.gradients and self.execution.finish():
            backward = self._backward
            if nodes is not None:
                backward = Itinerary(self.execution, [node for node in nodes if node in backward], prefixes)
            yield from (Position(*found, "backward") for found in backward.walk(stop, True, depth))

    def backward_positions(self) -> Iterator[Position]:
        return (Position(*stop, "backward") for stop in self._backward.walk(reverse=True))

    def before(self, position: Position | None) -> Position | None:
        """The position just before this one or, for ``None``, the last."""
        stop = (position.node, position.iteration) if position else None
        if position and position.is_start:
            return position
        if self.gradients and (position is None or position.is_gradient):
            if found := next(self._backward.walk(stop), None):
                return Position(*found, "backward")
            stop = None
        found = next(self._forward.walk(stop, reverse=True), None)
        return Position(*found) if found else self.start

    def reach(self, position: Position | None) -> Position | None:
        """Run as far as ``position``, or to the end. It gives that position, or the failure that comes first."""
        if position and not position.is_gradient:
            if not position.is_start:
                self.execution.reach(position.node, position.iteration)
        elif self.execution.finish() and self.gradients and not (self.failure or self._is_finished):
            try:
                if position:
                    self.gradients.player.run_through(position.node, position.iteration, "backward")
                else:
                    self.gradients.player.finish()
                    self._is_finished = True
            except GraphlabError as error:
                self._fail_backward(error)
        return self.until_failure(position)

    def until_failure(self, position: Position | None) -> Position | None:
        failure = self.failure
        return failure[0] if failure and (not position or self.rank(failure[0]) <= self.rank(position)) else position

    def results(self, position: Position) -> list[Array]:
        """The outputs of the node at a position, or their gradients. There are none if it fails."""
        node, iteration = position.node, position.iteration
        try:
            if position.is_gradient and self.gradients:
                found = [self.gradients.computed(value, iteration) for value in node.outputs]
                return [held.array for held in found if held]
            return [self.execution.value(value, iteration).array for value in node.outputs]
        except GraphlabError:
            self.reach(position)
            return []

    def interrupted(self) -> Position | None:
        """The last position before the step that an interruption stopped."""
        forward = self.execution.player
        backward = self.gradients and self.gradients.started
        for player in (forward, backward):
            if player and (stopped := player.take_stop()) and stopped[0].origin:
                node, iteration = origin_of(stopped[0]), stopped[1]
                is_its_own_pass = (player is forward) == (stopped[0].phase == "forward")
                if is_its_own_pass and len(iteration) == len(self.nesting.loops(node)):
                    return self.before(Position(node, iteration, stopped[0].phase))
        return None

    @cached_property
    def _backward(self) -> Itinerary:
        try:
            return Itinerary(self.execution, self.gradients.nodes if self.gradients else ())
        except GraphlabError as error:
            return Itinerary(self.execution, [self._fail_backward(error).node])

    def _fail_backward(self, error: GraphlabError) -> Position:
        """An error that was met in planning lies at the node's last iteration, where the backward pass meets it."""
        node, iteration = error.node, error.iteration
        if node is None or node not in self.nesting.index:
            raise error
        if len(iteration) != len(self.nesting.loops(node)):
            last = max(iterations_of(self.execution, node), default=None)
            node, iteration = (self.nesting.outermost(node), ()) if last is None else (node, last)
        self._backward_failure = Position(node, iteration, "backward"), error
        return self._backward_failure[0]

    def __len__(self) -> int:
        with self.running():
            self.reach(None)
            return self._length()

    @property
    def known_length(self) -> int | None:
        """The length, unless counting takes a run. A failure that has yet to be met will shorten it."""
        is_planned = self._has_fixed_course and not (self.gradients and not self.execution.run.is_last_stretch)
        with self.running():
            return self._length() if is_planned or self.execution.is_over else None

    @cached_property
    def _has_fixed_course(self) -> bool:
        return self.execution.has_fixed_course()

    def _length(self) -> int:
        if failure := self.failure:
            return self.index(failure[0]) + 1
        return bool(self.start) + len(self._forward) + len(self._backward)

    def index(self, position: Position) -> int:
        if position.is_start:
            return 0
        with self.running():
            if not position.is_gradient:
                return 1 + self._forward.index(position.node, position.iteration)
            return len(self._forward) + len(self._backward) - self._backward.index(position.node, position.iteration)

    def __getitem__(self, index: int) -> Position:
        return self.at(range(len(self))[index])

    def at(self, index: int) -> Position:
        """The position with an index below ``known_length``."""
        with self.running():
            if not index and self.start:
                return self.start
            if index <= len(self._forward):
                return Position(*self._forward[index - 1])
            return Position(*self._backward[len(self._forward) + len(self._backward) - index], "backward")

    def __iter__(self) -> Iterator[Position]:
        if self.start:
            yield from islice(chain([self.start], self.after(self.start)), len(self))
