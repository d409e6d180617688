"""MXNet's commonest operators, written directly, since its files rarely say what shapes their inputs have.

A rule takes the emitter, the node's settings and its inputs. It returns ``None`` for a case that it leaves to the
operator's composition, which needs shapes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import zip_longest

import numpy as np

from graphlab.dialects.mxnet.registry import SAME_TYPES, MxnetOperator, Settings
from graphlab.formats.onnx.writer.emitter import Emitted, Emitter, Source
from graphlab.formats.onnx.writer.numpy import sliced
from graphlab.formats.onnx.writer.sizes import is_fixed
from graphlab.formats.onnx.writer.structured import reduced, window_settings, write_pool
from graphlab.ir.node import Node
from graphlab.ops.windows import Window


def at_least_vector(emit: Emitter, x: Source) -> str:
    return emit("Expand", x, [1])


def ignores_shapes(node: Node) -> bool:
    """Whether an operator is of a kind that does the same to each element, whatever the rank."""
    operator = node.operator
    return isinstance(operator, MxnetOperator) and (
        operator.types_from_output is SAME_TYPES["types_from_output"]
        or (operator.saved_name.startswith("broadcast_") and operator.saved_name != "broadcast_like")
        or (node.op.startswith("_npi_") and (node.op.endswith("_scalar") or "lhs" in operator.input_names(node.attrs)))
        or (operator.saved_name in ("Cast", "LeakyReLU", "MakeLoss", "make_loss") and len(node.inputs) == 1)
    )


def _window(a: Settings) -> Window:
    return Window.of(a.kernel, a.stride, getattr(a, "dilate", None), [(width, width) for width in a.pad])


def _is_channels_first(a: Settings) -> bool:
    return not (a.layout or "").endswith("C")


def _convolution(emit: Emitter, a: Settings, *inputs: Emitted) -> str | None:
    if not _is_channels_first(a) or inputs[0].dtype == np.float64:
        return None
    return emit("Conv", *inputs, group=a.num_group, **window_settings(_window(a)))


def _deconvolution(emit: Emitter, a: Settings, *inputs: Emitted) -> str | None:
    if any(a.target_shape) or not _is_channels_first(a) or inputs[0].dtype == np.float64:
        return None
    return emit(
        "ConvTranspose", *inputs, group=a.num_group, output_padding=a.adj or None, **window_settings(_window(a))
    )


def _pooling(emit: Emitter, a: Settings, x: Emitted) -> str | None:
    if a.pool_type not in ("avg", "max") or a.pooling_convention == "same" or not _is_channels_first(a):
        return None
    if x.dtype == np.float64:
        return None
    if a.global_pool:
        return emit("GlobalMaxPool" if a.pool_type == "max" else "GlobalAveragePool", x)
    window = _window(a)
    counted = window.pads if a.count_include_pad is not False else ((0, 0),) * len(a.kernel)
    if a.pooling_convention == "full":  # Unlike ceil_mode, this keeps a last window that starts in the padding.
        pads = [(before, after + step - 1) for (before, after), step in zip(window.pads, window.strides, strict=True)]
        window = Window.of(a.kernel, a.stride, None, pads)
    if a.pool_type == "avg" and any(
        after - used >= size for (_, after), (_, used), size in zip(window.pads, counted, a.kernel, strict=True)
    ):
        return None
    return write_pool(emit, x, window, counted if a.pool_type == "avg" else None)


def _fully_connected(
    emit: Emitter, a: Settings, x: Emitted, weight: Emitted, bias: Emitted | None = None
) -> str | None:
    if x.kind != "f" or (bias and bias.ndim == 2):
        return None
    if a.flatten or x.ndim == 2:
        return emit("Gemm", x if x.ndim == 2 else emit("Flatten", x), weight, C=bias, transB=1)
    product = emit("MatMul", x, emit("Transpose", weight, perm=[1, 0]))
    return emit("Add", product, bias) if bias else product


def _batch_norm(emit: Emitter, a: Settings, x: Emitted, gamma: Emitted, *vectors: Emitted) -> str | None:
    if a.axis != 1 or a.output_mean_var or x.dtype != gamma.dtype or (a.training and not a.use_global_stats):
        return None
    scale: Source = gamma
    if a.fix_gamma:
        scale = emit.full(emit("Shape", gamma), 1, x.dtype) if gamma.array is None else np.ones_like(gamma.array)
    return emit("BatchNormalization", x, scale, *vectors, epsilon=a.eps)


def _dot(emit: Emitter, a: Settings, left: Emitted, right: Emitted) -> str | None:
    if a.transpose_a or a.transpose_b or (left.shapes and right.shapes):
        return None
    if right.ndim == 2:
        return emit("MatMul", left, right)
    rows, columns = emit.slice(emit("Shape", left), 0, 0, -1), emit.slice(emit("Shape", right), 0, 1, None)
    product = emit("MatMul", left, emit("Flatten", right))
    return at_least_vector(emit, emit("Reshape", product, emit("Concat", rows, columns, axis=0)))


def _reduce(op: str, emit: Emitter, a: Settings, x: Emitted) -> str | None:
    if x.shapes or x.kind != "f" or (a.exclude and a.axis):
        return None
    return at_least_vector(emit, reduced(emit, op, x, "f", axes=a.axis or None, keepdims=int(a.keepdims)))


def _split(emit: Emitter, a: Settings, x: Emitted) -> list[str]:
    parts = emit.many("Split", a.num_outputs, x, axis=a.axis, num_outputs=a.num_outputs if emit.opset >= 18 else None)
    return [emit("Squeeze", part, axes=[a.axis]) for part in parts] if a.squeeze_axis else parts


def _split_v2(emit: Emitter, a: Settings, x: Emitted) -> list[str]:
    if a.sections:  # The first parts are the longer ones.
        lengths = emit("Add", emit("Gather", emit("Shape", x), [a.axis]), np.arange(a.sections)[::-1])
        parts = emit.many("Split", a.sections, x, axis=a.axis, split=Emitted(emit("Div", lengths, [a.sections])))
    else:
        parts = [emit.slice(x, a.axis, *bounds) for bounds in zip(a.indices, [*a.indices[1:], None], strict=True)]
    return [emit("Squeeze", part, axes=[a.axis]) for part in parts] if a.squeeze_axis else parts


def _reshape(emit: Emitter, a: Settings, x: Emitted) -> str | None:
    return emit("Reshape", x, a.shape) if a.shape and min(a.shape) >= -1 and not a.reverse else None


def _softmax(op: str, emit: Emitter, a: Settings, x: Emitted, *length: Emitted) -> str | None:
    is_plain = not length and a.temperature in (None, 1) and a.dtype is None
    return emit(op, x, axis=a.axis) if is_plain and (a.axis == -1 or emit.opset >= 13) else None


def _softmax_output(emit: Emitter, a: Settings, x: Emitted, label: Emitted | None = None) -> str | None:
    if x.shapes or emit.opset < 13:
        return None
    if a.multi_output or a.preserve_shape:
        return emit("Softmax", x, axis=1 if a.multi_output else -1)
    return emit("Reshape", emit("Softmax", emit("Flatten", x)), emit("Shape", x))


def _prelu(emit: Emitter, a: Settings, x: Emitted, gamma: Emitted | None = None) -> str | None:
    """With the rank unknown, the channels are moved to where a slope can reach them."""
    if x.shapes or not gamma or gamma.ndim != 1:
        return None
    planes = emit("PRelu", emit("Reshape", x, [0, 0, -1]), emit("Unsqueeze", gamma, axes=[1]))
    return emit("Reshape", planes, emit("Shape", x))


def _filled(value: float | None, emit: Emitter, a: Settings, *like: Emitted) -> Emitted | None:
    """An array whose open sizes are those of other tensors."""
    if any(x.shapes and axis < -len(x.sizes) for x, axis in zip(like, a.like_axes, strict=True)):
        return None
    sizes = (emit("Gather", emit("Shape", x), [axis]) for x, axis in zip(like, a.like_axes, strict=True))
    shape, dtype = emit("Concat", *([n] if n > 0 else next(sizes) for n in a.shape), axis=0), np.dtype(a.dtype)
    return Emitted(emit.full(shape, a.value if value is None else value, dtype), dtype)


RULES: dict[str, Callable[..., Emitted | str | list[str] | None]] = {
    "Convolution": _convolution,
    "Deconvolution": _deconvolution,
    "Pooling": _pooling,
    "FullyConnected": _fully_connected,
    "BatchNorm": _batch_norm,
    "LeakyReLU": _prelu,
    "Embedding": lambda emit, a, x, weight: None if x.shapes else emit("Gather", weight, emit.cast(x, np.int64)),
    "dot": _dot,
    **{name: partial(_reduce, f"Reduce{name.title()}") for name in ("sum", "mean", "max", "min", "prod")},
    "softmax": partial(_softmax, "Softmax"),
    "log_softmax": partial(_softmax, "LogSoftmax"),
    "SoftmaxOutput": _softmax_output,
    "Reshape": _reshape,
    "Flatten": lambda emit, a, x: emit("Flatten", x),
    "expand_dims": lambda emit, a, x: emit("Unsqueeze", x, axes=[a.axis]),
    "transpose": lambda emit, a, x: None if min(a.axes, default=0) < 0 else emit("Transpose", x, perm=a.axes or None),
    "Concat": lambda emit, a, *parts: emit("Concat", *parts, axis=a.dim),
    "stack": lambda emit, a, *parts: emit("Concat", *(emit("Unsqueeze", x, axes=[a.axis]) for x in parts), axis=a.axis),
    "SliceChannel": _split,
    "_split_v2": lambda emit, a, x: None if x.shapes and all(map(is_fixed, x.sizes)) else _split_v2(emit, a, x),
    "slice": lambda emit, a, x: sliced(emit, x, [slice(*part) for part in zip_longest(a.begin, a.end, a.step or ())]),
    "slice_axis": lambda emit, a, x: emit.slice(x, a.axis, a.begin, a.end),
    **{name: partial(_filled, value) for name, value in (("_zeros", 0), ("_ones", 1), ("_full", None))},
    "zeros_like": lambda emit, a, x: emit.full(emit("Shape", x), 0, x.dtype),
    "ones_like": lambda emit, a, x: emit.full(emit("Shape", x), 1, x.dtype),
}
