"""What comes before a warm call: importing, loading, compiling, and planning for a new shape."""

from __future__ import annotations

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from benchmarks import engines, half_models, models, recurrent
from benchmarks.harness import BENCHMARKS, OURS, Row, Samples, alternate, benchmark, seconds

_RUNS = 5
_COLD = "cold"


@dataclass(frozen=True)
class _Model:
    title: str
    path: Callable[[], Path]
    inputs: Callable[[], Mapping[str, np.ndarray]]
    our_path: Callable[[], Path] | None = None
    limits_memory: bool = False


_image, _tokens = partial(models.images, 1), partial(models.tokens, 1)
_smollm2, _distilgpt2 = (partial(each.feeds, 128) for each in (models.SMOLLM2_DECODER, models.DISTILGPT2_DECODER))
_MODELS = {
    "resnet50": _Model("ResNet-50", models.resnet50, _image, limits_memory=True),
    "resnet50_float16": _Model("ResNet-50 in float16", half_models.resnet50_float16, _image),
    "minilm": _Model("MiniLM", models.minilm, _tokens, limits_memory=True),
    "minilm_quantized": _Model("MiniLM's `model_quantized.onnx`", models.minilm_quantized, _tokens),
    "dinov2": _Model("DINOv2", models.dinov2, _image),
    "t5": _Model("T5's encoder", models.t5_encoder, partial(models.t5_tokens, 1)),
    "whisper": _Model("Whisper's encoder", models.whisper_encoder, partial(models.speech, 1)),
    "smollm2": _Model("SmolLM2-135M", models.smollm2_decoder, _smollm2),
    "smollm2_4_bits": _Model("SmolLM2-135M in 4 bits", models.smollm2_decoder_4_bits, _smollm2, limits_memory=True),
    "distilgpt2": _Model("distilgpt2", models.distilgpt2_decoder, _distilgpt2),
    "lstm": _Model("the LSTM", recurrent.lstm_as_scan, lambda: {"x": recurrent.sequence()}, recurrent.lstm_as_foreach),
}


def _first_result(engine: str, model: str, path: str) -> None:
    """Runs in a process of its own. The clock starts once the engine's package is imported."""
    inputs = _MODELS[model].inputs()
    importing = seconds(partial(import_module, engine))
    start = time.perf_counter()
    call = getattr(engines, engine)(Path(path))
    call(inputs)
    elapsed = time.perf_counter() - start
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    print(json.dumps([elapsed, importing + elapsed, int(peak[1]) * 1024]))


def _in_new_process(code: str, *arguments: object, **variables: str):
    """What ``code`` prints."""
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(models.FOLDER / "bytecode")}
    command, environment = [sys.executable, "-c", code, *map(str, arguments)], {**os.environ, **bytecode, **variables}
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1], env=environment))


def _after_one_run(runs: Mapping[str, Callable[[], float]]) -> Samples:
    """A first run, which is discarded, leaves bytecode as an install does, and fills the cache of kernels."""
    return {name: each[1:] for name, each in alternate(runs, 1 + _RUNS).items()}


def _first_results(name: str) -> Iterator[Row]:
    code = "import sys; from benchmarks.startup import _first_result; _first_result(*sys.argv[1:])"
    model = _MODELS[name]
    ours = partial(_in_new_process, code, OURS, name, (model.our_path or model.path)())

    def cold():
        with tempfile.TemporaryDirectory() as folder:
            return ours(GRAPHLAB_CACHE=folder)

    theirs = partial(_in_new_process, code, "onnxruntime", name, model.path())
    runs = _after_one_run({OURS: ours, _COLD: cold, "onnxruntime": theirs})

    def samples(index: int, whose: str = OURS) -> Samples:
        return {OURS: [run[index] for run in runs[whose]], "onnxruntime": [run[index] for run in runs["onnxruntime"]]}

    yield Row(f"Load, compile and first result, {model.title}", samples(0), "onnxruntime", 2)
    yield Row("The same, with each engine's import", samples(1), "onnxruntime")
    yield Row("The same, without the imports and with no kernels cached", samples(0, _COLD), "onnxruntime")
    if model.limits_memory:
        yield Row(f"Peak resident memory, {model.title}", samples(2), "onnxruntime", 1.5, "B")


BENCHMARKS.update({f"first_result_{name}": partial(_first_results, name) for name in _MODELS})


@benchmark
def new_length() -> Iterator[Row]:
    path, lengths = models.minilm(), itertools.count(120)
    model, usual = engines.graphlab(path), models.tokens(1, 119)
    model(usual)
    measures = {
        OURS: lambda: seconds(partial(model, models.tokens(1, next(lengths)))),
        "loading in onnxruntime": lambda: seconds(partial(engines.onnxruntime, path)),
        "a warm call": lambda: min(seconds(partial(model, usual)) for _ in range(3)),
    }
    yield Row("A new sequence length on a compiled MiniLM", alternate(measures), "loading in onnxruntime", 0.5)


@benchmark
def importing() -> Iterator[Row]:
    code = "import sys, time; start = time.perf_counter(); __import__(sys.argv[1]); print(time.perf_counter() - start)"
    samples = _after_one_run({engine: partial(_in_new_process, code, engine) for engine in (OURS, "onnxruntime")})
    yield Row("`import graphlab`", {**samples, "a budget of": [0.5] * _RUNS}, "a budget of", 1)
