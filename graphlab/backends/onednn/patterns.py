"""What runs on oneDNN and what fuses there: the patterns, a kernel for each head, and the exceptions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from graphlab.backends.base import Kernel
from graphlab.backends.native.weights import is_compact
from graphlab.backends.onednn import convolution, matmul, normalization, pooling
from graphlab.backends.onednn.buffers import FLOAT
from graphlab.backends.onednn.builder import KernelBuilder
from graphlab.backends.onednn.epilogue import ACTIVATIONS, ARITHMETIC
from graphlab.backends.onednn.integers import BYTES, Encoding, IntegerWeights, against_int8, is_generated
from graphlab.backends.onednn.invalid import can_notice
from graphlab.ir.node import Node
from graphlab.ir.origins import name_of, operator_of
from graphlab.passes.chains import Chain, optional, up_to

ELEMENTWISE = ("batch_norm", *ARITHMETIC, *ACTIVATIONS, "quantize")
_POST_OPS = (up_to(7, *ELEMENTWISE),)

KERNELS: Mapping[str, Callable[[KernelBuilder, Node], Kernel]] = {
    "conv": convolution.convolution,
    "conv_transpose": convolution.convolution,
    "conv_weight_gradient": convolution.weight_gradient,
    "matmul": matmul.matmul,
    "integer_matmul": matmul.matmul,
    "attention": matmul.attention,
    "max_pool": pooling.pooling,
    "avg_pool": pooling.pooling,
    "max_pool_gradient": pooling.pooling_gradient,
    "avg_pool_gradient": pooling.pooling_gradient,
    "batch_norm_training": normalization.batch_norm_training,
    "batch_norm_gradient": normalization.batch_norm_gradient,
}

_FUSIONS = (
    Chain(("conv", "conv_transpose"), _POST_OPS, bridges=("dequantize",), feeders=("dequantize", "place")),
    Chain(("matmul",), _POST_OPS, bridges=("dequantize", "reshape"), feeders=("dequantize",)),
    Chain(
        ("integer_matmul",), (optional("cast"), *_POST_OPS), bridges=("dequantize", "reshape"), feeders=("dequantize",)
    ),
)
PATTERNS = (*_FUSIONS, Chain(tuple(op for op in KERNELS if not any(op in chain.heads for chain in _FUSIONS))))

_ANY_DTYPE = ("max_pool", "reshape", "quantize")
_KEEP_NAN = {*ARITHMETIC, "attention", "conv", "conv_transpose", "matmul", "batch_norm", "avg_pool", "place", "reshape"}
_EITHER_SIDE = ("add", "subtract", "multiply")
_WIDEST_STEP = 4096
_LONGEST_SUM = 1 << 17
"""oneDNN's batch norm adds up its statistics in float32, one term at a time in each lane, which drifts on more."""


def head_of(nodes: Sequence[Node]) -> Node:
    """A group lists the feeders of its chain first."""
    return next((node for node in nodes if node.op not in ("dequantize", "place")), nodes[0])


def _against_types(node: Node) -> str | None:
    values = [*node.inputs, *node.outputs]
    if any(value.type.size == 0 for value in values):
        return "an empty tensor leaves oneDNN nothing to do"
    if node.op == "matmul" and is_compact(node.inputs[1]):
        values.remove(node.inputs[1])
    if any(value.type.nbytes > matmul.LARGEST for value in values):
        return matmul.TOO_LARGE
    if node.op == "dequantize":
        return (
            None
            if Encoding.of(node)
            else "to dequantize, oneDNN needs 8 bits, and one constant float32 scale per tensor"
        )
    if node.op == "integer_matmul":
        is_known = IntegerWeights.of(node) and node.inputs[1].type.ndim == 2 and node.inputs[2].type.size == 1
        return (
            None if is_known else "an int8 product on oneDNN needs a constant matrix, and one zero point for its input"
        )
    if node.op == "cast":
        return None if node.outputs[0].type.dtype == FLOAT else "oneDNN's post-ops compute in float32"
    if node.op == "attention":
        values = [*node.outputs]  # Some of its masks are booleans.
    if node.op not in _KEEP_NAN and not can_notice():
        return f"oneDNN's kernel for {operator_of(node)} may lose a NaN, which only x86 processors under OpenMP report"
    allowed = (FLOAT, *BYTES) if node.op in _ANY_DTYPE else (FLOAT,)
    dtype = next((value.type.dtype for value in values if value.type.dtype not in allowed), None)
    return None if dtype is None else f"{dtype} is not supported by oneDNN for {operator_of(node)}"


def _against_window(node: Node) -> str | None:
    window = node.attrs["window"]
    if len(window.size) > 3:
        return f"for {operator_of(node)}, oneDNN takes three spatial axes at most"
    if max(*window.strides, *window.dilations, *map(max, window.pads)) > _WIDEST_STEP:
        return f"for {operator_of(node)}, oneDNN takes strides, dilations and padding up to {_WIDEST_STEP}"
    return None


class OneDnnRules:
    """The limits of oneDNN's kernels that the patterns do not show."""

    def against_head(self, node: Node) -> str | None:
        if node.op not in KERNELS:
            return "oneDNN has no kernel for it"
        if refusal := _against_types(node):
            return refusal
        if "window" in node.attrs and (refusal := _against_window(node)):
            return refusal
        if node.op == "batch_norm_training" and node.inputs[0].type.size > _LONGEST_SUM * node.inputs[1].type.size:
            return "oneDNN's sums of so many elements would drift"
        return None

    def against_link(self, chain: Sequence[Node], node: Node) -> str | None:
        running = chain[-1].outputs[0]
        if refusal := _against_types(node):
            return refusal
        if node.op == "cast":
            return "the next step rescales its exact sums" if is_generated(chain[0]) else against_int8(chain[0])
        if node.op == "dequantize":
            is_pair = chain[-1].op == "quantize" and Encoding.of(chain[-1]) == Encoding.of(node)
            return None if is_pair else "the two use different scales or zero points"
        if node.op != "reshape" and node.outputs[0].type.shape != running.type.shape:
            return f"{name_of(node)} broadcasts its output to a larger shape"
        if node.inputs.count(running) > 1 and node.op != "multiply":
            return f"{name_of(node)} reads its output twice"
        if node.inputs[0] is not running and node.op not in _EITHER_SIDE:
            return f"its output is not the first input of {name_of(node)}"
        return None

    def against_feeder(self, feeder: Node, node: Node) -> str | None:
        value = feeder.outputs[0]
        if refusal := _against_types(feeder):
            return refusal
        if feeder.op == "place":
            is_padding = node.op == "conv" and node.inputs[1] is not value and convolution.zero_padding(feeder)
            return None if is_padding else "only zeros around the spatial axes of a convolution's input are its padding"
        if node.op == "add" and node.inputs.count(value) == 1 and value.type.shape == node.outputs[0].type.shape:
            return None
        if node.op in ("conv", "conv_transpose", "matmul"):
            return against_int8(node)
        return f"for {operator_of(node)}, oneDNN does not read this operand in 8 bits"
