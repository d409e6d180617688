"""The backends, and how one is chosen. Each package here has a ``create`` that raises if it cannot run."""

from __future__ import annotations

import os
import warnings
from functools import cache
from importlib import import_module

from graphlab.backends.base import Backend
from graphlab.ir.errors import BackendError
from graphlab.ir.graph import Graph
from graphlab.ir.process import collector_paused

NAMES = ("numpy", "onednn", "cupy")


def get_backend(name: str | Backend | None = None) -> Backend:
    """The backend called ``name``; by default ``GRAPHLAB_BACKEND``, else oneDNN where it loads, else NumPy."""
    if isinstance(name, Backend):
        return name
    name = name or os.environ.get("GRAPHLAB_BACKEND")
    if name and name not in (*NAMES, "pytorch"):
        raise BackendError(f"there is no backend {name!r}; choose one of {', '.join(NAMES)}")
    return _create(name) if name else _default()


def backend_for(graph: Graph, chosen: Backend) -> Backend:
    """A recording of PyTorch runs on PyTorch's kernels, whichever backend was chosen."""
    return _create("pytorch") if graph.is_pytorch else chosen


@cache
@collector_paused
def _create(name: str) -> Backend:
    backend: Backend = import_module(f"graphlab.backends.{name}").create()
    return backend


@cache
def _default() -> Backend:
    try:
        return _create("onednn")
    except BackendError as error:
        warnings.warn(f"graphlab is running on NumPy, which is slower: {error}", stacklevel=2)
        return _create("numpy")
