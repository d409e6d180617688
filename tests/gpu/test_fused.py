"""Fused kernels: each way of sharing rows among threads, wide loads, 16-bit types, and what is compiled."""

import ml_dtypes
import numpy as np
import pytest

import graphlab as gl
from graphlab import backends
from graphlab.backends.cupy.source import divisor
from graphlab.ops import core
from graphlab.ops.tensor import apply
from tests.backends.native import test_fused as on_the_cpu
from tests.backends.native.test_fused import fed, kernels
from tests.backends.onednn.cases import Case
from tests.core_graphs import evaluate

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.filterwarnings("error:.*capture")]
halves = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


@pytest.fixture
def case():
    case = Case()
    case.backend = "cupy"
    return case


@pytest.mark.parametrize(("pattern", "outputs"), on_the_cpu.PATTERNS)
def test_a_pattern_is_one_step(pattern, outputs, case, rng):
    arrays = rng.normal(size=(2, 3, 7, 24)).astype(np.float32)
    arrays[0, 1, 0, :3] = np.nan, np.inf, -np.inf
    x, y = (fed(case, array) for array in arrays)
    results, expected, steps = case.results(lambda: pattern(x(), y()), outputs)
    assert len(steps) == 1
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.astype(float), reference.astype(float), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((300, 3), (1,)), ((3, 1028), (1,)), ((2, 8191), (1,)), ((70, 33), (0,)), ((300, 5), (0,)), ((4, 3, 6), (0, 2))],
)
def test_teams_of_any_size_reduce_along_and_across_memory(shape, axes, case, rng):
    x = fed(case, rng.normal(size=shape).astype(np.float32))

    def function():
        centred = x() - x().mean(axes, keepdims=True)
        shares = centred / abs(centred).sum(axes, keepdims=True)
        return [shares, shares.max(axes, keepdims=True)]

    assert len(case.check(function, outputs=2)) == 1


@pytest.mark.parametrize(("shape", "axes"), [((100_003,), (0,)), ((30_001, 2), (0,)), ((40, 3, 17, 19), (0, 2, 3))])
def test_a_long_reduction_is_done_in_stages_and_does_not_drift(shape, axes, case):
    array = np.full(shape, 0.1, np.float32)
    array.flat[-1] = 0.2
    x = fed(case, array)
    (mean, top, count), _, _ = case.results(lambda: [x().mean(axes), x().max(axes), (x() > 0).astype(int).sum(axes)], 3)
    np.testing.assert_allclose(mean, array.mean(axes, np.float64), rtol=1e-6)
    np.testing.assert_equal([top, count], [array.max(axes), np.ones(shape, int).sum(axes)])


@pytest.mark.parametrize("start", [0, 1])
def test_wide_loads_take_only_what_is_aligned(start, case, rng):
    x, bias = (fed(case, rng.normal(size=shape).astype(np.float32)) for shape in [(256, 260), (256, 1)])
    results, expected, _ = case.results(lambda: x()[:, start : start + 256] * x()[::-1, :256].T + bias())
    np.testing.assert_array_equal(results, expected)


@pytest.mark.parametrize("start", [0, 1])
def test_an_unfolding_takes_several_channels_at_once(start, case, rng):
    x, w = (fed(case, rng.normal(size=shape).astype(np.float32)) for shape in [(2, 5, 4, 12), (6, 4, 3, 3)])
    window = core.Window.of([3, 3], pads=[(1, 1), (0, 2)])
    case.check(lambda: core.conv(x()[..., start : start + 8].moveaxis(-1, 1), w(), window, 2))


def test_a_product_is_rounded_before_it_is_added_to():
    x = np.float32([3e30, 1.1e30, 7e29])
    assert evaluate(lambda x: core.softmax(x * 1.7), x, backend="cupy")[0].tolist() == [1, 0, 0]
    assert evaluate(lambda x: x * 2 - x, np.float32([3e38]), backend="cupy")[0] == np.inf


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8, np.int8, np.int32, np.int64])
def test_a_cast_gives_numpys_bits(dtype):
    x = np.float32([0, -1, 300.7, 1 + 2**-11, 1 + 3 * 2**-8, 65519.9, 65520, 3e-8, 1e-40, 3.4e38, -np.inf, np.nan])
    found, expected = (evaluate(lambda x: x.astype(dtype), x, backend=name)[0] for name in ("cupy", "numpy"))
    np.testing.assert_array_equal(found.astype(float), expected.astype(float))


@halves
def test_a_product_of_16_bit_tensors_takes_them_as_they_are_stored(dtype, case, rng):
    x, weight = fed(case, rng.normal(size=(2, 8, 5, 5)).astype(dtype)), rng.normal(size=(4, 8, 3, 3)).astype(dtype)

    def function():
        y = core.conv(x(), core.constant(weight), core.Window.of([3, 3]))
        return [y, x()[0] @ x()[1].mT]

    results, expected, steps = case.results(function, 2)
    assert [name for name in kernels(steps) if "gemm" in name] == [f"cuBLAS {np.dtype(dtype)} gemm"] * 2
    for result, reference in zip(results, expected, strict=True):
        np.testing.assert_allclose(result.astype(float), reference.astype(float), float(ml_dtypes.finfo(dtype).eps))


def test_a_product_of_bytes_is_exact(case, rng):
    a, b = (fed(case, rng.integers(200, 256, shape, np.uint8)) for shape in [(3, 700), (700, 2)])
    zero = core.constant(np.uint8(1))
    results, expected, _ = case.results(lambda: apply("integer_matmul", a(), b(), zero, zero))
    np.testing.assert_array_equal(results, expected)


def test_dividing_by_multiplication_is_exact(rng):
    for size in [1, 2, 3, 7, 2**15 + 1, 2**30 - 1, *rng.integers(1, 2**30, 50).tolist()]:
        _, magic, shift = divisor(size)
        for n in [0, size - 1, size, 2**30 - 2**30 % size - 1, 2**30 + 4096]:
            assert ((n * (magic % 2**32) >> 32) + n) >> shift == n // size


def test_a_kernel_serves_other_shapes_and_later_processes(monkeypatch, tmp_path):
    monkeypatch.setenv("GRAPHLAB_CACHE", str(tmp_path))
    compiler, compiled = backends.get_backend("cupy").cupy.cuda.compiler, []
    compile = compiler.compile_using_nvrtc
    monkeypatch.setattr(compiler, "compile_using_nvrtc", lambda *given: compiled.append(given) or compile(*given))
    y = gl.sym.softmax(gl.sym.var("x") * 3)
    for shape in [(2, 33), (5, 35), (9, 41)]:
        backends._create.cache_clear()
        np.testing.assert_allclose(gl.run(y, [np.ones(shape, np.float32)], backend="cupy")[0], 1 / shape[1], 1e-6)
    assert len(compiled) == 1


def test_copies_that_overlap_are_made_in_turn():
    backend = backends.get_backend("cupy")
    a, b, c = rows = backend.context.xp.asarray(np.arange(12.0).reshape(3, 4))
    backend.copy_each([(c, a), (a, b), (b, c), (c[::2], a[:2])])
    assert backend.to_host(rows).tolist() == [[4, 5, 6, 7], [0, 1, 2, 3], [4, 1, 5, 3]]
