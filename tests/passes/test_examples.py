"""Example inputs fit the graph, and hide nothing from it."""

import numpy as np
import pytest
from onnx import numpy_helper

import graphlab as gl
from tests.onnx_nodes import assert_agrees, floats, one_node, parse

SPEECH = parse("""g (float[B, T] samples, int64[B] lengths, float[B, T] mask) => (float[B, T] y) {
    y = Mul(samples, mask)
}""")


def test_a_given_shape_settles_the_dimensions_that_other_inputs_share():
    examples = gl.load(SPEECH).example_inputs(samples=(2, 5))
    assert (examples["lengths"].tolist(), examples["mask"].tolist()) == ([5, 5], [[1] * 5] * 2)


def test_a_signal_is_as_long_as_its_windows_need():
    model, _ = one_node("Conv", [floats(1, 1, 400), floats(2, 1, 400)], fed=1)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "samples"
    assert gl.run(model, gl.load(model).example_inputs())[0].size


def test_a_decoders_mask_covers_its_cache_and_its_new_tokens():
    decoder = gl.load(
        parse("""g (float[B, 2, S, 4] key, float[B, 2, P, 4] past_key, float[B, 1, T, 1] mask) => (float y) {
            all = Concat <axis = 2> (past_key, key)
            y = Mul(all, mask)
        }""")
    )
    examples = decoder.example_inputs(S=3, T=3)
    assert gl.run(decoder, examples)[0].shape == (1, 2, 3, 4)


@pytest.mark.parametrize(("sizes", "cause"), [({"samples": (2,)}, "graph expects"), ({"T": 10**15}, "fit in memory")])
def test_impossible_sizes_are_refused(sizes, cause):
    with pytest.raises(gl.GraphlabError, match=cause):
        gl.load(SPEECH).example_inputs(**sizes)


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def branch(condition, then, otherwise="b = Identity(x)"):
    return f"""y = If({condition}) <then_branch = p () => (float[] a) {{ {then} }},
        else_branch = q () => (float[] b) {{ {otherwise} }}>"""


def loop(step):
    return f"""y = Loop(trips, , x) <body = step (int64 i, bool go, float[] old) => (bool on, float[] new) {{
        on = Identity(go) {step} }}>"""


CELL = {"w": floats(1, 16, 8), "r": floats(1, 16, 4)}
LSTM = "t = Transpose <perm = [1, 0, 2]> (x) all, a = LSTM <hidden_size = 4> (t, w, r, , , h, c)"
LOUD = "top = ReduceMax <keepdims = 0> (x) zero = Constant <value_float = 0.0> () loud = Greater(top, zero) "
CONSTRAINED = {
    "states with no names": ("float[?, ?, 8] x, float[1, ?, 4] h, float[1, ?, 4] c", LSTM + " y = Neg(a)", CELL),
    "states with the batch's name": (
        "float[N, T, 8] x, float[1, N, 4] h, float[1, N, 4] c",
        LSTM + " y = Neg(a)",
        CELL,
    ),
    "states of a fixed batch": ("float[?, ?, 8] x, float[1, 5, 4] h, float[1, ?, 4] c", LSTM + " y = Neg(a)", CELL),
    "states in a branch": ("bool on, float[?, 3, 8] x, float[1, P, 4] h, float[1, Q, 4] c", branch("on", LSTM), CELL),
    "the branch that a rate takes": (
        "float[?, ?] x, int64 sr",
        "fast = Equal(sr, rate) " + branch("fast", "a = MatMul(x, w)", "b = MatMul(x, v)"),
        {"rate": 16000, "w": floats(77, 2), "v": floats(33, 2)},
    ),
    "a branch that the data takes": ("float[?, ?] x", LOUD + branch("loud", "a = Reshape(x, s)"), {"s": [-1, 7, 5]}),
    "a branch in a loop": (
        "float[?, ?] x, int64 trips",
        loop(LOUD + branch("loud", "a = Add(old, w)").replace("y =", "new =")),
        {"w": floats(21)},
    ),
    "a loop whose state grows": (
        "float[?, ?] x",
        loop("more = MatMul(old, w) new = Concat <axis = 0> (old, more)"),
        {"w": floats(9, 9), "trips": 2},
    ),
    "two sizes at one node": ("bool on, float[?, ?, ?] x", branch("on", "a = Reshape(x, s)"), {"s": [3, 7, 11]}),
    "two sizes in a branch": (
        "bool on, float[?, ?] x, float[?, ?] z",
        branch("on", "m = MatMul(x, w) a = MatMul(m, z)"),
        {"w": floats(11, 6)},
    ),
}


@pytest.mark.parametrize("name", CONSTRAINED)
def test_examples_run_wherever_the_constraints_lie(name):
    inputs, nodes, weights = CONSTRAINED[name]
    model = with_weights(f"g ({inputs}) => (float[] y) {{ {nodes} }}", **weights)
    assert_agrees(model, gl.load(model).example_inputs())


def test_a_state_follows_the_batch_that_is_given():
    inputs, nodes, weights = CONSTRAINED["states with no names"]
    examples = gl.load(with_weights(f"g ({inputs}) => (float[] y) {{ {nodes} }}", **weights)).example_inputs(
        x=(3, 2, 8)
    )
    assert examples["h"].shape == examples["c"].shape == (1, 3, 4)


def test_where_neither_branch_can_run_the_error_says_why():
    nodes = LOUD + branch("loud", "a = MatMul(x, w)", "b = MatMul(x, w)")
    with pytest.raises(gl.GraphlabError, match="MatMul"):
        gl.load(with_weights(f"g (float[?, 4] x) => (float[] y) {{ {nodes} }}", w=floats(5, 2))).example_inputs()


def test_the_batch_stays_at_one_where_a_frame_must_grow():
    nodes = "m = MatMul(x, w) t = Transpose <perm = [1, 0, 2]> (m) all, y = RNN <hidden_size = 3> (t, r, r, , , h)"
    weights = {"w": floats(40, 3), "r": floats(1, 3, 3)}
    model = with_weights(f"g (float[?, 1, ?] x, float[1, ?, 3] h) => (float[] y) {{ {nodes} }}", **weights)
    assert [x.shape for x in gl.load(model).example_inputs().values()] == [(1, 1, 40), (1, 1, 3)]


def test_a_missing_operator_is_not_blamed_on_sizes():
    with pytest.raises(gl.GraphlabError, match=r"^Mystery .* graphlab has no"):
        gl.load(parse("g (float[N, 2] x) => (float[N, 2] y) { y = local.Mystery(x) }")).example_inputs()
