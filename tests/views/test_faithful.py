"""The views show what was really computed, say whose values those are, and run no more than they show."""

import base64
import gzip
import re

import numpy as np
import pytest

import graphlab as gl
from graphlab.views.weights import weights_in
from graphlab.widgets.actions import perform
from tests.onnx_text import graph_from
from tests.showpieces import counting, doubling, growing, two_scans, weighted
from tests.views.test_views import said, words


def shown(bench, region="inspector"):
    return words(bench._bench.regions("everything")[region])


def squaring():
    """It was traced on zeros."""
    x = gl.nd.zeros((2,), name="x")
    with gl.record() as recording:
        gl.nd.square(x, name="square")
    return recording.graph


CHECKS = [gl.find_nan, gl.compare, lambda graph, inputs, **options: gl.ranges(graph, [inputs], **options)]


@pytest.mark.parametrize("check", [lambda graph, inputs: gl.show(graph, inputs), *CHECKS])
def test_values_are_those_of_the_call_whatever_becomes_of_the_inputs(check):
    inputs = {"x": np.array([2, 3], "f")}
    result = check(squaring(), inputs)
    inputs["x"][:] = 7
    inputs["x"] = [8, 8]
    bench = result if hasattr(result, "select") else gl.show(result)
    bench.select("square")
    assert "min 4 max 9" in shown(bench)
    assert (
        "From the inputs given" if bench is result else "of those checked" if check is CHECKS[2] else "what was checked"
    ) in shown(bench)


@pytest.mark.parametrize("check", CHECKS)
def test_a_report_is_shown_in_its_own_mode_with_its_own_draws(check):
    y, inputs = gl.sym.Dropout(gl.sym.var("x"), p=0.5, name="drop"), {"x": np.ones(64, "f")}
    expected = gl.debug(y, inputs, training=True).value("drop")
    report = check(y, inputs, training=True)
    gl.run(y, inputs, training=True)
    bench = gl.show(report, node="drop")
    np.testing.assert_array_equal(bench.debugger.value("drop"), expected)
    assert "in training mode" in shown(bench)


def test_values_that_were_not_checked_are_not_passed_off_as_those_that_were():
    graph = squaring()
    assert "not those that were checked" in shown(gl.show(gl.find_nan(graph, [[1, 2]]), [[3, 4]], node="square"))
    (swept,) = gl.sweep(gl.find_nan, graph, [[[1, 2]]])
    text = shown(gl.show(swept, node="square"))
    assert "keep no values" in text and "max" not in text
    assert "From the graph's own example, in inference mode" in shown(gl.show(graph, node="square"))


def test_ranges_show_the_batch_that_overflows_and_count_inputs():
    ranges = gl.ranges(squaring(), [[[1, 2]], [[739, 1]], [[3, 4]]])
    text = shown(gl.show(ranges, node="square"))
    assert "batch 1 of those checked" in text and "max 546121" in text and "1 to 546121" in text
    assert "1 input unsafe" in said(gl.ranges(gl.sym.tanh(gl.sym.var("x")), [{"x": [1e6]}]), view="ranges")


def test_made_up_inputs_and_edits_are_named():
    bench = gl.show(
        gl.sym.exp(gl.sym.relu(gl.sym.var("a") + gl.sym.var("b"), name="h"), name="y"), {"a": [1], "b": (1,)}
    )
    bench.select("y")
    assert "From the inputs given for a and random example inputs for b" in shown(bench)
    bench.debugger.set_value("h", 0)
    assert "with h_output edited" in shown(bench) and "This value was edited" not in shown(bench)
    bench.select("h")
    assert "This value was edited" in shown(bench)


def test_a_weight_that_is_fed_or_edited_shows_as_that():
    graph, _ = weighted()
    bench = gl.show(graph, {"w": np.full((3, 4), 5, "f")}, node="w")
    assert "min 5 max 5" in shown(bench)
    bench = gl.show(graph, node="w")
    bench.debugger.set_value("w", 6)
    assert "min 6 max 6" in shown(bench)


def test_resources_give_no_peak_without_the_inputs_that_it_depends_on():
    text = said(doubling(), view="resources")
    assert "not known without real inputs" in text and "KiB" not in text and "No node asks" not in text
    for thing in (doubling(), gl.resources(doubling(), {"x": (1024,)})):
        assert "Peak 3 MiB" in said(thing, [np.ones(1024, "f")], view="resources")


def test_a_growing_state_has_the_shape_of_its_iteration():
    bench = gl.show(doubling(), [np.ones(1024, "f")], view="unroll", node="twice", iteration=3)
    assert "h 8192" in shown(bench) and "longer 16384" in shown(bench) and "x 8192" in shown(bench, "panel")
    assert ">2048<" not in bench.to_svg()


def test_rows_are_numbered_as_the_scan_numbers_them():
    bench = gl.show(two_scans(), view="unroll", node="minus", unrolled=True, iteration=37)
    (row,) = [item for item in bench._bench.scene.items if item.title == "ys[12]"]
    assert row.iteration == 37 and "xs[12]" in bench.to_svg()
    np.testing.assert_array_equal(bench.debugger.value(row.value, 37), bench.debugger.value("ys")[12])


def test_a_part_lists_all_its_readers_and_its_nans():
    parts = gl.sym.split(gl.sym.var("x"), num_outputs=2, axis=0)
    readers = gl.sym.Group([gl.sym.exp(parts[0], name=f"reader{number}") for number in range(6)])
    text = said(readers, {"x": [1, 1, 1, 1, 1, np.nan] + [1] * 6}, view="split")
    assert "reader5" in text and text.count("1 NaN") == 1


def test_the_profile_counts_the_steps_that_python_does():
    profile = gl.profile(gl.sym.exp(gl.sym.transpose(gl.sym.var("x"))), {"x": np.ones((2, 3), "f")})
    assert "2 steps" in repr(profile) and "steps, 1 only a view 2" in said(profile, view="profile")


def test_the_partition_lists_the_cuts_that_python_does():
    x = gl.sym.relu(gl.sym.var("x"))
    partition = gl.partition(gl.sym.Group([gl.sym.exp(x), gl.sym.sin(x)]), {"x": (4,)}, supported={"relu"})
    text = said(partition, view="partition")
    assert len(partition.cuts) == 2 and "relu → exp" in text and "relu → sin" in text and "across cuts 16 B" in text


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose(w) u = Neg(t) y = ReduceSum(u)",
        "i = Cast<to=7>(x) t = Gather(w, i) y = ReduceSum(t)",
        "t, u = Split<num_outputs=2>(w) y = ReduceSum(u)",
        "t = Scan<num_scan_inputs=1, body = b (float[3] r) => (float[3] s) { s = Identity(r) }>(w) y = ReduceSum(t)",
        "one = Constant<value_float=1.0>() t = Mul(w, one) y = ReduceSum(t)",
        "c = Constant<value=float[2, 3] {100, 900, 731, 100, 900, 173}>() t = Transpose(c) y = ReduceSum(t)",
        "t = CastLike(w, x) u = Relu(t) y = ReduceSum(u)",
        "s = Shape(x) o = ConstantOfShape<value=float[1] {1}>(s) m = ReduceMax(o) t = Mul(m, w) y = ReduceSum(t)",
        "z = ReduceSum(x) p = Mul(z, z) r = Shape(w) e = Expand(p, r) s = SequenceConstruct(w, e) "
        "i = Constant<value_int=0>() t = SequenceAt(s, i) y = ReduceSum(t)",
    ],
)
def test_a_page_spells_out_no_weight_however_it_is_moved(nodes):
    graph = graph_from(f"(float[2] x) => (float[1, 1] y) {{ {nodes} }}", w=[[100, 900, 731], [100, 900, 173]] * 2)
    page = gl.show(graph, {"x": [0, 1]}).to_html()
    saved = gzip.decompress(base64.b64decode(re.search(r'id="gl-saved"[^>]*>([^<]*)', page)[1])).decode()
    assert re.search(r"<dd>900</dd>", saved) and not re.search(r"[> ]-?731[<,]", saved)


def test_the_shape_of_a_weight_is_no_weight():
    graph = graph_from("(float[2, 3] x) => (y) { s = Shape(w) y = Reshape(x, s) }", w=np.ones((3, 2)))
    assert [value.name for value in weights_in(graph)] == ["w"]


def test_a_page_gives_no_range_of_a_tiny_weight():
    weight = re.compile(r"[> ±](731\.5|732)<")

    def holds_it(bench):
        page = bench.to_html()
        saved = gzip.decompress(base64.b64decode(re.search(r'id="gl-saved"[^>]*>([^<]*)', page)[1])).decode()
        assert weight.search("".join(bench._bench.regions("everything").values()))
        return weight.search(saved)

    scaled = graph_from("(float[1] x) => (y) { t = Transpose(w) y = Mul(x, t) }", w=[731.5])
    assert not holds_it(gl.show(gl.ranges(scaled, [{"x": np.float32([3])}])))
    body = "b (float[1] s, float[1] r) => (next, row) { row = Identity(r) next = Mul(s, row) }"
    loop = graph_from(f"(float[1] x) => (y) {{ y, z = Scan<num_scan_inputs=1, body={body}>(x, w) }}", w=[[731.5], [2]])
    assert not holds_it(gl.show(loop, {"x": [3]}, view="unroll", node="row"))


@pytest.mark.parametrize("is_open_ended", [False, True])
def test_showing_and_stepping_run_only_what_is_shown(is_open_ended, backend):
    debugger, calls = counting(2000, is_open_ended)
    bench = gl.show(debugger)._bench
    calls.clear()
    perform(bench, "shown", None)
    bench.regions("everything")
    assert not calls
    for _ in range(10):
        perform(bench, "move", "step_into")
        bench.regions("everything")
    assert len(calls) == debugger.position.iteration[0] + 1
    if is_open_ended:
        perform(bench, "count", None)
    else:
        perform(bench, "seek", {"index": 40})
        assert len(calls) == 20
    assert f"of {len(debugger.timeline):,}" in words(bench.regions("everything")["controls"])


def test_an_interrupted_view_is_not_tried_again():
    def stop(count):
        if count == 50:
            raise KeyboardInterrupt

    debugger, calls = counting(2000)
    bench, calls.on_call = gl.show(debugger), stop
    bench._answer({"view": 0, "name": "set", "value": {"view": "profile"}})
    assert bench.view == "debug" and len(calls) == 50


def test_a_search_stays_in_the_chosen_iteration():
    bench = gl.show(growing(), view="unroll", node="grown", unrolled=True, iteration=37)
    for _ in range(2):
        bench.search("elemwise_add")
        assert "total, iteration 37" in shown(bench)


@pytest.mark.parametrize("backend", ["onednn"], indirect=True)
def test_the_partition_names_only_operators_that_the_user_wrote(backend):
    graph = graph_from(
        "(float[1, 8, 32, 32] x) => (float[1, 8, 32, 32] y)"
        "{ c = Conv(x, w) n = InstanceNormalization(c, s, s) y = Add(n, x) }",
        w=np.ones((8, 8, 1, 1)),
        s=np.arange(8),
    )
    bench = gl.show(graph, view="partition")
    text = shown(bench, "panel") + bench.to_svg()
    assert "InstanceNormalization cannot be fused after Conv" in text and not re.search("multiply|layer_norm", text)


def test_strings_that_were_checked_are_shown():
    graph = graph_from("(string[2] s) => (float[2] y) { y = Cast<to=1>(s) }")
    report = gl.find_nan(graph, {"s": ["1", "2"]})
    assert "From what was checked" in shown(gl.show(report, {"s": ["1", "2"]}, node="y"))
