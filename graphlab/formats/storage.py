"""Reading and writing files, with errors that say what is wrong with them."""

from __future__ import annotations

import errno
import os
import re
import secrets
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from graphlab.formats import foreign
from graphlab.ir import limits
from graphlab.ir.errors import FormatError, InputError
from graphlab.ir.types import Array

PathLike: TypeAlias = str | os.PathLike[str]
Content: TypeAlias = Callable[[BinaryIO], object]
"""Writes a file piece by piece, so that it need not be in memory whole."""
HEAD_BYTES = 512
_PART, _MOST_READERS = 4 << 20, 4

_IMPOSTORS = {
    rb"\Z": "is empty; its download or copy may have failed",
    rb"version https://git-lfs": "is a Git LFS pointer, not the file itself; fetch that with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|title>|script|meta |\?xml)": (
        "is an HTML or XML page, most likely a server's error page saved in place of the download"
    ),
    rb'(\{\s*"(error|message|detail)"\s*:|(40[134]: )?(Entry |Repository )?[Nn]ot [Ff]ound)': (
        "is a server's error message, saved in place of the download"
    ),
    rb"(?s)\x1f\x8b\x08[\0\x08]....[\0\x02\x04][\0\x03\x0b\x13\xff]": "is compressed with gzip; unpack it first",
    rb"(?s)PK\x03\x04.{26}[^/]{0,255}/(data\.pkl|code/|data/)|\x80[\x02-\x05](\x95.{8})?\x8a\x0al\xfc\x9c": (
        "is a PyTorch checkpoint, which could run code if opened; build the module and use gl.trace(module, *examples)"
    ),
}


def as_path(path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a file's path, but got {type(path).__name__}")
    if "\0" in str(path):
        raise InputError(f"{path!r} cannot be a file's path")
    if re.match(r"https?://", str(path)):
        raise InputError(f"{path!r} is a URL, and graphlab downloads nothing; give the path of a local file")
    return Path(os.path.expanduser(path))


def refuse_impostor(file: Path, head: bytes) -> None:
    """Say what a file really is, if its first bytes are those of something that people get in place of a model."""
    if other_format := foreign.by_signature(file, head):
        raise FormatError(f"'{file}' {other_format}")
    for pattern, diagnosis in _IMPOSTORS.items():
        if re.match(pattern, head):
            raise FormatError(f"'{file}' {diagnosis}")


@contextmanager
def open_to_read(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file, unless it is missing, too large, or one of the things that people get in place of a model."""
    file = as_path(path)
    try:
        if not file.is_file():
            problem = "it is a folder" if file.is_dir() else "it is not a regular file" if file.exists() else None
            raise FormatError(f"cannot read '{file}': {problem or 'there is no such file'}")
        limits.require_within(f"bytes in '{file}'", file.stat().st_size, limits.FILE_BYTES)
        with file.open("rb") as stream:
            refuse_impostor(file, stream.read(HEAD_BYTES))
            stream.seek(0)
            yield stream
    except OSError as error:
        raise FormatError(f"cannot read '{file}': {error.strerror or error}") from error


def read_bytes(path: PathLike, count: int = -1) -> bytes:
    """The contents of a file that ``open_to_read`` accepts, or their first ``count`` bytes."""
    with open_to_read(path) as stream:
        return stream.read(count)


def read_into(file: BinaryIO, pieces: Sequence[tuple[int, Array]]) -> None:
    """Fill each array of bytes from its position in the file. Most of the time goes to touching new memory, so
    threads share the work."""
    parts = [(start + at, array[at : at + _PART].data) for start, array in pieces for at in range(0, len(array), _PART)]
    errors: list[Exception] = []

    def work() -> None:
        try:
            while not errors and (part := next(waiting, None)):
                _read_part(file, *part)
        except Exception as error:
            errors.append(error)

    waiting, size = iter(parts), sum(len(array) for _, array in pieces)
    count = min(size // _PART, os.cpu_count() or 1, _MOST_READERS) if hasattr(os, "preadv") else 1
    helpers = []
    try:
        with suppress(RuntimeError):  # The process may have no more threads.
            for _ in range(count - 1):
                (helper := threading.Thread(target=work)).start()
                helpers.append(helper)
        work()
    finally:
        parts.clear()  # After Ctrl-C, the others stop too.
        for helper in helpers:
            helper.join()
    if errors:
        raise errors[0]


def _read_part(file: BinaryIO, start: int, target: memoryview) -> None:
    while target:
        if hasattr(os, "preadv"):
            count = os.preadv(file.fileno(), [target], start)
        else:
            file.seek(start)
            count = file.readinto(target)  # type: ignore[attr-defined]
        if not count:
            raise OSError(errno.EIO, "it was cut short while it was read")
        start, target = start + count, target[count:]


def raw_bytes(array: Array) -> memoryview:
    """The elements, row-major and little-endian. They are copied only if they lie otherwise."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data


def write_atomically(path: PathLike, data: bytes) -> None:
    """Write the whole file, or leave what was there."""
    write_together({as_path(path): lambda stream: stream.write(data)})


def write_together(files: Mapping[Path, Content]) -> None:
    """Write the files of one model. None takes its place until all are on the disk."""
    drafts: dict[Path, Path] = {}
    try:
        for file, content in files.items():
            target = Path(os.path.realpath(file))
            if target.is_dir() or not target.parent.is_dir():
                problem = "it is a folder" if target.is_dir() else f"there is no folder '{file.parent}'"
                raise FormatError(f"cannot write '{file}': {problem}")
            drafts[target] = target.with_name(f".{secrets.token_hex(8)}.partial")
            with drafts[target].open("xb") as stream:
                content(stream)
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, drafts[target])
        for file, draft in drafts.items():
            draft.replace(file)
    except OSError as error:
        raise FormatError(f"cannot write '{file}': {error.strerror or error}") from error
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
