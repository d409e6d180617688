import numpy as np
import pytest

import graphlab as gl
from graphlab.debugger.stepping.debugger import Debugger
from tests.debugger.debugged_graphs import onnx_graph, place, walk

STEPS = {"x": np.ones(60, np.float32)}


def counting_loop(kernel, loop="foreach"):
    """A loop whose state counts from 1, and passes through an operator with this kernel."""
    operator = gl.register_op("fragile", kernel)

    def advance(h):
        return operator(gl.sym.identity(h + 1, name="count"), name="fragile")

    if loop == "foreach":
        _, last = gl.sym.contrib.foreach(lambda _, h: ([], advance(h)), gl.sym.var("x"), gl.sym.zeros((1,)))
    else:
        limit = gl.sym.sum(gl.sym.var("x"))
        _, (last,) = gl.sym.contrib.while_loop(
            lambda h: h < limit, lambda h: ([], [advance(h)]), [gl.sym.zeros((1,))], max_iterations=99
        )
    return gl.sym.negative(last, name="after")


def refuse_38(context, x):
    if x[0] == 38:
        raise ValueError("no 38s")
    return x


def interrupt_once_at(number):
    pending = [KeyboardInterrupt]

    def kernel(context, x):
        if x[0] == number and pending:
            raise pending.pop()
        return x

    return kernel


@pytest.mark.parametrize("loop", ["foreach", "while_loop"])
@pytest.mark.parametrize("move", [Debugger.resume, Debugger.step, Debugger.step_out])
def test_an_operator_that_raises_leaves_the_debugger_there_with_its_inputs(backend, loop, move):
    d = gl.debug(counting_loop(refuse_38, loop), STEPS)
    for _ in range(5):
        move(d)
    assert place(d.position) == ("fragile", (37,)) == place(d.timeline[-1])
    assert "no 38s" in str(d.error) and "iteration 37" in str(d.error)
    assert (d.inputs()[0][0], d.value("fragile", 20)[0], len(d.history("count"))) == (38, 21, 38)
    with pytest.raises(gl.GraphlabError, match="no 38s"):
        _ = d.outputs
    with pytest.raises(gl.GraphlabError, match="no 38s"):
        d.value("after")
    assert place(d.step_back()) == ("count", (37,)) and d.error is None


def test_editing_the_input_of_a_failing_operator_lets_the_run_go_on(backend):
    d = gl.debug(counting_loop(refuse_38), STEPS)
    d.resume()
    d.set_value("count", [100], 37)
    assert (d.error, d.resume(), d.outputs[0][0]) == (None, None, -122)
    d.undo()
    assert place(d.position) == ("fragile", (37,))


def test_a_breakpoint_before_a_failure_stops_first_and_one_after_it_never(backend):
    d = gl.debug(counting_loop(refuse_38), STEPS)
    d.break_at("count", iteration=5)
    d.break_at("count", when=lambda count: count[0] > 50)
    assert [place(d.resume()) for _ in range(3)] == [("count", (5,)), ("fragile", (37,)), ("fragile", (37,))]


def test_shapes_that_do_not_fit_pause_at_that_node(backend):
    hidden = gl.sym.relu(gl.sym.var("x"), name="hidden")
    symbol = gl.sym.exp(gl.sym.dot(hidden, gl.sym.var("w"), name="scores"))
    d = gl.debug(symbol, {"x": np.ones((2, 3)), "w": np.ones((4, 5))})
    assert [d.step().node.name for _ in range(3)] == ["hidden", "scores", "scores"]
    assert isinstance(d.error, gl.ShapeError)
    assert [array.shape for array in d.inputs()] == [(2, 3), (4, 5)]


def test_shapes_that_do_not_fit_inside_a_loop_pause_inside_it(backend):
    def step(x, h):
        return [], gl.sym.dot(gl.sym.negative(x, name="flipped"), h, name="product")

    _, last = gl.sym.contrib.foreach(step, gl.sym.var("x"), gl.sym.var("h"))
    d = gl.debug(last, {"x": np.ones((3, 2, 2)), "h": np.ones((5, 2))})
    assert place(d.resume()) == ("product", (0,))
    assert d.inputs()[0].tolist() == [[-1, -1], [-1, -1]]


def test_shapes_that_stop_fitting_at_a_later_iteration_pause_there(backend):
    graph = onnx_graph(
        """g (float[1] x, float[2] pair) => (float[?] y) {
            n = Constant<value = int64 {5}>()
            y = Loop(n, "", x) <body = b (int64 i, bool c, float[?] s) => (bool going, float[?] longer) {
                going = Identity(c)
                mixed = Add(s, pair)
                top = ReduceMax(mixed)
                longer = Concat<axis = 0>(s, top)
            }>
        }"""
    )
    d = gl.debug(graph, {"x": [1], "pair": [10, 20]})
    assert (d.resume().node, d.position.iteration) == (graph.node("mixed"), (2,))
    assert d.inputs()[0].tolist() == [1, 21, 41]


def test_an_unknown_operator_can_be_debugged_up_to(backend):
    d = gl.debug(onnx_graph("g (float[1] x) => (float[1] y) { a = Neg(x)  b = Mystery(a)  y = Neg(b) }"), {"x": [2]})
    assert (d.resume().node.op, d.inputs()[0][0]) == ("Mystery", -2)


def test_a_missing_gradient_pauses_the_backward_pass_at_its_node(backend):
    d = gl.debug(counting_loop(lambda context, x: x) + gl.sym.var("b"), STEPS | {"b": [0]}, backward=True)
    assert d.resume() is None  # No gradient has to pass through the operator.
    opaque = gl.register_op("opaque", lambda context, x: x)
    d = gl.debug(gl.sym.exp(opaque(gl.sym.var("x"), name="opaque")), {"x": [0]}, backward=True)
    assert (d.resume().node.name, d.position.phase, d.outputs[0][0]) == ("opaque", "backward", 1)
    assert "no gradient" in str(d.error)


@pytest.mark.parametrize("loop", ["foreach", "while_loop"])
def test_an_interruption_pauses_where_it_came_and_loses_nothing(backend, loop):
    d = gl.debug(counting_loop(interrupt_once_at(41), loop), STEPS)
    assert d.resume().iteration in [(39,), (40,)]
    assert d.value("count", 12)[0] == 13
    assert (d.resume(), d.outputs[0][0]) == (None, -60)


def test_a_loop_goes_on_from_about_where_it_was_interrupted():
    calls, interrupt = [], interrupt_once_at(900)
    count = gl.register_op("count_calls", lambda context, x: calls.append(1) or interrupt(context, x + 1))
    rows, _ = gl.sym.contrib.foreach(lambda _, h: (count(h),) * 2, gl.sym.var("x"), gl.sym.zeros((1,)))
    d = gl.debug(rows, {"x": np.zeros(1000)})
    assert d.resume() is not None
    np.testing.assert_array_equal(d.outputs[0].ravel(), np.arange(1, 1001))
    assert len(calls) < 1050


def test_an_interruption_skips_no_breakpoint(backend):
    d = gl.debug(counting_loop(interrupt_once_at(21)), STEPS)
    d.break_at("fragile", when=lambda count: count[0] % 7 == 0)
    stops = [position.iteration[0] + 1 for position in walk(d, Debugger.resume) if position.node.name == "fragile"]
    assert [count for count in stops if count % 7 == 0] == list(range(7, 61, 7))


def test_a_condition_that_raises_is_reported_and_can_be_removed():
    d = gl.debug(counting_loop(lambda context, x: x), STEPS)
    d.break_at("count", when=lambda count: 1 / (int(count[0]) - 4) > 9)
    with pytest.raises(gl.GraphlabError, match=r"ZeroDivisionError at .* iteration 3"):
        d.resume()
    d.clear()
    assert d.resume() is None


def test_one_node_can_be_taken_out_of_a_breakpoint():
    debugger = gl.debug(gl.sym.exp(gl.sym.exp(gl.sym.var("x"), name="first"), name="second"), {"x": [0.0]})
    every, only = debugger.break_at(op="exp"), debugger.break_at("first")
    debugger.clear(node="first")
    assert only not in debugger.breakpoints and debugger.resume().node.name == "second"
    debugger.clear(every)
    assert not debugger.breakpoints
