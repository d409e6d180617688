import sys

import numpy as np
import pytest

import graphlab as gl
from tests.onnx_text import graph_from, residual_network

pytest.importorskip("onnxruntime")


@pytest.fixture
def network(rng):
    return residual_network(rng), {"x": rng.normal(size=(2, 3, 8, 8)).astype("f")}


def test_its_fusions_are_shown_in_the_users_nodes(network):
    partition = gl.partition(*network, backend="onnxruntime")
    groups = [[node.name for node in subgraph.nodes] for subgraph in partition.subgraphs]
    assert groups[0] == ["conv1", "norm1", "relu1"]
    assert sorted(name for group in groups for name in group) == sorted(node.name for node in network[0].nodes)
    assert "gives no reasons" in partition.why("norm1")


def test_its_timings_are_shown_in_the_users_nodes(network):
    profile = gl.profile(*network, backend="onnxruntime", repeats=2)
    assert {node for row in profile.rows for node in row.nodes} == set(network[0].nodes)
    assert {row.backend for row in profile.rows} == {"onnxruntime"}
    assert profile.flops == gl.profile(*network, backend="numpy").flops


def test_it_is_compared_with_its_fusions_on(network):
    comparison = gl.compare(*network, against="onnxruntime")
    rows = {row.node.name: row for row in comparison.rows}
    assert comparison.ok and "onnxruntime" in comparison.verdict
    assert rows.keys() >= {"relu1", "pool", "relu2", "conv3", "scores"}
    assert [node.name for node in rows["relu1"].covers] == ["conv1", "norm1"]


def test_it_is_given_the_parameters_that_were_overridden(network):
    graph, inputs = network
    assert gl.compare(graph, inputs | {"w2": -graph.params["w2"]}, against="onnxruntime").ok


def test_symbols_and_their_loops_run_on_it(rng):
    def step(x, state):
        return gl.sym.tanh(state + x), state * 0.5

    rows, _ = gl.sym.contrib.foreach(step, gl.sym.var("xs"), gl.sym.var("start"), name="loop")
    inputs = {"xs": rng.random((4, 3), "f"), "start": np.ones(3, "f")}
    comparison = gl.compare(gl.sym.softmax(rows, name="softmax"), inputs, against="onnxruntime")
    assert comparison.ok
    assert [row.node.op for row in comparison.rows] == ["broadcast_add", "tanh", "_mul_scalar", "_foreach", "softmax"]


def test_its_absence_is_explained(network, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(gl.GraphlabError, match="onnxruntime is not installed"):
        gl.compare(*network, against="onnxruntime")


@pytest.fixture
def its_own_int8(rng, tmp_path):
    """A float network, the copy that onnxruntime's quantizer makes of it, and inputs. Every axis has one size."""
    from onnxruntime import quantization

    graph = graph_from(
        """(float[1, 8, 16, 16] x) => (float[1, 8, 8, 8] conv3) {
            conv1 = Conv<pads=[1, 1, 1, 1]>(x, w1)
            relu1 = Relu(conv1)
            pool = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(relu1)
            conv2 = Conv<pads=[1, 1, 1, 1]>(pool, w2)
            sum = Add(conv2, pool)
            relu2 = Relu(sum)
            conv3 = Conv<pads=[1, 1, 1, 1]>(relu2, w3)
        }""",
        **{name: rng.normal(size=(8, 8, 3, 3)) / 8 for name in ("w1", "w2", "w3")},
    )
    inputs = {"x": rng.normal(size=(1, 8, 16, 16)).astype("f")}

    class Batches(quantization.CalibrationDataReader):
        batches = iter([inputs])

        def get_next(self):
            return next(self.batches, None)

    paths = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    graph.save(paths[0])
    # Seven bits, since products of larger weights saturate on a CPU without VNNI.
    quantization.quantize_static(*paths, Batches(), activation_type=quantization.QuantType.QUInt8, reduce_range=True)
    return graph, gl.load(paths[1]), inputs


def test_int8_layers_stay_apart_when_it_moves_their_channels_last(its_own_int8):
    _, int8, inputs = its_own_int8
    partition = gl.partition(int8, inputs, backend="onnxruntime")
    layers = ["conv1", "pool", "conv2", "sum", "conv3"]
    assert len({partition.subgraph_of(name) for name in layers} - {None}) == len(layers)
    comparison = gl.compare(int8, inputs, against="onnxruntime")
    assert comparison.ok
    assert all(sum(node.name in layers for node in row.covers) <= 1 for row in comparison.rows)
    profile = gl.profile(int8, inputs, backend="onnxruntime", repeats=1)
    assert profile.conversions == [row for row in profile.rows if row.kernel == "Transpose"]


def test_a_relu_that_its_quantizer_dropped_is_no_culprit(its_own_int8):
    graph, int8, inputs = its_own_int8
    comparison = gl.compare(graph, inputs, against=int8, tolerance=0.1)
    assert not comparison.culprits and not comparison.rewired
    assert {row.node.name for row in comparison.rows} == {"conv1", "pool", "conv2", "sum", "conv3"}
    assert set(graph.find(op="Relu")) <= set(comparison.unmatched)
