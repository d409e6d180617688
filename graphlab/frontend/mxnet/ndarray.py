"""MXNet's array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Self

from graphlab.dialects.numpy.indexing import ELLIPSIS, Spec
from graphlab.frontend.arrays.base_array import BaseArray, reshaped_like
from graphlab.frontend.base.devices import Device
from graphlab.frontend.capture.guards import watched
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.mxnet.methods import MxnetMethods
from graphlab.frontend.mxnet.operators import function_for
from graphlab.frontend.numpy.array import NumpyArray, asarray
from graphlab.ir.errors import InputError

_WHOLE = (None, None, None)
_reshape, _expand_dims, _flatten, _squeeze = map(function_for, ("reshape", "expand_dims", "flatten", "squeeze"))


def _in_place(compute: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: NDArray, other: Any) -> Any:
        result = compute(self, other)
        return result if result is NotImplemented else self._assign(result)

    return method


class NDArray(MxnetMethods, BaseArray):
    """An array with MXNet's methods and operators. ``gl.nd.array`` makes one.

    A write, also through a view, makes a new value, so recordings and the tape keep the old one.

    >>> import graphlab as gl
    >>> x = gl.nd.zeros((2, 2))
    >>> row = x[0]
    >>> row += 1
    >>> x.asnumpy()
    array([[1., 1.],
           [0., 0.]], dtype=float32)
    """

    __slots__ = ()
    __hash__ = object.__hash__
    stype = "default"

    __iadd__, __isub__ = _in_place(MxnetMethods.__add__), _in_place(MxnetMethods.__sub__)
    __imul__, __itruediv__ = _in_place(MxnetMethods.__mul__), _in_place(MxnetMethods.__truediv__)
    __imod__ = _in_place(MxnetMethods.__mod__)

    @property
    def dtype(self) -> Any:
        """The element type, as a NumPy scalar type such as ``numpy.float32``."""
        return self._meta.type.dtype.type

    def _normalized(self, spec: Spec) -> Spec:
        """A single element has shape ``(1,)``."""
        return (*spec, None) if len(spec) == self.ndim and all(type(item) is int for item in spec) else spec

    def _selects_view(self, spec: Spec) -> bool:
        """As in MXNet, only a block that is contiguous in memory is a view."""
        if len(spec) == 1 and type(spec[0]) is int:
            return True
        items = [item for item in spec if item is not None]
        if ELLIPSIS in items:
            gap = items.index(ELLIPSIS)
            items[gap : gap + 1] = [_WHOLE] * (self.ndim - len(items) + 1)
        is_spread = False
        for item, size in zip(items, self._meta.type.shape, strict=False):
            if isinstance(item, tuple) and item[2] == 0:
                return False
            kept = range(size)[slice(*item)] if isinstance(item, tuple) else range(1)
            if (is_spread and kept != range(size)) or (len(kept) > 1 and kept.step != 1):
                return False
            is_spread |= len(kept) > 1
        return True

    def reshape(self, *shape: Any, **options: Any) -> Self:
        """A view in a shape, where 0 keeps a size, -1 is the rest, and -2, -3 and -4 are as in MXNet."""
        if len(shape) > 1:
            shape = (shape,)
        view: Self = _reshape(self, *shape, **options)
        return view._view_of(self, lambda base: _reshape(base, *shape, **options), reshaped_like)

    def expand_dims(self, axis: int, inplace: bool = False, *, name: str | None = None) -> Any:
        """The array with a new axis of length 1: a copy, or with ``inplace`` a view."""
        result = _expand_dims(self, axis, name=name)
        return self._shaped_as(result) if inplace else result

    def flatten(self, inplace: bool = False, *, name: str | None = None) -> Any:
        """A row for each index of the first axis: a copy, or with ``inplace`` a view."""
        result = _flatten(self, name=name)
        return self._shaped_as(result) if inplace else result

    def squeeze(self, axis: Any = None, inplace: bool = False, *, name: str | None = None) -> Any:
        """The array without axes of length 1: a copy, or with ``inplace`` a view."""
        result = _squeeze(self, axis=axis, name=name)
        return self._shaped_as(result) if inplace else result

    def _shaped_as(self, result: Stored) -> Any:
        shape = result._meta.type.shape
        return result._view_of(self, lambda base: _reshape(base, shape=shape), reshaped_like)

    def _as_numpy(self) -> NumpyArray:
        return asarray(self)

    def asscalar(self) -> Any:
        """The one element, as a NumPy scalar."""
        return watched(self, self.dtype(self._element("turned into a number")))

    def copyto(self, other: Any) -> Any:
        """Copy into an array of the same shape, or to a device."""
        if isinstance(other, Device):
            return self.copy() if other == self.context else self.as_in_context(other)
        if not isinstance(other, Stored):
            raise InputError(f"copyto needs an array or a device, not {type(other).__name__}")
        return function_for("identity")(self, out=other)

    def wait_to_read(self) -> None:
        """Does nothing: an array's values can always be read."""

    def to_dlpack_for_read(self) -> Any:
        """A DLPack capsule with a copy of the values."""
        return self.__dlpack__()

    def __repr__(self) -> str:
        label = f"<NDArray {'x'.join(map(str, self._meta.type.shape))} @{self.context}>"
        return f"<traced {label[1:]}" if self._data is None else f"\n{self._on_host()}\n{label}"
