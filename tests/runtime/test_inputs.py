"""Inputs as people pass them are converted where nothing is lost, and otherwise refused."""

import ml_dtypes
import numpy as np
import pytest

import graphlab as gl
from tests.onnx_nodes import parse

MODEL = parse("g (float[2] x, int64[2] ids) => (float[2] y) { y = Gather(x, ids) }")


def test_narrow_floats_are_floats():
    halves = np.array([0.5, 1.5], ml_dtypes.bfloat16)
    assert gl.run(MODEL, {"x": halves, "ids": np.int32([1, 0])}.values())[0].tolist() == [1.5, 0.5]
    with pytest.raises(gl.GraphlabError, match="would lose values"):
        gl.run(MODEL, [halves, halves.round()])


def test_pytorch_tensors_are_taken_unless_they_have_no_data():
    torch = pytest.importorskip("torch")
    assert gl.run(MODEL, [torch.tensor([0.5, 1.5]).bfloat16(), torch.tensor([1, 1])])[0].tolist() == [1.5, 1.5]
    with pytest.raises(gl.GraphlabError, match=r"'x' is not an array.*the graph expects"):
        gl.run(MODEL, [torch.ones(2, device="meta"), [0, 1]])


def test_a_path_is_not_taken_for_inputs(tmp_path):
    for path in ("x", tmp_path / "inputs.npz"):
        with pytest.raises(gl.GraphlabError, match=r"not the path.*np\.load"):
            gl.run(gl.sym.relu(gl.sym.var("x")), path)
