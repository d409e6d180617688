"""NumPy kernels that write straight into a step's result, for the operators that oneDNN leaves between its steps.

The shared kernels make temporaries and row-major results, which would cost a change of layout on each side.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from graphlab.backends.base import Call, Group, Kernel, dense_layout_among
from graphlab.backends.onednn.buffers import Buffer, dense_strides
from graphlab.ir.node import Node, Value
from graphlab.ir.types import Array
from graphlab.ops.shaping import as_slices


def _masked(node: Node, out: Array, mask: Array, x: Array, zero: Array) -> Call:
    """Multiplying the bits selects without branching, and unlike multiplying numbers it masks a NaN too."""
    bits = np.dtype(f"u{out.itemsize}")
    return partial(np.multiply, x.view(bits), mask, out.view(bits))


def _place(node: Node, out: Array, x: Array) -> Call:
    inside = out[as_slices(node.attrs["ranges"])]

    def call() -> None:
        out.fill(node.attrs["fill"])
        inside[...] = x

    return call


def _softplus(x: Array, out: Array) -> None:
    """``logaddexp`` has no vector code, and takes ten times as long."""
    np.log1p(np.exp(np.negative(np.abs(x, out=out), out=out), out=out), out=out)
    out += np.maximum(x, 0)


def _elu(x: Array, out: Array, alpha: float) -> None:
    np.expm1(np.minimum(x, 0, out=out), out=out)
    out *= alpha
    out += np.maximum(x, 0)


_BINDERS: Mapping[str, Callable[..., Call]] = {
    "where": _masked,
    "place": _place,
    "reshape": lambda node, out, x: partial(np.copyto, out.reshape(x.shape), x),
    "concat": lambda node, out, *parts: partial(np.concatenate, parts, node.attrs["axis"], out),
    "cast": lambda node, out, x: partial(np.copyto, out, x, "unsafe"),
    "softplus": lambda node, out, x: partial(_softplus, x, out),
    "elu": lambda node, out, x: partial(_elu, x, out, **node.attrs),
    "relu": lambda node, out, x: partial(np.maximum, x, out.dtype.type(0), out=out),
}


def _is_zero(value: Value) -> bool:
    return value.constant is not None and value.type.size == 1 and not any(value.constant.array().tobytes())


def direct_kernel(group: Group) -> Kernel | None:
    (node,) = group.nodes
    if node.op not in _BINDERS or node.operator.dialect != "core":
        return None
    first, result = node.inputs[0], node.outputs[0]
    if result.type.dtype.kind not in "biuf" or result.type.dtype.itemsize > 8:
        return None
    if node.op in ("softplus", "elu") and result.type.dtype.itemsize < 4:
        return None
    if node.op == "where" and not _is_zero(node.inputs[2]):
        return None
    strides = None
    if node.op == "place":
        source = Buffer(first, first.type.shape, group.strides[first], first.type.dtype)
        strides = dense_strides(result.type.shape, source.order) if source.is_describable else None
    elif node.op not in ("reshape", "concat"):
        strides = dense_layout_among(group, result.type.shape)

    def bind(arrays: Mapping[Value, Array], scratch: Array) -> Call:
        return _BINDERS[node.op](node, arrays[result], *(arrays[value] for value in node.inputs))

    return Kernel("numpy", node.op, bind, {result: strides} if strides else {})
