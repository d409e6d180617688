"""Layers, losses and optimizer steps, against their definitions written out in NumPy."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import correlate2d
from scipy.special import softmax

from graphlab.ir.errors import InputError, ShapeError
from tests.mxnet_graphs import call, call_updating, gradient

CLOSE = {"rtol": 1e-4, "atol": 1e-5}
LAST, FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_convolution_is_correlation_in_either_layout(backend, normal, layout):
    x, w, b = normal(1, 2, 5, 6), normal(3, 2, 3, 2), normal(3)
    expected = [sum(correlate2d(x[0, c], w[f, c], "valid") for c in range(2))[::2] + b[f] for f in range(3)]
    into, back = (LAST, FIRST) if layout == "NHWC" else (range(4), range(4))
    attrs = {"kernel": (3, 2), "stride": (2, 1), "num_filter": 3, "layout": layout}
    assert_allclose(
        call("Convolution", x.transpose(into), w.transpose(into), b, **attrs).transpose(back)[0], expected, **CLOSE
    )


def test_deconvolution_is_the_adjoint_of_convolution(backend, normal):
    x, w, y = normal(1, 4, 8), normal(6, 2, 3), normal(1, 6, 4)
    attrs = {"kernel": 3, "stride": 2, "pad": 1, "num_group": 2, "no_bias": True}
    forward = call("Convolution", x, w, num_filter=6, **attrs)
    assert_allclose((call("Deconvolution", y, w, num_filter=4, adj=1, **attrs) * x).sum(), (forward * y).sum(), **CLOSE)


def test_a_weight_that_disagrees_with_the_attributes_is_named(normal):
    with pytest.raises(ShapeError, match=r"weight must be \(5, 4\), not \(3, 4\)"):
        call("FullyConnected", normal(2, 4), normal(3, 4), num_hidden=5, no_bias=True)


@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({}, [2, 4]),
        ({"pooling_convention": "full"}, [2, 4, 5]),
        ({"pooling_convention": "same", "kernel": 3}, [3, 5, 5]),
        ({"pooling_convention": "full", "pool_type": "avg"}, [1.5, 3.5, 5]),
        ({"pool_type": "avg", "pad": 1}, [0.5, 2.5, 4.5]),
        ({"pool_type": "avg", "pad": 1, "count_include_pad": False}, [1, 2.5, 4.5]),
        ({"pool_type": "sum", "global_pool": True}, [15]),
        ({"pool_type": "lp", "p_value": 2}, [5**0.5, 5]),
    ],
)
def test_pooling(backend, attrs, expected):
    attrs = {"kernel": 2, "stride": 2} | attrs
    assert_allclose(call("Pooling", [[[1, 2, 3, 4, 5]]], **attrs), [[expected]], **CLOSE)
    assert_allclose(call("Pooling", [[[1], [2], [3], [4], [5]]], layout="NWC", **attrs).ravel(), expected, **CLOSE)


def test_batch_norm_moves_its_averages_in_training(backend, normal):
    x, ones = normal(4, 5, 3), np.ones(3, np.float32)
    y, (mean, variance) = call_updating("BatchNorm", x, 2 * ones, ones, ones, ones, axis=-1, momentum=0.75)
    assert_allclose(y, (x - x.mean((0, 1))) / np.sqrt(x.var((0, 1)) + 1e-3) + 1, **CLOSE)
    assert_allclose(mean, 0.75 + 0.25 * x.mean((0, 1)), **CLOSE)
    assert_allclose(variance, 0.75 + 0.25 * x.var((0, 1)), **CLOSE)


def test_group_norm_has_parameters_for_each_group(backend, normal):
    x, gamma, beta = normal(2, 6, 3), normal(2), normal(2)
    groups = x.reshape(2, 2, 9)
    standard = (groups - groups.mean(2, keepdims=True)) / np.sqrt(groups.var(2, keepdims=True) + 1e-5)
    expected = (standard * gamma[:, None] + beta[:, None]).reshape(x.shape)
    assert_allclose(call("GroupNorm", x, gamma, beta, num_groups=2), expected, **CLOSE)


def test_softmax_of_no_elements_is_zeros():
    found = call("softmax", [[1, 2, 9], [1, 2, 3]], np.array([2, 0], np.int32), use_length=True)
    assert_allclose(found, [[*softmax([1, 2]), 0], [0, 0, 0]], **CLOSE)


def test_dropout_draws_only_in_training_and_shares_draws_along_axes():
    x = np.ones((400, 3), np.float32)
    dropped = call("Dropout", x, p=0.75, axes=1, training=True)
    assert (call("Dropout", x) == 1).all()
    assert set(dropped.sum(1)) == {0, 12}
    assert 0.15 < (dropped > 0).mean() < 0.35


def test_interleaved_attention_is_attention_for_each_head(backend, normal):
    packed = normal(5, 2, 3 * 3 * 4)
    q, k, v = packed.reshape(5, 2, 3, 3, 4).transpose(3, 1, 2, 0, 4)
    scores = call("_contrib_interleaved_matmul_selfatt_qk", packed, heads=3)
    assert_allclose(scores, (q @ k.mT / 2).reshape(6, 5, 5), **CLOSE)
    mixed = (scores.reshape(2, 3, 5, 5) @ v).transpose(2, 0, 1, 3).reshape(5, 2, 12)
    assert_allclose(call("_contrib_interleaved_matmul_selfatt_valatt", packed, scores, heads=3), mixed, **CLOSE)


def test_softmax_output_has_the_gradient_of_the_cross_entropy(normal):
    x = normal(3, 4)
    expected = (softmax(x, 1) - np.eye(4)[[2, 0, 1]]) * [[1], [0], [1]] / 2
    found = gradient("SoftmaxOutput", x, [2, 0, 1], use_ignore=True, ignore_label=0, normalization="valid")
    assert_allclose(found, expected, **CLOSE)


def test_an_output_layer_needs_its_label_only_for_its_gradient(normal):
    x = normal(3, 4)
    assert_allclose(call("SoftmaxOutput", x), softmax(x, 1), **CLOSE)
    with pytest.raises(InputError, match="needs a label"):
        gradient("SoftmaxOutput", x)


def test_regression_and_hinge_gradients():
    assert_allclose(gradient("MAERegressionOutput", [[1, 5]], [[2, 2]]), [[-0.5, 0.5]])
    assert_allclose(gradient("SVMOutput", [[0.5, -2, 0]], [0]), [[-1, 0, 2]])
    assert_allclose(gradient("MakeLoss", [[1, 0], [2, 0]], normalization="valid"), np.full((2, 2), 0.5))


@pytest.mark.parametrize(("blank", "label", "wanted"), [(0, [1, 1, 0], (1, 1)), (2, [0, 1, -1], (0, 1)), (0, [0], ())])
def test_ctc_loss_sums_over_every_alignment(normal, blank, label, wanted):
    scores = normal(5, 1, 3)

    def loss(x):
        chances = softmax(x[:4, 0].astype(float), 1)
        paths = itertools.product(range(3), repeat=4)
        spelled = [p for p in paths if tuple(c for c, _ in itertools.groupby(p) if c != blank) == wanted]
        return -np.log(sum(chances[range(4), path].prod() for path in spelled))

    attrs = {"use_data_lengths": True, "blank_label": "last" if blank else "first"}
    assert_allclose(call("ctc_loss", scores, [label], [4], **attrs), [loss(scores)], **CLOSE)
    step = normal(5, 1, 3).astype(float) * 1e-5
    slope = (gradient("ctc_loss", scores, [label], [4], **attrs) * step).sum()
    assert_allclose(slope, (loss(scores + step) - loss(scores - step)) / 2, rtol=1e-3)


def test_optimizer_steps_update_their_states():
    assert_allclose(call("sgd_update", [2], [10], lr=0.1, wd=0.5, clip_gradient=3), [1.6], **CLOSE)
    weight, (momentum,) = call_updating("sgd_mom_update", [2], [1], [4], lr=0.1, momentum=0.5)
    assert_allclose([weight, momentum], [[3.9], [1.9]], **CLOSE)
    weight, (mean, square) = call_updating("adam_update", [2], [4], [0], [0], lr=0.1, beta1=0.5, beta2=0.75)
    assert_allclose([weight, mean, square], [[1.9], [2], [4]], **CLOSE)


def test_the_instances_of_a_softmax_activation_sum_to_one_so_their_sum_has_no_gradient():
    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    assert_allclose(gradient("SoftmaxActivation", x), np.zeros_like(x), atol=1e-6)
