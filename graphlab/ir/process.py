"""Every setting of the whole process that graphlab changes, and puts back whenever Ctrl-C may come.

Other libraries feel these too, so each change that is made for speed names the benchmark that needs it.
"""

from __future__ import annotations

import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache, partial, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
T = TypeVar("T")
IMPORTED_NS = time.time_ns()
"""When graphlab began to load its core. A file that has changed since may not be the one that runs."""
_blas_before: dict[Any, int] = {}


@contextmanager
def changed(change: Callable[[], object], undo: Callable[[], object]) -> Iterator[None]:
    """``undo`` must do no harm if it comes early or twice: an interrupt in either function calls it again."""
    try:
        try:
            change()
            yield
        finally:
            undo()
    except BaseException:
        undo()
        raise


def collector_paused(build: Callable[P, T]) -> Callable[P, T]:
    """Nearly all that is allocated for a graph stays alive, so collecting makes building slower than linear.

    Benchmark: ``scaling``.
    """

    @wraps(build)
    def paused(*args: P.args, **kwargs: P.kwargs) -> T:
        if not gc.isenabled():
            return build(*args, **kwargs)
        try:
            gc.disable()
            return build(*args, **kwargs)
        finally:
            gc.enable()

    return paused


def imported_quickly(name: str) -> ModuleType:
    """What modules make stays for good. One collection makes it old, where the collector's own would take many.

    Benchmark: ``first_result_minilm_quantized``.
    """
    is_new = name not in sys.modules
    module = collector_paused(import_module)(name)
    if is_new and gc.isenabled():
        gc.collect(1)
    return module


def numpy_silenced() -> AbstractContextManager[None]:
    """A NaN or an overflow in a kernel is a result, and no reason to warn."""
    if {*(before := np.geterr()).values()} == {"ignore"}:  # An interrupt can put off the inner of two undoings.
        return nullcontext()
    return changed(partial(np.seterr, all="ignore"), partial(np.seterr, **before))


def blas_limited(threads: int) -> AbstractContextManager[None]:
    """Once woken, BLAS's threads spin for longer than most models run, on the cores that oneDNN's need.

    Benchmark: ``debugging_minilm``, whose recomputed values are NumPy's products between oneDNN's.
    """

    def limit() -> None:
        for pool in _blas_pools(len(sys.modules)):
            if (count := pool.get_num_threads()) > threads:
                _blas_before.setdefault(pool, count)
                pool.set_num_threads(threads)

    def restore() -> None:
        for pool, count in list(_blas_before.items()):
            pool.set_num_threads(count)
            _blas_before.pop(pool, None)

    return changed(limit, restore)


@lru_cache(maxsize=1)
def _blas_pools(modules: int) -> list[Any]:
    """It looks again once there are more ``modules``, since SciPy and others bring a BLAS of their own."""
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def brief_openmp_spin() -> AbstractContextManager[None]:
    """An OpenMP runtime that is loaded in this block soon puts idle threads to sleep, unless the user chose otherwise.

    Benchmark: ``busy_machine``, where a thread that spins keeps a core from the one that it waits for.
    """
    settings = {"GOMP_SPINCOUNT": "1000"} if os.environ.keys().isdisjoint({"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}) else {}
    return changed(partial(os.environ.update, settings), lambda: [os.environ.pop(name, None) for name in settings])
