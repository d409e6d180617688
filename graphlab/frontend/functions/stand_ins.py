"""While a function is traced, the plain NumPy arrays that it reaches can be ours, so that traced values enter them.

NumPy has no protocol for ``np.array([a, b])``, ``table[ids]`` or ``np.zeros(n)[i] = x``. So the user's variables are
given stand-ins for their arrays and for ``np``, and get their own back afterwards. NumPy itself is not changed.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphlab.frontend.arrays.base_array import is_handle
from graphlab.frontend.base.devices import CPU
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.dispatch.operands import constant_term
from graphlab.frontend.inspection.snapshot import Snapshot
from graphlab.frontend.numpy.array import NumpyArray, from_plain
from graphlab.frontend.numpy.protocols import gathered
from graphlab.ir.types import is_float, kind_of


def _constant(array: Any) -> Any:
    if not (type(array) is np.ndarray and array.ndim and kind_of(array.dtype) in "biuf" and this_thread.mode.trace):
        return array
    ours = NumpyArray._of(array, CPU)
    ours._term = constant_term(array)
    return ours


def _making(make: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: _constant(make(*args, **kwargs))


def _converting(convert: Callable[..., Any]) -> Callable[..., Any]:
    def function(item: Any, dtype: Any = None, *, ndmin: int = 0, **options: Any) -> Any:
        if not is_handle(array := gathered(item)):
            plain = convert(item, dtype, **options, **{"ndmin": ndmin} if ndmin else {})
            return _constant(plain) if is_float(plain.dtype) and not isinstance(item, np.ndarray) else plain
        copy = bool(options.get("copy", convert is np.array))
        array = array.astype(array.dtype if dtype is None else dtype, copy=copy)
        return array[(None,) * (ndmin - array.ndim)] if ndmin > array.ndim else array

    return function


def _reducing(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: reduce(gathered(a), *args, **kwargs)


def _full(shape: Any, fill_value: Any, dtype: Any = None, **options: Any) -> Any:
    if not is_handle(fill_value):
        return _constant(np.full(shape, fill_value, dtype, **options))
    return np.broadcast_to(fill_value, shape).astype(fill_value.dtype if dtype is None else dtype)


class _Joining:
    """Stands for ``np.r_`` or ``np.c_``."""

    def __init__(self, plain: Any, join: Callable[..., Any]) -> None:
        self._plain, self._join = plain, join

    def __getitem__(self, key: Any) -> Any:
        parts = [gathered(part) for part in (key if isinstance(key, tuple) else (key,))]
        if not any(map(is_handle, parts)) or any(isinstance(part, str | slice) for part in parts):
            return self._plain[key]
        dtype = np.result_type(*(part if is_handle(part) or np.isscalar(part) else np.asarray(part) for part in parts))
        return self._join([part if is_handle(part) else np.asarray(part, dtype) for part in parts])


_STAND_INS: dict[int, Any] = {
    id(getattr(np, name)): wrap(getattr(np, name))
    for wrap, names in (
        (_making, "eye full_like identity linspace ones ones_like zeros zeros_like"),
        (_converting, "array asanyarray asarray ascontiguousarray"),
        (_reducing, "all amax amin any argmax argmin argsort average cumsum max mean median min prod sort std sum var"),
    )
    for name in names.split()
} | {id(np.empty): _making(np.zeros), id(np.empty_like): _making(np.zeros_like), id(np.full): _full}
_STAND_INS[id(np.r_)] = _Joining(np.r_, lambda parts: np.concatenate([np.atleast_1d(part) for part in parts]))
_STAND_INS[id(np.c_)] = _Joining(
    np.c_, lambda parts: np.concatenate([np.reshape(part, (-1, 1)) if part.ndim < 2 else part for part in parts], -1)
)


class _Numpy:
    def __getattr__(self, name: str) -> Any:
        return _STAND_INS.get(id(thing := getattr(np, name)), thing)


_STAND_INS[id(np)] = _Numpy()


class StandIns:
    """Makes one stand-in for each thing, inside a trace. ``arrays`` are those for the user's own arrays."""

    def __init__(self) -> None:
        self.arrays: list[NumpyArray] = []
        self._made: dict[int, tuple[Any, Any]] = {}

    def place(self, before: Snapshot) -> None:
        names = {key: name.lstrip(".") for name, things in before.reach.named.items() for key in things}
        for contents in before.contents:
            stem = names.get(id(contents.thing), "")
            given = {key: self.of(x, _label(stem, key)) for key, x in contents.held.items()}
            if any(map(operator.is_not, given.values(), contents.held.values())):
                contents.write(given)

    def remove(self, before: Snapshot) -> None:
        placed = {id(stand_in) for thing, stand_in in self._made.values() if stand_in is not thing}
        before.put_back(lambda item: id(item) in placed)

    def of(self, thing: Any, name: str = "") -> Any:
        if id(thing) not in self._made:
            self._made[id(thing)] = thing, _STAND_INS[id(thing)] if id(thing) in _STAND_INS else self._make(thing, name)
        return self._made[id(thing)][1]

    def _make(self, thing: Any, name: str) -> Any:
        if type(thing) is np.ndarray and is_float(thing.dtype) and thing.ndim:
            self.arrays.append(from_plain(thing, name))
            return self.arrays[-1]
        if hasattr(type(thing), "cache_clear"):  # Its cache must not keep a traced value.
            return thing.__wrapped__
        if type(thing) is partial:
            return partial(thing.func, *self.of(thing.args), **{k: self.of(x, k) for k, x in thing.keywords.items()})
        if type(thing) is tuple or (isinstance(thing, tuple) and hasattr(thing, "_make")):
            items = [self.of(item, _label(name, index)) for index, item in enumerate(thing)]
            return getattr(thing, "_make", tuple)(items) if any(map(operator.is_not, items, thing)) else thing
        return thing


def _label(stem: str, key: Any) -> str:
    return stem if key == "cell_contents" else key if isinstance(key, str) else stem and f"{stem}{key}"
