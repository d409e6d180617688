"""Kernels over sliding windows: pooling, depthwise convolution, and the unfolding that makes convolution a matmul.

A thread makes one element of the result, so none needs atomics and every run gives the same bits. Shapes and strides
are literals, since these kernels do much index arithmetic.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from graphlab.backends.base import Strides
from graphlab.backends.cupy.source import BLOCK, Launch, c_type, index_type, kernel_code, literal, reach_of
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Shape, TensorType
from graphlab.ops.reductions import lowest
from graphlab.ops.windows import Window

_WIDEST_LOAD = 16


def _unravel(position: str, shape: Shape, order: Sequence[int], prefix: str = "i") -> list[str]:
    """Declares a coordinate for each axis in ``order``, of which the last varies fastest with ``position``."""
    lines, divisor = [], 1
    for axis in reversed(order):
        lines.append(f"const Index {prefix}{axis} = {position} / {divisor} % {shape[axis]};")
        divisor *= shape[axis]
    return lines


class _WindowCode:
    """Pieces of C for one node. The result's element is at ``i0, i1, ...``, and its inputs are ``a`` and ``b``."""

    def __init__(self, node: Node, strides: Mapping[Value, Strides]) -> None:
        self.node, self.strides = node, strides
        self.window: Window = node.attrs["window"]
        self.inputs = dict(zip("ab", node.inputs, strict=False))
        self.result = node.outputs[0].type
        self.number = c_type(self.result.dtype)
        self.at = [f"i{axis}" for axis in range(self.result.ndim)]
        self.axes = range(len(self.window.size))

    def read(self, name: str, *where: str) -> str:
        value = self.inputs[name]
        axes = zip(value.type.shape, self.strides[value], where, strict=True)
        return f"{name}[{' + '.join(f'({at}) * {stride}' for size, stride, at in axes if size != 1 and stride) or 0}]"

    def names(self, prefix: str) -> list[str]:
        return [f"{prefix}{axis}" for axis in self.axes]

    def each_tap(self, prefix: str, *statements: str) -> str:
        head = f"for (Index {prefix} = 0; {prefix} < {math.prod(self.window.size)}; {prefix}++)"
        return "\n".join([f"{head} {{", *_unravel(prefix, self.window.size, self.axes, prefix), *statements, "}"])

    def seen_from(self, positions: Sequence[str], taps: Sequence[str]) -> str:
        """Declares ``x0, x1, ...``: where a tap of the window at ``positions`` lies in the input."""
        w = self.window
        terms = (
            f"x{d} = {positions[d]} * {w.strides[d]} + {taps[d]} * {w.dilations[d]} - {w.pads[d][0]}" for d in self.axes
        )
        return f"const Index {', '.join(terms)};"

    def inside(self, space: Shape, margins: Sequence[tuple[int, int]] | None = None) -> str:
        margins = margins or [(0, 0)] * len(space)
        return " && ".join(f"x{d} >= {-margins[d][0]} && x{d} < {space[d] + margins[d][1]}" for d in self.axes)

    def each_covering(self, positions: Shape, *statements: str) -> str:
        """For each window ``p0, p1, ...`` whose tap ``t`` lies on the result's element."""
        w, lines = self.window, []
        for d in self.axes:
            lines += [
                f"const Index s{d} = i{d + 2} + {w.pads[d][0]} - t{d} * {w.dilations[d]};",
                f"const Index p{d} = s{d} / {w.strides[d]};",
                f"if (s{d} < 0 || s{d} % {w.strides[d]} || p{d} >= {positions[d]}) continue;",
            ]
        return self.each_tap("t", *lines, *statements)

    def count(self, positions: Sequence[str], space: Shape) -> str:
        """Declares ``count``: how many elements the average at ``positions`` is over."""
        counts = f"count += {self.inside(space, self.node.attrs['counted'])};"
        loop = self.each_tap("u", self.seen_from(positions, self.names("u")), counts)
        return f"int count = 0;\n{loop}\nif (!count) count = 1;"

    def space(self, name: str) -> Shape:
        return self.inputs[name].type.shape[2:]


def _over_window(w: _WindowCode, start: float, statement: str, channel: str = "i1") -> list[str]:
    x = f"const {w.number} x = {w.read('a', 'i0', channel, *w.names('x'))};"
    visit = f"if ({w.inside(w.space('a'))}) {{ {x} {statement} }}"
    return [f"result = {literal(start, w.result.dtype)};", w.each_tap("t", w.seen_from(w.at[2:], w.names("t")), visit)]


def _max_pool(w: _WindowCode) -> list[str]:
    return _over_window(w, lowest(w.result.dtype), "if (x > result || x != x) result = x;")


def _avg_pool(w: _WindowCode) -> list[str]:
    return [*_over_window(w, 0, "result += x;"), w.count(w.at[2:], w.space("a")), "result /= count;"]


def _depthwise(w: _WindowCode) -> list[str]:
    multiplier = w.result.shape[1] // w.node.attrs["groups"]
    return _over_window(w, 0, f"result += x * {w.read('b', 'i1', '0', *w.names('t'))};", f"i1 / {multiplier}")


def _avg_pool_gradient(w: _WindowCode) -> list[str]:
    share = f"result += {w.read('a', 'i0', 'i1', *w.names('p'))} / count;"
    return [w.each_covering(w.space("a"), w.count(w.names("p"), w.result.shape[2:]), share)]


def _max_pool_gradient(w: _WindowCode) -> list[str]:
    """The first maximum of each window, or its first NaN, takes that window's gradient."""
    rival = f"const {w.number} x = {w.read('a', 'i0', 'i1', *w.names('x'))};"
    beats = "x != x ? mine == mine || u < t : x > mine || (x == mine && u < t)"
    search = w.each_tap(
        "u", w.seen_from(w.names("p"), w.names("u")), f"if ({w.inside(w.space('a'))}) {{ {rival} lost |= {beats}; }}"
    )
    claim = f"if (!lost) result += {w.read('b', 'i0', 'i1', *w.names('p'))};"
    return [
        f"const {w.number} mine = {w.read('a', *w.at)};",
        w.each_covering(w.space("b"), "bool lost = false;", search, claim),
    ]


def _unfold(w: _WindowCode) -> list[str]:
    """The result is ``(batch, *positions, groups, taps, channels of a group)``."""
    *positions, group, tap, channel = w.at[1:]
    element = w.read("a", "i0", f"{group} * {w.result.shape[-1]} + {channel}", *w.names("x"))
    found = [*_unravel(tap, w.window.size, w.axes, "t"), w.seen_from(positions, w.names("t"))]
    return [*found, f"if ({w.inside(w.space('a'))}) result = {element};"]


def _fold(w: _WindowCode) -> list[str]:
    shape = w.inputs["a"].type.shape
    element = w.read("a", "i0", *w.names("p"), f"i1 / {shape[-1]}", "t", f"i1 % {shape[-1]}")
    return [w.each_covering(shape[1:-3], f"result += {element};")]


BODIES: dict[str, Callable[[_WindowCode], list[str]]] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "max_pool_gradient": _max_pool_gradient,
    "avg_pool_gradient": _avg_pool_gradient,
    "conv": _depthwise,
    "unfold": _unfold,
    "fold": _fold,
}


def window_launch(node: Node, strides: Mapping[Value, Strides], address: int) -> Launch:
    """Its kernel takes the inputs, of which the first is at ``address``, and the result."""
    number = c_type(node.outputs[0].type.dtype)
    if node.op == "unfold" and (width := _pack_width(node, strides[node.inputs[0]], address)) > 1:
        (node, strides), number = _in_packs(node, strides, width), f"Pack<{number}, {width}>"
    writer, (y,) = _WindowCode(node, strides), node.outputs
    parameters = [*(f"const {number}* __restrict__ {name}" for name in writer.inputs), f"{number}* __restrict__ out"]
    body = [
        f"const Index position = (Index)blockIdx.x * {BLOCK} + threadIdx.x;",
        f"if (position >= {y.type.size}) return;",
        *_unravel("position", y.type.shape, sorted(range(y.type.ndim), key=lambda axis: -strides[y][axis])),
        f"{number} result = {{}};",
        *BODIES[node.op](writer),
        "out[position] = result;",
    ]
    index = index_type(*(reach_of(value.type.shape, strides[value]) for value in (*node.inputs, y)))
    return Launch(kernel_code(index, parameters, body), -(-y.type.size // BLOCK))


def _pack_width(unfold: Node, strides: Strides, address: int) -> int:
    """How many channels one load can take."""
    result, (batch, channel, *space) = unfold.outputs[0].type, strides
    counts = _WIDEST_LOAD // result.dtype.itemsize, address // result.dtype.itemsize, result.shape[-1], batch, *space
    return math.gcd(*counts) if channel == 1 else 1


def _in_packs(unfold: Node, strides: Mapping[Value, Strides], width: int) -> tuple[Node, dict[Value, Strides]]:
    """The same unfolding of tensors whose elements are ``width`` channels each."""
    packed = {}
    for value, axis in ((unfold.inputs[0], 1), (unfold.outputs[0], unfold.outputs[0].type.ndim - 1)):
        shape = [size // width if each == axis else size for each, size in enumerate(value.type.shape)]
        steps = tuple(1 if each == axis else step // width for each, step in enumerate(strides[value]))
        packed[Value("", TensorType(shape, value.type.dtype))] = steps
    x, y = packed
    return replace(unfold, inputs=(x,)).producing([y]), packed
