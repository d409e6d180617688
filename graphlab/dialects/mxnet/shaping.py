"""Operators that reshape, slice, join and split."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from graphlab.dialects.mxnet.attributes import Bounds, Ints
from graphlab.dialects.mxnet.registry import Settings, Types, mxnet_op, numbered
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.node import Attrs
from graphlab.ir.types import Shape, TensorType
from graphlab.ops import core
from graphlab.ops.core import Tensor


def at_least_vector(x: Tensor) -> Tensor:
    """MXNet's scalars have the shape ``(1,)``."""
    return x if x.ndim else x.reshape(1)


def split_size(source: Shape, codes: Sequence[int], size: int, pending: Iterator[int], least: int) -> list[int]:
    """``size`` as the two factors that the next codes give. One of those may be -1."""
    first, second = next(pending, 0), next(pending, 0)
    parts = [size // max(first * second * -1, 1) if part == -1 else part for part in (first, second)]
    if min(parts) < least or math.prod(parts) != size:
        raise ShapeError(f"cannot reshape {source} by {tuple(codes)}: {size} is not {first} × {second}")
    return parts


def _decode_shape(codes: Sequence[int], source: Shape) -> list[int]:
    """The sizes that ``Reshape``'s codes stand for, with -1 still standing for the rest."""
    sizes: list[int] = []
    pending, position = iter(codes), 0
    for code in pending:
        count = {-2: max(len(source) - position, 0), -3: 2}.get(code, 1)
        read, position = source[position : position + count], position + count
        if code > 0 or code == -1:
            sizes.append(code)
        elif code < -4 or len(read) < count:
            raise ShapeError(f"cannot reshape {source} by {tuple(codes)}: the code {code} does not apply")
        elif code == -4:
            sizes += split_size(source, codes, read[0], pending, least=1)
        else:
            sizes += read if code == -2 else [math.prod(read)]
    return sizes


@mxnet_op("Reshape", "reshape", only_reshapes=True)
def reshape(
    data: Tensor, *, shape: Ints = (), reverse: bool = False, target_shape: Ints = (), keep_highest: bool = False
) -> Tensor:
    """The same elements in another shape.

    In ``shape``, 0 keeps an axis, -1 is whatever is left, -2 keeps all remaining axes, -3 merges two, and -4 splits
    one into the two sizes that follow. ``reverse`` reads from the right. ``target_shape`` is the older spelling.
    """
    if shape:
        order = -1 if reverse else 1
        return data.reshape(_decode_shape(shape[::order], data.shape[::order])[::order])
    if not target_shape:
        raise OperatorError("it needs a shape")
    return data.reshape(data.shape[:keep_highest], [size or -1 for size in target_shape[keep_highest:]])


@mxnet_op("reshape_like")
def reshape_like(
    lhs: Tensor,
    rhs: Tensor,
    *,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Tensor:
    """``lhs`` in the shape of ``rhs``, or with a range of its axes replaced by a range of those of ``rhs``."""
    start, stop, _ = slice(lhs_begin, lhs_end).indices(lhs.ndim)
    return lhs.reshape(lhs.shape[:start], rhs.shape[rhs_begin:rhs_end], lhs.shape[stop:])


@mxnet_op("Flatten", "flatten")
def flatten(data: Tensor) -> Tensor:
    """A matrix with a row for each index of the first axis."""
    return data.reshape(data.shape[:1] or 1, math.prod(data.shape[1:]))


@mxnet_op("expand_dims")
def expand_dims(data: Tensor, *, axis: int) -> Tensor:
    """The array with a new axis of length 1."""
    return data.unsqueeze(axis)


@mxnet_op("squeeze")
def squeeze(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    """The array without the given axes of length 1, or without all of them."""
    return at_least_vector(data.squeeze(axis))


@mxnet_op("transpose")
def transpose(data: Tensor, *, axes: Ints = ()) -> Tensor:
    """The axes in another order, by default reversed."""
    return data.transpose(axes or None)


@mxnet_op("SwapAxis", "swapaxes")
def swapaxes(data: Tensor, *, dim1: int = 0, dim2: int = 0) -> Tensor:
    """The array with two axes exchanged."""
    return data.swapaxes(dim1, dim2)


@mxnet_op("reverse", "flip")
def reverse(data: Tensor, *, axis: Ints) -> Tensor:
    """The elements in reverse order along each given axis."""
    for position in core.normalize_axes(axis, data.ndim):
        data = core.flip(data, position)
    return data


@mxnet_op("tile")
def tile(data: Tensor, *, reps: Ints) -> Tensor:
    """The whole array, repeated ``reps`` times along each axis."""
    return core.tile(data, reps)


@mxnet_op("repeat")
def repeat(data: Tensor, *, repeats: int, axis: int | None = None) -> Tensor:
    """Each element, repeated along ``axis``, or in the flattened array."""
    return core.repeat(data.reshape(data.size), repeats, 0) if axis is None else core.repeat(data, repeats, axis)


def _resized(shape: Shape, axes: Sequence[int], sizes: Sequence[int]) -> list[int]:
    if len(axes) != len(sizes):
        raise ShapeError(f"cannot give the axes {tuple(axes)} the sizes {tuple(sizes)}")
    changes = {core.normalize_axis(axis, len(shape)): size for axis, size in zip(axes, sizes, strict=True)}
    return [changes.get(axis, size) for axis, size in enumerate(shape)]


@mxnet_op("broadcast_to")
def broadcast_to(data: Tensor, *, shape: Ints = ()) -> Tensor:
    """The array with its axes of length 1 stretched to ``shape``, in which 0 keeps an axis."""
    padded = (1,) * (len(shape) - data.ndim) + data.shape
    return data.broadcast_to([size or kept for size, kept in zip(shape, padded, strict=False)])


@mxnet_op("broadcast_axis", "broadcast_axes")
def broadcast_axis(data: Tensor, *, axis: Ints = (), size: Ints = ()) -> Tensor:
    """The array with each given axis of length 1 stretched to its ``size``."""
    return data.broadcast_to(_resized(data.shape, axis, size))


@mxnet_op("broadcast_like")
def broadcast_like(lhs: Tensor, rhs: Tensor, *, lhs_axes: Ints | None = None, rhs_axes: Ints | None = None) -> Tensor:
    """``lhs`` stretched to the shape of ``rhs``, or its ``lhs_axes`` to the sizes of the ``rhs_axes``."""
    if lhs_axes is None and rhs_axes is None:
        return lhs.broadcast_to(rhs.shape)
    sizes = [rhs.shape[core.normalize_axis(axis, rhs.ndim)] for axis in rhs_axes or ()]
    return lhs.broadcast_to(_resized(lhs.shape, lhs_axes or (), sizes))


def _slices(begin: Bounds, end: Bounds, step: Bounds) -> tuple[slice, ...]:
    if len(begin) != len(end) or len(step) not in (0, len(begin)) or 0 in step:
        raise OperatorError(f"begin {begin}, end {end} and step {step} must have one length, and no step may be 0")
    return tuple(map(slice, begin, end, step or [None] * len(begin)))


@mxnet_op("slice", "crop")
def slice_(data: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """``data[begin[0]:end[0]:step[0], begin[1]:end[1]:step[1], ...]``."""
    return data[_slices(begin, end, step)]


@mxnet_op("slice_axis")
def slice_axis(data: Tensor, *, axis: int, begin: int, end: int | None) -> Tensor:
    """The part from ``begin`` up to ``end`` along one axis."""
    length = data.shape[core.normalize_axis(axis, data.ndim)]
    if max(abs(begin), abs(end or 0)) > length:
        raise ShapeError(f"{begin}:{end} is out of range for axis {axis} of {data.shape}")
    return data.slice_axis(axis, begin, end)


@mxnet_op("slice_like")
def slice_like(data: Tensor, shape_like: Tensor, *, axes: Ints = ()) -> Tensor:
    """The leading part of ``data`` that is as long as ``shape_like`` along ``axes``, or along all."""
    for axis in core.normalize_axes(axes or None, data.ndim):
        if axis >= shape_like.ndim or shape_like.shape[axis] > data.shape[axis]:
            raise ShapeError(f"cannot cut axis {axis} of {data.shape} to the length it has in {shape_like.shape}")
        data = data.slice_axis(axis, 0, shape_like.shape[axis])
    return data


@mxnet_op("_slice_assign", "_crop_assign")
def slice_assign(lhs: Tensor, rhs: Tensor, *, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """A copy of ``lhs`` with ``rhs`` in place of a slice."""
    slices = _slices(begin, end, step)
    shape = lhs[slices].shape
    ranges = [range(size)[part] for size, part in zip(lhs.shape, slices + (slice(None),) * lhs.ndim, strict=False)]
    written = core.place(core.full(shape, True, bool), lhs.shape, ranges)
    return core.where(written, core.place(rhs.broadcast_to(shape), lhs.shape, ranges), lhs)


@mxnet_op("_slice_assign_scalar", "_crop_assign_scalar")
def slice_assign_scalar(data: Tensor, *, scalar: float = 0.0, begin: Bounds, end: Bounds, step: Bounds = ()) -> Tensor:
    """A copy of ``data`` with a slice set to ``scalar``."""
    return slice_assign(data, core.constant(scalar, data.dtype), begin=begin, end=end, step=step)


@mxnet_op("Pad", "pad")
def pad(
    data: Tensor, *, mode: Literal["constant", "edge", "reflect"], pad_width: Ints, constant_value: float = 0.0
) -> Tensor:
    """The array with a border. ``pad_width`` has the widths before and after each axis in turn."""
    if len(pad_width) != 2 * data.ndim:
        raise ShapeError(f"padding {data.shape} needs {2 * data.ndim} widths, not {len(pad_width)}")
    return core.pad(data, list(zip(pad_width[::2], pad_width[1::2], strict=True)), mode, constant_value)


@mxnet_op("depth_to_space")
def depth_to_space(data: Tensor, *, block_size: int) -> Tensor:
    """Channels moved into square blocks of pixels."""
    batch, _, height, width = data.shape
    blocks = data.reshape(batch, block_size, block_size, -1, height, width).transpose((0, 3, 4, 1, 5, 2))
    return blocks.reshape(batch, blocks.shape[1], height * block_size, width * block_size)


@mxnet_op("space_to_depth")
def space_to_depth(data: Tensor, *, block_size: int) -> Tensor:
    """Square blocks of pixels moved into channels."""
    batch, channels, height, width = data.shape
    blocks = data.reshape(batch, channels, height // block_size, block_size, width // block_size, block_size)
    return blocks.transpose((0, 3, 5, 1, 2, 4)).reshape(batch, channels * block_size**2, blocks.shape[2::2])


@mxnet_op("Concat", "concat")
def concat(*data: Tensor, dim: int = 1) -> Tensor:
    """Arrays joined along the existing axis ``dim``."""
    return core.concat(data, dim)


def _remaining_length(output: TensorType, types: Types, attrs: Attrs) -> dict[int, TensorType]:
    """Gluon leaves the size of a recurrent layer's first weights open: one matrix for each direction."""
    unknown = [position for position, type in enumerate(types) if type is None]
    spare = output.size - sum(type.size for type in types if type)
    return dict.fromkeys(unknown, TensorType([spare // len(unknown)], output.dtype)) if 0 < len(unknown) <= 2 else {}


@mxnet_op("_rnn_param_concat", types_from_output=_remaining_length)
def rnn_param_concat(*data: Tensor, dim: int = 1) -> Tensor:
    """A recurrent layer's flattened weights and biases, joined into the one vector that ``RNN`` takes."""
    return core.concat(data, dim)


@mxnet_op("stack")
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis."""
    return core.stack(data, axis)


@mxnet_op("SliceChannel", "split", outputs=lambda a: numbered(a.num_outputs))
def split(data: Tensor, *, num_outputs: int, axis: int = 1, squeeze_axis: bool = False) -> list[Tensor]:
    """``num_outputs`` equal parts along ``axis``, which ``squeeze_axis`` removes from parts of length 1."""
    if data.shape[core.normalize_axis(axis, data.ndim)] % num_outputs:
        raise ShapeError(f"cannot split axis {axis} of {data.shape} into {num_outputs} equal parts; split_v2 can")
    return split_v2(data, sections=num_outputs, axis=axis, squeeze_axis=squeeze_axis)


def part_names(settings: Settings) -> list[str]:
    names = numbered(settings.sections or len(settings.indices))
    return names if len(names) > 1 else ["output"]


@mxnet_op("_split_v2", "split_v2", outputs=part_names)
def split_v2(
    data: Tensor, *, indices: Ints = (), axis: int = 0, squeeze_axis: bool = False, sections: int = 0
) -> list[Tensor]:
    """Parts along ``axis``: ``sections`` as ``numpy.array_split`` makes them, or one from each of ``indices`` on.

    ``indices`` are the parts' starts, so they begin with 0. They follow ``numpy.split``.
    """
    if sections:
        size, longer = divmod(data.shape[core.normalize_axis(axis, data.ndim)], sections)
        parts = core.split(data, [size + 1] * longer + [size] * (sections - longer), axis)
    else:
        parts = core.split_at(data, indices[1:], axis) if indices[0] == 0 else core.split_at(data, indices, axis)[1:]
    return [part.squeeze(axis) for part in parts] if squeeze_axis else parts


@mxnet_op("shape_array", measured_inputs=(0,))
def shape_array(data: Tensor) -> Tensor:
    """The shape, as an int64 vector."""
    return core.constant(data.shape, np.int64)


@mxnet_op("size_array", measured_inputs=(0,))
def size_array(data: Tensor) -> Tensor:
    """The number of elements, as an int64 vector of length 1."""
    return core.constant([data.size], np.int64)
