"""What people type is read as they mean it, and what is written can be told apart."""

import base64
import colorsys
import gzip
import re

import numpy as np
import pytest
from onnx import TensorProto, helper

import graphlab as gl
from graphlab.views.operator_names import read_operators
from graphlab.views.picture import stylesheet
from graphlab.views.wording import number_text, number_texts
from graphlab.widgets.editing import edited
from tests.onnx_text import graph_from
from tests.showpieces import chain, convolution, tower


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- 2", [3, 5]),
        ("− 2", [3, 5]),
        ("-= 2", [3, 5]),
        ("+ 2", [7, 9]),
        ("-2", [-2, -2]),
        ("= - 2", [-2, -2]),
        ("[1] - 2", [5, 5]),
        ("[0] *= -2", [-10, 7]),
        ("[-1] = -2", [5, -2]),
        ("[1, -2]", [1, -2]),
        ("- [1, 2]", [4, 5]),
    ],
)
def test_edits(text, expected):
    assert edited(np.array([5, 7], "f"), text).tolist() == expected


def test_an_edit_of_narrow_integers_does_not_wrap_around():
    assert edited(np.uint8([1, 9]), "- 5").tolist() == [-4, 4]
    assert edited(np.int8([100, 1]), "[0] * 2").tolist() == [200, 1]


@pytest.mark.parametrize(
    "text",
    ["conv; RELU", "{'Conv', \"Relu\"}", "Conv+Relu", "onnx::Conv | ai.onnx.Relu", "conv and relu.", "Conv\nRelu"],
)
def test_lists_of_operators(text):
    graph = graph_from("(float[1, 1, 2] x) => (y) { a = Conv(x, x) b = Relu(a) y = LeakyRelu(b) }")
    assert read_operators(text, graph.nodes) == ({"Conv", "Relu"}, {})
    assert read_operators("leaky relu, Cnov, Gemm", graph.nodes) == ({"LeakyRelu"}, {"Cnov": "Conv", "Gemm": ""})


def test_numbers_near_a_power_of_ten_keep_their_digits():
    assert [number_text(number, 3) for number in (999.4, 1000.3, 12345.6)] == ["999", "1000", "12346"]
    assert len(set(number_texts([999.5, 1000.3, 1000.4], 3))) == 3


def test_a_python_loops_finding_gives_its_step(tmp_path):
    chain().save(tmp_path / "chain.graphlab")
    assert "step 38 of 100" in str(gl.find_nan(gl.load(tmp_path / "chain.graphlab")))
    finding = gl.find_nan(chain())
    assert "step 38 of 100" in str(finding) and "step 38 of 100" in gl.show(finding).to_svg()
    assert "step" not in str(gl.find_nan(chain(1), [[3e38, 1]]))


def test_a_picture_too_large_for_a_notebook_is_cut_around_the_selection_and_not_shrunk():
    deep = gl.sym.var("x")
    operators = "exp log sin cos tan tanh relu sigmoid sqrt square abs sign ceil floor rint erf"
    for number, op in enumerate(operators.split()):
        deep = getattr(gl.sym, op)(deep, name=f"n{number}")
    picture = gl.show(deep, node="n15")._repr_mimebundle_()["image/svg+xml"]
    assert "gl-selected" in picture.partition("</style>")[2]
    height, top, seen = re.search(r'<svg x=[^>]*height="(\d+)" viewBox="\S+ (\S+) \S+ (\d+)"', picture).groups()
    assert height == seen and float(top) > 0 and "a part of the picture" in picture


def test_a_saved_picture_has_its_views_answer_and_legend():
    graph = tower()
    picture = gl.show(gl.compare(graph, against=graph.replace("negative2", lambda x: x * -1.5))).to_svg()
    words = " ".join(re.findall(r">([^<]+)</t", picture))  # Where the lines break depends on this file's path.
    assert "is the culprit" in words and "own error within" in words


def test_badges_name_no_core_operator(backend):
    picture = gl.show(convolution(), view="partition", backend=backend).to_svg()
    assert not {"conv", "max_pool", "relu"} & set(re.findall(r'y="11.8">([^<]*)', picture))


def test_the_offline_page_holds_no_weights_that_are_attributes():
    tree = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=[0, 0, 0],
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[0, 0, 0],
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"],
        nodes_values=[731.25, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[1.0, 642.75],
    )
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1]) for name in "xy")
    opsets = [helper.make_opsetid("ai.onnx.ml", 3), helper.make_opsetid("", 18)]
    graph = gl.load(helper.make_model(helper.make_graph([tree], "tree", [x], [y]), opset_imports=opsets))
    bench = gl.show(graph, [[[0.0]]], node="y")
    assert "731.25" in bench._bench.regions("everything")["inspector"]
    saved = gzip.decompress(base64.b64decode(re.search(r'id="gl-saved">([^<]*)', bench.to_html())[1])).decode()
    assert "nodes_values" in saved and "731.2" not in saved and "642.7" not in saved


def test_each_heat_has_one_hue_in_both_themes():
    colours = re.findall(r"--gl-heat[1-5]: #(\w{6})", stylesheet("theme"))
    hues = np.array([colorsys.rgb_to_hsv(*bytes.fromhex(colour))[0] for colour in colours]).reshape(2, 5)
    assert np.abs(hues[0] - hues[1]).max() < 1 / 36
