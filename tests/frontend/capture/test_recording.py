# ruff: noqa: F841, RUF059 (a recording names its nodes after these variables)
import gc
import inspect
import threading
import weakref

import numpy as np
import pytest

import graphlab as gl
from graphlab import nd
from tests.frontend import modes


def test_inputs_are_as_first_read_and_outputs_are_what_nothing_consumed():
    x, w = nd.array([1, 2]), nd.array([3, 4], name="weight")
    with gl.record() as recording:
        hidden = x * w
        w += 1
        y = nd.relu(hidden) + w
        left, right = nd.split(hidden, 2, axis=0)
    x[:] = 0
    assert recording.graph is recording.graph
    assert (recording.graph.inputs, recording.graph.outputs) == (["x", "weight"], ["y", "left", "right"])
    modes.assert_close(gl.run(recording.graph), [[7, 13], [3], [8]])
    recording.outputs = [hidden]
    modes.assert_close(gl.run(recording.graph, {"x": [1, 1]}), [[3, 4]])


def test_nodes_know_their_variable_line_and_scope():
    class Layer:
        def __call__(self, x):
            return nd.tanh(x)

    x, layer = nd.ones(2), Layer()
    with gl.record() as recording, gl.scope("outer"):
        line = inspect.currentframe().f_lineno + 1
        scores = nd.exp(x * 2)
        with gl.scope("inner"):
            layer.kept = nd.relu(scores, name="chosen") + 1
        returned = layer(x)
    graph = recording.graph
    assert [node.name for node in graph.nodes] == ["mul_scalar0", "scores", "chosen", "kept", "returned"]
    assert (graph.node("scores").source.file, graph.node("scores").source.line) == (__file__, line)
    assert graph.node("chosen").scope == ("outer", "inner")


def test_a_repeated_node_name_lists_where_each_was_made():
    x = nd.ones(1)
    with gl.record() as recording:
        h = nd.exp(x)
        h = nd.log(h)
    with pytest.raises(gl.GraphlabError, match=r"(?s)h = nd.exp\(x\).*h = nd.log\(h\)"):
        recording.graph.node("h")


def test_a_write_through_a_view_is_recorded():
    x = nd.array([[1, 2], [3, 4]])
    with gl.record() as recording:
        y = x * 1
        row = y[0]
        row *= 10
        recording.outputs = [y, row]
    modes.assert_close(gl.run(recording.graph, {"x": np.ones((2, 2))}), [[[10, 10], [1, 1]], [10, 10]])


def test_the_graph_so_far_is_kept_with_the_node_that_failed():
    x = nd.ones((2, 3))
    with pytest.raises(gl.ShapeError) as caught, gl.record() as recording:
        h = nd.relu(x)
        scores = nd.dot(h, x)
    assert [node.name for node in recording.graph.nodes] == ["h", "scores"]
    assert recording.error is caught.value
    assert recording.error.node is recording.graph.node("scores")


def test_a_failure_that_was_caught_leaves_no_node():
    x = nd.ones((2, 3))
    with gl.record() as recording:
        with pytest.raises(gl.ShapeError):
            nd.dot(x, nd.array([1]))
        nd.relu(x)
    assert ([node.op for node in recording.graph.nodes], recording.graph.inputs) == (["relu"], ["x"])


@pytest.mark.parametrize(
    "is_positive",
    [
        lambda x: x.sum() > 0,
        lambda x: x.sum().astype("int32").asscalar() > 0,
        lambda x: x.sum().asscalar() > 0,
        lambda x: x.sum().item() > 0,
    ],
)
def test_a_branch_becomes_a_guard(is_positive, backend):
    x = nd.array([1, 2])
    with gl.record() as recording:
        y = x * 2 if is_positive(x) else -x
    assert len(recording.graph.outputs) == 1
    modes.assert_close(gl.run(recording.graph, {"x": [5, 5]}), [[10, 10]])
    with pytest.raises(gl.GraphlabError, match=r"(?s)guard.*test_recording.py"):
        gl.run(recording.graph, {"x": [-5, -5]})


def test_a_branch_on_a_float_guards_that_very_value():
    x = nd.array([1, 2])
    with gl.record() as recording:
        total = float(x.max())
        if float(x.sum()) > total:
            recording.outputs = -x
    modes.assert_close(gl.run(recording.graph, {"x": [2, 1]}), [[-2, -1]])
    for other_way in ([0, 3], [-1, -1]):
        with pytest.raises(gl.GraphlabError, match="guard"):
            gl.run(recording.graph, {"x": other_way})


def halve_while_large(x):
    while np.abs(x.asnumpy()).max() > 1:
        x = x / 2
    return x


@pytest.mark.parametrize(
    "program",
    [
        lambda x: x * 2 if x.asnumpy()[0] > 0 else -x,
        lambda x: x * 2 if x.asnumpy().tolist()[0] > 0 else -x,
        lambda x: x / float(x.max()),
        lambda x: x / x.max().asscalar(),
        lambda x: x + nd.array(x.asnumpy() ** 2),
        halve_while_large,
    ],
)
def test_a_value_that_leaves_the_graph_and_then_matters_is_guarded(program):
    x = nd.array([1, 2])
    with gl.record() as recording:
        recording.outputs = y = program(x)
    modes.assert_close(gl.run(recording.graph), [y.asnumpy()])
    with pytest.raises(gl.GraphlabError, match="guard"):
        gl.run(recording.graph, {"x": [-7, -9]})


def test_looking_at_a_value_makes_no_guard():
    x = nd.array([1, 2])
    with gl.record() as recording:
        total = x.sum()
        assert f"{total.asscalar():.1f} {total.asnumpy()} {total.item()}" == "3.0 [3.] 3.0"
    modes.assert_close(gl.run(recording.graph, {"x": [5, 5, 5]}), [[15]])


def test_reading_a_shape_fixes_the_input_sizes():
    x = nd.ones(2)
    with gl.record() as recording:
        x.sum() / x.shape[0]
    with pytest.raises(gl.ShapeError, match="expects"):
        gl.run(recording.graph, {"x": [1, 1, 1]})


def test_a_recording_keeps_its_draws_even_across_a_new_seed(backend):
    with gl.record() as recording:
        first = nd.random.uniform(shape=4)
        gl.random.seed(99)
        second = nd.random.uniform(shape=4)
    for _ in range(2):
        modes.assert_close(gl.run(recording.graph), [first.asnumpy(), second.asnumpy()], 0)


def test_a_gradient_joins_the_recording_only_if_it_is_used():
    w, x = nd.array([1, 2]), nd.array([3, 4])
    w.attach_grad()
    with gl.record() as recording:
        with gl.autograd.record():
            loss = nd.Dropout(w * w * x, p=0.01)
        loss.backward()
        assert recording.graph.outputs == ["loss"]
        w -= w.grad
    assert recording.graph.node("loss").op == "Dropout"
    modes.assert_close(gl.run(recording.graph)[-1:], [w.asnumpy()])
    modes.assert_close(gl.run(recording.graph, {"x": [0, 0]})[-1:], [[1, 2]])


def test_an_array_shows_the_part_of_the_recording_that_made_it():
    x = nd.ones(2)
    with gl.record():
        y = nd.exp(x)
        nd.log(y)
    assert [node.name for node in y.graph.nodes] == ["y"]
    with pytest.raises(gl.GraphlabError, match=r"gl\.record"):
        x.graph  # noqa: B018


def test_recordings_nest():
    x = nd.ones(1)
    with gl.record() as outer:
        y = x + 1
        with gl.record() as inner:
            z = y * 3
    assert (inner.graph.inputs, outer.graph.inputs) == (["y"], ["x"])
    modes.assert_close(gl.run(inner.graph) + gl.run(outer.graph, [[2]]), [[6], [9]])


def test_a_recording_takes_only_the_calls_of_its_own_thread():
    shared, barrier, found = nd.ones(2), threading.Barrier(2, timeout=30), {}

    def work(function):
        with gl.record() as recording, gl.autograd.record():
            for _ in range(3):
                barrier.wait()
                function(shared)
        found[function] = [node.op for node in recording.graph.nodes], recording.graph.inputs

    with gl.record() as idle:
        threads = [threading.Thread(target=work, args=[function]) for function in (nd.exp, nd.log)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert found == {nd.exp: (["exp"] * 3, ["shared"]), nd.log: (["log"] * 3, ["shared"])}
    assert not idle.graph.nodes


def test_the_collector_still_takes_young_garbage_and_is_left_as_it_was():
    class Cycle:
        def __init__(self):
            self.itself = self

    before = gc.get_threshold()
    with pytest.raises(gl.ShapeError), gl.record(), gl.record():
        garbage = weakref.ref(Cycle())
        kept = [[] for _ in range(100 * before[0])]
        assert kept and garbage() is None
        nd.dot(nd.ones(2), nd.ones(3))
    assert gc.get_threshold() == before
