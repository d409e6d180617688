"""Verdicts on trained models: planted faults, other engines, and a sensitive model."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from benchmarks import models
from tests import faulty_engines

pytestmark = pytest.mark.models
pytest.importorskip("transformers")

MODELS = {"minilm": (models.minilm, models.tokens(1, 16)), "resnet": (models.resnet50_folded, models.images(1))}
TRIALS = {"minilm": 12, "resnet": 6}
FAULTS = {
    "scaled": lambda x, size, rng: [("Mul", 1 + size)],
    "shifted": lambda x, size, rng: [("Add", size * x.std())],
    "noisy": lambda x, size, rng: [("Add", size * x.std() * rng.normal(size=x.shape))],
    "rounded": lambda x, size, rng: [("Div", 3 * size * x.std()), ("Round",), ("Mul", 3 * size * x.std())],
    "clipped": lambda x, size, rng: [("Min", np.quantile(x, 1 - size / 4) - size * x.std())],
    "holes": lambda x, size, rng: [("Mul", rng.random(x.shape) > size / 4)],
    "one row lost": lambda x, size, rng: [
        ("Mul", np.indices(x.shape)[1] != np.abs(x).sum(0).reshape(x.shape[1], -1).sum(1).argmax())
    ],
}


def planted(model, faults):
    """``faults`` has, for the name of a tensor, the operators and operands that spoil it."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    for position, node in reversed([pair for pair in enumerate(graph.node) if pair[1].output[0] in faults]):
        name, steps = node.output[0], faults[node.output[0]]
        stages = [*(f"{name} {number}" for number in range(len(steps))), name]
        node.output[0], node.name = stages[0], ""
        for number, (op, *operands) in enumerate(steps):
            held = [onnx.numpy_helper.from_array(np.float32(x), f"{stages[number]} operand") for x in operands]
            graph.initializer.extend(held)
            inputs = [stages[number], *(tensor.name for tensor in held)]
            graph.node.insert(position + 1 + number, onnx.helper.make_node(op, inputs, [stages[number + 1]]))
    return gl.load(copy)


@pytest.mark.parametrize("name", MODELS)
def test_of_three_planted_faults_mending_the_top_culprit_helps_most(name):
    path, inputs = MODELS[name][0](), MODELS[name][1]
    model, graph = onnx.load(path), gl.load(path)
    (right,), debugger = gl.run(graph, inputs), gl.debug(graph, inputs)
    places = [node.outputs[0] for node in graph.nodes if node.op in ("Conv", "MatMul", "Relu", "Softmax", "Erf")]

    def error(faults):
        return np.linalg.norm(gl.run(planted(model, faults), inputs)[0] - right)

    for trial in range(TRIALS[name]):
        rng = np.random.default_rng(trial)
        faults = {
            value.name: FAULTS[kind](debugger.value(value), 10 ** rng.uniform(-1.7, -0.7), rng)
            for value, kind in zip(rng.choice(places, 3, False), rng.choice(list(FAULTS), 3), strict=True)
        }
        blamed = [row.node.outputs[0].name for row in gl.compare(graph, inputs, planted(model, faults)).culprits]
        assert sorted(blamed) == sorted(faults), trial
        remaining = [error({key: fault for key, fault in faults.items() if key != mended}) for mended in blamed]
        assert remaining[0] == min(remaining), (trial, remaining)


@pytest.mark.parametrize("name", MODELS)
def test_a_healthy_model_raises_no_alarm_on_openvino_or_a_function(name):
    pytest.importorskip("openvino")
    graph, inputs = gl.load(MODELS[name][0]()), MODELS[name][1]
    fused = gl.compare(graph, inputs, against="openvino")
    assert fused.ok and len(fused.rows) > 50 and any(row.covers for row in fused.rows)
    assert gl.compare(graph, inputs, against=faulty_engines.honest).ok
    assert not gl.find_nan(graph, inputs)


def test_an_engine_that_gets_one_operator_of_minilm_wrong_is_shrunk_to_it():
    name = "/encoder/layer.3/attention/self/Softmax"
    engine, graph = faulty_engines.scaling(lambda node, _: node.name == name), gl.load(models.minilm())
    assert [row.node.name for row in gl.compare(graph, models.tokens(1, 16), engine).culprits] == [name]
    small = gl.shrink(graph, models.tokens(1, 16), lambda *case: not gl.compare(*case, against=engine).ok)
    assert [node.name for node in small.nodes] == [name]


def test_minilm_in_int8_is_called_sensitive_and_not_wrong():
    from huggingface_hub import hf_hub_download

    graph = gl.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))
    comparison = gl.compare(graph, models.tokens(4), against="onnxruntime")
    assert not comparison.culprits
    assert comparison.verdict.startswith("DynamicQuantizeLinear") and "any two engines" in comparison.verdict


def test_a_sentence_alone_agrees_with_itself_in_a_batch():
    batch = models.tokens(3, 16)
    comparison = gl.compare(models.minilm(), batch, against={name: array[1:2] for name, array in batch.items()})
    assert comparison.ok, comparison.verdict
