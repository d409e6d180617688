"""Finds a compiled function by what it is written from, so that a process with a warm cache writes no IR either.

An entry of this index leads to one of ``code.py``, which is keyed by the IR itself. It holds only for the very files
of graphlab that wrote it. After any change to those, the IR is written once more, and most of it needs no compiling.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import ParamSpec, cast

import numpy as np

from graphlab.backends.base import Declined
from graphlab.backends.kernel_cache import KEY_BYTES, read_entry, write_entry
from graphlab.backends.native.code import Code, cached, compiler_version
from graphlab.backends.native.processor import processor
from graphlab.ir.process import IMPORTED_NS

P = ParamSpec("P")
PACKAGE = Path(__file__).parents[2]
FOLDERS = "ir", "ops", "backends", "backends/fusion", "backends/native", "backends/onednn"
"""All that may have a say in what is written."""


def cached_code(write: Callable[P, Code]) -> Callable[P, Code]:
    """As ``functools.cache``, and across processes. What it writes must follow from its arguments and the processor."""

    @wraps(write)
    def find(*args: P.args, **kwargs: P.kwargs) -> Code:
        if (fingerprint := _first_fingerprint()) is None:
            return write(*args, **kwargs)
        key = _digest(fingerprint, write.__module__, write.__qualname__, args, kwargs)
        if (entry := read_entry(key)) and (code := cached(entry[:KEY_BYTES], json.loads(entry[KEY_BYTES:]))):
            return code
        code = write(*args, **kwargs)
        if _fingerprint() == fingerprint:  # A notebook may have reloaded a module.
            write_entry(key, code.key + json.dumps(code.slots).encode())
        return code

    return cast(Callable[P, Code], cache(find))


def _fingerprint() -> bytes | None:
    """Of the writers and the machine, unless the files cannot be seen or have been replaced under this process."""
    try:
        paths = sorted(entry.path for folder in FOLDERS for entry in os.scandir(PACKAGE / folder))
        statuses = [os.stat(path) for path in paths if path.endswith(".py")]
    except OSError:
        return None
    if not statuses or any(status.st_ctime_ns >= IMPORTED_NS for status in statuses):
        return None
    files = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
    host = None
    with suppress(Declined):
        host = processor()
    return _digest(str(PACKAGE), files, host, compiler_version(), sys.version, np.__version__)


_first_fingerprint = cache(_fingerprint)


def _digest(*things: object) -> bytes:
    """A pickle is exact, as ``repr`` need not be."""
    pickler = pickle.Pickler(stream := io.BytesIO())
    pickler.fast = True  # So it does not depend on which equal parts are one object.
    pickler.dump(things)
    return hashlib.sha256(stream.getvalue()).digest()
