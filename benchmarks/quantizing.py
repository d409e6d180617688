"""What ``gl.quantize`` costs in accuracy, beside onnxruntime's own quantizers.

Every model is saved, run by onnxruntime, and judged on data that its calibration has not seen.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks import models
from benchmarks.harness import OURS, Row, benchmark

SEEN, UNSEEN = (
    ("objects", "formatstrings", "execmodel", "sequence-types"),
    ("debugger", "exceptions", "import", "naming"),
)


def texts(model: str, names, length: int) -> list[dict[str, np.ndarray]]:
    """The start of each of these pages of Python's help."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    pages = (" ".join(topics[name].split()[:400]) for name in names)
    return [{"input_ids": np.array([tokenizer(page)["input_ids"][:length]])} for page in pages]


def sentences(names) -> list[dict[str, np.ndarray]]:
    """A padded batch of sixteen from each page."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    pages = (" ".join(topics[name].split()).split(". ")[:16] for name in names)
    return [dict(tokenizer(page, padding=True, truncation=True, max_length=64, return_tensors="np")) for page in pages]


def photographs(*names: str) -> list[dict[str, np.ndarray]]:
    """The middle and the four corners of each of scikit-image's."""
    import skimage

    def crops(image: np.ndarray) -> np.ndarray:
        image = np.dstack([image] * 3) if image.ndim == 2 else image
        image = skimage.transform.rescale(image, 288 / min(image.shape[:2]), channel_axis=2, anti_aliasing=True)
        image = np.moveaxis((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], -1, 0)
        starts = np.array([[0, 0], [0, 2], [1, 1], [2, 0], [2, 2]]) * (np.array(image.shape[1:]) - 224) // 2
        return np.array([image[:, top : top + 224, left : left + 224] for top, left in starts], np.float32)

    return [{"pixel_values": crops(getattr(skimage.data, name)())} for name in names]


def outputs(path: Path, batches) -> list[np.ndarray]:
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    return [session.run(None, batch)[0] for batch in batches]


def divergence(expected, found) -> float:
    from scipy.special import rel_entr, softmax

    rows = [rel_entr(softmax(p, -1), softmax(q, -1)).sum(-1).ravel() for p, q in zip(expected, found, strict=True)]
    return float(np.concatenate(rows).mean())


def cosine_distance(expected: np.ndarray, found: np.ndarray) -> float:
    lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(found, axis=1)
    return float(1 - np.mean(np.vecdot(expected, found) / lengths))


def static_int8(source: Path, target: Path, batches, **options) -> None:
    """onnxruntime's best for this machine: per-channel weights, in 7 bits where 8 would saturate."""
    from onnxruntime import quantization

    class Batches(quantization.CalibrationDataReader):
        remaining = iter(batches)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.remaining, None)

    options |= {"per_channel": True, "reduce_range": _saturates(), "activation_type": quantization.QuantType.QUInt8}
    quantization.quantize_static(source, target, Batches(), **options)


def four_bits(source: Path, target: Path, is_symmetric: bool) -> None:
    from onnxruntime.quantization import matmul_nbits_quantizer

    matmul_nbits_quantizer.logger.setLevel(logging.WARNING)
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=is_symmetric)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def _saturates() -> bool:
    from graphlab.backends import get_backend

    return get_backend().int8_weight_limit < 127


@benchmark
def quantizing_smollm2() -> Iterator[Row]:
    import graphlab as gl

    source, (seen, unseen) = models.smollm2(), (texts(models.SMOLLM2, *x) for x in ((SEEN, 128), (UNSEEN, 256)))
    graph, expected = gl.load(source), outputs(source, unseen)
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")

        def judged(write, *arguments, **options) -> list[float]:
            write(*arguments, **options)
            return [divergence(expected, outputs(path, unseen))]

        products = {
            "op_types_to_quantize": ["MatMul"],
            "extra_options": {"OpTypesToExcludeOutputQuantization": ["MatMul"]},
        }
        products["extra_options"]["MatMulConstBOnly"] = True
        samples = {
            OURS: judged(gl.quantize(graph, seen).save, path),
            "onnxruntime": judged(static_int8, source, path, seen, **products),
        }
        yield Row("SmolLM2-135M in int8, KL divergence", samples, "onnxruntime", 1, "nats")

        start = time.perf_counter()
        searched = gl.quantize(graph, seen, metric="kl", max_error=0.1)
        seconds = {OURS: [time.perf_counter() - start], "a budget of": [300]}
        samples = {OURS: judged(searched.save, path), "a budget of": [0.15]}
        sizes = {OURS: [path.stat().st_size], "float32": [source.stat().st_size]}
        yield Row("With `max_error=0.1`, KL divergence", samples, "a budget of", 1, "nats")
        yield Row("With `max_error=0.1`, the file", sizes, "float32", 0.65, "B")
        yield Row("With `max_error=0.1`, the search", seconds, "a budget of", 1)

        samples = {
            OURS: judged(gl.quantize(graph, seen, weight_bits=4).save, path),
            "onnxruntime": judged(four_bits, source, path, is_symmetric=False),
            "its symmetric form": judged(four_bits, source, path, is_symmetric=True),
        }
        yield Row("SmolLM2-135M in 4 bits, KL divergence", samples, "onnxruntime", 1, "nats")


def embeddings(path: Path, batches) -> np.ndarray:
    """The mean of each sentence's tokens, up to its length."""
    pairs = zip(outputs(path, batches), batches, strict=True)
    return np.concatenate([(tokens * batch["attention_mask"][..., None]).sum(1) for tokens, batch in pairs])


@benchmark
def quantizing_minilm() -> Iterator[Row]:
    from onnxruntime.quantization import quantize_dynamic

    import graphlab as gl

    source, unseen = models.minilm(), sentences(UNSEEN)
    with TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.onnx") for name in (OURS, "onnxruntime", "its default")}
        gl.quantize(source, sentences(SEEN)).save(paths[OURS])
        best = {"per_channel": True, "reduce_range": _saturates(), "op_types_to_quantize": ["MatMul"]}
        quantize_dynamic(source, paths["onnxruntime"], **best)
        quantize_dynamic(source, paths["its default"])
        expected = embeddings(source, unseen)
        samples = {name: [cosine_distance(expected, embeddings(path, unseen))] for name, path in paths.items()}
    yield Row("MiniLM in int8, 1 − cosine of embeddings", samples, "onnxruntime", 1, "")


def centred_logits(path: Path, batches) -> np.ndarray:
    logits = np.concatenate(outputs(path, batches))
    return logits - logits.mean(1, keepdims=True)


@benchmark
def quantizing_resnet50() -> Iterator[Row]:
    """``int8_against_float`` has its speed."""
    import graphlab as gl

    source = models.resnet50_folded()
    seen, unseen = photographs("astronaut", "coffee", "brick"), photographs("chelsea", "rocket", "camera", "coins")
    with TemporaryDirectory() as folder:
        paths = {name: Path(folder, f"{name}.onnx") for name in (OURS, "onnxruntime")}
        gl.quantize(source, seen).save(paths[OURS])
        static_int8(source, paths["onnxruntime"], seen)
        expected = centred_logits(source, unseen)
        samples = {name: [cosine_distance(expected, centred_logits(path, unseen))] for name, path in paths.items()}
    yield Row("ResNet-50 in int8, 1 − cosine of centred logits", samples, "onnxruntime", 1, "")
