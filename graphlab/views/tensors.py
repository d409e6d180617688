"""One tensor as the inspector shows it: statistics, a histogram, and a plane of it as a heat map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from graphlab.debugger.summary import Summary, summarize
from graphlab.ir.process import numpy_silenced
from graphlab.ir.types import Array, in_real_parts, is_map, is_numeric
from graphlab.views.charts import heat_map, histogram

SPELLED_OUT = 8, 6
"""A plane of at most so many rows and columns shows its numbers."""


@dataclass(frozen=True)
class Slider:
    axis: int
    length: int
    position: int


@dataclass(frozen=True)
class Portrait:
    """``plane`` is the part of the tensor that ``subscript`` names, and ``sliders`` choose."""

    summary: Summary
    histogram: Markup
    plane: Array
    subscript: str
    sliders: Sequence[Slider]

    @property
    def heat_map(self) -> Markup:
        return heat_map(self.plane)

    @property
    def texts(self) -> list[list[str]]:
        """Of a plane of strings, the first few. One row of them reads better as a column."""
        if self.plane.dtype.kind != "U":
            return []
        rows, columns = SPELLED_OUT
        return list((self.plane.T if len(self.plane) == 1 else self.plane)[:rows, : columns // 2].tolist())

    @property
    def is_uniform(self) -> bool:
        summary = self.summary
        is_finite = not (summary.nan_count or summary.inf_count)
        return is_finite and summary.min == summary.max and not self.is_spelled_out

    @property
    def is_spelled_out(self) -> bool:
        return all(size <= most for size, most in zip(self.plane.shape, SPELLED_OUT, strict=True))


def portrait(array: Array, index: Sequence[int] | None = None) -> Portrait:
    """The plane lies along the last two axes that are longer than one; ``index`` places it along the others.

    >>> cube = np.zeros((1, 3, 4, 5))
    >>> cube[0, 2, 1, 1] = np.nan
    >>> portrait(cube).subscript, portrait(cube, [1]).subscript
    ('[0, 2, :, :]', '[0, 1, :, :]')
    """
    array = in_real_parts(np.asarray(array))
    if is_map(array.dtype):
        array = np.stack([array["key"].astype(str), array["value"].astype(str)], -1)
    array = array if array.dtype.kind in "biufU" else array.astype(np.float32)
    summary = summarize(array)
    if not array.size:
        return Portrait(summary, Markup(), np.zeros((0, 0)), "", ())
    long = [axis for axis, size in enumerate(array.shape) if size > 1]
    fault = next(iter(summary.nan_positions + summary.inf_positions), (0,) * array.ndim)
    chosen = dict(zip(long[:-2], index or (), strict=False))
    place = {axis: min(chosen.get(axis, fault[axis]), array.shape[axis] - 1) for axis in range(array.ndim)}
    key = [slice(None) if axis in long[-2:] else position for axis, position in place.items()]
    subscript = ", ".join(":" if isinstance(item, slice) else str(item) for item in key)
    sliders = [Slider(axis, array.shape[axis], place[axis]) for axis in long[:-2]]
    return Portrait(summary, histogram(summary.histogram), np.atleast_2d(array[tuple(key)]), f"[{subscript}]", sliders)


@dataclass(frozen=True)
class Contrast:
    """Two tensors that should be one. ``gap`` is the second less the first, if they have one shape."""

    sides: Sequence[tuple[str, Portrait]]
    gap: Portrait | None
    worst: tuple[Sequence[int], Sequence[float]] | None
    """Where they differ most, if they do, and their elements there."""


def contrast(one: Array, other: Array, labels: tuple[str, str], index: Sequence[int] | None = None) -> Contrast:
    """Unless ``index`` says otherwise, all three planes pass through the place where the two differ most."""
    gap, worst, one, other = None, None, in_real_parts(one), in_real_parts(other)
    if one.shape == other.shape and one.size and is_numeric(one.dtype) and is_numeric(other.dtype):
        first, second = (np.asarray(array, np.result_type(array.dtype, np.float32)) for array in (one, other))
        with numpy_silenced():
            gaps = np.where((first == second) | (np.isnan(first) & np.isnan(second)), 0, second - first)
        place = tuple(map(int, np.unravel_index(np.abs(gaps).argmax(), gaps.shape)))
        worst = (place, (float(first[place]), float(second[place]))) if gaps[place] != 0 else None
        index = index or [at for at, size in zip(place, gaps.shape, strict=True) if size > 1]
        gap = portrait(gaps, index)
    return Contrast([(labels[0], portrait(one, index)), (labels[1], portrait(other, index))], gap, worst)
