"""Where in a program each of the user's nodes runs, and each of their values and gradients is stored."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from graphlab.debugger.replay.nesting import Nesting
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Origin, Phase, Value
from graphlab.ir.origins import holder_of
from graphlab.ir.types import Array, DType, is_half
from graphlab.ops.control import LOOP
from graphlab.ops.registry import CORE
from graphlab.runtime.program import Program

Route = tuple[tuple[int, int], ...]
"""The way into a nested program: the number of a step, and of one of its bodies, for each level."""


@dataclass(frozen=True, slots=True)
class Home:
    """A point in a program: after ``steps`` steps of the body at the end of ``route``. There ``value`` can be read."""

    route: Route
    steps: int
    value: Value | None = None
    rounded_to: DType | None = None
    """Set if the user's value is in 16 bits, and ``value`` is its float32 form from before or after the rounding."""

    def copied(self, array: Array, order: str) -> Array:
        """The user's value, or a part of it, from the array that holds it here."""
        return array.astype(self.rounded_to, order=order) if self.rounded_to else array.copy(order=order)


class OriginIndex:
    """Work that was hoisted out of a loop, or unrolled, is left out: it no longer runs once to an iteration."""

    def __init__(self, program: Program, nesting: Nesting) -> None:
        self._nesting = nesting
        self.values: dict[Origin, Home] = {}
        self.nodes: dict[tuple[Node, Phase], Home] = {}
        """The point after a node's last step."""
        self.controls: dict[Node, tuple[Home, Node]] = {}
        """For a loop or branch, the point after its forward step, and that step's core node."""
        self.made: defaultdict[tuple[Graph, int], list[Origin]] = defaultdict(list)
        """What can be read once so many steps of a core graph's program have run."""
        self._wide_forms: list[tuple[Program, Value, Route, tuple[Node, ...], Value]] = []
        self._survey(program, (), ())
        for form in self._wide_forms:
            self._note(*form)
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
                self._wide_forms += [(program, value, route, loops, narrow) for narrow in _narrow_forms(value)]

    def _note(
        self, program: Program, value: Value, route: Route, loops: tuple[Node, ...], narrow: Value | None = None
    ) -> None:
        for origin in (narrow or value).origins:
            if origin not in self.values and self._lies_in(origin.value, loops):
                block = program.memory.tensors.get(program.roots.get(value, value))
                home = self.values[origin] = Home(
                    route, block.first + 1 if block else 0, value, narrow.type.dtype if narrow else None
                )
                self.made[program.graph, home.steps].append(origin)

    def _lies_in(self, thing: Node | Value, loops: tuple[Node, ...]) -> bool:
        return self._nesting.loops(thing) == loops

    def _fill(self) -> None:
        """A node without a step is done when the one before it is."""
        for node, index in self._nesting.index.items():
            before = self.nodes.get((self._nesting.owner[node].nodes[index - 1], "forward")) if index else None
            if before:
                self.nodes.setdefault((node, "forward"), before)


def _narrow_forms(value: Value) -> list[Value]:
    """The 16-bit values that a float32 one is rounded to, or was widened from. A fused step may store none of them."""
    if value.type.dtype != np.float32:
        return []
    casts = (node for node in (value.producer, *value.consumers) if node and node.operator is CORE["cast"])
    return [other for node in casts for other in (*node.inputs, *node.outputs) if is_half(other.type.dtype)]


_indexes: WeakKeyDictionary[Program, OriginIndex] = WeakKeyDictionary()


def index_of(program: Program, nesting: Nesting) -> OriginIndex:
    """It is made once, for every debugger of the plan."""
    if program not in _indexes:
        _indexes[program] = OriginIndex(program, nesting)
    return _indexes[program]
