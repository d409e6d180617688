"""16-bit weights become the float32 that NumPy makes of them."""

import numpy as np
import pytest

from graphlab.backends.native.threads import Team
from graphlab.backends.native.weights import widening
from graphlab.ir.types import to_dtype
from graphlab.ops.builder import Builder
from graphlab.ops.tensor import constant


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_number_is_widened_exactly(dtype):
    narrow = np.arange(257 * 257).astype(np.uint16).view(to_dtype(dtype)).reshape(257, 257).T
    with Builder():
        weights = constant(narrow).astype(np.float32).value.constant
    with np.errstate(invalid="ignore"):
        found, expected = widening(weights, Team())(), narrow.astype(np.float32)
    is_nan = np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), is_nan)
    assert found[~is_nan].tobytes() == expected[~is_nan].tobytes()
