"""A widget that holds a connection to the browser only while it is shown, so that an unused one is freed."""

from __future__ import annotations

import signal
import threading
import uuid
from collections.abc import Callable
from typing import Any

import anywidget
import traitlets
from IPython.core.getipython import get_ipython

WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
MOST_SHOWN = 64

_shown: dict[Transient, tuple[str | None, str | None]] = {}
"""The widgets in outputs of their own, oldest first, each with the cell and the request that showed it."""


class Transient(anywidget.AnyWidget):
    """It connects when it is displayed or put in a box. Running its cell again, or deleting it, disconnects it."""

    _id = traitlets.Unicode().tag(sync=True)
    _is_wanted = False

    def open(self) -> None:
        if self._is_wanted:
            super().open()

    @property
    def model_id(self) -> str:
        if self.comm is None:
            self._is_wanted = True
            self._id = self._model_id = uuid.uuid4().hex
            self._connecting()
            self.open()
        return str(self.comm.comm_id)

    def _connecting(self) -> None:
        """Bring the synchronized state up to date."""

    def close(self) -> None:
        """Remove it from the notebook, and let go of it. It can be displayed again."""
        _shown.pop(self, None)
        if self.comm is not None:
            super().close()
            del self._repr_mimebundle_  # The base class hides the method, since its widgets cannot connect twice.
            self.layout.close()
            self._is_wanted, self._model_id = False, None  # type: ignore[assignment]
            del self._trait_values["layout"]

    def _view_bundle(self) -> dict[str, Any]:
        """The entry of a MIME bundle that shows this widget."""
        is_boxed = self.comm is not None and self not in _shown
        request = kernel_request()
        cell, message = (request or {}).get("metadata", {}), (request or {}).get("header", {}).get("msg_id")
        gone = {cell.get("cellId"), *cell.get("deletedCells", ())} - {None}
        for other, (other_cell, other_message) in list(_shown.items()):
            if other is not self and ((other_cell in gone and other_message != message) or len(_shown) >= MOST_SHOWN):
                other.close()
        bundle = {WIDGET_VIEW: {"model_id": self.model_id, "version_major": 2, "version_minor": 1}}
        if not is_boxed:
            _shown[self] = cell.get("cellId"), message
            if request is None:
                self.close()
        return bundle


def between_cells(call: Callable[[], None]) -> None:
    """Some JupyterLabs deliver a widget's messages on another thread, while a cell may be using the same debugger."""
    loop = getattr(_kernel(), "io_loop", None)
    if loop is None or threading.current_thread() is threading.main_thread():
        call()
    else:
        loop.add_callback(_interruptibly, call)


def _interruptibly(call: Callable[[], None]) -> None:
    """Outside a request, the kernel ignores its Stop button."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        call()
    finally:
        signal.signal(signal.SIGINT, before)


def kernel_request() -> dict[str, Any] | None:
    """The message that the kernel is handling, if this is a kernel."""
    kernel = _kernel()
    return kernel.get_parent() if kernel else None


def _kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)
