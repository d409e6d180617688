"""The NumPy backend: unfused and plain, the oracle that the others are tested against."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from graphlab.backends.base import Backend
from graphlab.ir.process import blas_limited


class NumpyBackend(Backend):
    @contextmanager
    def running(self, threads: int | None) -> Iterator[None]:
        with super().running(threads), blas_limited(threads) if threads else nullcontext():
            yield


def create() -> Backend:
    return NumpyBackend()
