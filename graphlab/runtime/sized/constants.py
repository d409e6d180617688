"""Computes, for one call, the constants that follow from its sizes, by the kernels that would fold them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.errors import ShapeError
from graphlab.ir.spans import concrete, has_sizes
from graphlab.ir.types import Array, TensorType
from graphlab.ops.resources import HOST, call_kernel
from graphlab.ops.sized_constants import SizedConstant


class ConstantsOfACall:
    """Of ``constants``, it takes those that depend on sizes."""

    def __init__(self, constants: Iterable[Constant | None]) -> None:
        self.wanted = list(dict.fromkeys(item for item in constants if isinstance(item, SizedConstant)))
        self._ordinary: dict[Constant, Array] = {}
        derived: dict[SizedConstant, None] = {}
        pending: list[Constant] = list(self.wanted)
        while pending:
            constant = pending.pop()
            if not isinstance(constant, SizedConstant):
                self._ordinary[constant] = self._ordinary[constant] if constant in self._ordinary else constant.array()
            elif constant not in derived:
                derived[constant] = None
                pending += constant.recipe.inputs if constant.recipe else ()
        self._derived = [(x, _computation(x)) for x in sorted(derived, key=lambda constant: constant.depth)]

    def compute(self, values: Sequence[int]) -> list[Array]:
        """A row-major array for each that is ``wanted``, given the values of the symbols."""
        arrays = dict(self._ordinary)
        for constant, computation in self._derived:
            arrays[constant] = computation(arrays, values)
        if any(arrays[constant].shape != concrete(constant.type.shape, values) for constant in self.wanted):
            raise ShapeError("a kernel gave another shape than its type rule")
        return [row_major_array(arrays[constant]) for constant in self.wanted]


def _computation(constant: SizedConstant) -> Callable[[Mapping[Constant, Array], Sequence[int]], Array]:
    recipe, operator, dtype = constant.recipe, constant.operator, constant.type.dtype
    if recipe is None or operator is None:
        sizes, shape = tuple(constant.sizes.flat), constant.type.shape
        return lambda arrays, values: np.array(concrete(sizes, values), dtype).reshape(shape)
    sized = [(name, item) for name, item in recipe.attrs.items() if has_sizes(item)]

    def compute(arrays: Mapping[Constant, Array], values: Sequence[int]) -> Array:
        attrs, inputs = dict(recipe.attrs), [arrays[source] for source in recipe.inputs]
        for name, item in sized:
            attrs[name] = concrete(item, values)
        if operator.resources or operator.resources_ex or operator.takes_ordinal:
            types = [TensorType(concrete(type.shape, values), type.dtype) for type in constant.types]
            return call_kernel(operator, attrs, inputs, types)[constant.index]
        result = operator.kernel(HOST, *inputs, **attrs)
        return np.asarray(result[constant.index] if isinstance(result, tuple | list) else result, dtype)

    return compute


def row_major_array(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned and type(array) is np.ndarray else np.array(array, order="C")
