"""Mixtures of experts against onnxruntime, and against NumPy in the forms that it runs only on a GPU."""

import numpy as np
import pytest
from scipy.special import expit, softmax

import graphlab as gl
from tests.onnx_nodes import assert_agrees, floats, levels, one_node

X, LOGITS = floats(2, 3, 32), floats(6, 5)
UP, GATED, DOWN, BIAS = floats(5, 64, 32) / 6, floats(5, 128, 32) / 6, floats(5, 32, 64) / 8, floats(5, 32)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
CLAMPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.8}


def node(op, arrays, attrs):
    return one_node(op, arrays, attrs, domain="com.microsoft", fed=2)


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize(
    "attrs", [*({"activation_type": name, "k": 2} for name in ("relu", "gelu", "silu", "identity")), SWIGLU, CLAMPED]
)
def test_a_mixture_agrees_with_onnxruntime(attrs, normalize):
    up = GATED if "swiglu_fusion" in attrs else UP
    arrays = [X, LOGITS, up, up[..., 0], DOWN, BIAS]
    assert_agrees(*node("MoE", arrays, attrs | {"normalize_routing_weights": normalize}))


@pytest.mark.parametrize("logits", [LOGITS[:1], np.zeros((1, 5), np.float32)], ids=["distinct", "tied"])
def test_one_token_goes_to_the_same_experts(logits):
    assert_agrees(*node("MoE", [X[0, :1], logits, UP, None, DOWN], {"k": 2, "activation_type": "relu"}))


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("has_shares", [False, True])
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(4, 0), (8, 0), (4, 16), (2, 16)])
def test_a_quantized_mixture_agrees_with_onnxruntime(bits, block, has_zeros, has_shares, normalize):
    arrays, zeros = [X, LOGITS], []
    for rows, columns in (128, 32), (32, 64):
        scales = abs(floats(5, rows, columns // block) if block else floats(5, rows)) / 2 ** (bits + 1)
        arrays += [levels(np.uint8, 5, rows, columns * bits // 8, reach=256), scales, floats(5, rows)]
        zeros.append(levels(np.uint8, *scales.shape[:-1], -(-scales.shape[-1] * bits // 8), reach=256))
    arrays += [None] * 3 + (zeros if has_zeros else [None] * 2) + [None, abs(LOGITS[::-1]) if has_shares else None]
    attrs = CLAMPED | {"expert_weight_bits": bits, "normalize_routing_weights": normalize}
    assert_agrees(*node("QMoE", arrays, attrs | ({"block_size": block} if block else {})))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("bits", "block", "level"), [(4, 16, 4), (4, 32, 4), (4, 32, 1), (4, 0, 4), (2, 16, 4), (8, 32, 0), (8, 16, 4)]
)
def test_data_is_rounded_to_int8_where_onnxruntime_rounds_it(bits, block, level, has_zeros):
    """Beside one large channel, which the weights ignore, the others round to zero."""
    pytest.importorskip("onnxruntime", minversion="1.32", reason="QMoE has no accuracy_level before that")
    x, arrays, zeros = np.where(np.arange(32) % 16, X, 1e4).astype(np.float32), [], []
    for rows, columns in (128, 32), (32, 64):
        scales = np.full((5, rows, columns // block) if block else (5, rows), 2.0 ** -(bits + 1), np.float32)
        middle = sum(1 << bits - 1 << shift for shift in range(0, 8, bits))
        packed = levels(np.uint8, 5, rows, columns * bits // 8, reach=256)
        packed[..., :: 2 * bits] = middle
        arrays += [packed, scales, floats(5, rows)]
        zeros.append(np.full((*scales.shape[:-1], -(-scales.shape[-1] * bits // 8)), middle, np.uint8))
    attrs = SWIGLU | {"expert_weight_bits": bits, "accuracy_level": level} | ({"block_size": block} if block else {})
    assert_agrees(*node("QMoE", [x, LOGITS, *arrays, *[None] * 3, *zeros * has_zeros], attrs), tolerance=0.02)


@pytest.mark.parametrize(
    ("weights", "attrs"),
    [
        ([GATED[:, :64], None, DOWN, None, GATED[:, 64:]], {"activation_type": "silu"}),
        ([GATED[:, :64], None, DOWN, None, GATED[:, 64:]], {"activation_type": "swiglu"}),
        ([GATED, None, DOWN], {"activation_type": "swiglu", "swiglu_fusion": 2}),
    ],
)
def test_a_gate_may_be_a_projection_of_its_own_or_the_first_half_of_one(weights, attrs):
    expected = []
    for token, shares in zip(X.reshape(6, 32), softmax(LOGITS, 1), strict=True):
        best = shares.argmax()
        gate, linear = np.split(GATED[best] @ token, 2)
        expected.append(shares[best] * DOWN[best] @ (gate * expit(gate) * linear))
    found = gl.run(*node("MoE", [X, LOGITS, *weights], attrs))[0]
    np.testing.assert_allclose(found.reshape(6, 32), expected, atol=1e-5)


def test_an_expert_that_a_token_did_not_choose_cannot_spoil_it():
    down, logits = DOWN.copy(), np.eye(5, dtype=np.float32)[[0, 1, 1, 1, 1, 1]]
    down[0] = np.inf
    found = gl.run(*node("MoE", [X, logits, UP, None, down], {}))[0]
    assert np.isfinite(found).all(-1).ravel().tolist() == [False] + [True] * 5


@pytest.mark.parametrize(("attrs", "message"), [({"use_sparse_mixer": 1}, "sparse_mixer"), ({"k": 6}, "6 of 5")])
def test_what_cannot_be_routed_is_refused(attrs, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.run(*node("MoE", [X, LOGITS, UP, None, DOWN], attrs))
