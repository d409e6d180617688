"""Parses a model file, reading its large weights straight into arrays.

Protobuf would copy each weight twice, and hold both copies beside the file. The file is not left mapped, because
people export a model again while its graph is open.
"""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from typing import BinaryIO

from google.protobuf.message import DecodeError, Message

from graphlab.dialects.onnx.protos import pb
from graphlab.formats.storage import read_into
from graphlab.ir.pages import small_pages
from graphlab.ir.types import Array
from graphlab.ops.resources import aligned

LOCATION = "\0"
"""The file, of a name that none can have, in which the weights that were read apart appear as external data."""

_LARGE = 16_384
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def parse(file: BinaryIO) -> tuple[pb.ModelProto, Array]:
    """The model, and the bytes at ``LOCATION``."""
    model, weights = pb.ModelProto(), []
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for graph in _merge_all_but(model, pb.ModelProto.GRAPH_FIELD_NUMBER, data, range(len(data))):
            for initializer in _merge_all_but(model.graph, pb.GraphProto.INITIALIZER_FIELD_NUMBER, data, graph):
                tensor = model.graph.initializer.add()
                found = list(_merge_all_but(tensor, pb.TensorProto.RAW_DATA_FIELD_NUMBER, data, initializer))
                if found and tensor.data_location != pb.TensorProto.EXTERNAL:
                    weights.append((tensor, found[-1]))
    held, offset = small_pages(sum(aligned(len(raw)) for _, raw in weights)), 0
    pieces = []
    for tensor, raw in weights:
        pieces.append((raw.start, held[offset : offset + len(raw)]))
        tensor.data_location = pb.TensorProto.EXTERNAL
        for key, value in {"location": LOCATION, "offset": offset, "length": len(raw)}.items():
            tensor.external_data.add(key=key, value=str(value))
        offset += aligned(len(raw))
    read_into(file, pieces)
    return model, held


def _merge_all_but(message: Message, number: int, data: mmap.mmap, span: range) -> Iterator[range]:
    """Parse ``span`` into ``message``, except its large fields of this ``number``, which are yielded."""
    merged = position = span.start
    while position < span.stop:
        start = position
        tag, position = _varint(data, position)
        if tag & 7 in (_VARINT, _DELIMITED):
            value, position = _varint(data, position)
            size = value if tag & 7 == _DELIMITED else 0
        elif not (size := _FIXED_SIZES.get(tag & 7, 0)):
            break  # Not a field of ONNX's: protobuf says what is wrong with it.
        position += size
        if tag == number << 3 | _DELIMITED and size >= _LARGE and position <= span.stop:
            message.MergeFromString(data[merged:start])
            merged = position
            yield range(position - size, position)
    message.MergeFromString(data[merged : span.stop])


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    """The number that starts there, and the position after it."""
    if position < len(data) and data[position] < 0x80:
        return data[position], position + 1
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError("a number has no end")
