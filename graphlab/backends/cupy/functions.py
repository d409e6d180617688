"""Compiles kernels with NVRTC, several at a time, and keeps them on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from importlib.resources import files
from typing import Any

import numpy as np

from graphlab.backends.base import Call
from graphlab.backends.cupy.source import Launch
from graphlab.backends.kernel_cache import read_entry, write_entry

_OPTIONS = ("--fmad=false",)
"""With products and sums contracted, a result would depend on what was fused, and ``x - max(x)`` need not be zero."""


def read_source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


class _Function:
    """Its first call waits for the compiler."""

    def __init__(self, cupy: Any, binary: Future[bytes]) -> None:
        self._cupy, self._binary = cupy, binary

    @cached_property
    def _loaded(self) -> Callable[..., None]:
        module = self._cupy.cuda.Module()
        module.load(self._binary.result())
        function: Callable[..., None] = module.get_function("step")
        return function

    def __call__(self, *given: Any) -> None:
        self._loaded(*given)


class Functions:
    """CuPy's ``RawKernel`` would flush tiny numbers to zero, and so make infinities that NumPy does not."""

    def __init__(self, cupy: Any) -> None:
        self._cupy, self._prelude = cupy, read_source("prelude.cu")
        self._workers = ThreadPoolExecutor(thread_name_prefix="graphlab-nvrtc")
        self._function = lru_cache(4096)(self._start)

    def bind(self, launch: Launch, addresses: Sequence[int]) -> Call:
        """The call of a kernel, which is compiled in the meantime."""
        function = self._function(launch.code, self._cupy.cuda.runtime.getDevice())
        return partial(function, (launch.blocks,), (launch.threads,), (*map(np.uint64, addresses), *launch.numbers))

    def _start(self, code: str, number: int) -> _Function:
        cuda, source = self._cupy.cuda, self._prelude + code
        target = cuda.Device(number).compute_capability, cuda.nvrtc.getVersion(), _OPTIONS
        key = hashlib.sha256(f"NVRTC {target}\n{source}".encode()).digest()
        return _Function(self._cupy, self._workers.submit(self._binary, source, number, key))

    def _binary(self, source: str, number: int, key: bytes) -> bytes:
        if (binary := read_entry(key)) is None:
            with self._cupy.cuda.Device(number):
                binary = bytes(self._cupy.cuda.compiler.compile_using_nvrtc(source, _OPTIONS)[0])
            write_entry(key, binary)
        return binary
