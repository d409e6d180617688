"""Compiled functions. Equal ones are compiled once, and kept on disk for later processes."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import llvmlite

from graphlab.backends.native.compiler import machine_code
from graphlab.backends.native.processor import Processor, processor
from graphlab.ir.records import Record

_FORMAT = 1
"""Raise it with any change to how a source becomes machine code."""
KEY_BYTES = 32
_loaded: dict[bytes, tuple[int, mmap.mmap]] = {}
"""For as long as the process lives, since running code may hold nothing but an address."""


class Code(Record):
    address: int
    slots: tuple[str, ...]
    """The names of the 64-bit numbers that it reads its arguments from, in order."""
    key: bytes
    """A digest of its source and its target."""


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("GRAPHLAB_CACHE") or user_cache_path("graphlab"), "kernels")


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


def read_entry(key: bytes) -> bytes | None:
    """An entry counts only if it is whole, was made for this key, and no other user could have written it."""
    with suppress(OSError), (cache_folder() / key.hex()).open("rb") as file:
        status, digest, contents = os.fstat(file.fileno()), file.read(KEY_BYTES), file.read()
        if (
            status.st_uid == os.getuid()
            and not status.st_mode & 0o022
            and hashlib.sha256(key + contents).digest() == digest
        ):
            return contents
    return None


def write_entry(key: bytes, contents: bytes) -> None:
    """A folder that cannot be written costs only time."""
    path = cache_folder() / key.hex()
    draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(hashlib.sha256(key + contents).digest() + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _load(key: bytes, machine: bytes) -> int:
    pages = mmap.mmap(-1, len(machine), mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    pages.write(machine)
    return _loaded.setdefault(key, (ctypes.addressof(ctypes.c_char.from_buffer(pages)), pages))[0]
