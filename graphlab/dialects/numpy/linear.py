"""NumPy's products and norms."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphlab.dialects.numpy.definition import as_tuple, floating, function, promoted
from graphlab.dialects.numpy.reductions import sum_
from graphlab.dialects.numpy.selection import diagonal
from graphlab.dialects.numpy.ufuncs import ufunc
from graphlab.ir.errors import OperatorError, ShapeError, UnsupportedError
from graphlab.ir.types import DType
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.tensor import Axes

Term = tuple[Tensor, list[str]]
"""An operand of ``einsum``, with a label for each axis."""


@function()
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Tensor:
    a, b = promoted(a, b)
    pairs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(as_tuple, axes)
    left, right = ([core.normalize_axis(i, x.ndim) for i in side] for x, side in zip((a, b), pairs, strict=True))
    inner = [a.shape[axis] for axis in left]
    if inner != [b.shape[axis] for axis in right]:
        raise ShapeError(f"cannot contract axes {left} of {a.shape} with axes {right} of {b.shape}")
    a = a.transpose([*(axis for axis in range(a.ndim) if axis not in left), *left])
    b = b.transpose([*right, *(axis for axis in range(b.ndim) if axis not in right)])
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    product = a.reshape(math.prod(rows), math.prod(inner)) @ b.reshape(math.prod(inner), math.prod(columns))
    return product.reshape(rows, columns)


@function()
def dot(a: Tensor, b: Tensor) -> Tensor:
    if not (a.ndim and b.ndim):
        return ufunc("multiply", a, b)
    return ufunc("matmul", a, b, dtype=np.result_type(a.dtype, b.dtype)) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@function()
def inner(a: Tensor, b: Tensor) -> Tensor:
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@function()
def vdot(a: Tensor, b: Tensor) -> Tensor:
    return dot(a.reshape(a.size), b.reshape(b.size))


@function("linalg.outer")
def outer(a: Tensor, b: Tensor) -> Tensor:
    return ufunc("multiply", a.reshape(a.size, 1), b.reshape(b.size))


@function()
def kron(a: Tensor, b: Tensor) -> Tensor:
    rank = max(a.ndim, b.ndim)
    left, right = ((1,) * (rank - x.ndim) + x.shape for x in (a, b))
    spread = a.reshape(*((size, 1) for size in left)), b.reshape(*((1, size) for size in right))
    return ufunc("multiply", *spread).reshape(*map(operator.mul, left, right))


@function("linalg.cross")
def cross(a: Tensor, b: Tensor) -> Tensor:
    if a.shape[-1:] != (3,) or b.shape[-1:] != (3,):
        raise ShapeError(f"a cross product needs vectors of length 3, not {a.shape} and {b.shape}")
    a, b = promoted(a, b)
    return core.stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)


@function()
def trace(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None) -> Tensor:
    return sum_(diagonal(a, offset, axis1, axis2), -1, dtype)


@function("linalg.multi_dot")
def multi_dot(arrays: Sequence[Tensor]) -> Tensor:
    return functools.reduce(dot, arrays)


@function("linalg.inv")
def inv(a: Tensor) -> Tensor:
    return core.matrix_inverse(floating(a))


@function("linalg.det")
def det(a: Tensor) -> Tensor:
    return core.determinant(floating(a))


@function("linalg.solve")
def solve(a: Tensor, b: Tensor) -> Tensor:
    a, b = promoted(a, b)
    return (inv(a.astype(np.float64)) @ b.astype(np.float64)).astype(floating(a).dtype)


@function()
def cov(m: Tensor, *, rowvar: bool = True, ddof: int = 1) -> Tensor:
    rows = (m if rowvar else m.T).astype(np.float64)
    centred = rows - rows.mean(-1, keepdims=True)
    return (centred @ centred.T / (rows.shape[-1] - ddof)).squeeze()


@function()
def convolve(a: Tensor, v: Tensor, mode: str = "full") -> Tensor:
    signal, kernel = sorted(promoted(a, v), key=lambda x: -x.size)
    spare = kernel.size - 1
    pads = {"full": (spare, spare), "same": (spare - spare // 2, spare // 2), "valid": (0, 0)}[mode]
    window = core.Window.of([kernel.size], pads=[pads])
    return core.conv(signal.reshape(1, 1, -1), kernel[::-1].reshape(1, 1, -1), window).reshape(-1)


@function("linalg.norm")
def norm(x: Tensor, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    x = floating(x)
    axes = range(x.ndim) if axis is None else as_tuple(axis)
    if ord in (None, "fro") or (ord == 2 and len(axes) == 1):
        return core.sqrt((x * x).sum(axes, keepdims))
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[abs(ord) != 1], True)
        return sums.max(axes, keepdims) if ord > 0 else sums.min(axes, keepdims)
    if len(axes) != 1 or isinstance(ord, str):
        raise UnsupportedError(f"graphlab has no norm of order {ord!r} over {len(axes)} axes")
    if math.isinf(ord):
        return abs(x).max(axes, keepdims) if ord > 0 else abs(x).min(axes, keepdims)
    if ord in (0, 1):
        return (abs(x) if ord else x.not_equal(0).astype(x.dtype)).sum(axes, keepdims)
    power = float(ord)
    return (abs(x) ** power).sum(axes, keepdims) ** (1 / power)


@function()
def einsum(*operands: Tensor, subscripts: str, dtype: DType | None = None) -> Tensor:
    sources, arrow, target = subscripts.replace(" ", "").partition("->")
    if sources.count(",") + 1 != len(operands):
        raise OperatorError(f"{subscripts!r} does not describe {len(operands)} operands")
    tensors = promoted(*operands) if dtype is None else [operand.astype(dtype) for operand in operands]
    terms = [(x, _labels(text, x.ndim)) for x, text in zip(tensors, sources.split(","), strict=True)]
    sizes: dict[str, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if 1 not in (size, sizes.get(label, 1)) and size != sizes[label]:
                raise ShapeError(f"in {subscripts!r}, {label!r} is both {sizes[label]} and {size} long")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    if not arrow:
        target = "..." + "".join(sorted(label for label in sizes if label.isalpha() and sources.count(label) == 1))
    wanted = _labels(target, len(target.replace("...", "")) + ("..." in target) * sum(map(str.isdigit, sizes)))
    if not set(wanted) <= set(sizes) or len(set(wanted)) < len(wanted):
        raise OperatorError(f"the result of {subscripts!r} must name axes of its operands, each once")

    terms = [_diagonals(*term) for term in terms]
    while len(terms) > 1:
        first = terms.pop(0)
        second = terms.pop(max(range(len(terms)), key=lambda i: len(set(terms[i][1]) & set(first[1]))))
        terms.insert(0, _contract(first, second, {*wanted, *(label for _, labels in terms for label in labels)}, sizes))
    return _arranged(terms[0], wanted)


def _labels(text: str, rank: int) -> list[str]:
    """A label for each axis. Those under an ellipsis are numbered from the right, as broadcasting aligns them."""
    before, ellipsis, after = text.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not ellipsis) or not (before + after + "a").isalpha():
        raise ShapeError(f"the subscripts {text!r} do not fit an operand of rank {rank}")
    return [*before, *map(str, reversed(range(spare))), *after]


def _diagonals(x: Tensor, labels: list[str]) -> Term:
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = diagonal(x, 0, first, second)
            labels = [*(other for axis, other in enumerate(labels) if axis not in (first, second)), label]
    return x, labels


def _arranged(term: Term, order: Sequence[str]) -> Tensor:
    """The term with its axes in ``order``, summed over the others."""
    x, labels = term
    kept = [label for label in labels if label in order]
    return x.sum([axis for axis, label in enumerate(labels) if label not in order]).transpose([*map(kept.index, order)])


def _contract(left: Term, right: Term, needed: set[str], sizes: dict[str, int]) -> Term:
    batch = [label for label in left[1] if label in right[1] and label in needed]
    inner = [label for label in left[1] if label in right[1] and label not in needed]
    rows, columns = ([label for label in term[1] if label in needed - {*batch}] for term in (left, right))

    def matrices(term: Term, down: list[str], across: list[str]) -> Tensor:
        x, (height, width) = (
            _arranged(term, batch + down + across),
            ([*map(sizes.__getitem__, s)] for s in (down, across)),
        )
        leading = x.shape[: len(batch)]
        return x.broadcast_to([*leading, *height, *width]).reshape(leading, math.prod(height), math.prod(width))

    product = matrices(left, rows, inner) @ matrices(right, inner, columns)
    return product.reshape(product.shape[:-2], [sizes[label] for label in rows + columns]), batch + rows + columns
