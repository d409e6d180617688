"""Keeps compiled kernels on disk for later processes, each under a SHA-256 digest."""

from __future__ import annotations

import hashlib
import os
import threading
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

KEY_BYTES = 32


def cache_folder() -> Path:
    return Path(os.environ.get("GRAPHLAB_CACHE") or user_cache_path("graphlab"), "kernels")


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
