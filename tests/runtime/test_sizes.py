"""Sizes that keep changing become run-time arguments, and change no bit of any result."""

import itertools
import operator
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import graphlab as gl
from graphlab.ir.sizes import Sizing, Unsizable, active_sizing, evaluate, symbol_values, terms_of
from graphlab.ir.spans import concrete, sliced
from graphlab.ir.types import TensorType
from graphlab.ops.builder import build_graph
from graphlab.runtime.views import sized_view_layouts
from tests.onnx_nodes import assert_same_outputs, floats, in_onnxruntime, one_node, parse
from tests.varying_sizes import call_at_sizes

LENGTHS = [5, 6, 7, 8, 9, 10, 11, 30, 31, 4, 3, 2, 1, 0, 12, 300, 13]


def traced(function, numbers):
    """What ``function`` gives for symbols, and a way to ask what that comes to for other numbers."""
    sizing = Sizing(numbers)
    result = sizing.run(lambda: function(*map(sizing.size, range(len(numbers)))))

    def at(others):
        try:
            values = symbol_values(sizing.symbols, others)
        except ZeroDivisionError:
            return None
        holds = all(relation(evaluate(terms, values), 0) for terms, relation in sizing.guards)
        return concrete(result, values) if holds else None

    return at


OPERATIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, min, max, operator.le]
EXPRESSIONS = st.recursive(
    st.sampled_from("ab") | st.integers(-4, 8), lambda part: st.tuples(st.sampled_from(OPERATIONS), part, part)
)
PAIRS = st.tuples(st.integers(0, 12), st.integers(0, 12))


@settings(max_examples=150, deadline=None)
@given(EXPRESSIONS, PAIRS, st.lists(PAIRS, max_size=8))
def test_arithmetic_on_sizes_is_that_of_integers_wherever_its_guards_hold(expression, first, others):
    def compute(a, b, part=expression):
        if isinstance(part, tuple):
            return part[0](compute(a, b, part[1]), compute(a, b, part[2]))
        return {"a": a, "b": b}.get(part, part)

    try:
        at = traced(compute, first)
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            compute(*first)
        return
    assert at(first) == compute(*first)
    assert all(at(other) is None or at(other) == compute(*other) for other in others)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_a_slice_is_clamped_as_in_python(step):
    bounds = [lambda n: None, lambda n: 3, lambda n: -4, lambda n: n, lambda n: -n, lambda n: 2**63 - 1]
    grid = [(size, n) for size in range(8) for n in range(8)]
    for start in bounds:
        for stop in bounds:
            for first in grid[::5]:
                at = traced(lambda size, n: sliced(size, slice(start(n), stop(n), step)), first)  # noqa: B023
                for size, n in (numbers for numbers in grid if numbers == first or at(numbers) is not None):
                    assert at((size, n)) == range(size)[start(n) : stop(n) : step]


@pytest.mark.parametrize("reveal", [int, float, range, hash, np.array, lambda n: n / 2, lambda n: n * 0.5, np.int64])
def test_a_size_never_reveals_its_value_even_if_the_error_is_caught(reveal):
    def careless(size):
        with pytest.raises((Unsizable, TypeError)):
            reveal(size)

    with pytest.raises(Unsizable):
        traced(careless, [5])


def test_a_quotient_is_exact_where_it_can_be():
    sizing = Sizing([5, 3])
    a, b = sizing.size(0), sizing.size(1)
    assert terms_of(sizing.run(lambda: (64 * a * b + 64 * b) // (a + 1))) == terms_of(64 * b)


def test_a_reshape_is_a_view_just_where_numpy_has_one(rng):
    for _ in range(400):
        shape = rng.permutation([2, 3, 4, 1, 2])[: rng.integers(1, 6)]
        order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
        steps = tuple(slice(None, None, rng.choice([1, 1, 1, 2, -1])) for _ in shape)
        x = np.arange(shape.prod(), dtype=np.uint8).reshape(shape).transpose(order)[steps]
        factors = rng.permutation([f for size in x.shape for f in ([2, 2] if size == 4 else [size])] + [1])
        wanted = tuple(int(part.prod()) for part in np.split(factors, np.sort(rng.integers(0, len(factors), 2))))
        if wanted != x.shape:
            (node,) = build_graph(lambda t: t.reshape(wanted), TensorType.of(x)).nodes  # noqa: B023
            layouts = sized_view_layouts(node, x.strides)
            assert bool(layouts) == np.shares_memory(x, x.reshape(wanted))
            if layouts:
                np.testing.assert_array_equal(as_strided(x, wanted, layouts[0].strides), x.reshape(wanted))


CONSTANTS = """int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 eight = {8}, int64[1] z = {0},
    int64[1] o = {1}, int64[1] t = {2}, int64[1] m = {-1}, int64[1] back = {-7},
    int64[1] end = {9223372036854775807}, float low = {-1e4}"""
LENGTH = "shape = Shape(x) n = Gather(shape, zero) "
BODIES = {
    "a sliding window": "j = Concat<axis = 0>(x, x) w = Slice(j, back, end, z) y = Neg(w)",
    "the last row": "s = Mul(x, x) r = Slice(s, m, end, z) y = Exp(r)",
    "a view of the input": "y = Slice(x, o, m, z)",
    "the input itself": "y = Identity(x)",
    "the shape": "y = Shape(x)",
    "every other row backward": "s = Slice(x, m, back, z, m) u = Slice(s, z, end, z, t) y = Abs(u)",
    "a copy by reshape": "u = Transpose(x) y = Reshape(u, m)",
    "a causal mask": LENGTH
    + """k = Unsqueeze(n, z) square = Concat<axis = 0>(k, k) full = Expand(low, square) mask = Trilu(full, one)
    a = ReduceMax(x, o) at = Transpose(a) scores = Mul(a, at) masked = Add(scores, mask) y = Softmax(masked)""",
    "positions": LENGTH
    + """last = Add(n, two) p = Range(n, last, one) f = Cast<to = 1>(p) c = Cos(f) all = Range(zero, n, one)
    g = Cast<to = 1>(all) u = Unsqueeze(g, o) s = Add(x, u) v = Unsqueeze(c, o) j = Concat<axis = 1>(v, v, v, v)
    y = Concat<axis = 0>(s, j)""",
    "an expansion as Optimum spells it": LENGTH
    + """k = Unsqueeze(n, z) wanted = Concat<axis = 0>(t, k, m) same = Equal(wanted, m) shape2 = Where(same, o, wanted)
    e = Expand(x, shape2) y = Relu(e)""",
    "a division by the length": LENGTH + "f = Cast<to = 1>(n) r = Sqrt(f) y = Div(x, r)",
    "half of the rows": LENGTH + "h = Div(n, two) k = Unsqueeze(h, z) s = Slice(x, k, end, z) y = Neg(s)",
    "padding to a multiple": LENGTH
    + "r = Mod(n, eight) d = Sub(eight, r) k = Unsqueeze(d, z) p = Concat<axis = 0>(z, z, k, z) y = Pad(x, p)",
    "a branch on the length": LENGTH
    + """long = Greater(n, eight) y = If(long) <then_branch = a () => (float[A, B] p) { p = Neg(x) },
    else_branch = b () => (float[C, D] q) { q = Concat<axis = 0>(x, x) }>""",
    "a count that follows from data": "s = Mul(x, low) high = Greater(s, low) y = NonZero(high)",
    "two halves": "a, y = Split<num_outputs = 2>(x)",
}


def model_of(body):
    model = parse(f"g (float[N, 4] x) => (float[A, B] y) <{CONSTANTS}> {{ {body} }}")
    model.graph.output[0].ClearField("type")
    return model


@pytest.mark.parametrize("name", BODIES)
def test_one_plan_serves_new_lengths_with_the_same_bits(backend, name):
    model, calls = model_of(BODIES[name]), [{"x": floats(length, 4)} for length in LENGTHS]
    plan, served = call_at_sizes(gl.load(model), calls)
    assert all(served[3:9]), plan.sized.refusal
    for inputs in calls[:9]:
        assert_same_outputs(plan(inputs), in_onnxruntime(model, inputs))


def test_a_kernel_takes_up_more_threads_without_a_new_plan():
    lengths = [5, 6, 7, 8, 2000, 4095, 4096, 4097, 50_000, 9]
    plan, served = call_at_sizes(gl.load(model_of(BODIES["a sliding window"])), [[floats(n, 4)] for n in lengths])
    assert all(served[3:]) and sum(map(len, plan.sized.stretches.values())) == 1


def test_sizes_that_changed_in_step_may_part(backend):
    model = parse("g (float[N] a, float[M] b) => (float[K] y, float[L] s) { y = Concat<axis = 0>(a, b) s = Add(a, b) }")
    pairs = [(3, 3), (4, 4), (5, 5), (6, 6), (7, 7), (8, 1), (9, 4), (1, 9), (10, 10)]
    _, served = call_at_sizes(gl.load(model), [[floats(n), floats(m)] for n, m in pairs])
    assert served[4] and served[-1]


def test_an_error_at_a_new_length_names_its_node(backend):
    body = LENGTH + "table = Range(zero, eight, one) [lookup] at = Gather(table, n) f = Cast<to = 1>(at) y = Add(x, f)"
    plan = gl.compile(model_of(body))
    for length in range(2, 8):
        np.testing.assert_array_equal(plan([floats(length, 4)])[0], floats(length, 4) + length)
    with pytest.raises(gl.ShapeError, match="Gather 'lookup': index 8 is out of range"):
        plan([floats(8, 4)])


def test_results_are_the_callers_own_and_inputs_may_lie_anyhow(backend):
    plan = gl.compile(parse("g (float[N, 4] x) => (float[N, 4] y, float[N, 4] y, float[N, 4] x) { y = Neg(x) }"))
    inputs = [np.asfortranarray(floats(2 * length, 4))[::-2] for length in range(2, 12)]
    results = [plan([x]) for x in inputs]
    for x, (first, second, same) in zip(inputs, results, strict=True):
        first += 1
        same += 1
        np.testing.assert_array_equal([first, second, same], [1 - x, -x, x + 1])


def test_threads_share_a_sized_plan(backend):
    model = model_of(BODIES["positions"])
    plan, calls = gl.compile(model), [{"x": floats(length, 4)} for length in range(2, 120)]
    with ThreadPoolExecutor(4) as pool:
        for inputs, outputs in zip(calls, pool.map(plan, calls), strict=True):
            n, x = len(inputs["x"]), inputs["x"]
            expected = np.concatenate([x + np.arange(n)[:, None], np.cos([[n] * 4, [n + 1] * 4])])
            np.testing.assert_allclose(outputs[0], expected, atol=1e-5)
    assert plan.sized.stretches


def test_what_cannot_be_sized_says_why_and_is_seldom_tried_again(monkeypatch):
    attempts, run = [], Sizing.run
    monkeypatch.setattr(Sizing, "run", lambda *given: attempts.append(1) or run(*given))
    body = (
        LENGTH + "f = Cast<to = 1>(n) r = Sqrt(f) i = Cast<to = 7>(r) k = Unsqueeze(i, z) [cut] y = Slice(x, z, k, z)"
    )
    plan, served = call_at_sizes(gl.load(model_of(body)), [[floats(length, 4)] for length in range(2, 42)], "numpy")
    assert not any(served) and len(attempts) <= 2
    assert "cut makes each new size cost a plan of its own" in gl.partition(plan, [floats(3, 4)]).why("cut")


def test_a_merged_decoder_is_sized_on_its_cache_branch(backend):
    model = parse("""g (bool[1] cached, float[P, 4] past, float[N, 4] x) => (float[T, 4] present) {
        present = If(cached) <then_branch = a () => (float[A, 4] p) { p = Concat<axis = 0>(past, x) },
                              else_branch = b () => (float[B, 4] q) { q = Neg(x) }>
    }""")
    first = [[False], floats(0, 4), floats(3, 4)]
    calls = [first, *([[True], floats(length, 4), floats(1, 4)] for length in range(3, 12)), first]
    calls += [[[length % 2 == 0], floats(length, 4), floats(1, 4)] for length in range(12, 30)]
    plan, served = call_at_sizes(gl.load(model), calls)
    assert all(served[4:10]) and all(served[-6:]), plan.sized.refusal


@pytest.mark.parametrize("room", [None, 40], ids=["a cache that grows", "a cache with room to spare"])
def test_group_query_attention_is_sized_by_its_total_length(backend, room):
    def arrays(past):
        cache = [floats(1, 2, room or past, 16), floats(1, 2, room or past, 16) * 2]
        lengths = [np.int32([past]), np.int32(past + 1)]
        return [floats(1, 1, 64), floats(1, 1, 32), -floats(1, 1, 32), *cache, *lengths, floats(40, 8), -floats(40, 8)]

    settings = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    model, inputs = one_node("GroupQueryAttention", arrays(3), settings, 3, domain="com.microsoft", fed=7)
    for cache in model.graph.input[3:5]:
        cache.type.tensor_type.shape.dim[2].dim_param = "past"
    calls = [dict(zip(inputs, map(np.asarray, arrays(past)), strict=False)) for past in range(3, 14)]
    plan, served = call_at_sizes(gl.load(model), calls)
    assert all(served[3:]), plan.sized.refusal
    assert_same_outputs(plan(calls[-1])[:1], in_onnxruntime(model, calls[-1])[:1])


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("earlier", [3, 5], ids=["while it is planned", "while it runs"])
def test_an_interrupt_leaves_the_next_call_right(backend, earlier):
    graph, calls = gl.load(model_of(BODIES["a sliding window"])), [[floats(n, 4)] for n in range(5, 13)]

    def interrupted(moment):
        plan, seen = gl.compile(graph), itertools.count()
        for inputs in calls[:earlier]:
            plan(inputs)

        def interrupt(frame, event, function):
            if event in ("call", "c_return") and next(seen) == moment:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            plan(calls[earlier])
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        assert active_sizing.get() is None
        for (x,) in calls[earlier:]:
            np.testing.assert_array_equal(plan([x])[0], -np.concatenate([x, x])[-7:])
        return next(seen)

    total = interrupted(-1)
    for moment in range(0, total, total // 25):
        interrupted(moment)


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_attention_that_is_not_one_step_is_sized_too(backend, dtype):
    model = parse(f"""g ({dtype}[2, 3, 1, 20] q, {dtype}[2, 3, N, 20] k, {dtype}[1, 3, N, 5] v)
        => ({dtype}[A, B, C, D] y) {{
        kt = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, kt) capped = Tanh(s) w = Softmax(capped) y = MatMul(w, v)
    }}""")
    calls = [[floats(2, 3, 1, 20), floats(2, 3, n, 20), floats(1, 3, n, 5)] for n in (6, 7, 8, 9, 10, 1, 2000)]
    plan, served = call_at_sizes(gl.load(model), calls)
    assert served[3] and served[4], plan.sized.refusal
    for q, k, v in calls:
        weights = np.exp(np.tanh(q.astype(float) @ k.swapaxes(2, 3)))
        expected = weights / weights.sum(-1, keepdims=True) @ v
        np.testing.assert_allclose(plan([q, k, v])[0], expected, atol=1e-5 if dtype == "float" else 5e-3)


def test_the_standards_attention_is_sized_by_its_cache(backend):
    def arrays(past):
        new, cache = floats(1, 2, 1, 16), floats(1, 2, past, 16)
        return [floats(1, 4, 1, 16), new, -new, floats(1, past + 1), cache, 2 * cache]

    model, inputs = one_node("Attention", arrays(3), outputs=3, opset=23)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    calls = [dict(zip(inputs, arrays(past), strict=True)) for past in range(20, 27)]
    plan, served = call_at_sizes(gl.load(model), calls)
    assert all(served[3:]), plan.sized.refusal
    query, key, value, mask, *pasts = calls[-1].values()
    keys, values = (np.concatenate(parts, 2) for parts in zip(pasts, (key, value), strict=True))
    weights = np.exp(query @ keys.repeat(2, 1).swapaxes(2, 3) / 4 + mask)
    assert_same_outputs(plan(calls[-1]), [weights / weights.sum(-1, keepdims=True) @ values.repeat(2, 1), keys, values])
