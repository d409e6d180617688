"""Refuses to train or differentiate a graph of PyTorch code where that would not give PyTorch's answer."""

from __future__ import annotations

from graphlab.ir.errors import InputError, UnsupportedError
from graphlab.ir.graph import Graph

NO_TRAINING, NO_GRADIENT = "pytorch.no_training", "pytorch.no_gradient"
"""Annotations of an exported module's graph, which say why not."""


def check_mode(graph: Graph, training: bool | None) -> None:
    if training and (reason := graph.annotations.get(NO_TRAINING)):
        raise UnsupportedError(f"{reason}. Run the module in train() mode under gl.record(), and use that graph")
    if training is not None and graph.is_pytorch and training != any(node.training for node in graph.nodes):
        mode = "train()" if training else "eval()"
        raise UnsupportedError(
            f"a recording of PyTorch stays in the mode that it ran in. Run the module in {mode} mode under gl.record()"
        )


def refuse_recording(graph: Graph, tool: str, instead: str) -> None:
    """For a tool that rewrites graphlab's own operators, of which a recording has none."""
    if graph.is_pytorch:
        raise UnsupportedError(
            f"{tool} cannot rewrite a recording of PyTorch, which runs as it was recorded. {instead}"
        )


def needs_differentiating(graph: Graph, has_heads: bool = False) -> bool:
    """For ``backward=True``. A recording that has PyTorch's own backward pass needs no other."""
    advice = "Call backward() under gl.record(), and use that graph"
    if reason := graph.annotations.get(NO_GRADIENT):
        raise UnsupportedError(f"{reason}. {advice}")
    if graph.is_pytorch and not any(node.phase == "backward" for node in graph.nodes):
        raise UnsupportedError(f"this recording of PyTorch has no backward pass. {advice}")
    if graph.is_pytorch and has_heads:
        raise InputError(
            "a recording of PyTorch has its head gradients already; pass them to backward() in gl.record()"
        )
    return not graph.is_pytorch
