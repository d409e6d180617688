"""oneDNN's memory descriptors and primitives. Equal requests give one object for as long as anything holds it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from ctypes import Structure, addressof, byref, c_char_p, c_int, c_void_p
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from graphlab.backends.base import Call, Declined, Strides
from graphlab.backends.onednn import codes
from graphlab.backends.onednn.codes import Argument, Query
from graphlab.backends.onednn.invalid import flag_checks
from graphlab.backends.onednn.library import NativeObject, library
from graphlab.backends.stages import NativeCall, Pointer
from graphlab.ir.errors import BackendError
from graphlab.ir.types import DType, Shape

_descriptors: WeakValueDictionary[Hashable, Descriptor] = WeakValueDictionary()
_primitives: WeakValueDictionary[Hashable, DnnlPrimitive] = WeakValueDictionary()


class Descriptor:
    """A shape, a data type and a layout, which may be blocked or still open."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self._handle = library().create("memory_desc", f"memory_desc_{function}", *arguments)
        self._as_parameter_ = self._handle._as_parameter_

    @staticmethod
    def of(shape: Shape, dtype: DType, strides: Strides | None = None) -> Descriptor:
        """Without ``strides``, the primitive chooses the layout."""
        found = _descriptors.get((shape, dtype, strides))
        if found is None:
            if len(shape) > codes.MAX_RANK:
                raise Declined(f"oneDNN takes tensors of rank {codes.MAX_RANK} at most")
            function, layout = ("tag", codes.ANY_FORMAT) if strides is None else ("strides", strides)
            found = Descriptor(f"create_with_{function}", len(shape), shape, codes.DATA_TYPES[dtype], layout)
            _descriptors[shape, dtype, strides] = found
        return found

    @cached_property
    def nbytes(self) -> int:
        return int(library().c.dnnl_memory_desc_get_size(self))

    def equals(self, other: Descriptor) -> bool:
        return self is other or bool(library().c.dnnl_memory_desc_equal(self, other))


class Attributes(NamedTuple):
    post_ops: tuple[tuple[Any, ...], ...] = ()
    """Each is the end of the name of a ``dnnl_post_ops_append_`` function, and its arguments."""
    scales: tuple[tuple[Argument, int], ...] = ()
    """The arguments that have scales, each with the mask of the axes that they vary along."""
    zero_points: tuple[Argument, ...] = ()

    def create(self) -> NativeObject:
        dnnl = library()
        handle = dnnl.create("primitive_attr", "primitive_attr_create")
        dnnl.call("primitive_attr_set_scratchpad_mode", handle, codes.USER_SCRATCHPAD)
        for argument, mask in self.scales:
            dnnl.call("primitive_attr_set_scales_mask", handle, argument, mask)
        for argument in self.zero_points:
            dnnl.call("primitive_attr_set_zero_points_mask", handle, argument, 0)
        if self.post_ops:
            post_ops = dnnl.create("post_ops", "post_ops_create")
            for kind, *arguments in self.post_ops:
                dnnl.call(f"post_ops_append_{kind}", post_ops, *arguments)
            dnnl.call("primitive_attr_set_post_ops", handle, post_ops)
        return handle


PLAIN = Attributes()


class _ExecutionArgument(Structure):
    _fields_ = (("argument", c_int), ("memory", c_void_p))


class DnnlPrimitive:
    """A computation on descriptors, for the current number of threads. Threads may share it."""

    def __init__(self, kind: str, arguments: tuple[Any, ...], attributes: Attributes) -> None:
        dnnl = library()
        given = (
            [arguments[0], dnnl.engine, arguments[1], dnnl.engine] if kind == "reorder" else [dnnl.engine, *arguments]
        )
        self.kind, self._threads = kind, dnnl.get_threads()
        self._description = dnnl.create("primitive_desc", f"{kind}_primitive_desc_create", *given, attributes.create())
        self._as_parameter_ = self._description._as_parameter_
        name = c_char_p()
        dnnl.call("primitive_desc_query", self, Query.IMPLEMENTATION, 0, byref(name))
        self.implementation = (name.value or b"").decode()
        self._chosen: dict[int, Descriptor] = {}

    @staticmethod
    def of(kind: str, *arguments: Any, attributes: Attributes = PLAIN) -> DnnlPrimitive:
        """``arguments`` are those of ``dnnl_<kind>_primitive_desc_create``, between the engine and the attributes."""
        key = (kind, arguments, attributes, library().get_threads())
        found = _primitives.get(key)
        if found is None:
            found = _primitives[key] = DnnlPrimitive(kind, arguments, attributes)
        return found

    @property
    def is_reference(self) -> bool:
        """Whether this is oneDNN's last resort, which is a hundred times slower than its kernels."""
        return self.implementation.startswith("ref")

    @property
    def is_generated(self) -> bool:
        """Whether it is all machine code of oneDNN's making. Its compiled C++ compares a NaN without raising a flag."""
        return self.implementation.startswith(("jit", "brg", "brdgmm"))

    def descriptor(self, argument: int) -> Descriptor:
        """How it wants an argument laid out."""
        if argument not in self._chosen:
            chosen = library().c.dnnl_primitive_desc_query_md(self, Query.ARGUMENT, argument)
            self._chosen[argument] = Descriptor("clone", c_void_p(chosen))
        return self._chosen[argument]

    @cached_property
    def code(self) -> NativeObject:
        """The machine code, which is generated on first request."""
        return library().create("primitive", "primitive_create", self)

    def bind(
        self, arguments: Mapping[int, tuple[Descriptor, int]], threads: int
    ) -> tuple[list[Call], Mapping[int, NativeObject]]:
        """The calls that run it on the memory at these addresses, which the caller must keep alive, and its memory
        objects. ``threads`` is OpenMP's setting before and after them.

        The last call raises ``Doubtful`` if it has met a NaN, or if other code has since the last one.
        """
        dnnl = library()
        memories = {
            argument: dnnl.create("memory", "memory_create", descriptor, dnnl.engine, c_void_p(address))
            for argument, (descriptor, address) in arguments.items()
        }
        entries = [_ExecutionArgument(key, held._as_parameter_) for key, held in memories.items()]
        table = (_ExecutionArgument * len(entries))(*entries)
        stream = dnnl.create("stream", "stream_create", dnnl.engine, codes.IN_ORDER)
        code = self.code  # Held below, as a thread that generates it at the same moment replaces the attribute.
        given = code.address, stream.address, len(memories), addressof(table)
        failure, owned = partial(_failure, self.kind), (self, code, stream, memories, table)
        calls = [NativeCall(dnnl.address("dnnl_primitive_execute"), *given, failure=failure, owned=owned)]
        if threads != self._threads:
            set_threads = dnnl.address("omp_set_num_threads")
            calls = [NativeCall(set_threads, self._threads), *calls, NativeCall(set_threads, threads)]
        return [*calls, *flag_checks(self._threads)], memories


def _failure(kind: str, status: int) -> BackendError:
    return BackendError(f"oneDNN's {kind} failed with status {status}")


def pointer_of(memory: NativeObject, offset: int) -> Pointer:
    return Pointer(memory.address, offset, library().address("dnnl_memory_set_data_handle"))


def first_optimized(attempts: Iterable[Callable[[], DnnlPrimitive]]) -> tuple[int, DnnlPrimitive]:
    """The number and result of the first attempt that oneDNN has a real kernel for, or else the last it takes."""
    found, refusal = None, Declined("oneDNN has no kernel for it")
    for number, attempt in enumerate(attempts):
        try:
            found = number, attempt()
        except Declined as reason:
            refusal = reason
            continue
        if not found[1].is_reference:
            break
    if found is None:
        raise refusal
    return found
