"""The path that one sample takes through one tree of an ensemble, and the tests that rounding could have turned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphlab.dialects.onnx.ml.forest import SIGNS, Forest, compared_in
from graphlab.ir.node import Node
from graphlab.ir.types import Array

_CLOSE = 2
"""A feature is close to a threshold within this many steps of float32."""


@dataclass(frozen=True)
class Fork:
    """A test. Its numbers have all the digits that tell them from their neighbours."""

    id: int
    feature: int
    value: str
    sign: str
    threshold: str
    holds: bool
    is_close: bool


@dataclass(frozen=True)
class TreePath:
    """``scores`` are what the leaf gives to each class or target. ``close_trees`` have a close test for this sample."""

    sample: int
    samples: int
    tree: int
    trees: int
    forks: Sequence[Fork]
    leaf: int
    scores: Sequence[tuple[Any, float]]
    close_trees: Sequence[int]


def tree_path(node: Node, forest: Forest, x: Array, sample: int, tree: int | None) -> TreePath | None:
    """By default, the tree is the first that has a close test. There is no path without a sample."""
    rows = np.atleast_2d(x).astype(compared_in(x.dtype))
    if not len(rows):
        return None
    sample = min(sample, len(rows) - 1)
    vertices, holds = forest.paths(rows[sample])
    values, thresholds = rows[sample][forest.features[vertices]], forest.thresholds[vertices]
    is_fork = forest.yes[vertices] != vertices
    with np.errstate(all="ignore"):
        is_near = abs(values - thresholds) <= _CLOSE * abs(np.spacing(thresholds.astype(np.float32)))
    is_close = is_fork & is_near & (forest.modes[vertices] < SIGNS.index("="))
    close_trees = np.flatnonzero(is_close.any(0)).tolist()
    tree = next(iter(close_trees), 0) if tree is None else min(tree, len(forest.roots) - 1)
    dtype = np.result_type(values, thresholds).type
    forks = [
        Fork(
            int(forest.ids[vertex]),
            int(forest.features[vertex]),
            str(dtype(values[level, tree])).replace("nan", "NaN"),
            SIGNS[forest.modes[vertex]],
            str(dtype(thresholds[level, tree])),
            bool(holds[level, tree]),
            bool(is_close[level, tree]),
        )
        for level, vertex in enumerate(vertices[:, tree])
        if is_fork[level, tree]
    ]
    leaf, names = vertices[-1, tree], _target_names(node, forest)
    entries = (forest.leaves == leaf) & (forest.weights != 0)
    given = zip(forest.targets[entries].tolist(), forest.weights[entries], strict=True)
    scores = [(names[target] if names else f"target {target}", float(weight)) for target, weight in given]
    return TreePath(sample, len(rows), tree, len(forest.roots), forks, int(forest.ids[leaf]), scores, close_trees)


def _target_names(node: Node, forest: Forest) -> Sequence[str]:
    """Where two classes have one score, it is the second's."""
    labels = node.attrs.get("classlabels_strings") or node.attrs.get("classlabels_int64s", ())
    return [f"class {label}" for label in (labels[1:] if len(labels) == 2 and not forest.targets.any() else labels)]
