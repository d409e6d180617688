"""Arrays whose methods and operators are NumPy's: those of ``gl.asarray``, and values traced from NumPy examples."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from graphlab.dialects.numpy.definition import FUNCTIONS
from graphlab.dialects.numpy.indexing import SETITEM, Spec
from graphlab.frontend.arrays.base_array import BaseArray, reshaped_like
from graphlab.frontend.base.calls import KeyedAttrs
from graphlab.frontend.base.devices import current_context
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import INSTALLED, located
from graphlab.frontend.dispatch.handles import Stored
from graphlab.frontend.dispatch.invoke import invoke
from graphlab.frontend.dispatch.operands import as_operand
from graphlab.frontend.numpy.protocols import NumpyProtocols, call, gathered, store
from graphlab.frontend.numpy.views import link_reshaped
from graphlab.ir.errors import UnsupportedError
from graphlab.ir.types import Array, Shape, to_dtype

_RESHAPE, _TRANSPOSE, _INTEGERS = FUNCTIONS["reshape"], FUNCTIONS["transpose"], {int}


@lru_cache(maxsize=1024)
def _shape_attrs(shape: Shape) -> KeyedAttrs:
    return KeyedAttrs({"shape": shape})


def _transposed_back(base: Stored, view: Stored) -> Any:
    return invoke(_TRANSPOSE, (view,), outputs=1)[0]


class _NoMethod(UnsupportedError, AttributeError):
    pass


class NumpyArray(NumpyProtocols, NDArrayOperatorsMixin, BaseArray):
    """An array with NumPy's semantics whose operations can be recorded, traced and differentiated.

    >>> x = asarray([[1, 2], [3, 4]])
    >>> x.T @ x.sum(axis=1) / 2
    graphlab.asarray([12., 17.])
    """

    __slots__ = ()
    _follows_numpy = True

    def _as_numpy(self) -> NumpyArray:
        return asarray(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To ``isinstance`` in the user's code, and to ``np.isscalar``, an array in a trace is what it stands for."""
        if this_thread.mode.trace:
            asker = sys._getframe(1).f_code
            if asker.co_name == "isscalar" or not asker.co_filename.startswith(INSTALLED):
                return np.ndarray if self.ndim else self.dtype.type
        return NumpyArray

    @property
    def T(self) -> Any:
        view = invoke(_TRANSPOSE, (self,), outputs=1)[0]
        return view._view_of(self, np.transpose, _transposed_back, np.transpose)

    @property
    def mT(self) -> Any:
        return call("matrix_transpose", self)

    @property
    def real(self) -> Self:
        return self

    @property
    def itemsize(self) -> int:
        return self._meta.type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        sizes = shape[0] if len(shape) == 1 else shape
        if order != "C" or self._view or type(sizes) is not tuple or not _INTEGERS.issuperset(map(type, sizes)):
            return call("reshape", self, sizes, **{} if order == "C" else {"order": order})
        view = invoke(_RESHAPE, (self,), _shape_attrs(sizes), outputs=1)[0]
        return link_reshaped(self, view, lambda base: base.reshape(sizes), reshaped_like)

    def transpose(self, *axes: Any) -> Any:
        return call("transpose", self, axes[0] if len(axes) == 1 and not np.isscalar(axes[0]) else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return call("ravel", self, order)._snapshot()

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        return self if not copy and self.dtype == to_dtype(dtype) else call("astype", self, dtype)

    def copy(self, order: str = "C") -> Any:
        return call("copy", self)

    def conj(self) -> Self:
        return self

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **hints: Any) -> None:
        store(self, call("sort", self, axis, **hints))

    def _selects_view(self, spec: Spec) -> bool:
        """One element is a scalar in NumPy, and so a copy."""
        return len(spec) != self.ndim or not all(type(item) is int for item in spec)

    def _selected(self, spec: Spec, tensors: list[Any]) -> Any:
        """Integers select a view, also when they were computed."""
        result = super()._selected(spec, tensors)
        if not (result.ndim and tensors and all(x.ndim == 0 and np.dtype(x.dtype).kind in "iu" for x in tensors)):
            return result
        indices, shape = [x._snapshot() if isinstance(x, Stored) else x for x in tensors], result._meta.type.shape
        return result._view_of(
            self,
            lambda base: base._selected(spec, indices),
            lambda base, part: invoke(SETITEM, [base, part, *indices], {"spec": spec})[0],
            lambda _: np.empty(shape, bool),
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, gathered(value))

    def __round__(self, ndigits: int | None = None) -> Any:
        return call("round", self).astype(np.int64) if ndigits is None else call("round", self, ndigits)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            return object.__getattribute__(self, name)
        raise located(_NoMethod, f"graphlab's arrays have no counterpart of numpy.ndarray.{name}")

    def __repr__(self) -> str:
        if self._data is None:
            return f"<traced {self._meta.type}>"
        text, prefix = repr(self._on_host()), "graphlab.as"
        return prefix + text.replace("\n ", "\n " + " " * len(prefix))

    def __str__(self) -> str:
        return repr(self) if self._data is None else str(self._on_host())


def _method(name: str) -> Callable[..., Any]:
    def method(self: NumpyArray, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs:
            return getattr(np, name)(self, *args, **kwargs)
        return call(name, self, *args, **kwargs)

    method.__name__, method.__doc__ = name, f"As ``numpy.{name}``."
    return method


def _operator(name: str, ufunc: str) -> Callable[..., Any]:
    """Python's operator, which goes straight to the ufunc's operator when the other operand is of the same class."""
    general, operator = getattr(NDArrayOperatorsMixin, f"__{name}__"), FUNCTIONS[ufunc]
    return lambda self, other: (
        invoke(operator, (self, other), outputs=1)[0] if type(other) is NumpyArray else general(self, other)
    )


def _in_place(name: str) -> Callable[..., Any]:
    """A result of rank 0 is a scalar in NumPy, which ``+=`` replaces rather than changes."""
    writing, replacing = (getattr(NDArrayOperatorsMixin, f"__{prefix}{name}__") for prefix in ("i", ""))
    return lambda self, other: (writing if self.ndim or self._view or self._gradient else replacing)(self, other)


_METHODS = """all any argmax argmin argpartition argsort clip cumprod cumsum diagonal dot max mean min nonzero prod
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var"""
for _name in _METHODS.split():
    setattr(NumpyArray, _name, _method(_name))
for _name, _ufunc in {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "matmul": "matmul",
}.items():
    setattr(NumpyArray, f"__{_name}__", _operator(_name, _ufunc))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
    setattr(NumpyArray, f"__i{_name}__", _in_place(_name))


def from_plain(array: Array, name: str = "") -> NumpyArray:
    """A NumPy array as one of ours that a graph knows as it knows any plain operand."""
    operand = as_operand(array, current_context(), name)
    ours = NumpyArray(operand._data, operand._meta)
    ours._term, ours._maker = operand._term, this_thread.mode.trace
    return ours


def asarray(x: Any, name: str | None = None) -> NumpyArray:
    """A copy of ``x`` with NumPy's semantics, whose operations are recorded. A list of such arrays is stacked.

    >>> asarray([1, 2]).dtype
    dtype('int64')
    """
    x = gathered(x)
    if isinstance(x, Stored):
        copy: NumpyArray = invoke(FUNCTIONS["copy"], [x], name=name, kind=NumpyArray)[0]
        return copy
    return NumpyArray._copied(x, name=name)
