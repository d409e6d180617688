"""The methods by which Python takes a tensor's values or address. The dispatcher sees only some, and not who asks."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Hashable
from functools import cache, wraps
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from graphlab.frontend.inspection.escapes import Fate, frames_up_to
from graphlab.frontend.inspection.flow import span
from graphlab.frontend.pytorch import patches
from graphlab.frontend.pytorch.memory import is_followed, unshare
from graphlab.frontend.pytorch.names import locals_of
from graphlab.frontend.pytorch.places import TORCH, is_users

_METHODS = ("item", "tolist", "numpy", "__dlpack__", "__float__", "__int__", "data_ptr")


class _Reading(threading.local):
    is_under_way = False


reading = _Reading()


def _overheard(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def overheard(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        modes = patches.recording_modes()
        if not modes or reading.is_under_way:
            return method(tensor, *args, **kwargs)
        reading.is_under_way = True
        try:
            result = method(tensor, *args, **kwargs)
        finally:
            reading.is_under_way = False
        for mode in modes:
            mode.took(tensor, sys._getframe(1), method.__name__)
        return result

    return overheard


def listen() -> None:
    """One of the ``patches``, which has ``took`` called. A function mode would turn PyTorch's fast paths off."""
    for name in _METHODS:
        patches.wrap(torch.Tensor, name, _overheard)


def _is_shared(tensor: Any) -> bool:
    is_wrapper = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return is_followed(tensor) and not is_wrapper and bool(torch._C._is_cow_tensor(tensor))


@cache
def mend_resizing() -> None:
    """It lasts for good, since a weight may share its memory with a recording long after the block."""

    def mended(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def resize(item: Any, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return method(item, *args, **kwargs)
            if isinstance(item, torch.UntypedStorage):
                if item.device.type != "meta":
                    unshare(item)
            elif _is_shared(item) and not _get_current_dispatch_mode_stack():
                unshare(item.untyped_storage())
            return method(item, *args, **kwargs)

        return resize

    for owner, name in ((torch.Tensor, "resize_"), (torch.Tensor, "resize_as_"), (torch.UntypedStorage, "resize_")):
        setattr(owner, name, mended(getattr(owner, name)))


class Fates:
    """Says whether a value that Python took needs a guard. One that is only printed or logged does not."""

    def __init__(self, home: FrameType) -> None:
        self.home, self.entered = home, home.f_lasti
        self._known: dict[Hashable, tuple[bool, set[Hashable] | None]] = {}

    def need(self, frame: FrameType) -> tuple[bool, set[Hashable] | None]:
        """Whether it may, and on what that depends, as in ``Step.needed_at``."""
        if frame.f_code.co_filename == f"{TORCH}_tensor.py" and frame.f_code.co_name == "__format__":
            return False, None
        while frame.f_code.co_name == "__array__" or (
            not is_users(frame.f_code) and "numpy" in frame.f_code.co_filename
        ):
            frame = frame.f_back or self.home
        if not is_users(frame.f_code):
            return True, None
        frames = frames_up_to(frame, self.home)
        key = tuple((each.f_code.co_filename, each.f_code, each.f_lasti) for each in frames)
        if key not in self._known:
            self._known[key] = self._follow(frames)
        return self._known[key]

    def _follow(self, frames: list[FrameType]) -> tuple[bool, set[Hashable] | None]:
        fate = Fate(frames, self.entered if frames[-1] is self.home else None)
        for frame in frames:
            locals_of(frame)
        if not all(is_assertion for *_, is_assertion in fate.tests.values()):
            return True, None
        if fate.is_lost or any("param_groups" in frame.f_code.co_names for frame in frames):
            return True, set()
        return True, {*fate.operations, span((frames[0].f_code, frames[0].f_lasti))}
