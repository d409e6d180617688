"""Finds out whether an inference export can stand for a module in training, and in its backward pass."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd.function import BackwardCFunction
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from graphlab.dialects.aten.tape import nodes_behind
from graphlab.formats.pytorch_state import eagerly
from graphlab.passes.pytorch_modes import NO_GRADIENT, NO_TRAINING

if TYPE_CHECKING:
    from graphlab.formats.pytorch import ModuleCall

_PLAIN = re.compile(
    r"(add|sub|rsub|mul|div|neg|reciprocal|pow|r?sqrt|exp|expm1|log|log1p|log2|log10|erf|abs|a?sin|a?cos|a?tan|sinh|"
    r"cosh|floor|ceil|round|sign|clamp|clamp_min|clamp_max|where|masked_fill|sum|mean|var|cumsum|logsumexp|"
    r"relu|leaky_relu|_prelu_kernel|c?elu|gelu|glu|tanh|sigmoid|silu|softplus|mish|hardswish|hardsigmoid|"
    r"_softmax|_safe_softmax|_log_softmax|mse_loss|smooth_l1_loss|nll_loss_forward|"
    r"addmm|mm|bmm|baddbmm|mv|dot|convolution|embedding|mkldnn_rnn_layer|_scaled_dot_product_flash_attention_for_cpu|"
    r"native_(batch|layer|group)_norm|(_adaptive_)?avg_pool[23]d|max_pool[23]d_with_indices|"
    r"upsample_(nearest|bilinear)2d|constant_pad_nd|(reflection|replication)_pad2d|im2col|pixel_shuffle|"
    r"gather|index|index_select|flip|roll|repeat|tri[lu]|cat|stack|clone|copy|_to_copy|"
    r"view|_unsafe_view|alias|t|transpose|permute|expand|squeeze|unsqueeze|slice|select|unbind|"
    r"(unsafe_)?split(_with_sizes)?|detach)_?"
)
"""The operators whose exported form has PyTorch's gradient, even at a kink, a tie or a pole."""
_MEASURING = re.compile(r"\w+_(like|as)|new_(zeros|ones|full|empty)|to")
"""They may take no more of a tensor than its shape and type."""
_TAKING = ("register_hook", "item", "tolist", "numpy", "__float__", "__array__", "detach_")


def _floats(things: Any) -> list[Any]:
    return [x for x in pytree.tree_leaves(things) if torch.is_tensor(x) and (x.is_floating_point() or x.is_complex())]


def _has_gradient(things: Any) -> bool:
    return any(tensor.requires_grad for tensor in _floats(things))


class _Calls(TorchDispatchMode):  # type: ignore[misc]
    """Lists the calls, and notices one that a gradient passes through and that is not plain."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, list[Any]]] = []
        self.reason = ""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, numbers = func.overloadpacket.__name__, [x for x in args if isinstance(x, int | float)]
        self.calls.append((name, numbers))
        result = func(*args, **kwargs or {})
        is_plain = _PLAIN.fullmatch(name) and (name != "embedding" or numbers in ([], [-1]))
        if not (is_plain or _MEASURING.fullmatch(name)) and _has_gradient((args, kwargs)) and _floats(result):
            self.reason = self.reason or f"uses {name}"
        return result


class _Cuts(TorchFunctionMode):  # type: ignore[misc]
    """Notices what makes a gradient differ from the derivative."""

    reason = ""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        name = getattr(func.__self__, "__name__", "") if name == "__get__" else name
        kwargs = kwargs or {}
        has_gradient, result = _has_gradient((args, kwargs)), func(*args, **kwargs)
        if self.reason or not has_gradient or (_MEASURING.fullmatch(name) and not _has_gradient(args[:1])):
            return result
        is_computed = (_floats(result) or name == "__setitem__") and not name.startswith("new_") and "_like" not in name
        if is_computed and not torch.is_grad_enabled():
            self.reason = "uses no_grad or an autograd.Function"
        elif name in _TAKING or (is_computed and result is not None and not _has_gradient(result)):
            self.reason = f"uses {name}"
        elif name == "scaled_dot_product_attention" and any(
            map(torch.is_tensor, (*args[3:4], kwargs.get("attn_mask")))
        ):
            self.reason = "gives attention a mask, which may hide a whole row"
        return result


def _has_custom_function(results: Any) -> bool:
    return any(isinstance(node, BackwardCFunction) for node in nodes_behind(_floats(results)))


def _probe(call: ModuleCall, training: bool) -> tuple[list[tuple[str, list[Any]]], str]:
    """An export has a gradient for every input and weight, so here they all want one."""
    with call.undisturbed(), ExitStack() as stack:
        for part in call.module.modules():
            part.training = training
        stack.enter_context(torch.enable_grad())
        try:
            tensors = [x.detach().clone().requires_grad_(bool(_floats(x))).clone() for x in call.examples.values()]
            for weight in _floats(list(call.module.parameters())):
                stack.callback(weight.requires_grad_, weight.requires_grad)
                weight.requires_grad_()
            with eagerly(), _Calls() as calls, _Cuts() as cuts:
                results = call.apply(call.module, tensors)
        except Exception:
            return [], "fails with gradients on"
        return calls.calls, cuts.reason or calls.reason or "uses an autograd.Function" * _has_custom_function(results)


def limits_of(call: ModuleCall) -> Iterator[tuple[str, str]]:
    """Annotations for the exported graph."""
    calls, reason = _probe(call, False)
    if not calls or calls != _probe(call, True)[0]:
        yield NO_TRAINING, f"{call.title} was exported for inference, and runs differently in training"
    parts = [*call.module.modules(), *call.module.parameters()]
    if any(part._backward_hooks or getattr(part, "_backward_pre_hooks", None) for part in parts):
        reason = "has a backward hook"
    if reason:
        yield NO_GRADIENT, f"{call.title} {reason}, so the gradient of its export may not be PyTorch's"
