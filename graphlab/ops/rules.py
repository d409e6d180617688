"""The checks that type rules share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab.ir.errors import ShapeError
from graphlab.ir.types import DType, Shape, TensorType, dtype_text, is_half, kind_of

_FLOAT32 = np.dtype(np.float32)
_KIND_NAMES = {"f": "floating-point", "i": "integer", "u": "integer", "b": "boolean", "U": "text"}


def normalize_axis(axis: int, ndim: int) -> int:
    if not -ndim <= axis < ndim:
        raise ShapeError(f"axis {axis} is out of range for a tensor of rank {ndim}")
    return int(axis) % ndim


def normalize_axes(axes: int | Sequence[int] | None, ndim: int) -> tuple[int, ...]:
    """Sorted, non-negative axes. ``None`` is all of them."""
    if axes is None:
        return tuple(range(ndim))
    found = sorted(normalize_axis(axis, ndim) for axis in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(found)) < len(found):
        raise ShapeError(f"the axes {axes} name one axis twice")
    return tuple(found)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = max(shapes, key=len, default=())
    for shape in shapes:
        if shape and shape != result:
            pairs = list(zip(result, (1,) * (len(result) - len(shape)) + shape, strict=True))
            if any(ours != theirs and 1 not in (ours, theirs) for ours, theirs in pairs):
                raise ShapeError(f"cannot broadcast {' with '.join(map(str, shapes))}")
            result = tuple(theirs if ours == 1 else ours for ours, theirs in pairs)
    return result


def shared_dtype(*types: TensorType, kinds: str = "biuf") -> DType:
    """The dtype that all of ``types`` have, which must be of one of NumPy's ``kinds``. Of texts it is the widest."""
    dtype = types[0].dtype
    for other in types[1:]:
        if other.dtype != dtype:
            if not dtype.kind == other.dtype.kind == "U":
                raise ShapeError(f"cannot mix {dtype_text(dtype)} with {dtype_text(other.dtype)}; cast one of them")
            dtype = np.promote_types(dtype, other.dtype)
    if dtype.kind not in kinds and kind_of(dtype) not in kinds:
        wanted = " or ".join(dict.fromkeys(map(_KIND_NAMES.__getitem__, kinds)))
        raise ShapeError(f"needs {wanted} input, not {dtype_text(dtype)}")
    return dtype


def like_first(first: TensorType, *_: TensorType, **attrs: Any) -> TensorType:
    return first


def working_dtype(dtype: DType) -> DType:
    """The dtype to accumulate in: 16-bit sums would overflow and lose their small terms."""
    return _FLOAT32 if is_half(dtype) else dtype
