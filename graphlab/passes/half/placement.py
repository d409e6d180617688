"""Which tensors are held in 16 bits, given the nodes that stay in float32. It puts casts in as few places as it can."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.passes.half.survey import Survey, is_transparent

BETWEEN = "it lies between nodes in float32, where it would only add casts"


class Placement:
    """The ``nodes`` that take their 16-bit form, and the ``values`` that are made in 16 bits or enter a body so.

    ``too_large`` are the values that 16 bits cannot hold.
    """

    def __init__(self, survey: Survey, kept: Mapping[Node, str], too_large: Collection[Value]) -> None:
        self.survey, self.kept, self._too_large = survey, dict(kept), too_large
        self.nodes: set[Node] = set()
        self.values: set[Value] = set()
        self._settle()
        if idle := list(self._idle()):
            self.kept.update(dict.fromkeys(idle, BETWEEN))
            self._settle()

    def is_wanted_narrow(self, value: Value) -> bool:
        """Whether it is read, and only in 16 bits."""
        return set(self._readings(value)) == {True}

    def enters_narrow(self, holder: Node, position: int) -> bool:
        """Whether the bodies of a loop or branch get one of its inputs in 16 bits."""
        return not self.values.isdisjoint(_leaves(holder, position))

    def leaves_narrow(self, holder: Node, number: int, position: int) -> bool:
        """Whether an output of a body is in 16 bits. A branch's must have the type of the other branch's."""
        body = holder.bodies[number]
        if body.repeats or len(holder.bodies) == 1 or number > 1:
            return body.graph.output_values[position] in self.values
        return all(branch.graph.output_values[position] in self.values for branch in holder.bodies[:2])

    def _readings(self, value: Value) -> Iterator[bool]:
        """For each use of a value, whether that is in 16 bits."""
        if value.graph and value in value.graph.output_values:
            yield False
        for reader in value.consumers:
            form = self.survey.forms.get(reader)
            for position in (position for position, given in enumerate(reader.inputs) if given is value):
                if is_transparent(reader):
                    yield self.enters_narrow(reader, position)
                elif not (form and not form.outputs and not self.survey.work[reader]):  # That reads only its shape.
                    yield bool(form and reader in self.nodes and position in form.inputs)

    def _settle(self) -> None:
        """Sources and the inputs of bodies begin in 16 bits, and go to float32 for good once that suits them better."""
        self._wide: set[Node | Value] = set(self.kept)
        count = -1
        while count < len(self._wide):
            count, self.nodes, self.values = len(self._wide), set(), set()
            self._go_forward(self.survey.graph)
            self._go_back(self.survey.graph)

    def _go_forward(self, graph: Graph) -> None:
        for node in graph.nodes:
            if is_transparent(node):
                for body in node.bodies:
                    self.values.update(
                        x for x in body.graph.leaves if self.survey.is_float32(x) and x not in self._wide
                    )
                    self._go_forward(body.graph)
                results = zip(node.outputs, node.bodies[0].results, strict=False)
                self.values.update(value for value, position in results if self.leaves_narrow(node, 0, position))
            elif (form := self.survey.forms.get(node)) and node not in self._wide:
                read = (node.inputs[position] for position in form.inputs)
                varying = [value for value in read if not self.survey.outermost(value).constant]
                if form.role != "follower" or (varying and self.values.issuperset(varying)):
                    self.nodes.add(node)
                    self.values.update(node.outputs[position] for position in form.outputs)

    def _go_back(self, graph: Graph) -> None:
        for node in reversed(graph.nodes):
            if is_transparent(node):
                for body in node.bodies:
                    self._go_back(body.graph)
                for position in range(len(node.inputs)):
                    if not self._should_enter_narrow(node, position):
                        self._wide.update(_leaves(node, position))
                        self.values.difference_update(_leaves(node, position))
            elif node in self.nodes and self.survey.forms[node].role == "source":
                readings = {reading for value in node.outputs for reading in self._readings(value)}
                if readings != {True}:
                    self._wide.add(node)
                    self.nodes.remove(node)

    def _should_enter_narrow(self, holder: Node, position: int) -> bool:
        """A state has the type that its update is made in. Anything else is cast outside, if every reader gains."""
        source, leaves = holder.inputs[position], _leaves(holder, position)
        if source in self._too_large:
            return False
        is_needed = source in self.values or any(map(self._is_read_by_a_layer, leaves))
        for port in holder.bodies[0].ports:
            if port.source == position and port.update is not None:
                update = holder.bodies[0].graph.output_values[port.update]
                return update in self.values and (is_needed or self._is_made_by_a_layer(update))
        readings = {reading for leaf in leaves for reading in self._readings(leaf)}
        return readings != {False} if source in self.values else readings == {True} and is_needed

    def _is_read_by_a_layer(self, value: Value) -> bool:
        """Whether it reaches a layer in 16 bits, through followers and into bodies."""
        for reader in value.consumers:
            if is_transparent(reader):
                onward = [x for at, given in enumerate(reader.inputs) if given is value for x in _leaves(reader, at)]
            elif reader in self.nodes and self.survey.forms[reader].role == "layer":
                return True
            else:
                onward = list(reader.outputs)
            if any(self._is_read_by_a_layer(other) for other in onward if other in self.values):
                return True
        return False

    def _is_made_by_a_layer(self, value: Value) -> bool:
        node = value.producer
        if node is None or node not in self.nodes:
            return False
        return self.survey.forms[node].role == "layer" or any(map(self._is_made_by_a_layer, node.inputs))

    def _idle(self) -> Iterator[Node]:
        """The stretches in 16 bits that have no weight or product, and only kept nodes on every side."""
        seen: set[Node] = set()
        for first in self.survey.forms:
            if first not in self.nodes or first in seen:
                continue
            stretch, is_idle = [first], True
            seen.add(first)
            for node in stretch:
                is_idle &= not (self.survey.weight_bytes(node) or self.survey.products[node])
                for other in self._neighbours(node):
                    is_idle &= other is not None and not other.bodies
                    if other in self.nodes and other not in seen:
                        stretch.append(other)
                        seen.add(other)
            if is_idle:
                yield from (node for node in stretch if self.survey.forms[node].role == "layer")

    def _neighbours(self, node: Node) -> Iterator[Node | None]:
        """Along its 16-bit edges. ``None`` is the edge of its graph."""
        form = self.survey.forms[node]
        read = (node.inputs[position] for position in form.inputs)
        yield from (value.producer for value in read if not self.survey.outermost(value).constant)
        for value in (node.outputs[position] for position in form.outputs):
            yield from value.consumers
            if value.graph and value in value.graph.output_values:
                yield None


def _leaves(holder: Node, position: int) -> list[Value]:
    """The inputs of its bodies that one of a node's own inputs becomes."""
    ported = (zip(body.graph.leaves, body.ports, strict=False) for body in holder.bodies)
    return [leaf for pairs in ported for leaf, port in pairs if port.source == position]
