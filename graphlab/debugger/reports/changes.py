"""The difference of two graphs, found without running either. Their nodes are matched as ``compare`` matches them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from graphlab.debugger.comparison.matching import best_matching
from graphlab.dialects.aten.calls import CALL
from graphlab.dialects.onnx.defaults import default_of
from graphlab.ir.constant import Constant
from graphlab.ir.display import Displayable
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.types import PartialType, TensorType

KINDS = ("added", "removed", "rewired", "changed")


@dataclass(frozen=True, eq=False)
class Change:
    """One thing that was ``old`` and is ``new``. ``None`` stands for what is absent."""

    kind: Literal["operator", "attribute", "weights", "input", "type", "output"]
    name: str
    old: Any
    new: Any


class Difference(Displayable):
    """What became of ``old`` in ``graph``. All that is listed belongs to the new graph, but for what was ``removed``.

    ``changes`` says what differs at each node or input, and ``outputs`` at the graph's outputs.
    """

    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.graph = old, new
        self._matching = matching = best_matching(old, new, ())
        self.successors = {node: other for node in old.walk() if (other := matching.counterpart(node))}
        lone = set(matching.unmatched())
        inputs = {leaf: twin for leaf in old.input_values if (twin := matching.partner(leaf))}
        self.removed: list[Node | Value] = [leaf for leaf in old.input_values if leaf not in inputs]
        self.removed += [node for node in old.walk() if node in lone]
        self.added: list[Node | Value] = [leaf for leaf in new.input_values if leaf not in matching.identity]
        self.added += [node for node in new.walk() if node in lone]
        self._gone = set(self.removed)
        found: dict[Node | Value, list[Change]] = {twin: [*_retyped(leaf, twin)] for leaf, twin in inputs.items()}
        rewired = set(matching.rewired())
        for node, other in self.successors.items():
            found[other] = found.get(other) or [*_settings(node, other), *self._inputs(node, other, node in rewired)]
        things: list[Node | Value] = [*new.leaves, *new.walk()]
        self.changes = {thing: found[thing] for thing in things if found.get(thing)}
        self.rewired = [thing for thing, said in self.changes.items() if any(one.kind == "input" for one in said)]
        self.changed = [thing for thing, said in self.changes.items() if any(one.kind != "input" for one in said)]
        self.outputs = list(self._outputs())
        self.opsets = _opsets(old), _opsets(new)

    def now(self, value: Value) -> Value:
        """What stands for an old value in the new graph, or the value itself if it is gone."""
        return value if (value.producer or value) in self._gone else self._matching.partner(value) or value

    def _inputs(self, node: Node, other: Node, is_rewired: bool) -> Iterator[Change]:
        identity = self._matching.identity
        is_alike = (node.op, node.iteration, len(node.inputs)) == (other.op, other.iteration, len(other.inputs))
        for position, (old, new) in enumerate(zip_longest(node.arguments, other.arguments)):
            name = f"input {position}"
            if (old and old.constant) or (new and new.constant):
                if not (old and new and _same(old.constant, new.constant)):
                    yield Change("weights", (new and new.constant and new.name) or (old and old.name) or name, old, new)
            elif (old and self.now(old)) is not new:
                is_swapped = is_alike and old in identity and new in identity and identity[old] is not identity[new]
                if is_rewired or is_swapped or not (old and new):
                    yield Change("input", name, old, new)

    def _outputs(self) -> Iterator[Change]:
        """One that merely gained or lost a node at its end has not changed."""
        old, new, partners = self.old, self.graph, self._matching.outputs
        identity = self._matching.identity
        for name, value, other in zip(old.outputs, old.output_values, partners, strict=True):
            if other not in new.output_values:
                yield Change("output", name, value, None)
            elif value in identity and other in identity and identity[value] is not identity[other]:
                yield Change("output", name, value, other)
            elif other and value.constant and not _same(value.constant, other.constant):
                yield Change("weights", name, value, other)
        for name, value in zip(new.outputs, new.output_values, strict=True):
            if value not in partners:
                yield Change("output", name, None, value)

    def __repr__(self) -> str:
        return f"<Difference: {self.tally}>"

    @property
    def tally(self) -> str:
        counts = [f"{len(found):,} {kind}" for kind in KINDS if (found := getattr(self, kind))]
        counts += ["the outputs differ"] * bool(self.outputs) + ["the opsets differ"] * self.has_other_opsets
        return ", ".join(counts) or "the same nodes, wiring, attributes and weights"

    @property
    def has_other_opsets(self) -> bool:
        return all(self.opsets) and self.opsets[0] != self.opsets[1]


def _opsets(graph: Graph) -> list[int]:
    return sorted({node.attrs["opset"] for node in graph.walk() if "opset" in node.attrs})


def _retyped(old: Value, new: Value) -> Iterator[Change]:
    if not _same(old.constant, new.constant):
        yield Change("weights", new.name, old, new)
    elif (types := [value.declared or PartialType() for value in (old, new)]) and not _same_type(*types):
        yield Change("type", new.name, *types)


def _same_type(old: TensorType | PartialType, new: TensorType | PartialType) -> bool:
    return (old.shape, str(old.dtype)) == (new.shape, str(new.dtype))


def _settings(old: Node, new: Node) -> Iterator[Change]:
    """The opset is the file's, and is reported once."""
    if old.op != new.op:
        yield Change("operator", "operator", old.op, new.op)
    for name in dict.fromkeys([*old.attrs, *new.attrs]):
        was, now = old.attrs.get(name), new.attrs.get(name)
        was = default_of(old, name, now) if was is None else was
        now = default_of(new, name, was) if now is None else now
        if name not in ("opset", CALL) and not _same(was, now):
            yield Change("attribute", name, was, now)
    if old.training != new.training:
        yield Change("attribute", "training mode", old.training, new.training)


def _same(old: Any, new: Any) -> bool:
    if old is new:
        return True
    if isinstance(old, Constant) and isinstance(new, Constant):
        return _same(old.array(), new.array())
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            return False
        return np.array_equal(old, new) or old.tobytes() == new.tobytes()
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return old.keys() == new.keys() and all(_same(old[key], new[key]) for key in old)
    return (
        not isinstance(old, np.ndarray)
        and not isinstance(new, np.ndarray)
        and bool(old == new or repr(old) == repr(new))
    )
