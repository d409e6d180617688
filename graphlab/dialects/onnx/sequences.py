"""Sequences and optionals, which PyTorch's exporter uses for ``split``, ``unbind`` and lists.

A sequence of tensors of one shape is those tensors stacked. One whose tensors differ has no tensor to stand for it,
so it exists only while a stretch is being planned: it can be built and taken apart, but not returned.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from graphlab.dialects.onnx.definition import element_type, integer, integers, onnx_op
from graphlab.ir import limits
from graphlab.ir.constant import Constant, Recipe
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.types import TensorType
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.tensor import active_builder


def _refuse() -> NoReturn:
    raise UnsupportedError(
        "a sequence of tensors that differ in shape can be read only at positions known in advance, and cannot be "
        "an output; graph.extract can make its tensors the outputs"
    )


class _Ragged(Constant):
    __slots__ = ("items", "owner")

    def __init__(self, items: Sequence[Tensor]) -> None:
        super().__init__(TensorType([len(items)], items[0].dtype), recipe=Recipe("sequence", {}, (), _refuse))
        self.items, self.owner = list(items), active_builder.get()


def is_ragged(sequence: Tensor) -> bool:
    return isinstance(sequence.value.constant, _Ragged)


def _packed(items: Sequence[Tensor]) -> Tensor:
    return core.stack(items) if len({item.type for item in items}) == 1 else Tensor.holding(_Ragged(items))


def _items(sequence: Tensor) -> list[Tensor]:
    ragged = sequence.value.constant
    if not isinstance(ragged, _Ragged):
        return [sequence[position] for position in range(sequence.shape[0])]
    builder = active_builder.get()
    while builder is not ragged.owner:
        builder = builder.parent or _refuse()
    return list(ragged.items)


def _position(given: Tensor | None, default: int, sequence: Tensor, spare: int = 0) -> int:
    position, length = default if given is None else integer(given), sequence.shape[0]
    if not -length <= position < length + spare:
        raise ShapeError(f"position {position} is out of range for a sequence of {length}")
    return position


onnx_op("Identity", "Optional", "OptionalGetElement")(lambda x, type=None: x if is_ragged(x) else core.identity(x))
onnx_op("OptionalHasElement")(lambda x=None: core.constant(x is not None))
onnx_op("SequenceConstruct")(lambda *items: _packed(items))
onnx_op("SequenceEmpty")(lambda dtype=1: core.full([0], 0, element_type(dtype)))
onnx_op("SequenceLength")(lambda sequence: core.constant(sequence.shape[0], np.int64))


@onnx_op("SequenceAt")
def item_at(sequence: Tensor, position: Tensor) -> Tensor:
    if is_ragged(sequence):
        return _items(sequence)[_position(position, 0, sequence)]
    return sequence[integer(position)] if position.is_constant else core.gather(sequence, position.reshape(()))


@onnx_op("SequenceInsert")
def insert(sequence: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    place = _position(position, sequence.shape[0], sequence, spare=1)
    if not is_ragged(sequence) and sequence.shape[1:] == item.shape:
        return core.concat([sequence[:place], item[None], sequence[place:]])
    items = _items(sequence)
    return _packed([*items[:place], item, *items[place:]])


@onnx_op("SequenceErase")
def erase(sequence: Tensor, position: Tensor | None = None) -> Tensor:
    items = _items(sequence)
    del items[_position(position, -1, sequence)]
    return _packed(items) if items else core.full([0], 0, sequence.dtype)


@onnx_op("SplitToSequence")
def split(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensor:
    """The standard ignores ``keepdims`` beside a ``split``. PyTorch's ``unbind`` needs it for a size of 1."""
    axis = core.normalize_axis(axis, x.ndim)
    if not keepdims and (split is None or (not split.ndim and integer(split) == 1)):
        return x.moveaxis(axis, 0)
    length, sizes = x.shape[axis], [1] if split is None else integers(split)
    if split is None or not split.ndim:
        count, rest = divmod(length, sizes[0])
        if not rest:
            return _stacked(x, axis, count, sizes[0])
        limits.require_within("tensors in a sequence of unequal ones", count, limits.OUTPUTS)
        sizes = [*sizes * count, rest]
    if len(set(sizes)) > 1:
        return _packed(core.split(x, sizes, axis))
    return _stacked(x, axis, len(sizes), max(sizes, default=0))


def _stacked(x: Tensor, axis: int, count: int, size: int) -> Tensor:
    return x.reshape(x.shape[:axis], count, size, x.shape[axis + 1 :]).moveaxis(axis, 0)


@onnx_op("ConcatFromSequence")
def concatenate(sequence: Tensor, *, axis: int, new_axis: int = 0) -> Tensor:
    if is_ragged(sequence):
        return (core.stack if new_axis else core.concat)(_items(sequence), axis)
    if new_axis:
        return sequence.moveaxis(0, axis)
    axis, (count, *shape) = core.normalize_axis(axis, sequence.ndim - 1), sequence.shape
    return sequence.moveaxis(0, axis).reshape(shape[:axis], count * shape[axis], shape[axis + 1 :])
