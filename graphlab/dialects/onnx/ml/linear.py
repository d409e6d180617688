"""Linear models and support vector machines."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from graphlab.dialects.onnx.definition import one_of
from graphlab.dialects.onnx.ml.scores import both_classes, class_labels, ml_op, samples, transformed
from graphlab.ir.errors import OperatorError, ShapeError
from graphlab.ops import core
from graphlab.ops.core import Tensor

Numbers = Sequence[float]


def _matrix(numbers: Numbers, rows: int, x: Tensor) -> Tensor:
    """An attribute that has a column for each feature of ``x``."""
    if len(numbers) != rows * x.shape[1]:
        raise ShapeError(f"it is for {len(numbers) / max(rows, 1):g} features, but {x.shape} has {x.shape[1]}")
    return core.constant(numbers, x.dtype).reshape(rows, x.shape[1])


def _affine(x: Tensor, coefficients: Numbers, rows: int, intercepts: Numbers) -> Tensor:
    product = x @ _matrix(coefficients, rows, x).T
    return product + core.constant(intercepts, x.dtype) if intercepts else product


@ml_op("LinearRegressor")
def linear_regressor(
    x: Tensor, *, coefficients: Numbers, intercepts: Numbers = (), targets: int = 1, post_transform: str = "NONE"
) -> Tensor:
    return transformed(_affine(samples(x), coefficients, targets, intercepts), post_transform)


@ml_op("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Numbers,
    intercepts: Numbers = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Tensor]:
    x, labels = samples(x), class_labels(classlabels_ints, classlabels_strings)
    scores = _affine(x, coefficients, len(intercepts) or len(coefficients) // max(x.shape[1], 1), intercepts)
    if labels.size != max(scores.shape[1], 2):
        raise OperatorError(f"it has {labels.size} labels for {scores.shape[1]} rows of coefficients")
    if scores.shape[1] > 1:
        return [core.gather(labels, core.argmax(scores, 1)), transformed(scores, post_transform)]
    is_second = (scores[:, 0] > 0).astype(np.int64)
    return [core.gather(labels, is_second), both_classes(scores, post_transform, is_probability=True)]


def _kernel(x: Tensor, vectors: Tensor, kernel_type: str = "LINEAR", kernel_params: Numbers = (0, 0, 0)) -> Tensor:
    gamma, offset, degree = kernel_params

    def radial() -> Tensor:
        """Distances as a matrix product, in float64, since its terms cancel."""
        a, b = x.astype(np.float64), vectors.astype(np.float64)
        own = (a * a).sum(1, True)
        squares = core.where(core.isinf(own), own, own + (b * b).sum(1) - 2 * (a @ b.T))
        return core.exp(-gamma * squares).astype(x.dtype)

    kernels = {
        "LINEAR": lambda: x @ vectors.T,
        "POLY": lambda: (gamma * (x @ vectors.T) + offset) ** degree,
        "SIGMOID": lambda: core.tanh(gamma * (x @ vectors.T) + offset),
        "RBF": radial,
    }
    return one_of("kernel_type", kernel_type, kernels)()


@ml_op("SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Numbers,
    rho: Numbers,
    support_vectors: Numbers = (),
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    **kernel: Any,
) -> Tensor:
    """onnxruntime ignores its ``post_transform``."""
    x = samples(x)
    features = _kernel(x, _matrix(support_vectors, n_supports, x), **kernel) if n_supports else x
    scores = _affine(features, coefficients, 1, rho[:1])
    return core.where(scores > 0, 1, core.constant(-1, x.dtype)) if one_class else scores


def _coupled(wins: Tensor) -> Tensor:
    """The probabilities of the classes, from the chance ``wins[sample, i, j]`` that ``i`` beats ``j``.

    This is the second method of Wu, Lin and Weng. A sample stops where libsvm would, well short of convergence.
    """
    count = wins.shape[1]
    eye = core.constant(np.eye(count), wins.dtype)
    form = eye * (wins * wins).sum(1, True) - wins * wins.mT

    def slopes(p: Tensor) -> Tensor:
        product = (form * p.unsqueeze(1)).sum(2)
        return (p * product).sum(1, True) - product

    def is_unsettled(p: Tensor) -> Tensor:
        return abs(slopes(p)).max(1, True) >= 0.005 / count

    def improve(number: Tensor, rows: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (p,), (unit, diagonal) = states, rows
        change = (slopes(p) * unit).sum(1, True) / diagonal
        return [], [(p + change * unit) / (1 + change)]

    def sweep(_: Tensor, rows: list[Tensor], states: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        improved = core.loop(improve, [eye, (form * eye).sum(2).T.unsqueeze(2)], states).states
        return [], [core.where(is_unsettled(states[0]), improved[0], states[0])]

    even = core.full(wins.shape[:2], 1 / count, wins.dtype)
    return core.loop(sweep, [], [even], length=100, condition=lambda _, states: is_unsettled(*states).max()).states[0]


@ml_op("SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    coefficients: Numbers,
    rho: Numbers,
    support_vectors: Numbers = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Numbers = (),
    prob_b: Numbers = (),
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **kernel: Any,
) -> list[Tensor]:
    """Each pair of classes has a machine, and the class with the most votes wins, whatever the probabilities say."""
    x, labels = samples(x), class_labels(classlabels_ints, classlabels_strings)
    count, total = labels.size, sum(vectors_per_class)
    if not total:
        scores = _affine(x, coefficients, count, rho[:1])
        best = core.argmax(scores, 1)
        if count == 2 and not prob_a:
            best = core.where(scores.max(1) >= 0.5 if min(coefficients) >= 0 else scores.max(1) > 0, 1, best)
        return [core.gather(labels, best), transformed(scores, post_transform)]
    if count < 2 or len(vectors_per_class) != count or len(coefficients) != (count - 1) * total:
        raise OperatorError(f"its coefficients and vectors_per_class do not suit {count} classes")
    first, second = np.array(list(combinations(range(count), 2))).T
    owners, duals = np.repeat(range(count), vectors_per_class)[:, None], np.reshape(coefficients, (count - 1, total)).T
    weights = (owners == first) * duals[:, second - 1] + (owners == second) * duals[:, first]
    similarities = _kernel(x, _matrix(support_vectors, total, x), **kernel).astype(np.float64)
    scores = (similarities @ core.constant(weights) + core.constant(rho[: len(first)])).astype(x.dtype)
    firsts, seconds = core.constant(first), core.constant(second)
    votes = core.where(scores > 0, firsts, seconds).unsqueeze(2).equal(core.iota(count)).astype(np.int64).sum(1)
    winners = core.gather(labels, core.argmax(votes, 1))
    if prob_a:
        odds = scores * core.constant(prob_a, x.dtype) + core.constant(prob_b, x.dtype)
        chances = core.clip(core.sigmoid(-odds), low=1e-7, high=1 - 1e-7)
        wins = core.scatter(core.full((x.shape[0], count, count), 0, x.dtype), chances, firsts, seconds, axis=1)
        scores = _coupled(core.scatter(wins, 1 - chances, seconds, firsts, axis=1))
    elif count == 2:
        return [winners, both_classes(scores, post_transform, is_probability=post_transform != "NONE")]
    return [winners, transformed(scores, post_transform)]
