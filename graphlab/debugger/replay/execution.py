"""One forward run in the user's terms: any value at any iteration, which bodies ran, and where it failed.

A value is read from the step that stores it. Where none does, it is recomputed from its node's real inputs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np

from graphlab.debugger.replay.driven import DrivenBodies
from graphlab.debugger.replay.edits import Edit, Splice
from graphlab.debugger.replay.evaluation import Evaluator, evaluator_for, peek_stream
from graphlab.debugger.replay.interpreting import Course, body_inputs, interpret
from graphlab.debugger.replay.nesting import Address, Iteration, gives_its_bodies_results, is_recorded_backward
from graphlab.debugger.replay.player import Player
from graphlab.debugger.replay.store import DEFAULT_BUDGET, Held, Memory
from graphlab.dialects.aten.calls import shaped_like
from graphlab.dialects.aten.roles import recomputations
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Origin, Value
from graphlab.ir.types import Array, TensorType
from graphlab.runtime.cache import RecentCache
from graphlab.runtime.driven import Driven
from graphlab.runtime.plan import Feeds, Plan
from graphlab.runtime.run import Run

T = TypeVar("T")
_IN_HAND = 32
"""While one value is recomputed, so many of those it needs are held whatever the budget."""


@dataclass(frozen=True)
class Failure:
    error: GraphlabError
    node: Node
    iteration: Iteration


class Execution:
    """Nothing runs until it is asked for. One that has ``edits`` leaves all before the last to its ``earlier`` self."""

    def __init__(
        self,
        plan: Plan,
        feeds: Feeds,
        evaluator: Evaluator,
        memory: Memory,
        edits: tuple[Edit, ...] = (),
        earlier: Execution | None = None,
    ) -> None:
        self.plan, self.evaluator, self.memory, self.edits, self.earlier = plan, evaluator, memory, edits, earlier
        self.nesting = evaluator.nesting
        self.run = run = _begin(plan, feeds, evaluator.stream)
        self.feeds = run.feeds = run.inputs
        """The frame's own copies, so that the caller may go on to change the arrays it gave."""
        self.player = Player(run, self.nesting, memory)
        self.failure: Failure | None = None
        """The earliest failure that is known so far."""
        self.bodies = DrivenBodies(self.nesting, memory)
        self._edited = {(edit.value, edit.iteration): Held(edit.array) for edit in edits}
        self._courses: RecentCache[list[Course]] = RecentCache(1024)
        self._trips: dict[Node, tuple[Iteration, int]] = {}
        self._slice_types: dict[Value, TensorType] = {}
        self._is_finished = False
        self._cleared: tuple[int, ...] = ()
        self._key = object()

    @staticmethod
    def start(
        plan: Plan, feeds: Feeds, stream: tuple[int, int] | None = None, budget: int = DEFAULT_BUDGET
    ) -> Execution:
        """By default it draws what the plan's next run will."""
        return Execution(plan, feeds, evaluator_for(plan, stream or peek_stream(plan.graph)), Memory(budget))

    def edited(self, edit: Edit) -> Execution:
        plan, edits = self.plan, (*self.edits, edit)
        with self.player.running():
            repeated = [
                Edit(other, (), shaped_like(each.array, each.value, other))
                for each in edits
                for other in recomputations(each.value)
            ]
            options = replace(plan.options, tolerant=True, rewrite=Splice([*self._past_of(edit), *repeated, *edits]))
        plan = Plan(plan.graph, plan.backend, options, threads=plan.threads, outputs=plan.outputs)
        return Execution(plan, self.feeds, self.evaluator, self.memory, edits, self)

    def _past_of(self, edit: Edit) -> Iterator[Edit]:
        """The rows and states that the loops around an edit have made by then, as edits that keep them so.

        An edit cuts a fused step in every iteration, and a loop can magnify the change in rounding without limit.
        """
        for depth, loop in enumerate(self.nesting.loops(edit.value)):
            step, count = loop.bodies[0], edit.iteration[depth]
            results = step.graph.output_values
            stacked = set(step.results) - {port.update for port in step.ports}
            rows = dict.fromkeys(results[number] for number in sorted(stacked))
            for index in range(count) if rows else range(count)[-1:]:
                iteration = (*edit.iteration[:depth], index)
                for value in results if index == count - 1 else rows:
                    is_made_here = value.constant is None and self.nesting.uncaptured(value, iteration)[0] is value
                    read = self.value if self._maker(value, iteration).driver(value) else self._stored
                    if is_made_here and (held := read(value, iteration, False)) and not held.recomputed:
                        yield Edit(value, iteration, self.on_host(held.array))

    def value(self, value: Value, iteration: Iteration = (), keep: bool = True) -> Held:
        """A value in an iteration that runs. Its array is ``None`` for a label that was left out."""
        if held := self._stored(value, iteration, keep):
            return held
        in_hand: dict[Address, Held] = {}
        stack = [((value, iteration), self._derive(value, iteration))]
        with self.player.running():
            while stack:
                address, derivation = stack[-1]
                try:
                    needed = derivation.send(held) if held else next(derivation)
                except StopIteration as derived:
                    held = in_hand[address] = derived.value
                    stack.pop()
                    if len(in_hand) > _IN_HAND:
                        del in_hand[next(iter(in_hand))]
                    continue
                if not (held := in_hand.get(needed) or self._stored(*needed, keep)):
                    stack.append((needed, self._derive(*needed)))
        assert held is not None
        return held

    def inputs(self, node: Node, iteration: Iteration = ()) -> list[Array | None]:
        """The arrays that a node reads, on the host."""
        return [self.on_host(self.value(value, iteration).array) for value in node.inputs]

    def on_host(self, array: Array) -> Array:
        return array if array is None or isinstance(array, np.ndarray) else self.plan.backend.to_host(array)

    def owned(self, array: Array) -> Array:
        """A row-major copy on the host, for the caller to keep."""
        return np.array(array, order="C") if isinstance(array, np.ndarray) else self.plan.backend.to_host(array)

    def _stored(self, value: Value, iteration: Iteration, keep: bool) -> Held | None:
        value, iteration = self.nesting.uncaptured(value, iteration)
        if held := self._edited.get((value, iteration)):
            return held
        if value.producer is None and value not in self.nesting.ports:
            return Held(self.feeds[value] if value in self.feeds else value.constant and value.constant.array())
        maker = self._maker(value, iteration)
        if not (maker.has_failed_by(value, iteration) or maker._is_interpreted(value)):
            held = maker._attempt(partial(maker.player.read, Origin(value), iteration, keep))
        return held or self.memory.tensors.get((maker._key, value, iteration))

    def _maker(self, value: Value, iteration: Iteration) -> Execution:
        """This execution or, for what its edit cannot have changed, an earlier one."""
        maker, rank = self, self.nesting.rank
        while maker.earlier and rank(value, iteration) <= rank(maker.edits[-1].value, maker.edits[-1].iteration):
            maker = maker.earlier
        return maker

    def _derive(self, value: Value, iteration: Iteration) -> Generator[Address, Held, Held]:
        """Yields the addresses that a value follows from, and is sent what they hold."""
        value, iteration = self.nesting.uncaptured(value, iteration)
        node = value.producer
        if value in self.nesting.converted:
            return (yield from self._derive_converted(value, iteration))
        if node is None:
            return (yield from self._derive_input(value, iteration))
        maker = self._maker(value, iteration)
        if (driven := maker.driver(value)) and (held := (yield from maker.bodies.derive(driven, value, iteration))):
            return held
        if _is_fused(node) and gives_its_bodies_results(node):
            return (yield node.bodies[0].graph.output_values[node.bodies[0].results[value.index]], iteration)
        arrays = []
        for given in node.inputs:
            arrays.append(self.on_host((yield given, iteration).array))
        is_followed = node.bodies and not is_recorded_backward(node)
        course, outputs = self._interpret(node, arrays, iteration) if is_followed else (None, None)
        try:
            if course and course.error:
                raise course.error
            outputs = outputs or self.plan.backend.aside(partial(self.evaluator, node, arrays, iteration))
        except GraphlabError as error:
            raise self._located(error, node, iteration)  # noqa: B904
        for output, array in zip(node.outputs, outputs, strict=False):
            self.memory.tensors.put((maker._key, output, iteration), Held(array, True))
        return Held(outputs[value.index], True)

    def _derive_converted(self, leaf: Value, iteration: Iteration) -> Generator[Address, Held, Held]:
        holder, arrays = self.nesting.converted[leaf], []
        for given in holder.inputs:
            arrays.append(self.on_host((yield given, iteration).array))
        converted = body_inputs(holder, arrays)
        for other, array in converted.items():
            self.memory.tensors.put((self._maker(leaf, iteration)._key, other, iteration), Held(array, True))
        return Held(converted[leaf], True)

    def _derive_input(self, leaf: Value, iteration: Iteration) -> Generator[Address, Held, Held]:
        """An input of a body. The shape of a slice or a counter is its dialect's choice."""
        source, role = self.nesting.source(leaf, iteration), self.nesting.ports[leaf].role

        def row(whole: Array) -> Array:
            return self.nesting.rows(leaf, whole)[iteration[-1], ...]

        if source is None:
            held = Held(np.array(iteration[-1], np.int64))
        elif role == "state":
            return (yield source)
        elif part := self._row_in_place(*source, row):
            held = part
        else:
            whole = yield source
            held = Held(row(whole.array).copy(), whole.recomputed)
        if self._is_interpreted(leaf):
            if leaf not in self._slice_types:
                self._course(self.nesting.levels(leaf)[-1].holder, iteration[:-1], 1)
            type = self._slice_types.get(leaf)
        else:
            type = self._attempt(partial(self.player.type, leaf))
        return replace(held, array=held.array.reshape(type.shape)) if type and type.size == held.array.size else held

    def _is_interpreted(self, thing: Node | Value) -> bool:
        return bool(self._attempt(partial(self.player.interprets, thing)))

    def driver(self, thing: Node | Value) -> Driven | None:
        return self._attempt(partial(self.player.driver, thing))

    def _row_in_place(self, value: Value, iteration: Iteration, row: Callable[[Array], Array]) -> Held | None:
        """A row of a tensor that is too large to keep a copy of."""
        value, iteration = self.nesting.uncaptured(value, iteration)
        maker = self._maker(value, iteration)
        type = None if maker._is_interpreted(value) else maker._attempt(partial(maker.player.type, value))
        if not type or type.nbytes < self.memory.tensors.capacity or (value, iteration) in self._edited:
            return None
        return maker._attempt(partial(maker.player.read, Origin(value), iteration, False, row))

    def _located(self, error: GraphlabError, node: Node, iteration: Iteration) -> GraphlabError:
        if error.node is node:
            indices = iter(iteration)
            levels = self.nesting.levels(node)
            error.loops = [(level.holder, next(indices) if level.repeats else None) for level in levels]
        return error

    def _interpret(
        self, node: Node, arrays: list[Array | None], outer: Iteration, horizon: float = math.inf
    ) -> tuple[Course, list[Array] | None]:
        def run_body(number: int, index: Iteration, given: Mapping[Value, Array]) -> list[Array]:
            iteration, graph = outer + index, node.bodies[number].graph
            for leaf, array in given.items():
                if self.nesting.ports[leaf].role in ("slice", "counter"):
                    self.memory.tensors.put((self._key, leaf, iteration), Held(array))
                    self._slice_types[leaf] = TensorType.of(array)
            return [self.on_host(self.value(output, iteration).array) for output in graph.output_values]

        return interpret(node, arrays, run_body, horizon)

    def _course(self, holder: Node, outer: Iteration, index: float = math.inf) -> Course:
        """At least as far as iteration ``index``. One that stops short is followed anew, twice as far."""

        def follow(horizon: float) -> Course:
            try:
                course, _ = self._interpret(holder, self.inputs(holder, outer), outer, horizon)
            except GraphlabError as error:
                return Course([0] * len(holder.bodies), error=error)
            if course.error:
                self._located(course.error, holder, outer)
            return course

        known = self._courses.get((holder, outer), list)
        if not known or known[0].horizon < index:
            known[:] = [follow(max(index, 2 * known[0].horizon) if known else index)]
        return known[0]

    def runs(self, holder: Node, number: int, iteration: Iteration) -> bool:
        """Whether a body runs. ``iteration`` is that of the nodes inside it, and the bodies around it must run."""
        repeats = holder.bodies[number].repeats
        if _is_fused(holder) or (number > 1 and not repeats):
            return True
        outer, index = (iteration[:-1], iteration[-1]) if repeats else (iteration, 0)
        if core := self._core(holder):
            trips = self._known_trips(holder, core, outer) if repeats else None
            if trips is not None:
                return index < min(trips + number, core.attrs["length"])
            if (enters := self._attempt(partial(self.player.enters, holder, number, iteration))) is not None:
                return enters
        return index < self._course(holder, outer, index).runs[number]

    def trips(self, loop: Node, outer: Iteration = ()) -> int:
        """How often a loop's step begins."""
        core = self._core(loop)
        trips = self._known_trips(loop, core, outer) if core else None
        if trips is None and core and not self.has_failed_by(loop, outer):
            trips = self._attempt(partial(self.player.trips, loop, outer))
        if trips is None:
            return self._course(loop, outer).runs[0]
        self._trips[loop] = outer, trips
        return trips

    def _known_trips(self, loop: Node, core: Node, outer: Iteration) -> int | None:
        if len(core.bodies) == 1 and not core.attrs["counted"]:
            return int(core.attrs["length"])
        iteration, trips = self._trips.get(loop, (None, None))
        return trips if iteration == outer else None

    @property
    def is_over(self) -> bool:
        return self._is_finished or self.failure is not None

    def has_fixed_course(self) -> bool:
        """Whether the plan settles how often every body runs, so that counting them takes no run."""
        holders = [node for node in self.nesting.index if node.bodies and not _is_fused(node)]
        if len(self.run.stretches) > 1 or not self.run.is_last_stretch:
            return not holders
        cores = {holder: holder.bodies[0].repeats and self._core(holder) for holder in holders}
        return all(core and len(core.bodies) == 1 and not core.attrs["counted"] for core in cores.values())

    def _core(self, holder: Node) -> Node | None:
        index = None if self._is_interpreted(holder) else self._attempt(partial(self.player.index, holder))
        return index.controls[holder][1] if index and holder in index.controls else None

    def reach(self, node: Node, iteration: Iteration) -> None:
        """Run as far as a node, so that ``failure`` is known if it comes no later."""
        rank = self.nesting.rank(node, iteration)
        if rank <= self._cleared or self.failure or self._is_finished:
            return
        if self.nesting.levels(node) and self._is_interpreted(node):
            try:
                for value in node.outputs:
                    self.value(value, iteration)
            except GraphlabError:
                self.finish()
        else:
            self._attempt(partial(self.player.run_through, node, iteration, "forward"))
        if any(self.nesting.index[broken] <= rank[0] for broken in self.run.errors):
            self.finish()
        self._cleared = rank

    def finish(self) -> bool:
        """Run to the end, and say whether that went well."""
        if not (self._is_finished or self.failure):
            outputs = self._attempt(self.player.finish)
            if errors := self.run.errors:
                broken = min(errors, key=self.nesting.index.__getitem__)
                self._fail(errors[broken], broken)
            self._is_finished = outputs is not None
        return not self.failure

    def outputs(self) -> list[Array]:
        """Copies for the caller to keep. It raises the run's error, if there is one."""
        if self.finish():
            return [self.owned(output) for output in self.player.finish()]
        assert self.failure is not None
        raise self.failure.error

    def _attempt(self, move: Callable[[], T]) -> T | None:
        try:
            return move()
        except GraphlabError as error:
            if error.node not in self.nesting.index:
                raise
            self._fail(error)
            return None

    def _fail(self, error: GraphlabError, broken: Node | None = None) -> None:
        """Note a step's error, or that of a ``broken`` node, which could not be planned."""
        node = error.node if error.node in self.nesting.index else broken
        assert node is not None
        outermost, known = self.nesting.outermost(node), self.failure
        if known and self.nesting.index[outermost] >= self.nesting.index[self.nesting.outermost(known.node)]:
            return
        if node is not outermost and (broken or len(error.iteration) != len(self.nesting.loops(node))):
            # The error does not say in which iteration the node is first reached, if in any.
            self.failure = Failure(error, outermost, ())
            try:
                found = self._course(outermost, ()).error
            except BaseException:
                self.failure = known
                raise
            if found and found.node and self.nesting.outermost(found.node) is outermost:
                self.failure = Failure(found, found.node, found.iteration)
        else:
            self.failure = Failure(error, node, error.iteration)

    def has_failed_by(self, thing: Node | Value, iteration: Iteration) -> bool:
        """Whether the run is known to fail here or before."""
        failure, rank = self.failure, self.nesting.rank
        return failure is not None and rank(thing, iteration) >= rank(failure.node, failure.iteration)


def _is_fused(node: Node) -> bool:
    return len(node.bodies) == 1 and not node.bodies[0].repeats


def _begin(plan: Plan, feeds: Feeds, stream: tuple[int, int]) -> Run:
    """A run of the very plan where that is sure to be whole, and else of one that goes as far as it can."""
    with plan.backend.running(plan.threads):
        with suppress(GraphlabError):
            run = plan.start(feeds, stream)
            run.begin()
            if plan.options.tolerant or run.is_last_stretch:
                return run
            run.close()
        run = plan.tolerant().start(feeds, stream)
        run.begin()
        return run
