"""What a kernel is given: its context, and the one resolver that turns requests into grants."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, Literal

import numpy as np

from graphlab.ir.errors import InputError, OperatorError, ShapeError
from graphlab.ir.records import Record
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.stream import Generator, host_philox

ALIGNMENT = 64
KINDS = ("temp_space", "random", "parallel_random")


@dataclass(frozen=True)
class Request:
    """An operator's request for scratch space or a random generator.

    ``bytes`` sizes a ``temp_space``, and may be a function of the input types.

    >>> Request("temp_space", bytes=1024)
    Request(kind='temp_space', bytes=1024)
    """

    kind: str
    bytes: Any = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"there is no resource {self.kind!r}; ask for one of {', '.join(KINDS)}")


@dataclass(frozen=True)
class Context:
    """The first argument of every kernel: where it runs, and what it was granted, in request order."""

    xp: Any = np
    backend: str = "numpy"
    device: str = "cpu"
    training: bool = False
    resources: Sequence[Any] = ()
    special_module: str = "scipy.special"
    philox: Callable[[Array, int, int], Array] = host_philox
    corrections: Mapping[str, Callable[..., Any]] = field(default_factory=dict, repr=False, compare=False)
    """By name, the kernels that this device runs in place of core operators' own."""

    def kernel_of(self, operator: Primitive) -> Callable[..., Any]:
        return self.corrections.get(operator.name, operator.kernel) if operator.dialect == "core" else operator.kernel

    @property
    def special(self) -> Any:
        """``scipy.special``, or its twin for this device."""
        return import_module(self.special_module)


class Needs(Record):
    """Requests with their sizes settled, and the form of declaration that gave them."""

    requests: tuple[Request, ...] = ()
    form: Literal["none", "attributes", "extended", "backend"] = "none"

    @staticmethod
    def scratch(*sizes: int) -> Needs:
        """Scratch space that a backend's own kernel asks for."""
        return Needs(tuple(Request("temp_space", size) for size in sizes), "backend")

    @property
    def scratch_bytes(self) -> int:
        return sum(aligned(request.bytes) for request in self.requests)

    def grant(self, context: Context, scratch: Array, key: Array = None) -> list[Any]:
        """A piece of ``scratch`` for each ``temp_space``, none overlapping, and a fresh generator for the rest."""
        grants: list[Any] = []
        offset = 0
        for number, request in enumerate(self.requests):
            if request.kind == "temp_space":
                grants.append(scratch[offset : offset + request.bytes])
                offset += aligned(request.bytes)
            else:
                grants.append(Generator(context.xp, context.philox, key, number))
        return grants


HOST = Context()


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def resolve(operator: Primitive, attrs: Mapping[str, Any], types: Sequence[TensorType], context: Context) -> Needs:
    """Ask ``operator`` what it needs. When it has both forms, only the extended one is asked."""

    def sized(request: Request) -> Request:
        if not isinstance(request, Request):
            raise OperatorError(f"its resources must be a list of gl.Request, but one is {request!r}")
        given = types[:-1] if operator.takes_ordinal else types
        size = request.bytes(*given) if callable(request.bytes) else request.bytes
        if size < 0:
            raise OperatorError(f"it asks for {size} bytes of {request.kind}")
        return Request(request.kind, int(size) if request.kind == "temp_space" else 0)

    if operator.resources_ex:
        return Needs(tuple(map(sized, operator.resources_ex(attrs, context) or ())), "extended")
    if operator.resources:
        return Needs(tuple(map(sized, operator.resources(attrs) or ())), "attributes")
    return Needs()


def call_kernel(
    operator: Primitive,
    attrs: Mapping[str, Any],
    arrays: Sequence[Array],
    output_types: Sequence[TensorType],
    context: Context = HOST,
    needs: Needs | None = None,
    scratch: Array = None,
) -> list[Array]:
    """Run a kernel with its grants. An operator that takes an ordinal has its key as the last of ``arrays``."""
    if needs is None and (operator.resources or operator.resources_ex):
        needs = resolve(operator, attrs, [TensorType.of(array) for array in arrays], context)
        scratch = context.xp.empty(needs.scratch_bytes, np.uint8)
    arrays, key = (arrays[:-1], arrays[-1]) if operator.takes_ordinal else (arrays, None)
    if needs and needs.requests:
        context = replace(context, resources=needs.grant(context, scratch, key))
    returned = context.kernel_of(operator)(context, *arrays, **attrs)
    returned = returned if isinstance(returned, tuple | list) else (returned,)
    if len(returned) != len(output_types):
        raise ShapeError(f"its kernel returned {len(returned)} arrays, but its type rule gives {len(output_types)}")
    results = [context.xp.asarray(array, dtype=type.dtype) for array, type in zip(returned, output_types, strict=True)]
    for result, type in zip(results, output_types, strict=True):
        if result.shape != type.shape:
            raise ShapeError(f"its kernel returned shape {result.shape}, but its type rule gives {type.shape}")
    return results
