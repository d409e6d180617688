"""How a node that came from ONNX is written as one node of the same operator, in its own opset or another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import domain_of, file_attributes
from graphlab.dialects.onnx.legacy import AMENDED
from graphlab.dialects.onnx.messages import attribute_value, embedded_array
from graphlab.formats.onnx.writer.emitter import schema_of
from graphlab.ir.node import Node, Operator, Value
from graphlab.ir.types import Array

_REDEFINED_AT = {
    "GlobalLpPool": (2,),
    "GridSample": (20,),
    "GroupNormalization": (21,),
    "Hardmax": (13,),
    "LogSoftmax": (13,),
    "LpPool": (2,),
    "Mod": (28,),
    "Gemm": (29,),
    "Resize": (11,),
    "RoiAlign": (16,),
    "Scan": (9,),
    "Softmax": (13,),
    "Split": (2, 18),
    "DFT": (20,),
    "Dropout": (12,),
}
"""The opsets at which the same attributes and inputs came to mean something else."""


@dataclass
class Spelling:
    """A node as a file has it. An input is one of the node's, an array, or ``None`` where it is left out."""

    inputs: list[Value | Array | None]
    attributes: dict[str, Any]


def is_native(node: Node, opset: int) -> bool:
    return spelling(node, opset, {value: value.constant.array() for value in node.inputs if value.constant}) is not None


def spelling(node: Node, opset: int, known: Mapping[Value, Array]) -> Spelling | None:
    """The node in ``opset``, if it can be said there. ``known`` has those of its inputs that are constant."""
    domain, written_for = domain_of(node.operator), node.attrs.get("opset", opset)
    if domain is None:
        return None
    own = Spelling(_own_arguments(node), file_attributes(node.attrs))
    if domain:
        return own
    source, target = schema_of(node.op, written_for), schema_of(node.op, opset)
    if node.attrs.get("opset") == opset:  # onnxruntime's optimizer writes norms that the opset does not have.
        return own if target or type(node.operator) is Operator else None
    changes = (*_REDEFINED_AT.get(node.op, ()), AMENDED.get(node.op, 0))
    if target is None or any(min(written_for, opset) < change <= max(written_for, opset) for change in changes):
        return None
    if source is not None:
        _drop_defaults(own, source, target)
        _move_axes(own, source, target, known)
    if node.op == "Resize" and opset < 13:  # Its region and scales could not yet be left out.
        own.inputs[1:3] = [np.zeros(0, np.float32) if item is None else item for item in own.inputs[1:3]]
    given = {*own.attributes, *(body.name for body in node.bodies)}
    required = {name for name, attribute in target.attributes.items() if attribute.required}
    counts_fit = target.min_input <= len(own.inputs) <= target.max_input and len(node.outputs) <= target.max_output
    is_withdrawn = opset >= 13 and own.attributes.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn"
    return own if required <= given <= set(target.attributes) and counts_fit and not is_withdrawn else None


def _own_arguments(node: Node) -> list[Value | None]:
    """The inputs that ONNX lists. The others are captured by the node's bodies."""
    captured = {port.source for body in node.bodies for port in body.ports if port.role == "captured"}
    arguments: list[Value | None] = [value for position, value in enumerate(node.inputs) if position not in captured]
    for position in node.absent:
        arguments.insert(position, None)
    return arguments


def _drop_defaults(own: Spelling, source: Any, target: Any) -> None:
    """An attribute came in with a default that does what the operator did before."""
    for name in own.attributes.keys() & source.attributes.keys() - target.attributes.keys():
        default = source.attributes[name].default_value
        if default.type and own.attributes[name] == attribute_value(default, embedded_array):
            del own.attributes[name]


def _move_axes(own: Spelling, source: Any, target: Any, known: Mapping[Any, Array]) -> None:
    """The axes of reductions, ``Squeeze`` and ``Unsqueeze`` were an attribute, and became the second input."""
    was_input, is_input = ([formal.name for formal in schema.inputs[1:]] == ["axes"] for schema in (source, target))
    if is_input and own.attributes.get("axes"):
        own.inputs.append(np.array(own.attributes.pop("axes"), np.int64))
    elif was_input and not is_input and own.inputs[1:] and np.size(known.get(own.inputs[1], ())):
        own.attributes["axes"] = known[own.inputs.pop()].ravel().tolist()
