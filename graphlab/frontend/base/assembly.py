"""Makes a graph of calls, with names and source lines, and calls of a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphlab.frontend.base.calls import ALIAS, Call, Position, Result, Term, Variable
from graphlab.frontend.base.sites import assigned_names, source_of
from graphlab.ir.copying import Copier
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Operator, Value
from graphlab.ops.backward import BACKWARD
from graphlab.ops.stream import ordinal_in


def leaf_of(variable: Variable, **changes: Any) -> Value:
    """A new leaf for a graph that reads ``variable``."""
    made_at, annotations = source_of(variable.site), variable.annotations
    value = Value(variable.name, variable.declared, variable.kind, variable.constant, made_at=made_at)
    return replace(value, annotations=annotations, **changes)


def name_stem(operator: Operator) -> str:
    return operator.name.lower().strip("_")


def name_leaves(leaves: Iterable[Value], chosen: Iterable[Value]) -> None:
    """Give distinct names to the leaves whose names were guessed, leaving those that the user has ``chosen``."""
    fixed = set(chosen)
    taken, tried = {leaf.name for leaf in fixed}, Counter[str]()
    for leaf in leaves:
        if leaf not in fixed:
            guess, stem = leaf.name, f"{leaf.name}_" if leaf.name else leaf.kind
            while not leaf.name or leaf.name in taken:
                leaf.name = f"{stem}{tried[stem] + bool(guess)}"
                tried[stem] += 1
            taken.add(leaf.name)


class Assembly:
    """The nodes for ``calls``, which start from ``leaves`` and from constants.

    Calls that took a position in the random stream keep it, counted from ``stream``: by default the first one's.
    """

    def __init__(self, calls: Sequence[Call], leaves: Mapping[Term, Value], stream: Position | None = None) -> None:
        self.leaves = leaves
        self.stream = stream or next((call.position for call in calls if call.position), None)
        self.nodes: dict[Call, Node] = {}
        self._values = dict(leaves)
        self._counts = Counter[str]()
        names = _variable_names(calls)
        for call in calls:
            if call.operator is ALIAS:
                self._values[Result(call, 0)] = self.value(call.inputs[0])
            else:
                self._add(call, names.get(call, ()))

    def value(self, term: Term) -> Value:
        if term not in self._values:
            assert isinstance(term, Variable) and term.constant, "a call reads something that is not among the leaves"
            self._values[term] = leaf_of(term)
        return self._values[term]

    def graph(self, outputs: Iterable[Term], **settings: Any) -> Graph:
        return Graph(self.nodes.values(), self.leaves.values(), map(self.value, outputs), **settings)

    def _add(self, call: Call, assigned: Sequence[str]) -> None:
        name = call.name or (assigned[0] if len(assigned) == 1 else "")
        if not name:
            stem = name_stem(call.operator)
            name = f"{stem}{self._counts[stem]}"
            self._counts[stem] += 1
        numbered = [name] if call.count == 1 else [f"{name}_output{index}" for index in range(call.count)]
        if len(assigned) == call.count > 1:
            numbered = [variable or fallback for variable, fallback in zip(assigned, numbered, strict=True)]
        ordinal = ordinal_in(self.stream, call.position) if self.stream and call.position else None
        copier = _BackwardCopier(ordinal or 0) if call.operator is BACKWARD else Copier()
        node = self.nodes[call] = Node(
            call.operator,
            tuple(map(self.value, call.inputs)),
            dict(call.attrs),
            name,
            absent=call.absent,
            bodies=tuple(map(copier.body, call.bodies)),
            scope=call.scope,
            source=source_of(call.site),
            training=call.training,
            ordinal=(ordinal,) if ordinal is not None and call.operator.takes_ordinal else (),
            annotations=call.annotations,
        )
        if call.operator is BACKWARD:
            for leaf, given in zip(node.bodies[0].graph.leaves, node.inputs, strict=False):
                leaf.name = f"{given.name}_backward"
        node.producing([Value(label) for label in call.output_names or numbered])
        self._values.update(zip(call.results, node.outputs, strict=True))


def _variable_names(calls: Sequence[Call]) -> dict[Call, tuple[str, ...]]:
    """The variables that each call's results were assigned to, or else those that its function's results were."""
    last: list[Call] = []  # One expression may apply several operators. The variable gets the result of the last.
    for call in reversed(calls):
        if (
            not last
            or (call.site, call.caller) != (last[-1].site, last[-1].caller)
            or call.operator is last[-1].operator
        ):
            last.append(call)
    names = {call: assigned_names(call.site) for call in last}
    taken = {call.name for call in calls}.union(*names.values())
    for call in last:
        if not names[call] and taken.isdisjoint(returned := assigned_names(call.site, call.caller)):
            names[call] = returned
    return names


class _BackwardCopier(Copier):
    """Copies the forward calls that a ``_backward`` holds. They draw from the stream around it, as they first did."""

    def __init__(self, first_ordinal: int) -> None:
        super().__init__()
        self._first_ordinal = first_ordinal
        self._depth = 0

    def value(self, old: Value) -> Value:
        if old not in self.values:
            super().value(old).name = f"{old.name}_backward"
        return self.values[old]

    def visit(self, node: Node) -> None:
        shift = 0 if self._depth else self._first_ordinal
        ordinal = node.ordinal and ((node.ordinal[0] + shift) % 2**64,)
        self._depth += node.operator.takes_ordinal
        copy = self.copy(node, name=f"{node.name}_backward", ordinal=ordinal, phase="backward")
        self._depth -= node.operator.takes_ordinal
        for value in copy.outputs:
            value.name += "_backward"


def disassemble(graph: Graph) -> list[Term]:
    """Terms for the outputs of ``graph``."""
    terms: dict[Value, Term] = {}

    def term(value: Value) -> Term:
        if value not in terms:
            terms[value] = Variable(
                value.name, value.kind, value.made_at, value.declared, value.constant, value.annotations
            )
        return terms[value]

    for node in graph.nodes:
        call = Call(
            node.operator,
            tuple(map(term, node.inputs)),
            node.absent,
            node.attrs,
            node.name,
            len(node.outputs),
            node.bodies,
            node.source,
            node.scope,
            node.training,
            position=None,
            annotations=node.annotations,
            output_names=[value.name for value in node.outputs],
        )
        terms.update(zip(node.outputs, call.results, strict=True))
    return list(map(term, graph.output_values))
