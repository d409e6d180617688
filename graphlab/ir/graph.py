"""The graph that imperative code, symbols and files all become."""

from __future__ import annotations

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from os import PathLike
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar, cast
from weakref import ref

from graphlab.ir import limits
from graphlab.ir.constant import Constant
from graphlab.ir.display import Displayable
from graphlab.ir.errors import GraphError, InputError
from graphlab.ir.node import Node, Value
from graphlab.ir.phrases import closest, some
from graphlab.ir.printing import format_graph
from graphlab.ir.supplied import supplied
from graphlab.ir.types import Array, PartialType, TensorType

NodeLike: TypeAlias = Node | Value | str
Named = TypeVar("Named", Node, Value)
_HEAVY_BYTES = 8 << 20


class Graph(Displayable):
    """Nodes in an order that can run, with the leaves they start from and the values they end in.

    A graph owns its nodes and values and never changes: passes build new ones. ``leaves`` lists the inputs and
    parameters; constants need no listing. ``examples`` are input values to use when the caller gives none,
    ``stream`` is the random stream's position when the graph was recorded, and a ``resizable`` graph accepts
    inputs whose sizes differ from the declared ones. ``notes`` are remarks for the user, such as which file
    its parameters came from, and ``annotations`` is what its file said of it, to be saved with it again.
    """

    _is_heavy = False

    def __init__(
        self,
        nodes: Iterable[Node],
        leaves: Iterable[Value],
        outputs: Iterable[Value],
        *,
        name: str = "",
        output_names: Sequence[str] | None = None,
        examples: Mapping[Value, Array] | None = None,
        stream: tuple[int, int] | None = None,
        ordinals: int = 0,
        resizable: bool = False,
        notes: Sequence[str] = (),
        annotations: Mapping[str, str] | None = None,
    ) -> None:
        self.nodes = list(nodes)
        self.leaves = tuple(leaves)
        self.output_values = tuple(outputs)
        self.input_values = tuple(leaf for leaf in self.leaves if leaf.constant is None and leaf.kind != "label")
        self.name = name
        self._output_names = output_names
        self.examples = dict(examples or {})
        self.stream = stream
        self.resizable = resizable
        self.own_notes = tuple(notes)
        self.annotations = dict(annotations or {})
        self._parent: Graph | ref[Graph] | None = None
        self.nesting = 0
        limits.require_within("nodes", len(self.nodes), limits.NODES)
        self._link(self)
        self.ordinals = self._number(ordinals)

    def _link(self, owner: Graph | ref[Graph]) -> None:
        readers: dict[Value, list[Node]] = {leaf: [] for leaf in self.leaves}
        for node in self.nodes:
            for value in node.inputs:
                if (earlier := readers.get(value)) is None:
                    if value.constant is None:
                        raise GraphError(f"reads {value.name!r}, which nothing before it computes").at(node)
                    readers[value] = [node]
                elif not earlier or earlier[-1] is not node:
                    earlier.append(node)
            for value in node.outputs:
                readers[value] = []
            for body in node.bodies:
                body.graph._parent = owner
                self.nesting = max(self.nesting, body.graph.nesting + 1)
        limits.require_within("levels of nesting", self.nesting, limits.NESTING)
        for value in self.output_values:
            if value not in readers and value.constant is None:
                raise GraphError(f"nothing computes the output {value.name!r}")
            readers.setdefault(value, [])
        for value, nodes in readers.items():
            value.consumers, value._graph = tuple(nodes), owner

    def _freed_when_dropped(self) -> Graph:
        """Nodes and values form cycles, which Python collects by their number and not by their size.

        So those of a graph with large weights point to it weakly, and it asks for a collection when it is dropped.
        """
        if sum(leaf.type.nbytes for leaf in self.leaves if leaf.constant) >= _HEAVY_BYTES:
            self._is_heavy = True
            self._link(ref(self))
        return self

    def __del__(self) -> None:
        if self._is_heavy and not sys.is_finalizing():
            heir = object.__new__(Graph)  # For whoever still holds a node or a value.
            heir.__dict__, self.__dict__ = self.__dict__ | {"_is_heavy": False}, {}
            heir._link(heir)
            del heir
            gc.collect()

    def _number(self, taken: int) -> int:
        """Give random and control-flow nodes their ordinals, and count how many a run uses up."""
        for node in self.nodes:
            if node.operator.takes_ordinal:
                node.ordinal = node.ordinal or (taken,)
                taken = max(taken, node.ordinal[0] + 1)
        return taken

    @property
    def inputs(self) -> list[str]:
        """The names of the values that the caller must supply."""
        return [value.name for value in self.input_values]

    @property
    def outputs(self) -> list[str]:
        """The names of the results."""
        return list(self._output_names or (value.name for value in self.output_values))

    @property
    def params(self) -> Mapping[str, Array]:
        """The parameters by name, read-only."""
        held = [leaf for leaf in self.leaves if leaf.kind == "parameter"]
        return MappingProxyType({leaf.name: leaf.constant.array() for leaf in held if leaf.constant})

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks for the user: those it was made with, then any on declared shapes that its nodes contradict."""
        return tuple(dict.fromkeys((*self.own_notes, *self._contradictions)))

    @notes.setter
    def notes(self, notes: Sequence[str]) -> None:
        self.own_notes = tuple(notes)

    @cached_property
    def _contradictions(self) -> Sequence[str]:
        """Found on request, because opening a file does not wait for its types."""
        return list(supplied("contradictions")(self))

    @property
    def parent(self) -> Graph | None:
        return self._parent() if isinstance(self._parent, ref) else self._parent

    @property
    def root(self) -> Graph:
        """The outermost graph around this one."""
        return self.parent.root if self.parent else self

    @cached_property
    def types(self) -> Mapping[Value, TensorType | PartialType]:
        """Every value's type, as far as it follows from the declared inputs."""
        return dict(supplied("declared_types")(self))

    @cached_property
    def is_pytorch(self) -> bool:
        """Whether it has nodes that were recorded from PyTorch."""
        return any(node.is_pytorch for node in self.walk())

    def walk(self) -> Iterator[Node]:
        """Every node, with those inside a loop or branch after the node that holds them."""
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.graph.walk()

    def find(self, pattern: str | None = None, op: str | None = None, scope: str | None = None) -> list[Node]:
        """The nodes whose name matches the glob ``pattern``, that apply ``op``, and that lie within ``scope``."""

        def in_scope(node: Node) -> bool:
            return f"/{scope}/".replace(".", "/") in f"/{'/'.join(node.scope)}/".replace(".", "/")

        return [
            node
            for node in self.walk()
            if (pattern is None or node.name == pattern or fnmatchcase(node.name, pattern))
            and (op is None or op == node.op or op in node.operator.aliases)
            and (scope is None or in_scope(node))
        ]

    def node(self, name: NodeLike) -> Node:
        """The node with this name, or the one that produces the tensor with this name."""
        found = self._look_up(name)
        if isinstance(found, Node):
            return found
        if found.producer is None:
            raise InputError(f"{found.name!r} is not computed by a node: it is a graph {found.kind}")
        return found.producer

    def value(self, name: NodeLike, output: int = 0) -> Value:
        """An output of the node with this name, or the tensor, input or parameter with this name."""
        found = self._look_up(name)
        if isinstance(found, Value) and output == 0:
            return found
        found = self.node(found)
        if output not in range(-len(found.outputs), len(found.outputs)):
            raise InputError(f"has no output {output!r}: it has {len(found.outputs)}").at(found)
        return found.outputs[int(output)]

    def _look_up(self, name: NodeLike) -> Node | Value:
        if isinstance(name, Node | Value):
            owner = name.graph if isinstance(name, Value) else name.outputs[0].graph if name.outputs else self
            if owner is None or owner.root is not self.root:
                raise InputError(f"{name!r} belongs to another graph")
            return name
        if not isinstance(name, str):
            raise InputError(f"expected a node or its name, but got {type(name).__name__}")
        nodes, values = self._by_name
        if name in nodes:
            return the_only(name, nodes[name])
        if name in values:
            return the_only(name, values[name])
        close = closest(name, [*nodes, *values][:20_000], 3)
        hint = f"; did you mean {' or '.join(map(repr, dict.fromkeys(close)))}?" if close else ""
        raise InputError(f"the graph has no node or tensor named {name!r}{hint}")

    @cached_property
    def _leaves_by_name(self) -> dict[str, list[Value]]:
        leaves: dict[str, list[Value]] = {}
        for leaf in self.leaves:
            leaves.setdefault(leaf.name, []).append(leaf)
        return leaves

    @cached_property
    def _by_name(self) -> tuple[dict[str, list[Node]], dict[str, list[Value]]]:
        nodes, values, inner = defaultdict(list), defaultdict(list), defaultdict(list)
        for leaf in self.leaves:
            values[leaf.name].append(leaf)
        for name, value in zip(self.outputs, self.output_values, strict=True):
            if name != value.name:
                inner[name].append(value)
        constants: dict[tuple[str, Constant], Value] = {}  # A body has its own copy of one that it reads from outside.
        for node in self.walk():
            nodes[node.name].append(node)
            for value in node.inputs:
                if value.name and value.constant and value.kind == "constant":
                    constants.setdefault((value.name, value.constant), value)
            for value in node.outputs:
                values[value.name].append(value)
            for body in node.bodies:
                for leaf, port in zip(body.graph.leaves, body.ports, strict=True):
                    is_copy = port.role == "captured" and port.source is not None
                    if not (is_copy and node.inputs[port.source or 0].name == leaf.name):
                        inner[leaf.name].append(leaf)
        named = defaultdict(list)
        for (name, _), value in constants.items():
            named[name].append(value)
        return dict(nodes), named | inner | values

    def example_inputs(self, **sizes: int | Sequence[int]) -> dict[str, Array]:
        """The inputs that it remembers, or else harmless random ones.

        A keyword is a named dimension with its size, or an input with its shape, and asks for random ones.
        """
        if self.examples and not sizes and self.examples.keys() >= set(self.input_values):
            return {leaf.name: array.copy() for leaf, array in self.examples.items()}
        return dict(supplied("example_inputs")(self, sizes))

    def extract(self, inputs: Sequence[NodeLike], outputs: Sequence[NodeLike]) -> Graph:
        """The part of this graph that computes ``outputs`` from ``inputs``: a small reproducer."""
        return cast(Graph, supplied("extract")(self, inputs, outputs))

    def replace(self, node: NodeLike, fn: Callable[..., Any] | Array) -> Graph:
        """A copy in which ``fn(*inputs)`` takes the node's place. For a parameter or constant, pass an array."""
        return cast(Graph, supplied("replace")(self, node, fn))

    def save(
        self, path: str | PathLike[str], *, opset: int | None = None, inputs: Any = None, sources: bool = False
    ) -> None:
        """Write ``.graphlab``, ``.onnx`` or MXNet's ``.json``, as the file name says.

        For ONNX, ``opset`` is the version to write, and ``inputs`` gives arrays or shapes by name. A name in place
        of a size, as in ``("batch", 3, 224, 224)``, leaves that size free. With ``sources``, each node keeps its
        line of your code, as it always does in a ``.graphlab`` file.
        """
        supplied("save")(self, path, opset=opset, inputs=inputs, sources=sources)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an archive, since following the links between nodes would overflow the stack."""
        return supplied("loads"), (supplied("dumps")(self),)

    def __str__(self) -> str:
        return format_graph(self)

    def __repr__(self) -> str:
        count = sum(1 for _ in self.walk())
        return f"<Graph of {count} node{'s' * (count != 1)}: ({some(self.inputs, 6)}) -> ({some(self.outputs, 6)})>"


def the_only(name: str, candidates: Sequence[Named]) -> Named:
    """The one thing called ``name``, or an error that shows where each of several was made."""
    if len(candidates) == 1:
        return candidates[0]
    lines = [f"the name {name!r} is used {len(candidates)} times; pass the object itself, or go by position:"]
    for number, candidate in enumerate(candidates[:10], 1):
        what = candidate.op if isinstance(candidate, Node) else candidate.kind
        source = candidate.source
        lines.append(f"  {number}. {what}" + (f", made at {source}: {source.text}" if source else ""))
    raise InputError("\n".join(lines))
