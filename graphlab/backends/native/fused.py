"""The launches for a fused group on the CPU."""

from __future__ import annotations

from graphlab.backends.base import Declined, Group, Kernel
from graphlab.backends.fusion import expressions
from graphlab.backends.fusion.walks import Walk, group_walks
from graphlab.backends.native.launch import Argument, Launch, generated_kernel
from graphlab.backends.native.loops import LANES, Access, Nest, code_for, cost_of
from graphlab.backends.native.processor import processor
from graphlab.backends.native.threads import Team
from graphlab.ir.node import Node

_LONGEST_RUNNING_SUM = 1024


def refusal(node: Node) -> str | None:
    """Why no kernel that is generated for this processor can hold the node, if none can."""
    if reason := expressions.refusal(node):
        return reason
    try:
        processor()
    except Declined as declined:
        return str(declined)
    return None


def fused_kernel(group: Group, team: Team) -> Kernel:
    walks, layouts = group_walks(group)
    return generated_kernel(group, [launch_of(walk, team) for walk in walks], layouts)


def launch_of(walk: Walk, team: Team) -> Launch:
    rows, length = walk.rows, walk.length
    accesses: list[Access] = [
        "contiguous" if step == 1 else "repeated" if step == 0 else "strided" for step in walk.fastest.strides
    ]
    nest = Nest(
        walk.expressions,
        tuple(zip((tensor.dtype for tensor in walk.tensors), accesses, strict=True)),
        walk.stores,
        len(walk.outer),
        len(walk.inner),
        walk.is_along_rows,
        length > _LONGEST_RUNNING_SUM * (LANES if walk.is_along_rows else 1),
    )
    arguments: dict[str, Argument] = {}
    for number, tensor in enumerate(walk.tensors):
        arguments[f"at{number}"], arguments[f"offset{number}"] = tensor.home, tensor.offset
    for number, axis in enumerate((*walk.outer, *walk.inner)):
        arguments[f"size{number}"] = axis.size
        arguments.update((f"stride{each}.{number}", step) for each, step in enumerate(axis.strides))
    return Launch(code_for(nest), rows, team.for_work(rows * length * cost_of(walk.expressions)), arguments)
