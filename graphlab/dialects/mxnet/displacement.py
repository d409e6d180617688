"""Operators that read an image at displaced positions: deformable convolutions, and the correlation of flow models."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, Literal

from graphlab.dialects.mxnet.arithmetic import require_same_shape
from graphlab.dialects.mxnet.attributes import Ints
from graphlab.dialects.mxnet.convolution import convolution_shapes
from graphlab.dialects.mxnet.images import image_size
from graphlab.dialects.mxnet.linear import HAS_BIAS, require_shape
from graphlab.dialects.mxnet.registry import attributes_of, mxnet_op
from graphlab.ir import limits
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ops import core
from graphlab.ops.core import Tensor, Window
from graphlab.ops.interpolation import Tap, linear_taps, sample


def _deformed(
    data: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
    read: Callable[[Tensor, int], list[Tap]],
    *,
    kernel: Ints,
    stride: Ints = (),
    dilate: Ints = (),
    pad: Ints = (),
    num_filter: int,
    num_group: int = 1,
    num_deformable_group: int = 1,
    no_bias: bool = False,
    layout: Literal["NCHW"] | None = None,
) -> Tensor:
    space, window = image_size(data), Window.of(kernel, stride, dilate, [(width, width) for width in pad])
    (batch, channels), positions, taps = data.shape[:2], window.positions(data.shape), math.prod(kernel)
    if min(num_group, num_deformable_group) < 1 or channels % num_group or channels % num_deformable_group:
        raise ShapeError(f"cannot divide the channels of {data.shape} into {num_group} and {num_deformable_group}")
    require_shape("offset", offset, (batch, 2 * taps * num_deformable_group, *positions), data)
    require_shape("weight", weight, (num_filter, channels // num_group, *kernel), data)
    planes = batch * num_deformable_group
    shifts, places = offset.reshape(planes, kernel, 2, positions), []
    for axis in range(2):
        in_window = core.iota(kernel[axis]).along(axis, 4) * window.dilations[axis] - window.pads[axis][0]
        regular = in_window + core.iota(positions[axis]).along(axis, 2) * window.strides[axis]
        places.append(read(regular.astype(data.dtype) + shifts[:, :, :, axis], space[axis]))
    images = data.reshape(planes, channels // num_deformable_group, space)
    patches = sample(images, core.iota(planes).along(0, 5), places).moveaxis(-1, 1)
    if mask is not None:
        require_shape("mask", mask, (batch, taps * num_deformable_group, *positions), data)
        patches = patches * mask.reshape(planes, 1, kernel, positions)
    columns = patches.reshape(batch, num_group, channels // num_group * taps, math.prod(positions))
    result = (weight.reshape(num_group, num_filter // num_group, -1) @ columns).reshape(batch, num_filter, positions)
    if bias is None:
        return result
    require_shape("bias", bias, (num_filter,), data)
    return result + bias.along(1, 4)


def _abrupt_taps(places: Tensor, size: int) -> list[Tap]:
    is_inside = (places >= 0) & (places < size)
    taps = linear_taps(core.where(places < size - 1, places, size - 1), size)
    return [(indices, core.where(is_inside, weights, 0)) for indices, weights in taps]


_CONVOLUTION: dict[str, Any] = {"optional": HAS_BIAS, "shapes": convolution_shapes}


@mxnet_op("_contrib_DeformableConvolution", "DeformableConvolution", **_CONVOLUTION)
@attributes_of(_deformed)
def deformable_convolution(
    data: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None = None, **attrs: Any
) -> Tensor:
    """A 2-D convolution in which ``offset`` moves each element of each window, down and then across.

    The last row and column reach one pixel further. Anywhere else outside the image reads 0.
    """
    return _deformed(data, offset, None, weight, bias, _abrupt_taps, **attrs)


@mxnet_op("_contrib_ModulatedDeformableConvolution", "ModulatedDeformableConvolution", **_CONVOLUTION)
@attributes_of(_deformed)
def modulated_deformable_convolution(
    data: Tensor, offset: Tensor, mask: Tensor, weight: Tensor, bias: Tensor | None = None, **attrs: Any
) -> Tensor:
    """A deformable convolution in which ``mask`` weighs what is read, and the image fades to 0 at its edges."""
    return _deformed(data, offset, mask, weight, bias, linear_taps, **attrs)


@mxnet_op("Correlation", shapes=lambda a, data: {"data2": data.shape})
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """A channel for each displacement of ``data2``: the mean product, or absolute difference, of the two patches.

    The patches lie ``stride1`` apart, and the displacements ``stride2``.
    """
    require_same_shape(data1, data2)
    if kernel_size % 2 == 0 or min(kernel_size, stride1, stride2) < 1 or min(max_displacement, pad_size) < 0:
        raise OperatorError("kernel_size must be odd, the strides positive, and no size negative")
    height, width = (size + 2 * (pad_size - max_displacement) for size in image_size(data1))
    if min(height, width) < kernel_size:
        raise ShapeError(f"a patch of {kernel_size} displaced by {max_displacement} does not fit in {data1.shape}")
    first, second = (core.pad(x, [(0, 0)] * 2 + [(pad_size, pad_size)] * 2) for x in (data1, data2))
    starts = range(max_displacement % stride2, 2 * max_displacement + 1, stride2)
    limits.require_within("displacements", len(starts) ** 2, limits.OUTPUTS)

    def part(x: Tensor, top: int, left: int) -> Tensor:
        return x[:, :, top : top + height, left : left + width]

    still = part(first, max_displacement, max_displacement)
    moved = (part(second, top, left) for top, left in itertools.product(starts, starts))
    scores = core.stack([(still * x if is_multiply else abs(still - x)).mean(1) for x in moved], 1)
    return core.avg_pool(scores, Window.of([kernel_size] * 2, [stride1] * 2))
