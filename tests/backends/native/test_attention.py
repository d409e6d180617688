import numpy as np
import pytest

import graphlab as gl
from graphlab.ops import core
from tests.backends.native.widths import any_width, run_generated  # noqa: F401
from tests.core_graphs import evaluate, graph_of
from tests.onnx_nodes import floats, in_onnxruntime, one_node, parse

pytestmark = pytest.mark.usefixtures("any_width")
WHOLE = "attention (generated)"


def as_exported(q, k, v, allowed):
    """PyTorch's ``scaled_dot_product_attention``, after the repeat of a model with grouped heads."""
    k, v = (core.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    keys = k.reshape(-1, k.shape[2:]).mT.reshape(k.mT.shape)
    weights = core.softmax((q * 0.4) @ (keys * 0.4) + core.where(allowed, 0, core.constant(-np.inf, np.float32)))
    return core.where(core.isnan(weights), 0, weights) @ v


def with_fill(q, k, v, allowed):
    k, v = (core.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
    return core.softmax(core.where(allowed, q @ k.mT / 6, -np.inf)) @ v


def operands(queries, keys, features=32, value_features=32):
    allowed = np.tri(queries, keys, keys - queries, dtype=bool) & (floats(2, 1, 1, keys) > -1)
    allowed[..., 0] = True
    shapes = (2, 6, queries, features), (2, 2, keys, features), (2, 2, keys, value_features)
    q, k, v = map(floats, *zip(*shapes, strict=True))
    return q, k, v[:, ::-1].copy(), allowed


def check(function, *arrays):
    found, kernels = run_generated(graph_of(function, *arrays), *arrays)
    np.testing.assert_allclose(found, evaluate(function, *arrays, backend="numpy")[0], rtol=1e-4, atol=1e-5)
    assert [name for name in kernels if name != "where (generated)"] == [WHOLE]
    return found


@pytest.mark.parametrize("spelling", [as_exported, with_fill])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 70), (5, 33, 7, 19), (50, 131, 64, 40)])
def test_grouped_heads_are_one_step(spelling, sizes):
    assert np.isfinite(check(spelling, *operands(*sizes))).all()


@pytest.mark.parametrize("spelling", [as_exported, with_fill])
@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("spoilt", [0, 1, 2], ids=["query", "key", "value"])
def test_nans_are_in_numpys_places(spelling, number, spoilt):
    *arrays, allowed = operands(4, 21)
    arrays[spoilt][0, 1, -1, 3] = number
    allowed[1, 0, 2] = False
    masked_row = check(spelling, *arrays, allowed)[1, :, 2]
    assert (masked_row == 0).all() if spelling is as_exported else np.isnan(masked_row).all()


def test_a_position_bias_is_added_before_the_mask():
    q, k, v, _ = operands(9, 21)
    arrays = q[:, :2], k, v, floats(21, 9, 2), np.where(floats(2, 1, 1, 21) > 0, np.float32(-1e30), 0)
    check(lambda q, k, v, bias, mask: core.softmax(q @ k.mT + bias.T + mask) @ v, *arrays)


def test_a_repeat_that_is_also_read_elsewhere_is_still_made():
    def function(q, k, v, _):
        k, v = (core.repeat(x, 3, 1) for x in (k, v))
        return core.softmax(q @ k.mT) @ v + k

    arrays = operands(4, 4)
    found, kernels = run_generated(graph_of(function, *arrays), *arrays)
    np.testing.assert_allclose(found, evaluate(function, *arrays, backend="numpy")[0], atol=1e-4)
    assert WHOLE in kernels


@pytest.mark.parametrize("opset", [23, 24])
def test_the_standards_operator_is_one_step(opset):
    q, k, v, allowed = operands(3, 8)
    allowed[0, 0, 1] = False
    arrays = [q, k[:, :, 5:], v[:, :, 5:], allowed, k[:, :, :5], v[:, :, :5]]
    model, inputs = one_node("Attention", arrays, {"is_causal": 1}, 3, opset=opset)
    found, kernels = run_generated(gl.load(model), *inputs.values())
    expected = in_onnxruntime(model, inputs)[0]
    expected[0, :, 1] = 0
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert WHOLE in kernels
    assert not any("matmul" in name or "reshape" in name for name in kernels)


def test_find_nan_sees_the_nans_that_a_masked_row_hides():
    _, k, v, _ = operands(4, 21)
    model = parse("""attend (float[2,2,21,32] q, float[2,2,32,21] k, float[2,2,21,32] v, float[21,21] mask) => (y) {
        scores = MatMul(q, k)
        masked = Add(scores, mask)
        [normalize] weights = Softmax(masked)
        lost = IsNaN(weights)
        zero = Constant<value = float {0}>()
        kept = Where(lost, zero, weights)
        y = MatMul(kept, v)
    }""")
    mask = np.zeros((21, 21), np.float32)
    mask[3] = -np.inf
    inputs = {"q": k, "k": k.swapaxes(2, 3).copy(), "v": v, "mask": mask}
    plan = gl.compile(model, backend="onednn")
    assert run_generated(plan.graph, *inputs.values())[1] == [WHOLE]
    assert np.isnan(gl.debug(plan, inputs).value("normalize")[:, :, 3]).all()
    assert "normalize" in str(gl.find_nan(plan, inputs))
