"""Makes ``np.*`` calls on arrays and symbols into operators. One that has no operator is an error, never a copy."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, partial
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from graphlab.dialects.numpy.definition import FUNCTIONS, NumpyFunction
from graphlab.dialects.numpy.indexing import SETITEM, split_index
from graphlab.frontend.arrays.base_array import BaseArray, is_handle
from graphlab.frontend.base.calls import KeyedAttrs, frozen
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import located, operation_at, user_site
from graphlab.frontend.dispatch.handles import PlainArrayError, Stored, Symbolic
from graphlab.frontend.dispatch.invoke import invoke
from graphlab.frontend.numpy.views import VIEW_FUNCTIONS, link_views
from graphlab.ir.errors import GraphlabError, InputError, ShapeError, UnsupportedError
from graphlab.ir.types import TensorType

_ARRAYS, _OWN_KEYS, _VALUES = (Stored, np.ndarray), (int, str, type(None)), (np.generic, np.dtype, type)
_OTHER = object()
_MOST_SEEN = 4096
_seen: dict[Hashable, KeyedAttrs] = {}
"""The attributes of earlier calls, so that a repeat is not bound again."""


def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """Apply NumPy's function ``name``, as one node."""
    if name not in FUNCTIONS:
        raise located(UnsupportedError, f"graphlab has no operator for the ufunc {name}; gl.register_op can add one")
    operator, key = FUNCTIONS[name], [name, tuple(kwargs)]
    inputs: list[Any] = []
    _describe((*args, *kwargs.values()) if kwargs else args, inputs, key)
    attrs, count = _seen.get(tuple(key)), None
    if attrs is None:
        arrays, (inputs, attrs, count) = inputs, _bound(operator, args, kwargs)
        is_repeatable = count is None and _OTHER not in key and list(map(id, arrays)) == list(map(id, inputs))
        if is_repeatable and not (kwargs and len(set(map(id, arrays))) < len(arrays)):  # A repeat hides the order.
            if len(_seen) >= _MOST_SEEN:
                _seen.clear()
            _seen[tuple(key)] = KeyedAttrs(attrs)
        inputs = list(map(gathered, inputs))
    results = invoke(operator, inputs, attrs, outputs=count or 1)
    view_name = name.removeprefix("linalg.")
    if view_name in VIEW_FUNCTIONS and len(inputs) == 1 and getattr(inputs[0], "_follows_numpy", False):
        link_views(view_name, inputs[0], results, partial(_again, view_name, args[1:], _others(kwargs, inputs[0])))
    return results[0] if count is None else results if "split" in name else tuple(results)


def _others(kwargs: Mapping[str, Any], array: Any) -> dict[str, Any]:
    return {key: item for key, item in kwargs.items() if item is not array}


def _again(name: str, rest: Sequence[Any], kwargs: dict[str, Any], array: Any) -> Any:
    if name == "einsum":
        return np.einsum(kwargs["subscripts"], array)
    return getattr(np.lib.stride_tricks if name == "sliding_window_view" else np, name)(array, *rest, **kwargs)


def _describe(items: Sequence[Any], arrays: list[Any], key: list[Any]) -> None:
    """Put the arrays among a call's arguments in ``arrays``, and in ``key`` all else that decides how they bind."""
    for item in items:
        kind = type(item)
        if kind in _OWN_KEYS:
            key.append(item)
        elif isinstance(item, _ARRAYS):
            arrays.append(item)
            key.append(_ARRAYS)
        elif kind is tuple or kind is list:
            key.append((kind, len(item)))
            _describe(item, arrays, key)
        else:
            key.append(frozen(item) if kind is float or kind is bool or isinstance(item, _VALUES) else _OTHER)


def _bound(
    operator: NumpyFunction, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], Any, int | None]:
    try:
        return operator.bind(args, kwargs, is_handle)
    except GraphlabError as error:
        raise located(type(error), error.message) from None
    except (AttributeError, IndexError, TypeError) as error:
        raise located(InputError, f"cannot apply numpy.{operator.name} to these arguments: {error}") from None


def gathered(item: Any) -> Any:
    """A nested list that holds arrays of ours, stacked into one. Anything else is left as it is."""
    if not isinstance(item, list | tuple):
        return item
    parts = [gathered(part) for part in item]
    return call("stack", parts) if any(map(is_handle, parts)) else item


def array_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    if name in ("equal", "not_equal") and any(item is None for item in inputs):
        return call("full_like", next(filter(is_handle, inputs)), name == "not_equal", bool)
    is_plain = method == "__call__" and not options and ufunc.nout == 1 and name in FUNCTIONS
    if is_plain and isinstance(inputs[0], Stored) and isinstance(inputs[-1], Stored):  # There is nothing to bind.
        return invoke(FUNCTIONS[name], inputs, outputs=1)[0]
    if is_plain:
        return call(name, *inputs)
    if name == "divmod":
        return call("floor_divide", *inputs, **options), call("remainder", *inputs, **options)
    if method == "at" and ufunc.__name__ in ("add", "subtract", "multiply", "maximum", "minimum"):
        return _update_at(ufunc.__name__, *inputs)
    (target,) = options.pop("out", [None])[:1]
    casting = options.pop("casting", "same_kind")
    mask = options.pop("where", True) if method == "__call__" else True
    result = (
        call(name, *inputs, **options) if any(map(is_handle, inputs)) else getattr(ufunc, method)(*inputs, **options)
    )
    if mask is not True:
        result = np.where(mask, result, 0 if target is None else target)
    return result if target is None else store(target, result, casting)


@cache
def _name_of(function: Callable[..., Any]) -> str:
    return ".".join([*function.__module__.split(".")[1:2], function.__name__]).removeprefix("lib.")


def array_function(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name, options = _name_of(function), dict(kwargs)
    if name in _SPECIAL_CASES:
        return _SPECIAL_CASES[name](*args, **options)
    if name not in FUNCTIONS:
        raise located(UnsupportedError, f"graphlab has no operator for numpy.{name}; gl.register_op can add one")
    target = options.pop("out", None)
    if name == "einsum":
        options["subscripts"], *args = args if isinstance(args[0], str) else _einsum_from_lists(args)
    elif name == "where" and len(args) == 1:
        name = "nonzero"
    result = call(name, *args, **options)
    if name in ("fill_diagonal", "put_along_axis") or (name == "nan_to_num" and not options.get("copy", True)):
        target = args[0]
    return result if target is None else store(target, result, "unsafe")


class NumpyProtocols:
    """Makes NumPy's functions work on a class of arrays or symbols."""

    __slots__ = ()
    __array_priority__ = 1000.0

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return array_ufunc(ufunc, method, *inputs, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return array_function(function, args, kwargs)


def store(target: Any, value: Any, casting: Any = "same_kind") -> Any:
    """Write ``value`` into ``target``, as ``out=`` and the in-place operators do."""
    if not isinstance(target, BaseArray | np.ndarray):
        raise located(InputError, f"a {type(target).__name__} cannot be written to; use the result instead")
    if isinstance(value, Symbolic):
        return _rebound(target, value)
    if not np.can_cast(value.dtype, target.dtype, casting):
        raise located(ShapeError, f"cannot write {value.dtype} into an array of {target.dtype}")
    if not isinstance(value, Stored) or value._meta.type != _type_of(target):
        value = call("full_like", target, value)
    if isinstance(target, np.ndarray):
        return _rebound(target, value)
    target._write(value._current()._snapshot())
    return target


def _type_of(array: Any) -> TensorType:
    return array._meta.type if isinstance(array, Stored) else TensorType.of(array)


class _PlainTarget(PlainArrayError, UnsupportedError):
    """A write into a plain array, which a stand-in for that array may be able to take."""


def _rebound(target: Any, value: Any) -> Any:
    """A plain array cannot join the graph. But ``total += x`` gives its name to our result, which can."""
    mode = this_thread.mode
    is_watched = mode.trace or mode.recordings or mode.taping or isinstance(value, Symbolic)
    if is_watched and operation_at(user_site()) != "BINARY_OP":
        raise located(_PlainTarget, "out= is a plain NumPy array, which would break the graph; use gl.asarray")
    if isinstance(value, BaseArray) and value._data is not None:
        target[...] = value._on_host()
    if mode.trace and isinstance(value, Stored):
        mode.trace.outdated.append((weakref.ref(target if target.base is None else target.base), user_site()))
        mode.trace.operands.pop(id(target), None)
    elif mode.recordings and isinstance(value, Stored):
        mode.recordings[0].operands[id(target)] = target, target.tobytes(), value._snapshot()
    return value if is_watched else target


def _update_at(name: str, target: Any, key: Any, value: Any) -> None:
    if not isinstance(target, Stored):
        raise located(_PlainTarget, f"{name}.at cannot write into a {type(target).__name__}; use gl.asarray")
    spec, tensors = split_index(key, is_handle)
    value, name = (np.negative(value), "add") if name == "subtract" else (value, name)
    store(target, invoke(SETITEM, [target, gathered(value), *tensors], {"spec": spec, "combine": name})[0])


def _einsum_from_lists(args: Sequence[Any]) -> list[Any]:
    """``einsum(a, [0, 1], b, [1, 2], [0, 2])`` in the form with a string."""
    letters, count = ascii_uppercase + ascii_lowercase, len(args) // 2
    listed = [*args[1::2], *args[2 * count :]]
    terms = ["".join("..." if axis is ... else letters[axis] for axis in axes) for axes in listed]
    return ["->".join([",".join(terms[:count]), *terms[count:]]), *args[: 2 * count : 2]]


def _on_types(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that reads only shapes and dtypes is given arrays that hold no memory."""

    def answer(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(item, Symbolic) for item in args):
            raise located(InputError, f"a symbol has no type for numpy.{function.__name__}; use infer_shape")
        stand_ins = (np.broadcast_to(np.zeros((), x.dtype), x.shape) if is_handle(x) else x for x in args)
        return function(*stand_ins, **kwargs)

    return answer


def _copy_to(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    source = src if is_handle(src) else np.asarray(src, np.result_type(dst.dtype, src) if np.isscalar(src) else None)
    store(dst, source if where is True else np.where(where, source, dst), casting)


def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


def _apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = np.moveaxis(arr, axis, -1)
    results = np.stack([func1d(row, *args, **kwargs) for row in np.unstack(np.reshape(rows, (-1, rows.shape[-1])))])
    results, axis = np.reshape(results, rows.shape[:-1] + results.shape[1:]), axis % arr.ndim
    return np.moveaxis(results, range(arr.ndim - 1, results.ndim), range(axis, axis + results.ndim - arr.ndim + 1))


def _each(name: str) -> Callable[..., Any]:
    return lambda *arrays: tuple(map(getattr(np, name), arrays)) if arrays[1:] else call(name, *arrays)


_TYPE_QUERIES = (np.shape, np.ndim, np.size, np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.common_type)
_SPECIAL_CASES: dict[str, Callable[..., Any]] = {
    **{function.__name__: _on_types(function) for function in _TYPE_QUERIES},
    **{function.__name__: _on_types(function) for function in (np.tril_indices_from, np.triu_indices_from)},
    **{name: _each(name) for name in ("atleast_1d", "atleast_2d", "atleast_3d")},
    "apply_along_axis": _apply_along_axis,
    "copyto": _copy_to,
    "select": _select,
}
