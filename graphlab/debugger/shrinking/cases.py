"""A graph that remembers its inputs, and the smaller ones that can be cut from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from graphlab.backends import get_backend
from graphlab.debugger.comparison.sides import fixed_values
from graphlab.debugger.comparison.spill import Spill
from graphlab.debugger.replay.execution import Execution
from graphlab.debugger.replay.itinerary import Itinerary, Stop, sources
from graphlab.debugger.replay.nesting import Address, gives_its_bodies_results
from graphlab.debugger.replay.watching import WATCHING_BUDGET
from graphlab.ir.constant import Constant
from graphlab.ir.copying import Copier
from graphlab.ir.errors import GraphlabError
from graphlab.ir.graph import Graph
from graphlab.ir.names import Names
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array, PartialType, TensorType
from graphlab.runtime.plan import Plan


class Case:
    """One run of ``graph`` on NumPy, as far as it goes. ``calls`` are its nodes, with the iterations they ran in."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.calls, self._arrays = graph, list[Stop](), dict[Address, Array]()
        self._execution = execution = Execution.start(
            Plan(graph, get_backend("numpy")), graph.examples, budget=WATCHING_BUDGET
        )
        self._nesting, spill = execution.nesting, Spill()
        self._fixed = fixed_values(self._nesting)
        """Cut off, these stay constant."""
        for node, iteration in Itinerary(execution).walk():
            self.calls.append((node, iteration))
            with suppress(GraphlabError):
                for value in node.outputs:
                    self._arrays[value, iteration] = spill.keep(execution.value(value, iteration).array)
            if execution.has_failed_by(node, iteration):
                break
        self.runs = execution.finish()

    def opened(self, holder: Node) -> list[Stop]:
        """The top level's calls, with those of ``holder``'s own bodies in its place."""
        levels = self._nesting.levels
        return [
            call
            for call in self.calls
            if call[0] is not holder and [x.holder for x in levels(call[0])] in ([], [holder])
        ]

    def _origin(self, address: Address) -> Address:
        """Where a body's input comes from whole."""
        while address[0] in self._nesting.ports and self._nesting.ports[address[0]].role in ("state", "captured"):
            if address[0] in self._nesting.converted or not (source := self._nesting.source(*address)):
                break
            address = source
        return address

    def _inside(self, address: Address) -> Address:
        """The tensor that a loop's or branch's result is, unless that is stacked."""
        if (holder := address[0].producer) and gives_its_bodies_results(holder) and address in self._arrays:
            for inner, row in sources(self._execution, *address, np.ones(self._arrays[address].shape, bool)):
                return self._origin(inner) if row is None else address
        return address

    def part(self, calls: Sequence[Stop]) -> Graph:
        """A graph of these calls alone. What they read of the others is an input, with its real value."""
        made, leaves, nodes, names = dict[Address, Value](), dict[Value, Array](), list[Node](), Names()

        def copy(value: Value, iteration: tuple[int, ...]) -> Value:
            name = value.name + "".join(f"[{index}]" for index in iteration) if value.name else "tensor"
            return replace(value.copy(), name=names.unique(name), declared=value.declared if value.constant else None)

        def read(address: Address) -> Value:
            address = self._origin(address)
            if address not in made and (inner := self._inside(address)) in made:
                return made[inner]
            if address not in made:
                made[address] = leaf = copy(*address)
                array = self._arrays[address] if address in self._arrays else self._execution.value(*address).array
                if array is not None:
                    leaves[leaf] = np.array(array) if leaf.constant is None else array
                    _make_leaf(leaf, leaves[leaf], address[0] in self._fixed)
            return made[address]

        for node, iteration in calls:
            inputs = tuple(read((value, iteration)) for value in node.inputs)
            name = node.name + "".join(f"[{index}]" for index in iteration) if node.name else ""
            bodies, ordinal = tuple(map(Copier().body, node.bodies)), node.ordinal if not iteration else ()
            nodes.append(replace(node, inputs=inputs, name=name, bodies=bodies, origin=(node,), ordinal=ordinal))
            nodes[-1].producing([copy(value, iteration) for value in node.outputs])
            made.update(((old, iteration), new) for old, new in zip(node.outputs, nodes[-1].outputs, strict=True))
        kept, consumed = {node for node, _ in calls}, {value for node in nodes for value in node.inputs}
        ends = {
            *self.graph.output_values,
            *(v for n in self.graph.nodes for b in n.bodies for v in b.graph.output_values),
        }
        outputs = [
            new
            for (old, _), new in made.items()
            if new.producer
            and (old in ends or old.consumers or not any(x in ends or x.consumers for x in old.producer.outputs))  # type: ignore[union-attr]
            and (new not in consumed or old in self.graph.output_values or not kept.issuperset(old.consumers))
        ]
        every = [value for value in made.values() if not value.producer and value.kind != "constant"]
        examples = {leaf: array for leaf, array in leaves.items() if not leaf.constant}
        return Graph(
            nodes, every, outputs, name=self.graph.name, examples=examples, stream=self._execution.evaluator.stream
        )


def _make_leaf(leaf: Value, array: Array, is_fixed: bool) -> None:
    leaf.index, leaf.declared = 0, TensorType.of(array)
    if leaf.constant is None:
        leaf.kind, leaf.constant = ("constant", Constant.of(array)) if is_fixed else ("input", None)


def leaf_arrays(graph: Graph) -> dict[Value, Array]:
    read = (value for node in graph.nodes for value in node.inputs if value.constant)
    return {**graph.examples, **{value: value.constant.array() for value in read if value.constant}}


class _Refiller(Copier):
    def __init__(self, arrays: Mapping[Value, Array]) -> None:
        super().__init__()
        self.arrays = arrays

    def value(self, old: Value) -> Value:
        if old not in self.values:
            new = super().value(old)
            if (array := self.arrays.get(old)) is not None:
                new.declared, new.constant = TensorType.of(array), old.constant and Constant.of(array)
            elif old.graph and old.graph.parent and not old.constant:
                new.declared = _of_any_size(old)
        return self.values[old]

    def visit(self, node: Node) -> None:
        for old, new in zip(node.outputs, self.copy(node).outputs, strict=True):
            new.declared = _of_any_size(old)


def _of_any_size(value: Value) -> PartialType | None:
    known = value.declared
    return PartialType(known.shape and (None,) * len(known.shape), known.dtype) if known else None


def refilled(graph: Graph, arrays: Mapping[Value, Array]) -> Graph:
    """A copy in which some inputs, parameters or constants hold other arrays, of any shape."""
    refiller = _Refiller({leaf: np.array(array, order="C") for leaf, array in arrays.items()})
    copy = refiller.graph(graph)
    copy.examples |= {refiller.value(leaf): array for leaf, array in refiller.arrays.items() if not leaf.constant}
    return copy
