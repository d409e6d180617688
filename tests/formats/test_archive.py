"""An archive keeps all of a graph, runs no code, and does not trust what it says of itself."""

import copy
import io
import json
import math
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import graphlab as gl
from graphlab.formats.archive import VERSION, dumps, loads
from graphlab.ir.node import Node, Operator, Value
from graphlab.ir.types import PartialType
from graphlab.ops import registry
from graphlab.ops.windows import Window
from tests.onnx_nodes import parse

STORED = Path(__file__).with_name("version1") / "recurrent.graphlab"


def recurrent_graph():
    weight = gl.nd.array([[0.5, -1], [2, 0.25]])

    def step(row, state):
        with gl.scope("cell"):
            state = gl.nd.tanh(gl.nd.dot(state, weight) + row, name="state")
        return gl.nd.Dropout(state, p=0.5), state

    def model(rows):
        with gl.autograd.train_mode():
            stacked, state = gl.nd.contrib.foreach(step, rows, gl.nd.zeros((1, 2)))
        return stacked, np.clip(state[:, ::-1], -math.inf, 0.9)

    return gl.trace(model, gl.nd.arange(6).reshape((3, 1, 2)) / 6)


def rewritten(data, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["graph.json"])
    change(document, members)
    members["graph.json"] = json.dumps(document)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def test_a_graph_comes_back_with_its_examples_draws_scopes_and_lines():
    graph = recurrent_graph()
    reopened = loads(dumps(graph))
    gl.random.seed(1)
    expected = gl.run(graph)
    gl.random.seed(1)
    np.testing.assert_equal(gl.run(reopened), expected)
    assert (str(reopened), dumps(reopened)) == (str(graph), dumps(graph))
    node = reopened.node("state")
    assert (node.scope[-1], node.source.file, node.source.line) == ("cell", __file__, graph.node("state").source.line)
    assert node.source.saved_text.startswith("state = gl.nd.tanh(")


def test_a_recording_keeps_its_draws():
    with gl.record() as recording:
        drawn = gl.nd.random.uniform(shape=(5,))
    np.testing.assert_array_equal(gl.run(loads(dumps(recording.graph)))[0], drawn.asnumpy())


def test_a_model_that_holds_text_is_kept():
    model = parse('g (string[1] x) => (string[2] y) <string[2] ends = {"é", ""}> { y = StringConcat(x, ends) }', 20)
    assert loads(dumps(gl.load(model))).nodes[0].inputs[1].constant.array().tolist() == ["é", ""]


def test_attributes_keep_their_kinds():
    attrs = {
        "numbers": (1, 1.0, True, None, -math.inf, 2**70, np.float16(0.1), np.int8(3)),
        "containers": ([1, (2,)], {"a": {1: b"\xff"}}, frozenset({3}), range(9, 0, -2), slice(None, 3), "é"),
        "types": (np.dtype("uint8"), np.float32, gl.TensorType((2,), "int64"), PartialType(("n", None), None)),
        "window": Window.of((3, 2), pads=[(0, 1), (2, 2)]),
        "arrays": (np.arange(6, dtype=np.int16).reshape(2, 3).T, np.array(["a", "b"], object)),
    }
    node = Node(Operator(name="unknown", dialect="test"), (), attrs).producing([Value("y")])
    assert repr(loads(dumps(gl.Graph([node], [], node.outputs))).nodes[0].attrs) == repr(attrs)


def test_an_attribute_that_is_code_names_its_node():
    op = gl.register_op("archive_test_apply", lambda context, x, function: function(x))
    with pytest.raises(gl.GraphlabError, match=r"'odd'.*only data"):
        dumps(op(gl.sym.var("x"), name="odd", function=abs).graph)


def test_a_users_operator_reopens_by_name_or_else_only_draws(monkeypatch):
    op = gl.register_op("archive_test_scale", lambda context, x, by: x * by)
    data = dumps(op(gl.sym.var("x"), by=3).graph)
    assert gl.run(loads(data), [[2.0]])[0].tolist() == [6]
    monkeypatch.delitem(registry.operators("user"), "archive_test_scale")
    with pytest.raises(gl.GraphlabError, match="archive_test_scale"):
        gl.run(loads(data), [[2.0]])


def test_a_long_chain_pickles_and_copies():
    y = gl.sym.var("x")
    for _ in range(3000):
        y = y + 1
    for twin in (pickle.loads(pickle.dumps(y.graph)), copy.deepcopy(y.graph)):
        assert gl.run(twin, [[0.0]], backend="numpy")[0].tolist() == [3000]


def huge_shape(document, members):
    document["arrays"][0][1] = [1 << 40]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda document, _: document.update(version=VERSION + 1), "newer"),
        (lambda document, _: document.update(format="other"), "not a .graphlab archive"),
        (lambda document, _: document["arrays"][0].__setitem__(0, "object"), "not an element type"),
        (lambda _, members: members.update({"arrays/0": bytes(50 << 20)}), "unpacked bytes"),
        (lambda _, members: members.pop("arrays/0"), "damaged"),
        (huge_shape, "damaged"),
    ],
)
def test_a_bad_archive_is_refused_with_its_cause(change, cause):
    with pytest.raises(gl.GraphlabError, match=cause):
        loads(rewritten(STORED.read_bytes(), change, zipfile.ZIP_DEFLATED))
