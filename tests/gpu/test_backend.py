import sys

import numpy as np
import pytest

import graphlab as gl
from graphlab import backends
from graphlab.ops.stream import host_philox


def recurrent_model(rng):
    def network(xs, h):
        def step(x, state):
            new = gl.nd.tanh(gl.nd.Dropout(x, p=0.3) + gl.nd.dot(state, weight))
            return gl.nd.softmax(new), new

        return gl.nd.contrib.foreach(step, xs, h)[0]

    weight = gl.nd.array(rng.normal(size=(4, 4)), ctx=gl.cpu())
    return gl.trace(network, gl.nd.zeros((5, 2, 4)), gl.nd.zeros((2, 4)))


def fresh_inputs(rng):
    return [rng.normal(size=shape).astype(np.float32) for shape in [(5, 2, 4), (2, 4)]]


def test_a_replayed_loop_sees_new_inputs_and_draws_as_the_cpu_does(gpu, rng):
    graph = recurrent_model(rng)
    plans = [gl.compile(graph, backend=name, training=True) for name in ("cupy", "numpy")]
    for seed in range(4):
        inputs, results = fresh_inputs(rng), []
        for plan in plans:
            gl.random.seed(seed)
            results += plan(inputs)
        np.testing.assert_allclose(*results, rtol=1e-5)


def test_a_warm_call_is_one_launch_and_moves_only_inputs_and_outputs(simulated, rng):
    plan, inputs = gl.compile(recurrent_model(rng), backend="cupy"), fresh_inputs(rng)
    plan(inputs), plan(inputs)
    simulated.uploads = simulated.waits = simulated.graph_launches = 0
    plan(inputs)
    assert (simulated.graph_launches, simulated.uploads, simulated.waits) == (1, sum(x.nbytes for x in inputs), 3)


@pytest.mark.parametrize("count", [0, 1, 5, 1030])
def test_the_philox_kernel_gives_numpys_words(gpu, count):
    backend, key = backends.get_backend("cupy"), np.array(2**63 + 12345, np.uint64)
    words = backend.context.philox(backend.context.xp.asarray(key), 7, count)
    np.testing.assert_array_equal(backend.to_host(words), host_philox(key, 7, count))


def test_an_elementwise_chain_is_one_kernel_and_says_where_it_ends(gpu):
    gate = gl.sym.sigmoid(gl.sym.exp(gl.sym.var("x"), name="grow"), name="gate")
    y = gl.sym.softmax(gl.sym.elemwise_mul(gate, gl.sym.tanh(gate, name="squash"), name="mix"), name="choose")
    partition = gl.partition(gl.sym.cumsum(y, axis=1, name="running"), {"x": (2, 3)}, backend="cupy")
    assert [[node.name for node in subgraph.nodes] for subgraph in partition.subgraphs] == [
        ["grow", "gate", "squash", "mix", "choose"],
        ["running"],
    ]
    assert "choose is not fused with running" in partition.why("choose")


def test_tf32_is_off_unless_asked_for(simulated, monkeypatch):
    for setting, mode in (("", "COMPUTE_32F"), ("1", "COMPUTE_32F_FAST_TF32")):
        monkeypatch.setenv("GRAPHLAB_TF32", setting)
        backends._create.cache_clear()
        gl.run(gl.sym.dot(gl.sym.var("x"), gl.sym.var("y")), [np.eye(2, dtype=np.float32)] * 2, backend="cupy")
        assert simulated.products[-1] == ("float32", mode)


def test_arrays_move_between_devices_and_do_not_mix(gpu):
    x = gl.nd.array([1, 2], ctx=gl.gpu())
    x.attach_grad()
    with gl.autograd.record():
        y = x * x + 1
    y.backward()
    assert y.context == gl.gpu()
    assert (y.as_in_context(gl.cpu()) + gl.nd.ones(2)).asnumpy().tolist() == [3, 6]
    assert x.grad.asnumpy().tolist() == [2, 4]
    with pytest.raises(gl.GraphlabError, match="gpu"):
        x + gl.nd.ones(2)


def test_the_debugger_and_the_profiler_work_on_the_device(gpu):
    y = gl.sym.relu(gl.sym.log(gl.sym.var("x"), name="log") * 2, name="relu")
    inputs = {"x": np.array([1, -1, 4], np.float32)}
    assert gl.find_nan(y, inputs, backend="cupy").node.name == "log"
    assert gl.debug(y, inputs, backend="cupy").summary("relu").max == pytest.approx(2 * np.log(4))
    assert [row.backend for row in gl.profile(y, inputs, backend="cupy").rows] == ["cupy"]


def test_running_out_of_memory_says_what_to_do(simulated, monkeypatch):
    monkeypatch.setattr(simulated, "free_bytes", 1 << 12)
    x = gl.sym.var("x")
    for y in (gl.sym.exp(gl.sym.tile(x, reps=(4096,))), gl.sym.exp(x)):
        with pytest.raises(gl.GraphlabError, match="smaller batch"):
            gl.run(y, {"x": np.ones(2048, np.float32)}, backend="cupy")


def test_a_missing_cupy_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    backends._create.cache_clear()
    with pytest.raises(gl.GraphlabError, match=r"pip install.*\[cuda\]"):
        gl.run(gl.sym.var("x") + 1, {"x": [1]}, backend="cupy")


def test_a_missing_driver_says_what_to_check(simulated, monkeypatch):
    def fail():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(sys.modules["cupy"].cuda.runtime, "getDeviceCount", fail)
    with pytest.raises(gl.GraphlabError, match=r"InsufficientDriver.*nvidia-smi"):
        gl.run(gl.sym.var("x") + 1, {"x": [1]}, backend="cupy")


@pytest.mark.parametrize(
    "function", [lambda x, at: x[at] + 1, lambda x, at: (np.put_along_axis(x, at, 0.0, 0), x + 1)[1]]
)
def test_an_index_out_of_range_raises_before_and_after_a_capture(gpu, function):
    x, good = np.arange(3.0), np.array([2, -3])
    plan = gl.compile(gl.trace(function, x, good), backend="cupy")
    for _ in range(4):
        with pytest.raises(gl.GraphlabError, match="index 3 is out of bounds"):
            plan([x, np.array([0, 3])])
        np.testing.assert_array_equal(plan([x, good])[0], function(x.copy(), good))
    with pytest.raises(gl.GraphlabError, match="out of bounds"):
        gl.nd.ones(3, ctx=gl.gpu())[gl.nd.array([-4], dtype="int64", ctx=gl.gpu())]


def written(x, at):
    x = x.copy()
    x[at] = np.arange(8.0).reshape(4, 2)
    return x


@pytest.mark.filterwarnings("error:.*capture")
@pytest.mark.parametrize(
    ("function", "arrays"),
    [
        (written, [np.zeros((3, 2)), np.array([1, 0, 1, -2])]),
        (lambda x: np.concatenate([x + step for step in range(70)]), [np.ones(2)]),
        (np.fmod, [np.array([2**62 + 1, -(2**62) - 1, 7, 6]), np.array([4, 4, -2, -3])]),
        (np.floor_divide, [np.array([1, -1, 1, 1, 7]), np.array([0.1, 0.1, 0, -np.inf, 2])]),
        (np.remainder, [np.array([1, -1, 1, 1e22]), np.array([0.1, 0.1, np.inf, 3])]),
        (lambda x: np.log(x * 0.5), [np.float32([1e-40])]),
    ],
)
def test_where_cupy_differs_from_numpy_the_backend_does_not(gpu, function, arrays):
    plan = gl.compile(gl.trace(function, *arrays), backend="cupy")
    with np.errstate(all="ignore"):
        for _ in range(3):
            np.testing.assert_allclose(plan(arrays)[0], function(*arrays), rtol=1e-6)


def test_gammaln_has_a_gradient(gpu):
    x = gl.nd.array([1], ctx=gl.gpu())
    x.attach_grad()
    with gl.autograd.record():
        y = gl.nd.gammaln(x)
    y.backward()
    assert x.grad.asscalar() == pytest.approx(-np.euler_gamma)


def test_a_dropped_plan_frees_its_pool(simulated, rng):
    plan, before = gl.compile(recurrent_model(rng), backend="cupy"), set(simulated.pools)
    for _ in range(3):
        plan(fresh_inputs(rng))
    assert simulated.pools - before
    del plan
    assert not simulated.pools - before


def test_eager_operators_and_their_gradients_keep_tiny_numbers(gpu):
    def compute(device):
        x, scale = gl.nd.array([[1e-40], [3]], ctx=device), gl.nd.array([1, 1e-3, 2], ctx=device)
        x.attach_grad()
        with gl.autograd.record():
            roots = gl.nd.sqrt(x)
        roots.backward()
        return [y.asnumpy() for y in (gl.nd.log(x * scale), (x > 0).T, x.grad, gl.nd.log(gl.nd.exp(x - 100)))]

    for found, expected in zip(compute(gl.gpu()), compute(gl.cpu()), strict=True):
        assert np.isfinite(expected).all()
        np.testing.assert_allclose(found, expected, rtol=1e-3)
