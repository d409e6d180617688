"""Starts recording PyTorch as a block begins, or as soon as the block imports it."""

from __future__ import annotations

import importlib.util
import sys
import threading
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphlab.frontend.pytorch.recorder import Recorder


class Watch:
    """Until PyTorch is imported, it is a finder on ``sys.meta_path`` that waits for that."""

    def __init__(self) -> None:
        self.recorder: Recorder | None = None
        self._home: FrameType | None = None
        self._thread = 0

    def start(self, home: FrameType) -> None:
        self._home, self._thread = home, threading.get_ident()
        if sys.modules.get("torch"):
            self._begin()
        else:
            sys.meta_path.insert(0, self)

    def stop(self, error: BaseException | None) -> None:
        self._home = None
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        if self.recorder:
            self.recorder.stop(error)

    def _begin(self) -> None:
        from graphlab.frontend.pytorch.recorder import Recorder

        assert self._home is not None
        self.recorder = self.recorder or Recorder()
        self.recorder.start(self._home)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch" or threading.get_ident() != self._thread:
            return None
        self._thread = 0
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._thread = threading.get_ident()
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_begin(module: ModuleType) -> None:
                execute(module)
                if self._home:
                    self._begin()

            spec.loader.exec_module = execute_and_begin
        return spec  # type: ignore[no-any-return]
