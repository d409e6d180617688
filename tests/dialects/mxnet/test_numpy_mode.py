"""What the stored values do not show of NumPy mode: its files, aliases, draws and refusals."""

import json
import struct

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import graphlab as gl
from tests.mxnet_graphs import call
from tests.mxnet_values import arrays, assert_as_in_mxnet, load, named

X = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def test_a_model_is_saved_as_numpy_mode_wants_it(tmp_path):
    load("gluon: tokens", tmp_path).save(tmp_path / "again-symbol.json")
    assert json.loads((tmp_path / "again-symbol.json").read_text())["attrs"]["is_np_shape"] == ["int", 1]
    assert struct.unpack_from("<I", (tmp_path / "again-0000.params").read_bytes(), 24) == (0xF993FACA,)


def test_data_that_meets_weights_takes_their_type(tmp_path):
    wide = arrays("gluon: images", "inputs")["data"].astype(np.float64)
    assert_as_in_mxnet("gluon: images", gl.run(load("gluon: images", tmp_path), [wide]))


@pytest.mark.parametrize("name", named("gluon"))
def test_a_model_is_exported(tmp_path, name):
    load(name, tmp_path).save(tmp_path / "net.onnx", inputs=(inputs := arrays(name, "inputs")))
    assert_as_in_mxnet(name, onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, inputs))


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "expected"),
    [
        ("_npx_fully_connected", [X, X], {"num_hidden": 2, "no_bias": True}, X @ X.T),
        ("_npi_sum", [X], {"axis": 1}, X.sum(1)),
        ("_npi_triu", [X], {"k": 1}, np.triu(X, 1)),
        ("_npi_maximum", [X, -X], {}, abs(X)),
        ("_npi_logical_and", [X, X + 1], {}, np.logical_and(X, X + 1)),
        ("_npi_logical_or_scalar", [X], {"scalar": 0}, X != 0),
        ("_npi_logical_xor", [X, X + 1], {}, np.logical_xor(X, X + 1)),
        ("_npi_copysign_scalar", [X], {"scalar": -1}, -abs(X)),
        ("_npi_rcopysign_scalar", [X], {"scalar": 2}, np.copysign(2, X)),
    ],
)
def test_an_operator_that_gluon_does_not_export_has_numpys_meaning(name, inputs, attrs, expected):
    assert_allclose(call(name, *inputs, **attrs), expected, strict=True)


def test_a_draws_parameters_are_numbers_or_inputs():
    uniform = call("_npi_uniform", [[2], [4]], low=1, size=(2, 4000))
    assert_allclose([uniform.min(1), uniform.max(1)], [[1, 1], [2, 4]], atol=0.01)
    normal = call("_npi_normal", np.full(4000, 5, np.float32), scale=2)
    assert_allclose([normal.mean(), normal.std()], [5, 2], atol=0.1)


@pytest.mark.parametrize(
    ("name", "attrs", "message"),
    [
        ("_npx_reshape", {"newshape": (-3, -4)}, "the code -3 does not apply"),
        ("_npx_reshape", {"newshape": (-2, -6, 2, -1)}, "3 is not 2 × -1"),
        ("_npi_norm", {"flag": 2}, "no nuclear norm"),
        ("_npi_norm", {"ord": 2, "flag": 0, "axis": (0, 1)}, "no norm of order 2"),
        ("_npi_unique", {"axis": 0}, "not unique slices"),
    ],
)
def test_what_cannot_be_done_is_refused(name, attrs, message):
    with pytest.raises(gl.GraphlabError, match=message):
        call(name, X, **attrs)
