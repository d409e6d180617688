"""MXNet's quantized fused nodes, which convert what enters and what leaves their bodies."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.formats.mxnet.symbols import read_symbol
from tests.mxnet_graphs import document, node, symbol, var

LAYER = document(
    var("x"),
    var("w"),
    node("Convolution", "conv", [0, 1], kernel=(1, 1), num_filter=4, no_bias=True),
    node("Activation", "relu", [2], act_type="relu"),
)
CALIBRATED = {"min_calib_range": 0, "max_calib_range": 12}


def quantized(input_range=None, **attrs):
    input_range = {"min_calib_range": -4, "max_calib_range": 4} if input_range is None else input_range
    nodes = [
        var("data"),
        var("weight"),
        node("arcsinh", "squash", [0]),
        node("_contrib_quantize_v2", "q", [2], out_type="int8", **input_range),
        node("_sg_mkldnn_conv", "block", [3, 1, (3, 1), (3, 2)], [LAYER], quantized=1, with_act=1, **attrs),
    ]
    real = [] if "enable_float_output" in attrs else [node("_contrib_dequantize", "real", [4, (4, 1), (4, 2)])]
    return read_symbol(symbol(*nodes, *real))


@pytest.fixture
def inputs(rng):
    return {"data": rng.normal(size=(2, 4, 3, 3)).astype("f"), "weight": rng.normal(size=(4, 4, 1, 1)).astype("f")}


def test_values_inside_are_computed_from_rounded_operands(backend, inputs):
    weight = inputs["weight"][..., 0, 0]
    step = abs(weight).max(1, keepdims=True) / 127
    data = np.rint(np.arcsinh(inputs["data"]) * 127 / 4) * 4 / 127
    d = gl.debug(quantized(**CALIBRATED), inputs, memory_budget=0)
    np.testing.assert_allclose(
        d.value("conv"), np.einsum("nchw,fc->nfhw", data, np.rint(weight / step) * step), 0, 1e-5
    )
    assert [d.value("block", output=number).item() for number in (1, 2)] == [0, 12]


def test_an_edit_inside_is_rounded_on_its_way_out(backend, inputs):
    d = gl.debug(quantized(**CALIBRATED), inputs)
    d.set_value("conv", 4)
    assert (d.value("block") == 85).all()
    with pytest.raises(gl.GraphlabError, match="set one of those"):
        d.set_value(d.graph.node("conv").inputs[0], 0)


@pytest.mark.parametrize("attrs", [CALIBRATED, {}, {"enable_float_output": 1}])
def test_a_healthy_model_passes_every_check(backend, inputs, attrs):
    graph = quantized(**attrs)
    assert gl.compare(graph, inputs).ok
    assert not gl.find_nan(graph, inputs)
    assert not gl.ranges(graph, [inputs]).unsafe()


@pytest.mark.parametrize("attrs", [{}, {"enable_float_output": 1}])
@pytest.mark.parametrize("name", ["data", "weight"])
def test_an_infinity_is_followed_through_the_ranges(backend, inputs, name, attrs):
    inputs[name][1, 2, 0, 0] = np.inf
    graph = quantized({}, **attrs)
    finding = gl.find_nan(graph, inputs)
    assert finding.node.name == name
    assert finding.reaches_output != np.isfinite(gl.run(graph, inputs)[0]).all()


def test_levels_are_not_compared_with_the_floats_of_the_same_name(backend, inputs):
    leaves = var("data"), var("weight"), node("arcsinh", "squash", [0])
    fused = read_symbol(symbol(*leaves, node("_sg_mkldnn_conv", "block", [2, 1], [LAYER], with_act=1)))
    assert gl.compare(fused, inputs, against=quantized(**CALIBRATED), tolerance=0.1).ok
