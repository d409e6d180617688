import tracemalloc

import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.debugger.replay.watching import watch
from graphlab.runtime.inputs import feeds_for, on_host
from tests.debugger.debugged_graphs import (
    collatz,
    conv_block,
    onnx_graph,
    recurrence,
    recurrence_inputs,
    recurrence_states,
)


def test_values_come_in_any_order_without_moving_the_position(backend, rng):
    inputs = recurrence_inputs(rng, 100)
    d, states = gl.debug(recurrence(), inputs), recurrence_states(inputs)
    for index in rng.permutation(100)[:30]:
        np.testing.assert_allclose(d.value("h", index), states[index], atol=1e-5)
        np.testing.assert_allclose(d.value("total"), [states.sum()], rtol=1e-5)
    assert d.position.is_start
    np.testing.assert_array_equal(d.outputs[0], gl.run(recurrence(), inputs)[0])


def test_a_value_that_fusion_swallowed_is_recomputed_and_says_so(backend, rng):
    graph, arrays = conv_block(rng)
    d = gl.debug(graph, {"x": arrays["x"]})
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(arrays["x"], [(0,), (0,), (1,), (1,)]), (3, 3), (2, 3))
    np.testing.assert_allclose(d.value("conv"), np.einsum("nchwij,ocij->nohw", windows, arrays["weight"]), atol=1e-5)
    assert (d.is_recomputed("conv"), d.is_recomputed("sum")) == (backend == "onednn", False)
    np.testing.assert_array_equal(d.outputs[0], gl.run(graph, {"x": arrays["x"]})[0])


def test_an_int8_run_is_the_plain_run(backend, rng):
    graph, arrays = conv_block(rng)
    inputs = {"x": arrays["x"]}
    quantized = gl.quantize(graph, [inputs])
    d = gl.debug(quantized, inputs)
    while d.step():
        d.summary(d.position.node)
    np.testing.assert_array_equal(d.outputs[0], gl.run(quantized, inputs)[0])


def test_dropout_draws_what_the_next_plain_run_does_however_often_it_is_replayed(backend):
    def step(x, h):
        dropped = gl.sym.Dropout(x + h, p=0.5, name="dropped")
        return dropped, dropped

    rows, _ = gl.sym.contrib.foreach(step, gl.sym.var("x"), gl.sym.zeros((64,)))
    symbol, inputs = gl.sym.Dropout(rows, p=0.3), {"x": np.ones((30, 64), np.float32)}
    gl.random.seed(7)
    d = gl.debug(symbol, inputs, training=True, memory_budget=0)
    (plain,) = gl.run(symbol, inputs, training=True)
    backwards = np.array([d.value("dropped", index) for index in reversed(range(30))])[::-1]
    np.testing.assert_array_equal(d.outputs[0], plain)
    np.testing.assert_allclose((backwards / 0.7)[plain != 0], plain[plain != 0], rtol=1e-6)
    execution = d.timeline.execution
    node = d.graph.node("dropped")
    np.testing.assert_array_equal(execution.evaluator(node, d.inputs(node, 9), (9,))[0], backwards[9])


def test_the_debugger_shares_no_memory_with_its_caller(backend, rng):
    inputs = recurrence_inputs(rng)
    d, expected = gl.debug(recurrence(), inputs), recurrence_states(inputs)
    inputs["x"][...] = 0
    for array in (d.value("x"), d.value("h", 2), d.outputs[0], *d.inputs("mixed", 2)):
        array[...] = np.nan
    np.testing.assert_allclose(d.history("h"), expected, atol=1e-6)
    assert np.isfinite(d.outputs[0]).all()


def test_history_has_the_iterations_that_ran(backend):
    history = gl.debug(collatz(), {"numbers": [4, 3]}).history("down")
    assert history.iterations == [(0, 0), (0, 1), (1, 1), (1, 3), (1, 4), (1, 5), (1, 6)]
    assert np.ravel(history).tolist() == history.ranges()["max"].tolist() == [2, 1, 5, 8, 4, 2, 1]


@pytest.mark.parametrize(
    ("node", "iteration", "message"),
    [
        ("running", (), "needs an iteration number for _foreach 'outer'"),
        ("running", 2, "runs 2 times"),
        ("odd", (0, 2), "'inner' runs 2 times"),
        ("up", (0, 0), "was not taken"),
        ("outer", 0, "in no loop"),
        ("running", "one", "a number or a tuple"),
    ],
)
def test_a_value_that_is_never_computed_is_an_error_that_says_why(node, iteration, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.debug(collatz(), {"numbers": [4, 3]}).value(node, iteration)


def test_gradients_inside_a_loop_are_those_of_backpropagation_through_time(backend, rng):
    inputs = recurrence_inputs(rng)
    d = gl.debug(recurrence(), inputs, backward=True, head_gradients=np.array([2.0]))
    states, later = recurrence_states(inputs), 0
    for index in reversed(range(5)):
        np.testing.assert_allclose(d.gradient("h", index), 2 + later, rtol=1e-4)
        mixed = (2 + later) * (1 - states[index] ** 2)
        np.testing.assert_allclose(d.gradient("x")[index], mixed, rtol=1e-3, atol=1e-6)
        later = mixed * inputs["w"]
    np.testing.assert_allclose(d.gradient("h0"), later, rtol=1e-3, atol=1e-6)


def test_values_that_are_one_tensor_have_their_own_gradients(backend):
    x = gl.sym.var("x")
    same, blocked = gl.sym.identity(x, name="same"), gl.sym.BlockGrad(x, name="blocked")
    unused = gl.sym.argmax(gl.sym.exp(x, name="unused"), axis=0)
    total = gl.sym.broadcast_add(x * 2 + same * 3 + blocked * 5 + gl.sym.ones((2,), name="ones") * 7, unused)
    d = gl.debug(total, {"x": [1, 2]}, backward=True)
    assert [d.gradient(name)[0] for name in ("x", "same", "blocked", "ones", "unused")] == [5, 3, 5, 7, 0]


def test_going_backward_too_leaves_the_outputs_as_they_are(backend, rng):
    graph, arrays = conv_block(rng)
    d = gl.debug(graph, {"x": arrays["x"]}, backward=True)
    np.testing.assert_array_equal(d.outputs[0], gl.run(graph, {"x": arrays["x"]})[0])
    np.testing.assert_allclose(d.gradient("beta"), (d.value("relu") > 0).sum((0, 2, 3)))


def test_an_edit_changes_what_follows_and_keeps_what_came_before(backend, rng):
    inputs = recurrence_inputs(rng, 8)
    d = gl.debug(recurrence(), inputs)
    before, plain = np.array(d.history("h")), d.outputs[0]
    edits = {5: np.float32([1, 2, 3]), 2: np.zeros(3, np.float32)}
    for index, array in edits.items():
        d.set_value("h", array, index)
    np.testing.assert_array_equal(d.history("h")[:2], before[:2])
    np.testing.assert_allclose(d.history("h"), recurrence_states(inputs, edits), atol=1e-6)
    np.testing.assert_allclose(d.outputs[0], [recurrence_states(inputs, edits).sum()], rtol=1e-5)
    d.undo()
    d.undo()
    np.testing.assert_array_equal(d.outputs[0], plain)
    with pytest.raises(gl.GraphlabError, match="no edit"):
        d.undo()


@pytest.mark.parametrize("name", ["conv", "weight", "x"])
def test_a_swallowed_value_a_parameter_and_an_input_can_be_edited(backend, rng, name):
    graph, arrays = conv_block(rng)
    d = gl.debug(graph, {"x": arrays["x"]})
    d.set_value(name, 0)
    shift = arrays["beta"] - arrays["gamma"] * arrays["mean"] / np.sqrt(arrays["variance"] + 1e-3)
    np.testing.assert_allclose(d.outputs[0], np.maximum(shift, 0)[:, None, None] + d.value("x"), atol=1e-5)
    assert d.value("x").any() == (name != "x")


def test_an_edit_that_shortens_a_loop_moves_the_position_out_of_it(backend):
    d = gl.debug(collatz(), {"numbers": [3]})
    d.seek("odd", (0, 5))
    d.set_value("up", [2], (0, 0))
    assert (d.position.node.name, d.outputs[1].tolist()) == ("inner", [2])


def test_gradients_follow_an_edit_and_pass_through_it(backend):
    d = gl.debug(gl.sym.square(gl.sym.identity(gl.sym.var("x") * 3, name="a")), {"x": [1]}, backward=True)
    d.set_value("a", [10])
    assert (d.gradient("a")[0], d.gradient("x")[0]) == (20, 60)


@pytest.mark.parametrize(("array", "message"), [(np.zeros(2), r"shape \(3,\)"), ("text", "real numbers")])
def test_an_edit_that_does_not_fit_changes_nothing(rng, array, message):
    d = gl.debug(recurrence(), recurrence_inputs(rng))
    with pytest.raises(gl.GraphlabError, match=message):
        d.set_value("h", array, 0)
    assert not d.edits


def test_values_on_both_sides_of_a_shape_that_depends_on_data(backend):
    graph = onnx_graph(
        """g (float[4] x) => (float y) {
            kept = Relu(x)
            where = NonZero(kept)
            picked = Gather(x, where)
            y = ReduceSum<keepdims = 0>(picked)
        }"""
    )
    d = gl.debug(graph, {"x": [1, -2, 3, -4]}, backward=True)
    assert (d.value("picked").tolist(), d.value("kept").tolist()) == ([[1, 3]], [1, 0, 3, 0])
    d.set_value("kept", [0, 1, 1, 1])
    assert (d.outputs[0], d.gradient("x").tolist()) == (-3, [0, 1, 1, 1])


def test_a_loop_whose_state_grows_can_be_inspected_and_edited(backend):
    graph = onnx_graph(
        """g (float[1] x) => (float[?] y) {
            n = Constant<value = int64 {3}>()
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] s) => (bool going, float[?] longer) {
                going = Identity(c)
                doubled = Add(s, s)
                longer = Concat<axis = 0>(s, doubled)
            }>
        }"""
    )
    d = gl.debug(graph, {"x": [1]})
    assert [array.tolist() for array in d.history("doubled")] == [[2], [2, 4], [2, 4, 4, 8]]
    d.set_value("doubled", [0, 5], 1)
    assert d.outputs[0].tolist() == [1, 2, 0, 5, 2, 4, 0, 10]


def test_a_scans_slices_follow_its_axis_and_direction(backend, rng):
    graph = onnx_graph(
        """g (float[2] start, float[2, 3] x, float[2, 2] w) => (float[2] y) {
            y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                body = b (float[2] s, float[2] column) => (float[2] next) {
                    projected = MatMul(column, w)
                    next = Add(s, projected)
                }>
        }"""
    )
    x, w = rng.normal(size=(2, 3)), rng.normal(size=(2, 2))
    d = gl.debug(graph, {"start": [0, 0], "x": x, "w": w})
    np.testing.assert_allclose(d.history("projected"), x.T[::-1] @ w, atol=1e-5)


def test_a_recording_is_debugged_on_its_own_inputs_and_draws(backend):
    with gl.record() as recording:
        dropped = gl.nd.Dropout(gl.nd.array(np.arange(40), name="x"), p=0.5, mode="always", name="dropped")
        result = gl.nd.sum(dropped)
    d = gl.debug(recording.graph)
    np.testing.assert_array_equal(d.value("dropped"), dropped.asnumpy())
    np.testing.assert_array_equal(d.outputs[0], result.asnumpy())


def test_watching_shows_every_value_in_order(backend, rng):
    graph, inputs = recurrence().graph, recurrence_inputs(rng, 2)
    seen = list(watch(gl.compile(graph), feeds_for(graph, inputs)))
    assert [item.node.name for item in seen] == ["scaled", "mixed", "h"] * 2 + ["loop", "loop", "total"]
    np.testing.assert_allclose(on_host(seen[5].array), recurrence_states(inputs)[1], atol=1e-6)


def test_a_loop_ten_times_the_budget_is_inspected_anywhere_within_it(backend):
    length, width, budget = 10_000, 128, 1_000_000

    def step(x, h):
        return [], gl.sym.sin(gl.sym.broadcast_add(h, x), name="h")

    _, last = gl.sym.contrib.foreach(step, gl.sym.var("x"), gl.sym.var("h0"))
    inputs = {"x": np.linspace(0, 1, length, dtype=np.float32), "h0": np.arange(width, dtype=np.float32)}
    assert 2 * length * width * 4 >= 10 * budget
    states = [inputs["h0"]]
    for x in inputs["x"]:
        states.append(np.sin(states[-1] + x))
    gl.debug(last, inputs).value("h", 0)  # Modules that load on first use are not part of the budget.
    tracemalloc.start()
    try:
        d = gl.debug(last, inputs, memory_budget=budget)
        for index in [9999, 0, 5000, 37, 9998, *range(7000, 6000, -9)]:
            np.testing.assert_allclose(d.value("h", index), states[index + 1], atol=1e-5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget


def test_a_loop_whose_data_and_rows_exceed_the_budget_needs_no_copy_of_them(backend, rng):
    def step(x, h):
        new = gl.sym.tanh(gl.sym.dot(x, gl.sym.var("w"), name="projected") + h)
        return new, new

    rows, _ = gl.sym.contrib.foreach(step, gl.sym.negative(gl.sym.var("x")), gl.sym.zeros((4, 64)))
    inputs = {"x": rng.random((2000, 4, 64), np.float32), "w": rng.random((64, 64), np.float32)}
    budget = inputs["x"].nbytes // 2
    d = gl.debug(rows, inputs, memory_budget=budget)
    tracemalloc.start()
    try:
        d.resume()
        for index in (1999, 3, 1000):
            np.testing.assert_allclose(d.value("projected", index), -inputs["x"][index] @ inputs["w"], rtol=1e-5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < budget


def test_going_back_in_a_long_loop_replays_only_from_a_checkpoint():
    calls = []
    count = gl.register_op("count_calls", lambda context, x: calls.append(1) or x + 1)
    _, last = gl.sym.contrib.foreach(lambda _, h: ([], count(h, name="h")), gl.sym.var("x"), gl.sym.zeros((1,)))
    d = gl.debug(last, {"x": np.zeros(2000)})
    d.resume()
    assert (d.value("h", 1500)[0], d.value("h", 700)[0]) == (1501, 701)
    assert len(calls) < 2100


@pytest.mark.parametrize("condition", ["Identity(c)", "Less(i, n)"])
def test_an_edit_that_stops_a_loop_is_obeyed_or_refused(backend, condition):
    graph = onnx_graph(
        f"""model (float[1] x, int64 n) => (float[1] y) {{
            t = Constant<value=bool{{1}}>()
            y = Loop(n, t, x) <body = step (int64 i, bool c, float[1] h) => (bool more, float[1] twice) {{
                more = {condition}
                twice = Add(h, h)
            }}>
        }}"""
    )
    d = gl.debug(graph, {"x": [1], "n": 6})
    if condition == "Identity(c)":
        with pytest.raises(gl.GraphlabError, match="set its trip count"):
            d.set_value("more", False, 2)
        d.set_value("n", 3)
    else:
        d.set_value("more", False, 2)
    assert d.outputs[0] == 2**3


def test_a_slice_that_a_branch_also_reads_has_one_name(backend):
    text = """<ir_version: 8, opset_import: ["": 17]> g (float[3] xs, bool c) => (float[3] ys) {
        ys = Scan <num_scan_inputs = 1, body = b (float x) => (float y) {
            y = If <then_branch = t () => (float p) { p = Neg(x) }, else_branch = e () => (float q) { q = Abs(x) }> (c)
        }> (xs)
    }"""
    debugger = gl.debug(gl.load(onnx.parser.parse_model(text)), {"xs": [1, 2, 3], "c": True})
    debugger.set_value("x", 9, 1)
    assert debugger.outputs[0].tolist() == [-1, -9, -3]
