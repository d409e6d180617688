"""A NaN that leaves a recording of PyTorch, in an error, a number, an array or a sparse tensor, is still found."""

import numpy as np
import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402


def spoiled(x):
    return (x - 2).log().exp()


def asserted(x):
    assert not spoiled(x).isnan().any()


@pytest.mark.parametrize(
    "use",
    [
        lambda x: torch.multinomial(spoiled(x), 1),
        lambda x: nn.functional.binary_cross_entropy(spoiled(x), x),
        lambda x: torch.distributions.Normal(spoiled(x), 1.0, validate_args=True),
        lambda x: torch.linalg.cholesky(spoiled(x).diag()),
        asserted,
    ],
)
def test_a_nan_that_raises(use, tmp_path):
    x = torch.ones(3)
    with pytest.raises((RuntimeError, ValueError, AssertionError)), gl.record() as step:
        use(x)
    step.graph.save(tmp_path / "step.graphlab")
    for graph in (step.graph, gl.load(tmp_path / "step.graphlab")):
        finding = gl.find_nan(graph)
        assert finding.node.op == "log" and finding.source.text == "return (x - 2).log().exp()"
        assert "before the run failed" in finding.headline


def test_the_call_that_raised_goes_through_once_its_input_is_mended():
    x = -torch.ones(3)
    with pytest.raises(RuntimeError), gl.record() as step:
        nn.functional.binary_cross_entropy(x, x.abs())
    assert step.graph.nodes[-1].op == "binary_cross_entropy"
    assert not gl.find_nan(step.graph, {"x": np.full(3, 0.5, "float32")})


def test_an_error_that_is_caught_leaves_no_node():
    x = torch.ones(3)
    with gl.record() as step:
        with pytest.raises(RuntimeError):
            x @ torch.ones(2)
        y = x * 2
    assert gl.run(step.graph)[0].tolist() == y.tolist()


def test_a_loss_that_only_python_kept():
    x = torch.ones(3)
    with gl.record() as step:
        losses = [spoiled(x).mean().item()]
        y = x * 2
    assert np.isnan(losses[0]) and y.isfinite().all() and gl.find_nan(step.graph).node.op == "log"


@pytest.mark.parametrize("steps", [False, True])
def test_a_sparse_gradient(steps):
    table, ids = nn.Embedding(5, 4, padding_idx=None, sparse=True), torch.tensor([1, 2])
    table.weight.data[1] = 0
    optimizer = torch.optim.SGD(table.parameters(), 0.1)
    with gl.record() as step:
        table(ids).square().sum(1).sqrt().sum().backward()
        if steps:
            optimizer.step()
    finding = gl.find_nan(step.graph)
    assert (finding.node.op, finding.phase) == ("div", "backward")
    assert ("weight.new" in step.graph.outputs) == steps


def test_a_round_trip_through_numpy():
    x = torch.ones(3)
    with gl.record() as step:
        loss = torch.tensor(spoiled(x).numpy() * 2).sum()
    assert loss.isnan() and gl.find_nan(step.graph).node.op == "log"
    with gl.record() as step:
        loss = (x * torch.tensor([1, np.nan, 1])).sum()
    finding = gl.find_nan(step.graph)
    assert "plain numbers" in finding.headline and "np.nan" in finding.source.text
