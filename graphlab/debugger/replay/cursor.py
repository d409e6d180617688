"""Moves to any point of a frame's run: forwards by running steps, and backwards by replaying from a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TypeAlias

from graphlab.debugger.replay.nesting import Iteration
from graphlab.debugger.replay.origin_index import Route
from graphlab.debugger.replay.store import Checkpoints
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import holder_of, origin_of
from graphlab.ir.types import Array
from graphlab.ops.control import LoopShape
from graphlab.runtime.control import CondDriver, LoopDriver
from graphlab.runtime.frame import Frame
from graphlab.runtime.memory import Block

Keeper: TypeAlias = Callable[["Cursor"], None]
NEAR = 8
"""A keeper is shown this many steps before the one asked for, since their tensors tend to be wanted next."""
_PARTS = 4
_LOOPS = 8


class Cursor:
    """One run of a frame, in which ``done`` steps have run. The next may be open: a loop or branch partly run.

    After an exception the frame cannot be trusted, and only what ``salvage`` gives may be used.
    """

    def __init__(
        self,
        frame: Frame,
        checkpoints: Checkpoints,
        key: Hashable,
        iteration: Iteration = (),
        around: tuple[tuple[Node, int | None], ...] = (),
    ) -> None:
        self.frame, self.checkpoints, self.key, self.iteration, self.around = frame, checkpoints, key, iteration, around
        self.done = 0
        self._open: LoopCursor | Cursor | None = None
        self._stops = set() if around else _stops(frame)

    def holds(self, value: Value) -> bool:
        """Whether ``value`` is in the frame now."""
        program = self.frame.program
        block = program.memory.tensors.get(program.roots.get(value, value))
        return block is None or self._is_live(block)

    def _is_live(self, block: Block) -> bool:
        return block.first < self.done <= (block.last if self._open else max(block.last, block.first + 1))

    def go(self, stop: int, keeper: Keeper | None = None) -> None:
        """Have exactly ``stop`` steps run."""
        self._jump(stop, rewind=stop < self.done or (stop == self.done and self._open is not None))
        frame, calls = self.frame, self.frame.calls
        while self.done < stop:
            if isinstance(calls[self.done], LoopDriver) and holder_of(frame.program.steps[self.done].nodes[0]):
                self._loop().finish()
            else:
                _located(self.around, frame.run_step, self.done)
            self.done, self._open = self.done + 1, None
            if keeper and self.done > stop - NEAR:
                keeper(self)
            if self.done in self._stops and self.checkpoints.wants(self.key, self.done):
                self.checkpoints.save(self.key, self.done, self._live_arrays())

    def enter(self, route: Route, iteration: Iteration) -> Cursor | None:
        """The cursor of the body at the end of ``route`` in this iteration, if it runs at all."""
        cursor: Cursor | None = self
        for index, number in route:
            cursor = cursor and cursor._enter(index, number, iteration)
        return cursor

    def _enter(self, index: int, number: int, iteration: Iteration) -> Cursor | None:
        if self.done != index:
            self.go(index)
        driver = self.frame.calls[index]
        if not isinstance(driver, CondDriver):
            return self._loop().enter(iteration[len(self.iteration)], number)
        if driver.taken is not driver.frames[number]:
            return None
        if not isinstance(self._open, Cursor):
            around = (*self.around, (origin_of(driver.node), None))
            self._open = Cursor(driver.taken, self.checkpoints, (self.key, index), self.iteration, around)
        return self._open

    def _loop(self) -> LoopCursor:
        if not isinstance(self._open, LoopCursor):
            driver = self.frame.calls[self.done]
            assert isinstance(driver, LoopDriver)
            self._open = LoopCursor(driver, self)
        return self._open

    def running(self) -> tuple[Node, Iteration] | None:
        """The core node that is running or is next to, with its iteration."""
        steps = self.frame.program.steps
        inner = self._open.running() if self._open else None
        return inner or ((steps[self.done].nodes[0], self.iteration) if self.done < len(steps) else None)

    def salvage(self) -> Cursor | None:
        """This cursor, if the exception came inside a loop: that harms neither its inputs nor its rows so far."""
        if not isinstance(self._open, LoopCursor):
            return None
        self._open.restart()
        return self

    def _live_arrays(self) -> list[Array]:
        blocks = self.frame.program.memory.tensors
        return [self.frame.arrays[value] for value, block in blocks.items() if self._is_live(block)]

    def _jump(self, stop: int, rewind: bool) -> None:
        """Go to the last checkpoint before ``stop``, if that is nearer than here."""
        if point := self.checkpoints.latest(self.key, 0 if rewind else self.done + NEAR, stop):
            self.done, self._open = point, None
            self.checkpoints.restore(self.key, point, self._live_arrays())
        elif rewind:
            self.done, self._open = 0, None


class LoopCursor:
    """A loop whose states are those after ``done`` iterations. A checkpoint is a copy of them."""

    def __init__(self, driver: LoopDriver, outer: Cursor) -> None:
        self.driver, self.outer = driver, outer
        self.indices = driver.indices()
        self.done = 0
        self._key = outer.key, "loop", outer.done
        self._filled = 0
        """How many iterations, from the first on, have written their rows."""
        self._body: Cursor | None = None
        driver.begin()

    def enter(self, index: int, number: int) -> Cursor | None:
        """The cursor of the step or the condition in an iteration, unless the loop ends before it."""
        if index not in self.indices or not self._go(self.indices.index(index)):
            return None
        frames, outer = self.driver.frames, self.outer
        if self._body is None or self._body.frame is not frames[number]:
            self._body, around = None, (*outer.around, (origin_of(self.driver.node), index))
            self.driver.enter(index)
            if number == 0 and len(frames) > 1:
                _located(around, frames[1].run)
                if not frames[1].outputs[0]:
                    return None
            key = self._key, index, number
            self._body = Cursor(frames[number], outer.checkpoints, key, (*outer.iteration, index), around)
        return self._body

    def restart(self) -> None:
        self.done, self._body = 0, None
        self.driver.begin()

    def finish(self) -> None:
        if LoopShape.of(self.driver.node).rows.stop:
            self._go(self._filled)
            self._advance(len(self.indices))
        else:
            self._go(len(self.indices))
        self.driver.end(self.done)

    def running(self) -> tuple[Node, Iteration] | None:
        if inner := self._body and self._body.running():
            return inner
        steps = self.driver.frames[-1].program.steps
        index = self.indices[self.done : self.done + 1]
        return (steps[0].nodes[0], (*self.outer.iteration, *index)) if steps and index else None

    def _go(self, stop: int) -> bool:
        checkpoints = self.outer.checkpoints
        if point := checkpoints.latest(self._key, 0 if stop < self.done else self.done + 1, stop):
            self.done, self._body = point, None
            checkpoints.restore(self._key, point, self.driver.states)
        if stop < self.done:
            self.restart()
        return self._advance(stop)

    def _advance(self, stop: int) -> bool:
        driver, checkpoints = self.driver, self.outer.checkpoints
        while self.done < stop:
            body, index = self._body, self.indices[self.done]
            if body and body.frame is driver.frames[0]:
                body.go(len(body.frame.calls))
                self._body = None
                driver.leave(index)
            else:
                self._body = None
                if not _located(self.outer.around, driver.advance, index):
                    return False
            self._filled += self._filled == self.done
            self.done += 1
            if not self.done % NEAR and checkpoints.wants(self._key, self.done):
                checkpoints.save(self._key, self.done, driver.states)
        return True


def _located(around: tuple[tuple[Node, int | None], ...], call: Callable[..., object], *args: int) -> object:
    try:
        return call(*args)
    except GraphlabError as error:
        for holder, index in reversed(around):
            error.inside(holder, index)
        raise


def _stops(frame: Frame) -> set[int]:
    """Where an outermost frame keeps checkpoints: evenly, and on both sides of its first loops."""
    calls = frame.calls
    loops = [index for index, call in enumerate(calls) if isinstance(call, LoopDriver)][:_LOOPS]
    spacing = max(len(calls) // _PARTS, NEAR)
    return {*range(spacing, len(calls), spacing), *loops, *(index + 1 for index in loops)}
