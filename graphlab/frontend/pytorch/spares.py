"""Keeps large tensors that are freed after the forward pass, for the copies of what the optimizer will overwrite.

The system would take their pages back, and new pages cost several times as much as the copying does. Only those of a
weight's size are kept. The step makes these for gradients and updates, so they come when they are needed. To keep its
activations too would raise its peak.
Benchmark: ``pytorch_step``.
"""

from __future__ import annotations

from typing import Any

from graphlab.dialects.aten.calls import ALIGNMENT
from graphlab.dialects.aten.tensors import Tensor, at_offset, layout_of
from graphlab.frontend.pytorch.snapshots import FRESH_BYTES, copy_of

_MOMENTS = 2


class Spares:
    """Together they are at most as large as Adam's copies would be."""

    def __init__(self) -> None:
        self._weight_sizes: set[int] = set()
        self._wanted_bytes = 0
        self._left: dict[Any, int] = {}
        """For each storage, how many bytes at its end are still free."""

    def expect(self, weight: Tensor) -> None:
        """A weight in memory that cannot be shared has been copied long before the optimizer's turn."""
        self._weight_sizes.add(weight.nbytes)
        self._wanted_bytes += weight.nbytes * (_MOMENTS + weight.untyped_storage().resizable())

    def offer(self, tensor: Tensor) -> None:
        """Nothing else may use its storage afterwards."""
        memory = tensor.untyped_storage()
        if (
            tensor.is_cpu
            and (size := memory.nbytes()) in self._weight_sizes
            and FRESH_BYTES <= size <= self._wanted_bytes
        ):
            self._left[memory] = size
            self._wanted_bytes -= size

    def copy_of(self, tensor: Tensor) -> Tensor:
        """Of a dense tensor, in the fullest storage that has room for it, if any has."""
        layout = layout_of(tensor)
        size = layout.misalignment + tensor.nbytes
        fitting = [memory for memory, left in list(self._left.items()) if left >= size and tensor.is_cpu]
        if not fitting:
            self._wanted_bytes -= size
            return copy_of(tensor)
        memory = min(fitting, key=self._left.__getitem__)
        start = memory.nbytes() - self._left[memory]
        self._left[memory] -= size + -size % ALIGNMENT
        return at_offset(memory, start + layout.misalignment, layout).copy_(tensor)

    def clear(self) -> None:
        self._left.clear()
