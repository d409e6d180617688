"""Recordings of PyTorch steps whose tensors are on a GPU. No stand-in can run these."""

import gc
import os

import numpy as np
import pytest

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"

from torch import nn  # noqa: E402
from torch.nn.attention import SDPBackend, sdpa_kernel  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import graphlab as gl  # noqa: E402
from graphlab.dialects.aten.tensors import tensor_of  # noqa: E402
from tests import pytorch_steps  # noqa: E402
from tests.pytorch_steps import Net, Square, architecture, assert_same_bits, recorded_step  # noqa: E402


@pytest.fixture(autouse=True)
def repeatable():
    """Some of PyTorch's GPU kernels add in no fixed order unless they are asked to."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def on_host(tensors):
    return [tensor.detach().cpu() for tensor in tensors]


def assert_replays(make):
    """``make()`` gives a function of no arguments, which gives tensors."""
    torch.manual_seed(0)
    expected, state = on_host(make()()), torch.cuda.get_rng_state()
    torch.manual_seed(0)
    work = make()
    with gl.record() as step:
        found = work()
    step.outputs = found
    assert_same_bits(on_host(found), expected)
    assert_same_bits(gl.run(step.graph), expected)
    assert torch.equal(state, torch.cuda.get_rng_state())
    assert not gl.find_nan(step.graph)
    assert_same_bits(gl.run(step.graph), expected)
    return step.graph


def training(**options):
    return pytorch_steps.training(lambda weights: torch.optim.AdamW(weights, **options), "cuda")


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, None) for name in ("GPT2", "Llama", "T5", "ResNet", "ViT")),
        *((name, torch.bfloat16) for name in ("GPT2", "ResNet", "ViT")),
    ],
)
def test_a_training_step_of_a_real_architecture(name, dtype):
    def make():
        model, batch = architecture(name)
        optimizer = torch.optim.AdamW(model.cuda().parameters())

        def work():
            with torch.autocast("cuda", dtype, enabled=dtype is not None):
                loss = model(**{key: x.cuda() for key, x in batch.items()}).loss
            loss.backward()
            optimizer.step()
            return [loss, *(p.grad for p in model.parameters()), *model.state_dict().values()]

        return work

    assert not assert_replays(make).notes


@pytest.mark.parametrize("kernel", ["FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION"])
def test_attention_with_dropout(kernel):
    def make():
        x = torch.randn(2, 2, 40, 64, device="cuda", dtype=torch.float16, requires_grad=True)

        def work():
            with sdpa_kernel(getattr(SDPBackend, kernel)):
                y = nn.functional.scaled_dot_product_attention(x, x * 2, x + 1, dropout_p=0.25, is_causal=True)
            y.sum().backward()
            return [y, x.grad]

        return work

    assert not assert_replays(make).notes


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_a_recurrent_layer_of_cudnn(dropout):
    def make():
        layer, x = nn.LSTM(4, 8, 2, dropout=dropout).cuda(), torch.randn(5, 3, 4, device="cuda")
        optimizer = torch.optim.SGD(layer.parameters(), 0.1)

        def work():
            loss = layer(x)[0].square().sum()
            loss.backward()
            optimizer.step()
            return [loss, *(p.grad for p in layer.parameters()), *layer.parameters()]

        return work

    assert_replays(make)


@pytest.mark.parametrize("options", [{}, {"fused": True}, {"capturable": True}])
def test_float16_with_a_scaled_loss_clipping_and_a_checkpoint(options):
    def make():
        (model, optimizer, x), scaler = training(**options), torch.amp.GradScaler(init_scale=128)

        def work():
            for _ in range(2):
                optimizer.zero_grad()
                with torch.autocast("cuda", torch.float16):
                    loss = checkpoint(model, x, use_reentrant=False).square().mean()
                scaler.scale(loss).backward()
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(model.parameters(), 0.1)
                scaler.step(optimizer)
                scaler.update()
            return [loss, *model.parameters()]

        return work

    assert not assert_replays(make).notes


def test_a_batch_that_comes_from_pinned_memory_on_another_stream():
    def make():
        (model, _, _), batch, side = training(), torch.randn(5, 3, 4).pin_memory(), torch.cuda.Stream()

        def work():
            with torch.cuda.stream(side):
                torch.cuda._sleep(10**8)
                x = batch.to("cuda", non_blocking=True) * 2
            torch.cuda.current_stream().wait_stream(side)
            x.record_stream(torch.cuda.current_stream())
            return [model(x)]

        return work

    assert not assert_replays(make).notes


def test_a_nan_in_the_backward_pass_has_its_forward_line():
    class Norms(nn.Linear):
        def forward(self, x):
            squares = super().forward(x).square().sum(-1)
            return squares.sqrt()

    model = Norms(4, 4, bias=False).cuda()
    with gl.record() as step:
        model(torch.zeros(2, 4, device="cuda")).mean().backward()
    finding = gl.find_nan(step.graph)
    assert (finding.node.op, finding.phase, finding.source.text) == ("div", "backward", "return squares.sqrt()")
    d = gl.debug(step.graph)
    d.set_value("squares", [4, 1])
    assert d.gradient("squares").tolist() == [0.125, 0.25]


def test_a_faulty_custom_backward_has_its_own_line():
    x = torch.zeros(3, device="cuda", requires_grad=True)
    with gl.record() as step:
        Square.apply(x).sum().backward()
    finding = gl.find_nan(step.graph)
    assert (finding.phase, finding.source.text) == ("backward", "return gradient * 2 * x * x / x")


def test_nodes_have_the_names_and_phases_that_they_have_on_the_host():
    def described(device):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2)).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
        graph = recorded_step(model, optimizer, torch.ones(3, 4, device=device))[0].graph
        return graph.outputs, [(x.name, x.phase, x.scope, x.source and x.source.text) for x in graph.nodes]

    assert described("cuda") == described("cpu")


def test_a_recording_holds_its_weights_on_the_gpu_and_frees_them():
    model, optimizer, x = training()
    recorded_step(model, optimizer, x)
    gc.collect()
    before = torch.cuda.memory_allocated()
    step, loss = recorded_step(model, optimizer, x)
    weights = [leaf.constant for leaf in step.graph.leaves if leaf.name.endswith(("weight", "exp_avg"))]
    assert len(weights) == 9 and all(tensor_of(x).is_cuda and not x.is_stored for x in weights)
    del step, loss, weights
    gc.collect()
    assert torch.cuda.memory_allocated() == before


def test_the_reports_and_a_saved_file(tmp_path):
    step, loss = recorded_step(*training())
    graph = step.graph
    graph.save(tmp_path / "step.graphlab")
    assert gl.run(gl.load(tmp_path / "step.graphlab"))[0] == loss.item()
    assert gl.resources(graph).by_kind()["weights"] == sum(x.nbytes for x in Net().state_dict().values())
    assert {row.value.name: row.max for row in gl.ranges(graph, [graph.example_inputs()]).rows}["loss"] == loss.item()
    assert gl.compare(graph, against=recorded_step(*training())[0].graph).ok
    narrow = gl.compare(graph, against=recorded_step(*training(), torch.bfloat16)[0].graph)
    assert "_to_copy" in {node.op for node in narrow.unmatched}


def test_a_profile_charges_each_call_with_the_time_of_its_kernel():
    large, small = torch.randn(4096, 4096, device="cuda"), torch.ones(4, device="cuda")
    with gl.record() as step:
        results = [large @ large, small + 1]
    step.outputs = results
    product, addition = (row.seconds for row in gl.profile(step.graph).rows)
    assert product > 2 * 4096**3 / 1e15 > 0 and addition < product  # No GPU does 1e15 operations of float32 a second.


def test_what_a_triton_kernel_wrote_is_kept():
    triton = pytest.importorskip("triton")
    globals()["tl"] = triton.language

    @triton.jit
    def double(source, target):
        at = tl.arange(0, 8)  # noqa: F821
        tl.store(target + at, tl.load(source + at) * 2)  # noqa: F821

    x = torch.arange(8.0, device="cuda")
    with gl.record() as step:
        shifted, doubled = x + 1, torch.empty(8, device="cuda")
        double[(1,)](shifted, doubled)
        y = doubled.sum()
    step.outputs = [y]
    assert gl.run(step.graph)[0] == y.item() == 72 and "outside PyTorch" in step.graph.notes[0]
    with pytest.raises(gl.GraphlabError, match="raw pointer"):
        gl.run(step.graph, {"x": np.zeros(8, np.float32)})


def test_a_cuda_graph_from_before_the_block_still_trains_the_weights():
    layer, graph = nn.Linear(256, 256, device="cuda"), torch.cuda.CUDAGraph()
    nn.init.zeros_(layer.weight)
    with torch.no_grad(), torch.cuda.graph(graph):
        layer.weight += torch.ones_like(layer.weight)
    with gl.record() as step:
        y = layer(torch.ones(256, device="cuda"))
    step.outputs = [y]
    graph.replay()
    nn.init.zeros_(layer.weight[1:])
    graph.replay()
    assert layer.weight[:2, 0].tolist() == [2, 1]
    assert_same_bits(gl.run(step.graph), on_host([y]))


def test_a_cuda_graph_that_is_replayed_in_the_block_is_a_kernel_outside_pytorch():
    x, graph = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x + 1
    with gl.record() as step:
        results = []
        for number in (1, 2):
            x.fill_(number)
            graph.replay()
            results.append(y * 2)
    step.outputs = results
    assert [result[0].item() for result in results] == [4, 6] == [result[0] for result in gl.run(step.graph)]


def test_a_module_on_the_gpu_is_traced_and_compared(gpu):
    model, _, x = training()
    graph = gl.trace(model.eval(), x)
    np.testing.assert_allclose(gl.run(graph, [x], backend="cupy")[0], model(x).detach().cpu(), atol=1e-5)
    assert gl.compare(graph, [x], against=model, backend="cupy").ok
