"""Loads ``libdnnl``, calls its C API, and owns what the calls create."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

from graphlab.backends.base import Declined
from graphlab.backends.native.threads import Team
from graphlab.backends.onednn import codes
from graphlab.backends.stages import function_address
from graphlab.ir.errors import BackendError
from graphlab.ir.process import brief_openmp_spin

_ADVICE = "Install onednn-cpu-gomp (Linux on x86-64), or set GRAPHLAB_DNNL to the path of a libdnnl of version 3."
_REMEDIES = {
    "libgomp.so": "It needs the system's OpenMP runtime: install the package libgomp1, or libgomp on Fedora and conda.",
    **dict.fromkeys(("CXXABI", "GLIBCXX"), "Set LD_PRELOAD to the libstdc++.so.6 that came with it."),
}
_SOFT_PAUSE = 1
_opened: dict[str, Library] = {}


class NativeObject:
    """A native object, which is destroyed with this one. It can be passed to any function of the library."""

    __slots__ = ("__weakref__", "_as_parameter_", "_destroy")

    def __init__(self, pointer: c_void_p, destroy: Callable[[c_void_p], object]) -> None:
        self._as_parameter_, self._destroy = pointer, destroy

    @property
    def address(self) -> int:
        return self._as_parameter_.value or 0

    def __del__(self) -> None:
        self._destroy(self._as_parameter_)


def _to_c(argument: Any) -> Any:
    if isinstance(argument, float):
        return c_float(argument)
    return (c_int64 * codes.MAX_RANK)(*argument) if isinstance(argument, tuple) else argument


class Library:
    """One ``libdnnl``, with its CPU engine and the OpenMP runtime that it runs on."""

    def __init__(self, path: str) -> None:
        self.path, self.c = path, _open(path)
        self.c.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
        self.version = ".".join(map(str, self.c.dnnl_version().contents))
        if not self.version.startswith("3."):
            raise BackendError(f"{path} is oneDNN {self.version}. {_ADVICE}")
        self.c.dnnl_memory_desc_get_size.restype = c_size_t
        self.c.dnnl_primitive_desc_query_md.restype = c_void_p
        self.engine = c_void_p()  # Never destroyed: at exit, objects that point to it die in any order.
        if status := self.c.dnnl_engine_create(byref(self.engine), codes.CPU_ENGINE, c_size_t(0)):
            raise BackendError(
                f"{path} loads, but cannot start its CPU engine (status {status}). It may be a build for SYCL or for "
                f"GPUs alone. {_ADVICE}"
            )
        self.has_vnni = bool(self.c.dnnl_get_effective_cpu_isa() & codes.VNNI_BITS)
        self.get_threads: Callable[[], int] = getattr(self.c, "omp_get_max_threads", lambda: 1)
        self.set_threads: Callable[[int], object] = getattr(self.c, "omp_set_num_threads", lambda count: None)
        asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        self.default_threads: int = (asked.isdecimal() and int(asked)) or getattr(
            self.c, "omp_get_num_procs", lambda: 1
        )()
        """Not OpenMP's current number, which PyTorch may have set."""
        if hasattr(self.c, "omp_pause_resource_all") and hasattr(os, "register_at_fork"):
            # A child would wait for ever on the pool's threads, which a fork does not copy.
            os.register_at_fork(before=partial(self.c.omp_pause_resource_all, _SOFT_PAUSE))

    def call(self, function: str, *arguments: Any) -> None:
        """Floats are passed as ``float``, and tuples as ``dnnl_dims_t``."""
        status = getattr(self.c, f"dnnl_{function}")(*map(_to_c, arguments))
        if status == codes.OUT_OF_MEMORY:
            raise MemoryError(f"oneDNN ran out of memory in {function}")
        if status:
            what = function.removesuffix("_primitive_desc_create").replace("_", " ")
            raise Declined(f"oneDNN's {what} does not take these shapes and attributes")

    def address(self, function: str) -> int:
        return function_address(getattr(self.c, function))

    def create(self, kind: str, function: str, *arguments: Any) -> NativeObject:
        """Call a function whose first parameter receives a new object of this ``kind``."""
        pointer = c_void_p()
        self.call(function, byref(pointer), *arguments)
        return NativeObject(pointer, getattr(self.c, f"dnnl_{kind}_destroy"))


def _open(path: str) -> ctypes.CDLL:
    with brief_openmp_spin():
        return ctypes.CDLL(path)


def _installed() -> str:
    """From the wheel's list of files. Asking ``importlib.metadata`` would add 20 ms to every first result."""
    for folder in map(Path, sys.path):
        with suppress(OSError):
            for wheel in os.listdir(folder):
                if wheel.startswith("onednn_cpu_gomp-") and wheel.endswith(".dist-info"):
                    for line in (folder / wheel / "RECORD").read_text("utf-8").splitlines():
                        if os.path.basename(file := line.partition(",")[0]) == "libdnnl.so.3":
                            return str((folder / file).absolute())
    raise BackendError(f"oneDNN is not installed. {_ADVICE}")


@cache
def library() -> Library:
    """The library that ``GRAPHLAB_DNNL`` names, or else the wheel's.

    Threads that ask first at the same moment each open it, and must all get the same engine.
    """
    path = os.environ.get("GRAPHLAB_DNNL") or _installed()
    try:
        return _opened.setdefault(path, Library(path))
    except (OSError, AttributeError) as error:
        advice = next((advice for sign, advice in _REMEDIES.items() if sign in str(error)), _ADVICE)
        raise BackendError(f"cannot load oneDNN from {path}: {error}. {advice}") from None


def current_team() -> Team:
    """The threads that generated kernels get, if they are prepared now."""
    return _team(library().get_threads())


@cache
def _team(threads: int) -> Team:
    return Team.of(library().c, threads)
