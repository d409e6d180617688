"""A recording's copies leave the user's tensors as usable as they were, and miss no write."""

import contextlib
import copy
import ctypes

import numpy as np
import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from graphlab.dialects.aten.tensors import tensor_of  # noqa: E402
from graphlab.frontend.pytorch import spares  # noqa: E402
from tests.pytorch_steps import assert_same_bits  # noqa: E402


def test_a_tensor_that_was_read_can_be_resized_and_keeps_its_address():
    x, weight = torch.rand(300, 300), nn.Parameter(torch.rand(300, 300), requires_grad=False)
    alias = np.from_dlpack(x)
    with gl.record() as step:
        total = (x * weight).sum()
        weight.resize_(400, 400).zero_()
    x.add_(1)
    assert alias[0].tolist() == x[0].tolist()
    x.resize_(400, 400).zero_()
    assert_same_bits(gl.run(step.graph)[:1], [total])


@pytest.mark.parametrize("is_dropped", [False, True])
@pytest.mark.parametrize(
    "resize",
    [
        lambda x: x.resize_(400, 400),
        lambda x: x.resize_as_(torch.empty(400, 400)),
        lambda x: (x.untyped_storage().resize_(0), x.untyped_storage().resize_(x.nbytes)),
    ],
)
def test_a_frozen_weight_and_a_result_can_be_resized_after_the_block(resize, is_dropped):
    weight = nn.Parameter(torch.rand(300, 300), requires_grad=False)
    with gl.record() as step:
        doubled, inner = weight * 2, weight * 3
        resize(inner)
        inner.fill_(1)
    expected, graph = doubled.clone(), None if is_dropped else step.graph
    del step
    for tensor in (weight, doubled):
        resize(tensor)
        assert tensor.fill_(1).sum() == tensor.numel()
    if graph:
        assert_same_bits([gl.debug(graph).value("doubled")], [expected])


def test_resizing_still_works_under_vmap_after_a_recording():
    with gl.record():
        x = torch.ones(3, 2) * 2
    assert torch.vmap(lambda row: row.clone().resize_(2, 1))(x).shape == (3, 2, 1)


def test_a_tensor_whose_values_were_taken_can_be_resized():
    x = torch.ones(1)
    with gl.record():
        if x.item() > 0:
            x.resize_(100).fill_(2)
    assert x.sum() == 200


@pytest.mark.parametrize("offset", [0, 3])
def test_a_copy_that_gets_pages_of_its_own_is_whole(offset):
    x = torch.rand(8500 * 1000 + offset)[offset:].view(8500, 1000).t()
    with gl.record() as step:
        sums = x.sum(0)
    x.zero_()
    assert_same_bits(gl.run(step.graph), [sums])


@pytest.mark.parametrize("is_taken_before", [False, True])
def test_a_weight_that_numpy_writes_to_is_read_afresh(is_taken_before):
    layer, x = nn.Linear(160, 160), torch.ones(160)
    early = layer.weight.detach().numpy() if is_taken_before else None
    with gl.record() as step:
        first = layer(x).sum()
        (early if is_taken_before else layer.weight.detach().numpy())[0] += 1
        loss = first + layer(x).sum()
    assert_same_bits([gl.debug(step.graph).value("loss")], [loss])


@pytest.mark.parametrize("size", [8, 20_001])
def test_a_weight_from_a_file_that_numpy_writes_to_is_read_afresh(size, tmp_path):
    torch.save(torch.rand(size), tmp_path / "weight.pt")
    weight = nn.Parameter(torch.load(tmp_path / "weight.pt", mmap=True))
    with gl.record() as step:
        first = weight.sum()
        weight.detach().numpy()[0] += 1
        loss = first + weight.sum()
    assert_same_bits([gl.debug(step.graph).value("loss")], [loss])


@pytest.mark.parametrize("ending", ["a write", "a graph", "a kernel", "new data", "an error", "nothing"])
def test_a_large_weight_from_a_file_is_kept_as_it_was_read(ending, tmp_path):
    torch.save(torch.rand(200, 101), tmp_path / "weight.pt")
    weight = nn.Parameter(torch.load(tmp_path / "weight.pt", mmap=True))
    alias, graphs = weight.detach(), []
    with contextlib.suppress(ZeroDivisionError), gl.record() as step:
        step.outputs = [sums := weight.sum(1)]
        if ending == "a write":
            alias[0] = 5
        elif ending == "a graph":
            graphs.append(gl.compile(step.graph))
            graphs[0]()
        elif ending == "a kernel":
            ctypes.memset((scratch := sums * 2).data_ptr(), 0, 4)
            scratch.sum()
        elif ending == "new data":
            weight.data = torch.zeros(3)
        elif ending == "an error":
            raise ZeroDivisionError
    alias.zero_()
    for plan in (*graphs, gl.compile(step.graph)):
        assert_same_bits(plan(), [sums])


def test_a_large_weight_from_a_file_may_be_met_first_by_a_write(tmp_path):
    torch.save(torch.rand(200, 101), tmp_path / "weight.pt")
    weight = nn.Parameter(torch.load(tmp_path / "weight.pt", mmap=True))
    weight.grad, optimizer = torch.rand(200, 101), torch.optim.SGD([weight], 0.1)
    with gl.record() as step:
        optimizer.step()
    assert_same_bits(gl.run(step.graph)[-1:], [weight])


def test_a_model_can_be_copied_inside_the_block():
    model, x = nn.Sequential(nn.Linear(2, 2)), torch.ones(2)
    with gl.record() as step:
        loss = copy.deepcopy(model)(x).sum()
    assert_same_bits([gl.debug(step.graph).value("loss")], [loss])


def test_what_the_optimizer_overwrites_is_kept_in_memory_that_it_freed_and_not_in_activations(monkeypatch):
    monkeypatch.setattr(spares, "FRESH_BYTES", 1 << 17)
    model = nn.Sequential(nn.Linear(700, 131), *(nn.Linear(131, 131) for _ in range(4)))
    optimizer, x, steps = torch.optim.Adam(model.parameters()), torch.randn(400, 700), []
    for _ in range(3):
        with gl.record() as step:
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        step.outputs = list(model.parameters())
        steps.append((step.graph, [weight.detach().clone() for weight in model.parameters()]))
    for graph, expected in steps:
        assert_same_bits(gl.run(graph), expected)
    kept = [tensor_of(leaf.constant) for leaf in graph.leaves if "weight" in leaf.name and leaf.shape == (131, 131)]
    assert {tensor.untyped_storage().nbytes() for tensor in kept} == {model[0].weight.nbytes, 1 << 17}
    homes = {tensor.untyped_storage() for tensor in kept if tensor.untyped_storage().nbytes() == model[0].weight.nbytes}
    assert 0 < len(homes) * model[0].weight.nbytes <= 2 * sum(weight.nbytes for weight in model.parameters())
