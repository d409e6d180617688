"""The ``com.microsoft`` operators, against the engine that defines them."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests.onnx_nodes import assert_agrees, floats, in_onnxruntime, levels, one_node

F, I32, U8 = np.float32, np.int32, np.uint8
X, MEMORY, VECTOR = floats(2, 5, 32), floats(2, 3, 32), floats(32)
PROJECTION = [X, floats(32, 96) / 4, floats(96)]
MASK = I32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
TABLES = [np.cos(floats(12, 8)), np.sin(floats(12, 8))]
HEADS, GROUPS = {"num_heads": 2}, {"num_heads": 4, "kv_num_heads": 2}
PROMPT = [floats(2, 5, 64), X, X[::-1], None, None, I32([4, 4]), I32(5)]
CACHE = floats(2, 2, 6, 16)
STEP = [floats(2, 1, 64), X[:, :1], X[:, 1:2], CACHE, CACHE / 2, I32([6, 6]), I32(7)]
IMAGE, OTHER, OUT = [levels(U8, 2, 3, 4, 4), F(0.1), U8(30)], [levels(U8, 3, 1, 4), F(0.05), U8(9)], [F(0.07), U8(99)]
A, B, SCALES = levels(U8, 5, 32), levels(np.int8, 32, 6), abs(floats(6)) / 50
PACKED, BLOCKS = levels(U8, 6, 2, 8, reach=256), floats(6, 2)
NBITS = {"K": 32, "N": 6, "block_size": 16, "bits": 4}
IDS = levels(I32, 2, 5, reach=1) + 1

CASES = [
    ("MultiHeadAttention", [MEMORY, X, X], {**HEADS, "unidirectional": 1}),
    ("MultiHeadAttention", [X, MEMORY, MEMORY], {**HEADS, "unidirectional": 1}),
    ("Gelu", [X]),
    ("Inverse", [floats(2, 3, 3) + 3 * np.eye(3, dtype=F)]),
    ("Trilu", [X], {"upper": 0}),
    ("GridSample", [CACHE, floats(2, 3, 3, 2)], {"mode": "bilinear"}),
    ("NhwcMaxPool", IMAGE[:1], {"kernel_shape": [2, 2], "strides": [2, 1], "ceil_mode": 1}),
    ("QLinearConv", [*IMAGE, levels(np.int8, 5, 4, 2, 2), F(0.002), np.int8(0), *OUT], {"channels_last": 1}),
    ("BiasGelu", [X, VECTOR]),
    ("FastGelu", [X, VECTOR]),
    ("QuickGelu", [X], {"alpha": 1.2}),
    ("FusedMatMul", [X, MEMORY], {"transB": 1, "alpha": 0.5}),
    ("FusedMatMul", [floats(4, 2, 3), floats(4, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
    ("FusedGemm", [X[0], floats(32, 6), floats(6)], {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    ("FusedConv", [floats(1, 3, 5, 5), floats(2, 3, 3, 3), floats(2), floats(1, 2, 3, 3)], {"activation": "Relu"}),
    ("FusedConv", [floats(1, 3, 5, 5), floats(2, 3, 3, 3)], {"activation": "Clip", "activation_params": [0.0, 2.0]}),
    ("SkipLayerNormalization", [X, X[::-1], VECTOR, VECTOR / 2, VECTOR / 3], {"epsilon": 0.1}, ["y", "", "", "sum"]),
    ("SkipSimplifiedLayerNormalization", [X, X[:1], VECTOR], {"epsilon": 0.1}, ["y", "", "", "sum"]),
    ("EmbedLayerNormalization", [IDS + 2, IDS, *(floats(n, 32) for n in (9, 7, 2)), VECTOR, VECTOR, MASK], {}, 3),
    ("Attention", PROJECTION, HEADS),
    ("Attention", [*PROJECTION, MASK], HEADS | {"scale": 0.1}),
    ("Attention", [*PROJECTION, I32([3, 5])], HEADS),
    ("Attention", [*PROJECTION, I32([3, 5, 1, 2])], HEADS),
    ("Attention", [*PROJECTION, None, None, floats(1, 2, 5, 5)], HEADS | {"qkv_hidden_sizes": [24, 24, 48]}),
    ("Attention", [*PROJECTION, None, floats(2, 2, 2, 3, 16)], HEADS | {"unidirectional": 1}, 2),
    ("MultiHeadAttention", [X, MEMORY, MEMORY / 2, floats(96), MASK[:, 1:4]], HEADS),
    ("MultiHeadAttention", [X, X / 2, X / 3], HEADS | {"unidirectional": 1}),
    ("MultiHeadAttention", [X, CACHE, CACHE / 2, None, None, floats(2, 1, 5, 6)], HEADS),
    ("MultiHeadAttention", [X[:, :1], X[:, 1:2], X[:, 2:3], None, None, None, CACHE, CACHE / 2], HEADS, 3),
    ("RotaryEmbedding", [X, [3], *TABLES]),
    ("RotaryEmbedding", [CACHE, [[0, 1, 2, 3, 4, 5], [5, 3, 9, 2, 2, 0]], *TABLES], {"interleaved": 1}),
    ("RotaryEmbedding", [X, [0], *TABLES], {"num_heads": 1, "rotary_embedding_dim": 16}),
    ("GroupQueryAttention", PROMPT, GROUPS, 3),
    ("GroupQueryAttention", [floats(2, 5, 128), None, None, *PROMPT[3:], *TABLES], GROUPS | {"do_rotary": 1}, 3),
    ("GroupQueryAttention", PROMPT, GROUPS | {"local_window_size": 2, "softcap": 1.5}, 3),
    ("GroupQueryAttention", [*STEP, *TABLES], GROUPS | {"do_rotary": 1, "rotary_interleaved": 1}, 3),
    ("GroupQueryAttention", [*STEP[:5], I32([3, 6]), I32(7)], GROUPS | {"smooth_softmax": 1}, ["y", "k", "v"]),
    ("GroupQueryAttention", [*STEP, None, None, None, floats(2, 1, 1, 7), floats(4)], GROUPS, 3),
    ("MatMulNBits", [X, PACKED, BLOCKS], NBITS),
    ("MatMulNBits", [X, PACKED, BLOCKS, levels(U8, 6, 1, reach=256), None, floats(6)], NBITS),
    ("MatMulNBits", [X[..., :20], PACKED, BLOCKS, BLOCKS + 7], NBITS | {"K": 20}),
    ("GatherBlockQuantized", [PACKED.reshape(6, 16), [[5, 0], [2, 2]], BLOCKS], {"block_size": 16}),
    ("GatherBlockQuantized", [PACKED.reshape(6, 16), [4], BLOCKS, levels(U8, 6, 1, reach=256)], {"block_size": 16}),
    (
        "QEmbedLayerNormalization",
        [IDS + 2, IDS, *(levels(U8, n, 32) for n in (9, 7, 2)), A[0], A[1], MASK, *SCALES[:5], *U8([9, 8, 7, 6, 5])],
        {},
        2,
    ),
    ("DynamicQuantizeMatMul", [X, B, SCALES, None, floats(6)]),
    ("MatMulIntegerToFloat", [A, B, F(0.1), SCALES, U8(7), levels(np.int8, 6, reach=3), floats(6)]),
    ("QAttention", [A[None], levels(np.int8, 32, 96), floats(96), F(0.02), F(0.01), MASK[:1], U8(30)], HEADS),
    ("QGemm", [A, F(0.1), U8(7), B.T, SCALES, np.zeros(6, np.int8), levels(I32, 6)], {"transB": 1, "alpha": 0.5}),
]
QUANTIZED = [
    ("QGemm", [A, F(0.01), U8(7), B, F(0.01), np.int8(0), levels(I32, 6), *OUT]),
    ("QLinearAdd", [*IMAGE, *OTHER, *OUT]),
    ("QLinearMul", [*IMAGE, *OTHER, *OUT]),
    ("QLinearSigmoid", [*IMAGE, *OUT]),
    ("QLinearLeakyRelu", [*IMAGE, *OUT], {"alpha": 0.3}),
    ("QLinearGlobalAveragePool", [*IMAGE, *OUT], {"channels_last": 1}),
    ("QLinearAveragePool", [*IMAGE, *OUT], {"kernel_shape": [2, 2]}),
    ("QLinearSoftmax", [*IMAGE, F(1 / 256), U8(0)], {"axis": 1, "opset": 13}),
    ("QLinearSoftmax", [*IMAGE, F(1 / 256), U8(0)], {"axis": 2, "opset": 11}),
    ("QLinearConcat", [*OUT, *IMAGE, IMAGE[0], *OTHER[1:]], {"axis": 1}),
    ("QLinearWhere", [IMAGE[0] > 20, *IMAGE, *OTHER, *OUT]),
]


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_floats_agree_with_onnxruntime(backend, case):
    assert_agrees(*one_node(*case, domain="com.microsoft", fed=1))


@pytest.mark.parametrize("case", QUANTIZED, ids=[case[0] for case in QUANTIZED])
def test_quantized_results_are_within_one_level_of_onnxruntimes(backend, case):
    assert_agrees(*one_node(*case, domain="com.microsoft", fed=1), tolerance=1)


@pytest.mark.parametrize(("depth", "zeros"), [(32, None), (20, levels(U8, 6, 1, reach=256)), (32, BLOCKS + 7)])
def test_accuracy_level_4_rounds_activations_where_onnxruntime_does(backend, depth, zeros):
    x = X[..., :depth] * np.where(np.arange(depth) == 3, F(50), F(1))
    x[0, 0] = 0
    attrs = NBITS | {"K": depth, "accuracy_level": 4}
    assert_agrees(*one_node("MatMulNBits", [x, PACKED, BLOCKS, zeros], attrs, domain="com.microsoft", fed=1))


def test_a_quantized_lstm_is_near_onnxruntimes():
    arrays = [floats(4, 2, 3), levels(np.int8, 1, 3, 20), levels(np.int8, 1, 5, 20), *[None] * 5]
    arrays += [F([0.01]), np.int8([0]), abs(floats(1, 20)) / 100, np.zeros((1, 20), np.int8)]
    model = one_node("DynamicQuantizeLSTM", arrays, {"hidden_size": 5}, 3, domain="com.microsoft", fed=1)
    assert_agrees(*model, tolerance=0.01)


def test_an_attribute_called_opset_survives_saving(tmp_path):
    attrs = {"axis": 2, "opset": 11}
    model, inputs = one_node("QLinearSoftmax", [*IMAGE, F(1 / 256), U8(0)], attrs, domain="com.microsoft", fed=1)
    gl.load(model).save(tmp_path / "m.onnx")
    np.testing.assert_array_equal(in_onnxruntime(onnx.load(tmp_path / "m.onnx"), inputs), in_onnxruntime(model, inputs))


def test_the_simplified_norm_lives_in_the_standards_domain():
    assert_agrees(*one_node("SimplifiedLayerNormalization", [X, VECTOR], {"epsilon": 0.1}))


def test_a_feature_that_is_missing_is_named():
    model, inputs = one_node("Attention", PROJECTION, HEADS | {"do_rotary": 1}, domain="com.microsoft")
    with pytest.raises(gl.GraphlabError, match="does not run it with do_rotary"):
        gl.run(model, inputs)


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights_agree_with_onnxruntime(kind):
    """Without ``transB``, its CPU kernel does not follow its specification. So it is asked only for the weight."""

    def product(x, **attrs):
        attrs |= {"K": 19, "N": 7, "block_size": 16, "quant_type": kind}
        return one_node("MatMulBnb4", [x, levels(U8, 67, reach=256), abs(floats(9))], attrs, domain="com.microsoft")

    assert_agrees(*product(floats(2, 3, 19)), tolerance=1e-6)
    weight = in_onnxruntime(*product(np.eye(19, dtype=F)))[0].T
    np.testing.assert_allclose(gl.run(*product(floats(3, 7), transB=0))[0], floats(3, 7) @ weight, atol=1e-6)


@pytest.mark.parametrize("arrays", [PROMPT, STEP], ids=["prompt", "step"])
def test_the_norms_of_queries_and_keys_come_before_their_rotation(arrays):
    """onnxruntime has them only on a GPU, so it is given heads that its own norm has been through."""

    def normalized(x, weight, epsilon):
        norm = one_node("SimplifiedLayerNormalization", [x.reshape(-1, 16), weight], {"epsilon": epsilon})
        return in_onnxruntime(*norm)[0].reshape(x.shape)

    def attention(arrays, **attrs):
        return one_node("GroupQueryAttention", arrays, GROUPS | {"do_rotary": 1} | attrs, 3, domain="com.microsoft")

    weights = VECTOR[:16], VECTOR[16:]
    found = gl.run(*attention([*arrays, *TABLES, *[None] * 5, *weights], qk_norm_epsilon=0.1, k_norm_epsilon=0.3))
    expected = in_onnxruntime(*attention([*map(normalized, arrays, weights, (0.1, 0.3)), *arrays[2:], *TABLES]))
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
