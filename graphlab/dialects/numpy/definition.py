"""How a NumPy function becomes an operator, and a call of it becomes a node's inputs and attributes.

A composition has NumPy's own signature, and its annotations say which arguments are arrays. A ``Tensor`` is always
an input. An ``Operand`` that is a Python number is an attribute, because such a number takes the other operands' type.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from graphlab.ir.errors import UnsupportedError
from graphlab.ir.types import DType, is_float, is_half, to_dtype
from graphlab.ops import core
from graphlab.ops.core import Tensor
from graphlab.ops.registry import Composite, register
from graphlab.ops.tensor import Operand

Definition = TypeVar("Definition", bound=Callable[..., Any])
_HINTS = ("copy", "device", "kind", "like", "optimize", "out", "stable", "subok")
"""Keywords that say how to compute a result, and not what it is."""


class NumpyFunction(Composite, eq=False, kw_only=True):
    """One of NumPy's functions."""

    compose: Callable[..., Any] = field(init=False)
    definition: Callable[..., Any]
    count: Callable[..., int] | None = None
    """For a function that gives several arrays: how many, from the arguments of a call."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "compose", self._compose)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)

    @cached_property
    def _roles(self) -> dict[str, str]:
        return {name: _role(parameter) for name, parameter in self.signature.parameters.items()}

    def _compose(self, /, *tensors: Tensor, **attrs: Any) -> Any:
        waiting = list(tensors)
        for name, role in self._roles.items():
            if role == "several":
                attrs[name], waiting = waiting, []
            elif role != "attribute" and name not in attrs and waiting:
                attrs[name] = waiting.pop(0)
        starred = attrs.pop("operands", None)
        return self.definition(**attrs) if starred is None else self.definition(*starred, **attrs)

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], is_tensor: Callable[[Any], bool]
    ) -> tuple[list[Any], dict[str, Any], int | None]:
        """The inputs and attributes of a call, and the number of its outputs if they come as a sequence."""
        parameters = self.signature.parameters
        kwargs = {name: item for name, item in kwargs.items() if name in parameters or name not in _HINTS}
        try:
            given = self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise UnsupportedError(f"graphlab's numpy.{self.name} cannot take this call: {error}") from None
        inputs, attrs, skipped = list[Any](), dict[str, Any](), dict[str, Any]()
        for name, parameter in parameters.items():
            item, role = given.get(name, parameter.default), self._roles[name]
            if role == "several":
                inputs.extend(given.get(name, ()))
            elif role == "attribute":
                attrs |= {name: self._attribute(name, item, is_tensor)} if name in given else {}
            elif item is None or (role == "operand" and is_weak(item)):
                (attrs if name in given else skipped)[name] = _plain(item)
            else:
                inputs.append(item)
                attrs |= skipped
        return inputs, attrs, self.count(*args, **kwargs) if self.count else None

    def _attribute(self, name: str, item: Any, is_tensor: Callable[[Any], bool]) -> Any:
        if is_tensor(item):
            raise UnsupportedError(f"the {name!r} of numpy.{self.name} must be a plain value, not one from the graph")
        if name == "dtype" and item is not None:
            return to_dtype(item)
        if isinstance(item, np.ndarray | np.generic):
            item = item.tolist()
        if isinstance(item, list | tuple | range):
            return tuple(self._attribute(name, part, is_tensor) for part in item)
        return item


def _plain(number: Any) -> Any:
    """A number of a subclass, such as an enumeration's, as Python's own."""
    if number is None or type(number) is bool:
        return number
    return float(number) if isinstance(number, float) else int(number)


def _role(parameter: inspect.Parameter) -> str:
    if parameter.kind is parameter.VAR_POSITIONAL or parameter.annotation == "Sequence[Tensor]":
        return "several"
    return {"Tensor": "tensor", "Operand": "operand"}.get(parameter.annotation.removesuffix(" | None"), "attribute")


def define(
    name: str, definition: Callable[..., Any], aliases: Sequence[str] = (), count: Callable[..., int] | None = None
) -> None:
    """Register ``definition``. If it takes any number of arrays, it must call them ``*operands``."""
    operator = NumpyFunction(name=name, dialect="numpy", aliases=tuple(aliases), definition=definition, count=count)
    FUNCTIONS.update(dict.fromkeys([name, *aliases], register(operator)))


def function(*aliases: str, count: Callable[..., int] | None = None) -> Callable[[Definition], Definition]:
    """Define NumPy's function of the same name. A trailing underscore keeps the name apart from Python's."""

    def decorate(definition: Definition) -> Definition:
        define(definition.__name__.removesuffix("_"), definition, aliases, count)
        return definition

    return decorate


FUNCTIONS: dict[str, NumpyFunction] = {}
"""The functions by all of their names."""


def is_weak(item: Any) -> bool:
    return isinstance(item, int | float) and not isinstance(item, np.generic)


def as_dtype(operand: Operand, dtype: DType) -> Tensor:
    return operand.astype(dtype) if isinstance(operand, Tensor) else core.constant(_number(operand, dtype))


def _number(number: float, dtype: DType) -> Any:
    with np.errstate(over="ignore"):
        return np.asarray(number, dtype)


def promoted(*operands: Operand) -> list[Tensor]:
    """The operands in their common type."""
    dtype = np.result_type(*(operand.dtype if isinstance(operand, Tensor) else operand for operand in operands))
    tensors = [operand.dtype for operand in operands if isinstance(operand, Tensor)]
    if tensors and is_half(common := np.result_type(*tensors)):
        dtype = common  # Arithmetic keeps bfloat16 beside a Python float, though ``result_type`` says otherwise.
    return [as_dtype(operand, dtype) for operand in operands]


def floating(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(np.float64)


def flat_unless(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """What a function works on, and along which axis, where ``axis=None`` means the flattened array."""
    return (x.reshape(x.size), 0) if axis is None else (x, core.normalize_axis(axis, x.ndim))


def as_tuple(item: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(item) if isinstance(item, Sequence) else (item,)
