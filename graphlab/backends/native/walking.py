"""The generated code that walks a table of calls.

To start and end OpenMP's threads takes two system calls, which is as long as a small launch. So they stay together
from one launch to the next: the first thread walks on, and posts each launch to the others. Whoever has waited too
long closes the crew instead, and OpenMP puts it to sleep. The next launch starts a new one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import numpy as np

from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.processor import BASELINE
from graphlab.backends.native.threads import Header
from graphlab.backends.native.vectors import BOOL, INDEX, Pointer, Vector
from graphlab.backends.native.writer import STATUS, Writer

_PAUSE_CYCLES = 100_000_000
"""Some 40 ms, after which Python gets to see a signal such as Ctrl-C."""
_PATIENCE_CYCLES = 12_000
"""A few times what a new crew costs. Where two threads share a core, all of it is lost at each launch."""
_CLOSED, _ONE_MORE = 1, 2


class Column(IntEnum):
    """A call that can fail has no jump."""

    KIND, FUNCTION, JUMP, FIRST, SECOND, THIRD, FOURTH = range(7)


class Kind(IntEnum):
    """A ``SERIAL`` call leaves OpenMP alone. A ``LAUNCH`` has its block as its first argument."""

    PYTHON, OTHER, SERIAL, LAUNCH = range(4)


class State(IntEnum):
    """The slots of a walk. Those that threads wait on lie apart, in cache lines of their own."""

    TABLE, POSITION, STOP, BEGAN, STATUS, IS_UNFINISHED = range(6)
    POSTED, BLOCK = 16, 17
    """``POSTED`` counts launches in steps of ``_ONE_MORE``, and has the bit ``_CLOSED``."""
    FINISHED = 32
    """How many of the other threads have done their share."""
    SIZE = 48


class _Walk:
    def __init__(self) -> None:
        self.writer = Writer()

    def get(self, slot: State) -> Vector:
        return self.writer.emit(f"load atomic i64, {self.writer.arguments + int(slot)} acquire, align 8", INDEX)

    def set(self, slot: State, number: Vector | int) -> None:
        place = self.writer.arguments + int(slot)
        self.writer.write(f"store atomic {self.writer.first.like(number)}, {place} release, align 8")

    def update(self, operation: str, slot: State, number: int) -> None:
        self.writer.emit(f"atomicrmw {operation} {self.writer.arguments + int(slot)}, i64 {number} seq_cst", INDEX)

    def exchange(self, old: Vector, new: Vector) -> Vector:
        """Change ``POSTED``, and give true, unless another thread has changed it first."""
        pair = self.writer.emit(f"cmpxchg {self.writer.arguments + State.POSTED}, {old}, {new} seq_cst seq_cst", BOOL)
        return self.writer.emit(f"extractvalue {{ i64, i1 }} {pair.name}, 1", BOOL)

    def now(self) -> Vector:
        return self.writer.intrinsic("readcyclecounter", INDEX, 1)

    def is_past(self, began: Vector, cycles: int) -> Vector:
        result: Vector = (self.now() - began).astype(np.uint64) > cycles
        return result

    @contextmanager
    def forever(self) -> Iterator[None]:
        with self.writer.repeat(lambda: self.writer.constant(True, BOOL)):
            yield

    def leave_if(self, condition: Vector) -> None:
        with self.writer.when(condition):
            self.writer.leave(self.get(State.POSITION))

    def settle(self, status: Vector, jump: Vector | int = 0) -> None:
        """Move on from the current call, or leave if it has failed."""
        self.set(State.STATUS, status.like(jump).equal(0).select(status, 0))
        self.leave_if(self.get(State.STATUS).not_equal(0))
        self.set(State.POSITION, self.get(State.POSITION) + status.not_equal(0).select(status.like(jump), 1))

    def to_next_shared(self, least: Kind) -> Pointer:
        """Make the calls up to a launch that needs threads, and give its block. It leaves at any of a lesser kind."""
        writer = self.writer
        found = writer.variable(writer.constant(0))
        with writer.repeat(lambda: found.get().equal(0)):
            position = self.get(State.POSITION)
            self.leave_if((position >= self.get(State.STOP)) | self.is_past(self.get(State.BEGAN), _PAUSE_CYCLES))
            row = writer.pointer(self.get(State.TABLE), INDEX) + position * len(Column)
            kind, function, jump, *arguments = ((row + int(column)).load() for column in Column)
            self.leave_if(kind < least)
            with writer.when(kind.equal(Kind.LAUNCH)):
                block = writer.pointer(arguments[0], INDEX)
                is_shared = ((block + Header.THREADS).load() > 1) & ((block + Header.TASKS).load() > 1)
                found.set(is_shared.select(arguments[0], 0))
            with writer.when(found.get().equal(0)):
                self.settle(writer.call(function, STATUS, *arguments).astype(INDEX), jump)
        return writer.pointer(found.get(), INDEX)

    def offer(self, block: Pointer) -> None:
        with self.writer.when((block + Header.STATUS).load().not_equal(0)):
            (block + Header.STATUS).store(self.writer.constant(0))
        self.set(State.BLOCK, block.address())
        self.set(State.FINISHED, 0)

    def posted_block(self) -> Pointer:
        return self.writer.pointer(self.get(State.BLOCK), INDEX)

    def call(self, slot: Header) -> Vector:
        block = self.posted_block()
        return self.writer.call((block + slot).load(), STATUS, block).astype(INDEX)

    def pause(self) -> None:
        self.writer.write("call void @llvm.x86.sse2.pause()")


class _Leader(_Walk):
    def leave_if(self, condition: Vector) -> None:
        with self.writer.when(condition):
            self.update("or", State.POSTED, _CLOSED)
            self.writer.leave(0)

    def lead(self) -> None:
        writer, others = self.writer, self.call(Header.THREAD_COUNT) - 1
        threads = (self.posted_block() + Header.THREADS).load()
        with self.forever():
            self.set(State.IS_UNFINISHED, 1)
            self.call(Header.SHARE)
            began = self.now()
            with writer.repeat(lambda: self.get(State.FINISHED) < others):
                self.leave_if(self.is_past(began, _PATIENCE_CYCLES))
                self.pause()
            self.set(State.IS_UNFINISHED, 0)
            self.settle((self.posted_block() + Header.STATUS).load())
            block = self.to_next_shared(Kind.SERIAL)
            self.leave_if((block + Header.THREADS).load().not_equal(threads))
            self.offer(block)
            count = self.get(State.POSTED) & ~_CLOSED
            self.leave_if(self.exchange(count, count + _ONE_MORE) ^ True)


def _follow(walk: _Walk) -> None:
    """A launch that was posted before the crew closed is still done."""
    writer = walk.writer
    done, began = writer.variable(writer.constant(0)), writer.variable(walk.now())
    with walk.forever():
        posted = walk.get(State.POSTED)
        is_new = (posted & ~_CLOSED) > done.get()
        with writer.when(is_new):
            walk.call(Header.SHARE)
            walk.update("add", State.FINISHED, 1)
            done.set(done.get() + _ONE_MORE)
            began.set(walk.now())
        with writer.when(is_new ^ True):
            with writer.when((posted & _CLOSED).not_equal(0)):
                writer.leave(0)
            with writer.when(walk.is_past(began.get(), _PATIENCE_CYCLES)):
                walk.exchange(posted, posted | _CLOSED)
            walk.pause()


@cached_code
def crew_code() -> Code:
    """What each thread runs."""
    walk = _Leader()
    with walk.writer.when(walk.call(Header.THREAD_NUMBER) > 0):
        _follow(walk)
    walk.lead()
    return walk.writer.finish(BASELINE)


@cached_code
def walk_code() -> Code:
    """``int walk(int64 *state, int64 start, int64 stop, void *crew)``, which gives the position that it reached.
    If ``STATUS`` is not zero, the call there has failed."""
    walk = _Walk()
    writer = walk.writer
    for slot, number in (State.POSITION, writer.first), (State.STOP, writer.last), (State.BEGAN, walk.now()):
        walk.set(slot, number)
    walk.set(State.STATUS, 0)
    with walk.forever():
        block = walk.to_next_shared(Kind.OTHER)
        walk.offer(block)
        walk.set(State.POSTED, _ONE_MORE)
        threads, zero = (block + Header.THREADS).load(), writer.constant(0)
        writer.call((block + Header.PARALLEL).load(), STATUS, writer.thread, writer.arguments, threads, zero)
        walk.leave_if(walk.get(State.STATUS).not_equal(0))
        with writer.when(walk.get(State.IS_UNFINISHED).not_equal(0)):
            walk.settle((walk.posted_block() + Header.STATUS).load())
    return writer.finish(BASELINE)
