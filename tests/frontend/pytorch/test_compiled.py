"""PyTorch's compiler and its tracers work inside a recording, and as before after it."""

from contextlib import nullcontext
from functools import partial

import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch._subclasses import FakeTensorMode  # noqa: E402
from torch.nn.attention.flex_attention import flex_attention  # noqa: E402
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402

from tests.pytorch_steps import assert_same_bits  # noqa: E402


@pytest.mark.parametrize("is_whole", [False, True])
def test_compiled_code_is_recorded_eagerly_and_is_compiled_again_afterwards(is_whole):
    runs, x = [], torch.ones(2)
    torch._dynamo.reset()

    @torch.compile(backend=lambda graph, _: lambda *given: runs.append(1) or graph(*given), fullgraph=is_whole)
    def function(x):
        return x.sin().exp()

    with gl.record() as step:
        function(x)
    assert not runs and [node.source.text for node in step.graph.nodes] == ["return x.sin().exp()"] * 2
    function(x)
    assert runs == [1]


def test_a_stance_that_is_set_in_a_block_outlasts_it():
    runs, stance = [], torch.compiler.set_stance
    function = torch.compile(lambda x: x.cos(), backend=lambda graph, _: lambda *x: runs.append(1) or graph(*x))
    try:
        with gl.record():
            stance("force_eager")
        function(torch.ones(2))
    finally:
        stance("default")
    function(torch.ones(2))
    assert runs == [1]


@pytest.mark.filterwarnings("ignore:(?s).*recorded instead")
def test_a_trace_leaves_it_compiled_too():
    class Model(nn.Module):
        def forward(self, x):
            return x.sin()

    runs, x = [], torch.ones(2)
    model = torch.compile(Model(), backend=lambda graph, _: lambda *given: runs.append(1) or graph(*given))
    gl.trace(model, x)
    runs.clear()
    model(x)
    assert runs == [1]


def _branch(x, weight):
    return torch.cond(x.sum() > 0, lambda x: (x * weight).sin(), lambda x: x.cos(), (x,))


def _selectively(x, weight):
    contexts = partial(create_selective_checkpoint_contexts, [torch.ops.aten.mm.default])
    return checkpoint(lambda x: (x @ weight).max(), x, use_reentrant=False, context_fn=contexts)


@pytest.mark.parametrize(
    "function",
    [_branch, _selectively, lambda *given: checkpoint(lambda *x: _branch(*x).max(), *given, use_reentrant=False)],
)
def test_gradients_through_functions_that_pytorch_runs_itself(function):
    def gradients(around):
        with around() as step:
            return step, torch.autograd.grad(function(x, weight).sum(), [x, weight])

    x, weight = torch.rand(4, 4, requires_grad=True), torch.rand(4, 4, requires_grad=True)
    (step, found), (_, expected) = gradients(gl.record), gradients(nullcontext)
    step.outputs = found
    assert_same_bits([*found, *gl.run(step.graph)], expected * 2)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_is_kept_as_it_was():
    x = torch.randn(1, 2, 8, 16)
    with gl.record() as step:
        y = flex_attention(x.exp(), x, x) * 2
    assert_same_bits([y, gl.run(step.graph)[0]], [flex_attention(x.exp(), x, x) * 2] * 2)
    assert step.graph.notes[0].startswith(f"flex_attention at {__file__}")


def test_calls_on_fake_tensors_are_left_out():
    layer, x = nn.Linear(2, 2), torch.ones(1, 2)
    with gl.record() as step:
        with FakeTensorMode():
            torch.ones(3).exp()
        torch.export.export(layer, (x,))
        x.tanh()
    assert [node.op for node in step.graph.nodes] == ["tanh"]


def test_batched_gradients():
    x = torch.rand(30) + 0.5
    jacobian = partial(torch.autograd.functional.jacobian, lambda x: x.tanh() * x.prod(), x, vectorize=True)
    with gl.record() as step:
        step.outputs = [found := jacobian()]
    assert_same_bits([found, *gl.run(step.graph)], [jacobian()] * 2)
