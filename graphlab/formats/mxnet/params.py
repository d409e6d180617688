"""MXNet's ``.params`` files: every version in, with sparse arrays made dense, and the current version out."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from graphlab.dialects.mxnet.attributes import DTYPES
from graphlab.formats.storage import raw_bytes
from graphlab.ir import limits
from graphlab.ir.errors import FormatError, LimitError
from graphlab.ir.types import Array, DType, Shape, to_dtype

_MAGIC, _V1, _V2, _V3 = 0x112, 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = range(3)
_BFLOAT16 = 12
_SPARSE_ALLOWANCE, _SPARSE_GROWTH = 256 << 20, 1024
"""A file's sparse arrays may take so many bytes when dense, and so many more for each byte of the file."""


def read_params(data: bytes) -> dict[str, Array] | list[Array]:
    """The arrays of a file by name, or as a list if they have no names.

    >>> read_params(write_params({"arg:w": np.array([1, 2], "int32")}))
    {'arg:w': array([1, 2], dtype=int32)}
    """
    reader = _ByteReader(data)
    if len(data) >= 8 and reader.number("Q") != _MAGIC:
        raise FormatError("this is not an MXNet .params file: it does not start as one does")
    reader.take(8)
    count = reader.number("Q")
    arrays = [reader.record() for _ in reader.counted(count, 4)]
    names = [reader.name() for _ in reader.counted(reader.number("Q"), 8)]
    if names and len(names) != count:
        raise FormatError(f"the .params file is damaged: it has {count} arrays but {len(names)} names")
    return dict(zip(names, arrays, strict=True)) if names else arrays


def write_params(arrays: Mapping[str, Array] | Sequence[Array]) -> bytes:
    """A file of these arrays, named or not."""
    return b"".join(params_pieces(arrays))


def params_pieces(
    arrays: Mapping[str, Array] | Sequence[Array], numpy_mode: bool = False
) -> Iterator[bytes | memoryview]:
    """MXNet reads V3 in NumPy mode and V2 outside it, and refuses the other."""
    names = [name.encode(errors="backslashreplace") for name in arrays] if isinstance(arrays, Mapping) else []
    yield struct.pack("<QQQ", _MAGIC, 0, len(arrays))
    for array in map(np.asarray, arrays.values() if isinstance(arrays, Mapping) else arrays):
        if array.dtype.name not in DTYPES:
            raise FormatError(f"a .params file cannot hold {array.dtype}")
        version = _V2 if array.ndim and array.size and not numpy_mode else _V3  # To V2, such shapes are unknown.
        kind = DTYPES.index(array.dtype.name)
        yield struct.pack(f"<Iii{array.ndim}qiii", version, _DENSE, array.ndim, *array.shape, 1, 0, kind)
        yield raw_bytes(array)
    yield struct.pack("<Q", len(names))
    yield from (struct.pack("<Q", len(name)) + name for name in names)


class _ByteReader:
    """A position in a file. Nothing is allocated for a size until the bytes that it promises have been seen."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = memoryview(data), 0
        self._sparse_budget = _SPARSE_ALLOWANCE + _SPARSE_GROWTH * len(data)

    def _require(self, count: int) -> None:
        if count > len(self._data) - self._position:
            raise FormatError(
                f"the .params file is truncated or damaged: it ends after {len(self._data):,} bytes, "
                f"but needs at least {self._position + count:,}"
            )

    def take(self, count: int) -> memoryview:
        self._require(count)
        self._position += count
        return self._data[self._position - count : self._position]

    def counted(self, count: int, least_bytes: int) -> range:
        self._require(count * least_bytes)
        limits.require_within("arrays", count, limits.NODES)
        return range(count)

    def number(self, code: str) -> int:
        return int(struct.unpack(f"<{code}", self.take(struct.calcsize(f"<{code}")))[0])

    def name(self) -> str:
        return str(self.take(self.number("Q")), errors="replace")

    def record(self) -> Array:
        version = self.number("I")
        storage = self.number("i") if version in (_V2, _V3) else _DENSE
        if storage not in (_DENSE, _ROW_SPARSE, _CSR):
            raise FormatError(f"the .params file is damaged: an array has the storage type {storage}")
        stored_shape = self._shape() if storage != _DENSE else None
        shape = self._shape() if version in (_V1, _V2, _V3) else self._sizes(version, "I")
        if shape is None or (not shape and version != _V3):
            return np.zeros(0, np.float32)
        self.take(8)  # The device that it was saved from.
        kind = self.number("i")
        return self._values(kind, shape) if storage == _DENSE else self._sparse(storage, kind, stored_shape, shape)

    def _shape(self) -> Shape | None:
        rank = self.number("i")
        return None if rank == -1 else self._sizes(rank, "q")

    def _sizes(self, rank: int, code: str) -> Shape | None:
        """``None`` for a shape that is not fully known."""
        if not 0 <= rank <= limits.RANK:
            raise FormatError(f"the .params file is damaged: an array has {rank} axes")
        shape = tuple(self.number(code) for _ in range(rank))
        if min(shape, default=0) < -1 or math.prod(max(size, 1) for size in shape) >= 2**56:
            raise FormatError(f"the .params file is damaged: an array has the shape {shape}")
        return None if -1 in shape else shape

    def _values(self, kind: int, shape: Shape) -> Array:
        dtype = _dtype(kind)
        stored = np.frombuffer(self.take(math.prod(shape) * dtype.itemsize), dtype.newbyteorder("<"))
        if kind == _BFLOAT16:
            return stored.astype(dtype).view(to_dtype("bfloat16")).reshape(shape)
        return (stored.view(np.uint8) if dtype.kind == "b" else stored).astype(dtype).reshape(shape)

    def _sparse(self, storage: int, kind: int, stored_shape: Shape | None, shape: Shape) -> Array:
        layouts = [(self.number("i"), self._shape() or (0,)) for _ in range(storage)]
        count = math.prod(layouts[-1][1])
        expected = (count, *shape[1:]) if storage == _ROW_SPARSE else (count,)
        if stored_shape and math.prod(stored_shape) not in (0, math.prod(expected)):
            raise FormatError(f"the .params file is damaged: {count} indices do not fit values of {stored_shape}")
        values = self._values(kind, expected)
        indices = [self._values(*layout).ravel() for layout in layouts]
        if any(index.dtype.kind not in "iu" for index in indices) or len(shape) < 1:
            raise FormatError("the .params file is damaged: a sparse array has no proper indices")
        self._sparse_budget -= math.prod(shape) * values.itemsize
        if self._sparse_budget < 0:
            raise LimitError(f"a sparse array of shape {shape} is too large to make dense, for the size of its file")
        dense = np.zeros(shape, values.dtype)
        if count:
            places = [index.astype(np.int64) for index in indices]
            if storage == _CSR:
                places[0] = _rows(places[0], count, shape)
            if any(place.min() < 0 or place.max() >= size for place, size in zip(places, shape, strict=False)):
                raise FormatError(f"the .params file is damaged: a sparse array has indices outside {shape}")
            dense[tuple(places)] = values
        return dense


def _dtype(kind: int) -> DType:
    if not 0 <= kind <= _BFLOAT16:
        raise FormatError(f"the .params file is damaged: an array has the element type number {kind}")
    return np.dtype(np.uint16 if kind == _BFLOAT16 else DTYPES[kind])


def _rows(starts: Array, count: int, shape: Shape) -> Array:
    """The row of each stored value of a CSR matrix."""
    if len(shape) != 2 or len(starts) != shape[0] + 1 or (starts[0], starts[-1]) != (0, count):
        raise FormatError(f"the .params file is damaged: a sparse matrix's rows do not fit {shape}")
    if (starts[1:] < starts[:-1]).any():
        raise FormatError("the .params file is damaged: a sparse matrix's rows are out of order")
    return np.repeat(np.arange(shape[0]), np.diff(starts))
