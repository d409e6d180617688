"""The one walk over the user's objects: all that some code can reach, and under which names."""

from __future__ import annotations

import dis
import io
import logging
import random
import re
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Set
from enum import Enum
from functools import cached_property, partial
from itertools import pairwise
from math import inf
from numbers import Number
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from graphlab.frontend.base.sites import INSTALLED, instructions_of
from graphlab.frontend.inspection.contents import Contents, stored_items

REFLECTIVE = frozenset({"__dict__", "asdict", "attrgetter", "getattr", "setattr", "vars"})
EVERY_PACKAGE = "*"
_STATELESS = {"", "graphlab", "ml_dtypes", "numpy", "scipy", *sys.stdlib_module_names}
"""Packages whose code is never read. Those of their parts that have state are known by name."""
_VALUES = (str, bytes, Number, type(None), type(...), range, slice, Enum, re.Pattern, np.generic, np.dtype, CodeType)
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_INERT = (*_VALUES, *_LOCKS, np.finfo, np.iinfo, logging.Logger, MemberDescriptorType)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_OUTSIDE = tuple(f"{x}." for x in "_contextvars _io datetime io numpy.random os posix secrets time torch uuid".split())  # noqa: SIM905
"""Packages whose results do not follow from their arguments."""
_NUMPY_READERS = {"RandomState", "default_rng", "fromfile", "genfromtxt", "load", "loadtxt"}
_FILE_READERS = {"exists", "open", "read", "read_bytes", "read_text", "readline", "readlines", *_NUMPY_READERS}
_MAKING = ("__init__", "__new__", "__post_init__")
_SHOWING = ("__del__", "__format__", "__repr__", "__str__")
_PARTS = {
    MethodType: ("__self__", "__func__"),
    BuiltinFunctionType: ("__self__",),
    partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}
_CONTAINERS = (tuple, frozenset, dict, list, set, deque)
_DATA_SET, _SAMPLE = 10_000, 100
"""A container with more objects than this is taken for a data set, and only its first few are followed."""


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

    def __init__(
        self, roots: Iterable[tuple[str, Any]], mentioned: Iterable[str] = (), package: str = "", most: float = inf
    ) -> None:
        """``package`` counts as the user's even if it is installed. With ``EVERY_PACKAGE`` all but a few do, and the
        walk ends at the first thing that cannot be watched. It also ends once it has more than ``most`` functions."""
        self.mentioned, self._package, roots, count = set(mentioned), package.partition(".")[0], list(roots), -1
        self._assigned: set[str] = set()
        while count < len(self.mentioned):
            count, waiting = len(self.mentioned), deque(roots)
            self.contents: dict[tuple[int, str], Contents] = {}
            self.named: defaultdict[str, dict[int, Any]] = defaultdict(dict)
            self.functions: dict[int, FunctionType] = {}
            self.arrays: dict[int, np.ndarray] = {}
            self.generators: dict[int, Any] = {}
            self.unknowable: list[str] = []
            """The names of things whose state cannot be watched, such as iterators and the clock."""
            while waiting and not (self.unknowable and package == EVERY_PACKAGE):
                name, thing = waiting.popleft()
                if not issubclass(type(thing), _INERT) and id(thing) not in self.named[name]:
                    self.named[name][id(thing)] = thing
                    waiting += self._parts(name, thing)
                if len(self.functions) > most:
                    return

    def is_used_only_for(self, thing: Any, attributes: Set[str]) -> bool:
        """Whether the code takes one of these attributes wherever it reads a name that ``thing`` goes by."""
        names = {name.lstrip(".:") for name, things in self.named.items() if id(thing) in things}
        uses = set[str]().union(*(self._uses[name] for name in names))
        return bool(uses) and uses <= attributes and "" not in names and self.mentioned.isdisjoint(REFLECTIVE)

    @cached_property
    def _uses(self) -> defaultdict[str, set[str]]:
        uses = defaultdict(set)
        for code in (code for function in self.functions.values() for code in nested(function.__code__)):
            for use, then in pairwise(instructions_of(code)):
                if use.opname.startswith("LOAD") and use.opname != "LOAD_CONST":
                    uses[str(use.argval)].add(then.argval if then.opname in ("LOAD_ATTR", "LOAD_METHOD") else "")
        return uses

    def _is_users(self, thing: Any) -> bool:
        name = str(thing.__globals__.get("__name__")) if type(thing) is FunctionType else _package(thing)
        if (package := name.partition(".")[0]) not in _STATELESS and self._package in (package, EVERY_PACKAGE):
            return True
        if name == "builtins" and isinstance(thing, type):  # So is a class that ``exec`` made.
            return any(type(member) is FunctionType for member in vars(thing).values())
        module = thing if isinstance(thing, ModuleType) else sys.modules.get(name)
        file = getattr(module, "__dict__", {}).get("__file__")
        file = thing.__code__.co_filename if type(thing) is FunctionType else file
        return not (file.startswith(INSTALLED) if file else name in sys.builtin_module_names)

    def _parts(self, name: str, thing: Any) -> Iterator[tuple[str, Any]]:
        kind = type(thing)
        is_code = issubclass(kind, type | ModuleType) or "function" in kind.__name__
        package = _package(thing if is_code else kind)
        if thing is random or (issubclass(kind, _GENERATORS) and kind is not random.SystemRandom):
            self.generators[id(thing)] = thing
        elif self._is_unknowable(thing, package):
            self.unknowable.append(name.lstrip(".:") or kind.__name__)
        elif kind in _PARTS:
            yield from ((name, getattr(thing, part)) for part in _PARTS[kind])
        elif issubclass(kind, np.ndarray):
            self.arrays[id(thing)] = thing
        elif package.startswith("graphlab.") or kind is np.ufunc or (is_code and not self._is_users(thing)):
            yield from ((name, getattr(thing, "__dict__", {}).get(part)) for part in ("__wrapped__", "registry"))
        elif kind is FunctionType:
            yield from self._function(name, thing)
        elif not issubclass(kind, PurePath | io.TextIOBase):
            yield from self._items(name, thing)
            yield from self._attributes(name, thing, is_code or self._is_users(kind))

    def _is_unknowable(self, thing: Any, package: str) -> bool:
        kind = type(thing)
        if issubclass(kind, PurePath | io.TextIOBase):
            is_input = issubclass(kind, io.TextIOBase) and not thing.closed and not thing.writable()
            return is_input or not self.mentioned.isdisjoint(_FILE_READERS)
        if thing is np or (kind is FunctionType and package.startswith("numpy")):
            return not _NUMPY_READERS.isdisjoint(self.mentioned if thing is np else [thing.__name__])
        if issubclass(kind, np.ndarray):
            return bool(thing.dtype.hasobject or (kind is np.memmap and thing.flags.writeable))
        is_foreign = hasattr(kind, "__array__") and not (package.startswith("graphlab.") or self._is_users(kind))
        return (
            is_foreign or f"{package}.".startswith(_OUTSIDE) or hasattr(kind, "__next__") or kind is random.SystemRandom
        )

    def _hold(self, role: str, contents: Contents, is_users: bool = False) -> list[tuple[Any, Any]]:
        contents.assigned = self._assigned if is_users and "setattr" not in self.mentioned else None
        return list(self.contents.setdefault((id(contents.thing), role), contents).held.items())

    def _function(self, name: str, function: FunctionType) -> Iterator[tuple[str, Any]]:
        self.functions[id(function)] = function
        space, codes = function.__globals__, list(nested(function.__code__))
        named = [x for code in codes for x in instructions_of(code) if x.opcode in dis.hasname]
        texts = (item for code in codes for item in code.co_consts if type(item) is str and item.isidentifier())
        self.mentioned.update(texts, (x.argval for x in named))
        self._assigned.update(x.argval for x in named if x.opname.startswith(("STORE", "DELETE")))
        names = {x.argval for x in named if x.opname.endswith(("_GLOBAL", "D_NAME", "T_NAME"))}
        is_seen = names.isdisjoint({"eval", "exec", "globals"})
        names |= set() if is_seen else {key for key in space if key[0] != "_"}
        yield from self._hold("globals", Contents.of_names(function, space, names), is_seen)
        yield from ((key, sys.modules[key]) for key in names - space.keys() if key in sys.modules)  # Imported inside.
        yield from ((key, open) for key in names - space.keys() if key in ("input", "open"))
        for key, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            self.named[key][id(cell)] = cell
            yield from ((key, item) for _, item in self._hold("slots", Contents.of_slots(cell, ["cell_contents"])))
        self._hold("slots", Contents.of_slots(function, ["__code__", "__defaults__"]))
        parameters = [f":{key}" for key in codes[0].co_varnames[: codes[0].co_argcount]]
        yield from zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False)
        yield from ((f":{key}", function.__kwdefaults__) for key in function.__kwdefaults__ or ())
        yield from self._attributes(name, function, True)

    def _items(self, name: str, thing: Any) -> Iterable[tuple[str, Any]]:
        if not isinstance(thing, _CONTAINERS):
            return ()
        held = stored_items(thing) if isinstance(thing, dict) else None
        items = list(thing) if held is None else [*held, *held.values()]
        kinds = {kind for kind in set(map(type, items)) if not issubclass(kind, _INERT)}
        if len(items if held is None else held) > _DATA_SET and kinds:
            self.unknowable.append(name.lstrip(".:"))
            items = [*items[:_SAMPLE], *items[-_SAMPLE:]]
        elif not isinstance(thing, tuple | frozenset):
            self._hold("items", Contents.of_items(thing))
        return [(name, item) for item in items if type(item) in kinds] if kinds else ()

    def _attributes(self, name: str, thing: Any, is_users: bool) -> Iterator[tuple[str, Any]]:
        """A library's code is not read, so all the attributes of its objects count."""
        kind, is_class, found = type(thing), isinstance(thing, type), []
        is_whole = not is_users or not self.mentioned.isdisjoint(REFLECTIVE)
        members = (key for base in kind.__mro__ for key, x in vars(base).items() if type(x) is MemberDescriptorType)
        if slots := [key for key in members if key[:2] != "__"]:
            found += self._hold("slots", Contents.of_slots(thing, slots), not is_whole)
        if hasattr(thing, "__dict__"):
            space, unused = (
                vars(thing),
                (*_SHOWING, *(() if is_class and thing.__name__ in self.mentioned else _MAKING)),
            )
            special = (key for key in space if key[:2] == "__" and key not in unused and callable(space[key]))
            rest = (key for key in space if key[:2] != "__" and is_whole)
            names = self.mentioned.union(special, rest, ["__call__"]) - {"__dict__"}
            found += self._hold("attributes", Contents.of_names(thing, space, names), not is_whole)
        elif not (slots or isinstance(thing, _CONTAINERS) or kind is object or hasattr(kind, "__get__")):
            self.unknowable.append(name.lstrip(".:") or kind.__name__)
        yield from ((name if key[:2] == "__" else f".{key}", item) for key, item in found)
        yield from ((name, base) for base in (thing.__bases__ if is_class else (kind,)))
