"""The models and texts for measuring float16."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.models import cached, resnet50, resnet50_folded

FLAN_T5 = "google/flan-t5-small"
CALIBRATION_TEXTS = (
    ("Translate to German: The train leaves at nine, so we should hurry.", "What is the capital of Peru?"),
    ("Summarize: Heavy rain closed the mountain road for three days, and supplies came by air.", "Is ice heavy?"),
    ("Answer yes or no: can a whale breathe under water?", "Write a title for a story about an old lighthouse."),
    ("A baker has 36 rolls and sells a third of them. How many are left?", "The film was dull. Good or bad review?"),
)
UNSEEN_TEXTS = (
    ("Explain why the sky is blue to a child of five.", "Translate to French: my sister keeps bees."),
    ("Premise: every key on the ring is brass. Hypothesis: one key is steel. Does it follow?", "Name a red fruit."),
    ("Fix the grammar: he go to the market yesterday and buyed two egg.", "Who wrote Hamlet, and in which century?"),
    ("List three uses of copper in a house, with a short reason for each of them.", "2 + 2 ="),
)


@cached
def flan_t5_encoder(path: Path) -> None:
    import torch
    from transformers import T5EncoderModel

    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    feeds = prompts(CALIBRATION_TEXTS)[0]
    torch.onnx.export(
        T5EncoderModel.from_pretrained(FLAN_T5, dtype=torch.float32, attn_implementation="eager").eval(),
        tuple(map(torch.from_numpy, feeds.values())),
        path,
        input_names=list(feeds),
        output_names=["last_hidden_state"],
        dynamic_shapes=(free, free),
        external_data=False,
        verbose=False,
    )


@cache
def prompts(texts: tuple[tuple[str, ...], ...]) -> list[dict[str, np.ndarray]]:
    """A padded batch for each group of texts."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(FLAN_T5)
    batches = (tokenizer(list(group), padding=True, return_tensors="np") for group in texts)
    return [{name: batch[name] for name in ("input_ids", "attention_mask")} for batch in batches]


def convert_with_onnxruntime(source: Path, target: Path) -> None:
    """Its own tool for float16, with the inputs and outputs left in float32."""
    import warnings

    import onnx
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(onnx.load(source))
    with warnings.catch_warnings(action="ignore"):
        model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.topological_sort()
    onnx.save(model.model, target)


@cached
def resnet50_float16(path: Path) -> None:
    convert_with_onnxruntime(resnet50(), path)


@cached
def resnet50_folded_float16(path: Path) -> None:
    convert_with_onnxruntime(resnet50_folded(), path)
