"""Finds out which inputs a node's NaNs and infinities come from, by running it with some of them made harmless."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from graphlab.ir.errors import GraphlabError
from graphlab.ir.types import Array, is_float, is_numeric

OWN = -1
"""In place of a group: the node makes this element non-finite even from harmless inputs."""
_HARMLESS = (0.5, 2.0)  # No common function is undefined at both.
_TRIALS = 32
_SHOWN = 4

Box: TypeAlias = tuple[slice, ...]
Masks: TypeAlias = Sequence[Array | None]


def is_finite(array: Array | None) -> bool:
    return array is None or not is_float(array.dtype) or bool(np.isfinite(array).all())


@dataclass(frozen=True)
class Experiment:
    """``compute`` is a node or its gradient, which really gave ``results`` on ``arrays``."""

    compute: Callable[[list[Array | None]], Sequence[Array]]
    arrays: Sequence[Array | None]
    results: Sequence[Array]

    def persists(self, replaced: Masks, among: Array, same_kind: bool = False) -> Array:
        """Those ``among`` the results' elements, end to end, that stay non-finite when others' inputs are replaced."""
        real = _joined(self.results)
        for harmless in _HARMLESS:
            if not among.any():
                break
            arrays = [
                array if array is None or mask is None else np.where(mask, array.dtype.type(harmless), array)
                for array, mask in zip(self.arrays, replaced, strict=True)
            ]
            try:
                found = _joined(self.compute(arrays))
            except GraphlabError:
                found = np.zeros(real.shape)
            if found.shape != real.shape:
                found = np.zeros(real.shape)
            among = among & ~np.isfinite(found) & (np.isnan(found) == np.isnan(real) if same_kind else True)
        return among

    def blame(self, groups: Masks, count: int) -> list[Array]:
        """For each non-finite element of the results, the first group that is enough to spoil it, or ``OWN``.

        ``groups`` numbers the non-finite elements of each input from 0 to ``count``, and has -1 for the others.
        """
        spoiled = ~np.isfinite(_joined(self.results))
        blamed = np.full(spoiled.shape, OWN, np.int32)

        def without(first: int) -> Masks:
            return [None if numbers is None else numbers >= first for numbers in groups]

        pending = [(0, count, spoiled & ~self.persists(without(0), spoiled, same_kind=True))] if count else []
        trials = _TRIALS
        while pending:
            low, high, among = pending.pop()
            if high - low == 1 or not (trials and among.any()):
                blamed[among] = low
                continue
            middle, trials = (low + high) // 2, trials - 1
            early = self.persists(without(middle), among)
            pending += [(middle, high, among & ~early), (low, middle, early)]
        ends = np.cumsum([result.size for result in self.results])[:-1]
        return [part.reshape(result.shape) for part, result in zip(np.split(blamed, ends), self.results, strict=True)]

    def culprits(self, result: int, index: tuple[int, ...]) -> list[tuple[int, tuple[int, ...]]]:
        """The inputs, and the elements of each, that one non-finite element of a result comes from.

        Each input is narrowed to a box that still gives it, and the largest elements in that box are named.
        """
        marks = [np.zeros(item.shape, bool) for item in self.results]
        marks[result][index] = True
        target = _joined(marks)
        replaced: list[Array | None] = [None] * len(self.arrays)

        def is_enough(number: int, kept: tuple[Any, ...] | None) -> bool:
            """Whether the target stays with only these elements of an input. If so, the others stay replaced."""
            array: Array = self.arrays[number]
            mask = np.ones(array.shape, bool)
            if kept is not None:
                mask[kept] = False
            if enough := self.persists([*replaced[:number], mask, *replaced[number + 1 :]], target, True).any():
                replaced[number] = mask
            return bool(enough)

        found = []
        for number, array in enumerate(self.arrays):
            if array is None or not is_float(array.dtype) or not array.size or is_enough(number, None):
                continue
            box = tuple(slice(0, size) for size in array.shape)
            for axis in range(array.ndim):
                while half := next((side for side in _halves(box, axis) if is_enough(number, side)), None):
                    box = half
            largest: list[tuple[int, ...]] = []
            for element in _largest(array, box):
                largest.append(element)
                if is_enough(number, tuple(zip(*largest, strict=True))):
                    break
            found += [(number, element) for element in largest]
        return found


def as_numbers(array: Array) -> Array:
    """Zeros stand for text, which holds no NaN."""
    return array if is_numeric(array.dtype) else np.zeros(array.shape, np.int8)


def _joined(arrays: Sequence[Array]) -> Array:
    return np.concatenate([as_numbers(np.ravel(array)) for array in arrays])


def _halves(box: Box, axis: int) -> list[Box]:
    start, stop = box[axis].start, box[axis].stop
    middle = (start + stop) // 2
    sides = [slice(start, middle), slice(middle, stop)] if middle > start else []
    return [(*box[:axis], side, *box[axis + 1 :]) for side in sides]


def _largest(array: Array, box: Box) -> Iterator[tuple[int, ...]]:
    """The indices of the few elements of greatest magnitude, NaN first."""
    magnitudes = np.nan_to_num(np.abs(array[box]), nan=np.inf)
    for offset in np.argsort(-magnitudes, axis=None, kind="stable")[:_SHOWN]:
        steps = np.unravel_index(offset, magnitudes.shape)
        yield tuple(int(side.start + step) for side, step in zip(box, steps, strict=True))
