"""Arrays that are known before a graph runs: parameters, literals and whatever follows from them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from graphlab.ir.records import Record
from graphlab.ir.types import Array, TensorType

SMALL = 4096
"""Derived constants of at most this many elements are kept. Larger ones are computed on each request."""

T = TypeVar("T")
_literals: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


class Recipe(Record):
    """How a constant follows from others: ``compute`` applies the core operator ``op`` to their arrays."""

    op: str
    attrs: Mapping[str, Any]
    inputs: tuple[Constant, ...]
    compute: Callable[..., Array]


class Constant:
    """An array that never changes.

    A large derived constant holds only its recipe, so that a weight which is transposed, scaled and then
    packed occupies memory in its first and last forms alone.
    """

    __slots__ = ("__weakref__", "_array", "_held", "_prepared", "depth", "recipe", "type")

    def __init__(self, type: TensorType, array: Array | None = None, recipe: Recipe | None = None) -> None:
        self.type = type
        self.recipe = recipe
        self.depth: int = 1 + max((source.depth for source in recipe.inputs), default=0) if recipe else 0
        self._array = array
        self._held: Callable[[], Array] | None = None
        self._prepared: dict[Hashable, Any] = {}

    @staticmethod
    def of(array: Array) -> Constant:
        """Wrap ``array`` without copying it. Nothing may write to it afterwards."""
        view = np.asarray(array).view()
        view.flags.writeable = False
        return Constant(TensorType.of(view), view)

    @staticmethod
    def literal(array: Array) -> Constant:
        """As ``of``, but equal small arrays give one constant, so that what is derived from them is shared."""
        if array.size > SMALL:
            return Constant.of(array)
        key = (array.dtype, array.shape, array.tobytes())
        found = _literals.get(key)
        if found is None:
            found = _literals[key] = Constant.of(array.copy())
        return found

    @property
    def is_stored(self) -> bool:
        return self._array is not None

    def array(self) -> Array:
        """The value, as a NumPy array that must not be written to."""
        if self._array is not None:
            return self._array
        return held() if (held := self._held) else self._compute({})

    @contextmanager
    def computed_once(self, compute: Callable[[], Array] | None = None) -> Iterator[None]:
        """Keep the array, if it is asked for, until the block ends. ``compute`` is a quicker way to the same array."""
        try:
            self._held = cache(compute or partial(self._compute, {}))
            yield
        finally:
            self._held = None

    def _compute(self, computed: dict[Constant, Array]) -> Array:
        if self._array is not None:
            return self._array
        if self not in computed:
            assert self.recipe is not None
            computed[self] = self.recipe.compute(*(source._compute(computed) for source in self.recipe.inputs))
            if self.type.size <= SMALL:
                self._array = computed[self]
        return computed[self]

    def prepared(self, form: Hashable, prepare: Callable[[Array], T]) -> T:
        """The value in a backend's own ``form``, made once and shared by every plan that uses this constant."""
        if form not in self._prepared:
            self._prepared.setdefault(form, prepare(self.array()))
        result: T = self._prepared[form]
        return result
