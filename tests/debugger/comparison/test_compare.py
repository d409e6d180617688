import tracemalloc

import numpy as np
import pytest

import graphlab as gl
from graphlab.debugger.comparison import sides, spill
from graphlab.debugger.comparison.difference import relative_error
from tests.onnx_text import graph_from, residual_network


@pytest.fixture
def network(rng):
    return residual_network(rng), {"x": rng.normal(size=(2, 3, 8, 8)).astype("f")}


def culprits(comparison):
    return [row.node.name for row in comparison.culprits]


def dump_of(graph, inputs):
    names = [node.name for node in graph.nodes]
    return dict(zip(names, gl.run(graph.extract([], names), inputs), strict=True))


def test_honest_backends_agree(backend, network):
    comparison = gl.compare(*network, against=backend)
    assert comparison.ok and not comparison.unmatched and not comparison.rewired
    assert [row.node for row in comparison.rows] == network[0].nodes
    assert f"10 of 10 nodes on the numpy backend with the {backend} backend" in comparison.verdict


@pytest.mark.parametrize("reloaded", [False, True])
def test_one_altered_weight_gives_one_culprit(backend, network, reloaded, tmp_path):
    graph, inputs = network
    weight = graph.params["w2"].copy()
    weight[3, 1, 0, 0] += 0.5
    other = graph.replace("w2", weight)
    if reloaded:
        other.save(other := tmp_path / "other.onnx")
    comparison = gl.compare(graph, inputs, against=other)
    assert culprits(comparison) == ["conv2"] and not comparison.ok
    assert comparison.rows[-1].total_error > 1e-2 > 1e-4 > comparison.rows[-1].own_error


def test_nodes_on_one_side_and_rewired_ones_are_listed(backend):
    signature = "(float[3] x) => (float[3] y)"
    graph = graph_from(signature + "{ a = Exp(x)  b = Sin(a)  gone = Abs(a)  c = Neg(gone)  y = Add(b, c) }")
    other = graph_from(signature + "{ a = Exp(x)  b = Sin(x)  c = Neg(a)  new = Identity(b)  y = Add(new, c) }")
    comparison = gl.compare(graph, {"x": [1, 2, 3]}, against=other)
    assert [node.name for node in comparison.unmatched] == ["gone", "new"]
    assert [node.name for node in comparison.rewired] == culprits(comparison) == ["b"]


def test_graphs_with_no_names_in_common_are_matched_by_their_structure(backend):
    graph = graph_from("(float[3] x) => (float[3] y) { a = Exp(x)  b = LeakyRelu(a)  c = Mul(b, k)  y = Sin(c) }", k=2)
    other = graph_from("(float[3] i) => (float[3] o) { p = Exp(i)  q = LeakyRelu(p)  r = Mul(q, n)  o = Sin(r) }", n=3)
    assert culprits(gl.compare(graph, {"x": [1, 2, 3]}, against=other)) == ["c"]


def looping(limit):
    def step(x, state):
        state = gl.sym.elemwise_add(state, gl.sym.clip(x, -limit, limit, name="clip"), name="total")
        return gl.sym.sin(state, name="sin"), state

    rows, _ = gl.sym.contrib.foreach(step, gl.sym.var("xs"), gl.sym.var("start"), name="loop")
    return gl.sym.exp(rows, name="exp").graph


def test_a_fault_in_a_loop_is_found_at_its_iteration(backend):
    inputs = {"xs": np.float32([[1, 2], [2, 1], [9, 1], [1, 1]]), "start": np.zeros(2, "f")}
    (culprit,) = gl.compare(looping(10), inputs, against=looping(5)).culprits
    assert (culprit.node.name, culprit.iteration) == ("clip", (2,))
    graph = looping(10)
    assert gl.compare(graph, inputs, against=backend).ok
    assert gl.compare(graph, inputs, against=gl.unroll(graph, inputs)).ok


def test_a_loop_that_stops_early_is_itself_the_culprit(backend):
    def doubling(times):
        step = lambda x: ([], [gl.sym.elemwise_add(x, x, name="double")])  # noqa: E731
        _, (last,) = gl.sym.contrib.while_loop(lambda x: x < 99, step, [gl.sym.var("x")], times, name="loop")
        return last

    assert culprits(gl.compare(doubling(4), {"x": [1.0]}, against=doubling(3))) == ["loop"]


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_dump_with_one_zeroed_channel_names_its_node(network, channels_last):
    graph, inputs = network
    dump = dump_of(graph, inputs)
    dump["conv3"][:, 5] = 0
    dump["flat"] = dump["conv3"].reshape(2, -1)
    dump["scores"] = dump["flat"] @ graph.params["w4"].T
    if channels_last:
        dump = {name: np.moveaxis(array, 1, -1) for name, array in dump.items()}
    assert culprits(gl.compare(graph, inputs, against=dump)) == ["conv3"]


def test_a_half_precision_dump_is_allowed_its_rounding(network):
    assert gl.compare(*network, against={name: a.astype("float16") for name, a in dump_of(*network).items()}).ok


def test_what_was_not_compared_is_not_ok(network):
    dump = dump_of(*network)
    with pytest.raises(gl.GraphlabError, match=r"nothing was compared.*'output:0'"):
        gl.compare(*network, against={"output:0": dump["scores"]})
    part = gl.compare(*network, against={"relu1": dump["relu1"], "output:0": dump["scores"]})
    assert not part.ok and "output:0" in part.unmatched and "not checked" in part.verdict
    for match in ({"scores": "output:0"}, {"output:0": "scores"}):
        assert gl.compare(*network, against={"output:0": dump["scores"]}, match=match).ok


@pytest.mark.parametrize("spoil", [lambda a: a * np.nan, lambda a: a[:, :3]])
def test_a_nan_or_a_wrong_shape_is_an_infinite_error(network, spoil):
    dump = dump_of(*network)
    (culprit,) = gl.compare(*network, against=dump | {"scores": spoil(dump["scores"])}).culprits
    assert (culprit.node.name, culprit.own_error) == ("scores", np.inf)


@pytest.mark.parametrize("axis", [1, -1])
def test_a_small_channel_counts_unless_it_holds_only_noise(rng, axis):
    def placed(array):
        return np.moveaxis(array, -1, axis)

    values = rng.random((1, 50, 6))
    sizes = np.array([600, 600, 600, 600, 0.1, 1e-9])
    assert relative_error(placed(values * sizes), placed(values * sizes * [1, 1, 1, 1, 0, 1])) > 0.9
    assert relative_error(placed(values * sizes), placed(values * sizes + rng.normal(0, 1e-4, values.shape))) < 1e-4


def test_a_sum_that_cancels_is_allowed_the_noise_of_its_terms(rng):
    x = rng.normal(size=(4, 256)).astype("f")
    x -= x.mean(1, keepdims=True)
    total = gl.sym.sum(gl.sym.var("x"), axis=1, name="total")
    assert gl.compare(total, {"x": x}, against={"total": x[:, ::-1].cumsum(1)[:, -1]}).ok
    assert not gl.compare(total, {"x": x}, against={"total": x.sum(1) + 0.01}).ok


def test_both_sides_draw_the_same_random_numbers(backend):
    dropped = gl.sym.Dropout(gl.sym.var("x"), p=0.5)
    assert gl.compare(dropped, {"x": np.ones(100)}, against=backend, training=True).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "tensorrt"}, "no backend 'tensorrt'"),
        ({"against": 3}, "expected a graph"),
        ({"against": {"scores": "high"}}, "must hold real numbers"),
        ({"against": {}, "match": {"scores": "out"}}, "not among the dumped"),
        ({"against": "numpy", "tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments_are_explained(network, options, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.compare(*network, **options)


@pytest.mark.parametrize("array", [gl.asarray, gl.nd.array])
def test_an_index_that_is_nearly_right_is_wrong(array):
    graph = gl.trace(lambda x: x.argmax(axis=1), array(np.eye(2, 3000, 2500, "f")))
    assert gl.compare(graph, against={graph.outputs[0]: [2500, 2501]}).ok
    assert gl.compare(graph, against={graph.outputs[0]: [2500, 2502]}).culprits


@pytest.mark.parametrize("low", [-1e4, -3.4e38])
def test_an_additive_mask_hides_no_error_in_the_scores(rng, low):
    mask = np.where(np.arange(8) < 6, 0, low).astype("f")
    graph = graph_from("(float[8, 8] x, float[8] mask) => (float[8, 8] y) { s = Add(x, mask)  y = Softmax(s) }")
    x = rng.normal(size=(8, 8)).astype("f")
    assert culprits(gl.compare(graph, [x, mask], against=dump_of(graph, [x * 1.01, mask]))) == ["s"]


def test_without_a_culprit_the_verdict_names_the_largest_error():
    graph = gl.sym.exp(gl.sym.abs(gl.sym.var("x"), name="size"), name="y").graph
    comparison = gl.compare(graph, {"x": [20]}, against={"size": [20.01], "y": np.exp([20.01])})
    assert not (comparison.ok or comparison.culprits) and "0.0005, at abs 'size'" in comparison.verdict


def test_a_flat_dump_takes_the_references_shape(network):
    assert gl.compare(*network, against={name: array.ravel() for name, array in dump_of(*network).items()}).ok


def test_a_nan_on_both_sides_is_mentioned():
    assert "Both sides have NaN" in gl.compare(gl.sym.log(gl.sym.var("x")), {"x": [-1]}).verdict


@pytest.mark.parametrize(("fault", "iteration"), [("data", ()), ("term[1][2]", (1, 2))])
def test_slices_and_states_pass_on_an_inherited_error_where_the_other_side_has_none(rng, fault, iteration):
    def inner(x, total):
        return [], gl.sym.elemwise_add(gl.sym.sin(x, name="term"), total, name="total")

    def outer(row, total):
        return [], gl.sym.contrib.foreach(inner, row, total)[1]

    graph = gl.sym.contrib.foreach(outer, gl.sym.exp(gl.sym.var("x"), name="data"), gl.sym.zeros(4))[1].graph
    inputs = {"x": rng.normal(size=(3, 3, 4)).astype("f")}
    comparison = gl.compare(graph, inputs, against=gl.unroll(graph, inputs).replace(fault, np.tanh))
    assert [(row.node.name, row.iteration) for row in comparison.culprits] == [(fault[:4], iteration)]
    assert not comparison.rewired


def test_tensors_beyond_the_bound_wait_in_a_file(backend, monkeypatch, rng):
    monkeypatch.setattr(spill, "IN_MEMORY", 1 << 18)
    monkeypatch.setattr(sides, "WATCHING_BUDGET", 1 << 20)
    step = lambda x, h: ([], gl.sym.sin(gl.sym.broadcast_add(h, x), name="h"))  # noqa: E731
    graph = gl.sym.contrib.foreach(step, gl.sym.var("x"), gl.sym.var("h0"))[1].graph
    inputs = {"x": rng.normal(size=200).astype("f"), "h0": rng.normal(size=1 << 14).astype("f")}
    other = graph.replace("h", np.cos)
    tracemalloc.start()
    comparison = gl.compare(graph, inputs, against=other)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert culprits(comparison) == ["h"] and peak < 200 * inputs["h0"].nbytes


@pytest.mark.parametrize("supported", [{"Conv", "Relu"}, {"BatchNormalization", "Add", "Gemm"}])
def test_partitioning_rewires_nothing(backend, network, supported):
    comparison = gl.compare(*network, against=gl.partition(*network, supported=supported).graph)
    assert comparison.ok and not comparison.rewired


def test_levels_that_lie_halfway_may_be_rounded_either_way(backend):
    graph = graph_from("(float[8] x) => (uint8[8] levels) { levels = QuantizeLinear(x, scale) }", scale=1)
    halves = np.arange(8, dtype="f") + 0.5
    rounded_up = {"levels": np.arange(1, 9, dtype=np.uint8)}
    assert not gl.compare(graph, {"x": halves}, against=rounded_up).culprits
    assert culprits(gl.compare(graph, {"x": halves - 0.1}, against=rounded_up)) == ["levels"]
