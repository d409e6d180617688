"""The vector functions, against float64 on every kind of float32 number."""

import ml_dtypes
import numpy as np
import pytest
from scipy import special

from graphlab.backends.native.launch import Launch, bind_launches
from graphlab.backends.native.threads import Team
from graphlab.backends.native.writer import Writer

EDGES = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 88.72, 88.73, -87.4, -103.9, -104.1, 1e-45, 3.4e38, -3.4e38]


def mapped(function, x, dtype=None):
    result, writer = np.empty(x.shape, dtype or x.dtype), Writer()
    source, target = writer.pointer("x", x.dtype), writer.pointer("y", result.dtype)
    with writer.loop(0, writer.number("count"), 16) as start:
        mask = writer.first_lanes(writer.number("count") - start, 16)
        (target + start).store(function((source + start).load(16, mask)), mask)
    launch = Launch(writer.finish(), 1, Team(), {"x": x, "y": result, "count": x.size})
    bind_launches([launch], {}, np.empty(0))()
    return result


def numbers():
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, 200_000, dtype=np.uint32).view(np.float32)
    parts = EDGES, any_bits, rng.uniform(-110, 110, 100_000), rng.normal(size=100_000), np.arange(20_000) * np.pi / 2
    return np.concatenate([np.asarray(part, np.float32) for part in parts])


@pytest.mark.parametrize("name", ["exp", "expm1", "tanh", "erf", "log", "log1p", "sin", "cos", "cbrt"])
def test_a_function_is_within_three_units_and_has_the_same_special_values(name):
    x = numbers()
    found = mapped(lambda vector: vector.apply(name), x)
    with np.errstate(all="ignore"):
        exact = getattr(special if name == "erf" else np, name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
        units = np.abs(found - exact) / np.spacing(np.abs(rounded))
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert units[is_finite].max() <= 3
    np.testing.assert_array_equal(np.signbit(found[:2]), np.signbit(rounded[:2]))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, bool, np.int8, np.uint8, np.int32, np.int64])
def test_a_cast_is_numpys(dtype):
    x = numbers()
    with np.errstate(all="ignore"):
        expected = x.astype(dtype).astype(np.float64)
        found = mapped(lambda vector: vector.astype(dtype), x, dtype).astype(np.float64)
    np.testing.assert_array_equal(found, expected)
