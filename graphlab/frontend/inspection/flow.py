"""The way that a value takes through one function, after it has left the graph as a number or a NumPy array."""

from __future__ import annotations

import dis
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

from graphlab.frontend.base.sites import Site
from graphlab.frontend.inspection.expressions import (
    DERIVED,
    HOLDER,
    NULL,
    READERS,
    TEXT,
    UNCHANGED,
    UNKNOWN,
    VALUE,
    Expression,
    Machine,
    can_be_none,
    either,
    holding,
    made_of,
    name_of,
)

_JUMPS = frozenset((*dis.hasjrel, *dis.hasjabs))
_ENDS = ("JUMP_BACKWARD", "JUMP_FORWARD", "RAISE_VARARGS", "RERAISE", "RETURN_CONST", "RETURN_VALUE")
_WRITERS = (".format", "format")
_GIVING = ("BINARY_", "CALL", "CONVERT_VALUE", "FOR_ITER", "FORMAT_", "LOAD_ATTR")
"""The instructions that leave on the stack what the function that they call returns."""


class Passing(NamedTuple):
    """A call that is given the value. Its ``arguments`` are by position or keyword, or ``None`` if that is unknown."""

    function: Expression
    arguments: tuple[tuple[int | str | None, Expression], ...]
    is_statement: bool = False
    is_given: bool = True
    """Otherwise the function gets the value itself, from the array or from a callback."""
    is_caught: bool = False


@dataclass
class Flow:
    tests: dict[tuple[int, bool], Expression] = field(default_factory=dict)
    """What each jump takes, by its offset and by whether a loop has come back to the start by then."""
    assertions: set[int] = field(default_factory=set)
    operations: set[Hashable] = field(default_factory=set)
    """The ``span`` of each instruction that takes it."""
    stores: set[tuple[frozenset[str], Expression]] = field(default_factory=set)
    """The names that it is kept under, with what each holds then. Where there is none, it is lost."""
    calls: set[Passing] = field(default_factory=set)
    choices: set[str] = field(default_factory=set)
    """The names of the containers that it indexes."""
    returned: Expression | None = None
    reads_shape: bool = False

    def lose(self) -> None:
        self.stores.add((frozenset(), DERIVED))


@lru_cache(maxsize=256)
def listing(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _index(code: CodeType, offset: int) -> int:
    instructions = listing(code)
    index = bisect_right(instructions, offset, key=lambda instruction: instruction.offset) - 1
    while instructions[index].opname in ("PRECALL", "EXTENDED_ARG"):
        index += 1
    return index


def span(site: Site) -> tuple[Hashable, ...]:
    """What identifies an instruction, however much of its file was compiled with it."""
    instruction = listing(site[0])[_index(*site)]
    return site[0].co_filename, instruction.opname, instruction.positions


@lru_cache(maxsize=256)
def _handlers(code: CodeType) -> dict[int, int]:
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return {offset: entry.target for entry in entries for offset in range(entry.start, entry.end)}


def block(code: CodeType, entered: int | None) -> Iterator[dis.Instruction]:
    """The instructions in the ``with`` statement that was ``entered`` at an offset; all of them if there is none."""
    instructions, handlers, first = listing(code), _handlers(code), _index(code, entered or 0)
    is_with = entered is not None and {"BEFORE_WITH", "LOAD_SPECIAL"} & {
        x.opname for x in instructions[first - 1 : first + 1]
    }
    for instruction in instructions:
        offset: int | None = instruction.offset
        while is_with and offset is not None and offset != handlers.get(instructions[first + 1].offset):
            offset = handlers.get(offset)
        if offset is not None:
            yield instruction


def _for_caller(returned: Expression) -> Expression:
    parts = tuple(map(_for_caller, returned.parts))
    return returned._replace(parts=parts, returns=returned.returns + (returned.kind == "name"))


def flow_after(site: Site, given: Expression | None, stored: Mapping[str, Expression], entered: int | None) -> Flow:
    """From the instruction that reads the array, or is ``given`` what a function made of it, to the block's end."""
    code, instructions, flow = site[0], listing(site[0]), Flow()
    machine, origin = Machine(code, stored), _index(*site)
    first, taken = origin, None
    while first and not instructions[first].is_jump_target and instructions[first - 1].opcode not in _JUMPS:
        first -= 1
    for instruction in instructions[first : origin + 1]:
        taken = machine.step(instruction)
    if not instructions[origin].opname.startswith(_GIVING):
        if given is not UNKNOWN:
            flow.lose()
        return _spread(flow, machine, origin + 1, origin, entered)
    function, *arguments = [item for item in taken or () if item != NULL] or [UNKNOWN]
    if not given and (instructions[origin].opname.startswith(("CONVERT", "FORMAT")) or name_of(function) in _WRITERS):
        given = TEXT
    elif name_of(function) in READERS:
        given = given or VALUE
    elif not given and instructions[origin].opname.startswith("CALL"):
        given = made_of("call", None, function, VALUE) if len(arguments) == 1 else DERIVED
    if given is not UNKNOWN and instructions[origin].opname.startswith("CALL") and name_of(function) not in READERS:
        others = tuple((None, item) for item in arguments if not item.depends)  # As with ``sort(key=...)``.
        flow.calls.add(Passing(function, others, instructions[origin + 1].opname == "POP_TOP", is_given=False))
    machine.stack[-1:] = [given or DERIVED]
    return _spread(flow, machine, origin + 1, origin, entered)


def flow_through(code: CodeType, parameters: Mapping[str, Expression], stored: Mapping[str, Expression]) -> Flow:
    return _spread(Flow(), Machine(code, stored, [], dict(parameters)), 0, None, None)


def _spread(flow: Flow, machine: Machine, start: int, origin: int | None, entered: int | None) -> Flow:
    code, waiting, met = machine.code, [(start, False, machine)], dict[tuple[int, bool], Machine]()
    instructions, handlers = listing(code), _handlers(code)
    inside = {instruction.offset for instruction in block(code, entered)}
    while waiting:
        start, is_again, machine = waiting.pop()
        before = met.get((start, is_again))
        met[start, is_again] = machine = machine.joined(before or machine)
        machine = machine.copy()
        for index in range(start, len(instructions)) if machine != before and machine.holds_value else ():
            instruction = instructions[index]
            if instruction.offset not in inside and instruction.opname.startswith(("CALL", "WITH_")):
                break
            if (index == origin and not is_again) or (index > start and instruction.is_jump_target):
                waiting.append((index, is_again or index == origin, machine))
                break
            if instruction.offset in handlers and instruction.opname.startswith(_GIVING):
                caught = Machine(code, machine.stored, [], dict(machine.variables))
                waiting.append((_index(code, handlers[instruction.offset]), is_again, caught))
            if instruction.opcode in _JUMPS:
                target, jumped = _index(code, instruction.argval), machine.copy()
                top = (machine.stack or [UNKNOWN])[-1]
                flow.reads_shape |= instruction.opname == "FOR_ITER" and top.kind in UNCHANGED
                if _decides(instruction.opname, top):
                    flow.tests[instruction.offset, is_again] = DERIVED if instruction.opname == "FOR_ITER" else top
                    if _is_assertion(instructions[target], *instructions[index + 1 : index + 3]):
                        flow.assertions.add(instruction.offset)
                jumped.step(instruction, jumps=True)
                waiting.append((target, is_again, jumped))
            _advance(flow, machine, index, _is_caught(code, instruction.offset, inside))
            if instruction.opname.startswith(_ENDS):
                break
    return flow


def _is_caught(code: CodeType, offset: int, inside: set[int]) -> bool:
    """Whether an ``except`` clause other than one for Ctrl-C lies around it, so that an error is a branch too."""
    while (offset := _handlers(code).get(offset, -1)) in inside:
        clause = listing(code)[(index := _index(code, offset)) : index + 9]
        names = [instruction.opname for instruction in clause]
        is_clause = names[:2] == ["PUSH_EXC_INFO", "POP_TOP"] or (
            names[0] == "PUSH_EXC_INFO" and "CHECK_EXC_MATCH" in names
        )
        if is_clause and clause[1].argval != "KeyboardInterrupt":
            return True
    return False


def _decides(jump: str, top: Expression) -> bool:
    if jump.endswith("NONE"):
        return can_be_none(top)
    harmless = ("holder", "tuple", *(UNCHANGED if jump == "FOR_ITER" else ("text",)))
    return top.depends and top.kind not in harmless and not jump.startswith(_ENDS)


def _is_assertion(*following: dis.Instruction) -> bool:
    return any(
        x.opname == "LOAD_ASSERTION_ERROR" or (x.opname, x.arg) == ("LOAD_COMMON_CONSTANT", 0) for x in following
    )


def _advance(flow: Flow, machine: Machine, index: int, is_caught: bool) -> None:
    """Take a step, and note what it does with the value."""
    code, instructions = machine.code, listing(machine.code)
    name, argument = instructions[index].opname, instructions[index].argval
    taken = machine.step(instructions[index])
    if taken is None and any(item.depends for item in machine.stack):
        flow.lose()
    if not taken or not any(item.depends for item in taken):
        return
    flow.operations.add(span((code, instructions[index].offset)))
    flow.reads_shape |= argument in ("shape", "size") or any(name_of(item) == "len" for item in taken)
    if name in ("RETURN_VALUE", "YIELD_VALUE"):
        returned = _for_caller(taken[0]) if name == "RETURN_VALUE" else HOLDER if code.co_name[0] == "<" else DERIVED
        flow.returned = either(returned, flow.returned or returned)
        machine.stack[-1:] = [UNKNOWN]
    elif name in ("STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"):
        flow.stores.add((frozenset([argument if machine.borrows(name, argument) else f"^{argument}"]), taken[0]))
    elif name == "STORE_ATTR":
        flow.stores.add((frozenset([f".{argument}"]), taken[0] if taken[0].depends else DERIVED))
    elif name == "STORE_SUBSCR" and [item.kind for item in taken if item.depends] == ["holder"] and taken[1].depends:
        pass  # Something else goes in beside the value.
    elif name in ("STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"):
        container, *keys = taken[name != "DELETE_SUBSCR" :]
        held = holding(keys[:1], [DERIVED]) if not any(key.depends for key in keys) else DERIVED
        flow.stores.add((container.homes, held if container.kind != "operator" else held._replace(detail=None)))
    elif name == "RAISE_VARARGS" and is_caught:
        flow.lose()
    elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
        function, *arguments = (item for item in taken if item != NULL)
        places = _keys(code, instructions[max(index - 2, 0) : index + 1], arguments)
        is_statement = instructions[index + 1].opname == "POP_TOP"
        if any(item.depends for item in arguments):
            flow.calls.add(
                Passing(function, tuple(zip(places, arguments, strict=False)), is_statement, True, is_caught)
            )
    elif name.startswith(("BINARY_", "COMPARE_OP", "CONTAINS_OP")):  # An operand's class may be the user's.
        flow.calls.add(Passing(Expression("attribute", "operator"), tuple((None, item) for item in taken)))
        if is_caught and machine.stack[-1].detail in ("/", "//", "%", "**", "[]"):
            flow.lose()
        if name == "BINARY_OP" and instructions[index].argrepr.endswith("=") and taken[1].depends:
            flow.stores.add((frozenset(f"+{home}" for home in taken[0].homes) | {"+"}, DERIVED))
        elif machine.stack[-1].detail == "[]" and not taken[0].depends:
            flow.choices |= taken[0].homes


def _keys(code: CodeType, last: list[dis.Instruction], arguments: list[Expression]) -> Iterable[Any]:
    """The position or keyword of each of a call's arguments."""
    if last[-1].opname == "CALL_FUNCTION_EX":
        return [None] * len(arguments)
    keywords = next((code.co_consts[x.arg or 0] for x in last if x.opname == "KW_NAMES"), ())
    if last[-2].opname.startswith("CALL"):
        keywords = ()
    if last[-1].opname == "CALL_KW":
        keywords = arguments.pop().detail
    return [*range(len(arguments) - len(keywords)), *keywords]
