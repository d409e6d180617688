"""Which of the numbers in a plan's calls keep changing, and so are worth a symbol."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field
from typing import TypeAlias

from graphlab.ir.node import Value
from graphlab.ir.records import Record
from graphlab.ir.sizes import Sizing
from graphlab.ir.types import Array, DType
from graphlab.passes.lower import Question

Name: TypeAlias = int | tuple[Question, int]
"""A dimension of an input, by its place among them all; or an element of an answer."""
_LONGEST_ANSWER = 8


def is_counting(answer: Array) -> bool:
    """Whether an answer may be sizes. Any other has to be the same as a whole."""
    return answer.dtype.kind in "iu" and answer.size <= _LONGEST_ANSWER


class Call(Record):
    """Its inputs with their ranks and element types, all their dimensions, and its shape rules' answers."""

    kinds: tuple[tuple[Value, int, DType], ...]
    dimensions: list[int]
    answers: dict[Question, Array] = field(default_factory=dict)

    def numbers(self) -> dict[Name, int]:
        """In the order in which a run comes to know them."""
        found: dict[Name, int] = dict(enumerate(self.dimensions))
        for question, answer in self.answers.items():
            if is_counting(answer):
                found.update(((question, place), number) for place, number in enumerate(answer.ravel().tolist()))
        return found


def changes(history: Sequence[Call], call: Call) -> dict[Name, tuple[int, int | None]]:
    """The numbers that changed in both of the last two steps of ``history``, by how much they did last and do now.

    There are none if ``call`` also differs in another dimension, as a new prompt does from the tokens before it.
    """
    if len(history) < 3 or any(record.kinds != call.kinds for record in history):
        return {}
    first, second, third, now = (record.numbers() for record in (*history, call))
    found = {
        name: (number - second[name], now[name] - number if name in now else None)
        for name, number in third.items()
        if name in second and first.get(name) != second[name] != number
    }
    others = (name for name in range(len(call.dimensions)) if name not in found)
    return found if all(third[name] == now[name] for name in others) else {}


def as_sizes(sizing: Sizing, call: Call, changing: Mapping[Name, Hashable], first: int) -> list[int]:
    """The call's numbers from ``first`` on. Those that change in step, as a mask's and a cache's, share a symbol.

    Sizes of 0 and 1 stay numbers, since nearly everything treats them apart.
    """
    numbers = list(call.numbers().items())
    leaders = {changing.get(numbers[symbol][0]): symbol for symbol in sizing.symbols if isinstance(symbol, int)}
    found = []
    for position, (name, number) in enumerate(numbers[first:], first):
        if name in changing and number > 1:
            leader = leaders.setdefault(changing[name], position)
            number = sizing.size(leader) + (number - numbers[leader][1])
        found.append(number)
    return found
