"""Small ONNX models for tests, and their comparison with onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import graphlab as gl


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>\n{text}')


def floats(*shape):
    """The same numbers whenever the shape is the same."""
    return np.asarray(np.random.default_rng([len(shape), *shape]).normal(size=shape), np.float32)


def levels(dtype, *shape, reach=63):
    low = 0 if np.dtype(dtype).kind == "u" else -reach
    return np.random.default_rng(shape).integers(low, reach, shape).astype(dtype)


def one_node(op, arrays, attrs=None, outputs=1, *, opset=18, domain="", version=3, fed=None):
    """A model and its inputs. Of ``arrays``, the first ``fed`` are inputs and the rest initializers."""
    names = ["" if array is None else f"x{number}" for number, array in enumerate(arrays)]
    given = {name: np.asarray(array) for name, array in zip(names, arrays, strict=True) if name}
    inputs = {name: array for name, array in given.items() if name in names[:fed]}
    results = [f"y{number}" for number in range(outputs)] if isinstance(outputs, int) else outputs
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attrs or {})],
        op,
        [
            helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for n, a in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results if name],
        [numpy_helper.from_array(array, name) for name, array in given.items() if name not in inputs],
    )
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    imports += [helper.make_opsetid(domain, version)] if domain == "ai.onnx.ml" else []
    return helper.make_model(graph, opset_imports=imports, ir_version=10), inputs


def in_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_agrees(model, inputs, tolerance=1e-4):
    assert_same_outputs(gl.run(model, inputs), in_onnxruntime(model, inputs), tolerance)


def assert_same_outputs(found, expected, tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        if isinstance(theirs, list) and all(isinstance(row, dict) for row in theirs):
            assert ours == [pytest.approx(row, rel=1e-4, abs=tolerance) for row in theirs]
            continue
        if theirs.dtype.kind in "OU":
            assert (ours.shape, ours.tolist()) == (theirs.shape, theirs.tolist())
            continue
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=1e-4, atol=tolerance)
