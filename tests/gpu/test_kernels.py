"""Every GPU kernel against the NumPy backend."""

import numpy as np
import pytest

from graphlab.backends.fusion.formulas import FORMULAS
from graphlab.ops import core
from graphlab.ops.registry import CORE
from graphlab.ops.tensor import apply
from tests.core_graphs import evaluate, gradients
from tests.ops.test_gradients import CASES, WINDOW

EDGES = np.array([-np.inf, -4, -1, -0.3, 0, 0.3, 1, 2.5, 4, np.inf, np.nan])
ATTRS = {
    "cast": {"dtype": np.dtype(bool)},
    "clip": {"low": -1, "high": np.inf},
    "leaky_relu": {"alpha": 0.1},
    "elu": {"alpha": 0.7},
    "hard_sigmoid": {"alpha": 0.2, "beta": 0.5},
}


def assert_agree(found, expected, tolerance=2e-5):
    for one, other in zip(found, expected, strict=True):
        assert one.dtype == other.dtype
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", sorted(FORMULAS.keys() - {"batch_norm", "quantize"}))
def test_a_generated_expression_agrees_with_numpy_at_the_edges(name, gpu):
    operands = [EDGES.astype(np.float32), EDGES[:, None].astype(np.float32)]
    if name.startswith("bitwise"):
        operands = [np.arange(-3, 4), np.arange(5)[:, None]]
    elif name == "where":
        operands = [EDGES > 0, *operands]
    elif name == "dequantize":
        operands = [np.array([0, 255], np.uint8), np.array(0.5, np.float32), np.array(128, np.uint8)]
    elif name == "invert":
        operands = [np.arange(-3, 4)]
    elif name not in ("power", "prelu") and getattr(getattr(np, CORE[name].ufunc or "", None), "nin", 1) == 1:
        operands = operands[:1]

    def function(*inputs):
        return apply(name, *inputs, **ATTRS.get(name, {}))

    assert_agree(*(evaluate(function, *operands, backend=backend) for backend in ("cupy", "numpy")))


HEAVY = ["conv", "conv_transpose", "max_pool", "avg_pool", "softmax", "log_softmax", "layer_norm", "batch_norm"]
MORE = {
    "depthwise": (lambda x, w: core.conv(x, w, WINDOW, 3), (2, 3, 6, 5), (6, 1, 3, 2)),
    "pointwise": (lambda x, w: core.conv(x, w, core.Window.of([1])), (2, 3, 5), (4, 3, 1)),
    "strided matmul": (lambda a, b: a[:, ::-1, ::2] @ b.mT, (2, 3, 8), (2, 5, 4)),
    "long softmax": (lambda x: core.softmax(x * 30, 0), (70, 2)),
    "empty": (lambda x: core.exp(x * 2) + 1, (0, 2)),
    "tied maxima": (lambda x: core.max_pool(x - x * 1.0, WINDOW), (1, 1, 6, 5)),
    "masked attention": CASES["grouped attention"],
    "unpacking": CASES["packed weights"],
    "attention": (lambda q, k: core.attention(q, k, k, q[..., :1], 0.5), (2, 2, 3, 4), (2, 2, 5, 4)),
}


@pytest.mark.parametrize("name", [*HEAVY, "batched matmul", "while with a branch", "scatter multiply", *MORE])
def test_values_and_gradients_agree_with_numpy(name, gpu, rng):
    function, *shapes = (CASES | MORE)[name]
    arrays = [rng.uniform(0.1, 0.9, shape).astype(np.float32) for shape in shapes]
    found, expected = (evaluate(function, *arrays, backend=backend) for backend in ("cupy", "numpy"))
    assert_agree(found, expected)
    head = rng.normal(size=expected[0].shape).astype(np.float32)
    assert_agree(*(gradients(function, *arrays, head=head, backend=backend) for backend in ("cupy", "numpy")), 2e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float16, 2e-3), (np.int32, 0)])
def test_convolution_takes_other_dtypes(dtype, tolerance, gpu, rng):
    function, *shapes = CASES["conv"]
    arrays = [rng.uniform(0, 9, shape).astype(dtype) for shape in shapes]
    assert_agree(*(evaluate(function, *arrays, backend=backend) for backend in ("cupy", "numpy")), tolerance)


def test_a_tiny_log_probability_keeps_its_digits(gpu):
    (result,) = evaluate(core.log_softmax, np.array([0, -30], np.float32), backend="cupy")
    np.testing.assert_allclose(result, [-np.exp(-30), -30], rtol=1e-5)
