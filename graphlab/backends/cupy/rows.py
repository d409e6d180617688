"""Softmax and layer norm, each as one kernel in which a warp takes a row."""

from __future__ import annotations

from collections.abc import Mapping

from graphlab.backends.base import Strides
from graphlab.backends.cupy.source import KernelSource, c_type, coordinates, kernel_source, literal, offset, unravel
from graphlab.ir.node import Node, Value

WARP = 32


def row_source(node: Node, strides: Mapping[Value, Strides]) -> KernelSource:
    x, y = node.inputs[0], node.outputs[0]
    shape, dtype = x.type.shape, x.type.dtype
    axis, number = node.attrs.get("axis", len(shape) - 1), c_type(dtype)
    at, length = coordinates(len(shape)), shape[axis]
    inputs = dict(zip(("in", "scale", "bias"), node.inputs, strict=False))

    def element(name: str, value: Value, where: list[str] = at) -> str:
        return f"{name}[{offset(value.type.shape, strides[value], where)}]"

    def each(statement: str) -> str:
        head = f"for (Index i{axis} = position % {WARP}; i{axis} < {length}; i{axis} += {WARP})"
        return f"{head} {{ const {number} x = {element('in', x)}; {statement}; }}"

    def reduced(name: str, start: float, term: str, combine: str = "{0} + {1}") -> list[str]:
        return [
            f"{number} {name} = {literal(start, dtype)};",
            each(f"{name} = {combine.format(name, f'({term})')}"),
            f"for (int gap = {WARP // 2}; gap; gap /= 2) {{",
            f"const {number} other = __shfl_xor_sync(0xffffffffu, {name}, gap);",
            f"{name} = {combine.format(name, 'other')}; }}",
        ]

    body = unravel(f"position / {WARP}", shape, [other for other in range(len(shape)) if other != axis])
    if node.op == "layer_norm":
        scale, bias = (element(name, inputs[name], [at[axis]]) for name in ("scale", "bias"))
        body += [*reduced("mean", 0, "x"), f"mean /= {length};", *reduced("squares", 0, "(x - mean) * (x - mean)")]
        body.append(f"const {number} spread = sqrt(squares / {length} + {literal(node.attrs['epsilon'], dtype)});")
        result = f"(x - mean) / spread * {scale} + {bias}"
    else:
        body += reduced("top", -float("inf"), "x", "{0} > {1} ? {0} : {1}")
        if node.op == "softmax":
            body += reduced("total", 0, "exp(x - top)")
            result = "exp(x - top) / total"
        else:  # The maxima are counted apart, so that a sum just above 1 keeps its digits.
            body += [*reduced("rest", 0, "x - top == 0 ? 0 : exp(x - top)"), *reduced("ties", -1 / WARP, "x == top")]
            result = "x - top - log1p(rest + ties)"
    body.append(each(f"{element('out', y)} = {result}"))
    return kernel_source(inputs, {"out": y}, strides, x.type.size // max(length, 1) * WARP, body)
