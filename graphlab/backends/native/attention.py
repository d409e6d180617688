"""Attention as one step: the sizes, strides and scratch space that its code is launched with."""

from __future__ import annotations

import math

import numpy as np

from graphlab.backends.base import Group, Kernel, Strides, row_major
from graphlab.backends.native.attention_code import BLOCK_ROWS, Form, attention_code
from graphlab.backends.native.launch import Argument, Launch, Scratch, generated_kernel
from graphlab.backends.native.processor import processor
from graphlab.backends.native.threads import Team
from graphlab.backends.native.tiles import panel_width
from graphlab.backends.native.vectors import FLOAT
from graphlab.ir.node import Value
from graphlab.ir.process import numpy_silenced

_PRODUCTS_PER_ELEMENT = 2


def attention_kernel(group: Group, team: Team) -> Kernel:
    (node,), target = group.nodes, processor()
    (query, _, value), (result,), roles = node.inputs[:3], node.outputs, node.attrs["roles"]
    rank, layout = max(query.type.ndim, 3), _layout_for_reader(result)
    *batch, query_heads, length, features = (1, *query.type.shape)[-rank:]
    heads, keys, value_features = (1, *value.type.shape)[-3:]
    tensors = dict(zip(("query", "key", "value", *roles, "result"), (*node.inputs, result), strict=True))
    arguments: dict[str, Argument] = {**tensors, **{f"size {axis}": size for axis, size in enumerate(batch)}}
    axes = [*(f"stride {axis}" for axis in range(len(batch))), "head stride", "row stride", "step"]
    for name, tensor in tensors.items():
        own = zip(tensor.type.shape, layout if tensor is result else group.strides[tensor], strict=True)
        strides = [0] * (rank - tensor.type.ndim) + [0 if size == 1 else stride for size, stride in own]
        arguments.update((f"{name} {axis}", stride) for axis, stride in zip(axes, strides, strict=True))

    width, rows = panel_width(target), query_heads // heads * length
    keeps_panels = bool(rows > BLOCK_ROWS)
    packs_values = keeps_panels or arguments["value step"] != 1 or value_features % width != 0
    padded, padded_values = (-(-size // width) * width for size in (features, value_features))
    parts = {
        "keys": (keys * keeps_panels + width) * padded,
        "values": keys * padded_values * packs_values,
        "queries": BLOCK_ROWS * padded,
        "mixed": BLOCK_ROWS * padded_values,
        "scores": (keys + 2 * width) * 32,
    }
    floats = 0
    for part, size in parts.items():
        arguments[f"{part} in scratch"], floats = floats, floats + size
    arguments |= {"scratch": Scratch(), "scratch of a thread": floats, "scale": _bits(node.attrs["scale"])}
    arguments |= {"heads": heads, "group": query_heads // heads, "length": length, "keys": keys}
    arguments |= {"features": features, "value features": value_features, "fill": _bits(node.attrs["fill"])}
    arguments |= {"keeps panels": int(keeps_panels), "packs values": int(packs_values)}

    form = Form(
        len(batch), tuple((role, bool(arguments[f"{role} step"] == 1)) for role in roles), node.attrs["clears_nan"]
    )
    tasks = math.prod(batch) * query_heads * length
    team = team.for_work(tasks * keys * ((features + value_features) // _PRODUCTS_PER_ELEMENT))
    launch = Launch(attention_code(target, form), tasks, team, arguments)
    return generated_kernel(group, [launch], {result: layout}, floats * team.threads * FLOAT.itemsize)


def _bits(number: float) -> int:
    with numpy_silenced():
        return int(np.float32(number).view(np.int32))


def _layout_for_reader(result: Value) -> Strides:
    """If the heads are joined again next, that takes no copy."""
    shape, reader = result.type.shape, next(iter(result.consumers), None)
    if not (reader and reader.op == "transpose" and reader.attrs["axes"][-1] == len(shape) - 1):
        return row_major(shape)
    strides = dict(zip(reader.attrs["axes"], row_major(reader.outputs[0].type.shape), strict=True))
    return tuple(strides[axis] for axis in range(len(shape)))
