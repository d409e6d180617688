"""A clone of the user's code in which plain NumPy arrays are ours, so that traced values can index and enter them.

NumPy has no protocol for ``np.array([a, b])``, ``table[ids]`` or ``np.zeros(n)[i] = x``. The clone has copies of the
user's functions, objects and containers, which see another ``np``. Nothing of the user's, or of NumPy's, is changed.
"""

from __future__ import annotations

import contextlib
import sys
from abc import ABC, ABCMeta
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from graphlab.frontend.arrays.base_array import is_handle
from graphlab.frontend.base.devices import CPU
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import INSTALLED
from graphlab.frontend.dispatch.operands import constant_term
from graphlab.frontend.inspection.captures import names_in
from graphlab.frontend.numpy.array import NumpyArray, from_plain
from graphlab.frontend.numpy.protocols import gathered


def _constant(array: Any) -> Any:
    if not (type(array) is np.ndarray and array.ndim and array.dtype.kind in "biuf" and this_thread.mode.trace):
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
            return _constant(plain) if plain.dtype.kind == "f" and not isinstance(item, np.ndarray) else plain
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


class _Module:
    def __init__(self, module: ModuleType, clones: Clones) -> None:
        self.__module, self.__clones = module, clones

    def __getattr__(self, name: str) -> Any:
        return self.__clones.of(getattr(self.__module, name), name)


def _is_users(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    return module not in sys.builtin_module_names and not file.startswith(INSTALLED)


def is_plain_class(kind: type) -> bool:
    """Whether it is the user's, and all that it and its instances hold is in their dictionaries."""
    own = [base for base in kind.__mro__ if base not in (object, ABC)]
    is_plain = all(_is_users(base.__module__) and "__slots__" not in vars(base) for base in own)
    return bool(own) and is_plain and type(kind) in (type, ABCMeta)


class Clones:
    """Makes one clone for each thing, inside a trace. ``arrays`` are those that stand for the user's own."""

    def __init__(self) -> None:
        self.arrays: list[NumpyArray] = []
        self._made: dict[int, tuple[Any, Any]] = {}

    def of(self, thing: Any, name: str = "") -> Any:
        if id(thing) in self._made:
            return self._made[id(thing)][1]
        return _STAND_INS.get(id(thing)) or self._keep(thing, self._make(thing, name))

    def _keep(self, thing: Any, clone: Any) -> Any:
        self._made[id(thing)] = thing, clone
        return clone

    def _make(self, thing: Any, name: str) -> Any:
        kind = type(thing)
        if kind is np.ndarray and thing.dtype.kind == "f" and thing.ndim:
            self.arrays.append(from_plain(thing, name))
            return self.arrays[-1]
        if kind is ModuleType and (thing is np or _is_users(thing.__name__)):
            return _Module(thing, self)
        if kind is FunctionType and not thing.__code__.co_filename.startswith(INSTALLED):
            return self._function(thing)
        if kind is MethodType:
            return MethodType(self.of(thing.__func__), self.of(thing.__self__))
        if kind is partial:
            return partial(self.of(thing.func), *self.of(thing.args), **self.of(thing.keywords))
        if kind in (staticmethod, classmethod):
            return kind(self.of(thing.__func__))
        if kind is property:
            return property(*map(self.of, (thing.fget, thing.fset, thing.fdel)))
        if kind is tuple or (isinstance(thing, tuple) and hasattr(thing, "_make")):
            items = (self.of(item, name and f"{name}{index}") for index, item in enumerate(thing))
            return tuple(items) if kind is tuple else thing._make(items)
        if kind is list:
            clone = self._keep(thing, [])
            clone += (self.of(item, name and f"{name}{index}") for index, item in enumerate(thing))
            return clone
        if kind in (dict, OrderedDict):
            return self._filled(self._keep(thing, kind()), thing)
        if kind is defaultdict:
            return self._filled(self._keep(thing, defaultdict(self.of(thing.default_factory))), thing)
        if kind in (set, frozenset):
            return kind(map(self.of, thing))
        if kind is deque:
            return deque(map(self.of, thing), thing.maxlen)
        if isinstance(thing, type):
            return self._class(thing) if is_plain_class(thing) else thing
        if kind is SimpleNamespace or is_plain_class(kind):
            clone = self._keep(thing, SimpleNamespace() if kind is SimpleNamespace else object.__new__(self.of(kind)))
            self._filled(vars(clone), vars(thing))
            return clone
        return thing

    def _filled(self, clone: dict[Any, Any], items: dict[Any, Any]) -> dict[Any, Any]:
        for key, item in list(items.items()):
            clone[self.of(key)] = self.of(item, key if isinstance(key, str) else "")
        return clone

    def _function(self, function: FunctionType) -> FunctionType:
        """Clones share variables as their originals do. Only the globals that the code names get clones."""
        code, cells, variables = function.__code__, function.__closure__ or (), function.__globals__
        new_cells = [
            (cell, name) for cell, name in zip(cells, code.co_freevars, strict=True) if id(cell) not in self._made
        ]
        for cell, _ in new_cells:
            self._keep(cell, CellType())
        space = self._made[id(variables)][1] if id(variables) in self._made else self._keep(variables, dict(variables))
        clone: FunctionType = FunctionType(code, space, closure=tuple(map(self.of, cells)))
        self._keep(function, clone)
        for cell, name in new_cells:
            with contextlib.suppress(ValueError):  # The cell is empty.
                self.of(cell).cell_contents = self.of(cell.cell_contents, name)
        self._filled(space, {name: variables[name] for name in names_in(code) if name in variables})
        clone.__defaults__, clone.__kwdefaults__ = self.of(function.__defaults__), self.of(function.__kwdefaults__)
        self._filled(vars(clone), vars(function))
        return clone

    def _class(self, kind: type) -> type:
        """A sibling, as in a subclass ``super()`` would lead to the original's methods."""
        bases = tuple(map(self.of, kind.__bases__))
        if id(kind) in self._made:  # A base's method names this class.
            return self._made[id(kind)][1]  # type: ignore[no-any-return]
        clone: type = self._keep(kind, type(kind)(kind.__name__, bases, {}))
        for name, member in vars(kind).items():
            if name not in ("__dict__", "__weakref__", "_abc_impl"):
                setattr(clone, name, self.of(member, name))
        return clone
