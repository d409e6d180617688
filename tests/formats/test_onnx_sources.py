"""Source lines in ONNX files."""

import numpy as np
import onnx
import pytest

import graphlab as gl


def step(x, state):
    grown = gl.nd.tanh(x + state)
    return grown, grown


def model(xs):
    rows, _ = gl.nd.contrib.foreach(step, xs, xs[0])
    return gl.nd.norm(rows, axis=1)


def test_each_node_keeps_its_line_only_when_asked(tmp_path):
    graph, path = gl.trace(model, gl.nd.ones((3, 2))), tmp_path / "m.onnx"
    graph.save(path)
    assert b"gl.nd" not in path.read_bytes() and not any(node.source for node in gl.load(path).walk())
    graph.save(path, sources=True)
    onnx.checker.check_model(path, full_check=True)
    loaded = gl.load(path)
    lines = [{(n.source.file, n.source.line, n.source.text) for n in g.walk() if n.source} for g in (graph, loaded)]
    assert lines[0] == lines[1] and loaded.find(op="Tanh")[0].source.text == "grown = gl.nd.tanh(x + state)"
    np.testing.assert_allclose(gl.run(loaded, [np.ones((3, 2), "f")])[0], gl.run(graph)[0], rtol=1e-6)
    loaded.save(path)
    assert b"gl.nd" not in path.read_bytes()


def test_a_format_without_a_place_for_them_is_refused(tmp_path):
    with pytest.raises(gl.GraphlabError, match="no place for source lines"):
        gl.sym.relu(gl.sym.var("x")).graph.save(tmp_path / "m.json", sources=True)
