import inspect

import numpy as np
import pytest

import graphlab as gl
from graphlab import nd
from tests.frontend import modes

every_mode = pytest.mark.parametrize("mode", modes.MODES)
DATA = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
START = np.array([1, -1], np.float32)


@every_mode
def test_foreach_gives_running_sums_and_their_gradients(mode, backend):
    outputs, gradients = mode(lambda F, x, s: F.contrib.foreach(lambda r, t: (r + t, r + t), x, s), [DATA, START])
    modes.assert_close(outputs, [DATA.cumsum(0) + START, DATA.sum(0) + START])
    modes.assert_close(gradients, [[[4, 4], [3, 3], [2, 2]], [4, 4]])


@every_mode
def test_a_body_may_return_its_input_repeat_an_output_and_swap_states(mode):
    def program(F, x, s):
        rows, states = F.contrib.foreach(lambda r, t: ([r, t[0], t[0]], [t[1], t[0]]), x, [s, s * 2])
        return [*rows, *states]

    outputs, gradients = mode(program, [DATA, START])
    alternating = np.outer([1, 2, 1], START)
    modes.assert_close(outputs, [DATA, alternating, alternating, START * 2, START])
    modes.assert_close(gradients, [np.ones((3, 2)), [11, 11]])


@every_mode
def test_foreach_takes_unused_data_no_outputs_no_states_and_vectors(mode):
    def program(F, x, s):
        nothing, doubled = F.contrib.foreach(lambda r, t: ([], t * 2), x, s)
        squares, stateless = F.contrib.foreach(lambda r, t: (r * r, []), s, [])
        assert nothing == stateless == []
        return doubled, squares

    outputs, gradients = mode(program, [DATA, START])
    modes.assert_close(outputs, [START * 8, [[1], [1]]])
    modes.assert_close(gradients, [np.zeros((3, 2)), 8 + 2 * START])


@every_mode
def test_loops_of_no_iterations_keep_their_shapes(mode):
    def program(F, x, s):
        rows, first = F.contrib.foreach(lambda r, t: (r + t, t * 2), x, s)
        steps, (second,) = F.contrib.while_loop(lambda t: t.sum() > 5, lambda t: (t, [t * 2]), [s], max_iterations=2)
        return rows, first, steps, second

    outputs, gradients = mode(program, [DATA[:0], START])
    modes.assert_close(outputs, [np.zeros((0, 2)), START, np.zeros((2, 2)), START])
    modes.assert_close(gradients[1:], [[2, 2]])


@every_mode
def test_rows_and_branches_that_did_not_run_give_zeros(mode):
    def program(F, x, y):
        rows, _ = F.contrib.while_loop(lambda t: t < 5, lambda t: (t, [t * 2]), [x], max_iterations=5)
        return rows, F.contrib.cond(x > 0, lambda: x * 3, lambda: F.log(y))

    outputs, gradients = mode(program, [np.ones(1, np.float32), np.zeros(1, np.float32)])
    modes.assert_close(outputs, [[[1], [2], [4], [0], [0]], [3]])
    modes.assert_close(gradients, [[10], [0]])


@pytest.mark.parametrize("mode", [*modes.MODES, modes.recorded])
def test_a_shape_mistake_in_a_body_names_the_node_both_shapes_and_the_line(mode):
    def program(F, x, s, w):
        def body(row, state):
            scores = F.dot(row, w, name="scores")
            return scores, state

        return F.contrib.foreach(body, x, s, name="decode")

    with pytest.raises(gl.ShapeError) as caught:
        mode(program, [np.ones(shape, np.float32) for shape in [(3, 2, 4), (2,), (5, 6)]])
    line = inspect.getsourcelines(program)[1] + 2
    for part in ("'scores'", "(2, 4)", "(5, 6)", f"{__file__}, line {line}", "F.dot(row, w", "iteration 0", "'decode'"):
        assert part in str(caught.value)


@every_mode
def test_a_state_may_not_change_its_shape(mode):
    with pytest.raises(gl.ShapeError, match=r"state 0 enters the body as float32 \(2,\) but leaves as float32 \(4,\)"):
        mode(lambda F, x, s: F.contrib.foreach(lambda r, t: (r, F.concat(t, t, dim=0)), x, s), [DATA, START])


def test_what_a_body_closes_over_is_computed_outside_it():
    x, w = gl.sym.var("x"), gl.sym.var("w")
    scale = gl.sym.exp(w)
    rows, _ = gl.sym.contrib.foreach(lambda row, _: (row * scale, []), x, [])
    assert [node.op for node in rows.graph.walk()] == ["exp", "_foreach", "broadcast_mul"]
    assert [node.op for node in rows.graph.nodes] == ["exp", "_foreach"]


def test_shapes_flow_out_of_a_body_to_its_parameters():
    def body(row, state):
        new = gl.sym.FullyConnected(row, num_hidden=3, name="fc") + state
        return new, new

    rows, _ = gl.sym.contrib.foreach(body, gl.sym.var("x"), gl.sym.var("s"))
    shapes, outputs, _ = rows.infer_shape(x=(7, 2, 5))
    assert dict(zip(rows.list_arguments(), shapes, strict=True)) == {
        "x": (7, 2, 5),
        "s": (2, 3),
        "fc_weight": (3, 5),
        "fc_bias": (3,),
    }
    assert outputs == [(7, 2, 3)]


def test_a_recorded_foreach_is_one_node_that_reruns_at_another_length():
    x, s, w = nd.array(DATA), nd.array(START), nd.array([2, 3])
    with gl.record() as recording:
        rows, last = nd.contrib.foreach(lambda r, t: (r * w, t + r * nd.array([1, 1])), x, s)
    graph = recording.graph
    assert [node.op for node in graph.nodes] == ["_foreach"]
    assert graph.outputs == ["rows", "last"]
    modes.assert_close(gl.run(graph), [rows.asnumpy(), last.asnumpy()])
    modes.assert_close(gl.run(graph, {"x": np.ones((5, 2))}), [np.tile([2, 3], (5, 1)), START + 5])


def test_a_recorded_foreach_whose_iterations_differ_stays_unrolled_and_says_why():
    x, scales = nd.array(DATA), iter([1, 2, 3])
    with gl.record() as recording:
        nd.contrib.foreach(lambda row, _: (row * next(scales), []), x, [])
    assert not recording.graph.find(op="foreach")
    assert "iteration 1 differs from iteration 0 at _mul_scalar" in recording.graph.notes[0]
    modes.assert_close(gl.run(recording.graph, {"x": np.ones((3, 2))}), [[[1, 1], [2, 2], [3, 3]]])


def test_a_recorded_loop_keeps_the_draws_made_inside_a_branch():
    def body(row, _):
        return nd.contrib.cond(row.sum() > 0, lambda: row + nd.random.uniform(shape=2), lambda: row), []

    x = nd.array(DATA)
    with gl.record() as recording:
        rows, _ = nd.contrib.foreach(body, x, [])
    modes.assert_close(gl.run(recording.graph), [rows.asnumpy()])


def test_a_value_that_escapes_a_recorded_body_still_follows_the_inputs():
    x, seen = nd.array(DATA), []
    with gl.record() as recording:
        nd.contrib.foreach(lambda row, _: (seen.append(row * 2) or row, []), x, [])
        recording.outputs = seen[1] + 1
    assert recording.graph.inputs == ["x"]
    modes.assert_close(gl.run(recording.graph, {"x": DATA * 10}), [DATA[1] * 20 + 1])


def test_a_recorded_while_loop_reruns_for_another_number_of_trips():
    x = nd.ones(1)
    with gl.record() as recording:
        nd.contrib.while_loop(lambda t: t < 5, lambda t: (t, [t * 2]), [x], max_iterations=4)
    modes.assert_close(gl.run(recording.graph, {"x": [3]}), [[[3], [0], [0], [0]], [6]])


def test_a_traced_body_may_not_write_to_an_outer_array():
    total = nd.zeros(2)

    def body(row, _):
        total[:] = row
        return row, []

    with pytest.raises(gl.GraphlabError, match="wrote to an array from outside"):
        gl.trace(lambda x: nd.contrib.foreach(body, x, [])[0], nd.array(DATA))
    assert total.asnumpy().tolist() == [0, 0]


def train_lstm(wrap, steps):
    """Learn whether the first of four numbers was positive. Gives the losses and the last accuracy."""
    rng = np.random.default_rng(0)
    w, u, b, v = (nd.array(rng.normal(0, 0.5, shape)) for shape in [(1, 32), (8, 32), (32,), (8, 1)])
    for parameter in (w, u, b, v):
        parameter.attach_grad()

    def cell(x, states):
        i, f, g, o = nd.split(nd.dot(x, w) + nd.dot(states[0], u) + b, num_outputs=4)
        c = nd.sigmoid(f + 1) * states[1] + nd.sigmoid(i) * nd.tanh(g)
        return [], [nd.sigmoid(o) * nd.tanh(c), c]

    @wrap
    def model(xs, target):
        _, (h, _) = nd.contrib.foreach(cell, xs, [nd.zeros((32, 8))] * 2)
        score = nd.dot(h, v) * target
        return nd.Activation(-score, act_type="softrelu").mean(), (score > 0).mean()

    losses = []
    for _ in range(steps):
        xs = rng.choice([-1, 1], (4, 32, 1)) * rng.uniform(0.5, 1, (4, 32, 1))
        with gl.autograd.record():
            loss, accuracy = model(nd.array(xs), nd.array(np.sign(xs[0])))
        loss.backward()
        for parameter in (w, u, b, v):
            parameter -= 0.5 * parameter.grad
        losses.append(loss.asscalar())
    return losses, accuracy.asscalar()


def test_a_foreach_lstm_learns_alike_imperatively_and_hybridized(backend):
    (losses, accuracy), (hybrid_losses, hybrid_accuracy) = (train_lstm(w, 80) for w in (lambda f: f, gl.hybridize))
    assert accuracy == hybrid_accuracy == 1
    assert losses[-1] < 0.05 < 0.4 < losses[0]
    np.testing.assert_allclose(hybrid_losses, losses, rtol=1e-3, atol=1e-4)
