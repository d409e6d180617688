"""Opening ONNX files, sound and unsound."""

import contextlib
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphlab as gl
from graphlab.dialects.onnx.definition import domain_of
from graphlab.ir.errors import FormatError, GraphError, LimitError
from tests.onnx_nodes import assert_agrees, floats, in_onnxruntime, one_node, parse

AFFINE = """g (float[batch, 2] x, float[2] b) => (float[batch, 2] y) <float[2] w = {2, 3}, float[2] b = {1, 1}> {
    half = Constant<value_float = 0.5>()
    scaled = Mul(x, w)
    shifted = Add(scaled, b)
    y = Mul(shifted, half)
}"""


@pytest.fixture
def split_model(tmp_path):
    """A model in a folder of its own, whose weight is in ``data`` beside it."""
    (tmp_path / "model").mkdir()
    path, (model, _) = tmp_path / "model/m.onnx", one_node("MatMul", [floats(2, 8), floats(8, 64)], fed=1)
    onnx.save(model, path, save_as_external_data=True, location="data")
    return path


def test_initializers_are_parameters_and_constants_are_not_nodes():
    graph = gl.load(parse(AFFINE))
    assert (graph.inputs, list(graph.params), graph.outputs) == (["x"], ["w", "b"], ["y"])
    assert [node.name for node in graph.nodes] == ["Mul_0", "Add_0", "Mul_1"]
    assert graph.value("scaled").shape == ("batch", 2)
    assert gl.run(graph, {"x": [[1, 1]]})[0].tolist() == [[1.5, 2]]
    assert gl.run(graph, {"x": [[1, 1]], "b": [0, 5]})[0].tolist() == [[1, 4]]


def test_a_made_up_name_avoids_those_in_the_model():
    model = parse("g (float x) => (float y) { Neg_1 = Neg(x) y = Neg(Neg_1) }")
    model.graph.node[1].name = "Neg_0"
    assert [node.name for node in gl.load(model).nodes] == ["Neg_2", "Neg_0"]


def test_nodes_may_be_listed_in_any_order():
    text = """g (bool c, float x) => (float y) {
        y = If(c) <then_branch = a () => (float p) { p = Abs(late) }, else_branch = b () => (float q) { q = Neg(x) }>
        late = Add(x, x)
    }"""
    assert gl.run(parse(text), [True, -2])[0] == 4


def test_a_long_chain_loads_backwards():
    model = parse("g (float v0) => (float v5000) { }")
    model.graph.node.extend(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(5000)))
    assert gl.load(model).nodes[0].inputs[0].name == "v0"


def test_an_unknown_operator_opens_and_is_named_when_run():
    graph = gl.load(parse("g (float[2] x) => (float[2] y) { y = local.Mystery<depth = 3>(x) }"))
    (node,) = graph.nodes
    assert (node.op, domain_of(node.operator), node.attrs["depth"]) == ("Mystery", "local", 3)
    assert node.outputs[0].shape == (2,)
    with pytest.raises(gl.GraphlabError, match=r"no .* operator 'Mystery'"):
        gl.run(graph, [[1, 2]])


def test_local_functions_are_inlined_in_scopes():
    model = parse("""g (float[3] x) => (float[3] y) {
        [first] a = local.Block<slope = 0.5>(x)
        [second] y = local.Block(a, x)
    }
    <domain: "local", opset_import: ["": 18, "local": 1]>
    Block <slope: float = 0.25> (v, top) => (out) {
        low = local.Leak<a = @slope>(v)
        cap = Constant<value_float = -0.1>()
        out = Clip(low, , cap)
    }
    <domain: "local", opset_import: ["": 18]>
    Leak <a> (v) => (out) { out = LeakyRelu<alpha: float = @a>(v) }""")
    graph = gl.load(model)
    assert [node.op for node in graph.find(scope="second")] == ["LeakyRelu", "Clip"]
    assert graph.node("a").scope == ("first",)
    assert gl.run(graph, [[-8, -1, 4]])[0] == pytest.approx([-1, -0.125, -0.1])


def test_a_function_that_calls_itself_is_refused():
    text = """g (float x) => (float y) { y = local.F(x) }
    <domain: "local", opset_import: ["local": 1]> F (v) => (out) { out = local.F(v) }"""
    with pytest.raises(LimitError, match="nested"):
        gl.load(parse(text))


def test_functions_that_multiply_past_the_limit_are_refused_at_once():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = [f"{header} F{i} (v) => (out) {{ a = local.F{i + 1}(v) out = local.F{i + 1}(a) }}" for i in range(30)]
    with pytest.raises(LimitError, match="nodes"):
        gl.load(parse(" ".join(["g (float x) => (float y) { y = local.F0(x) }", *functions])))


def test_scopes_and_lines_come_from_names_and_pytorchs_notes():
    model = parse(AFFINE)
    named, noted = model.graph.node[1:3]
    named.name = "/encoder/layer.0/attention/Mul"
    trace = (
        'File "/home/me/net.py", line 7, in forward\n    x = self.block(x)\n'
        '  File "/home/me/net.py", line 21, in forward\n    return self.dense(x)\n'
        '  File "/env/site-packages/torch/nn/modules/linear.py", line 134, in forward\n    return F.linear(input)'
    )
    noted.metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    noted.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'blocks.0', 'blocks.0.dense', 'linear']")
    first, second, _ = gl.load(model).nodes
    assert (first.scope, first.source) == (("encoder", "layer.0", "attention"), None)
    assert second.scope == ("blocks.0", "dense")
    assert (second.source.file, second.source.line) == ("/home/me/net.py", 21)
    assert second.source.text == "return self.dense(x)"


def test_a_sparse_initializer_is_dense_in_the_graph():
    model = parse("g (float[2, 2] x) => (float[2, 2] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(np.float32([5, 7]), "w"), numpy_helper.from_array(np.array([[0, 1], [1, 0]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2, 2]))
    assert gl.load(model).params["w"].tolist() == [[0, 5], [7, 0]]


def test_a_small_file_cannot_ask_for_a_vast_sparse_tensor():
    model = parse("g (double[1] x) => (double[N] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(np.ones(1), "w"), numpy_helper.from_array(np.array([0]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2**35]))
    with pytest.raises(LimitError, match="sparse tensor 'w'"):
        gl.load(model)


def test_a_small_file_cannot_ask_for_a_vast_sequence():
    text = """g (float[1] x) => (float[N] y) {
        shape = Constant<value_ints = [1000001]>()
        two = Constant<value_int = 2>()
        long = Expand(x, shape)
        pairs = SplitToSequence(long, two)
        y = SequenceAt(pairs, two)
    }"""
    with pytest.raises(LimitError, match="tensors in a sequence"):
        gl.run(parse(text), [[1]])


def test_four_bit_weights_are_dequantized_by_block():
    model, inputs = one_node("DequantizeLinear", [np.zeros(1), floats(2, 2)], {"block_size": 2}, opset=21, fed=0)
    model.graph.initializer[0].CopyFrom(helper.make_tensor("x0", onnx.TensorProto.INT4, [2, 3], [-8, 7, 1, 0, -1, 3]))
    assert_agrees(model, inputs)


@pytest.mark.parametrize(
    "body, message",
    [
        ("y = Add(x, ghost)", "Add 'Add_0' reads 'ghost'"),
        ("a = Neg(y) y = Neg(a)", "cycle"),
        ("y = Neg(x) y = Abs(x)", "'y' is defined twice"),
        ("a = Neg(x)", "Output 'y': nothing in the graph computes"),
        ("y = If(x)", "needs the graphs"),
        ("y = Loop(x, x, x) <body = b (int64 i) => (int64 j) { j = Neg(i) }>", "must take 3 inputs"),
    ],
)
def test_an_impossible_graph_opens_and_says_why_it_cannot_run(body, message):
    graph = gl.load(parse(f"g (float x) => (float y) {{ {body} }}"))
    with pytest.raises(GraphError, match=message):
        gl.run(graph, [1.0])


@pytest.mark.parametrize("dims, message", [([2**40, 2**40], "impossible"), ([-1], "impossible"), ([3], "damaged")])
def test_a_tensor_must_have_the_data_that_its_shape_claims(dims, message):
    model = parse(AFFINE)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(FormatError, match=f"'w'.* {message}"):
        gl.load(model)


def test_the_first_version_of_the_format_has_no_opset_and_no_types_of_attributes():
    model = parse("g (float[2, 2] x) => (float y) { t = Transpose<perm = [1, 0]>(x) y = LeakyRelu<alpha = 0.5>(t) }")
    model.ir_version = 1
    model.ClearField("opset_import")
    for node in model.graph.node:
        node.attribute[0].ClearField("type")
    assert gl.run(model, [[[1, 2], [-4, 3]]])[0].tolist() == [[1, -2], [2, 3]]


def test_every_truncation_of_a_file_is_an_error(tmp_path):
    model, path = parse(AFFINE), tmp_path / "m.onnx"
    model.opset_import.pop()
    data = model.SerializeToString()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(FormatError, match=r"m\.onnx"):
            gl.load(path)


def test_a_corrupt_file_opens_or_raises_a_graphlab_error(tmp_path, rng):
    data, path, opened = np.frombuffer(parse(AFFINE).SerializeToString(), np.uint8), tmp_path / "m.onnx", 0
    for _ in range(500):
        changed = data.copy()
        changed[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(changed.tobytes())
        with contextlib.suppress(gl.GraphlabError):
            graph = gl.load(path)
            assert all(isinstance(name, str) for name in (*graph.inputs, *graph.outputs, *graph.params))
            gl.run(graph, [[[1, 2]]], backend="numpy")
            opened += 1
    assert 0 < opened < 500


def test_an_open_graph_keeps_its_weights_when_their_file_is_overwritten(split_model):
    graph = gl.load(split_model)
    np.testing.assert_allclose(gl.run(graph, [floats(2, 8)])[0], floats(2, 8) @ floats(8, 64), atol=1e-5)
    with open(split_model.with_name("data"), "r+b") as file:
        file.write(np.float32(42).tobytes())
        file.truncate()
    np.testing.assert_array_equal(graph.params["x1"], floats(8, 64))


def test_external_data_that_is_short_or_missing_is_named(split_model):
    data = split_model.with_name("data")
    data.write_bytes(data.read_bytes()[:100])
    with pytest.raises(FormatError, match=r"'x1' .* only 100"):
        gl.load(split_model)
    data.unlink()
    with pytest.raises(FormatError, match="'x1' is missing"):
        gl.load(split_model)
    with pytest.raises(FormatError, match="by its path"):
        gl.load(onnx.load(split_model, load_external_data=False))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_stays_under_the_models_folder(split_model, tmp_path, way):
    outside = split_model.with_name("data").rename(tmp_path / "secret")
    split_model.with_name("link").symlink_to(outside)
    model = onnx.load(split_model, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = {"relative": "../secret", "absolute": str(outside)}.get(
        way, way
    )
    split_model.write_bytes(model.SerializeToString())
    with pytest.raises(FormatError, match="outside the model's folder"):
        gl.load(split_model)


def test_a_model_opens_from_hugging_faces_cache_of_links(split_model, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name, blob in (("m.onnx", "0a1b"), ("data", "2c3d")):
        (tmp_path / "snapshot" / name).symlink_to(split_model.with_name(name).rename(split_model.with_name(blob)))
    np.testing.assert_array_equal(gl.load(tmp_path / "snapshot/m.onnx").params["x1"], floats(8, 64))


def test_an_ordinary_file_opens_without_the_onnx_package_and_does_not_disturb_it(split_model):
    code = """if True:
        import pickle, sys, graphlab as gl
        gl.load(sys.argv[1])
        assert "onnx" not in sys.modules
        import onnx
        assert gl.load(pickle.loads(pickle.dumps(onnx.load(sys.argv[1])))).inputs == ["x0"]
    """
    subprocess.run([sys.executable, "-c", code, split_model], check=True)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("code", [*range(1, 8), *range(9, 14), onnx.TensorProto.BFLOAT16])
def test_tensors_of_each_type_are_read_as_onnx_reads_them(code, raw):
    model, array = (
        parse("g () => (float w) { }"),
        np.array([[0, 1, 200, -7]]).astype(helper.tensor_dtype_to_np_dtype(code)),
    )
    model.graph.initializer.append(helper.make_tensor("w", code, (1, 4), array.tobytes() if raw else array, raw))
    np.testing.assert_array_equal(gl.load(model).output_values[0].constant.array(), array, strict=True)


def test_a_name_that_is_not_text_is_damage(tmp_path):
    (tmp_path / "m.onnx").write_bytes(parse(AFFINE).SerializeToString().replace(b"Mul", b"M\xffl"))
    with pytest.raises(FormatError, match="not text"):
        gl.load(tmp_path / "m.onnx")


def test_large_weights_are_read_apart_and_outlive_their_file(tmp_path):
    path, weights = tmp_path / "m.onnx", [floats(3, 4099), floats(4099), floats(3, 1)]
    model, inputs = one_node("Sum", [floats(3, 4099), *weights], fed=1)
    onnx.save(model, path)
    whole, graph = path.read_bytes(), gl.load(path)
    for length in (len(whole) // 3, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(FormatError, match="truncated"):
            gl.load(path)
    for loaded, weight in zip(graph.params.values(), weights, strict=True):
        np.testing.assert_array_equal(loaded, weight)
    np.testing.assert_array_equal(gl.run(graph, inputs)[0], gl.run(gl.load(model), inputs)[0])


NESTED = """g (bool c, float[N, 4] x) => (float[] y) <int64[2] shape = {1, 4}, int64[1] spare = {3}> {
    flat = Reshape(x, shape)
    two = Constant<value_float = 2.0>()
    twice = Mul(flat, two)
    y = If(c) <
        then_branch = a () => (float[] p) <float inner = {10}, float k = {1}> {
            s = Sum(twice, inner, k, two)
            p = Reshape(s, shape)
        },
        else_branch = b () => (float[] q) <float k = {5}> { q = Add(twice, k) }
    >
}"""


def test_every_initializer_is_a_parameter_by_its_name():
    graph, x = gl.load(parse(NESTED)), np.ones((2, 4))
    assert {name: array.tolist() for name, array in graph.params.items()} == {
        "shape": [1, 4],
        "spare": [3],
        "inner": 10,
    }
    assert gl.run(graph, {"c": True, "x": x, "shape": [4, 2], "inner": 0})[0].tolist() == [[5, 5]] * 4
    assert gl.debug(graph, [True, x[:1]]).value("shape").tolist() == [1, 4]


def test_initializers_and_constants_are_replaced_in_bodies_too(tmp_path):
    graph = gl.load(parse(NESTED)).replace("shape", [-1, 2, 2]).replace("inner", 20).replace("two", 3)
    inputs = {"c": np.array(True), "x": np.ones((2, 4), np.float32)}
    assert gl.run(graph, inputs)[0].tolist() == np.full((2, 2, 2), 27).tolist()
    graph.save(tmp_path / "m.onnx")
    assert in_onnxruntime(onnx.load(tmp_path / "m.onnx"), inputs)[0].tolist() == np.full((2, 2, 2), 27).tolist()


def test_a_name_that_two_branches_use_is_ambiguous():
    with pytest.raises(gl.GraphlabError, match="'k' is used 2 times"):
        gl.load(parse(NESTED)).replace("k", 0)


def test_integers_are_not_replaced_by_fractions():
    with pytest.raises(gl.GraphlabError, match="lose values"):
        gl.load(parse(NESTED)).replace("shape", [1.5, 4])


@pytest.mark.parametrize(
    ("declared", "is_noted"),
    [("N, 3", True), ("N, 1, 2", True), ("1, 2", True), ("N, 2", False), ("M, ?", False), ("", False)],
)
def test_a_declared_shape_that_is_contradicted_gets_a_note(declared, is_noted):
    text = f"g (float[N, 2] x) => (float[N, 2] y) <float[{declared}] h> {{ [first] h = Relu(x) y = Neg(h) }}"
    notes = gl.load(parse(text)).notes
    assert len(notes) == is_noted
    assert all(f"'h' as [{declared}], but Relu 'first' computes [N, 2]" in note for note in notes)


def test_a_note_on_a_shape_goes_when_the_graph_is_mended():
    graph = gl.load(parse("g (float[6] x) => (float[2, 3] y) <int64[2] shape = {3, 2}> { y = Reshape(x, shape) }"))
    assert (len(graph.notes), graph.replace("shape", [2, 3]).notes) == (1, ())


def test_large_and_small_weights_keep_their_order_and_values(tmp_path):
    arrays = {f"w{n}": np.arange(size, dtype=np.float32) + n for n, size in enumerate([3, 9000, 4095, 2, 4096, 1])}
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()]
    node = onnx.helper.make_node("Concat", list(arrays), ["y"], axis=0)
    y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [y], weights)), tmp_path / "m.onnx")
    graph = gl.load(tmp_path / "m.onnx")
    assert [leaf.name for leaf in graph.leaves] == list(arrays)
    np.testing.assert_array_equal(gl.run(graph)[0], np.concatenate(list(arrays.values())))
