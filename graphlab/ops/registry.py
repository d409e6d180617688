"""The two kinds of operator that can run, and the table of all operators by dialect and name."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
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
_import_once = cache(import_module)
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


class _Gradual(Mapping[str, Operator]):
    """It imports ``modules`` in order, and only until one has defined the name that was asked for."""

    def __init__(self, defined: dict[str, Operator], modules: Sequence[str]) -> None:
        self._defined, self._modules = defined, modules
        self._begun: set[str] = set()
        self._ready: set[str] = set()

    def __getitem__(self, name: str) -> Operator:
        if name not in self._ready:
            self._load(name)
            if name in self._defined:
                self._ready.add(name)
        return self._defined[name]

    def __iter__(self) -> Iterator[str]:
        self._load(None)
        return iter(sorted(self._defined))

    def __len__(self) -> int:
        self._load(None)
        return len(self._defined)

    def _load(self, name: str | None) -> None:
        """A name may be there before its module is whole. Importing again waits for a thread, or mends a Ctrl-C."""
        for module in self._modules:
            if name not in self._defined or module in sys.modules or module in self._begun:
                self._begun.add(module)
                import_module(module)
        if name not in self._defined:
            self._modules = ()


_gradual: dict[str, _Gradual] = {}


def load_gradually(dialect: str, modules: Sequence[str]) -> None:
    """For a large dialect, of which most graphs need only the first few ``modules``. No two define the same name."""
    _gradual[dialect] = _Gradual(_dialects[dialect], modules)


def defined(dialect: str) -> Mapping[str, Operator]:
    """The operators so far, for a dialect's own module that builds on those it has imported."""
    return _dialects[dialect]


def operators(dialect: str) -> Mapping[str, Operator]:
    """The operators of a dialect, whose module is loaded on first use. ``onnx/com.microsoft`` is in ``onnx``'s."""
    if home := _HOMES.get(dialect) or _HOMES.get(dialect.partition("/")[0]):
        _import_once(home)
    return _gradual[dialect] if dialect in _gradual else _dialects.get(dialect, {})


def primitive(name: str, kernel: Callable[..., Any], infer: Callable[..., Any], **fields: Any) -> Primitive:
    return register(Primitive(name=name, dialect="core", kernel=kernel, infer=infer, **fields))
