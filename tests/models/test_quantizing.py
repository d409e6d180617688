"""``gl.quantize`` on a trained transformer, judged by onnxruntime on sentences that calibration has not seen."""

import pytest

from benchmarks import quantizing

pytestmark = pytest.mark.models


def test_minilms_embeddings_are_no_worse_than_with_onnxruntimes_dynamic_int8():
    pytest.importorskip("transformers")
    (row,) = quantizing.quantizing_minilm()
    assert row.holds and row.ratio("its default") <= 1
