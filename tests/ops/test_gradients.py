import numpy as np
import pytest

from graphlab.ops import core
from graphlab.ops.autodiff import vjp
from tests.core_graphs import assert_gradients_match_differences, evaluate, gradients

WINDOW = core.Window.of((3, 2), (2, 1), (1, 2), [(1, 0), (1, 2)])
UNARY = """exp expm1 log log1p sqrt cbrt sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh erf erfinv
    erfc erfcinv
gamma gammaln relu sigmoid softplus swish gelu gelu_tanh hard_swish softmax log_softmax"""


def recurrent(xs, h, w):
    def step(_, slices, states):
        new = core.tanh(slices[0] + states[0] @ w.T)
        return [new * 2, states[0]], [new]

    result = core.loop(step, [xs], [h])
    return result.stacked[0] + result.stacked[1] + result.states[0]


def until_large(x, w):
    def step(counter, _, states):
        grown = core.cond(counter < 2, lambda: [states[0] * (1 + w)], lambda: [core.exp(w) * states[0] + 1])
        return grown, grown

    result = core.loop(step, [], [x], length=9, condition=lambda _, states: states[0].sum() < 12)
    return result.stacked[0] + result.states[0]


def nested(xs, a, b):
    def inner(_, slices, states):
        return [states[0]], [states[1] * slices[0], core.sin(states[0]) + a]

    def outer(_, slices, states):
        result = core.loop(inner, slices, states, reverse=True)
        return [result.stacked[0]], result.states

    return core.loop(outer, [xs], [a, b]).stacked[0]


def scattering(combine):
    return lambda x, updates: core.scatter(x, updates, core.constant([2, 0, 2]), axis=1, combine=combine)


def masked_attention(q, k, bias):
    masks = {"allowed": core.constant(np.tri(3, 5, 1, bool)), "emptied": core.iota(3).unsqueeze(1).equal(1)}
    return core.attention(q, k, k * k, -bias, 0.5, bias=bias * bias, clears_nan=True, **masks)


LEVELS = np.arange(0, 240, 10, np.uint8).reshape(3, 2, 4)
CASES = {name: (getattr(core, name), (2, 3)) for name in UNARY.split()} | {
    "arithmetic": (lambda a, b: (a + b) * a / b - a**b + core.arctan2(a, b) + core.maximum(a, b), (2, 3), (3,)),
    "prelu": (lambda a, b: core.prelu(a - 0.5, b) + core.elu(a - 0.5, alpha=0.3), (2, 3), (3,)),
    "matmul": (lambda a, b: a @ b, (2, 3, 4), (4, 5)),
    "batched matmul": (lambda a, b: a @ b, (2, 1, 3, 4), (3, 4, 2)),
    "views": (lambda x: core.tile(x.T[::-1, 1:], [2, 1]).reshape(-1) * core.repeat(x, 2, 0)[:4].reshape(-1)[0], (3, 4)),
    "split": (lambda x: core.concat(core.split_at(x * x, [2, 1], 1)[::2], 1), (2, 4)),
    "pad": (lambda x: core.pad(core.pad(x * x, [(1, 2), (0, -1)], fill=3), [(2, 1), (1, 1)], "reflect"), (3, 4)),
    "reductions": (lambda x: x.sum(0) * x.mean(0) + x.max(0) * x.min() + x.prod(0), (3, 4)),
    "running": (lambda x: core.cumsum(x, 1) * core.cumprod(x, 0), (3, 4)),
    "conv": (lambda x, w: core.conv(x, w, WINDOW, 2), (2, 4, 6, 5), (6, 2, 3, 2)),
    "conv_transpose": (lambda x, w: core.conv_transpose(x, w, WINDOW, 2, (9, 5)), (2, 6, 3, 6), (6, 2, 3, 2)),
    "max_pool": (lambda x: core.max_pool(x, WINDOW) ** 2, (2, 2, 6, 5)),
    "avg_pool": (lambda x: core.avg_pool(x, WINDOW, ((1, 0), (1, 1))) ** 2, (2, 2, 6, 5)),
    "layer_norm": (lambda *xs: core.layer_norm(*xs, 1e-3), (2, 4), (4,), (4,)),
    "batch_norm": (lambda *xs: core.batch_norm(*xs, 1e-3), (2, 3, 4), (3,), (3,), (3,), (3,)),
    "batch_norm_training": (lambda *xs: core.batch_norm_training(*xs, 1e-3)[0], (2, 3, 4), (3,), (3,)),
    "grouped attention": (masked_attention, (4, 3, 2), (2, 5, 2), (3, 5)),
    "packed weights": (lambda s, z: core.dequantize_packed(core.constant(LEVELS), s, z, 4) ** 2, (3, 2), (3, 2)),
    "loop": (recurrent, (4, 2, 3), (2, 3), (3, 3)),
    "while with a branch": (until_large, (3,), (3,)),
    "nested loops": (nested, (2, 3, 2), (2,), (2,)),
    "data-dependent shape": (lambda x: core.gather(x * x, core.nonzero(x > 0.5)), (9,)),
}
CASES |= {f"scatter {how}": (scattering(how), (2, 4), (2, 3)) for how in ("set", "add", "multiply", "maximum")}


@pytest.mark.parametrize("name", CASES)
def test_gradient_matches_finite_differences(name, rng, backend):
    function, *shapes = CASES[name]
    assert_gradients_match_differences(function, *(rng.uniform(0.1, 0.9, shape) for shape in shapes))


@pytest.mark.parametrize("name", [name for name in CASES if name != "data-dependent shape"])
def test_gradient_of_the_gradient_matches_finite_differences(name, rng):
    function, *shapes = CASES[name]

    def first(*inputs):
        (y,), pullback = vjp(function, inputs)
        return core.concat([g.reshape(-1) for g in pullback([core.sin(y)])])

    assert_gradients_match_differences(first, *(rng.uniform(0.1, 0.9, shape) for shape in shapes))


def test_products_have_the_right_gradient_at_zero():
    x = np.array([2.0, 0.0, 3.0])
    np.testing.assert_array_equal(gradients(lambda x: x.prod(), x)[0], [0, 6, 0])
    np.testing.assert_array_equal(gradients(lambda x: core.cumprod(x, 0), x)[0], [1, 8, 0])


def test_an_unused_infinite_row_leaves_the_gradient_finite():
    def function(xs):
        result = core.loop(lambda _, x, s: ([core.log(x[0]), x[0] * 2], []), [xs], [])
        return result.stacked[1]

    np.testing.assert_array_equal(gradients(function, np.zeros(3))[0], [2, 2, 2])


def test_a_loop_gives_what_the_python_loop_does(rng, backend):
    xs, h, w = (rng.normal(size=shape) for shape in [(4, 2, 3), (2, 3), (3, 3)])
    state, rows = h, []
    for x in xs:
        new = np.tanh(x + state @ w.T)
        rows.append(new * 2 + state)
        state = new
    np.testing.assert_allclose(evaluate(recurrent, xs, h, w)[0], np.stack(rows) + state)
