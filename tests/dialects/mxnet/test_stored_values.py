"""Symbols as MXNet saved them give what MXNet computed."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import graphlab as gl
from tests.mxnet_values import CASES, arrays, assert_as_in_mxnet, load


@pytest.mark.parametrize("name", CASES)
def test_the_outputs_are_mxnets_also_after_saving(tmp_path, name):
    graph = load(name, tmp_path)
    for file in ("again-symbol.json", "again.graphlab"):
        graph.save(tmp_path / file)
    for each in (graph, gl.load(tmp_path / "again-symbol.json"), gl.load(tmp_path / "again.graphlab")):
        assert_as_in_mxnet(name, gl.run(each, arrays(name, "inputs")))


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["gradients"]])
def test_the_gradients_are_mxnets(name):
    expected = arrays(name, "gradients")
    given = {key: gl.nd.array(x) for key, x in (arrays(name, "inputs") | arrays(name, "parameters")).items()}
    gradients = {key: gl.nd.zeros(x.shape) for key, x in expected.items()}
    executor = gl.sym.fromjson(json.dumps(CASES[name]["symbol"])).bind(gl.cpu(), given, gradients)
    executor.backward([gl.nd.array(np.cos(np.arange(y.size)).reshape(y.shape)) for y in executor.forward(True)])
    for key, gradient in gradients.items():
        assert_allclose(gradient.asnumpy(), expected[key], rtol=1e-4, atol=1e-5, err_msg=key)
