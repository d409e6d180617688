"""Comparison and quantization on trained models."""

import numpy as np
import pytest

import graphlab as gl
from benchmarks import models
from graphlab.passes.int8.calibration import METHODS

pytestmark = pytest.mark.models


@pytest.fixture(scope="module")
def minilm():
    pytest.importorskip("huggingface_hub")
    return gl.load(models.minilm())


@pytest.fixture(scope="module")
def module():
    pytest.importorskip("transformers")
    return models.torch_resnet50()


@pytest.fixture(scope="module")
def photographs():
    skimage = pytest.importorskip("skimage")

    def prepare(image):
        image = np.dstack([image] * 3) if image.ndim == 2 else image
        margin = (image.shape[1] - image.shape[0]) // 2
        image = skimage.transform.resize(image[:, margin : margin + image.shape[0]], (224, 224))
        return np.moveaxis((image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225], -1, 0)[None].astype("f")

    return [[prepare(image())] for image in (skimage.data.chelsea, skimage.data.coffee, skimage.data.camera)]


@pytest.fixture(scope="module")
def resnet(module, photographs):
    return gl.trace(module, *photographs[0])


def centred_logits(graph, batches):
    logits = np.concatenate([outputs[0] for outputs in gl.sweep(gl.run, gl.compile(graph), batches)])
    logits -= logits.mean(1, keepdims=True)
    return logits / np.linalg.norm(logits, axis=1, keepdims=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("weight_bits", [7, 8])
def test_resnet_in_int8_keeps_its_answers(resnet, photographs, method, weight_bits):
    int8 = gl.quantize(resnet, photographs, method, weight_bits=weight_bits)
    expected, found = centred_logits(resnet, photographs), centred_logits(int8, photographs)
    assert int8.notes[0].startswith("54 of 54 ")
    assert (found.argmax(1) == expected.argmax(1)).all()
    assert (found * expected).sum(1).min() > 0.85


def test_excluding_resnets_top_culprits_recovers_accuracy(resnet, photographs):
    def quantized(exclude=()):  # By default the weights' bits would follow the processor.
        return gl.quantize(resnet, photographs, exclude=exclude, weight_bits=8)

    def error(exclude):
        return np.linalg.norm(centred_logits(quantized(exclude), photographs) - expected)

    expected = centred_logits(resnet, photographs)
    culprits = gl.compare(resnet, photographs[0], against=quantized()).culprits
    assert error(culprits[:10]) < 0.6 * min(error([]), error(culprits[-10:]))


def test_excluding_minilms_top_culprits_recovers_accuracy(minilm):
    def error(exclude):
        return np.linalg.norm(gl.run(gl.quantize(minilm, [inputs], exclude=exclude), inputs)[0] - expected)

    inputs = models.tokens(2, 16)
    expected = gl.run(minilm, inputs)[0]
    culprits = gl.compare(minilm, inputs, against=gl.quantize(minilm, [inputs])).culprits
    assert error(culprits[:6]) < 0.7 * min(error([]), error(culprits[-6:]))


@pytest.mark.parametrize("engine", ["onednn", "onnxruntime"])
def test_honest_engines_have_no_culprit(engine, minilm, resnet, photographs):
    assert gl.compare(minilm, models.tokens(2, 16), against=engine).ok
    assert gl.compare(resnet, against=engine).ok
    assert gl.compare(gl.quantize(resnet, photographs, weight_bits=7), against=engine).ok


def test_resnet_agrees_with_eager_pytorch_module_by_module(resnet, module):
    comparison = gl.compare(resnet, against=module)
    assert comparison.ok
    assert {row.node for row in comparison.rows} >= set(resnet.find(op="Conv"))


def test_one_altered_weight_in_minilm_is_the_one_culprit(backend, minilm):
    node = minilm.node("/encoder/layer.3/intermediate/dense/MatMul")
    weight = minilm.params[node.inputs[1].name].copy()
    weight[17, 300] += 0.1
    comparison = gl.compare(minilm, models.tokens(1, 16), against=minilm.replace(node.inputs[1].name, weight))
    assert [row.node for row in comparison.culprits] == [node]


def test_onnxruntime_fuses_minilms_layer_norms(minilm):
    partition = gl.partition(minilm, models.tokens(1, 16), backend="onnxruntime")
    norms = [subgraph for subgraph in partition.subgraphs if "LayerNormalization" in subgraph.kernel]
    assert len(norms) == 13
    assert all(sum(node.op == "ReduceMean" for node in norm.nodes) == 2 for norm in norms)
