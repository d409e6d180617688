"""Trained scikit-learn pipelines, as ``skl2onnx`` exports them, against onnxruntime."""

from functools import cache

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests.onnx_nodes import assert_agrees, assert_same_outputs, in_onnxruntime

skl2onnx = pytest.importorskip("skl2onnx")
from sklearn import compose, ensemble, feature_extraction, impute, linear_model, preprocessing, svm  # noqa: E402
from sklearn.multioutput import MultiOutputClassifier  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.tree import DecisionTreeClassifier  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RNG = np.random.default_rng(0)
X = (RNG.normal(size=(400, 5)) * [1, 10, 0.1, 3, 1] + [0, 50, 0, 0, -2]).astype(np.float32)
AMOUNT = X[:, 0] * X[:, 3] + 10 * X[:, 2] + RNG.normal(size=400)
TARGETS = {
    "two numbered classes": np.where(AMOUNT > 0, 7, 3),
    "three named classes": np.array(["low", "<b>mid</b>", "très haut"])[np.digitize(AMOUNT, [-1, 1])],
    "an amount": AMOUNT,
}
X[RNG.random(X.shape) < 0.05] = np.nan
ESTIMATORS = {
    "forest": (ensemble.RandomForestClassifier(10), ensemble.RandomForestRegressor(10)),
    "boosted": (
        ensemble.GradientBoostingClassifier(n_estimators=9),
        ensemble.GradientBoostingRegressor(n_estimators=9),
    ),
    "linear": (linear_model.LogisticRegression(), linear_model.Ridge()),
    "svm": (svm.SVC(probability=True), svm.SVR()),
}


@cache
def exported(family, target):
    estimator = ESTIMATORS[family][target == "an amount"]
    estimator.random_state = 0
    pipeline = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), estimator)
    return skl2onnx.to_onnx(pipeline.fit(X[:200], TARGETS[target][:200]), X[:1])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", ESTIMATORS)
def test_a_pipeline_agrees_with_onnxruntime(family, target, backend):
    model = exported(family, target)
    for rows in X, X[:1]:
        assert_same_outputs(gl.run(model, [rows], backend=backend), in_onnxruntime(model, {"X": rows}), 1e-5)
    assert not gl.load(model).notes


@pytest.mark.parametrize("family", ESTIMATORS)
def test_a_pipeline_keeps_its_answers_when_saved(family, tmp_path):
    model = exported(family, "three named classes")
    expected = in_onnxruntime(model, {"X": X})
    gl.load(model).save(tmp_path / "m.graphlab")
    gl.load(tmp_path / "m.graphlab").save(tmp_path / "m.onnx")
    assert_same_outputs(gl.run(gl.load(tmp_path / "m.graphlab"), [X]), expected)
    assert_same_outputs(in_onnxruntime(onnx.load(tmp_path / "m.onnx"), {"X": X}), expected, 0)


@pytest.mark.parametrize("family", ESTIMATORS)
def test_the_tools_take_a_pipeline_with_labels(family):
    graph, inputs = gl.load(exported(family, "three named classes")), {"X": np.nan_to_num(X[:20])}
    labels, probabilities = gl.run(graph, inputs)
    debugger = gl.debug(graph, inputs)
    assert (debugger.value("output_label").tolist(), debugger.outputs[1]) == (labels.tolist(), probabilities)
    assert gl.compare(graph, inputs, "onnxruntime").ok
    assert not gl.find_nan(graph, inputs)
    assert gl.profile(graph, inputs).seconds > 0
    assert "output_probability" in [row.value.name for row in gl.ranges(graph, [inputs]).rows]
    assert gl.compare(graph, inputs, lambda path, given: in_onnxruntime(onnx.load(path), given)).ok
    assert gl.compare(graph, inputs, {"output_label": labels.astype(object)}).outputs[0].ok
    debugger.set_value("label", "low")
    assert set(debugger.outputs[0]) == {"low"}


def test_a_nan_is_traced_through_a_classifier_that_gives_strings():
    finding = gl.find_nan(exported("linear", "three named classes"), {"X": np.full((2, 5), 3e38)})
    assert finding.node.op in ("Scaler", "LinearClassifier")


def test_a_changed_label_is_blamed_on_the_classifier():
    model, other = exported("linear", "three named classes"), onnx.ModelProto()
    other.CopyFrom(model)
    (node,) = (node for node in other.graph.node if node.op_type == "LinearClassifier")
    next(item for item in node.attribute if item.name == "classlabels_strings").strings[1] = b"other"
    assert gl.compare(model, {"X": X}, gl.load(other)).culprits[0].node.op == "LinearClassifier"


def test_columns_of_strings_are_encoded():
    table = np.array([RNG.choice(["red", "green", "blue"], 400), RNG.choice(["S", "XL"], 400)], object).T
    encoders = [("a", preprocessing.OneHotEncoder(), [0]), ("b", preprocessing.OrdinalEncoder(), [1])]
    pipeline = make_pipeline(compose.ColumnTransformer(encoders), linear_model.LogisticRegression())
    pipeline.fit(table, TARGETS["three named classes"])
    types = [("X", skl2onnx.common.data_types.StringTensorType([None, 2]))]
    model = skl2onnx.convert_sklearn(pipeline, initial_types=types)
    assert_agrees(model, {"X": table})
    assert_agrees(model, gl.load(model).example_inputs())
    with pytest.raises(gl.GraphlabError, match="'pink' is not one of"):
        gl.run(model, {"X": [["pink", "S"]]})


def test_a_dictionary_of_features_is_vectorized():
    rows, types = [{"a": a, "bb": b} for a, b in np.nan_to_num(X[:, :2]).tolist()], skl2onnx.common.data_types
    pipeline = make_pipeline(feature_extraction.DictVectorizer(), linear_model.Ridge()).fit(rows, AMOUNT)
    entries = types.DictionaryType(types.StringTensorType([1]), types.FloatTensorType([1]))
    model = skl2onnx.convert_sklearn(pipeline, initial_types=[("X", entries)])
    assert_agrees(model, {"X": rows[3]})
    example = gl.load(model).example_inputs()
    assert_agrees(model, example)
    assert example["X"]["a"] != example["X"]["bb"]  # Or a vocabulary in the wrong order would go unnoticed.


def test_a_tree_tells_its_leaf_and_its_path():
    x, tree = np.nan_to_num(X), DecisionTreeClassifier(max_depth=3)
    tree.fit(x, TARGETS["three named classes"])
    model = skl2onnx.to_onnx(tree, x[:1], options={"decision_path": True, "decision_leaf": True, "zipmap": False})
    assert_agrees(model, {"X": x})
    assert gl.run(model, [x])[-1].ravel().tolist() == tree.apply(x).tolist()


def test_the_probabilities_of_several_targets_are_saved_as_a_sequence(tmp_path):
    x, targets = np.nan_to_num(X), np.stack([np.digitize(AMOUNT, [0]), np.digitize(AMOUNT, [-1, 1])], 1)
    estimator = MultiOutputClassifier(DecisionTreeClassifier(max_depth=3)).fit(x, targets)
    model = skl2onnx.to_onnx(estimator, x[:1], options={"zipmap": False})
    graph, expected = gl.load(model), in_onnxruntime(model, {"X": x})[1]
    graph.save(tmp_path / "m.onnx")
    assert_same_outputs(in_onnxruntime(onnx.load(tmp_path / "m.onnx"), {"X": x})[1], expected, 0)
    with pytest.raises(gl.GraphlabError, match="cannot be an output"):
        gl.run(graph, [x])
    tensors = graph.extract(["X"], graph.value("probabilities").producer.inputs)
    assert_same_outputs(gl.run(tensors, [x]), expected)
