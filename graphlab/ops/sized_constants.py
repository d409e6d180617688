"""Constants that follow from sizes, such as a shape, positions or a causal mask.

They are folded wherever a plan for one size would fold them, so that both plans take the same decisions. Each call
computes those that its steps read. Shape rules get the elements of small integer ones as sizes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphlab.ir.constant import Constant, Recipe, T
from graphlab.ir.sizes import Size, Sizing, active_sizing, give_up
from graphlab.ir.spans import has_sizes, spelling
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import HOST, call_kernel

_LONGEST_SHAPE = 64
_MOVES = {"identity", "reshape", "transpose", "broadcast_to", "slice", "split", "concat", "gather"}
_ARITHMETIC: Mapping[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "fmod": lambda a, b: a % abs(b) if a >= 0 else -(-a % abs(b)),
    "negative": operator.neg,
    "abs": abs,
    "maximum": max,
    "minimum": min,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, yes, no: yes if condition else no,
    "cast": lambda x: x,
}
_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class SizedConstant(Constant):
    """Output ``index`` of ``operator`` on the inputs of its recipe, or else an array of ``sizes``."""

    __slots__ = ("index", "operator", "sizes", "types")

    def __init__(
        self,
        types: Sequence[TensorType],
        index: int = 0,
        operator: Primitive | None = None,
        recipe: Recipe | None = None,
        sizes: Array = None,
    ) -> None:
        super().__init__(types[index], recipe=recipe)
        self.types, self.index, self.operator, self.sizes = types, index, operator, sizes

    def array(self) -> Array:
        """It has one only where the guards leave no size in it, as in the result of a comparison."""
        return without_sizes(elements(self))

    def _compute(self, computed: dict[Constant, Array]) -> Array:
        return self.array()

    def prepared(self, form: Any, prepare: Callable[[Array], T]) -> T:
        return prepare(self.array())


def _unknown(*_: Any) -> None:
    give_up("it needs the elements of a tensor that follows from a size")


def without_sizes(array: Array) -> Array:
    return _unknown() if array.dtype == object and active_sizing.get() else array


def sized_literal(data: Any) -> Constant:
    """From a size, or a flat sequence of sizes and integers."""
    items = [data] if type(data) is Size else list(data)
    if not all(type(item) in (Size, int) for item in items):
        _unknown()
    return _holding(objects(items, () if type(data) is Size else (len(items),)), np.dtype(np.int64))


def objects(items: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """NumPy would ask each size for an array, if it were given them together."""
    array = np.empty(len(items), object)
    for position, item in enumerate(items):
        array[position] = item
    return array.reshape(shape)


def _holding(array: Array, dtype: Any) -> Constant:
    if not has_sizes(items := list(array.flat)):
        return Constant.literal(array.astype(dtype))
    sizing = active_sizing.get()
    assert sizing is not None
    constant = SizedConstant([TensorType(array.shape, dtype)], sizes=array)
    return sizing.memo.setdefault((array.shape, dtype, spelling(tuple(items))), constant)  # type: ignore[no-any-return]


def depends_on_sizes(inputs: Sequence[Constant], attrs: Mapping[str, Any]) -> bool:
    return SizedConstant in map(type, inputs) or has_sizes(list(attrs.values()))


def fold_sized(
    sizing: Sizing,
    operator: Primitive,
    inputs: tuple[Constant, ...],
    attrs: Mapping[str, Any],
    types: Sequence[TensorType],
) -> list[Constant]:
    """What is only picked out of a shape is picked at once, since it may be an ordinary number."""
    key = (operator, inputs, spelling(tuple(attrs.items())))
    if key not in sizing.memo:
        recipe = Recipe(operator.name, attrs, inputs, _unknown)
        folded = [SizedConstant(types, index, operator, recipe) for index in range(len(types))]
        is_literal = all(x.sizes is not None if isinstance(x, SizedConstant) else x.is_stored for x in inputs)
        is_move = operator.name in _MOVES and not (operator.name == "gather" and depends_on_sizes(inputs[1:], {}))
        is_picked = is_move and is_literal and all(map(_is_like_a_shape, folded))
        sizing.memo[key] = [_holding(elements(x), x.type.dtype) for x in folded] if is_picked else folded
    return list(sizing.memo[key])


def _is_like_a_shape(constant: SizedConstant) -> bool:
    assert constant.recipe is not None
    types = [constant.type, *(source.type for source in constant.recipe.inputs)]
    is_fixed = not has_sizes([*constant.recipe.attrs.values(), *(type.shape for type in types)])
    return is_fixed and all(type.size <= _LONGEST_SHAPE for type in types)


def elements(constant: Constant) -> Array:
    """A constant's array, which is one of objects if there are sizes in it."""
    if not isinstance(constant, SizedConstant):
        return constant.array()
    if constant.sizes is not None:
        return constant.sizes
    sizing = active_sizing.get()
    if sizing is None or not _is_like_a_shape(constant):
        return _unknown()
    if constant not in sizing.memo:
        sizing.memo[constant] = _derive(constant)
    return sizing.memo[constant]


def _derive(constant: SizedConstant) -> Array:
    assert constant.recipe is not None and constant.operator is not None
    op, attrs, type = constant.recipe.op, constant.recipe.attrs, constant.type
    arrays = [elements(source) for source in constant.recipe.inputs]
    if all(array.dtype != object for array in arrays):
        return call_kernel(constant.operator, attrs, arrays, constant.types)[constant.index]
    if type.dtype.kind not in "biu":
        return _unknown()
    if op in _MOVES:
        indices = [without_sizes(array) for array in arrays[1:]] if op == "gather" else arrays[1:]
        found = constant.operator.kernel(HOST, arrays[0], *indices, **attrs)
        found = found[constant.index] if isinstance(found, list) else found
    elif op in _REDUCTIONS:
        found = _REDUCTIONS[op].reduce(arrays[0], attrs["axes"], keepdims=True)
    elif op in _ARITHMETIC:
        operands = [np.broadcast_to(array.astype(object), type.shape).flat for array in arrays]
        found = objects(list(map(_ARITHMETIC[op], *operands)), type.shape)
    else:
        return _unknown()
    items = list(map(partial(_fitted, type), found.flat if isinstance(found, np.ndarray) else [found]))
    return objects(items, type.shape) if has_sizes(items) else np.array(items, type.dtype).reshape(type.shape)


def _fitted(type: TensorType, number: Any) -> Any:
    if type.dtype == bool:
        return bool(number)
    bounds = np.iinfo(type.dtype)
    return number if bounds.min <= number <= bounds.max else give_up(f"a size does not fit in {type.dtype}")
