"""A product with one matrix, and the elementwise nodes after it, as one step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import groupby, islice, pairwise

from graphlab.backends.base import Declined, Group, Kernel, row_major
from graphlab.backends.fusion.walks import copy_walk, fused_walks, row_products_walk
from graphlab.backends.native.code import Code
from graphlab.backends.native.dot_code import dot_products
from graphlab.backends.native.fused import launch_of
from graphlab.backends.native.launch import Argument, Launch, Scratch, generated_kernel
from graphlab.backends.native.processor import processor
from graphlab.backends.native.product_code import MOST_ADDENDS, many_rows, partial_sums, total_sums
from graphlab.backends.native.threads import Team
from graphlab.backends.native.tiles import SHORT_TILE, panel_width
from graphlab.backends.native.unpacking import LONGEST_RUN, Storage
from graphlab.backends.native.vectors import FLOAT
from graphlab.backends.native.weights import weights_of
from graphlab.ir.node import Node, Value

_PRODUCTS_PER_ELEMENT = 2
_CACHED_BYTES = 4 << 20
_PARTS = 8
"""So many threads are enough to take all of the memory's speed."""


def product_kernel(group: Group, team: Team) -> Kernel | None:
    """For a float32 ``matmul`` and its chain, unless its matrix is narrower than a tile or lies awkwardly."""
    head, (result,), width = group.nodes[0], group.outputs, panel_width(processor())
    (left, right), rows = head.inputs, math.prod(head.inputs[0].type.shape[:-1])
    *batch, depth, columns = right.type.shape
    if math.prod(batch) != 1 or columns < width:
        return None
    few = next(count for count in range(1, SHORT_TILE + 1) if rows == count) if rows <= SHORT_TILE else None
    if not (weights := weights_of(right, group.strides[right], None if few else width)):
        return None
    scratch, launches = _ScratchSpace(), []
    home: Argument = result if result.type.dtype == FLOAT else scratch.take(rows * columns)
    source: Argument = left
    if (stride := _row_stride(left, group)) is None:
        source, stride = scratch.take(rows * depth), depth
        launches.append(launch_of(copy_walk(left, group.strides[left], source), team))
    arguments: dict[str, Argument] = {"rows": rows, "depth": depth, "columns": columns}
    arguments |= {"left": source, "left stride": stride, "result": home, **weights.arguments}
    addends = [] if few or columns % width else list(islice(_addends(group), MOST_ADDENDS))
    arguments["addends"] = len(addends)
    for number in range(MOST_ADDENDS):
        addend, addend_stride = addends[number] if number < len(addends) else (source, 0)
        arguments[f"addend {number}"], arguments[f"addend {number} stride"] = addend, addend_stride
    crew = team.for_work(rows * depth * columns * _PRODUCTS_PER_ELEMENT)
    arguments["most rows"] = _rows_of_a_thread(head, rows, crew)
    launches += _product(weights.storage, few, depth, columns, arguments, crew, scratch)
    launches += _chain(group, 1 + len(addends), home, team)
    return generated_kernel(group, launches, None, scratch.size, weights.packed_bytes, _precision(weights.storage))


def _rows_of_a_thread(product: Node, rows: int, team: Team) -> int:
    """Threads share the columns, unless a loop keeps the weights in the cache. There each takes the rows that it has
    in the elementwise steps too, so that no tensor passes between their cores."""
    graph, weights = product.outputs[0].graph, product.inputs[1]
    if graph is None or graph.root is graph or weights.type.nbytes > _CACHED_BYTES:
        return rows
    return rows // team.threads if rows % (2 * SHORT_TILE * team.threads) == 0 else rows


class _ScratchSpace:
    size = 0

    def take(self, floats: int) -> Scratch:
        start, self.size = self.size, self.size + floats * FLOAT.itemsize
        return Scratch(start)


def _product(
    storage: Storage,
    few: int | None,
    depth: int,
    columns: int,
    arguments: Mapping[str, Argument],
    team: Team,
    scratch: _ScratchSpace,
) -> Iterator[Launch]:
    def launch(code: Code, team: Team, more: Mapping[str, Argument]) -> Launch:
        return Launch(code, team.threads, team, {**arguments, **more, "tasks": team.threads})

    target = processor()
    own: dict[str, Argument]
    if few is None:
        yield launch(many_rows(target, storage), team, {})
    elif storage.is_transposed:
        each = few * (depth + LONGEST_RUN)
        own = {"arranged": scratch.take(each * team.threads), "arranged of a thread": each}
        yield launch(dot_products(target, storage, few), team, own)
    else:
        parts = _PARTS if depth >= 16 * _PARTS else 1
        own = {"sums": scratch.take(parts * few * (columns + panel_width(target))), "parts": parts}
        yield launch(partial_sums(target, storage, few), team, own)
        yield launch(total_sums(target), team.for_work(parts * few * columns), own)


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


def _addends(group: Group) -> Iterator[tuple[Value, int]]:
    """What the first nodes after the product add to it, each with its rows' stride."""
    for earlier, node in pairwise(group.nodes):
        others = [value for value in node.inputs if value is not earlier.outputs[0]]
        if node.op != "add" or len(others) != 1 or others[0].producer in group.nodes:
            return
        (addend,), type = others, earlier.outputs[0].type
        is_row = addend.type.shape[-1:] == type.shape[-1:] and all(size == 1 for size in addend.type.shape[:-1])
        if addend.type.dtype != FLOAT or not (is_row or addend.type == type):
            return
        if (stride := _row_stride(addend, group)) is None:
            return
        yield addend, stride


def _chain(group: Group, first: int, home: Argument, team: Team) -> Iterator[Launch]:
    """The nodes between two reshapes are one launch, which works in place on the product."""
    made = [node.outputs[0] for node in group.nodes]
    strides = {value: group.strides[value] for value in group.inputs}
    strides |= {value: row_major(value.type.shape) for value in made}
    homes = dict.fromkeys(made[:-1], home)
    for is_reshape, run in groupby(group.nodes[first:], lambda node: node.op == "reshape"):
        nodes = list(run)
        if not is_reshape:
            yield from (launch_of(walk, team) for walk in fused_walks(nodes, nodes[-1].outputs, strides, homes))
        elif nodes[0].outputs[0].type.dtype != FLOAT:
            raise Declined("a generated product cannot reshape 8-bit levels inside its step")


def row_products_kernel(group: Group, team: Team) -> Kernel | None:
    """For one row with each of several matrices, as in a token's attention where that is not one step.

    Unlike oneDNN's kernel, it takes the length of a cache as an argument.
    """
    head, (result,) = group.nodes[0], group.outputs
    left, right = head.inputs
    is_batch = not right.constant and math.prod(right.type.shape[:-2]) != 1
    if not (is_batch and left.type.shape[-2] == 1 and result.type.dtype == FLOAT):
        return None
    launch = launch_of(row_products_walk(head, group.strides, result), team)
    return generated_kernel(group, [launch, *_chain(group, 1, result, team)])
