"""Ensembles of trees. All the samples go down all the trees together, one level in each iteration of a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import one_of
from graphlab.dialects.onnx.ml.forest import Forest, compared_in, forest_of, numbers
from graphlab.dialects.onnx.ml.scores import TRANSFORMS, both_classes, class_labels, ml_op, samples, transformed
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ir.types import Array
from graphlab.ops import core
from graphlab.ops.core import Tensor

_AGGREGATES: dict[str, tuple[np.ufunc, Callable[[Tensor, Tensor], Tensor], float]] = {
    "AVERAGE": (np.add, Tensor.__add__, 0),
    "SUM": (np.add, Tensor.__add__, 0),
    "MIN": (np.minimum, core.minimum, np.inf),
    "MAX": (np.maximum, core.maximum, -np.inf),
}


def _leaves(x: Tensor, forest: Forest) -> Tensor:
    """The vertex at which each sample ends, in a row for each tree."""
    if (last := int(forest.features.max(initial=0))) >= x.shape[1]:
        raise ShapeError(f"its trees read feature {last}, but {x.shape} has only {x.shape[1]}")
    x = x.astype(np.promote_types(x.dtype, forest.thresholds.dtype))
    features, thresholds = core.constant(forest.features), core.constant(forest.thresholds, x.dtype)
    children = core.constant(np.where(forest.outcomes, forest.yes[:, None], forest.no[:, None]).ravel())
    cells, starts = x.reshape(x.size), core.iota(x.shape[0]) * x.shape[1]

    def descend(_: Tensor, rows: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (at,) = states
        value, threshold = core.gather(cells, starts + core.gather(features, at)), core.gather(thresholds, at)
        case = (value >= threshold).astype(np.int8) + (value > threshold).astype(np.int8)
        return [], [core.gather(children, 4 * at + core.where(core.isnan(value), 3, case).astype(np.int64))]

    roots = core.constant(forest.roots).unsqueeze(1).broadcast_to((len(forest.roots), x.shape[0]))
    return core.loop(descend, [], [roots], length=forest.depth).states[0]


def _aggregated(reached: Tensor, forest: Forest, weights: Array, count: int, aggregate: str = "SUM") -> Tensor:
    """Trees are added in order, as in onnxruntime: where a vote is tied, the rounding decides the label."""
    gather, combine, neutral = one_of("aggregate_function", aggregate, _AGGREGATES)
    if forest.targets.max(initial=0) >= count:
        raise OperatorError(f"a leaf scores target {forest.targets.max()}, but it has only {count}")
    table = np.full((len(forest.modes), count), neutral, weights.dtype)
    # Of a lone target's weights in one leaf, onnxruntime reads the first. skl2onnx's ``decision_path`` counts on it.
    read = np.unique(forest.leaves, return_index=True)[1] if count == 1 else slice(None)
    gather.at(table, (forest.leaves[read], forest.targets[read]), weights[read])
    scores = core.constant(table)

    def add_tree(_: Tensor, rows: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [], [combine(states[0], core.gather(scores, rows[0]))]

    (total,) = core.loop(add_tree, [reached], [core.full((reached.shape[1], count), neutral, weights.dtype)]).states
    if aggregate == "AVERAGE":
        return total / len(forest.roots)
    return core.where(total.equal(neutral), 0, total) if neutral else total


def _scores(x: Tensor, forest: Forest, count: int, aggregate: str) -> Tensor:
    x = samples(x, compared_in(x.dtype))
    return _aggregated(_leaves(x, forest), forest, forest.weights.astype(x.dtype), count, aggregate)


@ml_op("TreeEnsemble", takes_missing_values=True)
def tree_ensemble(
    x: Tensor, *, n_targets: int = 1, aggregate_function: int = 1, post_transform: int = 0, **attrs: Any
) -> Tensor:
    aggregate = one_of("aggregate_function", aggregate_function, dict(enumerate(_AGGREGATES)))
    transform = one_of("post_transform", post_transform, dict(enumerate(TRANSFORMS)))
    return transformed(_scores(x, forest_of(attrs), n_targets, aggregate), transform).astype(x.dtype)


@ml_op("TreeEnsembleRegressor", takes_missing_values=True)
def tree_regressor(
    x: Tensor, *, n_targets: int = 1, aggregate_function: str = "SUM", post_transform: str = "NONE", **attrs: Any
) -> Tensor:
    scores, base = _scores(x, forest_of(attrs), n_targets, aggregate_function), numbers(attrs, "base_values")
    scores = scores + core.constant(base, scores.dtype) if len(base) else scores
    return transformed(scores, post_transform).astype(np.float32)


@ml_op("TreeEnsembleClassifier", takes_missing_values=True)
def tree_classifier(
    x: Tensor,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **attrs: Any,
) -> list[Tensor]:
    x, labels = samples(x, compared_in(x.dtype)), class_labels(classlabels_int64s, classlabels_strings)
    forest, base, count = forest_of(attrs), numbers(attrs, "base_values").astype(x.dtype), labels.size
    reached = _leaves(x, forest)
    scores = _aggregated(reached, forest, forest.weights.astype(x.dtype), count)
    scores = scores + core.constant(np.pad(base, (0, max(count - len(base), 0)))) if len(base) else scores
    if count == 2 and len(scored := np.unique(forest.targets).tolist()) == 1:  # That score speaks for the second class.
        score, is_probability = scores[:, scored[0], None], bool((forest.weights >= 0).all())
        best = (score[:, 0] > (0.5 if is_probability else 0)).astype(np.int64)
        if scored == [0] and len(base) < 2:
            return [core.gather(labels, best), both_classes(score, post_transform, is_probability).astype(np.float32)]
    elif len(base):
        best = core.argmax(scores, 1)
    else:  # A class that no leaf has scored cannot win.
        mentions = _aggregated(reached, forest, np.ones(len(forest.weights), np.float32), count)
        best = core.argmax(core.where(mentions > 0, scores, -np.inf), 1)
    return [core.gather(labels, best), transformed(scores, post_transform).astype(np.float32)]
