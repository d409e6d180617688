"""Keeps PyTorch on its usual formulas. It has others for a few operators, which it takes if a dispatch mode is on.

Those round differently, and some make NaNs. So while such an operator runs, the recording's mode is *hidden*: it is off
PyTorch's stack, and a spare dispatch key puts it back for each call that the formula makes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, wraps
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet

from graphlab.frontend.pytorch import patches
from graphlab.frontend.pytorch.memory import is_followed

_OPERATORS = (
    *("matmul", "cross_entropy_loss", "cumprod_backward"),
    *("linalg_eigvals", "linalg_eigvalsh", "linalg_svdvals", "linalg_matrix_rank"),
)
_GRADIENTS = {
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
    patches.wrap(torch.autograd, "_engine_run_backward", _with_usual_gradients)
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


def _can_hide() -> bool:
    """Under any other mode or transform, PyTorch takes its other formulas even if nothing is recorded."""
    is_alone = 0 < len(patches.recording_modes()) == torch._C._len_torch_dispatch_stack()
    return is_alone and not torch._C._are_functorch_transforms_active()


def _hide(count: int) -> None:
    torch._C._stash_obj_in_tls(_HIDDEN, [torch._C._pop_torch_dispatch_stack(None) for _ in range(count)][::-1])
    torch._C._dispatch_tls_set_dispatch_key_included(_SPARE_KEY, True)


def _show() -> int:
    torch._C._dispatch_tls_set_dispatch_key_included(_SPARE_KEY, False)
    for mode in (modes := torch._C._get_obj_in_tls(_HIDDEN)):
        torch._C._push_on_torch_dispatch_stack(mode)
    torch._C._remove_obj_from_tls(_HIDDEN)
    return len(modes)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _recorded_call(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
    count = _show()
    try:
        return operator(*args, **kwargs)
    finally:
        _hide(count)


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _usual_operator(name: str, operator: Any, unpatched: Any, keys: Any, /, *args: Any, **kwargs: Any) -> Any:
    would_differ = name in _OPERATORS or torch._C._is_any_autocast_enabled()
    tensors = (x for x in (*args, *kwargs.values()) if isinstance(x, torch.Tensor))
    if not (would_differ and _can_hide() and all(map(is_followed, tensors))):
        return unpatched.call_boxed(keys, *args, **kwargs)
    _hide(torch._C._len_torch_dispatch_stack())
    try:
        return operator.redispatch(keys - _OF_A_MODE, *args, **kwargs)
    finally:
        _show()


def _before_gradient(gradients: object) -> None:
    if _can_hide():
        _hide(torch._C._len_torch_dispatch_stack())


def _with_usual_gradients(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(run_backward)
    def run(roots: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        nodes = _nodes_behind(roots) if _can_hide() else ()
        hooks = [node.register_prehook(_before_gradient) for node in nodes if node.name() in _GRADIENTS]
        try:
            return run_backward(roots, *args, **kwargs)
        finally:
            for hook in hooks:
                hook.remove()

    return run


def _nodes_behind(roots: Sequence[Any]) -> Iterator[Any]:
    waiting = [root.node if isinstance(root, torch.autograd.graph.GradientEdge) else root.grad_fn for root in roots]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node
