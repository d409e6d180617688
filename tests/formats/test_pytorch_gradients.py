"""An export takes ``backward=True`` where its gradient is PyTorch's, and only there."""

import numpy as np
import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402

from graphlab.formats.pytorch import ModuleCall  # noqa: E402
from graphlab.formats.pytorch_limits import limits_of  # noqa: E402
from graphlab.passes.pytorch_modes import NO_GRADIENT  # noqa: E402

EDGES = torch.tensor([[0, 0, 0, 0], [1, -1, 1, 0], [3, -3, 6, 0.5], [20, -20, 100, -100]])


class Each(nn.Module):
    def __init__(self, *functions):
        super().__init__()
        self.functions = functions

    def forward(self, *tensors):
        return tuple(function(x) for function, x in zip(self.functions, tensors, strict=True))


class Reversal(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x)
    backward = staticmethod(lambda context, gradient: -gradient)


@torch.no_grad()
def positions(x):
    return torch.arange(x.shape[1], dtype=x.dtype).cos().detach().max()


def test_common_layers_have_pytorchs_gradient_at_their_edges():
    module = Each(
        *(torch.sqrt, torch.log, torch.abs, F.leaky_relu, F.elu, F.softplus, F.hardswish),
        lambda x: (x / 3).clamp(-1, 1) ** 2,
        lambda x: x.masked_fill(x > 1, -5).log_softmax(1),
        lambda x: x.split([1, 3], 1)[1] * positions(x),
        lambda x: F.scaled_dot_product_attention(*[x[None, None, :3]] * 3, is_causal=True),
    )
    tensors = [EDGES.clone().requires_grad_() for _ in module.functions]
    graph, results = gl.trace(module, *tensors), module(*tensors)
    heads = [torch.linspace(1, 2, y.numel()).view(y.shape) for y in results]
    debugger = gl.debug(graph, backward=True, head_gradients=[head.numpy() for head in heads])
    for name, expected in zip(graph.inputs, torch.autograd.grad(results, tensors, heads), strict=True):
        np.testing.assert_allclose(debugger.gradient(name), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        *(torch.norm, torch.std, torch.max, F.relu6, F.logsigmoid, Reversal.apply, torch.no_grad()(torch.exp)),
        lambda x: x * x.data,
        lambda x: x * x.sum().item(),
        lambda x: F.scaled_dot_product_attention(x, x, x, x > 0),
    ],
)
def test_what_could_differ_is_refused(function):
    assert NO_GRADIENT in dict(limits_of(ModuleCall(Each(function), [EDGES], None)))


def test_a_frozen_weight_counts_and_stays_frozen():
    module = nn.Embedding(3, 2, padding_idx=0).requires_grad_(False)
    assert NO_GRADIENT in dict(limits_of(ModuleCall(module, [torch.tensor([0, 1])], None)))
    assert not module.weight.requires_grad
