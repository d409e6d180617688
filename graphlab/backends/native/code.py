"""Compiled functions. Equal ones are compiled once, and kept on disk for later processes."""

from __future__ import annotations

import ctypes
import hashlib
import mmap
import os
import threading
from contextlib import suppress
from pathlib import Path

import llvmlite

from graphlab.backends.native.compiler import machine_code
from graphlab.backends.native.processor import Processor, processor
from graphlab.ir.records import Record

_FORMAT = 1
"""Raise it with any change to how a source becomes machine code."""
_DIGEST_BYTES = 32
_loaded: dict[bytes, tuple[int, mmap.mmap]] = {}
"""For as long as the process lives, since running code may hold nothing but an address."""


class Code(Record):
    address: int
    slots: tuple[str, ...]
    """The names of the 64-bit numbers that it reads its arguments from, in order."""


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("GRAPHLAB_CACHE") or user_cache_path("graphlab"), "kernels")


def address_of(source: str, target: Processor | None = None) -> int:
    """Where the function that ``source`` defines can be called."""
    target = target or processor()
    key = hashlib.sha256(f"{_FORMAT} {llvmlite.__version__} {target}\n{source}".encode()).digest()
    if key not in _loaded:
        path = cache_folder() / key.hex()
        if (code := _read(path, key)) is None:
            code = machine_code(source, target)
            _write(path, hashlib.sha256(key + code).digest() + code)
        _loaded.setdefault(key, _executable(code))
    return _loaded[key][0]


def _read(path: Path, key: bytes) -> bytes | None:
    """An entry counts only if it is whole, was made for this key, and no other user could have written it."""
    with suppress(OSError), path.open("rb") as file:
        status, digest, code = os.fstat(file.fileno()), file.read(_DIGEST_BYTES), file.read()
        if (
            status.st_uid == os.getuid()
            and not status.st_mode & 0o022
            and hashlib.sha256(key + code).digest() == digest
        ):
            return code
    return None


def _write(path: Path, entry: bytes) -> None:
    """A folder that cannot be written costs only time."""
    draft = path.with_suffix(f".{os.getpid()}.{threading.get_ident()}")
    with suppress(OSError):
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        try:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(entry)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _executable(code: bytes) -> tuple[int, mmap.mmap]:
    pages = mmap.mmap(-1, len(code), mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    pages.write(code)
    return ctypes.addressof(ctypes.c_char.from_buffer(pages)), pages
