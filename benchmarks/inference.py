"""Whole models, warm, beside onnxruntime, OpenVINO and PyTorch eager."""

from __future__ import annotations

import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines, models
from benchmarks.harness import OURS, Row, alternate, benchmark, race, require_agreement, seconds


def _row(title: str, path: Path, folded: Path, module, inputs: Mapping[str, np.ndarray], limit: float) -> Row:
    """The peers get the ``folded`` file, since onnxruntime misses fusions in one that the exporter left as it was."""
    contestants = {
        OURS: engines.graphlab(path),
        "onnxruntime": engines.onnxruntime(folded),
        "OpenVINO": engines.openvino(folded, inputs),
        **({"PyTorch": engines.pytorch(module)} if module else {}),
    }
    require_agreement({name: model(inputs) for name, model in contestants.items()})
    return Row(title, race({name: partial(model, inputs) for name, model in contestants.items()}), "onnxruntime", limit)


@benchmark
def resnet50() -> Iterator[Row]:
    for batch in (1, 8):
        forms = models.resnet50(), models.resnet50_folded(), models.torch_resnet50()
        yield _row(f"ResNet-50, batch {batch}", *forms, models.images(batch), 1.05)


@benchmark
def minilm() -> Iterator[Row]:
    for batch in (1, 8):
        title = f"MiniLM, 128 tokens, batch {batch}"
        yield _row(title, models.minilm(), models.minilm(), models.torch_minilm(), models.tokens(batch), 0.88)


@benchmark
def encoders() -> Iterator[Row]:
    for title, path, inputs in (
        ("DINOv2-small", models.dinov2(), models.images(1)),
        ("T5-small's encoder, 128 tokens", models.t5_encoder(), models.t5_tokens(1)),
        ("Whisper-tiny's encoder", models.whisper_encoder(), models.speech(1)),
    ):
        yield _row(title, path, path, None, inputs, 0.95)


@benchmark
def prompt_in_4_bits() -> Iterator[Row]:
    path, inputs = models.smollm2_decoder_4_bits(), models.SMOLLM2_DECODER.feeds(cached=1, new=64)
    yield _row("SmolLM2-135M in 4 bits, a prompt of 64 tokens", path, path, None, inputs, 1)


@benchmark
def mobilenet() -> Iterator[Row]:
    forms = models.mobilenet_v2(), models.mobilenet_v2_folded(), models.torch_mobilenet_v2()
    yield _row("MobileNet-v2, batch 1", *forms, models.images(1), 1.25)


def _require_likeness(logits: Mapping[str, np.ndarray], least: float) -> None:
    """One level's difference in an early layer spreads, so int8 results are compared by their direction."""
    centred = {name: (array - array.mean()).ravel() for name, array in logits.items()}
    for name, theirs in centred.items():
        cosine = theirs @ centred[OURS] / np.linalg.norm(theirs) / np.linalg.norm(centred[OURS])
        if not cosine >= least:
            raise AssertionError(f"the logits of graphlab and {name} have a cosine of {cosine:.3f}")


@benchmark
def resnet50_qdq() -> Iterator[Row]:
    from graphlab.backends import get_backend

    has_vnni = get_backend().int8_weight_limit >= 127
    path, inputs = models.resnet50_qdq() if has_vnni else models.resnet50_qdq_7_bits(), models.images(1)
    contestants = {
        OURS: engines.graphlab(path),
        "onnxruntime": engines.onnxruntime(path),
        "OpenVINO": engines.openvino(path, inputs),
    }
    _require_likeness({name: model(inputs) for name, model in contestants.items()}, 0.95)
    samples = race({name: partial(model, inputs) for name, model in contestants.items()})
    yield Row("ResNet-50 in int8, from a QDQ file", samples, "onnxruntime", 1.15)


@benchmark
def minilm_quantized() -> Iterator[Row]:
    path, inputs = models.minilm_quantized(), models.tokens(1)
    contestants = {
        OURS: engines.graphlab(path),
        "onnxruntime": engines.onnxruntime(path),
        "OpenVINO": engines.openvino(path, inputs),
    }
    _require_likeness({name: model(inputs) for name, model in contestants.items()}, 0.99)
    samples = race({name: partial(model, inputs) for name, model in contestants.items()})
    yield Row("MiniLM's `model_quantized.onnx`, 128 tokens", samples, "onnxruntime", 0.95)


@benchmark
def int8_against_float() -> Iterator[Row]:
    import graphlab as gl
    from graphlab.backends import get_backend

    graph, inputs = gl.load(models.resnet50()), models.images(1)
    quantized = gl.quantize(graph, [models.images(1, seed) for seed in range(4)])
    contestants = {OURS: engines.graphlab(quantized), "float32": engines.graphlab(graph)}
    _require_likeness({name: model(inputs) for name, model in contestants.items()}, 0.85)
    samples = race({name: partial(model, inputs) for name, model in contestants.items()})
    speedup = 2.2 if get_backend().int8_weight_limit >= 127 else 1.4
    yield Row("ResNet-50 after `gl.quantize`", samples, "float32", 1 / speedup)


@benchmark
def busy_machine() -> Iterator[Row]:
    """By how much each engine slows while another process keeps one core busy."""

    def slowdown(call) -> float:
        def mean() -> float:
            call()
            return statistics.mean(seconds(call) for _ in range(12))

        alone = mean()
        with subprocess.Popen([sys.executable, "-S", "-c", "print(flush=True)\nwhile True: pass"], stdout=-1) as rival:
            try:
                rival.stdout.readline()
                return mean() / alone
            finally:
                rival.kill()

    for title, path, inputs in (
        ("ResNet-50", models.resnet50_folded(), models.images(1)),
        ("MiniLM", models.minilm(), models.tokens(1)),
    ):
        contestants = {OURS: engines.graphlab(path), "onnxruntime": engines.onnxruntime(path)}
        measures = {name: partial(slowdown, partial(model, inputs)) for name, model in contestants.items()}
        yield Row(f"Slowdown of {title} beside a busy process", alternate(measures, 9), "onnxruntime", 1, "×")
