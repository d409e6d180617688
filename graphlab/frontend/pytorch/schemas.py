"""What each of PyTorch's operators does with its arguments, as its schema says or fails to say."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch._C import DispatchKey

from graphlab.dialects.aten.operators import Aten, aten_operator, custom_operator
from graphlab.dialects.aten.purity import is_composite, is_pure

_EMPTY = re.compile(r"(new_)?empty(_like|_strided|_permuted)?")
_MEASURING = re.compile(r"new_(zeros|ones|full)|(zeros|ones|full|rand|randn|randint)_like")
_OVERWRITING = re.compile(
    r"(_foreach_)?(copy|zero|fill|bernoulli|normal|uniform|random|exponential|cauchy|log_normal|geometric)_"
)
_AVERAGING = re.compile(r"(native|cudnn|miopen)_batch_norm|batch_norm_(update_stats|gather_stats\w*)")
"""They update their running averages without declaring it."""
_UNDECLARED = {"_cudnn_rnn": "dropout_state", "_cudnn_rnn_backward": "reserve"}
"""What cuDNN writes to, though PyTorch's schemas do not say so."""
_FOR_EACH = re.compile(r"_foreach_\w+|_fused_(adamw?|sgd|adagrad)_")
_CHECKING = ("_assert_async", "_linalg_check_errors")
_COMMUNICATING = ("c10d", "_c10d_functional", "_c10d_functional_autograd")
DEVICES = ("cpu", "cuda", "xpu", "mps")
_WRAPPING = [getattr(DispatchKey, key) for key in ("ADInplaceOrView", *(f"Autocast{x.upper()}" for x in DEVICES))]


@dataclass(frozen=True)
class Schema:
    """``operator`` is ``None`` for one that must not be run again."""

    name: str
    overload: str
    """As a ``Call`` has it."""
    operator: Aten | None
    names: tuple[str, ...]
    written: frozenset[str]
    overwritten: frozenset[str]
    """Those of the written whose old values do not matter."""
    is_aten: bool
    is_composite: bool
    is_view: bool
    is_empty: bool
    is_ignored: bool
    """It only changes a tensor's shape or autograd's view of it, or does something else that no value shows."""
    is_guard: bool
    measures: bool
    averages: bool
    may_draw: bool
    is_for_each: bool
    needs_own_memory: bool
    """It fails, or does nothing, on a tensor that shares its memory with a recording."""
    spent_keys: tuple[Any, ...]
    """The dispatch keys, of autocast and of views, that do their work before a mode sees it and are off inside it."""


@cache
def schema_of(overload: Any) -> Schema:
    schema, name, is_aten = overload._schema, overload.overloadpacket.__name__, overload.namespace == "aten"
    written = [
        x for x in schema.arguments if (x.alias_info and x.alias_info.is_write) or x.name == _UNDECLARED.get(name)
    ]
    is_guard = is_aten and name in ("_local_scalar_dense", "equal", "allclose", *_CHECKING)
    gives_tensors = any("Tensor" in str(result.type) for result in schema.returns)
    is_dispatched = torch._C._dispatch_has_kernel(overload.name())
    if is_aten:
        operator = aten_operator("guard" if is_guard else name) if is_pure(overload) else None
    else:
        operator = None if overload.namespace in _COMMUNICATING else custom_operator(overload.overloadpacket)
    return Schema(
        name,
        f"{name}.{overload._overloadname}" if is_guard else overload._overloadname,
        operator,
        tuple(x.name for x in schema.arguments),
        frozenset(x.name for x in (schema.arguments if overload.namespace == "c10d" else written)),
        frozenset(x.name for x in written if is_aten and (x.is_out or _OVERWRITING.fullmatch(name))),
        is_aten,
        is_dispatched and is_composite(overload),
        overload.is_view,
        is_aten and bool(_EMPTY.fullmatch(name)),
        torch.Tag.inplace_view in overload.tags
        or name == "record_stream"
        or not (gives_tensors or written or is_guard or overload.namespace in _COMMUNICATING),
        is_guard,
        is_aten and bool(_MEASURING.fullmatch(name)),
        is_aten and bool(_AVERAGING.fullmatch(name)),
        not is_aten or torch.Tag.nondeterministic_seeded in overload.tags,
        is_aten and bool(_FOR_EACH.fullmatch(name)) and "Tensor scalars" not in str(schema),
        is_aten and name in ("resize_", "resize_as_", "set_", "record_stream"),
        tuple(key for key in _WRAPPING if is_dispatched and overload.has_kernel_for_dispatch_key(key)),
    )


def written_by(schema: Schema, arguments: dict[str, Any]) -> frozenset[str]:
    if schema.averages and arguments.get("training", True):
        return schema.written | {"running_mean", "running_var"}
    return schema.written


def one_by_one(arguments: dict[str, Any]) -> list[dict[str, Any]]:
    """A call on lists of tensors as a call for each, which is how an optimizer's user thinks of it."""
    lists = {name: item for name, item in arguments.items() if isinstance(item, list | tuple) and item}
    count = max(map(len, lists.values()), default=1)
    return [arguments | {name: [items[number]] for name, items in lists.items()} for number in range(count)]
