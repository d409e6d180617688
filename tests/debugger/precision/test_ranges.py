import numpy as np
import pytest

import graphlab as gl
from tests.onnx_text import graph_from

x = gl.sym.var("x")


def unsafe(symbol, *arrays, dtype="float16"):
    return [row.node.name for row in gl.ranges(symbol, ({"x": array} for array in arrays)).unsafe(dtype)]


def window(operator):
    weight = gl.sym.ones((1, 2, 9, 9) if operator is gl.sym.Convolution else (4, 1, 9, 9), dtype="float64")
    return operator(x, weight, kernel=(9, 9), num_filter=1, no_bias=True, name="r")


def test_ranges_span_all_batches(backend, rng):
    arrays = [rng.normal(size=(count, 3)).astype("f") for count in (2, 5, 1)]
    table = gl.ranges(gl.sym.relu(gl.sym.negative(x, name="minus"), name="relu"), ({"x": a} for a in arrays))
    whole = np.concatenate(arrays)
    assert [(row.node.name, row.min, row.max) for row in table.rows] == [
        ("minus", -whole.max(), -whole.min()),
        ("relu", 0, -whole.min()),
    ]
    assert repr(table) == "<Ranges of 2 tensors over 3 batches>"


def test_what_overflows_or_vanishes_depends_on_the_type(backend):
    y = gl.sym.sqrt(gl.sym.square(x, name="square"))
    assert unsafe(y, [1.0], [300.0]) == unsafe(y, [1e-4, 0]) == ["square"]
    assert unsafe(y, [255.0, 1e-5]) == unsafe(y, [0.0]) == unsafe(y, [300.0], dtype="bfloat16") == []


@pytest.mark.parametrize(
    ("reduce", "array"),
    [
        (lambda: gl.sym.mean(x, name="r"), np.full(1000, 100.0)),
        (lambda: gl.sym.sum(x, name="r"), np.repeat([1000.0, -1000.0], 100)),
        (
            lambda: gl.sym.dot(x, gl.sym.ones((200, 3), dtype="float64"), name="r"),
            np.repeat([[1000.0, -1000.0]], 100, 1),
        ),
        (lambda: window(gl.sym.Convolution), np.repeat([1000.0, -1000.0], 81).reshape(1, 2, 9, 9)),
        (lambda: window(gl.sym.Deconvolution), np.repeat([4e4, -4e4], 2).reshape(1, 4, 1, 1)),
        (lambda: gl.sym.norm(x, name="r"), np.full(4, 200.0)),
        (lambda: gl.sym.Pooling(x, kernel=(9, 9), pool_type="avg", name="r"), np.full((1, 1, 9, 9), 1000.0)),
        (lambda: gl.sym.LayerNorm(x, gl.sym.ones(2), gl.sym.zeros(2), name="r"), np.float32([[300, -300]])),
    ],
)
def test_a_running_sum_overflows_though_the_result_fits(backend, reduce, array):
    assert unsafe(reduce(), array) == ["r"]
    assert unsafe(reduce(), array / 100) == []


def test_an_overflow_that_has_happened_counts_but_a_mask_does_not(backend):
    y = gl.sym.tanh(gl.sym.square(x, name="square"))
    assert unsafe(y, np.float16([1, 300])) == unsafe(y, np.float32([1, 1e30])) == ["square"]
    assert unsafe(gl.sym.softmax(x + 1), [1.0, -np.inf]) == []


def test_every_iteration_of_a_loop_counts(backend):
    def step(row, state):
        return [], gl.sym.sqrt(gl.sym.square(row, name="square")) + state

    _, total = gl.sym.contrib.foreach(step, x, gl.sym.zeros(1))
    assert unsafe(total, [[1.0], [400.0], [2.0]]) == ["square"]


def test_bad_arguments_are_explained():
    with pytest.raises(gl.GraphlabError, match="no batches"):
        gl.ranges(-x, [])
    with pytest.raises(gl.GraphlabError, match="in batch 1, missing input 'x'"):
        gl.ranges(-x, [{"x": [1]}, {}])
    with pytest.raises(gl.GraphlabError, match="floating-point type"):
        gl.ranges(-x, [{"x": [1]}]).unsafe("int8")


def test_a_weight_that_overflows_makes_its_reader_unsafe(backend):
    """In float16 the variance is infinite, so the result would be zero. The bound would be as good as before."""
    graph = graph_from(
        """(float[1, 1, 2] x) => (float[1, 1, 2] clip) {
            norm = BatchNormalization(x, one, zero, zero, variance)
            clip = Min(norm, bound)
        }""",
        one=[1],
        zero=[0],
        variance=[1e6],
        bound=3e38,
    )
    table = gl.ranges(graph, [{"x": np.float32([[[1000, -2000]]])}])
    assert [row.hazard() for row in table.rows] == ["overflows: it reads 'variance', which reaches 1e+06", None]
    assert not table.unsafe("bfloat16")


def test_an_input_that_overflows_makes_its_reader_unsafe_inside_a_loop_too(backend):
    y, _ = gl.sym.contrib.foreach(lambda row, _: (gl.sym.log(row, name="log"), []), x, [])
    assert unsafe(y, np.float32([[2], [1e6]])) == ["log"]
    assert unsafe(y, np.float32([[2], [6e4]])) == []


def test_batches_without_a_number_are_an_error():
    with pytest.raises(gl.GraphlabError, match="nothing was measured"):
        gl.ranges(gl.sym.exp(gl.sym.var("x")), [{"x": np.ones(0)}])
