"""Notices that a kernel has met a NaN, which many of oneDNN's would turn into a number.

An x86 processor sets its sticky invalid-operation flag when it makes a NaN, and when it compares one or takes a
maximum with one, which is how a NaN gets lost. Each thread has its own flag, and C has no function that gathers them.
"""

from __future__ import annotations

import ctypes
import mmap
import platform
import sys
from collections.abc import Callable
from functools import cache, partial

from graphlab.backends.onednn.library import library

_MOVE_FLAG = bytes.fromhex(  # void move_flag(bool *raised)
    "0fae5c24fc"  # stmxcsr [rsp - 4]
    "0fba7424fc00"  # btr dword [rsp - 4], 0    Bit 0 is the flag.
    "7308"  # jnc done
    "c60701"  # mov byte [rdi], 1
    "0fae5424fc"  # ldmxcsr [rsp - 4]
    "c3"  # done: ret
)


def can_notice() -> bool:
    """Whether the flag exists, and the threads are OpenMP's, which can be asked for it."""
    return platform.machine() == "x86_64" and sys.platform != "win32" and hasattr(library().c, "GOMP_parallel")


@cache
def _move_flag() -> Callable[..., None]:
    page = mmap.mmap(-1, len(_MOVE_FLAG), mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(_MOVE_FLAG)
    function = ctypes.CFUNCTYPE(None)(ctypes.addressof(ctypes.c_char.from_buffer(page)))
    vars(function)["page"] = page
    return function


def flag_reader(threads: int) -> tuple[Callable[[], object], ctypes.c_bool]:
    """A call that clears the flags of so many threads, and a variable that it sets if one of them was raised."""
    raised = ctypes.c_bool()
    if not can_notice():
        return int, raised
    if threads == 1:
        return partial(_move_flag(), ctypes.byref(raised)), raised
    return partial(library().c.GOMP_parallel, _move_flag(), ctypes.byref(raised), threads, 0), raised
