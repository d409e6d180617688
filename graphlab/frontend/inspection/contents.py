"""What one of the user's objects held at some moment: its items, its attributes or a function's variables."""

from __future__ import annotations

import operator
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from functools import partial
from typing import Any


def stored_items(mapping: dict[Any, Any]) -> dict[Any, Any]:
    """Without calling a subclass's own methods, which may load what it lists."""
    return dict(OrderedDict.items(mapping) if isinstance(mapping, OrderedDict) else dict.items(mapping))


class Contents:
    """``read`` gives them as they are now. ``put`` and ``drop`` set them one by one; without those they are items."""

    def __init__(self, thing: Any, read: Callable[[], dict[Any, Any]], put: Any = None, drop: Any = None) -> None:
        self.thing, self.read, self._put, self._drop = thing, read, put, drop
        self.held = read()
        self.assigned: Set[str] | None = None
        """The names that the code can assign, if that is known. Another thread must have changed any other."""

    @staticmethod
    def of_items(thing: Any) -> Contents:
        return Contents(thing, lambda: stored_items(thing) if isinstance(thing, dict) else dict(enumerate(thing)))

    @staticmethod
    def of_names(thing: Any, space: Mapping[str, Any], names: Set[str]) -> Contents:
        """Those of ``names`` that are in ``space``, which is the ``__dict__`` or the globals of ``thing``."""
        access: Any = partial(setattr, thing), partial(delattr, thing)
        access = (space.__setitem__, space.pop) if type(space) is dict else access
        if len(names) < len(space):
            return Contents(thing, lambda: {name: space[name] for name in names if name in space}, *access)
        return Contents(thing, lambda: {name: item for name, item in space.items() if name in names}, *access)

    @staticmethod
    def of_slots(thing: Any, names: list[str]) -> Contents:
        def read() -> dict[str, Any]:
            found = {}
            for name in names:
                with suppress(AttributeError, ValueError):  # The slot or the cell is empty.
                    found[name] = object.__getattribute__(thing, name)
            return found

        return Contents(thing, read, partial(object.__setattr__, thing), partial(object.__delattr__, thing))

    @property
    def is_changed(self) -> bool:
        return self._differs(self.read(), self.held)

    @property
    def is_assigned(self) -> bool:
        """Whether it has changed in a way that the code could have brought about."""
        return self._differs(now := self.read(), self._restored(now))

    @staticmethod
    def _differs(now: dict[Any, Any], held: dict[Any, Any]) -> bool:
        is_same = all(map(operator.is_, now.values(), held.values())) or all(map(_is_same, now.values(), held.values()))
        return not is_same or list(now) != list(held)

    def _restored(self, now: dict[Any, Any]) -> dict[Any, Any]:
        if self.assigned is None:
            return self.held
        sources = {name: self.held if name in self.assigned else now for name in now | self.held}
        return {name: source[name] for name, source in sources.items() if name in source}

    def restore(self) -> None:
        if self.is_assigned:
            self.write(self._restored(self.read()))

    def write(self, wanted: dict[Any, Any]) -> None:
        thing, now = self.thing, self.read()
        if self._put:
            for name in now.keys() - wanted.keys():
                self._drop(name)
            for name in [name for name, item in wanted.items() if name not in now or now[name] is not item]:
                self._put(name, wanted[name])
        elif isinstance(thing, list):
            thing[:] = wanted.values()
        else:  # In one call from C, so that Ctrl-C cannot leave it empty.
            fill = thing.extend if isinstance(thing, deque) else thing.update
            list(
                map(operator.call, [thing.clear, partial(fill, wanted if isinstance(thing, dict) else wanted.values())])
            )


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and type(one) in (int, float, str) and str(one) == str(other))
