"""flan-t5-small's encoder, which float16 is known to break."""

import numpy as np
import pytest

import graphlab as gl
from benchmarks import engines, half_models
from benchmarks.half import worst_error

pytestmark = pytest.mark.models
pytest.importorskip("transformers")


def test_autocast_makes_it_small_and_right_on_unseen_texts(tmp_path):
    source, ours, theirs = half_models.flan_t5_encoder(), tmp_path / "ours.onnx", tmp_path / "theirs.onnx"
    gl.autocast(source, half_models.prompts(half_models.CALIBRATION_TEXTS)).save(ours)
    half_models.convert_with_onnxruntime(source, theirs)
    reference = engines.onnxruntime(source)
    assert worst_error(engines.graphlab(ours), reference) <= 0.015
    assert worst_error(engines.onnxruntime(ours), reference) <= 0.015
    assert ours.stat().st_size <= 0.55 * source.stat().st_size
    assert worst_error(engines.graphlab(theirs), reference) > 0.5


def test_ranges_put_the_overflow_of_a_norm_before_the_masks():
    rows = gl.ranges(half_models.flan_t5_encoder(), half_models.prompts(half_models.CALIBRATION_TEXTS)[:1]).unsafe()
    masks = [number for number, row in enumerate(rows) if row.min == np.finfo(np.float32).min]
    assert [row.node.op for row in rows[:2]] == ["Pow", "ReduceMean"]
    assert masks == list(range(len(rows) - 9, len(rows)))
