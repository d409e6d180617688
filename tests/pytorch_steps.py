"""What the tests of PyTorch recordings share. Import it only after ``importorskip``."""

import numpy as np
import pytest
import torch
from torch import nn

import graphlab as gl


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(3), nn.Tanh(), nn.Dropout(0.25))
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        hidden = self.body(x)
        return self.head(hidden)


class Square(torch.autograd.Function):
    """Its backward pass is faulty: it gives NaN at zero."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * 2 * x * x / x


def training(make_optimizer=torch.optim.AdamW, device="cpu"):
    torch.manual_seed(0)
    model = Net().to(device)
    return model, make_optimizer(model.parameters()), torch.randn(5, 3, 4).to(device)


def recorded_step(model, optimizer, x, dtype=None):
    with gl.record() as step:
        optimizer.zero_grad()
        with torch.autocast(x.device.type, dtype, enabled=dtype is not None):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()
    return step, loss


def architecture(name):
    transformers = pytest.importorskip("transformers")
    ids, pixels = torch.randint(1, 32, (2, 6)), torch.randn(2, 3, 16, 16)
    text = {"input_ids": ids, "labels": ids, "attention_mask": torch.tensor([[1] * 6, [1] * 4 + [0] * 2])}
    image = {"pixel_values": pixels, "labels": torch.tensor([0, 1])}
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    kind, settings, batch = {
        "GPT2": ("LMHeadModel", {"vocab_size": 32, "n_embd": 16, "n_layer": 2, "n_head": 2}, text),
        "Llama": ("ForCausalLM", {"vocab_size": 32, "attention_dropout": 0.1, "num_key_value_heads": 1, **sizes}, text),
        "T5": (
            "ForConditionalGeneration",
            {"vocab_size": 32, "d_model": 16, "d_ff": 32, "d_kv": 8, "num_layers": 1, "decoder_start_token_id": 0},
            text,
        ),
        "ResNet": ("ForImageClassification", {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}, image),
        "ViT": (
            "ForImageClassification",
            {"image_size": 16, "patch_size": 8, "hidden_dropout_prob": 0.1, **sizes},
            image,
        ),
    }[name]
    return getattr(transformers, name + kind)(getattr(transformers, f"{name}Config")(**settings)).train(), batch


def bits(item):
    if isinstance(item, torch.Tensor):
        flat = item.detach().resolve_conj().reshape(-1).contiguous()
        return tuple(item.shape), flat.view(torch.uint8).numpy().tobytes()
    return item.shape, np.ascontiguousarray(item).tobytes()


def assert_same_bits(found, expected):
    assert len(found) == len(expected)
    assert [
        number for number, pair in enumerate(zip(found, expected, strict=True)) if bits(pair[0]) != bits(pair[1])
    ] == []
