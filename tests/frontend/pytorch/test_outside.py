"""A kernel that works through raw pointers cannot be run again. A replay gives PyTorch's numbers, or refuses."""

import ctypes
import io

import numpy as np
import pytest

import graphlab as gl
from graphlab.ir.errors import InputError

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from tests.pytorch_steps import assert_same_bits  # noqa: E402


@pytest.fixture(params=["ctypes", "C++"])
def raw(request):
    """A tensor's memory as an array. An extension in C++ takes the pointer without any call that Python can see."""

    def raw(tensor):
        address = tensor.data_ptr() if request.param == "ctypes" else torch._C.TensorBase.data_ptr(tensor)
        return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(address))

    return raw


def _into(make):
    def kernel(raw, x):
        y = make(x)
        raw(y)[:] = np.sin(raw(x))
        return y

    return kernel


def _in_place(raw, x):
    raw(x)[1] = 7
    return x


def _twice_through_one_pointer(raw, x):
    memory = raw(x)
    memory[0] = 3
    first = x * 2
    memory[1] = 4
    return first + x


KERNELS = [_into(torch.empty_like), _into(torch.zeros_like), _into(torch.clone), _in_place, _twice_through_one_pointer]


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_replay_has_what_the_kernel_wrote_and_refuses_to_change_what_it_read(raw, kernel):
    x, scale = torch.rand(4), torch.rand(4)
    with gl.record() as step:
        loss = (kernel(raw, x.exp()) * scale).sum()
    step.outputs = [loss]
    graph = step.graph
    assert_same_bits(gl.run(graph), [loss])
    assert "kernel outside PyTorch" in graph.notes[0]
    assert_same_bits(gl.run(graph, {"x": x.numpy(), "scale": scale.numpy() * 2}), [loss * 2])
    with pytest.raises(InputError, match="raw pointer"):
        gl.run(graph, {"x": x.numpy() + 1, "scale": scale.numpy()})
    debugger = gl.debug(graph)
    with pytest.raises(InputError, match="raw pointer"):
        debugger.set_value("exp", np.ones(4))
        debugger.value("loss")


def test_a_pointer_that_was_taken_before_the_block():
    x = torch.rand(4)
    address = x.data_ptr()
    with gl.record() as step:
        first = x.sum()
        ctypes.memset(address, 0, 8)
        loss = first + x.sum()
    assert_same_bits([gl.debug(step.graph).value("loss")], [loss])


@pytest.mark.parametrize("size", [4, 200])
def test_an_optimizer_that_is_such_a_kernel(raw, size):
    layer, x = nn.Linear(size, size, bias=False), torch.rand(size)
    with gl.record() as step:
        for _ in range(2):
            loss = layer(x).square().sum()
            loss.backward()
            raw(layer.weight)[:] -= 1e-3 * raw(layer.weight.grad)
    step.outputs = [loss, layer.weight]
    assert_same_bits(gl.run(step.graph), [loss, layer.weight])


@pytest.mark.parametrize(("size", "place"), [(8, 0), (20_001, 0), (20_001, 20_000), (300_000, 299_999)])
def test_an_unseen_write_to_a_weight_that_is_mapped_from_a_file_is_refused(size, place, tmp_path):
    torch.save(torch.rand(size), tmp_path / "weight.pt")
    weight = nn.Parameter(torch.load(tmp_path / "weight.pt", mmap=True))
    with gl.record() as step:
        first = weight.sum()
        ctypes.memset(torch._C.TensorBase.data_ptr(weight) + 4 * place, 0, 4)
        (first + weight.sum()).backward()
    with pytest.raises(InputError, match="mapped from a file"):
        gl.run(step.graph)


@pytest.mark.parametrize("write", ["swap two rows", "swap two columns", "negate a column"])
def test_nothing_is_computed_from_a_mapped_weight_that_an_earlier_array_wrote_to(write, tmp_path):
    torch.save(torch.randn(200, 512), tmp_path / "weight.pt")
    weight = nn.Parameter(torch.load(tmp_path / "weight.pt", mmap=True))
    array = weight.detach().numpy()
    with gl.record() as step:
        first = weight * 2
        if write == "swap two rows":
            array[[0, 1]] = array[[1, 0]]
        elif write == "swap two columns":
            array[:, [0, 2]] = array[:, [2, 0]]
        else:
            array[:, 1] *= -1
        step.outputs = [first + weight]
    with pytest.raises(InputError, match="mapped from a file"):
        gl.run(step.graph)
    with pytest.raises(InputError, match="mapped from a file"):
        gl.debug(step.graph).value("first")
    with pytest.raises(InputError, match="mapped from a file"):
        gl.find_nan(step.graph)


def test_the_nan_of_such_a_kernel_is_its_own_only_if_it_read_none(raw):
    x = torch.tensor([-1.0, 4])
    with gl.record() as own:
        y = x * 2
        raw(y)[0] = np.nan
        loss = y.sum()
    assert "kernel outside PyTorch" in gl.find_nan(own.graph).headline
    with gl.record() as passed_on:
        loss = _into(torch.empty_like)(raw, x.sqrt()).sum()
    assert loss.isnan() and gl.find_nan(passed_on.graph).node.op == "sqrt"


def test_saving_a_checkpoint_is_no_write():
    layer, x = nn.Linear(200, 200), torch.rand(200)
    optimizer = torch.optim.SGD(layer.parameters(), 0.1)
    with gl.record() as step:
        layer(x).sum().backward()
        optimizer.step()
        torch.save(layer.state_dict(), io.BytesIO())
    assert not step.graph.notes
    assert_same_bits([gl.debug(step.graph).value("weight.new")], [layer.weight])


def test_a_recording_inside_another_is_no_kernel():
    x = torch.rand(4)
    with gl.record() as outer:
        y = x * 2
        with gl.record() as inner:
            z = y.exp().add_(y.add_(1))
        loss = z.sum()
    assert "guard" not in {node.op for each in (outer, inner) for node in each.graph.nodes}
    assert_same_bits(gl.run(outer.graph), [loss])
