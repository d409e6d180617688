"""Arrays inside lists, tuples and dictionaries, taken out and put back."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from graphlab.frontend.base.calls import frozen


class _Aside:
    """Carries a thing in a treedef without taking part in comparisons."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Aside)


class TreeDef(NamedTuple):
    """A container's ``kind`` with its ``keys`` and ``parts``; or the place of an array; or some other thing."""

    kind: Any = None
    keys: tuple[Hashable, ...] = ()
    parts: tuple[TreeDef, ...] = ()
    other: _Aside | None = None

    def filled(self, arrays: Iterable[Any]) -> Any:
        return self._filled(iter(arrays))

    def _filled(self, arrays: Iterator[Any]) -> Any:
        if self is _ARRAY:
            return next(arrays)
        if self.other:
            return self.other.thing
        parts = [part._filled(arrays) for part in self.parts]
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        return self.kind(*parts) if hasattr(self.kind, "_fields") else self.kind(parts)

    def labels(self, stem: str) -> Iterator[str]:
        """A name for each array: its key in a dictionary, or else ``stem`` with its index."""
        if self is _ARRAY:
            yield stem
        for index, part in enumerate(self.parts):
            key = self.keys[index] if self.kind is dict else index
            yield from part.labels(key if isinstance(key, str) else f"{stem}{key}")


_ARRAY = TreeDef()


def flatten(thing: Any, is_array: Callable[[Any], bool]) -> tuple[list[Any], TreeDef]:
    """The arrays in ``thing``, and a treedef that is equal for things that differ only in their arrays.

    >>> arrays, treedef = flatten({"a": [1.5, "text"], "b": 2.5}, lambda item: isinstance(item, float))
    >>> arrays, treedef.filled("xy")
    ([1.5, 2.5], {'a': ['x', 'text'], 'b': 'y'})
    """
    arrays: list[Any] = []
    return arrays, _lay_out(thing, is_array, arrays)


def _lay_out(item: Any, is_array: Callable[[Any], bool], arrays: list[Any]) -> TreeDef:
    if is_array(item):
        arrays.append(item)
        return _ARRAY
    if isinstance(item, dict):
        return TreeDef(dict, tuple(item), tuple([_lay_out(part, is_array, arrays) for part in item.values()]))
    if type(item) in (list, tuple) or (isinstance(item, tuple) and hasattr(item, "_fields")):
        return TreeDef(type(item), (), tuple([_lay_out(part, is_array, arrays) for part in item]))
    return TreeDef(object, (frozen(item),), other=_Aside(item))
