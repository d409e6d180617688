"""Early opsets, against onnxruntime on the same computation in today's opset, and the operators that were dropped."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests.onnx_nodes import assert_agrees, floats, in_onnxruntime, one_node

F = np.float32
X, CHANNELS, FLAGS = floats(2, 3, 4, 3), floats(3), floats(2, 3, 4) > 0
NORM = [X, CHANNELS, CHANNELS / 2, CHANNELS / 3, abs(CHANNELS)]
ALONG = {"broadcast": 1, "axis": 1}
WEIGHT, BIAS, CELL = floats(5, 36), floats(5), [floats(4, 2, 3), floats(1, 6, 3), floats(1, 6, 2)]
WINDOW = {"kernel_shape": [2, 2]}

# The opset, the operator, its inputs and attributes then, and those now.
EARLY = [
    *(
        (6, op, [X, CHANNELS], ALONG, [X, CHANNELS[:, None, None]], {})
        for op in ["Add", "Sub", "Mul", "Div", "Less", "Greater"]
    ),
    *((1, op, [FLAGS, FLAGS[0, :, 0]], ALONG, [FLAGS, FLAGS[0, :, :1]], {}) for op in ("And", "Or", "Xor", "Equal")),
    (1, "Pow", [abs(X), X[..., 0, 0]], {"broadcast": 1, "axis": 0}, [abs(X), X[..., :1, :1]], {}),
    (1, "Add", [X, CHANNELS], {"broadcast": 1, "consumed_inputs": [0, 0]}, [X, CHANNELS], {}),
    (1, "Relu", [X], {"consumed_inputs": [1]}, [X], {}),
    (1, "Selu", [X], {}, [X], {"alpha": 1.6732, "gamma": 1.0507}),
    (1, "Clip", [X], {"min": -0.5, "max": 0.25}, [X, F(-0.5), F(0.25)], {}),
    (6, "PRelu", [X, CHANNELS], {}, [X, CHANNELS[:, None, None]], {}),
    (6, "Gemm", [X, WEIGHT, BIAS], {"broadcast": 1, "transB": 1}, [X.reshape(2, 36), WEIGHT.T, BIAS], {}),
    (3, "Gemm", [X[0, 0].T, X[:1, :1], CHANNELS], {"broadcast": 1}, [X[0, 0].T, X[0, 0], CHANNELS], {}),
    (6, "BatchNormalization", NORM, {"is_test": 1, "epsilon": 0.1}, NORM, {"epsilon": 0.1}),
    (1, "BatchNormalization", NORM, {"is_test": 1, "spatial": 0, "consumed_inputs": [0, 0, 0, 1, 1]}, NORM, {}),
    (6, "Dropout", [X], {"is_test": 1, "ratio": 0.3}, [X], {}),
    (5, "Cast", [X * 9], {"to": "INT32"}, [X * 9], {"to": 6}),
    (4, "Reshape", [X], {"shape": [0, -1]}, [X, [0, -1]], {}),
    (3, "Concat", [X, X / 2], {}, [X, X / 2], {"axis": 1}),
    (1, "Pad", [X[0, 0]], {"paddings": [0, 1, 2, 0], "value": 3.0}, [X[0, 0], [0, 1, 2, 0], F(3)], {}),
    (1, "Tile", [X, F(2), F(1)], {}, [X, [1, 2, 1, 1]], {}),
    (1, "Split", [X, F([3])], {"axis": 1}, [X, [3]], {"axis": 1}),
    (1, "LpPool", [X], WINDOW | {"p": 3.0}, [X], WINDOW | {"p": 3}),
    (1, "GlobalLpPool", [X], {"p": 3.0}, [X], {"p": 3}),
    (3, "GRU", CELL, {"hidden_size": 2, "output_sequence": 1}, CELL, {"hidden_size": 2}),
]
DROPPED = [
    ("ImageScaler", [X], {"scale": 0.25, "bias": [1.0, -2.0, 3.0]}),
    ("Affine", [X], {"alpha": 2.0, "beta": -1.0}),
    ("Scale", [X], {"scale": 3.0}),
    ("ScaledTanh", [X], {"alpha": 2.0, "beta": 0.5}),
    ("ParametricSoftplus", [X * 50], {"alpha": 2.0, "beta": 3.0}),
    ("ThresholdedRelu", [X], {"alpha": 0.5}),
    ("Crop", [X], {"border": [1, 0, 0, 2]}),
    ("Crop", [X], {"border": [1, 2, 0, 0], "scale": [2, 1]}),
    ("DynamicSlice", [X, [1, -2], [3, 100], [1, 3]], {}),
    *(
        ("MeanVarianceNormalization", [X], {"across_channels": across, "normalize_variance": spread})
        for across in (0, 1)
        for spread in (0, 1)
    ),
]


def assert_gives(expected, model, inputs, folder):
    """Also once it is saved again, for an engine that has no early opsets."""
    gl.load(model).save(folder / "m.onnx")
    for found in gl.run(model, inputs), in_onnxruntime(onnx.load(folder / "m.onnx"), inputs):
        np.testing.assert_allclose(found[0], expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("case", EARLY, ids=lambda case: f"{case[1]}-{case[0]}")
def test_an_early_opset_means_what_it_meant(case, tmp_path):
    opset, op, then, old, now, new = case
    (expected,) = in_onnxruntime(*one_node(op, now, new, opset=17, fed=1))
    assert_gives(expected, *one_node(op, then, old, opset=opset, fed=1), tmp_path)


@pytest.mark.parametrize(("then", "now"), [("nearest", "nearest"), ("bilinear", "linear")])
def test_the_first_upsample_has_a_scale_for_each_side(then, now, tmp_path):
    (expected,) = in_onnxruntime(*one_node("Upsample", [X], {"scales": [1.0, 1, 2, 3], "mode": now}, opset=7))
    attrs = {"height_scale": 2.0, "width_scale": 3.0, "mode": then}
    assert_gives(expected, *one_node("Upsample", [X], attrs, opset=6), tmp_path)


@pytest.mark.parametrize("case", DROPPED, ids=lambda case: case[0])
def test_a_dropped_operator_agrees_with_onnxruntime(case, tmp_path):
    model, inputs = one_node(*case, opset=8, fed=1)
    assert_agrees(model, inputs)
    assert_gives(in_onnxruntime(model, inputs)[0], model, inputs, tmp_path)


def test_constant_fill_takes_a_shape():
    attrs = {"input_as_shape": 1, "extra_shape": [4], "value": 2.0}
    found = gl.run(*one_node("ConstantFill", [[2, 3]], attrs, opset=6))[0]
    np.testing.assert_array_equal(found, np.full((2, 3, 4), 2, F), strict=True)


def test_dropout_that_is_marked_as_a_test_never_drops():
    assert (gl.run(*one_node("Dropout", [X], {"is_test": 1}, opset=6), training=True)[0] == X).all()


@pytest.mark.parametrize(
    ("op", "arrays", "attrs", "message"),
    [
        ("Add", [X, X[0]], {"broadcast": 1, "axis": 2}, "from axis 2"),
        ("Crop", [X], {"border": [1, 2, 0, 0], "scale": [3, 1]}, "cannot crop"),
        ("ImageScaler", [X], {"bias": [1.0, 2.0]}, "2 biases"),
    ],
)
def test_what_does_not_fit_is_refused(op, arrays, attrs, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.run(*one_node(op, arrays, attrs, opset=6))
