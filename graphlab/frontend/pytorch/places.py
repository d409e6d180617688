"""Reads a call's line, module and phase from Python's stack, and from the node that autograd is running."""

from __future__ import annotations

import os
import threading
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch
import torch.utils.checkpoint

from graphlab.frontend.base.sites import LIBRARIES, Site
from graphlab.frontend.pytorch.log import Place
from graphlab.frontend.pytorch.names import Names, locals_of

TORCH = os.path.dirname(torch.__file__) + os.sep
_HIDDEN = (*LIBRARIES, TORCH, "<frozen", "<eval_with_key>")
_MARKED = {
    "module": torch.nn.Module._call_impl.__code__,
    "function": torch.autograd.Function.apply.__func__.__code__,
    "engine": torch.autograd.graph._engine_run_backward.__code__,
    "seed": torch.autograd._make_grads.__code__,
    "optimizer": torch.optim.Optimizer.profile_hook_step(lambda: None).__code__,
}
_MARKS = {id(code): mark for mark, code in _MARKED.items()}
"""By identity, since hashing a function's code reads all of it."""
_CHECKPOINT = torch.utils.checkpoint.__file__


def is_users(code: CodeType) -> bool:
    """A model from a library is the user's too."""
    return not code.co_filename.startswith(_HIDDEN)


def _kind_of(code: CodeType) -> str:
    """``"user"``, ``"checkpoint"``, one of the marks, or nothing."""
    if is_users(code):
        return "user"
    return _MARKS.get(id(code)) or "checkpoint" * (code.co_filename == _CHECKPOINT)


def is_autograds_own(caller: FrameType | None) -> bool:
    """Whether a call is part of a built-in gradient, and will have none itself. A GPU's thread has no frame."""
    return (caller is None or caller.f_code is _MARKED["engine"]) and not torch.is_grad_enabled()


@dataclass(slots=True)
class Stack:
    """The first three stop at autograd's engine, if that is running. All are innermost first."""

    site: Site | None = None
    modules: list[Any] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    optimizer: Any = None
    applied_at: Site | None = None
    """Where the custom function whose ``forward`` is running was applied."""
    frames: list[FrameType] = field(default_factory=list)
    is_in_checkpoint: bool = False


class Places:
    def __init__(self, names: Names, home: FrameType) -> None:
        self.names, self.home = names, home
        self._forward: dict[int, Place] = {}
        """By the number of the autograd node that the call made."""
        self._kinds: dict[int, tuple[str, CodeType]] = {}
        """By identity. Holding the code keeps that from being used again."""
        self._latest = {threading.get_ident(): (torch.autograd._get_sequence_nr(), Place())}

    def stack(self, frame: FrameType | None) -> Stack:
        stack, is_inside, kinds, home = Stack(), True, self._kinds, self.home
        while frame:
            code = frame.f_code
            kind = (kinds.get(id(code)) or kinds.setdefault(id(code), (_kind_of(code), code)))[0]
            if kind == "user":
                stack.frames.append(frame)
                if is_inside:
                    stack.site = stack.site or (code, frame.f_lasti)
                    if stack.marks and stack.marks[-1] == "function":
                        stack.applied_at = code, frame.f_lasti
                        stack.marks.append("applied")
            elif kind == "checkpoint":
                stack.is_in_checkpoint |= is_inside
            elif kind and is_inside:
                stack.marks.append(kind)
                is_inside = kind != "engine"
                if kind == "module":
                    stack.modules.append(locals_of(frame)["self"])
                elif kind == "optimizer":
                    stack.optimizer = locals_of(frame)["args"][0]
            frame = None if frame is home else frame.f_back
        return stack

    def place(self, stack: Stack, is_differentiated: bool) -> Place:
        """``is_differentiated`` says whether autograd has made a node for this very call."""
        if stack.optimizer is not None and not (stack.modules or torch.is_grad_enabled() or _is_going_backward(stack)):
            self.names.optimizer(stack.optimizer, stack.frames[::-1])
            place = Place("optimizer", stack.site)
        elif (node := torch._C._current_autograd_node()) is not None:
            place = self._backward(stack, node)
        elif "seed" in stack.marks or "engine" in stack.marks:
            place = self._own(stack)._replace(phase="backward", site=stack.site or _innermost(stack))
        else:
            place = self._own(stack)
        self._number(
            place._replace(site=stack.applied_at) if stack.applied_at else place,
            is_differentiated or bool(stack.applied_at),
        )
        return place

    def _own(self, stack: Stack) -> Place:
        if not stack.modules:
            return Place(site=stack.site)
        module, (root, path) = stack.modules[0], self.names.path(stack.modules[::-1], stack.frames[::-1])
        return Place("forward", stack.site, root, path, not module._modules, module.training)

    def _backward(self, stack: Stack, node: Any) -> Place:
        forward = self._forward.get(node._sequence_nr())
        if forward is None and hasattr(node, "variable"):
            forward = self._latest.get(threading.get_ident(), (0, None))[1]
        forward = forward if forward and forward.site else Place(site=_innermost(stack))
        is_recomputing = stack.is_in_checkpoint
        if stack.modules:  # A checkpoint's forward pass, again.
            site = stack.site or forward.site
            return self._own(stack)._replace(phase="backward", site=site, is_recomputing=is_recomputing)
        site, differentiates = (stack.site, forward.site) if stack.site else (forward.site, None)
        return Place(
            "backward",
            site,
            forward.root,
            forward.path,
            forward.is_in_layer,
            forward.training,
            differentiates,
            is_recomputing,
        )

    def pass_through(self) -> None:
        """Autograd made a call that needs no place. If a weight's gradient follows, it belongs where that call does."""
        node, thread = torch._C._current_autograd_node(), threading.get_ident()
        if node and thread in self._latest and (forward := self._forward.get(node._sequence_nr())):
            self._latest[thread] = self._latest[thread][0], forward

    def _number(self, place: Place, is_differentiated: bool) -> None:
        """A write through a view gets its nodes only after it has run, so the call before takes those in between."""
        thread, following = threading.get_ident(), torch.autograd._get_sequence_nr()
        first, before = self._latest.get(thread, (following - is_differentiated, place))
        for number in range(first, following):
            self._forward.setdefault(number, place if is_differentiated and number == following - 1 else before)
        self._latest[thread] = following, place


def _is_going_backward(stack: Stack) -> bool:
    """As in the closure that L-BFGS calls."""
    return not {"seed", "engine"}.isdisjoint(stack.marks[: stack.marks.index("optimizer")])


def _innermost(stack: Stack) -> Site | None:
    return (stack.frames[0].f_code, stack.frames[0].f_lasti) if stack.frames else None
