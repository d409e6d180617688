import numpy as np
import pytest
from scipy.special import rel_entr, softmax

import graphlab as gl
from graphlab.debugger.precision import judging
from tests.onnx_text import graph_from


@pytest.fixture
def case(rng):
    """Five layers side by side. The errors of ``b`` and ``d`` count thirty times as much as the others'."""
    layers = "  ".join(f"{name} = MatMul(x, w{name})" for name in "abcde")
    weights = {f"w{name}": rng.normal(size=(32, 8)) / (6 if name in "bd" else 180) for name in "abcde"}
    graph = graph_from(f"(float[N, 32] x) => (float[N, 8] y) {{ {layers}  y = Sum(a, b, c, d, e) }}", **weights)
    return graph, [[rng.normal(size=(40, 32))] for _ in range(3)]


def in_float(graph):
    return [node.name for node in graph.walk() if "left in float" in (node.annotations or {})]


def relative(expected, found):
    return np.linalg.norm(found[0] - expected[0]) / np.linalg.norm(expected[0])


def divergence(expected, found):
    return rel_entr(*(softmax(outputs[0].astype(float), -1) for outputs in (expected, found))).sum(-1).mean()


@pytest.mark.parametrize(
    ("options", "measure"),
    [
        ({"max_error": 0.002}, relative),
        ({"max_error": 0.002, "metric": relative}, relative),
        ({"max_error": 5e-6, "metric": "kl"}, divergence),
        ({"max_error": 0.01, "weight_bits": 4}, relative),
    ],
)
def test_only_the_harmful_layers_are_spared(backend, case, options, measure):
    graph, batches = case
    small = gl.quantize(graph, iter(batches), **options)
    worst = max(measure(gl.run(graph, batch), gl.run(small, batch)) for batch in batches)
    assert in_float(small) == ["b", "d"] and 0 < worst <= options["max_error"]
    assert f"is {worst:.3g} on the worst batch" in small.notes[1] and "spared to meet max_error" in small.notes[-1]


def test_a_large_batch_is_cut_down_for_ranking(case, monkeypatch):
    def whole_batches_only(expected, found):
        assert len(found[0]) == 40
        return relative(expected, found)

    monkeypatch.setattr(judging, "_RANKING_WORK", 2e4)
    assert in_float(gl.quantize(*case, max_error=0.002, metric=whole_batches_only)) == ["b", "d"]


def test_a_budget_that_cannot_be_met_leaves_the_model_in_float_and_says_so(case):
    graph, batches = case
    with pytest.warns(UserWarning, match="cannot be met"):
        result = gl.quantize(graph, batches, max_error=1e-6)
    assert "max_error=1e-06 cannot be met in int8" in result.notes[1]
    np.testing.assert_array_equal(gl.run(result, batches[0]), gl.run(graph, batches[0]))


def test_without_a_budget_the_error_is_only_reported(case):
    graph, batches = case
    int8 = gl.quantize(graph, batches)
    error = relative(gl.run(graph, batches[-1]), gl.run(int8, batches[-1]))
    assert int8.notes[1] == f"The relative error is {error:.3g} on the last batch." and not in_float(int8)


def test_an_interrupt_ends_the_search_and_spoils_nothing(case):
    calls = iter(range(6))

    def impatient(expected, found):
        if next(calls) == 5:
            raise KeyboardInterrupt
        return relative(expected, found)

    with pytest.raises(KeyboardInterrupt):
        gl.quantize(*case, max_error=0.002, metric=impatient)
    assert in_float(gl.quantize(*case, max_error=0.002)) == ["b", "d"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_error": -1}, "max_error must be"),
        ({"max_error": float("nan")}, "max_error must be"),
        ({"metric": "mse"}, "metric must be"),
        ({"weight_bits": 3}, "weight_bits must be"),
        ({"weight_bits": 4, "block_size": 24}, "block_size must be"),
        ({"block_size": 64}, "block_size is for weight_bits=4"),
    ],
)
def test_bad_options_are_explained(case, options, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.quantize(*case, **options)


def test_a_layer_that_read_only_zeros_stays_in_float(rng):
    """As a recurrent step does, when it is calibrated from its first state."""
    text = "(float[N, 32] x, float[N, 32] h) => (float[N, 32] y) { a = MatMul(x, w) b = MatMul(h, v) y = Add(a, b) }"
    graph = graph_from(text, w=rng.normal(size=(32, 32)), v=rng.normal(size=(32, 32)))
    x, h = rng.normal(size=(2, 40, 32))
    small = gl.quantize(graph, [[x, 0 * h]])
    assert in_float(small) == ["b"] and "only zeros" in small.notes[-1]
    assert relative(gl.run(graph, [x, h]), gl.run(small, [x, h])) < 0.02


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_model_in_16_bits_is_told_why_it_stays(case, dtype):
    graph, batches = case
    notes = gl.quantize(gl.autocast(graph, batches, dtype), batches).notes
    assert sum(f"it computes in {dtype}, and only float32 is quantized" in note for note in notes) == 5


def test_layers_in_4_bits_are_not_counted_as_float(case):
    graph, batches = case
    assert gl.quantize(gl.quantize(graph, batches, weight_bits=4), batches).notes[-2].startswith("0 of 0 float")
