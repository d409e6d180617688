"""What users hold: arrays and symbols. This is their state; the packages above have their methods.

    Handle
      Stored        an array: concrete, or traced, when it has a type but no data
        BaseArray   what arrays of either flavour can do
          NDArray       MXNet's methods and operators
          NumpyArray    NumPy's
      Symbolic
        Symbol      MXNet's methods and operators

A flavour is a subclass with ``__slots__ = ()`` whose methods call ``invoke``. Results have the class of
the first array among the inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

from graphlab.frontend.base.calls import Term
from graphlab.frontend.base.devices import CPU, Device
from graphlab.frontend.base.mode import this_thread
from graphlab.frontend.base.sites import located
from graphlab.ir.errors import GraphlabError, InputError
from graphlab.ir.types import Array, DType, Shape, TensorType

PLAIN_ARRAY_ADVICE = (
    "In place of np.array or np.asarray, use np.stack or gl.asarray; "
    "and wrap in gl.asarray a plain array that it indexes or is written into."
)


class TracingError(GraphlabError, TypeError):
    """Code that needs a value, where there is only a traced array or a symbol."""


class PlainArrayError(TracingError):
    """A plain NumPy array that would have to take in a traced value."""


def plain_array_needed() -> GraphlabError:
    what = "a traced array has no value yet, so it cannot become a NumPy array"
    return located(PlainArrayError, f"{what}. {PLAIN_ARRAY_ADVICE}")


def no_value(what: str, purpose: str) -> GraphlabError:
    advice = (
        "To branch on it use contrib.cond or where, to loop use contrib.while_loop, and to collect rows use np.stack."
    )
    return located(TracingError, f"{what} has no value yet, so it cannot be {purpose}. {advice}")


@dataclass(frozen=True, eq=False, slots=True)
class TensorMeta:
    """A type on a device. Equal ones are nearly always one object, which makes them quick keys."""

    type: TensorType
    device: Device


@lru_cache(maxsize=16384)
def meta_of(shape: Shape, dtype: DType, device: Device) -> TensorMeta:
    return TensorMeta(TensorType(shape, dtype), device)


def shared_device(metas: Iterable[TensorMeta]) -> Device:
    devices = list(dict.fromkeys(meta.device for meta in metas))
    if len({device.device_type for device in devices}) > 1:
        raise InputError(f"its inputs are on {' and '.join(map(str, devices))}; move them with as_in_context")
    return devices[0] if devices else CPU


class Handle:
    """Anything that operators apply to."""

    __slots__ = ("__weakref__",)


class Symbolic(Handle):
    """One or more values of a graph that has not run."""

    __slots__ = ("_terms",)

    def __init__(self, terms: tuple[Term, ...]) -> None:
        self._terms = terms


class ViewLink(NamedTuple):
    """How an array follows from its ``base``, and how the base follows from a write to it."""

    base: Any
    root: Any
    read: Callable[[Any], Any]
    write: Callable[[Any, Any], Any]
    """``(base, new view)`` to the new base."""
    seen: int
    """The version of ``root`` that the view was last read from."""
    layout: Callable[[Array], Array]
    """As ``read``, on a plain array. Only NumPy's face asks."""


@dataclass(eq=False, slots=True)
class GradientSlot:
    """Where the gradient of a marked array goes, and whether it is written or added."""

    array: Any
    request: str


class Stored(Handle):
    """An array's current value. ``_data`` is never written to: a write gives the array new data and a new version.

    ``_term`` is the value as recordings and traces know it, ``_maker`` the one of them that it was made in, and
    ``_taped`` the value as autograd knows it.
    """

    __slots__ = ("_data", "_gradient", "_maker", "_meta", "_prepared", "_taped", "_term", "_version", "_view")

    def __init__(self, data: Array, meta: TensorMeta) -> None:
        self._data = data
        self._meta = meta
        self._term: Term | None = None
        self._taped: Term | None = None
        self._maker: Any = None
        self._gradient: GradientSlot | None = None
        self._view: ViewLink | None = None
        self._prepared: dict[Any, Any] | None = None
        self._version = 0

    @classmethod
    def _of(cls, data: Array, device: Device) -> Self:
        """An array that takes over ``data``, to which nothing may write afterwards."""
        array = cls(data, meta_of(data.shape, data.dtype, device))
        array._maker = this_thread.mode.trace
        return array

    def _snapshot(self) -> Self:
        """The present value, in an array that later writes do not reach."""
        copy = type(self)(self._data, self._meta)
        copy._term, copy._taped, copy._maker = self._term, self._taped, self._maker
        return copy

    def _become(self, other: Stored) -> None:
        """Take the value of ``other``, which nothing else may hold. Views do not hear of it; see ``_write``."""
        trace = this_thread.mode.trace
        if trace and self._maker is not trace:
            trace.before_write(self)
        self._data, self._meta, self._maker = other._data, other._meta, other._maker
        self._term, self._taped, self._prepared = other._term, other._taped, None
        self._version += 1

    def _write(self, other: Stored) -> None:
        """Take the value of ``other``, and pass it on to the arrays that this is a view of."""
        views, array = [], self
        while view := array._view:
            base = view.base._current()
            views.append((array, view, other))
            array, other = base, view.write(base, other)
        array._become(other)
        for written, view, value in views:
            written._become(value)
            written._view = view._replace(seen=array._version)

    def _update_state(self, data: Array) -> None:
        """Commit a hidden output, such as batch norm's average. A recording threads it through the same leaf."""
        updated = Stored(data, self._meta)
        updated._term, updated._maker = self._term, self._maker
        self._write(updated)

    def _current(self) -> Self:
        """This array, after it has caught up with any writes to what it is a view of."""
        stale, array = [], self
        while array._view and array._view.seen != array._view.root._version:
            stale.append((array, array._view))
            array = array._view.base
        for array, view in reversed(stale):
            array._become(view.read(view.base))
            array._view = view._replace(seen=view.root._version)
        return self

    def _view_of(
        self, base: Stored, read: Callable[[Any], Any], write: Callable[[Any, Any], Any], layout: Any = None
    ) -> Self:
        """Make this array, which is ``read(base)``, a view: a write to either shows in the other."""
        root = base._view.root if base._view else base
        self._view = tuple.__new__(ViewLink, (base, root, read, write, root._version, layout))
        return self
