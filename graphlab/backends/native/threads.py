"""Shares a launch's tasks among threads. They are OpenMP's, which oneDNN uses too, since two pools would fight."""

from __future__ import annotations

import ctypes
from enum import IntEnum
from typing import Any

import numpy as np

from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.vectors import INDEX, Pointer, Vector
from graphlab.backends.native.writer import STATUS, Writer
from graphlab.ir.records import Record
from graphlab.ir.sizes import Size

WORTH_THREADS = 32_768
"""A step on fewer elements than this ends on one thread before others could be woken."""
_INVALID = 1


class Header(IntEnum):
    """The numbers with which a launch's block begins. The code's own arguments follow."""

    CODE, TASKS, THREADS, STATUS, SHARE, PARALLEL, THREAD_NUMBER, THREAD_COUNT = range(8)


class Team(Record):
    """Up to ``threads`` threads, and the addresses of the functions that start, number and count them."""

    threads: int = 1
    functions: tuple[int, ...] = (0, 0, 0)

    @staticmethod
    def of(library: Any, threads: int) -> Team:
        """The OpenMP runtime that ``library`` is linked to, if any."""
        names = "GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads"
        if threads == 1 or not hasattr(library, names[0]):
            return Team()
        return Team(threads, tuple(ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in names))

    def for_work(self, elements: float) -> Team:
        """This team, or one thread for work that is too little to share."""
        if isinstance(elements, Size):  # To compare would mean a new plan at the length where the answer changes.
            is_worth = 2 * elements // (elements + WORTH_THREADS)
            return Team(1 + (self.threads - 1) * is_worth, self.functions)
        return self if elements >= WORTH_THREADS else Team()


def take_invalid_flag(writer: Writer) -> Vector:
    """Clear this thread's invalid-operation flag, and give whether it was raised."""
    register = writer.local(np.uint32, 1)
    writer.write(f"call void @llvm.x86.sse.stmxcsr({register})")
    flags = register.load()
    was_raised: Vector = (flags & _INVALID).not_equal(0)
    with writer.when(was_raised):
        register.store(flags ^ _INVALID)
        writer.write(f"call void @llvm.x86.sse.ldmxcsr({register})")
    return was_raised


def _run_tasks(writer: Writer, block: Pointer, first: Vector, last: Vector, thread: Vector) -> Vector:
    """Generated code keeps its NaNs, so the flag that they raise must not make oneDNN's next step look doubtful."""
    status = writer.call((block + Header.CODE).load(), STATUS, block + len(Header), first, last, thread)
    take_invalid_flag(writer)
    return status


@cached_code
def share_code() -> Code:
    """What each thread runs. It always gets the same tasks, whose weights may then stay in its core's cache."""
    writer = Writer()
    block = writer.arguments
    thread, threads = (
        writer.call((block + slot).load(), STATUS).astype(INDEX) for slot in (Header.THREAD_NUMBER, Header.THREAD_COUNT)
    )
    tasks = (block + Header.TASKS).load()
    status = _run_tasks(writer, block, tasks * thread / threads, tasks * (thread + 1) / threads, thread)
    with writer.when(status.not_equal(0)):
        (block + Header.STATUS).store(status.astype(INDEX))
    return writer.finish()


@cached_code
def launcher_code() -> Code:
    """``int launch(int64 *block)``, which gives the status."""
    writer = Writer()
    block, zero = writer.arguments, writer.constant(0)
    tasks, threads = (block + Header.TASKS).load(), (block + Header.THREADS).load()
    with writer.when((threads < 2) | (tasks < 2)):
        writer.leave(_run_tasks(writer, block, zero, tasks, zero))
    (block + Header.STATUS).store(zero)
    writer.call((block + Header.PARALLEL).load(), STATUS, (block + Header.SHARE).load(), block, threads, zero)
    writer.leave((block + Header.STATUS).load())
    return writer.finish()
