"""Makes tensors of an ONNX model into its outputs, also those inside its loops and branches.

One from inside comes out flat, with all its iterations end to end.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, ValueInfoProto, helper, numpy_helper

from graphlab.debugger.comparison.engines.model_file import all_graphs, bodies_of
from graphlab.debugger.comparison.sides import Reference
from graphlab.debugger.replay.nesting import Address
from graphlab.formats.onnx.writer.emitter import describe
from graphlab.ir.node import Value
from graphlab.ir.types import Array

_ANY = np.array([-1])


class Exposure:
    """Changes ``graph``. ``wanted`` are its tensors by name, with the values of the reference that they stand for."""

    def __init__(self, graph: GraphProto, wanted: Mapping[str, Value], reference: Reference, typed: bool) -> None:
        self._reference, self._numbers = reference, count()
        self._wanted = {name: value for name, value in wanted.items() if value in reference.iterations}
        self._top = {name for node in graph.node for name in node.output}
        self._sources = {output: name for name, output in self._lift(graph, 0).items()}
        declared = {output.name for output in graph.output}
        for output, name in self._sources.items():
            if output not in declared:
                like = self._arrays(name)[0]
                rank = like.ndim if name in self._top else 1
                graph.output.append(describe(output, like.dtype, [None] * rank) if typed else describe(output))

    def tensors(self, outputs: Mapping[str, Array]) -> Iterator[tuple[Address, Array]]:
        """What the changed model's outputs show."""
        for output, name in self._sources.items():
            value, array = self._wanted[name], outputs[output]
            if not isinstance(array, np.ndarray):
                continue
            if name in self._top:
                yield (value, ()), array
                continue
            shapes, flat = [item.shape for item in self._arrays(name)], array.ravel()
            ends = np.cumsum(list(map(math.prod, shapes)))
            is_other_length = len(self._reference.iterations[value][0]) == 1 and len(set(shapes)) == 1
            if ends[-1] == flat.size or (is_other_length and not flat.size % max(ends[0], 1)):
                for iteration, shape, end in zip(self._reference.iterations[value], shapes, ends, strict=True):
                    if end <= flat.size:
                        yield (value, iteration), flat[end - math.prod(shape) : end].reshape(shape)

    def _arrays(self, name: str) -> list[Array]:
        value = self._wanted[name]
        return [self._reference.array((value, iteration)) for iteration in self._reference.iterations[value]]

    def _fresh(self) -> str:
        return f"exposed#{next(self._numbers)}"

    def _add(self, graph: GraphProto, op: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(op, inputs, [name := self._fresh()], name, **attributes))
        return name

    def _flat(self, graph: GraphProto, name: str) -> str:
        return self._add(graph, "Reshape", name, self._add(graph, "Constant", value=numpy_helper.from_array(_ANY)))

    def _described(self, output: str, name: str) -> ValueInfoProto:
        return describe(output, self._arrays(name)[0].dtype, [None])

    def _empty(self, graph: GraphProto, name: str) -> str:
        """It goes first, since any node may read it."""
        value = numpy_helper.from_array(np.zeros(0, self._arrays(name)[0].dtype))
        graph.node.insert(0, helper.make_node("Constant", [], [output := self._fresh()], output, value=value))
        return output

    def _lift(self, graph: GraphProto, loops: int) -> dict[str, str]:
        """For each wanted tensor in ``graph`` or below it, the name under which ``graph`` has it."""
        found = {}
        for node in list(graph.node):
            for name in node.output:
                if name in self._wanted and len(self._reference.iterations[self._wanted[name]][0]) == loops:
                    found[name] = name
            if node.op_type == "If":
                found |= self._out_of_branches(node, loops)
            elif node.op_type in ("Loop", "Scan"):
                found |= self._out_of_loop(graph, node, loops)
        return found

    def _out_of_branches(self, node: NodeProto, loops: int) -> dict[str, str]:
        branches, found = bodies_of(node), dict[str, str]()
        _fill_outputs(node, len(branches[0].output))
        for taken, lifted in [(branch, self._lift(branch, loops)) for branch in branches]:
            for name, inner in lifted.items():
                for branch in branches:
                    given = self._flat(branch, inner) if branch is taken else self._empty(branch, name)
                    branch.output.append(self._described(given, name))
                node.output.append(found.setdefault(name, self._fresh()))
        return found

    def _out_of_loop(self, graph: GraphProto, node: NodeProto, loops: int) -> dict[str, str]:
        """A tensor of one size is stacked. Any other is appended to a state, which a ``Scan`` cannot do."""
        (body,), found = bodies_of(node), dict[str, str]()
        _fill_outputs(node, len(body.output) - (node.op_type == "Loop"))
        for name, inner in self._lift(body, loops + 1).items():
            is_regular = inner == name and len({array.size for array in self._arrays(name)}) == 1
            if is_regular:
                body.output.append(
                    describe(self._flat(body, inner), self._arrays(name)[0].dtype, [self._arrays(name)[0].size])
                )
                node.output.append(found.setdefault(name, self._fresh()))
                for attribute in node.attribute:
                    if attribute.name.startswith("scan_output"):
                        attribute.ints.append(0)
            elif node.op_type == "Loop":
                states, log = len(body.input) - 2, self._fresh()
                body.input.append(self._described(log, name))
                longer = self._add(body, "Concat", log, self._flat(body, inner), axis=0)
                body.output.insert(1 + states, self._described(longer, name))
                node.input.extend([""] * (2 - len(node.input)) + [self._empty(graph, name)])
                node.output.insert(states, found.setdefault(name, self._fresh()))
        return {name: self._flat(graph, output) for name, output in found.items()}


def cut_down_to(graph: GraphProto, names: Iterable[str]) -> None:
    """Leave only the nodes and weights that these tensors need, and no outputs."""
    needed = set(names)
    for position, node in reversed(list(enumerate(graph.node))):
        if needed.isdisjoint(node.output):
            del graph.node[position]
        else:
            inner = (other for body in bodies_of(node) for part in all_graphs(body) for other in part.node)
            needed.update(node.input, *(other.input for other in inner))
    for position, weight in reversed(list(enumerate(graph.initializer))):
        if weight.name not in needed and all(weight.name != given.name for given in graph.input):
            del graph.initializer[position]
    del graph.output[:]


def _fill_outputs(node: NodeProto, length: int) -> None:
    node.output.extend([""] * (length - len(node.output)))
