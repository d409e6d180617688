"""What the tests of PyTorch recordings share. Import it only after ``importorskip``."""

import numpy as np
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


def training(make_optimizer=torch.optim.AdamW):
    torch.manual_seed(0)
    model = Net()
    return model, make_optimizer(model.parameters()), torch.randn(5, 3, 4)


def recorded_step(model, optimizer, x, dtype=None):
    with gl.record() as step:
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()
    return step, loss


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
