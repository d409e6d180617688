"""The wrapper that compositions and gradients are written in: a value with NumPy-like methods.

Every tensor has a known shape. Operands must share a dtype, which Python numbers adopt: promotion is each
dialect's own business.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextvars import ContextVar
from types import EllipsisType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphlab.ir.constant import Constant
from graphlab.ir.errors import ShapeError
from graphlab.ir.node import Value
from graphlab.ir.process import numpy_silenced
from graphlab.ir.sizes import active_sizing, whole, wholes
from graphlab.ir.spans import has_sizes, length, sliced, span
from graphlab.ir.types import Array, DType, Shape, TensorType, is_half, to_dtype
from graphlab.ops.registry import CORE, Primitive
from graphlab.ops.rules import normalize_axes, normalize_axis
from graphlab.ops.sized_constants import sized_literal, without_sizes

if TYPE_CHECKING:
    from graphlab.ops.builder import Builder

Operand: TypeAlias = "Tensor | float"
Axes: TypeAlias = int | Sequence[int] | None
Index: TypeAlias = int | slice | EllipsisType | None
active_builder: ContextVar[Builder] = ContextVar("builder")


def apply_many(name: str, /, *inputs: Tensor, **attrs: Any) -> list[Tensor]:
    """Apply the core operator ``name``. Its attributes must be hashable."""
    operator = CORE[name]
    assert isinstance(operator, Primitive)
    return active_builder.get().emit(operator, inputs, attrs)


def apply(name: str, /, *inputs: Tensor, **attrs: Any) -> Tensor:
    return apply_many(name, *inputs, **attrs)[0]


def constant(data: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    if active_sizing.get() and has_sizes(data):
        sizes = Tensor.holding(sized_literal(data))
        return sizes if dtype is None else sizes.astype(dtype)
    with numpy_silenced():
        array = np.asarray(data)
        return Tensor.holding(Constant.literal(array if dtype is None else array.astype(to_dtype(dtype), copy=False)))


def alike(*operands: Operand) -> list[Tensor]:
    """The operands as tensors, with numbers in the dtype of the first tensor among them."""
    dtype = next((operand.dtype for operand in operands if isinstance(operand, Tensor)), np.float32)
    return [operand if isinstance(operand, Tensor) else _adopted(operand, dtype) for operand in operands]


def _adopted(number: float, dtype: DTypeLike) -> Tensor:
    tensor = constant(number, dtype)
    if is_half(tensor.dtype) and (builder := active_builder.get(None)) and builder.site.widening:
        builder.site.widening.numbers[tensor] = number
    return tensor


def _binary(name: str, reflected: bool = False) -> Any:
    def method(self: Tensor, other: Operand) -> Tensor:
        return apply(name, *(alike(other, self) if reflected else alike(self, other)))

    return method


def _reduction(name: str) -> Any:
    def method(self: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
        axes = normalize_axes(axis, self.ndim)
        reduced = apply(name, self, axes=axes) if axes else self
        return reduced if keepdims else reduced.squeeze(axes)

    return method


class Tensor:
    """A value in a builder's graph, or a constant. ``==`` is identity; use ``equal`` to compare elements."""

    __slots__ = ("builder", "type", "value")
    __array_ufunc__ = None

    def __init__(self, value: Value, builder: Builder | None) -> None:
        self.value = value
        self.builder = builder
        self.type: TensorType = value.type

    @staticmethod
    def holding(constant: Constant) -> Tensor:
        return Tensor(Value.holding(constant), None)

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return self.type.size

    @property
    def is_constant(self) -> bool:
        return self.value.constant is not None

    def known(self) -> Array:
        """The value as a NumPy array, for shape rules.

        If it depends on the graph's inputs, the planned stretch ends here, and the composition is run again
        once the value has been computed. A plan is cached for each such value, so ask only for small ones.
        """
        return without_sizes(active_builder.get().answer([self])[0])

    def numbers(self) -> list[Any]:
        """As ``known``, in a flat list. Its integers may be sizes, so that one plan serves them all."""
        return list(active_builder.get().answer([self])[0].ravel().tolist())

    def astype(self, dtype: DTypeLike) -> Tensor:
        return self if self.dtype == to_dtype(dtype) else apply("cast", self, dtype=np.dtype(dtype))

    def reshape(self, *shape: int | Sequence[int]) -> Tensor:
        sizes = [whole(size) for part in shape for size in (part if isinstance(part, Sequence) else [part])]
        if sizes.count(-1) == 1:
            rest = -math.prod(sizes)
            if rest <= 0 or self.size % rest:
                raise ShapeError(f"cannot reshape {self.shape} into {tuple(sizes)}")
            sizes[sizes.index(-1)] = self.size // rest
        return self if tuple(sizes) == self.shape else apply("reshape", self, shape=tuple(sizes))

    def transpose(self, axes: Sequence[int] | None = None) -> Tensor:
        unmoved = tuple(range(self.ndim))
        order = unmoved[::-1] if axes is None else tuple(normalize_axis(axis, self.ndim) for axis in axes)
        return self if order == unmoved else apply("transpose", self, axes=order)

    def moveaxis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.ndim))
        order.insert(normalize_axis(destination, self.ndim), order.pop(normalize_axis(source, self.ndim)))
        return self.transpose(order)

    def swapaxes(self, first: int, second: int) -> Tensor:
        order = list(range(self.ndim))
        first, second = normalize_axis(first, self.ndim), normalize_axis(second, self.ndim)
        order[first], order[second] = second, first
        return self.transpose(order)

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        return self.swapaxes(-1, -2)

    def squeeze(self, axis: Axes = None) -> Tensor:
        ones = [position for position, size in enumerate(self.shape) if size == 1]
        axes = ones if axis is None else normalize_axes(axis, self.ndim)
        if not set(axes) <= set(ones):
            raise ShapeError(f"cannot squeeze axis {axis} of {self.shape}: its length is not 1")
        return self.reshape([size for position, size in enumerate(self.shape) if position not in axes])

    def unsqueeze(self, axis: int | Sequence[int]) -> Tensor:
        shape = list(self.shape)
        for position in normalize_axes(axis, self.ndim + (len(axis) if isinstance(axis, Sequence) else 1)):
            shape.insert(position, 1)
        return self.reshape(shape)

    def along(self, axis: int, ndim: int) -> Tensor:
        """A vector, reshaped to broadcast along ``axis`` of a tensor of rank ``ndim``."""
        return self.reshape(self.size, [1] * (ndim - normalize_axis(axis, ndim) - 1))

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        sizes = wholes(shape)
        return self if sizes == self.shape else apply("broadcast_to", self, shape=sizes)

    def sum_to(self, shape: Shape) -> Tensor:
        """Undo a broadcast from ``shape`` by summing."""
        padded = (1,) * (self.ndim - len(shape)) + shape
        return self.sum([axis for axis, size in enumerate(padded) if size != self.shape[axis]], True).reshape(shape)

    def __getitem__(self, index: Index | tuple[Index, ...]) -> Tensor:
        """NumPy's basic indexing. ``gather`` indexes by tensors."""
        items = list(index) if isinstance(index, tuple) else [index]
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0 or items.count(...) > 1:
            raise ShapeError(f"too many indices for shape {self.shape}")
        gap = items.index(...) if ... in items else len(items)
        items[gap : gap + 1] = [slice(None)] * spare
        ranges: list[range] = []
        shape = []
        for item in items:
            if item is None or item is ...:
                shape.append(1)
                continue
            size = self.shape[len(ranges)]
            if isinstance(item, slice):
                ranges.append(sliced(size, item))
                shape.append(length(ranges[-1]))
            elif -size <= item < size:
                ranges.append(span(item + size if item < 0 else item, 1))
            else:
                raise ShapeError(f"index {item} is out of range for axis {len(ranges)} of {self.shape}")
        is_whole = all(kept == span(0, size) for kept, size in zip(ranges, self.shape, strict=True))
        return (self if is_whole else apply("slice", self, ranges=tuple(ranges))).reshape(shape)

    def slice_axis(self, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Tensor:
        return self[(slice(None),) * normalize_axis(axis, self.ndim) + (slice(start, stop, step),)]

    def __matmul__(self, other: Tensor) -> Tensor:
        """NumPy's ``matmul``, vectors included."""
        left = self.unsqueeze(0) if self.ndim == 1 else self
        right = other.unsqueeze(1) if other.ndim == 1 else other
        return apply("matmul", left, right).squeeze([-2] * (self.ndim == 1) + [-1] * (other.ndim == 1))

    def __neg__(self) -> Tensor:
        return apply("negative", self)

    def __abs__(self) -> Tensor:
        return apply("abs", self)

    def __invert__(self) -> Tensor:
        return apply("invert", self)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value while its graph is being built")

    def __repr__(self) -> str:
        return f"<Tensor {self.type}>"

    if TYPE_CHECKING:

        def __add__(self, other: Operand) -> Tensor: ...
        def sum(self, axis: Axes = None, keepdims: bool = False) -> Tensor: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__
        __floordiv__ = __mod__ = __pow__ = __rpow__ = __and__ = __or__ = __xor__ = __add__
        __lt__ = __le__ = __gt__ = __ge__ = equal = not_equal = __add__
        mean = max = min = prod = sum
    else:
        __add__, __radd__ = _binary("add"), _binary("add")
        __sub__, __rsub__ = _binary("subtract"), _binary("subtract", reflected=True)
        __mul__, __rmul__ = _binary("multiply"), _binary("multiply")
        __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", reflected=True)
        __pow__, __rpow__ = _binary("power"), _binary("power", reflected=True)
        __floordiv__, __mod__ = _binary("floor_divide"), _binary("remainder")
        __and__, __or__, __xor__ = _binary("bitwise_and"), _binary("bitwise_or"), _binary("bitwise_xor")
        __lt__, __gt__ = _binary("less"), _binary("less", reflected=True)
        __le__, __ge__ = _binary("less_equal"), _binary("less_equal", reflected=True)
        equal, not_equal = _binary("equal"), _binary("not_equal")
        sum, mean, max, min, prod = map(_reduction, ("sum", "mean", "max", "min", "prod"))
