"""Fused kernels against the NumPy backend: random programs on every layout, and the patterns that must be one step."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphlab.backends.fusion.formulas import FORMULAS
from graphlab.ir.errors import ShapeError
from graphlab.ir.types import TensorType
from graphlab.ops import core
from graphlab.ops.registry import CORE
from graphlab.ops.tensor import apply
from tests.backends.onednn.cases import ACTIVATIONS, Case, fuzz

ATTRS = {
    "clip": {"low": -0.5, "high": 2.0},
    "leaky_relu": {"alpha": 0.1},
    "elu": {"alpha": 0.7},
    "hard_sigmoid": {"alpha": 0.2, "beta": 0.5},
}
EDGES = [0.0, -0.0, 1, -1, 0.5, -2.5, 3, 7, 100, -100, 1e-40, 1e30, -1e30, np.inf, -np.inf, np.nan]


def fed(case, array):
    return case._fed(array, lambda x: x)


def kernels(steps):
    return [step.kernel.name for step in steps]


def assert_same(results, expected, rtol):
    for result, reference in zip(results, expected, strict=True):
        assert result.dtype == reference.dtype
        np.testing.assert_allclose(result.astype(float), reference.astype(float), rtol=rtol, atol=1e-37)


def _operators(dtype):
    """Each formula that takes this dtype, with its number of inputs."""
    for op in sorted(FORMULAS.keys() - {"cast", "where", "batch_norm", "quantize", "dequantize"}):
        ufunc = getattr(np, CORE[op].ufunc or "", None)
        count = ufunc.nin if ufunc else 2 if op in ("power", "prelu") else 1
        try:
            CORE[op].infer(*[TensorType((), dtype)] * count, **ATTRS.get(op, {}))
        except ShapeError:
            continue
        if np.dtype(dtype).kind == "f" or op not in ("power", "isinf", "clip", "fmod"):
            yield op, count


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int8, np.uint16, bool])
def test_every_formula_gives_numpys_values_nans_and_infinities(dtype):
    case, operators = Case(), list(_operators(dtype))
    with np.errstate(all="ignore"):
        numbers = np.array(EDGES if np.dtype(dtype).kind == "f" else [0, 1, -1, 2, 127, -128, 2**40 + 3]).astype(dtype)
    operands = [fed(case, array.copy()) for array in np.meshgrid(numbers, numbers)]

    def function():
        return [apply(op, *(x() for x in operands[:count]), **ATTRS.get(op, {})) for op, count in operators]

    results, expected, steps = case.results(function, len(operators))
    assert [name for name in kernels(steps) if not name.endswith("(generated)")] == []
    for (op, _), result, reference in zip(operators, results, expected, strict=True):
        atol = 3e-7 if op.startswith("gelu") else 1e-37  # Its formula cancels for negative numbers.
        np.testing.assert_allclose(result, reference, rtol=2e-6, atol=atol, err_msg=op, strict=True)


@st.composite
def _instruction(draw, rank):
    """A function of two earlier values, which may not suit their shapes."""
    axis = draw(st.integers(0, rank - 1))
    axes = tuple(sorted({axis, draw(st.sampled_from([axis, axis, *range(rank)]))}))
    activation = ACTIVATIONS[draw(st.sampled_from(list(ACTIVATIONS)))]
    reduction = draw(st.sampled_from(["sum", "mean", "max", "min"]))
    return draw(
        st.sampled_from(
            [
                lambda a, b: activation(a),
                lambda a, b: a + b,
                lambda a, b: a - b,
                lambda a, b: core.tanh(a) * b,
                lambda a, b: a / (1 + b**2),
                lambda a, b: core.maximum(a, b),
                lambda a, b: a.astype(np.float64).astype(np.float32),
                lambda a, b: getattr(a, reduction)(axes, keepdims=True),
                lambda a, b: a - getattr(b, reduction)(axes, keepdims=True),
                lambda a, b: core.softmax(a, axis),
                lambda a, b: core.log_softmax(a, axis),
                lambda a, b: core.concat([-a, b], axis),
                lambda a, b: core.concat([-a.slice_axis(axis, 1, None), a.slice_axis(axis, 0, 1)], axis) * b,
                lambda a, b: a.reshape(1, *a.shape).reshape(a.shape[next((1 for n in a.shape[:1] if n == 1), 0) :]),
                lambda a, b: core.flip(a, axis),
            ]
        )
    )


@fuzz
@given(st.data())
def test_a_random_program_gives_numpys_values(data):
    case, draw = Case(data), data.draw
    shape = draw(st.lists(st.sampled_from([1, 2, 3, 5, 16, 17, 40]), min_size=1, max_size=4))
    inputs = [case.operand(shape), case.operand(shape), case.broadcastable(shape)]
    recent = st.sampled_from([1, 1, 1, 2, 2, 3])
    program = draw(st.lists(st.tuples(_instruction(len(shape)), recent, recent), min_size=1, max_size=9))
    shown = [draw(st.integers(0, 11)) for _ in range(2)]

    def function():
        values = [x() for x in inputs[::-1]]
        for instruction, first, second in program:
            try:
                values.append(instruction(values[-first], values[-second]))
            except ShapeError:
                continue
        return [values[-1], *(values[number % len(values)] for number in shown)]

    case.check(function, outputs=3)


def _rms_norm(x, y):
    total = x + y
    return [total, total * (1 / core.sqrt((total**2).mean(-1, keepdims=True) + 1e-5)) * y[0, 0]]


def _rotary(x, y):
    return [x * y[0] + core.concat([-x[..., 12:], x[..., :12]], -1) * y[1]]


def _masked_softmax(x, y):
    shares = core.softmax(core.where(y > 1, x * 0.3, -np.inf))
    return [core.where(core.isnan(shares), 0, shares)]


def _cell(x, y):
    i, o, f, g = core.split(x, [6] * 4, -1)
    c = core.sigmoid(f) * y[..., :6] + core.sigmoid(i) * core.tanh(g)
    return [c, core.sigmoid(o) * core.tanh(c)]


def _rounded(x, y):
    return [((x * 3e4).astype(np.float16).astype(np.float32) * y).astype(ml_dtypes.bfloat16)]


PATTERNS = [
    (_rms_norm, 2),
    (_rotary, 1),
    (lambda x, y: [core.swish(x) * y], 1),
    (_masked_softmax, 1),
    (_cell, 2),
    (_rounded, 1),
]


@pytest.mark.parametrize(("pattern", "outputs"), PATTERNS)
@pytest.mark.parametrize("rows", [1, 700])
def test_a_pattern_is_one_step(pattern, outputs, rows, rng):
    case = Case()
    arrays = rng.normal(size=(2, 3, rows, 24)).astype(np.float32)
    arrays[0, 1, 0, :3] = np.nan, np.inf, -np.inf
    x, y = (fed(case, array) for array in arrays)
    results, expected, steps = case.results(lambda: pattern(x(), y()), outputs)
    assert len(steps) == 1 and steps[0].kernel.launches
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.astype(float), reference.astype(float), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_does_not_drift(axis):
    case = Case()
    x = fed(case, np.full((2, 2_000_000) if axis else (2_000_000, 2), 0.1, np.float32))
    (result,), _, steps = case.results(lambda: x().mean(axis))
    assert kernels(steps) == ["mean (generated)"]
    np.testing.assert_allclose(result, [0.1, 0.1], rtol=1e-6)
