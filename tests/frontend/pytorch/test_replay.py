"""A recording changes nothing, and gives again what PyTorch gives without it, bit for bit."""

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlab as gl  # noqa: E402
from tests.pytorch_steps import architecture, assert_same_bits, training  # noqa: E402


def assert_replays(make):
    """``make()`` gives a function of no arguments, which gives tensors."""
    torch.manual_seed(0)
    expected, state = make()(), torch.get_rng_state()
    torch.manual_seed(0)
    work = make()
    with gl.record() as step:
        found = work()
    step.outputs = found
    assert_same_bits(found, expected)
    assert_same_bits(gl.run(step.graph), expected)
    assert_same_bits(gl.run(step.graph), expected)
    assert torch.equal(state, torch.get_rng_state())
    return step.graph


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, None) for name in ("GPT2", "Llama", "T5", "ResNet", "ViT")), ("GPT2", torch.bfloat16)],
)
def test_a_training_step_of_a_real_architecture(name, dtype):
    def make():
        model, batch = architecture(name)
        optimizer = torch.optim.AdamW(model.parameters())

        def work():
            with torch.autocast("cpu", dtype, enabled=dtype is not None):
                loss = model(**batch).loss
            loss.backward()
            optimizer.step()
            return [loss, *(p.grad for p in model.parameters()), *model.state_dict().values()]

        return work

    graph = assert_replays(make)
    assert not graph.notes and not gl.find_nan(graph)
    assert name == "ResNet" or graph.find(op="bernoulli")


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda weights: torch.optim.Adam(weights, foreach=True, amsgrad=True),
        lambda weights: torch.optim.AdamW(weights, fused=True),
        lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9, foreach=True),
        lambda weights: torch.optim.LBFGS(weights, max_iter=2),
    ],
)
def test_two_steps_of_an_optimizer_with_clipping(make_optimizer):
    def make():
        model, optimizer, x = training(make_optimizer)

        def closure():
            optimizer.zero_grad(set_to_none=False)
            loss = model(x).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1, foreach=True)
            return loss

        return lambda: [optimizer.step(closure), optimizer.step(closure), *model.state_dict().values()]

    assert_replays(make)


def _through_views(x):
    y = x * 2
    row, turned = y[1], y.t()
    turned[0].add_(1)
    row.mul_(3)
    y.view(-1)[::5] = 7
    y.diagonal().neg_()
    return y, row, turned, y.view(torch.int32) & 0xFF00


def _into_empty(x):
    y, z = torch.empty(4, 6), torch.empty(0)
    y[:2], y[2:] = x[2:], x[:2].exp()
    torch.mul(y, 2, out=z)
    return y, z, torch.empty_like(x).normal_(generator=torch.Generator().manual_seed(3))


def _through_numpy(x):
    y = x + 1
    first = y * 2
    y.numpy()[0] = 5
    return first, y * 2, torch.from_numpy(y.numpy() + 1).sin()


def _inference(x):
    with torch.inference_mode(), torch.autocast("cpu"):
        y = functional.linear(x, x).reshape(2, 8)
        z = torch.einsum("ab,cb->ac", x, x) + torch.linalg.multi_dot([x, x.t(), x])[:, :4]
        return (
            functional.dropout(y.t().contiguous()),
            z,
            functional.batch_norm(x, torch.zeros(6), torch.ones(6), training=True),
        )


def _in_float64(x):
    torch.set_default_dtype(torch.float64)
    try:
        return (torch.arange(5) / 3 + torch.rand(5),)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "function",
    [
        _through_views,
        _into_empty,
        _through_numpy,
        _inference,
        _in_float64,
        lambda x: (torch.randperm(9, generator=torch.Generator().manual_seed(1)),),
        lambda x: (torch.ops.higher_order.cond(x.sum() > 0, lambda x: (x.sin(),), lambda x: (x.cos(),), (x,))[0] * 2,),
        lambda x: (x.add_(1)[1:].mul_(2), x),
        lambda x: (x[x > 0], x[x > 100], x.nonzero(), x.unique(), *x.sort(), torch.cat([x[:0], x])),
        lambda x: (torch.fft.rfft(x).conj() @ torch.fft.rfft(x).mH * 1j, torch.view_as_real(torch.fft.fft(x))),
        lambda x: (*torch.linalg.svd(x), torch.linalg.inv(x[:, :4]), x.unfold(1, 3, 1).sum(-1)),
        lambda x: (
            x.bfloat16().softmax(-1),
            x.half().t().sum(0),
            x.to(torch.float8_e4m3fn),
            x.div(2, rounding_mode="floor"),
        ),
        lambda x: (torch.randperm(9), torch.multinomial(x.abs(), 2), functional.rrelu(x, training=True)),
        lambda x: (x.index_put_((torch.tensor([0, 2]),), torch.tensor(1.0)), x[:, torch.tensor([1, 1])]),
    ],
)
def test_a_program_of_tensors(function):
    assert_replays(lambda: (lambda x: lambda: list(function(x)))(torch.randn(4, 6)))


def test_tensors_from_outside_that_overlap():
    def make():
        memory = torch.randn(4, 7)
        left, right, spread = memory[:, :-1], memory[:, 1:], memory[0].expand(3, 7)
        return lambda: [left * right, left.mul_(2) + right, spread + 1, right.add_(1) * left]

    assert_replays(make)


class _Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient.clamp(-0.01, 0.01)


def _hooked(model, x):
    y = model(x)
    y.register_hook(lambda gradient: gradient * 3)
    return y


def _penalized(model, x):
    (slope,) = torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)
    return slope + model.head.bias.sum()


@pytest.mark.parametrize(
    "forward",
    [
        lambda model, x: _Rounded.apply(model(x) * 5),
        lambda model, x: checkpoint(model, x, use_reentrant=False),
        lambda model, x: checkpoint(model, x.requires_grad_(), use_reentrant=True),
        _hooked,
        _penalized,
    ],
)
def test_a_backward_pass_that_is_not_just_the_derivative(forward):
    def make():
        model, _, x = training()
        return lambda: forward(model, x).square().sum().backward() or [p.grad for p in model.parameters()]

    assert_replays(make)


@pytest.mark.parametrize(
    ("layer", "example"),
    [
        (lambda: nn.LSTM(4, 8, 2, dropout=0.5), lambda: torch.randn(5, 3, 4)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0), lambda: torch.randn(5, 3, 8)),
        (lambda: nn.EmbeddingBag(9, 4), lambda: torch.randint(0, 9, (3, 2))),
        (
            lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2)).to(
                memory_format=torch.channels_last
            ),
            lambda: torch.randn(2, 3, 9, 9).to(memory_format=torch.channels_last),
        ),
    ],
)
def test_a_layer_with_a_kernel_of_its_own(layer, example):
    def make():
        model, x = layer(), example()

        def work():
            y = model(x)
            (y := y[0] if isinstance(y, tuple) else y).square().sum().backward()
            return [y, *(p.grad for p in model.parameters())]

        return work

    assert_replays(make)


def test_sparse_gradients_are_kept_as_they_were_and_guarded():
    def make():
        table = nn.Embedding(9, 4, sparse=True)
        optimizer, ids = torch.optim.SGD(table.parameters(), 0.1), torch.tensor([1, 2])
        return lambda: table(ids).square().sum().backward() or optimizer.step() or [table.weight * 1]

    graph = assert_replays(make)
    assert "cannot be run again" in graph.notes[0]
    with pytest.raises(gl.GraphlabError, match="Record it again"):
        gl.run(graph, [[3, 4]])


def test_a_lazy_layer_can_take_its_shape_in_the_block():
    model, x = nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d()), torch.randn(4, 5)
    with gl.record() as step:
        model(x).exp().sum().backward()
    assert_same_bits([gl.debug(step.graph).value("0.weight.grad")], [model[0].weight.grad])


def test_batch_norm_into_given_tensors():
    x, results = torch.randn(4, 3), [torch.empty(0) for _ in range(3)]
    with gl.record() as step:
        torch.native_batch_norm(x, None, None, torch.zeros(3), torch.ones(3), True, 0.1, 1e-5, out=results)
    step.outputs = results
    assert_same_bits(gl.run(step.graph), results)


def _observed(x):
    lowest, highest, on = torch.empty(0), torch.empty(0), torch.ones(1, dtype=torch.int64)
    scale, zero = torch.ones(1), torch.zeros(1, dtype=torch.int32)
    return torch.fused_moving_avg_obs_fake_quant(x, on, on, lowest, highest, scale, zero, 0.01, -128, 127, 0, True)


@pytest.mark.parametrize("call", [_observed, lambda x: torch.ones(1).addbmm_(x[None], x[None])])
def test_a_call_that_reads_and_resizes_a_tensor_is_kept_and_guarded(call):
    x = torch.randn(3, 3)
    with gl.record() as step:
        y = call(x.exp()) * 2
    step.outputs = [y]
    assert_same_bits(gl.run(step.graph), [y])
    with pytest.raises(gl.GraphlabError, match="went on from this value"):
        gl.run(step.graph, {"x": x.numpy() + 1})
