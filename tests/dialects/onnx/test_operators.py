"""What the standard's own cases leave out: early opsets, and attributes in combination."""

import itertools

import numpy as np
import pytest

import graphlab as gl
from tests.onnx_nodes import assert_agrees, floats, in_onnxruntime, levels, one_node, parse

X, F = floats(2, 3, 5, 7), np.float32
CHANNELS = [floats(3), floats(3) + 1, floats(3) / 2, abs(floats(3))]
REGIONS = [X, F([[0.2, 1, 6, 4], [3, 2, 3.4, 2.2], [-2, -2, 9, 9]]), [1, 0, 1]]
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]

EARLY = [
    *((f"Reduce{name}", (7, 11, 12), [abs(X)], {"axes": [1, 3], "keepdims": 0}) for name in REDUCTIONS),
    *((name, (7, 11, 13), [X], attrs) for name in ("Softmax", "LogSoftmax", "Hardmax") for attrs in ({}, {"axis": 2})),
    ("Squeeze", (7, 11), [floats(1, 3, 1)], {"axes": [2]}),
    ("Squeeze", (7, 13), [floats(1, 3, 1)], {}),
    ("Unsqueeze", (7, 11), [X], {"axes": [4, 0]}),
    ("Slice", (7, 9), [X], {"starts": [1, -3], "ends": [1000, -1], "axes": [1, 3]}),
    ("Slice", (7, 9), [X], {"starts": [1], "ends": [2]}),
    ("Slice", (10, 11), [X, [-100, 100], [-1000, -(2**63)], [2, 3], [-1, -2]], {}),
    ("Split", (7, 11), [X], {"axis": 2, "split": [1, 4]}, 2),
    ("Split", (7, 13), [X], {"axis": 1}, 3),
    ("Clip", (7, 10), [X], {"min": -0.5}),
    ("Clip", (11, 12), [X, None, F(0.5)], {}),
    ("Clip", (12,), [levels(np.int32, 9), np.int32(-3), np.int32(7)], {}),
    ("Pad", (7, 10), [X], {"pads": [0, 0, 1, 2, 0, 1, 0, -3], "value": 1.5}),
    ("Pad", (7, 10), [X], {"pads": [0, 0, 1, 2, 0, 0, 2, 3], "mode": "reflect"}),
    ("Pad", (11,), [X, [0, 0, 1, 2, 0, 1, 0, 3], F(2)], {}),
    ("TopK", (7, 9), [X], {"k": 2, "axis": 2}, 2),
    ("TopK", (11,), [levels(np.int64, 4, 9, reach=2), [5]], {"largest": 0}, 2),
    ("Dropout", (7, 10), [X], {"ratio": 0.3}),
    ("Scatter", (9, 10), [floats(3, 3), [[1, 0, 2]], floats(1, 3)], {}),
    ("BatchNormalization", (7, 9), [X, *CHANNELS], {"epsilon": 0.1}),
    ("BatchNormalization", (7, 8), [X, *[abs(floats(3, 5, 7))] * 4], {"spatial": 0}),
    ("Gemm", (7, 9), [floats(4, 3), floats(5, 4), floats(5)], {"transA": 1, "transB": 1, "alpha": 0.5, "beta": 2.0}),
    ("PRelu", (7, 9), [X, floats(3, 1, 1)], {}),
    ("Div", (7,), [[7, -7, 7, -7], [2, 2, -2, -2]], {}),
    ("MeanVarianceNormalization", (9, 13), [X], {}),
    ("LpNormalization", (7,), [X], {"p": 1, "axis": 1}),
    ("GlobalLpPool", (7,), [X], {"p": 3}),
    ("LRN", (7,), [X], {"size": 3, "alpha": 0.5}),
    ("OneHot", (9, 11), [[[0, 2], [5, 1]], np.int64(3), F([1, 4])], {"axis": 1}),
    ("NonZero", (9,), [X > 1], {}),
    ("Upsample", (7, 8), [X], {"scales": [1.0, 1.0, 2.0, 1.5]}),
    ("Upsample", (9,), [X, F([1, 1, 2, 1.5])], {"mode": "linear"}),
    ("Resize", (10,), [X, F([1, 1, 0.7, 1.5])], {}),
    ("Resize", (10,), [X, F([1, 1, 0.7, 1.5])], {"mode": "linear"}),
    ("Resize", (11,), [X, F([]), F([]), [2, 3, 9, 4]], {"coordinate_transformation_mode": "tf_half_pixel_for_nn"}),
    ("RoiAlign", (10, 16), REGIONS, {"output_height": 2, "output_width": 3}),
    ("RoiAlign", (10,), REGIONS, {"output_height": 2, "sampling_ratio": 2, "mode": "max", "spatial_scale": 0.5}),
    ("MaxRoiPool", (7,), [X, F([[1, 0.2, 1, 6, 4], [0, 3, 2, 3.4, 2.2]])], {"pooled_shape": [2, 3]}),
    ("ReverseSequence", (10,), [X, [3, 1]], {"batch_axis": 0, "time_axis": 1}),
    ("GridSample", (16,), [X, floats(2, 4, 3, 2)], {"mode": "bicubic", "padding_mode": "reflection"}),
    ("GridSample", (16,), [X, floats(2, 4, 3, 2)], {"mode": "bilinear", "padding_mode": "reflection"}),
    ("DFT", (17,), [floats(2, 6, 3, 1), np.int64(8)], {"onesided": 1}),
    ("GroupNormalization", (21,), [floats(2, 6, 5), floats(6), floats(6)], {"num_groups": 3}),
    ("DequantizeLinear", (10,), [levels(np.int8, 3, 4), F(0.1), np.int8(3)], {}),
    ("MatMulInteger", (10,), [np.full((2, 1100), 255, np.uint8), np.full((1100, 3), 253, np.uint8)], {}),
    ("ConvTranspose", (7, 11), [X, floats(3, 2, 3, 3)], {"strides": [2, 3], "pads": [1, 0, 2, 1], "group": 3}),
    ("ConvTranspose", (11,), [X, floats(3, 2, 3, 2)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("ConvTranspose", (11,), [X, floats(3, 2, 3, 3)], {"strides": [2, 2], "output_shape": [10, 12]}),
    ("Conv", (7, 11), [X, floats(4, 3, 2, 3), floats(4)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("MaxPool", (8, 12), [X], {"kernel_shape": [2, 3], "strides": [2, 2], "storage_order": 1}, 2),
]


@pytest.mark.parametrize("fed", [1, None], ids=["initializers", "inputs"])
@pytest.mark.parametrize("case", EARLY, ids=[case[0] for case in EARLY])
def test_each_opset_means_what_it_does_in_onnxruntime(case, fed):
    op, opsets, *node = case
    for opset in opsets:
        assert_agrees(*one_node(op, *node, opset=opset, fed=fed))


@pytest.mark.parametrize(
    "op, attrs", [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {})]
)
def test_pools_round_and_pad_as_in_onnxruntime(backend, op, attrs):
    for size, stride, pad, ceil_mode in itertools.product((2, 3), (1, 2, 3), (0, 1), (0, 1)):
        window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [pad] * 4, "ceil_mode": ceil_mode}
        assert_agrees(*one_node(op, [floats(1, 2, 6, 7)], attrs | window, opset=19))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
def test_resize_agrees_with_onnxruntime(mode, coordinates):
    attrs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": "floor"}
    assert_agrees(*one_node("Resize", [X, None, F([1, 1, 2, 0.6])], attrs))
    assert_agrees(*one_node("Resize", [X, None, None, [2, 3, 3, 23]], attrs))


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    "op, gates, attrs",
    [
        ("RNN", 1, {"clip": 0.7}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_stop_at_each_sequences_length(backend, op, gates, attrs, direction):
    ways = 1 + (direction == "bidirectional")
    arrays = [floats(5, 3, 2), floats(ways, gates * 4, 2), floats(ways, gates * 4, 4), floats(ways, gates * 8)]
    arrays += [np.int32([5, 2, 0]), floats(ways, 3, 4), *[floats(ways, 3, 4) / 2, floats(ways, 12)] * (op == "LSTM")]
    attrs = attrs | {"hidden_size": 4, "direction": direction}
    assert_agrees(*one_node(op, arrays, attrs, 2 + (op == "LSTM"), opset=7, fed=1))


def test_recurrent_activations_take_only_their_own_parameters():
    attrs = {"activations": ["HardSigmoid", "Tanh", "LeakyRelu"], "activation_alpha": [0.3, 0.1]}
    arrays = [floats(5, 3, 2), floats(1, 16, 2), floats(1, 16, 4)]
    assert_agrees(*one_node("LSTM", arrays, attrs | {"activation_beta": [0.4], "hidden_size": 4}, ["", "h"]))


def test_suppression_keeps_the_boxes_that_onnxruntime_keeps(rng):
    boxes, scores = rng.uniform(0, 9, (2, 60, 4)).astype(F), rng.uniform(size=(2, 3, 60)).astype(F)
    assert_agrees(*one_node("NonMaxSuppression", [boxes, scores, [20], F([0.3]), F([0.2])], fed=2))


def test_float16_stays_float16(backend):
    arrays = [X.astype(np.float16), floats(4, 3, 3, 3).astype(np.float16)]
    assert_agrees(*one_node("Conv", arrays, fed=1), tolerance=2e-2)


LARGE, ONES = (floats(2, 4, 40, 40) * 300).astype(np.float16), np.ones(4, np.float16)


@pytest.mark.parametrize(
    ("op", "arrays", "attrs"),
    [
        ("BatchNormalization", [LARGE, ONES, ONES, F([1] * 4), F([1e5] * 4)], {}),
        ("Gemm", [LARGE[0, 0], LARGE[0, 1]], {"alpha": 0.001}),
        ("GlobalLpPool", [LARGE], {}),
        ("LpNormalization", [LARGE], {}),
        ("Mean", [ONES * 4e4, ONES * 5e4], {}),
        ("MeanVarianceNormalization", [LARGE], {}),
        ("NegativeLogLikelihoodLoss", [abs(LARGE), np.zeros((2, 40, 40), np.int64)], {}),
    ],
)
def test_a_result_that_fits_in_float16_does_not_overflow_on_the_way(backend, op, arrays, attrs):
    widened = [array.astype(F) if array.dtype == np.float16 else array for array in arrays]
    (expected,), (y,) = in_onnxruntime(*one_node(op, widened, attrs)), gl.run(*one_node(op, arrays, attrs))
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, expected, rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("op", ["AveragePool", "QLinearAveragePool"])
def test_the_overhang_of_ceil_mode_counts_as_in_onnxruntime(backend, op):
    attrs = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1}
    x, mapping = np.full((1, 2, 6, 8), 180), [F(1), np.uint8(0)]
    arrays, domain = ([F(x)], "") if op == "AveragePool" else ([np.uint8(x), *mapping, *mapping], "com.microsoft")
    assert_agrees(*one_node(op, arrays, attrs, domain=domain, fed=1))


def test_a_long_float16_softmax_does_not_overflow():
    (y,) = gl.run(*one_node("Softmax", [np.zeros(2**17, np.float16)]))
    assert (y == 2.0**-17).all()


@pytest.mark.parametrize(
    "body",
    [
        "y = LogSoftmax(x)",
        "top = ReduceMax(x) s = Sub(x, top) e = Exp(s) total = ReduceSum(e) log = Log(total) y = Sub(s, log)",
    ],
)
def test_a_tiny_log_probability_is_not_rounded_to_zero(backend, body):
    (y,) = gl.run(parse(f"g (float[3] x) => (float[3] y) {{ {body} }}"), [[1, -19, -19]])
    assert y == pytest.approx([-2 * np.exp(-20), -20, -20], rel=1e-5, abs=0)


def test_cropping_more_than_there_is_eats_into_the_padding():
    assert gl.run(*one_node("Pad", [F([1, 2, 3]), [-4, 3], F(9)], fed=1))[0].tolist() == [9, 9]


def test_draws_follow_their_distributions():
    def draw(op, arrays, **attrs):
        return gl.run(*one_node(op, arrays, attrs | {"seed": 1.0}))[0]

    normal = draw("RandomNormal", [], shape=[20_000], mean=3.0, scale=2.0)
    uniform = draw("RandomUniformLike", [normal], low=2.0, high=4.0)
    assert (normal.mean(), normal.std()) == pytest.approx((3, 2), abs=0.05)
    assert (uniform.min(), uniform.mean(), uniform.max()) == pytest.approx((2, 3, 4), abs=0.02)
    assert draw("Bernoulli", [np.full(20_000, 0.2, F)]).mean() == pytest.approx(0.2, abs=0.01)
    classes = draw("Multinomial", [np.log(F([[1, 3, 6]]))], sample_size=20_000)
    assert np.bincount(classes[0]) / 20_000 == pytest.approx([0.1, 0.3, 0.6], abs=0.015)


@pytest.mark.parametrize("attrs, repeats", [({"seed": 3.0}, True), ({}, False)])
def test_only_a_seeded_draw_repeats(attrs, repeats):
    plan = gl.compile(one_node("RandomUniform", [], {"shape": [8], **attrs})[0])
    assert np.array_equal(plan({}), plan({})) == repeats


@pytest.mark.parametrize(
    "op, arrays, attrs, message",
    [
        ("Conv", [X, floats(4, 2, 3, 3)], {}, "3 channels != 2"),
        ("Reshape", [X, [4, -1]], {}, "cannot reshape"),
        ("Resize", [X, None, F([1, 1, 2, 2])], {"mode": "best"}, "mode cannot be 'best'"),
        ("TopK", [X, [9]], {}, "top 9"),
        ("Gather", [X, [7]], {}, "out of"),
    ],
)
def test_a_bad_node_is_named_with_its_fault(op, arrays, attrs, message):
    with pytest.raises(gl.GraphlabError, match=f"{op} '{op}_0': .*{message}"):
        gl.run(*one_node(op, arrays, attrs))


@pytest.mark.parametrize("fed", [1, None])
@pytest.mark.parametrize(
    ("op", "arrays"),
    [
        ("Clip", [np.float32([-np.inf, np.inf, 1]), np.float32(0)]),
        ("Clip", [np.float32([-np.inf, np.inf, 1]), None, np.float32(0)]),
        ("Pow", [np.float16([-1, -1]), np.array([2049, 2050])]),
        ("Pow", [np.float32([-1, -1]), np.array([2**24 + 1, 2])]),
    ],
)
def test_left_out_bounds_and_large_exponents(op, arrays, fed):
    assert_agrees(*one_node(op, arrays, fed=fed))


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
def test_resize_breaks_a_tie_as_it_is_asked_to(rounding):
    attrs = {"nearest_mode": rounding, "coordinate_transformation_mode": "asymmetric"}
    for old, new in [(old, new) for old in (13, 26, 38, 90) for new in (12, 44, 64, 100)]:
        (found,) = gl.run(*one_node("Resize", [np.arange(old, dtype="f4"), None, None, np.array([new])], attrs, fed=1))
        twice = 2 * old * np.arange(new) + new - (rounding == "round_prefer_floor")
        np.testing.assert_array_equal(found, np.minimum(twice // (2 * new), old - 1))
