"""Elementwise operators as C expressions: which of them fuse, and the one kernel for a group of them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphlab.backends.base import Declined, Group, Grouping, Strides, row_major
from graphlab.backends.cupy.source import (
    KernelSource,
    c_type,
    coordinates,
    kernel_source,
    literal,
    memory_order,
    offset,
    unravel,
)
from graphlab.ir.graph import Graph
from graphlab.ir.node import Node, Value
from graphlab.ir.origins import name_of
from graphlab.ir.types import is_half

LARGEST_GROUP = 48

_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_SAME_IN_C = ("exp", "expm1", "log", "log1p", "sqrt", "cbrt", "erf", "floor", "ceil", "rint", "trunc", *_CIRCULAR)
_FUNCTIONS = {name: name for name in _SAME_IN_C} | {f"arc{name}": f"a{name}" for name in _CIRCULAR}
_OPERATORS = {"add": "+", "subtract": "-", "multiply": "*", "equal": "==", "not_equal": "!=", "less": "<"}
_OPERATORS |= {"less_equal": "<=", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}

# {0}, {1} and {2} are the operands, {T} is the result's type, and an attribute is a literal of that type.
# Comparisons are written so that a NaN comes through, as it does in NumPy.
_ANY = {name: f"{{0}} {symbol} {{1}}" for name, symbol in _OPERATORS.items()} | {
    "cast": "{0}",
    "negative": "-{0}",
    "abs": "{0} < 0 ? -{0} : {0}",
    "sign": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "where": "{0} ? {1} : {2}",
    "isnan": "{0} != {0}",
    "relu": "{0} < 0 ? 0 : {0}",
    "prelu": "{0} > 0 ? {0} : {0} * {1}",
}
_FLOAT = {name: f"{function}({{0}})" for name, function in _FUNCTIONS.items()} | {
    "divide": "{0} / {1}",
    "power": "pow({0}, {1})",
    "fmod": "fmod({0}, {1})",
    "arctan2": "atan2({0}, {1})",
    "gamma": "tgamma({0})",
    "gammaln": "lgamma({0})",
    "clip": "({0} < {low} ? {low} : {0}) > {high} ? {high} : {0} < {low} ? {low} : {0}",
    "sigmoid": "1 / (1 + exp(-{0}))",
    "swish": "{0} / (1 + exp(-{0}))",
    "softplus": "{0} > 0 ? {0} + log1p(exp(-{0})) : log1p(exp({0}))",
    "gelu": "({T})0.5 * {0} * (1 + erf({0} * ({T})0.7071067811865476))",
    "gelu_tanh": "({T})0.5 * {0} * (1 + tanh(({T})0.7978845608028654 * ({0} + ({T})0.044715 * {0} * {0} * {0})))",
    "leaky_relu": "{0} > 0 ? {0} : {0} * {alpha}",
    "elu": "{0} > 0 ? {0} : {alpha} * expm1({0})",
    "hard_sigmoid": "{alpha} * {0} + {beta} < 0 ? 0 : {alpha} * {0} + {beta} > 1 ? 1 : {alpha} * {0} + {beta}",
    "hard_swish": "{0} * ({0} < -3 ? 0 : {0} > 3 ? 1 : {0} / 6 + ({T})0.5)",
    "dequantize": "({T})((long long){0} - {2}) * {1}",
}
TEMPLATED = (*_ANY, *_FLOAT)


def template(node: Node) -> str | None:
    if node.operator.dialect != "core" or any(is_half(value.type.dtype) for value in (*node.inputs, *node.outputs)):
        return None
    return _ANY.get(node.op) or (_FLOAT.get(node.op) if node.outputs[0].type.dtype.kind == "f" else None)


def expression_of(node: Node, operands: Sequence[str]) -> str:
    """The node's result in C, from the names of its operands."""
    expression, dtype = template(node), node.outputs[0].type.dtype
    if expression is None:
        raise Declined(f"{node.op} on {dtype} has no generated kernel, so it runs as CuPy calls")
    numbers = {key: literal(item, dtype) for key, item in node.attrs.items() if key != "dtype"}
    return f"({c_type(dtype)})({expression.format(*operands, T=c_type(dtype), **numbers)})"


def group_elementwise(graph: Graph) -> Grouping:
    """A node joins the kernel that holds all of its readers, so only a kernel's last value is ever stored."""
    outputs = set(graph.output_values)
    groups: dict[Node, list[Node]] = {}
    reasons: dict[Node, str] = {}
    for node in reversed(graph.nodes):
        readers = [reader for value in node.outputs for reader in value.consumers]
        obstacle = _obstacle(node, readers, groups, outputs)
        groups[node] = [] if obstacle else groups[readers[0]]
        groups[node].append(node)
        other = next((reader for reader in readers if reader.origin != node.origin), None)
        if obstacle and (other or not readers):
            subject = f"is not fused with {name_of(other)}" if other else "ends its kernel"
            reasons[node] = f"{name_of(node)} {subject}: {obstacle}"
    return Grouping([tuple(groups[node][::-1]) for node in graph.nodes if groups[node][0] is node], reasons)


def _obstacle(node: Node, readers: list[Node], groups: Mapping[Node, list[Node]], outputs: set[Value]) -> str | None:
    if not readers or not outputs.isdisjoint(node.outputs):
        return "its output is a graph output"
    for each in (node, *readers):
        if not template(each):
            return f"{name_of(each)}'s {each.op} on {each.outputs[0].type.dtype} is not part of a generated kernel"
    group = groups[readers[0]]
    for reader in readers:
        if groups[reader] is not group:
            return f"both {name_of(readers[0])} and {name_of(reader)} read its output, in different kernels"
    if node.outputs[0].type.shape != group[0].outputs[0].type.shape:
        return "its output is broadcast, and would be computed many times over"
    if node.phase != group[0].phase:
        return "the backward pass reads its output"
    return f"a kernel holds at most {LARGEST_GROUP} operators" if len(group) >= LARGEST_GROUP else None


def elementwise_source(group: Group, layout: Strides) -> KernelSource:
    (result,) = group.outputs
    shape, at = result.type.shape, coordinates(result.type.ndim)
    inputs = {f"in{number}": value for number, value in enumerate(group.inputs)}
    names = {value: f"v{number}" for number, value in enumerate(group.inputs)}
    body = unravel("position", shape, memory_order(layout))
    for pointer, value in inputs.items():
        element = f"{pointer}[{offset(value.type.shape, group.strides[value], at)}]"
        body.append(f"const {c_type(value.type.dtype)} {names[value]} = {element};")
    for node in group.nodes:
        computed = expression_of(node, [names[value] for value in node.inputs])
        names[node.outputs[0]] = f"v{len(names)}"
        body.append(f"const {c_type(node.outputs[0].type.dtype)} {names[node.outputs[0]]} = {computed};")
    strides = {value: group.strides[value] for value in group.inputs} | {result: layout}
    return kernel_source(
        inputs, {"out": result}, strides, result.type.size, [*body, f"out[position] = {names[result]};"]
    )


def copy_source(source: Value, strides: Strides, target: Value) -> KernelSource:
    """Copies in row-major order, which is a reshape where strides cannot do it."""
    shape = source.type.shape
    body = unravel("position", shape, range(len(shape)))
    body.append(f"out[position] = in[{offset(shape, strides, coordinates(len(shape)))}];")
    layouts = {source: strides, target: row_major(target.type.shape)}
    return kernel_source({"in": source}, {"out": target}, layouts, source.type.size, body)
