"""Finds out whether an inference export can stand for a module in training, and in its backward pass."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from graphlab.dialects.aten.modes import NO_GRADIENT, NO_TRAINING

if TYPE_CHECKING:
    from graphlab.formats.pytorch import ModuleCall

_PLAIN = re.compile(
    r"(add|sub|rsub|mul|neg|addmm|mm|bmm|sum|mean|relu|gelu|tanh|sigmoid|silu|exp|sin|cos|convolution|embedding|"
    r"native_batch_norm|native_layer_norm|avg_pool2d|max_pool2d_with_indices|_softmax|mse_loss|cat|stack|clone|"
    r"view|_unsafe_view|t|transpose|permute|expand|squeeze|unsqueeze|slice|select|split|detach|empty|arange)_?"
)
"""The operators whose exported form has PyTorch's gradient at every point."""


class _Calls(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, list[Any]]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls.append((func.overloadpacket.__name__, [x for x in args if isinstance(x, int | float)]))
        return func(*args, **kwargs or {})


class _Cuts(TorchFunctionMode):  # type: ignore[misc]
    """Notices what makes a gradient differ from the derivative."""

    reason = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(getattr(func, "__self__", None), "__name__", None) or getattr(func, "__name__", "")
        if name in ("detach", "detach_", "data", "register_hook", "item", "tolist", "numpy"):
            self.reason = self.reason or f"uses {name}"
        elif not torch.is_grad_enabled() and name != "_set_grad_enabled":
            self.reason = self.reason or "uses no_grad or an autograd.Function"
        return func(*args, **kwargs or {})


def _probe(call: ModuleCall, training: bool) -> tuple[list[tuple[str, list[Any]]], str]:
    with call.undisturbed(), ExitStack() as stack:
        tensors = [example.detach().clone() for example in call.examples.values()]
        for part in call.module.modules():
            part.training = training
        stack.enter_context(torch.enable_grad())
        calls, cuts = stack.enter_context(_Calls()), stack.enter_context(_Cuts())
        try:
            call.apply(call.module, tensors)
        except Exception:
            return [], "fails with gradients on"
        return calls.calls, cuts.reason


def limits_of(call: ModuleCall) -> Iterator[tuple[str, str]]:
    """Annotations for the exported graph."""
    calls, reason = _probe(call, False)
    if not calls or calls != _probe(call, True)[0]:
        yield NO_TRAINING, f"{call.title} was exported for inference, and runs differently in training"
    parts = [*call.module.modules(), *call.module.parameters()]
    if any(part._backward_hooks or getattr(part, "_backward_pre_hooks", None) for part in parts):
        reason = "has a backward hook"
    for name, numbers in calls:
        if not _PLAIN.fullmatch(name) or (name == "embedding" and numbers not in ([], [-1])):
            reason = reason or f"uses {name}"
    if reason:
        yield NO_GRADIENT, f"{call.title} {reason}, so the gradient of its export may not be PyTorch's"
