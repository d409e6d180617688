from dataclasses import replace

import numpy as np
import pytest
import scipy

import graphlab as gl
from graphlab.backends import get_backend
from tests.onnx_text import graph_from

LAYERS = "(float[N, 16] x) => (float[N, 16] c) { a = MatMul(x, u)  t = Tanh(a)  b = MatMul(t, v)  c = MatMul(b, w) }"


def names(comparison):
    return [row.node.name for row in comparison.culprits]


def kl(expected, found):
    p, q = (scipy.special.softmax(np.float64(outputs[0]), -1) for outputs in (expected, found))
    return scipy.special.rel_entr(p, q).sum(-1).mean()


METRICS = {
    "relative": lambda expected, found: np.linalg.norm(found[0] - expected[0]) / np.linalg.norm(expected[0]),
    "cosine": lambda expected, found: scipy.spatial.distance.cosine(*np.float64([expected, found]).reshape(2, -1)),
    "kl": kl,
}


@pytest.fixture
def weights(rng):
    return {name: rng.normal(size=(16, 16)) / 4 for name in "uvw"}


@pytest.mark.parametrize("metric", [*METRICS, lambda expected, found: np.abs(found[0] - expected[0]).max()])
@pytest.mark.parametrize("size", [0.003, 0.3])
def test_harm_is_what_the_fault_alone_does_to_the_outputs(backend, rng, weights, metric, size):
    graph, inputs = graph_from(LAYERS, **weights), [rng.normal(size=(8, 16))]
    other = graph.replace("v", np.float32(weights["v"] + size * rng.normal(size=(16, 16))))
    (culprit,) = gl.compare(graph, inputs, against=other, metric=metric).culprits
    true = METRICS.get(metric, metric)(gl.run(graph, inputs), gl.run(other, inputs))
    assert (culprit.node.name, culprit.harm) == ("b", pytest.approx(true, rel=0.01))


def test_culprits_are_ordered_by_harm_and_not_by_their_own_error(backend, rng, weights):
    weights["v"][0] = 0  # Nothing reads the first layer's first unit.
    changed = {"u": weights["u"] * np.where(np.arange(16), 1, 5), "v": weights["v"] * 1.1, "w": weights["w"] * 1.01}
    comparison = gl.compare(graph_from(LAYERS, **weights), [rng.normal(size=(8, 16))], graph_from(LAYERS, **changed))
    assert names(comparison) == ["b", "c", "a"] and comparison.verdict.startswith("MatMul 'b' does the most harm")
    assert [row.harm for row in comparison.culprits] == pytest.approx([0.1, 0.01 * 1.1, 0], abs=1e-4)


@pytest.mark.parametrize("state", ["h2 = Tanh(sum)", "squashed = Tanh(sum)  h2 = Concat<axis=0>(h, squashed)"])
def test_harm_inside_a_loop_whose_state_may_grow(backend, state):
    text = f"""(float[1, 2] start, int64 count) => (float[N, 2] last) {{
        last = Loop(count, , start) <body = step (int64 i, bool on, float[N, 2] h) => (bool on2, float[M, 2] h2) {{
            on2 = Identity(on)  [scaled] scaled = Mul(h, gain)  sum = ReduceMax<axes=[0]>(scaled)  {state} }}> }}"""
    text = text.replace("ReduceMax<axes=[0]>(scaled)", 'Einsum<equation="ij,kj->kj">(scaled, start)')
    graph, other, inputs = graph_from(text, gain=0.5), graph_from(text, gain=0.6), [[[1, 2]], np.array(3)]
    (culprit,) = gl.compare(graph, inputs, against=other).culprits
    true = METRICS["relative"](gl.run(graph, inputs), gl.run(other, inputs))
    assert (culprit.node.name, culprit.harm) == ("scaled", pytest.approx(true, rel=0.2))


def test_an_output_that_a_loop_stacks_has_its_first_differing_iteration(backend):
    def looping(limit):
        step = lambda x, h: (gl.sym.clip(x, -limit, limit) + h, h)  # noqa: E731
        return gl.sym.Group(list(gl.sym.contrib.foreach(step, gl.sym.var("xs"), gl.sym.var("h"))))

    comparison = gl.compare(looping(10), {"xs": [[1], [2], [6], [9]], "h": [1]}, against=looping(5))
    assert [output.iteration for output in comparison.outputs] == [2, None]


def test_a_comparison_has_no_truth_value():
    with pytest.raises(gl.GraphlabError, match=r"\.ok"):
        bool(gl.compare(gl.sym.exp(gl.sym.var("x")), [[1]]))


ANGLE = "(float[64] x) => (float[64] y) { turns = Exp(x)  wave = Sin(turns)  y = Neg(wave) }"


@pytest.mark.parametrize("shown", [("turns", "wave", "y"), ("y",)])
def test_a_node_that_magnifies_rounding_is_named_whether_or_not_it_is_shown(rng, shown):
    x = rng.uniform(11, 12, 64).astype("f")
    turns = np.nextafter(np.exp(x), np.float32(np.inf))
    tensors = {"turns": turns, "wave": np.sin(turns), "y": -np.sin(turns)}
    comparison = gl.compare(graph_from(ANGLE), [x], against={name: tensors[name] for name in shown})
    assert not (comparison.ok or comparison.culprits)
    assert comparison.verdict.startswith("Sin 'wave' magnifies rounding") and "any two engines" in comparison.verdict


def test_a_fault_behind_a_magnifier_is_still_a_fault(rng):
    x = rng.uniform(9, 10, 64).astype("f")
    assert names(gl.compare(graph_from(ANGLE), [x], against={"y": -1.2 * np.sin(np.exp(x))})) == ["y"]


def test_a_magnifier_whose_error_goes_nowhere_is_not_named(rng):
    graph = graph_from(
        """(float[64] x) => (float[64] y) {
            turns = Exp(x)  wave = Sin(turns)  faint = Mul(wave, tiny)
            root = Sqrt(x)  gap = Sub(root, near)  y = Add(gap, faint) }""",
        tiny=1e-9,
        near=3.6055,
    )
    x = np.full(64, 13, "f")
    turns, root = (np.nextafter(array, np.float32(np.inf)) for array in (np.exp(x), np.sqrt(x)))
    dump = {"turns": turns, "wave": np.sin(turns), "root": root, "y": root - np.float32(3.6055)}
    assert gl.compare(graph, [x], against=dump | {"gap": dump["y"]}).verdict.startswith("Sub 'gap' magnifies")


def test_a_rounding_belongs_to_the_rounded_tensor_and_excluding_it_spares_its_readers(backend, rng):
    graph = graph_from(
        "(float[N, 16] x) => (float[N, 16] y) { big = Exp(x)  a = MatMul(big, u)  b = MatMul(big, u)  y = Add(a, b) }",
        u=np.eye(16) * (np.arange(16) > 0),
    )
    inputs = [rng.normal(size=(32, 16)) + 8 * (np.arange(16) == 0)]
    comparison = gl.compare(graph, inputs, against=gl.quantize(graph, [inputs]))
    assert names(comparison)[0] == "big" and "rounded before" in comparison.verdict
    assert comparison.culprits[0].total_error == pytest.approx(comparison.culprits[0].own_error, rel=1e-3)
    for culprit in (comparison.culprits[0], comparison.culprits[0].node):
        assert gl.compare(graph, inputs, against=gl.quantize(graph, [inputs], exclude=[culprit])).ok


def test_a_cast_to_half_and_back_is_a_rounding_too(backend):
    signature = "(float[2] x) => (float[2] y)"
    graph = graph_from(signature + "{ big = Exp(x)  y = Log(big) }")
    other = graph_from(signature + "{ big = Exp(x)  half = Cast<to=10>(big)  back = Cast<to=1>(half)  y = Log(back) }")
    assert names(gl.compare(graph, [[1, 20]], against=other)) == ["big"]


def test_swapped_results_are_named(backend):
    text = "(float[4] x) => (float[2] y) { %s = Split<num_outputs=2>(x)  y = Sub(left, right) }"
    comparison = gl.compare(graph_from(text % "left, right"), [[1, 2, 3, 5]], graph_from(text % "right, left"))
    assert "'left' and 'right' are swapped" in comparison.verdict
    text = "(float[2] x) => (float[2] %s, float[2] %s) { %s = Exp(x)  %s = Sin(x) }"
    comparison = gl.compare(
        graph_from(text % (*"abab",)), [[1, 2]], graph_from(text % (*"qppq",)), match={"a": "p", "b": "q"}
    )
    assert comparison.verdict.startswith("The outputs 'a' and 'b' are swapped")


@pytest.mark.parametrize("theirs", [-np.inf, -1e4])
def test_another_number_for_a_mask_is_no_fault_unless_the_outputs_feel_it(backend, rng, theirs):
    text = "(float[4, 4] x) => (float[4, 4] y) { masked = Add(x, mask)  y = %s(masked) }"
    ours, other = (np.where(np.arange(4) < 3, 0, low) for low in (-1e9, theirs))
    inputs = [rng.normal(size=(4, 4))]
    assert gl.compare(graph_from(text % "Softmax", mask=ours), inputs, graph_from(text % "Softmax", mask=other)).ok
    assert names(gl.compare(graph_from(text % "Neg", mask=ours), inputs, graph_from(text % "Neg", mask=other))) == [
        "masked"
    ]


def test_the_reference_takes_the_other_sides_draw_if_it_is_one(rng):
    graph = graph_from("(float[500] x) => (float[500] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }")
    x, noise = rng.normal(size=(2, 500)).astype("f")
    assert gl.compare(graph, [x], against={"noise": noise, "y": x + noise}).ok
    (culprit,) = gl.compare(graph, [x], against={"noise": noise, "y": 1.1 * (x + noise)}).culprits
    assert (culprit.node.name, culprit.harm) == ("y", pytest.approx(0.1, rel=1e-3))
    assert names(gl.compare(graph, [x], against={"noise": 5 * noise, "y": x + 5 * noise})) == ["noise"]
    assert "does not show its draw" in gl.compare(graph, [x], against={"y": x + noise}).verdict


def test_dropout_at_inference_is_no_draw(rng):
    x = rng.normal(size=100).astype("f")
    assert names(gl.compare(gl.sym.Dropout(gl.sym.var("x"), name="y"), [x], against={"y": x * (x > -2)})) == ["y"]


@pytest.mark.parametrize("labels", ["high = Greater(x, half)", "high = ArgMax<keepdims=0>(both)", "high = Round(x)"])
def test_a_few_wrong_labels_in_8_bits_are_not_ties(labels):
    text = f"(float[900] x, float[9, 900] both) => (uint8[900] mask) {{ {labels}  mask = Cast<to=2>(high) }}"
    graph, inputs = graph_from(text, half=0.5), [np.arange(900) < 3, np.eye(9, 900)]
    (mask,) = gl.run(graph, inputs)
    mask[1] = 0
    assert not gl.compare(graph, inputs, against={"mask": mask}).ok


def test_the_backend_that_would_run_the_graph_is_checked_too(rng, weights):
    class Faulty(type(get_backend("numpy"))):
        name = "faulty"

        def prepare(self, group):
            kernel = super().prepare(group)

            def bind(arrays, scratch):
                call, result = kernel.bind(arrays, scratch), arrays[group.outputs[0]]
                return lambda: (call(), np.multiply(result, 1.1, out=result))

            return replace(kernel, bind=bind) if group.nodes[0].op == "tanh" else kernel

    graph, inputs = graph_from(LAYERS, **weights), [rng.normal(size=(8, 16))]
    right = {"c": gl.run(graph, inputs, backend="numpy")[0]}
    assert gl.compare(graph, inputs, against=right).ok
    comparison = gl.compare(graph, inputs, against=right, backend=Faulty())
    assert names(comparison) == ["t"] and comparison.outputs[0].total_error > 0.05
    assert "It is the faulty backend that differs" in comparison.verdict


def centred(x):
    hidden = np.tanh(x.reshape(-1, 4) * 2).reshape(len(x), 3, 4)
    mixed = hidden - hidden.mean(0)
    return np.exp(mixed)


@pytest.mark.parametrize("is_whole_first", [True, False])
def test_a_sample_is_aligned_with_its_batch_and_the_node_that_mixes_them_is_named(backend, rng, is_whole_first):
    x = rng.normal(size=(5, 3, 4)).astype("f")
    first, second = [gl.trace(centred, x), gl.trace(centred, x[2:4])][:: 1 if is_whole_first else -1]
    comparison = gl.compare(first, against=second)
    assert [row.node.op for row in comparison.culprits] == ["mean"] and "[2:4] of 5" in comparison.verdict
    assert len(comparison.rows) == len(first.nodes)


def test_inputs_alone_stand_for_the_same_graph_on_them(backend, rng, weights):
    x = rng.normal(size=(8, 16)).astype("f")
    assert gl.compare(graph_from(LAYERS, **weights), [x], against={"x": x[-1:]}).ok
    mixing = graph_from(LAYERS.replace("Tanh(a)", "Softmax<axis=0>(a)"), **weights)
    assert names(gl.compare(mixing, [x], against={"x": x[-1:]})) == ["t"]
    (sample,) = gl.run(mixing.extract([], ["a"]), [x[3:4]])
    assert not gl.compare(mixing, [x], against={"x": x[3:4], "a": sample}).culprits


def test_a_loop_along_the_sliced_axis_is_aligned_by_iteration(backend, rng):
    rows, _ = gl.sym.contrib.foreach(lambda x, h: (gl.sym.sin(x), h), gl.sym.var("x"), gl.sym.zeros(1))
    x = rng.normal(size=(6, 2)).astype("f")
    assert gl.compare(rows, [x], against={"x": x[4:]}).ok


def test_a_slice_may_cut_two_axes_of_one_length(backend, rng):
    x = rng.normal(size=(4, 4, 3)).astype("f")
    assert gl.compare(gl.sym.softmax(gl.sym.var("x")), [x], against={"x": x[1:2, 3:4]}).ok


def test_harm_is_measured_on_the_slice(backend, rng, weights):
    x = rng.normal(size=(8, 16)).astype("f")
    comparison = gl.compare(graph_from(LAYERS.replace("Tanh", "Softmax<axis=0>"), **weights), [x], {"x": x[2:3]})
    assert comparison.culprits[0].harm == pytest.approx(comparison.error, rel=1e-3)


def test_numbered_names_that_have_shifted_are_not_trusted(backend):
    signature = "(float[3] x) => (float[3] y)"
    graph = graph_from(
        signature + "{ add = Add(x, zero)  add_1 = Add(add, x)  add_2 = Add(add_1, one)  y = Mul(add_1, add_2) }",
        zero=0,
        one=1,
    )
    other = graph_from(signature + "{ add = Add(x, x)  add_1 = Add(add, one)  y = Mul(add, add_1) }", one=1)
    assert not any(row.node.name in ("add_1", "add_2", "y") for row in gl.compare(graph, [[1, 2, 3]], other).culprits)


def test_different_inputs_are_named_first(backend, rng, weights):
    x = rng.normal(size=(8, 16)).astype("f")
    verdict = gl.compare(graph_from(LAYERS, **weights), [x], against={"x": x * 255}).verdict
    assert verdict.startswith("The two sides were given different values for 'x'")


def test_an_output_far_below_zero_is_no_mask():
    graph = gl.sym.negative(gl.sym.var("x"), name="y")
    assert gl.compare(graph, [[2e4, 4e4]], against={"y": [-1e4, -2e4]}).culprits[0].harm == pytest.approx(0.5)


@pytest.mark.parametrize(("factor", "rate", "ok"), [(2, 0.5, True), (1, 0.5, False), (-2, 0.5, False), (2, 0.9, False)])
def test_a_dropouts_draw_is_taken_only_if_it_scales_and_drops_as_it_should(rng, factor, rate, ok):
    x = rng.normal(size=400).astype("f")
    dump = {"y": factor * x * (rng.random(400) > rate)}
    assert gl.compare(gl.sym.Dropout(gl.sym.var("x"), p=0.5, name="y"), [x], dump, training=True).ok == ok


@pytest.mark.parametrize(("drawn", "ok"), [(0.999, True), (150, False)])
def test_one_random_number_must_lie_in_its_range(drawn, ok):
    graph = graph_from("(float[1] x) => (float[1] y) { y = RandomUniformLike(x) }")
    assert gl.compare(graph, [[0]], against={"y": np.float32([drawn])}).ok == ok


def test_a_hidden_dropout_that_is_left_out_is_the_culprit(rng):
    graph, x = gl.sym.tanh(gl.sym.Dropout(gl.sym.var("x"), p=0.5, name="drop"), name="y"), rng.random(50, "f")
    comparison = gl.compare(graph, [x], against={"y": np.tanh(x)}, training=True)
    assert names(comparison) == ["drop"] and "leaves it out" in comparison.verdict


def test_an_input_that_is_only_rounded_to_half_is_the_same_input(backend):
    text = "(%s[2] x) => (%s[2] y) { y = Exp(x) }"
    comparison = gl.compare(
        graph_from(text % ("float", "float")), [[0.1, 20.1]], graph_from(text % ("float16", "float16"))
    )
    assert comparison.verdict.startswith("Exp 'y' is the culprit")
