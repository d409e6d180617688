"""``If``, ``Loop``, ``Scan`` and sequences."""

import numpy as np
import onnx
import pytest

import graphlab as gl
from tests.onnx_nodes import assert_agrees, floats, in_onnxruntime, parse

DOUBLING = """g (int64 limit, float[2] x, float bound) => (float[2] last, float[N, 2] rows, int64[N] counts) {{
    start = Constant<value = bool {{1}}>()
    last, rows, counts = Loop({}, start, x) <body = b (int64 i, bool c, float[2] s)
                                                 => (bool more, float[2] new, float[2] row, int64 count) {{
        new = Add(s, s)
        total = ReduceSum<keepdims = 0>(new)
        more = Less(total, bound)
        row = Identity(s)
        count = Identity(i)
    }}>
}}"""

GROWING = """g (int64 limit, float[N] x) => (float[M] y) {
    y = Loop(limit, , x) <body = b (int64 i, bool c, float[K] s) => (bool more, float[L] new) {
        more = Identity(c)
        negated = Neg(x)
        new = Concat<axis = 0>(s, negated)
    }>
}"""

NESTED = """g (int64 limit, float[3] x) => (float[3] y) <float[3] w = {0.5, -1, 0.25}> {
    y = Loop(limit, , x) <body = outer (int64 i, bool c, float[3] s) => (bool more, float[3] new) {
        more = Identity(c)
        new = Loop(i, , s) <body = inner (int64 j, bool d, float[3] t) => (bool again, float[3] next) {
            again = Identity(d)
            odd = Cast<to = 9>(j)
            next = If(odd) <then_branch = a () => (float[3] p) { p = Mul(t, w) },
                            else_branch = b () => (float[3] q) { q = Add(t, x) }>
        }>
    }>
}"""

SCAN = """g (float[2] h, float[2, T] x, float[T, 2] z) => (float[2] last, float[2, T] rows) <float[2] w = {0.5, -1}> {
    last, rows = Scan(h, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                                scan_output_axes = [1], scan_output_directions = [1],
                                body = b (float[2] s, float[2] a, float[2] b) => (float[2] new, float[2] row) {
        kept = Mul(s, w)
        summed = Add(kept, a)
        new = Tanh(summed)
        row = Mul(new, b)
    }>
}"""


@pytest.mark.parametrize("limit", ["limit", '""'])
def test_a_loop_gives_only_the_rows_that_ran(backend, limit):
    model = parse(DOUBLING.format(limit))
    plan = gl.compile(model)
    for trips, bound in [(3, 1e3), (2**63 - 1, 50), (100, 0), (100, 50)]:
        inputs = {"limit": np.array(trips), "x": np.float32([1, 2]), "bound": np.array(bound, np.float32)}
        for ours, theirs in zip(plan(inputs), in_onnxruntime(model, inputs), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_an_unbounded_loop_unrolls_as_far_as_it_runs_and_refuses_another_length():
    model = parse(DOUBLING.format('""'))
    inputs = {"limit": np.array(0), "x": np.float32([1, 2]), "bound": np.array(9, np.float32)}
    flat = gl.unroll(model, inputs)
    assert not any(node.bodies for node in flat.nodes)
    for ours, theirs in zip(gl.run(flat, inputs), in_onnxruntime(model, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    with pytest.raises(gl.GraphlabError, match="guard"):
        gl.run(flat, inputs | {"bound": np.array(1e3, np.float32)})


def test_a_loop_of_no_iterations_gives_its_initial_states(backend):
    last, rows, counts = gl.run(parse(DOUBLING.format("limit")), [0, [1, 2], 9])
    assert (last.tolist(), rows.shape, counts.shape) == ([1, 2], (0, 2), (0,))


@pytest.mark.parametrize("limit", [0, 1, 4])
@pytest.mark.parametrize("text", [GROWING, NESTED], ids=["a state that grows", "an inner count and outer values"])
def test_irregular_loops_agree_with_onnxruntime(backend, text, limit):
    assert_agrees(parse(text), {"limit": np.array(limit), "x": floats(3)})


@pytest.mark.parametrize("limit", [0, 2])
def test_a_loop_may_keep_only_some_of_its_state(limit):
    text = """g (int64 limit, float[N] x) => (float[M] y) {
        y = Loop(limit, , x) <body = b (int64 i, bool c, float[K] s) => (bool more, float[L] new) {
            more = Identity(c)
            mean = ReduceMean(s)
            is_high = Greater(s, mean)
            new = Compress(s, is_high)
        }>
    }"""
    assert_agrees(parse(text), {"limit": np.array(limit), "x": floats(20)})


def test_an_empty_scan_whose_rows_have_no_known_shape_says_so():
    text = """g (float[T, 2] x) => (int64[T, 1, N] y) {
        y = Scan(x) <num_scan_inputs = 1, body = b (float[2] a) => (int64[1, N] row) { row = NonZero(a) }>
    }"""
    with pytest.raises(gl.GraphlabError, match="runs no iteration"):
        gl.run(parse(text), [floats(0, 2)])


def test_a_scan_follows_its_axes_and_directions(backend):
    assert_agrees(parse(SCAN), {"h": floats(2), "x": floats(2, 5), "z": floats(5, 2)})


def test_the_first_scan_has_a_batch_and_lengths():
    text = """g (int64[2] n, float[2, 1] h, float[2, 3, 1] x) => (float[2, 1] last, float[2, 3, 1] rows) {
        last, rows = Scan(n, h, x) <num_scan_inputs = 1, directions = [1],
            body = b (float[1] s, float[1] a) => (float[1] new, float[1] row) { new = Add(s, a) row = Neg(new) }>
    }"""
    assert_agrees(parse(text, 8), {"n": np.array([3, 2]), "h": floats(2, 1), "x": floats(2, 3, 1)})


@pytest.mark.parametrize("otherwise", ["Neg(x)", "Concat<axis = 0>(x, x)"])
@pytest.mark.parametrize("taken", [True, False])
def test_branches_may_differ_in_shape(backend, otherwise, taken):
    text = f"""g (bool c, float[3] x) => (float[N] y) {{
        y = If(c) <then_branch = a () => (float[K] p) {{ p = Relu(x) }},
                   else_branch = b () => (float[L] q) {{ q = {otherwise} }}>
    }}"""
    assert_agrees(parse(text), {"c": np.array(taken), "x": floats(3)})


def test_a_branch_that_does_not_suit_the_inputs_fails_only_when_taken():
    text = """g (bool c, float[N] x) => (float[M] y) <float[2] w = {1, 2}> {
        y = If(c) <then_branch = a () => (float[K] p) { p = Relu(x) },
                   else_branch = b () => (float[L] q) { q = Add(x, w) }>
    }"""
    plan = gl.compile(parse(text))
    assert plan([True, [-1, 2, 3]])[0].tolist() == [0, 2, 3]
    with pytest.raises(gl.ShapeError, match="cannot broadcast"):
        plan([False, [-1, 2, 3]])


@pytest.mark.parametrize("size", [2, 4], ids=["equal", "ragged"])
def test_a_sequence_can_be_built_and_taken_apart(size):
    text = f"""g (float[2, 6] x) => (float[A, B] last, float[C, D] joined, int64 count) {{
        size = Constant<value_int = {size}>()
        end = Constant<value_int = -1>()
        parts = SplitToSequence<axis = 1>(x, size)
        last = SequenceAt(parts, end)
        fewer = SequenceErase(parts)
        more = SequenceInsert(fewer, last, end)
        joined = ConcatFromSequence<axis = -1>(more)
        count = SequenceLength(more)
    }}"""
    assert_agrees(parse(text), {"x": floats(2, 6)})


def test_unbind_as_pytorch_exports_it_drops_the_axis():
    text = """g (float[2, 6] x) => (float[2] y) {
        one = Constant<value_int = 1>()
        columns = SplitToSequence<axis = 1, keepdims = 0>(x, one)
        y = SequenceAt(columns, one)
    }"""
    np.testing.assert_array_equal(gl.run(parse(text), [floats(2, 6)])[0], floats(2, 6)[:, 1], strict=True)


def test_a_loop_can_append_to_a_sequence():
    text = """g (int64 n, float[2] x) => (float[N, 2] y) {
        empty = SequenceEmpty()
        full = Loop(n, , empty) <body = b (int64 i, bool c, seq(float[2]) s) => (bool more, seq(float[2]) new) {
            more = Identity(c)
            factor = Cast<to = 1>(i)
            item = Mul(x, factor)
            new = SequenceInsert(s, item)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(full)
    }"""
    assert_agrees(parse(text), {"n": np.array(3), "x": floats(2)})


def test_ranges_are_measured_around_a_ragged_sequence():
    text = """g (float[2] a, float[3] b) => (float[3] y) {
        both = SequenceConstruct(a, b)
        one = Constant<value_int = 1>()
        second = SequenceAt(both, one)
        y = Exp(second)
    }"""
    assert [row.node.op for row in gl.ranges(parse(text), [[[0, 0], [1, 2, 20]]]).unsafe("float16")] == ["Exp"]


def test_a_ragged_sequence_cannot_be_returned():
    text = "g (float[2] a, float[3] b) => (seq(float[N]) y) { y = SequenceConstruct(a, b) }"
    with pytest.raises(gl.GraphlabError, match="differ in shape"):
        gl.run(parse(text), [floats(2), floats(3)])


@pytest.mark.parametrize("opset", [None, 20])
def test_sequences_stay_sequences_when_saved(tmp_path, opset):
    text = "g (seq(int64[2]) s, int64[2] x) => (seq(int64[2]) y) { t = SequenceInsert(s, x)  y = Identity(t) }"
    gl.load(parse(text)).save(tmp_path / "m.graphlab")
    gl.load(tmp_path / "m.graphlab").save(tmp_path / "m.onnx", opset=opset)
    inputs = {"s": [np.array([1, 2])], "x": np.array([3, 4])}
    assert [item.tolist() for item in in_onnxruntime(onnx.load(tmp_path / "m.onnx"), inputs)[0]] == [[1, 2], [3, 4]]
