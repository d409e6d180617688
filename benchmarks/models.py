"""The models that the benchmarks time, as ONNX files that are made once and kept outside the repository."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path

import numpy as np

FOLDER = Path(os.environ.get("GRAPHLAB_BENCHMARK_MODELS") or Path.home() / ".cache" / "graphlab" / "benchmarks")


def cached(write: Callable[[Path], None]) -> Callable[[], Path]:
    """Turns a function that writes a model into one that gives its path."""

    @wraps(write)
    def path() -> Path:
        target = FOLDER / f"{write.__name__}.onnx"
        if not target.exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            draft = target.with_suffix(".draft.onnx")
            write(draft)
            draft.replace(target)
        return target

    return path


def images(batch: int, seed: int = 0) -> dict[str, np.ndarray]:
    return {"pixel_values": np.random.default_rng(seed).normal(size=(batch, 3, 224, 224)).astype(np.float32)}


def tokens(batch: int, length: int = 128) -> dict[str, np.ndarray]:
    ids = np.random.default_rng(0).integers(1000, 20_000, (batch, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def torch_resnet50():
    from transformers import ResNetForImageClassification

    return ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()


def torch_mobilenet_v2():
    """With random weights, wide enough that the outputs do not vanish."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    return MobileNetV2ForImageClassification(MobileNetV2Config(initializer_range=0.2, num_labels=1000)).eval()


def torch_minilm():
    from transformers import AutoModel

    return AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()


def export_classifier(module, path: Path, optimize: bool = False) -> None:
    """By default the exporter's optimiser stays off, so that each engine has the batch norms to fuse."""
    import torch

    torch.onnx.export(
        module,
        (torch.from_numpy(images(2)["pixel_values"]).to(module.dtype),),
        path,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        optimize=optimize,
        external_data=False,
        verbose=False,
    )


@cached
def resnet50(path: Path) -> None:
    export_classifier(torch_resnet50(), path)


@cached
def resnet50_folded(path: Path) -> None:
    export_classifier(torch_resnet50(), path, optimize=True)


@cached
def mobilenet_v2(path: Path) -> None:
    export_classifier(torch_mobilenet_v2(), path)


@cached
def mobilenet_v2_folded(path: Path) -> None:
    export_classifier(torch_mobilenet_v2(), path, optimize=True)


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def speech(batch: int) -> dict[str, np.ndarray]:
    """Thirty seconds, as a spectrogram."""
    return {"input_features": np.random.default_rng(0).normal(size=(batch, 80, 3000)).astype(np.float32)}


def t5_tokens(batch: int) -> dict[str, np.ndarray]:
    return {name: array for name, array in tokens(batch).items() if name != "token_type_ids"}


def export_encoder(module, inputs: dict[str, np.ndarray], path: Path) -> None:
    """With the exporter's default settings, for these shapes."""
    import torch

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module

        def forward(self, *arrays):
            return self.model(**dict(zip(inputs, arrays, strict=True))).last_hidden_state

    examples = tuple(map(torch.from_numpy, inputs.values()))
    torch.onnx.export(Encoder().eval(), examples, path, input_names=list(inputs), external_data=False, verbose=False)


@cached
def dinov2(path: Path) -> None:
    from transformers import AutoModel

    export_encoder(AutoModel.from_pretrained("facebook/dinov2-small"), images(1), path)


@cached
def t5_encoder(path: Path) -> None:
    from transformers import T5EncoderModel

    export_encoder(
        T5EncoderModel.from_pretrained("google-t5/t5-small", attn_implementation="eager"), t5_tokens(1), path
    )


@cached
def whisper_encoder(path: Path) -> None:
    from transformers import WhisperModel

    export_encoder(WhisperModel.from_pretrained("openai/whisper-tiny").encoder, speech(1), path)


def minilm_quantized() -> Path:
    """With ``DynamicQuantizeLinear`` and ``MatMulInteger``."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def _quantize_with_onnxruntime(path: Path, reduce_range: bool) -> None:
    """QDQ with uint8 activations, which onnxruntime runs fastest, and with the batch norms folded first."""
    from onnxruntime import quantization

    class Batches(quantization.CalibrationDataReader):
        batches = (images(1, seed) for seed in range(4))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    quantization.quantize_static(
        resnet50_folded(),
        path,
        Batches(),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
    )


@cached
def resnet50_qdq(path: Path) -> None:
    _quantize_with_onnxruntime(path, reduce_range=False)


@cached
def resnet50_qdq_7_bits(path: Path) -> None:
    """For a CPU without VNNI, on which onnxruntime's products of larger weights saturate."""
    _quantize_with_onnxruntime(path, reduce_range=True)


SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cached
def smollm2(path: Path) -> None:
    """The full pass over a text, without a cache."""
    import torch
    from transformers import AutoModelForCausalLM

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)

        def forward(self, input_ids):
            return self.model(input_ids=input_ids, use_cache=False).logits

    settings = {"input_names": ["input_ids"], "output_names": ["logits"], "external_data": False, "verbose": False}
    example, free = torch.ones(1, 64, dtype=torch.int64), {1: torch.export.Dim.DYNAMIC}
    torch.onnx.export(Logits().eval(), (example,), path, dynamic_shapes=(free,), **settings)


def _in_4_bits(path: Path, exclude=()):
    """By onnxruntime's quantizer, in blocks of 32. The head stays in float."""
    import logging

    import onnx
    from onnxruntime.quantization import matmul_nbits_quantizer

    matmul_nbits_quantizer.logger.setLevel(logging.WARNING)
    model = onnx.load(path)
    head = next(node.name for node in model.graph.node if "logits" in node.output)
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        model, block_size=32, is_symmetric=True, nodes_to_exclude=[head, *exclude]
    )
    quantizer.process()
    return quantizer.model.model


def smollm2_in_4_bits(exclude=()):
    return _in_4_bits(smollm2(), exclude)


@dataclass(frozen=True)
class Decoder:
    """A language model that is exported as one step, with a cache of keys and values for each layer."""

    repository: str
    layers: int
    cached_heads: int
    head_size: int = 64

    def cache_names(self, prefix: str) -> list[str]:
        return [f"{prefix}.{layer}.{part}" for layer in range(self.layers) for part in ("key", "value")]

    def feeds(self, cached: int, new: int = 1, batch: int = 1) -> dict[str, np.ndarray]:
        """The inputs for ``new`` tokens, after ``cached`` earlier ones whose keys and values are random."""
        random = np.random.default_rng(cached)
        shape = (batch, self.cached_heads, cached, self.head_size)
        return {
            "input_ids": random.integers(1000, 20_000, (batch, new)),
            "attention_mask": np.ones((batch, cached + new), np.int64),
            "position_ids": np.tile(np.arange(cached, cached + new), (batch, 1)),
            **{name: random.standard_normal(shape, np.float32) for name in self.cache_names("past_key_values")},
        }


SMOLLM2_DECODER = Decoder(SMOLLM2, layers=30, cached_heads=3)
DISTILGPT2_DECODER = Decoder("distilbert/distilgpt2", layers=6, cached_heads=12)


def export_decoder(decoder: Decoder, path: Path, module=None) -> None:
    """The trained model, or ``module``. The outputs are the logits, and the longer cache in the order of the inputs."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = module or AutoModelForCausalLM.from_pretrained(decoder.repository, dtype=torch.float32)

        def forward(self, input_ids, attention_mask, position_ids, past):
            cache = DynamicCache()
            for layer in range(decoder.layers):
                cache.update(past[2 * layer], past[2 * layer + 1], layer)
            given = {"attention_mask": attention_mask, "position_ids": position_ids, "past_key_values": cache}
            logits = self.model(input_ids=input_ids, use_cache=True, **given).logits
            return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    feeds, free = decoder.feeds(cached=5, new=3, batch=2), torch.export.Dim.DYNAMIC
    ids, mask, positions, *past = map(torch.from_numpy, feeds.values())
    torch.onnx.export(
        Step().eval(),
        (ids, mask, positions, past),
        path,
        input_names=list(feeds),
        output_names=["logits", *decoder.cache_names("present")],
        dynamic_shapes=(*[{0: free, 1: free}] * 3, [{0: free, 2: free}] * len(past)),
        external_data=False,
        verbose=False,
    )


@cached
def smollm2_decoder(path: Path) -> None:
    export_decoder(SMOLLM2_DECODER, path)


@cached
def distilgpt2_decoder(path: Path) -> None:
    export_decoder(DISTILGPT2_DECODER, path)


@cached
def smollm2_decoder_4_bits(path: Path) -> None:
    path.write_bytes(_in_4_bits(smollm2_decoder()).SerializeToString())
