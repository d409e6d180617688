"""The generated int8 product is exact where 16-bit sums would saturate or wrap."""

import numpy as np
import pytest

from graphlab.backends.native.integer_blocks import in_blocks
from graphlab.backends.native.integer_products import _code, integer_product
from graphlab.backends.native.launch import bind_launches
from graphlab.backends.native.processor import Processor, processor
from graphlab.backends.native.threads import Team

RNG = np.random.default_rng(0)
WEIGHTS = {
    "seven bits": lambda shape: RNG.normal(0, 22, shape).clip(-64, 64).astype(np.int8),
    "eight bits": lambda shape: RNG.normal(0, 40, shape).clip(-128, 127).astype(np.int8),
    "unsigned": lambda shape: RNG.integers(0, 256, shape).astype(np.uint8),
    "lowest": lambda shape: np.full(shape, -128, np.int8),
    "around a limit": lambda shape: RNG.choice([-33, -32, 31, 32, 33], (1, shape[1])).repeat(shape[0], 0).astype("i1"),
    "lone extremes": lambda shape: RNG.choice([0] * 30 + [-255, -129, -128, 127, 128, 255], shape).astype(np.int16),
}


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shape", [(1, 8, 1), (2, 13, 47), (7, 384, 64), (200, 70, 33)])
@pytest.mark.parametrize("make", WEIGHTS.values(), ids=WEIGHTS)
def test_a_product_is_that_of_wide_integers(make, shape, dtype):
    (rows, depth, columns), bounds = shape, np.iinfo(dtype)
    left = RNG.integers(bounds.min, bounds.max + 1, (rows, depth)).astype(dtype)
    left[0], weights, zero_point = bounds.max, make((depth, columns)), np.array(bounds.max - 9, dtype)
    result = np.full(rows * columns + 32, 7, np.int32)
    launch = integer_product(
        in_blocks(weights, processor(), Team()), shape, left.dtype, left, zero_point, result, Team()
    )
    bind_launches([launch], {}, np.empty(0))()
    expected = (left.astype(np.int64) - zero_point) @ weights.astype(np.int64)
    np.testing.assert_array_equal(result, [*expected.ravel(), *[7] * 32])


def test_it_compiles_for_avx_512_on_any_processor():
    assert _code(Processor("x86-64-v4", 16, 32), 2, np.dtype(np.uint8), 3).address
