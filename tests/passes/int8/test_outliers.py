"""What quantization does by default about outliers, residuals and CPUs without VNNI."""

import numpy as np
import pytest

import graphlab as gl
from tests.onnx_text import graph_from
from tests.passes.int8.test_quantize import dense, error, reads_8_bits

LOUD = np.float32([500] + [1] * 15)


@pytest.mark.parametrize(
    ("layer", "shape", "axis", "weight_shape", "weight_axis"),
    [
        ("MatMul(x, w)", (4, 16, 16), 2, (16, 16), 0),
        ("MatMul(x, w)", (4, 64, 16), 2, (4, 16, 16), 1),
        ("MatMul(w, x)", (16, 64), 0, (16, 16), 1),
        ("Gemm<transA=1, transB=1>(x, w)", (16, 64), 0, (16, 16), 1),
        ("Conv(x, w)", (2, 16, 6, 6), 1, (16, 16, 3, 3), 1),
        ("Conv<group=16>(x, w)", (2, 16, 6, 6), 1, (16, 1, 3, 3), 0),
    ],
)
def test_an_outlier_channel_costs_the_others_little(
    backend, rng, tmp_path, layer, shape, axis, weight_shape, weight_axis
):
    def along(axis, shape):
        return LOUD.reshape(-1, *[1] * (len(shape) - axis - 1))

    weight = rng.normal(size=weight_shape) / along(weight_axis, weight_shape)
    graph = graph_from(f"(float{list(shape)} x) => (y) {{ y = {layer} }}", w=weight)
    unseen, *batches = ([(rng.normal(size=shape) * along(axis, shape)).astype("f")] for _ in range(5))
    int8 = gl.quantize(graph, batches)
    assert reads_8_bits(int8.node("y")) == [True, True] and error(graph, int8, unseen) < 0.04
    int8.save(tmp_path / "m.onnx")
    assert gl.compare(tmp_path / "m.onnx", unseen, against="onnxruntime").ok


def test_layers_that_share_data_or_a_weight_hold_each_once(rng):
    graph = graph_from(
        "(float[N, 16] x, float[N, 16] z) => (a, b, c) { a = MatMul(x, u)  b = MatMul(x, v)  c = MatMul(z, v) }",
        **{name: rng.normal(size=(16, 16)) / LOUD[:, None] for name in "uv"},
    )
    batches = [list(rng.normal(size=(2, 64, 16)) * LOUD) for _ in range(2)]
    int8 = gl.quantize(graph, batches)
    assert len(int8.find(op="QuantizeLinear")) == sum(array.ndim == 2 for array in int8.params.values()) == 2
    for expected, found in zip(gl.run(graph, batches[0]), gl.run(int8, batches[0]), strict=True):
        assert np.linalg.norm(found - expected) < 0.04 * np.linalg.norm(expected)


def test_a_weight_that_is_also_read_transposed_is_scaled_for_each_reader(rng):
    graph = graph_from(
        "(float[N, 16] x) => (y) { a = MatMul(x, w)  y = Gemm<transB=1>(a, w) }",
        w=rng.normal(size=(16, 16)) / LOUD[:, None],
    )
    assert error(graph, gl.quantize(graph, [inputs := [rng.normal(size=(64, 16)) * LOUD]]), inputs) < 0.04


@pytest.mark.parametrize("shape", [(3, 16, 4), (16, 0)])
def test_a_stack_of_weights_or_an_empty_one_runs_on_onnxruntime(rng, shape):
    graph = graph_from("(float[3, 5, 16] x) => (y, z) { y = MatMul(x, w)  z = Relu(x) }", w=rng.normal(size=shape))
    int8 = gl.quantize(graph, [inputs := [rng.normal(size=(3, 5, 16))]])
    assert gl.compare(int8, inputs, against="onnxruntime").ok


def test_compare_takes_the_scaling_of_channels_for_no_error(rng):
    graph = graph_from(
        "(float[N, 16] x) => (y) { h = Mul(x, loud)  t = Transpose(w)  y = MatMul(h, t) }",
        loud=LOUD,
        w=rng.normal(size=(16, 16)) / LOUD,
    )
    int8 = gl.quantize(graph, [inputs := [rng.normal(size=(64, 16))]])
    comparison = gl.compare(graph, inputs, against=int8)
    assert "Outlier channels" in int8.notes[2] and not comparison.rewired
    assert 0 < max(row.harm for row in comparison.culprits) < 0.04


def test_channels_that_are_large_by_chance_do_not_narrow_the_range(rng):
    def batch():
        rows = rng.random((4, 256))
        rows[range(4), rng.choice(256, 4)] = 40
        return [rows]

    graph = dense(rng.normal(size=(256, 8)))
    assert error(graph, gl.quantize(graph, [batch(), batch()]), batch()) < 0.05


def test_data_that_no_range_suits_is_read_in_float(backend, rng):
    graph, x = dense(rng.normal(size=(16, 16))), rng.normal(size=(64, 16)).astype("f")
    x[0] *= 1e4
    int8 = gl.quantize(graph, [[x]])
    assert reads_8_bits(int8.node("y")) == [False, True] and "reads its data in float" in int8.notes[-1]
    assert error(graph, int8, [x[1:]]) < 0.03


@pytest.mark.parametrize("product", ["MatMul", "Conv"])
def test_a_stream_that_layers_only_add_to_is_not_rounded(rng, product):
    blocks = "".join(f"n{i} = Tanh(x{i})  p{i} = {product}(n{i}, w)  x{i + 1} = Add(x{i}, p{i})  " for i in range(3))
    weight = rng.normal(size=(8, 8, 1) if product == "Conv" else (8, 8))
    graph = graph_from(f"(float[8, 8, 8] x0) => (x3) {{ {blocks} }}", w=weight)
    int8 = gl.quantize(graph, [[rng.normal(size=(8, 8, 8))]])
    assert [node.inputs[0].name for node in int8.find(op="QuantizeLinear")] == ["n0", "n1", "n2"]


def test_rounding_the_weights_does_not_shift_the_results(rng):
    means, weight = rng.normal(size=256), rng.normal(size=(256, 16))
    x = (means + rng.normal(size=(500, 256)) / 2).astype("f")
    int8 = gl.quantize(dense(weight), [[x]], weight_bits=7)
    scale = int8.params["w_scale"]
    ours, nearest = (
        x.mean(0) @ (levels * scale - weight) for levels in (int8.params["w_quantized"], np.rint(weight / scale))
    )
    assert np.abs(ours).mean() < np.abs(nearest).mean() / 5


def test_one_sided_data_uses_every_level(rng):
    int8 = gl.quantize(dense(np.eye(2)), [[np.float32([[-1, 50], [50, -1]])]])
    assert (int8.params["x_scale"], int8.params["x_zero_point"]) == (np.float32(0.2), 5)


@pytest.mark.parametrize(("layer", "shape"), [("MatMul", (64, 16)), ("Conv", (16, 3, 3, 3)), ("Conv", (16, 8, 3, 3))])
def test_default_weights_never_saturate_in_onnxruntime(backend, rng, tmp_path, layer, shape):
    """Without VNNI, two products are added in 16 bits. Data near the top of its range makes those sums large."""
    from onnxruntime import InferenceSession

    size = (4, 64) if layer == "MatMul" else (1, shape[1], 8, 8)
    weights = {"w": rng.uniform(-1, 1, shape), "v": np.eye(16).reshape(16, 16, *[1] * (len(shape) - 2))}
    graph = graph_from(f"(float{list(size)} x) => (y) {{ h = {layer}(x, w)  y = {layer}(h, v) }}", **weights)
    inputs = {"x": rng.uniform(0.9, 1, size).astype("f")}
    int8 = gl.quantize(graph, [inputs])
    int8.save(tmp_path / "m.onnx")
    expected, found = gl.run(int8, inputs)[0], InferenceSession(tmp_path / "m.onnx").run(None, inputs)[0]
    assert np.linalg.norm(found - expected) < 0.01 * np.linalg.norm(expected)
    assert backend != "numpy" or np.abs(int8.params["w_quantized"]).max() > 63
