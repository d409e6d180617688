"""What operators meant in early opsets, and the experimental operators that the standard has since dropped."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from graphlab.dialects.onnx import arithmetic, normalization, resizing, sampling  # noqa: F401  Amended below.
from graphlab.dialects.onnx.definition import NEWEST, element_type, integer, integers, one_of, onnx_op, scaled
from graphlab.dialects.onnx.protos import pb
from graphlab.dialects.onnx.shaping import flatten, slice_
from graphlab.ir.errors import ShapeError
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.registry import Composite, defined, register

Compose: TypeAlias = Callable[..., Any]
AMENDED: dict[str, int] = {}
"""For each operator that had another meaning, the opset at which that ended."""


def before(end: int, *names: str) -> Callable[[Compose], Compose]:
    """Define operators as they were before the opset ``end``. The function is first given their later composition."""

    def define(early: Compose) -> Compose:
        def compose(later: Compose, *inputs: Tensor | None, opset: int = NEWEST, **attrs: Any) -> Any:
            today = partial(later, opset=opset)
            return early(today, *inputs, **attrs) if opset < end else today(*inputs, **attrs)

        for name in names:
            operator = defined("onnx")[name]
            assert isinstance(operator, Composite)
            register(replace(operator, compose=partial(compose, operator.compose)))
            AMENDED[name] = end
        return early

    return define


@before(7, "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _aligned(later: Compose, a: Tensor, b: Tensor, *, broadcast: int = 0, axis: int | None = None) -> Any:
    """The second operand's axes start at ``axis`` of the first."""
    if broadcast and axis is not None and b.size != 1:
        spare = a.ndim - core.normalize_axis(axis, a.ndim) - b.ndim
        if spare < 0:
            raise ShapeError(f"cannot broadcast {b.shape} from axis {axis} of {a.shape}")
        b = b.reshape(b.shape, [1] * spare)
    return later(a, b)


@before(7, "Gemm")
def _gemm(later: Compose, a: Tensor, b: Tensor, *bias: Tensor, broadcast: int = 0, **attrs: Any) -> Any:
    """Exporters left weights with leading axes of 1, and left it to the operator to flatten an image."""
    if b.ndim > 2 and set(b.shape[:-2]) == {1}:
        b = b.reshape(b.shape[-2:])
    if a.ndim > 2 and b.ndim == 2 and not attrs.get("transA") and a.shape[-1] != b.shape[attrs.get("transB", 0)]:
        a = flatten(a)
    return later(a, b, *bias, **attrs)


@before(7, "PRelu")
def _prelu(later: Compose, x: Tensor, slope: Tensor) -> Any:
    """A vector has a slope for each channel."""
    return later(x, slope.along(1, x.ndim) if slope.shape == x.shape[1:2] != () else slope)


@before(7, "BatchNormalization")
def _batch_norm(later: Compose, x: Tensor, *vectors: Tensor, is_test: int = 0, **attrs: Any) -> Any:
    if is_test and core.output_count() > 1:
        raise ShapeError(f"with is_test it gives one output, but {core.output_count()} are expected")
    is_per_channel = x.shape[1:2] == (vectors[0].size,)  # MXNet's exporter wrote spatial=0 for these too.
    return later(x, *vectors, **attrs | {"spatial": is_per_channel or attrs.get("spatial", 1)})


@before(7, "Dropout")
def _dropout(later: Compose, x: Tensor, *, is_test: int = 0, ratio: float = 0.5) -> Any:
    return [core.identity(x), core.full(x.shape, 1, x.dtype)] if is_test else later(x, ratio=ratio)


@before(7, "Upsample")
def _upsample(later: Compose, x: Tensor, *, height_scale: float = 1, width_scale: float = 1, **attrs: Any) -> Any:
    return later(x, **{"scales": (1, 1, height_scale, width_scale)} | attrs)


@before(6, "Cast")
def _cast(later: Compose, x: Tensor, *, to: str | int) -> Any:
    return later(x, to=one_of("to", to.upper(), dict(pb.TensorProto.DataType.items())) if isinstance(to, str) else to)


@before(6, "Tile")
def _tile(later: Compose, x: Tensor, tiles: Tensor, axis: Tensor | None = None) -> Any:
    if axis is None:
        return later(x, tiles)
    chosen = core.normalize_axis(int(integer(axis)), x.ndim)
    return core.tile(x, [int(integer(tiles)) if i == chosen else 1 for i in range(x.ndim)])


@before(9, "MeanVarianceNormalization")
def _standardized(later: Compose, x: Tensor, *, across_channels: int = 0, normalize_variance: int = 1) -> Any:
    """As in onnxruntime, the whole batch shares its statistics."""
    axes = [axis for axis in range(x.ndim) if axis != 1 or across_channels]
    return later(x, axes=axes) if normalize_variance else x - x.mean(axes, True)


before(6, "Selu")(lambda later, x, alpha=1.6732, gamma=1.0507: later(x, alpha=alpha, gamma=gamma))
before(5, "Reshape")(lambda later, x, given=None, shape=(): later(x, shape if given is None else given))
before(4, "Concat")(lambda later, *parts, axis=1: later(*parts, axis=axis))
before(2, "Pad")(lambda later, x, paddings=(), **attrs: later(x, **{"pads": paddings} | attrs))

onnx_op("Affine")(lambda x, alpha=1.0, beta=0.0: scaled(x, alpha) + beta)
onnx_op("DynamicSlice")(slice_)
onnx_op("ParametricSoftplus")(lambda x, alpha=1.0, beta=1.0: alpha * core.softplus(beta * x))
onnx_op("Scale")(lambda x, scale=1.0: x * scale)
onnx_op("ScaledTanh")(lambda x, alpha=1.0, beta=1.0: alpha * core.tanh(beta * x))


@onnx_op("ImageScaler")
def image_scaler(x: Tensor, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Tensor:
    if x.ndim != 4 or len(bias) not in (0, x.shape[1]):
        raise ShapeError(f"needs a batch of images with a channel for each of {len(bias)} biases, but has {x.shape}")
    return scaled(x, scale) + core.constant(bias or [0], x.dtype).along(1, 4)


@onnx_op("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    """``border`` is left, top, right and bottom. A ``scale``, the height and width to keep, replaces the last two."""
    if x.ndim != 4 or len(border) != 4 or len(scale) not in (0, 2):
        raise ShapeError(f"needs a batch of images, four borders and two sizes, but has {x.shape}, {border}, {scale}")
    left, top, right, bottom = border
    height, width = scale or (x.shape[2] - top - bottom, x.shape[3] - left - right)
    if min(*border, height, width) < 0 or top + height > x.shape[2] or left + width > x.shape[3]:
        raise ShapeError(f"cannot crop {height} by {width} from row {top} and column {left} of {x.shape}")
    return x[:, :, top : top + height, left : left + width]


@onnx_op("ConstantFill")
def constant_fill(
    like: Tensor | None = None,
    *,
    shape: Sequence[int] = (),
    input_as_shape: int = 0,
    extra_shape: Sequence[int] = (),
    value: float = 0.0,
    dtype: int = 1,
) -> Tensor:
    """PyTorch's first exporter made the initial states of recurrent layers with this."""
    sizes = shape if like is None else integers(like) if input_as_shape else like.shape
    return core.full([*sizes, *extra_shape], value, element_type(dtype))
