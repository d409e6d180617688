"""What recording a training step of distilgpt2 costs, and searching it for a NaN, beside PyTorch's own tools."""

from __future__ import annotations

import ctypes
import gc
import os
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from benchmarks import engines
from benchmarks.harness import OURS, Row, alternate, benchmark, seconds

BATCH, LENGTH, ROUNDS = 4, 128, 11
TITLE = f"a training step of distilgpt2, {BATCH} × {LENGTH} tokens, AdamW"


def _resident_bytes() -> int:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


class _Training:
    def __init__(self) -> None:
        import torch
        from transformers import AutoModelForCausalLM

        torch.set_num_threads(engines.THREADS)
        torch.manual_seed(0)
        self.model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-5)
        self.tokens = torch.randint(0, 50257, (BATCH, LENGTH))
        self.step()

    def step(self, around=nullcontext):
        self.optimizer.zero_grad()
        with warnings.catch_warnings(action="ignore"), around() as watcher:
            self.model(self.tokens, labels=self.tokens).loss.backward()
            self.optimizer.step()
        return watcher

    def under_torchlens(self):
        """It logs the forward and backward passes, and does not see the optimizer."""
        import torchlens

        self.optimizer.zero_grad()
        with warnings.catch_warnings(action="ignore"):
            log = torchlens.trace(
                self.model,
                self.tokens,
                {"labels": self.tokens},
                capture=torchlens.options.CaptureOptions(backward_ready=True),
            )
            log.log_backward(log[log.output_layers[0]].out)
        self.optimizer.step()
        return log


@benchmark
def pytorch_step() -> Iterator[Row]:
    import torch

    import graphlab as gl

    training = _Training()
    healthy = training.step(gl.record).graph

    def recorded() -> float:
        kept = []
        return seconds(lambda: kept.append(training.step(gl.record).graph))

    times = alternate(
        {
            "the step": lambda: seconds(training.step),
            "detect_anomaly": lambda: seconds(lambda: training.step(torch.autograd.detect_anomaly)),
            "recording": recorded,
            "search": lambda: seconds(lambda: gl.find_nan(healthy)),
        },
        ROUNDS,
    )
    assert not gl.find_nan(healthy)
    before = _resident_bytes()
    recording = training.step(gl.record)
    held = [_resident_bytes() - before]
    del recording
    weights = sum(weight.nbytes for weight in training.model.parameters())

    training.under_torchlens()  # It wraps PyTorch's functions for good, so it comes after the others.
    peers = {name: times[name] for name in ("the step", "detect_anomaly")}
    peers["TorchLens"] = [seconds(training.under_torchlens) for _ in range(ROUNDS)]
    before = _resident_bytes()
    log = training.under_torchlens()
    sizes = {"weights, gradients and optimizer state": [4 * weights], "TorchLens": [_resident_bytes() - before]}
    del log
    yield Row(f"Recording {TITLE}", {OURS: times["recording"], **peers}, "the step", 1.5)
    yield Row("What that recording holds", {OURS: held, **sizes}, "weights, gradients and optimizer state", 1, "B")
    yield Row("`find_nan` on it", {OURS: times["search"], **peers}, "the step", 4)


@benchmark
def pytorch_step_with_a_nan() -> Iterator[Row]:
    """The NaN begins near the end of the backward pass, so that finding it takes two runs."""
    import graphlab as gl

    training = _Training()
    layer = training.model.transformer.h[0].ln_1
    layer.register_forward_hook(lambda module, inputs, y: y + (y - y.detach()).abs().sqrt())
    plain, graph = _Training(), training.step(gl.record).graph
    assert gl.find_nan(graph).phase == "backward"
    measures = {OURS: lambda: seconds(lambda: gl.find_nan(graph)), "the step": lambda: seconds(plain.step)}
    yield Row("`find_nan` on that step with a NaN in its backward pass", alternate(measures, 3), "the step", 4)
