"""Basic indexing of arrays. While nothing watches, a slice costs no more than its own elements, even to write."""

from __future__ import annotations

import sys
from functools import cached_property
from typing import Any

import numpy as np

from graphlab.dialects.numpy.indexing import ELLIPSIS, GETITEM, SETITEM, Spec
from graphlab.frontend.base.calls import KeyedAttrs
from graphlab.frontend.base.mode import open_recordings, this_thread
from graphlab.frontend.dispatch.handles import Stored, TensorMeta, meta_of
from graphlab.frontend.dispatch.invoke import invoke, note
from graphlab.ir.types import kind_of

_NUMBERS = (np.ndarray, np.number, int, float)
_MISFITS = (IndexError, TypeError, ValueError, OverflowError)
"""After one of these the operator is called, and says what is wrong in the usual way."""
_BOUNDS = (int, type(None))


def basic_spec(key: Any) -> Spec | None:
    """As ``split_index``, and quicker, for a key of Python's integers, slices of them, ``None`` and ``...``."""
    spec: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            start, stop, step = item = item.start, item.stop, item.step
            if not (type(start) in _BOUNDS and type(stop) in _BOUNDS and type(step) in _BOUNDS):
                return None
        elif item is ...:
            item = ELLIPSIS
        elif type(item) not in _BOUNDS:
            return None
        spec.append(item)
    return tuple(spec)


class BasicIndex:
    """What a spec without tensors selects, in arrays of one meta."""

    def __init__(self, spec: Spec, is_view: bool = False) -> None:
        self.spec, self.is_view = spec, is_view
        key = tuple([slice(*item) if type(item) is tuple else ... if item == ELLIPSIS else item for item in spec])
        self._key = key if ELLIPSIS in spec else (*key, ...)  # The ellipsis keeps a result of rank 0 an array.
        self._meta: TensorMeta | None = None

    @cached_property
    def _attrs(self) -> KeyedAttrs:
        return KeyedAttrs({"spec": self.spec})

    def layout(self, array: np.ndarray) -> Any:
        return array[self._key]

    def read(self, array: Stored) -> Any:
        """``array[spec]``."""
        mode, data = this_thread.mode, (array._current() if array._view else array)._data
        if type(data) is np.ndarray and not mode.trace and len(open_recordings) <= len(mode.recordings):
            try:
                data = data[self._key]
            except _MISFITS:
                pass
            else:
                self._meta = self._meta or meta_of(data.shape, data.dtype, array._meta.device)
                result = type(array)(data, self._meta)
                if mode.taping or mode.recordings:
                    note(GETITEM, (array,), self._attrs, None, (result,), None)
                return result
        return invoke(GETITEM, (array,), self._attrs)[0]

    def write(self, array: Stored, value: Any) -> Any:
        """The next value of ``array``, after ``array[spec] = value``. Data that only ``array`` can see is reused."""
        mode, given = this_thread.mode, value._current()._data if isinstance(value, Stored) else value
        is_plain = not (mode.taping or open_recordings or mode.trace) and type(array._current()._data) is np.ndarray
        if (
            is_plain
            and isinstance(given, _NUMBERS)
            and (type(given) is not np.ndarray or kind_of(given.dtype) in "biuf")
        ):
            is_private = sys.getrefcount(array._data) == 2 and array._data.base is None and array._data.flags.writeable
            data = array._data if is_private and not array._view else np.array(array._data, order="C")
            try:
                mode.quiet.run(data.__setitem__, self._key, given)
            except _MISFITS:
                pass
            else:
                return type(array)(data, array._meta)
        return invoke(SETITEM, (array, value), self._attrs)[0]
