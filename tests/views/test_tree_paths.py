"""The inspector on a small ensemble, whose paths are worked out by hand."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.views.catalogue import VIEWS, view_of
from graphlab.views.inspector import inspect
from graphlab.views.view import Settings
from graphlab.widgets.subject import subject_of
from tests.onnx_nodes import one_node
from tests.views.test_views import words

X = np.float32([[2, np.nan], [0.1, 7], [-1, 0]])
TREES = {
    "nodes_treeids": [0, 0, 0, 0, 0, 1, 1, 1],
    "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
    "nodes_modes": ["BRANCH_LT", "LEAF", "BRANCH_GT", "LEAF", "LEAF", "BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 1, 0, 0, 0, 0, 0],
    "nodes_values": [0.0, 0, 5, 0, 0, 0.1, 0, 0],
    "nodes_truenodeids": [1, 0, 3, 0, 0, 1, 0, 0],
    "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0],
    "nodes_missing_value_tracks_true": [0, 0, 1, 0, 0, 0, 0, 0],
    "class_treeids": [0, 0, 0, 1, 1],
    "class_nodeids": [1, 3, 4, 1, 2],
    "class_ids": [0, 1, 2, 2, 0],
    "class_weights": [0.5, 0.75, 0.5, 0.25, 0.125],
    "classlabels_strings": ["cat", "<img src=x>", "dog"],
}


def inspected(model, inputs, **settings):
    subject = subject_of(gl.load(model), inputs)
    return inspect(subject, Settings(selected=subject.graph.nodes[0]).changed(**settings), "everything")


def classifier():
    return one_node("TreeEnsembleClassifier", [X], TREES, 2, domain="ai.onnx.ml")


def test_the_path_has_each_test_and_the_leaf():
    text = words(inspected(*classifier()))
    assert "x[0] 2.0 < 0.0 no x[1] NaN > 5.0 yes Leaf 3 gives 0.75 to class <img src=x>" in text
    assert "rounding" not in text


def test_it_opens_on_the_tree_where_rounding_decides():
    text = words(inspected(*classifier(), sample=1))
    assert "tree 1 x[0] 0.1 ≤ 0.1 close yes Leaf 1 gives 0.25 to class dog In 1 tree" in text


def test_a_sample_or_tree_past_the_end_is_the_last():
    assert "sample 2 tree 1 x[0] -1.0 ≤ 0.1 yes" in words(inspected(*classifier(), sample=9, tree=9))


def test_labels_are_shown_as_text():
    markup = inspected(*classifier())
    assert "“<img src=x>” “<img src=x>” “cat”" in words(markup) and "<img" not in markup


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("is_fed", [False, True])
def test_every_view_takes_strings(view, is_fed):
    attrs = {"keys_strings": ["a", "bb"], "values_strings": ["yes", "no"]}
    model, inputs = one_node("LabelEncoder", [np.array([["bb", "a"]], object)], attrs, domain="ai.onnx.ml")
    regions = view_of(subject_of(gl.load(model), inputs if is_fed else None), Settings(view)).regions
    assert regions.get("panel") or regions["notice"]
