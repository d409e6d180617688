"""Each operator of ``ai.onnx.ml``, against onnxruntime."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit, softmax

import graphlab as gl
from tests.onnx_nodes import assert_agrees, assert_same_outputs, floats, in_onnxruntime, levels, one_node

F = np.float32
X, WHOLE = floats(40, 3), levels(np.int64, 7, 3, reach=4)
GRID = np.where(floats(60, 3) > 1.2, np.nan, levels(F, 60, 3, reach=3) / 2)  # Often on a threshold, or missing.
WORDS = np.array([["pear", "é"], ["", "fig"], ["figs", "pear"]], object)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def node(op, arrays, attrs=None, version=3):
    outputs = 2 if "Classifier" in op else 1
    return one_node(op, arrays, attrs, outputs, domain="ai.onnx.ml", version=version)


def numbers(count):
    return floats(count).tolist()


def tensor(items, dtype):
    return numpy_helper.from_array(np.array(items, dtype))


CASES = [
    ("ArrayFeatureExtractor", [X, [[2], [0]]]),
    ("ArrayFeatureExtractor", [WORDS[0], [1, 1, 0]]),
    ("Binarizer", [X], {"threshold": 0.3}),
    *(("Scaler", [x], {"offset": numbers(3), "scale": [2.0, 3.0, 0.1]}) for x in (X, WHOLE, X.astype(float), X[0])),
    ("Scaler", [X], {"offset": [1.0], "scale": [2.0]}),
    ("Imputer", [GRID], {"imputed_value_floats": numbers(3), "replaced_value_float": np.nan}),
    ("Imputer", [GRID], {"imputed_value_floats": [7.0]}),
    ("Imputer", [WHOLE], {"imputed_value_int64s": [7, 8, 9], "replaced_value_int64": -1}),
    *(("Normalizer", [x], {"norm": norm}) for norm in ("MAX", "L1", "L2") for x in (X, WHOLE, 0 * X[0])),
    ("FeatureVectorizer", [WHOLE, WHOLE[:, :1], WHOLE], {"inputdimensions": [2, 3, 3]}),
    *(("CategoryMapper", [x], {"cats_strings": ["fig", "é", "z"], "cats_int64s": [3, -1, 0]}) for x in (WORDS, WHOLE)),
    *(("LabelEncoder", [x], {"classes_strings": ["pear", "fig"], "default_int64": 9}, 1) for x in (WORDS, WHOLE)),
    ("LabelEncoder", [WORDS], {"keys_strings": ["fig", "", "pear"], "values_floats": numbers(3)}),
    ("LabelEncoder", [WORDS], {"keys_strings": ["fig", "fig"], "values_strings": ["a", "b"]}),
    ("LabelEncoder", [GRID], {"keys_floats": [1.0, np.nan, -0.5], "values_int64s": [4, 5, 6], "default_int64": 2}, 4),
    ("LabelEncoder", [WHOLE], {"keys_int64s": [3, 2, 1, 0, -4], "values_strings": list("abcde"), "default_string": ""}),
    (
        "LabelEncoder",
        [WORDS],
        {"keys_strings": ["fig"], "values_tensor": tensor([3], "i2"), "default_tensor": tensor([7], "i2")},
        4,
    ),
    ("OneHotEncoder", [WORDS], {"cats_strings": ["pear", "fig", "x"]}),
    *(("OneHotEncoder", [x], {"cats_int64s": [2, -1, 0]}) for x in (WHOLE, X * 2)),
    ("OneHotEncoder", [WHOLE], {"cats_int64s": list(range(-4, 4)), "zeros": 0}),
    ("ZipMap", [X], {"classlabels_strings": ["z", "<b>", "a"]}),
    ("ZipMap", [X[0]], {"classlabels_int64s": [5, -1, 2]}),
    ("LinearRegressor", [X[0]], {"coefficients": numbers(3)}),
    ("LinearRegressor", [X / 20], {"coefficients": numbers(3), "intercepts": [0.5], "post_transform": "PROBIT"}),
    ("SVMRegressor", [X], {"coefficients": numbers(3), "rho": [0.5], "kernel_params": [0.0] * 3}),
]
for transform in TRANSFORMS:
    given = {"post_transform": transform}
    for rows in 1, 4:
        given = given | {"coefficients": numbers(3 * rows), "intercepts": numbers(rows)}
        CASES += [
            ("LinearRegressor", [X], given | {"targets": rows}),
            ("LinearClassifier", [X], given | {"classlabels_strings": ["no", "yes", "w", "x"][: max(rows, 2)]}),
            ("LinearClassifier", [WHOLE], given | {"classlabels_ints": [7, 5, 3, 1][: max(rows, 2)]}),
        ]
for kernel in "LINEAR", "POLY", "RBF", "SIGMOID":
    given = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": numbers(24)}
    for one_class in 0, 1:
        more = {"n_supports": 8, "coefficients": numbers(8), "rho": [0.2], "one_class": one_class}
        CASES.append(("SVMRegressor", [X], given | more))
    for counts, has_chances, transform in product([[5, 3], [1, 3, 2, 2]], [False, True], ["NONE", "LOGISTIC"]):
        pairs = len(counts) * (len(counts) - 1) // 2
        more = {"vectors_per_class": counts, "coefficients": numbers(8 * len(counts) - 8), "rho": numbers(pairs)}
        more |= {"prob_a": [-1.5] * pairs, "prob_b": numbers(pairs)} if has_chances else {}
        more |= {"classlabels_strings": list("dcba")[: len(counts)], "post_transform": transform}
        CASES.append(("SVMClassifier", [X], given | more))
for count in 2, 3:
    given = {"coefficients": numbers(3 * count), "rho": [0.1], "kernel_params": [0.0] * 3}
    CASES.append(("SVMClassifier", [X], given | {"classlabels_ints": [4, 6, 8][:count]}))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_an_operator_agrees_with_onnxruntime(case):
    assert_agrees(*node(*case))


def forest(prefix, targets, low=-1.0, modes=MODES, each=2):
    """Five full trees of three levels, whose ids are not their positions, and one that is only a leaf."""
    rng, nodes, leaves = np.random.default_rng(0), [], []
    for tree, size in enumerate([15] * 5 + [1]):
        for i in range(size):
            is_leaf = i >= size // 2
            ways = (0, 0) if is_leaf else (2 * (2 * i + 1), 2 * (2 * i + 2))
            test = int(rng.integers(3)), rng.integers(-2, 3) / 2, int(rng.integers(2))
            nodes.append((tree, 2 * i, "LEAF" if is_leaf else str(rng.choice(modes)), *ways, *test))
            chosen = rng.permutation(targets)[: each * is_leaf]
            leaves += [(tree, 2 * i, int(target), rng.uniform(low, 1) / 6) for target in chosen]
    names = "treeids nodeids modes truenodeids falsenodeids featureids values missing_value_tracks_true"
    attrs = dict(zip((f"nodes_{name}" for name in names.split()), zip(*nodes, strict=True), strict=True))
    names = f"{prefix}_treeids", f"{prefix}_nodeids", f"{prefix}_ids", f"{prefix}_weights"
    return attrs | dict(zip(names, zip(*leaves, strict=True), strict=True))


@pytest.mark.parametrize(("count", "has_base"), [(1, True), (4, True), (4, False)])
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    ("x", "transform"), [*zip([GRID, GRID.astype(float), GRID[:1], GRID], TRANSFORMS, strict=True)]
)
def test_a_tree_regressor_agrees_with_onnxruntime(count, aggregate, has_base, x, transform):
    attrs = {"n_targets": count, "aggregate_function": aggregate, "post_transform": transform}
    attrs |= {"base_values": numbers(count)} if has_base else {}
    trees = forest("target", range(count), each=count if has_base else 2)
    assert_agrees(*node("TreeEnsembleRegressor", [x], trees | attrs))


@pytest.mark.parametrize("transform", TRANSFORMS[:3])
@pytest.mark.parametrize("low", [0, -1])
@pytest.mark.parametrize(
    ("count", "targets", "each", "bases"),
    [(2, [0], 1, 0), (2, [0], 1, 1), (2, [1], 1, 0), (9, range(9), 1, 0), (3, range(3), 2, 3)],
)
def test_a_tree_classifier_agrees_with_onnxruntime(count, targets, each, bases, low, transform):
    attrs = {"classlabels_strings": list("jihgfedcb")[:count], "post_transform": transform}
    attrs |= {"base_values": [0.05, -0.1, 0.2][:bases]} if bases else {}
    assert_agrees(*node("TreeEnsembleClassifier", [GRID], forest("class", targets, low, each=each) | attrs))


def test_of_two_classes_that_both_have_scores_the_higher_wins():
    """onnxruntime gives 1 wherever the second score is positive, whatever the labels are."""
    model, inputs = node("TreeEnsembleClassifier", [GRID], forest("class", [0, 1]) | {"classlabels_int64s": [5, 7]})
    (labels, scores), expected = gl.run(model, inputs), in_onnxruntime(model, inputs)[1]
    assert_same_outputs([labels, scores], [np.array([5, 7])[expected.argmax(1)], expected])


def test_thresholds_in_float64_are_not_rounded():
    attrs = forest("target", [0], modes=["BRANCH_LEQ"]) | {"n_targets": 1}
    attrs["nodes_values_as_tensor"] = tensor(np.array(attrs.pop("nodes_values")) - 1e-12, float)
    assert_agrees(*node("TreeEnsembleRegressor", [GRID.astype(float)], attrs))


@pytest.mark.parametrize("dtype", [F, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_a_tree_ensemble_with_sets_agrees_with_onnxruntime(dtype, aggregate):
    attrs = {
        "tree_roots": [0, 3],
        "nodes_featureids": [0, 1, 2, 1, 0],
        "nodes_modes": tensor([1, 6, 2, 6, 0], "u1"),
        "nodes_splits": tensor([0, 0, 0.5, 0, -1], dtype),
        "membership_values": tensor([-1, 7, 1, np.nan, 0, np.nan], dtype),
        "nodes_missing_value_tracks_true": [1, 0, 0, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 4, 5],
        "nodes_trueleafs": [0, 1, 1, 1, 1],
        "nodes_falsenodeids": [2, 1, 3, 4, 6],
        "nodes_falseleafs": [0, 1, 1, 0, 1],
        "leaf_targetids": [0, 1, 0, 1, 0, 1, 1],
        "leaf_weights": tensor(numbers(7), dtype),
    }
    attrs |= {"n_targets": 2, "aggregate_function": aggregate}
    whole = 2 * GRID.astype(dtype)  # onnxruntime cuts off a fraction before it looks in a set.
    (scores,) = in_onnxruntime(*node("TreeEnsemble", [whole], attrs, 5))
    for code, expected in enumerate([scores, softmax(scores, 1), expit(scores)]):  # It also swaps these two.
        assert_same_outputs(gl.run(*node("TreeEnsemble", [whole], attrs | {"post_transform": code}, 5)), [expected])


def taking_a_map(op, key, value, attrs):
    model, _ = node(op, [X], attrs)
    model.graph.input[0].type.CopyFrom(helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, None)))
    return model


STRING, INT64, FLOAT = TensorProto.STRING, TensorProto.INT64, TensorProto.FLOAT
MAPS = [
    ("DictVectorizer", STRING, FLOAT, {"string_vocabulary": ["b", "long", "a"]}, {"a": 1.5, "longer": 2.0, "b": -3.0}),
    ("DictVectorizer", INT64, FLOAT, {"int64_vocabulary": [4, 2, 9]}, {9: 1.0, 1: 5.0}),
    *(
        ("CastMap", INT64, FLOAT, {"cast_to": to, "map_form": form, "max_map": 4}, {3: 1.5, 0: -2.25, 7: 1e10})
        for to in ("TO_FLOAT", "TO_INT64", "TO_STRING")
        for form in ("DENSE", "SPARSE")
    ),
]


@pytest.mark.parametrize("case", MAPS, ids=lambda case: case[0])
def test_a_map_is_given_as_a_dictionary_also_after_a_save(case, tmp_path):
    model, inputs = taking_a_map(*case[:4]), {"x0": case[4]}
    assert_agrees(model, inputs)
    assert gl.compare(model, inputs, "onnxruntime").ok
    for path in tmp_path / "m.onnx", tmp_path / "m.graphlab":
        gl.load(model).save(path)
        graph = gl.load(path)
        assert_same_outputs(gl.run(graph, inputs), in_onnxruntime(model, inputs))
    assert_agrees(model, graph.example_inputs())


@pytest.mark.parametrize(
    ("op", "arrays", "attrs"),
    [
        ("Concat", [WORDS[:, 1:], WORDS[1:2, :1]], {"axis": 0}),
        ("Equal", [WORDS, WORDS[1, 1:]], {}),
        ("Where", [X[:3, :2] > 0, WORDS[1, :1], WORDS], {}),
        ("Cast", [WHOLE * 2**60], {"to": STRING}),
        ("Cast", [F([1 / 3, -1.2345678e-30, 5, np.nan, -np.inf])], {"to": STRING}),
        ("Cast", [np.array(["1.5", "-2e3", "NaN"], object)], {"to": FLOAT}),
        ("Cast", [np.array(["15", "-2"], object)], {"to": INT64}),
    ],
)
def test_standard_operators_take_strings(op, arrays, attrs):
    assert_agrees(*one_node(op, arrays, attrs, opset=19, fed=1))


TREES = forest("target", [0])


@pytest.mark.parametrize(
    ("op", "x", "attrs", "message"),
    [
        ("OneHotEncoder", WORDS, {"cats_strings": ["pear", "é", ""], "zeros": 0}, "'fig' is not one of its 3"),
        ("OneHotEncoder", X, {"cats_strings": ["pear"]}, "keys are text"),
        ("LinearRegressor", X, {"coefficients": numbers(4)}, "for 4 features"),
        ("LinearRegressor", WORDS, {"coefficients": numbers(2)}, "not string"),
        ("Scaler", X, {"offset": numbers(2), "scale": numbers(2)}, "for 2 features"),
        ("ZipMap", X, {"classlabels_int64s": [0, 1]}, "each of 2 labels"),
        ("TreeEnsembleRegressor", X[:, :2], TREES, "read feature 2"),
        ("TreeEnsembleRegressor", X, TREES | {"nodes_truenodeids": [0] * 76}, "cycle"),
        ("TreeEnsembleRegressor", X, TREES | {"nodes_truenodeids": [1] * 76}, "tree 0 has no node 1"),
        ("TreeEnsembleRegressor", X, TREES | {"nodes_treeids": [0]}, "nodes_treeids has 1 entries"),
    ],
)
def test_what_does_not_fit_is_refused(op, x, attrs, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.run(*node(op, [x], attrs))


def test_an_input_of_strings_takes_nothing_else():
    model, _ = node("OneHotEncoder", [WORDS], {"cats_strings": ["nan"]})
    with pytest.raises(gl.GraphlabError, match="must hold strings, not nan"):
        gl.run(model, {"x0": [["a", np.nan]] * 3})


def test_ngrams_of_strings_are_counted():
    attrs = {"mode": "TF", "min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 0, "ngram_counts": [0, 2]}
    attrs |= {"ngram_indexes": [0, 1, 2], "pool_strings": ["a", "longer", "b", "a"]}
    assert_agrees(*one_node("TfIdfVectorizer", [np.array([["a", "b", "a"], ["long", "b", ""]], object)], attrs))
