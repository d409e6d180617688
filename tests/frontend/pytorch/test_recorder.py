"""A recording of PyTorch is in the user's terms, is a snapshot, guards what it must, and leaves nothing behind."""

import gc
import subprocess
import sys
import sysconfig
import weakref
from contextlib import nullcontext
from itertools import groupby

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import graphlab as gl  # noqa: E402
from tests.pytorch_steps import assert_same_bits, recorded_step, training  # noqa: E402


def test_scopes_names_lines_and_phases_are_the_users():
    model, optimizer, x = training()
    recorded_step(model, optimizer, x)
    graph = recorded_step(model, optimizer, x)[0].graph
    names = [name for name, _ in model.named_parameters()]
    assert graph.inputs == ["x"]
    assert set(graph.outputs) == {"loss", *(f"{name}.{end}" for name in names for end in ("grad", "new"))}
    assert set(graph.params) >= {*names, "body.1.running_mean", "head.weight.exp_avg"}
    head = graph.node("head")
    assert (head.op, head.scope, head.source.text) == ("addmm", ("head",), "return self.head(hidden)")
    assert graph.value("head").shape == (5, 3, 2) and graph.node("hidden").scope == ("body", "3")
    gradient = graph.node("head.weight.grad")
    assert (gradient.phase, gradient.scope, gradient.source) == ("backward", head.scope, head.source)
    update = graph.node("head.weight.new")
    assert (update.phase, update.source.text) == ("optimizer", "optimizer.step()")
    assert {node.op for node in graph.nodes}.isdisjoint({"t", "view", "detach", "alias", "empty_like", "expand"})


def test_a_module_that_no_model_owns_is_in_the_scope_of_each_caller():
    shared = nn.Tanh()

    class Block(nn.Module):
        def forward(self, x):
            return shared(x)

    model, x = nn.Sequential(Block(), Block()), torch.ones(2)
    with gl.record() as step:
        model(x)
    assert [node.scope for node in step.graph.nodes] == [("0", "Tanh"), ("1", "Tanh")]


def test_two_models_are_told_apart_by_their_variables():
    generator, critic, criterion = nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 1)), nn.MSELoss()
    batch = {"noise": torch.ones(3, 2), "wanted": torch.ones(3, 1)}
    with gl.record() as step:
        criterion(critic(generator(batch["noise"])), batch["wanted"])
    assert [node.scope for node in step.graph.nodes] == [("generator",), ("critic", "0"), ("criterion",)]
    assert step.graph.inputs == ["noise", "wanted"] and "critic.0.weight" in step.graph.params


class Joined(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k = nn.Parameter(torch.randn(2, 3)), nn.Parameter(torch.randn(4, 3))

    def forward(self, x):
        return nn.functional.linear(x, torch.cat([self.q, self.k])).square().sum()


def test_weights_that_are_joined_each_have_their_own_gradient():
    model, x = Joined(), torch.randn(5, 3)
    optimizer, before = torch.optim.SGD(model.parameters(), 0.1), model.k.detach().clone()
    expected = torch.autograd.grad(model(x), [model.q, model.k])
    with gl.record() as step:
        model(x).backward()
        optimizer.step()
    found, debugger = dict(zip(step.graph.outputs, gl.run(step.graph), strict=True)), gl.debug(step.graph)
    assert_same_bits([found["q.grad"], found["k.grad"], model.q.grad, debugger.gradient("k")], expected * 2)
    debugger.set_value("k.grad", np.zeros((4, 3)))
    assert_same_bits([debugger.value("k.new")], [before])


def test_a_gradient_that_is_added_to_has_the_line_that_used_the_weight():
    weight, x = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    weight.grad = torch.ones(2, 2)
    with gl.record() as step:
        turned = weight.t()
        (x @ turned).sum().backward()
    assert step.graph.node("weight.grad.new").source.text == "turned = weight.t()"


def test_their_gradients_can_be_clipped_and_then_read_together():
    def clipped(x):
        model.zero_grad()
        model(x).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        return [model.q.grad, model.k.grad, model.q.grad.as_strided((18,), (1,)) * 2]

    model, x, other = Joined(), torch.randn(5, 3), torch.randn(5, 3)
    with gl.record() as step:
        step.outputs = clipped(x)
    assert_same_bits(gl.run(step.graph, {"x": other}), clipped(other))


def test_gradients_that_pytorch_leaves_in_one_memory_stay_there():
    def clipped(around):
        a, b, c, d = weights = [nn.Parameter(torch.ones(2)) for _ in range(4)]
        with around() as step:
            (torch.cat([a, b]) + torch.cat([c, d])).square().sum().backward()
            nn.utils.clip_grad_norm_(weights, 1)
        return step, [weight.grad for weight in weights]

    (step, found), (_, expected) = clipped(gl.record), clipped(nullcontext)
    step.outputs = found
    assert_same_bits(found + gl.run(step.graph), expected * 2)


def test_a_weight_keeps_its_name_when_its_data_is_assigned():
    model, x = nn.Linear(2, 1, bias=False), torch.ones(2)
    with gl.record() as step:
        for _ in range(2):
            model.zero_grad()
            model(x).square().sum().backward()
            model.weight.data = model.weight.data - 0.1 * model.weight.grad
    assert all(name.startswith(("loss", "weight.")) for name in step.graph.outputs)


def test_a_result_is_an_output_even_if_a_branch_looked_at_it():
    x = torch.arange(4)
    with gl.record() as step:
        tokens = x + 1
        assert not (tokens[-1] == 0).any()
        torch.arange(3)
    assert step.graph.outputs == ["tokens"]


def test_a_flat_buffer_of_gradients_is_not_taken_for_the_first_of_them():
    model, x, flat = Joined(), torch.randn(5, 3), torch.zeros(18)
    model.q.grad, model.k.grad = flat[:6].view(2, 3), flat[6:].view(4, 3)
    with gl.record() as step:
        model(x).backward()
        flat.div_(2)
    debugger = gl.debug(step.graph)
    assert step.graph.outputs == ["loss", "q..k.grad.new"]
    assert_same_bits([debugger.gradient("q"), debugger.gradient("k")], [model.q.grad, model.k.grad])


@pytest.mark.parametrize("is_made_inside", [False, True])
def test_such_a_buffer_can_be_cleared_before_and_after_the_step(is_made_inside):
    model, x, flat = Joined(), torch.randn(5, 3), torch.ones(18)
    expected = torch.autograd.grad(model(x), [model.q, model.k])
    with gl.record() as step:
        flat = torch.zeros(18) if is_made_inside else flat.zero_()
        model.q.grad, model.k.grad = flat[:6].view(2, 3), flat[6:].view(4, 3)
        model(x).backward()
        flat.zero_()
    debugger = gl.debug(step.graph)
    assert_same_bits([debugger.gradient("q"), debugger.gradient("k")], expected)


def test_a_slice_that_is_a_gradient_keeps_all_of_its_tensor():
    prompt, x, wholes = nn.Parameter(torch.ones(1, 100)), torch.ones(999, 100), []
    with gl.record() as step:
        joined = torch.cat([prompt, x])
        joined.register_hook(wholes.append)
        (joined * 2).sum().backward()
        prompt.grad.mul_(3)
        del joined
        torch.ones(10_000, 100).sum()
    assert gl.resources(step.graph).peak_bytes // x.nbytes == 12
    step.outputs = wholes
    assert_same_bits(gl.run(step.graph), wholes)


def test_a_weight_has_its_own_shape_where_the_forward_pass_came_before_the_block():
    layer, x = nn.Linear(3, 3), torch.randn(2, 3, requires_grad=True)
    optimizer, loss = torch.optim.SGD(layer.parameters(), 0.1), layer(x).square().sum()
    with gl.record() as step:
        loss.backward()
        optimizer.step()
    assert_same_bits([gl.debug(step.graph).value("weight.new")], [layer.weight])


def test_a_flat_buffer_of_weights_is_not_taken_for_the_first_of_them():
    model, x, flat = Joined(), torch.randn(5, 3), torch.rand(18)
    model.q.data, model.k.data = flat[:6].view(2, 3), flat[6:].view(4, 3)
    with gl.record() as step:
        model(x)
        flat.div_(2)
    assert step.graph.outputs[-1] == "q..k.new"
    assert_same_bits(gl.run(step.graph)[-1:], [flat])


def test_later_changes_do_not_alter_it_and_weights_keep_their_addresses():
    model, x = nn.Linear(256, 256), torch.randn(2, 256)
    optimizer, address = torch.optim.SGD(model.parameters(), 0.1), model.weight.data_ptr()
    step, loss = recorded_step(model, optimizer, x)
    assert model.weight.data_ptr() == address
    with gl.record() as forward:
        y = model(x)
    model.weight.data.zero_()
    x.numpy()[...] = 0
    assert_same_bits([gl.run(step.graph)[0], gl.run(forward.graph)[0]], [loss, y])


def test_other_inputs_give_pytorchs_answer_until_a_branch_goes_the_other_way():
    x = torch.ones(3)
    with gl.record() as step:
        y = x.exp() if x.sum() > 0 else x
    other = torch.tensor([1.0, -2.0, 5.0])
    assert step.graph.outputs == ["y"] and y is not x
    assert_same_bits(gl.run(step.graph, [other]), [other.exp()])
    with pytest.raises(gl.GraphlabError, match=r"(?s)being True.*if x\.sum\(\) > 0"):
        gl.run(step.graph, [-x])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.max().item(),
        lambda x: x * float(x[0]),
        lambda x: x[: int(x[0])] * 2,
        lambda x: torch.tensor(x.tolist()) + x,
        lambda x: torch.from_numpy(np.sqrt(x.numpy())) + x,
        lambda x: x + 1 if x[0].item() > 1.5 else x + 2,
        lambda x: x + 1 if torch.equal(x, torch.full((3,), 2.0)) else x,
        lambda x: x[x > 1] * 2,
    ],
)
def test_a_value_that_python_used_is_guarded(function):
    x = torch.full((3,), 2.0)
    with gl.record() as step:
        function(x)
    with pytest.raises(gl.GraphlabError, match="Record it again"):
        gl.run(step.graph, {"x": [1.0, 1, 1]})


def test_a_value_that_is_only_logged_is_not(capsys):
    x, losses, total = torch.ones(3, requires_grad=True), [], 0.0
    with gl.record() as step:
        loss = x.square().sum()
        print(loss, f"{loss:.2f}", loss.item())
        losses.append(loss.item())
        total += loss.item()
        loss.backward()
    assert [array.tolist() for array in gl.run(step.graph, [[1.0, 2, 3]])] == [14, [2, 4, 6]]
    assert (losses, total) == ([3], 3) and "3.00" in capsys.readouterr().out


def test_a_recording_holds_no_activation_and_dropping_it_frees_its_copies():
    model, x = nn.Linear(2048, 1100), torch.ones(2, 2048)
    optimizer, methods = torch.optim.SGD(model.parameters(), 0.1), dict(vars(torch.Tensor))
    gc.disable()
    try:
        with gl.record() as step:
            hidden = model(x)
            activation = weakref.ref(hidden.untyped_storage())
            hidden.sum().backward()
            optimizer.step()
        del hidden
        assert activation() is None and not gl.find_nan(step.graph)
        copy = weakref.ref(step.graph.value("weight").constant.recipe.compute.tensor.untyped_storage())
        weights = weakref.ref(model)
        del model, optimizer
        assert weights() is None and copy() is not None
        del step
        assert copy() is None and vars(torch.Tensor) == methods
    finally:
        gc.enable()


def test_a_block_of_graphlabs_arrays_gives_its_own_graph():
    with gl.record() as recording:
        y = gl.nd.relu(gl.nd.array((torch.ones(2) * 3).numpy()))
    assert [node.op for node in recording.graph.nodes] == ["relu"] and y.asnumpy().tolist() == [3, 3]
    assert "also ran PyTorch" in recording.graph.notes[0]


def test_a_block_that_fails_keeps_what_ran_and_stops_recording():
    with pytest.raises(RuntimeError, match="size"), gl.record() as step:
        torch.ones(2).exp() + torch.ones(3)
    torch.ones(2).sin()
    assert [node.op for node in step.graph.nodes] == ["ones", "exp", "ones", "add"]
    with pytest.raises(gl.GraphlabError, match="size") as raised:
        gl.run(step.graph)
    assert raised.value.node is step.graph.nodes[-1]
    with pytest.raises(gl.GraphlabError, match="computed or read"):
        step.outputs = [torch.ones(2)]


def test_pytorch_is_recorded_from_the_moment_that_a_block_imports_it():
    program = """
import sys, graphlab as gl
with gl.record():
    gl.nd.ones(2)
assert "torch" not in sys.modules
with gl.record() as step:
    import torch
    y = torch.arange(3) * 2
assert gl.run(step.graph)[0].tolist() == [0, 2, 4]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_clipping_and_an_update_by_hand_are_the_optimizers_work():
    weight, x = torch.ones(2, requires_grad=True), torch.ones(2)
    with gl.record() as step:
        for _ in range(2):
            (weight * x).exp().sum().backward()
            nn.utils.clip_grad_norm_([weight], 1.0)
            with torch.no_grad():
                weight -= 0.1 * weight.grad
    phases = [phase for phase, _ in groupby(node.phase for node in step.graph.nodes)]
    assert phases == ["forward", "backward", "optimizer"] * 2
    assert_same_bits([gl.debug(step.graph).value("weight.new")], [weight])


def test_a_value_that_a_large_library_reads_is_guarded_without_loading_anything():
    class Lazy(dict):
        def __iter__(self):
            raise AssertionError("it was loaded")

        values = keys = __iter__

    source = "def train(x):\n    log.append(x.sum().item())\n    return x.exp() if x.ndim else first(models)\n"
    source += "def first(models):\n    return " + ", ".join(f"f{number}" for number in range(300)) + "\n"
    source += "".join(f"def f{number}(): pass\n" for number in range(300))
    library, x = {"__name__": "trainers", "log": [], "models": Lazy(a=1)}, torch.ones(2)
    exec(compile(source, f"{sysconfig.get_path('purelib')}/trainers.py", "exec"), library)
    with gl.record() as step:
        library["train"](x)
    assert [node.op for node in step.graph.nodes] == ["sum", "guard", "exp"]


@pytest.mark.parametrize("is_in_buckets", [False, True])
def test_distributed_data_parallel_adds_no_input_and_keeps_every_gradient(is_in_buckets, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        model, x = nn.parallel.DistributedDataParallel(Joined(), gradient_as_bucket_view=is_in_buckets), torch.ones(3)
        for _ in range(3):
            model.zero_grad()
            with gl.record() as step:
                model(x).backward()
    finally:
        torch.distributed.destroy_process_group()
    debugger = gl.debug(step.graph)
    assert step.graph.inputs == ["x"]
    assert_same_bits([debugger.gradient(f"module.{name}") for name in "qk"], [x.grad for x in model.parameters()])
