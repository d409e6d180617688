"""The nodes that PyTorch's autograd has made, which a backward pass would run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from torch.autograd.graph import GradientEdge


def nodes_behind(roots: Iterable[Any]) -> Iterator[Any]:
    """Each once. A root is a tensor or an edge."""
    waiting = [root.node if isinstance(root, GradientEdge) else root.grad_fn for root in roots]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]
            yield node
