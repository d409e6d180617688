"""The nodes that MXNet's partitioner leaves in a saved graph. Each holds the nodes it replaced, and runs those.

A quantized one reads, after the inputs of its body, a minimum and a maximum for each of them that is quantized.
"""

from __future__ import annotations

from typing import Any

from graphlab.dialects.mxnet.quantized import as_real, as_sums, calibrated, rounded_weight
from graphlab.dialects.mxnet.registry import Settings, Types, mxnet_op
from graphlab.ir.errors import InputError
from graphlab.ir.node import Attrs, Port, Side
from graphlab.ir.types import TensorType, is_float
from graphlab.ops.control import Inliner
from graphlab.ops.core import Tensor


def _output_names(a: Settings) -> list[str]:
    return ["output", "output_min", "output_max"] if a.quantized and not a.enable_float_output else ["output"]


def _converted(attrs: Attrs) -> list[Side]:
    if not attrs.get("quantized"):
        return []
    return ["input"] if attrs.get("enable_float_output") else ["input", "output"]


def _range_types(types: Types, attrs: Attrs) -> dict[int, TensorType]:
    """A fully connected layer that was quantized ahead of time has variables for its weights' ranges."""
    if not attrs.get("quantized") or attrs.get("channel_wise_quantize"):
        return {}
    return dict.fromkeys(range(len(types) // 3, len(types)), TensorType([1]))


def _type_in_body(type: TensorType, port: Port, attrs: Attrs) -> TensorType:
    """The body of a quantized node sees the numbers, not their levels."""
    return TensorType(type.shape) if attrs.get("quantized") else type


def _fused(name: str, what: str, has_weight: bool, **fields: Any) -> None:
    fields.update(outputs=_output_names, holds_body=True, converts=_converted, type_in_body=_type_in_body)

    @mxnet_op(name, doc=f"{what}, as MXNet fused it.", **fields)
    def apply(
        *data: Tensor,
        quantized: bool = False,
        enable_float_output: bool = False,
        min_calib_range: float | None = None,
        max_calib_range: float | None = None,
        channel_wise_quantize: bool | None = None,
        heads: int | None = None,
        dedup_sum: bool = False,
        with_act: bool = False,
        with_bn: bool = False,
        with_eltwise: bool = False,
        with_postsum_act: bool = False,
        with_postsum_relu: bool = False,
        with_relu: bool = False,
        with_sum: bool = False,
        **inside: list[Inliner],
    ) -> list[Tensor]:
        if not inside:
            raise InputError("it holds other nodes, so it can only be loaded from a file")
        (body,) = inside["bodies"]
        if not quantized:
            return body(data)
        count = len(body.body.ports)
        ranges = list(zip(data[count::2], data[count + 1 :: 2], strict=True))
        if len(ranges) < sum(not is_float(item.dtype) for item in data[:count]):
            raise InputError("it lacks the minimum and maximum of a quantized input")
        reals = [item if is_float(item.dtype) else as_real(item, *ranges.pop(0)) for item in data[:count]]
        if has_weight and is_float(data[1].dtype):
            reals[1] = rounded_weight(data[1])
        (y,) = body(reals)
        if enable_float_output:
            return [y]
        return as_sums(y) if min_calib_range is None else calibrated(y, min_calib_range, max_calib_range)


_fused("_sg_mkldnn_conv", "A convolution with the batch norm, sum and activation after it", True)
_fused("_sg_mkldnn_fully_connected", "A fully connected layer with its activation", True, input_types=_range_types)
_fused("_sg_mkldnn_selfatt_qk", "Self-attention's product of queries and keys", False)
_fused("_sg_mkldnn_selfatt_valatt", "Self-attention's weighting of values", False)
