"""Writes a model's weights one after another. Protobuf would hold two more copies of them all."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from graphlab.formats.onnx.writer.emitter import element_code
from graphlab.formats.storage import Content, raw_bytes
from graphlab.ir.types import Array

EMBEDDED_BYTES = (2 << 30) - (128 << 20)
"""Protocol buffers end at 2 GiB. Weights past this go in a file beside the model."""
_PAGE = 4096


def files_of(model: ModelProto, weights: Mapping[str, Array], path: Path) -> dict[Path, Content]:
    """``model`` lacks its large initializers, which are ``weights``."""
    tensors = []
    for name, array in weights.items():
        sample = numpy_helper.from_array(array.flat[:8])
        if not sample.raw_data:  # Strings.
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            is_packed = len(sample.raw_data) < 8 * array.itemsize
            data = np.frombuffer(numpy_helper.from_array(array).raw_data, np.uint8) if is_packed else array
            tensors.append((TensorProto(name=name, data_type=element_code(array.dtype), dims=array.shape), data))
    if sum(data.nbytes for _, data in tensors) <= EMBEDDED_BYTES:
        return {path: lambda stream: _write_embedded(model, tensors, stream)}
    beside, offset, offsets = path.with_name(f"{path.name}.data"), 0, []
    for tensor, data in tensors:
        tensor.data_location = TensorProto.EXTERNAL
        for key, item in {"location": beside.name, "offset": offset, "length": data.nbytes}.items():
            tensor.external_data.add(key=key, value=str(item))
        model.graph.initializer.append(tensor)
        offsets.append(offset)
        offset += data.nbytes + -data.nbytes % _PAGE

    def write_beside(stream: BinaryIO) -> None:
        for start, (_, data) in zip(offsets, tensors, strict=True):
            stream.seek(start)
            stream.write(raw_bytes(data))

    return {beside: write_beside, path: lambda stream: stream.write(model.SerializeToString())}


def _write_embedded(model: ModelProto, tensors: list[tuple[TensorProto, Array]], stream: BinaryIO) -> None:
    """A message's fields may come in any order, so the graph is the model's last, and the data each tensor's."""
    graph, heads = model.graph.SerializeToString(), []
    model.ClearField("graph")
    for tensor, data in tensors:
        head = tensor.SerializeToString() + _opening(TensorProto.RAW_DATA_FIELD_NUMBER, data.nbytes)
        heads.append(_opening(GraphProto.INITIALIZER_FIELD_NUMBER, len(head) + data.nbytes) + head)
    size = len(graph) + sum(map(len, heads)) + sum(data.nbytes for _, data in tensors)
    stream.writelines([model.SerializeToString(), _opening(ModelProto.GRAPH_FIELD_NUMBER, size), graph])
    for head, (_, data) in zip(heads, tensors, strict=True):
        stream.writelines([head, raw_bytes(data)])


def _opening(field: int, size: int) -> bytes:
    """A field's tag, and its length in groups of seven bits."""
    *groups, last = (size >> shift & 0x7F for shift in range(0, size.bit_length() or 1, 7))
    return bytes([field << 3 | 2, *(group | 0x80 for group in groups), last])
