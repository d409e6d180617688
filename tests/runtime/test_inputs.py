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


def test_inputs_may_be_an_npz_file_with_or_without_names(tmp_path):
    np.savez(tmp_path / "named.npz", x=np.float32([-1, 2]))
    np.savez_compressed(tmp_path / "unnamed.npz", np.float32([-1, 2]))
    for path in (tmp_path / "named.npz", str(tmp_path / "unnamed.npz")):
        np.testing.assert_array_equal(gl.run(gl.sym.relu(gl.sym.var("x")), path), [[0, 2]])


def test_a_path_that_holds_no_arrays_is_explained(tmp_path):
    np.save(tmp_path / "one.npy", [1])
    np.savez(tmp_path / "pickled.npz", x=np.array([{}]))
    for path in ("x", tmp_path / "one.npy", tmp_path / "pickled.npz"):
        with pytest.raises(gl.GraphlabError, match=r"cannot read .* as an \.npz file"):
            gl.run(gl.sym.relu(gl.sym.var("x")), path)
