"""Finds which recorded value is the gradient of which, from what autograd hands to each of its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphlab.dialects.aten.calls import Layout
from graphlab.dialects.aten.tensors import Tensor, unobserved
from graphlab.frontend.pytorch.log import Version
from graphlab.frontend.pytorch.memory import Followed, Memory


class Gradients:
    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._hooks: dict[Version, Any] = {}

    def watch(self, operand: Followed) -> None:
        """Called for each operand, since a result has no autograd node until its call has returned."""
        base = operand.tensor if operand.tensor._base is None else operand.tensor._base
        whole = None if base.is_leaf else operand if base is operand.tensor else self.memory.follow(base)
        region = whole and whole.region
        if whole and region and region.version not in self._hooks and region.extent.is_filled_by(whole.extent):
            hook = partial(self._arrived, region.version, whole.extent.layout, base.output_nr)
            self._hooks[region.version] = base.grad_fn.register_prehook(hook)

    def _arrived(self, version: Version, layout: Layout, number: int, gradients: Sequence[Tensor]) -> None:
        with unobserved():
            self.link(version, layout, gradients[number])

    def link(self, version: Version, layout: Layout, gradient: Tensor) -> None:
        found = None if gradient is None else self.memory.follow(gradient)
        if found and (region := found.region) and (extent := found.extent).layout.dtype == region.version.layout.dtype:
            self.memory.log.gradients[version] = (
                region.version,
                extent.start - region.extent.start,
                extent.layout,
                layout,
            )

    def close(self) -> None:
        while self._hooks:
            self._hooks.popitem()[1].remove()


def strides_as(value: Layout, tensor: Layout, gradient: Layout) -> Sequence[int] | None:
    """Those of a tensor's gradient, in the shape of the value that the tensor is a view of."""
    if value[1:3] == tensor[1:3]:
        return gradient.strides
    phantom = np.empty(1, np.uint8)
    if not all(as_strided(phantom, layout.shape, layout.strides).flags.c_contiguous for layout in (value, tensor)):
        return None
    try:
        return np.reshape(as_strided(phantom, gradient.shape, gradient.strides), value.shape, copy=False).strides
    except ValueError:
        return None
