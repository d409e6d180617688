"""One run of a plan that can be wound to any of the user's nodes, at any iteration, and read there."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from graphlab.debugger.replay.cursor import Cursor
from graphlab.debugger.replay.nesting import Iteration, Nesting
from graphlab.debugger.replay.origin_index import Home, OriginIndex, index_of
from graphlab.debugger.replay.store import Held, Memory
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Origin, Phase, Value
from graphlab.ir.types import Array, TensorType
from graphlab.passes.lower import Lowered
from graphlab.runtime.driven import Driven
from graphlab.runtime.frame import Frame
from graphlab.runtime.run import Run

T = TypeVar("T")


@dataclass(eq=False)
class _Stage:
    """A stretch of the run. ``later`` are the nodes that wait for its answers."""

    lowered: Lowered
    frame: Frame
    index: OriginIndex
    later: frozenset[Node]
    interpreted: Collection[Node]
    key: object
    cursor: Cursor | None = None


class Player:
    """Takes over a run that has begun. Whatever a step raises passes through, and the player stays usable."""

    def __init__(self, run: Run, nesting: Nesting, memory: Memory) -> None:
        self.run, self._nesting, self._memory = run, nesting, memory
        self._stop: tuple[Node, Iteration] | None = None
        self._stages: list[_Stage] = []
        self._drivers: dict[Node, Driven | None] = {}
        self._key = object()
        self._is_running = False
        self._blocked: GraphlabError | None = None
        weakref.finalize(self, run.close)

    @contextmanager
    def running(self) -> Iterator[None]:
        """The backend's setting. It is entered once for any number of moves made inside."""
        if self._is_running:
            yield
            return
        with self.run.plan.backend.running(self.run.plan.threads):
            self._is_running = True
            try:
                yield
            finally:
                self._is_running = False

    def take_stop(self) -> tuple[Node, Iteration] | None:
        """The core node that was running, or about to, if an exception has come since this was last asked."""
        stop, self._stop = self._stop, None
        return stop

    def index(self, thing: Node | Value) -> OriginIndex:
        return self._stage(thing).index

    def interprets(self, thing: Node | Value) -> bool:
        """Whether it is, or lies in, control flow that has no step. To find that out does not run it."""
        return self._waiting_for(thing) is not None

    def driver(self, thing: Node | Value) -> Driven | None:
        """Of the control flow that it is or lies in, if the run calls plans of its bodies."""
        node, stage = self._waiting_for(thing) or (None, None)
        if node is None or stage is None:
            return None
        if node not in self._drivers:
            driven = Driven(self.run, node, stage.lowered.constants)
            self._drivers[node] = driven if node in stage.lowered.driven else None
        return self._drivers[node]

    def _waiting_for(self, thing: Node | Value) -> tuple[Node, _Stage] | None:
        levels, number = self._nesting.levels(thing), 0
        node = levels[0].holder if levels else thing
        while isinstance(node, Node) and node.bodies:
            if node in (stage := self._numbered(number)).interpreted:
                return node, stage
            if node not in stage.later:
                break
            number += 1
        return None

    def type(self, value: Value) -> TensorType | None:
        return self._stage(value).lowered.types.get(value)

    def read(
        self, origin: Origin, iteration: Iteration, keep: bool = True, part: Callable[[Array], Array] | None = None
    ) -> Held | None:
        """A copy of a value or gradient, or of a ``part`` of it, if a step stores it.

        With ``keep`` it is remembered, as are those made just before.
        """
        if part is None and (held := self._memory.tensors.get((self._key, origin, iteration))):
            return held
        stage = self._stage(origin.value)
        home = stage.index.values.get(origin)
        if home is None:
            return None

        def copy(cursor: Cursor) -> Held:
            assert home.value is not None
            if not cursor.holds(home.value):
                cursor.go(home.steps, self._keeper(stage) if keep else None)
            if part:
                return Held(home.copied(part(cursor.frame.array(home.value)), "C"))
            return self._copy(origin, cursor, home, keep)

        return self._within(stage, home, iteration, copy)

    def run_through(self, node: Node, iteration: Iteration, phase: Phase) -> None:
        """Run at least as far as the node's last step."""
        stage = self._stage(node)
        if home := stage.index.nodes.get((node, phase)):
            keeper = self._keeper(stage)
            self._within(stage, home, iteration, lambda at: at.go(home.steps, keeper) if at.done < home.steps else None)

    def enters(self, holder: Node, number: int, iteration: Iteration) -> bool:
        """Whether a body of one of the index's ``controls`` runs in this iteration."""
        stage = self._stage(holder)
        home, _ = stage.index.controls[holder]
        return bool(self._within(stage, Home((*home.route, (home.steps - 1, number)), 0), iteration, lambda _: True))

    def trips(self, loop: Node, iteration: Iteration) -> int:
        """How often the step of one of the index's ``controls`` runs."""
        stage = self._stage(loop)
        home, core = stage.index.controls[loop]

        def count(cursor: Cursor) -> int:
            if not cursor.holds(core.outputs[-1]):
                cursor.go(home.steps)
            return int(cursor.frame.array(core.outputs[-1]))

        return self._within(stage, home, iteration, count) or 0

    def finish(self) -> list[Array | None]:
        """Run to the end. The outputs stay in place until the next move."""
        stage = self._numbered(0)
        while stage.lowered.questions:
            stage = self._numbered(self._stages.index(stage) + 1)
        self._complete(stage)
        return [self.run.results.get(value) for value in self.run.plan.outputs]

    def _stage(self, thing: Node | Value) -> _Stage:
        levels = self._nesting.levels(thing)
        node = levels[0].holder if levels else thing if isinstance(thing, Node) else thing.producer
        number = 0
        while node in (stage := self._numbered(number)).later:
            number += 1
        return stage

    def _numbered(self, number: int) -> _Stage:
        if number == len(self._stages):
            if number == len(self.run.frames):
                self._proceed()
            stretch, frame = self.run.stretches[number], self.run.frames[number]
            later = frozenset(stretch.lowered.remaining if stretch.lowered.questions else ())
            index = index_of(stretch.program, self._nesting)
            self._stages.append(_Stage(stretch.lowered, frame, index, later, stretch.lowered.interpreted, object()))
        return self._stages[number]

    def _proceed(self) -> None:
        if self._blocked:
            raise self._blocked.with_traceback(None)
        try:
            self._complete(self._stages[-1])
            with self.running():
                self.run.proceed()
        except GraphlabError as error:
            self._blocked = error
            raise

    def _complete(self, stage: _Stage) -> None:
        self._within(stage, Home((), 0), (), lambda cursor: cursor.go(len(stage.frame.calls)))

    def _within(self, stage: _Stage, home: Home, iteration: Iteration, act: Callable[[Cursor], T]) -> T | None:
        """Do something with the cursor of the body that ``home`` is in, unless that never runs."""
        # The stage has no cursor during a move, so that an exception at any point leaves none half moved.
        root, stage.cursor = stage.cursor or Cursor(stage.frame, self._memory.checkpoints, stage.key), None
        try:
            with self.running():
                cursor = root.enter(home.route, iteration)
                result = act(cursor) if cursor else None
        except BaseException:
            self._stop = root.running()
            stage.cursor = root.salvage()
            raise
        stage.cursor = root
        return result

    def _keeper(self, stage: _Stage) -> Callable[[Cursor], None]:
        def keep(cursor: Cursor) -> None:
            for origin in stage.index.made.get((cursor.frame.program.graph, cursor.done), ()):
                home = stage.index.values[origin]
                if home.value and home.value.type.nbytes < self._memory.tensors.capacity:
                    self._copy(origin, cursor, home, True)

        return keep

    def _copy(self, origin: Origin, cursor: Cursor, home: Home, keep: bool) -> Held:
        assert home.value is not None
        key, store = (self._key, origin, cursor.iteration), self._memory.tensors
        held = store.get(key) or Held(home.copied(cursor.frame.array(home.value), "K"))
        if keep:
            store.put(key, held)
        return held
