import numpy as np
import pytest

import graphlab as gl
from graphlab.debugger.stepping.debugger import Debugger
from graphlab.runtime.plan import Plan
from tests.debugger.debugged_graphs import (
    collatz,
    conv_block,
    onnx_graph,
    place,
    recurrence,
    recurrence_inputs,
    recurrence_states,
    walk,
)

NUMBERS = {"numbers": [4, 1, 3]}
BODY = ["scaled", "mixed", "h"]


def test_step_into_visits_every_node_of_every_iteration_and_then_goes_backward(backend, rng):
    d = gl.debug(recurrence(), recurrence_inputs(rng, 2), backward=True)
    assert d.position.is_start
    forward = [(name, (i,)) for i in range(2) for name in BODY] + [("loop", ()), ("total", ())]
    positions = walk(d, Debugger.step_into)
    assert list(map(place, positions)) == forward + forward[::-1]
    assert [position.phase for position in positions] == ["forward"] * 8 + ["backward"] * 8
    assert d.position is d.step() is d.resume() is None


def test_step_goes_over_a_loop_and_step_back_returns_over_it(backend, rng):
    d = gl.debug(recurrence(), recurrence_inputs(rng))
    start = d.position
    assert list(map(place, walk(d, Debugger.step))) == [("loop", ()), ("total", ())]
    assert [place(d.step_back()), place(d.step_back())] == [("total", ()), ("loop", ())]
    assert d.step_back() == d.step_back() == start


def test_step_out_leaves_one_level_at_a_time(backend):
    d = gl.debug(collatz(), NUMBERS)
    d.seek("up", (2, 0))
    assert list(map(place, walk(d, Debugger.step_out))) == [("branch", (2, 0)), ("inner", (2,)), ("outer", ())]


def test_only_the_branch_taken_and_the_iterations_run_are_positions(backend):
    d = gl.debug(collatz(), NUMBERS)
    visits = list(map(place, walk(d, Debugger.step_into)))
    assert [iteration for name, iteration in visits if name == "up"] == [(2, 0), (2, 2)]  # 3 10 5 16 8 4 2 1
    assert [d.trips("inner", index) for index in range(3)] == [2, 0, 7]
    assert sum(name == "odd" for name, _ in visits) == 9


@pytest.mark.parametrize("backward", [False, True])
def test_stepping_back_and_the_timeline_agree_with_stepping_forward(backend, backward):
    d = gl.debug(collatz(), NUMBERS, backward=backward)
    positions = [d.position, *walk(d, Debugger.step_into)]
    assert list(d.timeline) == [d.timeline[index] for index in range(d.index)] == positions
    assert [d.timeline.index(position) for position in positions] == list(range(len(positions)))
    d.seek(len(positions))
    assert [d.step_back() for _ in positions] == positions[::-1]


def test_the_timeline_of_a_long_loop_is_not_listed(rng):
    d = gl.debug(recurrence(), recurrence_inputs(rng, 5000, 1))
    assert len(d.timeline) == 1 + 3 * 5000 + 2
    assert place(d.seek(1 + 3 * 4321 + 1)) == ("mixed", (4321,))


def test_nodes_that_run_as_one_step_are_still_positions(backend, rng):
    graph, arrays = conv_block(rng)
    d = gl.debug(graph, {"x": arrays["x"]})
    assert [position.node.name for position in walk(d, Debugger.step)] == ["conv", "norm", "relu", "sum"]


def test_a_fused_subgraph_is_stepped_over_or_into(backend, rng):
    graph, arrays = conv_block(rng)
    inputs = {"x": arrays["x"]}
    fused = gl.partition(graph, inputs, supported={"Convolution", "BatchNorm"}).graph
    assert len(walk(gl.debug(fused, inputs), Debugger.step)) == 3
    d = gl.debug(fused, inputs)
    assert [d.step_into().node.name, d.step_out().node] == ["conv", fused.nodes[0]]
    np.testing.assert_allclose(d.value("norm"), gl.debug(graph, inputs).value("norm"), atol=1e-5)


def test_a_breakpoint_on_an_iteration_stops_once(backend, rng):
    d = gl.debug(recurrence(), recurrence_inputs(rng, 50))
    d.break_at("h", iteration=37)
    assert list(map(place, walk(d, Debugger.resume))) == [("h", (37,))]


def test_an_outer_iteration_covers_the_loops_inside_it(backend):
    d = gl.debug(collatz(), NUMBERS)
    d.break_at("down", iteration=0)
    d.break_at("down", iteration=(2, 1))
    d.break_at("down", iteration=(2, 2))
    d.break_at("running", iteration=99)
    assert [position.iteration for position in walk(d, Debugger.resume)] == [(0, 0), (0, 1), (2, 1)]


def test_a_condition_sees_each_value(backend, rng):
    inputs = recurrence_inputs(rng, 20)
    d = gl.debug(recurrence(), inputs)
    d.break_at(op="tanh", when=lambda h: h[0] > 0)
    expected = np.flatnonzero(recurrence_states(inputs)[:, 0] > 0)
    assert [position.iteration for position in walk(d, Debugger.resume)] == [(index,) for index in expected]


def test_a_condition_sees_gradients_in_the_backward_pass(backend):
    d = gl.debug(gl.sym.sqrt(gl.sym.abs(gl.sym.var("x"), name="size")), {"x": [0, 1]}, backward=True)
    d.break_at(when=lambda value: np.isinf(value).any())
    assert (d.resume().node.name, d.position.phase) == ("size", "backward")


def test_breakpoints_by_line_and_by_an_operators_other_name(rng):
    graph = recurrence().graph
    d = gl.debug(graph, recurrence_inputs(rng, 1))
    by_line = d.break_at(line=graph.node("h").source.line)
    d.break_at(op="foreach")
    assert [position.node.name for position in walk(d, Debugger.resume)] == ["mixed", "h", "loop"]
    d.seek(0)
    d.clear(by_line)
    assert (d.resume().node.name, len(d.breakpoints)) == ("loop", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"node": "totl"}, "did you mean 'total'"),
        ({"op": "Tanh"}, "the operators here are"),
        ({"line": 9999}, "the nearest is line"),
        ({"node": "total", "iteration": 1}, "not inside 1 loop"),
        ({"node": "h", "iteration": -1}, "count from 0"),
        ({"when": 3}, "must be a function"),
    ],
)
def test_a_breakpoint_that_could_never_stop_is_refused(rng, arguments, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.debug(recurrence(), recurrence_inputs(rng)).break_at(**arguments)


def test_listeners_hear_of_every_change_until_they_stop(rng):
    d, heard = gl.debug(recurrence(), recurrence_inputs(rng)), []
    stop = d.on_change(lambda: heard.append((place(d.position), len(d.breakpoints), len(d.edits))))
    d.break_at("total")
    d.resume()
    d.set_value("h", 0, 1)
    stop()
    d.undo()
    assert heard == [(("loop", ()), 1, 0), (("total", ()), 1, 0), (("total", ()), 1, 1)]


def test_stepping_through_a_model_runs_each_node_once(backend):
    calls = []
    count = gl.register_op("count_calls", lambda context, x: calls.append(1) or x + 1)
    x = gl.sym.var("x")
    for _ in range(40):
        x = gl.sym.relu(count(x) * 2)
    d = gl.debug(x, {"x": [-5]})
    while d.step():
        d.value(d.position.node)
    assert len(calls) == 40


def test_stepping_into_a_loop_whose_state_grows_runs_only_as_far_as_it_goes(backend, monkeypatch):
    graph = onnx_graph(
        """g (float[1] x, int64 count) => (float[N] y) {
            y = Loop(count, , x) <body = step (int64 i, bool on, float[N] h) => (bool on2, float[M] h2) {
                on2 = Identity(on)  [wave] wave = Sin(x)  [longer] h2 = Concat<axis=0>(h, wave) }> }"""
    )
    calls, compute = [], Plan.compute
    monkeypatch.setattr(Plan, "compute", lambda *given: calls.append(1) or compute(*given))
    d = gl.debug(graph, {"x": [1], "count": np.array(500)})
    d.break_at("longer", iteration=5)
    assert d.resume().iteration == (5,) and d.value("longer", 5).shape == (7,)
    gl.show(d).close()
    assert 6 <= len(calls) < 30
    d.clear()
    assert d.resume() is None and d.outputs[0].shape == (501,)
