"""``_backward``: the gradient of a graph as a node, so that it can be recorded and differentiated in its turn."""

from __future__ import annotations

from collections.abc import Sequence

from graphlab.ops.autodiff import vjp
from graphlab.ops.control import Inliner
from graphlab.ops.registry import Composite, register
from graphlab.ops.shaping import zeros_like
from graphlab.ops.tensor import Tensor


def _backward(*inputs: Tensor, bodies: Sequence[Inliner], wrt: Sequence[int], seeded: Sequence[int]) -> list[Tensor]:
    """The inputs are the body's, and then a gradient for each of its ``seeded`` outputs."""
    given, heads = inputs[: len(bodies[0].body.ports)], inputs[len(bodies[0].body.ports) :]

    def forward(*varying: Tensor) -> list[Tensor]:
        chosen = dict(zip(wrt, varying, strict=True))
        outputs = bodies[0]([chosen.get(position, tensor) for position, tensor in enumerate(given)])
        return [outputs[position] for position in seeded]

    gradients = vjp(forward, [given[position] for position in wrt])[1](heads)
    return [zeros_like(given[i]) if found is None else found for i, found in zip(wrt, gradients, strict=True)]


BACKWARD = register(Composite(name="_backward", dialect="mxnet", compose=_backward, differentiates=True))
"""Saved graphs look for it under this dialect and name."""
