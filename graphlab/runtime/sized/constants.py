"""Computes, for one call, the constants that follow from its sizes, by the kernels that would fold them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from graphlab.ir.constant import Constant
from graphlab.ir.spans import concrete
from graphlab.ir.types import Array, TensorType
from graphlab.ops.resources import call_kernel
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
        self._derived = sorted(derived, key=lambda constant: constant.depth)

    def compute(self, values: Sequence[int]) -> list[Array]:
        """A row-major array for each that is ``wanted``, given the values of the symbols."""
        arrays = dict(self._ordinary)
        for constant in self._derived:
            recipe, type = constant.recipe, constant.type
            if recipe is None or constant.operator is None:
                array = np.array(concrete(tuple(constant.sizes.flat), values), type.dtype).reshape(type.shape)
            else:
                attrs = {name: concrete(item, values) for name, item in recipe.attrs.items()}
                types = [TensorType(concrete(type.shape, values), type.dtype) for type in constant.types]
                array = call_kernel(constant.operator, attrs, [arrays[x] for x in recipe.inputs], types)[constant.index]
            arrays[constant] = array
        return [row_major_array(arrays[constant]) for constant in self.wanted]


def row_major_array(array: Array) -> Array:
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned and type(array) is np.ndarray else np.array(array, order="C")
