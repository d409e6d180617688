"""NumPy's basic, advanced and boolean indexing, for reading and for writing.

A key is split into a ``spec``, which is a node's attribute, and tensors, which are its inputs. An item of a spec is
an integer, a Boolean, ``None``, ``"..."``, a slice as ``(start, stop, step)``, or ``"tensor"`` for the next tensor. A
slice's bound may be ``"tensor"`` too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.records import Record
from graphlab.ir.types import is_float
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.indexing import Combine
from graphlab.ops.registry import Composite, register

Spec: TypeAlias = tuple[Any, ...]
TENSOR, ELLIPSIS = "tensor", "..."


class IndexingError(ShapeError, IndexError):
    """An index that is out of range or of the wrong kind."""


def split_index(key: Any, is_tensor: Callable[[Any], bool]) -> tuple[Spec, list[Any]]:
    """A key as a spec and the tensors in it. Lists become NumPy arrays, which count as tensors.

    >>> split_index((0, ..., slice(1, None), [2, 0]), lambda item: False)
    ((0, '...', (1, None, None), 'tensor'), [array([2, 0])])
    """
    tensors: list[Any] = []

    def encode(item: Any) -> Any:
        if item is None or item is ...:
            return item and ELLIPSIS
        if isinstance(item, slice):
            return encode(item.start), encode(item.stop), encode(item.step)
        if is_tensor(item):
            tensors.append(item)
            return TENSOR
        if isinstance(item, bool | np.bool_):
            return bool(item)
        if isinstance(item, list | tuple | range) or np.ndim(item):
            array = np.array(item)
            tensors.append(array if array.size or array.dtype == bool else array.astype(np.int64))
            return TENSOR
        if not hasattr(item, "__index__"):
            raise IndexingError(f"an index must be an integer, a slice, None, ... or an array, not {item!r}")
        return operator.index(item)

    return tuple(map(encode, key if isinstance(key, tuple) else (key,))), tensors


class _Selection(Record):
    """A key as a slice of each axis, and then index tensors for some of them."""

    shape: tuple[int, ...]
    """The indexed tensor's shape with the new axes put in."""
    slices: tuple[slice, ...]
    indices: dict[int, Tensor]
    dropped: tuple[int, ...]
    adjacent: bool
    """Whether the indexed axes stand together, so that their result takes their place rather than the front."""

    @property
    def order(self) -> list[int]:
        rest = [axis for axis in range(len(self.shape)) if axis not in self.indices]
        return [*rest[: self.first], *self.indices, *rest[self.first :]]

    @property
    def first(self) -> int:
        return min(self.indices, default=0) if self.adjacent else 0


def _items(spec: Spec, tensors: Iterator[Tensor]) -> Iterator[Any]:
    for item in spec:
        if isinstance(item, tuple):
            yield slice(*(int(next(tensors).reshape(()).known()) if bound == TENSOR else bound for bound in item))
        elif isinstance(item, bool):
            yield core.constant(item)
        else:
            yield next(tensors) if item == TENSOR else item


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype == bool


def _axes_used(item: Any) -> int:
    return item.ndim if _is_mask(item) else int(item not in (None, ELLIPSIS))


def true_positions(mask: Tensor) -> list[Tensor]:
    """As ``numpy.nonzero``."""
    flat, positions = core.nonzero(mask), []
    for size in mask.shape[:0:-1]:
        positions.append(flat % max(size, 1))
        flat = flat // max(size, 1)
    return [flat, *positions[::-1]]


def _select(x: Tensor, items: list[Any]) -> _Selection:
    spare = x.ndim - sum(map(_axes_used, items))
    if spare < 0 or items.count(ELLIPSIS) > 1:
        raise IndexingError(f"too many indices for shape {x.shape}" if spare < 0 else "an index can have only one ...")
    is_advanced = any(isinstance(item, Tensor) for item in items)
    advanced = [place for place, item in enumerate(items) if isinstance(item, Tensor | int)]
    gap = items.index(ELLIPSIS) if ELLIPSIS in items else len(items)
    shape, slices = list(x.shape), list[slice]()
    indices, dropped = dict[int, Tensor](), list[int]()
    complete: list[Any] = [*items[:gap], *[slice(None)] * spare, *items[gap + 1 :]]
    for item in complete:
        axis = len(slices)
        if _axes_used(item) == 0:
            shape.insert(axis, 1)
        if _is_mask(item):
            if item.shape != tuple(shape[axis : axis + item.ndim]):
                raise IndexingError(f"a mask of shape {item.shape} does not fit {x.shape}")
            indices.update(enumerate(true_positions(item), axis))
            slices += [slice(None)] * max(item.ndim, 1)
        elif isinstance(item, int) and not -shape[axis] <= item < shape[axis]:
            raise IndexingError(f"index {item} is out of range for an axis of length {shape[axis]} in {x.shape}")
        elif isinstance(item, int) and not is_advanced:
            slices.append(slice(item, item + 1 or None))
            dropped.append(axis)
        elif isinstance(item, Tensor | int):
            index = item if isinstance(item, Tensor) else core.constant(item)
            indices[axis] = index.astype(np.int64) if is_float(index.dtype) else index  # MXNet's are floats.
            slices.append(slice(None))
        else:
            slices.append(item or slice(None))
    adjacent = not advanced or advanced[-1] - advanced[0] < len(advanced)
    return _Selection(tuple(shape), tuple(slices), indices, tuple(dropped), adjacent)


def getitem(x: Tensor, *tensors: Tensor, spec: Spec) -> Tensor:
    """``x[key]``."""
    items = list(_items(spec, iter(tensors)))
    selection = _select(x, items)
    if not selection.indices:
        return x[tuple(... if item == ELLIPSIS else item for item in items)]
    window = x.reshape(selection.shape)[selection.slices].transpose(selection.order)
    return core.gather(window, *selection.indices.values(), axis=selection.first)


def _fitted(value: Tensor, shape: Sequence[int]) -> Tensor:
    extra = max(value.ndim - len(shape), 0)
    return value.squeeze([axis for axis in range(extra) if value.shape[axis] == 1]).broadcast_to(shape)


def setitem(x: Tensor, value: Tensor, *tensors: Tensor, spec: Spec, combine: Combine = "set") -> Tensor:
    """A copy of ``x`` after ``x[key] = value``, or with ``combine``, after that ufunc's ``at``."""
    value, items = value.astype(x.dtype), list(_items(spec, iter(tensors)))
    if len(items) == 1 and _is_mask(items[0]) and items[0].shape == x.shape[: items[0].ndim] and combine == "set":
        (mask,), rest = items, x.ndim - items[0].ndim
        if all(size == 1 for size in value.shape[: max(value.ndim - rest, 0)]):  # No shape depends on the mask.
            return core.where(mask.reshape(mask.shape, [1] * rest), _fitted(value, x.shape[mask.ndim :]), x)

    selection = _select(x, items)
    whole = x.reshape(selection.shape)
    window = whole[selection.slices]
    if selection.indices:
        moved, first, indices = window.transpose(selection.order), selection.first, selection.indices.values()
        selected = core.broadcast_shapes(*(index.shape for index in indices))
        updates = _fitted(value, (*moved.shape[:first], *selected, *moved.shape[first + len(indices) :]))
        moved = core.scatter(moved, updates, *indices, axis=first, combine=combine)
        window = moved.transpose(np.argsort(selection.order).tolist())
    else:
        kept = [size for axis, size in enumerate(window.shape) if axis not in selection.dropped]
        updates = _fitted(value, kept).reshape(1, window.shape)
        window = (
            updates[0] if combine == "set" else core.scatter(window[None], updates, core.iota(1), combine=combine)[0]
        )
    return _written(whole, window, selection.slices).reshape(x.shape)


def _written(x: Tensor, window: Tensor, slices: Sequence[slice]) -> Tensor:
    """``x`` with ``window`` at ``slices``."""
    ranges = [range(size)[part] for size, part in zip(x.shape, slices, strict=True)]
    partial = [axis for axis, kept in enumerate(ranges) if kept != range(x.shape[axis])]
    if not partial or not window.size:
        return x if partial else window
    axes = range(partial[0], partial[-1] + 1)
    grid = [(core.iota(len(ranges[a])) * ranges[a].step + ranges[a].start).along(a - axes[0], len(axes)) for a in axes]
    return core.scatter(x, window, *grid, axis=axes[0])


GETITEM = register(Composite(name="getitem", dialect="numpy", compose=getitem))
SETITEM = register(Composite(name="setitem", dialect="numpy", compose=setitem))
