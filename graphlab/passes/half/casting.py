"""Writes the copy of a graph that a placement describes: its weights in 16 bits, and a cast wherever types meet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Body, Node, Value
from graphlab.ir.types import DType, PartialType, TensorType
from graphlab.ops.registry import operators
from graphlab.passes.half.placement import Placement
from graphlab.passes.half.survey import FLOAT32, is_transparent, onnx_cast, rounded
from graphlab.passes.int8.rewriting import Rewriter

_LARGEST_HELD_TWICE = 64
_CASTS = {"Cast", "CastLike", "amp_cast", "astype"}


class Caster(Rewriter):
    """``narrowed`` has the 16-bit constants made so far, which the trials of a search share."""

    def __init__(self, placement: Placement, reasons: Mapping[Node, str], narrowed: dict[Constant, Constant]) -> None:
        super().__init__(placement.survey.graph, reasons)
        self.placement, self.survey, self.narrowed = placement, placement.survey, narrowed
        self.dtype = self.survey.dtype
        self._converted: dict[Value, Value] = {}
        """The form in its other type, of each value that is needed in both."""
        self._holders: list[tuple[Node, int]] = []

    def is_narrow(self, old: Value) -> bool:
        if old.constant:
            return self.survey.is_float32(old) and self.placement.is_wanted_narrow(old)
        return old in self.placement.values

    def value(self, old: Value) -> Value:
        if old not in self.values and self.is_narrow(old):
            self.values[old] = self._retyped(old.copy())
        return super().value(old)

    def _retyped(self, new: Value) -> Value:
        if new.constant:
            if new.constant not in self.narrowed:
                self.narrowed[new.constant] = Constant.of(rounded(new.constant.array(), self.dtype))
            new.constant = self.narrowed[new.constant]
        if isinstance(new.declared, TensorType):
            new.declared = TensorType(new.declared.shape, self.dtype)
        elif new.declared:
            new.declared = PartialType(new.declared.shape, self.dtype)
        return new

    def read(self, old: Value, is_narrow: bool, reader: Node) -> Value:
        """The copy of ``old`` in 16 bits, or else in the type that it had."""
        if is_narrow == self.is_narrow(old):
            return self.value(old)
        if old in self._converted:
            return self._converted[old]
        dtype = self.dtype if is_narrow else FLOAT32
        name = f"{old.name or (old.producer or reader).label}_{dtype}"
        if old.constant and old.constant.type.size <= _LARGEST_HELD_TWICE:
            self._converted[old] = self._retyped(Value.holding(old.constant, self.fresh(name)))
        else:
            self._converted[old] = self._cast(self.value(old), dtype, self.fresh(name), reader)
        return self._converted[old]

    def _cast(self, value: Value, dtype: DType, name: str, reader: Node) -> Value:
        """In its reader's dialect, so that the graph can be saved in the format that it came from."""
        dialect = reader.operator.dialect
        if dialect == "mxnet":
            node = Node(operators(dialect)["Cast"], (value,), {"dtype": dtype.name})
        elif dialect == "numpy":
            node = Node(operators(dialect)["astype"], (value,), {"dtype": dtype})
        else:
            node = Node(operators("onnx")["Cast"], (value,), onnx_cast(dtype, reader))
        node.name, node.scope, node.source, node.phase = name, reader.scope, reader.source, reader.phase
        self.nodes.append(node.producing([Value(name)]))
        return node.outputs[0]

    def visit(self, node: Node) -> None:
        form = self.survey.forms.get(node)
        if is_transparent(node):
            inputs = [self.read(x, self.placement.enters_narrow(node, at), node) for at, x in enumerate(node.inputs)]
            bodies = tuple(self._body_of(node, number) for number in range(len(node.bodies)))
            copy = self.copy(node, inputs, bodies=bodies)
        elif form and not form.outputs and not self.survey.work[node]:  # It reads only shapes.
            copy = self.copy(node)
        elif form and node in self.placement.nodes:
            inputs = [self.read(value, at in form.inputs, node) for at, value in enumerate(node.inputs)]
            source = self.survey.type_of(node.inputs[0]) if node.op in _CASTS and form.outputs else None
            if source and (0 in form.inputs or source.dtype == self.dtype):  # It would cast to the type that it reads.
                self.values[node.outputs[0]] = inputs[0]
                return
            copy = self.copy(node, inputs, attrs=form.attrs)
        else:
            copy = self.copy(node, [self.read(value, False, node) for value in node.inputs])
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            if self.is_narrow(old):
                self._retyped(new)

    def _body_of(self, holder: Node, number: int) -> Body:
        self._holders.append((holder, number))
        outer, self._converted = self._converted, {}
        body = self.body(holder.bodies[number])
        self._converted = outer
        self._holders.pop()
        return body

    def finish(self, like: Graph, leaves: Iterable[Value]) -> Graph:
        holder, number = self._holders[-1] if self._holders else (None, 0)
        if like is not (holder.bodies[number].graph if holder else self.root):
            return super().finish(like, leaves)
        outputs = {}
        for position, value in enumerate(like.output_values):
            is_narrow = holder is not None and self.placement.leaves_narrow(holder, number, position)
            if is_narrow != self.is_narrow(value):
                outputs[value] = self.read(value, is_narrow, value.producer or holder or like.nodes[0])
        for old, new in outputs.items():  # The cast's result is the output now, and takes over its name and type.
            narrow = self.values[old]
            narrow.name, new.name, new.declared = f"{narrow.name}_{self.dtype}", narrow.name, old.declared
            self.values[old] = new
        return super().finish(like, leaves)
