"""Which tensor of an ONNX model each tensor of onnxruntime's optimised form of it stands for.

Most fusions keep the name of their result. The change to blocked channels (NCHWc) renames the tensors instead,
and names a node after the result it had before an addition and an activation were joined to it. The change to
channels last (NHWC), which is made for int8, renames them too, and names a node after the layer that it replaces.
"""

from __future__ import annotations

import re
from collections import defaultdict

import onnx

BLOCKED = "com.microsoft.nchwc"
_REORDERS = {"ReorderInput": "to blocked channels (NCHWc)", "ReorderOutput": "from blocked channels (NCHWc)"}


def blocked_tensors(optimised: onnx.GraphProto) -> set[str]:
    """An ordinary operator that is given blocked channels passes them on."""
    blocked: set[str] = set()
    for node in optimised.node:
        if node.op_type != "ReorderOutput" and (node.domain == BLOCKED or not blocked.isdisjoint(node.input)):
            blocked.update(node.output)
    return blocked


def _wants_channels_last(node: onnx.NodeProto) -> bool:
    return node.op_type.startswith("Nhwc") or any(item.name == "channels_last" and item.i for item in node.attribute)


def channels_last_tensors(optimised: onnx.GraphProto) -> set[str]:
    """An ordinary operator passes these on too, unless it rearranges its input."""
    moved: set[str] = set()
    for node in optimised.node:
        passes_on = node.op_type not in ("Transpose", "Reshape", "Flatten") and not moved.isdisjoint(node.input)
        if passes_on or _wants_channels_last(node):
            moved.update(node.output)
    return moved


def conversions(optimised: onnx.GraphProto) -> list[str | None]:
    """For each node, the change of layout that is all it does, if that is so."""
    moved = channels_last_tensors(optimised)
    wanted = {node.input[0] for node in optimised.node if _wants_channels_last(node)}

    def conversion(node: onnx.NodeProto) -> str | None:
        if node.op_type != "Transpose":
            return _REORDERS.get(node.op_type)
        if node.input[0] in moved:
            return "from channels last (NHWC)"
        return "to channels last (NHWC)" if node.output[0] in wanted else None

    return list(map(conversion, optimised.node))


def original_names(source: onnx.GraphProto, optimised: onnx.GraphProto) -> dict[str, str]:
    """The results of ``optimised`` that can be told, each with its name in ``source``."""
    makers = {name: node for node in source.node for name in node.output if name}
    by_name = {node.name: node for node in source.node if node.name}
    readers = defaultdict(list)
    for node in source.node:
        for name in node.input:
            readers[name].append(node)

    def through(name: str | None, op: str) -> str | None:
        following = [node.output[0] for node in readers[name or ""] if node.op_type == op]
        return following[0] if name and len(following) == 1 else None

    def quantized_result(node: onnx.NodeProto) -> str | None:
        """That of the layer which a node is named after, provided that the node rounds with the same scale."""
        layer = by_name.get(re.sub(r"(_token_\d+)+$", "", node.name))
        if layer is None or not node.op_type.endswith(layer.op_type):
            return None
        result = layer.output[0]
        levels = through(through(result, "Relu") or through(result, "Clip") or result, "QuantizeLinear")
        is_same = levels and (layer.op_type == "MaxPool" or makers[levels].input[1] in node.input)
        return levels if is_same else None

    blocked, found = blocked_tensors(optimised), dict[str, str]()
    # An addition that may broadcast works on a fifth axis, and a reshape then puts its result back.
    reshapes = {n.output[0]: n.input[0] for n in optimised.node if n.op_type == "Reshape" and n.output[0] in blocked}
    split = {n.output[0] for n in optimised.node if n.op_type != "Reshape" and reshapes.keys() >= set(n.input)}
    unsplit = {name: whole for whole, name in reshapes.items() if name in split}
    for node in optimised.node:
        found.update((name, name) for name in node.output if name in makers)
        is_int8 = node.op_type.startswith(("QLinear", "Nhwc"))
        if is_int8 and node.output[0] not in found and (levels := quantized_result(node)):
            found[node.output[0]] = levels
        if node.output[0] not in blocked or node.op_type in _REORDERS:
            continue
        stems = re.sub(r"_nchwc$", "", node.name), re.sub(r"_(bn|mul)_nchwc$", "", node.name)
        result = next((stem for stem in stems if stem in makers), None) if node.domain == BLOCKED else None
        if node.domain != BLOCKED and node.name in by_name:
            result = by_name[node.name].output[0]
            if node.output[0] in unsplit:
                found[unsplit[node.output[0]]] = result
                continue
        if node.op_type == "Conv" and len(node.input) > 3:
            result = through(result, "Add") or through(result, "Sum")
        activation = next((item.s.decode() for item in node.attribute if item.name == "activation"), None)
        if result and activation and makers[result].op_type != activation:
            result = through(result, activation) or (result if makers[result].op_type == "Mul" else None)
        if result:
            found[node.output[0]] = result
    return found
