"""A 0 in the shape of a begin state is the size that its readers need."""

import json

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import graphlab as gl
from graphlab import sym
from tests.mxnet_values import CASES, arrays, assert_as_in_mxnet, load, named


@pytest.mark.parametrize("name", named("rnn"))
def test_a_network_and_its_export_take_any_batch(tmp_path, name):
    graph, x = load(name, tmp_path), arrays(name, "inputs")["x"]
    graph.save(tmp_path / "net.onnx", inputs={"x": ("batch", *x.shape[1:])})
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    assert_as_in_mxnet(name, session.run(None, {"x": x}))
    expected = arrays(name, "outputs")["0"][:1]
    for outputs in (session.run(None, {"x": x[:1]}), gl.run(graph, [x[:1]])):
        assert_allclose(outputs[0], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["rnn: lstm", "rnn: bidirectional", "rnn: zoneout", "rnn: gluon"])
def test_a_network_is_exported_without_being_told_its_shapes(tmp_path, name):
    load(name, tmp_path).save(tmp_path / "net.onnx")
    assert_as_in_mxnet(name, onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, arrays(name, "inputs")))


def test_the_debugger_shows_a_begin_state(tmp_path):
    graph = load("rnn: lstm", tmp_path)
    debugger = gl.debug(graph, arrays("rnn: lstm", "inputs"))
    assert [debugger.value(state).tolist() for state in graph.find(op="_zeros")] == [[[0, 0]] * 5] * 2


def test_a_begin_state_is_saved_as_mxnet_wrote_it(tmp_path):
    def states(document):
        return [(n["attrs"]["shape"], n["inputs"], set(n["attrs"])) for n in document["nodes"] if n["op"] == "_zeros"]

    load("rnn: fused", tmp_path).save(tmp_path / "again-symbol.json")
    saved, original = json.loads((tmp_path / "again-symbol.json").read_text()), CASES["rnn: fused"]["symbol"]
    for ours, theirs in zip(states(saved), states(original), strict=True):
        assert ours[:2] == theirs[:2] and ours[2] <= theirs[2]


def test_a_symbol_infers_the_size_and_keeps_its_order_of_arguments():
    fed_back = sym.FullyConnected(sym.zeros((0, 2)), num_hidden=3, no_bias=True, name="h")
    total = sym.elemwise_add(fed_back, sym.var("x"))
    assert total.list_arguments() == ["h_weight", "x"]
    assert total.infer_shape(x=(7, 3))[:2] == ([(3, 2), (7, 3)], [(7, 3)])


def test_a_state_whose_size_waits_for_another_is_inferred():
    first = sym.elemwise_add(sym.ones((0, 2)), sym.var("x"))
    second = sym.elemwise_add(sym.ones((0, 0)), sym.tile(first, reps=(2, 3)))
    assert second.eval(x=gl.nd.zeros((2, 2)))[0].tolist() == [[2] * 6] * 4


def test_a_size_that_nothing_settles_is_zero():
    empty, x = sym.zeros((0, 2)), gl.nd.ones((1, 2))
    assert empty.eval()[0].shape == (empty + sym.var("x")).eval(x=x[0])[0].shape == (0, 2)
    assert sym.concat(empty, sym.var("x"), dim=0).eval(x=x)[0].shape == (1, 2)


def test_a_cell_written_with_pythons_operators_infers_the_size():
    x = sym.var("x")
    for state in (sym.ones((0, 2)) * x, sym.broadcast_add(x, sym.zeros((0, 2)))):
        assert state.eval(x=gl.nd.ones((3, 2)))[0].tolist() == [[1, 1]] * 3


def test_a_fused_layer_tells_its_features_by_the_length_of_its_parameters(tmp_path):
    weights = {"weights": np.linspace(-1, 1, 2 * 3 * 4 * (7 + 4 + 2), dtype=np.float32)}  # Two GRUs, of 7 features.
    options = {"state_size": 4, "num_layers": 1, "mode": "gru", "bidirectional": True}
    sym.RNN(sym.var("x"), sym.var("weights"), sym.zeros((2, 0, 4)), **options).save(str(tmp_path / "net-symbol.json"))
    graph = gl.load(tmp_path / "net-symbol.json", weights)
    assert graph.example_inputs()["x"].shape[2] == 7
    graph.save(tmp_path / "net.onnx")
    inputs = graph.example_inputs(x=(5, 3, 7))
    expected = onnxruntime.InferenceSession(tmp_path / "net.onnx").run(None, inputs)
    assert_allclose(gl.run(graph, inputs), expected, atol=1e-5)
