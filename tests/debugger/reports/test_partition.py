import numpy as np
import pytest

import graphlab as gl
from tests.onnx_text import graph_from

pytestmark = pytest.mark.parametrize("backend", ["onednn"], indirect=True)
SHAPES = {"x": (1, 8, 10, 10)}


def convolution(x, name):
    return gl.sym.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=8, name=name)


def names(partition):
    return [[node.name for node in subgraph.nodes] for subgraph in partition.subgraphs]


def test_subgraphs_are_the_steps_that_the_plan_runs(backend):
    first = gl.sym.relu(convolution(gl.sym.var("x"), "conv1"), name="relu1")
    normalized = gl.sym.BatchNorm(convolution(first, "conv2"), name="bn")
    graph = gl.sym.relu(gl.sym.elemwise_add(normalized, first, name="add"), name="relu2").graph
    partition = gl.partition(graph, SHAPES)
    assert names(partition) == [["conv1", "relu1"], ["conv2", "bn", "add", "relu2"]]
    inputs = graph.example_inputs(**SHAPES)
    steps = [set(row.nodes) for row in gl.profile(graph, inputs).rows]
    assert all(set(subgraph.nodes) in steps for subgraph in partition.subgraphs)
    np.testing.assert_array_equal(gl.run(partition.graph, inputs), gl.run(graph, inputs))


def test_both_sides_of_a_cut_name_the_other_reader(backend):
    conv = convolution(gl.sym.var("x"), "conv1")
    outputs = [gl.sym.relu(conv, name="relu1"), gl.sym.Pooling(conv, kernel=(2, 2), name="pool2")]
    partition = gl.partition(gl.sym.Group(outputs), SHAPES)
    for node in ("conv1", "relu1"):
        assert "conv1 is not fused with relu1: pool2 also reads its output" in partition.why(node)


def test_a_declined_dtype_is_named(backend):
    y = gl.sym.dot(gl.sym.var("a"), gl.sym.var("b"), name="product")
    assert "float64 is not supported" in gl.partition(y, {"a": np.eye(40), "b": np.eye(40)}).why("product")


def test_nodes_without_a_step_say_what_became_of_them(backend):
    y = gl.sym.Dropout(gl.sym.transpose(gl.sym.var("x"), name="turn"), name="drop") + gl.sym.ones(1, name="one")
    partition = gl.partition(y, SHAPES)
    assert "view" in partition.why("turn")
    assert partition.why("drop") == "drop needs no step: it passes its input on"
    assert "computed once" in partition.why("one")


def test_a_loop_and_a_node_that_gives_only_its_shape_say_so(backend):
    x = gl.sym.var("x")
    start = gl.sym.zeros_like(gl.sym.sum(x, axis=0, name="shaper"), name="zeros")
    partition = gl.partition(gl.sym.contrib.foreach(lambda row, h: ([], h * row), x, start, name="loop")[1], SHAPES)
    assert partition.why("shaper") == "shaper needs no step: no output depends on the numbers in its result"
    assert "computed once" in partition.why("zeros") and "control flow" in partition.why("loop")


def test_a_node_of_many_steps_gives_the_reason_for_its_largest(backend):
    y = gl.sym.linalg_gemm(*map(gl.sym.var, "abc"), alpha=2, beta=3, name="gemm")
    why = gl.partition(y, dict.fromkeys("abc", np.eye(40))).why("gemm")
    assert why == "gemm: float64 is not supported by oneDNN for a part of linalg_gemm"
    graph = graph_from('(double[1, 4, 4] x) => (y) { y = Einsum<equation="aii,aij->aj">(x, x) }')
    first, second = gl.partition(graph, {"x": np.ones((1, 4, 4))}).why("y").splitlines()[-2:]
    assert first == "y: float64 is not supported by oneDNN for a part of Einsum" and "smaller steps" in second


def test_a_saved_fused_node_points_to_the_nodes_inside_it(backend):
    y = gl.sym.relu(convolution(gl.sym.var("x"), "conv"), name="relu")
    fused = gl.partition(y, SHAPES).graph
    assert gl.partition(fused, SHAPES).why(fused.nodes[0]).endswith("as if they stood in its place: conv, relu")


def test_only_an_output_of_the_graph_is_called_one(backend):
    y, _ = gl.sym.contrib.foreach(lambda row, _: (convolution(row, "conv"), []), gl.sym.var("x"), [])
    assert "conv gives a result of its loop" in gl.partition(y, {"x": (2, *SHAPES["x"])}).why("conv")
    graph = graph_from(
        "(float[64, 64] x) => (float[A, B, C] k) { m = MatMul(x, w) r = Relu(m) z = NonZero(r) k = Gather(m, z) }",
        w=np.eye(64),
    )
    partition = gl.partition(graph, [np.eye(64, dtype="f")])
    assert "its output is also a value that a later part of the run needs" in partition.why("m")
    assert partition.why("k").startswith("k: ")


def test_a_loop_whose_state_grows_is_shown_with_the_plan_of_its_body(backend):
    graph = graph_from(
        """(float[1] x) => (float[M] loop) {
            n = Constant<value=int64{4}>()
            t = Constant<value=bool{1}>()
            loop = Loop(n, t, x) <body = step (int64 i, bool c, float[P] h) => (bool c, float[Q] longer) {
                longer = Concat<axis=0>(h, h)
            }>
        }"""
    )
    inputs = {"x": np.ones(1, "f")}
    assert "a separate plan of the body" in gl.partition(graph, inputs).why("loop")
    assert f"Concat_0 runs on {backend}" in gl.partition(graph, inputs).why("longer")
    rows = [(row.main.name, row.backend, row.calls) for row in gl.profile(graph, inputs).rows if row.main]
    assert rows == [("loop", backend, 1), ("Concat_0", backend, 4)]


def test_a_dropout_that_does_nothing_is_inside_its_step_and_cuts_nothing(backend):
    dropped = gl.sym.Dropout(convolution(gl.sym.var("x"), "conv"), name="drop")
    again = gl.sym.Dropout(gl.sym.relu(dropped, name="relu"), name="between")
    graph = convolution(again, "last").graph
    partition = gl.partition(graph, SHAPES)
    assert names(partition) == [["conv", "drop", "relu"], ["last"]]
    assert [cut.reason for cut in partition.cuts] == [
        "relu is not fused with last: Convolution cannot be fused after Convolution"
    ]
    inputs = graph.example_inputs(**SHAPES)
    np.testing.assert_array_equal(gl.run(partition.graph, inputs), gl.run(graph, inputs))


@pytest.mark.parametrize("op", ["Dropout", "Identity"])
def test_an_onnx_node_that_does_nothing_cuts_nothing(op, backend):
    text = f"(float[1, 8, 10, 10] x) => (y) {{ conv = Conv(x, w) a = {op}(conv) b = {op}(a) y = Relu(b) }}"
    partition = gl.partition(graph_from(text, w=np.ones((8, 8, 3, 3))))
    assert names(partition) == [["conv", "a", "b", "y"]] and not partition.cuts


def test_each_cut_has_its_own_reason_in_the_users_operators(backend):
    normalized = gl.sym.InstanceNorm(conv := convolution(gl.sym.var("x"), "first"), name="norm")
    total = gl.sym.elemwise_add(normalized, gl.sym.var("other"), name="total")
    partition = gl.partition(
        gl.sym.Group([total, gl.sym.sort(conv, name="order")]), dict.fromkeys(["x", "other"], (1, 8, 32, 32))
    )
    reasons = {(cut.producer.name, cut.consumer.name): cut.reason for cut in partition.cuts}
    assert reasons == {
        ("first", "norm"): "first is not fused with norm: order also reads its output",
        ("first", "order"): "first is not fused with order: sort cannot be fused after Convolution",
        ("norm", "total"): "norm is not fused with total: its result is a view of what its last kernel stores",
    }
