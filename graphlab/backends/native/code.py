"""Compiled functions. Equal ones are compiled once, and kept on disk for later processes."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
from collections.abc import Sequence

import llvmlite

from graphlab.backends.kernel_cache import read_entry, write_entry
from graphlab.backends.native.compiler import machine_code
from graphlab.backends.native.processor import Processor, processor
from graphlab.ir.records import Record

_FORMAT = 1
"""Raise it with any change to how a source becomes machine code."""
_loaded: dict[bytes, tuple[int, mmap.mmap]] = {}
"""For as long as the process lives, since running code may hold nothing but an address."""


class Code(Record):
    address: int
    slots: tuple[str, ...]
    """The names of the 64-bit numbers that it reads its arguments from, in order."""
    key: bytes
    """A digest of its source and its target."""


def compiled(source: str, slots: Sequence[str], target: Processor | None = None) -> Code:
    """The function that ``source`` defines."""
    target = target or processor()
    key = hashlib.sha256(f"{compiler_version()} {target}\n{source}".encode()).digest()
    if code := cached(key, slots):
        return code
    write_entry(key, machine := machine_code(source, target))
    return Code(_load(key, machine), tuple(slots), key)


def compiler_version() -> str:
    return f"{_FORMAT} {llvmlite.__version__}"


def cached(key: bytes, slots: Sequence[str]) -> Code | None:
    """The function with this key, if this process or the disk has it."""
    if key in _loaded:
        return Code(_loaded[key][0], tuple(slots), key)
    machine = read_entry(key)
    return None if machine is None else Code(_load(key, machine), tuple(slots), key)


def _load(key: bytes, machine: bytes) -> int:
    pages = mmap.mmap(-1, len(machine), mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    pages.write(machine)
    return _loaded.setdefault(key, (ctypes.addressof(ctypes.c_char.from_buffer(pages)), pages))[0]
