"""What bytecode makes of one value: Python's stack machine, run on expressions in place of objects.

An instruction that is not listed here loses the value, which then gets a guard.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import repeat, zip_longest
from types import CodeType
from typing import Any, NamedTuple


class Expression(NamedTuple):
    """Of those that depend on the value, a ``value`` is that unchanged, and a ``perhaps`` is it or something unrelated.
    A ``holder`` is a container whose length does not depend on it, and whose ``detail`` may list the only keys that
    do. A ``text`` is a string that shows it, and a ``function`` returns its one part."""

    kind: str
    detail: Any = None
    parts: tuple[Expression, ...] = ()
    depends: bool = False
    """Whether the value that is followed goes into it."""
    homes: frozenset[str] = frozenset()
    """The names that the object may have been read from. An attribute's starts with a dot, a local's with a colon."""
    size: int = 1
    returns: int = 0
    """For a name, how many functions have returned since it was read."""


UNKNOWN, NULL = Expression("unknown"), Expression("null")
DERIVED, VALUE, HOLDER, TEXT = (Expression(kind, depends=True) for kind in ("unknown", "value", "holder", "text"))
UNCHANGED = ("value", "perhaps")
READERS = (".asnumpy", ".asscalar", ".item", ".tolist", "float")
_LARGEST = 64
_IDLE = ("COPY_FREE_VARS", "EXTENDED_ARG", "MAKE_CELL", "NOP", "NOT_TAKEN", "PRECALL", "RESUME", "TO_BOOL")
_CONSUMING = ("DELETE_", "END_FOR", "JUMP", "POP_", "PRINT_EXPR", "RAISE", "RERAISE", "RETURN_VALUE", "STORE_")
_COLLECTING = ("DICT_MERGE", "DICT_UPDATE", "LIST_APPEND", "LIST_EXTEND", "MAP_ADD", "SET_ADD", "SET_UPDATE")
_PUSHING = ("FOR_ITER", "IMPORT_FROM", "LOAD_", "PUSH_EXC_INFO", "RETURN_GENERATOR")
_FORMATTING = ("BUILD_STRING", "CONVERT_VALUE", "FORMAT_")
_COMPUTING = _FORMATTING + tuple(
    """BEFORE_WITH BINARY_ BUILD_ CALL CHECK_EXC_MATCH COMPARE_OP CONTAINS_OP IMPORT_NAME IS_OP LIST_TO_TUPLE LOAD_ATTR
    LOAD_METHOD LOAD_SPECIAL LOAD_SUPER_ATTR MAKE_FUNCTION RETURN_CONST SET_FUNCTION_ATTRIBUTE UNARY_ UNPACK_
    WITH_EXCEPT_START YIELD_VALUE""".split()  # noqa: SIM905
)
_LISTING = (".items", ".values", "enumerate", "list", "reversed", "sorted", "zip")
_BLIND = ("isinstance", "print", "type")


def made_of(kind: str, detail: Any, *parts: Expression) -> Expression:
    depends, size = any(part.depends for part in parts), 1 + sum(part.size for part in parts)
    homes = frozenset[str]().union(*(part.homes for part in parts))
    if kind == "unknown" or size > _LARGEST:
        return Expression("unknown", None, (), depends, homes)
    return Expression(kind, detail, parts, depends, homes, size)


def either(one: Expression, other: Expression) -> Expression:
    if one == other:
        return one
    sides, whole = [side for side in (one, other) if side.depends], made_of("unknown", None, one, other)
    if {(side.kind, len(side.parts)) for side in sides} in [
        {(x, len(sides[0].parts))} for x in ("tuple", "function") if sides
    ]:
        parts = map(either, sides[0].parts, sides[1].parts if sides[1:] else repeat(UNKNOWN))
        return made_of(sides[0].kind, None, *parts)._replace(homes=whole.homes)
    kinds = {"perhaps" if side.kind == "value" else side.kind for side in (one, other) if side.depends}
    kind = kinds.pop() if kinds in ({"perhaps"}, {"holder"}, {"text"}) else "unknown"
    keys: list[Any] = [side.detail for side in sides] if kind == "holder" else [None]
    return whole._replace(kind=kind, detail=frozenset().union(*keys) if all(keys) else None)


def holding(keys: Sequence[Expression], items: Sequence[Expression]) -> Expression:
    """A dictionary with these entries."""
    whole = made_of("unknown", None, *keys, *items)
    if not whole.depends or any(key.depends for key in keys):
        return whole
    is_named = all(key.kind == "constant" and type(key.detail) is str for key in keys)
    used = frozenset(key.detail for key, item in zip(keys, items, strict=True) if item.depends) if is_named else None
    return whole._replace(kind="holder", detail=used)


def name_of(function: Expression) -> str:
    return {"name": "{}", "attribute": ".{}"}.get(function.kind, "").format(function.detail)


@dataclass
class Machine:
    """Under the ``stack`` all is unknown. A variable that has not been stored is as it was at the start.

    ``stored`` has the names, as in ``homes``, that hold the value throughout. One that starts with a caret is a
    variable that its owner assigns, and so counts only for the functions that borrow it.
    """

    code: CodeType
    stored: Mapping[str, Expression]
    stack: list[Expression] = field(default_factory=list)
    variables: dict[str, Expression] = field(default_factory=dict)

    def copy(self) -> Machine:
        return Machine(self.code, self.stored, list(self.stack), dict(self.variables))

    def joined(self, other: Machine) -> Machine:
        """What holds whichever of the two ways led here."""
        stack = [either(*pair) for pair in zip_longest(self.stack[::-1], other.stack[::-1], fillvalue=UNKNOWN)]
        while stack and stack[-1] == UNKNOWN:
            stack.pop()
        names = self.variables | other.variables
        return Machine(self.code, self.stored, stack[::-1], {x: either(self._read(x), other._read(x)) for x in names})

    @property
    def holds_value(self) -> bool:
        return bool(self.stored) or any(item.depends for item in (*self.stack, *self.variables.values()))

    def _read(self, name: str) -> Expression:
        return self.variables.get(name) or Expression("name", name)

    def _kept_in(self, found: Expression, *homes: str) -> Expression:
        for kept in filter(None, map(self.stored.get, homes)):
            found = either(found, kept)
        return found._replace(homes=found.homes | {homes[0]})

    def _pop(self, count: int) -> list[Expression]:
        return [self.stack.pop() if self.stack else UNKNOWN for _ in range(count)][::-1]

    def step(self, instruction: dis.Instruction, jumps: bool = False) -> list[Expression] | None:
        """Gives what the instruction took, or ``None`` if it is not known here."""
        name, argument, taken = instruction.opname, instruction.argval, []
        effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=jumps)
        if name.startswith(("LOAD_", "STORE_")) and name.split("_")[1] in ("FAST", "NAME", "GLOBAL", "DEREF"):
            return self._move(name, argument if isinstance(argument, tuple) else (argument,), effect)
        if name in ("COPY", "SWAP"):
            first, *rest = self._pop(argument)
            self.stack += [first, *rest, first] if name == "COPY" else [rest[-1], *rest[:-1], first]
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT", "PUSH_NULL"):
            constant = NULL if name == "PUSH_NULL" else Expression("constant", argument)
            self.stack.append(self._kept_in(UNKNOWN, argument.co_name) if type(argument) is CodeType else constant)
        elif name.startswith(_COMPUTING):
            if name in ("CALL", "CALL_KW"):  # Before Python 3.12, a PRECALL is said to take the arguments.
                effect = -argument - 1 - (name == "CALL_KW")
            taken = self._pop(max(1 - effect, not name.startswith(("BUILD_", "RETURN"))))
            self.stack += self._results(instruction, taken, len(taken) + effect)
        elif name.startswith(_COLLECTING):
            taken, (container, *above) = self._pop(-effect), self._pop(argument)
            added = HOLDER if name == "LIST_APPEND" and taken[0].depends else UNKNOWN
            self.stack += [either(container, added if added.depends else made_of("unknown", None, *taken)), *above]
        elif name.startswith(_CONSUMING) or (name == "FOR_ITER" and effect < 0):
            taken = self._pop(1 if name == "RETURN_VALUE" else -effect)
        elif name == "GET_ITER":
            self.stack += self.stack[-1:] * effect
        elif name.startswith(_PUSHING):
            self.stack += [made_of("unknown", None, *self.stack[-1:] if name == "FOR_ITER" else ())] * effect
        elif name not in (*_IDLE, "KW_NAMES"):
            return None
        return taken

    def _move(self, operation: str, names: tuple[str, ...], effect: int) -> list[Expression]:
        taken = []
        for verb, name in zip([word for word in operation.split("_") if word in ("LOAD", "STORE")], names, strict=True):
            if verb == "LOAD":
                homes = [f":{name}"] if "FAST" in operation else [name, f"^{name}"][: 1 + self.borrows(operation, name)]
                self.stack.append(self._kept_in(self._read(name), *homes))
                continue
            (stored,) = taken = self._pop(1)
            is_kept = stored.depends or stored.kind == "constant"
            is_users = name.isidentifier()  # Not one of pytest's, in a rewritten assert.
            self.variables[name] = (stored if is_kept else made_of("unknown", None, stored)) if is_users else UNKNOWN
        if operation == "LOAD_GLOBAL" and effect == 2:
            self.stack.insert(len(self.stack) - (sys.version_info < (3, 13)), NULL)
        return taken

    def borrows(self, operation: str, name: str) -> bool:
        return operation.endswith("GLOBAL") or name in self.code.co_freevars

    def _results(self, instruction: dis.Instruction, taken: list[Expression], count: int) -> list[Expression]:
        name, argument, first = instruction.opname, instruction.argval, taken[0] if taken else UNKNOWN
        whole = made_of("unknown", None, *taken)
        symbol = (
            "[]" if name == "BINARY_SUBSCR" else instruction.argrepr.removesuffix("=") if name == "BINARY_OP" else ""
        )
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            is_type = argument == "dtype" or (argument in ("ndim", "shape", "size") and first.kind in UNCHANGED)
            found = UNKNOWN if is_type else made_of("attribute", argument, first)._replace(homes=frozenset())
            return [self._kept_in(found, f".{argument}"), NULL][:count]
        if name in ("CALL", "CALL_KW"):
            function, *given = [item for item in taken if item != NULL] or [UNKNOWN]
            if "getattr" in function.homes and given[1:] and given[1].kind == "constant":
                return [self._kept_in(made_of("unknown", None, *given), f".{given[1].detail}")]
            return [_called(function, *given)]
        if name.startswith(_FORMATTING) or (symbol == "%" and first.kind == "constant" and type(first.detail) is str):
            return [TEXT if whole.depends else UNKNOWN]
        if name == "UNPACK_SEQUENCE" and first.kind == "tuple" and len(first.parts) == count:
            return list(first.parts[::-1])
        if symbol == "[]" and first.kind == "tuple" and taken[1].kind == "constant" and taken[1].detail in (0, -1):
            return [(first.parts or (UNKNOWN,))[taken[1].detail]]
        is_named = symbol == "[]" and first.kind == "holder" and first.detail and taken[1].kind == "constant"
        if is_named and taken[1].detail not in first.detail:
            return [UNKNOWN._replace(homes=first.homes)]
        if symbol or name in ("COMPARE_OP", "UNARY_NOT", "UNARY_NEGATIVE"):
            found = made_of("operator", symbol or argument or name, *taken)
            return [found if symbol == "[]" or "=" in instruction.argrepr else found._replace(homes=frozenset())]
        if name == "IS_OP" and not can_be_none(whole if taken[1].depends else first):
            return [UNKNOWN]
        if "FUNCTION" in name and "CALL" not in name and [x.kind for x in taken if x.depends] == ["function"]:
            return [item for item in taken if item.depends]
        if name == "BUILD_MAP":
            return [holding(taken[::2], taken[1::2])]
        if name == "BUILD_CONST_KEY_MAP" and taken[-1].kind == "constant":
            return [holding([Expression("constant", key) for key in taken[-1].detail], taken[:-1])]
        if name == "BUILD_LIST":
            return [whole._replace(kind="holder") if whole.depends else whole]
        return [made_of("tuple" if name == "BUILD_TUPLE" else "unknown", None, *taken)] * count


def can_be_none(found: Expression) -> bool:
    """Whether the value may decide that: a call or a lookup may give any object, but arithmetic gives a number."""
    return found.depends and (found.kind == "call" or found.detail == "[]")


def _called(function: Expression, *arguments: Expression) -> Expression:
    name, found = name_of(function), made_of("call", None, function, *arguments)
    kinds = {item.kind for item in (*function.parts, *arguments) if item.depends}
    if name in _BLIND or (name == "len" and kinds <= {*UNCHANGED, "holder", "tuple"}):
        return UNKNOWN
    if function.kind == "function" and not any(item.depends for item in arguments):
        return function.parts[0]._replace(homes=found.homes)
    if found.depends and name in ("format", "repr", "str", ".format"):
        return TEXT
    homes = frozenset() if name in (*READERS, "int") else found.homes.union(*(part.homes for part in function.parts))
    homes -= {name} if name in (*_LISTING, ".get", ".setdefault") else set()
    return (HOLDER if name in _LISTING and kinds == {"holder"} else found)._replace(homes=homes)
