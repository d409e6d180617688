"""What each node would do in 16 bits, in any dialect. It is found by lowering the node alone, in both types."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from graphlab.dialects.onnx.definition import BFLOAT16_OPSET, NEWEST, domain_of
from graphlab.ir.constant import Constant
from graphlab.ir.graph import Graph
from graphlab.ir.node import Attrs, Node, Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, DType, TensorType, float_limits, is_float
from graphlab.ops.registry import Composite, Primitive
from graphlab.ops.tensor import Tensor
from graphlab.ops.widening import only_moves
from graphlab.passes.lower import Lowered, Options, lower
from graphlab.passes.prune import prune

FLOAT32 = np.dtype(np.float32)
_PRODUCTS = {"attention", "conv", "conv_transpose", "matmul"}
_ONNX_CODES = {"float16": 10, "bfloat16": 16}
_LONGEST_SETTING = 16


@dataclass(frozen=True)
class Form:
    """A node's 16-bit form: the positions that change type, and its attributes.

    A ``layer`` computes or holds weights, so rounding it is a choice. A ``follower`` only moves or compares
    elements, and a ``source`` makes numbers from none that vary. Those two take the type of their neighbours.
    """

    role: Literal["layer", "follower", "source"]
    inputs: frozenset[int]
    outputs: frozenset[int]
    attrs: Attrs


class Survey:
    """``tensors`` has the user's values as one lowering of the graph gave them."""

    def __init__(self, graph: Graph, tensors: Mapping[Value, Tensor], dtype: DType, training: bool | None) -> None:
        self.graph, self.tensors, self.dtype = graph, tensors, dtype
        self._options = Options(training=training, tolerant=True)
        self.forms: dict[Node, Form] = {}
        self.declined: dict[Node, str] = {}
        """The nodes on float32 that have no 16-bit form, with the reason."""
        self.work: dict[Node, frozenset[str]] = {}
        """The core operators that each node computes with."""
        self.products: dict[Node, list[Node]] = {}
        """Those of its core nodes that are convolutions or matrix products."""
        self.outer: dict[Value, Value] = {}
        """What each captured or sliced input of a body is outside it."""
        self._unvarying: set[Value] = set()
        self._survey(graph)

    def is_float32(self, value: Value) -> bool:
        return (type := self.type_of(value)) is not None and type.dtype == FLOAT32

    def type_of(self, value: Value) -> TensorType | None:
        return value.constant.type if value.constant else self.tensors[value].type if value in self.tensors else None

    def outermost(self, value: Value) -> Value:
        while value in self.outer:
            value = self.outer[value]
        return value

    def constant(self, value: Value) -> Constant | None:
        value = self.outermost(value)
        return value.constant or (self.tensors[value].value.constant if value in self.tensors else None)

    def weight_bytes(self, node: Node) -> int:
        """Of the float32 constants that it reads, single numbers aside."""
        types = (held.type for value in node.inputs if self.is_float32(value) and (held := self.constant(value)))
        return sum(type.nbytes for type in types if type.size > 1)

    def _survey(self, graph: Graph) -> None:
        for node in graph.nodes:
            if is_transparent(node):
                for body in node.bodies:
                    for leaf, port in zip(body.graph.leaves, body.ports, strict=False):
                        if port.role in ("captured", "slice") and port.source is not None:
                            self.outer[leaf] = node.inputs[port.source]
                    self._survey(body.graph)
            elif any(map(self.is_float32, (*node.inputs, *node.outputs))):
                found = self._form(node)
                if isinstance(found, str):
                    self.declined[node] = found
                else:
                    self.forms[node] = found

    def _form(self, node: Node) -> Form | str:
        if node.bodies or not isinstance(node.operator, Composite):
            return "it runs code whose types graphlab cannot choose"
        if node.operator.gives_float_indices:
            return "it gives indices"
        if _is_quantized(node):
            return "it works on quantized tensors"
        if not (plain := self._lower(node, (), node.attrs)):
            return "its shapes depend on its data"
        if plain.updated:
            return "it updates a state"
        cores = list(prune(plain.graph).walk())
        self.products[node] = [core for core in cores if core.op in _PRODUCTS]
        self.work[node] = work = frozenset(core.op for core in cores if not _only_moves(core))
        floats = [position for position, value in enumerate(node.inputs) if self.is_float32(value)]
        made = [position for position, value in enumerate(node.outputs) if self.is_float32(value)]
        indices = _read_as_integers(plain) if made else ()
        inputs = frozenset(i for i in floats if node.inputs[i] not in indices and _onnx_takes(node, i, self.dtype))
        attrs = node.attrs if node.operator.takes_ordinal else _retyped(node, self.dtype)
        narrow = self._lower(node, inputs, attrs) if inputs or attrs is not node.attrs else None
        types = [narrow.types[value] if narrow else None for value in node.outputs]
        outputs = frozenset(position for position in made if (type := types[position]) and type.dtype == self.dtype)
        wanted = [
            TensorType(plain.types[value].shape, self.dtype) if position in outputs else plain.types[value]
            for position, value in enumerate(node.outputs)
        ]
        if types != wanted or (made and not outputs):
            return f"it has no form in {self.dtype}"
        return Form(self._role(node, [node.inputs[i] for i in inputs], bool(made), work), inputs, outputs, attrs)

    def _role(self, node: Node, floats: list[Value], makes_floats: bool, work: frozenset[str]) -> Any:
        if makes_floats and work - {"cast", "where"}:
            return "layer"
        if not makes_floats:
            return "follower"
        if self.weight_bytes(node) and not all(map(self.constant, node.outputs)):
            return "layer"  # It looks up a table, or joins a weight to data.
        if all(self.constant(value) or value in self._unvarying for value in floats):
            self._unvarying.update(node.outputs)
            return "source"
        return "follower"

    def _lower(self, node: Node, narrowed: Collection[int], attrs: Attrs) -> Lowered | None:
        """With weights taken to vary, so that nothing is folded away."""
        known: dict[Value, TensorType | Constant] = {}
        for position, value in enumerate(node.inputs):
            if value not in self.tensors and value.kind == "label":
                continue
            held = value.constant or (self.tensors[value].value.constant if value in self.tensors else None)
            if not (type := self.type_of(value)):
                return None
            if (
                held
                and is_float(type.dtype)
                and (type.size > _LONGEST_SETTING or not _may_be_a_setting(node, position))
            ):
                held = None
            if position in narrowed:
                held = held and Constant.literal(rounded(held.array(), self.dtype))
                type = TensorType(type.shape, self.dtype)
            known[value] = held or type
        trial = Node(node.operator, node.inputs, attrs, outputs=node.outputs, absent=node.absent)
        trial.training, trial.ordinal = node.training, node.ordinal
        lowered = lower([trial], known, node.outputs, self._options)
        return None if lowered.remaining else lowered


def is_transparent(node: Node) -> bool:
    """Whether it only runs its bodies, so that the types inside them can be chosen node by node."""
    operator = node.operator
    is_plain = isinstance(operator, Composite) and not (operator.differentiates or operator.converts(node.attrs))
    return bool(node.bodies) and is_plain and all(body.results or not body.graph.nodes for body in node.bodies[:1])


def rounded(array: Array, dtype: DType) -> Array:
    """A constant in 16 bits. A single number is often an epsilon, and does not become zero."""
    with numpy_silenced():
        narrow = array.astype(dtype)
    if array.size == 1 and array.any() and not narrow.any():
        return np.asarray(np.copysign(float(float_limits(dtype).smallest_subnormal), array), dtype)
    return narrow


def _may_be_a_setting(node: Node, position: int) -> bool:
    """Whether a composition may need the value of this input, as ``Resize`` does that of its scales."""
    return position > 0 or node.op == "Range"


def _only_moves(core: Node) -> bool:
    return isinstance(core.operator, Primitive) and only_moves(core.operator, core.attrs)


def _is_quantized(node: Node) -> bool:
    return (
        node.operator.rounds_to_levels or any(part in node.op for part in ("uantize", "Integer")) or node.op[0] == "Q"
    )


def _read_as_integers(lowered: Lowered) -> set[Value]:
    """The inputs that are only ever converted to integers, as MXNet's indices are."""

    def is_index(value: Value) -> bool:
        return bool(value.consumers) and all(
            core.outputs[0].type.dtype.kind in "iu"
            if core.op == "cast"
            else _only_moves(core) and is_index(core.outputs[0])
            for core in value.consumers
        )

    return {value for value, core in zip(lowered.inputs, lowered.graph.input_values, strict=True) if is_index(core)}


def plain_operands(node: Node) -> dict[str, float]:
    """The operands that NumPy's and MXNet's nodes hold as attributes, as ``x + 1e-12`` does."""
    if node.operator.dialect == "mxnet":
        return {"scalar": float(node.attrs["scalar"])} if node.op.endswith("_scalar") and "scalar" in node.attrs else {}
    is_numpys = node.operator.dialect == "numpy"
    return {name: number for name, number in node.attrs.items() if is_numpys and type(number) in (int, float)}


def _is_a_floor(node: Node) -> bool:
    """Whether a tiny operand is there to keep something from zero. A tiny factor is not."""
    return any(part in node.op for part in ("add", "plus", "maximum", "fmax", "clip", "where"))


def _retyped(node: Node, dtype: DType) -> Attrs:
    """Its attributes, with ``dtype`` where they name float32 as the type of its result, and no epsilon lost."""
    attrs = node.attrs
    if (node.operator.dialect, node.op, dtype.name) == ("numpy", "matmul", "bfloat16") and not attrs.get("dtype"):
        return {**attrs, "dtype": dtype}  # Left to itself, NumPy multiplies bfloat16 matrices in float32.
    least = float(float_limits(dtype).smallest_subnormal)
    if tiny := {name: math.copysign(least, x) for name, x in plain_operands(node).items() if 0 < abs(x) < least}:
        attrs = {**attrs, **tiny} if _is_a_floor(node) else attrs
    if domain_of(node.operator) is None:
        named = attrs.get("dtype")
        is_named = isinstance(named, str | np.dtype) and str(named) == "float32"
        return {**attrs, "dtype": dtype.name if isinstance(named, str) else dtype} if is_named else attrs
    if node.op == "Cast" and attrs.get("to") == 1:
        return {**attrs, "to": _ONNX_CODES[dtype.name]}
    if node.op == "ConstantOfShape":
        return {**attrs, "value": rounded(np.reshape(attrs.get("value", np.float32(0)), 1), dtype)}
    return attrs


def onnx_cast(dtype: DType, like: Node) -> Attrs:
    """The attributes of a ``Cast`` in the opset of another node."""
    has_opset = domain_of(like.operator) == "" and "opset" in like.attrs
    return {"to": _ONNX_CODES.get(dtype.name, 1)} | ({"opset": like.attrs["opset"]} if has_opset else {})


def _onnx_takes(node: Node, position: int, dtype: DType) -> bool:
    """Whether the standard allows this input to be ``dtype``. graphlab itself would take more."""
    if (domain := domain_of(node.operator)) is None:
        return True
    from onnx import defs

    opset = min(node.attrs.get("opset", NEWEST), defs.onnx_opset_version())
    opset = max(opset, BFLOAT16_OPSET) if dtype.name == "bfloat16" and not domain else opset
    if not defs.has(node.op, opset, domain):
        return True
    schema = defs.get_schema(node.op, opset, domain)
    place = [place for place, value in enumerate(node.arguments) if value is not None][position]
    makes_a_sequence = any(type.startswith(("seq", "optional")) for type in schema.outputs[0].types)
    is_allowed = f"tensor({dtype.name})" in schema.inputs[min(place, len(schema.inputs) - 1)].types
    return is_allowed and (node.op == "Identity" or not makes_a_sequence)
