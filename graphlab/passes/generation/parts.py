"""Knows a generation by its structure, which outlasts saving and quantizing, and makes other graphs of its parts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier, needed_nodes
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.types import Array, PartialType
from graphlab.ops.registry import operators


@dataclass(frozen=True)
class Generation:
    """``token`` and ``scores`` are what the ``loop`` stacks: each iteration's choice, and the logits behind it."""

    graph: Graph
    loop: Node
    token: Value
    scores: Value

    @staticmethod
    def of(graph: Graph) -> Generation | None:
        makers = [value.producer for value in graph.output_values]
        makers = [node.inputs[0].producer if node and node.op == "Cast" and node.inputs else node for node in makers]
        rows = [node.inputs[0] for node in makers if node and node.op == "Transpose" and node.inputs]
        loop = rows[0].producer if graph.outputs == ["tokens", "logits"] and len(rows) == 2 else None
        if not (loop and loop.op == "Loop" and loop.bodies and list(loop.outputs[-2:]) == rows):
            return None
        body = loop.bodies[0]
        token, scores = (body.graph.output_values[body.results[row.index]] for row in rows)
        is_greedy = any(node.op == "ArgMax" for node in body.graph.nodes)
        is_counted = loop.inputs[0].constant and not loop.absent and graph.inputs[:1] == ["input_ids"]
        return Generation(graph, loop, token, scores) if is_greedy and is_counted else None

    @property
    def body(self) -> Body:
        return self.loop.bodies[0]

    @property
    def steps(self) -> int:
        """The most that it takes."""
        count = self.loop.inputs[0].constant
        assert count is not None
        return int(count.array().item())

    @property
    def logits(self) -> Value:
        """The decoder's own, of which the ``scores`` are the last position."""
        return self.scores.producer.inputs[0] if self.scores.producer else self.scores

    @property
    def states(self) -> dict[Value, Value]:
        """Each input of the body that is carried, with the result that becomes it."""
        ports = zip(self.body.graph.leaves, self.body.ports, strict=True)
        return {leaf: self.body.graph.output_values[port.update] for leaf, port in ports if port.update is not None}

    @property
    def caches(self) -> list[Value]:
        """The results that the decoder itself hands on. The loop's own are truth values and tables of int64."""
        types = {result: leaf.declared and leaf.declared.dtype for leaf, result in self.states.items()}
        return [result for result, dtype in types.items() if dtype not in (np.dtype(np.int64), np.dtype(bool))]

    def forced(self, text: Array) -> Generation:
        """A copy that still gives its own choices, but goes on from those in ``text``, of shape (batch, steps).

        It takes at most one step more than ``text`` has, which shows whether it would have ended there.
        """
        found = Generation.of(_Forcing(self, text).graph(self.graph))
        assert found is not None
        return found

    def step(self, results: Sequence[Value], fed: Collection[Value]) -> Graph:
        """What makes these ``results`` of the body, as a graph. The weights are in it, unless they are ``fed``."""
        copier, graph = Copier(), self.body.graph
        for leaf, port in zip(graph.leaves, self.body.ports, strict=True):
            source = self.loop.inputs[port.source or 0]
            if port.role == "captured":
                held = None if source in fed else source.constant
                copier.values[leaf] = copy = leaf.copy()
                copy.declared, copy.constant, copy.kind = source.declared, held, "parameter" if held else "input"
        for node in needed_nodes(graph.nodes, results):
            copier.visit(node)
        outputs = list(map(copier.value, results))
        read = {*outputs, *(value for node in copier.nodes for value in node.inputs)}
        leaves = [copy for copy in map(copier.value, graph.leaves) if copy in read]
        return Graph(copier.nodes, leaves, outputs, resizable=self.graph.resizable)


class _Forcing(Copier):
    def __init__(self, generation: Generation, text: Array) -> None:
        super().__init__()
        self.generation, self.text = generation, np.concatenate([text, text[:, -1:]], 1).T.copy()

    def visit(self, node: Node) -> None:
        generation, inputs = self.generation, list(map(self.value, node.inputs))
        if node is generation.loop and (steps := node.inputs[0].constant):
            inputs[0] = Value.holding(Constant.of(np.minimum(steps.array(), len(self.text))))
        if generation.token in node.inputs:
            given = (Value.holding(Constant.of(self.text)), self.value(generation.body.graph.leaves[0]))
            attrs = {"opset": generation.loop.attrs["opset"]}
            row = Node(operators("onnx")["Gather"], given, attrs).producing([Value(f"forced for {node.name}")])
            self.nodes.append(row)
            inputs[node.inputs.index(generation.token)] = row.outputs[0]
        for old, new in zip(node.outputs, self.copy(node, inputs).outputs, strict=True):
            if old in generation.graph.output_values and new.declared and new.declared.shape:
                new.declared = PartialType((None,) * len(new.declared.shape), new.declared.dtype)
