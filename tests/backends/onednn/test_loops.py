"""Loops whose slices and rows oneDNN reaches where they lie."""

import numpy as np
import pytest

import graphlab as gl
from graphlab import sym
from graphlab.backends.onednn.library import library

RNG = np.random.default_rng(0)
W = (RNG.normal(size=(64, 64)) / 8).astype(np.float32)
INPUTS = {"x": RNG.normal(size=(5, 64, 64)).astype(np.float32), "h": W * 4, "w": W}

STEPS = {
    "an addend": lambda x, h, w: sym.tanh(sym.dot(h, w) + x),
    "a factor": lambda x, h, w: sym.dot(x, w) + h,
    "both factors": lambda x, h, w: sym.dot(x, x) / 64 + h,
    "two steps": lambda x, h, w: sym.sigmoid(x) * sym.dot(h, x),
    "a view too": lambda x, h, w: sym.dot(h, sym.transpose(x)) / 8 + x,
    "a step in NumPy too": lambda x, h, w: sym.dot(h, w) + x + sym.sort(x),
    "a nested loop too": lambda x, h, w: sym.contrib.foreach(lambda row, s: (row * 2, s), x, [])[0] + sym.relu(x),
}


def looped(step, turn=lambda x: x, gives_slice=False):
    def body(x, h):
        h = sym.identity(step(x, h, w), name="new")
        return [h, x] if gives_slice else [h], h

    w = sym.var("w")
    rows, last = sym.contrib.foreach(body, turn(sym.var("x")), sym.var("h"))
    return sym.Group([*rows, last, w + 0])


@pytest.mark.parametrize("gives_slice", [False, True])
@pytest.mark.parametrize(
    "turn", [lambda x: x, lambda x: sym.reverse(x, axis=0), lambda x: sym.swapaxes(x, 1, 2)], ids=["as is", "0", "1"]
)
@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_loop_gives_numpys_values_and_the_debugger_its_bits(step, turn, gives_slice):
    net = looped(step, turn, gives_slice)
    plan, before = gl.compile(net, backend="onednn"), library().get_threads()
    results = plan(INPUTS)
    for ours, expected in zip(results, gl.run(net, INPUTS, backend="numpy"), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4 * np.abs(expected).max())
    debugger = gl.debug(plan, INPUTS)
    for iteration in (3, 0, 4):
        np.testing.assert_array_equal(debugger.value("new", iteration), results[0][iteration])
    assert library().get_threads() == before


def test_gradients_read_the_slices_in_reverse():
    net = looped(STEPS["two steps"])
    ours, expected = (gl.debug(net, INPUTS, backward=True, backend=name).gradient("x") for name in ("onednn", "numpy"))
    np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-4 * np.abs(expected).max())
