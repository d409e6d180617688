import numpy as np
import pytest
from onnxruntime import InferenceSession

import graphlab as gl
from tests.onnx_text import graph_from
from tests.passes.int8.test_quantize import dense, error


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w, b: np.matmul(x.reshape(2, 3, 40), w.T),
        lambda x, w, b: gl.nd.FullyConnected(x, w, b, num_hidden=7),
        lambda x, w, b: gl.nd.FullyConnected(x.reshape(6, 5, 8), w, b, num_hidden=7),
        lambda x, w, b: gl.nd.dot(x, w, transpose_b=True),
    ],
)
def test_products_of_any_dialect_run_in_4_bits_on_onnxruntime(backend, rng, tmp_path, layer):
    weight, bias, x = (rng.normal(size=shape).astype("f") for shape in ((7, 40), 7, (6, 40)))
    weight, bias = gl.nd.array(weight), gl.nd.array(9 * bias)
    graph = gl.trace(lambda x: layer(x, weight, bias), gl.nd.array(x))
    small = gl.quantize(graph, [[x]], weight_bits=4, block_size=16)
    assert len(small.find(op="MatMulNBits")) == 1 and 0.005 < error(graph, small, [x]) < 0.1
    small.save(tmp_path / "m.onnx")
    found = InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})[0]
    np.testing.assert_allclose(found, gl.run(small, [x])[0], atol=1e-4)


@pytest.mark.parametrize("bias", [(8,), (1, 8)])
def test_weights_that_4_bits_can_hold_are_exact(rng, bias):
    levels = rng.permuted(np.broadcast_to(np.arange(32) % 16 - 5, (8, 2, 32)), axis=2)
    weight = (levels * rng.random((8, 2, 1))).reshape(8, 64)
    weight[3] = 0
    graph = graph_from("(float[N, 64] x) => (y) { y = Gemm<transB=1>(x, w, b) }", w=weight, b=rng.normal(size=bias))
    small = gl.quantize(graph, [[rng.normal(size=(9, 64))]], weight_bits=4)
    assert error(graph, small, [np.eye(64)]) < 1e-6
    assert small.params["w_quantized"].nbytes == weight.size // 2 and "w" not in small.params


def test_it_beats_plain_rounding_where_a_few_channels_matter_most(rng):
    weight, x = rng.normal(size=(64, 200)), rng.normal(size=(100, 64)) * np.where(np.arange(64) % 16, 1, 10)
    blocks = weight.reshape(2, 32, -1)
    steps = np.ptp(blocks, axis=1, keepdims=True) / 15
    plain = dense((np.rint(blocks / steps) * steps).reshape(64, -1))
    graph = dense(weight)
    assert error(graph, gl.quantize(graph, [[x[:50]]], weight_bits=4), [x[50:]]) < 0.8 * error(graph, plain, [x[50:]])


@pytest.mark.parametrize(("loudness", "level"), [(1, 4), (1000, 0)])
def test_data_is_rounded_only_where_that_costs_little(rng, loudness, level):
    weight, x = rng.normal(size=(32, 8)), rng.normal(size=(20, 32))
    weight[0], x[:, 0] = 0, loudness
    small = gl.quantize(dense(weight), [[x]], weight_bits=4)
    assert small.node("y").attrs["accuracy_level"] == level and error(dense(weight), small, [x]) < 0.15


def test_each_layer_left_in_float_says_why(rng):
    graph = graph_from(
        """(int64[1, 4] ids) => (head) {
            rows = Gather(table, ids)  conv = Conv(rows, k)  left = MatMul(u, conv)  flat = Flatten<axis=2>(left)
            halved = Gemm<alpha=0.5>(flat, u)  turned = Transpose(table)  head = MatMul(halved, turned)
        }""",
        table=rng.normal(size=(9, 4)),
        k=rng.normal(size=(4, 4, 1)),
        u=rng.normal(size=(4, 4)),
    )
    small = gl.quantize(graph, [inputs := [[[1, 2, 3, 4]]]], weight_bits=4)
    reasons = {
        "conv": "convolution",
        "left": "rows by a matrix",
        "halved": "",
        "head": "Gather 'rows' needs its weight",
    }
    assert all(reason in small.node(name).annotations["left in float"] for name, reason in reasons.items())
    assert error(graph, small, inputs) == 0


def test_a_layer_in_a_loop_is_saved_in_4_bits(rng, tmp_path):
    weight = gl.nd.array(rng.normal(size=(16, 16)) / 4)

    def run(xs, start):
        return gl.nd.contrib.foreach(lambda x, state: ([], gl.nd.dot(x + gl.nd.tanh(state), weight)), xs, start)[1]

    inputs = {"xs": rng.normal(size=(3, 2, 16)).astype("f"), "start": np.zeros((2, 16), "f")}
    graph = gl.trace(run, *map(gl.nd.array, inputs.values()))
    gl.quantize(graph, [inputs], weight_bits=4).save(tmp_path / "m.onnx")
    expected, found = gl.run(graph)[0], InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0]
    assert 0.01 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.15


@pytest.mark.parametrize("rows", [1, 5])
def test_a_gemm_that_adds_a_whole_matrix_runs_on_any_batch(rng, tmp_path, rows):
    text = "(float[N, 32] x, float[N, 8] c) => (float[N, 8] y) { h = Gemm(x, w, c)  y = MatMul(h, u) }"
    graph = graph_from(text, w=rng.normal(size=(32, 8)), u=np.eye(8))
    seen, unseen = ({"x": rng.normal(size=(n, 32)).astype("f"), "c": 9 * rng.random((n, 8), "f")} for n in (rows, 3))
    small = gl.quantize(graph, [seen], weight_bits=4)
    small.save(tmp_path / "m.onnx")
    assert len(small.find(op="MatMulNBits")) == 2 and 0.005 < error(graph, small, unseen) < 0.15
    found = InferenceSession(tmp_path / "m.onnx").run(None, unseen)[0]
    np.testing.assert_allclose(found, gl.run(small, unseen)[0], atol=1e-3)
    searched = gl.quantize(graph, [seen], weight_bits=4, max_error=0.01)
    assert [node.name for node in searched.find(op="MatMulNBits")] == ["y"]
