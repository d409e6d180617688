"""The two kinds of operator that can run, and the table of all operators by dialect and name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from graphlab.ir.node import Operator
from graphlab.ir.types import TensorType


class Primitive(Operator, eq=False, kw_only=True):
    """A core operator, or a user's own: a kernel, a type rule, a gradient and resource requests."""

    kernel: Callable[..., Any]
    """``(context, *arrays, **attrs)`` to an array or a tuple of them, written against ``context.xp``."""
    infer: Callable[..., TensorType | Sequence[TensorType]]
    """``(*types, **attrs)`` to a type or a tuple of them. It rejects whatever the kernel could not take."""
    gradient: Callable[..., Any] | None = None
    """``(grads, inputs, outputs, **attrs)`` to a tensor or ``None`` for each input."""
    resources: Callable[..., Any] | None = None
    resources_ex: Callable[..., Any] | None = None
    ufunc: str | None = None
    """The function of the array namespace that equals the kernel, and can write into a given buffer."""
    is_elementwise: bool = False
    is_view: bool = False
    """The kernel only rearranges its first input, and copies nothing where strides allow."""
    has_effect: bool = False
    """It runs even if nothing reads its result."""


class Composite(Operator, eq=False, kw_only=True):
    """A foreign operator, said once in core operators. Its types, gradient and kernels follow from that."""

    compose: Callable[..., Any]
    """``(*tensors, **attrs)`` to a tensor or a sequence of them. An input that was left out is ``None``, and a
    node's bodies arrive as ``bodies=``, each an ``Inliner``."""
    input_types: Callable[..., Mapping[int, TensorType]] | None = None
    """``(types, attrs)`` to the types that inputs must have, by position. Unknown entries of ``types`` are ``None``."""
    types_from_output: Callable[..., Mapping[int, TensorType]] | None = None
    """``(output, types, attrs)`` to the same, for an operator that may stand between a parameter and its reader."""
    only_reshapes: bool = False
    """Whether its output has just the elements of its one input, so that the count of either gives the other's."""
    type_in_body: Callable[..., TensorType] | None = None
    """``(type, port, attrs)`` to the type in which its bodies see an input, or a row of one, if it converts them."""


AnyOperator = TypeVar("AnyOperator", bound=Operator)
_dialects: defaultdict[str, dict[str, Operator]] = defaultdict(dict)
_HOMES = {"core": "graphlab.ops.core", "onnx/ai.onnx.ml": "graphlab.dialects.onnx.ml"} | {
    name: f"graphlab.dialects.{name}" for name in ("mxnet", "onnx", "numpy", "aten")
}
CORE = _dialects["core"]


def register(operator: AnyOperator) -> AnyOperator:
    """Enter ``operator`` under its name. Nodes made earlier keep the operator they have."""
    _dialects[operator.dialect][operator.name] = operator
    return operator


class _Open(dict[str, Operator]):
    """It has an operator for every name."""

    def __init__(self, make: Callable[[str], Operator]) -> None:
        self.make = make

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str)

    def __missing__(self, name: str) -> Operator:
        return self.make(name)

    def get(self, name: str, default: Any = None, /) -> Any:
        return self[name]


def open_dialect(dialect: str, make: Callable[[str], Operator]) -> None:
    """For a dialect whose operators are another library's, which alone knows their names."""
    _dialects[dialect] = _Open(make)


def operators(dialect: str) -> Mapping[str, Operator]:
    """The operators of a dialect, whose module is loaded on first use. ``onnx/com.microsoft`` is in ``onnx``'s."""
    if home := _HOMES.get(dialect) or _HOMES.get(dialect.partition("/")[0]):
        import_module(home)
    return _dialects.get(dialect, {})


def primitive(name: str, kernel: Callable[..., Any], infer: Callable[..., Any], **fields: Any) -> Primitive:
    return register(Primitive(name=name, dialect="core", kernel=kernel, infer=infer, **fields))
