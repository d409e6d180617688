"""Notices that a kernel has met a NaN, which many of oneDNN's would turn into a number.

An x86 processor sets its sticky invalid-operation flag when it makes a NaN, and when it compares one or takes a
maximum with one, which is how a NaN gets lost. Each thread has its own flag, and C has no function that gathers them.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from graphlab.backends.base import Doubtful
from graphlab.backends.native.code import Code
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.processor import BASELINE, has_baseline
from graphlab.backends.native.threads import take_invalid_flag
from graphlab.backends.native.writer import STATUS, Writer
from graphlab.backends.onednn.library import library
from graphlab.backends.stages import NativeCall


def can_notice() -> bool:
    """Whether the flag exists, and the threads are OpenMP's, which can be asked for it."""
    return has_baseline() and hasattr(library().c, "GOMP_parallel")


@cached_code
def _move_flag_code() -> Code:
    """``void move_flag(int64 *raised)``, which each thread runs."""
    writer = Writer()
    with writer.when(take_invalid_flag(writer)):
        writer.arguments.store(writer.constant(1))
    return writer.finish(BASELINE)


@cached_code
def _gather_code() -> Code:
    """``int gather(void *move_flag, void *parallel, int64 threads)``."""
    writer = Writer()
    raised, zero = writer.local(np.int64, 1), writer.constant(0)
    with writer.when(writer.last < 2):
        writer.leave(take_invalid_flag(writer))
    raised.store(zero)
    writer.call(writer.first, STATUS, writer.arguments, raised, writer.last, zero)
    writer.leave(raised.load())
    return writer.finish(BASELINE)


@cache
def flag_checks(threads: int) -> tuple[NativeCall, ...]:
    """The calls that clear the flags of so many threads, and raise ``Doubtful`` if one of them was raised."""
    if not can_notice():
        return ()
    arguments = _move_flag_code().address, library().address("GOMP_parallel"), threads
    return (NativeCall(_gather_code().address, *arguments, failure=Doubtful),)
