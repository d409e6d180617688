"""Hooks the nodes that a backward pass is about to run, for as long as it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any

import torch

from graphlab.dialects.aten.tape import nodes_behind
from graphlab.frontend.pytorch import formulas, patches


def hook_nodes() -> None:
    """One of the ``patches``, which has ``accumulated`` called."""
    patches.wrap(torch.autograd, "_engine_run_backward", _hooked)


def _hooked(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run_backward)
    def run(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        modes = patches.recording_modes()
        with ExitStack() as hooks:
            for node in nodes_behind(roots) if modes else ():
                if (name := node.name()) in formulas.GRADIENTS:
                    hooks.enter_context(node.register_prehook(formulas.before_gradient))
                for mode in modes if name == "torch::autograd::AccumulateGrad" else ():
                    hooks.enter_context(node.register_hook(partial(mode.accumulated, node.variable)))
            return run_backward(roots, *args, **kwargs)

    return run
