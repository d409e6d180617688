"""Where a view lies in its source's memory, by NumPy's rules, in arithmetic that also works on sizes."""

from __future__ import annotations

from itertools import accumulate
from typing import NamedTuple

from graphlab.backends.base import Strides, row_major
from graphlab.ir.node import Node
from graphlab.ir.sizes import give_up
from graphlab.ir.types import Shape


class Layout(NamedTuple):
    """Both are in elements."""

    strides: Strides
    offset: int = 0


def sized_view_layouts(node: Node, strides: Strides) -> list[Layout] | None:
    """For each output of a view whose input has ``strides`` and is not empty. ``None`` if it takes a copy."""
    shape, attrs = node.inputs[0].type.shape, node.attrs
    if node.op in ("identity", "stop_gradient", "with_gradient"):
        return [Layout(strides)]
    if node.op == "transpose":
        return [Layout(tuple(strides[axis] for axis in attrs["axes"]))]
    if node.op == "broadcast_to":
        kept = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
        return [Layout((*[0] * (len(attrs["shape"]) - len(shape)), *kept))]
    if node.op == "slice":
        pairs = list(zip(attrs["ranges"], strides, strict=True))
        steps = tuple(stride * kept.step if kept else stride for kept, stride in pairs)
        return [Layout(steps, sum(stride * kept.start for kept, stride in pairs if kept))]
    if node.op == "split":
        return [Layout(strides, start * strides[attrs["axis"]]) for start in accumulate(attrs["sizes"][:-1], initial=0)]
    if node.op == "reshape":
        found = _reshaped(shape, strides, attrs["shape"])
        return None if found is None else [Layout(found)]
    return give_up(f"where the result of {node.op} lies is not known ahead")


def _reshaped(shape: Shape, strides: Strides, wanted: Shape) -> Strides | None:
    """Runs of old and new axes with equal products are matched, and each old run must be evenly spaced."""
    if shape == wanted:
        return strides
    old = [(size, stride) for size, stride in zip(shape, strides, strict=True) if size != 1]
    if tuple(stride for _, stride in old) == row_major(tuple(size for size, _ in old)):
        return row_major(wanted)
    found: list[int] = []
    axis = 0
    while axis < len(old):
        (have, stride), first = old[axis], len(found)
        need, last = wanted[first], first
        while have != need:
            if need < have:
                last += 1
                need *= wanted[last]
            else:
                axis += 1
                if stride != old[axis][0] * old[axis][1]:
                    return None
                have, stride = have * old[axis][0], old[axis][1]
        found += [stride * step for step in row_major(wanted[first : last + 1])]
        axis += 1
    return (*found, *found[-1:] * (len(wanted) - len(found)))
