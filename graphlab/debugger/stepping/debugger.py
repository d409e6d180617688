"""The debugger: a position in a run, the ways to move it, and the values around it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from graphlab.debugger.replay.edits import Edit
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.nesting import Address
from graphlab.debugger.replay.recorded_backward import recorded_gradient
from graphlab.debugger.replay.store import Held
from graphlab.debugger.replay.timeline import Position, Timeline
from graphlab.debugger.stepping.addressing import as_iteration, as_phase, check_heeded, reached_iteration, replacement
from graphlab.debugger.stepping.breakpoints import Breakpoint, make_breakpoint
from graphlab.debugger.stepping.guards import check_guards
from graphlab.debugger.stepping.history import History
from graphlab.debugger.summary import Summary, summarize
from graphlab.dialects.aten.roles import gradient_link
from graphlab.ir import limits
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.graph import NodeLike
from graphlab.ir.node import Phase, Value
from graphlab.ir.phrases import counted
from graphlab.ir.types import Array
from graphlab.runtime.plan import as_returned

IterationLike = int | Sequence[int]


class Debugger(Displayable):
    """A run that is paused between calls. Every move returns the new ``position``.

    A move that meets a failing operator, or Ctrl-C, pauses there and raises nothing: see ``error``.
    """

    def __init__(self, execution: Execution, heads: Sequence[Array | None] | None = None) -> None:
        self.graph, self.backend, self.backward = execution.plan.graph, execution.plan.backend.name, heads is not None
        self._heads = heads
        self.made_up: Collection[Value] = ()
        """The inputs for which random ones stand in."""
        self._timelines = [Timeline(execution, heads)]
        self._position = self.timeline.start
        self._breakpoints: list[Breakpoint] = []
        self._listeners: list[Callable[[], object]] = []
        self._stepped_from: dict[Position | None, Position] = {}

    @property
    def position(self) -> Position | None:
        """Its ``node``, ``iteration`` and ``phase``. It is ``None`` once the run has finished."""
        return self._position

    @property
    def timeline(self) -> Timeline:
        """Every position, in order."""
        return self._timelines[-1]

    @property
    def index(self) -> int:
        """The position's place in the timeline. Once finished, it is the timeline's length."""
        return len(self.timeline) if self._position is None else self.timeline.index(self._position)

    @property
    def error(self) -> GraphlabError | None:
        """Why the run cannot go on from this position."""
        failure = self.timeline.failure
        return failure[1] if failure and failure[0] == self._position else None

    @property
    def breakpoints(self) -> tuple[Breakpoint, ...]:
        return tuple(self._breakpoints)

    @property
    def edits(self) -> tuple[Edit, ...]:
        """Those in force, oldest first."""
        return self._execution.edits

    @property
    def outputs(self) -> list[Array]:
        """The graph's outputs. It runs to the end, past any breakpoint, or raises the error that it meets."""
        with self.timeline.running():
            self._pause(self.timeline.reach(None))
        return list(map(as_returned, self.graph.output_values, self._execution.outputs()))

    @property
    def _execution(self) -> Execution:
        return self.timeline.execution

    def on_change(self, listener: Callable[[], object]) -> Callable[[], None]:
        """Call ``listener()`` whenever the position, breakpoints or edits change. Call the result to stop."""
        self._listeners.append(listener)
        return lambda: self._listeners.remove(listener) if listener in self._listeners else None

    def break_at(
        self,
        node: NodeLike | None = None,
        op: str | None = None,
        line: int | None = None,
        iteration: IterationLike | None = None,
        when: Callable[[Array], Any] | None = None,
        *,
        phase: Phase | None = None,
    ) -> Breakpoint:
        """Have ``resume`` stop just after each node that meets all of these.

        An ``iteration`` of an outer loop covers the loops inside it. ``when`` is asked of each of the node's
        outputs and, in the backward pass, of their gradients. If it gives an array, any true element stops the run.
        """
        found = None if node is None else self.graph.node(node)
        phase = phase and as_phase(phase, self.graph)
        made = make_breakpoint(self._execution.nesting, found, op, line, as_iteration(iteration), phase, when)
        self._breakpoints.append(made)
        self._changed()
        return made

    def clear(self, breakpoint: Breakpoint | None = None, *, node: NodeLike | None = None) -> None:
        """Remove a breakpoint, or all of them. With ``node``, they only cease to stop there."""
        if not isinstance(breakpoint, Breakpoint | None):
            raise InputError(f"expected one of the breakpoints that break_at gave, not {breakpoint!r}")
        chosen = [found for found in self._breakpoints if breakpoint in (None, found)]
        if node is not None:
            spared = self.graph.node(node)
            for found in chosen:
                found.spare(spared)
            chosen = [found for found in chosen if not found.nodes]
        self._breakpoints = [kept for kept in self._breakpoints if kept not in chosen]
        self._changed()

    def resume(self) -> Position | None:
        """Run to the next breakpoint, or to the end."""
        nodes = {node for breakpoint in self._breakpoints for node in breakpoint.nodes}
        prefixes = [breakpoint.iteration for breakpoint in self._breakpoints]
        self._stepped_from.clear()
        return self._move(
            lambda here: self.timeline.after(here, nodes=nodes, prefixes=prefixes) if nodes else iter(()), self._breaks
        )

    def step(self) -> Position | None:
        """Go to the next node, over any loop, branch or fused subgraph."""
        return self._step(self._depth())

    def step_into(self) -> Position | None:
        """Go to the next node, inside any loop, branch or fused subgraph."""
        return self._step(limits.NESTING)

    def step_out(self) -> Position | None:
        """Leave the innermost loop, branch or fused subgraph. Outside any, run to the end."""
        self._stepped_from.clear()
        return self._move(lambda here: self.timeline.after(here, self._depth() - 1))

    def step_back(self) -> Position | None:
        """Go to the position before this one, or back over what ``step`` has just stepped over."""
        with self.timeline.running():
            return self._pause(self._stepped_from.pop(self._position, None) or self.timeline.before(self._position))

    def seek(self, where: int | NodeLike, iteration: IterationLike = (), phase: Phase = "forward") -> Position | None:
        """Go to an index of the timeline, or to a node in an iteration."""
        timeline = self.timeline
        with timeline.running():
            if isinstance(where, int | np.integer):
                length = timeline.known_length or len(timeline)
                target = timeline.at(int(where)) if 0 <= where < length else None
                if not 0 <= where <= length or (timeline.reach(target) != target and where > len(timeline)):
                    raise InputError(f"there is no position {where}: the timeline has {len(timeline):,}")
            else:
                node = self.graph.node(where)
                target = Position(
                    node, reached_iteration(self._execution, node, iteration), as_phase(phase, self.graph)
                )
                if not timeline.has(target):
                    raise InputError(f"this run has no {phase} pass through it").at(node)
            self._stepped_from.clear()
            return self._pause(timeline.reach(target))

    def value(self, node: NodeLike, iteration: IterationLike = (), output: int = 0) -> Array:
        """A node's output, an input or a parameter, past or future. The position stays where it is."""
        return self._execution.owned(self._held(node, iteration, output).array)

    def gradient(self, node: NodeLike, iteration: IterationLike = (), output: int = 0) -> Array:
        """The gradient of what ``value`` gives."""
        return self._execution.owned(self._held(node, iteration, output, "backward").array)

    def summary(
        self, node: NodeLike, iteration: IterationLike = (), output: int = 0, *, phase: Phase = "forward"
    ) -> Summary:
        """The range, histogram and NaNs of a value or, for the backward ``phase``, of its gradient."""
        return summarize(self._held(node, iteration, output, phase).array)

    def is_recomputed(
        self, node: NodeLike, iteration: IterationLike = (), output: int = 0, *, phase: Phase = "forward"
    ) -> bool:
        """Whether no step of the plan stores this value, so that NumPy computed it from the node's real inputs."""
        return self._held(node, iteration, output, phase).recomputed

    def history(self, node: NodeLike, output: int = 0) -> History:
        """A value in every iteration that computes it, as a sequence of arrays."""
        return History(self._execution, self.graph.value(node, output))

    def inputs(self, node: NodeLike | None = None, iteration: IterationLike = ()) -> list[Array | None]:
        """What a node reads, by default the one at the position. A label that was left out is ``None``."""
        if node is None:
            if self._position is None:
                raise InputError("the run has finished, so name the node whose inputs you want")
            node, iteration = self._position.node, self._position.iteration
        execution, found = self._execution, self.graph.node(node)
        with self.timeline.running():
            arrays = execution.inputs(found, reached_iteration(execution, found, iteration))
        return [None if array is None else execution.owned(array) for array in arrays]

    def trips(self, loop: NodeLike, iteration: IterationLike = ()) -> int:
        """How many iterations a loop runs, in this iteration of the loops around it."""
        node = self.graph.node(loop)
        if not (node.bodies and node.bodies[0].repeats):
            raise InputError("it is not a loop").at(node)
        return self._execution.trips(node, reached_iteration(self._execution, node, iteration))

    def set_value(self, node: NodeLike, array: Any, iteration: IterationLike = (), output: int = 0) -> None:
        """Replace a value. All that follows is computed from it, and all that came before stays as it was."""
        value, numbers = self._execution.nesting.uncaptured(*self._address(node, iteration, output))
        if holder := self._execution.nesting.converted.get(value):
            raise InputError(f"it makes {value.name!r} from its own inputs, so set one of those").at(holder)
        edit = Edit(value, numbers, replacement(value, self._held(value, numbers, 0).array, array))
        edited = self._execution.edited(edit)
        check_heeded(edited, value, numbers)
        self._switch([*self._timelines, Timeline(edited, self._heads)])

    def undo(self) -> None:
        """Take back the last ``set_value``."""
        if not self.edits:
            raise InputError("there is no edit to undo")
        self._switch(self._timelines[:-1])

    def _address(self, node: NodeLike, iteration: IterationLike, output: int) -> Address:
        value = self.graph.value(node, output)
        return value, reached_iteration(self._execution, value, iteration)

    def _held(self, node: NodeLike, iteration: IterationLike, output: int, phase: Phase = "forward") -> Held:
        gradients = self.timeline.gradients
        if as_phase(phase, self.graph) == "backward" and self.graph.is_pytorch:
            with self.timeline.running():
                value = self._address(node, iteration, output)[0]
                link = gradient_link(value)
                for maker in (x for x in self.graph.nodes if link and x.name == link[0]):
                    check_guards(self._execution, maker, ())
                return recorded_gradient(self._execution, value)
        if phase == "backward" and not gradients:
            raise InputError("there are no gradients: start the debugger with backward=True")
        with self.timeline.running():
            value, numbers = self._address(node, iteration, output)
            if phase == "backward" and gradients:
                return gradients.gradient(value, numbers)
            check_guards(self._execution, value, numbers)
            held = self._execution.value(value, numbers)
        if held.array is None:
            raise InputError(f"the label {value.name!r} was not given")
        return held

    def _switch(self, timelines: list[Timeline]) -> None:
        """Stay in place, unless the edit changed the course of the run so that it does not come here."""
        timeline, position = timelines[-1], self._position
        with timeline.running():
            while position and not timeline.has(position):
                levels = timeline.nesting.levels(position.node)
                if not levels:
                    position = timeline.before(position)
                    break
                outer = position.iteration[: len(position.iteration) - levels[-1].repeats]
                position = Position(levels[-1].holder, outer, position.phase)
            position = timeline.until_failure(position)
        self._timelines = timelines
        self._stepped_from.clear()
        self._pause(position)

    def _depth(self) -> int:
        return len(self._execution.nesting.levels(self._position.node)) if self._position else 0

    def _step(self, depth: int) -> Position | None:
        origin = self._position
        landing = self._move(lambda here: self.timeline.after(here, depth))
        self._stepped_from.pop(landing, None)
        if origin and origin != landing and any(place and place.node.bodies for place in (origin, landing)):
            self._stepped_from[landing] = origin
        return landing

    def _move(
        self,
        candidates: Callable[[Position], Iterator[Position]],
        stops_at: Callable[[Position], bool] = lambda position: True,
    ) -> Position | None:
        """Go to the first of the candidates that it stops at, or else to the end."""
        timeline, passed = self.timeline, self._position
        if passed is None or self.error:
            return passed
        timeline.interrupted()
        target: Position | None = passed
        try:
            with timeline.running():
                for target in candidates(passed):
                    if timeline.until_failure(target) is not target or stops_at(target):
                        break
                    passed = target
                else:
                    target = None
                passed = timeline.reach(target)
        except KeyboardInterrupt:
            # Nothing is skipped: the pause lies before the first candidate that has not been dealt with.
            paused = timeline.interrupted()
            if passed and paused and timeline.rank(passed) < timeline.rank(paused):
                passed = paused if target is None or timeline.rank(paused) < timeline.rank(target) else passed
        finally:
            self._pause(passed)
        return passed

    def _breaks(self, position: Position) -> bool:
        covering = [breakpoint.when for breakpoint in self._breakpoints if breakpoint.covers(position)]
        conditions = [when for when in covering if when is not None]
        if len(conditions) < len(covering) or not covering:
            return bool(covering)
        for array in self.timeline.results(position):
            for when in conditions:
                try:
                    if np.any(when(self._execution.owned(array))):
                        return True
                except Exception as error:
                    message = f"a breakpoint's condition raised {type(error).__name__} at {position}: {error}"
                    raise InputError(message).at(position.node) from error
        return False

    def _pause(self, position: Position | None) -> Position | None:
        self._position = position
        self._changed()
        return position

    def _changed(self) -> None:
        for listener in list(self._listeners):
            listener()

    def __repr__(self) -> str:
        if error := self.error:
            return f"<Debugger stopped at {self._position} by {type(error).__name__}: {error.message}>"
        state = "finished" if self._position is None else f"paused at {self._position}"
        return f"<Debugger {state}" + f", with {counted(len(self.edits), 'edit')}" * bool(self.edits) + ">"
