"""What bytecode makes of one value: Python's stack machine, run on expressions in place of objects."""

from __future__ import annotations

import dis
import sys
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple


class Expression(NamedTuple):
    kind: str
    detail: Any = None
    parts: tuple[Expression, ...] = ()
    depends: bool = False
    """Whether the value that is followed goes into it."""
    size: int = 1
    returns: int = 0
    """For a name, how many functions have returned since it was read."""


UNKNOWN, DERIVED = Expression("unknown"), Expression("unknown", depends=True)
VALUE, PERHAPS_VALUE = Expression("value", depends=True), Expression("perhaps", depends=True)
_NULL = Expression("null")
_LARGEST = 64
_VARIABLES = ("FAST", "NAME", "GLOBAL", "DEREF")
_LOADS, _STORES = (tuple(f"{verb}_{kind}" for kind in _VARIABLES) for verb in ("LOAD", "STORE"))
_IDLE = ("COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL", "NOP", "NOT_TAKEN", "PRECALL", "RESUME", "TO_BOOL")
_GIVE_NOTHING = ("DELETE_", "DICT_", "END_FOR", "JUMP", "LIST_A", "LIST_E", "MAP_ADD", "POP_", "RETURN", "STORE_")
_GIVE_UNRELATED = ("BUILD_CONST_KEY_MAP", "BUILD_MAP", "CONVERT_VALUE", "FORMAT_", "IS_OP")
_TYPE_ATTRIBUTES = ("dtype", "ndim", "shape", "size")
_UNRELATED_CALLS = ("format", "isinstance", "len", "print", "repr", "str", "type")
_NUMERIC_CALLS = ("abs", "float", "int", "max", "min", "round")


def made_of(kind: str, detail: Any, *parts: Expression) -> Expression:
    depends, size = any(part.depends for part in parts), 1 + sum(part.size for part in parts)
    if kind == "unknown" or size > _LARGEST:
        return DERIVED if depends else UNKNOWN
    return Expression(kind, detail, parts, depends, size)


def either(one: Expression, other: Expression) -> Expression:
    if one == other:
        return one
    if all(side in (VALUE, PERHAPS_VALUE) for side in (one, other) if side.depends) and (one.depends or other.depends):
        return PERHAPS_VALUE
    return made_of("unknown", None, one, other)


@dataclass
class Machine:
    """Under the ``stack`` all is unknown. A variable that has not been stored is as it was at the start."""

    stack: list[Expression] = field(default_factory=list)
    variables: dict[str, Expression] = field(default_factory=dict)
    has_keywords: bool = False

    def copy(self) -> Machine:
        return Machine(list(self.stack), dict(self.variables))

    def joined(self, other: Machine) -> Machine:
        """What holds whichever of the two ways led here."""
        stack = [either(*pair) for pair in zip_longest(self.stack[::-1], other.stack[::-1], fillvalue=UNKNOWN)]
        while stack and stack[-1] == UNKNOWN:
            stack.pop()
        names = self.variables | other.variables
        return Machine(stack[::-1], {name: either(self._load(name), other._load(name)) for name in names})

    @property
    def holds_value(self) -> bool:
        return any(item.depends for item in (*self.stack, *self.variables.values()))

    def _load(self, name: str) -> Expression:
        return self.variables.get(name) or Expression("name", name)

    def _pop(self, count: int) -> list[Expression]:
        return [self.stack.pop() if self.stack else UNKNOWN for _ in range(count)][::-1]

    def step(self, instruction: dis.Instruction, jumps: bool = False) -> tuple[list[Expression], bool]:
        """Gives what the instruction took, and whether it put the value where it cannot be followed."""
        name, argument = instruction.opname, instruction.argval
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)
        if name.startswith(_LOADS + _STORES):
            return [], self._move(name, argument if isinstance(argument, tuple) else (argument,), effect)
        if name == "KW_NAMES":
            self.has_keywords = True
        elif name in ("COPY", "SWAP"):
            first, *rest = self._pop(argument)
            self.stack += [first, *rest, first] if name == "COPY" else [rest[-1], *rest[:-1], first]
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "PUSH_NULL"):
            self.stack.append(_NULL if name == "PUSH_NULL" else Expression("constant", argument))
        elif name in ("CALL", "CALL_KW"):
            return self._call(self._pop(argument + 2 + (name == "CALL_KW")), name == "CALL_KW")
        elif name.startswith(_GIVE_NOTHING):
            taken = self._pop(-effect)
            return taken, not name.startswith(("POP_", "RETURN")) and any(item.depends for item in taken)
        elif name.startswith("LOAD_") and not name.endswith(("ATTR", "METHOD")):
            self.stack += [UNKNOWN] * effect
        elif name not in _IDLE:
            taken = self._pop(max(1 - effect, not name.startswith("BUILD_")))
            self.stack += _results(instruction, taken, len(taken) + effect)
            return taken, name.startswith(("BUILD_", "CALL", "YIELD")) and any(item.depends for item in taken)
        return [], False

    def _move(self, operation: str, names: tuple[str, ...], effect: int) -> bool:
        is_shared = False
        for verb, name in zip([word for word in operation.split("_") if word in ("LOAD", "STORE")], names, strict=True):
            if verb == "LOAD":
                self.stack.append(self._load(name))
                continue
            (stored,) = self._pop(1)
            is_shared |= stored in (VALUE, PERHAPS_VALUE) and "FAST" not in operation
            is_users = name.isidentifier()  # Not one of pytest's, in a rewritten assert.
            self.variables[name] = stored if is_users and (stored.depends or stored.kind == "constant") else UNKNOWN
        if operation == "LOAD_GLOBAL" and effect == 2:
            self.stack.insert(len(self.stack) - (sys.version_info < (3, 13)), _NULL)
        return is_shared

    def _call(self, taken: list[Expression], has_keywords: bool) -> tuple[list[Expression], bool]:
        function, *arguments = (item for item in taken if item != _NULL)
        kind = "unknown" if has_keywords or self.has_keywords else "call"
        self.has_keywords = False
        if function.detail in _UNRELATED_CALLS and (function.kind == "name" or function.detail == "format"):
            self.stack.append(UNKNOWN)
            return [], False
        self.stack.append(made_of(kind, None, function, *arguments))
        return [function, *arguments], self.stack[-1].depends and function.detail not in _NUMERIC_CALLS


def _results(instruction: dis.Instruction, taken: list[Expression], count: int) -> list[Expression]:
    name, argument, first = instruction.opname, instruction.argval, taken[0] if taken else UNKNOWN
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        attribute = UNKNOWN if argument in _TYPE_ATTRIBUTES else made_of("attribute", argument, first)
        return [attribute, _NULL][:count]
    if name.startswith(_GIVE_UNRELATED) or (
        instruction.argrepr == "%" and isinstance(first.detail, str) and first.kind == "constant"
    ):
        return [UNKNOWN] * count
    if name == "UNPACK_SEQUENCE" and first.kind == "tuple" and len(first.parts) == count:
        return list(first.parts[::-1])
    if name == "BINARY_SUBSCR":
        index = taken[1].detail
        if first.kind == "tuple" and type(index) is int and -len(first.parts) <= index < len(first.parts):
            return [first.parts[index]]
        return [made_of("operator", "[]", *taken)]
    if name in ("BINARY_OP", "COMPARE_OP", "UNARY_NOT", "UNARY_NEGATIVE"):
        symbol = instruction.argrepr.removesuffix("=") if name == "BINARY_OP" else argument or name
        return [made_of("operator", symbol, *taken)]
    return [made_of("tuple" if name == "BUILD_TUPLE" else "unknown", None, *taken)] * count
