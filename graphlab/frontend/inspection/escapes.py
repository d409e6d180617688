"""Where a value goes after it has left the graph as a Python number or a NumPy array, read from the user's bytecode.

It is followed through expressions, variables and returns, but not into other functions or what it is stored in.
"""

from __future__ import annotations

import ast
import dis
import linecache
import warnings
from bisect import bisect_right
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType, FrameType

from graphlab.frontend.base.sites import LIBRARIES, Site
from graphlab.frontend.inspection.expressions import DERIVED, UNKNOWN, VALUE, Expression, Machine, either, made_of

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_ENDS = ("JUMP_BACKWARD", "JUMP_FORWARD", "RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE")
_READERS = ("asnumpy", "asscalar", "item")


@dataclass
class Flow:
    """The value's way through one function."""

    tests: dict[tuple[int, bool], Expression] = field(default_factory=dict)
    """What each jump or ``range`` takes, by its offset and by whether a loop has come back to the start by then."""
    operations: set[Hashable] = field(default_factory=set)
    """The ``span`` of each instruction that takes it."""
    returned: Expression | None = None
    is_lost: bool = False
    """Whether it also goes where it cannot be followed."""


def flows(frame: FrameType, homes: Sequence[FrameType | None]) -> list[tuple[FrameType, Flow]]:
    """The flow of what ``frame`` is now computing, and then in each caller that it is returned to, up to a home."""
    found: list[tuple[FrameType, Flow]] = []
    returned = None
    while True:
        site = frame.f_code, frame.f_lasti
        if frame.f_code.co_name == "<module>" and frame not in homes:
            site = _in_whole_cell(frame.f_code.co_filename, *site)
        found.append((frame, _flow(*site, returned)))
        returned = found[-1][1].returned
        if (
            not returned
            or frame is homes[0]
            or not frame.f_back
            or frame.f_back.f_code.co_filename.startswith(LIBRARIES)
        ):
            return found
        frame = frame.f_back


@lru_cache(maxsize=64)
def _listing(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _index(code: CodeType, offset: int) -> int:
    instructions = _listing(code)
    index = bisect_right(instructions, offset, key=lambda instruction: instruction.offset) - 1
    while instructions[index].opname in ("PRECALL", "EXTENDED_ARG"):
        index += 1
    return index


def instruction_at(site: Site) -> dis.Instruction:
    return _listing(site[0])[_index(*site)]


def span(instruction: dis.Instruction) -> Hashable:
    """What identifies an instruction in its file, however much of that was compiled with it."""
    return instruction.opname, instruction.positions


@lru_cache(maxsize=1024)
def _in_whole_cell(file: str, code: CodeType, offset: int) -> Site:
    """IPython compiles each statement of a cell apart, but a variable takes the value on to the next."""
    wanted = span(instruction_at((code, offset)))
    try:
        with warnings.catch_warnings(action="ignore"):
            cell = compile("".join(linecache.getlines(file)), file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, True)
    except (SyntaxError, ValueError):
        return code, offset
    return next(((cell, item.offset) for item in _listing(cell) if span(item) == wanted), (code, offset))


def _taken_out(call: Expression) -> Expression:
    """What the call that reads the array gives, in terms of its value."""
    function, *arguments = call.parts if call.kind == "call" else (UNKNOWN,)
    if function.detail in _READERS or (function.kind == "name" and function.detail in ("float", "int")):
        return VALUE
    return made_of("call", None, function, VALUE) if len(arguments) == 1 else DERIVED


def _for_caller(returned: Expression) -> Expression:
    parts = tuple(map(_for_caller, returned.parts))
    return returned._replace(parts=parts, returns=returned.returns + (returned.kind == "name"))


@lru_cache(maxsize=1024)
def _flow(code: CodeType, offset: int, given: Expression | None) -> Flow:
    instructions, flow, machine = _listing(code), Flow(), Machine()
    origin = first = _index(code, offset)
    while first and not instructions[first].is_jump_target and instructions[first - 1].opcode not in _JUMPS:
        first -= 1
    for instruction in instructions[first : origin + 1]:
        machine.step(instruction)
    if not machine.stack or instructions[origin].opname.startswith("STORE"):
        return Flow(is_lost=True)
    waiting = [(origin + 1, False, Machine([*machine.stack[:-1], given or _taken_out(machine.stack[-1])]))]
    met: dict[tuple[int, bool], Machine] = {}
    while waiting:
        start, is_again, machine = waiting.pop()
        if not machine.holds_value:
            continue
        before = met.get((start, is_again))
        met[start, is_again] = machine = machine.joined(before or machine)
        if machine == before:
            continue
        machine = machine.copy()
        for index in range(start, len(instructions)):
            instruction = instructions[index]
            if index == origin and not is_again:
                waiting.append((index, True, machine))
                break
            if index > start and instruction.is_jump_target:
                waiting.append((index, is_again, machine))
                break
            if instruction.opcode in _JUMPS:
                target, jumped = _index(code, instruction.argval), machine.copy()
                is_assert = "LOAD_ASSERTION_ERROR" in (
                    item.opname for item in (instructions[target], *instructions[index + 1 : index + 2])
                )
                if instruction.opname.endswith(("IF_FALSE", "IF_TRUE", "_OR_POP")) and not is_assert:
                    _note_test(flow, (instruction.offset, is_again), machine.stack[-1] if machine.stack else UNKNOWN)
                jumped.step(instruction, jumps=True)
                waiting.append((target, is_again, jumped))
            _advance(flow, machine, instruction, is_again)
            if instruction.opname.startswith(_ENDS):
                break
    return flow


def _note_test(flow: Flow, key: tuple[int, bool], test: Expression) -> None:
    if test.depends:
        flow.tests[key] = test


def _advance(flow: Flow, machine: Machine, instruction: dis.Instruction, is_again: bool) -> None:
    taken, is_lost = machine.step(instruction)
    flow.is_lost |= is_lost
    if any(item.depends for item in taken):
        flow.operations.add(span(instruction))
        if instruction.opname == "RETURN_VALUE":
            returned = _for_caller(taken[0])
            flow.returned = either(returned, flow.returned or returned)
        elif taken[0] == Expression("name", "range"):
            _note_test(flow, (instruction.offset, is_again), DERIVED)
