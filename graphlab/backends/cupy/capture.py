"""Replays a frame's steps as one CUDA graph, so that a warm call costs one launch."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

from graphlab.backends.base import Call
from graphlab.backends.cupy.corrections import capture
from graphlab.backends.cupy.windows import BODIES
from graphlab.ir.errors import GraphlabError
from graphlab.ir.node import Node
from graphlab.ops.control import LOOP
from graphlab.ops.registry import Primitive

MOST_LAUNCHES = 100_000
_NEVER_WAIT = {
    *BODIES,
    *("matmul", "softmax", "log_softmax", "layer_norm", "batch_norm_training", "batch_norm_gradient"),
    *("gather", "scatter", "concat", "place", "random_uniform", "random_normal"),
    *("sum", "mean", "max", "min", "prod", "argmax", "argmin", "cumsum", "cumprod"),
}


def host_reason(node: Node) -> str | None:
    """Why CuPy cannot run this node, so that it has to visit the host."""
    if node.operator.dialect == "core" and node.op == "scatter" and node.attrs["combine"] != "set":
        dtype = node.outputs[0].type.dtype
        if node.attrs["combine"] == "multiply" or dtype not in ("int32", "uint32", "uint64", "float32", "float64"):
            return f"CuPy has no scatter that combines {dtype} by {node.attrs['combine']}, so it runs on the host"
    return None


def _is_capturable(node: Node) -> bool:
    operator = node.operator
    if not isinstance(operator, Primitive) or operator.dialect not in ("core", "cupy") or host_reason(node):
        return False
    return operator.is_elementwise or operator.is_view or node.op in _NEVER_WAIT


def _launches(nodes: Sequence[Node]) -> float:
    """How many steps a capture would hold: infinitely many if one of them has to wait for the device."""
    total = 0.0
    for node in nodes:
        if node.operator is LOOP and len(node.bodies) == 1 and not node.attrs["counted"]:
            total += (4 + _launches(node.bodies[0].graph.nodes)) * max(node.attrs["length"], 1)
        else:
            total += 1 if _is_capturable(node) else float("inf")
    return total


def _indexes(nodes: Sequence[Node]) -> bool:
    return any(x.op in ("gather", "scatter") or any(_indexes(body.graph.nodes) for body in x.bodies) for x in nodes)


def replayable(cupy: Any, run: Call, nodes: Sequence[Node]) -> Call:
    return _Replay(cupy, run, _indexes(nodes)) if 1 < _launches(nodes) <= MOST_LAUNCHES else run


class _Replay:
    """The first call just runs. The second runs and then captures, and the rest launch the capture."""

    def __init__(self, cupy: Any, run: Call, indexes: bool) -> None:
        self._cupy, self._run = cupy, run
        self._calls = 0
        self._graph: Any = None
        # The capture holds the addresses of temporaries, so they come from a pool that nothing else draws on.
        self._pool = cupy.cuda.MemoryPool()
        self._flag = cupy.zeros((), bool) if indexes else None

    def __del__(self) -> None:
        self._graph = None
        self._pool.free_all_blocks()  # A pool that is merely dropped keeps them.

    def __call__(self) -> None:
        if self._graph is not None:
            self._graph.launch()
            if self._flag is not None and self._flag:
                self._flag.fill(False)
                self._run()  # Step by step, it raises at the node whose index is out of range.
            return
        self._run()
        self._calls += 1
        if self._calls == 2:
            self._capture()

    def _capture(self) -> None:
        cuda = self._cupy.cuda
        try:
            with cuda.Stream(non_blocking=True) as stream, cuda.using_allocator(self._pool.malloc):
                stream.begin_capture()
                try:
                    capture.flag = self._flag
                    self._run()
                finally:
                    capture.flag = None
                    graph = stream.end_capture()
            self._graph = graph
        except (GraphlabError, RuntimeError) as error:
            warnings.warn(f"this plan will run step by step, since CUDA could not capture it: {error}", stacklevel=2)
