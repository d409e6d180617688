"""Keeps PyTorch on its usual formulas. It has others for a few operators, which it takes if a dispatch mode is on.

Those round differently, and some make NaNs. So while such an operator runs, the recording's mode is *hidden*: it is off
PyTorch's stack, and a spare dispatch key puts it back for each call that the formula makes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
import torch.utils.checkpoint
from torch._C import DispatchKey, DispatchKeySet
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from graphlab.frontend.pytorch import patches
from graphlab.frontend.pytorch.compiling import never_compiled
from graphlab.frontend.pytorch.memory import is_followed
from graphlab.ir.process import changed

_OPERATORS = (
    *("matmul", "cross_entropy_loss", "cumprod_backward"),
    *("linalg_eigvals", "linalg_eigvalsh", "linalg_svdvals", "linalg_matrix_rank"),
)
GRADIENTS = {
    *("MaxBackward1", "MinBackward1", "MedianBackward0", "NanmedianBackward0", "MaskedFillBackward1"),
    *("ProdBackward0", "ProdBackward1", "LinalgDetBackward0", "LinalgHouseholderProductBackward0", "OrmqrBackward0"),
}
"""These two have the callers of ``isTensorSubclassLike``, in PyTorch's C++, whose branches compute differently."""
_AUTOCAST_INSIDE = ("_trilinear", "linalg_pinv")
"""Their kernels multiply matrices, and a mode would turn autocast off for that. Hidden, it records each product."""
_SPARE, _UNDER_A_MODE = "TESTING_ONLY_GenericMode", "PythonTLSSnapshot"
_SPARE_KEY = torch._C._parse_dispatch_key(_SPARE)
_OF_A_MODE = DispatchKeySet(DispatchKey.PythonTLSSnapshot).add(DispatchKey.Python)
_HIDDEN = "graphlab's hidden modes"
"""They are kept in PyTorch's state of the thread, which autograd puts back after each of its nodes."""


def keep() -> None:
    """One of the ``patches``."""
    _spare_key()
    # A gradient's formula may set off a checkpoint's forward pass, which can be any code at all.
    patches.wrap(torch.utils.checkpoint, "_recomputation_hook", _shown_inside)
    library = torch.library.Library("aten", "IMPL")
    patches.undoing.append(library._destroy)
    for operator, kernel in _kernels():
        library.impl(operator, kernel, _UNDER_A_MODE, with_keyset=True)


@cache
def _kernels() -> list[tuple[Any, Callable[..., Any]]]:
    """An overload with a kernel of its own has no formula, and must be seen."""
    packets = {name: getattr(torch.ops.aten, name) for name in (*_OPERATORS, *_AUTOCAST_INSIDE)}
    return [
        (x, partial(_usual_operator, name, x, torch.library.get_kernel(x, _UNDER_A_MODE)))
        for name, packet in packets.items()
        for x in packet.op_overloads()
        if not x.has_kernel_for_dispatch_key(DispatchKey.CPU)
    ]


@cache
def _spare_key() -> Any:
    library = torch.library.Library("_", "IMPL")
    library.fallback(_recorded_call, _SPARE)
    return library


def _can_hide(arguments: Iterable[Any]) -> bool:
    """Another mode, transform or kind of tensor makes PyTorch take its other formulas even if nothing is recorded."""
    is_alone = 0 < len(patches.recording_modes()) == torch._C._len_torch_dispatch_stack()
    is_plain = is_alone and not torch._C._are_functorch_transforms_active()
    return is_plain and all(is_followed(x) for x in arguments if isinstance(x, torch.Tensor))


def _hide() -> None:
    """It and ``_show`` do no harm if they come twice, or after an interrupt in either."""
    if not torch._C._is_key_in_tls(_HIDDEN):
        torch._C._stash_obj_in_tls(_HIDDEN, _get_current_dispatch_mode_stack())
    torch._C._dispatch_tls_set_dispatch_key_included(_SPARE_KEY, True)
    while torch._C._len_torch_dispatch_stack():
        torch._C._pop_torch_dispatch_stack(None)


def _show() -> None:
    torch._C._dispatch_tls_set_dispatch_key_included(_SPARE_KEY, False)
    if torch._C._is_key_in_tls(_HIDDEN):
        for mode in torch._C._get_obj_in_tls(_HIDDEN)[torch._C._len_torch_dispatch_stack() :]:
            torch._C._push_on_torch_dispatch_stack(mode)
        torch._C._remove_obj_from_tls(_HIDDEN)


def _between(change: Callable[[], None], call: Callable[[], Any], undo: Callable[[], None]) -> Any:
    """An interrupt can put off the undoing of a ``with`` block, which here would bring back a closed recording."""
    try:
        change()
        returned = call()
        undo()
    except BaseException:
        undo()
        raise
    return returned


@never_compiled
def _recorded_call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _between(_show, partial(operator, *args, **kwargs), _hide)


@never_compiled
def _usual_operator(name: str, operator: Any, unpatched: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    would_differ = name in _OPERATORS or torch._C._is_any_autocast_enabled()
    if not (would_differ and _can_hide((*args, *kwargs.values()))):
        return unpatched.call_boxed(keys, *args, **kwargs)
    return _between(_hide, partial(operator.redispatch, keys - _OF_A_MODE, *args, **kwargs), _show)


def before_gradient(gradients: Sequence[Any]) -> None:
    """A hook for the nodes in ``GRADIENTS``. A batched gradient has no storage, and changes no formula."""
    if _can_hide(x for x in gradients if x is not None and torch._C._has_storage(x)):
        _hide()


def _shown_inside(manager: Callable[..., Any]) -> Callable[..., Any]:
    @contextmanager
    def shown(*args: Any, **kwargs: Any) -> Iterator[None]:
        is_hidden = torch._C._is_key_in_tls(_HIDDEN)
        with changed(_show, _hide) if is_hidden else nullcontext(), manager(*args, **kwargs):
            yield

    return shown
