"""What each thread is doing with its calls: recording, tracing, taping, training, and in which scope."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from graphlab.frontend.base.devices import Device
    from graphlab.frontend.base.naming import NameManager


def _quiet_context() -> contextvars.Context:
    context = contextvars.Context()
    context.run(np.seterr, all="ignore")
    return context


@dataclass(slots=True)
class Mode:
    recordings: tuple[Any, ...] = ()
    trace: Any = None
    """Calls are reported to the trace if there is one, or else to each recording. ``capture`` defines both."""
    taping: bool = False
    training: bool = False
    scope: tuple[str, ...] = ()
    optional: bool = False
    """Whether recordings leave these calls out unless a later one reads their results."""
    devices: list[Device] = field(default_factory=list)
    namers: list[NameManager] = field(default_factory=list)
    annotations: Mapping[str, str] = field(default_factory=dict)
    quiet: contextvars.Context = field(default_factory=_quiet_context)
    """Kernels run in here without NumPy's warnings. ``errstate`` would cost more than a small kernel does."""


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.mode = Mode()


this_thread = _ThisThread()
open_recordings: list[Any] = []
"""Those of every thread."""


def onlookers() -> list[Any]:
    """The ``OtherThreads`` of each recording that is open elsewhere."""
    mode = this_thread.mode
    return [] if mode.trace else [each.others for each in open_recordings.copy() if each not in mode.recordings]


@contextmanager
def changed(**changes: Any) -> Iterator[None]:
    """Set fields of this thread's mode for a block."""
    mode = this_thread.mode
    before = {name: getattr(mode, name) for name in changes}
    try:
        for name, setting in changes.items():
            setattr(mode, name, setting)
        yield
    except GeneratorExit:  # An interrupt at the block's edge skipped its exit, and the mode may have moved on since.
        before = {name: old for name, old in before.items() if getattr(mode, name) is changes[name] is not None}
        raise
    finally:
        for name, setting in before.items():
            setattr(mode, name, setting)


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Group the nodes made in a block, or in a decorated function. Scopes nest.

    >>> import graphlab as gl
    >>> with gl.scope("encoder"):
    ...     y = gl.sym.relu(gl.sym.var("x"), name="y")
    >>> y.graph.find(scope="encoder")
    [<Node relu 'y'>]
    """
    with changed(scope=(*this_thread.mode.scope, str(name))):
        yield
