"""Where in a program each of the user's nodes runs, and each of their values and gradients is stored."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from graphlab.debugger.replay.nesting import Nesting
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Origin, Phase, Value
from graphlab.ir.origins import holder_of
from graphlab.ops.control import LOOP
from graphlab.runtime.program import Program

Route = tuple[tuple[int, int], ...]
"""The way into a nested program: the number of a step, and of one of its bodies, for each level."""


@dataclass(frozen=True, slots=True)
class Home:
    """A point in a program: after ``steps`` steps of the body at the end of ``route``. There ``value`` can be read."""

    route: Route
    steps: int
    value: Value | None = None


class OriginIndex:
    """Work that was hoisted out of a loop, or unrolled, is left out: it no longer runs once to an iteration."""

    def __init__(self, program: Program, nesting: Nesting) -> None:
        self._nesting = nesting
        self.values: dict[Origin, Home] = {}
        self.nodes: dict[tuple[Node, Phase], Home] = {}
        """The point after a node's last step."""
        self.controls: dict[Node, tuple[Home, Node]] = {}
        """For a loop or branch, the point after its forward step, and that step's core node."""
        self.made: defaultdict[tuple[Graph, int], list[tuple[Origin, Value]]] = defaultdict(list)
        """What can be read once so many steps of a core graph's program have run."""
        self._survey(program, (), ())
        self._fill()

    def _survey(self, program: Program, route: Route, loops: tuple[Node, ...]) -> None:
        for leaf in program.graph.leaves:
            self._note(program, leaf, route, loops)
        for index, step in enumerate(program.steps):
            core, after = step.nodes[0], Home(route, index + 1)
            if holder := holder_of(core):
                repeats = core.operator is LOOP
                if core.phase == "forward" and repeats == holder.bodies[0].repeats and self._lies_in(holder, loops):
                    self.controls[holder] = after, core
                for number, body in enumerate(step.bodies):
                    self._survey(body, (*route, (index, number)), loops + (holder,) * repeats)
            for node in step.nodes:
                self.nodes.update(
                    ((origin, node.phase), after) for origin in node.origin if self._lies_in(origin, loops)
                )
            for value in step.outputs:
                self._note(program, value, route, loops)

    def _note(self, program: Program, value: Value, route: Route, loops: tuple[Node, ...]) -> None:
        for origin in value.origins:
            if origin not in self.values and self._lies_in(origin.value, loops):
                block = program.memory.tensors.get(program.roots.get(value, value))
                home = self.values[origin] = Home(route, block.first + 1 if block else 0, value)
                self.made[program.graph, home.steps].append((origin, value))

    def _lies_in(self, thing: Node | Value, loops: tuple[Node, ...]) -> bool:
        return self._nesting.loops(thing) == loops

    def _fill(self) -> None:
        """A node without a step is done when the one before it is."""
        for node, index in self._nesting.index.items():
            before = self.nodes.get((self._nesting.owner[node].nodes[index - 1], "forward")) if index else None
            if before:
                self.nodes.setdefault((node, "forward"), before)


_indexes: WeakKeyDictionary[Program, OriginIndex] = WeakKeyDictionary()


def index_of(program: Program, nesting: Nesting) -> OriginIndex:
    """It is made once, for every debugger of the plan."""
    if program not in _indexes:
        _indexes[program] = OriginIndex(program, nesting)
    return _indexes[program]
