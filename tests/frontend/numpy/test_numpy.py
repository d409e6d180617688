"""NumPy code gives NumPy's values, shapes and dtypes, whether it runs at once, is traced or is given symbols."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import graphlab as gl
from graphlab.dialects.numpy.ufuncs import RULES
from tests.numpy_programs import ARRAYS, BEYOND_ONNX, DATA_DEPENDENT, PROGRAMS, as_function, check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
ALL = PROGRAMS + DATA_DEPENDENT + BEYOND_ONNX


@pytest.mark.parametrize("program", ALL, ids=lambda program: program[:24])
def test_a_program_agrees_with_numpy_at_once_and_traced(program):
    function = as_function(program)
    check([result.asnumpy() for result in function(*map(gl.asarray, ARRAYS.values()))], program)
    check(gl.run(gl.trace(function, *ARRAYS.values())), program)


@pytest.mark.parametrize("name", [name for name in RULES if hasattr(np, name) and not getattr(np, name).signature])
def test_a_ufunc_agrees_with_numpy_on_every_type_it_takes(name):
    ufunc = getattr(np, name)
    floats = np.array([-np.inf, -2.5, -0.0, 0.0, 0.5, 3, np.inf, np.nan])
    for values in (floats, floats.astype(np.float32), np.array([1, 2, 5], np.int16), np.array([True, True])):
        operands = [values, values[:, None]][: ufunc.nin]
        try:
            expected = ufunc(*operands)
        except TypeError:
            with pytest.raises(gl.GraphlabError, match=name):
                ufunc(*map(gl.asarray, operands))
        else:
            actual = ufunc(*map(gl.asarray, operands)).asnumpy()
            np.testing.assert_allclose(actual, expected, rtol=2e-3 if actual.itemsize < 4 else 1e-6, strict=True)


def writes(x, y):
    out = np.zeros_like(x)
    for row in range(len(x)):
        out[row] += x[row] * row
    out[out < 0] = 0
    out.T[0] = 7
    out.reshape(-1)[5] = 9
    copied = out.T.reshape(-1)
    copied += 1
    left, right = np.split(out, 2, axis=1)
    right *= left
    element = out[1, 1]
    element += 100
    total = np.zeros(4)
    total += y
    np.add.at(total, [0, 0, 2], y[:3])
    np.fill_diagonal(out, -1)
    np.put_along_axis(out, x.argmax(1)[:, None], 3.0, axis=1)
    np.maximum(out, 0.5, out=out)
    np.copyto(out[2], y, where=y > 0.5)
    return out, copied, right, element, total


def test_writes_reach_the_arrays_that_they_reach_in_numpy():
    x, y = ARRAYS["x"], ARRAYS["y"]
    with gl.record():
        recorded = writes(gl.asarray(x), gl.asarray(y))
    for results in (recorded, gl.run(gl.trace(writes, x, y))):
        for actual, expected in zip(results, writes(x, y), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_a_lookup_in_a_plain_array_is_no_silent_break():
    table, ids = np.arange(6.0).reshape(3, 2), np.array([2, 0])
    with gl.record(), pytest.warns(UserWarning, match="leaves the recording"):
        table[gl.asarray(ids) + 0]
    for function in (lambda ids: table[ids], lambda ids: gl.asarray(table)[ids]):
        np.testing.assert_array_equal(gl.run(gl.trace(function, ids), [[1, 1]])[0], table[[1, 1]])


def test_functions_follow_numpy_on_mxnet_arrays_and_symbols():
    def function(x):
        return np.sum(np.split(np.tanh(x) * np.arange(4, dtype=np.float32), 2, axis=1)[1])

    x = ARRAYS["x"]
    for actual in (function(gl.nd.array(x)).asnumpy(), gl.run(function(gl.sym.var("x")), [x])[0]):
        np.testing.assert_allclose(actual, function(x), rtol=1e-6, strict=True)


def test_gradients_flow_through_numpy_functions():
    def loss(x):
        return np.logaddexp(np.einsum("ij,kj->ik", x, np.sort(x)), 0).std() + np.linalg.norm(x[:, [0, 0, 2]])

    start = ARRAYS["x"].astype(np.float64)
    x = gl.asarray(start)
    x.attach_grad()
    with gl.autograd.record():
        result = loss(x)
    result.backward()
    steps = 1e-6 * np.eye(12).reshape(12, 3, 4)
    expected = [(loss(start + step) - loss(start - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(x.grad.asnumpy().ravel(), expected, atol=1e-7)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (np.linalg.svd, "numpy.linalg.svd"),
        (np.fft.fft, "numpy.fft.fft"),
        (np.spacing, "spacing"),
        (lambda x: np.add.reduceat(x, [0]), "add.reduceat"),
        (lambda x: np.unique(x, return_counts=True), "return_counts"),
        (lambda x: x.tobytes(), "tobytes"),
        (lambda x: np.exp(x, out=ARRAYS["x"]), "out="),
        (lambda x: np.split(x, 2), "2 equal sections"),
        (scipy.linalg.expm, "NumPy array"),
    ],
)
def test_what_cannot_join_the_graph_is_an_error_that_names_it(function, named):
    with pytest.raises(gl.GraphlabError, match=named):
        gl.trace(function, ARRAYS["x"])


@pytest.mark.parametrize(
    "view",
    [
        "np.split(a.ravel(), [6])[0].reshape(2, 3)",
        "np.einsum('ii->i', a)",
        "np.einsum('ij->ji', a)[0]",
        "np.einsum('ij->i', a)",
        "a[:, :2].reshape(2, 2, 2)",
        "a[:, :2].reshape(-1)",
        "a[:, ::2].reshape(-1)",
        "a[:, ::2].ravel()",
        "a.T.reshape(-1, order='F')",
        "a.T.T.ravel()",
        "np.real(a)",
        "a[np.argmax(a[:, 0])]",
        "np.flip(a).reshape(2, 8)[1]",
    ],
)
@pytest.mark.parametrize("write", ["view *= 2", "a *= 2"])
def test_an_array_and_its_view_share_a_write_exactly_where_they_do_in_numpy(view, write):
    names = {"np": np}
    exec(f"def f(x):\n    a = x + 1\n    view = {view}\n    {write}\n    return a, view", names)
    x = np.arange(16.0).reshape(4, 4)
    for found, expected in zip(gl.run(gl.trace(names["f"], x)), names["f"](x), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_read_only_view_follows_its_base_and_refuses_a_write():
    a = gl.asarray(np.eye(2))
    diagonal, wide = np.diagonal(a), np.broadcast_to(a[0], (2, 2))
    a *= 3
    assert (diagonal.tolist(), wide.tolist()) == ([3, 3], [[3, 0], [3, 0]])
    with pytest.raises(gl.GraphlabError, match="read-only"):
        diagonal[0] = 1
    assert diagonal.tolist() == [3, 3]


def test_a_write_is_refused_where_numpy_may_have_copied():
    def f(x):
        doubled = x.T * 2
        doubled.ravel()[0] = 1
        return doubled

    with pytest.raises(gl.GraphlabError, match=r"(?s)view or a copy.*test_numpy\.py"):
        gl.trace(f, np.ones((2, 3)))


@pytest.mark.parametrize(("name", "x"), [("erfc", 9.0), ("ndtr", -20.0), ("ndtri", 1e-30)])
def test_the_normal_distribution_keeps_its_tail(name, x):
    function = getattr(scipy.special, name)
    assert float(function(gl.asarray(x))) == pytest.approx(function(x), rel=1e-12, abs=0)
