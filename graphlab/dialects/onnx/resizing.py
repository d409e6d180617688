"""``Resize`` and ``Upsample``. Where each output comes from is worked out as the plan is made, axis by axis."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import NEWEST, floating, integers, one_of, onnx_op
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.records import Record
from graphlab.ir.types import Array, is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor


class Stretching(Record):
    """One axis going from ``old`` to ``new`` elements, over the part from ``start`` to ``end``."""

    old: int
    new: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    def corner_to_corner(self, at: Array) -> Array:
        span = (self.end - self.start) * (self.old - 1)
        return self.start * (self.old - 1) + (at * span / (self.new - 1) if self.new > 1 else at + span / 2)

    def by_centres(self, at: Array) -> Array:
        return (at + 0.5) / self.scale - 0.5


_SOURCES: dict[str, Callable[[Stretching, Array], Array]] = {
    "half_pixel": Stretching.by_centres,
    "half_pixel_symmetric": lambda axis, at: axis.by_centres(at) + (axis.old - axis.new / axis.scale) / 2,
    "pytorch_half_pixel": lambda axis, at: axis.by_centres(at) if axis.new > 1 else at,
    "align_corners": lambda axis, at: axis.corner_to_corner(at) if axis.new > 1 else at,
    "asymmetric": lambda axis, at: at / axis.scale,
    "tf_half_pixel_for_nn": lambda axis, at: (at + 0.5) / axis.scale,
    "tf_crop_and_resize": Stretching.corner_to_corner,
}
_TIE = 1e-6
"""A place that is this near the middle of two elements has missed it only by the rounding of a scale."""
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(np.float64(at) - 0.5 - _TIE),
    "round_prefer_ceil": lambda at: np.floor(np.float64(at) + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


def cubic_weights(distance: Any, a: float = -0.75) -> tuple[Any, Any]:
    """Keys' kernel as it is for a distance within 1, and as it is from 1 to 2."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1, a * (
        ((distance - 5) * distance + 8) * distance - 4
    )


def _taps(places: Array, size: int, reach: int, squeeze: float, a: float, inside_only: int) -> tuple[Array, Array]:
    """The neighbours of each place and their weights, under a kernel that ``squeeze`` below 1 widens."""
    radius = math.ceil(reach / squeeze)
    indices = np.floor(places).astype(np.int64)[:, None] + np.arange(1 - radius, radius + 1)
    distance = abs(indices - places[:, None]) * squeeze
    near, far = (1 - distance, 0) if reach == 1 else cubic_weights(distance, a)
    weights = np.select([distance <= 1, distance < 2], [near, far])
    if inside_only:
        weights *= (indices >= 0) & (indices < size)
    total = weights.sum(axis=1, keepdims=True)
    return indices, weights / np.where(total, total, 1)


def _numbers(given: Tensor | Sequence[float] | None) -> list[float]:
    return [] if given is None else [float(n) for n in (given.known() if isinstance(given, Tensor) else given)]


def _stretchings(
    old: list[int], scales: list[float], sizes: list[int], roi: list[float], policy: str
) -> list[Stretching]:
    if len(sizes or scales) != len(old):
        raise ShapeError(f"needs a size or a scale for each of {len(old)} axes, but has {sizes or scales}")
    if sizes:
        scales = [new / max(size, 1) for new, size in zip(sizes, old, strict=True)]
        if fit := one_of("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}):
            scales = [fit(scales)] * len(old)
            sizes = [int(size * scales[0] + 0.5) for size in old]
    elif min(scales) <= 0:
        raise OperatorError(f"its scales must be positive, but are {scales}")
    sizes = sizes or [int(np.float32(scale) * size) for scale, size in zip(scales, old, strict=True)]
    return [Stretching(old[i], sizes[i], scales[i], *roi[i :: len(old)]) for i in range(len(old))]


def _resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | Sequence[float] | None = None,
    sizes: Tensor | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str | None = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    reach = one_of("mode", mode, {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2})
    source = one_of("coordinate_transformation_mode", coordinate_transformation_mode, _SOURCES)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    axes = [core.normalize_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    old, region = [x.shape[axis] for axis in axes], _numbers(roi if crops else None)
    stretchings = _stretchings(old, _numbers(scales), integers(sizes), region, keep_aspect_ratio_policy)
    is_exact = sizes is not None and "round" in (nearest_mode or "")
    y, outside = floating(x) if reach else x, core.constant(False)
    for axis, stretching in zip(axes, stretchings, strict=True):
        if stretching == Stretching(stretching.old, stretching.old, 1):
            continue
        places = source(stretching, np.arange(stretching.new, dtype=np.float64 if reach or is_exact else np.float32))
        if reach and stretching.new:
            squeeze = min(stretching.scale, 1) if antialias else 1
            y = core.resample(y, axis, *_taps(places, stretching.old, reach, squeeze, cubic_coeff_a, exclude_outside))
        else:
            rounding = one_of("nearest_mode", nearest_mode or ("ceil" if stretching.scale < 1 else "floor"), _ROUNDINGS)
            y = core.gather(y, core.constant(rounding(places).clip(0, stretching.old - 1), np.int64), axis=axis)
        outside |= core.constant((places < 0) | (places > stretching.old - 1)).along(axis, x.ndim)
    if reach and not is_float(x.dtype):
        y = core.clip(core.rint(y), low=core.lowest(x.dtype), high=core.highest(x.dtype))
    return (core.where(outside, extrapolation_value, y) if crops else y).astype(x.dtype)


@onnx_op("Upsample")
def upsample(x: Tensor, scales: Tensor | Sequence[float], *, mode: str = "nearest") -> Tensor:
    return _resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=None)


@onnx_op("Resize")
def resize(*inputs: Tensor, opset: int = NEWEST, **attrs: Any) -> Tensor:
    return partial(_resize if opset > 10 else upsample, **attrs)(*inputs)
