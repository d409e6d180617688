"""Exported models pass ONNX's checker and give the graph's values in onnxruntime, at sizes they never saw too."""

import os

import numpy as np
import onnx
import pytest
import scipy.special

import graphlab as gl
from graphlab.dialects.numpy.ufuncs import RULES
from graphlab.formats.onnx.writer import streaming
from tests.numpy_programs import ARRAYS, PROGRAMS, as_function, check
from tests.onnx_nodes import floats, one_node, parse

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
onnxruntime = pytest.importorskip("onnxruntime")
WINDOW = {"kernel": (3, 2), "stride": (2, 3), "pad": (1, 1)}
SCALES = "scales = Constant <value = float[4] {1, 1, 1.5, 2}> ()"


class Exported:
    def __init__(self, graph, path, **options):
        graph.save(path, **options)
        onnx.checker.check_model(path, full_check=True)
        self.graph, self.model = graph, onnx.load(path)
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        self.ops = [node.op_type for node in self.model.graph.node]
        self.shapes = [item.shape for item in self.session.get_inputs()]

    def __call__(self, *arrays):
        return self.session.run(None, dict(zip(self.graph.inputs, arrays, strict=True)))

    def agrees_at(self, *shapes):
        rng = np.random.default_rng(0)
        arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
        for actual, expected in zip(self(*arrays), gl.run(self.graph, arrays, backend="numpy"), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.fixture
def export(tmp_path):
    return lambda graph, **options: Exported(graph, tmp_path / "m.onnx", **options)


@pytest.fixture
def as_file(tmp_path, rng):
    """An MXNet symbol with random weights, by way of files that say nothing of its input's shape."""

    def load(symbol, **shapes):
        symbol.save(str(tmp_path / "net-symbol.json"))
        arguments, _, states = symbol.infer_shape(**shapes)
        named = zip(symbol.list_arguments() + symbol.list_auxiliary_states(), arguments + states, strict=True)
        params = {name: rng.uniform(0.1, 0.5, size).astype(np.float32) for name, size in named if name not in shapes}
        return gl.load(tmp_path / "net-symbol.json", params)

    return load


def features():
    x = gl.sym.Convolution(gl.sym.var("data"), kernel=(3, 3), num_filter=4, name="conv")
    x = gl.sym.LeakyReLU(gl.sym.BatchNorm(x), act_type="prelu")
    x = gl.sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pool_type="avg", pooling_convention="full")
    return gl.sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pooling_convention="full")


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[:24])
def test_a_traced_program_gives_numpys_values(export, program):
    check(export(gl.trace(as_function(program), *ARRAYS.values()))(*ARRAYS.values()), program)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, bool])
def test_every_ufunc_gives_numpys_values(export, dtype):
    x = np.array([-2.5, -0.75, 1e-9, 0.5, 1, 3] if np.dtype(dtype).kind == "f" else [1, 2, 5]).astype(dtype)
    ufuncs = [getattr(np, name) for name in RULES if hasattr(np, name) and not getattr(np, name).signature]
    ufuncs = [ufunc for ufunc in ufuncs if any(loop[0] == x.dtype.char for loop in ufunc.types)]

    def function(x):
        return [ufunc(*[x, x[:, None]][: ufunc.nin]) for ufunc in ufuncs]

    for ufunc, actual, expected in zip(ufuncs, export(gl.trace(function, x))(x), function(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, strict=True, err_msg=ufunc.__name__)


@pytest.mark.parametrize("opset", [11, 13, 18, 21])
def test_a_convolutional_symbol_takes_any_batch_and_image(export, as_file, opset):
    exported = export(as_file(gl.sym.softmax(features(), axis=1), data=(1, 3, 20, 20)), opset=opset)
    assert exported.shapes == [["batch", 3, "height", "width"]]
    assert exported.model.opset_import[0].version == opset
    for shape in [(1, 3, 9, 11), (2, 3, 16, 13), (3, 3, 18, 21)]:
        exported.agrees_at(shape)


def test_a_classifier_keeps_its_names_and_its_image_size(export, as_file):
    x = gl.sym.Convolution(gl.sym.var("data"), kernel=(3, 3), num_filter=2, name="conv")
    exported = export(as_file(gl.sym.FullyConnected(x, num_hidden=5, name="fc"), data=(1, 1, 28, 28)))
    assert exported.shapes == [["batch", 1, 28, 28]]
    assert {"conv", "fc"} <= {node.name for node in exported.model.graph.node}
    assert {"conv_weight", "fc_bias"} <= {tensor.name for tensor in exported.model.graph.initializer}
    assert [output.name for output in exported.model.graph.output] == ["fc_output"]
    exported.agrees_at((3, 1, 28, 28))


def loops():
    def step(row, state):
        grown = gl.sym.contrib.while_loop(
            lambda s: gl.sym.sum(s) < 2, lambda s: (s * 2, [abs(s) + 0.3]), [state], max_iterations=3
        )
        return grown[0], gl.sym.contrib.cond(gl.sym.sum(row) > 0, lambda: row + grown[1][0], lambda: state * row)

    rows, state = gl.sym.contrib.foreach(step, gl.sym.var("x"), gl.sym.var("s"))
    return gl.sym.Group([rows, state]).graph


def test_loops_without_shapes_take_any_rank(export):
    exported = export(loops())
    assert exported.ops.count("Loop") == 1
    exported.agrees_at((9, 2, 3), (2, 3))
    exported.agrees_at((7, 1), (1,))


@pytest.mark.parametrize("width", [3, "width"])
def test_loops_with_shapes_keep_their_length_free(export, width):
    exported = export(loops(), inputs={"x": ("time", width), "s": (width,)}, opset=13)
    assert exported.shapes == [["time", width], [width]]
    exported.agrees_at((12, 3), (3,))


def test_sizes_inside_compositions_follow_the_inputs(export):
    def function(x):
        heads = x.reshape(-1, 2, 3)[1:-1]
        scores = np.tril(np.einsum("bid,bjd->bij", x, x))
        return (
            heads.var(0),
            scores,
            np.roll(x, 2, 1)[:, ::-2],
            np.pad(x, 1),
            np.sort(x, 1)[:, -1],
            np.tile(x, (2, 3, 1)),
        )

    exported = export(gl.trace(function, np.ones((2, 5, 6), np.float32), dynamic_axes={"x": {0: "n", 1: "t"}}))
    assert exported.shapes == [["n", "t", 6]]
    exported.agrees_at((1, 3, 6))
    exported.agrees_at((4, 9, 6))


def test_a_size_that_cannot_stay_free_names_its_node(export):
    graph = gl.trace(lambda x: np.cumprod(x), np.ones(4, np.float32), dynamic_axes={"x": [0]})
    with pytest.raises(gl.GraphlabError, match=r"cumprod.*fixed shapes"):
        export(graph)
    export(graph, inputs={"x": (5,)}).agrees_at((5,))


def test_a_fused_recurrent_layer_becomes_a_loop(export, as_file):
    rnn = gl.sym.RNN(gl.sym.var("data"), state_size=3, num_layers=1, mode="gru", bidirectional=True, name="rnn")
    graph = as_file(rnn, data=(5, 2, 4), rnn_state=(2, 2, 3))
    exported = export(graph, inputs={"data": ("time", "batch", 4), "rnn_state": (2, "batch", 3)})
    exported.agrees_at((6, 1, 4), (2, 1, 3))


ONNX_TEXT = """<ir_version: 8, opset_import: ["": 11]>
g (float[N, 2, 3] x) => (float[N, 2, 3] total, float[3, N, 1, 2, 3] rows) <int64 three = {3}> {
    [normalize] p = Softmax<axis = 1>(x)
    total, rows = Loop(three, "", x) <body = step (int64 i, bool on, s) => (bool more, float[N, 2, 3] t, r) {
        more = Identity(on)
        t = Add(s, p)
        r = Unsqueeze<axes = [1]>(t)
    }>
}"""


@pytest.mark.parametrize("opset", [None, 12, 18])
def test_an_onnx_model_keeps_its_meaning_in_another_opset(export, opset):
    source = onnx.parser.parse_model(ONNX_TEXT)
    exported = export(gl.load(source), opset=opset)
    x = np.random.default_rng(0).normal(size=(4, 2, 3)).astype(np.float32)
    expected = onnxruntime.InferenceSession(source.SerializeToString()).run(None, {"x": x})
    for actual, wanted in zip(exported(x), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-6, strict=True)
    assert (exported.shapes, exported.model.opset_import[0].version) == ([["N", 2, 3]], opset or 11)
    assert (exported.ops == ["Softmax", "Loop"]) == (opset != 18)


def test_a_quantized_graph_keeps_its_int8_weights(export, as_file, rng):
    x = gl.sym.relu(gl.sym.Convolution(gl.sym.var("data"), kernel=(3, 3), num_filter=8))
    graph = as_file(gl.sym.FullyConnected(gl.sym.mean(x, axis=(2, 3)), num_hidden=5), data=(1, 3, 8, 8))
    batch = rng.normal(size=(4, 3, 8, 8)).astype(np.float32)
    exported = export(gl.quantize(graph, [[batch]]))
    weights = [tensor for tensor in exported.model.graph.initializer if len(tensor.dims) > 1]
    assert {tensor.data_type for tensor in weights if tensor.dims[0] * tensor.dims[1] > 8} == {onnx.TensorProto.INT8}
    assert {"QuantizeLinear", "DequantizeLinear"} <= set(exported.ops)
    expected = gl.run(exported.graph, [batch])[0]
    np.testing.assert_allclose(exported(batch)[0], expected, atol=0.02 * np.abs(expected).max())


def test_outputs_may_repeat_or_be_inputs_and_names_may_too(export):
    x, twin = gl.sym.var("x", shape=(2,)), gl.sym.var("x", shape=(2,))
    y = x * 10 + twin
    session = export(gl.sym.Group([y, y, x]).graph).session
    feeds = {item.name: np.full(2, n, np.float32) for n, item in enumerate(session.get_inputs(), 1)}
    assert [output.tolist() for output in session.run(None, feeds)] == [[12, 12], [12, 12], [1, 1]]


def test_large_weights_go_in_a_file_beside_the_model(export, rng, monkeypatch, tmp_path):
    monkeypatch.setattr(streaming, "EMBEDDED_BYTES", 1000)
    weight = rng.normal(size=(3, 2000)).astype(np.float32)
    export(gl.trace(lambda x: x @ weight, np.ones((1, 3), np.float32))).agrees_at((1, 3))
    assert (tmp_path / "m.onnx.data").stat().st_size == weight.nbytes


def test_a_node_that_cannot_be_exported_is_named_and_nothing_is_written(tmp_path):
    custom = gl.register_op("export_test_op", lambda context, x: x)
    for function in (lambda x: custom(x, name="odd"), lambda x: gl.nd.gammaln(x, name="odd")):
        with pytest.raises(gl.GraphlabError, match=r"'odd'.*cannot be exported"):
            gl.trace(function, gl.nd.ones(3)).save(tmp_path / "m.onnx")
    with pytest.raises(gl.GraphlabError, match=r"getitem.*depend"):
        gl.trace(lambda x: x[x > 0], np.ones(3)).save(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    ("program", "alike", "unlike"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x, [5, 6], [-1, 0]),
        (lambda x: x * 2 if x.sum() < 0 else -x, [5, 6], [-1, 0]),
        (lambda x: x * 2 if float(x.sum()) <= 3 else x, [0, 3], [np.nan, 0]),
        (lambda x: x * 2 if float(x.sum()) != 4 else x, [np.nan, 3], [2, 2]),
        (lambda x: x * int(x.max()), [0, 2.5], [0, 3]),
        (lambda x: (x / float(x.max())).sum(), [0, 2], [0, 2.01]),
    ],
)
def test_a_guard_fails_in_the_other_engine_too(export, program, alike, unlike, opset):
    x = gl.nd.array([1, 2])
    with gl.record() as recording:
        recording.outputs = [program(x)]
    exported = export(recording.graph, opset=opset)
    np.testing.assert_allclose(exported(np.float32(alike))[0], program(gl.nd.array(alike)).asnumpy())
    with pytest.raises(Exception, match="the recorded code goes another way"):
        exported(np.float32(unlike))


@pytest.mark.parametrize(
    "function", [np.tan, np.arctan, np.arcsin, np.arccos, scipy.special.erf, scipy.special.erfc, scipy.special.ndtr]
)
def test_float64_keeps_its_precision(export, function):
    x = np.concatenate([np.linspace(-7, 7, 1401), np.linspace(-1, 1, 101), [1e-300, 1e-20, np.nan]])
    x = x if function is np.tan else np.append(x, [1e300, -np.inf])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(export(gl.trace(function, x))(x)[0], function(x), rtol=1e-12)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, w: gl.nd.Convolution(x, w, num_filter=4, num_group=2, **WINDOW, dilate=(1, 2), no_bias=True),
        lambda x, w: gl.nd.Deconvolution(x, w, num_filter=4, num_group=2, **WINDOW, dilate=(1, 2), adj=(1, 0)),
        lambda x, w: gl.nd.Pooling(x, pool_type="avg", **WINDOW, pooling_convention="full"),
        lambda x, w: gl.nd.Pooling(x, pool_type="avg", **WINDOW, count_include_pad=False),
    ],
)
def test_float64_windows_keep_their_precision(export, rng, layer):
    x, w = (gl.nd.array(rng.normal(size=shape), dtype="float64") for shape in [(2, 4, 8, 7), (4, 2, 3, 2)])
    found = export(gl.trace(lambda x: layer(x, w), x))(x.asnumpy())[0]
    np.testing.assert_allclose(found, layer(x, w).asnumpy(), atol=1e-13, rtol=0)


@pytest.mark.parametrize("opset", [11, 18])
def test_extremes_keep_a_nan(export, opset):
    def extremes(x):
        return x.max(1), x.min(1), x.argmax(1), x.argmin(1), x.max()

    x = np.float32([[1, np.nan, 3, np.nan], [np.inf, -np.inf, 0, 1]])
    for found, expected in zip(export(gl.trace(extremes, x), opset=opset)(x), extremes(x), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_size_that_the_weights_leave_open_is_free_or_asked_for(export, as_file):
    def network(convention):
        x = gl.sym.Convolution(gl.sym.var("data"), kernel=(3, 3), num_filter=2)
        x = gl.sym.Pooling(x, kernel=(4, 4), stride=(4, 4), pool_type="sum", pooling_convention=convention)
        return gl.sym.FullyConnected(x, num_hidden=3)

    export(as_file(network("valid"), data=(1, 1, 29, 29))).agrees_at((2, 1, 29, 29))
    graph = as_file(network("full"), data=(1, 1, 29, 29))
    with pytest.raises(gl.GraphlabError, match=r"size of 'data'.*inputs="):
        export(graph)
    export(graph, inputs={"data": ("batch", 1, 29, 29)}).agrees_at((2, 1, 29, 29))


@pytest.mark.parametrize("by_way_of", ["m.onnx", "m.graphlab"])
@pytest.mark.parametrize("size", [2, 5000])
def test_metadata_and_inputs_with_defaults_survive(export, tmp_path, by_way_of, size):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18], model_version: 7, doc_string: "About">'
        "g (float[N] x, float[N] gain) => (float[N] y) { y = Mul(x, gain) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(size, 2, "f4"), "gain"))
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}", "domain": "pets"})
    gl.load(model).save(tmp_path / by_way_of)
    exported = export(gl.load(tmp_path / by_way_of))
    for field in ("metadata_props", "model_version", "doc_string", "domain"):
        assert getattr(exported.model, field) == getattr(model, field)
    assert exported(np.ones(size, "f4"))[0].tolist() == [2] * size
    assert exported.session.run(None, {"x": np.ones(3, "f4"), "gain": np.full(3, 5, "f4")})[0].tolist() == [5] * 3


@pytest.mark.parametrize(
    ("body", "written_for", "opset"),
    [
        ("y = ReduceMean <axes = [2]> (x)", 13, 18),
        ("axes = Constant <value = int64[1] {2}> () y = ReduceMean <noop_with_empty_axes = 0> (x, axes)", 18, 17),
        (f"{SCALES} y = Resize <antialias = 0> (x, , scales)", 18, 17),
        (f"{SCALES} y = Resize <antialias = 0> (x, , scales)", 18, 11),
        (f"{SCALES} roi = Constant <value = float[0] {{}}> () y = Resize (x, roi, scales)", 11, 18),
    ],
)
def test_an_onnx_node_stays_one_node_in_another_opset(export, body, written_for, opset):
    graph = gl.load(parse(f"g (float[1, 1, H, W] x) => (float[1, 1, A, B] y) {{ {body} }}", written_for))
    exported = export(graph, opset=opset)
    assert exported.ops == [graph.nodes[0].op]
    exported.agrees_at((1, 1, 5, 7))


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_a_norm_that_onnxruntime_put_in_an_opset_without_it_is_spelled_out(export, op):
    model, _ = one_node(op, [floats(2, 4), floats(4)], opset=14, fed=1)
    export(gl.load(model)).agrees_at((2, 4))


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:3000],
        lambda x: x[-20:, None, -2:],
        lambda x: x[None, 30::-2, ..., -1, None],
        lambda x: np.split(x, [2, 3000])[1],
        lambda x: np.roll(x, (3, -4), (0, -1)),
        lambda x: np.roll(x, 7),
        lambda x: np.pad(x, [(1, 2), (0, 3)], "edge"),
    ],
)
def test_what_clamps_or_wraps_at_a_free_size_holds_at_every_size(export, function, opset):
    exported = export(gl.trace(function, floats(6, 5), dynamic_axes={"x": [0, 1]}), opset=opset)
    for x in (floats(1, 1), floats(2, 3), floats(25, 4), floats(4000, 2)):
        np.testing.assert_array_equal(exported(x)[0], function(x), strict=True)


def test_mxnets_slices_clamp_at_a_free_size(export):
    x = gl.sym.var("x")
    both = gl.sym.Group([gl.sym.slice(x, begin=(0,), end=(3000,)), gl.sym.split_v2(x, (2, 3000))[1]])
    exported = export(both.graph, inputs={"x": ("n", 2)})
    for rows in (floats(3, 2), floats(4000, 2)):
        for actual, expected in zip(exported(rows), (rows[:3000], rows[2:3000]), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_loop_carries_a_sequence_in_an_opset_whose_identity_cannot(export):
    text = """g (float[2] x) => (float[N] y) {
        n = Constant<value_int = 3>()
        empty = SequenceEmpty()
        full = Loop(n, , empty) <body = b (int64 i, bool c, seq(float[2]) s) => (bool more, seq(float[2]) new) {
            more = Identity(c)
            new = SequenceInsert(s, x)
        }>
        y = ConcatFromSequence<axis = 0>(full)
    }"""
    assert export(gl.load(parse(text, 13)))(np.float32([1, 2]))[0].tolist() == [1, 2] * 3
