"""Core operators applied to constants give constants, so shape arithmetic and weight preparation never run twice."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from graphlab.ir.constant import SMALL, Constant, Recipe
from graphlab.ir.process import numpy_silenced
from graphlab.ir.sizes import active_sizing
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import call_kernel
from graphlab.ops.sized_constants import depends_on_sizes, fold_sized

_DEEPEST_RECIPE = 24
_derived: WeakValueDictionary[Hashable, Constant] = WeakValueDictionary()


def fold(
    operator: Primitive, inputs: tuple[Constant, ...], attrs: Mapping[str, Any], types: Sequence[TensorType]
) -> list[Constant]:
    """The outputs of ``operator``. The same derivation gives the same object for as long as any plan holds it."""
    if (sizing := active_sizing.get()) and depends_on_sizes(inputs, attrs):
        return fold_sized(sizing, operator, inputs, attrs, types)
    return [_output(operator, inputs, attrs, types, index) for index in range(len(types))]


def _output(
    operator: Primitive, inputs: tuple[Constant, ...], attrs: Mapping[str, Any], types: Sequence[TensorType], index: int
) -> Constant:
    key = (operator, inputs, tuple(attrs.items()), index)
    constant = _derived.get(key)
    if constant is None:
        recipe = Recipe(operator.name, attrs, inputs, partial(_compute, operator, attrs, types, index))
        constant = Constant(types[index], recipe=recipe)
        if constant.depth > _DEEPEST_RECIPE:
            return Constant.of(constant.array())
        if constant.type.size <= SMALL and all(source.is_stored for source in inputs):
            constant.array()  # Now, while a failure can still be blamed on the right node.
        _derived[key] = constant
    return constant


def _compute(
    operator: Primitive, attrs: Mapping[str, Any], types: Sequence[TensorType], index: int, *arrays: Array
) -> Array:
    with numpy_silenced():
        return call_kernel(operator, attrs, arrays, types)[index]
