"""The one walk over the user's objects: all that some code can reach, under which names, and what it held then."""

from __future__ import annotations

import dis
import io
import logging
import operator
import random
import re
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import partial
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from graphlab.frontend.base.sites import INSTALLED, instructions_of

REFLECTIVE = frozenset({"__dict__", "asdict", "attrgetter", "eval", "getattr", "setattr", "vars"})
_VALUES = (str, bytes, Number, type(None), type(...), range, slice, Enum, PurePath, re.Pattern, np.generic, np.dtype)
_INERT = (*_VALUES, np.finfo, np.iinfo, CodeType, logging.Logger, io.TextIOBase, MemberDescriptorType)
_OUTSIDE = ("_io", "datetime", "io", "numpy.random", "os", "posix", "random", "secrets", "time", "uuid")
_READING = {"RandomState", "default_rng", "fromfile", "genfromtxt", "load", "loadtxt"}
_PARTS = {
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_CONTAINERS = (tuple, frozenset, dict, list, set, deque)


class Contents(NamedTuple):
    """Variables, attributes or items: how to ``read`` and ``write`` them all, and what they ``held``."""

    thing: Any
    read: Callable[[], dict[Any, Any]]
    write: Callable[[dict[Any, Any]], Any]
    held: dict[Any, Any]

    @property
    def is_changed(self) -> bool:
        now, held = self.read(), self.held
        if all(map(operator.is_, now.values(), held.values())) and list(now) == list(held):
            return False
        return list(now) != list(held) or not all(map(_is_same, now.values(), held.values()))


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and str(one) == str(other))


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _package(thing: Any) -> str:
    return thing.__name__ if isinstance(thing, ModuleType) else str(getattr(thing, "__module__", ""))


class Reach:
    """What can be reached from ``roots``, which are pairs of a name and a thing, through the user's code.

    Of the user's objects, only the attributes that such code mentions are followed. The name of an attribute starts
    with a dot. Items, and special methods such as ``__call__``, go by the name of what holds them.
    """

    def __init__(self, roots: Iterable[tuple[str, Any]], mentioned: Iterable[str] = (), package: str = "") -> None:
        """``package`` counts as the user's even if it is installed."""
        self.mentioned, self._package, roots, count = set(mentioned), package.partition(".")[0], list(roots), -1
        while count < len(self.mentioned):
            count, waiting = len(self.mentioned), deque(roots)
            self.holders: dict[tuple[int, str], Contents] = {}
            self.named: defaultdict[str, dict[int, Any]] = defaultdict(dict)
            self.functions: dict[int, FunctionType] = {}
            self.arrays: dict[int, np.ndarray] = {}
            self.unknowable = ""
            """The name of something whose state cannot be watched, such as an iterator or the clock."""
            self._rewinds: list[Callable[[], Any]] = []
            while waiting:
                name, thing = waiting.popleft()
                if not issubclass(type(thing), _INERT) and id(thing) not in self.named[name]:
                    self.named[name][id(thing)] = thing
                    waiting += self._parts(name, thing)
        self._contents: list[tuple[np.ndarray, tuple[int, ...], bytes]] = []
        self._drawn = np.random.get_state()

    @property
    def has_drawn(self) -> bool:
        """Whether NumPy's global generator has been used since."""
        return not all(map(np.array_equal, np.random.get_state(), self._drawn))

    def with_contents(self) -> Reach:
        """Keep what the NumPy arrays hold too."""
        self._contents = [(array, array.shape, array.tobytes()) for array in self.arrays.values()]
        return self

    def changes(self) -> Iterator[Any]:
        """The holders and arrays that are no longer as they were."""
        yield from (holder for holder in self.holders.values() if holder.is_changed)
        yield from (array for array, shape, then in self._contents if array.shape != shape or array.tobytes() != then)

    def restore(self) -> None:
        for holder in filter(lambda holder: holder.is_changed, self.holders.values()):
            holder.write(holder.held)
        for array, shape, then in self._contents:
            if array.shape == shape and array.tobytes() != then:
                array[...] = np.frombuffer(then, array.dtype).reshape(shape)
        np.random.set_state(self._drawn)
        for rewind in self._rewinds:
            rewind()

    def put_back(self, is_unwanted: Callable[[Any], bool]) -> None:
        """Restore only the places that hold something unwanted now."""
        for holder in self.holders.values():
            now = holder.read()
            lost = {key: old for key, old in holder.held.items() if now.get(key, old) is not old}
            if lost := {key: old for key, old in lost.items() if is_unwanted(now[key])}:
                holder.write(now | lost)

    def is_users(self, thing: Any) -> bool:
        name = _package(thing)
        if name.partition(".")[0] == self._package not in ("", "graphlab", "numpy", "scipy", *sys.stdlib_module_names):
            return True
        if name == "builtins" and isinstance(thing, type):  # So is a class that ``exec`` made.
            return any(type(member) is FunctionType for member in vars(thing).values())
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(name)
        file = getattr(module, "__dict__", {}).get("__file__")
        file = thing.__code__.co_filename if type(thing) is FunctionType else file
        return not (file.startswith(INSTALLED) if file else name in sys.builtin_module_names)

    def _parts(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        kind = type(thing)
        is_code = issubclass(kind, type | ModuleType | FunctionType | BuiltinFunctionType)
        package = _package(thing if is_code else kind)
        if f"{package}.".startswith(tuple(f"{outside}." for outside in _OUTSIDE)) or hasattr(kind, "__next__"):
            self._note_unknowable(name, thing)
        elif kind in _PARTS:
            yield from ((name, getattr(thing, part)) for part in _PARTS[kind])
        elif issubclass(kind, np.ndarray) and kind is not np.memmap and not thing.dtype.hasobject:
            self.arrays[id(thing)] = thing
        elif package.startswith("graphlab.") or kind is np.ufunc or (is_code and not self.is_users(thing)):
            yield name, getattr(thing, "__dict__", {}).get("__wrapped__")
            if thing is np and not self.mentioned.isdisjoint(_READING):
                self._note_unknowable(f"np.{min(self.mentioned & _READING)}", None)
        elif kind is FunctionType:
            yield from self._function(name, thing)
        elif hasattr(kind, "__array__") and not self.is_users(kind):
            self._note_unknowable(name, thing)
        else:
            yield from self._items(name, thing)
            yield from self._attributes(name, thing, is_code or self.is_users(kind))

    def _note_unknowable(self, name: str, thing: Any) -> None:
        self.unknowable = self.unknowable or name.lstrip(".") or type(thing).__name__
        if isinstance(thing, np.random.Generator):
            self._rewinds.append(partial(setattr, thing.bit_generator, "state", thing.bit_generator.state))
        elif isinstance(thing, np.random.RandomState):
            self._rewinds.append(partial(thing.set_state, thing.get_state()))
        elif thing is random or type(thing) is random.Random:
            self._rewinds.append(partial(thing.setstate, thing.getstate()))

    def _hold(self, thing: Any, role: str, read: Callable[[], Any], write: Callable[[Any], Any]) -> Any:
        return self.holders.setdefault((id(thing), role), Contents(thing, read, write, read())).held.items()

    def _hold_named(self, thing: Any, role: str, read: Callable[[], Any], put: Any, drop: Any) -> Any:
        def write(wanted: dict[str, Any]) -> None:
            now = read()
            for name in now.keys() - wanted.keys():
                drop(name)
            for name, item in wanted.items():
                if name not in now or now[name] is not item:
                    put(name, item)

        return self._hold(thing, role, read, write)

    def _function(self, name: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
        self.functions[id(function)] = function
        space, codes = function.__globals__, list(nested(function.__code__))
        instructions = [item for code in codes for item in instructions_of(code)]
        passed_over = (
            "STORE_ATTR" if codes[0].co_name == "__init__" else ""
        )  # It sets every attribute, of a new object.
        self.mentioned.update(x.argval for x in instructions if x.opcode in dis.hasname and x.opname != passed_over)
        names = {x.argval for x in instructions if x.opname.endswith(("_GLOBAL", "D_NAME", "T_NAME"))}
        names |= {key for key in space if key[0] != "_"} if names & {"eval", "exec", "globals"} else set()
        yield from self._hold_named(function, "globals", partial(_among, space, names), space.__setitem__, space.pop)
        yield from ((key, sys.modules[key]) for key in names - space.keys() if key in sys.modules)  # Imported inside.
        yield from ((key, open) for key in names - space.keys() if key in ("input", "open"))
        for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self.named[key][id(cell)] = cell
            yield from ((key, item) for _, item in self._members(cell, ["cell_contents"]))
        self._members(function, ["__code__", "__defaults__"])
        parameters = [f":{key}" for key in codes[0].co_varnames[: codes[0].co_argcount]]
        yield from zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield from ((f":{key}", function.__kwdefaults__) for key in function.__kwdefaults__ or ())
        yield from self._attributes(name, function, True)

    def _members(self, thing: Any, names: list[str]) -> Any:
        def read() -> dict[str, Any]:
            found = {}
            for name in names:
                with suppress(AttributeError, ValueError):  # The slot or the cell is empty.
                    found[name] = object.__getattribute__(thing, name)
            return found

        access = partial(object.__setattr__, thing), partial(object.__delattr__, thing)
        return self._hold_named(thing, "members", read, *access)

    def _items(self, name: str, thing: Any) -> Iterable[tuple[str, Any]]:
        if isinstance(thing, tuple | frozenset):
            return ((name, item) for item in thing)
        if not isinstance(thing, dict | list | set | deque):
            return ()

        def write(wanted: dict[Any, Any]) -> None:
            thing.clear()
            if isinstance(thing, dict):
                for key, item in wanted.items():
                    thing[key] = item
            else:
                (thing.update if isinstance(thing, set) else thing.extend)(wanted.values())

        held = self._hold(thing, "items", lambda: dict(thing if isinstance(thing, dict) else enumerate(thing)), write)
        return ((name, item) for _, item in held)

    def _attributes(self, name: str, thing: Any, is_users: bool) -> Iterator[tuple[str, Any]]:
        """A library's code is not read, so all the attributes of its objects count."""
        kind, is_class, found = type(thing), isinstance(thing, type), []
        members = (key for base in kind.__mro__ for key, x in vars(base).items() if type(x) is MemberDescriptorType)
        if slots := [key for key in members if key[:2] != "__"]:
            found += self._members(thing, slots)
        if hasattr(thing, "__dict__"):
            space, is_whole = vars(thing), not is_users or not self.mentioned.isdisjoint(REFLECTIVE)
            names = self.mentioned.union(
                key for key in space if (callable(space[key]) if key[:2] == "__" else is_whole)
            )
            access: Any = partial(setattr, thing), partial(delattr, thing)
            access = (space.__setitem__, space.pop) if type(space) is dict else access
            found += self._hold_named(thing, "attributes", partial(_among, space, names - {"__dict__"}), *access)
        elif not (slots or isinstance(thing, _CONTAINERS) or kind is object or hasattr(kind, "__get__")):
            self._note_unknowable(name, thing)
        yield from ((name if key[:2] == "__" else f".{key}", item) for key, item in found)
        yield from ((name, base) for base in (thing.__bases__ if is_class else (kind,)))


def _among(space: Mapping[str, Any], names: Set[str]) -> dict[str, Any]:
    return {name: space[name] for name in sorted(space.keys() & names)}
