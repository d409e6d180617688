"""A step of stochastic gradient descent on a hybridized function, beside the same step in PyTorch eager."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from benchmarks import engines, recurrent
from benchmarks.harness import OURS, Row, benchmark, race, require_agreement

RATE = 1e-3
BATCH = 8

Step = Callable[[], np.ndarray]
"""Takes a step, and gives the gradient of the first parameter."""


def _graphlab_step(loss_of: Callable, x: np.ndarray, arrays: Sequence[np.ndarray]) -> Step:
    import graphlab as gl

    data, parameters = gl.nd.array(x), [gl.nd.array(array) for array in arrays]
    for parameter in parameters:
        parameter.attach_grad()
    hybrid = gl.hybridize(lambda data: loss_of(data, parameters))

    def step() -> np.ndarray:
        with gl.autograd.record():
            loss = hybrid(data)
        loss.backward()
        for parameter in parameters:
            parameter -= RATE * parameter.grad
        return parameters[0].grad.asnumpy()

    return step


def _pytorch_step(loss_of: Callable, x: np.ndarray, arrays: Sequence[np.ndarray]) -> Step:
    import torch

    torch.set_num_threads(engines.THREADS)
    data, parameters = torch.tensor(x), [torch.tensor(array, requires_grad=True) for array in arrays]
    optimizer = torch.optim.SGD(parameters, lr=RATE)

    def step() -> np.ndarray:
        optimizer.zero_grad()
        loss_of(data, parameters).backward()
        optimizer.step()
        return parameters[0].grad.cpu().numpy()

    return step


def _row(title: str, steps: dict[str, Step], tolerance: float) -> Row:
    require_agreement({name: step() for name, step in steps.items()}, tolerance)
    return Row(title, race(steps, rounds=9), "PyTorch", 1.2)


def lstm_steps() -> dict[str, Step]:
    import torch

    import graphlab as gl

    zeros = gl.nd.zeros((recurrent.BATCH, recurrent.UNITS))

    def in_pytorch(x, parameters):
        w_input, w_hidden, bias = parameters
        h = c = torch.zeros(recurrent.BATCH, recurrent.UNITS)
        rows = []
        for row in x:
            i, o, f, g = torch.addmm(torch.addmm(bias, row, w_input.T), h, w_hidden.T).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
            rows.append(h)
        return torch.stack(rows).mean()

    given = recurrent.sequence(), recurrent.weights()
    return {
        OURS: _graphlab_step(lambda x, parameters: recurrent.lstm(x, zeros, *parameters).mean(), *given),
        "PyTorch": _pytorch_step(in_pytorch, *given),
    }


@benchmark
def lstm_training() -> Iterator[Row]:
    yield _row("A training step of that LSTM", lstm_steps(), 1e-3)


def _resnet18_features(x, layer: Callable, relu: Callable, pool: Callable):
    """``layer(x, filters, kernel, stride)`` is a convolution and a batch norm."""
    x = pool(relu(layer(x, 64, 7, 2)))
    for filters, stride in ((64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)):
        y = layer(relu(layer(x, filters, 3, stride)), filters, 3, 1)
        x = relu(y + (x if stride == 1 else layer(x, filters, 1, stride)))
    return x


def _resnet18_parameters() -> list[np.ndarray]:
    rng, arrays = np.random.default_rng(0), []

    def layer(x: np.ndarray, filters: int, kernel: int, stride: int) -> np.ndarray:
        shape = (filters, len(x), kernel, kernel)
        arrays.extend([rng.normal(size=shape) * (2 / np.prod(shape[1:])) ** 0.5, np.ones(filters), np.zeros(filters)])
        return np.zeros(filters)

    _resnet18_features(np.zeros(3), layer, lambda x: x, lambda x: x)
    return [array.astype(np.float32) for array in (*arrays, rng.normal(size=(1000, 512)) / 23, np.zeros(1000))]


def resnet18_steps() -> dict[str, Step]:
    import torch
    from torch.nn import functional

    from graphlab import nd

    x = np.random.default_rng(1).normal(size=(BATCH, 3, 224, 224)).astype(np.float32)
    arrays, labels = _resnet18_parameters(), np.arange(BATCH)
    averages = [(np.zeros_like(scale), np.ones_like(scale)) for scale in arrays[1:-2:3]]
    ours, theirs = ([list(map(make, pair)) for pair in averages] for make in (nd.array, torch.tensor))
    targets = nd.array(labels, dtype="float32")

    def in_graphlab(x, parameters):
        given, states = iter(parameters), iter(ours)

        def layer(x, filters, kernel, stride):
            geometry = {"kernel": (kernel,) * 2, "stride": (stride,) * 2, "pad": (kernel // 2,) * 2}
            x = nd.Convolution(x, next(given), no_bias=True, num_filter=filters, **geometry)
            return nd.BatchNorm(x, next(given), next(given), *next(states), fix_gamma=False, eps=1e-5)

        x = _resnet18_features(x, layer, nd.relu, lambda x: nd.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1)))
        logits = nd.FullyConnected(x.mean(axis=(2, 3)), *given, num_hidden=1000)
        return -nd.pick(nd.log_softmax(logits), targets).mean()

    def in_pytorch(x, parameters):
        given, states = iter(parameters), iter(theirs)

        def layer(x, filters, kernel, stride):
            x = functional.conv2d(x, next(given), None, stride, kernel // 2)
            return functional.batch_norm(x, *next(states), next(given), next(given), training=True)

        x = _resnet18_features(x, layer, functional.relu, lambda x: functional.max_pool2d(x, 3, 2, 1))
        return functional.cross_entropy(functional.linear(x.mean((2, 3)), *given), torch.tensor(labels))

    return {OURS: _graphlab_step(in_graphlab, x, arrays), "PyTorch": _pytorch_step(in_pytorch, x, arrays)}


@benchmark
def resnet18_training() -> Iterator[Row]:
    """A rounding error that flips one relu changes the first layer's gradient, hence the wider tolerance."""
    yield _row(f"A training step of ResNet-18, batch {BATCH}", resnet18_steps(), 2e-2)
