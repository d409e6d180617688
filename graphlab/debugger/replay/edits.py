"""Values that the user has set, and the operator that splices them into a plan."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from graphlab.debugger.replay.nesting import Iteration, iteration_title
from graphlab.ir.errors import ShapeError
from graphlab.ir.node import Value
from graphlab.ir.types import Array, TensorType
from graphlab.ops import core
from graphlab.ops.builder import current_site
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import Context
from graphlab.ops.tensor import Tensor, active_builder


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    """``value`` is ``array`` in this iteration. Gradients pass through it to the node that made the value."""

    value: Value
    iteration: Iteration
    array: Array

    def __repr__(self) -> str:
        return f"<Edit of {self.value.name!r}{f' at {iteration_title(self.iteration)}' * bool(self.iteration)}>"


class Splice:
    """Gives what a plan with these edits has in the place of a value. Of two edits in one place, the later holds."""

    def __init__(self, edits: Iterable[Edit]) -> None:
        self.arrays: dict[Value, dict[Iteration, Array]] = {}
        for edit in edits:
            self.arrays.setdefault(edit.value, {})[edit.iteration] = edit.array

    def __call__(self, value: Value, tensor: Tensor) -> Tensor:
        if not (arrays := self.arrays.get(value)):
            return tensor
        counters = current_site().counters[: len(next(iter(arrays)))]
        if all(counter.is_constant for counter in counters):
            array = arrays.get(tuple(int(counter.known()) for counter in counters))
            if array is None:
                return tensor
            if tensor.is_constant and tensor.type == TensorType.of(array):
                return core.constant(array)
        return active_builder.get().emit(_EDIT, [tensor, *counters], {"splice": self, "value": value})[0]


def _kernel(context: Context, x: Array, *counters: Array, splice: Splice, value: Value) -> Array:
    array: Array = splice.arrays[value].get(tuple(map(int, counters)), x)
    if array.shape != x.shape:
        raise ShapeError(f"it was set to an array of shape {array.shape}, but another edit made its shape {x.shape}")
    return array


_EDIT = Primitive(
    name="edit",
    dialect="debugger",
    kernel=_kernel,
    infer=lambda x, *counters, **attrs: x,
    gradient=lambda grads, inputs, outputs, **attrs: [grads[0], *[None] * (len(inputs) - 1)],
)
