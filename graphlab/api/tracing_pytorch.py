"""``gl.trace`` for PyTorch: an export where that gives PyTorch's answer, and else a recording."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from graphlab.debugger.comparison.export_check import check_export
from graphlab.formats.pytorch import ExportRefused, ModuleCall, export_module, named_axes, remember_call
from graphlab.frontend.pytorch.recorder import Recorder
from graphlab.ir.errors import InputError, UnsupportedError
from graphlab.ir.graph import Graph


def trace_pytorch(fn: Any, examples: Sequence[Any], kwargs: Mapping[str, Any] | None, dynamic_axes: Any) -> Graph:
    with _disable_current_modes():
        call = ModuleCall(fn, examples, kwargs)
        axes, graph = named_axes(call, dynamic_axes), None
        call.find_written_weights()
        if not call.is_module:
            if axes:
                raise UnsupportedError(
                    "a function of tensors is recorded at one size; for dynamic_axes, trace a module"
                )
            why = f"{call.title} is a function of tensors."
        elif call.has_bfloat16:
            why = f"{call.title} is in bfloat16, whose rounding an export would not keep."
        else:
            try:
                graph = export_module(call, axes)
                why = check_export(graph, call, axes)
            except ExportRefused as refusal:
                why = f"{refusal}"
        if graph is None or why:
            graph = _recorded(call)
            graph.notes += (
                f"{why.rstrip()}\nIt was recorded instead: the graph runs PyTorch's own kernels, unfused, "
                "on inputs of the examples' shapes that take the same branches.",
            )
            if call.is_module:
                warnings.warn(graph.own_notes[-1], stacklevel=3)
    graph.name = call.title
    remember_call(graph, call)
    return graph


def _recorded(call: ModuleCall) -> Graph:
    recorder = Recorder()
    tensors = {name: x.detach().clone().requires_grad_(x.requires_grad) for name, x in call.examples.items()}
    with call.undisturbed(), torch.set_grad_enabled(torch.is_grad_enabled() and not call.is_module), call.blamed():
        recorder.declare(tensors)
        recorder.start(sys._getframe())
        try:
            results = call.apply(call.module, list(tensors.values()))
            recorder.choose(list(results.values()))
        finally:
            recorder.stop()
    if not results:
        raise InputError(f"{call.title} returns no tensor")
    return recorder.graph(list(results))
