"""Notices when a name that a hybridized function reads has been given another array, as by ``w = w - lr * g``."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

Reader: TypeAlias = Callable[[], Any]
_MOST_VISITED = 20_000


class Bindings:
    """The variables, attributes and items through which a function and its arguments reach the ``captured`` arrays."""

    def __init__(self, function: Any, arguments: tuple[Sequence[Any], dict[str, Any]], captured: Sequence[Any]) -> None:
        wanted = {id(array) for array in captured}
        roots = [function, *arguments[0], *arguments[1].values()]
        ways: dict[int, tuple[Reader, Any, int] | None] = dict.fromkeys(map(id, roots))
        waiting, steps = deque(roots if wanted else ()), []
        while waiting and len(ways) < _MOST_VISITED:
            holder = waiting.popleft()
            for read in islice(_readers(holder), _MOST_VISITED):
                held = _tried(read)
                if id(held) in wanted:
                    steps.append((read, held, id(holder)))
                elif id(held) not in ways:
                    ways[id(held)] = read, held, id(holder)
                    waiting.append(held)
        for _, _, holder in steps:  # The list grows as each step is followed back to a root.
            if way := ways.pop(holder, None):
                steps.append(way)
        self._steps = [(read, held) for read, held, _ in steps]

    def hold(self) -> bool:
        """Whether each still leads to the array that it did."""
        return all(_tried(read) is held for read, held in self._steps)


def _tried(read: Reader) -> Any:
    try:
        return read()
    except (LookupError, ValueError):  # The item has gone, or the closure's cell is empty.
        return None


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _readers(holder: Any) -> Iterator[Reader]:
    if isinstance(holder, MethodType):
        yield from (partial(getattr, holder, name) for name in ("__self__", "__func__"))
    elif isinstance(holder, partial):
        yield from (partial(getattr, holder, name) for name in ("func", "args", "keywords"))
    elif isinstance(holder, FunctionType):
        yield from (partial(getattr, cell, "cell_contents") for cell in holder.__closure__ or ())
        if not (holder.__module__ or "").startswith(("graphlab.", "numpy.")):
            yield from (partial(holder.__globals__.get, name) for name in dict.fromkeys(names_in(holder.__code__)))
    elif isinstance(holder, dict):
        yield from (partial(holder.get, key) for key in list(holder))
    elif isinstance(holder, list | tuple):
        yield from (partial(holder.__getitem__, index) for index in range(len(holder)))
    elif hasattr(holder, "__wrapped__") and not isinstance(holder, ModuleType):
        yield partial(getattr, holder, "__wrapped__")
    elif not isinstance(holder, ModuleType | type) and hasattr(holder, "__dict__"):
        yield from _readers(vars(holder))
