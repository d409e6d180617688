"""Values, the nodes that compute them, and the bodies that control-flow nodes hold."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias
from weakref import ref

from graphlab.ir.constant import Constant
from graphlab.ir.records import Record
from graphlab.ir.source import Source
from graphlab.ir.types import Dimension, DType, PartialType, TensorType

if TYPE_CHECKING:
    from graphlab.ir.graph import Graph

Phase: TypeAlias = Literal["forward", "backward", "optimizer"]
ValueKind: TypeAlias = Literal["input", "label", "parameter", "constant", "result"]
"""A label is an input that only gradients read, so the caller may leave it out."""
Attrs: TypeAlias = Mapping[str, Any]
Side: TypeAlias = Literal["input", "output"]


class Operator(Record, eq=False, kw_only=True):
    """What a node does. ``graphlab.ops`` has the kinds that can run; a bare one is unknown, and only draws."""

    name: str
    dialect: str
    aliases: tuple[str, ...] = ()
    fault: str = ""
    """For a bare operator that stands in a broken node of a file: what is wrong with that node."""
    takes_ordinal: bool = False
    """Whether a call has a position in the random stream, as random and control-flow operators do."""
    measured_inputs: tuple[int, ...] = ()
    """The positions of the inputs from which it takes only a shape or an element type."""
    gives_float_indices: bool = False
    takes_missing_values: bool = False
    """Whether a NaN in its input means that a value is missing, and so is no fault."""
    rounds_to_levels: bool = False
    """Its result is its first input, rounded to the nearest level of a grid that the others describe."""
    differentiates: bool = False
    """Its body repeats a forward pass, and its outputs are that body's gradients."""
    converts: Callable[[Attrs], Collection[Side]] = lambda attrs: ()
    """The sides of its body on which values differ from the node's own, as real numbers do from int8 levels."""
    row_order: Callable[[Attrs, Side, int], tuple[int, bool]] = lambda attrs, side, number: (0, False)
    """For a loop's sliced input or stacked output: the axis of the iterations, and whether they run backward."""
    column_labels: Callable[[Attrs], Sequence[str | int]] = lambda attrs: ()
    """If its result is a table that a caller gets as a dictionary for each row: the keys of those."""


class Origin(Record):
    """Says of a derived value that it equals one of the user's values, or the gradient of one."""

    value: Value
    is_gradient: bool = False


@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A tensor in a graph: a leaf, or an output of a node. Its identity is the object, never the name."""

    name: str = ""
    declared: TensorType | PartialType | None = None
    """The type as its maker gave it. In a lowered graph it is always a ``TensorType``."""
    kind: ValueKind = "input"
    constant: Constant | None = None
    """The data of a constant or parameter. A parameter without data has to be supplied like an input."""
    producer: Node | None = None
    index: int = 0
    origins: tuple[Origin, ...] = ()
    made_at: Source | None = None
    annotations: Mapping[str, str] | None = None
    consumers: tuple[Node, ...] = ()
    _graph: Graph | ref[Graph] | None = None

    @staticmethod
    def holding(constant: Constant, name: str = "", kind: ValueKind = "constant") -> Value:
        return Value(name, constant.type, kind, constant)

    @property
    def graph(self) -> Graph | None:
        return self._graph() if isinstance(self._graph, ref) else self._graph

    @property
    def type(self) -> TensorType:
        """The type of a value whose type is fully known."""
        assert isinstance(self.declared, TensorType), f"{self.name!r} has no settled type"
        return self.declared

    @property
    def shape(self) -> tuple[Dimension, ...] | None:
        """The shape, as far as it follows from what the graph declares."""
        return self._known().shape

    @property
    def dtype(self) -> DType | None:
        return self._known().dtype

    @property
    def source(self) -> Source | None:
        return self.producer.source if self.producer else self.made_at

    @property
    def column_labels(self) -> Sequence[str | int]:
        node = self.producer
        while node and node.op == "Identity" and node.inputs:
            node = node.inputs[0].producer
        return node.operator.column_labels(node.attrs) if node else ()

    def _known(self) -> TensorType | PartialType:
        if isinstance(self.declared, TensorType):
            return self.declared
        inferred = self.graph.root.types.get(self) if self.graph else None
        return inferred or self.declared or PartialType()

    def copy(self) -> Value:
        """A value like this one that belongs to no node or graph yet, and whose origin is this one."""
        return replace(self, producer=None, consumers=(), _graph=None, origins=(Origin(self),))

    def __repr__(self) -> str:
        return f"<Value {self.name!r} {self._known()}>"


class Port(Record):
    """Where one input of a body gets its value.

    A ``slice`` is a row of the node's input number ``source``, and a ``captured`` value is that input whole.
    A ``state`` starts as that input, then becomes output number ``update`` of the node's first body in the
    iteration before. The ``counter`` is the iteration's number.
    """

    role: Literal["slice", "state", "captured", "counter"]
    source: int | None = None
    update: int | None = None


class Body(Record):
    """A closed graph inside a node: a loop's step or condition, a branch, or the inside of a fused node.

    ``ports`` has an entry for each of the graph's inputs. ``results`` gives, for each output of the node, the
    output of this graph that it comes from: stacked over the iterations, unless a port's ``update`` names it.
    """

    name: str
    graph: Graph
    ports: tuple[Port, ...]
    results: tuple[int, ...] = ()
    repeats: bool = False
    """Whether this body belongs to a loop, so that its nodes have one more iteration index."""


@dataclass(eq=False, slots=True, repr=False)
class Node:
    """One application of an operator. Once it is part of a graph, nothing changes it."""

    operator: Operator
    inputs: tuple[Value, ...]
    attrs: Attrs = field(default_factory=dict)
    name: str = ""
    outputs: tuple[Value, ...] = ()
    absent: tuple[int, ...] = ()
    """The positions of optional inputs that were left out, where a later one was given."""
    bodies: tuple[Body, ...] = ()
    scope: tuple[str, ...] = ()
    source: Source | None = None
    origin: tuple[Node, ...] = ()
    """The nodes that this one was derived from, in the last graph that the user held."""
    phase: Phase = "forward"
    training: bool = False
    """The mode it was recorded in. A plan's ``training=`` overrides it."""
    ordinal: tuple[int, ...] = ()
    """Its path in the random stream of its body. Graphs number the nodes that need one and have none."""
    iteration: tuple[int, ...] = ()
    """In an unrolled graph, the iteration that this copy stands for."""
    annotations: Mapping[str, str] | None = None
    """Text about the node that does not change what it computes."""

    @property
    def op(self) -> str:
        return self.operator.name

    @property
    def is_pytorch(self) -> bool:
        """Whether it was recorded from PyTorch. Its ``phase`` is then PyTorch's, and it runs once, like any other."""
        return self.operator.dialect in ("aten", "aten/custom")

    @property
    def label(self) -> str:
        """What a sentence calls it."""
        return self.name or self.op

    @property
    def title(self) -> str:
        return f"{self.op} {self.name!r}" if self.name else self.op

    @property
    def arguments(self) -> list[Value | None]:
        """The inputs in the operator's positions, with ``None`` for those left out."""
        arguments: list[Value | None] = list(self.inputs)
        for position in self.absent:
            arguments.insert(position, None)
        return arguments

    def inside(self) -> list[Node]:
        """The nodes of its bodies, at any depth."""
        return [node for body in self.bodies for node in body.graph.walk()]

    def producing(self, outputs: Sequence[Value]) -> Node:
        """Finish making this node, as the producer of ``outputs``."""
        self.outputs = tuple(outputs)
        for index, value in enumerate(self.outputs):
            value.kind, value.producer, value.index = "result", self, index
        return self

    def __repr__(self) -> str:
        return f"<Node {self.title}>"
