"""A symbol and its parameters, as people have them on disk."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.formats.mxnet.params import read_params, write_params
from graphlab.ir.errors import FormatError, InputError
from tests.mxnet_graphs import node, symbol, var

DENSE = symbol(var("data"), var("w"), var("b"), node("FullyConnected", "fc", [0, 1, 2], num_hidden=1))


def weights(scale, dtype=np.float32):
    return {"arg:w": np.full((1, 2), scale, dtype), "arg:b": np.ones(1, dtype)}


@pytest.fixture
def path(tmp_path):
    file = tmp_path / "modèle [v2]-symbol.JSON"
    file.write_text(DENSE)
    return file


def put(path, ending, arrays):
    file = path.with_name(f"modèle [v2]{ending}")
    file.write_bytes(write_params(arrays))
    return file


def test_the_newest_epoch_is_used_and_named(path):
    for ending, scale in (("-0009.params", 9), ("-10000.PARAMS", 10), ("-large-99999.params", 0)):
        put(path, ending, weights(scale))
    graph = gl.load(path)
    assert graph.notes == ("Parameters are from modèle [v2]-10000.PARAMS, the newest of 2 files.",)
    assert graph.inputs == ["data"]
    assert gl.run(graph, [np.array([[1.0, 2.0]])])[0].tolist() == [[31]]


def test_parameters_may_be_a_path_or_a_mapping(path):
    put(path, "-0002.params", weights(2))
    assert gl.load(path, put(path, "-0001.params", weights(1))).params["w"].tolist() == [[1, 1]]
    assert gl.load(path, {"w": [[5, 6]], "b": [0]}).params["w"].dtype == np.float32


def test_data_takes_the_precision_of_the_weights(path):
    assert gl.run(gl.load(path, weights(1, np.float16)), [[[1, 2]]])[0].dtype == np.float16


def test_a_symbol_alone_opens_and_running_it_says_what_is_missing(path):
    graph = gl.load(path)
    assert "needs the parameters 'w', 'b'" in graph.notes[0]
    with pytest.raises(InputError, match="missing input 'w', 'b'"):
        gl.run(graph, {"data": [[1, 2]]})


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"arg:conv_weight": np.ones(1)}, "another model.*lack 'w', 'b', and have 'conv_weight'"),
        ({"features.0.weight": np.ones(1)}, "save_parameters"),
        (weights(1) | {"arg:w": np.ones((3, 2))}, r"another model.*'w' has the shape \(3, 2\).*num_hidden=1"),
        ([np.ones(1)], "have no names"),
    ],
)
def test_parameters_of_another_model_are_called_that(path, arrays, message):
    put(path, "-0000.params", arrays)
    with pytest.raises(FormatError, match=message):
        gl.load(path)


def test_operators_that_graphlab_lacks_are_named_on_loading(path):
    path.write_text(symbol(var("x"), node("Custom", "mine", [0], op_type="bias")))
    assert "operators 'Custom'" in gl.load(path).notes[0]


def test_a_truncated_download_is_named(path):
    file = put(path, "-0000.params", weights(1))
    file.write_bytes(file.read_bytes()[:60])
    with pytest.raises(FormatError, match=r"truncated.*-0000\.params"):
        gl.load(path)


def test_saving_marks_auxiliary_states(tmp_path):
    names = ["gamma", "beta", "mean", "var"]
    (tmp_path / "in.json").write_text(symbol(var("x"), *map(var, names), node("BatchNorm", "bn", range(5))))
    gl.load(tmp_path / "in.json", dict.fromkeys(names, np.ones(2))).save(tmp_path / "out-symbol.json")
    saved = read_params((tmp_path / "out-0000.params").read_bytes())
    assert list(saved) == ["arg:gamma", "arg:beta", "aux:mean", "aux:var"]


def test_what_was_saved_is_what_loads_and_trained_epochs_are_kept(path):
    trained = put(path, "-0007.params", weights(7))
    gl.load(path, weights(1)).save(path)
    assert gl.load(path).params["w"].tolist() == [[1, 1]]
    assert trained.read_bytes() == write_params(weights(7))


def test_a_save_takes_no_other_models_parameters(path):
    trained = put(path, "-0000.params", weights(7))
    edited = gl.load(path, weights(1))
    with pytest.raises(FormatError, match="would share its"):
        edited.save(path.with_name("modèle [v2].json"))
    path.unlink()
    edited.save(path)
    assert trained.read_bytes() == write_params(weights(7))
    assert gl.load(path).params["w"].tolist() == [[1, 1]]
