"""Lines up two runs of one model, where one's inputs are a slice of the other's: a sample of a batch, or a token."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, TypeAlias

import numpy as np

from graphlab.debugger.comparison.difference import distance
from graphlab.ir.types import Array

Region: TypeAlias = tuple[Any, ...]
Cut: TypeAlias = tuple[int, int, int]
"""An axis's length in the larger run and in the smaller, and where along it the smaller begins."""
_MOST_TRIED = 64


@dataclass(frozen=True)
class Slicing:
    cuts: tuple[Cut, ...]
    ours_is_larger: bool

    def __str__(self) -> str:
        spans = " and ".join(f"[{start}:{start + part}] of {whole}" for whole, part, start in self.cuts)
        return f"The {'other side' if self.ours_is_larger else 'reference'}'s inputs are a slice: {spans}."

    def aligned(self, ours: Array, theirs: Array, is_fixed: bool = False) -> tuple[Array, Region | None] | None:
        """Their tensor in the shape of ours, with the region that is theirs if ours had to fill the rest.

        One that ``is_fixed`` follows from shapes alone, and may well hold the length that was cut.
        """
        if ours.shape == theirs.shape:
            return None if is_fixed else (theirs, None)
        large, small = (ours, theirs) if self.ours_is_larger else (theirs, ours)
        fits = [
            (np.ix_(*indices), form)
            for form in _with_rank(small, large.ndim)
            for indices in islice(product(*map(self._indices, large.shape, form.shape)), _MOST_TRIED)
        ]
        if not fits:
            return None
        region, form = min(fits, key=lambda fit: distance(large[fit[0]], fit[1])) if fits[1:] else fits[0]
        if not self.ours_is_larger:
            return theirs[region].reshape(ours.shape), None
        filled = ours.astype(np.result_type(ours, theirs))
        filled[region] = form
        return filled, region

    def _indices(self, length: int, kept: int) -> Iterator[Array]:
        """The ways to cut an axis, which may be the sliced one merged with others, as a batch is with heads."""
        if length == kept:
            yield np.arange(length)
        for whole, part, start in self.cuts:
            if length != kept and length * part == kept * whole and not length % whole:
                rest = length // whole
                for outer in (size for size in range(1, rest + 1) if not rest % size):
                    yield np.arange(length).reshape(outer, whole, -1)[:, start : start + part].ravel()


def _with_rank(array: Array, rank: int) -> list[Array]:
    if array.ndim == rank - 1:
        return [np.expand_dims(array, axis) for axis in range(rank)]
    return [array] if array.ndim == rank else []


def _places(large: Array, small: Array) -> list[frozenset[Cut]]:
    """Where ``small`` lies in ``large``."""
    found = []
    for form in _with_rank(small.astype(large.dtype), large.ndim):
        room = tuple(slice(max(whole - part + 1, 0)) for whole, part in zip(large.shape, form.shape, strict=True))
        for starts in np.argwhere(large[room] == form.flat[0]).tolist():
            axes = list(zip(large.shape, form.shape, starts, strict=True))
            if np.array_equal(large[tuple(slice(start, start + part) for _, part, start in axes)], form):
                found.append(frozenset(axis for axis in axes if axis[0] != axis[1]))
    return found


def _go_together(first: frozenset[Cut], second: frozenset[Cut]) -> bool:
    return first <= second or second <= first or not {cut[:2] for cut in first} & {cut[:2] for cut in second}


def find_slicing(inputs: Iterable[tuple[Array, Array]], results: Iterable[tuple[Array, Array]]) -> Slicing | None:
    """From pairs of our input and theirs. Where a slice occurs more than once, the ``results`` tell which is meant."""
    pairs = [(ours, theirs) for ours, theirs in inputs if ours.size != theirs.size and ours.size and theirs.size]
    if not pairs:
        return None
    is_larger, places = pairs[0][0].size > pairs[0][1].size, [frozenset[Cut]()]
    for ours, theirs in pairs:
        found = _places(ours, theirs) if is_larger else _places(theirs, ours)
        places = [old | new for old in places for new in found if _go_together(old, new)] or places
    if not places[0]:
        return None
    results = list(results)

    def misfit(slicing: Slicing) -> float:
        fits = ((ours, slicing.aligned(ours, theirs)) for ours, theirs in results)
        return sum(distance(ours, fit[0]) for ours, fit in fits if fit)

    return min((Slicing(tuple(sorted(place)), is_larger) for place in places[::-1][:_MOST_TRIED]), key=misfit)
