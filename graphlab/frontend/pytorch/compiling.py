"""Has compiled code run eagerly while it is recorded. Left alone, ``torch.compile`` would give it up for good."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch._dynamo import eval_frame
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch._higher_order_ops.utils import _in_hop_compile

from graphlab.frontend.pytorch import patches

F = TypeVar("F", bound=Callable[..., Any])


def run_eagerly() -> None:
    """One of the ``patches``."""
    patches.wrap(eval_frame, "_callback_from_stance", lambda usual: partial(_compiler_for, usual))


def _compiler_for(usual: Callable[[Any], Any], callback: Any) -> Any:
    """``torch.cond`` and flex attention still compile the functions that they are given, to find what those use."""
    if not (callback and torch._C._len_torch_dispatch_stack()) or _in_hop_compile():
        return usual(callback)
    if eval_frame.set_fullgraph_compiled_frame_count(-1) >= 0:  # ``fullgraph=True`` raises if the count stays at 0.
        eval_frame.set_fullgraph_compiled_frame_count(1)
    return None


def never_compiled(function: F) -> F:
    """Nor is what it calls. Unlike ``torch.compiler.disable``, this costs nothing on each call."""
    eval_frame.set_code_exec_strategy(function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
    return function


def is_tracing() -> bool:
    """Whether PyTorch is running calls on fake tensors, which compute nothing."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
