"""Recording changes no result, even where PyTorch computes in another way under a dispatch mode."""

from contextlib import nullcontext

import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
import torch.nn.functional as F  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from graphlab.dialects.aten.tensors import have_same_bits  # noqa: E402
from tests.pytorch_steps import assert_same_bits  # noqa: E402


@torch.library.custom_op("graphlab_tests::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return x @ x.T


def _smoothed_loss(x):
    targets = torch.randint(-1, 20, (8, 20))
    losses = (F.cross_entropy(x, row, torch.rand(20), ignore_index=-1, label_smoothing=0.5) for row in targets)
    return torch.stack(list(losses))


def _ctc_loss(x):
    lengths = torch.full((4,), 10), torch.full((4,), 3)
    return F.ctc_loss(x.view(10, 4, 10).log_softmax(2), torch.randint(1, 10, (4, 3)), *lengths)


FUNCTIONS = {
    "max": torch.max,
    "min": torch.min,
    "median": torch.median,
    "nanmedian": torch.nanmedian,
    "prod": lambda x: x[0].prod(),
    "prod along an axis": lambda x: x.prod(1),
    "prod of zeros": lambda x: x.view(-1, 2).relu().prod(1),
    "cumprod": lambda x: x.view(-1, 4).cumprod(1),
    "masked_fill": lambda x: x.masked_fill(x > 0, x[0, 0]),
    "det": lambda x: x.view(-1, 4, 4).det(),
    "spectral norm": lambda x: torch.linalg.matrix_norm(x, 2),
    "eigvalsh": torch.linalg.eigvalsh,
    "eigvals": lambda x: torch.linalg.eigvals(x).abs(),
    "matrix_rank": lambda x: torch.linalg.matrix_rank(x.detach(), out=torch.tensor(0)) * x,
    "matmul": lambda x: x.view(4, 5, 20) @ torch.randn(1, 20, 3),
    "bilinear": lambda x: F.bilinear(x, x, torch.randn(2, 20, 20)),
    "attention": lambda x: F.scaled_dot_product_attention(*[x.view(2, 10, 20)] * 3),
    "smoothed loss": _smoothed_loss,
    "ctc_loss": _ctc_loss,
    "narrow": lambda x: x.narrow(0, 1, 2).exp(),
    "chunk": lambda x: x.chunk(2)[1].exp(),
    "checkpointed": lambda x: checkpoint(lambda x: (x @ x).max(), x, use_reentrant=False),
}


def _compute(function, way):
    torch.manual_seed(0)
    x = torch.randn(20, 20, requires_grad="gradient" in way)
    with torch.inference_mode("inference" in way), torch.autocast("cpu", enabled="autocast" in way):
        found = [y := function(x)]
    if x.requires_grad:
        seed = torch.randn_like(y) * (torch.inf if "infinite" in way else 1)
        found += torch.autograd.grad(y, x, seed, create_graph="second" in way)
    if found[-1].requires_grad:
        found += torch.autograd.grad(found[-1].square().sum(), x)
    return found


def _assert_unchanged(function, way):
    expected = _compute(function, way)
    with gl.record() as step:
        found = _compute(function, way)
    assert_same_bits(found, expected)
    step.outputs = found
    assert_same_bits(gl.run(step.graph), expected)
    assert not step.graph.notes


@pytest.mark.parametrize("way", ["forward", "inference with autocast", "gradient", "gradient with autocast"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_and_their_replay_are_those_of_a_run_that_is_not_recorded(name, way):
    _assert_unchanged(FUNCTIONS[name], way)


@pytest.mark.parametrize("name", ["max", "min", "median", "nanmedian", "prod of zeros", "checkpointed"])
def test_an_infinite_gradient_makes_no_more_nans(name):
    _assert_unchanged(FUNCTIONS[name], "infinite gradient")


@pytest.mark.parametrize("name", ["cumprod", "det", "prod along an axis"])
def test_so_are_second_derivatives(name):
    _assert_unchanged(FUNCTIONS[name], "second gradient")


@pytest.mark.parametrize("way", ["forward", "autocast", "inference with autocast"])
@pytest.mark.parametrize("function", [gram, torch.linalg.pinv, torch.pinverse])
def test_autocast_reaches_into_a_kernel_that_calls_other_operators(function, way):
    _assert_unchanged(function, way)


def test_a_kernel_can_conjugate_lazily():
    _assert_unchanged(lambda x: torch.linalg.pinv(torch.complex(x, x.T)), "gradient")


def test_find_nan_is_silent_where_only_another_formula_would_make_one():
    weight, floor = torch.tensor([-1.0, -2], requires_grad=True), torch.zeros(1)
    loss = torch.cat([weight, floor]).max().sqrt()
    with gl.record() as step:
        loss.backward()
    assert weight.grad.tolist() == [0, 0] and not gl.find_nan(step.graph)


@pytest.mark.parametrize("other", [gl.record, lambda: FlopCounterMode(display=False)])
def test_other_modes_still_see_every_call(other):
    def compute(around):
        with around() as outer, other() as inner:
            found = _compute(lambda x: (x @ x).prod(1), "gradient")
        return found, outer, inner

    (expected, _, alone), (found, step, inner) = compute(nullcontext), compute(gl.record)
    step.outputs = found
    assert_same_bits(found + gl.run(step.graph), expected * 2)
    if other is gl.record:
        assert [node.op for node in inner.graph.nodes] == [node.op for node in alone.graph.nodes]
    else:
        assert inner.get_total_flops() == alone.get_total_flops() > 0


def test_an_error_inside_such_an_operator_leaves_the_recording_on_and_nothing_behind():
    x, run_backward = torch.ones(2, 3, requires_grad=True), torch.autograd._engine_run_backward
    with gl.record() as step:
        with pytest.raises(RuntimeError, match="cannot be multiplied"):
            x @ x
        largest = (hidden := x * 2).max()
        hidden.add_(1)
        with pytest.raises(RuntimeError, match="inplace operation"):
            largest.backward()
        x.exp()
    assert step.graph.nodes[-1].op == "exp"
    assert torch.autograd._engine_run_backward is run_backward
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::matmul", "PythonTLSSnapshot")


def test_bits_are_compared_whatever_the_strides():
    x = torch.tensor([[0.0, torch.nan], [1, 2]])
    assert have_same_bits(x[:1, 1], x[:1, 1].clone()) and have_same_bits(x.T, x.T.contiguous())
    assert not have_same_bits(x[0, 0], -x[0, 0])
