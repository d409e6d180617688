"""The methods and Python operators that MXNet's arrays and symbols share."""

from __future__ import annotations

import operator as python
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from graphlab.dialects.mxnet.registry import SAME_TYPES
from graphlab.frontend.base.calls import KeyedAttrs
from graphlab.frontend.base.devices import CPU
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.naming import symbol_name
from graphlab.frontend.base.sites import operation_at, user_site
from graphlab.frontend.dispatch.handles import Handle, Stored, Symbolic, TensorMeta, meta_of
from graphlab.frontend.dispatch.invoke import invoke
from graphlab.frontend.mxnet.operators import MXNET, function_for
from graphlab.frontend.numpy.protocols import NumpyProtocols
from graphlab.ir.errors import InputError, UnsupportedError
from graphlab.ir.types import is_float, to_dtype

_NUMBERS = (float, int, Real, np.bool_)
_FLUENT = """abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
broadcast_like cbrt ceil clip cos cosh degrees depth_to_space diag exp expand_dims expm1 fix flatten flip floor log
log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod radians rcbrt
reciprocal relu repeat reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis
slice_like softmax softmin sort space_to_depth split sqrt square squeeze sum swapaxes take tan tanh tile topk trunc
zeros_like"""


@lru_cache(maxsize=1024)
def _scalar_attrs(hexadecimal: str) -> KeyedAttrs:
    return KeyedAttrs({"scalar": float.fromhex(hexadecimal)})


def _as_array(number: Any, like: TensorMeta) -> Stored | None:
    """A number as an operand, where no graph will show it. As an attribute, each new rate would need its own plan."""
    mode, dtype = this_thread.mode, like.type.dtype
    if mode.taping or mode.recordings or mode.trace or not is_float(dtype) or like.device is not CPU:
        return None
    return Stored(mode.quiet.run(np.array, float(number), dtype), meta_of((), dtype, CPU))


class Arithmetic:
    """One of MXNet's functions of two operands, either of which may be a number.

    It broadcasts on symbols as it does on arrays, so that one program serves both.
    """

    def __init__(self, plain: Callable[..., Any], broadcast: str, scalar: str, reflected: str | None = None) -> None:
        self._plain, self._stem = plain, f"_{scalar}"
        self._of_arrays = MXNET[f"broadcast_{broadcast}"]
        self._of_symbols = replace(self._of_arrays, **SAME_TYPES)
        self._with_scalar, self._from_scalar = MXNET[f"_{scalar}_scalar"], MXNET[f"_{reflected or scalar}_scalar"]

    def compute(self, lhs: Any, rhs: Any, name: str | None = None) -> Any:
        if isinstance(lhs, Stored) and isinstance(rhs, Stored):
            return invoke(self._of_arrays, (lhs, rhs), name=name)[0]
        is_reflected = not isinstance(lhs, Handle)
        ours, other = (rhs, lhs) if is_reflected else (lhs, rhs)
        if not isinstance(ours, Handle):
            return self._plain(lhs, rhs)
        if isinstance(other, _NUMBERS):
            if isinstance(ours, Stored) and (number := _as_array(other, ours._meta)) and not name:
                return invoke(self._of_arrays, (number, ours) if is_reflected else (ours, number), kind=type(ours))[0]
            operator = self._from_scalar if is_reflected else self._with_scalar
            if isinstance(ours, Symbolic):
                name = symbol_name(name, f"_{operator.name.replace('_', '')}")
            return invoke(operator, (ours,), _scalar_attrs(float(other).hex()), name)[0]
        if isinstance(other, np.ndarray | list | tuple):
            other = np.asarray(other, ours._meta.type.dtype if isinstance(ours, Stored) else np.float32)
        elif not isinstance(other, Handle):
            return NotImplemented
        operands = (other, ours) if is_reflected else (ours, other)
        if isinstance(ours, Stored):
            return invoke(self._of_arrays, operands, name=name)[0]
        return invoke(self._of_symbols, operands, name=symbol_name(name, self._stem))[0]

    def methods(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """The method for Python's operator, and the one for its reflection."""
        compute, of_arrays = self.compute, self._of_arrays

        def method(self: Any, other: Any) -> Any:
            if type(other) is type(self) and isinstance(self, Stored):
                return invoke(of_arrays, (self, other))[0]
            return compute(self, other)

        return method, lambda self, other: compute(other, self)


ARITHMETIC = {
    "add": Arithmetic(python.add, "add", "plus"),
    "subtract": Arithmetic(python.sub, "sub", "minus", "rminus"),
    "multiply": Arithmetic(python.mul, "mul", "mul"),
    "divide": Arithmetic(python.truediv, "div", "div", "rdiv"),
    "modulo": Arithmetic(python.mod, "mod", "mod", "rmod"),
    "power": Arithmetic(python.pow, "power", "power", "rpower"),
    "maximum": Arithmetic(max, "maximum", "maximum"),
    "minimum": Arithmetic(min, "minimum", "minimum"),
    "hypot": Arithmetic(np.hypot, "hypot", "hypot"),
    "equal": Arithmetic(python.eq, "equal", "equal"),
    "not_equal": Arithmetic(python.ne, "not_equal", "not_equal"),
    "greater": Arithmetic(python.gt, "greater", "greater", "lesser"),
    "greater_equal": Arithmetic(python.ge, "greater_equal", "greater_equal", "lesser_equal"),
    "lesser": Arithmetic(python.lt, "lesser", "lesser", "greater"),
    "lesser_equal": Arithmetic(python.le, "lesser_equal", "lesser_equal", "greater_equal"),
    "logical_and": Arithmetic(np.logical_and, "logical_and", "logical_and"),
    "logical_or": Arithmetic(np.logical_or, "logical_or", "logical_or"),
    "logical_xor": Arithmetic(np.logical_xor, "logical_xor", "logical_xor"),
}
_transpose = function_for("transpose")
_UFUNC_NAMES = {"remainder": "modulo", "less": "lesser", "less_equal": "lesser_equal"}


def split_v2(
    ary: Any, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False, *, name: str | None = None
) -> Any:
    """Split along ``axis`` into a number of sections, which may be uneven, or at indices as ``numpy.split`` does.

    >>> import graphlab as gl
    >>> [part.shape for part in gl.nd.split_v2(gl.nd.arange(7), 3)]
    [(3,), (2,), (2,)]
    """
    if isinstance(indices_or_sections, list | tuple | range | np.ndarray):
        cuts: dict[str, Any] = {"indices": (0, *indices_or_sections)}
    elif isinstance(indices_or_sections, int | np.integer) and indices_or_sections > 0:
        cuts = {"sections": indices_or_sections}
    else:
        raise InputError(f"split_v2 needs a positive number of sections, or indices, not {indices_or_sections!r}")
    return function_for("split_v2")(ary, axis=axis, squeeze_axis=squeeze_axis, name=name, **cuts)


def _one_tuple(items: tuple[Any, ...]) -> Any:
    """Sizes or axes, given singly or as one sequence."""
    return items[0] if len(items) == 1 else items


class MxnetMethods(NumpyProtocols):
    """A full ``sum`` has shape ``(1,)``, and a comparison has the type of its operands."""

    __slots__ = ()
    __hash__ = object.__hash__

    __add__, __radd__ = ARITHMETIC["add"].methods()
    __sub__, __rsub__ = ARITHMETIC["subtract"].methods()
    __mul__, __rmul__ = ARITHMETIC["multiply"].methods()
    __truediv__, __rtruediv__ = ARITHMETIC["divide"].methods()
    __mod__, __rmod__ = ARITHMETIC["modulo"].methods()
    __pow__, __rpow__ = ARITHMETIC["power"].methods()
    __gt__, __lt__ = ARITHMETIC["greater"].methods()[0], ARITHMETIC["lesser"].methods()[0]
    __ge__, __le__ = ARITHMETIC["greater_equal"].methods()[0], ARITHMETIC["lesser_equal"].methods()[0]
    __eq__, __ne__ = ARITHMETIC["equal"].methods()[0], ARITHMETIC["not_equal"].methods()[0]
    __neg__, __abs__ = function_for("negative"), function_for("abs")
    split_v2 = split_v2

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy sends ``np.float64(2) * x`` here too. That is an operator, and so follows MXNet and keeps float32."""
        arithmetic = ARITHMETIC.get(_UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__))
        if (
            arithmetic
            and not options
            and operation_at(user_site()) in ("BINARY_OP", "COMPARE_OP")
            and not isinstance(inputs[0], Handle)
        ):
            return arithmetic.compute(np.asarray(inputs[0])[()], self)
        return super().__array_ufunc__(ufunc, method, *inputs, **options)

    def __pos__(self) -> Any:
        return self

    def __matmul__(self, other: Any) -> Any:
        return np.matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return np.matmul(other, self)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        """The same elements in a shape, where 0 keeps a size, -1 is the rest, and -2, -3 and -4 are as in MXNet."""
        return function_for("reshape")(self, **({"shape": _one_tuple(shape)} if shape else {}), **options)

    def transpose(self, *axes: Any, **options: Any) -> Any:
        """The axes in another order, by default reversed."""
        if axes:
            options["axes"] = _one_tuple(axes)
        return _transpose(self, **options)

    @property
    def T(self) -> Any:
        return _transpose(self)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """The elements in another type."""
        if not copy and isinstance(self, Stored) and self._meta.type.dtype == to_dtype(dtype):
            return self
        return function_for("cast")(self, dtype=dtype)

    def broadcast_to(self, shape: Any, **options: Any) -> Any:
        """Axes of length 1 repeated to fill ``shape``."""
        source = self
        if isinstance(self, Stored):
            for _ in range(len(shape) - self._meta.type.ndim):
                source = function_for("expand_dims")(source, axis=0)
        return function_for("broadcast_to")(source, shape=shape, **options)

    def tostype(self, stype: str) -> Any:
        if stype != "default":
            raise UnsupportedError(f"sparse storage ({stype!r}) is out of graphlab's scope; use dense arrays")
        return function_for("identity")(self)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


for _name in _FLUENT.split():
    if _name in MXNET:
        setattr(MxnetMethods, _name, function_for(_name))
