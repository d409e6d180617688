"""A tensor at a glance. It is computed with the array's own namespace, so only the figures leave a GPU."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlab.ir.display import Displayable
from graphlab.ir.types import Array, DType, Shape, dtype_text, is_numeric

Index = tuple[int, ...]
BINS = 32
POSITIONS = 5


@dataclass(frozen=True, repr=False)
class Summary(Displayable):
    """The range, mean, spread and histogram are of the finite elements, and are ``None`` or empty without any.

    ``histogram`` counts the elements between neighbouring ``edges``. The positions are the first few.
    """

    shape: Shape
    dtype: DType
    min: float | None
    max: float | None
    mean: float | None
    std: float | None
    histogram: tuple[int, ...]
    edges: tuple[float, ...]
    nan_count: int
    inf_count: int
    nan_positions: tuple[Index, ...]
    inf_positions: tuple[Index, ...]

    def __repr__(self) -> str:
        parts = [f"{dtype_text(self.dtype)}{list(self.shape)}"]
        if self.mean is not None:
            parts.append(f"{self.min:.4g} to {self.max:.4g}, mean {self.mean:.4g}, std {self.std:.4g}")
        if self.nan_count:
            parts.append(f"{self.nan_count:,} NaN from {list(self.nan_positions[0])}")
        if self.inf_count:
            parts.append(f"{self.inf_count:,} infinite from {list(self.inf_positions[0])}")
        return f"<Summary {', '.join(parts)}>"


def namespace_of(array: Array) -> Any:
    """NumPy or CuPy."""
    cupy = sys.modules.get("cupy")
    return cupy.get_array_module(array) if cupy else np


def first_positions(mask: Array, count: int = POSITIONS) -> tuple[Index, ...]:
    """Where ``mask`` is true, in row-major order."""
    flat = namespace_of(mask).flatnonzero(mask)[:count].tolist()
    return tuple(tuple(map(int, np.unravel_index(offset, mask.shape))) for offset in flat)


def summarize(array: Array) -> Summary:
    """The summary of a NumPy or CuPy array.

    >>> summarize(np.array([[1, np.nan], [3, np.inf]], np.float32))
    <Summary float32[2, 2], 1 to 3, mean 2, std 1, 1 NaN from [0, 1], 1 infinite from [1, 1]>
    """
    xp = namespace_of(array)
    array = xp.asarray(array)
    if not is_numeric(array.dtype):
        return Summary(array.shape, array.dtype, None, None, None, None, (), (), 0, 0, (), ())
    nans, infinities = xp.isnan(array), xp.isinf(array)
    nan_count, inf_count = int(xp.count_nonzero(nans)), int(xp.count_nonzero(infinities))
    finite = array[~(nans | infinities)] if nan_count or inf_count else array
    faults = nan_count, inf_count, first_positions(nans), first_positions(infinities)
    if not finite.size:
        return Summary(array.shape, array.dtype, None, None, None, None, (), (), *faults)
    low, high = finite.min().item(), finite.max().item()
    scale = float(max(abs(low), abs(high))) or 1.0  # Sums of values near the type's limit would overflow.
    scaled = xp.true_divide(finite, scale, dtype=np.float64).ravel()
    mean, std = float(scaled.mean()) * scale, float(scaled.std()) * scale
    start, stop = low / scale, high / scale
    bins = BINS if stop - start > 1e-12 else 1
    counts = xp.histogram(scaled, bins, (start, stop))[0].tolist() if bins > 1 else [scaled.size]
    edges = (np.linspace(start, stop, bins + 1) * scale).tolist()
    return Summary(array.shape, array.dtype, low, high, mean, std, tuple(counts), tuple(edges), *faults)
