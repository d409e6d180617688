"""The geometry of a sliding window, which convolution and pooling share."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from graphlab.ir.errors import ShapeError
from graphlab.ir.records import Record
from graphlab.ir.types import Array, Shape

Pads = tuple[tuple[int, int], ...]


class Window(Record):
    """A window over the axes after batch and channel. ``pads`` has ``(before, after)`` for each of them."""

    size: Shape
    strides: Shape
    dilations: Shape
    pads: Pads

    @staticmethod
    def of(
        size: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[tuple[int, int]] | None = None,
    ) -> Window:
        """A checked window. What is empty or ``None`` takes its neutral value."""
        rank = len(size)
        window = Window(
            tuple(map(int, size)),
            tuple(map(int, strides or [1] * rank)),
            tuple(map(int, dilations or [1] * rank)),
            tuple((int(before), int(after)) for before, after in pads or [(0, 0)] * rank),
        )
        if not rank == len(window.strides) == len(window.dilations) == len(window.pads) > 0:
            raise ShapeError(f"the kernel, strides, dilations and padding must have the same length: {window}")
        if min(*window.size, *window.strides, *window.dilations) < 1 or min(map(min, window.pads)) < 0:
            raise ShapeError(f"the kernel, strides and dilations must be positive, and padding not negative: {window}")
        return window

    @property
    def extent(self) -> Shape:
        """The span of the window, with its dilation."""
        return tuple((size - 1) * dilation + 1 for size, dilation in zip(self.size, self.dilations, strict=True))

    @property
    def always_overlaps(self) -> bool:
        """Whether the window is sure to see some of the input at every position, and never padding alone."""
        axes = zip(self.size, self.dilations, self.pads, strict=True)
        return all(max(pads) < (size if dilation == 1 else 1) for size, dilation, pads in axes)

    def padded(self, shape: Shape) -> Shape:
        return tuple(size + sum(pad) for size, pad in zip(shape[2:], self.pads, strict=True))

    def positions(self, shape: Shape) -> Shape:
        """How many times the window fits along each spatial axis of an input of ``shape``."""
        if len(shape) != len(self.size) + 2:
            raise ShapeError(f"a kernel of {self.size} needs an input of rank {len(self.size) + 2}, not {shape}")
        room = [size - extent for size, extent in zip(self.padded(shape), self.extent, strict=True)]
        if min(room) < 0:
            raise ShapeError(f"a window of {self.extent} does not fit in {shape}, padded to {self.padded(shape)}")
        return tuple(spare // stride + 1 for spare, stride in zip(room, self.strides, strict=True))

    def taps(self, positions: Shape) -> Iterator[tuple[Any, ...]]:
        """For each element of the window, the index of what it sees in the padded input at every position."""
        for offsets in itertools.product(*map(range, self.size)):
            steps = zip(offsets, self.dilations, self.strides, positions, strict=True)
            yield (..., *(slice(o * d, o * d + (count - 1) * s + 1, s) for o, d, s, count in steps))

    def interior(self, shape: Shape) -> tuple[Any, ...]:
        """The index of an input of ``shape`` within its padded form."""
        return (..., *(slice(before, before + size) for size, (before, _) in zip(shape[2:], self.pads, strict=True)))

    def pad(self, xp: Any, x: Array, fill: float) -> Array:
        if not any(map(any, self.pads)):
            return x
        padded = xp.full((*x.shape[:2], *self.padded(x.shape)), fill, x.dtype)
        padded[self.interior(x.shape)] = x
        return padded
