"""The launches for a fused group on the CPU."""

from __future__ import annotations

from functools import lru_cache

from graphlab.backends.base import Declined, Group, Kernel, Strides
from graphlab.backends.fusion import expressions
from graphlab.backends.fusion.nests import Access, Nest
from graphlab.backends.fusion.structure import Structure
from graphlab.backends.fusion.walks import Walk, group_walks
from graphlab.backends.native.launch import Argument, Launch, generated_kernel
from graphlab.backends.native.loops import LANES, code_for, cost_of
from graphlab.backends.native.processor import processor
from graphlab.backends.native.threads import Team
from graphlab.ir.node import Node, Value
from graphlab.ir.sizes import active_sizing
from graphlab.ops.reductions import LONGEST_RUNNING_SUM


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
    if active_sizing.get():  # Sizes have no hash.
        return generated_kernel(group, *_launches(group, team))
    stand_in, launches, layouts = _for_structure(Structure.of(group), team)
    real = dict(zip((*stand_in.inputs, *stand_in.outputs), (*group.inputs, *group.outputs), strict=True))
    renamed = [launch.renamed(real) for launch in launches]
    return generated_kernel(group, renamed, {real[value]: strides for value, strides in layouts.items()})


@lru_cache(256)
def _for_structure(structure: Structure, team: Team) -> tuple[Group, list[Launch], dict[Value, Strides]]:
    stand_in = structure.stand_in()
    return stand_in, *_launches(stand_in, team)


def _launches(group: Group, team: Team) -> tuple[list[Launch], dict[Value, Strides]]:
    walks, layouts = group_walks(group)
    return [launch_of(walk, team) for walk in walks], layouts


def launch_of(walk: Walk, team: Team) -> Launch:
    rows, length = walk.rows, walk.length
    accesses: list[Access] = [
        "contiguous" if step == 1 else "repeated" if step == 0 else "strided" for step in walk.fastest.strides
    ]
    nest = Nest.of(walk, accesses, length > LONGEST_RUNNING_SUM * (LANES if walk.is_along_rows else 1))
    arguments: dict[str, Argument] = {}
    for number, tensor in enumerate(walk.tensors):
        arguments[f"at{number}"], arguments[f"offset{number}"] = tensor.home, tensor.offset
    for number, axis in enumerate((*walk.outer, *walk.inner)):
        arguments[f"size{number}"] = axis.size
        arguments.update((f"stride{each}.{number}", step) for each, step in enumerate(axis.strides))
    return Launch(code_for(nest), rows, team.for_work(rows * length * cost_of(walk.expressions)), arguments)
