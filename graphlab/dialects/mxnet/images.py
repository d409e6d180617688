"""Operators that resize images, crop them, or read them at given places. Images are ``(batch, channels, H, W)``."""

from __future__ import annotations

from typing import Literal

import numpy as np

from graphlab.dialects.mxnet.arithmetic import add_n, round_half_away
from graphlab.dialects.mxnet.attributes import Floats, Ints
from graphlab.dialects.mxnet.convolution import deconvolution
from graphlab.dialects.mxnet.registry import Settings, mxnet_op
from graphlab.ir.errors import InputError, OperatorError, ShapeError
from graphlab.ir.types import Shape, TensorType
from graphlab.ops import core
from graphlab.ops.core import Tensor, Window
from graphlab.ops.interpolation import linear_taps, resample, sample
from graphlab.ops.regions import region_maxima


def image_size(data: Tensor) -> Shape:
    if data.ndim != 4:
        raise ShapeError(f"it needs images of (batch, channels, height, width), not {data.shape}")
    return data.shape[2:]


def _pair(name: str, sizes: Ints) -> Ints:
    if len(sizes) not in (1, 2) or min(sizes) < 1:
        raise OperatorError(f"{name} must be a positive height and width, not {sizes}")
    return (sizes * 2)[:2]


@mxnet_op("_image_to_tensor")
def to_tensor(data: Tensor) -> Tensor:
    """Pixels from 0 to 255 with their channels last, as float32 from 0 to 1 with their channels before the rows."""
    return data.moveaxis(-1, -3).astype(np.float32) / 255


@mxnet_op("_image_normalize")
def normalize(data: Tensor, *, mean: Floats = (0.0,), std: Floats = (1.0,)) -> Tensor:
    """``(data - mean) / std``, with one number for all channels or one for each."""
    offset, spread = (core.constant(numbers, data.dtype).along(-3, data.ndim) for numbers in (mean, std))
    return (data - offset) / spread


def _kernel_size(scale: int) -> int:
    return 2 * scale - scale % 2


def _upsampling_weight(a: Settings, data: TensorType) -> dict[str, Shape]:
    return {"weight": (data.shape[1], 1, _kernel_size(a.scale), _kernel_size(a.scale))}


@mxnet_op("UpSampling", optional={"weight": lambda a: a.sample_type == "bilinear"}, shapes=_upsampling_weight)
def upsampling(
    data: Tensor,
    weight: Tensor | None = None,
    *more: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    """Images ``scale`` times as large: by repeating pixels, or by a deconvolution of each channel with ``weight``.

    Further images are repeated up to the same size, and joined to the first or added to it.
    """
    height, width = (size * scale for size in image_size(data))
    if weight is not None:
        kernel, channels = (_kernel_size(scale),) * 2, data.shape[1]
        stride, pad = (scale, scale), (scale // 2, scale // 2)
        return deconvolution(
            data, weight, kernel=kernel, stride=stride, pad=pad, num_filter=channels, num_group=channels
        )
    parts = [core.repeat(core.repeat(x, height // image_size(x)[0], 2), width // x.shape[3], 3) for x in (data, *more)]
    return core.concat(parts, 1) if multi_input_mode == "concat" else add_n(*parts)


@mxnet_op("_contrib_BilinearResize2D", optional={"like": lambda a: a.mode == "like"})
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal["like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size",
    align_corners: bool = True,
) -> Tensor:
    """Images interpolated to a size: given, scaled, that of ``like``, or the next that is odd or even."""

    def wanted(size: int, given: int, scale: float | None) -> int:
        if mode.startswith("to_"):
            return size + (size % 2 != ("odd" in mode)) * (1 if mode.endswith("up") else -1)
        if scale is None:
            return given
        if mode == "odd_scale":
            return int(np.float32(scale) * (size - size % 2)) + 1
        return int(np.float32(scale) * size)

    sizes = tuple(map(wanted, image_size(data), (height, width), (scale_height, scale_width)))
    for axis, new in enumerate(_pair("the new size", sizes) if like is None else image_size(like), 2):
        old, steps = data.shape[axis], np.arange(new)
        places = (
            steps * (old - 1) / max(new - 1, 1) if align_corners else np.maximum((steps + 0.5) * old / new - 0.5, 0)
        )
        below, fraction = np.divmod(places[:, None], 1)
        data = resample(data, axis, below + np.arange(2), np.hstack([1 - fraction, fraction]))
    return data


@mxnet_op("_contrib_AdaptiveAvgPooling2D")
def adaptive_avg_pooling(data: Tensor, *, output_size: Ints = ()) -> Tensor:
    """The means of as many windows as ``output_size`` asks for, spread evenly over the image."""
    pairs = list(zip(image_size(data), _pair("output_size", output_size or (1,)), strict=True))
    if not any(old % new for old, new in pairs):
        size = [old // new for old, new in pairs]
        return core.avg_pool(data, Window.of(size, size))
    for axis, (old, new) in enumerate(pairs, 2):
        steps = np.arange(new)[:, None]
        starts, stops = steps * old // new, -(-(steps + 1) * old // new)
        indices = starts + np.arange((stops - starts).max())
        data = resample(data, axis, indices, (indices < stops) / (stops - starts))
    return data


@mxnet_op("Crop")
def crop(*data: Tensor, offset: Ints = (0, 0), h_w: Ints = (0, 0), center_crop: bool = False) -> Tensor:
    """The part of the first image that has the size ``h_w``, or that of a second image."""
    if len(data) > 2:
        raise InputError(f"it takes one or two inputs, not {len(data)}")
    x, wanted = data[0], _pair("h_w", h_w) if len(data) == 1 else image_size(data[1])
    for axis, (size, length, given) in enumerate(zip(image_size(x), wanted, offset, strict=True), 2):
        start = (size - length) // 2 if center_crop else given
        if not 0 <= start <= size - length:
            raise ShapeError(f"a crop of {wanted} does not fit in {data[0].shape} at {start}")
        x = x.slice_axis(axis, start, start + length)
    return x


def regions_of(data: Tensor, rois: Tensor, spatial_scale: float) -> tuple[Tensor, Tensor]:
    """Each region's image, and its two corners as ``(regions, 2, 2)``, height first."""
    if rois.ndim != 2 or rois.shape[1] != 5 or data.ndim != 4:
        raise ShapeError(f"it needs images and rows of (image, x1, y1, x2, y2), not {data.shape} and {rois.shape}")
    rois = core.stop_gradient(rois)
    return rois[:, 0].astype(np.int64), rois[:, 1:].reshape(rois.shape[0], 2, 2)[..., ::-1] * spatial_scale


@mxnet_op("_contrib_ROIAlign")
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """For each row ``(image, x1, y1, x2, y2)``, a grid of means of interpolated samples. A negative image gives 0."""
    (images, corners), bins = regions_of(data, rois, spatial_scale), _pair("pooled_size", pooled_size)
    starts, extents = corners[:, 0] - 0.5 * aligned, corners[:, 1] - corners[:, 0]
    extents = extents if aligned else core.maximum(extents, 1)
    pooled = core.roi_align(data, core.maximum(images, 0), starts, extents, bins, sample_ratio)
    if position_sensitive:
        rows, columns = core.iota(bins[0])[:, None], core.iota(bins[1])
        pooled = core.gather(pooled.reshape(rois.shape[0], -1, bins, bins), rows, columns, rows, columns, axis=2)
    return core.where(images.along(0, 4) < 0, 0, pooled)


@mxnet_op("ROIPooling")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float) -> Tensor:
    """For each row ``(image, x1, y1, x2, y2)``, the maximum of each cell of a grid. An empty cell gives 0."""
    images, corners = regions_of(data, rois, spatial_scale)
    corners, edges = round_half_away(corners), []
    for axis, (count, size) in enumerate(zip(_pair("pooled_size", pooled_size), image_size(data), strict=True)):
        start = corners[:, 0, axis, None]
        marks = core.maximum(corners[:, 1, axis, None] - start + 1, 1) / count * core.iota(count + 1, rois.dtype)
        bounds = core.stack([core.floor(marks[:, :-1]), core.ceil(marks[:, 1:])], -1) + start[..., None]
        edges.append(core.clip(bounds, low=0, high=size).astype(np.int64))
    return region_maxima(data, images, *edges)


def _unit_grid(size: Shape, like: Tensor) -> Tensor:
    """``(2, height, width)``: each pixel's x and y, from -1 to 1."""
    return core.constant(np.stack(np.meshgrid(*(np.linspace(-1, 1, count) for count in size[::-1]))), like.dtype)


@mxnet_op("GridGenerator")
def grid_generator(data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)) -> Tensor:
    """The places for ``BilinearSampler`` to read, from rows of six affine coefficients or from a flow in pixels."""
    if transform_type == "warp":
        size = image_size(data)
        return _unit_grid(size, data) + data / core.constant([(n - 1) / 2 for n in size[::-1]], data.dtype).along(1, 4)
    size = _pair("target_shape", target_shape)
    points = core.pad(_unit_grid(size, data).reshape(2, -1), [(0, 1), (0, 0)], fill=1)
    return (data.reshape(data.shape[0], 2, 3) @ points).reshape(data.shape[0], 2, size)


@mxnet_op("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    """Images read at a grid of ``(batch, 2, height, width)`` places, x and y from -1 to 1. Outside them lies 0."""
    if grid.ndim != 4 or grid.shape[:2] != (data.shape[0], 2):
        raise ShapeError(f"a grid of {grid.shape} does not suit {data.shape}")
    taps = [linear_taps((grid[:, 1 - i] + 1) * ((size - 1) / 2), size) for i, size in enumerate(image_size(data))]
    return sample(data, core.iota(data.shape[0]).along(0, 3), taps).moveaxis(-1, 1)


@mxnet_op("SpatialTransformer", shapes=lambda a, data: {"loc": (data.shape[0], 6)})
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Ints = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    """Images under the affine transforms in the rows of ``loc``."""
    return bilinear_sampler(data, grid_generator(loc, transform_type=transform_type, target_shape=target_shape))
