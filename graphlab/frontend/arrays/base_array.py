"""What arrays of either flavour can do: tell their type, give their values, be indexed, and carry gradients."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from graphlab.dialects.numpy.indexing import GETITEM, SETITEM, Spec, split_index
from graphlab.frontend.autograd import backward
from graphlab.frontend.base.calls import Variable
from graphlab.frontend.base.devices import CPU, Device, as_device, copy_to
from graphlab.frontend.base.mode import changed, this_thread
from graphlab.frontend.base.sites import operation_at, source_of, user_site
from graphlab.frontend.capture.guards import escape, escape_exactly, escape_shape, guard, watched
from graphlab.frontend.capture.recording import Recording
from graphlab.frontend.dispatch.handles import (
    PLAIN_ARRAY_ADVICE,
    GradientSlot,
    Handle,
    Stored,
    TracingError,
    no_value,
    plain_array_needed,
)
from graphlab.frontend.dispatch.invoke import apply, note
from graphlab.frontend.dispatch.operands import numeric_copy
from graphlab.frontend.dispatch.slicing import BasicIndex, basic_spec
from graphlab.frontend.dispatch.tape import tape_with_pullback
from graphlab.ir.errors import InputError, ShapeError
from graphlab.ir.graph import Graph
from graphlab.ir.types import Array, DType, Shape
from graphlab.ops.registry import operators

_MXNET = operators("mxnet")
_MOST_PARTS = 4096
_parts: dict[tuple[Any, ...], BasicIndex] = {}


def is_handle(item: Any) -> bool:
    return isinstance(item, Handle)


class BaseArray(Stored):
    """The part of an array that does not depend on its flavour. Its indexing is NumPy's.

    Code inside graphlab reads ``_meta.type``: reading ``shape`` tells a recording that sizes may be built in.
    """

    __slots__ = ()
    _follows_numpy = False

    @classmethod
    def _copied(cls, source: Any, dtype: Any = None, device: Device | None = None, name: str | None = None) -> Self:
        """A new array of anything array-like, which remembers where it was made."""
        device = as_device(device)
        data = numeric_copy(copy_to(source, CPU) if hasattr(source, "__cuda_array_interface__") else source, dtype)
        array = cls._of(data if device.device_type == "cpu" else copy_to(data, device), device)
        array._term = Variable(name or "", site=user_site())
        return array

    @property
    def shape(self) -> Shape:
        escape_shape(self)
        return self._meta.type.shape

    @property
    def dtype(self) -> Any:
        return self._meta.type.dtype

    @property
    def ndim(self) -> int:
        return self._meta.type.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def context(self) -> Device:
        """The device that holds the array."""
        return self._meta.device

    ctx = context

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def _as_feed(self, purpose: str = "read") -> Array:
        """The data, for code that a recording does not see into."""
        data = self._values(purpose)
        escape(self)
        return data

    def _values(self, purpose: str) -> Array:
        """The data, which must not be written to."""
        data = self._data if self._view is None else self._current()._data
        if data is None:
            raise no_value("a traced array", purpose)
        return data

    def _on_host(self) -> Array:
        return copy_to(self._values("turned into a NumPy array"), CPU)

    def asnumpy(self) -> Array:
        """A copy of the values as a NumPy array."""
        array = self._on_host()
        escape(self)
        return array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        """NumPy asks for this wherever it cannot pass a call on, so the graph would end here."""
        source = source_of(user_site())
        assert source is not None
        if self._data is None:
            raise plain_array_needed()
        array = self.asnumpy()
        for recording in this_thread.mode.recordings:
            recording.notes[f"A value left the recording as a NumPy array at {source}."] = None
            message = f"A value leaves the recording here; if that is meant, use asnumpy(). {PLAIN_ARRAY_ADVICE}"
            warnings.warn_explicit(message, UserWarning, source.file, source.line)
        return array if dtype is None else array.astype(dtype, copy=False)

    def tolist(self) -> Any:
        return self.asnumpy().tolist()

    def _element(self, purpose: str) -> Any:
        data = self._values(purpose)
        if data.size != 1:
            raise ShapeError(f"only an array of one element can be {purpose}, but this one has shape {data.shape}")
        return data.item()

    def item(self) -> Any:
        """The one element, as a Python number."""
        return watched(self, self._element("turned into a number"))

    def __bool__(self) -> bool:
        return bool(self._meta.type.size and guard(self, bool(self._element("used as a condition"))))

    def __float__(self) -> float:
        if (self._data is None or this_thread.mode.recordings) and operation_at(user_site()) == "STORE_SUBSCR":
            self.__array__()
        number = float(self._element("turned into a number"))
        escape(self, number)
        return number

    def __int__(self) -> int:
        return int(escape_exactly(self, int(self._element("turned into a number"))))

    def __index__(self) -> int:
        if self._meta.type.dtype.kind not in "iu":
            raise TypeError(f"only an integer array can be an index, not one of {self._meta.type.dtype}")
        return int(guard(self, int(self._element("used as an index"))))

    def __format__(self, spec: str) -> str:
        if not spec:
            return str(self)
        text = format(self._element("formatted as a number"), spec)
        escape(self)
        return text

    def _normalized(self, spec: Spec) -> Spec:
        """What indexing by ``spec`` means for this flavour, in NumPy's terms."""
        return spec

    def _selects_view(self, spec: Spec) -> bool:
        """Whether indexing by ``spec``, which holds no tensors, gives a view rather than a copy."""
        return True

    def _part(self, key: Any) -> BasicIndex | None:
        """What ``key`` selects, if it is made of nothing but integers, slices, ``None`` and ``...``."""
        spec = (key,) if type(key) is int else basic_spec(key)
        if spec is None:
            return None
        part = _parts.get(known := (type(self), self._meta, spec))
        if part is None:
            if len(_parts) >= _MOST_PARTS:
                _parts.clear()
            spec = self._normalized(spec)
            part = _parts[known] = BasicIndex(spec, self._selects_view(spec))
        return part

    def _split_index(self, key: Any) -> tuple[BasicIndex | None, Spec, list[Any]]:
        spec, tensors = split_index(key, is_handle)
        spec = self._normalized(spec)
        return (
            None if tensors or any(type(item) is bool for item in spec) else BasicIndex(spec, self._selects_view(spec)),
            spec,
            tensors,
        )

    def __getitem__(self, key: Any) -> Self:
        if (part := self._part(key)) is None:
            part, spec, tensors = self._split_index(key)
            if part is None:
                return self._selected(spec, tensors)  # type: ignore[no-any-return]
        result: Self = part.read(self)
        return result._view_of(self, part.read, part.write, part.layout) if part.is_view else result

    def _selected(self, spec: Spec, tensors: list[Any]) -> Any:
        return apply(GETITEM, self, *tensors, spec=spec)

    def __setitem__(self, key: Any, value: Any) -> None:
        if (part := self._part(key)) is None:
            part, spec, tensors = self._split_index(key)
        self._write(part.write(self, value) if part else apply(SETITEM, self, value, *tensors, spec=spec))

    def _assign(self, result: Stored) -> Self:
        """Take a fresh ``result`` as this array's new value, as ``+=`` and ``out=`` do."""
        ours, theirs = self._meta.type, result._meta.type
        if ours.shape != theirs.shape:
            raise ShapeError(f"cannot write a result of shape {theirs.shape} into an array of shape {ours.shape}")
        if ours.dtype != theirs.dtype:
            result = apply(_MXNET["Cast"], result, dtype=ours.dtype.name)
        self._write(result if result._meta.device == self._meta.device else _moved(result, self._meta.device))
        return self

    def copy(self) -> Self:
        """An array with the same values, which writes to this one do not reach."""
        return apply(_MXNET["identity"], self)  # type: ignore[no-any-return]

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        data = self.asnumpy()
        return self._copied, (data, data.dtype, self.context)

    def as_in_context(self, context: Device) -> Self:
        """The array on a device: itself if it is there already, or else a copy."""
        return self if as_device(context) == self.context else _moved(self._current(), context)

    as_in_ctx = as_in_context

    def __dlpack__(self, **options: Any) -> Any:
        return copy_to(self._as_feed("exported"), self.context).__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._values("exported").__dlpack_device__()

    def attach_grad(self, grad_req: str = "write", stype: str | None = None) -> None:
        """Give the array a ``grad``, which ``backward`` writes to, or with ``grad_req="add"`` adds to."""
        backward.require_dense(stype)
        with changed(taping=False, optional=True):
            self._mark(backward.zeros_like(self), grad_req)

    def _mark(self, gradient: Stored, request: str) -> None:
        backward.require_request(request)
        self._gradient = None if request == "null" else GradientSlot(gradient, request)
        self._taped = None

    @property
    def grad(self) -> Any:
        """The gradient that ``attach_grad`` attached, or ``None``."""
        return self._gradient.array if self._gradient else None

    def detach(self) -> Self:
        """A view through which no gradient flows."""

        def read(base: Stored) -> Any:
            with changed(taping=False):
                return apply(_MXNET["BlockGrad"], base)

        return read(self)._view_of(self, read, lambda base, part: part, np.asarray)  # type: ignore[no-any-return]

    def backward(self, out_grad: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
        """Compute the gradients of this array, or of its sum, for every array that has one attached."""
        backward.into_attached([self], [out_grad], retain_graph)

    @property
    def graph(self) -> Graph:
        """The graph that computed this array, under ``gl.record`` or ``autograd.record``."""
        if isinstance(self._maker, Recording) and self._term and self._term.call:
            return self._maker.graph_of(self._term)
        if self._taped and self._taped.call and self._data is not None:
            return backward.taped_graph(self._taped)
        raise _NoGraph("this array has no graph: compute it inside `with gl.record():`, and ask before writing to it")


def reshaped_like(base: Stored, view: Stored) -> Any:
    """The next value of ``base``, after a write to a view that differs from it only in shape."""
    return apply(_MXNET["reshape_like"], view, base)


class _NoGraph(InputError, AttributeError):
    pass


def _moved(array: Stored, device: Device) -> Any:
    if array._data is None:
        raise TracingError("a traced function runs on one device; move its arguments before the call")
    moved, home = type(array)._of(copy_to(array._data, device), device), array._meta.device

    def move_back(inputs: Sequence[Stored], heads: Sequence[Stored], *_: Any) -> list[Stored]:
        return [_moved(heads[0], home)]

    with changed(taping=False):
        note(_MXNET["_copyto"], [array], {}, None, [moved], None)
    if this_thread.mode.taping:
        tape_with_pullback("as_in_context", [array], [moved], move_back)
    return moved
