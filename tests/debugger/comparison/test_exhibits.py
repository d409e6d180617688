"""What a comparison keeps of both sides."""

import numpy as np

import graphlab as gl
from graphlab.debugger.comparison import spill
from tests.onnx_text import residual_network
from tests.showpieces import tower


def kept(comparison, name):
    return comparison.exhibits.get((comparison.graph.value(name), ()))


def test_it_keeps_a_copy_of_the_other_sides_tensors():
    dump = {"y": np.array([4, 10], "f")}
    comparison = gl.compare(gl.sym.square(gl.sym.var("x"), name="y"), {"x": [2, 3]}, against=dump)
    dump["y"][:] = 0
    assert (kept(comparison, "y").ours.tolist(), kept(comparison, "y").theirs.tolist()) == ([4, 9], [4, 10])


def test_beyond_its_budget_the_culprit_stays_whole_and_the_rest_keep_their_range(monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY", 8000)
    graph = tower()
    comparison = gl.compare(graph, against=graph.replace("negative2", lambda x: x * -1.5), backend="numpy")
    assert [value.producer.name for (value, _), one in comparison.exhibits.items() if one.is_whole] == ["negative2"]
    np.testing.assert_allclose(kept(comparison, "tanh0").theirs, [np.tanh(1)] * 2, rtol=1e-6)


def test_a_sweep_keeps_none():
    [comparison] = gl.sweep(lambda graph, inputs: gl.compare(graph, inputs, against="numpy"), tower(), [None])
    assert not comparison.exhibits


def test_a_rounded_result_is_kept_as_its_reader_gets_it(rng):
    graph, inputs = residual_network(rng), {"x": rng.normal(size=(2, 3, 8, 8)).astype("f")}
    comparison = gl.compare(graph, inputs, against=gl.quantize(graph, [inputs]))
    rounded = [kept(comparison, row.node) for row in comparison.culprits if "is rounded before" in row.cause]
    assert rounded and all(len(np.unique(one.theirs)) <= 256 for one in rounded)
