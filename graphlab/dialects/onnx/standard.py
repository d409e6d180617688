"""Fetches the standard's function bodies from the ``onnx`` package, as graphs."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import onnx
from onnx import helper

from graphlab.dialects.onnx.translation import NameScope, Translation
from graphlab.ir.errors import OperatorError, UnsupportedError
from graphlab.ir.graph import Graph
from graphlab.ir.node import Value
from graphlab.ir.types import PartialType


@lru_cache(128)
def function_graph(
    name: str, opset: int, attrs: tuple[tuple[str, Any], ...], types: tuple[PartialType | None, ...], outputs: int
) -> Graph:
    """The body of the operator ``name``, for a node with these attributes, input types and number of outputs."""
    opset = min(opset, onnx.defs.onnx_opset_version())
    if not onnx.defs.has(name, opset):
        raise UnsupportedError(f"opset {opset} of onnx {onnx.__version__} has no {name}")
    schema = onnx.defs.get_schema(name, opset)
    inputs = [f"input{number}" if type else "" for number, type in enumerate(types)]
    call = helper.make_node(name, inputs, [f"output{number}" for number in range(outputs)], **dict(attrs))
    function = onnx.FunctionProto.FromString(_body(schema, opset, call, types))
    if not function.node:
        raise OperatorError(f"the standard does not define it for the attributes {dict(attrs)} and these inputs")
    attributes = {key: item.default_value for key, item in schema.attributes.items() if item.default_value.type}
    attributes |= {item.name: item for item in call.attribute}
    arguments, space = [Value(item) if item else None for item in inputs], NameScope({"onnx": opset})
    Translation().inline(function, name, arguments, attributes, call.output, space)
    return Graph(space.nodes, filter(None, arguments), [space.values[item] for item in call.output])


def _body(schema: Any, opset: int, call: onnx.NodeProto, types: tuple[PartialType | None, ...]) -> Any:
    versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
    version = max((version for version in versions if version <= opset), default=min(versions))
    if not schema.has_context_dependent_function:
        return schema.get_function_with_opset_version(version)
    described = [
        helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(type.dtype), type.shape)
        if type and type.dtype
        else onnx.TypeProto()
        for type in types
    ]
    return schema.get_context_dependent_function_with_opset_version(
        version, call.SerializeToString(), [item.SerializeToString() for item in described]
    )
