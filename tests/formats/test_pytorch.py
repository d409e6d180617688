"""A PyTorch module becomes a graph in its author's terms, and an export that changes the answer is a warning."""

import dataclasses

import numpy as np
import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
pytestmark = pytest.mark.filterwarnings("error:The export of")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout())

    def forward(self, features, scale, *, shift):
        hidden = self.body(features)
        return {"scores": hidden * scale + shift, "unused": None}


def test_a_module_keeps_its_names_layers_lines_and_state(capfd):
    module, features = Net(), torch.randn(1, 3)
    graph = gl.trace(module, features, 2.0, kwargs={"shift": np.ones(4)}, dynamic_axes={"features": {0: "batch"}})
    assert capfd.readouterr() == ("", "")
    assert module.training and module.body[1].num_batches_tracked == 0
    assert (graph.inputs, graph.outputs) == (["features", "shift"], ["scores"])
    assert graph.value("features").shape == ("batch", 3)
    (norm,) = graph.find(scope="body.1")
    assert (norm.op, norm.source.file, norm.source.text) == (
        "BatchNormalization",
        __file__,
        "hidden = self.body(features)",
    )
    np.testing.assert_array_equal(graph.params["body.0.weight"], module.body[0].weight.detach())
    for inputs in (None, {"features": torch.randn(5, 3)}):
        expected = module.eval()(inputs["features"] if inputs else features, 2.0, shift=1)["scores"].detach()
        np.testing.assert_allclose(gl.run(graph, inputs)[0], expected, atol=1e-5)


class Lambda(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_a_module_whose_export_changes_the_answer_is_recorded():
    with pytest.warns(UserWarning, match=r"(?s)changed the answer on the examples.*recorded instead"):
        graph = gl.trace(Lambda(lambda x: x + 1 if torch.compiler.is_exporting() else x * 3), torch.ones(3))
    assert gl.run(graph, [[1.0, 2, 3]])[0].tolist() == [3, 6, 9]


def test_an_axis_that_is_not_really_dynamic_is_fixed():
    with pytest.warns(UserWarning, match=r"changed the answer at x of shape \(5,\)"):
        graph = gl.trace(Lambda(lambda x: x * 2 if x.shape[0] < 4 else x * 3), torch.ones(3), dynamic_axes={"x": [0]})
    with pytest.raises(gl.GraphlabError, match="shape"):
        gl.run(graph, [torch.ones(5)])


def test_a_module_that_branches_on_data_is_recorded_along_its_path():
    with pytest.warns(UserWarning, match=r"(?s)data-dependent.*recorded instead"):
        graph = gl.trace(Lambda(lambda x: x * 2 if x.sum() > 0 else -x), torch.ones(2))
    assert gl.run(graph, [[3.0, -1]])[0].tolist() == [6, -2]
    with pytest.raises(gl.GraphlabError, match="Record it again"):
        gl.run(graph, [-torch.ones(2)])


def test_a_function_of_tensors_is_recorded_and_changes_nothing_of_its_callers():
    layer, seen = torch.nn.Linear(2, 1), []
    weight, x = layer.weight.detach().clone(), torch.ones(2)

    def step(x, unused):
        seen.append(loss := layer(x.mul_(2)).sum())
        loss.backward()
        layer.weight.data -= layer.weight.grad
        return {"loss": loss, "slope": layer.weight.grad}

    graph = gl.trace(step, x, torch.ones(1))
    assert (graph.inputs, graph.outputs) == (["x", "unused"], ["loss", "slope"]) and "recorded" in graph.notes[0]
    assert gl.run(graph, [[1.0, 3], [0.0]])[1].tolist() == [[2, 6]]
    assert not seen and layer.weight.grad is None and torch.equal(layer.weight, weight) and x.tolist() == [1, 1]


class Cache:
    def __init__(self):
        self.layers, self.count = [torch.ones(2)], torch.zeros(())


class Cached(torch.nn.Module):
    def forward(self, x, cache):
        cache.layers[0] = self.last = torch.cat([cache.layers[0], x])
        cache.count += 1
        return cache.layers[0].sum() + cache.count


@pytest.mark.filterwarnings("ignore:(?s).*recorded instead")
def test_a_cache_is_left_as_it_was():
    module, cache = Cached(), Cache()
    assert gl.run(gl.trace(module, torch.ones(1), cache), [[5.0]])[0] == 8
    assert cache.layers[0].tolist() == [1, 1] and cache.count == 0 and not hasattr(module, "last")


def test_an_export_is_trained_or_differentiated_only_where_that_is_pytorchs_answer():
    module, x = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Tanh(), torch.nn.Dropout()), torch.ones(1, 2)
    graph = gl.trace(module, x)
    module.eval()(x).sum().backward()
    np.testing.assert_allclose(gl.debug(graph, backward=True).gradient("0.weight"), module[0].weight.grad, rtol=1e-5)
    with pytest.raises(gl.GraphlabError, match=r"gl\.record"):
        gl.run(graph, training=True)
    with pytest.raises(gl.GraphlabError, match=r"uses detach.*gl\.record"):
        gl.find_nan(gl.trace(Lambda(lambda x: x * x.detach()), x), backward=True)


def test_a_second_size_makes_no_ties_for_the_engines_to_break_differently():
    gl.trace(Lambda(lambda x: x.topk(4).indices), torch.randn(40, 4), dynamic_axes={"x": [1]})


def test_attention_with_a_learned_bias_may_be_followed_by_a_view():
    def attend(x):
        heads = x.view(3, 5, 2, 4).transpose(1, 2)
        mixed = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads, module.bias)
        return mixed.transpose(1, 2).contiguous().view(3, 5, 8)

    module, x = Lambda(attend), torch.randn(3, 5, 8)
    module.bias = torch.nn.Parameter(torch.randn(1, 2, 5, 5))
    np.testing.assert_allclose(gl.run(gl.trace(module, x))[0], module(x).detach(), atol=1e-5)


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_a_recurrent_layer_takes_any_length_each_time_it_is_traced(kind):
    module, longer = Lambda(lambda x: module.layer(x)[0].reshape(-1, 4)), torch.randn(3, 9, 2)
    module.layer = kind(2, 4, batch_first=True)
    for _ in range(2):
        graph = gl.trace(module, torch.randn(2, 5, 2), dynamic_axes={"x": {0: "batch", 1: "time"}})
        np.testing.assert_allclose(gl.run(graph, [longer])[0], module(longer).detach(), atol=1e-5)


def test_an_output_may_be_an_input_a_weight_or_another_output():
    module = Lambda(lambda x: (x, module.weight, *[x + 1] * 2))
    module.weight = torch.nn.Parameter(torch.tensor([7.0]))
    graph = gl.trace(module, torch.zeros(1))
    assert (graph.inputs, list(graph.params)) == (["x"], ["weight"])
    assert graph.outputs == ["output_0", "output_1", "output_2", "output_3"]
    assert [y.item() for y in gl.run(graph, [[2]])] == [2, 7, 3, 3]


def test_the_fields_of_a_dataclass_are_outputs():
    Result = dataclasses.make_dataclass("Result", ["low", "high"])
    graph = gl.trace(Lambda(lambda x: Result(x - 1, [x + 1])), torch.ones(1))
    assert dict(zip(graph.outputs, gl.run(graph), strict=True)) == {"low": 0, "high_0": 2}


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(4, 3)),
        lambda: torch.export.export(torch.nn.Linear(4, 3), (torch.ones(2, 4),)).module(),
        lambda: torch.nn.LazyBatchNorm1d().eval(),
    ],
    ids=["parametrized", "exported", "lazy"],
)
def test_modules_that_pytorch_has_rebuilt(make):
    module, x = make(), torch.randn(2, 4)
    np.testing.assert_allclose(gl.run(gl.trace(module, x))[0], module(x).detach(), atol=1e-5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_shown_the_way():
    with pytest.raises(gl.GraphlabError, match="dynamo=False"):
        gl.trace(torch.jit.trace(torch.nn.Linear(3, 2), torch.ones(3)), torch.ones(3))


@pytest.mark.parametrize("traced", [Lambda(abs), lambda x: abs(x)], ids=["module", "function"])
@pytest.mark.parametrize("axes", [[0], {"x": ["batch"]}, {"x": 1}, {"x": 0.5}])
def test_malformed_dynamic_axes_are_refused(traced, axes):
    with pytest.raises(gl.GraphlabError, match="dynamic_axes"):
        gl.trace(traced, np.ones(3), dynamic_axes=axes)


def test_a_bfloat16_module_is_recorded_so_that_it_rounds_as_in_pytorch():
    module, x = torch.nn.Linear(3, 2).bfloat16(), torch.randn(4, 3).bfloat16()
    with pytest.warns(UserWarning, match="is in bfloat16") as caught:
        graph = gl.trace(module, x)
    assert len(caught) == 1 and gl.run(graph, [x])[0].tolist() == module(x).tolist()
    assert gl.compare(graph, [x], against=module).ok


def test_a_module_is_not_a_file():
    with pytest.raises(gl.GraphlabError, match=r"gl\.trace"):
        gl.load(Net())


@pytest.mark.parametrize(
    ("module", "options", "cause"),
    [
        (torch.nn.Linear(2, 2), {}, "fails in PyTorch itself"),
        (Lambda(lambda x: x.view(3, 1)), {"dynamic_axes": {"x": [0]}}, "fixes axis 0 of 'x' at 3"),
        (Net(), {}, "missing a required argument"),
        (Lambda(abs), {"dynamic_axes": {"y": [0]}}, r"inputs are \['x'\]"),
    ],
)
def test_what_cannot_be_traced_says_why(module, options, cause):
    with pytest.raises(gl.GraphlabError, match=cause):
        gl.trace(module, torch.ones(3), **options)
