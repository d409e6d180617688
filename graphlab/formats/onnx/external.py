"""Tensors whose data lies in other files, which must be in the model's folder.

They are read, not mapped, because people export a model again while its graph is open.
"""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from pathlib import Path

from graphlab.dialects.onnx.definition import element_type
from graphlab.dialects.onnx.messages import embedded_array, require_possible_shape
from graphlab.dialects.onnx.protos import pb
from graphlab.formats.storage import open_to_read, read_into
from graphlab.ir.errors import FormatError
from graphlab.ir.pages import small_pages
from graphlab.ir.types import Array


class ExternalData:
    """The data files of the model at ``path``. Each is read once.

    Where the model is a link, as in Hugging Face's cache, its data may be a link to a file beside the same target.
    """

    def __init__(self, path: Path, at_hand: Mapping[str, Array]) -> None:
        self.folder, self._real_folder = path.parent.resolve(), path.resolve().parent
        self._files = dict(at_hand)

    def read(self, tensor: pb.TensorProto) -> Array:
        if tensor.data_location != pb.TensorProto.EXTERNAL:
            return embedded_array(tensor)
        require_possible_shape(tensor, tensor.name)
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, dtype, shape = entries.get("location", ""), element_type(tensor.data_type), tuple(tensor.dims)
        if location not in self._files:
            self._files[location] = self._contents(location, tensor.name)
        file, size = self._files[location], math.prod(shape) * dtype.itemsize
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        if min(offset, length) < 0 or offset + length > file.size:
            raise FormatError(
                f"the external data of {tensor.name!r} is bytes {offset:,} to {offset + length:,} of {location}, "
                f"which has only {file.size:,}: it may be truncated"
            )
        data = file[offset : offset + length]
        if length == size:
            return data.view(dtype).reshape(shape)
        packed = pb.TensorProto(name=tensor.name, dims=shape, data_type=tensor.data_type, raw_data=data.tobytes())
        return embedded_array(packed)  # Several elements to a byte, or else a wrong length.

    def _contents(self, location: str, name: str) -> Array:
        named = Path(os.path.normpath(self.folder / location))
        path = Path(os.path.realpath(named))
        is_linked_alike = named.is_relative_to(self.folder) and path.parent == self._real_folder
        if not (path.is_relative_to(self.folder) or is_linked_alike):
            raise FormatError(f"the external data of {name!r} is at {location!r}, outside the model's folder")
        if not path.is_file():
            raise FormatError(f"the external data of {name!r} is missing: there is no file {path}")
        data = small_pages(path.stat().st_size)
        if data.size:
            with open_to_read(path) as stream:
                read_into(stream, [(0, data)])
        return data
