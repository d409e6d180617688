from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import graphlab as gl
from graphlab import nd
from tests.frontend import modes


def test_a_trace_names_its_inputs_and_holds_what_it_closes_over():
    weight = nd.array([2, 3])

    def model(tokens, states, *, scale, mask):
        return {"y": tokens * weight * scale + states[1] * mask}

    x = nd.ones(2)
    graph = gl.trace(model, x, [x, x], kwargs={"scale": 10, "mask": x})
    weight[:] = 0
    assert graph.inputs == ["tokens", "states0", "states1", "mask"]
    assert graph.outputs == ["y"]
    assert graph.params["weight"].tolist() == [2, 3]
    modes.assert_close(gl.run(graph) + gl.run(graph, {"weight": [1, 1]}), [[21, 31], [11, 11]])


@pytest.mark.parametrize("use", [bool, float, lambda x: x.asnumpy(), lambda x: x.asscalar()])
def test_using_a_traced_value_points_to_cond(use):
    with pytest.raises(gl.GraphlabError, match=r"(?s)contrib.cond.*test_tracing.py"):
        gl.trace(lambda x: x if use(x) else -x, nd.ones(1))


def test_a_traced_array_cannot_be_used_after_its_trace():
    kept = []
    gl.trace(lambda x: kept.append(x) or x, nd.ones(1))
    with pytest.raises(gl.GraphlabError, match="had ended"):
        kept[0] + 1


def test_tracing_draws_nothing_and_writes_nothing():
    counter = nd.zeros(1)

    def step(x):
        counter[:] += 1
        return x + nd.random.uniform() + counter

    gl.random.seed(0)
    expected = nd.random.uniform().asnumpy() + 1
    gl.random.seed(0)
    modes.assert_close(gl.run(gl.trace(step, nd.zeros(1))), [expected])
    assert counter.asscalar() == 0


def test_dynamic_axes_are_named_and_checked():
    example, axes = nd.ones((2, 3)), {"x": {0: "batch"}}
    graph = gl.trace(lambda x: x.sum(1) / x.shape[1], example, dynamic_axes=axes)
    assert graph.output_values[0].shape == ("batch",)
    modes.assert_close(gl.run(graph, [np.ones((5, 3))]), [np.ones(5)])
    with pytest.raises(gl.GraphlabError, match="built into _div_scalar"):
        gl.trace(lambda x: x / x.shape[0], example, dynamic_axes=axes)


def test_a_shape_that_depends_on_data_traces_but_cannot_be_read():
    graph = gl.trace(lambda x: x[x > 0].mean(), np.array([1.0, -1, 3]))
    modes.assert_close(gl.run(graph, [np.array([-1.0, 4, -1])]), [4])
    with pytest.raises(gl.GraphlabError, match="depends on data"):
        gl.trace(lambda x: x / len(x[x > 0] * 2), np.ones(3))


def test_hybridize_traces_once_for_each_signature():
    traced = []

    @gl.hybridize
    def scale(x, factor=2):
        traced.append((x.shape, factor))
        return {"y": x * factor, "factor": factor}

    found = [scale(nd.ones(n), factor=f) for n, f in [(1, 2), (1, 2), (2, 2), (1, 3), (1, 2)]]
    assert traced == [((1,), 2), ((2,), 2), ((1,), 3)]
    assert [(result["y"].tolist(), result["factor"]) for result in found[2:]] == [([2, 2], 2), ([3], 3), ([2], 2)]


def test_hybridize_sees_every_write_to_a_weight_however_long_it_was_still(backend):
    weight = nd.ones((2, 3, 3))[0]
    layer = gl.hybridize(lambda x: nd.dot(x, weight * 2))
    expected = 6
    for call in range(70):
        if call in (1, 2, 3, 60):
            weight[:] += 1
            expected += 6
        assert layer(nd.ones((1, 3))).tolist() == [[expected] * 3]


def test_hybridize_notices_a_name_that_was_given_another_array():
    weight, model = nd.ones(1), SimpleNamespace(layers=[{"bias": nd.zeros(1)}])
    layer = gl.hybridize(lambda x: x * weight + model.layers[0]["bias"])
    found = [layer(nd.ones(1)).asscalar()]
    weight = weight * 5
    found.append(layer(nd.ones(1)).asscalar())
    model.layers[0]["bias"] = nd.ones(1)
    assert [*found, layer(nd.ones(1)).asscalar()] == [1, 5, 6]


def test_hybridize_notices_a_change_to_a_plain_numpy_weight():
    weight = np.ones((2, 2))
    layer = gl.hybridize(lambda x: x @ weight.T + weight[0])
    found = [layer(np.ones(2))]
    weight += 1
    found.append(layer(np.ones(2)))
    weight = weight * 2
    modes.assert_close([*found, layer(np.ones(2))], [[3, 3], [6, 6], [12, 12]])


def test_hybridize_commits_writes_to_arguments_and_outer_arrays():
    total = nd.zeros(2)

    @gl.hybridize
    def accumulate(x):
        local = nd.array([1, 1])
        local += x
        total[0] += local[0]
        x *= 2
        return local

    x = nd.ones(2)
    assert [accumulate(x).tolist() for _ in range(2)] == [[2, 2], [3, 3]]
    assert (total.tolist(), x.tolist()) == ([5, 0], [4, 4])


def test_a_write_shows_through_another_argument_that_is_the_same_array():
    @gl.hybridize
    def bump(written, read):
        written += 1
        return read * 10

    x = nd.ones(1)
    assert [bump(x, other).asscalar() for other in (nd.ones(1), x, x[:1])] == [10, 30, 40]


def test_a_whole_training_step_can_be_hybridized(backend):
    w, x = nd.array([0, 0]), nd.array([1, 2])
    w.attach_grad()

    @gl.hybridize
    def step(x):
        with gl.autograd.record():
            loss = nd.square(w - x).sum()
        loss.backward()
        w[:] -= 0.25 * w.grad
        return loss

    assert [step(x).asscalar() for _ in range(3)] == [5, 1.25, 0.3125]
    assert (w.tolist(), w.grad.tolist()) == ([0.875, 1.75], [-0.5, -1])


def test_a_hybridized_function_serves_several_threads(backend):
    weight = nd.array([2])
    scale = gl.hybridize(lambda x: x * weight)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: scale(nd.array([n])).asscalar(), range(200))) == list(range(0, 400, 2))


def test_hybridize_works_on_methods_numpy_arrays_symbols_and_under_record():
    class Model:
        def __init__(self, factor):
            self.factor = factor

        @gl.hybridize
        def forward(self, x):
            return np.tanh(x) * self.factor

    x = np.array([1.0, 2])
    results = [Model(factor).forward(x) for factor in (1, 3)]
    assert all(type(result) is np.ndarray for result in results)
    modes.assert_close(results + gl.run(Model.forward), [np.tanh(x), np.tanh(x) * 3, np.tanh(x) * 3])
    with gl.record() as recording:
        Model(2).forward(nd.array([1]))
    assert len(recording.graph.nodes) == len(Model(2).forward(gl.sym.var("x")).graph.nodes) == 2


def test_a_hybridized_training_step_runs_forward_once_and_calls_keep_their_own_values():
    calls = []
    square = gl.register_op(
        "square_counted", lambda c, x: calls.append(1) or x * x, gradient=lambda g, x, y: [g[0] * y[0]]
    )
    f, x = gl.hybridize(lambda x: square(x)), nd.array([2])
    x.attach_grad()
    with gl.autograd.record():
        y = f(x) + f(x + 1)
    y.backward()
    assert (x.grad.asscalar(), len(calls)) == (13, 2)


def test_a_function_replaces_a_node_and_an_array_a_parameter():
    weight, shift = nd.array([1, -1]), nd.array([10, 20])
    graph = gl.trace(lambda x: nd.relu(x * weight, name="act") + 1, nd.ones(2))
    replaced = graph.replace("act", lambda x: nd.abs(x) + shift)
    assert replaced.node("act").op == "broadcast_add"
    found = [
        gl.run(g)[0] for g in (replaced, graph.replace("act", lambda x: x), graph.replace("weight", [3, 4]), graph)
    ]
    modes.assert_close(found, [[12, 22], [2, 0], [4, 5], [2, 1]])


def test_a_node_inside_a_loop_or_of_unknown_shape_can_be_replaced():
    def program(F, x):
        return F.contrib.foreach(lambda row, _: (F.relu(row, name="act"), []), x, [])[0]

    shift, data = nd.array([10]), np.array([[-1], [2]], np.float32)
    traced = gl.trace(lambda x: program(nd, x), nd.array(data)).replace("act", lambda row: row + shift)
    symbolic = program(gl.sym, gl.sym.var("x")).graph.replace("act", gl.sym.square)
    assert list(traced.params) == ["shift"]
    modes.assert_close(gl.run(traced) + gl.run(symbolic, [data]), [[[9], [12]], [[1], [4]]])


def test_a_replacement_of_the_wrong_kind_is_refused():
    weight = nd.ones(2)
    graph = gl.trace(lambda x: nd.relu(x * weight, name="act"), nd.ones(2))
    for target, replacement, words in [
        ("weight", np.ones(3), "shape"),
        ("act", np.ones(2), "pass a function"),
        ("act", lambda x: (x, x), "gives 2"),
    ]:
        with pytest.raises(gl.GraphlabError, match=words):
            graph.replace(target, replacement)


def test_jax_is_refused_in_a_sentence():
    library = {"__name__": "jax._src.numpy"}
    exec("def sine(x): raise TypeError('not a valid JAX type')", library)
    for function in (lambda x: library["sine"](x), type("Jitted", (), {"__module__": "jaxlib", "__call__": abs})()):
        with pytest.raises(gl.GraphlabError, match="cannot trace JAX"):
            gl.trace(function, np.ones(2))
