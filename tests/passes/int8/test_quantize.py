import weakref

import numpy as np
import pytest

import graphlab as gl
from graphlab.passes.int8.calibration import METHODS, Distribution, threshold
from tests.onnx_text import graph_from, residual_network


def images(rng, count=4):
    return [{"x": rng.normal(size=(2, 3, 8, 8)).astype("f")} for _ in range(count)]


def error(graph, other, inputs):
    expected, found = gl.run(graph, inputs)[0], gl.run(other, inputs)[0]
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def reads_8_bits(node):
    return [value.producer is not None and value.producer.op == "DequantizeLinear" for value in node.inputs]


def dense(weight):
    return graph_from("(float[N, K] x) => (float[N, M] y) { y = MatMul(x, w) }", w=weight)


@pytest.mark.parametrize("activations", ["auto", "signed", "unsigned"])
@pytest.mark.parametrize("method", METHODS)
def test_int8_is_close_to_float_and_keeps_the_interface(backend, rng, method, activations):
    graph, batches = residual_network(rng), images(rng, 16)
    int8 = gl.quantize(graph, iter(batches), method, activations=activations)
    assert (int8.inputs, int8.outputs) == (graph.inputs, graph.outputs)
    assert 1e-4 < error(graph, int8, batches[0]) < 0.06


def test_a_layer_does_the_stated_arithmetic(backend, rng):
    weight, x = rng.normal(size=(8, 3)) * [1, 100, 0.01], rng.normal(size=(5, 8))
    step, steps = np.abs(x).max() / 127, np.abs(weight).max(0) / 127
    expected = np.rint(x / step) @ np.rint(weight / steps) * step * steps
    int8 = gl.quantize(dense(weight), [[x]], weight_bits=8, activations="signed")
    np.testing.assert_allclose(gl.run(int8, [x])[0] / steps, expected / steps, rtol=1e-5, atol=1e-3)
    assert [array.dtype for array in int8.params.values() if array.ndim == 2] == [np.int8]


def test_the_rounding_errors_of_7_bit_weights_cancel_in_each_channel(rng):
    weight = rng.normal(size=(500, 6))
    int8 = gl.quantize(dense(weight), [[np.ones((1, 500))]], weight_bits=7)
    errors = int8.params["w_quantized"] - weight / int8.params["w_scale"]
    assert np.abs(int8.params["w_quantized"]).max() == 63
    assert np.abs(errors).max() < 1 and np.abs(errors.sum(0)).max() < 0.51


def test_tensors_are_rounded_once_after_each_chain(backend, rng):
    int8 = gl.quantize(residual_network(rng), batches := images(rng))
    rounded = [node.inputs[0].name for node in int8.find(op="QuantizeLinear")]
    assert rounded == ["x", "relu1", "pool", "relu2", "flat"]
    assert reads_8_bits(int8.node("sum")) == [False, True]
    assert [int8.params[f"{name}_zero_point"].dtype for name in ("x", "relu2")] == [np.uint8, np.uint8]
    assert gl.compare(int8, batches[0], against=backend).ok


def test_the_result_runs_on_onnxruntime(rng):
    pytest.importorskip("onnxruntime")
    int8 = gl.quantize(residual_network(rng), batches := images(rng), weight_bits=7)
    assert gl.compare(int8, batches[0], against="onnxruntime").ok


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w: np.matmul(x, w.T),
        lambda x, w: np.matmul(w, x.T).T,
        lambda x, w: np.einsum("ik,jk->ij", x, w),
        lambda x, w: gl.nd.FullyConnected(x, w, num_hidden=3, no_bias=True),
        lambda x, w: gl.nd.dot(x, w, transpose_b=True),
    ],
)
def test_the_channel_axis_is_found_in_any_dialect(backend, rng, layer):
    weight, x = gl.nd.array(rng.normal(size=(3, 8)) * [[1], [1e3], [1e-3]]), rng.normal(size=(5, 8)).astype("f")
    graph = gl.trace(lambda x: layer(x, weight), gl.nd.array(x))
    expected, found = gl.run(graph)[0], gl.run(gl.quantize(graph, [[x]]))[0]
    errors = np.linalg.norm(found - expected, axis=0) / np.linalg.norm(expected, axis=0)
    assert errors.min() > 1e-4 and errors.max() < 0.03


def test_a_weight_that_is_an_input_stays_one(backend, rng):
    graph = gl.sym.FullyConnected(gl.sym.var("x"), num_hidden=3, no_bias=True, name="fc").graph
    batches = [{"x": rng.random((4, 8), "f"), "fc_weight": np.eye(3, 8, dtype="f") + 0.3} for _ in range(2)]
    int8 = gl.quantize(graph, batches)
    assert int8.inputs == graph.inputs and reads_8_bits(int8.node("fc")) == [True, True]
    assert error(graph, int8, batches[0]) < 0.03
    varying = gl.quantize(graph, [batches[0], batches[1] | {"fc_weight": np.ones((3, 8), "f")}])
    assert "is a weight" in varying.node("fc").annotations["left in float"]


def test_layers_in_a_loop_are_calibrated_over_its_iterations(backend, rng, tmp_path):
    weight = gl.nd.array(rng.normal(size=(8, 8)) / 3)

    def run(xs, start):
        step = lambda x, state: ([], gl.nd.dot(x + gl.nd.tanh(state), weight, name="cell"))  # noqa: E731
        return gl.nd.contrib.foreach(step, xs, start)[1]

    inputs = [
        rng.normal(size=(5, 2, 8)).astype("f") * np.float32([1, 1, 1, 2, 3])[:, None, None],
        np.zeros((2, 8), "f"),
    ]
    graph = gl.trace(run, *map(gl.nd.array, inputs))
    int8 = gl.quantize(graph, [inputs])
    assert reads_8_bits(int8.node("cell")) == [True, True]
    assert 1e-4 < error(graph, int8, inputs) < 0.05
    culprits = gl.compare(graph, inputs, against=int8).culprits
    assert {row.node for row in culprits} == {graph.node("cell"), graph.node("cell").inputs[0].producer}
    int8.save(tmp_path / "int8.onnx")
    assert error(int8, tmp_path / "int8.onnx", inputs) < 1e-3


def test_each_layer_left_in_float_says_why(backend, rng):
    graph = graph_from(
        """(float[4, 4] x) => (double[4, 4] wide) {
            first = MatMul(x, w)  second = MatMul(first, w)  scores = MatMul(first, second)
            cast = Cast<to=11>(scores)  w64 = Cast<to=11>(w)  wide = MatMul(cast, w64)
        }""",
        w=rng.normal(size=(4, 4)),
    )
    int8 = gl.quantize(graph, [inputs := [rng.normal(size=(4, 4))]], exclude="second")
    partition = gl.partition(int8, inputs)
    for name, reason in {"second": "excluded", "scores": "is a weight", "wide": "float64"}.items():
        assert reason in partition.why(name) and any(name in note and reason in note for note in int8.notes)
        assert not any(reads_8_bits(int8.node(name)))
    assert all(reads_8_bits(int8.node("first")))


def test_a_branch_that_no_batch_took_stays_in_float(backend):
    weight = gl.nd.array(np.eye(2))

    def run(x):
        return gl.nd.contrib.cond(x.sum() > 0, lambda: x, lambda: gl.nd.dot(x, weight, name="rare"))

    int8 = gl.quantize(gl.trace(run, gl.nd.ones((1, 2))), [[np.ones((1, 2))]])
    assert "no calibration batch" in int8.node("rare").annotations["left in float"]


def test_excluding_the_top_culprit_recovers_accuracy(backend, rng):
    graph = graph_from(
        "(float[N, 16] x) => (float[N, 16] y) { t = Exp(x)  b = MatMul(t, v)  s = Tanh(b)  c = MatMul(x, w)"
        "  y = Add(s, c) }",
        v=rng.normal(size=(16, 16)) / 16,
        w=rng.normal(size=(16, 16)) / 100,
    )
    batches = [[rng.normal(size=(64, 16)) + np.where(np.arange(64) % 32, 0, 3)[:, None]]]  # Two rows are huge.
    int8 = gl.quantize(graph, batches)
    top = gl.compare(graph, batches[0], against=int8).culprits[:1]
    assert top[0].node.name == "t"
    for exclude in (top, [top[0].node], ["b"], [int8.node("b")]):
        assert (
            error(graph, gl.quantize(graph, batches, exclude=exclude), batches[0]) < error(graph, int8, batches[0]) / 3
        )


@pytest.mark.parametrize("activations", ["auto", "signed", "unsigned"])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("constant", [0.0, 3.0, -3.0, 1e-30])
def test_degenerate_ranges_stay_close_to_float(backend, constant, method, activations):
    graph, x = dense([[1, 0], [0.5, 0]]), np.full((2, 2), constant, "f")
    found = gl.run(gl.quantize(graph, [[x]], method, activations=activations), [x])[0]
    np.testing.assert_allclose(found, [[1.5 * constant, 0]] * 2, rtol=0.02)


def test_thresholds_ignore_an_outlier_and_the_zeros_of_a_relu(rng):
    values = np.maximum(rng.normal(-1.5, 1, 2_000_000), 0).astype("f")
    values[-1] = 40
    distribution = Distribution(7)
    for part in np.split(values, 4):
        distribution.add(part)
    tops = {method: threshold(distribution, method, "auto", 99.9) for method in METHODS}
    assert tops["minmax"] == pytest.approx(40)
    assert tops["percentile"] == pytest.approx(np.percentile(values[values > 0], 99.9), rel=0.01)
    assert np.percentile(values[values > 0], 99) < tops["entropy"] < 10


def test_calibration_holds_no_batch(rng):
    alive, most = weakref.WeakValueDictionary(), []

    def stream():
        for number in range(30):
            array = alive[number] = rng.random((1, 2), "f")
            most.append(len(alive))
            yield [array]

    gl.quantize(dense(np.eye(2)), stream(), "entropy")
    assert len(most) == 30 and max(most) <= 3


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "no batches"),
        ([{"x": [[1, 2]]}, {"x": [[1, np.nan]]}], {}, "in batch 1, the input 'x' holds a NaN"),
        ([{"x": [[1, np.inf]]}], {}, "MatMul 'y': in batch 0, it reads an infinity"),
        ({"x": [[1, 2]]}, {}, "put a single batch in a list"),
        ([{"x": [[1, 2]]}], {"method": "mse"}, "method must be one of"),
        ([{"x": [[1, 2]]}], {"exclude": ["z"]}, "no node or tensor named 'z'"),
    ],
)
def test_bad_calibration_is_explained(batches, options, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.quantize(dense(np.eye(2)), batches, **options)
