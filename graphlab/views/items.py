"""What a picture is made of: items, which nest, and the wires between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from graphlab.ir.node import Node, Value

Kind: TypeAlias = Literal[
    "node", "input", "output", "gap", "scope", "block", "aside", "repeat", "fused", "control", "body"
]
"""A ``control`` is a node with bodies, a ``block`` is found by structure, an ``aside`` is a block of little
interest, and a ``gap`` is iterations left out."""


@dataclass(eq=False, slots=True)
class Wire:
    """A tensor on its way to ``fanout`` readers. Its ``role`` is a loop port's, or ``back`` for a state's return."""

    id: int
    value: Value
    role: str = ""
    fanout: int = 0


@dataclass(eq=False, slots=True, repr=False)
class Item:
    """A box: a node, an input, an output, or a group of items in an order that can run."""

    kind: Kind
    title: str
    node: Node | None = None
    value: Value | None = None
    role: str = ""
    scope: tuple[str, ...] = ()
    iteration: int | None = None
    """In a loop that is drawn unrolled, the iteration of this copy."""
    folded: tuple[Value, ...] = ()
    """The parameters and constants that are written on this box rather than drawn."""
    reads: dict[Wire, int] = field(default_factory=dict)
    """The wires that come in from outside, each with its number of readers inside."""
    lost: frozenset[Wire] = frozenset()
    """Those of them that it read only in an older graph."""
    makes: dict[Wire, int] = field(default_factory=dict)
    """The wires that go out, likewise."""
    children: list[Item] = field(default_factory=list)
    parent: Item | None = None
    id: int = 0
    size: int = 0
    """How many nodes it stands for."""
    signature: int = 0
    """Equal for items of the same structure."""

    def holding(self, children: Sequence[Item]) -> Item:
        """Make this the group of ``children``, whose wires must have all their readers by now."""
        self.children = list(children)
        reads: dict[Wire, int] = {}
        for child in children:
            child.parent = self
            for wire, count in child.reads.items():
                reads[wire] = reads.get(wire, 0) + count
        made = {wire: count + reads.pop(wire, 0) for child in children for wire, count in child.makes.items()}
        self.makes = {wire: count for wire, count in made.items() if count < wire.fanout}
        self.reads = reads
        self.size = sum(child.size for child in children) + (self.node is not None)
        self.signature = hash(tuple(child.signature for child in children))
        return self

    def ancestors(self) -> Iterator[Item]:
        """The groups around this item, innermost first."""
        item = self.parent
        while item:
            yield item
            item = item.parent

    def walk(self) -> Iterator[Item]:
        """This item and all within it, each group before its children."""
        waiting = [self]
        while waiting:
            item = waiting.pop()
            yield item
            waiting += reversed(item.children)

    def nodes(self) -> list[Node]:
        return [item.node for item in self.walk() if item.node]

    def __repr__(self) -> str:
        return f"<{self.kind} {self.title!r}>"
