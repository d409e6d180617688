"""Takes back what a trace that was given up did to the user's variables and generators, so the next starts alike."""

from __future__ import annotations

import contextlib
import random
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from graphlab.frontend.base.sites import INSTALLED
from graphlab.frontend.functions.clones import is_plain_class
from graphlab.frontend.inspection.captures import names_in

_MOST_VISITED = 20_000


class Rewind:
    """The state of what can be reached from ``roots`` through the user's functions, objects and containers."""

    def __init__(self, *roots: Any) -> None:
        self._steps: list[Callable[[], Any]] = [partial(np.random.set_state, np.random.get_state())]
        waiting, seen = deque(roots), dict[int, Any]()
        while waiting and len(seen) < _MOST_VISITED:
            thing = waiting.popleft()
            if id(thing) not in seen:
                seen[id(thing)] = thing
                waiting += self._keep(thing)

    def restore(self) -> None:
        for step in self._steps:
            step()

    def _keep(self, thing: Any) -> Iterable[Any]:
        """Note how to put ``thing`` back, and give what it holds."""
        kind = type(thing)
        if kind is np.random.Generator:
            self._steps.append(partial(setattr, thing.bit_generator, "state", thing.bit_generator.state))
        elif kind is np.random.RandomState:
            self._steps.append(partial(thing.set_state, thing.get_state()))
        elif kind is random.Random or thing is random:
            self._steps.append(partial(thing.setstate, thing.getstate()))
        elif kind is CellType:
            with contextlib.suppress(ValueError):  # The cell is empty.
                self._steps.append(partial(setattr, thing, "cell_contents", thing.cell_contents))
                return [thing.cell_contents]
        elif kind is FunctionType and not thing.__code__.co_filename.startswith(INSTALLED):
            named = {name: thing.__globals__[name] for name in names_in(thing.__code__) if name in thing.__globals__}
            self._steps.append(partial(thing.__globals__.update, named))
            return [*named.values(), *(thing.__closure__ or ()), thing.__defaults__]
        elif kind is MethodType:
            return [thing.__func__, thing.__self__]
        elif kind is partial:
            return [thing.func, thing.args, thing.keywords]
        elif kind in (list, tuple, dict) and len(thing) < _MOST_VISITED:
            if kind is not tuple:
                self._steps.append(partial(_refill, thing, thing.copy()))
            return list(thing.values() if kind is dict else thing)
        elif kind is SimpleNamespace or is_plain_class(kind):
            return [vars(thing), *(member for base in kind.__mro__[:-1] for member in vars(base).values())]
        return ()


def _refill(container: Any, contents: Any) -> None:
    if isinstance(container, list):
        container[:] = contents
        return
    for key in container.keys() - contents.keys():
        del container[key]
    container.update(contents)
