import numpy as np
import pytest

import graphlab as gl
from tests import faulty_engines
from tests.onnx_text import graph_from, residual_network

sym = gl.sym


def differs_on(engine):
    pytest.importorskip("onnxruntime")
    return lambda graph, inputs: not gl.compare(graph, inputs, against=engine).ok


def sizes(graph):
    return [array.size for array in (*graph.example_inputs().values(), *graph.params.values())]


@pytest.fixture
def network(rng):
    return residual_network(rng), {"x": rng.normal(size=(2, 3, 8, 8)).astype("f")}


def test_an_engines_faulty_operator_is_left_alone_on_one_element(network, tmp_path):
    fails = differs_on(faulty_engines.wrong_at("Gemm"))
    small = gl.shrink(*network, fails)
    assert [node.name for node in small.nodes] == ["scores"] and sizes(small) == [1, 1]
    small.save(tmp_path / "small.onnx")
    assert fails(gl.load(tmp_path / "small.onnx"), small.example_inputs())


def test_a_faulty_fusion_keeps_both_its_nodes(network):
    small = gl.shrink(*network, differs_on(faulty_engines.wrong_when_fused("Conv", "Add")))
    assert [node.name for node in small.nodes] == ["conv2", "sum"]


def test_a_nan_shrinks_to_its_node_and_iteration_with_the_real_value():
    def step(x, h):
        left = sym.elemwise_sub(h, x, name="left")
        return sym.sqrt(left, name="root"), left

    rows, _ = sym.contrib.foreach(step, sym.var("x"), sym.var("h"))
    small = gl.shrink(sym.exp(rows), {"x": np.ones((60, 3), "f"), "h": [99, 37.5, 99]}, gl.find_nan)
    assert [node.op for node in small.walk()] == ["sqrt"]
    np.testing.assert_array_equal(*small.example_inputs().values(), [-0.5])


def test_a_fault_of_the_loop_itself_keeps_the_loop_and_cuts_its_count():
    graph = graph_from(
        """(float[3] x, int64 count) => (float[3] y) { start = Abs(x)
            y = Loop(count, , start) <body = step (int64 i, bool on, float[3] h) => (bool on2, float[3] h2) {
                on2 = Identity(on)  h2 = Add(h, h) }> }"""
    )

    def fails(graph, inputs):
        return graph.find(op="Loop") and gl.run(graph, inputs)[0].max() >= 32

    small = gl.shrink(graph, [[1, 0, -1], np.array(100)], fails)
    assert [node.op for node in small.nodes] == ["Loop"]
    assert sorted(array.tolist() if array.ndim else [int(array)] for array in small.example_inputs().values()) == [
        [1],
        [5],
    ]


def test_a_graph_that_does_not_run_shrinks_to_the_node_that_fails():
    graph = graph_from("(float[4] x, int64[3] i) => (float[3] y) { a = Exp(x)  b = Gather(a, i)  y = Neg(b) }")

    def fails(graph, inputs):
        try:
            gl.run(graph, inputs)
        except gl.GraphlabError as error:
            return "index 7" in str(error)

    small = gl.shrink(graph, [[1, 2, 3, 4], [0, 7, 1]], fails)
    assert [node.name for node in small.nodes] == ["b"] and small.example_inputs()["i"].tolist() == [7]


def test_an_interrupt_gives_the_smallest_so_far(network):
    def fails(graph, inputs):
        if len(graph.nodes) < 5:
            raise KeyboardInterrupt
        return True

    small = gl.shrink(*network, fails)
    assert len(small.nodes) == 5 and "interrupted" in small.notes[0]


def test_a_test_that_passes_or_is_no_function_is_an_error(network):
    for fails, message in ((gl.find_nan, "does not fail"), (None, "must be a function"), (gl.compare, r"\.ok")):
        with pytest.raises(gl.GraphlabError, match=message):
            gl.shrink(*network, fails)


def test_a_smaller_graph_on_which_the_test_raises_does_not_fail(network):
    def fails(graph, inputs):
        assert graph.find("pool")
        return True

    assert [node.name for node in gl.shrink(*network, fails).nodes] == ["pool"]
