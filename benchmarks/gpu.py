"""The CuPy backend beside PyTorch eager, from host arrays to host arrays, with TF32 off in both.

The models have real architectures and random weights, so that a machine with a GPU needs no network.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from pathlib import Path

import numpy as np

from benchmarks import models, training
from benchmarks.harness import OURS, Row, benchmark, race, require_agreement


def _untrained(kind: str, config: str, **settings: object):
    import torch
    import transformers

    torch.manual_seed(0)
    return getattr(transformers, kind)(getattr(transformers, config)(**settings)).eval()


def _minilm():
    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
    return _untrained("BertModel", "BertConfig", **sizes)


def _resnet50():
    return _untrained("ResNetForImageClassification", "ResNetConfig", num_labels=1000)


def _distilgpt2():
    return _untrained("GPT2LMHeadModel", "GPT2Config", n_layer=6)


@models.cached
def untrained_minilm_1(path: Path) -> None:
    models.export_encoder(_minilm(), models.tokens(1), path)


@models.cached
def untrained_minilm_32(path: Path) -> None:
    models.export_encoder(_minilm(), models.tokens(32), path)


@models.cached
def untrained_minilm_32_float16(path: Path) -> None:
    models.export_encoder(_minilm().half(), models.tokens(32), path)


@models.cached
def untrained_resnet50(path: Path) -> None:
    models.export_classifier(_resnet50(), path)


@models.cached
def untrained_resnet50_float16(path: Path) -> None:
    models.export_classifier(_resnet50().half(), path)


@models.cached
def untrained_distilgpt2(path: Path) -> None:
    models.export_decoder(models.DISTILGPT2_DECODER, path, _distilgpt2())


def _on_a_gpu(rows: Callable[[], Iterator[Row]]) -> Callable[[], Iterator[Row]]:
    @wraps(rows)
    def if_there_is_one() -> Iterator[Row]:
        import torch

        if not torch.cuda.is_available():
            print(f"{rows.__name__} is left out: PyTorch sees no GPU.", file=sys.stderr)
            return
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
        yield from rows()

    return benchmark(if_there_is_one)


def _row(title: str, calls: Mapping[str, Callable], limit: float | None, tolerance: float = 1e-3) -> Row:
    for _ in range(3):  # The third call is the first that replays a CUDA graph.
        require_agreement({name: call() for name, call in calls.items()}, tolerance)
    return Row(f"GPU: {title}", race(calls, rounds=7), "PyTorch", limit)


def _calls(graph: object, forward: Callable, inputs: Mapping[str, np.ndarray]) -> dict[str, Callable]:
    import torch

    import graphlab as gl

    def theirs() -> np.ndarray:
        with torch.inference_mode():
            return forward(**{name: torch.from_numpy(x).cuda() for name, x in inputs.items()})[0].cpu().numpy()

    plan = gl.compile(graph, backend="cupy")
    return {OURS: lambda: plan(inputs)[0], "PyTorch": theirs}


@_on_a_gpu
def gpu_minilm() -> Iterator[Row]:
    module = _minilm().cuda()
    yield _row("MiniLM, batch 32", _calls(untrained_minilm_32(), module, models.tokens(32)), 1)
    yield _row("MiniLM, batch 1", _calls(untrained_minilm_1(), module, models.tokens(1)), None)
    calls = _calls(untrained_minilm_32_float16(), module.half(), models.tokens(32))
    yield _row("MiniLM in float16, batch 32", calls, None, 1e-2)


@_on_a_gpu
def gpu_resnet50() -> Iterator[Row]:
    module = _resnet50().cuda()
    yield _row("ResNet-50, batch 32", _calls(untrained_resnet50(), module, models.images(32)), 2)
    yield _row("ResNet-50, batch 1", _calls(untrained_resnet50(), module, models.images(1)), None)
    images = {name: x.astype(np.float16) for name, x in models.images(32).items()}
    yield _row(
        "ResNet-50 in float16, batch 32", _calls(untrained_resnet50_float16(), module.half(), images), None, 1e-2
    )


@_on_a_gpu
def gpu_lstm(steps: int = 100, batch: int = 16, units: int = 256) -> Iterator[Row]:
    import torch

    import graphlab as gl

    cell = torch.nn.LSTMCell(units, units)
    w, u, b, d = (gl.nd.array(parameter.detach().numpy()) for parameter in cell.parameters())
    cell.cuda()

    def step(x, states):
        gates = gl.nd.FullyConnected(x, w, b, num_hidden=4 * units)
        gates = gates + gl.nd.FullyConnected(states[0], u, d, num_hidden=4 * units)
        i, f, g, o = gl.nd.split(gates, num_outputs=4)
        c = gl.nd.sigmoid(f) * states[1] + gl.nd.sigmoid(i) * gl.nd.tanh(g)
        h = gl.nd.sigmoid(o) * gl.nd.tanh(c)
        return h, [h, c]

    def ours(xs):
        return gl.nd.contrib.foreach(step, xs, [gl.nd.zeros((batch, units))] * 2)[0]

    def theirs(xs):
        states, rows = None, []
        for x in xs:
            states = cell(x, states)
            rows.append(states[0])
        return [torch.stack(rows)]

    xs = np.random.default_rng(0).normal(size=(steps, batch, units)).astype(np.float32)
    yield _row("a `foreach` LSTM", _calls(gl.trace(ours, gl.nd.array(xs)), theirs, {"xs": xs}), 1 / 3)


@_on_a_gpu
def gpu_training() -> Iterator[Row]:
    import torch

    import graphlab as gl

    with gl.gpu(), torch.device("cuda"):
        models = {"an LSTM": training.lstm_steps(), f"ResNet-18, batch {training.BATCH}": training.resnet18_steps()}
        for title, steps in models.items():
            yield _row(f"a training step of {title}", steps, None, 5e-2)
