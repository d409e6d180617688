"""The core operators that work on whole axes. A rule returns ``None`` to have its expansion written instead."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphlab.formats.onnx.writer.emitter import END, Emitted, Emitter, Size, Source, element_code, schema_of
from graphlab.formats.onnx.writer.sizes import is_fixed, same, size_vector
from graphlab.ops import core
from graphlab.ops.core import Window
from graphlab.ops.windows import Pads


@dataclass(frozen=True)
class ProbedNode:
    """One core node, as it is at every probe. Indexing gives an attribute that must be the same at all of them."""

    emit: Emitter
    attrs: Sequence[Mapping[str, Any]]
    result: Emitted
    """The first output, which has no name yet."""
    near: Sequence[Emitted]

    def __getitem__(self, name: str) -> Any:
        return same(self.each(name))

    def each(self, name: str) -> list[Any]:
        return [attrs[name] for attrs in self.attrs]

    def sizes(self, name: str) -> list[Any]:
        """An attribute that has an entry for each axis, with each entry at every probe."""
        return list(zip(*self.each(name), strict=True))

    def vector(self, sizes: Sequence[Size]) -> Emitted | list[int]:
        return size_vector(self.emit, sizes, self.near)


Rule: TypeAlias = Callable[..., str | list[str] | None]


def _reshape(call: ProbedNode, x: Emitted) -> str:
    """In ONNX's shapes, 0 keeps a size and -1 is whatever is left."""
    sizes = call.result.sizes
    if any(0 in size for size in sizes):
        return call.emit("Reshape", x, call.vector(sizes), allowzero=1)
    coded = [(0,) if not is_fixed(size) and x.sizes[i : i + 1] == [size] else size for i, size in enumerate(sizes)]
    if free := [axis for axis, size in enumerate(coded) if not is_fixed(size)]:
        coded[free[-1]] = (-1,)
    return call.emit("Reshape", x, call.vector(coded))


def _broadcast(call: ProbedNode, x: Emitted) -> str:
    padded = [None] * (len(call.result.sizes) - len(x.sizes)) + [*x.sizes]
    sizes = [(1,) if size == had else size for size, had in zip(call.result.sizes, padded, strict=True)]
    return call.emit("Expand", x, call.vector(sizes))


def _bound(places: Sequence[int], lengths: Size, past: int) -> Size:
    """A slice's bound, counted from the end where that fixes it. One that lies ``past`` the axis stays so."""
    from_end = tuple(place - length for place, length in zip(places, lengths, strict=True))
    if all(place < 0 for place in places) or min(from_end) >= 0:
        return (past,)
    return from_end if is_fixed(from_end) and not is_fixed(tuple(places)) else tuple(places)


def _slice(call: ProbedNode, x: Emitted) -> str:
    axes, starts, stops, steps = [], [], [], []
    for axis, (ranges, lengths) in enumerate(zip(call.sizes("ranges"), x.sizes, strict=True)):
        if ranges != tuple(map(range, lengths)):
            ranges = [kept or range(0) for kept in ranges]
            axes.append(axis)
            steps.append(same([kept.step for kept in ranges]))
            starts.append(_bound([kept.start for kept in ranges], lengths, END))
            stops.append(_bound([kept.stop for kept in ranges], lengths, END if steps[-1] > 0 else -END))
    return call.emit("Slice", x, call.vector(starts), call.vector(stops), axes, steps) if axes else x.name


def _place(call: ProbedNode, x: Emitted) -> str | None:
    if any(kept.step != 1 for ranges in call.each("ranges") for kept in ranges):
        return None
    before = [tuple(kept.start for kept in ranges) for ranges in call.sizes("ranges")]
    after = (np.array(call.result.sizes) - x.sizes - before).tolist()
    pads = call.vector([*before, *map(tuple, after)])
    return _widened(call, x, lambda y, dtype: call.emit("Pad", y, pads, np.array(call["fill"], dtype)))


def _widened(call: ProbedNode, x: Emitted, write: Callable[[Source, Any], str]) -> str:
    """Write an operator that engines have only for floats and for signed integers of 32 bits or more."""
    if x.kind == "f" or x.dtype in (np.int32, np.int64):
        return write(x, x.dtype)
    return call.emit.cast(write(call.emit.cast(x, np.int64), np.int64), call.result.dtype)


def reduced(emit: Emitter, op: str, x: Source, kind: str, **settings: Any) -> str:
    """Engines pass over a NaN when they look for the largest or the smallest element, and NumPy does not."""
    result = emit(op, x, **settings)
    if kind != "f" or op[-3:] not in ("Max", "Min"):
        return result
    nans = emit.cast(emit("Not", emit("Equal", x, x)), np.float32)
    axes = settings if "axes" in settings else {"axes": [settings["axis"]]}
    instead = emit("ArgMax", nans, **settings) if op.startswith("Arg") else emit("ReduceSum", x, **settings)
    return emit("Where", emit.cast(emit("ReduceMax", nans, **axes), bool), instead, result)


def _reduce(op: str, call: ProbedNode, x: Emitted) -> str:
    return _widened(call, x, lambda y, _: reduced(call.emit, op, y, x.kind, axes=call["axes"]))


def _position(op: str, call: ProbedNode, x: Emitted) -> str:
    return _widened(call, x, lambda y, _: reduced(call.emit, op, y, x.kind, axis=call["axis"]))


def _argsort(call: ProbedNode, x: Emitted) -> str:
    count, axis, largest = call.vector([x.sizes[call["axis"]]]), call["axis"], int(call["descending"])
    return _widened(call, x, lambda y, _: call.emit.many("TopK", 2, y, count, axis=axis, largest=largest)[1])


def _split(call: ProbedNode, x: Emitted) -> list[str]:
    sizes = call.sizes("sizes")
    return call.emit.many("Split", len(sizes), x, axis=call["axis"], split=call.vector(sizes))


def _iota(call: ProbedNode) -> str:
    length = call.emit("Squeeze", call.vector(call.result.sizes), axes=[0])
    return call.emit("Range", np.int64(0), length, np.int64(1))


def _gather(call: ProbedNode, x: Emitted, *indices: Emitted) -> str | None:
    return None if indices[1:] else call.emit("Gather", x, call.emit.cast(indices[0], np.int64), axis=call["axis"])


def _scatter(call: ProbedNode, x: Emitted, updates: Emitted, *indices: Emitted) -> str | None:
    if indices[1:] or call["axis"]:
        return None
    places = call.emit("Unsqueeze", call.emit.cast(indices[0], np.int64), axes=[-1])
    return call.emit(
        "ScatterND", x, places, updates, reduction=None if call["combine"] == "set" else call["combine"][:3]
    )


def window_settings(window: Window) -> dict[str, Any]:
    dilations = window.dilations if max(window.dilations) > 1 else None
    pads = [pair[side] for side in (0, 1) for pair in window.pads]
    return {"kernel_shape": window.size, "strides": window.strides, "dilations": dilations, "pads": pads}


def _conv_transpose(call: ProbedNode, x: Emitted, weight: Emitted) -> str:
    window = call["window"]
    reach = (np.array(x.shapes)[:, 2:] - 1) * window.strides + window.extent - np.sum(window.pads, 1)
    extra = same((np.array(call.each("space")) - reach).tolist())
    return call.emit("ConvTranspose", x, weight, group=call["groups"], output_padding=extra, **window_settings(window))


def write_pool(emit: Emitter, x: Emitted, window: Window, counted: Pads | None) -> str:
    """The maximum, or the average with the ``counted`` padding. Engines refuse padding as wide as the window."""
    is_narrow = all(max(pads) < size for pads, size in zip(window.pads, window.size, strict=True))
    if is_narrow and counted == window.pads:
        return emit("AveragePool", x, count_include_pad=1, **window_settings(window))
    explicit = np.array(counted or np.multiply(window.pads, not is_narrow))
    source: Source = x
    if explicit.any():
        widths = np.pad(explicit, [(2, 0), (0, 0)]).T.ravel()
        source = emit("Pad", x, widths, np.array(0 if counted else core.lowest(np.dtype(x.dtype)), x.dtype))
    rest = Window.of(window.size, window.strides, window.dilations, (window.pads - explicit).tolist())
    return emit("AveragePool" if counted else "MaxPool", source, **window_settings(rest))


def _pool(op: str, call: ProbedNode, x: Emitted) -> str:
    if call.each("window") == [Window.of(shape[2:]) for shape in x.shapes]:
        return call.emit(f"Global{op}", x)
    return write_pool(call.emit, x, call["window"], call["counted"] if op == "AveragePool" else None)


def _softmax(op: str, call: ProbedNode, x: Emitted) -> str | None:
    """Before opset 13, these flatten all the axes from theirs on."""
    is_last = call["axis"] == len(x.sizes) - 1
    return call.emit(op, x, axis=call["axis"]) if is_last or call.emit.opset >= 13 else None


def _layer_norm(call: ProbedNode, *inputs: Emitted) -> str | None:
    op = "LayerNormalization"
    return call.emit(op, *inputs, epsilon=float(call["epsilon"])) if schema_of(op, call.emit.opset) else None


def _quantization(op: str, call: ProbedNode, x: Emitted, scale: Emitted, zero_point: Emitted) -> str | None:
    """ONNX takes one scale, or a vector of them along one axis."""
    shapes = [(1,) * (len(x.sizes) - len(wire.sizes)) + same(wire.shapes) for wire in (scale, zero_point)]
    axes = [axis for axis, sizes in enumerate(zip(*shapes, strict=True)) if sizes != (1, 1)]
    has_usual_types = scale.dtype == np.float32 and zero_point.dtype in (np.int8, np.uint8, np.int32)
    if axes[1:] or x.shapes != call.result.shapes or not has_usual_types:
        return None
    shape = [max(sizes[axis] for sizes in shapes) for axis in axes]

    def fitted(wire: Emitted) -> Source:
        if wire.shapes[0] == tuple(shape):
            return wire
        if wire.array is not None:
            return np.resize(wire.array, shape)
        return call.emit("Expand", call.emit("Reshape", wire, [-1] * len(shape)), shape)

    return call.emit(op, x, fitted(scale), fitted(zero_point), axis=axes[0] if axes else None)


def _random(op: str, call: ProbedNode, key: Emitted) -> str:
    like = call.emit.full(call.vector(call.result.sizes), 0, np.dtype(np.float32))
    return call.emit(op, like, dtype=element_code(call["dtype"]))


RULES: dict[str, Rule] = {
    "reshape": _reshape,
    "transpose": lambda call, x: call.emit("Transpose", x, perm=call["axes"]),
    "broadcast_to": _broadcast,
    "slice": _slice,
    "place": _place,
    "concat": lambda call, *parts: call.emit("Concat", *parts, axis=call["axis"]),
    "split": _split,
    "iota": _iota,
    "gather": _gather,
    "scatter": _scatter,
    "argsort": _argsort,
    **{name: partial(_reduce, f"Reduce{name.title()}") for name in ("sum", "mean", "max", "min", "prod")},
    "argmax": partial(_position, "ArgMax"),
    "argmin": partial(_position, "ArgMin"),
    "cumsum": lambda call, x: _widened(call, x, lambda y, _: call.emit("CumSum", y, np.int64(call["axis"]))),
    "matmul": lambda call, a, b: call.emit("MatMul", a, b),
    "conv": lambda call, x, w: call.emit("Conv", x, w, group=call["groups"], **window_settings(call["window"])),
    "conv_transpose": _conv_transpose,
    "max_pool": partial(_pool, "MaxPool"),
    "avg_pool": partial(_pool, "AveragePool"),
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "layer_norm": _layer_norm,
    "batch_norm": lambda call, *inputs: call.emit("BatchNormalization", *inputs, epsilon=float(call["epsilon"])),
    "quantize": partial(_quantization, "QuantizeLinear"),
    "dequantize": partial(_quantization, "DequantizeLinear"),
    "random_uniform": partial(_random, "RandomUniformLike"),
    "random_normal": partial(_random, "RandomNormalLike"),
}
