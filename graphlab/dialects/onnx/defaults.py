"""What the standard takes an attribute to be where a node leaves it out."""

from __future__ import annotations

from typing import Any

from graphlab.dialects.onnx.definition import domain_of
from graphlab.dialects.onnx.messages import attribute_value
from graphlab.ir.node import Node

_PER_AXIS = {"strides": 1, "dilations": 1, "pads": 0, "output_padding": 0}
"""The standard gives these in words, since their length depends on the input."""


def default_of(node: Node, name: str, like: Any) -> Any:
    """``None`` if it is not known. ``like`` is a setting of the same attribute, which gives the number of axes."""
    from onnx import defs, numpy_helper

    domain, opset = domain_of(node.operator), node.attrs.get("opset")
    if domain is None or not isinstance(opset, int) or not defs.has(node.op, opset, domain):
        return None
    attribute = defs.get_schema(node.op, opset, domain).attributes.get(name)
    if attribute is None:
        return None
    if attribute.default_value.type:
        return attribute_value(attribute.default_value, numpy_helper.to_array)
    if name in _PER_AXIS and isinstance(like, tuple):
        return (_PER_AXIS[name],) * len(like)
    if name == "kernel_shape" and node.op in ("Conv", "ConvTranspose"):
        return next((kernel.constant.type.shape[2:] for kernel in node.inputs[1:2] if kernel.constant), None)
    return None
