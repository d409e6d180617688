"""What ONNX's smaller messages mean: tensors, types, attributes, and the notes that exporters leave on nodes."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from graphlab.dialects.onnx.definition import ORDINARY_TYPES, element_type
from graphlab.dialects.onnx.protos import pb
from graphlab.ir import limits
from graphlab.ir.errors import FormatError, UnsupportedError
from graphlab.ir.source import Source
from graphlab.ir.types import Array, Dimension, PartialType, map_of

TensorReader: TypeAlias = Callable[[pb.TensorProto], Array]

_SHORT_FIELDS = {"float": "f", "int": "i", "string": "s", "tensor": "t", "graph": "g", "type_proto": "tp"}
_KINDS = {number: name.lower() for name, number in pb.AttributeProto.AttributeType.items()}
_FRAME = re.compile(r'File "(.+)", line (\d+), in .*(?:\n(?!\s*File ")\s*(.*))?')
_PYTORCH = re.compile(r"-packages[/\\]torch[/\\]|[/\\]torch[/\\](nn|fx|_\w+)[/\\]|^<eval_with_key>")


def text(field: str | bytes) -> str:
    """Protobuf gives the bytes of a string that is not valid UTF-8."""
    if isinstance(field, bytes):
        raise FormatError(f"the model is damaged: the name {field[:80]!r} is not text")
    return field


def require_possible_shape(tensor: pb.TensorProto | pb.SparseTensorProto, name: str) -> None:
    sizes = tuple(tensor.dims[:])
    if len(sizes) > limits.RANK or min(sizes, default=0) < 0 or math.prod(filter(None, sizes)) > limits.FILE_BYTES:
        raise FormatError(f"the tensor {name!r} has the impossible shape {sizes[: limits.RANK + 1]}")


def embedded_array(tensor: pb.TensorProto) -> Array:
    """The data that a tensor holds itself."""
    if tensor.data_location == pb.TensorProto.EXTERNAL:
        raise FormatError(f"the tensor {tensor.name!r} keeps its data in another file; load the model by its path")
    require_possible_shape(tensor, tensor.name)
    try:
        if tensor.data_type in ORDINARY_TYPES:
            dtype, shape = element_type(tensor.data_type), tensor.dims[:]
            if tensor.HasField("raw_data"):
                return np.frombuffer(tensor.raw_data, dtype).reshape(shape)
            if dtype != np.float16 and (numbers := tensor.float_data or tensor.int32_data or tensor.int64_data):
                return np.array(numbers).astype(dtype).reshape(shape)
        from onnx.numpy_helper import to_array

        array = to_array(tensor)
        return array.astype(str) if array.dtype == object else array
    except (KeyError, TypeError, ValueError) as error:
        raise FormatError(f"the data of the tensor {tensor.name!r} is damaged: {error}") from error


def dense_array(sparse: pb.SparseTensorProto, read: TensorReader) -> Array:
    require_possible_shape(sparse, sparse.values.name)
    values, indices = read(sparse.values), read(sparse.indices)
    size = math.prod(sparse.dims) * values.itemsize
    limits.require_within(f"bytes in the sparse tensor {sparse.values.name!r}", size, limits.FILE_BYTES)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return dense


def declared_type(proto: pb.TypeProto) -> PartialType:
    """What is declared of a tensor or a map. Nothing is known of a sequence."""
    tensor, entries = proto.tensor_type, proto.map_type
    try:
        if proto.HasField("map_type"):
            value = element_type(entries.value_type.tensor_type.elem_type)
            return PartialType((None,), map_of(element_type(entries.key_type), value))
        dtype = element_type(tensor.elem_type)
    except UnsupportedError:
        dtype = None
    return PartialType(tuple(map(_dimension, tensor.shape.dim[:])) if tensor.HasField("shape") else None, dtype)


def _dimension(size: pb.TensorShapeProto.Dimension) -> Dimension:
    return size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else text(size.dim_param) or None


def attribute_value(attribute: pb.AttributeProto, read: TensorReader) -> Any:
    """An attribute that is not a graph, as numbers, text, tuples or arrays."""

    def plain(item: Any) -> Any:
        if isinstance(item, pb.TensorProto):
            return read(item)
        if isinstance(item, pb.SparseTensorProto):
            return dense_array(item, read)
        if isinstance(item, bytes):
            return item.decode(errors="replace")
        return item if isinstance(item, int | float) else str(item)

    kind = _KINDS[attribute.type]
    if kind == "undefined":  # The first version of the format had no types, but only one field that was set.
        given = {field.name for field, _ in attribute.ListFields()}
        kinds = [
            name for name in (*_SHORT_FIELDS, "floats", "ints", "strings") if _SHORT_FIELDS.get(name, name) in given
        ]
        if len(kinds) != 1:
            raise FormatError(f"the attribute {attribute.name!r} has no type")
        (kind,) = kinds
    value = getattr(attribute, _SHORT_FIELDS.get(kind, kind))
    if kind in ("floats", "ints"):
        return tuple(value[:])
    return tuple(map(plain, value)) if kind.endswith("s") else plain(value)


def constant_array(attrs: Mapping[str, Any]) -> Array:
    """The value of a ``Constant`` node."""
    if len(attrs) != 1:
        raise FormatError(f"a Constant needs exactly one value, but has {list(attrs)}")
    ((name, value),) = attrs.items()
    return np.asarray(value, np.float32 if "float" in name else np.int64 if "int" in name else None)


_NO_MODULE = ("", "_empty_nn_module_stack_from_metadata_hook")
_SOURCE = "pkg.graphlab.source"


def note_source(nodes: Iterable[pb.NodeProto], source: Source) -> None:
    """Give ``source`` to those of ``nodes`` that have none yet, in the form of a traceback's frame."""
    for node in nodes:
        if not node.metadata_props:
            frame = f'File "{source.file}", line {source.line}, in <graph>\n    {source.text}'
            node.metadata_props.add(key=_SOURCE, value=frame.encode(errors="replace").decode())


def place_of(node: pb.NodeProto) -> tuple[tuple[str, ...], Source | None]:
    """A node's scope and source line: from PyTorch's notes if it has them, and otherwise from the path in its name."""
    notes = {entry.key: entry.value for entry in node.metadata_props[:]}
    modules = notes.get("pkg.torch.onnx.name_scopes")
    scope = tuple(filter(None, node.name.split("/")[:-1])) if modules is None else _module_path(modules)
    return scope, _users_frame(notes.get(_SOURCE) or notes.get("pkg.torch.onnx.stack_trace", ""))


def _module_path(listed: str) -> tuple[str, ...]:
    """The note lists the full path of each module around the call, and then the call's own name."""
    paths = [path for path in listed.split("'")[1:-1:2][:-1] if path not in _NO_MODULE]
    scope, outer = [], ""
    for path in paths:
        if f"{paths[-1]}.".startswith(f"{path}.") and len(path) > len(outer):
            scope.append(path[len(outer) :].lstrip("."))
            outer = path
    return tuple(scope)


@lru_cache(256)
def _users_frame(trace: str) -> Source | None:
    frames = [frame for frame in _FRAME.findall(trace) if not _PYTORCH.search(frame[0])]
    if not frames:
        return None
    file, line, text = frames[-1]
    return Source(file, int(line), text.strip())
