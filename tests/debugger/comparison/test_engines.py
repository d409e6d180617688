import numpy as np
import onnx
import pytest

import graphlab as gl
from tests import faulty_engines
from tests.onnx_text import graph_from, residual_network

pytest.importorskip("onnxruntime")

STEP = "[product] product = MatMul(h, w)  [wave] wave = Sin(product)"
LOOP = """Loop(count, , x) <body = step (int64 i, bool on, float[N, 4] h) => (bool on2, float[M, 4] h2) {
    on2 = Identity(on) %s }>"""
BRANCH = """If(flag) <then_branch = a () => (float[N, 4] wave) { %s },
    else_branch = b () => (float[N, 4] other) { other = Neg(h) }>"""
SCAN = "Scan<num_scan_inputs=1, scan_input_directions=[1], body = step (float[4] h) => (float[4] wave) {%s}>(x)"
CONTROL = {
    "branch": f"h = Abs(x)  y = {BRANCH % STEP}",
    "loop": "y = " + LOOP % f"{STEP}  h2 = Add(wave, h)",
    "growing": "y = " + LOOP % f"{STEP}  h2 = Concat<axis=0>(wave, h)",
    "nested": "y = " + LOOP % f"flag2 = Less(i, count)  h2 = {BRANCH.replace('flag', 'flag2') % STEP}",
    "scan": "y = " + SCAN % STEP,
}


@pytest.fixture(params=CONTROL)
def controlled(request, rng):
    text = f"(float[2, 4] x, bool flag, int64 count) => (float[K, 4] y) {{ {CONTROL[request.param]} }}"
    return graph_from(text, w=rng.normal(size=(4, 4)) / 2), [rng.normal(size=(2, 4)), np.array(True), np.array(3)]


@pytest.fixture
def network(rng):
    return residual_network(rng), {"x": rng.normal(size=(2, 3, 8, 8)).astype("f")}


def names(comparison):
    return [row.node.name for row in comparison.culprits]


@pytest.mark.parametrize("engine", ["onnxruntime", faulty_engines.honest])
def test_the_nodes_inside_loops_and_branches_are_compared(controlled, engine):
    comparison = gl.compare(*controlled, against=engine)
    assert comparison.ok and {"product", "wave"} <= {row.node.name for row in comparison.rows}


def test_a_fault_inside_a_loop_or_branch_is_the_one_culprit(controlled):
    assert names(gl.compare(*controlled, against=faulty_engines.wrong_at("Sin"))) == ["wave"]


@pytest.mark.parametrize("op", ["Add", "Mul", "Sum"])
def test_onnxruntime_with_free_sizes_and_two_convolutions_that_meet(rng, op):
    graph = graph_from(
        f"""(float[N, 32, H, W] x) => (float[N, 32, H, W] y) {{
            a = Conv(x, w)  pooled = GlobalMaxPool(a)  b = Conv(pooled, w)  both = {op}(a, b)  act = Relu(both)
            c = Conv(act, w)  more = Add(c, a)  y = Conv(more, w) }}""",
        w=rng.normal(size=(32, 32, 1, 1)) / 6,
    )
    assert gl.compare(graph, [rng.normal(size=(2, 32, 5, 7))], against="onnxruntime").ok


def test_a_function_may_give_its_outputs_by_name_and_sees_the_users_names(network):
    def by_name(path, inputs):
        model = gl.load(path)
        assert list(inputs) == ["x"] and model.outputs[0] == "scores" and model.node("conv2")
        return dict(zip(model.outputs, gl.run(model, inputs), strict=True))

    comparison = gl.compare(*network, against=by_name)
    assert comparison.ok and len(comparison.rows) == 10 and "'by_name'" in comparison.verdict


def test_a_functions_faulty_node_is_found(network):
    assert names(gl.compare(*network, against=faulty_engines.wrong_at("MaxPool"))) == ["pool"]


def test_a_fault_that_looking_would_hide_is_kept_in_sight(network):
    (culprit,) = gl.compare(*network, against=faulty_engines.wrong_when_fused("Conv", "Add")).culprits
    assert (culprit.node.name, [node.name for node in culprit.covers]) == ("sum", ["conv2"])


def test_an_engine_that_cannot_give_some_tensors_gives_the_others(network):
    def fussy(path, inputs):
        if "flat" in gl.load(path).outputs:
            raise RuntimeError("no")
        return faulty_engines.wrong_at("MaxPool")(path, inputs)

    assert names(gl.compare(*network, against=fussy)) == ["pool"]


@pytest.mark.parametrize("engine", ["onnxruntime", faulty_engines.honest])
def test_a_shape_that_follows_from_a_draw_raises_no_alarm(engine):
    graph = graph_from(
        """(float[200] x) => (float[N] y) {
            first = RandomNormalLike(x)  kept = Greater(first, x)  some = Compress(first, kept)
            second = RandomUniformLike(some)  y = Add(some, second) }"""
    )
    comparison = gl.compare(graph, [np.zeros(200)], against=engine)
    assert comparison.ok and "random draws" in comparison.verdict


@pytest.mark.parametrize(
    ("engine", "message"),
    [
        (lambda x: x, r"run\(path, inputs\)"),
        (lambda path, inputs: 1 / 0, "cannot run this graph: ZeroDivisionError"),
        (lambda path, inputs: None, "must give its file's 1 outputs"),
        (lambda path, inputs: {"other": 1}, "no output 'scores'"),
    ],
)
def test_a_function_that_is_no_engine_is_explained(network, engine, message):
    with pytest.raises(gl.GraphlabError, match=message):
        gl.compare(*network, against=engine)


@pytest.mark.parametrize("op", ["BatchNormalization", "MaxPool", "Add", "Gemm"])
def test_an_engine_of_one_output_is_given_parts_of_the_model(network, op):
    def narrow(path, inputs):
        assert len(gl.load(path).outputs) == 1
        return faulty_engines.wrong_at(op)(path, inputs)

    (culprit,) = gl.compare(*network, against=narrow).culprits
    assert (culprit.node.op, culprit.covers) == (op, ())


def test_a_fault_in_the_work_on_a_weight_is_that_nodes():
    graph = graph_from("(float[1, 2] x) => (float[1, 2] y) { soft = Sigmoid(w)  y = MatMul(x, soft) }", w=np.eye(2))
    assert names(gl.compare(graph, [[[1, 2]]], against=faulty_engines.wrong_at("Sigmoid"))) == ["soft"]


def test_a_layer_that_rounds_its_own_input_has_the_harm_that_the_outputs_show(rng, tmp_path):
    from onnxruntime.quantization import quantize_dynamic

    graph = graph_from(
        "(float[N, 8] x) => (float[N, 8] y) { t = Tanh(x)  y = MatMul(t, w) }", w=rng.normal(size=(8, 8))
    )
    graph.save(tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int8.onnx")
    comparison = gl.compare(graph, [rng.normal(size=(8, 8))], against=tmp_path / "int8.onnx")
    assert names(comparison) == ["y"] and comparison.culprits[0].harm == pytest.approx(comparison.error, rel=1e-2)


def of_any_kind(text):
    return gl.load(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "ai.onnx.ml": 1]> g {text}'))


@pytest.mark.parametrize("engine", ["onnxruntime", faulty_engines.honest])
@pytest.mark.parametrize(
    "text",
    [
        "(float[3, 2] x) => (seq(float[1, 2]) y) { y = SplitToSequence(x) }",
        "(seq(float[2]) x) => (float[N] y) { y = ConcatFromSequence<axis=0>(x) }",
    ],
)
def test_sequences_go_to_an_engine_and_come_back(rng, engine, text):
    assert gl.compare(of_any_kind(text), [rng.random((3, 2), "f")], against=engine).ok


@pytest.mark.parametrize(("labels", "ok"), [('"a", "b"', True), ('"b", "a"', False), ('"a", "c"', False)])
def test_dictionaries_are_compared_by_their_labels(labels, ok):
    text = "(float[N, 2] x) => (seq(map(string, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_strings=[%s]>(x) }"
    assert gl.compare(of_any_kind(text % '"a", "b"'), [[[0.1, 0.9]]], against=of_any_kind(text % labels)).ok == ok
