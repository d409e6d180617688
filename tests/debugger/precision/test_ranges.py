import numpy as np
import pytest

import graphlab as gl
from tests.onnx_text import graph_from

x = gl.sym.var("x")


def unsafe(symbol, *arrays, dtype="float16"):
    return names(gl.ranges(symbol, ({"x": array} for array in arrays)).unsafe(dtype))


def names(rows):
    return [(row.node or row.value).name for row in rows]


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
    y = gl.sym.sqrt(gl.sym.square(x, name="square"), name="root")
    assert unsafe(y, [1.0], [300.0]) == unsafe(y, [1e-4, 0]) == ["square", "root"]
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
    assert unsafe(y, np.float16([1, 300])) == ["square"]
    assert set(unsafe(y, np.float32([1, 1e30]))) == {"x", "square"}
    assert unsafe(gl.sym.softmax(x + 1), [1.0, -np.inf]) == []


def test_every_iteration_of_a_loop_counts(backend):
    def step(row, state):
        return [], gl.sym.sqrt(gl.sym.square(row, name="square"), name="root") + state

    _, total = gl.sym.contrib.foreach(step, x, gl.sym.zeros(1))
    assert unsafe(total, [[1.0], [400.0], [2.0]]) == ["square", "root"]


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
    assert unsafe(y, np.float32([[2], [1e6]])) == ["x", "log"]
    assert unsafe(y, np.float32([[2], [6e4]])) == []


def test_a_harmless_mask_comes_after_the_overflow_that_ruins_the_result(backend):
    graph = graph_from(
        """(float[1, 2] s, bool[1, 2] padding, float[1, 2] v) => (float[1, 2] y) {
            mask = Where(padding, lowest, zero) masked = Add(s, mask) p = Softmax(masked) h = Add(p, v)
            square = Mul(h, h) mean = ReduceMean(square) root = Sqrt(mean) y = Div(h, root)
        }""",
        lowest=-1e9,
        zero=0,
    )
    table = gl.ranges(graph, [{"s": [[1, 2]], "padding": [[False, True]], "v": [[300, 400]]}])
    assert names(table.unsafe()) == ["square", "mean", "root", "mask", "masked"]
    assert str(table).index("square") < str(table).index("masked")
    assert table.unsafe()[2].hazard() == "overflows: it reads 'mean', which reaches 1.25e+05"


def test_positions_past_2048_lose_their_angles(backend):
    rates = gl.sym.arange(1, 5) / 4
    y = gl.sym.cos(gl.sym.broadcast_mul(x, rates, name="angles"), name="cos")
    assert unsafe(y, np.arange(4096, dtype="f")[:, None]) == ["x", "angles", "cos"]
    assert unsafe(y, np.arange(256, dtype="f")[:, None]) == []
    assert "cos" in unsafe(y, np.arange(256, dtype="f")[:, None], dtype="bfloat16")


def test_indices_that_are_floats_collide_past_2048(rng):
    y = gl.sym.take(gl.sym.sin(gl.sym.arange(4000), name="table"), x, name="lookup")
    assert {"x", "lookup"} <= set(unsafe(y, np.float32([5, 3001, 3003])))
    assert not {"x", "lookup"} & set(unsafe(y, np.float32([5, 1001, 1003])))


def test_a_variance_that_cancels_is_unsafe_with_what_it_is_made_of(backend, rng):
    squares, mean = gl.sym.mean(x * x, axis=1, name="squares"), gl.sym.mean(x, axis=1, name="mean")
    y = gl.sym.elemwise_sub(squares, gl.sym.square(mean, name="squared"), name="variance")
    noise = rng.normal(size=(32, 8)).astype("f")
    assert {"squares", "mean", "squared", "variance"} <= set(unsafe(y, 30 + noise / 4))
    assert unsafe(y, noise) == []


def test_gradients_have_ranges_too(backend):
    """The root of 8e-6 has the slope 177, and the gradient that reaches it is -500."""
    total = gl.sym.sum(x * x, axis=1, keepdims=True, name="total")
    y, batch = gl.sym.broadcast_div(x, gl.sym.sqrt(total, name="root")), {"x": np.full((4, 2), 0.002, "f")}
    assert gl.ranges(y, [batch]).unsafe() == []
    table = gl.ranges(y, [batch], backward=True)
    rows = {row.node.name: row for row in table.unsafe()}
    assert {"root", "total"} <= set(rows) and {row.phase for row in rows.values()} == {"backward"}
    assert rows["total"].min == pytest.approx(-500 * 0.5 / 8e-6**0.5, 1e-4)
    assert rows["root"].hazard().startswith("overflows: its node passes back the gradient of")
    assert "the gradient of sum 'total'" in str(table)
    assert table.unsafe("bfloat16") == []


def test_a_gradient_that_fades_through_a_loop_vanishes(backend):
    _, last = gl.sym.contrib.foreach(lambda row, state: ([], state * 0.1 + row), x, gl.sym.var("start"))
    table = gl.ranges(last, [{"x": np.ones((10, 1), "f"), "start": np.ones(1, "f")}], backward=True)
    (row,) = table.unsafe()
    assert (row.value.name, row.phase, row.max) == ("start", "backward", pytest.approx(1e-10))
    assert row.hazard().startswith("vanishes")


def test_batches_without_a_number_are_an_error():
    with pytest.raises(gl.GraphlabError, match="nothing was measured"):
        gl.ranges(gl.sym.exp(gl.sym.var("x")), [{"x": np.ones(0)}])
