"""Which of PyTorch's operators a graph may name: those that only compute tensors and numbers from others."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import torch

from graphlab.ir.errors import UnsupportedError

_TYPES = re.compile(r"((Optional|List)\[)*(Tensor|int|float|bool|number|Device|Generator)\]*")
_CHOICES = frozenset(
    ("UPLO", "api_name", "approximate", "assert_msg", "driver", "mode", "reduce", "rounding_mode", "side")
)
"""The arguments that may be text. None of them names a file or code."""
_REFUSED = re.compile(
    r"_?(test_|foobar|unsafe_|resize|set_|pin_memory|cufft|make_dual|fw_primal|record_stream|copy_from|sparse|nested)"
)
"""PyTorch's own tests, those that skip the checks of their indices, and those that work on memory or on autograd."""


def is_composite(overload: Any) -> bool:
    """Whether it is only a spelling of other operators, as ``linear`` is."""
    has, name = torch._C._dispatch_has_kernel_for_dispatch_key, overload.name()
    return bool(has(name, "CompositeImplicitAutograd")) and not (has(name, "CPU") or has(name, "CUDA"))


@cache
def is_pure(overload: Any) -> bool:
    """TorchScript's built-ins, such as ``save`` and ``print``, share the namespace but not the dispatcher."""
    schema = overload._schema
    if overload.namespace != "aten" or not torch._C._dispatch_has_kernel(overload.name()):
        return False
    if is_composite(overload) or torch.Tag.inplace_view in overload.tags or _REFUSED.match(overload.__name__):
        return False
    return all(_TYPES.fullmatch(str(argument.type)) or argument.name in _CHOICES for argument in schema.arguments)


def pure_overload(name: str, overload: str) -> Any:
    is_known = name.isidentifier() and overload.isidentifier()
    qualified = f"aten::{name}.{overload}".removesuffix(".default")
    if not (is_known and torch._C._dispatch_has_kernel(qualified)):
        raise UnsupportedError(f"PyTorch {torch.__version__} has no tensor operator {qualified!r}")
    found = getattr(getattr(torch.ops.aten, name), overload)
    if not is_pure(found):
        raise UnsupportedError(f"a graph may call only pure tensor operators, and {qualified!r} is not one")
    return found
