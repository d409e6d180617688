"""What stays in memory: nothing of a dropped model, little of old shapes, and no copy of one that is being saved."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest

import graphlab as gl
from graphlab.runtime import cache

X = np.ones((1, 2048), np.float32)


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def allocated():
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


def heavy_graph(layers=1):
    weights = [gl.nd.array(np.ones((2048, 1024), "f4"), name=f"w{number}") for number in range(layers)]
    return gl.trace(lambda x: gl.nd.relu(sum(gl.nd.dot(x, w) for w in weights), name="y"), gl.nd.array(X))


@pytest.mark.parametrize("name", ["m.onnx", "m.graphlab", "m-symbol.json"])
@pytest.mark.parametrize("holder", [lambda graph: graph, gl.compile])
def test_a_dropped_model_frees_its_weights_at_once(tmp_path, name, holder, backend, no_collector):
    heavy_graph().save(tmp_path / name)
    graph = gl.load(tmp_path / name)
    weight, held = weakref.ref(graph.value("w0").constant), holder(graph)
    del graph
    assert gl.run(held, [X])[0].max() == 2048
    del held
    assert weight() is None


def test_a_node_outlives_its_graph(tmp_path):
    heavy_graph().save(tmp_path / "m.onnx")
    value = gl.load(tmp_path / "m.onnx").value("y")
    assert value.shape == (1, 1024)
    assert gl.run(value.graph, [X])[0].max() == 2048


@pytest.mark.parametrize("compiled", [lambda f: gl.compile(gl.trace(f, X)), gl.hybridize])
def test_old_shapes_do_not_keep_their_arenas(compiled, allocated, monkeypatch, backend, no_collector):
    monkeypatch.setattr(cache, "SPARE_BYTES", 1 << 20)
    run = compiled(lambda x: np.tanh(x).sum(axis=0))
    gl.run(gl.trace(np.tanh, X))
    before = allocated()[0]
    for rows in [*range(500, 510), *range(500, 510)]:
        np.testing.assert_allclose(np.reshape(run(np.ones((rows, 2048), "f4")), -1), rows * np.tanh(1), rtol=1e-4)
    assert allocated()[0] - before < 3 * (2 * 510 * X.nbytes)


@pytest.mark.parametrize("name", ["m.onnx", "m.graphlab", "m-symbol.json"])
def test_saving_copies_no_weights(tmp_path, name, allocated):
    graph = heavy_graph(4)
    graph.save(tmp_path / name)
    tracemalloc.reset_peak()
    before = allocated()[0]
    graph.save(tmp_path / name)
    assert allocated()[1] - before < 4 << 20
    assert gl.run(tmp_path / name, [X])[0].max() == 4 * 2048
