"""An operator for each of PyTorch's names, and the guard that stands where Python went on from a value."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

from graphlab.dialects.aten.calls import CALL, as_call
from graphlab.ir.errors import ShapeError, UnsupportedError
from graphlab.ir.types import Array, TensorType
from graphlab.ops.registry import Primitive
from graphlab.ops.resources import Context


class Aten(Primitive, eq=False, kw_only=True):
    """``target`` is the name of one of ``torch.ops.aten``, or the very operator of another library."""

    target: Any


def kernels() -> Any:
    try:
        from graphlab.dialects.aten import kernels
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"a PyTorch recording runs on {error.name}: pip install 'graphlab[torch]'") from error
    return kernels


def _infer(*types: TensorType, **attrs: Any) -> list[TensorType]:
    call = as_call(attrs.get(CALL))
    for given, layout in zip(types, call.blocks[: len(types)], strict=True):
        if given != layout.type:
            raise ShapeError(f"it was recorded on {layout.type}, and cannot take {given}; record it again on those")
    return [result.layout.type for result in call.results] or [TensorType((), np.bool_)]


def _kernel(target: Any, context: Context, /, *arrays: Array, **attrs: Any) -> list[Array]:
    return list(kernels().Kernel(target, attrs).on_arrays(arrays))


def _operator(name: str, dialect: str, target: Any, **fields: Any) -> Aten:
    return Aten(name=name, dialect=dialect, target=target, kernel=partial(_kernel, target), infer=_infer, **fields)


@cache
def aten_operator(name: str) -> Aten:
    """A guard makes the call that its overload names, such as ``equal.default``."""
    if name == "guard":
        return _operator(name, "aten", name, has_effect=True)
    return _operator(name, "aten", name, aliases=tuple(dict.fromkeys((f"aten.{name}", name.strip("_")))))


@cache
def custom_operator(packet: Any) -> Aten:
    """One that was made with ``torch.library``. No file can name it, so it cannot be saved."""
    return _operator(packet._qualified_op_name, "aten/custom", packet)
