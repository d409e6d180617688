"""The debugger's tools on a recorded PyTorch step."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlab as gl  # noqa: E402
from graphlab.views.scene import Scene  # noqa: E402
from graphlab.views.tensors import portrait  # noqa: E402
from graphlab.widgets.provenance import mode_text  # noqa: E402
from tests.pytorch_steps import assert_same_bits, recorded_step, training  # noqa: E402


@pytest.fixture(scope="module")
def graph():
    return recorded_step(*training())[0].graph


def test_an_edit_reaches_the_gradients_as_a_hook_would(graph):
    model, optimizer, x = training()
    edit, seen = torch.linspace(-1, 1, 120).reshape(5, 3, 8), []

    def replace(module, inputs, result):
        result.data.copy_(edit)
        result.register_hook(seen.append)

    model.body[0].register_forward_hook(replace)
    loss = recorded_step(model, optimizer, x)[1]
    debugger = gl.debug(graph, backward=True)
    debugger.set_value("body.0", edit)
    found = debugger.outputs[0], debugger.gradient("body.0"), debugger.gradient("body.0.weight")
    assert_same_bits(found, [loss, seen[0], model.body[0].weight.grad])
    assert_same_bits([debugger.value("head.weight.new")], [model.head.weight])


def test_stepping_goes_through_the_phases(graph):
    debugger = gl.debug(graph)
    debugger.break_at(op="mm", phase="backward")
    assert (debugger.resume().phase, debugger.position.node.scope) == ("backward", ("head",))
    debugger.clear()
    debugger.break_at(phase="optimizer")
    assert debugger.resume().phase == "optimizer" and debugger.step_back().phase == "backward"
    assert [position.node for position in debugger.timeline][1:] == graph.nodes


def test_ranges_and_profile_cover_every_phase(graph):
    rows = {row.value.name: row for row in gl.ranges(graph, [graph.example_inputs()]).rows}
    assert rows["head.weight.grad"].max == gl.debug(graph).gradient("head.weight").max()
    profile = gl.profile(graph, repeats=1)
    assert {total.label for total in profile.by("phase")} == {"forward", "backward", "optimizer"}
    assert next(row.flops for row in profile.rows if row.main.name == "head") == 2 * 15 * 8 * 2


@pytest.mark.parametrize("rows", [1, 4096])
def test_resources_says_who_holds_the_peak(rows):
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(64, 64, bias=False), nn.Tanh())))
    optimizer, x, weights = torch.optim.Adam(model.parameters()), torch.ones(rows, 64), 6 * 64 * 64 * 4
    recorded_step(model, optimizer, x)
    held = gl.resources(recorded_step(model, optimizer, x)[0].graph).by_kind()
    assert held["weights"] == weights and held["optimizer state"] == 2 * weights + 6 * 4
    assert held["gradient"] == weights if rows == 1 else held["activation"] == 6 * x.nbytes


def test_float32_against_autocast_names_the_norm_that_magnifies_the_rounding():
    def record(dtype):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2))
        model[2].weight.data.mul_(4)[:, 0] = 0
        model[2].bias.data.fill_(300)
        return recorded_step(model, torch.optim.SGD(model.parameters(), 0.1), torch.randn(16, 8), dtype)[0].graph

    comparison = gl.compare(record(None), against=record(torch.bfloat16))
    assert {node.op for node in comparison.unmatched} == {"_to_copy"} and not comparison.rewired
    assert not comparison.ok and not comparison.culprits and comparison.magnifiers[0].node.name == "3"


def test_the_picture_has_a_box_for_each_pass_with_the_modules_inside(graph):
    passes = {item.title: item for item in Scene(graph).root.children if item.kind == "scope"}
    assert list(passes) == ["forward", "backward", "optimizer"]
    assert all("body" in [child.title for child in item.children] for item in passes.values())


def test_a_mode_or_a_pass_that_was_not_recorded_is_refused(graph):
    with pytest.raises(gl.GraphlabError, match=r"eval\(\) mode under gl.record"):
        gl.run(graph, training=False)
    with pytest.raises(gl.GraphlabError, match=r"backward\(\) under gl.record"):
        gl.find_nan(gl.trace(torch.sin, torch.ones(2)), backward=True)


def test_it_saves_whole(tmp_path):
    graph = recorded_step(*training(), torch.bfloat16)[0].graph
    graph.save(tmp_path / "step.graphlab")
    loaded = gl.load(tmp_path / "step.graphlab")
    assert_same_bits(gl.run(loaded), gl.run(graph))
    assert gl.resources(loaded).by_kind() == gl.resources(graph).by_kind() and not gl.find_nan(loaded)
    with pytest.raises(gl.GraphlabError, match=r"gl\.trace"):
        graph.save(tmp_path / "step.onnx")


@pytest.mark.parametrize("name", ["save", "from_file", "_print", "warn", "backward", "set_", "__class__", "nothing"])
def test_a_file_can_call_only_pure_operators(tmp_path, name):
    gl.trace(torch.sin, torch.ones(2)).save(path := tmp_path / "f.graphlab")
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            data = old.read(member)
            new.writestr(member, data.replace(b'"sin"', json.dumps(name).encode()) if member == "graph.json" else data)
    for tool in (gl.run, gl.find_nan, gl.profile):
        with pytest.raises(gl.GraphlabError, match=r"only pure tensor operators|has no tensor operator"):
            tool(gl.load(path))


def test_an_operator_of_another_library_runs_but_is_not_saved(tmp_path):
    @torch.library.custom_op("graphlab_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    graph = gl.trace(lambda x: twice(x), torch.ones(2))
    np.testing.assert_array_equal(gl.run(graph, [[1.0, 4]])[0], [2, 8])
    with pytest.raises(gl.GraphlabError, match="holds no code"):
        graph.save(tmp_path / "f.graphlab")


def test_recordings_that_differ_only_in_their_dropout_agree(graph):
    step = training()
    torch.manual_seed(1)
    other = recorded_step(*step)[0].graph
    assert gl.run(other)[0] != gl.run(graph)[0]
    comparison = gl.compare(graph, against=other)
    assert comparison.ok and "different random numbers" in comparison.verdict


@pytest.mark.parametrize("tool", [gl.quantize, gl.autocast])
def test_a_recording_is_not_rewritten(tool):
    graph = recorded_step(*training())[0].graph
    with pytest.raises(gl.GraphlabError, match="cannot rewrite a recording"):
        tool(graph, [graph.example_inputs()])


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_an_edit_inside_a_checkpoint_reaches_the_gradients(is_reentrant):
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    x, edit = torch.randn(2, 3, 4, requires_grad=True), torch.randn(2, 3, 4, requires_grad=True)
    with gl.record() as step:
        checkpoint(model, x, use_reentrant=is_reentrant).square().sum().backward()
    debugger = gl.debug(step.graph)
    debugger.set_value("2", edit.detach().numpy())
    found = debugger.gradient("2"), debugger.gradient("4.weight")
    for ours, theirs in zip(
        found, torch.autograd.grad(model[3:](edit).square().sum(), [edit, model[4].weight]), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


def test_tracing_leaves_a_weight_that_the_module_writes_to():
    module, ids = nn.Embedding(4, 8, max_norm=0.1), torch.tensor([1, 2])
    before = module.weight.detach().clone()
    with warnings.catch_warnings(action="ignore"):
        graph = gl.trace(module, ids)
    assert torch.equal(module.weight, before) and ids.untyped_storage().resizable()
    np.testing.assert_allclose(gl.run(graph)[0], module(ids).detach(), rtol=1e-5)


def test_values_taken_through_dlpack_are_guarded():
    x = torch.ones(2)
    with gl.record() as step:
        y = x * float(np.from_dlpack(x + 1).max())
    assert gl.run(step.graph)[0].tolist() == y.tolist()
    with pytest.raises(gl.GraphlabError, match="went on from"):
        gl.run(step.graph, {"x": [2, 3]})


def test_no_value_or_gradient_is_given_past_a_branch_that_an_edit_turns():
    x = torch.ones(2, requires_grad=True)
    with gl.record() as step:
        y = x * 2
        loss = (y * 2 if y.sum() > 0 else y * 3).sum()
        loss.backward()
    debugger = gl.debug(step.graph)
    debugger.set_value("y", [3, 4])
    assert debugger.value("loss") == 14 and debugger.gradient("y").tolist() == [2, 2]
    debugger.set_value("y", [-3, -4])
    assert debugger.value("sum") == -7
    for read in (lambda: debugger.value("loss"), lambda: debugger.gradient("y")):
        with pytest.raises(gl.GraphlabError, match="went on from this value"):
            read()


def test_a_breakpoint_in_a_phase_is_only_on_that_phases_nodes():
    x = torch.ones(2, requires_grad=True)
    with gl.record() as step:
        x.sqrt().sum().backward()
    debugger = gl.debug(step.graph)
    debugger.break_at(phase="backward")
    assert {node.phase for node in debugger.breakpoints[0].nodes} == {"backward"}
    with pytest.raises(gl.GraphlabError, match="its phase is forward"):
        debugger.break_at(op="sqrt", phase="backward")


def test_complex_inputs_can_be_fed_and_edited():
    x, turns = torch.randn(3, 2, requires_grad=True), torch.polar(torch.ones(3), torch.arange(3.0))
    with gl.record() as step:
        turned = torch.view_as_complex(x) * turns
        loss = turned.abs().log().sum()
        loss.backward()
    step.outputs = [loss, x.grad]
    graph, doubled = step.graph, (2 * turned).abs().log().sum()
    assert_same_bits(gl.run(graph), [loss, x.grad])
    assert_same_bits(gl.run(graph, {"turns": 2 * turns})[:1], [doubled])
    debugger = gl.debug(graph)
    debugger.set_value("turned", 2 * turned)
    assert_same_bits([debugger.value("loss")], [doubled])
    assert not gl.find_nan(graph) and gl.find_nan(graph, {"turns": [0.0, 1, 1]}).node.op == "log"
    with pytest.raises(gl.GraphlabError, match="real numbers"):
        gl.run(graph, {"x": np.ones((3, 2), complex)})


def test_both_parts_of_a_complex_number_are_measured():
    def record(factor):
        with gl.record() as step:
            turned = x * factor
            turned.abs()
        return step.graph

    x = torch.full((8,), 1 + 100j)
    graph = record(1 + 0j)
    assert not gl.compare(graph, against=record(1 + 1e-8j)).culprits
    assert gl.compare(graph, against=record(2 + 0j)).culprits[0].node.op == "mul"
    assert [row.distribution.peak for row in gl.ranges(graph, [graph.example_inputs()]).inputs] == [100]
    assert portrait(gl.debug(graph).value("turned")).plane.tolist() == [[1, 100]] * 8


def test_the_workbench_does_not_call_a_step_without_modules_inference():
    x = torch.ones(2, requires_grad=True)
    with gl.record() as step:
        x.exp().sum().backward()
    assert mode_text(step.graph, None) == "the recorded mode"
