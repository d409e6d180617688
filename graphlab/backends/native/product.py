"""A product with one matrix, and the elementwise nodes after it, as one step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import groupby, pairwise

from graphlab.backends.base import Declined, Group, Kernel, row_major
from graphlab.backends.native import product_code
from graphlab.backends.native.fused import copy_launch, fused_launches
from graphlab.backends.native.launch import Argument, Launch, Scratch, generated_kernel
from graphlab.backends.native.processor import processor
from graphlab.backends.native.threads import Team
from graphlab.backends.native.tiles import SHORT_TILE, panel_width
from graphlab.backends.native.unpacking import Storage
from graphlab.backends.native.vectors import FLOAT
from graphlab.backends.native.weights import weights_of
from graphlab.ir.node import Value

_PRODUCTS_PER_ELEMENT = 2


def product_kernel(group: Group, team: Team) -> Kernel | None:
    """For a float32 ``matmul`` and its chain, unless its matrix is narrower than a tile or lies awkwardly."""
    target, head, (result,) = processor(), group.nodes[0], group.outputs
    (left, right), width = head.inputs, panel_width(target)
    *batch, depth, columns = right.type.shape
    if math.prod(batch) != 1 or columns < width or not (weights := weights_of(right, group.strides[right], width)):
        return None
    rows, storage, launches = math.prod(left.type.shape[:-1]), weights.storage, []
    home: Argument = result if result.type.dtype == FLOAT else Scratch()
    scratch_bytes = 0 if home is result else head.outputs[0].type.nbytes
    source: Argument = left
    if (stride := _row_stride(left, group)) is None:
        source, stride, scratch_bytes = Scratch(scratch_bytes), depth, scratch_bytes + left.type.nbytes
        launches.append(copy_launch(left, group.strides[left], source, team))

    few = next((count for count in range(1, SHORT_TILE + 1) if rows == count), None)
    if few is None or (storage.is_transposed and depth % storage.chunk):
        code = product_code.many_rows(target, storage)
    elif storage.is_transposed:
        code = product_code.few_rows_by_columns(target, storage, few)
    else:
        code = product_code.few_rows_by_rows(target, storage, few)
    crew = team.for_work(rows * depth * columns * _PRODUCTS_PER_ELEMENT)
    arguments = {"rows": rows, "depth": depth, "columns": columns, "tasks": crew.threads}
    places = {"left": source, "left stride": stride, "result": home, **weights.arguments}
    launches += [Launch(code, crew.threads, crew, arguments | places), *_chain(group, home, team)]
    return generated_kernel(group, launches, None, scratch_bytes, weights.packed_bytes, _precision(storage))


def _precision(storage: Storage) -> str:
    if storage.levels:
        return f"{storage.bits}-bit"
    return "" if storage.dtype == FLOAT else storage.dtype.name


def _row_stride(left: Value, group: Group) -> int | None:
    """If its rows are contiguous and evenly spaced."""
    *outer, (depth, step) = zip(left.type.shape, group.strides[left], strict=True)
    outer = [(size, stride) for size, stride in outer if size != 1] or [(1, 0)]
    is_even = all(wide == size * stride for (_, wide), (size, stride) in pairwise(outer))
    return outer[-1][1] if is_even and (step == 1 or depth == 1) else None


def _chain(group: Group, home: Argument, team: Team) -> Iterator[Launch]:
    """The nodes between two reshapes are one launch, which works in place on the product."""
    made = [node.outputs[0] for node in group.nodes]
    strides = {value: group.strides[value] for value in group.inputs}
    strides |= {value: row_major(value.type.shape) for value in made}
    homes = dict.fromkeys(made[:-1], home)
    for is_reshape, run in groupby(group.nodes[1:], lambda node: node.op == "reshape"):
        nodes = list(run)
        if not is_reshape:
            yield from fused_launches(nodes, nodes[-1].outputs, strides, team, homes)
        elif nodes[0].outputs[0].type.dtype != FLOAT:
            raise Declined("a generated product cannot reshape 8-bit levels inside its step")
