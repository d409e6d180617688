"""How a typed function of tensors becomes an MXNet operator, with MXNet's names for its inputs and outputs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar, get_type_hints

from graphlab.dialects.mxnet.attributes import Reader, reader_for
from graphlab.ir import limits
from graphlab.ir.errors import InputError, OperatorError
from graphlab.ir.node import Attrs
from graphlab.ir.phrases import closest
from graphlab.ir.types import TensorType
from graphlab.ops.registry import Composite, register
from graphlab.ops.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Input = TypeVar("Input")
Settings: TypeAlias = Any
"""A node's attributes as a namespace, with defaults for those it was not given."""
Types: TypeAlias = Sequence[TensorType | None]
ShapeRule: TypeAlias = Callable[[Settings, TensorType], Mapping[str, Sequence[int] | TensorType]]

HINTS = frozenset(
    {"ctx", "cudnn_off", "cudnn_tune", "forward_stype", "infer_range", "is_int", "lazy_update", "num_args"}
    | {"max_calib_range", "min_calib_range", "im2col_step", "sparse_grad", "workspace"}
)
"""Attributes that only tune MXNet's own kernels, or repeat what the node shows. Any operator may be given them."""


class MxnetOperator(Composite, eq=False, kw_only=True):
    """One spelling of an MXNet operator. A node's inputs are those that ``input_names`` lists, in that order."""

    compose: Callable[..., Any] = field(init=False)
    function: Callable[..., Any]
    saved_name: str
    doc: str
    auxiliary: tuple[str, ...] = ()
    """The inputs that it updates."""
    labels: tuple[str, ...] = ()
    """The inputs that only its gradient reads."""
    optional: Mapping[str, Callable[[Settings], Any]] = field(default_factory=dict)
    """For each input that it takes only under some attributes, whether it does."""
    outputs: Callable[[Settings], Sequence[str]] | None = None
    shapes: ShapeRule | None = None
    """The shapes of its other inputs by name, given the type of the first."""
    is_saved: bool = True
    """Whether MXNet's files can hold it. A few of its functions are not operators there."""
    holds_body: bool = False
    """Whether it is a node that MXNet fused, and so is found only in files. Its function is given ``bodies=``."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "compose", self._compose)
        if self.shapes:
            object.__setattr__(self, "input_types", self._input_types)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    @cached_property
    def is_variadic(self) -> bool:
        """Whether it takes any number of inputs after those that ``input_names`` lists."""
        return any(item.kind is item.VAR_POSITIONAL for item in self.signature.parameters.values())

    def parse(self, attrs: Attrs) -> dict[str, Any]:
        """The given attributes, checked and in their declared types, from Python values or MXNet's strings.

        >>> from graphlab.ops.registry import operators
        >>> operators("mxnet")["Convolution"].parse({"kernel": "[3, 3]", "num_filter": 8, "workspace": 512})
        {'kernel': (3, 3), 'num_filter': 8}
        """
        parsed = {}
        for name, value in attrs.items():
            if name in self._readers:
                read, accepted = self._readers[name]
                is_a_choice = accepted.endswith("or None") and self._defaults[name] is not None
                if value is None and not is_a_choice:  # It stands for the default.
                    continue
                try:
                    parsed[name] = read(value)
                except (ValueError, TypeError, OverflowError):
                    raise OperatorError(f"{self.name}'s {name} must be {accepted}, not {value!r:.80}") from None
            elif name not in HINTS:
                close = closest(name[:80], self._readers)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {', '.join(self._readers) or 'none'}"
                raise OperatorError(f"{self.name} has no attribute {name!r:.80}; {hint}")
        if missing := [name for name in self._required if name not in parsed]:
            raise OperatorError(f"{self.name} needs {' and '.join(missing)}")
        return {name: parsed[name] for name in self._readers if name in parsed}

    def settings(self, attrs: Attrs) -> Settings:
        return SimpleNamespace(**{**self._defaults, **attrs})

    def input_names(self, attrs: Attrs) -> list[str]:
        """The inputs that it takes under these parsed attributes."""
        if not self.optional:
            return list(self._inputs)
        settings = self.settings(attrs)
        return [name for name in self._inputs if name not in self.optional or self.optional[name](settings)]

    def output_names(self, attrs: Attrs) -> list[str]:
        """For each of its outputs under these parsed attributes, what MXNet appends to the node's name."""
        return list(self.outputs(self.settings(attrs))) if self.outputs else ["output"]

    @cached_property
    def _inputs(self) -> tuple[str, ...]:
        return tuple(name for name, item in self.signature.parameters.items() if item.kind < item.VAR_POSITIONAL)

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        parameters = self.signature.parameters
        return {name: item.default for name, item in parameters.items() if item.kind is item.KEYWORD_ONLY}

    @cached_property
    def _required(self) -> tuple[str, ...]:
        return tuple(name for name, default in self._defaults.items() if default is inspect.Parameter.empty)

    @cached_property
    def _readers(self) -> dict[str, tuple[Reader, str]]:
        annotations = get_type_hints(self.function)
        return {name: reader_for(annotations[name]) for name in self._defaults}

    def _compose(self, *tensors: Tensor | None, **attrs: Any) -> Any:
        return self.function(*self.match_inputs(tensors, attrs), **attrs)

    def match_inputs(self, tensors: Sequence[Input | None], attrs: Attrs) -> list[Input | None]:
        """A node's inputs in the positions of the function's parameters, if they are neither too few nor too many."""
        names = self.input_names(attrs)
        if len(tensors) > len(names):  # An input that these attributes leave out may still have kept its place.
            tensors = tuple(tensor for tensor in tensors if tensor is not None)
        given, rest = dict(zip(names, tensors, strict=False)), tensors[len(names) :]
        if missing := [name for name in names if given.get(name) is None and name not in self.labels]:
            raise InputError(f"it needs the input {' and '.join(map(repr, missing))}")
        if rest and not self.is_variadic:
            raise InputError(f"it was given {len(tensors)} inputs, but takes {', '.join(names) or 'none'}")
        if self.is_variadic and not (rest or given):
            raise InputError("it needs at least one input")
        return [*map(given.get, self._inputs), *rest]

    def _input_types(self, types: Types, attrs: Attrs) -> dict[int, TensorType]:
        if not (self.shapes and (first := types[0])):
            return {}
        shapes = self.shapes(self.settings(attrs), first)
        return {
            position: found if isinstance(found, TensorType) else TensorType(found, first.dtype)
            for position, name in enumerate(self.input_names(attrs))
            if (found := shapes.get(name)) is not None
        }


def mxnet_op(saved_name: str, *aliases: str, doc: str = "", **fields: Any) -> Callable[[Function], Function]:
    """Register a function under the name in MXNet's files and under its aliases, with ``MxnetOperator``'s fields.

    The function's positional parameters are the inputs, and its keyword-only ones the attributes.
    """

    def decorate(function: Function) -> Function:
        names, text = (saved_name, *aliases), doc or inspect.cleandoc(function.__doc__ or "")
        for name in names:
            others = tuple(other for other in names if other != name)
            register(
                MxnetOperator(
                    name=name,
                    dialect="mxnet",
                    aliases=others,
                    saved_name=saved_name,
                    function=function,
                    doc=text,
                    **fields,
                )
            )
        return function

    return decorate


def attributes_of(other: Callable[..., Any], first: bool = False) -> Callable[[Function], Function]:
    """Declare that a function's ``**attrs`` are the attributes of ``other``, after its own or ``first``."""

    def decorate(function: Function) -> Function:
        own = [item for item in inspect.signature(function).parameters.values() if item.kind < item.VAR_KEYWORD]
        shared = [item for item in inspect.signature(other).parameters.values() if item.kind is item.KEYWORD_ONLY]
        function.__signature__ = inspect.Signature([*shared, *own] if first else [*own, *shared])  # type: ignore[attr-defined]
        function.__annotations__ = get_type_hints(other) | function.__annotations__
        return function

    return decorate


def numbered(count: int) -> list[str]:
    """The names of ``count`` outputs that have no names of their own."""
    if count < 1:
        raise OperatorError(f"an operator cannot have {count} outputs")
    limits.require_within("outputs", count, limits.OUTPUTS)
    return [f"output{index}" for index in range(count)]


def _like_any(types: Types, attrs: Attrs) -> dict[int, TensorType]:
    known = next(filter(None, types), None)
    return dict.fromkeys(range(len(types)), known) if known else {}


SAME_TYPES: dict[str, Any] = {
    "input_types": _like_any,
    "types_from_output": lambda output, types, attrs: dict.fromkeys(range(len(types)), output),
}
"""The fields of an operator whose inputs and output all have one type, so that any of them gives the rest."""
