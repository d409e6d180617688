"""Holds any number of arrays in bounded memory, by putting the later ones in a temporary file."""

from __future__ import annotations

import mmap
import weakref
from tempfile import TemporaryFile

import numpy as np

from graphlab.ir.errors import LimitError
from graphlab.ir.types import Array

IN_MEMORY = 1 << 30
_SEGMENT = 1 << 30
_ALIGNMENT = 64


class Spill:
    """The files have no name, and go when the last array in them does."""

    def __init__(self) -> None:
        self._room = IN_MEMORY
        self._segment: mmap.mmap | None = None
        self._used = 0

    def keep(self, array: Array) -> Array:
        """``array`` itself while there is room, and then a copy that the system reads back when it is used."""
        self._room -= array.nbytes
        if self._room >= 0 or not array.nbytes:
            return array
        try:
            if self._segment is None or self._used + array.nbytes > len(self._segment):
                self._open(max(array.nbytes, _SEGMENT))
            # A full disk makes a write fail, where it would end a process that stored through the map.
            self._file.seek(self._used)
            self._file.write(array.tobytes())
            self._file.flush()
        except OSError as error:
            raise LimitError(f"the tensors do not fit in the temporary folder, which TMPDIR sets: {error}") from error
        kept = np.ndarray(array.shape, array.dtype, self._segment, self._used)
        self._used += array.nbytes + -array.nbytes % _ALIGNMENT
        return kept

    def _open(self, size: int) -> None:
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._file.truncate(size)
        self._segment, self._used = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ), 0
