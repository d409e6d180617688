"""NumPy mode's operators that rearrange, join, split and select."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from graphlab.dialects.mxnet.attributes import Ints
from graphlab.dialects.mxnet.numpy_mode.elementwise import promoted
from graphlab.dialects.mxnet.registry import attributes_of, mxnet_op, numbered
from graphlab.dialects.mxnet.shaping import part_names, split_size, split_v2
from graphlab.dialects.numpy import selection, shaping
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.types import Shape
from graphlab.ops import core
from graphlab.ops.core import Tensor


@mxnet_op("_np_reshape", only_reshapes=True)
def reshape(a: Tensor, *, newshape: Ints, order: Literal["C"] = "C") -> Tensor:
    """NumPy's ``reshape``."""
    return a.reshape(newshape)


def _decode_shape(codes: Sequence[int], source: Shape) -> list[int]:
    sizes: list[int] = []
    pending, position = iter(codes), 0
    for code in pending:
        count = {-4: max(len(source) - position, 0), -5: 2}.get(code, 1)
        read, position = source[position : position + count], position + count
        if code >= -1:
            sizes.append(code)
        elif code < -6 or len(read) < count or (code == -3 and read != (1,)):
            raise ShapeError(f"cannot reshape {source} by {tuple(codes)}: the code {code} does not apply")
        elif code == -6:
            sizes += split_size(source, codes, read[0], pending, least=0)
        elif code != -3:
            sizes += [math.prod(read)] if code == -5 else read
    return sizes


@mxnet_op("_npx_reshape", "_npi_reshape", only_reshapes=True)
def coded_reshape(a: Tensor, *, newshape: Ints, reverse: bool = False, order: Literal["C"] = "C") -> Tensor:
    """The same elements in another shape.

    In ``newshape``, -1 is whatever is left, -2 keeps an axis, -3 drops one of length 1, -4 keeps all remaining axes,
    -5 merges two, and -6 splits one into the two sizes that follow. ``reverse`` reads from the right.
    """
    step = -1 if reverse else 1
    return a.reshape(_decode_shape(newshape[::step], a.shape[::step])[::step])


@mxnet_op("_np_transpose", "_npi_transpose")
def transpose(a: Tensor, *, axes: Ints | None = None) -> Tensor:
    """NumPy's ``transpose``."""
    return a.transpose(axes or None)


@mxnet_op("_np_moveaxis", "_npi_moveaxis")
def moveaxis(a: Tensor, *, source: Ints, destination: Ints) -> Tensor:
    """NumPy's ``moveaxis``."""
    return shaping.moveaxis(a, source, destination)


@mxnet_op("_np_squeeze", "_npi_squeeze")
def squeeze(a: Tensor, *, axis: Ints | None = None) -> Tensor:
    """NumPy's ``squeeze``."""
    return a.squeeze(axis)


@mxnet_op("_npi_broadcast_to")
def broadcast_to(array: Tensor, *, shape: Ints = ()) -> Tensor:
    """NumPy's ``broadcast_to``, in whose ``shape`` -2 keeps an axis."""
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    return array.broadcast_to([kept if size == -2 else size for size, kept in zip(shape, padded, strict=False)])


@mxnet_op("_npi_flip")
def flip(data: Tensor, *, axis: Ints | None = None) -> Tensor:
    """NumPy's ``flip``."""
    return shaping.flip(data, axis)


@mxnet_op("_np_roll", "_npi_roll")
def roll(data: Tensor, *, shift: Ints, axis: Ints | None = None) -> Tensor:
    """NumPy's ``roll``."""
    return shaping.roll(data, shift, axis)


@mxnet_op("_npi_rot90")
def rot90(data: Tensor, *, k: int = 1, axes: Ints | None = None) -> Tensor:
    """NumPy's ``rot90``."""
    return shaping.rot90(data, k, axes or (0, 1))


@mxnet_op("_npi_pad")
def pad(
    data: Tensor,
    *,
    pad_width: tuple[Ints, ...],
    mode: Literal["constant", "edge", "maximum", "minimum", "reflect", "symmetric"] = "constant",
    constant_value: float = 0.0,
    reflect_type: Literal["even"] = "even",
) -> Tensor:
    """NumPy's ``pad``."""
    if mode not in ("maximum", "minimum"):
        return shaping.pad(data, pad_width, mode, constant_values=constant_value)
    for axis, widths in enumerate(pad_width):
        edge = data.max(axis, True) if mode == "maximum" else data.min(axis, True)
        before, after = (core.repeat(edge, width, axis) for width in widths)
        data = core.concat([before, data, after], axis)
    return data


@mxnet_op("_npi_concatenate")
def concatenate(*data: Tensor, axis: int | None = 0) -> Tensor:
    """NumPy's ``concatenate``."""
    return shaping.concatenate(promoted(*data), axis)


@mxnet_op("_npi_stack")
def stack(*data: Tensor, axis: int = 0) -> Tensor:
    """NumPy's ``stack``."""
    return shaping.stack(promoted(*data), axis)


def _stacking(name: str) -> None:
    @mxnet_op(f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(*data: Tensor) -> Tensor:
        joined: Tensor = getattr(shaping, name)(promoted(*data))
        return joined


for _name in ("vstack", "hstack", "dstack", "column_stack"):
    _stacking(_name)


def _at_least(name: str, function: Callable[[Tensor], Tensor]) -> None:
    def names(a: Any) -> list[str]:
        return numbered(a.num_args) if a.num_args > 1 else ["output"]

    @mxnet_op(f"_np_{name}", f"_npi_{name}", doc=f"NumPy's ``{name}``.", outputs=names)
    def apply(*arys: Tensor, num_args: int = 1) -> list[Tensor]:
        return list(map(function, arys))


for _name in ("atleast_1d", "atleast_2d", "atleast_3d"):
    _at_least(_name, getattr(shaping, _name))


@mxnet_op("_npi_hsplit", outputs=part_names)
@attributes_of(split_v2)
def hsplit(data: Tensor, **attrs: Any) -> list[Tensor]:
    """NumPy's ``hsplit``, with the parts' starts as ``_split_v2`` has them."""
    attrs["axis"] = int(data.ndim > 1)
    return split_v2(data, **attrs)


@mxnet_op("_npi_dsplit", outputs=part_names)
@attributes_of(split_v2)
def dsplit(data: Tensor, **attrs: Any) -> list[Tensor]:
    """NumPy's ``dsplit``, with the parts' starts as ``_split_v2`` has them."""
    attrs["axis"] = 2
    return split_v2(data, **attrs)


def _by_diagonal(name: str, function: Callable[[Tensor, int], Tensor], *names: str) -> None:
    @mxnet_op(*names, f"_npi_{name}", doc=f"NumPy's ``{name}``.")
    def apply(data: Tensor, *, k: int = 0) -> Tensor:
        return function(data, k)


_by_diagonal("tril", selection.tril)
_by_diagonal("triu", selection.triu)
_by_diagonal("diag", selection.diag, "_np_diag")
_by_diagonal("diagflat", lambda x, k: selection.diag(x.reshape(x.size), k), "_np_diagflat")


@mxnet_op("_np_diagonal", "_npi_diagonal")
def diagonal(data: Tensor, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """NumPy's ``diagonal``."""
    return selection.diagonal(data, offset, axis1, axis2)


@mxnet_op("_npx_nonzero", "_npi_nonzero")
def nonzero(x: Tensor) -> Tensor:
    """NumPy's ``argwhere``."""
    return selection.argwhere(x)


@mxnet_op("_npi_bincount", optional={"weights": lambda a: a.has_weights})
def bincount(data: Tensor, weights: Tensor | None = None, *, minlength: int = 0, has_weights: bool = False) -> Tensor:
    """NumPy's ``bincount``."""
    counts = selection.bincount(data, weights, minlength)
    return counts.astype((data if weights is None else weights).dtype)


@mxnet_op("_npi_unique", outputs=lambda a: numbered(1 + a.return_index + a.return_inverse + a.return_counts))
def unique(
    data: Tensor,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> list[Tensor]:
    """NumPy's ``unique``, of the flattened array."""
    if axis is not None:
        raise UnsupportedError("graphlab finds unique elements, but not unique slices along an axis")
    values = selection.unique(data)
    matches = data.reshape(data.size, 1).equal(values).astype("int64")
    extras = [core.argmax(matches, 0), core.argmax(matches, 1), matches.sum(0)]
    wanted = return_index, return_inverse, return_counts
    return [values, *(extra for extra, is_wanted in zip(extras, wanted, strict=True) if is_wanted)]
