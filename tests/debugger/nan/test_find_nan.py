import numpy as np
import onnx
import pytest

import graphlab as gl
from graphlab.debugger.replay.evaluation import Evaluator
from tests.debugger.debugged_graphs import conv_block, onnx_graph, place, recurrence, recurrence_inputs

sym = gl.sym
MASK = np.float32([0, 0, -np.inf])


def verdict(finding):
    return finding.node.name, finding.iteration, finding.phase, finding.reaches_output


def elements(finding):
    return [(cause.value.name, cause.index) for cause in finding.causes]


def test_a_clean_run_says_what_was_checked_and_where(backend, rng):
    finding = gl.find_nan(recurrence(), recurrence_inputs(rng), backward=True)
    assert not finding and finding.node is None
    assert "18 values" in finding.checked and "gradients" in finding.checked and backend in finding.checked


def test_the_finding_has_the_line_the_elements_and_the_path(backend):
    ratio = sym.broadcast_div(sym.var("a"), sym.var("b"), name="ratio")
    symbol = sym.sum(sym.tanh(ratio, name="squashed") + sym.exp(sym.var("c"), name="aside"), name="total")
    finding = gl.find_nan(symbol, {"a": [[1, 2], [3, 0]], "b": [[1, 0]], "c": [[1, 1], [1, 1]]})
    assert verdict(finding) == ("ratio", (), "forward", True)
    assert "broadcast_div" in finding.source.text and finding.source.text in str(finding)
    assert elements(finding) == [("a", (1, 1)), ("b", (0, 1))]
    names = [position.node.name for position in finding.path]
    assert (names[:2], names[-1], len(names)) == (["ratio", "squashed"], "total", 4)


def test_the_elements_behind_an_overflowing_product_are_the_large_ones(backend):
    x, w = np.ones((8, 16), np.float32), np.ones((16, 4), np.float32)
    x[5, 11] = w[11, 2] = 1e30
    finding = gl.find_nan(sym.dot(sym.var("x"), sym.var("w")), {"x": x, "w": w})
    assert (finding.element.index, elements(finding)) == ((5, 2), [("x", (5, 11)), ("w", (11, 2))])


def test_an_overflow_is_found_at_its_first_iteration_though_later_ones_overflow_too(backend):
    def step(x, h):
        new = sym.elemwise_add(sym.exp(x, name="grown"), h, name="h")
        return sym.elemwise_sub(new, new, name="zero"), new

    rows, _ = sym.contrib.foreach(step, sym.var("x"), sym.zeros((2,)), name="loop")
    x = np.zeros((60, 2), np.float32)
    x[37, 1] = x[40:, 0] = 100
    finding = gl.find_nan(rows[-1], {"x": x})
    assert verdict(finding) == ("grown", (37,), "forward", True)
    assert [place(position) for position in finding.path[:3]] == [("grown", (37,)), ("h", (37,)), ("zero", (37,))]


def test_only_the_row_that_reaches_the_output_is_blamed(backend):
    rows, _ = sym.contrib.foreach(lambda x, h: (sym.log(x, name="log"), h), sym.var("x"), sym.zeros((1,)))
    finding = gl.find_nan(sym.slice_axis(rows, axis=0, begin=70, end=71), {"x": -np.ones(100)})
    assert verdict(finding) == ("log", (70,), "forward", True)


def test_a_nan_in_a_branch_of_nested_loops(backend):
    def inner(x, h):
        return [], sym.contrib.cond(x < 0, lambda: sym.sqrt(x, name="root"), lambda: h + x)

    def outer(row, h):
        return [], sym.contrib.foreach(inner, row, h)[1]

    _, last = sym.contrib.foreach(outer, sym.var("x"), sym.zeros((1,)))
    assert verdict(gl.find_nan(last, {"x": [[1, -1, 2], [3, 4, -5], [6, 7, 8]]})) == ("root", (1, 2), "forward", True)


def test_a_harmless_mask_is_no_finding_and_is_not_blamed_for_another_fault(backend):
    symbol = sym.softmax(sym.log(sym.var("x"), name="log") + sym.var("mask"))
    assert not gl.find_nan(symbol, {"x": [1, 2, 3], "mask": MASK}, backward=True)
    for x in ([1, -2, 3], [1, 2, -3]):
        assert verdict(gl.find_nan(symbol, {"x": x, "mask": MASK})) == ("log", (), "forward", True)


def test_an_overflow_beside_a_mask_in_one_node_is_that_nodes(backend):
    symbol = sym.exp(sym.var("x") + sym.var("mask"), name="exp")
    assert gl.find_nan(symbol, {"x": [1, 1000, 3], "mask": MASK}).node.name == "exp"


def test_a_mask_that_covers_a_whole_row_does_harm(backend):
    symbol = sym.softmax(sym.var("x") + sym.var("mask"), name="softmax")
    for backward in (False, True):
        finding = gl.find_nan(symbol, {"x": np.ones((2, 3), "f"), "mask": [MASK, [-np.inf] * 3]}, backward)
        assert verdict(finding) == ("softmax", (), "forward", True) and "row [1] is fully masked" in repr(finding)


def test_a_mask_in_an_output_is_no_fault_unless_nothing_else_is_left(backend):
    masked = sym.log_softmax(sym.var("x") + sym.var("mask"))
    assert not gl.find_nan(masked, {"x": [1, 2, 3], "mask": MASK})
    assert gl.find_nan(sym.sum(masked), {"x": [1, 2, 3], "mask": MASK}).node.name == "mask"


def test_a_constant_mask_over_a_whole_row_is_the_softmaxs(backend):
    graph = onnx_graph(
        """g (float[2] x, bool[2] keep) => (float[2] y) <float minus = {-inf}> {
            masked = Where(keep, x, minus)
            y = Softmax(masked)
        }"""
    )
    assert not gl.find_nan(graph, {"x": [1, 2], "keep": np.array([True, False])})
    finding = gl.find_nan(graph, {"x": [1, 2], "keep": np.array([False, False])})
    assert finding.reaches_output and finding.node is graph.nodes[-1]


def test_a_masked_nan_is_reported_only_when_nothing_reaches_the_output(backend):
    x = sym.var("x")
    mixed = sym.sqrt(x, name="masked") + sym.log(sym.var("y"), name="real")
    symbol = sym.where(x >= 0, mixed, sym.zeros_like(x))
    assert verdict(gl.find_nan(symbol, {"x": [-1, 1], "y": [1, 1]})) == ("masked", (), "forward", False)
    assert verdict(gl.find_nan(symbol, {"x": [-1, 1], "y": [1, -1]})) == ("real", (), "forward", True)


def test_an_infinity_that_goes_away_is_no_finding_but_is_mentioned(backend):
    finding = gl.find_nan(1 / (1 + sym.exp(sym.var("x"), name="grown")), {"x": [1000]})
    assert not finding and "infinity from exp 'grown' went away" in finding.checked


@pytest.mark.parametrize("name", ["x", "weight"])
def test_an_input_or_parameter_that_holds_one_is_named(backend, rng, name):
    graph, arrays = conv_block(rng)
    arrays[name][1, 2, 0, 1] = np.nan
    finding = gl.find_nan(graph.replace("weight", arrays["weight"]), {"x": arrays["x"]})
    assert (finding.node.name, finding.element.index) == (name, (1, 2, 0, 1))


def test_a_nan_before_a_fused_relu_is_seen_even_where_the_engine_swallows_it(backend, rng):
    graph, arrays = conv_block(rng)
    graph, inputs = graph.replace("variance", np.float32([1, 1, -1, 1])), {"x": arrays["x"]}
    finding = gl.find_nan(graph, inputs)
    assert verdict(finding) == ("norm", (), "forward", np.isnan(gl.run(graph, inputs)[0]).any())
    assert elements(finding) == [("variance", (2,))]


def test_a_nan_only_in_a_gradient(backend):
    symbol = sym.sqrt(sym.sum(sym.square(sym.var("x")), axis=1, name="squares"), name="length")
    inputs = {"x": [[3, 4], [0, 0]]}
    assert not gl.find_nan(symbol, inputs)
    finding = gl.find_nan(symbol, inputs, backward=True)
    assert verdict(finding) == ("length", (), "backward", True)
    assert (elements(finding), finding.output) == ([("squares_output", (1,))], "the gradient of 'x'")


def test_a_gradient_that_goes_wrong_in_one_iteration(backend):
    def step(x, h):
        return [], sym.tanh(h + sym.sqrt(x * sym.var("w"), name="root"))

    _, last = sym.contrib.foreach(step, sym.var("x"), sym.zeros((1,)))
    finding = gl.find_nan(last, {"x": [1, 2, 0, 3], "w": [1]}, backward=True)
    assert verdict(finding) == ("root", (2,), "backward", True)


@pytest.mark.parametrize(("function", "x", "phase"), [("sqrt", -1, "forward"), ("log", 0, "backward")])
def test_a_masked_value_that_spoils_the_gradient(backend, function, x, phase):
    data = sym.var("x")
    symbol = sym.where(data > 0, getattr(sym, function)(data, name="unsafe"), sym.zeros_like(data))
    assert verdict(gl.find_nan(symbol, {"x": [x, 1]}, backward=True)) == ("unsafe", (), phase, True)


def test_a_nan_that_trips_a_guard_is_the_answer_and_another_branch_is_an_error(backend):
    x = gl.nd.array([1, 2])
    with gl.record() as recording:
        logs = gl.nd.log(x)
        if logs.sum() > 0:
            recording.outputs = logs * 2
    finding = gl.find_nan(recording.graph, {"x": [2, -1]})
    assert (verdict(finding), elements(finding)) == (("logs", (), "forward", False), [("x", (1,))])
    assert "before the run failed at guard" in repr(finding)
    with pytest.raises(gl.GraphlabError, match="guard"):
        gl.find_nan(recording.graph, {"x": [0.1, 0.1]})


def test_a_run_that_fails_raises_its_error():
    with pytest.raises(gl.ShapeError):
        gl.find_nan(sym.dot(sym.var("x"), sym.var("w")), {"x": np.ones((2, 3)), "w": np.ones((4, 5))})


@pytest.mark.parametrize("reader", [lambda x: sym.Pooling(x, kernel=(2, 2), pool_type="max"), lambda x: x > 0])
def test_a_nan_in_an_input_is_seen_though_its_reader_swallows_it(backend, reader):
    finding = gl.find_nan(reader(sym.var("x")), {"x": [[[[1, np.nan], [2, 3]]]]})
    assert (finding.node.name, finding.element.index) == ("x", (0, 0, 0, 1))


def test_a_nan_in_a_head_gradient_is_not_blamed_on_a_node(backend):
    finding = gl.find_nan(sym.tanh(sym.var("x"), name="y"), {"x": [1, 2]}, True, [1, np.nan])
    assert finding.headline == "NaN in the head gradient of 'y_output', reaching the gradient of 'x'"


def test_an_overflow_is_found_in_the_cast_to_a_narrow_float(backend):
    """The largest float8_e4m3fn is 448, and it has no infinity."""
    text = """<ir_version: 9, opset_import: ["": 19]>
        model (float[2] x) => (float[2] y) { narrow = Cast<to=17, saturate=0>(x) y = Cast<to=1>(narrow) }"""
    graph, inputs = gl.load(onnx.parser.parse_model(text)), {"x": np.float32([1, 1000])}
    finding = gl.find_nan(graph, inputs)
    assert finding.node is graph.nodes[0] and finding.reaches_output and elements(finding) == [("x", (1,))]
    d = gl.debug(graph, inputs)
    d.set_value("narrow", [1, 447])
    np.testing.assert_array_equal(d.outputs[0], [1, 448])


@pytest.mark.parametrize(("dtype", "size"), [("float16", 200), ("float32", 1e20)])
@pytest.mark.parametrize("rows", [2, 4096])
def test_an_overflow_that_leaves_a_row_finite_but_wrong_is_a_finding(backend, rng, dtype, size, rows):
    def normalize(x):
        centred = x - x.mean(1, keepdims=True)
        squares = centred * centred
        return centred / np.sqrt(squares.mean(1, keepdims=True) + 1e-5)

    x = rng.normal(size=(rows, 8)).astype(dtype)
    graph = gl.trace(normalize, x)
    assert not gl.find_nan(graph)
    x[1] = np.float64([2, -2] * 4) * size
    finding = gl.find_nan(graph, [x])
    assert verdict(finding) == ("squares", (), "forward", True) and finding.element.index == (1, 0)
    assert "finite but wrong" in repr(finding)


def test_an_overflow_in_a_cast_or_a_loop_that_spoils_the_result(backend):
    graph = onnx_graph(
        "g (float[2] x) => (float16[2] y) { narrow = Cast<to=10>(x)  root = Sqrt(narrow)  y = Reciprocal(root) }"
    )
    assert gl.find_nan(graph, {"x": [1, 1e5]}).node is None  # 0 in place of 0.003, beside 1
    assert gl.find_nan(graph, {"x": [2e4, 1e5]}).node is graph.nodes[0]
    data = sym.var("x")
    rows, _ = sym.contrib.foreach(lambda x, h: (sym.square(x, name="square"), h), data, sym.zeros((1,)))
    finding = gl.find_nan(data / sym.sqrt(rows), {"x": [[1], [1e25], [2]]})
    assert verdict(finding) == ("square", (1,), "forward", True)


def test_an_overflow_whose_result_is_not_used_is_no_finding(backend):
    x = sym.var("x")
    assert not gl.find_nan(sym.where(x < 10, x / sym.sqrt(sym.square(x)), sym.ones_like(x)), {"x": [1, 1e25]})


def test_a_check_that_saw_no_value_is_an_error(backend):
    with gl.record() as recording:
        np.log(np.ones(2))
    for graph, inputs in ((recording.graph, None), (sym.log(sym.var("x")), {"x": np.ones((0, 2))})):
        with pytest.raises(gl.GraphlabError, match="nothing was checked"):
            gl.find_nan(graph, inputs)


def test_a_healthy_run_is_cleared_without_recomputing(backend, rng, monkeypatch):
    graph, arrays = conv_block(rng)
    monkeypatch.setattr(Evaluator, "__call__", None)
    assert not gl.find_nan(graph, {"x": arrays["x"]})


def test_a_nan_that_is_masked_among_constants_or_in_a_fused_step_is_still_seen(backend):
    graph = onnx_graph(
        """g (float[2] x) => (float[2] y) <float[2] w = {-1, 4}> {
            root = Sqrt(w)  bad = IsNaN(root)  safe = Where(bad, w, root)  y = Mul(x, safe) }"""
    )
    assert gl.find_nan(graph, {"x": [1, 2]}).node is graph.nodes[0]
    x = np.linspace(-1, 1, 1 << 14, dtype="f")
    assert gl.find_nan(gl.trace(lambda x: np.where(x > 0, np.sqrt(x * 2), x), x)).node.op == "sqrt"


@pytest.mark.parametrize(("first", "x", "is_found"), [("Abs", np.nan, False), ("Sqrt", -1, True)])
def test_a_missing_value_that_is_imputed_is_no_finding_but_a_nan_that_is_made_is(first, x, is_found):
    text = f"""<ir_version: 9, opset_import: ["": 19, "ai.onnx.ml": 1]> model (float[1, 2] x) => (float[1, 2] y) {{
        h = {first}(x)  y = ai.onnx.ml.Imputer<imputed_value_floats=[0.0], replaced_value_float: float = nan>(h) }}"""
    assert bool(gl.find_nan(onnx.parser.parse_model(text), [[[1, x]]])) == is_found


@pytest.mark.parametrize(("dtype", "large"), [(np.float16, 300), (np.float32, 1e20)])
def test_an_overflow_that_zeroes_one_small_factor_among_large_ones_is_found(backend, dtype, large):
    def norm(x):
        squares = x * x
        return x * (1 / np.sqrt(squares.mean(-1, keepdims=True)))

    x = np.array([[1, -1], [large, -large]], dtype)
    with np.errstate(over="ignore"):
        graph = gl.trace(norm, x)
    np.testing.assert_array_equal(gl.run(graph)[0], [[1, -1], [0, 0]])
    finding = gl.find_nan(graph)
    assert finding.node.name == "squares" and "finite but wrong" in str(finding)


def test_an_overflow_between_a_product_and_its_activation_is_found(backend):
    x = sym.var("x")
    cubed = sym.elemwise_mul(sym.dot(x, sym.var("w")) * x, x, name="cubed")
    inputs = {"x": np.full((2, 32), 7e12, np.float32), "w": np.eye(32, dtype=np.float32)}
    finding = gl.find_nan(sym.tanh(cubed / 3e38), inputs)  # It gives 1 for tanh(1.14).
    assert finding.node.name == "cubed"
