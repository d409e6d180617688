"""The regions of two-stage detectors: Faster R-CNN's proposals, and R-FCN's position-sensitive pooling."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphlab.dialects.mxnet.arithmetic import round_half_away
from graphlab.dialects.mxnet.attributes import Floats
from graphlab.dialects.mxnet.images import image_size, regions_of
from graphlab.dialects.mxnet.linear import require_shape
from graphlab.dialects.mxnet.registry import Settings, attributes_of, mxnet_op
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.types import Array, Shape, TensorType
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.interpolation import linear_taps


def _anchor_sizes(stride: int, scales: Floats, ratios: Floats) -> Array:
    """A width and a height for each ratio and scale. They are whole pixels before they are scaled."""
    aspects = np.array(ratios, np.float32)
    widths = np.floor(np.sqrt(np.floor(stride**2 / aspects)) + 0.5)
    sizes = np.stack([widths, np.floor(widths * aspects + 0.5)], -1)
    return (sizes[:, None] * np.array(scales)[:, None]).reshape(-1, 2)


def _proposal_shapes(a: Settings, scores: TensorType) -> dict[str, Shape]:
    return {"bbox_pred": (scores.shape[0], 2 * scores.shape[1], *scores.shape[2:]), "im_info": (scores.shape[0], 3)}


_PROPOSAL: dict[str, Any] = {"outputs": lambda a: ["output", "score"][: 1 + a.output_score], "shapes": _proposal_shapes}


@mxnet_op("_contrib_MultiProposal", "MultiProposal", **_PROPOSAL)
def multi_proposal(
    cls_prob: Tensor,
    bbox_pred: Tensor,
    im_info: Tensor,
    *,
    rpn_pre_nms_top_n: int = 6000,
    rpn_post_nms_top_n: int = 300,
    threshold: float = 0.7,
    rpn_min_size: int = 16,
    scales: Floats = (4.0, 8.0, 16.0, 32.0),
    ratios: Floats = (0.5, 1.0, 2.0),
    feature_stride: int = 16,
    output_score: bool = False,
    iou_loss: bool = False,
) -> list[Tensor]:
    """``rpn_post_nms_top_n`` rows of ``(image, x1, y1, x2, y2)`` for each image, best first. Too few are repeated.

    ``im_info`` has each image's height, width and scale. A box that is too small, or whose anchor lies in the image's
    padding, scores -1. Boxes of equal score keep the order of their anchors.
    """
    if min(rpn_post_nms_top_n, feature_stride, *scales, *ratios) <= 0:
        raise OperatorError("rpn_post_nms_top_n, feature_stride, scales and ratios must be positive")
    (height, width), batch, count = image_size(cls_prob), cls_prob.shape[0], len(scales) * len(ratios)
    require_shape("cls_prob", cls_prob, (batch, 2 * count, height, width), cls_prob)
    for (name, shape), given in zip(_proposal_shapes(None, cls_prob.type).items(), (bbox_pred, im_info), strict=True):
        require_shape(name, given, shape, cls_prob)
    cls_prob, bbox_pred, im_info = map(core.stop_gradient, (cls_prob, bbox_pred, im_info))

    cells = core.stack([line.broadcast_to((height, width)) for line in (core.iota(width), core.iota(height)[:, None])])
    cells = cells.moveaxis(0, -1)[:, :, None].astype(cls_prob.dtype)
    centres = cells * feature_stride + (feature_stride - 1) / 2
    sizes = core.constant(_anchor_sizes(feature_stride, scales, ratios), cls_prob.dtype)
    deltas = bbox_pred.moveaxis(1, -1).reshape(batch, height, width, count, 2, 2)
    first, second = deltas[..., 0, :], deltas[..., 1, :]
    if iou_loss:
        low, high = centres - (sizes - 1) / 2 + first, centres + (sizes - 1) / 2 + second
    else:
        middle, half = centres + first * sizes, (core.exp(second) * sizes - 1) / 2
        low, high = middle - half, middle + half
    extent, least = im_info[:, None, None, None, 1::-1], im_info[:, 2].along(0, 5) * rpn_min_size
    low, high = (core.relu(core.minimum(corner, extent - 1)) for corner in (low, high))
    is_small = (high - low + 1 < least).max(-1, keepdims=True)
    is_padding = (cells >= core.trunc(extent / feature_stride)).max(-1, keepdims=True)
    scores = core.where(is_small | is_padding, -1, cls_prob[:, count:].moveaxis(1, -1)[..., None])
    margin = core.where(is_small, least / 2, 0)
    rows = core.concat([low - margin, high + margin, scores], -1).reshape(batch, height * width * count, 5)

    images = core.iota(batch)[:, None]
    order = core.argsort(rows[..., 4], 1, descending=True)[:, : rpn_pre_nms_top_n if rpn_pre_nms_top_n > 0 else None]
    rows = core.gather(rows, images, order)
    corners = rows[..., :4] + core.constant([0, 0, 1, 1], rows.dtype)  # A box includes its last pixel.
    overlap = core.constant(threshold, rows.dtype)
    is_kept = core.survivors(corners, core.full(order.shape, True, bool), overlap, rpn_post_nms_top_n)
    turns = core.iota(rpn_post_nms_top_n) % is_kept.astype(np.int64).sum(1, keepdims=True)
    rows = core.gather(rows, images, core.gather(core.argsort(is_kept, 1, descending=True), images, turns))
    numbers = images[..., None].astype(rows.dtype).broadcast_to((batch, rpn_post_nms_top_n, 1))
    results = [core.concat([numbers, rows[..., :4]], -1), rows[..., 4:]][: 1 + output_score]
    return [result.reshape(batch * rpn_post_nms_top_n, result.shape[-1]) for result in results]


@mxnet_op("_contrib_Proposal", "Proposal", **_PROPOSAL)
@attributes_of(multi_proposal)
def proposal(cls_prob: Tensor, bbox_pred: Tensor, im_info: Tensor, **attrs: Any) -> list[Tensor]:
    """``MultiProposal`` for a batch of one image."""
    if cls_prob.shape[:1] != (1,):
        raise ShapeError(f"it takes one image, not {cls_prob.shape}; MultiProposal takes a batch")
    return multi_proposal(cls_prob, bbox_pred, im_info, **attrs)


def _cells(data: Tensor, rois: Tensor, scale: float, depth: int, bins: int, groups: int) -> list[Tensor]:
    """Each cell's image and channel, as ``(regions, depth, bins, bins)`` broadcasts; each region's start and size."""
    images, corners = regions_of(data, rois, 1)
    if min(depth, bins, groups) < 1 or data.shape[1] != depth * groups**2:
        raise ShapeError(f"{depth} outputs of {groups} × {groups} groups do not fit the channels of {data.shape}")
    group = core.iota(bins) * groups // bins
    channels = (core.iota(depth).along(0, 3) * groups + group[:, None]) * groups + group
    starts, stops = round_half_away(corners[:, 0]) * scale, (round_half_away(corners[:, 1]) + 1) * scale
    return [images.along(0, 4), channels, starts, core.maximum(stops - starts, 0.1)]


@mxnet_op("_contrib_PSROIPooling")
def position_sensitive_pooling(
    data: Tensor, rois: Tensor, *, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
) -> Tensor:
    """For each row ``(image, x1, y1, x2, y2)``, the mean of each cell of a grid, in channels of that cell's own."""
    images, channels, starts, sizes = _cells(
        data, rois, spatial_scale, output_dim, pooled_size, group_size or pooled_size
    )
    marks = core.iota(pooled_size + 1, rois.dtype) * (sizes / pooled_size)[..., None] + starts[..., None]
    (top, bottom), (left, right) = (
        [
            core.clip(edges, low=0, high=size).astype(np.int64)[:, None].unsqueeze(3 - axis)
            for edges in (core.floor(marks[:, axis, :-1]), core.ceil(marks[:, axis, 1:]))
        ]
        for axis, size in enumerate(image_size(data))
    )

    def totals(x: Tensor) -> Tensor:
        table = core.pad(core.cumsum(core.cumsum(x.astype(np.float64), 2), 3), [(0, 0), (0, 0), (1, 0), (1, 0)])
        a, b, c, d = (core.gather(table, images, channels, y, x) for y in (top, bottom) for x in (left, right))
        return d - c - b + a

    total = totals(core.where(abs(data) < np.inf, data, 0))  # In a running total, any other would reach every cell.
    for sign in (1, -1):
        total = core.where(totals(~(sign * data < np.inf)) > 0, total + sign * np.inf, total)
    return (total / core.maximum((bottom - top) * (right - left), 1).astype(np.float64)).astype(data.dtype)


@mxnet_op("_contrib_DeformablePSROIPooling", optional={"trans": lambda a: not a.no_trans})
def deformable_position_sensitive_pooling(
    data: Tensor,
    rois: Tensor,
    trans: Tensor | None = None,
    *,
    spatial_scale: float,
    output_dim: int,
    group_size: int,
    pooled_size: int,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0.0,
    no_trans: bool = False,
) -> Tensor:
    """Position-sensitive pooling of interpolated samples, whose cells ``trans`` moves across and down."""
    images, channels, starts, sizes = _cells(data, rois, spatial_scale, output_dim, pooled_size, group_size)
    shifts = core.full((1, 1, 2, 1, 1), 0, data.dtype)
    if trans is not None:
        parts, classes = part_size or pooled_size, max(trans.shape[1] // 2, 1)
        require_shape("trans", trans, (rois.shape[0], 2 * classes, parts, parts), data)
        part = core.iota(pooled_size) * parts // pooled_size
        shifts = core.gather(trans.reshape(rois.shape[0], classes, 2, parts, parts), part[:, None], part, axis=3)
        shifts = core.repeat(shifts[:, :, ::-1] * trans_std, output_dim // classes, 1)
    steps, taps, masks = core.iota(sample_per_part, data.dtype) / sample_per_part, [], []
    for axis, size in enumerate(image_size(data)):
        cell = core.iota(pooled_size, data.dtype).along(2 + axis, 4) + steps.along(axis, 6)
        places = (
            starts[:, axis].along(0, 4) - 0.5 + sizes[:, axis].along(0, 4) * (cell / pooled_size + shifts[:, :, axis])
        )
        masks.append((places >= -0.5) & (places <= size - 0.5))
        taps.append(linear_taps(core.clip(places, low=0, high=size - 1), size))
    a, b, c, d = (core.gather(data, images, channels, y, x) * (u * v) for y, u in taps[0] for x, v in taps[1])
    is_inside = masks[0] & masks[1]
    count = is_inside.astype(data.dtype).sum((0, 1))
    return core.where(is_inside, a + b + c + d, 0).sum((0, 1)) / core.maximum(count, 1)
