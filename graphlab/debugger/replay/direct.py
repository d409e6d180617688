"""Runs a recording of PyTorch on PyTorch's own tensors, on their device, with none of a frame's copies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from graphlab.debugger.replay.evaluation import evaluator_for, peek_stream
from graphlab.dialects.aten.operators import Aten, kernels
from graphlab.ir.errors import as_graphlab_error
from graphlab.ir.node import Node, Value
from graphlab.runtime.plan import Feeds, Plan


class DirectRun:
    """While ``running``, call ``run`` and then ``release`` on each of ``nodes`` in turn."""

    def __init__(self, plan: Plan, feeds: Feeds, nodes: Sequence[Node] | None = None) -> None:
        self.plan, self.feeds, self.kernels = plan, feeds, kernels()
        self.nodes = plan.graph.nodes if nodes is None else nodes
        self.tensors: dict[Value, Any] = {}
        self._last = {value: node for node in self.nodes for value in (*node.outputs, *node.inputs)}

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.plan.backend.running(self.plan.threads), self.kernels.unobserved():
            yield

    def tensor(self, value: Value) -> Any:
        if value not in self.tensors:
            from graphlab.dialects.aten.tensors import as_tensor, tensor_of

            is_held = value.constant and value not in self.feeds
            self.tensors[value] = (
                tensor_of(value.constant) if value.constant and is_held else as_tensor(self.feeds[value])
            )
        return self.tensors[value]

    def run(
        self, node: Node, around: Callable[..., AbstractContextManager[Any]] = lambda *_: nullcontext([])
    ) -> list[Any]:
        """The node's outputs. An input that it writes to, and that no later node reads, becomes one of them."""
        inputs, kernels = list(map(self.tensor, node.inputs)), self.kernels
        try:
            if isinstance(node.operator, Aten):
                expendable = [n for n, value in enumerate(node.inputs) if value.producer and self._last[value] is node]
                outputs = kernels.Kernel(node.operator.target, node.attrs)(inputs, expendable, around)
            else:
                evaluator = evaluator_for(self.plan, peek_stream(self.plan.graph))
                with around(None, {}):
                    arrays = evaluator(node, list(map(kernels.as_numpy, inputs)))
                outputs = [kernels.as_tensor(np.array(array)) for array in arrays]
        except Exception as error:
            raise as_graphlab_error(error).at(node)  # noqa: B904
        self.tensors.update(zip(node.outputs, outputs, strict=False))
        return list(outputs)

    def release(self, node: Node) -> None:
        for value in (*node.inputs, *node.outputs):
            if self._last[value] is node:
                self.tensors.pop(value, None)
