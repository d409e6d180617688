import numpy as np
import pytest
from onnx import numpy_helper

import graphlab as gl
from tests.onnx_nodes import floats, parse
from tests.onnx_text import graph_from
from tests.showpieces import doubling

MEGABYTE = 1 << 20


def test_the_peak_names_the_tensors_that_are_alive_together():
    x = gl.sym.var("x")
    kept = gl.sym.exp(x, name="kept")
    wide = gl.sym.concat(kept, kept, kept, dim=0, name="wide")
    y = gl.sym.broadcast_add(gl.sym.sum(wide, name="total"), kept, name="y")
    report = gl.resources(y, {"x": (MEGABYTE // 4,)}, backend="numpy")
    holders = [(holder.node and holder.node.name, holder.bytes) for holder in report.live_at_peak]
    assert holders == [("wide", 3 * MEGABYTE), (None, MEGABYTE), ("kept", MEGABYTE), ("total", 4)]
    assert report.peak_bytes == 5 * MEGABYTE + 4


def test_a_long_chain_reuses_two_buffers():
    y = gl.sym.var("x")
    for _ in range(30):
        y = gl.sym.sin(y)
    assert gl.resources(y, {"x": (MEGABYTE // 4,)}, backend="numpy").arena_bytes == 2 * MEGABYTE


def test_the_report_shows_the_grants_that_the_kernel_got_and_they_do_not_overlap(backend):
    seen = []

    def kernel(context, x):
        seen.append(context.resources)
        return x

    op = gl.register_op(
        "scratchy",
        kernel,
        resources=lambda attrs: [gl.Request("temp_space", bytes=1)],
        resources_ex=lambda attrs, context: [gl.Request("temp_space", bytes=lambda x: x.nbytes)] * 2,
    )
    y = gl.sym.contrib.foreach(lambda x, _: (op(x, name="inner"), []), gl.sym.var("xs"), [])[0]
    inputs = {"xs": np.ones((2, 25), np.float32)}
    report = gl.resources(y, inputs)
    gl.run(y, inputs)
    assert report.requests("inner") == [gl.Request("temp_space", 100)] * 2
    assert {grant.form for grant in report.grants("inner")} == {"extended"}
    assert [grant.nbytes for grant in seen[0]] == [100, 100]
    assert not np.shares_memory(*seen[0])


def test_a_loop_that_keeps_only_its_state_needs_no_more_memory_when_longer(backend):
    rows, last = gl.sym.contrib.foreach(lambda x, h: (h * x, gl.sym.tanh(h + x)), gl.sym.var("xs"), gl.sym.var("h"))
    short, long = (gl.resources(last, {"xs": (length, 64), "h": (64,)}).arena_bytes for length in (10, 10_000))
    assert short == long
    assert gl.resources(rows, {"xs": (10_000, 64), "h": (64,)}).arena_bytes >= 10_000 * 64 * 4


def test_a_growing_state_is_counted_at_its_largest(backend):
    report = gl.resources(doubling(), [np.ones(1024, "f")])
    holders = [(holder.name, holder.bytes) for holder in report.live_at_peak if holder.bytes > 8]
    assert holders == [("longer", 2 * MEGABYTE), ("h", MEGABYTE), ("x", 4096)]


@pytest.mark.parametrize("making", ["ConstantOfShape(n)", "Expand(one, n)"])
def test_a_shape_that_depends_on_data_is_counted_from_real_inputs_or_not_at_all(making, backend):
    graph = graph_from(f"(int64[1] n, float[1] one) => (float[N] y) {{ y = {making} }}")
    assert gl.resources(graph, {"n": [MEGABYTE], "one": [1]}).peak_bytes == 4 * MEGABYTE + 12
    report = gl.resources(graph, {"n": (1,), "one": (1,)})
    for ask in (lambda: report.peak_bytes, lambda: report.requests("y")):
        with pytest.raises(gl.GraphlabError, match="not known without real inputs"):
            ask()


def test_what_follows_an_interpreted_loop_is_counted_and_what_is_in_it_is_granted(backend):
    graph = graph_from(
        """(float[1024] x, float[1] z) => (float[K] y) {
            n = Constant<value=int64{8}>()
            t = Constant<value=bool{1}>()
            loop = Loop(n, t, x) <body = step (int64 i, bool c, float[P] h) => (bool c, float[Q] longer) {
                [noise] r = RandomUniformLike(h)
                longer = Concat<axis=0>(h, r)
            }>
            wide = Concat<axis=0>(loop, loop, loop, loop)
            shares = Softmax(wide)
            y = Add(shares, z)
        }"""
    )
    report = gl.resources(graph, {"x": np.ones(1024, "f"), "z": [1]})
    large = {holder.name: holder.bytes for holder in report.live_at_peak if holder.bytes >= MEGABYTE}
    assert large == {"loop": MEGABYTE, "wide": 4 * MEGABYTE, "shares": 4 * MEGABYTE}
    assert {request.kind for request in report.requests("noise")} == {"parallel_random"}


def weight_bytes(model, shapes, backend):
    kinds = gl.resources(model, shapes, backend=backend).by_kind()
    return kinds.get("weights", 0) + kinds.get("packed weights", 0)


@pytest.mark.parametrize("rows", [1, 20])
def test_weights_that_a_kernel_reads_where_they_lie_are_counted(backend, rows):
    def model(text, **weights):
        made = parse(f"g (float[{rows}, 128] x) => (float[{rows}, 64] y) {{ {text} }}")
        made.opset_import.add(domain="com.microsoft", version=1)
        made.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
        return made

    twice = model("a = MatMul(x, w) n = Sin(x) b = MatMul(n, w) y = Add(a, b)", w=floats(128, 64))
    assert weight_bytes(twice, {}, backend) == 128 * 64 * 4
    levels, scales = np.ones((64, 4, 16), np.uint8), floats(64 * 4)
    packed = model("y = com.microsoft.MatMulNBits<K=128, N=64, bits=4, block_size=32>(x, w, s)", w=levels, s=scales)
    assert weight_bytes(packed, {}, backend) == (levels.nbytes + scales.nbytes if backend == "onednn" else 128 * 64 * 4)


def test_a_head_that_is_tied_to_the_embedding_is_counted_once(backend):
    model = parse("g (int64[1] i) => (float[1, 96] y) { h = Gather(w, i) t = Transpose(w) y = MatMul(h, t) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(96, 64), "w"))
    assert weight_bytes(model, {"i": np.array([3])}, backend) == 96 * 64 * 4 * (1 if backend == "onednn" else 2)
