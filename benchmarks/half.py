"""float16: its speed beside the same model in float32, and ``autocast`` beside onnxruntime's converter."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import engines, half_models, models
from benchmarks.harness import OURS, Row, benchmark, race, require_agreement

FLOAT32, CONVERTER = "graphlab in float32", "onnxruntime's converter"


@benchmark
def resnet50_float16() -> Iterator[Row]:
    """Every node is rounded, so a batch norm that the file has apart cannot be folded into its convolution."""
    forms = {
        "ResNet-50 in float16": (half_models.resnet50_folded_float16(), models.resnet50_folded()),
        "ResNet-50 in float16, batch norms apart": (half_models.resnet50_float16(), models.resnet50()),
    }
    inputs = models.images(1)
    for title, (half, single) in forms.items():
        contestants = {
            OURS: engines.graphlab(half),
            FLOAT32: engines.graphlab(single),
            "onnxruntime": engines.onnxruntime(half),
        }
        require_agreement({name: model(inputs) for name, model in contestants.items()}, 0.02)
        yield Row(title, race({name: partial(model, inputs) for name, model in contestants.items()}), FLOAT32, 1.5)


def worst_error(engine: engines.Model, reference: engines.Model) -> float:
    """The relative error on the worst batch of texts that calibration has not seen. A NaN counts as infinite."""
    pairs = [(reference(batch), engine(batch)) for batch in half_models.prompts(half_models.UNSEEN_TEXTS)]
    errors = [np.linalg.norm(found - expected) / np.linalg.norm(expected) for expected, found in pairs]
    return float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())


@benchmark
def autocast() -> Iterator[Row]:
    """graphlab rounds as hardware does. onnxruntime's CPU engine computes most of a float16 graph in float32."""
    import graphlab as gl

    source = half_models.flan_t5_encoder()
    reference = engines.onnxruntime(source)
    with tempfile.TemporaryDirectory() as folder:
        files = {OURS: Path(folder, "ours.onnx"), CONVERTER: Path(folder, "theirs.onnx")}
        gl.autocast(source, half_models.prompts(half_models.CALIBRATION_TEXTS)).save(files[OURS])
        half_models.convert_with_onnxruntime(source, files[CONVERTER])
        for name, engine in (("graphlab", engines.graphlab), ("onnxruntime", engines.onnxruntime)):
            errors = {maker: [worst_error(engine(path), reference)] for maker, path in files.items()}
            title = f"flan-t5-small's encoder in float16: error on {name}"
            yield Row(title, {**errors, "the most allowed": [0.015]}, "the most allowed", 1, "")
        sizes = {maker: [path.stat().st_size] for maker, path in (files | {"float32": source}).items()}
        yield Row("flan-t5-small's encoder in float16: size", sizes, "float32", 0.55, "B")
