"""What runs as one step, what the user is told where it does not, and what is packed."""

import numpy as np
import pytest

import graphlab as gl
from graphlab.backends import get_backend
from graphlab.backends.onednn.weights import ConstantWeights
from graphlab.ops import core
from graphlab.runtime.plan import Plan
from tests.backends.onednn.cases import Case, steps_of
from tests.core_graphs import graph_of

IMAGE = (2, 16, 9, 9)


@pytest.fixture
def conv(rng):
    def layer(x, name="conv1", dtype="float32"):
        weight = gl.nd.array(rng.normal(size=(16, 16, 3, 3)) / 12, dtype=dtype)
        return gl.nd.Convolution(x, weight, no_bias=True, kernel=(3, 3), pad=(1, 1), num_filter=16, name=name)

    return layer


@pytest.fixture
def partition(rng):
    """Of a function of an image, after checking its values against NumPy's."""

    def run(function, dtype="float32"):
        graph = gl.trace(function, gl.nd.array(rng.normal(size=IMAGE), dtype=dtype))
        for ours, theirs in zip(gl.run(graph, backend="onednn"), gl.run(graph, backend="numpy"), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
        return gl.partition(graph, backend="onednn")

    return run


def names(partition):
    return [[node.name for node in subgraph.nodes] for subgraph in partition.subgraphs]


def test_a_residual_block_is_two_steps(partition, conv):
    def block(x):
        y = conv(gl.nd.relu(conv(x), name="relu1"), "conv2")
        y = gl.nd.BatchNorm(y, *(gl.nd.ones(16) for _ in range(4)), name="norm")
        return gl.nd.relu(gl.nd.elemwise_add(y, x, name="add"), name="relu2")

    assert names(partition(block)) == [["conv1", "relu1"], ["conv2", "norm", "add", "relu2"]]


def test_padding_and_swish_join_their_convolution(partition, conv):
    def layer(x):
        y = conv(gl.nd.pad(x, mode="constant", pad_width=(0, 0, 0, 0, 0, 1, 2, 1), name="pad"))
        return gl.nd.elemwise_mul(y, gl.nd.sigmoid(y, name="gate"), name="product")

    assert names(partition(layer)) == [["pad", "conv1", "gate", "product"]]


def test_padding_with_another_value_is_not_the_convolutions_own(partition, conv):
    widths = (0, 0, 0, 0, 1, 1, 1, 1)
    found = partition(lambda x: conv(gl.nd.pad(x, mode="constant", constant_value=2, pad_width=widths, name="pad")))
    assert "pad is not fused with conv1: only zeros" in found.why("pad")


def test_a_second_reader_is_named(partition, conv):
    def branches(x):
        y = conv(x)
        return gl.nd.Pooling(y, kernel=(2, 2), name="pool2"), gl.nd.relu(y, name="relu1")

    assert "conv1 is not fused with relu1: pool2 also reads its output" in partition(branches).why("conv1")


def test_an_output_is_not_fused_away(partition, conv):
    found = partition(lambda x: (gl.nd.relu(y := conv(x), name="relu1"), y))
    assert "conv1 is not fused with relu1: its output is also a graph output" in found.why("conv1")


def test_an_unsupported_type_is_named(partition):
    found = partition(lambda x: gl.nd.batch_dot(x[0], x[1], name="scores"), "float64")
    assert "float64 is not supported by oneDNN for batch_dot" in found.why("scores")


def weight(rng, *shape):
    return core.constant(rng.normal(size=shape) / 8, np.float32)


@pytest.mark.parametrize("addend", ["spare", "read later", "an input", "the source", "viewed"])
def test_only_an_addend_that_nothing_else_needs_is_overwritten(addend, rng):
    case, w, window = Case(), weight(rng, 16, 16, 1, 1), core.Window.of([1, 1])
    case.arrays = [rng.normal(size=IMAGE).astype(np.float32)]

    def function():
        (x,) = case.tensors
        other = x if addend == "an input" else core.max_pool(x, window)
        view = other[1]
        y = core.conv(other if addend == "the source" else core.tanh(x), w, window) + other
        return [y, y * other if addend == "read later" else core.exp(view) + y[0] if addend == "viewed" else y]

    assert any(step.kernel.overwrites for step in case.check(function, 2)) == (addend == "spare")


def test_a_masked_nan_stays_out_of_relus_gradient():
    x = gl.nd.array(np.tile([-1.0, 4.0], 4096))
    x.attach_grad()
    with gl.autograd.record():
        y = gl.hybridize(lambda x: gl.nd.sqrt(gl.nd.relu(x)))(x)
    y.backward()
    np.testing.assert_array_equal(x.grad.asnumpy(), np.tile([0, 0.25], 4096))


def test_weights_are_packed_once_for_all_lengths(rng, monkeypatch):
    packed, pack = [], ConstantWeights._pack
    monkeypatch.setattr(ConstantWeights, "_pack", lambda *given: packed.append(1) or pack(*given))
    w, scale = weight(rng, 12, 80), weight(rng, 12)  # Wider ones may go to a generated kernel.
    graph = graph_of(lambda x: x @ w.T * scale, np.zeros((1, 128, 80), np.float32))
    graph.resizable = True
    plan = Plan(graph, get_backend("onednn"))
    for shape in (1, 128), (1, 7), (3, 500), (1, 1):
        x = rng.normal(size=(*shape, 80)).astype(np.float32)
        expected = x @ w.value.constant.array().T * scale.value.constant.array()
        np.testing.assert_allclose(plan([x])[0], expected, atol=1e-5)
    assert len(packed) == 1


def test_one_weight_under_two_scales_is_packed_for_each(rng):
    case, w = Case(), weight(rng, 20, 30)
    case.arrays = [rng.normal(size=(5, 20)).astype(np.float32)]
    case.check(lambda: [case.tensors[0] @ w * 2, case.tensors[0] @ w * 3, case.tensors[0] @ w], 3)


def test_a_kernel_reports_its_memory_and_its_conversions(rng):
    x, w = np.zeros(IMAGE, np.float32), weight(rng, 16, 16, 3, 3)
    graph = graph_of(lambda x: core.conv(core.conv(x, w, core.Window.of([3, 3])), w, core.Window.of([3, 3])), x)
    first, second = (step.kernel for step in steps_of(Plan(graph, get_backend("onednn")), [x]))
    assert first.conversions == ("input float32[2, 16, 9, 9] from row-major to channels-last",)
    assert first.needs.scratch_bytes >= x.nbytes
    assert second.conversions == ()
    assert second.packed_bytes >= w.type.nbytes


@pytest.mark.parametrize("name", ["relu", "matmul", "reshape", "dequantize", "identity"])
def test_a_users_operator_is_not_taken_for_the_core_one_of_its_name(name):
    increment = gl.register_op(name, lambda context, x: x + 1)
    (result,) = gl.run(increment(gl.sym.var("x") * 2) * 3, {"x": -np.ones((64, 64), np.float32)}, backend="onednn")
    np.testing.assert_array_equal(result, -3)


def test_a_depthwise_convolution_keeps_its_clip_and_its_nan(partition, rng):
    weight = gl.nd.array(rng.normal(size=(16, 1, 3, 3)))

    def layer(x):
        y = gl.nd.Convolution(x, weight, no_bias=True, kernel=(3, 3), num_filter=16, num_group=16, name="conv")
        return gl.nd.clip(y, 0, 6, name="clip")

    assert names(partition(layer)) == [["conv", "clip"]]
    x = np.ones(IMAGE, np.float32)
    x[1, 2, 4, 4] = np.nan
    assert np.isnan(gl.run(gl.trace(layer, gl.nd.array(x)), backend="onednn")[0]).sum() == 9
