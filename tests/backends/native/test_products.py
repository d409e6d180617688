import tracemalloc

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphlab as gl
from graphlab.ops import core
from tests.backends.native.widths import any_width, run_generated  # noqa: F401
from tests.core_graphs import graph_of
from tests.onnx_nodes import floats, in_onnxruntime, one_node

pytestmark = pytest.mark.usefixtures("any_width")


def assert_product(found, x, weights):
    np.testing.assert_allclose(found, x.astype(float) @ weights.astype(float), atol=1e-5 * np.abs(found).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("rows", [1, 13])
def test_float_weights_are_read_as_they_are_stored(dtype, is_transposed, rows):
    x, weights = floats(rows, 600 if is_transposed else 603), floats(600 if is_transposed else 603, 77).astype(dtype)

    def function(x):
        stored = core.constant(np.ascontiguousarray(weights.T)).T if is_transposed else core.constant(weights)
        return x @ stored.astype(np.float32)

    found, kernels = run_generated(graph_of(function, x), x)
    assert_product(found, x, weights)
    assert kernels == [f"{'' if dtype == np.float32 else np.dtype(dtype).name} matmul (generated)".lstrip()]


@pytest.mark.parametrize("rows", [3, 7, 9, 601])
def test_every_row_of_a_batch_is_multiplied(rows):
    x, weights = floats(20, rows), floats(20, 50).astype(np.float16)
    found, _ = run_generated(graph_of(lambda x: x.T @ core.constant(weights).astype(np.float32), x), x)
    assert_product(found, x.T, weights)


def test_weights_that_were_rounded_on_the_way_stay_rounded():
    x, weights = floats(1, 8), floats(8, 32)
    graph = graph_of(lambda x: x @ core.constant(weights).astype(np.float16).astype(np.float32), x)
    assert_product(run_generated(graph, x)[0], x, weights.astype(np.float16))


def test_a_chain_with_a_reshape_stays_one_step():
    x, weights, bias, skip = floats(2, 40), floats(40, 64), floats(64), floats(2, 4, 16)
    graph = graph_of(lambda x, w, b, s: s + core.relu(x @ w + b).reshape(s.shape), x, weights, bias, skip)
    found, kernels = run_generated(graph, x, weights, bias, skip)
    np.testing.assert_allclose(found, skip + np.maximum(x @ weights + bias, 0).reshape(skip.shape), atol=1e-5)
    assert kernels == ["matmul+add+relu+reshape+add (generated)"]


@pytest.mark.parametrize(("depth", "columns"), [(40, 64), (1100, 64), (1100, 70)])
def test_sums_after_a_product_are_rounded_as_steps_of_their_own(depth, columns):
    x, weights, bias = floats(2, 7, depth), floats(depth, columns), floats(columns) * 1000
    wide, column = floats(2, 7, columns + 3), floats(7, 1)
    product, _ = run_generated(graph_of(lambda x: x @ core.constant(weights), x), x)
    for add in (
        lambda y, bias, wide, column: wide[..., 3:] + (y + bias) + bias,
        lambda y, bias, wide, column: y + wide[0, :, 3:] + bias + column,
        lambda y, bias, wide, column: y + column + bias + wide[..., 3:],
    ):
        given = x, bias, wide, column
        graph = graph_of(lambda x, *rest, add=add: add(x @ core.constant(weights), *rest), *given)
        np.testing.assert_array_equal(run_generated(graph, *given)[0], add(product, *given[1:]))


def packed(levels, bits):
    fields = np.pad(levels, [(0, 0), (0, -levels.shape[1] % (8 // bits))]).reshape(len(levels), -1, 8 // bits)
    return (fields << np.arange(0, 8, bits)).sum(-1).astype(np.uint8)


def low_bit_model(x, columns, bits, block, zeros=None):
    """And its weights, by the operator's definition."""
    random, depth = np.random.default_rng(0), x.shape[-1]
    blocks = -(-depth // block)
    levels, scales = random.integers(0, 1 << bits, (columns, blocks * block)), floats(columns, blocks).astype(x.dtype)
    points = random.integers(0, 1 << bits, scales.shape) if zeros else np.full(scales.shape, 1 << bits - 1)
    points = (points + 0.3).astype(x.dtype) if zeros == "float" else points
    given = [] if zeros is None else [points if zeros == "float" else packed(points, bits)]
    arrays = [x, packed(levels, bits).reshape(columns, blocks, -1), scales, *given]
    attrs = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    weights = (levels - points.astype(float).repeat(block, 1)) * scales.repeat(block, 1)
    return one_node("MatMulNBits", arrays, attrs, domain="com.microsoft", fed=1)[0], weights.T[:depth]


@pytest.mark.parametrize(
    ("rows", "depth", "bits", "block", "zeros"),
    [
        (1, 320, 4, 32, None),
        (9, 320, 4, 32, None),
        (2, 96, 4, 16, "packed"),
        (1, 40, 4, 16, "packed"),
        (1, 320, 8, 128, "packed"),
        (1, 128, 2, 32, "float"),
    ],
)
def test_low_bit_weights_stay_packed(rows, depth, bits, block, zeros):
    x = floats(rows, depth)
    model, weights = low_bit_model(x, 45, bits, block, zeros)
    found, kernels = run_generated(gl.load(model), x)
    assert_product(found, x, weights)
    assert kernels == [f"{bits}-bit matmul (generated)"]


def test_low_bit_weights_serve_float16():
    x = floats(1, 64).astype(np.float16)
    model, weights = low_bit_model(x, 32, 4, 32)
    found, kernels = run_generated(gl.load(model), x)
    np.testing.assert_allclose(found, x @ weights, rtol=1e-3, atol=1e-3)
    assert "4-bit matmul (generated)" in kernels


@pytest.mark.parametrize("bits", [4, 8])
def test_a_product_with_small_weights_does_not_overflow_on_the_way(bits):
    x, levels = np.zeros((1, 32), np.float32), np.full((32, 1, 4 * bits), 255, np.uint8)
    x[0, 5] = 3e38
    arrays, attrs = [x, levels, np.full(32, 2.0**-10, np.float32)], {"K": 32, "N": 32, "bits": bits, "block_size": 32}
    model = one_node("MatMulNBits", arrays, attrs, domain="com.microsoft", fed=1)[0]
    np.testing.assert_allclose(run_generated(gl.load(model), x)[0], 3e38 * (2 ** (bits - 1) - 1) / 1024, rtol=1e-6)


def test_a_weight_of_zero_cancels_a_huge_input_and_spoils_an_infinite_one():
    x = floats(2, 32)
    x[:, 5] = 1e30, np.inf
    model, weights = low_bit_model(x, 64, 4, 32)
    with np.errstate(invalid="ignore"):
        expected = x @ weights
    assert np.isnan(expected).any()
    np.testing.assert_allclose(run_generated(gl.load(model), x)[0], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("dtype", "scale_shape", "attrs", "is_transposed"),
    [
        (np.int8, (), {}, False),
        (np.uint8, (40,), {"axis": 1}, False),
        (np.int8, (40,), {"axis": 0}, True),
        (np.uint8, (3, 40), {"axis": 0, "block_size": 48}, False),
        (ml_dtypes.int4, (40, 4), {"axis": 1, "block_size": 32}, True),
        (ml_dtypes.uint4, (4, 40), {"axis": 0, "block_size": 32}, False),
    ],
)
def test_dequantized_weights_stay_in_their_bits(dtype, scale_shape, attrs, is_transposed):
    random, limits, x = np.random.default_rng(0), ml_dtypes.iinfo(dtype), floats(5, 101)
    levels, zeros = (
        np.asarray(random.integers(limits.min, limits.max + 1, shape)).astype(dtype)
        for shape in ((40, 101) if is_transposed else (101, 40), scale_shape)
    )
    model, _ = one_node("DequantizeLinear", [levels, floats(*scale_shape), zeros], attrs, opset=21, fed=0)
    (weights,) = in_onnxruntime(model, {})
    model.graph.input.append(helper.make_tensor_value_info("x", 1, x.shape))
    model.graph.node.append(helper.make_node("Gemm", ["x", "y0"], ["y"], transB=int(is_transposed)))
    model.graph.output[0].name = "y"
    found, kernels = run_generated(gl.load(model), x)
    assert_product(found, x, weights.T if is_transposed else weights)
    assert kernels == [f"{limits.bits}-bit matmul (generated)"]


def peak_bytes(model, inputs):
    graph = gl.load(model)
    gl.run(gl.load(model), inputs)
    tracemalloc.start()
    try:
        return gl.run(graph, inputs), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_prompt_makes_no_float_copy_of_low_bit_weights():
    x = floats(20, 1024)
    assert peak_bytes(low_bit_model(x, 1024, 4, 32)[0], {"x0": x})[1] < 1024 * 1024


def test_only_the_gathered_rows_of_a_low_bit_table_become_floats():
    table = np.random.default_rng(0).integers(0, 256, (4096, 128), np.uint8)
    arrays = [table, np.array([[5, -1, 77]]), floats(4096, 8), table[:, :4].copy()]
    model, inputs = one_node("GatherBlockQuantized", arrays, {"block_size": 32}, domain="com.microsoft", fed=2)
    model.graph.initializer.append(numpy_helper.from_array(inputs.pop("x0"), "x0"))
    del model.graph.input[0]
    (found,), peak = peak_bytes(model, inputs)
    np.testing.assert_allclose(found, in_onnxruntime(model, inputs)[0], rtol=1e-6)
    assert peak < table.nbytes


def test_packed_weights_and_grouped_heads_can_be_exported(tmp_path):
    def function(x):
        levels, scales = np.arange(96, dtype=np.uint8).reshape(6, 2, 8), floats(6, 2) / 9
        weights = core.dequantize_packed(*map(core.constant, (levels, scales, np.uint8(8))), 4)
        heads = x @ weights.T
        return core.attention(heads, heads[:2], heads[2:], None, 0.1, allowed=x[..., :3] > 0, clears_nan=True)

    x = floats(4, 3, 32)
    graph_of(function, x).save(tmp_path / "model.onnx")
    (expected,) = in_onnxruntime(onnx.load(tmp_path / "model.onnx"), {"x0": x})
    np.testing.assert_allclose(gl.run(graph_of(function, x), [x])[0], expected, atol=1e-4)
