"""The native calls that loops and branches are made of: copies, jumps, and the move to the next iteration."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from graphlab.backends.native.code import Code
from graphlab.backends.native.functions import library_address
from graphlab.backends.native.index import cached_code
from graphlab.backends.native.processor import BASELINE
from graphlab.backends.native.vectors import INDEX
from graphlab.backends.native.writer import STATUS, Writer
from graphlab.backends.stages import NativeCall, Pointer, Track
from graphlab.ir.types import Array

_POINTER_SLOTS = len(Pointer._fields) + len(Track._fields)
_FALSE = np.zeros((), bool)


class _Copy(IntEnum):
    """A run is as many bytes as lie together on both sides. Then come a size and two strides for each axis, from the
    innermost. ``LINES`` is the product of the sizes after the first."""

    TARGET, SOURCE, MOVE, RUN_BYTES, LINES, AXES = range(6)


class _Loop(IntEnum):
    """The first three are addresses. Then come the fields of each pointer and of its track."""

    TRIPS, COUNTER, LIMIT, LENGTH, IS_REVERSE, POINTERS = range(6)


@cached_code
def _copy_code() -> Code:
    writer = Writer()
    target, source, move, run, lines, count = ((writer.arguments + int(slot)).load() for slot in _Copy)
    axes = writer.arguments + len(_Copy)
    length, target_step, source_step = ((axes + slot).load() for slot in range(3))
    with writer.loop(0, lines) as line:
        rest, to, start = map(writer.variable, (line, target, source))
        with writer.loop(1, count) as axis:
            size, target_stride, source_stride = ((axes + (axis * 3 + slot)).load() for slot in range(3))
            index = rest.get() % size
            rest.set(rest.get() / size)
            to.set(to.get() + index * target_stride)
            start.set(start.get() + index * source_stride)
        widths = 1, 2, 4, 8
        for width in widths:
            with writer.when(run.equal(width)), writer.loop(0, length) as index:
                element = writer.pointer(start.get() + index * source_step, f"u{width}").load()
                writer.pointer(to.get() + index * target_step, f"u{width}").store(element)
        with writer.when((run > widths[-1]) | (run & (run - 1)).not_equal(0)), writer.loop(0, length) as index:
            writer.call(move, STATUS, to.get() + index * target_step, start.get() + index * source_step, run)
    return writer.finish(BASELINE)


@cached_code
def _is_false_code() -> Code:
    writer = Writer()
    writer.leave(writer.arguments.view(np.uint8).load().equal(0))
    return writer.finish(BASELINE)


@cached_code
def _next_code() -> Code:
    writer = Writer()
    trips, counter, limit, length, is_reverse, count = ((writer.arguments + int(slot)).load() for slot in _Loop)
    done, total = writer.pointer(trips, INDEX).load() + 1, writer.pointer(limit, INDEX).load().at_most(length)
    writer.pointer(trips, INDEX).store(done)
    index = is_reverse.equal(0).select(done, total - 1 - done)
    writer.pointer(counter, INDEX).store(index)
    with writer.loop(0, count) as number:
        entry = writer.arguments + (number * _POINTER_SLOTS + len(_Loop))
        target, offset, setter, start, stride, alternates, first = (
            (entry + slot).load() for slot in range(_POINTER_SLOTS)
        )
        usual = start + alternates.equal(0).select(index, done & 1) * stride
        address = (done.equal(0) & first.not_equal(0)).select(first, usual) + offset
        with writer.when(setter.equal(0)):
            writer.pointer(target, INDEX).store(address)
        with writer.when(setter.not_equal(0) & (done < total)):
            writer.call(setter, STATUS, target, address)
    writer.leave(done >= total)
    return writer.finish(BASELINE)


class FlowCall(NativeCall):
    """It starts no threads."""

    __slots__ = ()


class Flow:
    """A jump counts calls from its own, and only a ``NativeRunner`` makes it."""

    def copy(self, target: Array, source: Array) -> tuple[NativeCall, Pointer, Pointer]:
        """A copy between arrays of one shape and dtype that are the same or apart, with its pointers to both."""
        assert (target.shape, target.dtype) == (source.shape, source.dtype)
        run, axes = target.itemsize, list[list[int]]()
        given = zip(target.shape, target.strides, source.strides, strict=True)
        for size, to, start in sorted((axis for axis in given if axis[0] != 1), key=lambda axis: abs(axis[1])):
            if not axes and to == start == run:
                run *= size
            else:
                axes.append([size, to, start])
        axes = axes or [[1, 0, 0]]
        lines = target.nbytes and target.nbytes // run // axes[0][0]
        header = target.ctypes.data, source.ctypes.data, library_address("memmove"), run, lines, len(axes)
        block = np.array([*header, *(number for axis in axes for number in axis)], np.int64)
        address = block.ctypes.data
        call = FlowCall(_copy_code().address, address, owned=(block, target, source))
        return call, Pointer(address + _Copy.TARGET * block.itemsize), Pointer(address + _Copy.SOURCE * block.itemsize)

    def jump(self, by: int, unless: Array | None = None) -> NativeCall:
        """``unless`` holds a boolean."""
        unless = _FALSE if unless is None else unless
        return FlowCall(_is_false_code().address, unless.ctypes.data, jump=by, owned=unless)

    def next_iteration(
        self,
        trips: Array,
        counter: Array,
        limit: Array,
        length: int,
        is_reverse: bool,
        pointed: Sequence[tuple[Pointer, Track]],
        exit_by: int,
    ) -> NativeCall:
        """Adds one to ``trips``, sets ``counter``, and moves each pointer along its track. Then it jumps if the trips
        have reached ``limit`` or ``length``. The first three hold an int64."""
        slots = [trips.ctypes.data, counter.ctypes.data, limit.ctypes.data, length, is_reverse, len(pointed)]
        for pointer, track in pointed:
            slots += *pointer, *track
        block = np.array(slots, np.int64)
        return FlowCall(_next_code().address, block.ctypes.data, jump=exit_by, owned=(block, limit))

    def point(self, pointer: Pointer, array: Array) -> None:
        address = array.ctypes.data + pointer.offset
        if pointer.setter:
            NativeCall(pointer.setter, pointer.target, address)()
        else:
            ctypes.c_int64.from_address(pointer.target).value = address
