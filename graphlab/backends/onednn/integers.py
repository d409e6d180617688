"""Recognises the quantized operands that int8 kernels can read as they are."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from graphlab.backends.base import Declined, Group, Kernel, row_major
from graphlab.backends.fusion.walks import copy_walk
from graphlab.backends.native.fused import launch_of
from graphlab.backends.native.integer_blocks import SHORTEST_DEPTH, in_blocks
from graphlab.backends.native.integer_products import integer_product
from graphlab.backends.native.launch import Scratch, generated_kernel
from graphlab.backends.native.processor import processor
from graphlab.backends.native.threads import Team
from graphlab.backends.onednn.library import library
from graphlab.ir.constant import Constant, Recipe
from graphlab.ir.node import Node
from graphlab.ir.records import Record
from graphlab.ir.types import Array, DType
from graphlab.ops.registry import CORE, Primitive
from graphlab.ops.resources import HOST

BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
REARRANGEMENTS = ("identity", "stop_gradient", "reshape", "transpose")


def weight_bounds() -> tuple[int, int]:
    """The weights whose products are exact. Without VNNI, two products are added in 16 bits, which saturate."""
    return (-128, 127) if library().has_vnni else (-64, 64)


class Encoding(Record):
    """The numbers that an 8-bit tensor stands for: ``(level - zero_point) * scale``."""

    scale: float
    zero_point: int
    dtype: DType

    @staticmethod
    def of(node: Node) -> Encoding | None:
        """That of a ``quantize`` or ``dequantize``, if it is known ahead and the same for the whole tensor."""
        x, scale, zero_point = node.inputs
        if not (scale.constant and zero_point.constant and scale.type.size == zero_point.type.size == 1):
            return None
        grid = Encoding(scale.constant.array().item(), zero_point.constant.array().item(), zero_point.type.dtype)
        is_usual = scale.type.dtype == np.float32 and x.type.shape == node.outputs[0].type.shape
        return grid if is_usual and grid.dtype in BYTES and 1e-30 < grid.scale < 1e30 else None


class IntegerWeights(Record):
    """A constant that is ``(levels - zero_point) * scale``, rearranged by ``views``."""

    levels: Constant
    scale: Array
    zero_point: Array
    views: tuple[Recipe, ...] = ()

    @staticmethod
    def of(product: Node) -> IntegerWeights | None:
        constant = product.inputs[1].constant
        if product.op == "integer_matmul":
            zero_point = product.inputs[3].constant
            return IntegerWeights(constant, np.float32(1), zero_point.array()) if constant and zero_point else None
        views: tuple[Recipe, ...] = ()
        while constant and constant.recipe and constant.recipe.op in REARRANGEMENTS:
            views, constant = (constant.recipe, *views), constant.recipe.inputs[0]
        if not (constant and constant.recipe and constant.recipe.op == "dequantize"):
            return None
        levels, scale, zero_point = constant.recipe.inputs
        if levels.type.dtype not in BYTES or levels.type.shape != constant.type.shape:
            return None
        return IntegerWeights(levels, scale.array(), zero_point.array(), views)

    @property
    def variant(self) -> Hashable:
        views = tuple((view.op, *view.attrs.items()) for view in self.views)
        return views, self.zero_point.shape, self.zero_point.tobytes()

    def extremes(self) -> tuple[int, int]:
        """Bounds on the levels less their zero points."""
        low, high = self.levels.prepared("extremes", lambda array: (int(array.min()), int(array.max())))
        return low - int(self.zero_point.max()), high - int(self.zero_point.min())

    def centred(self, levels: Array) -> Array:
        """The levels less their zero points, rearranged."""
        return self._rearranged(levels.astype(np.int16) - self.zero_point if self.zero_point.any() else levels)

    def channel_scales(self, axis: int) -> Array | None:
        """The scale of each index along ``axis`` of the rearranged weights, unless it varies along another."""
        scales = self._rearranged(np.broadcast_to(self.scale, self.levels.type.shape))
        if self.scale.size == 1:
            return np.full(scales.shape[axis], self.scale.item(), self.scale.dtype)
        scales = np.moveaxis(scales, axis, 0)
        distinct = scales[(slice(None), *(slice(None if stride else 1) for stride in scales.strides[1:]))]
        rows = distinct.reshape(len(scales), -1)
        return rows[:, 0] if (rows == rows[:, :1]).all() else None

    def _rearranged(self, array: Array) -> Array:
        for view in self.views:
            operator = CORE[view.op]
            assert isinstance(operator, Primitive)
            array = operator.kernel(HOST, array, **view.attrs)
        return array


def channel_axis(product: Node) -> int:
    """The axis of a product's weights that runs along the channels of its result."""
    return 0 if product.op == "conv" else 1


def against_int8(product: Node) -> str | None:
    """Why a convolution or matmul whose input is quantized cannot be one int8 kernel."""
    weights = IntegerWeights.of(product)
    if weights is None:
        return "oneDNN's int8 kernels need weights that are quantized constants"
    if product.op != "conv" and (product.op == "conv_transpose" or product.inputs[1].type.ndim > 2):
        return "only convolutions and products with one matrix run in int8"
    if weights.channel_scales(channel_axis(product)) is None:
        return "oneDNN's int8 kernels need one weight scale for each output channel"
    if library().has_vnni and weights.levels.type.dtype == np.int8 and not weights.zero_point.any():
        return None
    (low, high), (least, most) = weights.extremes(), weight_bounds()
    if least <= low and high <= most:
        return None
    if low < -128 or high > 127:
        return f"weights from {low} to {high} around their zero point do not fit int8"
    return f"this CPU has no VNNI, so weights beyond ±{most} would saturate in int8"


def is_generated(node: Node) -> bool:
    """Whether this is an integer product that graphlab's own kernel does sooner than oneDNN's."""
    if node.op != "integer_matmul" or library().has_vnni or node.inputs[0].type.shape[-1] < SHORTEST_DEPTH:
        return False
    try:
        processor()
    except Declined:
        return False
    return True


def generated_product(group: Group, team: Team) -> Kernel:
    (node,), target = group.nodes, processor()
    left, right, zero_point, _ = node.inputs
    weights, (depth, columns) = IntegerWeights.of(node), right.type.shape
    assert weights is not None
    key = "int8 blocks", weights.variant, target
    blocks = weights.levels.prepared(
        key, lambda levels: in_blocks(weights.centred(levels), target, team.for_work(levels.size / 8))
    )
    steps = zip(left.type.shape, group.strides[left], row_major(left.type.shape), strict=True)
    is_copied = any(size != 1 and step != usual for size, step, usual in steps)
    launches = [launch_of(copy_walk(left, group.strides[left], Scratch()), team)] if is_copied else []
    operands = Scratch() if is_copied else left, zero_point, node.outputs[0]
    launches.append(
        integer_product(blocks, (left.type.size // depth, depth, columns), left.type.dtype, *operands, team)
    )
    scratch_bytes = left.type.nbytes if is_copied else 0
    packed_bytes = sum(array.nbytes for array in blocks.arrays.values())
    return generated_kernel(group, launches, None, scratch_bytes, packed_bytes, "int8")
