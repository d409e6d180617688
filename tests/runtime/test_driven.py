"""A loop whose state grows runs from a plan of its body, and the debugger shows that same run."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests.onnx_nodes import assert_same_outputs, floats, in_onnxruntime, parse

ATTENDING = """g (int64 steps, float[P, 64] past, float[1, 64] x) => (float[T, 1, 64] y, float[L, 64] cache) {
    [loop] last, cache, rows = Loop(steps, , x, past) <body = b (int64 i, bool c, float[1, 64] h, float[K, 64] keys)
        => (bool more, float[1, 64] new, float[M, 64] longer, float[1, 64] row) {
        more = Identity(c)
        [product] product = MatMul(h, w)
        [key] key = Tanh(product)
        [longer] longer = Concat<axis = 0>(keys, key)
        [mean] mean = ReduceMax(longer, first)
        [bias] bias = Gather(table, i)
        moved = Add(mean, bias)
        [new] new = Sub(moved, key)
        row = Neg(new)
    }>
    y = Exp(rows)
}"""


def attending(text=ATTENDING):
    model = parse(text)
    weights = {"w": floats(64, 64) / 4, "table": floats(40, 64), "first": np.array([0])}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def inputs(steps, past=3):
    return {"steps": np.array(steps), "past": floats(past, 64), "x": floats(1, 64)}


def test_a_few_plans_serve_every_iteration_of_every_call(backend):
    model = attending()
    plan = gl.compile(model)
    for given in (inputs(12), inputs(12, past=20), inputs(12) | {"x": -floats(1, 64)}, inputs(0)):
        assert_same_outputs(plan(given), in_onnxruntime(model, given), 1e-3)
    (body,) = plan._bodies.values()
    assert body._built == 3 or backend == "cupy"  # A GPU has a plan for each length.


def test_the_debugger_gives_the_bits_of_a_plain_run(backend):
    plan = gl.compile(attending())
    y, cache = plan(inputs(9))
    debugger = gl.debug(plan, inputs(9))
    for index in (7, 2, 8):
        np.testing.assert_array_equal(debugger.value("longer", iteration=index), cache[: 4 + index], strict=True)
        np.testing.assert_array_equal(debugger.value("key", iteration=index)[0], cache[3 + index], strict=True)
    np.testing.assert_array_equal(debugger.value("y"), y, strict=True)


def test_the_reports_show_the_steps_and_the_weights_of_the_body(backend):
    plan = gl.compile(attending())
    if backend == "onednn":
        assert "key runs on onednn with product" in gl.partition(plan, inputs(2)).why("key")
    for steps in 3, 21:
        (row,) = (row for row in gl.profile(plan, inputs(steps)).rows if row.main and row.main.name == "product")
        assert row.calls == steps
        assert steps * 2 * 64 * 64 <= row.flops < steps * 3 * 64 * 64
    assert gl.resources(plan, inputs(5)).by_kind()["weights"] == (64 + 40) * 64 * 4


def test_a_weight_that_the_body_transposes_is_not_also_counted_as_a_tensor(backend):
    model = attending(ATTENDING.replace("MatMul(h, w)", "MatMul(h, t)").replace("[product]", "t = Transpose(w) [p]"))
    kinds = gl.resources(model, inputs(2)).by_kind()
    assert kinds["weights"] == (64 + 40) * 64 * 4
    assert kinds["tensor"] < 64 * 64 * 4


def test_an_edit_keeps_the_bits_of_the_iterations_before_it(backend):
    plan = gl.compile(attending())
    _, cache = plan(inputs(9))
    debugger = gl.debug(plan, inputs(9))
    debugger.seek("key", iteration=6)
    debugger.set_value("key", np.zeros((1, 64), np.float32), iteration=6)
    edited = debugger.value("cache")
    np.testing.assert_array_equal(edited[:9], cache[:9], strict=True)
    assert not edited[9].any()


def test_an_error_names_its_node_and_iteration(backend):
    for training in (False, True):  # In training, the loop is interpreted.
        with pytest.raises(gl.GraphlabError) as raised:
            gl.run(attending(), inputs(45), training=training)
        assert (raised.value.node.name, raised.value.iteration) == ("bias", (40,))
    debugger = gl.debug(attending(), inputs(45))
    debugger.resume()
    assert (debugger.error.node.name, debugger.error.iteration) == ("bias", (40,))


def test_each_iteration_draws_what_it_would_in_a_loop_of_fixed_shapes(backend):
    text = """g (int64 n, float[K] x) => (float[A] y, float[N, 3] rows) {{
        y, rows = Loop(n, , x) <body = b (int64 i, bool c, float[P] s) => (bool more, float[Q] new, float[3] row) {{
            more = Identity(c)
            row = RandomUniform<shape = [3]>()
            new = {}
        }}>
    }}"""
    draws = []
    for change in ("Neg(s)", "Concat<axis = 0>(s, row)"):
        gl.random.seed(5)
        draws.append(gl.run(parse(text.format(change)), [7, floats(2)])[1])
    np.testing.assert_array_equal(*draws, strict=True)


def test_a_loop_may_build_a_ragged_sequence(backend):
    text = """g (int64 n, float[K] x) => (float[A] y) {
        empty = SequenceEmpty()
        last, full = Loop(n, , x, empty) <body = b (int64 i, bool c, float[P] s, seq(float[]) items)
                                                 => (bool more, float[Q] new, seq(float[]) longer) {
            more = Identity(c)
            new = Concat<axis = 0>(s, x)
            longer = SequenceInsert(items, new)
        }>
        y = ConcatFromSequence<axis = 0>(full)
    }"""
    np.testing.assert_array_equal(gl.run(parse(text), [3, floats(2)])[0], np.tile(floats(2), 2 + 3 + 4))
