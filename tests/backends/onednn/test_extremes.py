"""On extreme and on exact inputs, every kernel gives NumPy's NaNs and infinities, and only rounds in another order."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphlab as gl
from graphlab.backends import get_backend
from graphlab.backends.onednn import patterns
from graphlab.ops import core
from graphlab.ops.attention import attention
from graphlab.ops.tensor import apply, apply_many
from graphlab.runtime.frame import Frame
from graphlab.runtime.plan import Plan
from tests.backends.onednn.cases import ACTIVATIONS, Case, fuzz, sizes, steps_of, windows
from tests.backends.onednn.test_kernels import convolution_shapes, weights
from tests.core_graphs import evaluate, graph_of
from tests.onnx_text import graph_from

ONE = core.Window.of([1, 1])
SPECIAL = [np.nan, np.inf, -np.inf]


class SpoiltCase(Case):
    """Some operands have a NaN or an infinity in a few places, or along a whole row."""

    def operand(self, shape, layouts=None, make=None):
        special, is_row = self.draw(st.sampled_from([None, None, *SPECIAL])), self.draw(st.booleans())

        def spoilt(shape):
            array = np.array(make(shape) if make else self.rng.normal(size=shape), np.float32)
            if special is not None:
                array[tuple(self.rng.integers(size) for size in array.shape[: -1 if is_row else None])] = special
            return array

        return super().operand(shape, *[layouts] if layouts else [], make=spoilt)

    def check(self, function, outputs=1):
        for result, expected in zip(*self.results(function, outputs)[:2], strict=True):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4 * scale, strict=True)


def on_both(function, *arrays, outputs=1):
    return [evaluate(function, *arrays, outputs=outputs, backend=backend) for backend in ("onednn", "numpy")]


def after_a_product(function):
    """``function`` fused into a convolution that copies its input."""
    return lambda x: function(core.conv(x, core.constant(np.ones((1, 1, 1, 1), "f4")), ONE))


@fuzz
@given(st.data())
def test_convolutions_and_what_follows_them(data):
    case = SpoiltCase(data)
    window, groups, x_shape, w_shape, y_shape = convolution_shapes(case)
    x, w, g = case.operand(x_shape), weights(case, w_shape, math.prod(w_shape[1:])), case.operand(y_shape)
    case.check_with_tail(lambda: core.conv(x(), w(), window, groups), y_shape)
    case.check_with_tail(lambda: core.conv_transpose(g(), w(), window, groups, x_shape[2:]), x_shape)
    case.check(lambda: apply("conv_weight_gradient", x(), g(), window=window, groups=groups))


@fuzz
@given(st.data())
def test_products_and_elementwise_chains(data):
    case = SpoiltCase(data)
    rows, depth, columns = (data.draw(sizes(2, 17, 70, 300)) for _ in range(3))
    a, b = case.operand([rows, depth]), weights(case, [depth, columns], depth)
    case.check_with_tail(lambda: a() @ b(), (rows, columns))
    shape = (data.draw(sizes(3, 20)), 2051)
    case.check_with_tail(case.operand(shape), shape, most=8)


@fuzz
@given(st.data())
def test_attention_norms_and_reductions(data):
    case = SpoiltCase(data)
    batch, length, depth = (data.draw(sizes(2, 17, 70)) for _ in range(3))
    shape, axis = (batch, length, depth), data.draw(st.integers(0, 2))
    q, k, v = (case.operand(shape) for _ in range(3))
    mask, slope = case.broadcastable([batch, length, length]), case.broadcastable(shape)
    scale, bias, gain = case.operand([depth]), case.operand([depth]), case.operand([length])

    def function():
        y, mean, variance = core.batch_norm_training(q(), gain(), gain(), 1e-2)
        return [
            *(attention(q(), k(), v(), mask(), 0.3), core.softmax(q(), axis), core.prelu(q(), slope())),
            *(core.layer_norm(q(), scale(), bias(), 1e-2), q().sum(axis), q().mean(axis), y, mean, variance),
            *apply_many("batch_norm_gradient", q(), gain(), k(), mean, variance, epsilon=1e-2),
        ]

    case.check(function, outputs=12)


@fuzz
@given(st.data())
def test_pooling_and_its_gradient(data):
    case = SpoiltCase(data)
    window, space = data.draw(windows())
    shape = (data.draw(sizes(2)), data.draw(sizes(3, 16)), *space)
    x, g = case.operand(shape), case.operand((*shape[:2], *window.positions(shape)))

    def function():
        return [
            core.max_pool(x(), window),
            core.avg_pool(x(), window, window.pads),
            apply("max_pool_gradient", x(), g(), window=window),
            apply("avg_pool_gradient", g(), window=window, counted=window.pads, shape=shape),
        ]

    case.check(function, outputs=4)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_right_at_every_magnitude(name, fused):
    """Each magnitude runs apart, so that no NaN elsewhere has the step redone."""
    function = after_a_product(ACTIVATIONS[name]) if fused else ACTIVATIONS[name]
    x = np.ones((1, 1, 64, 64), "f4")
    plans = [Plan(graph_of(function, x), get_backend(backend)) for backend in ("onednn", "numpy")]
    spread = np.linspace(0.3, 3.3, x.size).reshape(x.shape)
    magnitudes = [
        sign * 10.0**power * spread for power in (-30, -8, -4, -1, 0, 1, 1.5, 4, 12, 19, 38) for sign in (1, -1)
    ]
    for values in [*magnitudes, *(x * special for special in (0.0, *SPECIAL))]:
        found, expected = (plan([values.astype("f4")])[0] for plan in plans)
        cancels = name in ("gelu", "gelu_tanh", "hard_sigmoid", "hard_swish")  # In NumPy too, they add to 1 or 0.5.
        np.testing.assert_allclose(found, expected, rtol=2e-5, atol=1e-6 if cancels else 2e-36 * (name == "swish"))
        assert not (np.sign(found) * np.sign(expected) < 0).any()


def test_a_logarithm_of_softmax_is_finite_where_numpys_is():
    x = np.stack([np.zeros(2000, "f4"), np.linspace(-100, -80, 2000, dtype="f4")], 1)
    found, expected = on_both(lambda x: core.log(core.softmax(x, 1)), x)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "tail",
    [
        lambda y: y / 25,
        lambda y: y * 0.04,
        lambda y: (y + 3) * 0.1 - 7,
        lambda y: y / core.constant(np.full((8, 1, 1), 7, "f4")),
    ],
)
def test_what_follows_an_exact_product_rounds_as_numpy_does(tail, rng):
    x, w = (rng.integers(-9, 9, shape).astype("f4") for shape in [(2, 8, 20, 20), (8, 8, 5, 5)])
    np.testing.assert_array_equal(*on_both(lambda x: tail(core.conv(x, core.constant(w), core.Window.of([5, 5]))), x))


def test_an_integer_product_is_divided_exactly(rng):
    x, w = rng.integers(0, 255, (64, 8)).astype("u1"), core.constant(np.full((8, 64), 49, "i1"))
    zeros = core.constant(0, "u1"), core.constant(0, "i1")
    np.testing.assert_array_equal(*on_both(lambda x: core.integer_matmul(x, w, *zeros).astype("f4") / 49, x))


def test_a_number_that_is_added_to_round_a_product_does_so(rng):
    x, w = rng.normal(size=(64, 8)).astype("f4"), core.constant(rng.normal(size=(8, 64)).astype("f4"))
    ((found,), _) = on_both(lambda x: (x @ w + 1.5 * 2**23) - 1.5 * 2**23, x)
    np.testing.assert_array_equal(found, np.rint(found))


def test_batch_norm_subtracts_a_large_mean_first(rng):
    x = (1e5 + rng.normal(size=(4, 8, 16, 16))).astype("f4")
    vectors = [core.constant(np.full(8, number, "f4")) for number in (1.3, 0.1, 1e5, 1)]
    np.testing.assert_allclose(*on_both(lambda x: core.batch_norm(x, *vectors, 1e-5), x), atol=1e-6)


@pytest.mark.parametrize("shape", [(1, 3, 1500, 1501), (2, 3, 700, 701)])
def test_statistics_of_a_large_channels_last_image_do_not_drift(shape, backend, rng):
    x, ones = rng.uniform(0.8, 0.9, shape).astype("f4"), core.constant(np.ones(3, "f4"))

    def function(x):
        image = core.conv(x, core.constant(np.eye(3, dtype="f4").reshape(3, 3, 1, 1)), ONE)
        whole = core.Window.of(shape[2:])
        normalized, mean, variance = core.batch_norm_training(image, ones, ones, 0.0)
        rows = core.layer_norm(image.reshape(*shape[:2], -1), *[core.full([x.size // 3 // shape[0]], 1.0)] * 2, 0.0)
        return [image.mean((2, 3)), image.sum((0, 2, 3)), core.avg_pool(image, whole), mean, variance, normalized, rows]

    *found, normalized, rows = evaluate(function, x, outputs=7)
    x, others = x.astype("f8"), (0, 2, 3)
    for result, expected in zip(
        found, [x.mean((2, 3)), x.sum(others), x.mean((2, 3)), x.mean(others), x.var(others)], strict=True
    ):
        np.testing.assert_allclose(result.ravel(), expected.ravel(), rtol=1e-5)
    for result in normalized, rows:
        np.testing.assert_allclose([result.mean(dtype="f8"), result.std(dtype="f8")], 1, rtol=1e-4)


def test_float16_overflows_where_its_spelling_does():
    def layer_norm(x):
        centred, ones = x - x.mean(-1, keepdims=True), core.constant(np.ones(4, "f2"))
        return centred / core.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-3) * ones + ones

    np.testing.assert_array_equal(*on_both(layer_norm, np.float16([[900, -900, 1, 2]])))


@pytest.fixture
def residual(rng):
    """Its second convolution adds into the memory of its addend."""
    graph = graph_from(
        """(float[1, 16, 64, 64] x, float[1, 16, 64, 64] z) => (float[1, 16, 64, 64] y) {
            skip = Conv(x, v) main = Conv(z, w) sum = Add(main, skip) y = Relu(sum) }""",
        **{name: rng.normal(size=(16, 16, 1, 1)) for name in "vw"},
    )
    plan, inputs = gl.compile(graph, backend="onednn"), list(rng.normal(size=(2, 1, 16, 64, 64)).astype("f4"))
    assert any(step.kernel.overwrites for step in steps_of(plan, inputs))
    return plan, inputs


@pytest.mark.parametrize("place", [0, -1], ids=["on the first thread", "on the last"])
@pytest.mark.parametrize("which", [0, 1])
def test_a_step_that_overwrote_its_addend_is_redone_from_the_true_one(residual, which, place):
    plan, inputs = residual
    (healthy,), spoilt = plan(inputs), [x.copy() for x in inputs]
    spoilt[which].flat[place] = np.nan
    for _ in range(2):
        (found,) = plan(spoilt)
        np.testing.assert_allclose(found, gl.run(plan, spoilt, backend="numpy")[0], atol=1e-4)
        assert np.isnan(found).sum() == 16
    np.testing.assert_array_equal(gl.debug(plan, spoilt).value("y"), found)
    np.testing.assert_array_equal(plan(inputs)[0], healthy)


def test_a_nan_that_other_code_met_changes_nothing(residual, monkeypatch):
    plan, inputs = residual
    (expected,) = plan(inputs)
    monkeypatch.setattr(Frame, "_run_nodes", lambda *_: pytest.fail("a healthy step was redone in NumPy"))
    with plan.start(dict(zip(plan.graph.input_values, inputs, strict=True))) as run:
        (found,) = run.forward(lambda visit: (float("inf") * 0, visit.run()))
        np.testing.assert_array_equal(found, expected)


def test_a_loop_redoes_a_step_from_the_slice_that_it_reads_in_place(rng):
    xs, h = rng.normal(size=(6, 64, 64)).astype("f4"), np.zeros((64, 64), "f4")
    xs[3, 5, 7] = np.nan

    def step(x, state):
        new = gl.sym.relu(state * 0.5 + x)
        return new, new

    rows, _ = gl.sym.contrib.foreach(step, gl.sym.var("xs"), gl.sym.var("h"))
    found, expected = (gl.run(rows, {"xs": xs, "h": h}, backend=backend)[0] for backend in ("onednn", "numpy"))
    assert np.isnan(expected).sum() == 3
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_processor_that_cannot_tell_keeps_from_onednn_whatever_may_lose_a_nan(monkeypatch):
    monkeypatch.setattr(patterns, "can_notice", lambda: False)
    x = np.ones((1, 1, 64, 64), "f4")
    steps = steps_of(Plan(graph_of(after_a_product(core.relu), x), get_backend("onednn")), [x])
    assert [node.op for node in steps[0].nodes] == ["conv"] and steps[1].kernel.launches
