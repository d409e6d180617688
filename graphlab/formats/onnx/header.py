"""What a model file says besides its computation. A graph carries it as annotations, and a save writes it back."""

from __future__ import annotations

import json

from graphlab.dialects.onnx.messages import declared_type, text
from graphlab.dialects.onnx.protos import pb
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import Dimension

_PROPERTY, _DEFAULT, _ITEMS = "metadata_props/", "input_shape", "sequence_of"
_FIELDS = {"doc_string": str, "domain": str, "model_version": int}


def read_header(model: pb.ModelProto, graph: Graph) -> Graph:
    """Before version 4 of the format every initializer had to be listed as an input, so that meant nothing."""
    graph.annotations |= {name: text(str(item)) for name in _FIELDS if (item := getattr(model, name))}
    graph.annotations |= {_PROPERTY + text(entry.key): text(entry.value) for entry in model.metadata_props}
    listed = {info.name: info for info in model.graph.input if model.ir_version >= 4}
    for leaf in graph.leaves:
        if leaf.constant and leaf.name in listed:
            leaf.annotations = {_DEFAULT: json.dumps(declared_type(listed[leaf.name].type).shape)}
    ends = dict(zip((*graph.inputs, *graph.outputs), (*graph.input_values, *graph.output_values), strict=True))
    for info in (*model.graph.input, *model.graph.output):
        if (code := info.type.sequence_type.elem_type.tensor_type.elem_type) and (value := ends.get(info.name)):
            value.annotations = {**(value.annotations or {}), _ITEMS: str(code)}
    return graph


def write_header(graph: Graph, model: pb.ModelProto) -> None:
    for name, item in graph.annotations.items():
        if name in _FIELDS:
            setattr(model, name, _FIELDS[name](item))
        else:
            model.metadata_props.add(key=name.removeprefix(_PROPERTY), value=item)


def item_code(value: Value) -> int:
    """For an input or an output that is declared a sequence, the element type of its tensors; otherwise 0."""
    return int((value.annotations or {}).get(_ITEMS, 0))


def shape_as_input(leaf: Value) -> tuple[Dimension, ...] | None:
    """For a parameter that is the default of an input, the shape that the input declares."""
    if not leaf.constant or _DEFAULT not in (leaf.annotations or {}):
        return None
    shape = tuple(json.loads((leaf.annotations or {})[_DEFAULT]) or leaf.type.shape)
    is_outdated = any(
        isinstance(size, int) and size != held for size, held in zip(shape, leaf.type.shape, strict=False)
    )
    return leaf.type.shape if is_outdated else shape
