"""float16 and bfloat16: stored in 16 bits, computed in float32, and rounded after each of the user's nodes."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import graphlab as gl
from graphlab import nd
from graphlab.debugger.replay.watching import watch
from graphlab.runtime.inputs import on_host
from tests.onnx_nodes import parse

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
halves = pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)


def model(text, dtype):
    return gl.load(parse(text.replace("half", str(dtype))))


def normal(dtype, *shapes):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def assert_rounded_once(found, exact):
    """No further from the exact result than half a step of its type, and a little for float32's own error."""
    step = 2.0 ** np.floor(np.log2(np.abs(exact) + 1e-30)) * float(ml_dtypes.finfo(found.dtype).eps)
    assert (np.abs(found.astype(float) - exact) <= step / 2 + 1e-5).all()


@halves
def test_a_node_of_several_core_operators_is_rounded_once(dtype, backend):
    graph = model("g (half[8, 64] a, half[64, 8] b, half[8] c) => (half[8, 8] y) { y = Gemm(a, b, c) }", dtype)
    inputs = normal(dtype, (8, 64), (64, 8), 8)
    (y,), (a, b, c) = gl.run(graph, inputs, backend=backend), (x.astype(float) for x in inputs)
    assert y.dtype == dtype
    assert_rounded_once(y, a @ b + c)


@halves
def test_every_node_is_rounded(dtype, backend):
    graph = model("g (half[64] a, half[64] b) => (half[64] y) { s = Add(a, b) p = Mul(s, b) y = Sub(p, a) }", dtype)
    a, b = normal(dtype, 64, 64)
    np.testing.assert_array_equal(gl.run(graph, [a, b], backend=backend)[0], (a + b) * b - a, strict=True)


def test_an_overflow_shows_between_nodes_and_not_inside_one(backend):
    graph = model(
        """g (half[2] x) => (half[1] whole, half[1] apart) {
            whole = ReduceL2(x)
            squares = Mul(x, x) total = ReduceSum(squares) apart = Sqrt(total)
        }""",
        "float16",
    )
    assert [y.item() for y in gl.run(graph, [[300, 400]], backend=backend)] == [500, np.inf]


def test_batch_norm_does_not_hide_the_overflow_of_its_convolution(backend):
    graph = model(
        """g (float[1, 1, 1, 1] x) => (half[1, 1, 1, 1] y)
        <float[1, 1, 1, 1] weight = {300}, float[1] one = {1}, float[1] zero = {0}, float[1] spread = {1e4}> {
            narrow = Cast<to = 10>(x) w = Cast<to = 10>(weight)
            [conv] h = Conv(narrow, w)
            y = BatchNormalization(h, one, zero, zero, spread)
        }""",
        "float16",
    )
    plan = gl.compile(graph, backend=backend)
    assert plan([[[[[100]]]]])[0].item() == 300
    assert plan([[[[[300]]]]])[0].item() == np.inf
    assert gl.find_nan(plan, [[[[[300]]]]]).node.name == "conv"


def test_an_epsilon_too_small_for_float16_still_counts():
    zeros = nd.zeros((2, 3), dtype="float16")
    assert not nd.L2Normalization(zeros, eps=1e-10).asnumpy().any()


@halves
def test_a_loop_rounds_its_state_in_every_iteration(dtype, backend):
    graph = model(
        """g (half start, half[3000] rows) => (half end) {
            end = Scan<num_scan_inputs = 1, body = step (half s, half row) => (half next) { next = Add(s, row) }>(
                start, rows)
        }""",
        dtype,
    )
    stalls_at = 2 / float(ml_dtypes.finfo(dtype).eps)
    assert float(gl.run(graph, [0, np.ones(3000)], backend=backend)[0]) == stalls_at


@halves
def test_imperative_arrays_and_their_gradients(dtype):
    given = normal(dtype, (4, 16), (3, 16), 3)
    arrays = x, weight, bias = [nd.array(array, dtype=dtype.name) for array in given]
    for array in arrays:
        array.attach_grad()
    with gl.autograd.record():
        y = nd.FullyConnected(x, weight, bias, num_hidden=3)
        loss = (y * 0.5).sum()
    loss.backward()
    a, w, b = (array.astype(float) for array in given)
    assert loss.dtype == x.grad.dtype == dtype
    assert_rounded_once(y.asnumpy(), a @ w.T + b)
    assert_rounded_once(x.grad.asnumpy(), np.full((4, 3), 0.5) @ w)
    assert_rounded_once(weight.grad.asnumpy(), np.full((3, 4), 0.5) @ a)


@halves
def test_numpy_code_gives_what_numpy_does(dtype, backend):
    def function(x, y):
        return np.where(x > 0.1, np.maximum(x * 2.5, y), 0.3) + np.sqrt(np.abs(y))

    inputs = normal(dtype, (4, 5), (4, 5))
    graph = gl.trace(lambda x, y: function(x, y), *inputs)
    found = gl.run(graph, inputs, backend=backend)[0]
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype(float), function(*inputs).astype(float), rtol=ml_dtypes.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["m.graphlab", "m.onnx", "m-symbol.json"])
def test_a_bfloat16_graph_is_saved_whole(name, tmp_path):
    given, weight = normal(BFLOAT16, (4, 16), (3, 16))
    w = nd.array(weight, dtype="bfloat16")
    graph = gl.trace(lambda x: nd.tanh(nd.dot(x, w, transpose_b=True)), nd.array(given, dtype="bfloat16"))
    graph.save(tmp_path / name)
    np.testing.assert_array_equal(gl.run(gl.load(tmp_path / name), [given])[0], gl.run(graph, [given])[0], strict=True)


@halves
def test_the_debugger_shows_the_values_of_the_plan_in_their_own_type(dtype, backend):
    graph = model(
        """g (half[8, 64] a, half[64, 64] b) => (half[8, 64] y) {
            [first] h = MatMul(a, b) [act] r = Relu(h) [second] s = MatMul(r, b) y = Add(s, a)
        }""",
        dtype,
    )
    inputs = a, b = normal(dtype, (8, 64), (64, 64))
    plan = gl.compile(graph, backend=backend)
    debugger = gl.debug(plan, inputs)
    first, act, second = map(debugger.value, ("first", "act", "second"))
    assert first.dtype == act.dtype == second.dtype == dtype
    assert_rounded_once(first, a.astype(float) @ b.astype(float))
    np.testing.assert_array_equal(act, np.maximum(first, 0))
    np.testing.assert_array_equal(second + a, plan(inputs)[0])
    assert gl.compare(plan, inputs, "numpy").ok
    assert not gl.find_nan(plan, inputs)
    assert gl.ranges(graph, [inputs]).unsafe("bfloat16") == []


def test_the_name_bfloat16_needs_no_import():
    code = "import graphlab as gl; print((gl.nd.ones(2, dtype='bfloat16') * 257).asnumpy().astype(int))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[256 256]"


@halves
def test_the_gpu_rounds_where_numpy_does(dtype, gpu):
    graph = model(
        """g (half[2, 3, 5, 5] x, half[4, 3, 3, 3] w, half[4] b) => (half[2, 72] y) {
            h = Conv(x, w, b) r = Relu(h) both = Concat<axis = 1>(r, h) flat = Flatten(both) y = Softmax(flat)
        }""",
        dtype,
    )
    inputs = normal(dtype, (2, 3, 5, 5), (4, 3, 3, 3), 4)
    found, expected = (gl.run(graph, inputs, backend=name)[0] for name in ("cupy", "numpy"))
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype(float), expected.astype(float), ml_dtypes.finfo(dtype).eps, 1e-6)


@halves
def test_a_value_that_is_stored_only_in_float32_is_read_and_not_recomputed(dtype, backend):
    graph = model(
        """g (half[1, 16, 9, 9] x, half[16, 16, 3, 3] w) => (half[1, 16, 3, 3] y) {
            [first] a = Conv(x, w) [act] b = Relu(a) [second] c = Conv(b, w) [again] d = Tanh(c) y = Conv(d, w)
        }""",
        dtype,
    )
    inputs = normal(dtype, (1, 16, 9, 9), (16, 16, 3, 3))
    seen = list(watch(gl.compile(graph, backend=backend), dict(zip(graph.input_values, inputs, strict=True))))
    assert [(each.array.dtype, each.recomputed) for each in seen] == [(dtype, False)] * 5
    np.testing.assert_array_equal(on_host(seen[1].array), np.maximum(on_host(seen[0].array), 0))


def test_an_overflow_inside_a_fused_step_is_found(backend):
    graph = model(
        """g (half[1, 64] x, half[64, 64] w) => (half[1, 64] y) {
            [product] h = MatMul(x, w) y = Div(x, h)
        }""",
        "float16",
    )
    inputs = [np.full((1, 64), 100), np.full((64, 64), 100)]
    plan = gl.compile(graph, backend=backend)
    assert not plan(inputs)[0].any()
    assert gl.find_nan(plan, inputs).node.name == "product"
