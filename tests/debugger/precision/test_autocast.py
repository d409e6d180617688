import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import graphlab as gl
from graphlab.views.catalogue import view_of
from graphlab.views.view import Settings
from graphlab.widgets.subject import LazySubject
from tests.onnx_nodes import floats
from tests.onnx_text import graph_from

sym = gl.sym
CASTS = ("Cast", "astype")


def narrow(graph):
    """The nodes that give 16 bits, casts aside."""
    nodes = (node for node in graph.walk() if node.op not in CASTS and not node.bodies)
    return {node.name for node in nodes if node.outputs[0].dtype in (np.float16, ml_dtypes.bfloat16)}


def casts(graph):
    return [node.name for node in graph.walk() if node.op in CASTS]


def error(expected, found):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def error_of(copy, graph, inputs):
    return max(map(error, gl.run(graph, inputs), gl.run(copy, inputs)))


def by_onnxruntime(graph, inputs, folder):
    graph.save(path := folder / "half.onnx")
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path).run(None, inputs)


def perceptron():
    text = "(float[n, 16] x) => (float[n, 8] y) { h = MatMul(x, w) r = Relu(h) t = Identity(r) y = MatMul(t, v) }"
    return graph_from(text, w=floats(16, 32), v=floats(32, 8))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_healthy_graph_is_all_in_16_bits_between_two_casts(dtype, backend):
    graph, x = perceptron(), floats(4, 16)
    half = gl.autocast(graph, iter([{"x": x}]), dtype)
    assert (narrow(half), len(casts(half)), half.inputs, half.outputs) == ({"h", "r", "t", "y"}, 2, ["x"], ["y"])
    assert {name: str(array.dtype) for name, array in half.params.items()} == {"w": dtype, "v": dtype}

    def rounded(array):
        return array.astype(dtype).astype(float)

    expected = rounded(np.maximum(rounded(rounded(x) @ rounded(floats(16, 32))), 0) @ rounded(floats(32, 8)))
    (found,) = gl.run(half, [x])
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=ml_dtypes.finfo(dtype).eps)
    assert f"error is {error_of(half, graph, [x]):.3g} on the worst batch" in half.notes[1]


NORM = """(float[2, 4] x) => (float[2, 4] y) {
    h = MatMul(x, w) square = Mul(h, h) mean = ReduceMean(square) root = Sqrt(mean) unit = Div(h, root)
    y = MatMul(unit, w)
}"""


def test_what_overflows_stays_with_its_readers_and_nothing_is_cast_down_between_them(backend, tmp_path):
    graph, inputs = graph_from(NORM, w=floats(4, 4)), {"x": floats(2, 4) * 500}
    half = gl.autocast(graph, [{"x": floats(2, 4)}, inputs])
    assert narrow(half) == {"h", "unit", "y"}
    assert len(casts(half)) == 4
    assert any("'root' was left in float: it reads 'mean'" in note for note in half.notes)
    assert error_of(half, graph, inputs) < 2e-3
    assert error(gl.run(graph, inputs)[0], by_onnxruntime(half, inputs, tmp_path)[0]) < 2e-3
    assert narrow(gl.autocast(graph, [inputs], "bfloat16", 0.05)) == {"h", "square", "mean", "root", "unit", "y"}


def test_the_search_spares_only_the_nodes_that_do_the_harm(backend):
    text = """(float[8, 16] x) => (float[8, 16] y) {
        a = MatMul(x, w) b = Tanh(a) lifted = Add(b, offset) lowered = Sub(lifted, offset) c = MatMul(lowered, w)
        y = Tanh(c)
    }"""
    graph, inputs = graph_from(text, w=floats(16, 16) / 4, offset=1000), [floats(8, 16)]
    half = gl.autocast(graph, [inputs])
    assert narrow(half) == {"a", "b", "c", "y"}
    assert error_of(half, graph, inputs) < 0.01 < error_of(gl.autocast(graph, [inputs], max_error=1), graph, inputs)
    assert sum("spared to meet max_error" in note for note in half.notes) == 2


def test_a_budget_that_cannot_be_met_is_said_plainly():
    graph, inputs = perceptron(), [floats(4, 16)]
    with pytest.warns(UserWarning, match="cannot be met") as caught:
        half = gl.autocast(graph, [inputs], max_error=1e-6)
    assert caught[0].filename == __file__
    assert "max_error=1e-06 cannot be met in float16" in half.notes[1]
    assert not casts(half) and error_of(half, graph, inputs) == 0


def test_a_metric_of_ones_own_decides():
    half = gl.autocast(perceptron(), [[floats(4, 16)]], max_error=0, metric=lambda a, b: (a[0] * b[0] < 0).mean())
    assert len(narrow(half)) == 4


def test_a_mask_is_safe_though_calibration_saw_no_padding(backend):
    text = """(float[2, 4] x, float[2, 4] padding) => (float[2, 4] y) {
        scores = MatMul(x, w) mask = Mul(padding, lowest) masked = Add(scores, mask) p = Softmax(masked)
        y = MatMul(p, w)
    }"""
    graph = graph_from(text, w=floats(4, 4), lowest=np.finfo(np.float32).min)
    half = gl.autocast(graph, [[floats(2, 4), np.zeros((2, 4))]])
    assert narrow(half) == {"scores", "y"}
    assert error_of(half, graph, [floats(2, 4), [[0, 0, 1, 1], [1, 1, 1, 1]]]) < 2e-3


def test_positions_stay_exact_though_calibration_saw_only_short_texts():
    text = """(int64[n, 1] positions, float[n, 4] x) => (float[n, 4] y) {
        real = Cast<to = 1>(positions) angles = Mul(real, rates) cosines = Cos(angles) y = Mul(x, cosines)
    }"""
    graph = graph_from(text, rates=[1, 0.3, 0.1, 0.03])
    half = gl.autocast(graph, [[np.arange(8)[:, None], floats(8, 4)]])
    assert narrow(half) == {"y"}
    assert error_of(half, graph, [np.arange(4096)[:, None], floats(4096, 4)]) < 1e-3


def test_an_epsilon_does_not_become_zero():
    text = "(float[2] x) => (float[2] y) { square = Mul(x, x) safe = Add(square, tiny) r = Sqrt(safe) y = Div(x, r) }"
    half = gl.autocast(graph_from(text, tiny=1e-12), [[[1, 2]]])
    assert "safe" in narrow(half) and gl.run(half, [[0, 2]])[0].tolist() == [0, 1]


def test_indices_that_are_floats_are_not_rounded():
    table = floats(5000, 4)
    weight = gl.nd.array(table)
    graph = gl.trace(lambda ids: gl.nd.Embedding(ids, weight, input_dim=5000, output_dim=4), gl.nd.ones(2))
    half = gl.autocast(graph, [[[1, 2]]])
    np.testing.assert_array_equal(gl.run(half, [[3001, 4999]])[0], table[[3001, 4999]].astype(np.float16))


def test_what_onnx_wants_in_float32_stays_so(tmp_path):
    text = """(float[1, 2, 3, 3] x) => (float[1, 2, 6, 6] y) {
        h = Conv(x, w) y = Resize<mode = "linear">(h, , scales)
    }"""
    graph, inputs = graph_from(text, w=floats(2, 2, 1, 1), scales=[1, 1, 2, 2]), {"x": floats(1, 2, 3, 3)}
    half = gl.autocast(graph, [inputs])
    assert narrow(half) == {"h", "y"} and half.params["scales"].dtype == np.float32
    assert error(gl.run(graph, inputs)[0], by_onnxruntime(half, inputs, tmp_path)[0]) < 2e-3
    gl.autocast(graph, [inputs], "bfloat16").save(tmp_path / "brain.onnx")
    onnx.checker.check_model(tmp_path / "brain.onnx", full_check=True)
    assert error_of(gl.load(tmp_path / "brain.onnx"), graph, inputs) < 0.01


def test_a_loop_holds_no_cast(backend, tmp_path):
    text = """(float[5, 2, 8] xs, float[2, 8] start) => (float[2, 8] last, float[5, 2, 8] ys) {
        last, ys = Scan<num_scan_inputs = 1,
                        body = step (float[2, 8] h, float[2, 8] x) => (float[2, 8] next, float[2, 8] y) {
            [product] p = MatMul(h, w) [sum] s = Add(p, x) [next] next = Tanh(s) [y] y = Neg(next)
        }>(start, xs)
    }"""
    graph, inputs = graph_from(text, w=floats(8, 8) / 3), {"xs": floats(5, 2, 8), "start": floats(2, 8)}
    half = gl.autocast(graph, [inputs])
    assert narrow(half) == {"product", "sum", "next", "y"} and half.params["w"].dtype == np.float16
    assert not casts(half.find(op="Scan")[0].bodies[0].graph)
    assert error_of(half, graph, inputs) < 3e-3
    assert max(map(error, gl.run(graph, inputs), by_onnxruntime(half, inputs, tmp_path))) < 3e-3


def test_a_total_that_would_stall_is_carried_in_float32(backend):
    def step(row, total):
        return [], sym.elemwise_add(total, sym.tanh(row, name="term"), name="total")

    graph = sym.contrib.foreach(step, sym.var("x", shape=(600, 2)), sym.var("start", shape=(2,)))[1].graph
    inputs = {"x": np.full((600, 2), 0.1, "f"), "start": np.full(2, 300, "f")}
    half = gl.autocast(graph, [inputs])
    assert narrow(half) == {"term"}
    assert len(casts(half.nodes[-1].bodies[0].graph)) == 1
    assert error_of(half, graph, inputs) < 1e-3


def test_a_branch_that_no_batch_took_stays_in_float32():
    x = sym.var("x", shape=(2,))
    y = sym.contrib.cond(x.sum() > 0, lambda: sym.tanh(x, name="taken"), lambda: sym.square(x, name="other"))
    half = gl.autocast(y, [{"x": [1, 2]}])
    assert "taken" in narrow(half) and "other" not in narrow(half)
    assert gl.run(half, {"x": [-300, -400]})[0].tolist() == [90_000, 160_000]


def test_a_weight_that_both_types_read_is_stored_once():
    graph = graph_from("(float[2, 16] x) => (float[2, 16] y) { h = MatMul(x, w) y = MatMul(h, w) }", w=floats(16, 16))
    half = gl.autocast(graph, [[floats(2, 16)]], exclude="y")
    assert narrow(half) == {"h"} and [array.dtype for array in half.params.values()] == [np.float32]
    assert "MatMul 'y' was left in float: it is excluded." in half.notes


def test_the_unsafe_rows_of_ranges_serve_as_exclusions():
    graph, batches = graph_from(NORM, w=floats(4, 4) / 1000), [{"x": floats(2, 4) * 5e5}]
    half = gl.autocast(graph, batches, exclude=gl.ranges(graph, batches).unsafe())
    assert "MatMul 'h' was left in float: it is excluded." in half.notes


def test_compare_matches_the_copy_node_for_node(backend):
    graph, inputs = perceptron(), [floats(4, 16)]
    comparison = gl.compare(graph, inputs, gl.autocast(graph, [inputs]))
    assert comparison.ok and [row.node.name for row in comparison.rows] == ["h", "r", "t", "y"]


def test_an_mxnet_graph_is_saved_in_its_own_format(tmp_path):
    weight = gl.nd.array(floats(3, 4))
    graph = gl.trace(lambda x: gl.nd.FullyConnected(x, weight, num_hidden=3, no_bias=True).tanh(), gl.nd.ones((2, 4)))
    half, inputs = gl.autocast(graph, [[floats(2, 4)]]), [floats(2, 4)]
    for name in ("half-symbol.json", "half.graphlab"):
        half.save(tmp_path / name)
        np.testing.assert_array_equal(gl.run(gl.load(tmp_path / name), inputs), gl.run(half, inputs))


def test_bad_arguments_are_explained():
    graph, batches = perceptron(), [[floats(4, 16)]]
    with pytest.raises(gl.GraphlabError, match="'float16' or 'bfloat16', not 'int8'"):
        gl.autocast(graph, batches, "int8")
    with pytest.raises(gl.GraphlabError, match="max_error must be"):
        gl.autocast(graph, batches, max_error=-1)
    with pytest.raises(gl.GraphlabError, match="no batches"):
        gl.autocast(graph, [])


def test_the_picture_shows_the_trade_and_each_nodes_type():
    text = "(float[8] x) => (float[8] y) { a = Tanh(x) up = Add(a, offset) down = Sub(up, offset) y = Tanh(down) }"
    half = gl.autocast(graph_from(text, offset=1000), [[floats(8)]])
    assert gl.show(half).view == "precision"
    view = view_of(LazySubject(half), Settings("precision"))
    badges = {node.name: badge for node, badge in view.overlay.badges.items()}
    assert badges == {"a": "float16", "up": "float32", "down": "float32", "y": "float16"}
    assert all(text in view.regions["panel"] for text in ("within max_error=0.01", "0 spared: ", "2 spared: "))


def test_a_traced_graph_is_saved_with_casts_only_at_its_ends(tmp_path):
    w, x = floats(16, 16) / 4, floats(8, 16)

    def model(x):
        return np.tanh(np.maximum(x @ w, 0) @ w.T * 0.1).mean(0) + 1

    (found,) = by_onnxruntime(gl.autocast(gl.trace(model, x), [[x]]), {"x": x}, tmp_path)
    assert [node.op_type for node in onnx.load(tmp_path / "half.onnx").graph.node].count("Cast") == 2
    assert 0 < error(model(x), found) < 2e-3


@pytest.mark.parametrize("model", [lambda x: gl.nd.softmax(x, temperature=1e5), lambda x: gl.nd.norm(x)])
def test_a_saved_node_keeps_its_casts_where_float16_would_spoil_its_steps(model, tmp_path):
    x = np.array([1000, 1001, 40_000], np.float16)
    (found,) = by_onnxruntime(gl.trace(model, gl.nd.array(x, dtype="float16")), {"x": x}, tmp_path)
    np.testing.assert_allclose(found, model(gl.nd.array(x, dtype="float64")).asnumpy(), rtol=1e-3, atol=6e-8)


@pytest.mark.parametrize("product", [np.matmul, np.dot, np.inner, lambda a, b: np.einsum("ij,jk", a, b)])
def test_numpys_products_become_bfloat16(product):
    w, x = floats(16, 16), floats(8, 16)
    half = gl.autocast(gl.trace(lambda x: product(x, w), x), [[x]], "bfloat16")
    assert half.notes[0] == "1 of 1 node that computes in float32 became bfloat16."
    assert 1e-4 < error(product(x, w), gl.run(half, [x])[0]) < 0.01


def test_bfloat16_is_saved_though_the_shapes_of_the_inputs_are_open(tmp_path):
    graph = sym.Convolution(sym.var("data"), sym.var("w"), num_filter=2, kernel=(3, 3), no_bias=True)
    inputs = {"data": floats(1, 3, 5, 5), "w": floats(2, 3, 3, 3)}
    gl.autocast(graph, [inputs], "bfloat16").save(path := tmp_path / "half.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert 0 < error(gl.run(graph, inputs)[0], gl.run(gl.load(path), inputs)[0]) < 0.01


@pytest.mark.parametrize("search", [gl.autocast, gl.quantize])
def test_a_budget_is_not_met_by_having_nothing_to_measure(search):
    with pytest.raises(gl.GraphlabError, match="no batch gives a finite output"):
        search(perceptron(), [[floats(0, 16)]], max_error=0.01)
    with pytest.raises(gl.GraphlabError, match=r"NaN|finite"):
        search(perceptron(), [[floats(4, 16) * np.nan]], max_error=0.01)


def _softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("model", "array"),
    [
        (lambda x, keep: x * keep / np.sqrt((x * x * keep).mean(-1, keepdims=True) + 1e-12), np.asarray),
        (lambda x, keep: x * keep / np.maximum(keep.sum(-1, keepdims=True), 1e-9), np.asarray),
        (lambda x, keep: _softmax(np.where(keep > 0, x, -1e9)), np.asarray),
        (lambda x, keep: _softmax(x * keep + (1 - keep) * -1e9), np.asarray),
        (lambda x, keep: gl.nd.softmax(x * keep + (1 - keep) * -1e9), gl.nd.array),
        (lambda x, keep: gl.nd.broadcast_div(x * keep, keep.sum(-1, keepdims=True) + 1e-12), gl.nd.array),
    ],
)
def test_epsilons_and_masks_that_are_plain_numbers_survive_a_row_of_padding(model, array):
    x, keep = floats(2, 8), np.ones((2, 8), np.float32)
    graph = gl.trace(model, array(x), array(keep))
    half = gl.autocast(graph, [[x, keep]])
    assert narrow(half) and error_of(half, graph, [x, keep * [[1], [0]]]) < 0.01
