"""The ``.graphlab`` archive: a zip of ``graph.json`` and raw arrays. Opening one runs no code from it."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from typing import BinaryIO

from graphlab.formats.archive_graph import GraphReader, GraphWriter
from graphlab.formats.storage import PathLike, open_to_read, raw_bytes
from graphlab.ir import limits
from graphlab.ir.errors import FormatError, GraphlabError, LimitError
from graphlab.ir.graph import Graph

VERSION = 1
_DOCUMENT = "graph.json"
_DAMAGE = (ArithmeticError, AttributeError, EOFError, LookupError, RuntimeError, TypeError, ValueError, zlib.error)


def dumps(graph: Graph) -> bytes:
    """The archive of ``graph``. The same graph always gives the same bytes.

    >>> import graphlab as gl
    >>> loads(dumps(gl.sym.relu(gl.sym.var("x"), name="y").graph)).node("y")
    <Node relu 'y'>
    """
    write_archive(graph, buffer := io.BytesIO())
    return buffer.getvalue()


def write_archive(graph: Graph, stream: BinaryIO) -> None:
    writer = GraphWriter()
    document = {"format": "graphlab", "version": VERSION, **writer.document(graph)}
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, separators=(",", ":"), allow_nan=False))
        for number, array in enumerate(writer.arrays):
            archive.writestr(zipfile.ZipInfo(f"arrays/{number}"), raw_bytes(array))


def loads(data: bytes) -> Graph:
    """The graph that ``dumps`` made ``data`` from."""
    return _read(io.BytesIO(data), "the data")


def read_archive(path: PathLike) -> Graph:
    with open_to_read(path) as stream:
        return _read(stream, f"'{path}'")


def _read(stream: BinaryIO, label: str) -> Graph:
    size = stream.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(stream) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
            limits.require_within(f"unpacked bytes in {label}", unpacked, limits.ARCHIVE_EXPANSION * size)
            document = json.loads(_member(archive, _DOCUMENT)) if _DOCUMENT in archive.namelist() else {}
            if document.get("format") != "graphlab":
                raise FormatError(f"{label} is a zip file, but not a .graphlab archive")
            if document["version"] > VERSION:
                raise FormatError(
                    f"{label} is in version {document['version']} of the format, which is newer than the version "
                    f"{VERSION} that this graphlab reads; upgrade graphlab"
                )
            return GraphReader(document, lambda number: _member(archive, f"arrays/{number}")).read()
    except GraphlabError:
        raise
    except (zipfile.BadZipFile, OSError) as error:
        raise FormatError(f"{label} is truncated, damaged, or not a .graphlab archive: {error}") from error
    except MemoryError as error:
        raise LimitError(f"{label} does not fit in memory") from error
    except _DAMAGE as error:
        raise FormatError(f"{label} is damaged: {type(error).__name__}: {error!s:.200}") from error


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    """No more than the member's stated size is ever unpacked, which only these two methods can promise."""
    member = archive.getinfo(name)
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.compress_size > 2 * (
        member.file_size + 64
    ):
        raise ValueError(f"{name} is packed in an unknown way")
    with archive.open(member) as stream:
        return stream.read(member.file_size)
