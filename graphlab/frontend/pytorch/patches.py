"""Changes that are made to PyTorch as the first recording opens, and undone as the last one closes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

_lock = threading.Lock()
_open: set[int] = set()
undoing: list[Callable[[], None]] = []
"""Each is listed before its change is made, and may be called twice, since an interrupt can come at any time."""


def recording_modes() -> list[Any]:
    """Those of this thread's dispatch modes that are graphlab's."""
    return [mode for mode in _get_current_dispatch_mode_stack() if id(mode) in _open]


def apply(mode: Any, patches: Iterable[Callable[[], None]]) -> None:
    with _lock:
        for patch in () if _open else patches:
            patch()
        _open.add(id(mode))


def undo(mode: Any) -> None:
    with _lock:
        _open.discard(id(mode))
        while undoing and not _open:
            undoing[-1]()
            undoing.pop()


def wrap(owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
    undoing.append(partial(_put_back, owner, name, vars(owner).get(name)))
    setattr(owner, name, wrapper(getattr(owner, name)))


def _put_back(owner: Any, name: str, own: Any) -> None:
    if own is not None:
        setattr(owner, name, own)
    elif name in vars(owner):
        delattr(owner, name)
