"""Where a value goes in all the user's code: into callers, into the functions it is given to, and wherever it is kept.

Objects are told apart by their names alone, which may find a use that is not there. What cannot be followed is lost.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import re
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from math import inf
from types import CellType, CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from graphlab.frontend.base.sites import INSTALLED, LIBRARIES, Site
from graphlab.frontend.inspection.expressions import DERIVED, HOLDER, UNKNOWN, Expression, either, made_of, name_of
from graphlab.frontend.inspection.flow import Flow, Passing, block, flow_after, flow_through, listing, span
from graphlab.frontend.inspection.reach import REFLECTIVE, Reach, nested

_LOGGING = re.compile(
    r"print|isinstance|type|float|int|round|str|repr|format|len"
    r"|\.(add_(scalars?|histogram|text)|debug|error|format|info|set_(description|postfix)(_str)?|warning|write\w*)"
)
"""The functions of libraries that keep nothing of the value for the program to read, and do not fail on it."""
_CHOOSING = ("max", "min", "next", "sorted", ".choice", ".get", ".pop")
_MUTATORS = (".add", ".append", ".extend", ".insert", ".pop", ".send", ".setdefault", ".update")
IN_LIBRARY = "a library's code"
"""Stands for the spans that are not read."""
_MOST_OF_A_LIBRARY = 200
"""A value that a library reads is lost if it could reach more functions than this, as in a trainer's loop."""


def frames_up_to(frame: FrameType, home: FrameType | None) -> list[FrameType]:
    frames = [frame]
    while frames[-1] is not home and frames[-1].f_back:
        frames.append(frames[-1].f_back)
    return frames


def _in_whole_cell(frame: FrameType) -> Site:
    """IPython compiles each statement of a cell apart, but a variable takes the value on to the next."""
    site, file = (frame.f_code, frame.f_lasti), frame.f_code.co_filename
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        cell = compile("".join(linecache.getlines(file)), file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
        return next(((cell, x.offset) for x in listing(cell) if span((cell, x.offset)) == span(site)), site)
    return site


def _bare(held: Expression) -> Expression:
    """What can be said of it in another function."""
    if held.depends and held.kind in ("tuple", "function"):
        return made_of(held.kind, None, *map(_bare, held.parts))
    kind = held.kind if held.kind in ("holder", "text", "value", "perhaps") else "unknown"
    return Expression(kind, held.detail if kind == "holder" else None, depends=held.depends)


class Fate:
    """What becomes of the value that the first of ``frames`` is reading. The last ``entered`` a recording at an offset.

    ``tests`` are the branches on it, each with the number of its frame, or ``None`` in a function that is yet to be
    called, and with whether it is an assertion. ``operations`` are the spans of the instructions that take it.
    """

    def __init__(self, frames: Sequence[FrameType], entered: int | None) -> None:
        self.is_lost = self.is_returned = self.reads_shape = False
        self.tests: dict[Hashable, tuple[Expression, int | None, bool]] = {}
        self.operations: set[Hashable] = set()
        self._package = str(frames[0].f_globals.get("__name__", ""))
        self._frames = [
            (number, frame, entered if frame is frames[-1] else None)
            for number, frame in enumerate(frames)
            if self._is_users(frame) or not number
        ]
        self._sites = [
            _in_whole_cell(frame)
            if frame.f_code.co_name == "<module>" and at is None
            else (frame.f_code, frame.f_lasti)
            for _, frame, at in self._frames
        ]
        self._stored: dict[str, Expression] = {}
        self._parameters: defaultdict[CodeType, dict[str, Expression]] = defaultdict(dict)
        before = None
        while not self.is_lost and before != (now := (dict(self._stored), [*map(dict, self._parameters.values())])):
            before = now
            self._follow()
        self.is_lost |= bool(self._stored) and entered is None  # Cells that are yet to run may read it.
        del self._frames
        vars(self).pop("_reach", None)

    def _is_users(self, frame: FrameType) -> bool:
        file, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
        return not file.startswith(LIBRARIES if package == self._package.partition(".")[0] else INSTALLED)

    @cached_property
    def _reach(self) -> Reach:
        roots, self._inner = [], []
        mentioned = set[str]()
        for (_, frame, entered), (code, _) in zip(self._frames, self._sites, strict=True):
            used = [item.argval for item in block(code, entered)]
            inner = [x for item in used if isinstance(item, CodeType) for x in nested(item)]
            names = {x for item in used for x in (item if type(item) is tuple else (item,)) if type(x) is str}
            names.update(*(x.co_names for x in inner))
            variables = {**frame.f_globals, **frame.f_locals}
            roots += [(f":{x}" if x in code.co_varnames else x, variables[x]) for x in names & variables.keys()]
            roots += [(x, variables[x]) for x in code.co_cellvars if x in variables]
            self._inner += inner
            mentioned |= names
        most = _MOST_OF_A_LIBRARY if self._sites[0][0].co_filename.startswith(INSTALLED) else inf
        reach = Reach(roots, mentioned, self._package, most)
        self.is_lost |= (is_too_large := len(reach.functions) > most)
        return Reach(()) if is_too_large else reach

    def _things(self, homes: Iterable[str]) -> list[Any]:
        return [thing for home in homes for thing in self._reach.named.get(home, {}).values()]

    def _codes(self, homes: frozenset[str]) -> list[CodeType]:
        functions = (thing for thing in self._things(homes) if id(thing) in self._reach.functions)
        inner = (code for code in self._all_codes if code.co_name in homes or f":{code.co_name}" in homes)
        return [*(function.__code__ for function in functions), *inner]

    @cached_property
    def _all_codes(self) -> list[CodeType]:
        return [*(x for function in self._reach.functions.values() for x in nested(function.__code__)), *self._inner]

    def _follow(self) -> None:
        given, last = None, -1
        for (number, _, entered), site in zip(self._frames, self._sites, strict=True):
            self.is_lost |= given is not None and number > last + 1  # It is returned to a library.
            flow = flow_after(site, given or (UNKNOWN if number else None), self._stored, entered)
            self._take(flow, site[0], number)
            given, last = flow.returned, number
            if given and site[0].co_flags & inspect.CO_GENERATOR and site[0].co_name[0] != "<":  # Who else resumes it?
                self.is_lost |= not any("FOR_ITER" in span(x) for x in self._sites[self._sites.index(site) + 1 :][:1])
        self.is_returned = given is not None
        names = {name.lstrip(".:^") for name in self._stored}
        for code in self._all_codes if names or self._parameters else ():
            mentioned = (*code.co_names, *code.co_varnames, *code.co_freevars, *(x.co_name for x in nested(code)))
            if code in self._parameters or not names.isdisjoint(mentioned):
                flow = flow_through(code, self._parameters.get(code, {}), self._stored)
                self._take(flow, code, None)
                result = HOLDER if code.co_flags & inspect.CO_GENERATOR else flow.returned or UNKNOWN
                for name in self._names_of(code) if flow.returned else ():
                    self._keep(self._stored, name, made_of("function", None, result))
        unseen = ["eval", "globals", "locals"] * bool(names)
        if any(name[:1] == "." for name in self._stored):
            unseen += [*REFLECTIVE, ".__dict__", ".asdict", ".attrgetter"]
        for name in unseen:
            self._keep(self._stored, name, DERIVED)

    def _names_of(self, code: CodeType) -> Iterator[str]:
        yield code.co_name
        for name, things in self._reach.named.items():
            if any(type(thing) is FunctionType and thing.__code__ is code for thing in things.values()):
                yield name

    def _take(self, flow: Flow, code: CodeType, number: int | None) -> None:
        self.operations |= flow.operations
        self.reads_shape |= flow.reads_shape
        for (offset, is_again), test in flow.tests.items():
            self.tests[code, number, offset, is_again] = test, number, offset in flow.assertions
        for homes, held in flow.stores:
            self._store(homes, held)
        for call in flow.calls:
            self._pass(call)
        self._choose(flow.choices)

    def _choose(self, homes: Iterable[str]) -> None:
        """Among arrays, which may be outputs without another operator being called."""
        things = self._things(homes)
        is_among = any(isinstance(thing, dict | list | tuple) for thing in things)
        self.is_lost |= is_among and any(hasattr(thing, "_as_feed") for thing in things)

    def _keep(self, places: dict[str, Expression], name: str, held: Expression) -> None:
        places[name] = either(_bare(held), places.get(name, UNKNOWN))

    def _store(self, homes: frozenset[str], held: Expression) -> None:
        """Under these names and all others that the same objects have. After ``+=``, only those objects change."""
        self.is_lost |= not homes or not homes.isdisjoint((".__dict__", "globals", "vars"))
        for home in homes:
            things = self._things([home.lstrip("+")]) if home[0] != "^" else []
            changed = {id(x) for x in things if not isinstance(x, type | ModuleType | FunctionType | CellType)}
            aliases = (name for name, others in self._reach.named.items() if not changed.isdisjoint(others))
            for name in (*aliases, *([] if home[0] == "+" else [home])) if things else [home] * (home[0] != "+"):
                is_nested = held.kind == "holder" and sum(isinstance(x, dict | list) for x in self._things([name])) > 1
                self._keep(self._stored, name, held._replace(detail=None) if is_nested else held)

    def _pass(self, call: Passing) -> None:
        function, name = call.function, name_of(call.function)
        others = frozenset[str]().union(*(argument.homes for _, argument in call.arguments if not argument.depends))
        if name == ".operator" and not others:
            return
        if codes := self._codes(function.homes):
            is_shifted = any(type(x) is partial for x in self._things(function.homes)) or ":self" in others
            for code in codes:
                self._enter(code, [(None if is_shifted else key, argument) for key, argument in call.arguments])
            owners = self._things(home for part in function.parts for home in part.homes)
            if name not in _MUTATORS or (owners and not any(isinstance(x, dict | list | set) for x in owners)):
                return
        if _LOGGING.fullmatch(name):
            return
        if name != ".operator":
            self.operations.add(IN_LIBRARY)
        self.is_lost |= call.is_caught and name not in (".append", "max", "min")
        if name in _CHOOSING:
            self._choose(others.union(*(part.homes for part in function.parts)))
        for code in self._codes(others) if call.is_given else ():  # A library may call back.
            self._enter(code, [(None, DERIVED)])
        is_known = name.startswith(".") or any(x[0] == "." or hasattr(builtins, x) for x in function.homes)
        is_known = is_known or bool(self._things(function.homes)) or not call.is_given
        self.is_lost |= "setattr" in function.homes or not is_known
        if call.is_statement or name in _MUTATORS:
            written = [argument.homes for key, argument in call.arguments if key in (0, "out") and not argument.depends]
            receivers = [part.homes for part in function.parts] if function.kind == "attribute" else [function.homes]
            for homes in (*receivers, *filter(None, written)):
                self._store(homes, HOLDER if name in (".append", ".setdefault", ".update") else DERIVED)

    def _enter(self, code: CodeType, arguments: Sequence[tuple[int | str | None, Expression]]) -> None:
        names, *rest = inspect.getargs(code)
        shifts = (
            (1,) if names[:1] in (["self"], ["cls"]) else (0, 1) if "." in code.co_qualname.split(">.")[-1] else (0,)
        )
        for key, argument in arguments:
            positions = [key + shift for shift in shifts] if isinstance(key, int) else []
            taking = [key] if key in names else [names[x] for x in positions if x < code.co_argcount]
            for name in taking or [*filter(None, rest), *(names if key is None else ())]:
                if argument.depends:
                    self._keep(self._parameters[code], name, argument if taking else DERIVED)
                elif f":{name}" in self._stored:  # The function puts the value into this argument.
                    self._store(argument.homes | {"+"}, self._stored[f":{name}"])
