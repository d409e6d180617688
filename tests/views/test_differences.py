"""The difference of two graphs."""

import base64
import gzip
import re

import numpy as np
import pytest

import graphlab as gl
from tests.onnx_text import graph_from
from tests.showpieces import convolution, growing, hostile, revised, tower


def names(old, new):
    found = gl.show(old, against=new).result
    kinds = ("added", "removed", "rewired", "changed")
    return {kind: [thing.name for thing in getattr(found, kind)] for kind in kinds if getattr(found, kind)}


def test_each_kind_of_change_is_told_apart_in_both_directions():
    old, new = revised()
    common = {"rewired": ["skip"], "changed": ["dense", "leaky"]}
    assert names(old, new) == {"added": ["grow"], "removed": ["squash"], **common}
    assert names(new, old) == {"added": ["squash"], "removed": ["grow"], **common}


@pytest.mark.parametrize("make", [tower, growing, convolution, hostile])
def test_a_graph_is_the_same_as_itself_and_as_its_file(make, tmp_path):
    graph = make()
    graph.save(tmp_path / "saved.graphlab")
    for other in (graph, tmp_path / "saved.graphlab"):
        assert "the same nodes" in repr(gl.show(graph, against=other).result)


@pytest.mark.parametrize(
    ("node", "default", "other"),
    [
        ("LeakyRelu{}(x)", "alpha=0.01", "alpha=0.02"),
        ("Softmax{}(x)", "axis=-1", "axis=1"),
        ("Conv{}(x, w)", 'auto_pad="NOTSET", group=1, strides=[1], pads=[0, 0], kernel_shape=[2]', "strides=[2]"),
    ],
)
def test_an_attribute_that_is_left_out_is_its_default(node, default, other):
    bare, spelled, changed = (
        graph_from(f"(float[1, 1, 4] x) => (y) {{ y = {node.format(attributes)} }}", w=[[[1, 2]]])
        for attributes in ("", f"<{default}>", f"<{other}>")
    )
    assert names(bare, spelled) == names(spelled, bare) == {}
    assert names(bare, changed) == names(changed, bare) == {"changed": ["y"]}


def test_a_change_inside_a_loop_is_drawn_there():
    old = growing()
    new = old.replace("grown", lambda state, rate: state)
    assert "grown" in names(old, new)["removed"]
    bench = gl.show(old, against=new, node="grown")
    assert re.search(r'gl-removed gl-selected"[^>]*><title>grown<', bench.to_svg())


def test_inputs_outputs_and_the_order_of_operands_count():
    old = graph_from("(float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Sub(a, b) z = Neg(a) }")
    new = graph_from("(float[3] a, float[2] b, float[2] c) => (float[2] y) { y = Sub(b, a) }")
    assert names(old, new) == {"added": ["c"], "removed": ["z"], "rewired": ["y"], "changed": ["a"]}
    assert [(change.name, change.new) for change in gl.show(old, against=new).result.outputs] == [("z", None)]


def test_weights_that_hold_nan_are_the_same_as_themselves():
    graphs = [graph_from("(float[8] x) => (float[8] y) { y = Mul(x, w) }", w=np.full(8, np.nan)) for _ in range(2)]
    assert names(*graphs) == {}


def test_its_page_holds_neither_graphs_weights():
    old, new = revised()
    packed = re.search(r'id="gl-saved">([^<]*)', gl.show(old, against=new).to_html())[1]
    saved = gzip.decompress(base64.b64decode(packed)).decode()
    assert "relative difference" in saved and "110.3" not in saved and "110.4" not in saved and "gl-chart" not in saved


def test_it_refuses_what_needs_a_run():
    old, new = revised()
    with pytest.raises(gl.GraphlabError, match="takes no inputs"):
        gl.show(old, {"x": (2, 4)}, against=new)
    bench = gl.show(old, against=new)
    with pytest.raises(gl.GraphlabError, match="no other view"):
        bench.configure(view="profile")
    assert bench.view == "diff"


def test_one_removed_node_that_shifts_the_numbered_names_rewires_nothing():
    signature = "(float[3] x) => (float[3] y)"
    old = graph_from(
        signature + "{ add = Add(x, k)  add_1 = Add(add, x)  add_2 = Add(add_1, j)  y = Mul(add_1, add_2) }", k=0, j=1
    )
    new = graph_from(signature + "{ add = Add(x, x)  add_1 = Add(add, j)  y = Mul(add, add_1) }", j=1)
    found = names(old, new)
    assert found["removed"] == ["add"] and not {"add_1", "y"} & {*found.get("rewired", ()), *found.get("changed", ())}
