"""A file with one broken node or edge opens and draws. That node is marked, and all before it can be debugged."""

import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model

import graphlab as gl
from graphlab.formats.archive import dumps
from graphlab.widgets.subject import LazySubject
from tests.mxnet_graphs import document, node, symbol, var

X = np.float32([[-1, 2]])


def chain():
    layers = [node("relu", "a", [0]), node("Activation", "b", [1], act_type="tanh"), node("negative", "c", [2])]
    return document(var("x"), *layers)


def mxnet_file(folder, change):
    change(whole := chain())
    (folder / "net-symbol.json").write_text(json.dumps(whole))
    return folder / "net-symbol.json"


def archive_file(folder, change):
    with zipfile.ZipFile(io.BytesIO(dumps(gl.sym.fromjson(json.dumps(chain())).graph))) as archive:
        whole = json.loads(archive.read("graph.json"))
    change(whole["graph"])
    with zipfile.ZipFile(folder / "net.graphlab", "w") as archive:
        archive.writestr("graph.json", json.dumps(whole))
    return folder / "net.graphlab"


def onnx_file(folder, change):
    model = parse_model(
        '<opset_import: ["": 18]> g (float[1, 2] x) => (float[1, 2] y) {'
        "[a] p = Relu(x) [b] q = Tanh(p) [c] y = Neg(q) }"
    )
    change(model.graph)
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def as_b(op, inputs, outputs=("q",), **attributes):
    return lambda graph: graph.node[1].CopyFrom(onnx.helper.make_node(op, inputs, outputs, "b", **attributes))


def with_b(position, **fields):
    return lambda whole: whole["nodes"][position].update(fields)


BREAKS = {
    "MXNet, dangling edge": (mxnet_file, with_b(2, inputs=[[9, 0, 0]]), "refers to node 9"),
    "MXNet, cycle": (mxnet_file, with_b(2, inputs=[[3, 0, 0]]), "cycle"),
    "MXNet, no such output": (mxnet_file, with_b(2, inputs=[[1, 4, 0]]), "output 4 of 'a'"),
    "MXNet, malformed edge": (mxnet_file, with_b(2, inputs=["a"]), "should be"),
    "MXNet, lost edge": (mxnet_file, with_b(2, inputs=[]), "needs the input 'data'"),
    "MXNet, bad attribute": (mxnet_file, with_b(2, attrs={"act_type": "tanhh"}), "act_type must be"),
    "MXNet, no operator": (mxnet_file, with_b(2, op=None), "'op' of 'b'"),
    "MXNet, loop without a body": (mxnet_file, with_b(2, op="_foreach"), "0 subgraphs"),
    "ONNX, dangling edge": (onnx_file, as_b("Tanh", ["gone"]), "reads 'gone'"),
    "ONNX, cycle": (onnx_file, as_b("Add", ["p", "y"]), "cycle"),
    "ONNX, branch without bodies": (onnx_file, as_b("If", ["p"]), "needs the graphs"),
    "ONNX, constant without a value": (onnx_file, as_b("Constant", []), "value"),
    "ONNX, short constant": (onnx_file, as_b("Constant", [], value=onnx.TensorProto(dims=[3], data_type=1)), "damaged"),
    "archive, dangling edge": (archive_file, with_b(1, inputs=[9]), "value 9"),
    "archive, cycle": (archive_file, with_b(1, inputs=[3]), "nothing before it computes"),
    "archive, bad attribute": (archive_file, with_b(1, attrs={"act_type": {"what": 1}}), "damaged"),
    "archive, no operator": (archive_file, with_b(1, operator=9), "damaged"),
}


@pytest.mark.parametrize("case", BREAKS)
def test_the_broken_node_is_marked_and_the_rest_is_there(tmp_path, case):
    write, change, cause = BREAKS[case]
    graph = gl.load(write(tmp_path, change))
    graph.save(tmp_path / "again.graphlab")
    for each in (graph, gl.load(tmp_path / "again.graphlab")):
        assert [item.name for item in each.nodes] == ["a", "b", "c"]
        assert [(item.name, cause in reason) for item, reason in LazySubject(each).faults.items()] == [("b", True)]
        assert [cause in note for note in each.notes] == [True]
    assert "<svg" in gl.show(graph).to_svg()
    assert gl.debug(graph, {"x": X}).value("a").tolist() == [[0, 2]]
    with pytest.raises(gl.GraphlabError, match=f"'b': .*{cause}"):
        gl.run(graph, {"x": X})


@pytest.mark.parametrize(
    ("write", "change"),
    [
        (mxnet_file, lambda whole: whole.update(heads=[[9, 0, 0]])),
        (mxnet_file, lambda whole: whole.update(heads=[[3, 1, 0]])),
        (onnx_file, lambda graph: setattr(graph.output[0], "name", "gone")),
        (archive_file, lambda whole: whole.update(outputs=[9])),
    ],
)
def test_an_output_that_nothing_computes_is_a_broken_node(tmp_path, write, change):
    graph = gl.load(write(tmp_path, change))
    assert [item.op for item in LazySubject(graph).faults] == ["Output"]
    assert gl.debug(graph, {"x": X}).value("c").tolist() == (-np.tanh(np.float32([[0, 2]]))).tolist()


def test_a_broken_node_is_marked_inside_its_loop(tmp_path):
    body = document(var("row"), node("Activation", "inner", [0], act_type="nope"))
    loop = node("_foreach", "loop", [0], [body], in_data_locs=[0], in_state_locs=[], remain_locs=[], num_out_data=1)
    (tmp_path / "net-symbol.json").write_text(symbol(var("x"), loop))
    assert [item.name for item in LazySubject(gl.load(tmp_path / "net-symbol.json")).faults] == ["inner"]


@pytest.mark.parametrize("name", ["out.onnx", "out-symbol.json"])
def test_a_broken_node_is_not_written_for_another_engine(tmp_path, name):
    with pytest.raises(gl.GraphlabError, match=r"broken node.*'b'"):
        gl.load(mxnet_file(tmp_path, with_b(2, inputs=[[9, 0, 0]]))).save(tmp_path / name)
