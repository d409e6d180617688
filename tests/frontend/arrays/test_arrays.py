import copy
import inspect
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest

import graphlab as gl
from graphlab import nd
from tests.frontend import modes

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_arrays_follow_mxnet_in_types_and_shapes():
    x = nd.array(GRID.astype(np.int64))
    assert (x.dtype, x.shape, x.size, x.ndim, x.context) == (np.float32, (3, 4), 12, 2, gl.cpu())
    assert x.sum().shape == x[1, 2].shape == x[0][0].shape == (1,)
    assert (x > 5).dtype == (np.sqrt(2) * x).dtype == (np.float64(5) < x).dtype == (np.ones(4) - x).dtype == np.float32
    assert np.multiply(np.sqrt(2), x).dtype == np.float64
    assert x.reshape(0, -4, 2, -1).shape == (3, 2, 2)
    assert nd.array(x.astype("int32")).dtype == np.int32
    assert repr(nd.array([1, 2])) == "\n[1. 2.]\n<NDArray 2 @cpu(0)>"


@pytest.mark.parametrize(
    "expression",
    [
        lambda x: 2 - x / 4 + x**2 % 5,
        lambda x: 2**x * (x >= 3) - abs(-x),
        lambda x: x + x[0],
        lambda x: x.T @ x,
        lambda x: np.float32(2) * x + np.ones(4, np.float32),
        lambda x: x[::-1, 1:3],
        lambda x: x[[0, 2], [1, 3]],
        lambda x: x[..., None],
        lambda x: x.mean(1) + x.max(axis=1) + x.clip(2, 5).sum(1),
        lambda x: x.transpose(1, 0).reshape(2, 6),
    ],
)
def test_operators_and_indexing_give_numpy_values(expression):
    np.testing.assert_allclose(expression(nd.array(GRID)).asnumpy(), expression(GRID), rtol=1e-6)


def test_functions_take_arguments_by_position_or_name():
    x, w = nd.array(GRID), nd.ones((2, 4))
    expected = np.repeat(GRID.sum(1, keepdims=True), 2, 1)
    modes.assert_close([nd.FullyConnected(data=x, weight=w, num_hidden=2, no_bias=True).asnumpy()], [expected])
    modes.assert_close([nd.FullyConnected(x, w, nd.ones(2), 2).asnumpy()], [expected + 1])
    modes.assert_close([nd.maximum(3, x).asnumpy(), nd.concat(x, x, dim=0)[3:].asnumpy()], [np.maximum(GRID, 3), GRID])
    assert "num_filter" in inspect.signature(nd.Convolution).parameters
    assert nd.Convolution.__doc__
    assert {"Convolution", "array", "contrib"} <= set(dir(nd))


def test_contiguous_views_write_through_in_both_directions():
    x = nd.array(GRID)
    rows, flat, column = x[1:], x.reshape(-1), x[:, 0]
    rows[0][:] = -1
    flat[0] = 9
    x *= 2
    column += 100
    expected = GRID.copy()
    expected[1], expected[0, 0] = -1, 9
    modes.assert_close([a.asnumpy() for a in (x, rows, flat)], [expected * 2, expected[1:] * 2, expected.ravel() * 2])
    assert column.asnumpy().tolist() == [100, 104, 108]


def test_a_write_in_place_reaches_nothing_that_held_the_old_values():
    x = nd.array(GRID)
    x[0] = 0
    holders = [x.copy(), x[:, 1], x.T]
    for row in range(3):
        x[row] += 1
        x[row, 0] = -1
    start = np.vstack([np.zeros(4), GRID[1:]])
    modes.assert_close([array.asnumpy() for array in holders], [start, start[:, 1], start.T])
    modes.assert_close([x.asnumpy()], [np.where(np.arange(4) == 0, -1, start + 1)])
    with pytest.raises(gl.ShapeError, match=r"\(3,\)"):
        x[0] = nd.ones(3)


def test_arrays_share_nothing_with_numpy_or_their_copies():
    source = GRID.copy()
    x = nd.array(source)
    copies = [x.copy(), copy.copy(x), copy.deepcopy(x), pickle.loads(pickle.dumps(x)), nd.from_dlpack(x)]
    source[:] = x.asnumpy()[:] = np.from_dlpack(x)[:] = 0
    modes.assert_close([x.asnumpy()], [GRID])
    x[:] = 1
    modes.assert_close([other.asnumpy() for other in copies], [GRID] * 5)


def test_out_and_copyto_write_into_the_given_array():
    x, out = nd.array(GRID), nd.zeros((2, 3, 4))
    assert nd.square(x, out=out[0]).shape == (3, 4)
    x.copyto(out[1])
    modes.assert_close([out.asnumpy()], [np.stack([GRID**2, GRID])])
    with pytest.raises(gl.ShapeError, match=r"\(3, 4\) into an array of shape \(2, 3, 4\)"):
        nd.relu(x, out=out)


def test_equal_attributes_of_different_types_do_not_share_a_kernel():
    x = gl.asarray([1, 2])
    assert [(x + number).dtype for number in (1, 1.0)] == [np.int64, np.float64]
    assert [(1 / (nd.ones(1) * zero)).asscalar() for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_arithmetic_faults_give_no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isnan(nd.log(nd.array([-1]) / 0).asscalar())


def test_a_convolution_follows_writes_to_its_weight(backend, rng):
    x, w = nd.array(rng.normal(size=(1, 8, 32, 32))), nd.ones((2, 8, 1, 1))
    for scale in (1, 1, 1, 3, 3, 3):
        if w[0, 0, 0, 0] != scale:
            w[:] = scale
        y = nd.Convolution(x, w, kernel=(1, 1), num_filter=2, no_bias=True)
        modes.assert_close([y.asnumpy()[:, 1]], [x.asnumpy().sum(1) * scale], 1e-4)


def test_draws_follow_the_seed_and_their_distributions():
    def draws():
        gl.random.seed(3)
        found = nd.random.normal(2, 3, shape=4000), nd.random.uniform(nd.array([0, 10]), nd.array([1, 11]), shape=500)
        return [array.asnumpy() for array in (*found, nd.random.exponential(4, 4000), nd.random.randint(2, 5, 99))]

    normal, uniform, exponential, integers = draws()
    modes.assert_close(draws(), [normal, uniform, exponential, integers], 0)
    found = [normal.mean(), normal.std(), *uniform.mean(1), exponential.mean()]
    np.testing.assert_allclose(found, [2, 3, 0.5, 10.5, 4], rtol=0.1)
    assert set(integers) == {2, 3, 4}
    assert nd.random.uniform().shape == (1,)


@pytest.mark.parametrize("mode", modes.MODES)
@pytest.mark.parametrize("indices", [[2, 2], [5, 2], [-3], [3, 20], 3])
def test_split_v2_cuts_as_numpy_does(mode, indices):
    x = np.arange(7, dtype=np.float32)
    outputs, (gradient,) = mode(lambda F, x: list(F.split_v2(x, indices)), [x])
    parts = np.array_split(x, indices)
    modes.assert_close([*outputs, gradient], [*parts, np.bincount(np.concatenate(parts).astype(int))])


@pytest.mark.parametrize("mode", modes.MODES)
def test_split_refuses_uneven_parts(mode):
    with pytest.raises(gl.ShapeError, match="3 equal parts"):
        mode(lambda F, x: list(F.split(x, 3, axis=0)), [np.ones(7, np.float32)])


def test_arrays_are_saved_and_loaded(tmp_path):
    nd.save(tmp_path / "named", {"arg:w": nd.array(GRID, dtype="int32")})
    nd.save(tmp_path / "plain", nd.array(GRID))
    assert nd.load(tmp_path / "named")["arg:w"].dtype == np.int32
    modes.assert_close([array.asnumpy() for array in nd.load(tmp_path / "plain")], [GRID])


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: nd.ones(2) + nd.ones(3), r"(?s)broadcast_add.*\(2,\).*\(3,\).*test_arrays.py"),
        (lambda: nd.ones(2) + nd.ones(2, dtype="int32"), "float32 with int32"),
        (lambda: nd.sum(nd.ones(2), axes=0), r"(?s)did you mean 'axis'.*test_arrays.py"),
        (lambda: nd.relu([1, 2]), "list"),
        (lambda: nd.ones(2)[2], "out of range"),
        (lambda: bool(nd.ones(2)), "one element"),
        (lambda: nd.array([[1], [1, 2]]), "cannot make an array"),
        (lambda: nd.ones(2) + gl.sym.var("x"), "cannot meet a symbol"),
        (lambda: nd.Convolutoin, "did you mean 'Convolution'"),
        (lambda: gl.gluon, "out of graphlab's scope"),
        (lambda: exec("from graphlab import gluon"), "out of graphlab's scope"),
        (lambda: gl.kv, "out of graphlab's scope"),
        (lambda: nd.sparse, "out of graphlab's scope"),
        (lambda: nd.zeros(2, stype="csr"), "out of graphlab's scope"),
        (lambda: nd.ones(2).tostype("row_sparse"), "out of graphlab's scope"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(gl.GraphlabError, match=words):
        mistake()


def test_nd_and_sym_load_no_heavy_package():
    code = (
        "import sys, graphlab as mx; from graphlab.autograd import record; import graphlab.ndarray;"
        "mx.ndarray.ones(2) + 1; mx.symbol.var('x') * 2;"
        "print([name for name in ('scipy', 'onnx', 'torch', 'IPython', 'cupy', 'ipywidgets') if name in sys.modules])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
