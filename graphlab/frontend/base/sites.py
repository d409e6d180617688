"""Where in the user's code a call was made, and what the user calls its inputs and results."""

from __future__ import annotations

import contextlib
import dis
import os
import sys
import sysconfig
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, TypeAlias

import numpy as np

from graphlab.ir.errors import GraphlabError
from graphlab.ir.source import Source

Site: TypeAlias = tuple[CodeType, int]
"""A code object and an offset in it. They become a line and a name only when asked for."""
_RETURNED = ("return",)
_PACKAGES = (str(Path(__file__).parents[2]), str(Path(np.__file__).parent))
LIBRARIES = (*(folder + os.sep for folder in _PACKAGES), contextlib.__file__)
INSTALLED = (*LIBRARIES, "<frozen", *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")
_PASSED_OVER = ("COPY", "EXTENDED_ARG", "NOP")
_MOST_MEMBERS = 1000


def user_frame() -> FrameType:
    """The innermost frame that is not graphlab's or NumPy's."""
    frame = sys._getframe(2)
    while frame.f_code.co_filename.startswith(LIBRARIES) and frame.f_back:
        frame = frame.f_back
    return frame


def user_site() -> Site:
    frame = user_frame()
    return frame.f_code, frame.f_lasti


def source_of(site: Site | Source | None) -> Source | None:
    return _describe(site[0].co_filename, *site)[0] if isinstance(site, tuple) else site


def located(kind: type[GraphlabError], message: str) -> GraphlabError:
    """An error about the user's call, where there is no node to blame."""
    source = source_of(user_site())
    return kind(f"{message}\n  {source}:\n    {source.text}" if source else message)


def assigned_names(site: Site | Source | None, caller: Site | None = None) -> tuple[str, ...]:
    """The variables that the result of the expression at ``site`` is assigned to: several if it is unpacked."""
    names = _describe(site[0].co_filename, *site)[1] if isinstance(site, tuple) else ()
    if names is not _RETURNED:
        return names
    return () if caller is None or caller[0].co_filename.startswith(LIBRARIES) else assigned_names(caller)


def operation_at(site: Site) -> str:
    """The name of the instruction, such as ``"BINARY_OP"`` for one of Python's operators."""
    return dis.opname[site[0].co_code[site[1]]]


@lru_cache(maxsize=64)
def instructions_of(code: CodeType) -> list[dis.Instruction]:
    return [instruction for instruction in dis.get_instructions(code) if instruction.opname not in _PASSED_OVER]


@lru_cache(maxsize=4096)
def _describe(file: str, code: CodeType, offset: int) -> tuple[Source, tuple[str, ...]]:
    """Equal code objects may come from different files, so the file is part of the key."""
    instructions = instructions_of(code)
    after = bisect_right(instructions, offset, key=lambda instruction: instruction.offset)
    current = instructions[after - 1]
    line = (current.positions and current.positions.lineno) or code.co_firstlineno
    after += current.opname == "PRECALL"
    return Source(file, line, offset=instructions[after - 1].offset), _stored_names(instructions, after)


def _stored_names(instructions: list[dis.Instruction], start: int) -> tuple[str, ...]:
    names: list[str] = []
    expected = 1
    for position in range(start, len(instructions)):
        instruction = instructions[position]
        if instruction.opname == "RETURN_VALUE" and position == start:
            return _RETURNED
        if instruction.opname == "UNPACK_SEQUENCE":
            expected += instruction.argval - 1
        elif instruction.opname == "STORE_FAST_STORE_FAST":
            names += instruction.argval
        elif instruction.opname.startswith(_STORES):
            names.append(instruction.argval if isinstance(instruction.argval, str) else instruction.argval[0])
        elif not (instruction.opname.startswith("LOAD_") and instructions[position + 1].opname == "STORE_ATTR"):
            break
        if len(names) >= expected:
            return tuple("" if name == "_" else name for name in names[:expected])
    return ()


def variable_holding(thing: object, home: FrameType | None = None, part: Callable[[Any], Any] | None = None) -> str:
    """The name of a variable that is ``thing``, or has it as its ``part``: in ``home``, or else near the call."""
    frame = user_frame()
    frames = [other for other in (home, frame, frame.f_back) if other is not None]
    variables = chain.from_iterable(list(space.items()) for f in frames for space in (f.f_locals, f.f_globals))
    members = chain.from_iterable(_members(name, held) for name, held in list(frame.f_locals.items()))
    holders = (name for name, held in chain(variables, members) if (part(held) if part else held) is thing)
    return next((name for name in holders if name[:1] not in "_.@"), "")


def _members(name: str, holder: object) -> Iterator[tuple[str, object]]:
    """What a dictionary, a list or ``self`` holds, under the names that the user would give it."""
    if name == "self":
        holder = getattr(holder, "__dict__", None)
    if isinstance(holder, dict):
        yield from ((key, held) for key, held in list(islice(holder.items(), _MOST_MEMBERS)) if isinstance(key, str))
    elif isinstance(holder, list | tuple):
        yield from ((f"{name}{index}", held) for index, held in enumerate(holder[:_MOST_MEMBERS]))
