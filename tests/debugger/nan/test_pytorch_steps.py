"""Faults planted in PyTorch's training steps are named by line and phase, and healthy steps are cleared."""

import math

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import graphlab as gl  # noqa: E402
from tests.pytorch_steps import Square, recorded_step, training  # noqa: E402


def finding_of(forward, make_optimizer=torch.optim.Adam):
    """Of a step on a layer whose first row of results is zero."""
    torch.manual_seed(0)
    layer, x = nn.Linear(4, 4, bias=False), torch.randn(3, 4)
    x[0], x[:, 0] = 0, 0
    optimizer = make_optimizer(layer.parameters())
    with gl.record() as step:
        loss = forward(layer(x)).sum()
        loss.backward()
        optimizer.step()
    step.outputs = [loss]
    finding = gl.find_nan(step.graph)
    assert bool(finding) != all(tensor.isfinite().all() for tensor in (loss, layer.weight.grad, layer.weight))
    return finding


def place(finding):
    return finding.node.op, finding.phase, finding.source.text


def test_a_sqrt_at_zero():
    def forward(h):
        squares = h.square().sum(-1)
        return squares.sqrt()

    finding = finding_of(forward)
    assert place(finding) == ("div", "backward", "return squares.sqrt()")
    assert finding.element.index == (0,) and finding.output == "the gradient of 'weight'"
    assert 0 in [cause.number for cause in finding.causes]


def test_a_fully_masked_row():
    def forward(h):
        scores = (h @ h.T).masked_fill(torch.ones(3, 3).triu().bool(), -math.inf)
        return scores.softmax(-1) @ h

    finding = finding_of(forward)
    assert place(finding) == ("_softmax", "forward", "return scores.softmax(-1) @ h") and finding.masked_row == (0,)


def test_an_overflow_under_autocast():
    def forward(h):
        with torch.autocast("cpu", torch.float16):
            scores = (h * 1000) @ (h * 1000).T
            return scores.softmax(-1).float()

    assert place(finding_of(forward)) == ("mm", "forward", "scores = (h * 1000) @ (h * 1000).T")


def test_a_faulty_custom_backward():
    def forward(h):
        return Square.apply(h)

    finding = finding_of(forward)
    assert place(finding) == ("div", "backward", "return gradient * 2 * x * x / x")
    assert "return Square.apply(h)" in str(finding)


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}])
def test_adam_with_no_epsilon(options):
    finding = finding_of(torch.tanh, lambda weights: torch.optim.Adam(weights, eps=0, **options))
    assert place(finding)[1:] == ("optimizer", "optimizer.step()")
    assert finding.output == "the new value of 'weight'" and finding.element.index == (0, 0)


def test_a_branch_that_where_hides_going_forward_still_spoils_the_gradient():
    assert place(finding_of(lambda h: torch.where(h > 0, h.sqrt(), 0)))[:2] == ("sqrt", "forward")


def test_of_two_faults_in_one_tensor_the_one_that_gets_through_is_named():
    def forward(h):
        hidden = (h.detach() - 9).log()
        shown = (h.detach() - 9).sqrt()
        return torch.cat([hidden, shown]).exp()[3:] + h

    assert finding_of(forward).node.op == "sqrt"


@pytest.mark.parametrize(
    "forward",
    [
        lambda h: (h @ h.T).masked_fill(torch.ones(3, 3).triu(1).bool(), -math.inf).softmax(-1) @ h,
        lambda h: nn.functional.scaled_dot_product_attention(*[h[None, None]] * 3, torch.full((3, 3), -math.inf)),
        lambda h: torch.linalg.norm(h, dim=-1),
        lambda h: h + h.detach().log().nan_to_num(0, 0, 0),
        lambda h: nn.functional.binary_cross_entropy_with_logits(h - 120, torch.ones(3, 4)),
    ],
)
def test_it_is_silent_where_pytorch_is_finite(forward):
    assert not finding_of(forward)


@pytest.mark.parametrize("name", ["body.0.weight", "head.bias.exp_avg"])
def test_a_nan_from_an_earlier_step_is_named_by_what_holds_it(name):
    model, optimizer, x = training()
    recorded_step(model, optimizer, x)
    held = model.body[0].weight.data if name.endswith("weight") else optimizer.state[model.head.bias]["exp_avg"]
    held[1] = math.nan
    finding = gl.find_nan(recorded_step(model, optimizer, x)[0].graph)
    assert finding.node.name == name and finding.element.index[0] == 1 and finding.reaches_output
